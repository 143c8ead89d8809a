use std::sync::Arc;

use async_trait::async_trait;
use longshore_oci::Mode;
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
};

use crate::{Completion, Delivery, Executor, Task, Transport};

const BACKLOG: usize = 256;

/// Runs each task at once in this process, until this is dropped. The sender bounds how many are
/// in flight.
pub struct InProcess {
    executor: Arc<Executor>,
    sender: mpsc::Sender<Delivery>,
    receiver: Mutex<mpsc::Receiver<Delivery>>,
    running: Mutex<JoinSet<()>>,
}

impl InProcess {
    pub fn new(executor: Arc<Executor>) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self { executor, sender, receiver: Mutex::new(receiver), running: Mutex::default() }
    }
}

#[async_trait]
impl Transport for InProcess {
    async fn send(&self, tasks: Vec<Task>) -> Vec<Completion> {
        let mut all = self.running.lock().await;
        while all.try_join_next().is_some() {}
        for task in tasks {
            let (running, sender) =
                (self.executor.spawn(task, Mode::Copy, Arc::default()), self.sender.clone());
            all.spawn(async move {
                let completion = running.await;
                // The receiver is gone only when the process is stopping.
                sender.send(Delivery { notice: completion.into(), receipt: None }).await.ok();
            });
        }
        Vec::new()
    }

    async fn receive(&self) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        self.receiver.lock().await.recv_many(&mut deliveries, BACKLOG).await;
        deliveries
    }

    async fn acknowledge(&self, _: Vec<String>) {}
}
