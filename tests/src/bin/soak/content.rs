//! Whether content is whole, judged with none of the code under test.

use bytes::Bytes;
use longshore_tests::digest;
use serde_json::Value;

/// `read` is given `manifests` or `blobs`, and a digest. Returns the first that is missing or wrong.
pub(crate) fn flaw(manifest: &str, read: &dyn Fn(&str, &str) -> Option<Bytes>) -> Option<String> {
    let sound = |kind, wanted: &str| read(kind, wanted).filter(|bytes| digest(bytes) == wanted);
    let Some(bytes) = sound("manifests", manifest) else { return Some(manifest.into()) };
    let parsed: Value = serde_json::from_slice(&bytes).unwrap();
    let mut blobs = digests(&parsed["layers"]).chain(parsed["config"]["digest"].as_str());
    let blob = blobs.find(|blob| sound("blobs", blob).is_none());
    blob.map(Into::into).or_else(|| digests(&parsed["manifests"]).find_map(|child| flaw(child, read)))
}

pub(crate) fn digests(descriptors: &Value) -> impl Iterator<Item = &str> {
    descriptors.as_array().into_iter().flatten().filter_map(|descriptor| descriptor["digest"].as_str())
}
