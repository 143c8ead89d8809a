//! What registries and pull secrets hold.
#![no_main]

use longshore_oci::{Digest, Manifest, PullSecrets};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    PullSecrets::default().add(bytes).ok();
    match Manifest::parse(bytes.to_vec().into(), None, None) {
        Ok(manifest) => assert!(manifest.bytes() == bytes && *manifest.digest() == Digest::of(bytes)),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
