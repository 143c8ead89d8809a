//! A finished export, which may be damaged, or not ours at all.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use futures::{StreamExt, stream};

use super::{
    Inventory,
    files::{self, INDEX, INVENTORY, OWNER},
    index::{self, Index},
    store::LayoutStore,
};
use crate::{
    Descriptor, Digest, Error, ErrorKind, Reference, Repository, Result, Store, Tag, Target,
    storage::{Chunks, Location, Storage},
};

pub struct Layout {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) entries: Vec<(Option<Reference>, Descriptor)>,
    tags: BTreeMap<Repository, BTreeMap<Tag, Descriptor>>,
    inventory: Result<Option<Inventory>>,
}

impl Layout {
    pub async fn open(storage: Arc<dyn Storage>) -> Result<Self> {
        let root = storage.location();
        let Some(Index { manifests, .. }) = files::read(storage.as_ref(), INDEX).await? else {
            let cause = match storage.size(OWNER).await? {
                Some(_) => "it has not been finished; wait for the export, or run it again",
                None => "check the path, which must be the export's own folder",
            };
            return Err(Error::new(ErrorKind::NotFound, format!("{root} has no {INDEX}: {cause}")));
        };
        let entries: Vec<_> = manifests.into_iter().map(|entry| (index::name(&entry), entry)).collect();
        let mut tags = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, entry) in entries.iter().filter_map(|(name, entry)| Some((name.as_ref()?, entry))) {
            let repository = tags.entry(name.repository().clone()).or_default();
            if let Target::Tag(tag) = name.target() {
                repository.insert(tag, entry.clone());
            }
        }
        Ok(Self { inventory: files::read(storage.as_ref(), INVENTORY).await, storage, entries, tags })
    }

    pub fn location(&self) -> &Location {
        self.storage.location()
    }

    /// The images can be read without it, and another tool's layout has none.
    pub fn inventory(&self) -> Result<Option<&Inventory>> {
        self.inventory.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    pub fn images(&self) -> impl Iterator<Item = (&Reference, &Digest)> {
        let images = self.entries.iter().filter(|(_, entry)| !index::is_attachment(entry));
        images.filter_map(|(name, entry)| Some((name.as_ref()?, &entry.digest)))
    }

    /// How many entries do not say where they are from, and so can be given no name in a registry.
    pub fn nameless(&self) -> usize {
        self.entries.iter().filter(|(name, _)| name.is_none()).count()
    }

    pub fn repositories(&self) -> impl Iterator<Item = &Repository> {
        self.tags.keys()
    }

    pub fn tags(&self, repository: &Repository) -> impl Iterator<Item = &Tag> {
        self.tags.get(repository).into_iter().flat_map(BTreeMap::keys)
    }

    /// What the export has of one source repository.
    pub fn store(&self, repository: &Repository) -> Arc<dyn Store> {
        let tags = self.tags.get(repository).cloned().unwrap_or_default();
        Arc::new(LayoutStore::new(self.storage.clone(), tags, None).named(repository.clone()))
    }

    pub async fn size(&self, blob: &Digest) -> Result<Option<u64>> {
        self.storage.size(&files::blob(blob)).await
    }

    /// Some of a blob of `size` bytes. The whole of one is hashed, and ends in an error if corrupt.
    pub async fn read(&self, blob: &Digest, size: u64, range: Range<u64>) -> Result<Chunks> {
        if range == (0..size) {
            let whole = self.blobs().open_blob(&Descriptor::bare(blob.clone(), size)).await?;
            let next =
                |mut whole: crate::Blob| async move { Ok(whole.chunk().await?.map(|chunk| (chunk, whole))) };
            return Ok(stream::try_unfold(whole, next).boxed());
        }
        let part = self.storage.open(&files::blob(blob), Some(range)).await?;
        part.map(|(_, chunks)| chunks)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("blob {blob} is missing")))
    }

    pub(super) fn blobs(&self) -> LayoutStore {
        LayoutStore::new(self.storage.clone(), BTreeMap::new(), None)
    }
}
