//! What an export of a cluster must hold: each image under the name that its user wrote.

use std::collections::{BTreeMap, BTreeSet};

use longshore_oci::{Digest, Platform, Reference, Repository};
use longshore_tasks::{PullSecret, export::Save};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Use;
use crate::{
    Snapshot, Subject,
    workload::{PullPolicy, Slot, Workload, marks::Entry},
};

/// It has to fit in an object, and in a message.
const MAX_USES: usize = 500;

/// How one source reference is used.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Holding {
    /// Digests that pods run, or that workloads are pinned to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<Digest>,
    /// Copies of the image, which are read in preference to its source.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<Repository>,
    /// Whether a workload names one of those digests, so that no platform may be dropped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// The first 500 containers that use it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<Use>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<BTreeMap<String, String>>")]
    pub pull_secrets: Vec<PullSecret>,
}

/// Adds to a sorted list that has no repeats.
fn add<T: Ord>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if let Err(place) = list.binary_search(&item) {
            list.insert(place, item);
        }
    }
}

impl Holding {
    pub fn listed(uses: &BTreeSet<Use>) -> Self {
        Self { used_by: uses.iter().take(MAX_USES).cloned().collect(), ..Self::default() }
    }

    /// The task that saves it.
    pub fn save(&self, source: &Reference, platforms: &[Platform], signatures: bool) -> Save {
        Save {
            running: self.running.iter().cloned().collect(),
            mirrors: self.mirrors.iter().cloned().collect(),
            platforms: if self.pinned { Vec::new() } else { platforms.into() },
            signatures,
            pull_secrets: self.pull_secrets.clone(),
            used_by: self.used_by.iter().map(|by| json!(by)).collect(),
            ..Save::new(source.clone())
        }
    }
}

/// In the namespaces that are `wanted`, with pods' pull secrets if `private`. What is never pulled
/// is in no registry, and is left out.
pub fn holdings(
    snapshot: &Snapshot,
    wanted: impl Fn(&str) -> bool,
    private: bool,
) -> BTreeMap<Reference, Holding> {
    let mut all = BTreeMap::<_, Holding>::new();
    let subjects = snapshot.subjects();
    for subject in subjects
        .iter()
        .filter(|subject| subject.root.id == subject.workload.id && wanted(&subject.id().namespace))
    {
        let holders = [subject.workload].into_iter().chain(subject.pods.iter().copied());
        for (holder, slot) in holders.flat_map(|holder| holder.slots.iter().map(move |slot| (holder, slot))) {
            let Some((source, stand_in)) =
                origin(subject, holder, slot).filter(|_| slot.policy != PullPolicy::Never)
            else {
                continue;
            };
            let elsewhere =
                stand_in.map(Reference::repository).filter(|mirror| *mirror != source.repository());
            let holding = all.entry(source).or_default();
            add(&mut holding.running, stand_in.and_then(Reference::digest).or(slot.runs()).cloned());
            add(&mut holding.mirrors, elsewhere.cloned());
            add(&mut holding.pull_secrets, holder.pull_secrets.iter().filter(|_| private).cloned());
            add(&mut holding.used_by, [Use::of(subject.id(), slot)]);
            holding.used_by.truncate(MAX_USES);
            holding.pinned |= stand_in.is_some();
        }
    }
    all
}

/// The image as its user wrote it, and what Longshore has put in its place.
fn origin<'a>(
    subject: &Subject<'a>,
    holder: &'a Workload,
    slot: &'a Slot,
) -> Option<(Reference, Option<&'a Reference>)> {
    let (image, workload) = (slot.image.as_ref()?, subject.workload);
    let pinned = || subject.pinned(slot).filter(|_| holder.id == workload.id);
    if let Some(entry) = holder.entry(slot).or(workload.entry(slot)).or_else(pinned) {
        return Some((entry.source()?, Some(&entry.mirrored)));
    }
    // A pod of an earlier revision has another tag or digest of the same repository.
    let is_earlier =
        |entry: &&Entry| !entry.is_at_source() && entry.mirrored.repository() == image.repository();
    match workload
        .record()
        .and_then(|record| record.images.get(&slot.key))
        .map(Box::as_ref)
        .filter(is_earlier)
        .and_then(Entry::source)
    {
        Some(source) => Some((
            source.repository().at(image.tag().cloned().map_or(image.target(), Into::into)),
            Some(image),
        )),
        None => Some((image.clone(), None)),
    }
}
