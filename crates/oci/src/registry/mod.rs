//! The client side of the OCI distribution API.
//!
//! A [`Client`] has a `Registry` for each host, with that host's `habits` and `throttle`. A `Session`
//! is one task's use of one repository, and each kind of request has a file of its own.

mod blobs;
mod call;
mod chunks;
mod client;
mod deletion;
mod download;
mod early;
mod endpoint;
mod habits;
mod listing;
mod login;
mod manifests;
mod pace;
mod pools;
mod quota;
mod ranges;
mod redirect;
mod referrers;
mod reply;
mod session;
mod speed;
mod streaming;
mod throttle;
mod tls;
mod token;
mod upload;

use async_trait::async_trait;
pub use client::{Access, Client, ClientOptions, Purpose};
use session::Session;
pub use tls::ClientCertificate;

use crate::{Blob, BlobSource, Descriptor, Digest, Manifest, Repository, Result, Store, Tag, Target};

#[async_trait]
impl Store for Session {
    fn name(&self) -> &Repository {
        &self.repository
    }

    async fn resolve(&self, target: &Target) -> Result<Option<Digest>> {
        Ok(manifests::describe(self, target).await?.map(|manifest| manifest.digest))
    }

    async fn describe(&self, target: &Target) -> Result<Option<Descriptor>> {
        manifests::describe(self, target).await
    }

    async fn manifest(&self, target: &Target) -> Result<Option<Manifest>> {
        manifests::get(self, target).await
    }

    async fn put_manifest(&self, target: &Target, manifest: &Manifest) -> Result<()> {
        manifests::put(self, target, manifest).await
    }

    async fn delete_manifest(&self, digest: &Digest, tags: &[Tag]) -> Result<()> {
        deletion::delete(self, digest, tags).await
    }

    async fn referrers(&self, digest: &Digest) -> Result<Option<Vec<Descriptor>>> {
        referrers::list(self, digest).await
    }

    async fn list_tags(&self) -> Result<Vec<Tag>> {
        listing::tags(self).await
    }

    fn take_found_empty(&self) -> bool {
        self.seen.is_found_empty.swap(false, std::sync::atomic::Ordering::Relaxed)
    }

    async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        blobs::exists(self, digest, None).await
    }

    async fn holds(&self, blob: &Descriptor) -> Result<bool> {
        blobs::exists(self, &blob.digest, Some(blob.size)).await
    }

    async fn open_blob(&self, blob: &Descriptor) -> Result<Blob> {
        download::open(self, blob).await
    }

    async fn put_blob(
        &self,
        blob: &Descriptor,
        neighbour: Option<&Repository>,
        from: &dyn BlobSource,
    ) -> Result<()> {
        upload::put(self, blob, neighbour, from).await
    }

    async fn mount(&self, blob: &Descriptor, from: &Repository) -> Result<bool> {
        upload::mount(self, blob, from).await
    }
}
