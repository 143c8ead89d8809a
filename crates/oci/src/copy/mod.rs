//! The copy engine.
//!
//! A copy writes blobs, then manifests, then their index, then the keep-tag, and the plain tag
//! last. So it may be cancelled at any point: whatever has a name is whole.

mod blobs;
mod describe;
mod progress;
mod signatures;
mod tree;

use std::sync::Arc;

pub use progress::Progress;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Error, ErrorKind, Manifest, Platform, Repository, Result, Store, Tag, Target, slots::Slots,
};

/// What copies share, so that images which arrive singly move each blob once, as a batch would.
#[derive(Default)]
pub struct Copier {
    blobs: blobs::Ledger,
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

/// An image that is whole in the destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// Its digest in the mirror.
    pub digest: Digest,
    /// Its digest at the source, which differs if platforms were dropped.
    pub source_digest: Digest,
    /// Compressed bytes, each distinct blob counted once. Absent if its manifests were not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The runnable images in it. Empty if its manifests were not read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
}

/// One platform's image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Variant {
    /// Absent when no index names the platform.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    pub manifest: Digest,
    pub config: Digest,
}

impl Image {
    fn unread(digest: Digest, source_digest: &Digest) -> Self {
        Self { digest, source_digest: source_digest.clone(), size: None, variants: Vec::new() }
    }

    /// Whether `id` names this image or one of its variants, in any way that a runtime reports.
    pub fn answers_to(&self, id: &Digest) -> bool {
        let variants = self.variants.iter().flat_map(|variant| [&variant.manifest, &variant.config]);
        [&self.digest, &self.source_digest].into_iter().chain(variants).any(|digest| digest == id)
    }

    /// The config digests of what a node of `platform` could run. A lone image is offered to all.
    pub fn configs_for(&self, platform: &Platform) -> Vec<&Digest> {
        let runs =
            |variant: &&Variant| variant.platform.as_ref().is_none_or(|offered| platform.selects(offered));
        self.variants.iter().filter(runs).map(|variant| &variant.config).collect()
    }
}

/// The result of [`Job::image`], from which a tag can be written.
pub struct Copied {
    pub image: Image,
    root: Option<Manifest>,
}

/// Copies from one repository to another.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub copier: &'a Copier,
    pub source: &'a Arc<dyn Store>,
    pub destination: &'a Arc<dyn Store>,
    /// A repository beside the destination, into which each layer is mounted too. Any later process
    /// can mount it from there, with no need to know which image brought it.
    pub shelf: Option<&'a Arc<dyn Store>>,
    pub mode: Mode,
    /// Narrows an index to these; empty keeps every platform.
    pub platforms: &'a [Platform],
    pub signatures: bool,
    /// Reads the manifests and looks for every blob even where a keep-tag vouches for them.
    pub thorough: bool,
    pub progress: &'a Arc<Progress>,
}

impl Job<'_> {
    /// Makes the source's `digest` whole in the destination, under its keep-tag.
    pub async fn image(&self, digest: &Digest) -> Result<Copied> {
        let copied = match self.kept(digest).await? {
            Some(kept) if !self.thorough => Copied { image: Image::unread(kept, digest), root: None },
            Some(kept) => self.fill(self.load(&kept).await?.0, digest).await?,
            None => self.fill(self.load(digest).await?.0.narrow(self.platforms)?, digest).await?,
        };
        Ok(Copied { image: self.refresh(copied.image).await?, ..copied })
    }

    /// The image that `target` names in the destination, if a keep-tag vouches for it. It needs nothing
    /// of the source, so it can be asked while the source is.
    pub async fn held(&self, target: &Target) -> Option<Image> {
        let digest = self.destination.resolve(target).await.ok()??;
        let kept = self.destination.resolve(&Tag::keep(&digest).into()).await.ok()??;
        (kept == digest).then(|| Image::unread(kept, &digest))
    }

    /// For an image that the destination has already, only its signatures can be new.
    pub async fn refresh(&self, image: Image) -> Result<Image> {
        if self.signatures {
            self.signatures_of(&image).await?;
        }
        Ok(image)
    }

    /// Points the plain `tag` at a copy. It is a convenience, so a refusal is only a note.
    pub async fn tag(&self, tag: &Tag, copied: &Copied) -> Result<()> {
        let target = tag.clone().into();
        let current = self.destination.resolve(&target).await?;
        if current.as_ref() == Some(&copied.image.digest) || tag.is_reserved() {
            return Ok(());
        }
        if current.is_some() && !self.destination.moves_tags().await {
            self.progress.note("the mirror's tags are immutable, so this build has only its keep-tag".into());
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

    /// The digest under which the destination already keeps the source's `digest`.
    async fn kept(&self, digest: &Digest) -> Result<Option<Digest>> {
        let full = self.destination.resolve(&Tag::keep(digest).into()).await?.filter(|kept| kept == digest);
        if full.is_some() || self.platforms.is_empty() {
            return Ok(full);
        }
        self.destination.resolve(&Tag::narrowed(digest, self.platforms).into()).await
    }

    async fn fill(&self, root: Manifest, source_digest: &Digest) -> Result<Copied> {
        let contents = self.contents(&root, &tree::Tally::default()).await?;
        let narrowed = (root.digest() != source_digest).then(|| Tag::narrowed(source_digest, self.platforms));
        for tag in [Tag::keep(root.digest())].into_iter().chain(narrowed) {
            let target = tag.into();
            if self.destination.resolve(&target).await?.as_ref() != Some(root.digest()) {
                self.put(&target, &root).await?;
            }
        }
        let image = Image {
            digest: root.digest().clone(),
            source_digest: source_digest.clone(),
            size: Some(contents.size()),
            variants: contents.variants,
        };
        Ok(Copied { image, root: Some(root) })
    }

    /// A manifest, and whether the destination has it. The destination is asked first, because
    /// the source may count requests, or be gone.
    async fn load(&self, digest: &Digest) -> Result<(Manifest, bool)> {
        if let Some(manifest) = self.destination.manifest(&digest.into()).await? {
            return Ok((manifest, true));
        }
        self.unless_checking(digest)?;
        let missing =
            || Error::new(ErrorKind::NotFound, format!("{} has no manifest {digest}", self.source.name()));
        Ok((self.source.manifest(&digest.into()).await?.ok_or_else(missing)?, false))
    }

    async fn put(&self, target: &Target, manifest: &Manifest) -> Result<()> {
        self.unless_checking(target)?;
        if self.mode == Mode::Copy {
            self.destination.put_manifest(target, manifest).await?;
        }
        self.progress.changed();
        Ok(())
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
