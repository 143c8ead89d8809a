//! Folds objects into the things that a person deploys: a Deployment, not its ReplicaSets.

use std::collections::BTreeMap;

use super::{Resource, Snapshot};
use crate::workload::{
    Kind, Owner, Slot, Status, Workload, WorkloadId,
    marks::{Entry, Images},
};

const DEPLOYMENT_REVISION: &str = "pod-template-hash";
/// A long name is cut short in its pods' names, but never to less than this.
const SHARED_NAME_CHARS: usize = 48;

/// A workload that is decided on as one, with its live pods.
pub struct Subject<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) workload: &'a Workload,
    /// The Job or CronJob, for one of its pods; otherwise `workload` again.
    pub(crate) root: &'a Workload,
    pub(crate) pods: Vec<&'a Workload>,
    /// A Deployment's ReplicaSets.
    revisions: Vec<&'a Workload>,
}

impl Snapshot {
    /// Everything in scope. A Job's template cannot be changed, so a pod of one that has yet to
    /// start is a subject too.
    pub(crate) fn subjects(&self) -> Vec<Subject<'_>> {
        let objects: Vec<_> = self.all().filter(|object| !object.terminating).collect();
        let mut subjects = BTreeMap::new();
        for family in objects.chunk_by(|a, b| are_siblings(a, b)) {
            let Some(root) = self.root_of(family[0]).filter(|root| self.selects(root)) else { continue };
            let new =
                |workload, pods| Subject { snapshot: self, workload, root, pods, revisions: Vec::new() };
            let pods = family.iter().copied().filter(|object| object.pod().is_some_and(|pod| !pod.finished));
            let subject = subjects.entry(&root.id).or_insert_with(|| new(root, Vec::new()));
            subject.pods.extend(pods.clone());
            match (root.id.kind, family[0].id.kind) {
                (Kind::Deployment, Kind::ReplicaSet) => subject.revisions.extend(family),
                (Kind::Job | Kind::CronJob, _) => {
                    let is_own = |object: &&Workload| {
                        object.pod().is_some_and(|pod| pod.pending)
                            || object.record().is_some_and(|record| record.rollout.is_some())
                    };
                    subjects.extend(pods.filter(is_own).map(|pod| (&pod.id, new(pod, vec![pod]))));
                }
                _ => {}
            }
        }
        subjects.into_values().collect()
    }

    /// For a pod that is about to be made, unless it is out of scope or its workload is unknown.
    pub(crate) fn subject_for<'a>(&'a self, pod: &'a Workload) -> Option<Subject<'a>> {
        // A ReplicaSet may make its first pods before it has been seen here.
        let deployment = || {
            let hash = pod.labels.get(DEPLOYMENT_REVISION)?;
            let name = pod.owner.as_ref()?.name.strip_suffix(hash)?.strip_suffix('-')?.into();
            self.workloads
                .get(&WorkloadId { kind: Kind::Deployment, namespace: pod.id.namespace.clone(), name })
                .map(AsRef::as_ref)
        };
        let watched = self.scope.namespaces.is_empty() || self.scope.namespaces.contains(&pod.id.namespace);
        let root = self.root_of(pod).or_else(deployment).filter(|root| watched && self.selects(root))?;
        Some(Subject { snapshot: self, workload: pod, root, pods: Vec::new(), revisions: Vec::new() })
    }

    /// The other pods of the same controller, whose names all start alike.
    fn siblings<'a>(&'a self, pod: &'a Workload) -> Vec<&'a Workload> {
        let Some(owner) = &pod.owner else { return Vec::new() };
        let stem = &owner.name[..owner.name.floor_char_boundary(SHARED_NAME_CHARS)];
        let first = WorkloadId { name: stem.into(), ..pod.id.clone() };
        (self.workloads.range(first..).map(|(_, other)| &**other))
            .take_while(|other| other.id.namespace == pod.id.namespace && other.id.name.starts_with(stem))
            .filter(|other| {
                other.id != pod.id && other.owner.as_ref().is_some_and(|its| its.uid == owner.uid)
            })
            .collect()
    }

    /// `None` while a built-in controller above `object` is gone, or has not been seen yet.
    fn root_of<'a>(&'a self, mut object: &'a Workload) -> Option<&'a Workload> {
        while let Some((kind, owner)) = controller(object) {
            let id = WorkloadId { kind, namespace: object.id.namespace.clone(), name: owner.name.clone() };
            object = self.workloads.get(&id).filter(|parent| parent.uid == owner.uid)?;
        }
        Some(object)
    }

    fn selects(&self, root: &Workload) -> bool {
        let in_namespace = match self.namespaces.get(&root.id.namespace) {
            Some(namespace) => {
                self.scope.namespace_labels.as_ref().is_none_or(|s| s.matches(&namespace.labels))
            }
            // A namespace that has not been seen yet may turn out to be skipped.
            None => self.hidden.contains(&Resource::Namespace) && self.scope.namespace_labels.is_none(),
        };
        // An old revision that another controller keeps, as Argo Rollouts does.
        let retired = root.id.kind == Kind::ReplicaSet
            && root.owner.is_some()
            && root.replicas().is_some_and(|r| r.desired == 0);
        in_namespace
            && !retired
            && !root.terminating
            && self.scope.labels.as_ref().is_none_or(|s| s.matches(&root.labels))
    }
}

/// The owner that made `object` from its own template. Any other owner is like an operator.
fn controller(object: &Workload) -> Option<(Kind, &Owner)> {
    let owner = object.owner.as_deref()?;
    let child = match owner.kind? {
        Kind::Deployment => Kind::ReplicaSet,
        Kind::CronJob => Kind::Job,
        Kind::Pod => return None,
        _ => Kind::Pod,
    };
    (child == object.id.kind).then_some((owner.kind?, owner))
}

fn are_siblings(a: &Workload, b: &Workload) -> bool {
    controller(a).is_some()
        && a.owner == b.owner
        && (a.id.kind, &a.id.namespace) == (b.id.kind, &b.id.namespace)
}

impl<'a> Subject<'a> {
    pub fn id(&self) -> &'a WorkloadId {
        &self.workload.id
    }

    /// One of its pods, to be decided on by itself.
    pub(crate) fn only(&self, pod: &'a Workload) -> Self {
        Self { workload: pod, pods: vec![pod], revisions: Vec::new(), ..*self }
    }

    /// Which of the root's templates it is, or was made from. `None` until the controller says.
    pub(crate) fn revision(&self) -> Option<String> {
        match self.workload.id.kind {
            Kind::Pod => self.revision_of(self.workload),
            Kind::Deployment => {
                let set = self.revisions.iter().find(|set| set.has_template_of(self.workload))?;
                set.template_labels.get(DEPLOYMENT_REVISION).map(Into::into)
            }
            Kind::StatefulSet | Kind::DaemonSet => self.workload.revision.clone(),
            _ => Some(self.root.fingerprint(&Images::new())),
        }
    }

    fn revision_of(&self, pod: &Workload) -> Option<String> {
        let label = match self.root.id.kind {
            Kind::Deployment => DEPLOYMENT_REVISION,
            Kind::StatefulSet => "controller-revision-hash",
            Kind::DaemonSet => "pod-template-generation",
            _ => return Some(self.root.fingerprint(&Images::new())),
        };
        pod.labels.get(label).map(Into::into)
    }

    /// The pods that were made from the same template, and so should run the same images.
    pub(crate) fn peers(&self) -> Vec<&'a Workload> {
        let mut pods = match self.workload.pod() {
            Some(_) => self.snapshot.siblings(self.workload),
            None => self.pods.clone(),
        };
        let revision = self.revision();
        pods.retain(|pod| self.revision_of(pod) == revision);
        pods
    }

    /// What the webhook gives pods for `slot`, from the root's `ImagePin`. A followed workload
    /// keeps its digest through a change of template, since only a cycle can be rolled back.
    pub(crate) fn pinned(&self, slot: &Slot) -> Option<&'a Entry> {
        let pin = self.snapshot.pin_of(self.root).filter(|_| self.snapshot.scope.admission)?;
        let images =
            if self.is_followed() { &pin.wanted.as_ref()?.images } else { pin.images_of(&self.revision()?)? };
        images.get(&slot.key).filter(|entry| entry.original == slot.text)
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.root.follow().is_some() && self.snapshot.can_follow()
    }

    pub(crate) fn is_skipped(&self) -> bool {
        let namespace = self.snapshot.namespaces.get(&self.id().namespace);
        self.workload.skip || self.root.skip || namespace.is_some_and(|namespace| namespace.skip)
    }

    /// Whether the user has come back, as by `kubectl rollout undo`, to a template that a move left.
    pub(crate) fn is_rolled_back(&self) -> bool {
        let present = self.workload.fingerprint(&Images::new());
        let moved_from =
            |revision: &&Workload| Some(revision.fingerprint(&revision.record()?.rollout.as_ref()?.from));
        self.revisions.iter().filter_map(moved_from).any(|before| before == present)
    }

    /// How many pods still name the source of an image that the workload takes from the mirror.
    pub(crate) fn pods_at_source(&self) -> usize {
        let entry = |slot| self.workload.entry(slot).or_else(|| self.pinned(slot));
        let originals: Vec<_> =
            self.workload.slots.iter().filter_map(|slot| Some((&slot.key, &entry(slot)?.original))).collect();
        self.pods
            .iter()
            .filter(|pod| pod.slots.iter().any(|slot| originals.contains(&(&slot.key, &slot.text))))
            .count()
    }

    /// Each pod's slot of that key.
    pub(crate) fn instances(&self, key: &str) -> impl Iterator<Item = (&'a Workload, &'a Slot)> {
        self.pods.iter().filter_map(move |pod| Some((*pod, pod.slot(key)?)))
    }

    pub(crate) fn cannot_pull(&self) -> bool {
        self.pods.iter().flat_map(|pod| pod.slots.iter()).any(|slot| slot.status == Status::PullFailed)
    }

    /// Whether new images would be pulled at once, rather than when a pod next happens to start.
    pub(crate) fn rolls(&self) -> bool {
        let parked = !self.pods.is_empty()
            && self.pods.iter().filter_map(|pod| pod.pod()).all(|pod| pod.unschedulable);
        let replaces = self.workload.replicas().is_some_and(|replicas| replicas.rolling > 0);
        (replaces || self.id().kind == Kind::Pod) && !parked && self.snapshot.has_nodes()
    }
}
