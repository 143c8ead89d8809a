//! The scheduler's end of the stack's queues.

use std::time::Duration;

use async_trait::async_trait;
use longshore_oci::{Error, text::printable};
use longshore_tasks::{Completion, Delivery, Failure, Notice, Task, Transport, Work};

use super::{QueueUrl, Sqs};

const AFTER_ERROR: Duration = Duration::from_secs(10);

pub struct SqsTransport {
    sqs: Sqs,
    tasks: QueueUrl,
    completions: QueueUrl,
}

impl SqsTransport {
    pub fn new(sqs: Sqs, tasks: QueueUrl, completions: QueueUrl) -> Self {
        Self { sqs, tasks, completions }
    }
}

#[async_trait]
impl Transport for SqsTransport {
    async fn send(&self, mut tasks: Vec<Task>) -> Vec<Completion> {
        tasks.iter_mut().for_each(|task| task.reply_to = Some(self.completions.as_str().into()));
        let (exports, copies): (Vec<_>, _) =
            tasks.into_iter().partition(|task| matches!(task.work, Work::Export(_)));
        let mut failures = Vec::new();
        for (queue, tasks) in [(&self.tasks, copies), (&self.tasks.exports(), exports)] {
            // Whatever is wrong is wrong with the queue and not the image, so it is worth a retry.
            let fail = |(place, error): (usize, Error)| {
                tasks[place].complete(None, Some(Failure::retryable(error.to_string())))
            };
            failures.extend(self.sqs.send_all(queue, &tasks).await.into_iter().map(fail));
        }
        failures
    }

    async fn receive(&self) -> Vec<Delivery> {
        let messages = match self.sqs.receive(&self.completions).await {
            Ok(messages) => messages,
            Err(error) => {
                tracing::warn!("{error}");
                tokio::time::sleep(AFTER_ERROR).await;
                return Vec::new();
            }
        };
        let (mut deliveries, mut damaged) = (Vec::new(), Vec::new());
        for (body, receipt) in messages {
            match serde_json::from_str(&body) {
                Ok(notice) => deliveries.push(Delivery { notice, receipt: Some(receipt) }),
                Err(error) => {
                    tracing::warn!(
                        "ignoring a message in {}: {}",
                        self.completions.name(),
                        printable(&error.to_string())
                    );
                    // A newer scheduler may be about to take over, and can read that one.
                    damaged.extend((!Notice::is_from_the_future(&body)).then_some(receipt));
                }
            }
        }
        self.acknowledge(damaged).await;
        deliveries
    }

    async fn acknowledge(&self, receipts: Vec<String>) {
        self.sqs.delete(&self.completions, &receipts).await;
    }
}
