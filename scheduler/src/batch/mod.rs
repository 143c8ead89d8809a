//! Works through a command's images in this process, each to its end.

mod progress;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use longshore_oci::{Progress, Reference};
use longshore_tasks::{Class, Completion, Phase, Signal, TaskId, TaskStatus};
use progress::Display;
pub(crate) use progress::show_bytes;
use tokio::sync::Semaphore;

use crate::cli::{Copying, Patience};

/// Short, because a person or a pipeline is waiting.
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(1);

pub(crate) struct Batch<'a> {
    copying: &'a Copying,
    patience: &'a Patience,
    workers: Semaphore,
    display: Display,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(images: usize, copying: &'a Copying, patience: &'a Patience) -> Self {
        let workers = Semaphore::new(copying.registries.concurrency());
        Self { copying, patience, workers, display: Display::new(images) }
    }

    /// Shows the images' progress while `work` runs.
    pub(crate) async fn show<T>(&self, work: impl Future<Output = T>) -> T {
        self.display.during(work).await
    }

    /// Makes attempts until one succeeds, or the attempts or the patience run out.
    pub(crate) async fn attempt(
        &self,
        image: &Reference,
        progress: &Arc<Progress>,
        attempt: impl AsyncFn(&TaskStatus) -> Completion,
    ) -> Completion {
        let retries = self.copying.retries(FIRST_BACKOFF, SignedDuration::ZERO);
        let mut status = TaskStatus::new(TaskId::new("command", Timestamp::now()));
        let mut patience = self.patience.rate_limit_wait;
        loop {
            let worker = self.workers.acquire().await;
            (status.phase, status.deadline) =
                (Phase::Running, Some(Timestamp::now() + self.copying.copy_timeout));
            self.display.start(image, progress);
            let completion = attempt(&status).await;
            drop(worker);

            let now = Timestamp::now();
            status = status.after(&Signal::Completed(&completion), &retries, now).unwrap_or(status);
            let wait = status.retry_at.map_or(SignedDuration::ZERO, |at| at.duration_since(now));
            if completion.failure.as_ref().is_some_and(|failure| failure.class == Class::RateLimited) {
                patience -= wait;
            }
            match &completion.failure {
                Some(failure) if status.phase == Phase::Retrying && !patience.is_negative() => {
                    self.display.pause(image, wait, &failure.message);
                    tokio::time::sleep(wait.unsigned_abs()).await;
                }
                _ => return completion,
            }
        }
    }

    pub(crate) fn end(&self, image: &Reference, verdict: &str) {
        self.display.end(image, verdict);
    }
}
