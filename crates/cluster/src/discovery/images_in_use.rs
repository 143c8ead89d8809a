//! What an export of a cluster must hold: each image under the name that its user wrote.

use std::collections::BTreeMap;

use longshore_oci::{Digest, Reference};

use super::cluster::{Named, declared, mentioned};
use crate::{
    Snapshot, Subject,
    crd::{
        Following, Phase,
        image_use::{ImageInUse, MAX_USES, Use},
    },
    snapshot::Resource,
    workload::{PullPolicy, Slot, Workload, marks::Entry},
};

/// Adds to a sorted list that has no repeats.
fn add<T: Ord>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if let Err(place) = list.binary_search(&item) {
            list.insert(place, item);
        }
    }
}

/// In the namespaces that are `wanted`, with pods' pull secrets if `private`. What is never pulled
/// is in no registry, and is left out.
pub fn images_in_use(
    snapshot: &Snapshot,
    wanted: impl Fn(&str) -> bool,
    private: bool,
) -> BTreeMap<Reference, ImageInUse> {
    let mut all = BTreeMap::<_, ImageInUse>::new();
    let subjects = snapshot.subjects();
    for subject in subjects
        .iter()
        .filter(|subject| subject.root.id == subject.workload.id && wanted(&subject.id().namespace))
    {
        let following = snapshot.pin_of(subject.workload).and_then(|pin| pin.following.as_ref());
        if subject.workload.follow().is_some() && snapshot.hidden.contains(&Resource::Pin) {
            tracing::warn!(
                "{}: its ImagePin cannot be listed, so a push that was rolled back may get the tag; restore or serve with --tags running",
                subject.id()
            );
        }
        let mut containers = BTreeMap::<_, (&Slot, BTreeMap<&Digest, Support>)>::new();
        let holders = [subject.workload].into_iter().chain(subject.pods.iter().copied());
        for (holder, slot) in holders.flat_map(|holder| holder.slots.iter().map(move |slot| (holder, slot))) {
            let Some((source, stand_in)) =
                origin(subject, holder, slot).filter(|_| slot.policy != PullPolicy::Never)
            else {
                continue;
            };
            // A pin gives the mirror's name to the next pod, even if no pod has that name yet.
            let copy = stand_in.or_else(|| Some(&subject.entry_in_pin(slot)?.mirrored));
            let elsewhere = copy.map(Reference::repository).filter(|mirror| *mirror != source.repository());
            let build = stand_in.and_then(Reference::digest).or(slot.runs());
            let (_, builds) =
                containers.entry((source.clone(), &slot.key)).or_insert((slot, BTreeMap::new()));
            build.into_iter().for_each(|build| builds.entry(build).or_default().add(holder));
            let used = all.entry(source).or_default();
            add(&mut used.running, build.cloned());
            add(&mut used.mirrors, elsewhere.cloned());
            add(&mut used.pull_secrets, holder.pull_secrets.iter().filter(|_| private).cloned());
            used.pinned |= stand_in.is_some();
        }
        for ((source, _), (slot, builds)) in containers {
            let rejected = following.map(|following| rejected_in(following, slot)).unwrap_or_default();
            let is_proven =
                |build: &Digest| !rejected.contains(build) && !is_on_trial(following, slot, build);
            let best = builds.into_iter().max_by_key(|(build, support)| (is_proven(build), *support));
            let digest = best.map(|(build, _)| build.clone());
            let used_by = &mut all.entry(source).or_default().used_by;
            add(used_by, [Use { digest, rejected, ..Use::of(subject.id(), slot) }]);
            used_by.truncate(MAX_USES);
        }
    }
    add_named(&mut all, declared(snapshot), wanted, private);
    all
}

/// The same for the images that are mentioned. Some may not exist.
pub fn mentions_in_use(
    snapshot: &Snapshot,
    wanted: impl Fn(&str) -> bool,
    private: bool,
) -> BTreeMap<Reference, ImageInUse> {
    let mut all = BTreeMap::new();
    add_named(&mut all, mentioned(snapshot), wanted, private);
    all
}

fn add_named<'a>(
    all: &mut BTreeMap<Reference, ImageInUse>,
    named: impl Iterator<Item = Named<'a>>,
    wanted: impl Fn(&str) -> bool,
    private: bool,
) {
    for Named { image, by, pull_secrets } in
        named.filter(|named| wanted(named.by.namespace.as_deref().unwrap_or_default()))
    {
        let used = all.entry(image.clone()).or_default();
        if private {
            add(&mut used.pull_secrets, pull_secrets.into_iter().cloned());
        }
        add(&mut used.used_by, [by]);
        used.used_by.truncate(MAX_USES);
    }
}

/// Why a build is the one that a container runs. Earlier fields count for more.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Support {
    ready_pods: usize,
    is_in_template: bool,
    pods: usize,
}

impl Support {
    fn add(&mut self, holder: &Workload) {
        self.ready_pods += usize::from(holder.is_ready());
        self.is_in_template |= holder.pod().is_none();
        self.pods += usize::from(holder.pod().is_some());
    }
}

/// A copy that has fewer platforms than its push has another digest, which is listed too.
fn rejected_in(following: &Following, slot: &Slot) -> Vec<Digest> {
    let last = following.cycle.as_ref().and_then(|cycle| cycle.images.get(&slot.key));
    let copy = last
        .filter(|swap| following.rejected.contains(&swap.digest))
        .and_then(|swap| swap.to.mirrored.digest());
    let mut rejected = Vec::new();
    add(&mut rejected, following.rejected.iter().chain(copy).cloned());
    rejected
}

/// Whether a cycle is delivering `build`, and may yet roll it back.
fn is_on_trial(following: Option<&Following>, slot: &Slot, build: &Digest) -> bool {
    let cycle = following
        .and_then(|following| following.cycle.as_ref())
        .filter(|cycle| cycle.phase == Phase::Rolling);
    cycle.and_then(|cycle| cycle.images.get(&slot.key)?.to.mirrored.digest()) == Some(build)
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
