//! Tasks, a board and runners together, over thousands of seeded orders of events.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Attempt, Board, Report};
use crate::{Completion, Failure, Phase, Retries, Signal, Task, TaskId, TaskStatus};

const SECOND: SignedDuration = SignedDuration::from_secs(1);
const DEADLINE: SignedDuration = SignedDuration::from_secs(40);
const RETRIES: Retries = Retries { attempts: 4, backoff: SECOND, slow: SignedDuration::from_hours(1) };

#[derive(Default)]
struct Runner {
    process: u32,
    tasks: Vec<Task>,
}

struct World {
    random: Rng,
    now: Timestamp,
    statuses: Vec<TaskStatus>,
    board: Board,
    runners: [Runner; 2],
    /// On their way to the leader.
    posted: Vec<(Report, Completion)>,
    /// Tasks that a runner really finished.
    succeeded: BTreeSet<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (now, board, runners, posted, succeeded) = Default::default();
        let statuses = ["a", "b", "c"].map(|name| TaskStatus::new(TaskId::new(name, now))).into();
        Self { random: Rng::with_seed(seed), now, statuses, board, runners, posted, succeeded }
    }

    fn report(&self, runner: usize) -> Report {
        let Runner { process, tasks } = &self.runners[runner];
        let holding = tasks.iter().map(Attempt::from).collect();
        Report {
            room: 2usize.saturating_sub(tasks.len()),
            holding,
            ..Report::new(runner.to_string(), process.to_string())
        }
    }

    /// Gives every status the signal, and returns those that it changed.
    fn signal(&mut self, signal: &Signal<'_>) -> Vec<TaskStatus> {
        let mut changed = Vec::new();
        for status in &mut self.statuses {
            let Some(next) = status.after(signal, &RETRIES, self.now) else { continue };
            assert_ne!(status.phase, Phase::Done, "a finished task changed");
            assert!((status.attempt..=RETRIES.attempts).contains(&next.attempt));
            assert!(
                next.phase != Phase::Done || self.succeeded.contains(&next.id.to_string()),
                "done, and never run"
            );
            changed.push(next.clone());
            *status = next;
        }
        changed
    }

    fn tick(&mut self, time: SignedDuration) {
        self.now += time;
        for failure in self.board.tick(self.now) {
            self.signal(&Signal::Completed(&failure));
        }
        self.signal(&Signal::Tick);
        let work = json!({"kind": "replicate", "source": "nginx", "to": "m.io", "signatures": true});
        for status in self.signal(&Signal::Sent { deadline: self.now + DEADLINE }) {
            self.board.offer(status.task(serde_json::from_value(work.clone()).unwrap()));
        }
        let load = self.board.load();
        assert!(load.waiting + load.leased <= self.statuses.len(), "a task is on the board twice");
    }

    fn call(&mut self, runner: usize) {
        let revoked = self.board.renew(&self.report(runner), self.now);
        self.runners[runner].tasks.retain(|task| !revoked.contains(&task.into()));
        let leased = self.board.lease(&self.report(runner), self.now);
        assert!(leased.iter().all(|task| task.deadline > self.now), "an expired task was leased");
        self.runners[runner].tasks.extend(leased);
    }

    fn finish(&mut self, runner: usize, failure: Option<Failure>) {
        let Some(task) = self.runners[runner].tasks.pop() else { return };
        self.succeeded.extend(failure.is_none().then(|| task.id.to_string()));
        self.posted.push((self.report(runner), task.complete(None, failure)));
    }

    fn deliver(&mut self, (report, completion): &(Report, Completion)) {
        if self.board.complete(report, completion) {
            assert!(!self.board.complete(report, completion), "a completion was taken twice");
            self.signal(&Signal::Completed(completion));
        }
    }

    fn stumble(&mut self) {
        let (runner, message) = (self.random.usize(..2), self.random.choice(0..self.posted.len()));
        match (self.random.u8(..20), message) {
            (0, _) => self.runners[runner] = Runner { process: self.random.u32(..), tasks: Vec::new() },
            (1, _) => {
                self.board = Board::default();
                self.signal(&Signal::Lost);
            }
            (2, Some(lost)) => drop(self.posted.remove(lost)),
            (3..6, Some(any)) => self.deliver(&self.posted[any].clone()),
            // By a transport that has no board to weed out stale news.
            (6, Some(any)) => drop(self.signal(&Signal::Completed(&self.posted[any].1.clone()))),
            (7, _) => self.finish(runner, None),
            (8 | 9, _) => self.finish(runner, Some(Failure::retryable("it broke"))),
            (10..15, _) => self.call(runner),
            _ => {
                let seconds = self.random.i32(1..10);
                self.tick(SECOND * seconds);
            }
        }
    }
}

#[test]
fn in_any_order_no_task_is_lost_or_wrongly_done() {
    let mut done = 0;
    for seed in 0..3000 {
        let mut world = World::new(seed);
        (0..80).for_each(|_| world.stumble());
        for _ in 0..40 {
            world.tick(SECOND * 3);
            for runner in 0..2 {
                world.call(runner);
                world.finish(runner, None);
            }
            std::mem::take(&mut world.posted).iter().for_each(|message| world.deliver(message));
        }
        for status in world.statuses {
            let has_ended = status.phase == Phase::Done
                || (status.phase, status.attempt) == (Phase::Failed, RETRIES.attempts);
            assert!(has_ended, "seed {seed}: {status:?}");
            done += usize::from(status.phase == Phase::Done);
        }
    }
    assert!(done > 8000, "only {done} tasks were done");
}
