//! Performs the steps that the planner gives out, for `sync`, `revert` and `run` alike.

mod perform;

use std::{collections::BTreeMap, time::Duration};

use anyhow::bail;
use futures::{
    FutureExt, StreamExt,
    future::LocalBoxFuture,
    stream::{self, FuturesUnordered},
};
use jiff::Timestamp;
use longshore_cluster::{
    WorkloadId,
    api::{ClusterCache, ErrorKind},
    plan::{Batch, Change, Code, ImageFacts, Limits, Planner, Policy, Round, Standing, Step, StepResult},
};
use longshore_oci::Client;
pub(crate) use perform::announce;
use perform::perform_all;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{daemon::State, output::Workloads};

const WRITES_AT_ONCE: usize = 8;
/// Changes gather for this long after a decision, so that a busy cluster is decided on in batches.
const GATHERING: Duration = Duration::from_millis(20);
/// A command gives up on an API server that has been out of reach for this long.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);
const PING_EVERY: Duration = Duration::from_secs(5);
/// And on rollouts, once this many times `--rollout-timeout` has brought no new move and no updated pod.
const MOST_TIMEOUTS: u32 = 6;

pub(crate) struct Mover<'a> {
    pub cache: &'a ClusterCache,
    pub planner: Planner,
    limits: Limits,
    brakes: Option<Brakes<'a>>,
    changes: watch::Receiver<()>,
    decided: Instant,
    writing: FuturesUnordered<LocalBoxFuture<'a, (Batch, Vec<StepResult>)>>,
    /// The first move that a command has made of each workload.
    made: BTreeMap<WorkloadId, Change>,
}

/// What stops a scheduler's very next write.
#[derive(Clone, Copy)]
pub(crate) struct Brakes<'a> {
    pub state: &'a watch::Sender<State>,
    pub client: &'a Client,
}

impl<'a> Mover<'a> {
    /// Halts from before `since` are taken as dealt with.
    pub(crate) fn new(cache: &'a ClusterCache, policy: Policy, limits: Limits, since: Timestamp) -> Self {
        Self {
            cache,
            planner: Planner::new(policy, limits, since),
            limits,
            brakes: None,
            changes: cache.changes(),
            decided: Instant::now(),
            writing: FuturesUnordered::new(),
            made: BTreeMap::new(),
        }
    }

    pub(crate) fn with_brakes(self, brakes: Brakes<'a>) -> Self {
        Self { brakes: Some(brakes), ..self }
    }

    /// Says which safeguards cannot work here.
    pub(crate) fn warn_of_limits(&self) {
        self.cache.read(|snapshot| {
            snapshot.blind_spots().iter().for_each(|spot| tracing::warn!("{spot}"));
            if !snapshot.has_nodes() {
                tracing::warn!("the cluster has no nodes, so rollouts are not waited for");
            }
        });
    }

    pub(crate) fn learn(&mut self, known: ImageFacts) {
        known.into_iter().for_each(|(image, facts)| self.planner.learn_facts(&image, Some(facts)));
    }

    pub(crate) fn look(&mut self) -> Round {
        self.cache.read(|snapshot| self.planner.round(snapshot, Timestamp::now()))
    }

    /// A look that also puts each move to the cluster's admission policies.
    pub(crate) async fn rehearse(&mut self) -> Round {
        let (cluster, round) = (self.cache.cluster(), self.look());
        let changes = round.standings.values().filter_map(|standing| match standing {
            Standing::Ready(change) => Some(change),
            _ => None,
        });
        let trials = changes.map(async |change| (&change.workload, cluster.try_change(change).await));
        let mut trials = stream::iter(trials).buffer_unordered(WRITES_AT_ONCE);
        while let Some((id, outcome)) = trials.next().await {
            match outcome {
                Err(error) if error.kind == ErrorKind::Denied => {
                    self.planner.refuse(id, Code::Denied.because(error.to_string()), Timestamp::now());
                }
                // The rest would each wait as long, and a move makes its own trial.
                Err(error) if error.kind == ErrorKind::Unavailable => {
                    tracing::warn!("the moves were not all tried: {error}");
                    break;
                }
                _ => {}
            }
        }
        self.look()
    }

    /// Decides about whatever has changed, and starts the writes that the gate lets through.
    pub(crate) fn advance(&mut self) {
        self.changes.mark_unchanged();
        self.cache.read(|snapshot| {
            self.planner.catch_up(snapshot, Timestamp::now());
            while self.cache.is_current()
                && self.writing.len() < WRITES_AT_ONCE
                && let Some(batch) = self.planner.next_batch(snapshot, Timestamp::now())
            {
                self.writing.push(perform_all(self.cache, self.brakes, batch).boxed_local());
            }
        });
        self.decided = Instant::now();
    }

    /// Waits until there is cause to [advance](Self::advance). Returns the steps that have taken effect.
    pub(crate) async fn next_event(&mut self) -> Vec<Step> {
        let wake = self.planner.next_wake();
        let rest =
            wake.and_then(|wake| wake.duration_since(Timestamp::now()).try_into().ok()).unwrap_or_default();
        let changed = async {
            sleep_until(self.decided + GATHERING).await;
            self.changes.changed().await
        };
        let (batch, results) = tokio::select! {
            Some(ended) = self.writing.next() => ended,
            Ok(()) = changed => return Vec::new(),
            () = sleep(rest), if wake.is_some() => return Vec::new(),
        };
        let steps = batch.steps.iter().zip(&results);
        let done =
            steps.filter(|(_, result)| **result == StepResult::Done).map(|(step, _)| step.clone()).collect();
        self.planner.finish(batch, &results, Timestamp::now());
        done
    }

    /// Moves all that can move, and waits for the rollouts.
    pub(crate) async fn finish(&mut self) -> anyhow::Result<()> {
        self.advance();
        for (id, _) in
            self.planner.states().filter(|(id, state)| state.has_turn() && !self.made.contains_key(id))
        {
            tracing::info!("{id}: waiting for an earlier move to finish");
        }
        let mut outage = std::pin::pin!(outage(self.cache));
        let patience =
            self.limits.timeout.unsigned_abs().saturating_mul(MOST_TIMEOUTS).max(LONGEST_OUTAGE * 2);
        let (mut progress, mut measured) = (self.progress(), Instant::now());
        while self.planner.is_busy() {
            if measured.elapsed() >= patience && self.writing.is_empty() {
                if self.progress() <= progress {
                    break;
                }
                (progress, measured) = (self.progress(), Instant::now());
            }
            let done = tokio::select! {
                done = self.next_event() => done,
                cause = &mut outage => {
                    let made = self.made.len();
                    bail!("{cause}; the same command carries on from there (workloads changed so far: {made})")
                }
            };
            for step in done {
                if let Step::Move(change) = step {
                    self.made.entry(change.workload.clone()).or_insert(change);
                }
            }
            self.advance();
        }
        Ok(())
    }

    /// Grows with each workload that is moved, and with each pod that a rollout updates.
    fn progress(&self) -> (usize, i64) {
        let pods = self
            .cache
            .read(|snapshot| self.planner.states().map(|(id, _)| snapshot.updated_replicas(id)).sum());
        (self.made.len(), pods)
    }

    pub(crate) fn has_moved(&self, workload: &WorkloadId) -> bool {
        self.made.contains_key(workload)
    }

    /// Where things stand after [`Self::finish`].
    pub(crate) fn report(mut self) -> Workloads {
        let has_nodes = self.cache.read(|snapshot| snapshot.has_nodes());
        Workloads::finished(self.look(), self.made, has_nodes)
    }
}

/// Ends, with the cause, once the cluster has been out of reach or unwatched for too long.
async fn outage(cache: &ClusterCache) -> String {
    let mut last_contact = Instant::now();
    loop {
        sleep(PING_EVERY).await;
        let cause = match timeout(PING_EVERY, cache.cluster().version()).await {
            Ok(Err(error)) if error.kind == ErrorKind::Unavailable => error.to_string(),
            Err(_) => "the API server does not answer".into(),
            Ok(_) if !cache.is_current() => "the cluster cannot be watched".into(),
            Ok(_) => {
                last_contact = Instant::now();
                continue;
            }
        };
        if last_contact.elapsed() >= LONGEST_OUTAGE {
            return cause;
        }
    }
}
