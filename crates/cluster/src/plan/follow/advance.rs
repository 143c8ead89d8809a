//! Sees a cycle through: to its end, to a rollback, or to a stop.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    Findings, Follower, Tagged, Turn, created,
    freshness::{self, Freshness},
    is_ready,
};
use crate::{
    Strategy, WorkloadId,
    crd::{Cycle, Ending, Phase, Place, Swap},
    plan::progress,
    workload::Workload,
};

/// A pod that crashes is ready for an instant, so one counts only after this long.
const SETTLE: SignedDuration = SignedDuration::from_secs(5);

pub(in crate::plan) enum Advance<'a> {
    /// For pods that are being replaced.
    Wait,
    /// For pods that the cycle has not touched, and so without taking up a rollout.
    Idle,
    Write(Box<Turn>),
    /// The next stale pod, when there is room for a rollout.
    Evict(&'a Workload),
    /// A pod of a push that is being rolled back, which waits for nothing.
    Recall(&'a Workload),
    /// Pods that serve nothing, and that their controller might wait on for ever.
    Delete(Vec<&'a Workload>),
}

/// Since when each cycle has been waiting for pods. A new process only waits a little longer.
pub(in crate::plan) struct Clocks {
    timeout: SignedDuration,
    before: BTreeMap<WorkloadId, Timestamp>,
    waiting: BTreeMap<WorkloadId, Timestamp>,
}

impl Clocks {
    pub(in crate::plan) fn new(timeout: SignedDuration) -> Self {
        Self { timeout, before: BTreeMap::new(), waiting: BTreeMap::new() }
    }

    pub(in crate::plan) fn next_round(&mut self) {
        self.before = std::mem::take(&mut self.waiting);
    }

    /// Each new pod starts the time again.
    fn is_overdue(&mut self, follower: &Follower<'_>, now: Timestamp) -> bool {
        let id = follower.subject.id();
        let since = self.before.get(id).copied().unwrap_or(now);
        self.waiting.insert(id.clone(), since);
        now.duration_since(since.max(follower.newest_pod())) >= self.timeout
    }
}

/// A follower, with the cycle that it is in.
struct Cycling<'f, 'a> {
    follower: &'f Follower<'a>,
    cycle: &'a Cycle,
    swaps: Vec<(&'f Tagged<'a>, &'a Swap)>,
    now: Timestamp,
}

impl<'a> Follower<'a> {
    /// `None` unless it is in a cycle. While `excused`, no deadline passes.
    pub(in crate::plan) fn advance(
        &self,
        findings: Findings<'_>,
        clocks: &mut Clocks,
        excused: bool,
        now: Timestamp,
    ) -> Option<Advance<'a>> {
        let cycle = self.stored()?.cycle.as_ref().filter(|cycle| cycle.phase != Phase::Ended)?;
        let tag = |key: &str, swap: &Swap| {
            self.tags.iter().find(|tag| {
                tag.slot.key == key
                    && tag.place == swap.place
                    && Some(&tag.source) == swap.to.source().as_ref()
            })
        };
        let swaps: Vec<_> =
            cycle.images.iter().filter_map(|(key, swap)| Some((tag(key, swap)?, swap))).collect();
        let cycling = Cycling { follower: self, cycle, swaps, now };
        Some(match cycle.phase {
            _ if cycling.swaps.len() < cycle.images.len() => cycling.drop_it(),
            Phase::RollingBack => cycling.roll_back(clocks),
            _ if cycling.is_overtaken(findings) => cycling.drop_it(),
            _ => cycling.roll(findings, clocks, excused),
        })
    }

    /// Whether it would take a pod from the mirror.
    pub(in crate::plan) fn uses_mirror(&self) -> bool {
        self.tags.iter().any(|tag| self.is_mirrored(tag))
    }
}

impl<'a> Cycling<'_, 'a> {
    fn pods(&self) -> impl Iterator<Item = &'a Workload> {
        self.follower.subject.pods.iter().copied()
    }

    fn is_new(&self, pod: &Workload) -> bool {
        created(pod) > self.cycle.newest_pod
    }

    fn is_settled(&self, pod: &Workload) -> bool {
        pod.pod()
            .and_then(|pod| pod.ready_since)
            .is_some_and(|since| self.now.duration_since(since) >= SETTLE)
    }

    /// Whether every new pod is ready, and one only lately.
    fn is_settling(&self) -> bool {
        let new = || self.pods().filter(|pod| self.is_new(pod));
        new().all(is_ready) && new().any(|pod| !self.is_settled(pod))
    }

    /// Whether the workload's own controller is replacing the pods.
    fn is_rollout(&self) -> bool {
        let edited = self.swaps.iter().any(|(_, swap)| swap.place == Place::Spec);
        self.follower.replicas.rolling > 0 && (edited || self.cycle.strategy != Strategy::Evict)
    }

    /// Whether as many pods serve as did before, and none is on its way.
    fn is_steady(&self) -> bool {
        let replicas = self.follower.replicas;
        let (needed, count) = (self.cycle.ready.max(1).min(replicas.desired), |pods: usize| {
            pods.try_into().unwrap_or(i64::MAX)
        });
        count(self.pods().filter(|pod| self.is_settled(pod)).count()) >= needed
            && replicas.available >= needed
            && match self.is_rollout() {
                true => replicas.is_updated(),
                false => replicas.observed && count(self.pods().count()) >= replicas.desired,
            }
    }

    /// Whether its write was lost or undone, or new pods would by now get another push.
    fn is_overtaken(&self, findings: Findings<'_>) -> bool {
        let moved_on = |(tag, swap): &(&Tagged<'_>, &Swap)| match swap.place {
            Place::Tag => findings
                .sightings
                .get(&tag.source)
                .is_some_and(|seen| seen.digest.as_ref().is_ok_and(|now| *now != swap.digest)),
            Place::Spec => tag.slot.image.as_ref() != Some(&swap.to.mirrored),
            Place::Pin => tag.held != Some(&swap.to),
        };
        let restarts = self.cycle.strategy != Strategy::Evict
            && self.swaps.iter().all(|(_, swap)| swap.place != Place::Spec);
        let restarted = self
            .follower
            .subject
            .workload
            .restarted
            .is_some_and(|at| at.as_second() >= self.cycle.at.as_second());
        self.swaps.iter().any(moved_on) || (restarts && !restarted)
    }

    /// The pods that still run what the cycle set out to replace, or `None` until that can be told.
    fn outdated(&self, findings: Findings<'_>) -> Option<Vec<&'a Workload>> {
        let (subject, mut outdated) = (self.follower.subject, Vec::new());
        for (tag, swap) in &self.swaps {
            for (pod, id) in self.follower.runs(tag).into_iter().filter(|(_, id)| swap.stale.contains(id)) {
                let builds = self.follower.builds(tag, findings)?;
                let freshness =
                    freshness::of(id, subject.snapshot.platform_of(pod), builds.find(&swap.digest)?, builds);
                let reached = !self.is_rollout() || progress::is_replaced(subject.workload, pod);
                outdated.extend((reached && freshness != Freshness::Fresh).then_some(pod));
            }
        }
        outdated.sort_by_key(|pod| (created(pod), &pod.id));
        outdated.dedup_by_key(|pod| &pod.id);
        Some(outdated)
    }

    fn roll(&self, findings: Findings<'_>, clocks: &mut Clocks, excused: bool) -> Advance<'a> {
        let (outdated, steady) = (self.outdated(findings), self.is_steady());
        let among = |test: &dyn Fn(&Workload) -> bool| -> Vec<_> {
            outdated.iter().flatten().copied().filter(|pod| test(pod)).collect()
        };
        // During a rollout, the old revision may still make pods of its own.
        let unchanged =
            among(&|pod| if self.is_rollout() { steady && is_ready(pod) } else { self.is_new(pod) });
        let wrecks = among(&|pod| {
            self.cycle.ready == 0 && self.follower.replicas.observed && !self.is_new(pod) && !is_ready(pod)
        });
        match among(&is_ready).first() {
            _ if let Some(pod) = unchanged.first() => self.end(
                Ending::CycleFailed,
                &format!("did not arrive: the new pod {} still runs the old build; look for a registry cache, or a webhook that was not called", pod.id.name),
            ),
            _ if !wrecks.is_empty() => Advance::Delete(wrecks),
            _ if steady && outdated.is_none() => Advance::Idle,
            Some(pod) if steady => Advance::Evict(pod),
            None if steady => self.end(Ending::Cycled, "is now running"),
            _ if excused || !clocks.is_overdue(self.follower, self.now) || self.is_settling() => Advance::Wait,
            _ if !self.is_rollout() && !self.pods().any(|pod| self.is_new(pod) && !self.is_settled(pod)) => Advance::Idle,
            _ => self.give_up(clocks.timeout),
        }
    }

    fn give_up(&self, timeout: SignedDuration) -> Advance<'a> {
        let mut slots = self.pods().filter(|pod| self.is_new(pod)).flat_map(|pod| &pod.slots);
        let why = slots
            .find_map(|slot| slot.pull_error.as_ref())
            .map(|cause| format!(" ({cause})"))
            .unwrap_or_default();
        let failure = format!("did not become ready in {timeout:#}{why}");
        if self.cycle.ready == 0
            || self.swaps.iter().any(|(_, swap)| swap.place == Place::Tag || swap.back.is_none())
        {
            return self.end(
                Ending::CycleFailed,
                &format!("{failure}, and there is no pin to go back to; push a build that works"),
            );
        }
        let backs: BTreeSet<_> = self
            .swaps
            .iter()
            .filter_map(|(_, swap)| Some(swap.back.as_ref()?.mirrored.digest()?.short()))
            .collect();
        let cycle = Cycle {
            phase: Phase::RollingBack,
            at: self.now,
            newest_pod: self.follower.newest_pod(),
            ..self.cycle.clone()
        };
        let detail = format!(
            "{failure}, so it is rolled back to {} until the next push",
            Vec::from_iter(backs).join(" and ")
        );
        let turn = self.follower.ending(&cycle, Ending::RolledBack, &detail, self.now);
        Advance::Write(self.follower.aiming(turn, &cycle, |swap| swap.back.as_ref()).into())
    }

    fn roll_back(&self, clocks: &mut Clocks) -> Advance<'a> {
        if self.swaps.iter().any(|(tag, swap)| {
            swap.place == Place::Spec && tag.slot.image.as_ref() == Some(&swap.to.mirrored)
        }) {
            let unchanged = self.follower.storing(|_| ());
            return Advance::Write(
                self.follower.aiming(unchanged, self.cycle, |swap| swap.back.as_ref()).into(),
            );
        }
        // A pod that is made from now on is left, or one that missed the webhook would go round for ever.
        let runs_push = |pod: &Workload| {
            self.swaps.iter().any(|(tag, swap)| {
                pod.slot(&tag.slot.key).and_then(|slot| slot.runs()) == swap.to.mirrored.digest()
            })
        };
        let (serving, failing): (Vec<_>, Vec<_>) = self
            .pods()
            .filter(|pod| !self.is_new(pod) && runs_push(pod))
            .partition(|pod| self.is_settled(pod));
        match serving.first() {
            _ if !self.follower.replicas.observed => Advance::Wait,
            _ if !failing.is_empty() => Advance::Delete(failing),
            None if self.is_steady() => self.drop_it(),
            Some(pod) if self.is_steady() => Advance::Recall(pod),
            _ if clocks.is_overdue(self.follower, self.now) => self.drop_it(),
            _ => Advance::Wait,
        }
    }

    fn ended(&self) -> Cycle {
        Cycle { phase: Phase::Ended, ..self.cycle.clone() }
    }

    fn end(&self, result: Ending, detail: &str) -> Advance<'a> {
        Advance::Write(self.follower.ending(&self.ended(), result, detail, self.now).into())
    }

    /// Ends it with nothing to tell.
    fn drop_it(&self) -> Advance<'a> {
        Advance::Write(self.follower.storing(|stored| stored.cycle = Some(self.ended())).into())
    }
}
