//! The client side of the OCI distribution API, one file for each verb.

mod client;
mod download;
mod endpoint;
mod manifests;
mod ranges;
mod redirect;
mod referrers;
mod reply;
mod session;
mod throttle;
mod token;
mod upload;

use async_trait::async_trait;
pub use client::{Access, Client, ClientOptions};
use session::Session;

use crate::{Blob, BlobSource, Descriptor, Digest, Manifest, Repository, Result, Store, Target};

#[async_trait]
impl Store for Session {
    fn name(&self) -> &Repository {
        &self.repository
    }

    async fn resolve(&self, target: &Target) -> Result<Option<Digest>> {
        manifests::resolve(self, target).await
    }

    async fn manifest(&self, target: &Target) -> Result<Option<Manifest>> {
        manifests::get(self, target).await
    }

    async fn put_manifest(&self, target: &Target, manifest: &Manifest) -> Result<()> {
        manifests::put(self, target, manifest).await
    }

    async fn referrers(&self, digest: &Digest) -> Result<Option<Vec<Descriptor>>> {
        referrers::list(self, digest).await
    }

    async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        download::exists(self, digest).await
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
}
