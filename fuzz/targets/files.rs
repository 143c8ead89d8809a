//! Kubernetes manifests, in any encoding.
#![no_main]

use longshore_cluster::discovery::Inventory;
use longshore_oci::text;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = text::read("file", bytes) else { return };
    if let Err(error) = Inventory::default().add_manifests("file", &text) {
        assert!(error.to_string().starts_with("file"), "{error}");
    }
});
