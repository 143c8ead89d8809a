//! The cluster as last seen.

mod admission;
mod routes;
mod selector;
mod subject;

use std::collections::{BTreeMap, BTreeSet};

use admission::Admission;
use jiff::Timestamp;
use kube::core::{ApiResource, GroupVersionKind};
use longshore_oci::{Platform, Prefix};
use routes::{Ingress, Service};
pub use selector::Selector;
use serde_json::Value;
pub use subject::Subject;

use crate::{
    crd::{ImagePin, MirroredImage},
    workload::{Follow, Kind, Labels, Workload, WorkloadId, marks, text},
};

/// The part of a cluster that a command looks at.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub labels: Option<Selector>,
    pub namespace_labels: Option<Selector>,
    /// Whether to include what rewriting at admission rests on, which needs the CRDs.
    pub admission: bool,
    /// Whether to include what following tags rests on.
    pub following: bool,
    /// Other annotations that mean `longshore.io/follow-tag`.
    pub follow_aliases: Vec<String>,
}

/// What a snapshot is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Workload(Kind),
    Namespace,
    Node,
    Service,
    Ingress,
    Pin,
    Record,
    Policy,
    Webhook,
}

impl Scope {
    /// Whether Longshore can carry on, doing less, if `resource` cannot be listed.
    pub(crate) fn can_do_without(&self, resource: Resource) -> bool {
        !matches!(resource, Resource::Workload(_) | Resource::Record)
            && (resource != Resource::Pin || !self.admission)
    }

    /// Each resource, with the namespace to look in or `None` for all.
    pub(crate) fn resources(&self) -> Vec<(Resource, Option<&str>)> {
        use Resource::*;
        let namespaces: BTreeSet<_> = self.namespaces.iter().map(|name| Some(name.as_str())).collect();
        let namespaces = if namespaces.is_empty() { [None].into() } else { namespaces };
        let namespaced = Kind::ALL.map(Workload).into_iter().chain([Service, Ingress, Pin]);
        (namespaced.flat_map(|resource| namespaces.iter().map(move |namespace| (resource, *namespace))))
            .chain([Namespace, Node, Record, Policy, Webhook].map(|resource| (resource, None)))
            .filter(|(resource, _)| match resource {
                Pin => self.admission || self.following,
                Record | Policy | Webhook => self.admission,
                _ => true,
            })
            .collect()
    }
}

impl Resource {
    pub(crate) fn api(self) -> ApiResource {
        let (group, kind) = match self {
            Self::Workload(kind) => return kind.resource(),
            Self::Pin => return ApiResource::erase::<ImagePin>(&()),
            Self::Record => return ApiResource::erase::<MirroredImage>(&()),
            Self::Namespace => ("", "Namespace"),
            Self::Node => ("", "Node"),
            Self::Service => ("", "Service"),
            Self::Ingress => ("networking.k8s.io", "Ingress"),
            Self::Policy => ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"),
            Self::Webhook => ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
    }
}

/// A namespace, empty for cluster-wide objects, and a name.
pub(crate) type Key = (String, String);

pub(crate) fn key(object: &Value) -> Key {
    (text(&object["metadata"]["namespace"]).into(), text(&object["metadata"]["name"]).into())
}

#[derive(PartialEq)]
struct Namespace {
    labels: Labels,
    skip: bool,
}

#[derive(Default)]
pub struct Snapshot {
    pub(crate) scope: Scope,
    /// Boxed, since half of a map's places may be empty.
    workloads: BTreeMap<WorkloadId, Box<Workload>>,
    namespaces: BTreeMap<String, Namespace>,
    nodes: BTreeMap<String, Option<Platform>>,
    services: BTreeMap<Key, Service>,
    ingresses: BTreeMap<Key, Ingress>,
    admission: Admission,
    /// What this account may not list.
    pub(crate) hidden: BTreeSet<Resource>,
}

impl Snapshot {
    pub(crate) fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    /// Takes in an object, and returns whether a decision could come out differently for it.
    pub(crate) fn put(&mut self, resource: Resource, object: &Value, now: Timestamp) -> bool {
        let (key, metadata) = (key(object), &object["metadata"]);
        match resource {
            Resource::Workload(kind) => {
                let mut new = Workload::read(kind, object, now);
                new.follow = Follow::read(kind, object, &self.scope.follow_aliases).map(Box::new);
                let old = self.workloads.get(&new.id);
                let same = old.filter(|old| old.uid == new.uid && old.has_template_of(&new));
                new.seen_at = same.map_or(now, |old| old.seen_at);
                // Siblings' names start alike.
                let (before, after) = (self.workloads.range(..&new.id), self.workloads.range(&new.id..));
                before.rev().take(1).chain(after.take(2)).for_each(|(_, other)| new.share_with(other));
                self.workloads.insert(new.id.clone(), new.into());
                true
            }
            Resource::Namespace => {
                let skip = metadata["annotations"][marks::SKIP].as_str().is_some_and(marks::means_skip);
                replace(
                    &mut self.namespaces,
                    key.1,
                    Namespace { labels: Labels::read(&metadata["labels"]), skip },
                )
            }
            Resource::Node => {
                let info = &object["status"]["nodeInfo"];
                let platform = format!("{}/{}", text(&info["operatingSystem"]), text(&info["architecture"]))
                    .parse()
                    .ok();
                replace(&mut self.nodes, key.1, platform)
            }
            Resource::Service => replace(&mut self.services, key, Service::read(object)),
            Resource::Ingress => replace(&mut self.ingresses, key, Ingress::read(object)),
            _ => self.admission.put(resource, key, object),
        }
    }

    /// Whether `object` is no later than the version held, or `None` if none is. Our own writes
    /// are taken in at once, so a watch can bring older news.
    pub(crate) fn is_ahead_of(&self, resource: Resource, object: &Value) -> Option<bool> {
        let (namespace, name) = key(object);
        let held = match resource {
            Resource::Workload(kind) => {
                &self.workloads.get(&WorkloadId { kind, namespace, name })?.resource_version
            }
            Resource::Pin => {
                self.admission.pins.get(&(namespace, name))?.metadata.resource_version.as_ref()?
            }
            _ => return None,
        };
        let versions = [held, text(&object["metadata"]["resourceVersion"])].map(str::parse::<u128>);
        Some(matches!(versions, [Ok(held), Ok(offered)] if held >= offered))
    }

    pub(crate) fn remove(&mut self, resource: Resource, key: Key) {
        match resource {
            Resource::Workload(kind) => {
                drop(self.workloads.remove(&WorkloadId { kind, namespace: key.0, name: key.1 }))
            }
            Resource::Namespace => drop(self.namespaces.remove(&key.1)),
            Resource::Node => drop(self.nodes.remove(&key.1)),
            Resource::Service => drop(self.services.remove(&key)),
            Resource::Ingress => drop(self.ingresses.remove(&key)),
            _ => self.admission.remove(resource, key),
        }
    }

    /// Notes our own deletion of an object before the watch reports it.
    pub(crate) fn mark_terminating(&mut self, id: &WorkloadId, uid: &str) {
        if let Some(workload) = self.workloads.get_mut(id).filter(|workload| workload.uid == uid) {
            workload.terminating = true;
        }
    }

    fn all(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values().map(AsRef::as_ref)
    }

    pub(crate) fn uid_of(&self, id: &WorkloadId) -> Option<String> {
        self.workloads.get(id).map(|workload| workload.uid.clone())
    }

    pub(crate) fn keys(&self, resource: Resource) -> Vec<Key> {
        let global = |name: &String| (String::new(), name.clone());
        match resource {
            Resource::Workload(kind) => self
                .workloads
                .keys()
                .filter(|id| id.kind == kind)
                .map(|id| (id.namespace.clone(), id.name.clone()))
                .collect(),
            Resource::Namespace => self.namespaces.keys().map(global).collect(),
            Resource::Node => self.nodes.keys().map(global).collect(),
            Resource::Service => self.services.keys().cloned().collect(),
            Resource::Ingress => self.ingresses.keys().cloned().collect(),
            _ => self.admission.keys(resource),
        }
    }

    /// False only when it is known that no pod can start, so that no rollout can finish.
    pub fn has_nodes(&self) -> bool {
        self.hidden.contains(&Resource::Node) || !self.nodes.is_empty()
    }

    /// The mirror that a workload was last moved to.
    pub fn last_mirror(&self) -> Option<&Prefix> {
        let rollouts = self.workloads.values().filter_map(|workload| workload.record()?.rollout.as_ref());
        rollouts.filter(|rollout| rollout.to.is_some()).max_by_key(|rollout| rollout.at)?.to.as_ref()
    }

    /// The safeguards that cannot work with this account's permissions.
    pub fn blind_spots(&self) -> Vec<String> {
        let cost = |resource| match resource {
            Resource::Namespace if self.namespaces.is_empty() => {
                Some("longshore.io/skip on a namespace is not seen")
            }
            Resource::Namespace => Some("longshore.io/skip on a namespace is read only once"),
            Resource::Node => Some("the platforms of nodes are not checked"),
            Resource::Service | Resource::Ingress => {
                Some("a workload that serves the mirror may not be recognised")
            }
            Resource::Policy | Resource::Webhook => {
                Some("an image is rewritten only where it has been tried")
            }
            Resource::Pin => Some("tags are not followed"),
            Resource::Workload(_) | Resource::Record => None,
        };
        let describe =
            |r: &Resource| Some(format!("this account may not list {}, so {}", r.api().plural, cost(*r)?));
        self.hidden.iter().filter_map(describe).collect()
    }

    /// False if there is nowhere to keep track of a cycle.
    pub(crate) fn can_follow(&self) -> bool {
        self.scope.following && !self.hidden.contains(&Resource::Pin)
    }

    pub(crate) fn platform_of(&self, pod: &Workload) -> Option<&Platform> {
        self.nodes.get(pod.pod()?.node.as_ref()?)?.as_ref()
    }

    pub(crate) fn platforms(&self) -> impl Iterator<Item = &Platform> {
        self.nodes.values().flatten()
    }
}

fn replace<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: V) -> bool {
    let changed = map.get(&key) != Some(&value);
    map.insert(key, value);
    changed
}
