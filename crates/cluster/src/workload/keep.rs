use serde_json::Value;

use super::{Kind, Workload};

/// Gives a manifest the images that Longshore has put in their place in its `live` object, so that
/// applying it undoes no move and no followed push.
pub fn keep_moved_images(manifest: &mut Value, live: &Value) {
    let text = |field: &str| manifest[field].as_str().unwrap_or_default();
    let Some(kind) = Kind::named(text("apiVersion"), text("kind")) else { return };
    let [wanted, live] = [&*manifest, live].map(|object| Workload::read(kind, object, Default::default()));
    for slot in wanted.slots.iter() {
        let moved = live.slots.iter().find(|its| {
            its.key == slot.key && live.entry(its).is_some_and(|entry| entry.original == slot.text)
        });
        if let Some((moved, field)) = moved.zip(manifest.pointer_mut(&slot.pointer(kind))) {
            *field = moved.text.clone().into();
        }
    }
}
