//! Gives way to whatever keeps putting a workload's images back, since each round restarts its pods.

use std::collections::BTreeMap;

use super::{Change, Code, Purpose, Reason};
use crate::{
    Snapshot, WorkloadId,
    workload::{
        Workload,
        marks::{Images, Tally},
    },
};

const MOVES: u32 = 2;

/// A tally is in the workload's record, and here too because some tools wipe that with the images.
#[derive(Default)]
pub(super) struct Contests(BTreeMap<WorkloadId, (String, Tally)>);

impl Contests {
    pub(super) fn forget_deleted(&mut self, snapshot: &Snapshot) {
        self.0.retain(|id, (uid, _)| snapshot.uid_of(id).as_ref() == Some(uid));
    }

    pub(super) fn observe(&mut self, workload: &Workload) {
        let held = self.0.get(&workload.id).map(|(_, tally)| tally);
        match workload.record().map(|record| &record.tally) {
            // `kubectl rollout undo` brings an older record back.
            Some(Some(tally))
                if held.is_some_and(|held| held.template == tally.template && held.moves >= tally.moves) => {}
            Some(Some(tally)) => {
                drop(self.0.insert(workload.id.clone(), (workload.uid.clone(), tally.clone())))
            }
            None if workload.halt.is_none() && !workload.skip => {}
            // It was Longshore that put the images back.
            _ => drop(self.0.remove(&workload.id)),
        }
    }

    /// Counts a move, or refuses one of a template that has been put back twice.
    pub(super) fn allow(&self, workload: &Workload, mut change: Change) -> Result<Change, Reason> {
        if change.purpose != Purpose::Move || change.edits.is_empty() || workload.pod().is_some() {
            return Ok(change);
        }
        let template = workload.fingerprint(&Images::new());
        let same = self.0.get(&workload.id).filter(|(_, tally)| tally.template == template);
        let moves = same.map_or(0, |(_, tally)| tally.moves);
        if moves >= MOVES {
            return Err(Code::Contested.because(
                "something has put its images back twice, so it stays on them until its template changes; \
                 with Argo CD, Flux or Helm, use --rewrite admission",
            ));
        }
        change.set_tally(Tally { template, moves: moves + 1 });
        Ok(change)
    }
}
