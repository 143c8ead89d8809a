//! The tags of a copy: its keep-tag, which says that it was once whole, and the source's own tag.

use futures::future::BoxFuture;

use super::{
    Copied, Image, Job, Mode,
    tree::{Tally, all},
};
use crate::{Descriptor, Digest, Error, ErrorKind, Result, Tag, Target};

impl Job<'_> {
    /// The image that `target` names in the destination, if it has its keep-tag and all its manifests.
    /// It needs nothing of the source, so it can be asked while the source is.
    pub async fn held(&self, target: &Target) -> Option<Image> {
        let found = self.destination.describe(target).await.ok()??;
        let (kept, is_whole) =
            tokio::try_join!(self.kept_whole(&found.digest), self.has_all_manifests(&found)).ok()?;
        (kept.is_some() && is_whole).then(|| Image::unread(found.digest.clone(), &found.digest))
    }

    /// Points the plain `tag` at a copy. It is a convenience, so a refusal is only a note.
    pub async fn tag(&self, tag: &Tag, copied: &Copied) -> Result<()> {
        let target = tag.clone().into();
        let current = if copied.is_first { None } else { self.destination.resolve(&target).await? };
        if current.as_ref() == Some(&copied.image.digest) || tag.is_reserved() {
            return Ok(());
        }
        if current.is_some() && !self.destination.moves_tag(tag).await {
            self.progress
                .note("this tag is immutable in the mirror, so this build has only its keep-tag".into());
            return Ok(());
        }
        let root = match &copied.root {
            Some(root) => root.clone(),
            None => self.load(&copied.image.digest).await?.0,
        };
        let narrowed = copied.image.digest != copied.image.source_digest;
        if narrowed && let Some(current) = self.destination.manifest(&target).await? {
            let ours = root.platforms();
            if let Some(lost) = current.platforms().iter().find(|platform| !ours.contains(platform)) {
                self.progress.note(format!("the mirror's tag was not moved, because it would lose {lost}"));
                return Ok(());
            }
        }
        match self.put(&target, &root).await {
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Denied) => {
                self.progress.note(format!("the mirror's tag was not moved: {error}"));
                Ok(())
            }
            result => result,
        }
    }

    /// The manifest under which the destination already keeps the source's `digest`.
    pub(super) async fn kept(&self, digest: &Digest) -> Result<Option<Descriptor>> {
        let whole = self.kept_whole(digest).await?;
        if whole.is_some() || self.platforms.is_empty() {
            return Ok(whole);
        }
        self.destination.describe(&Tag::narrowed(digest, self.platforms).into()).await
    }

    async fn kept_whole(&self, digest: &Digest) -> Result<Option<Descriptor>> {
        Ok(self.destination.describe(&Tag::keep(digest).into()).await?.filter(|kept| kept.digest == *digest))
    }

    /// A registry's clean-up may take an index's children, which have no tags, and leave the index.
    pub(super) async fn has_all_manifests(&self, root: &Descriptor) -> Result<bool> {
        self.has_children(root, 0, &Tally::default()).await
    }

    fn has_children<'a>(
        &'a self,
        parent: &'a Descriptor,
        depth: usize,
        seen: &'a Tally,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            if parent.is_image_manifest() {
                return Ok(true);
            }
            let Some(index) = self.destination.manifest(&(&parent.digest).into()).await? else {
                return Ok(false);
            };
            seen.add(&index, depth)?;
            let has_child = |child: &Descriptor| {
                let target = Target::from(&child.digest);
                async move {
                    match self.destination.describe(&target).await? {
                        Some(found) => self.has_children(&found, depth + 1, seen).await,
                        None => Ok(false),
                    }
                }
            };
            Ok(!all(index.children().iter().map(has_child).collect()).await?.contains(&false))
        })
    }

    /// A registry may take a push and then refuse to serve it, as Harbor's policies do.
    pub(super) async fn read_back(&self, digest: &Digest) -> Result<()> {
        if self.mode == Mode::Copy && self.kept_whole(digest).await?.is_none() {
            let name = self.destination.name();
            let message = format!("{name} accepted {digest} but does not serve it; see the registry's log");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(())
    }
}
