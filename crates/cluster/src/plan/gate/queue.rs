//! Which of the changes that are due go ahead now.

use super::{Gate, Round, Standing, Step};
use crate::{
    Subject,
    plan::{Change, Purpose},
    workload::Workload,
};

/// A move that is waiting for its turn.
pub(super) struct Candidate {
    urgent: bool,
    rolls: bool,
    /// Whether it restarts a pod that is running.
    disrupts: bool,
    change: Change,
}

impl Gate {
    pub(super) fn admit(
        &self,
        candidates: Vec<Candidate>,
        cycles: Vec<Step>,
        trusted: bool,
        round: &mut Round,
    ) {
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
        // A push is owed within its interval, and a move is in no hurry.
        for step in cycles.into_iter().filter(|_| !self.conditions.outside_window) {
            if take(&mut spare) {
                room = room.saturating_sub(1);
                round.steps.push(step);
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
    pub(super) fn new(subject: &Subject<'_>, change: Change) -> Self {
        let urgent = subject.cannot_pull();
        let held_up = |pod: &&Workload| !pod.is_running();
        let disrupts = change.restarts && !(urgent && subject.pods.iter().all(held_up));
        Self { urgent, rolls: subject.rolls(), disrupts, change }
    }
}
