//! Blobs on their way into a bucket: several parts at once, in bounded memory.

use std::sync::{Arc, Weak};

use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use jiff::Timestamp;
use longshore_oci::{Blob, Buffers, Descriptor, Digest, Error, ErrorKind, Result};
use tokio::{
    sync::{Mutex, OwnedRwLockReadGuard, RwLock},
    task::JoinSet,
};

use super::Folder;
use crate::sdk::garbled;

const MIN_PART: u64 = 5 << 20;
const MAX_PARTS: u64 = 10_000;
/// For all parts that are being filled or sent.
const MEMORY: u64 = 6 * MIN_PART;
const MAX_PAGES: usize = 100;
/// On an object whose bytes were hashed on the way in. Whatever overwrites it drops the mark.
pub(super) const CHECKED: &str = "longshore-digest";

/// What a process's uploads share.
#[derive(Default)]
pub(super) struct Uploads {
    /// It lasts while any upload does, so an idle process keeps none.
    memory: Mutex<Weak<Buffers>>,
    /// Each upload reads it until it has been completed or aborted.
    open: Arc<RwLock<()>>,
}

impl Uploads {
    async fn memory(&self) -> Arc<Buffers> {
        let mut shared = self.memory.lock().await;
        let memory =
            shared.upgrade().unwrap_or_else(|| Buffers::new(MIN_PART as usize, (MEMORY / MIN_PART) as usize));
        *shared = Arc::downgrade(&memory);
        memory
    }

    pub(super) async fn settle(&self) {
        drop(self.open.write().await);
    }
}

/// Cuts a blob into parts. The last comes only once the whole has matched its digest.
struct Parts {
    content: Blob,
    spare: Bytes,
    memory: Arc<Buffers>,
}

impl Parts {
    async fn next(&mut self, length: u64) -> Result<Bytes> {
        let length = length as usize;
        let mut part = self.memory.take(length).await;
        loop {
            part.add(&self.spare.split_to(self.spare.len().min(length - part.filled())));
            if length > 0 && part.filled() == length {
                return Ok(part.freeze());
            }
            match self.content.chunk().await? {
                Some(chunk) => self.spare = chunk,
                None => return Ok(part.freeze()),
            }
        }
    }
}

/// An upload in parts, which is aborted if it is dropped, since parts are billed until then.
pub(super) struct Multipart {
    folder: Folder,
    key: String,
    pub id: String,
    open: Option<OwnedRwLockReadGuard<()>>,
    sending: JoinSet<Result<CompletedPart>>,
    sent: Vec<CompletedPart>,
}

impl Multipart {
    pub(super) async fn begin(folder: &Folder, key: &str, blob: &Descriptor) -> Result<Self> {
        let open = Some(folder.uploads.open.clone().read_owned().await);
        let create =
            folder.client.quick.create_multipart_upload().bucket(&folder.bucket).key(folder.key(key));
        // The SDK sends AWS a checksum with each part, and a bucket with object lock needs one.
        let create = create.set_checksum_algorithm(folder.client.is_aws.then_some(ChecksumAlgorithm::Crc32));
        let created = create.metadata(CHECKED, blob.digest.to_string()).send().await;
        let id = created.map_err(|error| folder.failed("write", key, &error))?.upload_id;
        let id = id.ok_or_else(|| garbled(&folder.action("write", key)))?;
        Ok(Self {
            folder: folder.clone(),
            key: key.into(),
            id,
            open,
            sending: JoinSet::new(),
            sent: Vec::new(),
        })
    }

    /// Starts on a part, once fewer than `at_once` are under way. Fails if an earlier one has.
    pub(super) async fn send(
        &mut self,
        at_once: usize,
        part: impl Future<Output = Result<CompletedPart>> + Send + 'static,
    ) -> Result<()> {
        self.collect(at_once - 1).await?;
        self.sending.spawn(part);
        Ok(())
    }

    async fn collect(&mut self, leave: usize) -> Result<()> {
        loop {
            let next = if self.sending.len() > leave {
                self.sending.join_next().await
            } else {
                self.sending.try_join_next()
            };
            let Some(part) = next else { return Ok(()) };
            self.sent.push(part.map_err(|_| garbled(&self.folder.action("write", &self.key)))??);
        }
    }

    pub(super) async fn complete(mut self) -> Result<()> {
        self.collect(0).await?;
        self.sent.sort_by_key(|part| part.part_number);
        let (folder, key) = (&self.folder, &self.key);
        let parts =
            CompletedMultipartUpload::builder().set_parts(Some(std::mem::take(&mut self.sent))).build();
        let complete =
            folder.client.patient.complete_multipart_upload().bucket(&folder.bucket).key(folder.key(key));
        // The SDK looks for an error inside a 200.
        let completed = complete.upload_id(&self.id).multipart_upload(parts).send().await;
        completed.map_err(|error| folder.failed("write", key, &error))?;
        self.open = None;
        // Those of killed writers too. MinIO lists uploads only by their whole key, so this is the moment.
        folder.abort_uploads(key, Timestamp::MAX).await.unwrap_or_else(|error| tracing::debug!("{error}"));
        Ok(())
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        let (Some(open), Ok(runtime)) = (self.open.take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        let (folder, key, id) = (self.folder.clone(), self.key.clone(), self.id.clone());
        let mut sending = std::mem::take(&mut self.sending);
        runtime.spawn(async move {
            sending.shutdown().await;
            folder.abort(&key, &id).await.unwrap_or_else(|error| tracing::warn!("{error}"));
            drop(open);
        });
    }
}

impl Folder {
    pub(super) async fn upload(&self, key: &str, blob: &Descriptor, content: Blob) -> Result<()> {
        let length = blob.size.div_ceil(MAX_PARTS).max(MIN_PART);
        if length > MEMORY {
            let limit = (MEMORY * MAX_PARTS) >> 30;
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("blob {} is over {limit} GiB; export it to a folder", blob.digest),
            ));
        }
        let mut parts = Parts { content, spare: Bytes::new(), memory: self.uploads.memory().await };
        if blob.size <= length {
            let whole = parts.next(blob.size).await?;
            let put =
                self.client.patient.put_object().bucket(&self.bucket).key(self.key(key)).body(whole.into());
            let put = put.metadata(CHECKED, blob.digest.to_string()).send().await;
            return put.map(drop).map_err(|error| self.failed("write", key, &error));
        }
        let mut upload = Multipart::begin(self, key, blob).await?;
        for (number, start) in (1..).zip((0..blob.size).step_by(length as usize)) {
            let part = parts.next(length.min(blob.size - start)).await?;
            let put = self.client.patient.upload_part().bucket(&self.bucket).key(self.key(key));
            let put = put.upload_id(&upload.id).part_number(number).body(part.into());
            let (folder, key) = (self.clone(), key.to_owned());
            let sending = async move {
                let sent = put.send().await.map_err(|error| folder.failed("write", &key, &error))?;
                Ok(completed(number, sent.e_tag, sent.checksum_crc32))
            };
            upload.send(usize::MAX, sending).await?;
        }
        // The source's connection is free for another blob.
        drop(parts);
        upload.complete().await
    }

    /// Those of blobs whose keys start with `start`, and that were begun `before` then.
    pub(super) async fn abort_uploads(&self, start: &str, before: Timestamp) -> Result<()> {
        let mut list =
            self.client.quick.list_multipart_uploads().bucket(&self.bucket).prefix(self.key(start));
        for _ in 0..MAX_PAGES {
            let page =
                list.clone().send().await.map_err(|error| self.failed("list uploads to", start, &error))?;
            for upload in page
                .uploads()
                .iter()
                .filter(|upload| upload.initiated.is_none_or(|at| at.secs() < before.as_second()))
            {
                // Another export may be nested in this one's folder.
                let blob = upload.key().and_then(|key| key.strip_prefix(&self.key("blobs/")));
                if let Some((blob, id)) = blob.zip(upload.upload_id())
                    && blob.replacen('/', ":", 1).parse::<Digest>().is_ok()
                {
                    self.abort(&format!("blobs/{blob}"), id).await?;
                }
            }
            if page.is_truncated != Some(true) {
                break;
            }
            list = list.set_key_marker(page.next_key_marker).set_upload_id_marker(page.next_upload_id_marker);
        }
        Ok(())
    }

    async fn abort(&self, key: &str, id: &str) -> Result<()> {
        let abort = self.client.quick.abort_multipart_upload().bucket(&self.bucket).key(self.key(key));
        match abort.upload_id(id).send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_no_such_upload()) => Ok(()),
            aborted => aborted.map(drop).map_err(|error| self.failed("abort an upload to", key, &error)),
        }
    }
}

pub(super) fn completed(number: i32, etag: Option<String>, checksum: Option<String>) -> CompletedPart {
    CompletedPart::builder().part_number(number).set_e_tag(etag).set_checksum_crc32(checksum).build()
}
