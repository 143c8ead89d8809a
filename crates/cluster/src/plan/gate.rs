//! The rollout gate: one workload first, then a few at a time, and none once a move has failed.
//! What is in flight is read from the workloads, so any process carries on where another stopped.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use longshore_oci::Reference;

use super::{
    Change, Code, Knowledge, Policy, Purpose, Reason,
    contest::Contests,
    fallback::Net,
    planner::{self, Servers, Verdict},
    progress::{self, Progress},
};
use crate::{
    Snapshot, Subject, WorkloadId,
    workload::{
        Workload,
        marks::{Record, Rollout},
    },
};

const STUCK_TO_HALT: usize = 3;
const REFUSAL_PAUSE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub rollouts: usize,
    /// A rollout that makes no new pod for this long is stuck.
    pub timeout: SignedDuration,
}

/// What a scheduler knows beyond the cluster and the mirror's contents.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    /// Stops every step.
    pub paused: bool,
    /// Stops moves to the mirror.
    pub mirror_down: bool,
    /// Stops moves that restart running pods.
    pub outside_window: bool,
    /// For each of a demand's fallbacks that has been looked up, whether its source serves it.
    pub sources: BTreeMap<Reference, Result<(), String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    InPlace,
    Left(Reason),
    /// For this image to be confirmed.
    Waiting(Reference),
    /// For its turn.
    Ready(Box<Change>),
    Rolling,
    Stuck,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Move(Change),
    /// Takes a move back or marks it as stuck, and so stops the rest.
    Halt(Change, String),
    /// Deletes a pod of `owner` that will never start, so that it is made again.
    Replace {
        owner: WorkloadId,
        pod: WorkloadId,
        uid: String,
    },
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Round {
    pub steps: Vec<Step>,
    pub standings: BTreeMap<WorkloadId, Standing>,
    /// For a workload that has moved, how many of its pods have not.
    pub lagging: BTreeMap<WorkloadId, usize>,
    /// The workload that stopped all moves, and why.
    pub halted: Option<(WorkloadId, String)>,
}

pub struct Gate {
    pub conditions: Conditions,
    policy: Policy,
    limits: Limits,
    /// Halts from before this are taken as dealt with.
    since: Timestamp,
    proven: bool,
    /// When each move that was seen to finish had been made.
    done: BTreeMap<WorkloadId, Timestamp>,
    refusals: BTreeMap<WorkloadId, (Timestamp, Reason)>,
    /// When pods of each workload were last deleted for the webhook to see them.
    remade: BTreeMap<WorkloadId, Timestamp>,
    contests: Contests,
    net: Net,
}

/// A move that is waiting for its turn.
struct Candidate {
    urgent: bool,
    rolls: bool,
    /// Whether it restarts a pod that is running.
    disrupts: bool,
    change: Change,
}

impl Gate {
    pub fn new(policy: Policy, limits: Limits, since: Timestamp) -> Self {
        let (conditions, proven, done, refusals, remade, contests, net) = Default::default();
        Self { conditions, policy, limits, since, proven, done, refusals, remade, contests, net }
    }

    /// Notes that the cluster refused a step for `workload`, which is then left for a while.
    pub fn refused(&mut self, workload: WorkloadId, reason: Reason, now: Timestamp) {
        self.refusals.insert(workload, (now, reason));
    }

    pub fn decide(&mut self, snapshot: &Snapshot, known: &Knowledge, now: Timestamp) -> Round {
        let (subjects, servers) = (self.policy.subjects(snapshot), Servers::new(snapshot, &self.policy));
        self.refusals.retain(|_, (at, _)| now.duration_since(*at) < REFUSAL_PAUSE);
        self.remade.retain(|_, at| now.duration_since(*at) < REFUSAL_PAUSE);
        self.done.retain(|id, _| snapshot.uid_of(id).is_some());
        self.contests.forget_deleted(snapshot);
        self.net.next_round();
        let (mut round, mut candidates) = (Round::default(), Vec::new());
        for subject in &subjects {
            self.contests.observe(subject.workload);
            let standing = match self.follow(subject, &mut round, now) {
                Some(standing) => standing,
                None => match self.verdict(subject, &servers, known, now) {
                    Verdict::Unconcerned => continue,
                    Verdict::InPlace => Standing::InPlace,
                    Verdict::Leave(reason) => Standing::Left(reason),
                    Verdict::Wait(image) => Standing::Waiting(image),
                    Verdict::Change(change)
                        if subject.workload.pod().is_some() && change.changes_secrets() =>
                    {
                        self.remake(subject, &mut round, now)
                    }
                    Verdict::Change(change) => {
                        candidates.push(Candidate::new(subject, change.clone()));
                        Standing::Ready(change.into())
                    }
                },
            };
            if standing == Standing::InPlace
                && let pods @ 1.. = subject.pods_at_source()
            {
                round.lagging.insert(subject.id().clone(), pods);
            }
            round.standings.insert(subject.id().clone(), standing);
        }
        if !self.policy.admission {
            self.halt_if_stuck(&subjects, &mut round, now);
        }
        // What starts no pod proves nothing, so it waits while something else could give proof.
        let may_prove = |subject: &Subject<'_>| {
            subject.rolls()
                && !matches!(
                    round.standings.get(subject.id()),
                    None | Some(Standing::InPlace | Standing::Left(_))
                )
        };
        let trusted = self.proven || !subjects.iter().any(may_prove);
        self.admit(candidates, trusted, &mut round);
        round.steps.retain(|step| !self.conditions.paused && !self.refusals.contains_key(step.workload()));
        round
    }

    fn verdict(
        &mut self,
        subject: &Subject<'_>,
        servers: &Servers,
        known: &Knowledge,
        now: Timestamp,
    ) -> Verdict {
        let fallback = self.net.verdict(subject, &self.policy, &self.conditions, now);
        match fallback.unwrap_or_else(|| planner::plan(subject, &self.policy, servers, known, now)) {
            Verdict::Change(_) if let Some((_, reason)) = self.refusals.get(subject.id()) => {
                Verdict::Leave(reason.clone())
            }
            Verdict::Change(change) if self.policy.unattended.is_some() => {
                self.contests.allow(subject.workload, change).map_or_else(Verdict::Leave, Verdict::Change)
            }
            verdict => verdict,
        }
    }

    /// A pod cannot be given the mirror's pull secret, but the webhook can give it to the next one.
    /// That is tried only now and then, as the webhook may be what is broken.
    fn remake(&mut self, subject: &Subject<'_>, round: &mut Round, now: Timestamp) -> Standing {
        let (pod, root) = (subject.workload, subject.root);
        let expendable = root.replicas().is_some() && !pod.is_running();
        let pinned =
            subject.snapshot.pin_of(root).is_some_and(|pin| pin.denied.is_none() && pin.fallen().is_none())
                && pod.slots.iter().any(|slot| slot.pull_error.is_some() && subject.pinned(slot).is_some());
        let open = !self.conditions.paused && !self.conditions.mirror_down;
        if expendable && pinned && open && *self.remade.entry(root.id.clone()).or_insert(now) == now {
            round.steps.push(Step::replacing(root, pod));
        }
        Standing::Left(
            Code::Immutable.because("it lacks the mirror's pull secret, which a pod cannot be given"),
        )
    }

    /// Looks after a move that was made. `None` if the workload is free to be planned for.
    fn follow(&mut self, subject: &Subject<'_>, round: &mut Round, now: Timestamp) -> Option<Standing> {
        let (workload, to) = (subject.workload, self.policy.to.as_ref());
        let stranded = progress::stranded(subject, self.limits.timeout, now);
        round.steps.extend(stranded.iter().map(|pod| Step::replacing(workload, pod)));
        let halt = workload.halt.as_ref().filter(|halt| {
            (halt.unreadable || halt.to.as_ref() == to) && halt.at >= self.since && !self.policy.admission
        });
        if let Some(halt) = halt {
            round.halted = Some((workload.id.clone(), halt.reason.clone()));
        }
        let rollout =
            progress::rollout(subject, to).filter(|rollout| self.done.get(&workload.id) != Some(&rollout.at));
        let fell_back = workload.record().is_some_and(Record::fell_back);
        self.proven = self.proven
            || rollout.is_some_and(|rollout| !fell_back && progress::proves(subject, rollout))
            || to.is_some_and(|to| self.policy.admission && progress::runs_from(subject, to));
        let progress =
            rollout.map(|rollout| (progress::of(subject, rollout, self.limits.timeout, now), rollout));
        if let Some((Progress::Done, rollout)) = progress {
            self.done.insert(workload.id.clone(), rollout.at);
        }
        // A scheduler takes a mirror that is down, or fails long after a move, for an outage. At
        // admission nothing else was restarted, so there is nothing to halt.
        let outage = |rollout: &Rollout| {
            self.policy.unattended.is_some()
                && (self.conditions.mirror_down || now.duration_since(rollout.at) >= self.limits.timeout)
        };
        match progress {
            Some((Progress::PullFailed(_) | Progress::Stuck, _)) if fell_back => None,
            Some((Progress::PullFailed(_), rollout)) if outage(rollout) || self.policy.admission => None,
            Some((Progress::PullFailed(message), rollout)) => {
                let reason = format!("its pods could not pull after the move, so it was put back: {message}");
                round.halted = Some((workload.id.clone(), reason.clone()));
                round.steps.push(Step::Halt(Change::undoing(workload, rollout, &reason, now), reason));
                let refusal = self
                    .refusals
                    .get(&workload.id)
                    .map(|(_, cause)| format!("its pods cannot pull, and putting it back failed: {cause}"));
                Some(refusal.map_or(Standing::Rolling, |cause| Standing::Left(Code::Refused.because(cause))))
            }
            Some((Progress::Rolling, _)) => Some(Standing::Rolling),
            Some((Progress::Stuck, _)) => Some(Standing::Stuck),
            // A stranded pod is replaced only after its controller has seen the undo.
            Some((Progress::Done | Progress::Idle, _)) | None => {
                halt.filter(|halt| !halt.undone.is_empty()).map(|halt| match workload.replicas() {
                    Some(replicas)
                        if !replicas.observed && now.duration_since(halt.at) < self.limits.timeout =>
                    {
                        Standing::Rolling
                    }
                    _ => Standing::Left(Code::Halted.because(&halt.reason)),
                })
            }
        }
    }

    fn halt_if_stuck(&self, subjects: &[Subject<'_>], round: &mut Round, now: Timestamp) {
        let stuck: Vec<_> = subjects
            .iter()
            .filter(|subject| round.standings.get(subject.id()) == Some(&Standing::Stuck))
            .collect();
        if let Some(first) = stuck
            .first()
            .filter(|_| round.halted.is_none() && stuck.len() >= STUCK_TO_HALT.min(self.limits.rollouts))
        {
            let names: Vec<_> =
                stuck.iter().take(STUCK_TO_HALT).map(|subject| subject.id().to_string()).collect();
            let reason =
                format!("rollouts have made no progress for {:#}: {}", self.limits.timeout, names.join(", "));
            round.halted = Some((first.id().clone(), reason.clone()));
            round.steps.push(Step::Halt(
                Change::halting(first.workload, self.policy.to.as_ref(), &reason, now),
                reason,
            ));
        }
    }

    fn admit(&self, candidates: Vec<Candidate>, trusted: bool, round: &mut Round) {
        let count = |wanted| round.standings.values().filter(|standing| **standing == wanted).count();
        let (rolling, stuck) = (count(Standing::Rolling), count(Standing::Stuck));
        let mut room = self.limits.rollouts.saturating_sub(rolling + stuck);
        if !self.proven {
            room = room.min(usize::from(rolling == 0));
        }
        let (fallbacks, mut candidates): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|candidate| candidate.change.purpose == Purpose::Fallback);
        // Nothing but other rollouts holds up a fallback.
        let mut spare = self.limits.rollouts.saturating_sub(rolling);
        for Candidate { change, .. } in fallbacks {
            if !change.restarts || take(&mut spare) {
                room = room.saturating_sub(change.restarts.into());
                round.steps.push(Step::Move(change));
            }
        }
        candidates.sort_by_key(|candidate| !candidate.urgent);
        for Candidate { rolls, disrupts, change, .. } in candidates {
            let admitted = match rolls {
                _ if change.edits.is_empty() => true,
                _ if self.conditions.mirror_down || (disrupts && self.conditions.outside_window) => false,
                // It changes no pod that exists.
                _ if change.purpose == Purpose::Pin => true,
                _ if round.halted.is_some() => false,
                true => take(&mut room),
                false => trusted,
            };
            round.steps.extend(admitted.then_some(Step::Move(change)));
        }
    }
}

fn take(room: &mut usize) -> bool {
    room.checked_sub(1).map(|left| *room = left).is_some()
}

impl Candidate {
    fn new(subject: &Subject<'_>, change: Change) -> Self {
        let urgent = subject.cannot_pull();
        let held_up = |pod: &&Workload| !pod.is_running();
        let disrupts = change.restarts && !(urgent && subject.pods.iter().all(held_up));
        Self { urgent, rolls: subject.rolls(), disrupts, change }
    }
}

impl Step {
    fn replacing(owner: &Workload, pod: &Workload) -> Self {
        Self::Replace { owner: owner.id.clone(), pod: pod.id.clone(), uid: pod.uid.clone() }
    }

    pub fn workload(&self) -> &WorkloadId {
        match self {
            Self::Move(change) | Self::Halt(change, _) => &change.workload,
            Self::Replace { owner, .. } => owner,
        }
    }
}

impl Round {
    /// Whether waiting could change anything.
    pub fn is_busy(&self) -> bool {
        !self.steps.is_empty() || self.standings.values().any(|standing| *standing == Standing::Rolling)
    }
}
