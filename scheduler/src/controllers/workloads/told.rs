//! Says why a workload is not moved, once.

use std::collections::BTreeMap;

use longshore_cluster::{
    WorkloadId,
    api::{Live, Note},
    plan::{Code, Reason, Round, Standing},
};

use crate::mover::announce;

/// So that a first pass over a large cluster does not hold up its moves.
const EVENTS_PER_PASS: usize = 20;

/// What has been said already, so that each thing is said once.
#[derive(Default)]
pub(super) struct Told {
    reasons: BTreeMap<WorkloadId, Reason>,
    halted_by: Option<WorkloadId>,
}

impl Told {
    /// Returns whether there may be more to say.
    pub(super) async fn update(&mut self, live: &Live, round: &Round) -> bool {
        let halted_by = round.halted.as_ref().map(|(id, _)| id.clone());
        match &round.halted {
            _ if halted_by == self.halted_by => {}
            Some((id, _)) => tracing::warn!("nothing moves until longshore.io/halted is removed from {id}"),
            None => tracing::info!("moves are no longer halted"),
        }
        self.halted_by = halted_by;

        self.reasons.retain(|id, _| {
            matches!(round.standings.get(id), Some(Standing::Left(_) | Standing::Waiting(_)))
        });
        let news = round.standings.iter().filter_map(|(id, standing)| match standing {
            Standing::Left(reason) if !reason.code.is_routine() && self.reasons.get(id) != Some(reason) => {
                Some((id, reason))
            }
            _ => None,
        });
        let news: Vec<_> = news.take(EVENTS_PER_PASS).collect();
        for (id, reason) in &news {
            let note = Note {
                warning: reason.code.is_failure(),
                reason: format!("{:?}", reason.code),
                message: match reason.code {
                    Code::CannotPull => reason.to_string(),
                    _ => format!("not moved: {reason}"),
                },
            };
            announce(live, id, note).await;
            self.reasons.insert((*id).clone(), (*reason).clone());
        }
        news.len() == EVENTS_PER_PASS
    }
}
