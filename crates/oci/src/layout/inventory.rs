//! `inventory.json`. It is a stored format: add to it, never rename.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Digest, Reference, Repository};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub(super) version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub created_at: Timestamp,
    pub images: Vec<Record>,
}

/// One source reference. One that failed may have been saved in part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub image: Reference,
    /// What `image` names in this export.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// Other builds of it, such as those that pods still ran.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_digests: BTreeSet<Digest>,
    /// Where workloads may know it by another name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub mirrors: BTreeSet<Repository>,
    #[serde(default)]
    pub used_by: Vec<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Record {
    pub fn new(image: Reference) -> Self {
        let (digest, other_digests, mirrors, used_by, notes, error) = Default::default();
        Self { image, digest, other_digests, mirrors, used_by, notes, error }
    }

    /// Adds what another attempt achieved. A name keeps the digest that it has.
    pub(super) fn absorb(&mut self, other: &Self) {
        if self.digest.is_none() {
            (self.digest, self.notes) = (other.digest.clone(), other.notes.clone());
        }
        self.other_digests.extend(other.digest.iter().chain(&other.other_digests).cloned());
        self.other_digests.retain(|digest| Some(digest) != self.digest.as_ref());
        self.mirrors.extend(other.mirrors.iter().cloned());
        let new: Vec<_> = other.used_by.iter().filter(|by| !self.used_by.contains(by)).cloned().collect();
        self.used_by.extend(new);
        self.error = self.error.take().filter(|_| other.error.is_some());
    }

    /// The name of each build in `index.json`.
    pub(super) fn builds(&self) -> impl Iterator<Item = (Reference, &Digest)> {
        let others =
            self.other_digests.iter().map(|digest| (self.image.repository().at(digest.into()), digest));
        self.digest.iter().map(|digest| (self.image.clone(), digest)).chain(others)
    }
}
