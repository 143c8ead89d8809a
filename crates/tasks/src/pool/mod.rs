//! Runner pools: what a runner and its scheduler say to each other, and the scheduler's book-keeping.

mod board;
#[cfg(test)]
mod explore;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use board::{Board, Load, Presence};
use serde::{Deserialize, Serialize};

use crate::{Completion, Task, TaskId, message::Version};

pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// How long a request for tasks is held open.
pub const LONG_POLL: Duration = Duration::from_secs(20);
/// Of a request, and of each task in a reply.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// That one runner holds.
pub const MAX_TASKS: usize = 64;

/// One attempt of a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: TaskId,
    pub attempt: u32,
}

/// The body of each of a runner's requests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    version: Version,
    /// Its pod's name.
    pub runner: String,
    /// Random, and known only to this process, so that no other can speak for its leases.
    pub process: String,
    /// It renews these leases. It is also how a new leader learns of them.
    #[serde(default)]
    pub holding: Vec<Attempt>,
    /// How many more tasks it would take.
    #[serde(default)]
    pub room: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion: Option<Completion>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub tasks: Vec<Task>,
    /// Those that it holds and that another runner now has.
    pub revoked: Vec<Attempt>,
}

impl From<&Task> for Attempt {
    fn from(task: &Task) -> Self {
        Self { id: task.id.clone(), attempt: task.attempt }
    }
}

impl Report {
    pub fn new(runner: String, process: String) -> Self {
        Self { runner, process, ..Self::default() }
    }
}
