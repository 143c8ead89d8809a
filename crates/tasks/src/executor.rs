use std::sync::Arc;

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use longshore_oci::{
    Access, Client, Copier, Digest, Job, Keyring, Mode, Progress, PullSecrets, Reference, Repository, Result,
    Store,
};
use tokio::task::JoinSet;

use crate::{Completion, Failure, Output, PullSecret, Replica, Replicate, Task, Work, replicate};

/// Reads the pull secrets that a task names.
#[async_trait]
pub trait SecretSource: Send + Sync {
    /// Also returns, for each secret that could not be used, why not.
    async fn read(&self, secrets: &[PullSecret]) -> (PullSecrets, Vec<String>);
}

/// Looks after a registry whose repositories must be made before they are pushed to.
pub trait Provisioner: Send + Sync {
    /// Gives back any other registry's store as it is.
    fn manage(&self, store: Arc<dyn Store>) -> Arc<dyn Store>;
}

/// Runs tasks, wherever they were delivered. Tasks that share one share connections and blobs.
pub struct Executor {
    client: Client,
    copier: Copier,
    keyring: Arc<dyn Keyring>,
    provisioner: Arc<dyn Provisioner>,
    secrets: Option<Arc<dyn SecretSource>>,
}

impl Executor {
    pub fn new(
        client: Client,
        keyring: Arc<dyn Keyring>,
        provisioner: Arc<dyn Provisioner>,
        secrets: Option<Arc<dyn SecretSource>>,
    ) -> Self {
        Self { client, copier: Copier::default(), keyring, provisioner, secrets }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Starts `task` at once, on any core, and stops it if the result is dropped. Even a panic in
    /// it comes back as a completion.
    pub fn spawn(
        self: &Arc<Self>,
        task: Task,
        mode: Mode,
        progress: Arc<Progress>,
    ) -> BoxFuture<'static, Completion> {
        let (executor, sent, mut running) = (self.clone(), task.clone(), JoinSet::new());
        running.spawn(async move { executor.run(&sent, mode, &progress).await });
        let crashed =
            move || task.complete(None, Some(Failure::retryable("the copy crashed; see the worker's log")));
        async move { running.join_next().await.and_then(Result::ok).unwrap_or_else(crashed) }.boxed()
    }

    /// Whether one of the pull secrets that `work` names is for its source, or might be.
    pub async fn has_pull_secret(&self, work: &Replicate) -> bool {
        let Some(reader) = &self.secrets else { return false };
        let (secrets, problems) = reader.read(&work.pull_secrets).await;
        !problems.is_empty()
            || secrets.credentials(work.source.repository()).await.is_ok_and(|found| !found.is_empty())
    }

    /// Runs `task` until it ends or its deadline passes. An expired one is not started.
    async fn run(&self, task: &Task, mode: Mode, progress: &Arc<Progress>) -> Completion {
        let Ok(allowed) = task.deadline.duration_since(Timestamp::now()).try_into() else {
            return task.complete(None, Some(Failure::overdue()));
        };
        let Work::Replicate(work) = &task.work;
        match tokio::time::timeout(allowed, replicate::run(self, work, mode, progress)).await {
            Ok((replica, error)) => task.complete(
                Some(Output::Replicate { replica, bytes: progress.moved() }),
                error.map(Failure::from),
            ),
            Err(_) => task.complete(None, Some(Failure::overdue())),
        }
    }

    /// What `source` serves now, for a workload that may go back to it from one of `mirrored`.
    /// Manifests are read only where the digests differ, to tell whether the images do.
    pub async fn survey(
        &self,
        source: &Reference,
        mirrored: &[Reference],
        secrets: &[PullSecret],
    ) -> Result<Replica> {
        let progress = Arc::default();
        let store = self.source(source.repository(), secrets, &progress).await;
        let digest = replicate::resolve(store.as_ref(), source).await?;
        let mut replica = Replica { digest: Some(digest.clone()), ..Replica::default() };
        let others: Vec<_> = mirrored.iter().filter(|mirrored| mirrored.digest() != Some(&digest)).collect();
        if !others.is_empty() {
            replica.images.push(self.in_place(&store, Mode::Estimate, &progress).image(&digest).await?.image);
        }
        for (other, digest) in others.iter().filter_map(|other| Some((other, other.digest()?))) {
            // The mirror being down is a reason to go back, so it must not prevent it.
            let mirror = self.open(other.repository(), Access::Pull);
            let described = self.in_place(&mirror, Mode::Estimate, &progress).image(digest).await;
            replica.images.extend(described.ok().map(|copied| copied.image));
        }
        Ok(replica)
    }

    /// What `image` names, by one HEAD with these secrets and our own logins; and its repository.
    pub async fn look_up(
        &self,
        image: &Reference,
        secrets: &[PullSecret],
    ) -> Result<(Digest, Arc<dyn Store>)> {
        let store = self.source(image.repository(), secrets, &Progress::default()).await;
        Ok((replicate::resolve(store.as_ref(), image).await?, store))
    }

    /// Writes nothing.
    pub async fn try_push(&self, repository: &Repository) -> Result<()> {
        self.client.try_push(repository, self.keyring.clone()).await
    }

    pub(crate) fn open(&self, repository: &Repository, access: Access) -> Arc<dyn Store> {
        let store = self.client.open(repository, access, self.keyring.clone());
        if access == Access::Push { self.provisioner.manage(store) } else { store }
    }

    pub(crate) async fn source(
        &self,
        name: &Repository,
        secrets: &[PullSecret],
        progress: &Progress,
    ) -> Arc<dyn Store> {
        let Some(reader) = self.secrets.as_ref().filter(|_| !secrets.is_empty()) else {
            return self.open(name, Access::Pull);
        };
        let (secrets, problems) = reader.read(secrets).await;
        problems.into_iter().for_each(|problem| progress.note(problem));
        let keyrings: Vec<Arc<dyn Keyring>> = vec![Arc::new(secrets), self.keyring.clone()];
        self.client.open(name, Access::Pull, Arc::new(keyrings))
    }

    /// A copy from a store to itself, which succeeds only for what is whole there.
    pub(crate) fn in_place<'a>(
        &'a self,
        store: &'a Arc<dyn Store>,
        mode: Mode,
        progress: &'a Arc<Progress>,
    ) -> Job<'a> {
        let copier = &self.copier;
        Job {
            copier,
            source: store,
            destination: store,
            mode,
            platforms: &[],
            signatures: false,
            thorough: true,
            progress,
        }
    }
}
