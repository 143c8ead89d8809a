//! Gives each object of a `Blueprint`'s kind the children that it lists.

mod act;
mod drift;
mod expand;
mod render;
#[cfg(test)]
mod tests;
mod watches;

use std::collections::BTreeMap;

use act::{Child, Stamping, Written};
use futures::{
    StreamExt,
    stream::{self, SelectAll},
};
use jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt, api::DynamicObject, runtime::watcher::Event};
use longshore_cluster::{
    api::{Cluster, ErrorKind, Note, Records},
    crd::{BLUEPRINT_LABEL, Blueprint, BlueprintStatus, ObjectFailure, condition},
};
use longshore_oci::text::printable;
use render::{Stamp, kinds};
use tokio::sync::watch;
use watches::{Wait, Watches};

use super::{
    cache::{Cache, key},
    until_installed,
};
use crate::{cli::Run, daemon::State};

const OBJECTS_AT_ONCE: usize = 8;
const MAX_FAILURES: usize = 100;
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(1);
/// So that something that keeps changing a child back cannot be raced at full speed.
const BETWEEN_WRITES: std::time::Duration = std::time::Duration::from_millis(500);

/// How the last try at an object went.
struct Attempt {
    /// Of the Blueprint, the object and its children. While they stand, there is nothing new to do.
    versions: String,
    failure: Option<String>,
    /// Something else wrote a child first, so the object is neither done nor failing.
    raced: bool,
    pause: SignedDuration,
    at: Timestamp,
}

impl Attempt {
    fn retry_at(&self) -> Option<Timestamp> {
        (self.raced || self.failure.is_some()).then(|| self.at + self.pause)
    }
}

pub(crate) struct Controller<'a> {
    cluster: &'a Cluster,
    options: &'a Run,
    /// Where objects are honoured. Empty means everywhere.
    namespaces: Vec<String>,
    state: watch::Receiver<State>,
    api: Records<Blueprint>,
    blueprints: Cache<Blueprint>,
    watches: Watches,
    children: [Cache<DynamicObject>; 5],
    /// By the Blueprint's name, and then the object's key.
    attempts: BTreeMap<String, BTreeMap<String, Attempt>>,
}

impl<'a> Controller<'a> {
    pub(crate) fn new(
        cluster: &'a Cluster,
        options: &'a Run,
        namespaces: Vec<String>,
        state: watch::Receiver<State>,
    ) -> Self {
        let (api, children) =
            (cluster.records_in(&[]), std::array::from_fn(|_| Cache::new(namespaces.len().max(1))));
        let (watches, attempts) = Default::default();
        Self {
            cluster,
            options,
            namespaces,
            state,
            api,
            blueprints: Cache::new(1),
            watches,
            children,
            attempts,
        }
    }

    pub(crate) async fn run(mut self) {
        until_installed("blueprints", async || self.api.list().await).await;
        let (mut blueprints, mut children) = (self.api.watch().ready_chunks(256), SelectAll::new());
        loop {
            // Until there is a Blueprint, there is no call to list Secrets.
            if children.is_empty() && !self.blueprints.records.is_empty() {
                let watch = |(place, kind)| {
                    self.cluster
                        .watch_stamped(&kind, &self.namespaces)
                        .ready_chunks(1024)
                        .map(move |events| (place, events))
                };
                children.extend(kinds().into_iter().enumerate().map(watch));
            }
            self.watches.want(
                self.cluster,
                &self.options.blueprint_kind,
                &self.blueprints.records.values().map(|blueprint| &blueprint.spec.resource).collect(),
            );
            let is_ready = self.blueprints.is_ready()
                && self.children.iter().all(Cache::is_ready)
                && !self.state.borrow().paused;
            let rest = if is_ready { self.pass().await } else { None };
            tokio::select! {
                Some(events) = blueprints.next() => events.into_iter().for_each(|event| self.blueprints.take(event)),
                Some((kind, events)) = children.next() => {
                    for (place, event) in events {
                        let event = match event {
                            Event::Apply(child) => Event::Apply(drift::slim(child)),
                            Event::InitApply(child) => Event::InitApply(drift::slim(child)),
                            other => other,
                        };
                        self.children[kind].take((place, event));
                    }
                }
                Some(()) = self.watches.next() => {}
                Ok(()) = self.state.changed() => {}
                () = tokio::time::sleep(rest.unwrap_or_default()), if rest.is_some() => {}
            }
        }
    }

    /// Returns how soon to look again, if time alone will call for it.
    async fn pass(&mut self) -> Option<std::time::Duration> {
        self.attempts.retain(|name, _| self.blueprints.records.contains_key(name));
        let (mut wrote, mut unsaid) = (false, false);
        for blueprint in self.blueprints.records.values().cloned().collect::<Vec<_>>() {
            let Some(watch) = self.watches.all.get(&blueprint.spec.resource) else { continue };
            let outcome = match watch.kind.clone() {
                Some(Ok(_)) if watch.objects.is_ready() => {
                    wrote |= self.stamp_all(&blueprint).await;
                    Ok(())
                }
                Some(Err(wait)) => Err(wait),
                _ => continue,
            };
            if let Err(error) = self.report(&blueprint, outcome).await {
                unsaid = true;
                if !matches!(error.kind, ErrorKind::Conflict | ErrorKind::NotFound) {
                    tracing::warn!("{error}");
                }
            }
        }
        if wrote || unsaid {
            tokio::time::sleep(BETWEEN_WRITES).await;
        }
        let retries = self.attempts.values().flat_map(BTreeMap::values).filter_map(Attempt::retry_at);
        let retries = retries.map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        retries.chain(unsaid.then_some(BETWEEN_WRITES)).min().map(|rest| rest.max(BETWEEN_WRITES))
    }

    /// Returns whether it wrote anything.
    async fn stamp_all(&mut self, blueprint: &Blueprint) -> bool {
        let (name, now) = (blueprint.name_any(), Timestamp::now());
        let watch = &self.watches.all[&blueprint.spec.resource];
        let Some(Ok(kind)) = &watch.kind else { return false };
        let mut families = BTreeMap::<_, Vec<Child<&DynamicObject>>>::new();
        for (place, cache) in self.children.iter().enumerate() {
            for child in
                cache.records.values().filter(|child| child.labels().get(BLUEPRINT_LABEL) == Some(&name))
            {
                child.owner_references().iter().for_each(|owner| {
                    families.entry((owner.uid.clone(), child.namespace())).or_default().push((place, child))
                });
            }
        }
        let is_honoured = |object: &DynamicObject| {
            object.metadata.deletion_timestamp.is_none()
                && object
                    .namespace()
                    .is_none_or(|its| self.namespaces.is_empty() || self.namespaces.contains(&its))
        };
        let attempts = self.attempts.entry(name).or_default();
        attempts.retain(|key, _| watch.objects.records.get(key).is_some_and(is_honoured));
        let mut due = Vec::new();
        for (key, object) in watch.objects.records.iter().filter(|(_, object)| is_honoured(object)) {
            let stamp = Stamp {
                blueprint,
                kind,
                object,
                home: (self.cluster.namespace(), &self.options.serving.instance),
            };
            let present = families
                .get(&(object.uid().unwrap_or_default(), Some(stamp.namespace().into())))
                .map_or(&[][..], Vec::as_slice);
            let theirs: Vec<_> = present
                .iter()
                .map(|(_, child)| *child)
                .chain([object])
                .map(|each| &each.metadata.resource_version)
                .collect();
            let versions = format!("{:?}", (&blueprint.metadata.uid, blueprint.metadata.generation, theirs));
            if attempts
                .get(key)
                .is_none_or(|last| last.versions != versions || last.retry_at().is_some_and(|at| now >= at))
            {
                due.push((
                    key,
                    versions,
                    Stamping { cluster: self.cluster, stamp, present, written: Written::default() },
                ));
            }
        }
        let run = async |(key, versions, mut stamping): (_, _, Stamping<'_>)| {
            let is_raced = |error: &anyhow::Error| {
                error
                    .downcast_ref()
                    .is_some_and(|error: &longshore_cluster::api::Error| error.kind == ErrorKind::Conflict)
            };
            let error = stamping.run().await.err();
            let raced = error.as_ref().is_some_and(is_raced) && !stamping.present.is_empty();
            let failure = error.filter(|_| !raced).map(|error| printable(&format!("{error:#}")));
            (key, versions, failure, raced, stamping.written)
        };
        let mut all = Written::default();
        for (key, versions, failure, raced, written) in
            stream::iter(due).map(run).buffer_unordered(OBJECTS_AT_ONCE).collect::<Vec<_>>().await
        {
            let last = attempts.remove(key);
            let listed = || {
                blueprint
                    .status
                    .as_ref()?
                    .failures
                    .iter()
                    .find(|listed| listed.object == *key)
                    .map(|listed| &listed.message)
            };
            if let Some(message) = failure.clone().filter(|message| {
                last.as_ref().map_or_else(listed, |last| last.failure.as_ref()) != Some(message)
            }) {
                let note = Note { warning: true, reason: "NotStamped".into(), message };
                note.log(&format_args!("{} {key}", kind.kind));
                self.cluster.publish(&watch.objects.records[key].object_ref(kind), note).await;
            }
            let pause = last
                .filter(|last| last.retry_at().is_some())
                .map_or(SignedDuration::from_secs(1), |last| LONGEST_PAUSE.min(last.pause * 2));
            attempts.insert(key.clone(), Attempt { versions, failure, raced, pause, at: now });
            all.applied.extend(written.applied);
            all.pruned.extend(written.pruned);
        }
        let wrote = !all.applied.is_empty() || !all.pruned.is_empty();
        all.applied.into_iter().for_each(|(kind, child)| self.children[kind].put(child));
        all.pruned.into_iter().for_each(|(kind, key)| drop(self.children[kind].records.remove(&key)));
        wrote
    }

    async fn report(
        &mut self,
        blueprint: &Blueprint,
        outcome: Result<(), Wait>,
    ) -> Result<(), longshore_cluster::api::Error> {
        let attempts = self.attempts.entry(blueprint.name_any()).or_default();
        attempts.retain(|_, _| outcome.is_ok());
        let failure = |(key, attempt): (&String, &Attempt)| {
            Some(ObjectFailure { object: key.clone(), message: attempt.failure.clone()? })
        };
        let (objects, mut failures) =
            (attempts.len(), attempts.iter().filter_map(failure).collect::<Vec<_>>());
        let (reason, message) = match (outcome, failures.first()) {
            (Err(wait), _) => wait,
            (_, Some(first)) => (
                "ObjectsFailing",
                format!("{} of {objects} objects fail; {}: {}", failures.len(), first.object, first.message),
            ),
            (_, None) if attempts.values().any(|attempt| attempt.raced) => return Ok(()),
            (_, None) => ("Stamped", format!("{objects} objects have their children")),
        };
        let (before, generation, failing) =
            (blueprint.status.clone().unwrap_or_default(), blueprint.metadata.generation, failures.len());
        let ready = condition(
            &before.conditions,
            ("Ready", reason == "Stamped", reason, message.clone()),
            generation,
            Timestamp::now(),
        );
        failures.truncate(MAX_FAILURES);
        let status = BlueprintStatus {
            observed_generation: generation,
            conditions: vec![ready],
            objects,
            failing,
            failures,
        };
        if status != before {
            self.blueprints.put(
                self.api.replace_status(&Blueprint { status: Some(status), ..blueprint.clone() }).await?,
            );
        }
        if before.conditions.first().is_none_or(|old| old.reason != reason) {
            let note = Note { warning: reason != "Stamped", reason: reason.into(), message };
            note.log(&format_args!("blueprint {}", blueprint.name_any()));
            self.api.tell(blueprint, note).await;
        }
        Ok(())
    }
}
