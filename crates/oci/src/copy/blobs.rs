//! Moves each distinct blob once, however many images and repositories want it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;

use super::{Job, Mode, Progress};
use crate::{
    Blob, BlobSource, Descriptor, Digest, Error, ErrorKind, Host, Repository, Result, Store, backoff,
    slots::Slots,
};

/// A smaller blob costs less to copy again than to shelve.
const WORTH_SHELVING: u64 = 32 << 10;
const AFTER_REFUSAL: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Ledger {
    /// Held while a blob is brought into one repository.
    arriving: Slots<(Repository, Digest), ()>,
    /// Held while a blob is brought into a registry for the first time.
    known: Slots<(Host, Digest), Known>,
    /// When a shelf last would not take a layer, as where a registry has no mounts.
    refused: Slots<Repository, Option<Instant>>,
}

#[derive(Default)]
struct Known {
    /// Only a hint: the blob may have been deleted since.
    holder: Option<Arc<dyn Store>>,
    estimated: bool,
}

impl Job<'_> {
    pub(super) async fn blob(&self, blob: &Descriptor) -> Result<()> {
        let (ledger, name) = (&self.copier.blobs, self.destination.name());
        let _arriving = ledger.arriving.lock((name.clone(), blob.digest.clone())).await;
        let present = self.destination.has_blob(&blob.digest).await?;
        if !present && self.source.name() == name {
            return Err(Error::new(ErrorKind::NotFound, format!("{name} lacks blob {}", blob.digest)));
        }
        if self.mode == Mode::Check {
            return if present { Ok(()) } else { self.unless_checking(&blob.digest) };
        }
        let key = (name.host().clone(), blob.digest.clone());
        let mut known = ledger.known.lock(key.clone()).await;
        match known.holder.clone().filter(|holder| holder.name() != name) {
            _ if present => {}
            holder if self.mode == Mode::Estimate => {
                if holder.is_none()
                    && !std::mem::replace(&mut known.estimated, true)
                    && !self.is_shelved(blob).await
                {
                    self.progress.advance(blob.size);
                }
                return Ok(());
            }
            None => {
                let was_read = self.transfer(blob, None).await?;
                known.holder = Some(self.destination.clone());
                drop(known);
                if was_read {
                    self.shelve(blob).await;
                }
                return Ok(());
            }
            Some(holder) => {
                // Mounts need not queue behind one another.
                drop(known);
                self.transfer(blob, Some(holder.as_ref())).await?;
                known = ledger.known.lock(key).await;
            }
        }
        known.holder = Some(self.destination.clone());
        Ok(())
    }

    /// Returns whether its bytes had to be read.
    async fn transfer(&self, blob: &Descriptor, holder: Option<&dyn Store>) -> Result<bool> {
        let from = Nearest {
            holder,
            opened: AtomicBool::new(false),
            source: self.source.as_ref(),
            progress: self.progress,
        };
        let neighbour = holder.or(self.shelf_for(blob).await).map(Store::name);
        backoff::retry(|| self.destination.put_blob(blob, neighbour, &from)).await?;
        self.progress.changed();
        Ok(from.opened.into_inner())
    }

    async fn shelf_for(&self, blob: &Descriptor) -> Option<&dyn Store> {
        let shelf = self.shelf.filter(|_| blob.size >= WORTH_SHELVING)?;
        let refused = *self.copier.blobs.refused.lock(shelf.name().clone()).await;
        refused.is_none_or(|at| at.elapsed() > AFTER_REFUSAL).then_some(shelf.as_ref())
    }

    async fn is_shelved(&self, blob: &Descriptor) -> bool {
        let Some(shelf) = self.shelf_for(blob).await else { return false };
        shelf.has_blob(&blob.digest).await == Ok(true)
    }

    /// The shelf only saves work, so nothing that goes wrong with it is a failure.
    async fn shelve(&self, blob: &Descriptor) {
        if let Some(shelf) = self.shelf_for(blob).await
            && let Err(error) = shelf.put_blob(blob, Some(self.destination.name()), &MountOnly).await
            && !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::RateLimited { .. })
        {
            tracing::debug!("{error}");
            *self.copier.blobs.refused.lock(shelf.name().clone()).await = Some(Instant::now());
        }
    }
}

struct MountOnly;

#[async_trait]
impl BlobSource for MountOnly {
    async fn open(&self, blob: &Descriptor) -> Result<Blob> {
        Err(Error::invalid(format!("the mirror would not mount blob {}", blob.digest)))
    }
}

/// Reads a blob back from the destination's registry if it can, which spares the source.
struct Nearest<'a> {
    holder: Option<&'a dyn Store>,
    /// The holder gets one try, in case its copy is the damaged one.
    opened: AtomicBool,
    source: &'a dyn Store,
    progress: &'a Arc<Progress>,
}

#[async_trait]
impl BlobSource for Nearest<'_> {
    async fn open(&self, blob: &Descriptor) -> Result<Blob> {
        let is_first = !self.opened.swap(true, Relaxed);
        let held = match self.holder.filter(|_| is_first) {
            Some(holder) => holder.open_blob(blob).await.ok(),
            None => None,
        };
        let content = match held {
            Some(content) => content,
            None => self.source.open_blob(blob).await?,
        };
        self.progress.expect(blob.size);
        let progress = self.progress.clone();
        Ok(content.observe(move |bytes| progress.advance(bytes)))
    }
}
