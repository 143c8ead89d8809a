//! The controllers' one way to workers and back.

use std::sync::Arc;

use futures::{StreamExt, stream};
use longshore_tasks::{Delivery, Executor, InProcess, Notice, Queue, Task, TaskId, Transport, Work};
use tokio::sync::mpsc;

/// No more notices are fetched while this many wait for a controller.
const BACKLOG: usize = 256;

pub(crate) type Inbox = mpsc::Receiver<Delivery>;

/// In-process tasks end when this is dropped.
pub(crate) struct Post {
    pub executor: Arc<Executor>,
    local: InProcess,
    sqs: Option<Arc<dyn Transport>>,
}

impl Post {
    pub(crate) fn new(executor: Arc<Executor>, sqs: Option<Arc<dyn Transport>>) -> Self {
        Self { local: InProcess::new(executor.clone()), executor, sqs }
    }

    pub(super) fn has_sqs(&self) -> bool {
        self.sqs.is_some()
    }

    /// What needs the cluster's Secrets or volumes stays in it.
    pub(super) async fn queue_for(&self, work: &Work) -> Queue {
        let portable = !matches!(work, Work::Export(export) if export.needs_cluster());
        match self.has_sqs() && portable && !self.executor.has_pull_secret(work).await {
            true => Queue::Sqs,
            false => Queue::InProcess,
        }
    }

    /// Returns a failure for each task that could not be sent.
    pub(super) async fn send(&self, tasks: Vec<(Queue, Task)>) -> Vec<Delivery> {
        let (remote, local): (Vec<_>, _) = tasks.into_iter().partition(|(queue, _)| *queue == Queue::Sqs);
        let [mut remote, local]: [Vec<_>; 2] =
            [remote, local].map(|tasks| tasks.into_iter().map(|(_, task)| task).collect());
        let mut unsent = self.local.send(local).await;
        if let Some(sqs) = &self.sqs {
            // Even the names of pull secrets stay in the cluster.
            remote.iter_mut().for_each(|task| task.work.forget_pull_secrets());
            unsent.extend(sqs.send(remote).await);
        }
        unsent.into_iter().map(|failure| Delivery { notice: failure.into(), receipt: None }).collect()
    }

    /// To be called only once what the notices said is stored.
    pub(super) async fn acknowledge(&self, receipts: Vec<String>) {
        if let Some(sqs) = &self.sqs {
            sqs.acknowledge(receipts).await;
        }
    }

    /// The inboxes for images and for exports, and the loop that fills them. Notices for one that
    /// is dropped are discarded.
    pub(crate) fn sort(&self) -> (Inbox, Inbox, impl Future<Output = ()>) {
        let (images, exports) = (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
        let sorting = async move {
            let transports = self.sqs.as_deref().into_iter().chain([&self.local as &dyn Transport]);
            let mut batches = stream::select_all(
                transports.map(|from| stream::repeat(()).then(|()| from.receive()).boxed()),
            );
            while let Some(batch) = batches.next().await {
                let mut unwanted = Vec::new();
                for delivery in batch {
                    // A MirroredImage's name, which is the subject of its tasks, has no slash.
                    let is_export = task_of(&delivery.notice).is_some_and(|id| id.subject().contains('/'));
                    let sent = if is_export { &exports.0 } else { &images.0 }.send(delivery).await;
                    unwanted.extend(sent.err().and_then(|refused| refused.0.receipt));
                }
                self.acknowledge(unwanted).await;
            }
        };
        (images.1, exports.1, sorting)
    }
}

pub(super) fn task_of(notice: &Notice) -> Option<&TaskId> {
    match notice {
        Notice::Completion(completion) => Some(&completion.id),
        Notice::Extension(extension) => Some(&extension.id),
        Notice::Recheck(_) => None,
    }
}
