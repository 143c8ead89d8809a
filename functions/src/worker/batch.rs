//! One invocation: a batch of messages, each of which succeeds or fails alone.

use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use longshore_oci::{Digest, text::printable};
use longshore_tasks::{Completion, Failure, Notice, TaskId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Worker;

/// Kept back from the function's time, for handing over and replying.
const MARGIN: SignedDuration = SignedDuration::from_secs(90);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub(super) struct Event {
    #[serde(rename = "Records")]
    records: Vec<Record>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    message_id: String,
    receipt_handle: String,
    body: String,
    #[serde(rename = "eventSourceARN")]
    queue: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Response {
    batch_item_failures: Vec<Failed>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Failed {
    item_identifier: String,
}

/// Enough of a task to answer it, even if the rest is from a later release.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    id: TaskId,
    attempt: u32,
    reply_to: String,
}

impl Worker {
    pub(super) async fn take(&self, event: Event, deadline: Timestamp) -> Response {
        let failures = join_all(event.records.iter().map(|record| self.take_one(record, deadline))).await;
        // The process is frozen once it has answered.
        self.executor.settle().await;
        Response { batch_item_failures: failures.into_iter().flatten().collect() }
    }

    async fn take_one(&self, record: &Record, deadline: Timestamp) -> Option<Failed> {
        let dead = Some(self.stack.dead_tasks())
            .filter(|queue| record.queue.rsplit(':').next() == Some(queue.name()));
        // The queue would hide the message for six timeouts, were we to crash or fail it.
        let redeliver = async |after| {
            let queue = dead.as_ref().unwrap_or(&self.queue);
            if let Err(error) = self.stack.sqs.redeliver(queue, &record.receipt_handle, after).await {
                tracing::warn!("{error}");
            }
        };
        redeliver(deadline.duration_since(Timestamp::now()).unsigned_abs() + AFTER_FAILURE).await;
        let outcome = if dead.is_some() {
            self.bury(&record.body).await
        } else {
            self.work(&record.body, deadline - MARGIN).await
        };
        let error = outcome.err()?;
        tracing::warn!("message {}: {}", record.message_id, printable(&format!("{error:#}")));
        // Nothing comes after the dead-letter queue, so a quick retry there would never end.
        if dead.is_none() {
            redeliver(AFTER_FAILURE).await;
        }
        Some(Failed { item_identifier: record.message_id.clone() })
    }

    /// Tells a dead task's scheduler, and keeps the message for whoever answers the alarm.
    async fn bury(&self, body: &str) -> anyhow::Result<()> {
        let key = format!("work/dead-letters/{}.json", Digest::of(body).hex());
        if let Ok(Heading { id, attempt, reply_to }) = serde_json::from_str(body)
            && let Ok(queue) = self.stack.reply_queue(&reply_to)
        {
            let cause = format!(
                "the task was dead-lettered; its function's log says why, and the stack's bucket has it as {key}"
            );
            let notice = Notice::from(Completion::new(id, attempt, Some(Failure::retryable(cause))));
            self.stack.sqs.send(&queue, &notice, Duration::ZERO).await?;
        }
        tracing::warn!("filing a dead task as {key}");
        self.stack
            .bucket
            .put(&key, &json!({"version": 1, "at": Timestamp::now(), "body": body}))
            .await
            .context("a dead task")
    }
}
