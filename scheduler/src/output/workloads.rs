//! The part of a result that is about workloads, for `sync`, `revert` and `status`.

use std::{collections::BTreeMap, fmt};

use longshore_cluster::{
    WorkloadId,
    plan::{Change, Code, Edit, Exposure, Purpose, Round, Safety, Standing, WorkloadState},
};
use longshore_oci::Reference;
use serde::Serialize;

use super::Table;

#[derive(Default, Serialize)]
pub(crate) struct Workloads {
    workloads: Vec<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    halted: Option<Halted>,
    /// A command has done all that it could, so whatever still waits has not been done.
    #[serde(skip)]
    is_final: bool,
    /// With no node to run pods, no rollout was waited for.
    #[serde(skip)]
    lacks_nodes: bool,
}

#[derive(Serialize)]
struct Halted {
    #[serde(flatten)]
    by: WorkloadId,
    reason: String,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    id: WorkloadId,
    result: WorkloadResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    restarts: bool,
    changes: Vec<Edit>,
    notes: Vec<String>,
    #[serde(skip)]
    reverts: bool,
    #[serde(skip)]
    lags: bool,
    /// Only `status` has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    safety: Option<Safety>,
    #[serde(skip)]
    trouble: Option<Trouble>,
    /// The image that it waits for.
    #[serde(skip)]
    awaits: Option<Reference>,
}

/// What says more to a person than the result does.
#[derive(Clone, Copy)]
enum Trouble {
    Drifted,
    CopyFailing,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum WorkloadResult {
    Moved,
    /// It would move, but this is only a look.
    Planned,
    Rolling,
    Waiting,
    Unchanged,
    Left,
    Failed,
}

impl Workloads {
    /// Where things stand, with nothing done.
    pub(crate) fn planned(round: Round) -> Self {
        Self::new(round, None)
    }

    /// Only those whose records cannot be read, so that it is not known what they need.
    pub(crate) fn damaged(round: Round) -> Self {
        let mut workloads = Self::planned(round).workloads;
        workloads.retain(|row| row.code == Some(Code::UnreadableRecord));
        Self { workloads, ..Self::default() }
    }

    /// Where things stand once no more can be done.
    pub(crate) fn finished(round: Round, made: BTreeMap<WorkloadId, Change>, has_nodes: bool) -> Self {
        Self { lacks_nodes: !has_nodes, ..Self::new(round, Some(made)) }
    }

    fn new(round: Round, made: Option<BTreeMap<WorkloadId, Change>>) -> Self {
        let (finished, mut made, mut standings) = (made.is_some(), made.unwrap_or_default(), round.standings);
        for id in made.keys() {
            standings.entry(id.clone()).or_insert(Standing::InPlace);
        }
        let row = |(id, standing): (WorkloadId, Standing)| {
            let change = made.remove(&id);
            let awaits = if let Standing::Waiting(image) = &standing { Some(image.clone()) } else { None };
            let (result, code, reason, change) = match standing {
                Standing::InPlace if change.is_some() => (WorkloadResult::Moved, None, None, change),
                Standing::InPlace => (WorkloadResult::Unchanged, None, None, None),
                Standing::Left(reason) if reason.code.is_failure() => {
                    (WorkloadResult::Failed, Some(reason.code), Some(reason.message), None)
                }
                Standing::Left(_) if change.is_some() => (WorkloadResult::Moved, None, None, change),
                Standing::Left(reason) => {
                    (WorkloadResult::Left, Some(reason.code), Some(reason.message), None)
                }
                Standing::Waiting(_) if finished => (
                    WorkloadResult::Waiting,
                    None,
                    Some("it was edited while this command ran; run the command again".into()),
                    change,
                ),
                Standing::Waiting(image) => (
                    WorkloadResult::Waiting,
                    None,
                    Some(format!(
                        "no scheduler has confirmed {image} in the mirror yet; sync --dry-run looks there"
                    )),
                    None,
                ),
                Standing::Ready(_) if finished => (
                    WorkloadResult::Failed,
                    Some(Code::Halted),
                    Some("not moved, because an earlier move did not succeed; fix that one, and run this again".into()),
                    None,
                ),
                Standing::Ready(change) => (
                    WorkloadResult::Planned,
                    None,
                    round.halted.as_ref().map(|_| "moves are halted".into()),
                    Some(*change),
                ),
                Standing::Rolling => (WorkloadResult::Rolling, None, None, change),
                Standing::Stuck => (
                    WorkloadResult::Failed,
                    Some(Code::Stuck),
                    Some("its rollout is making no progress; look at its new pods".into()),
                    change,
                ),
            };
            let reverts = change.as_ref().is_some_and(|change| change.purpose == Purpose::Revert);
            let (restarts, changes, mut notes) =
                change.map(|change| (change.restarts, change.edits, change.notes)).unwrap_or_default();
            notes.extend(
                round
                    .lagging
                    .get(&id)
                    .map(|pods| format!("{pods} of its pods will use the source until they are replaced")),
            );
            let lags = round.lagging.contains_key(&id);
            let state = round.states.get(&id).map(WorkloadState::name);
            let trouble = (!finished && round.drifted.contains(&id)).then_some(Trouble::Drifted);
            notes.extend(trouble.map(|_| "something has put its original image back".into()));
            Row {
                id,
                result,
                state,
                code,
                reason,
                restarts,
                changes,
                notes,
                reverts,
                lags,
                safety: None,
                trouble,
                awaits,
            }
        };
        let mut workloads: Vec<_> = standings.into_iter().map(row).collect();
        workloads.sort_by_key(|row| (row.result, row.words()));
        let halted = round.halted.map(|(by, reason)| Halted { by, reason });
        Self { workloads, halted, is_final: finished, lacks_nodes: false }
    }

    /// Adds what `status` knows. `failure` gives the error of an image whose copy is failing.
    pub(crate) fn explain(&mut self, exposures: &[Exposure], failure: impl Fn(&Reference) -> Option<String>) {
        let exposures: BTreeMap<_, _> = exposures.iter().map(|found| (&found.id, found)).collect();
        for row in &mut self.workloads {
            if let Some((image, cause)) = row.awaits.as_ref().and_then(|image| Some((image, failure(image)?)))
            {
                row.trouble = Some(Trouble::CopyFailing);
                row.reason = Some(format!("{image} is being tried again: {cause}"));
            }
            let exposure = exposures.get(&row.id);
            row.safety = exposure.map(|found| found.state);
            row.notes.extend(
                exposure.filter(|found| found.state == Safety::Down).and_then(|found| found.reason.clone()),
            );
        }
        self.workloads.sort_by_key(|row| (row.safety != Some(Safety::Down), row.result, row.words()));
    }

    /// Returns it with how many rows it leaves out, which are those that need a copy.
    pub(crate) fn table(&self, is_mirror_blocked: bool) -> (Table<3>, usize) {
        let needs_copy = |row: &&Row| {
            (row.awaits.is_some() || row.code == Some(Code::ImageUnavailable))
                && row.safety != Some(Safety::Down)
        };
        let (waiting, shown): (Vec<_>, Vec<_>) =
            self.workloads.iter().partition(|row| is_mirror_blocked && needs_copy(row));
        let cells = |row: &Row| [row.id.to_string(), row.words().into(), row.detail(self.lacks_nodes)];
        (Table::new(["WORKLOAD", "RESULT", "DETAIL"], shown.into_iter().map(cells)), waiting.len())
    }

    pub(crate) fn halt(&self) -> Option<String> {
        self.halted.as_ref().map(|Halted { by, reason }| format!("{by}: {reason}"))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.workloads.is_empty()
    }

    pub(crate) fn has_failed(&self) -> bool {
        let is_undone = |row: &Row| {
            self.is_final && matches!(row.result, WorkloadResult::Waiting | WorkloadResult::Rolling)
        };
        self.halted.is_some()
            || self.workloads.iter().any(|row| row.result == WorkloadResult::Failed || is_undone(row))
    }

    /// Whether a workload stays where it is for any reason but being a pod that has started.
    pub(crate) fn has_stragglers(&self) -> bool {
        self.workloads.iter().any(|row| {
            matches!(row.result, WorkloadResult::Left | WorkloadResult::Waiting)
                && row.code != Some(Code::Started)
        })
    }

    pub(crate) fn has_moved(&self) -> bool {
        self.workloads.iter().any(|row| !row.changes.is_empty())
    }

    pub(crate) fn has_notes(&self) -> bool {
        self.workloads.iter().any(|row| row.result == WorkloadResult::Planned && !row.notes.is_empty())
    }

    pub(crate) fn summary(&self) -> String {
        let groups = self.workloads.chunk_by(|a, b| a.words() == b.words());
        let counts: Vec<_> = groups.map(|rows| format!("{} {}", rows.len(), rows[0].words())).collect();
        let mut lines =
            if counts.is_empty() { String::new() } else { format!("Workloads: {}.\n", counts.join(", ")) };
        if let Some(Halted { by, reason }) = &self.halted {
            lines += &format!("Moves are halted by {by}: {reason}\n");
            lines += &format!("Once that is fixed, clear it: {}\n", how_to_resume(by));
        }
        lines
    }
}

pub(crate) fn how_to_resume(WorkloadId { kind, namespace, name }: &WorkloadId) -> String {
    format!("kubectl annotate -n {namespace} {}/{name} longshore.io/halted-", kind.to_string().to_lowercase())
}

impl fmt::Display for Workloads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table(false).0.fmt(f)
    }
}

impl Row {
    fn words(&self) -> &'static str {
        match self.result {
            _ if self.safety == Some(Safety::Down) => "down",
            WorkloadResult::Waiting if let Some(trouble) = self.trouble => match trouble {
                Trouble::Drifted => "drifted",
                Trouble::CopyFailing => "copy failing",
            },
            WorkloadResult::Moved if self.reverts => "reverted",
            WorkloadResult::Moved => "moved",
            WorkloadResult::Planned if self.reverts => "to revert",
            WorkloadResult::Planned => "to move",
            WorkloadResult::Rolling => "rolling",
            WorkloadResult::Waiting => "waiting",
            WorkloadResult::Unchanged if self.lags => "pinned",
            WorkloadResult::Unchanged => "already moved",
            WorkloadResult::Left if self.code == Some(Code::FellBack) => "fell back",
            WorkloadResult::Left => "not patched",
            WorkloadResult::Failed => "failed",
        }
    }

    fn detail(&self, lacks_nodes: bool) -> String {
        let effect = match (self.result, self.restarts) {
            (WorkloadResult::Planned, true) => Some("its pods would restart"),
            (WorkloadResult::Moved, true) if lacks_nodes => Some("patched, but there is no node to run it"),
            (WorkloadResult::Moved, true) => Some("rolled out"),
            (WorkloadResult::Planned | WorkloadResult::Moved, false) => Some("no restart"),
            _ => None,
        };
        let originals =
            self.changes.iter().filter(|_| self.reverts).map(|edit| format!("back to {}", edit.to));
        let remarks = self.reason.iter().chain(&self.notes).cloned();
        originals.chain(effect.map(Into::into)).chain(remarks).collect::<Vec<_>>().join("; ")
    }
}
