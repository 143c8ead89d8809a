//! Looks after moves that have been made, and halts when they go wrong.

use jiff::Timestamp;

use super::{Gate, Round, Standing, Step};
use crate::{
    Subject,
    plan::{
        Change, Code,
        progress::{self, Progress},
    },
    workload::{
        Workload,
        marks::{Halt, Record, Rollout},
    },
};

const STUCK_TO_HALT: usize = 3;

impl Gate {
    /// A mark on any workload stops the moves of all.
    pub(super) fn halt_of<'w>(&self, workload: &'w Workload) -> Option<&'w Halt> {
        let stands = |halt: &&Halt| (halt.unreadable || halt.to == self.policy.to) && halt.at >= self.since;
        workload.halt.as_deref().filter(stands).filter(|_| self.policy.moves && !self.policy.admission)
    }

    /// Looks after a move that was made. `None` if the workload is free to be planned for.
    pub(super) fn oversee(
        &mut self,
        subject: &Subject<'_>,
        round: &mut Round,
        now: Timestamp,
    ) -> Option<Standing> {
        let (workload, to) = (subject.workload, self.policy.to.as_ref());
        let stranded = progress::stranded(subject, self.limits.timeout, now);
        round.steps.extend(
            stranded
                .iter()
                .map(|pod| Step::replacing(workload, pod, "cannot pull an image that the template has left")),
        );
        let halt = self.halt_of(workload);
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

    pub(super) fn halt_if_stuck(&self, subjects: &[Subject<'_>], round: &mut Round, now: Timestamp) {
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
}
