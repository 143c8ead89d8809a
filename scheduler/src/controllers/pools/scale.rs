//! How many runners a pool should have, and which should go. Pure.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use longshore_cluster::crd::{PoolMode, RunnerPool};
use longshore_tasks::pool::{Load, Presence};

use super::template::{CONTAINER, REVISION, TERMINATING};

const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);
/// With no death for this long after a pause, the next pause is short again.
const FORGIVEN_AFTER: SignedDuration = SignedDuration::from_mins(2);

/// The most runners that the backlog has needed within the idle delay.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Level(Option<(usize, Timestamp)>);

impl Level {
    /// `present` is for a new leader, which must not shrink a pool before it has watched it.
    pub(super) fn adjust(
        &mut self,
        pool: &RunnerPool,
        tasks: usize,
        each: usize,
        present: usize,
        now: Timestamp,
    ) -> usize {
        let (least, most) = pool.spec.bounds();
        let (needed, (level, since)) = (tasks.div_ceil(each.max(1)), self.0.unwrap_or((present, now)));
        let is_due = now.duration_since(since) >= SignedDuration::from_secs(pool.spec.idle_seconds.into());
        let (level, since) = if needed.min(most) >= level || is_due { (needed, now) } else { (level, since) };
        self.0.insert((level.clamp(least, most), since)).0
    }
}

#[derive(Debug, Default)]
pub(super) struct Backoff {
    failures: u32,
    pub until: Timestamp,
}

impl Backoff {
    pub(super) fn fail(&mut self, now: Timestamp) {
        if now > self.until + FORGIVEN_AFTER {
            self.failures = 0;
        }
        // Pods that die together are one failure.
        if now >= self.until {
            self.until = now + SignedDuration::from_secs(1 << self.failures.min(16)).min(LONGEST_BACKOFF);
            self.failures += 1;
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Plan<'a> {
    /// Those that may be given tasks.
    pub active: Vec<&'a Pod>,
    pub leaving: Vec<&'a Pod>,
    pub dead: Vec<&'a Pod>,
    pub create: Vec<String>,
}

pub(super) fn presence(load: &Load, pod: &Pod) -> Option<Presence> {
    load.runners.get(&pod.name_any()).copied()
}

pub(super) fn is_direct(pool: &RunnerPool, pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| Some(&owner.uid) == pool.metadata.uid.as_ref())
}

/// A pod's name is its revision and the lowest free number. So while the cache lags, a second try
/// names the same pod and makes no other.
pub(super) fn plan<'a>(
    pool: &RunnerPool,
    pods: &[&'a Pod],
    revision: &str,
    desired: usize,
    load: &Load,
) -> Plan<'a> {
    let (mut plan, direct) = (Plan::default(), pool.spec.mode == PoolMode::Pods);
    for pod in pods {
        let is_current = pod.labels().get(REVISION).is_some_and(|its| its == revision)
            && !pod.labels().contains_key(TERMINATING);
        match is_direct(pool, pod) {
            _ if pod.metadata.deletion_timestamp.is_some() => plan.leaving.push(pod),
            true if death(pod).is_some() => plan.dead.push(pod),
            true if direct && is_current => plan.active.push(pod),
            false if !direct && is_current => plan.active.push(pod),
            _ => plan.leaving.push(pod),
        }
    }
    if direct {
        plan.active.sort_by_key(|pod| std::cmp::Reverse(presence(load, pod)));
        plan.leaving.extend(plan.active.drain(desired.min(plan.active.len())..));
        let taken: BTreeSet<_> = pods.iter().map(|pod| pod.name_any()).collect();
        let names = (0..).map(|number| format!("{}-{revision}-{number}", pool.name_any()));
        plan.create = names.filter(|name| !taken.contains(name)).take(desired - plan.active.len()).collect();
    }
    plan
}

/// How it ended, if it has. A sidecar may outlive the runner.
pub(super) fn death(pod: &Pod) -> Option<String> {
    let (status, restarts) =
        (pod.status.as_ref()?, pod.spec.as_ref()?.restart_policy.as_deref() != Some("Never"));
    let runner = status.container_statuses.iter().flatten().find(|container| container.name == CONTAINER);
    match runner.and_then(|runner| runner.state.as_ref()?.terminated.as_ref()).filter(|_| !restarts) {
        Some(end) => {
            let last_words =
                end.message.as_deref().and_then(|log| log.trim().lines().last()).or(end.reason.as_deref());
            Some(format!("exit code {}: {}", end.exit_code, last_words.unwrap_or_default()))
        }
        None => matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"))
            .then(|| status.message.clone().unwrap_or_default()),
    }
}

/// Why it has not connected, as far as Kubernetes says.
pub(super) fn hindrance(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let waiting = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses)
        .flatten()
        .find_map(|container| container.state.as_ref()?.waiting.as_ref()?.message.clone());
    let unscheduled = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    waiting.or_else(|| unscheduled?.message.clone())
}
