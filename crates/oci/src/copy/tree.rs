//! Copies everything under a manifest, children first.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

use super::{Job, Variant};
use crate::{Descriptor, Digest, Error, Manifest, Result};

const MAX_DEPTH: usize = 4;
const MAX_MANIFESTS: usize = 1024;
/// Of all of an image's manifests together, which bounds its layers too.
const MAX_BYTES: usize = 32 << 20;
const MAX_VARIANTS: usize = 64;
/// For one manifest. The real bound is the host's, shared by every image.
pub(super) const AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Contents {
    sizes: HashMap<Digest, u64>,
    pub variants: Vec<Variant>,
}

impl Contents {
    pub(super) fn size(&self) -> u64 {
        // Kubernetes stores integers signed.
        self.sizes.values().fold(0, |total: u64, size| total.saturating_add(*size)).min(i64::MAX as u64)
    }
}

/// What an image has turned out to hold so far.
#[derive(Default)]
pub(super) struct Tally {
    manifests: AtomicUsize,
    bytes: AtomicUsize,
}

impl Tally {
    fn add(&self, manifest: &Manifest) {
        self.manifests.fetch_add(manifest.children().len(), Relaxed);
        self.bytes.fetch_add(manifest.bytes().len(), Relaxed);
    }

    pub(super) fn check(&self, depth: usize) -> Result<()> {
        let excess = if depth > MAX_DEPTH {
            format!("nests indexes over {MAX_DEPTH} deep")
        } else if self.manifests.load(Relaxed) > MAX_MANIFESTS {
            format!("has over {MAX_MANIFESTS} manifests")
        } else if self.bytes.load(Relaxed) > MAX_BYTES {
            format!("has over {} MiB of manifests", MAX_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the image {excess}; name a part of it by digest, or --exclude it")))
    }
}

/// Runs everything to its end before reporting the first failure. What succeeded stays in the
/// destination, so a copy that is stopped by a rate limit gets further on each attempt.
pub(super) async fn all<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let numbered = work.into_iter().enumerate().map(|(place, work)| work.map(move |result| (place, result)));
    let mut results: Vec<_> =
        stream::iter(numbered.collect::<Vec<_>>()).buffer_unordered(AT_ONCE).collect().await;
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

impl Job<'_> {
    /// Copies what `manifest` points at, but not `manifest` itself.
    pub(super) async fn contents(&self, manifest: &Manifest, seen: &Tally) -> Result<Contents> {
        self.walk(manifest, 0, seen).await
    }

    fn walk<'a>(
        &'a self,
        manifest: &'a Manifest,
        depth: usize,
        seen: &'a Tally,
    ) -> BoxFuture<'a, Result<Contents>> {
        Box::pin(async move {
            let children = manifest.children();
            seen.add(manifest);
            seen.check(depth)?;
            all(manifest.blobs().map(|blob| self.blob(blob)).collect()).await?;
            let own = manifest.config().map(|config| Variant {
                platform: None,
                manifest: manifest.digest().clone(),
                config: config.digest.clone(),
            });
            let sizes = manifest.blobs().map(|blob| (blob.digest.clone(), blob.size)).collect();
            let mut contents = Contents { sizes, variants: Vec::from_iter(own) };
            for child in all(children.iter().map(|child| self.child(child, depth, seen)).collect()).await? {
                contents.sizes.extend(child.sizes);
                contents.variants.extend(child.variants);
            }
            contents.variants.truncate(MAX_VARIANTS);
            Ok(contents)
        })
    }

    async fn child(&self, child: &Descriptor, depth: usize, seen: &Tally) -> Result<Contents> {
        seen.check(depth + 1)?;
        let (manifest, present) = self.load(&child.digest).await?;
        let mut contents = self.walk(&manifest, depth + 1, seen).await?;
        if !present {
            self.put(&manifest.digest().into(), &manifest).await?;
        }
        match child.platform() {
            Some(platform) if platform.is_attestation() => contents.variants.clear(),
            Some(platform) => contents.variants.iter_mut().for_each(|v| v.platform = Some(platform.clone())),
            None => {}
        }
        Ok(contents)
    }
}
