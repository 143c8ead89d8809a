//! What one look at the cluster comes to.

use std::collections::BTreeMap;

use longshore_oci::Reference;

use crate::{
    WorkloadId,
    plan::{Change, Reason, Turn},
    workload::Workload,
};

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
    Follow(Box<Turn>),
    /// Deletes a pod of `owner` that will never start, so that it is made again.
    Replace {
        owner: WorkloadId,
        pod: WorkloadId,
        uid: String,
        /// Finishes the sentence "it …".
        why: &'static str,
    },
    /// The same for one that is serving, if its disruption budget allows.
    Evict {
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
    /// What keeps a push from each workload that follows its tags.
    pub cannot_follow: BTreeMap<WorkloadId, Reason>,
    pub(super) cycling: bool,
    /// The workload that stopped all moves, and why.
    pub halted: Option<(WorkloadId, String)>,
}

impl Step {
    pub(super) fn replacing(owner: &Workload, pod: &Workload, why: &'static str) -> Self {
        Self::Replace { owner: owner.id.clone(), pod: pod.id.clone(), uid: pod.uid.clone(), why }
    }

    pub(super) fn evicting(owner: &Workload, pod: &Workload) -> Self {
        Self::Evict { owner: owner.id.clone(), pod: pod.id.clone(), uid: pod.uid.clone() }
    }

    pub fn workload(&self) -> &WorkloadId {
        match self {
            Self::Move(change) | Self::Halt(change, _) => &change.workload,
            Self::Follow(turn) => &turn.workload,
            Self::Replace { owner, .. } | Self::Evict { owner, .. } => owner,
        }
    }
}

impl Round {
    /// Whether waiting could change anything.
    pub fn is_busy(&self) -> bool {
        !self.steps.is_empty()
            || self.cycling
            || self.standings.values().any(|standing| *standing == Standing::Rolling)
    }
}
