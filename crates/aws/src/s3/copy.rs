//! A blob copied from one export to another, by the store itself.

use longshore_oci::{Descriptor, Result};

use super::{
    Folder,
    upload::{CHECKED, Multipart, completed},
};
use crate::sdk::garbled;

/// One call could move 5 GB, but several at once are quicker.
const PART: u64 = 256 << 20;
const AT_ONCE: usize = 8;

impl Folder {
    /// False unless `from` has the very object that Longshore hashed.
    pub(super) async fn copy(&self, key: &str, blob: &Descriptor, from: &Self) -> Result<bool> {
        let Some(head) = from.head(key).await? else { return Ok(false) };
        let checked = head.metadata().and_then(|metadata| metadata.get(CHECKED));
        if checked != Some(&blob.digest.to_string())
            || head.content_length.map(i64::unsigned_abs) != Some(blob.size)
        {
            return Ok(false);
        }
        let source = format!("{}/{}", from.bucket, escape(&from.key(key)));
        if blob.size <= PART {
            let copy = self.client.patient.copy_object().bucket(&self.bucket).key(self.key(key));
            let copied = copy.copy_source(source).set_copy_source_if_match(head.e_tag).send().await;
            return copied.map(|_| true).map_err(|error| self.failed("copy to", key, &error));
        }
        let mut upload = Multipart::begin(self, key, blob).await?;
        for (number, start) in (1..).zip((0..blob.size).step_by(PART as usize)) {
            let copy = (self.client.patient.upload_part_copy().bucket(&self.bucket).key(self.key(key)))
                .upload_id(&upload.id)
                .part_number(number)
                .copy_source(&source)
                .set_copy_source_if_match(head.e_tag.clone())
                .copy_source_range(format!("bytes={start}-{}", (start + PART).min(blob.size) - 1));
            let (folder, key) = (self.clone(), key.to_owned());
            let copying = async move {
                let answer = copy.send().await.map_err(|error| folder.failed("copy to", &key, &error))?;
                let part = answer.copy_part_result.ok_or_else(|| garbled(&folder.action("copy to", &key)))?;
                Ok(completed(number, part.e_tag, part.checksum_crc32))
            };
            upload.send(AT_ONCE, copying).await?;
        }
        upload.complete().await.map(|()| true)
    }
}

/// The SDK sends a copy's source as it is given.
fn escape(key: &str) -> String {
    let parts: Vec<String> =
        key.split('/').map(|part| url::form_urlencoded::byte_serialize(part.as_bytes()).collect()).collect();
    parts.join("/").replace('+', "%20")
}
