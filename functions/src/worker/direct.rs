//! A copy inside the function, for as long as it looks like ending in time.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use longshore_oci::{Mode, Progress};
use longshore_tasks::{Completion, Executor, Task};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Until a copy has run this long, its own speed says little.
const SETTLING: SignedDuration = SignedDuration::from_secs(60);
const ASSUMED_BYTES_PER_SECOND: f64 = 20e6;

/// `None` if it was stopped for want of time: at `stop_by`, or with `forecast` as soon as that is
/// foreseen. The blobs that had arrived stay in the mirror.
pub(super) async fn copy(
    executor: &Arc<Executor>,
    task: &Task,
    stop_by: Timestamp,
    forecast: bool,
) -> Option<Completion> {
    let (mut began, progress) = (Timestamp::now(), Arc::<Progress>::default());
    let mut copying = executor.spawn(task.clone(), Mode::Copy, progress.clone());
    // A task that is about to expire is better handed over, which extends it.
    let stop_by = if forecast { stop_by.min(task.deadline - SignedDuration::from_secs(5)) } else { stop_by };
    loop {
        if let Ok(completion) = tokio::time::timeout(LOOK_EVERY, &mut copying).await {
            return Some(completion);
        }
        let now = Timestamp::now();
        // Time spent waiting for a connection, behind the batch's other images, is not slowness.
        if progress.expected() == 0 {
            began = now;
        }
        let expected = if forecast { progress.expected() } else { 0 };
        if !fits(expected, progress.moved(), now.duration_since(began), stop_by.duration_since(now)) {
            return None;
        }
    }
}

/// The sizes come from the copy itself, since reading manifests beforehand would spend quota twice.
fn fits(expected: u64, moved: u64, elapsed: SignedDuration, left: SignedDuration) -> bool {
    let speed =
        if elapsed < SETTLING { ASSUMED_BYTES_PER_SECOND } else { moved as f64 / elapsed.as_secs_f64() };
    left.is_positive() && expected.saturating_sub(moved) as f64 <= speed * left.as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_given_up_when_it_is_too_large_too_slow_or_out_of_time() {
        const GB: u64 = 1_000_000_000;
        for (expected, moved, elapsed, left, fitting) in [
            (10 * GB, 0, 1, 800, true),
            (20 * GB, 0, 1, 800, false),
            (2 * GB, GB, 400, 410, true),
            (2 * GB, GB / 10, 100, 710, false),
            (0, 0, 100, 710, true),
            (0, 0, 810, 0, false),
        ] {
            let [elapsed, left] = [elapsed, left].map(SignedDuration::from_secs);
            assert_eq!(fits(expected, moved, elapsed, left), fitting, "{expected} {moved} {elapsed:#}");
        }
    }
}
