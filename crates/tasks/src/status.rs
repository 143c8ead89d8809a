//! The life of a task, as one pure transition function.

use jiff::{SignedDuration, Timestamp};
use longshore_oci::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Class, Completion, Extension, Failure, Task, TaskId, Work};

const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub struct Retries {
    pub attempts: u32,
    /// The wait after the first failure. It doubles with each further one.
    pub backoff: SignedDuration,
    /// The wait after the task has failed for good.
    pub slow: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Running,
    Retrying,
    Failed,
    Done,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Queue {
    #[default]
    InProcess,
    Sqs,
    /// A RunnerPool, as `NAMESPACE/NAME`.
    #[serde(untagged)]
    Pool(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskStatus {
    pub id: TaskId,
    /// Where its attempts are sent: InProcess, Sqs, or a RunnerPool's NAMESPACE/NAME.
    #[serde(default)]
    #[schemars(with = "String")]
    pub queue: Queue,
    pub phase: Phase,
    /// The attempt that is running or comes next; once the task has ended, the last one.
    pub attempt: u32,
    /// When a running attempt is given up for lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// When a task that is retrying or has failed is tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
    /// The last failure, until an attempt succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

pub enum Signal<'a> {
    Sent {
        deadline: Timestamp,
    },
    /// The task is known to have died with its queue, through no fault of its own.
    Lost,
    /// Time has passed.
    Tick,
    Extended(&'a Extension),
    Completed(&'a Completion),
}

impl TaskStatus {
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            queue: Queue::InProcess,
            phase: Phase::Pending,
            attempt: 1,
            deadline: None,
            retry_at: None,
            error: None,
        }
    }

    /// The message for the attempt that is running.
    pub fn task(&self, work: Work) -> Task {
        Task::new(self.id.clone(), self.attempt, self.deadline.unwrap_or_default(), work)
    }

    /// Whether the task is waiting only to be sent.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.phase == Phase::Pending || (self.phase == Phase::Retrying && self.retry_at <= Some(now))
    }

    /// The status after `signal`, or `None` if the signal is stale and changes nothing.
    pub fn after(&self, signal: &Signal<'_>, retries: &Retries, now: Timestamp) -> Option<Self> {
        let running = self.phase == Phase::Running;
        let enter = |phase| Self { phase, deadline: None, retry_at: None, ..self.clone() };
        match signal {
            Signal::Sent { deadline } => {
                self.is_due(now).then(|| Self { deadline: Some(*deadline), ..enter(Phase::Running) })
            }
            Signal::Lost => running.then(|| enter(Phase::Pending)),
            Signal::Tick => {
                (running && self.deadline <= Some(now)).then(|| self.fail(Failure::overdue(), retries, now))
            }
            Signal::Extended(Extension { id, deadline, .. }) => {
                let later = running && *id == self.id && self.deadline < Some(*deadline);
                later.then(|| Self { deadline: Some(*deadline), ..self.clone() })
            }
            Signal::Completed(completion) if completion.id != self.id || self.phase == Phase::Done => None,
            Signal::Completed(Completion { failure: None, .. }) => {
                Some(Self { error: None, ..enter(Phase::Done) })
            }
            Signal::Completed(Completion { failure: Some(failure), attempt, .. }) => {
                (running && *attempt == self.attempt).then(|| self.fail(failure.clone(), retries, now))
            }
        }
    }

    fn fail(&self, failure: Failure, retries: &Retries, now: Timestamp) -> Self {
        let doubled = retries.backoff.saturating_mul(1 << self.attempt.saturating_sub(1).min(16));
        let after =
            |wait: SignedDuration| now.saturating_add(wait.mul_f64(self.jitter())).unwrap_or(Timestamp::MAX);
        let backoff = after(doubled.min(LONGEST_BACKOFF));
        let (phase, attempt, retry_at) = match failure.class {
            Class::RateLimited => (Phase::Retrying, self.attempt, backoff.max(failure.until.unwrap_or(now))),
            Class::Retryable if self.attempt < retries.attempts => {
                (Phase::Retrying, self.attempt + 1, backoff)
            }
            Class::Retryable | Class::Permanent => (Phase::Failed, self.attempt, after(retries.slow)),
        };
        Self {
            id: self.id.clone(),
            queue: self.queue.clone(),
            phase,
            attempt,
            deadline: None,
            retry_at: Some(retry_at),
            error: Some(failure),
        }
    }

    /// From 1 to 1.25. Taken from the id, so that tasks spread out and the function stays pure.
    fn jitter(&self) -> f64 {
        let byte = u8::from_str_radix(&Digest::of(self.id.to_string()).hex()[..2], 16).unwrap_or_default();
        1.0 + f64::from(byte) / 1024.0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    const MINUTE: SignedDuration = SignedDuration::from_mins(1);
    const RETRIES: Retries = Retries { attempts: 3, backoff: MINUTE, slow: SignedDuration::from_hours(1) };

    fn running(attempt: u32) -> TaskStatus {
        let pending = TaskStatus { attempt, ..TaskStatus::new(TaskId::new("a", NOW)) };
        pending.after(&Signal::Sent { deadline: NOW + MINUTE }, &RETRIES, NOW).unwrap()
    }

    fn complete(status: &TaskStatus, id: &str, attempt: u32, class: Option<Class>) -> Option<TaskStatus> {
        let failure = class.map(|class| json!({"class": class, "message": "m", "until": NOW + MINUTE * 30}));
        let message = json!({"version": 1, "id": id, "attempt": attempt, "failure": failure});
        status.after(&Signal::Completed(&serde_json::from_value(message).unwrap()), &RETRIES, NOW)
    }

    #[test]
    fn the_class_and_the_attempt_decide_what_follows_a_failure() {
        for (attempt, class, phase, next_attempt, minutes) in [
            (1, Class::Retryable, Phase::Retrying, 2, 1),
            (2, Class::Retryable, Phase::Retrying, 3, 2),
            (3, Class::Retryable, Phase::Failed, 3, 60),
            (1, Class::Permanent, Phase::Failed, 1, 60),
            (3, Class::RateLimited, Phase::Retrying, 3, 30),
        ] {
            let next = complete(&running(attempt), "a/0", attempt, Some(class)).unwrap();
            assert_eq!((next.phase, next.attempt), (phase, next_attempt));
            let wait = next.retry_at.unwrap().duration_since(NOW);
            assert!((MINUTE * minutes..=MINUTE * minutes * 5 / 4).contains(&wait), "{wait:#}");
            assert!(!next.is_due(NOW));
        }
    }

    #[test]
    fn any_attempts_success_counts_and_other_stale_completions_do_not() {
        let status = running(2);
        assert_eq!(complete(&status, "a/0", 1, Some(Class::Permanent)), None);
        assert_eq!(complete(&status, "a/older", 2, None), None);
        let done = complete(&status, "a/0", 1, None).unwrap();
        assert_eq!(done.phase, Phase::Done);
        assert_eq!(complete(&done, "a/0", 2, Some(Class::Retryable)), None);
        assert_eq!(complete(&done, "a/0", 1, None), None);
    }

    #[test]
    fn an_extension_only_ever_puts_off_its_own_running_tasks_deadline() {
        let extend = |status: TaskStatus, id, minutes: i32| {
            let message = json!({"version": 1, "id": id, "deadline": NOW + MINUTE * minutes});
            status.after(&Signal::Extended(&serde_json::from_value(message).unwrap()), &RETRIES, NOW)
        };
        let extended = extend(running(1), "a/0", 20).unwrap();
        assert_eq!(extended.after(&Signal::Tick, &RETRIES, NOW + MINUTE * 19), None);
        assert_eq!([extend(extended, "a/0", 10), extend(running(1), "b/0", 20)], [None, None]);
        assert_eq!(extend(complete(&running(1), "a/0", 1, None).unwrap(), "a/0", 20), None);
    }

    #[test]
    fn a_deadline_uses_an_attempt_and_a_restart_does_not() {
        assert_eq!(running(1).after(&Signal::Tick, &RETRIES, NOW), None);
        assert_eq!(running(1).after(&Signal::Tick, &RETRIES, NOW + MINUTE).unwrap().attempt, 2);
        let lost = running(1).after(&Signal::Lost, &RETRIES, NOW).unwrap();
        assert!(lost.attempt == 1 && lost.is_due(NOW));
    }
}
