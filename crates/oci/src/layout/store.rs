//! A layout as a [`Store`], so that exporting and restoring are ordinary copies.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;

use super::files;
use crate::{
    Blob, BlobSource, Descriptor, Digest, Error, ErrorKind, Manifest, Repository, Result, Store, Tag, Target,
    backoff,
    manifest::MAX_MANIFEST_BYTES,
    slots::lock,
    storage::{Location, Storage},
};

const REMEDY: &str = "the export is damaged, and `longshore verify` says how far";

/// One repository's tags, which are only in memory, over the blobs that the whole layout shares.
pub(super) struct LayoutStore {
    pub storage: Arc<dyn Storage>,
    /// The same for all of a layout's stores, so that the copier brings each blob in once.
    name: Repository,
    previous: Option<Location>,
    pub notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub tags: BTreeMap<Tag, Descriptor>,
    /// Every blob and manifest that was found or stored.
    pub used: BTreeSet<Digest>,
    /// Those that this store began to write.
    pub written: BTreeSet<Digest>,
}

impl LayoutStore {
    pub(super) fn new(
        storage: Arc<dyn Storage>,
        tags: BTreeMap<Tag, Descriptor>,
        previous: Option<Location>,
    ) -> Self {
        let name = Repository::standing_for(&storage.location().to_string());
        Self { storage, name, previous, notes: Notes { tags, ..Notes::default() }.into() }
    }

    pub(super) fn named(self, name: Repository) -> Self {
        Self { name, ..self }
    }

    fn digest(&self, target: &Target) -> Option<Digest> {
        match target {
            Target::Digest(digest) => Some(digest.clone()),
            Target::Tag(tag) => lock(&self.notes).tags.get(tag).map(|manifest| manifest.digest.clone()),
        }
    }

    fn uses(&self, digest: &Digest) {
        lock(&self.notes).used.insert(digest.clone());
    }

    /// The key to write it under.
    fn begin(&self, digest: &Digest) -> String {
        lock(&self.notes).written.insert(digest.clone());
        files::blob(digest)
    }
}

#[async_trait]
impl Store for LayoutStore {
    fn name(&self) -> &Repository {
        &self.name
    }

    async fn resolve(&self, target: &Target) -> Result<Option<Digest>> {
        match target {
            Target::Tag(_) => Ok(self.digest(target)),
            Target::Digest(digest) => Ok(self.has_blob(digest).await?.then(|| digest.clone())),
        }
    }

    async fn manifest(&self, target: &Target) -> Result<Option<Manifest>> {
        let Some(digest) = self.digest(target) else { return Ok(None) };
        let key = files::blob(&digest);
        let Some(document) = backoff::retry(|| self.storage.get(&key, MAX_MANIFEST_BYTES as u64)).await?
        else {
            return Ok(None);
        };
        self.uses(&digest);
        let manifest = Manifest::parse(document.bytes, None, Some(&digest));
        manifest.map(Some).map_err(|error| Error::new(error.kind(), format!("{error}; {REMEDY}")))
    }

    async fn put_manifest(&self, target: &Target, manifest: &Manifest) -> Result<()> {
        if !self.has_blob(manifest.digest()).await? {
            self.storage.put(&self.begin(manifest.digest()), manifest.bytes().clone()).await?;
            self.uses(manifest.digest());
        }
        if let Target::Tag(tag) = target {
            lock(&self.notes).tags.insert(tag.clone(), manifest.descriptor());
        }
        Ok(())
    }

    async fn referrers(&self, _: &Digest) -> Result<Option<Vec<Descriptor>>> {
        Ok(None)
    }

    async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        Ok(self.storage.size(&files::blob(digest)).await?.inspect(|_| self.uses(digest)).is_some())
    }

    async fn open_blob(&self, blob: &Descriptor) -> Result<Blob> {
        let damaged =
            |kind, how: &str| Err(Error::new(kind, format!("blob {} {how}; {REMEDY}", blob.digest)));
        match self.storage.open(&files::blob(&blob.digest), None).await? {
            None => damaged(ErrorKind::NotFound, "is missing"),
            Some((size, _)) if size != blob.size => {
                damaged(ErrorKind::Corrupt, &format!("has {size} bytes, not {}", blob.size))
            }
            Some((_, chunks)) => Ok(Blob::new(blob, chunks).advising(REMEDY)),
        }
    }

    async fn put_blob(&self, blob: &Descriptor, _: Option<&Repository>, from: &dyn BlobSource) -> Result<()> {
        let key = self.begin(&blob.digest);
        let copied = match &self.previous {
            Some(previous) => self.storage.copy_blob(&key, blob, previous).await,
            None => Ok(false),
        };
        if !copied.inspect_err(|error| tracing::debug!("{error}")).unwrap_or_default()
            && let Err(error) = self.storage.put_blob(&key, blob, from.open(blob).await?).await
            // A writer that finishes first ends its rivals' uploads.
            && self.has_blob(&blob.digest).await != Ok(true)
        {
            return Err(error);
        }
        self.uses(&blob.digest);
        Ok(())
    }
}
