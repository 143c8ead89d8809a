//! Reads what is in an image, with as few requests as a registry might count.

use super::{Image, Variant};
use crate::{Digest, Error, Platform, Result, Store};

const MAX_MANIFESTS: usize = 64;

impl Image {
    /// With only the variants that nodes of `platforms` could run, or all if none is given.
    /// `None` if `store` has no such manifest.
    pub async fn read(store: &dyn Store, digest: &Digest, platforms: &[Platform]) -> Result<Option<Self>> {
        let wanted = |offered: &Platform| {
            !offered.is_attestation()
                && (platforms.is_empty() || platforms.iter().any(|ours| ours.selects(offered)))
        };
        let (mut unread, mut variants) = (vec![(digest.clone(), None)], Vec::new());
        for _ in 0..MAX_MANIFESTS {
            let Some((next, platform)) = unread.pop() else {
                variants.reverse();
                return Ok(Some(Self {
                    digest: digest.clone(),
                    source_digest: digest.clone(),
                    size: None,
                    variants,
                }));
            };
            let Some(manifest) = store.manifest(&(&next).into()).await? else { return Ok(None) };
            let children = manifest
                .children()
                .iter()
                .map(|child| (child.digest.clone(), child.platform().or(platform.clone())));
            unread.extend(children.filter(|(_, platform)| platform.as_ref().is_none_or(wanted)));
            variants.extend(manifest.config().map(|config| Variant {
                platform,
                manifest: next,
                config: config.digest.clone(),
            }));
        }
        Err(Error::invalid(format!("{} has over {MAX_MANIFESTS} manifests under {digest}", store.name())))
    }
}
