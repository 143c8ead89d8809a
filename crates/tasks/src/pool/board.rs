//! One pool's tasks and leases. Losing it loses nothing: the tasks are sent again, and their runners
//! say what they hold.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Attempt, MAX_TASKS, Report};
use crate::{Completion, Failure, Task};

/// A lease, or a runner, lapses after this much silence.
const LEASE: SignedDuration = SignedDuration::from_secs(12);
/// A task that kills its runners must come to an end.
const MAX_LAPSES: u32 = 3;
const MAX_RUNNERS: usize = 2048;

#[derive(Default)]
pub struct Board {
    /// Oldest first. Whoever offers them bounds how many there are.
    entries: Vec<Entry>,
    /// Each runner's last report.
    seen: BTreeMap<String, (Report, Timestamp)>,
    /// Runners that get no new tasks.
    pub draining: BTreeSet<String>,
}

struct Entry {
    task: Task,
    lease: Option<Lease>,
    lapses: u32,
}

struct Lease {
    runner: String,
    process: String,
    renewed: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub waiting: usize,
    pub leased: usize,
    /// Those that have been heard from lately, by name.
    pub runners: BTreeMap<String, Presence>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Presence {
    pub tasks: usize,
}

impl Entry {
    fn is_open_to(&self, report: &Report) -> bool {
        self.lease
            .as_ref()
            .is_none_or(|lease| lease.runner == report.runner && lease.process == report.process)
    }

    fn grant(&mut self, Report { runner, process, .. }: &Report, now: Timestamp) {
        self.lease = Some(Lease { runner: runner.clone(), process: process.clone(), renewed: now });
    }
}

impl Board {
    /// In place of any earlier attempt. A runner may have it already, from an earlier leader.
    pub fn offer(&mut self, task: Task) {
        self.entries.retain(|entry| entry.task.id != task.id);
        let (attempt, mut entry) = (Attempt::from(&task), Entry { task, lease: None, lapses: 0 });
        if let Some((holder, at)) = self.seen.values().find(|(report, _)| report.holding.contains(&attempt)) {
            entry.grant(holder, *at);
        }
        self.entries.push(entry);
    }

    /// Renews what the runner holds, and returns what it no longer does.
    pub fn renew(&mut self, report: &Report, now: Timestamp) -> Vec<Attempt> {
        if self.seen.len() < MAX_RUNNERS || self.seen.contains_key(&report.runner) {
            let holding = report.holding.iter().take(MAX_TASKS).cloned().collect();
            self.seen.insert(
                report.runner.clone(),
                (Report { holding, ..Report::new(report.runner.clone(), report.process.clone()) }, now),
            );
        }
        let mut revoked = Vec::new();
        for held in report.holding.iter().take(MAX_TASKS) {
            match self.entries.iter_mut().find(|entry| Attempt::from(&entry.task) == *held) {
                Some(entry) if entry.is_open_to(report) => entry.grant(report, now),
                Some(_) => revoked.push(held.clone()),
                None => {}
            }
        }
        revoked
    }

    pub fn lease(&mut self, report: &Report, now: Timestamp) -> Vec<Task> {
        let room = if self.draining.contains(&report.runner) { 0 } else { report.room.min(MAX_TASKS) };
        let free = self.entries.iter_mut().filter(|entry| entry.lease.is_none() && entry.task.deadline > now);
        let grant = |entry: &mut Entry| {
            entry.grant(report, now);
            entry.task.clone()
        };
        free.take(room).map(grant).collect()
    }

    /// Whether the runner holds that attempt, which is then over.
    pub fn complete(&mut self, report: &Report, completion: &Completion) -> bool {
        let is_its_own = |entry: &Entry| {
            (&entry.task.id, entry.task.attempt) == (&completion.id, completion.attempt)
                && entry.lease.is_some()
                && entry.is_open_to(report)
        };
        if let Some((last, _)) =
            self.seen.get_mut(&report.runner).filter(|(last, _)| last.process == report.process)
        {
            last.holding.retain(|held| held.id != completion.id);
        }
        self.entries.iter().position(is_its_own).map(|place| self.entries.remove(place)).is_some()
    }

    /// Frees the tasks of silent runners, and returns a failure for each that has outlived too many.
    pub fn tick(&mut self, now: Timestamp) -> Vec<Completion> {
        self.seen.retain(|_, (_, at)| now < *at + LEASE);
        self.entries.retain(|entry| entry.task.deadline > now);
        for entry in &mut self.entries {
            entry.lapses += u32::from(entry.lease.take_if(|lease| now >= lease.renewed + LEASE).is_some());
        }
        let cause = format!(
            "{MAX_LAPSES} runners died while they held it; see their pool's Events, and its memory limit"
        );
        let fatal = self.entries.extract_if(.., |entry| entry.lapses >= MAX_LAPSES);
        fatal.map(|entry| entry.task.complete(None, Some(Failure::retryable(&cause)))).collect()
    }

    /// Fails the tasks that wait, and with `all` the rest too, so that they are sent elsewhere.
    pub fn recall(&mut self, all: bool, cause: &str) -> Vec<Completion> {
        let recalled = self.entries.extract_if(.., |entry| all || entry.lease.is_none());
        recalled.map(|entry| entry.task.complete(None, Some(Failure::retryable(cause)))).collect()
    }

    pub fn load(&self) -> Load {
        let mut runners = BTreeMap::<_, Presence>::new();
        let leases: Vec<_> = self.entries.iter().filter_map(|entry| entry.lease.as_ref()).collect();
        leases.iter().for_each(|lease| runners.entry(lease.runner.clone()).or_default().tasks += 1);
        for (name, (report, _)) in &self.seen {
            let presence = runners.entry(name.clone()).or_default();
            presence.tasks = presence.tasks.max(report.holding.len());
        }
        Load { waiting: self.entries.len() - leases.len(), leased: leases.len(), runners }
    }
}
