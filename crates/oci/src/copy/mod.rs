//! The copy engine.
//!
//! A copy writes blobs, then manifests, then their index, then the keep-tag, and the plain tag
//! last. So it may be cancelled at any point: whatever has a name is whole.

mod blobs;
mod claims;
mod image;
mod layer_cache;
mod platforms;
mod progress;
mod signatures;
mod tags;
mod tree;

use std::sync::Arc;

pub use image::{Image, Variant};
pub(crate) use layer_cache::name_in_cache;
pub use progress::Progress;

use crate::{
    Digest, Error, ErrorKind, Manifest, Platform, Repository, Result, Store, Tag, Target, slots::Slots,
};

/// What copies share, so that images which arrive singly move each blob once, as a batch would.
#[derive(Default)]
pub struct Copier {
    ledger: claims::Ledger,
    caches: layer_cache::Caches,
    /// Held while a list of referrers is read and written back.
    referrer_lists: Slots<(Repository, Digest), ()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Copy,
    /// Writes nothing, and counts the bytes that a copy would move.
    Estimate,
    /// Writes nothing and fetches nothing from the source. Fails with `Incomplete` if a copy would.
    Check,
}

/// The result of [`Job::image`], from which a tag can be written.
pub struct Copied {
    pub image: Image,
    root: Option<Manifest>,
    /// Whether the repository had no tags before this copy.
    is_first: bool,
}

/// Copies from one repository to another.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub copier: &'a Copier,
    pub source: &'a Arc<dyn Store>,
    pub destination: &'a Arc<dyn Store>,
    /// The layer cache: a repository beside the destination, into which each new layer is mounted too.
    /// Any later process can mount it from there, with no need to know which image brought it.
    pub shelf: Option<&'a Arc<dyn Store>>,
    pub mode: Mode,
    /// Narrows an index to these; empty keeps every platform.
    pub platforms: &'a [Platform],
    pub signatures: bool,
    /// Reads the manifests and looks for every blob, even of an image that has its keep-tag.
    pub thorough: bool,
    pub progress: &'a Arc<Progress>,
}

impl Job<'_> {
    /// Makes the source's `digest` whole in the destination, under its keep-tag.
    pub async fn image(&self, digest: &Digest) -> Result<Copied> {
        let is_empty =
            || self.mode == Mode::Copy && !self.is_in_place() && self.destination.take_found_empty();
        let was_empty = is_empty();
        let kept = if was_empty { None } else { self.kept(digest).await? };
        // The look for the keep-tag may itself have found that out.
        let is_first = was_empty || is_empty();
        let mut names = Vec::new();
        let root = match &kept {
            Some(kept) if !self.thorough && self.has_all_manifests(kept).await? => {
                let image = self.refresh(Image::unread(kept.digest.clone(), digest)).await?;
                return Ok(Copied { image, root: None, is_first });
            }
            Some(kept) => {
                let (root, is_present) = self.load(&kept.digest).await?;
                // Workloads pull by digest, so a tag that still answers is not enough.
                if !is_present {
                    names.push(root.digest().into());
                }
                root
            }
            None if is_first => self.source_manifest(&digest.into()).await?.narrow(self.platforms)?,
            None => self.load(digest).await?.0.narrow(self.platforms)?,
        };
        if root.digest() != digest {
            let wanted = [Tag::keep(root.digest()), Tag::narrowed(digest, self.platforms)];
            names.extend(self.unwritten(wanted, &root).await?);
        } else if kept.is_none() {
            names.push(Tag::keep(digest).into());
        }
        self.fill(root, digest, &names, is_first).await
    }

    /// For an image that the destination has already, only its signatures can be new.
    pub async fn refresh(&self, image: Image) -> Result<Image> {
        if self.signatures {
            self.signatures_of(&image).await?;
        }
        Ok(image)
    }

    /// Those of `tags` that do not name `root` in the destination yet.
    async fn unwritten(&self, tags: [Tag; 2], root: &Manifest) -> Result<Vec<Target>> {
        let mut unwritten = Vec::new();
        for tag in tags.map(Target::from) {
            if self.destination.resolve(&tag).await?.as_ref() != Some(root.digest()) {
                unwritten.push(tag);
            }
        }
        Ok(unwritten)
    }

    /// Copies whatever the destination lacks of `root`, then pushes it under `names`, then copies signatures.
    async fn fill(
        &self,
        root: Manifest,
        source_digest: &Digest,
        names: &[Target],
        is_first: bool,
    ) -> Result<Copied> {
        let seen = tree::Tally::new(is_first);
        let contents = self.store(&root, names, &seen).await;
        // With no name to write, it is a copy that once was whole.
        if names.is_empty() && seen.is_incomplete() && self.mode != Mode::Check {
            let outcome =
                if contents.is_ok() { "" } else { ", and cannot be pulled until it is copied again" };
            self.progress
                .note(format!("the earlier copy of {} had lost parts{outcome}", root.digest().short()));
        }
        let contents = contents?;
        self.note_other_platform(&root).await;
        let image = Image {
            digest: root.digest().clone(),
            source_digest: source_digest.clone(),
            size: Some(contents.size()),
            variants: contents.variants,
        };
        let image = self.refresh(image).await?;
        // After the signatures, without which a policy may withhold the image.
        if !names.is_empty() {
            self.read_back(root.digest()).await?;
        }
        Ok(Copied { image, root: Some(root), is_first })
    }

    /// A manifest, and whether the destination has it. The destination is asked first, because
    /// the source may count requests, or be gone.
    async fn load(&self, digest: &Digest) -> Result<(Manifest, bool)> {
        self.load_as(digest, &digest.into()).await
    }

    /// As [`Self::load`], but asks the source for `name`.
    async fn load_as(&self, digest: &Digest, name: &Target) -> Result<(Manifest, bool)> {
        if let Some(manifest) = self.destination.manifest(&digest.into()).await? {
            return Ok((manifest, true));
        }
        self.unless_checking(digest)?;
        Ok((self.source_manifest(name).await?, false))
    }

    async fn source_manifest(&self, name: &Target) -> Result<Manifest> {
        let missing =
            || Error::new(ErrorKind::NotFound, format!("{} has no manifest {name}", self.source.name()));
        self.source.manifest(name).await?.ok_or_else(missing)
    }

    async fn put(&self, target: &Target, manifest: &Manifest) -> Result<()> {
        self.unless_checking(target)?;
        if self.mode == Mode::Copy {
            self.destination.put_manifest(target, manifest).await?;
        }
        self.progress.changed();
        Ok(())
    }

    /// Whether it only looks at what the destination has, with no other place to copy from.
    fn is_in_place(&self) -> bool {
        self.source.name() == self.destination.name()
    }

    fn unless_checking(&self, missing: &dyn std::fmt::Display) -> Result<()> {
        if self.mode == Mode::Check {
            return Err(Error::new(
                ErrorKind::Incomplete,
                format!("{} lacks {missing}", self.destination.name()),
            ));
        }
        Ok(())
    }
}
