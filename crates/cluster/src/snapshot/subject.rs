//! Folds objects into the things that a person deploys: a Deployment, not its ReplicaSets.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Resource, Scope, Snapshot, workloads::controller};
use crate::workload::{
    Kind, Labels, Mention, Slot, Status, Workload, WorkloadId,
    marks::{self, Entry, Images},
};

const DEPLOYMENT_REVISION: &str = "pod-template-hash";

/// A workload that is decided on as one, with its live pods.
pub struct Subject<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) workload: &'a Workload,
    /// The Job or CronJob, for one of its pods; otherwise `workload` again.
    pub(crate) root: &'a Workload,
    pub(crate) pods: Vec<&'a Workload>,
    /// A Deployment's ReplicaSets.
    pub(super) revisions: Vec<&'a Workload>,
}

impl Snapshot {
    /// Everything in scope, in the order of names.
    pub(crate) fn subjects(&self) -> Vec<Subject<'_>> {
        let mut subjects: Vec<_> = self.roots().flat_map(|root| self.family(root)).collect();
        subjects.sort_by_key(|subject| subject.id());
        subjects
    }

    /// The workloads that no built-in controller has made, in scope or not.
    pub(crate) fn roots(&self) -> impl Iterator<Item = &WorkloadId> {
        self.workloads.iter().filter(|workload| controller(workload).is_none()).map(|root| &root.id)
    }

    pub(crate) fn roots_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a WorkloadId> {
        self.workloads
            .in_namespace(namespace)
            .filter(|workload| controller(workload).is_none())
            .map(|root| &root.id)
    }

    /// Those that have a pod on one of `nodes`, once for each such pod.
    pub(crate) fn roots_on<'a>(&'a self, nodes: &'a BTreeSet<&str>) -> impl Iterator<Item = &'a WorkloadId> {
        let is_there = |pod: &&Workload| {
            pod.pod().and_then(|pod| pod.node.as_deref()).is_some_and(|node| nodes.contains(node.as_str()))
        };
        self.workloads.iter().filter(is_there).filter_map(|pod| Some(&self.workloads.root_of(pod)?.id))
    }

    /// `root` and everything that it has made.
    pub(crate) fn descendants<'a>(&'a self, root: &'a Workload) -> impl Iterator<Item = &'a Workload> {
        let children = self.workloads.children_of(root);
        [root]
            .into_iter()
            .chain(children.flat_map(|child| [child].into_iter().chain(self.workloads.children_of(child))))
    }

    /// The subject for `root`, if that is in scope. A Job's template cannot be changed, so each pod of
    /// one that has yet to start follows as a subject too.
    pub(crate) fn family(&self, root: &WorkloadId) -> Vec<Subject<'_>> {
        let Some(root) = self.get(root).filter(|root| controller(root).is_none() && self.selects(root))
        else {
            return Vec::new();
        };
        let present = || self.descendants(root).filter(|object| !object.terminating);
        let mut pods: Vec<_> =
            present().filter(|object| object.pod().is_some_and(|pod| !pod.finished)).collect();
        pods.sort_by_key(|pod| &pod.id);
        let is_revision =
            |object: &&Workload| root.id.kind == Kind::Deployment && object.id.kind == Kind::ReplicaSet;
        let top = Subject {
            snapshot: self,
            workload: root,
            root,
            pods,
            revisions: present().filter(is_revision).collect(),
        };
        let stands_alone = |pod: &&&Workload| {
            matches!(root.id.kind, Kind::Job | Kind::CronJob)
                && (pod.pod().is_some_and(|pod| pod.pending)
                    || pod.record().is_some_and(|record| record.rollout.is_some()))
        };
        let own: Vec<_> = top.pods.iter().filter(stands_alone).map(|pod| top.only(pod)).collect();
        [top].into_iter().chain(own).collect()
    }

    /// For a pod that is about to be made, unless it is out of scope or its workload is unknown.
    pub(crate) fn subject_for<'a>(&'a self, pod: &'a Workload) -> Option<Subject<'a>> {
        // A ReplicaSet may make its first pods before it has been seen here.
        let deployment = || {
            let hash = pod.labels.get(DEPLOYMENT_REVISION)?;
            let name = pod.owner.as_ref()?.name.strip_suffix(hash)?.strip_suffix('-')?.into();
            self.get(&WorkloadId { kind: Kind::Deployment, namespace: pod.id.namespace.clone(), name })
        };
        let watched = self.scope.namespaces.is_empty() || self.scope.namespaces.contains(&pod.id.namespace);
        let root =
            self.workloads.root_of(pod).or_else(deployment).filter(|root| watched && self.selects(root))?;
        Some(Subject { snapshot: self, workload: pod, root, pods: Vec::new(), revisions: Vec::new() })
    }

    /// Whether a pod that has no subject may get one once the watches have caught up.
    pub(crate) fn may_be_behind(&self, pod: &Workload) -> bool {
        let (namespace, watched) = (&pod.id.namespace, &self.scope.namespaces);
        let is_namespace_new =
            !self.namespaces.contains_key(namespace) && !self.hidden.contains(&Resource::Namespace);
        (watched.is_empty() || watched.contains(namespace))
            && (is_namespace_new || self.workloads.root_of(pod).is_none())
    }

    fn selects(&self, root: &Workload) -> bool {
        // An old revision that another controller keeps, as Argo Rollouts does.
        let retired = root.id.kind == Kind::ReplicaSet
            && root.owner.is_some()
            && root.replicas().is_some_and(|r| r.desired == 0);
        let is_canary = root.id.kind == Kind::Pod && root.labels.get(marks::CANARY).is_some();
        !retired && !is_canary && !root.terminating && self.is_in(&self.scope, root)
    }

    /// `scope` may be another process's.
    pub(crate) fn is_in(&self, scope: &Scope, root: &Workload) -> bool {
        self.is_within(scope, &root.id.namespace, &root.labels)
    }

    pub(super) fn is_within(&self, scope: &Scope, namespace: &str, labels: &Labels) -> bool {
        let in_namespace = match self.namespaces.get(namespace) {
            Some(namespace) => scope.namespace_labels.as_ref().is_none_or(|s| s.matches(&namespace.labels)),
            // A namespace that has not been seen yet may turn out to be skipped.
            None => self.hidden.contains(&Resource::Namespace) && scope.namespace_labels.is_none(),
        };
        in_namespace
            && (scope.namespaces.is_empty() || scope.namespaces.iter().any(|name| name == namespace))
            && scope.labels.as_ref().is_none_or(|s| s.matches(labels))
    }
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
                set.template.labels.get(DEPLOYMENT_REVISION).map(Into::into)
            }
            Kind::StatefulSet | Kind::DaemonSet => self.workload.template.revision.as_deref().map(Into::into),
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
            Some(_) => self.snapshot.workloads.siblings_of(self.workload).collect(),
            None => self.pods.clone(),
        };
        let revision = self.revision();
        pods.retain(|pod| self.revision_of(pod) == revision);
        pods
    }

    /// What the webhook gives pods for `slot`, from the root's `ImagePin`. A followed workload
    /// keeps its digest through a change of template, since only a cycle can be rolled back.
    pub(crate) fn pinned(&self, slot: &Slot) -> Option<&'a Entry> {
        self.entry_in_pin(slot).filter(|_| self.snapshot.scope.admission)
    }

    /// As [`Self::pinned`], for a reader that does not know whether a webhook serves the pin.
    pub(crate) fn entry_in_pin(&self, slot: &Slot) -> Option<&'a Entry> {
        let pin = self.snapshot.pin_of(self.root)?;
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

    /// When it was last moved, as it or any of its ReplicaSets has on record. A fallback is no move.
    pub(crate) fn last_move(&self) -> Option<Timestamp> {
        let holders = self.revisions.iter().chain([&self.workload]);
        let moves = holders.filter_map(|holder| holder.record()).filter(|record| !record.fell_back());
        moves.filter_map(|record| Some(record.rollout.as_ref()?.at)).max()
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

    /// In its template and its pods, with repeats.
    pub(crate) fn mentions(&self) -> impl Iterator<Item = &'a Mention> {
        let holders = [self.workload].into_iter().chain(self.pods.iter().copied());
        holders.flat_map(|holder| holder.template.mentions.iter())
    }

    /// Each pod's slot of that key.
    pub(crate) fn instances(&self, key: &str) -> impl Iterator<Item = (&'a Workload, &'a Slot)> {
        self.pods.iter().filter_map(move |pod| Some((*pod, pod.slot(key)?)))
    }

    pub(crate) fn cannot_pull(&self) -> bool {
        self.pods.iter().flat_map(|pod| pod.slots.iter()).any(|slot| slot.status == Status::PullFailed)
    }

    /// Whether a rollout could stop nothing that serves: it wants no pod, or each is held up by a pull.
    pub(crate) fn has_nothing_to_lose(&self) -> bool {
        let is_held_up =
            |pod: &&Workload| !pod.is_ready() && pod.slots.iter().any(|slot| slot.pull_error.is_some());
        if self.pods.is_empty() {
            return self.workload.replicas().is_some_and(|replicas| replicas.desired == 0);
        }
        // The watch of pods may be behind. The workload's own count is as new as the version that a patch demands.
        self.workload.replicas().is_none_or(|replicas| replicas.available == 0)
            && self.pods.iter().any(is_held_up)
            && self.pods.iter().all(|pod| is_held_up(pod) || !pod.is_running())
    }

    /// Whether new images would be pulled at once, rather than when a pod next happens to start.
    pub(crate) fn rolls(&self) -> bool {
        let parked = !self.pods.is_empty()
            && self.pods.iter().filter_map(|pod| pod.pod()).all(|pod| pod.unschedulable);
        let replaces = self.workload.replicas().is_some_and(|replicas| replicas.rolling > 0);
        (replaces || self.id().kind == Kind::Pod) && !parked && self.snapshot.has_nodes()
    }
}
