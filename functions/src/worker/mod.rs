//! The `replicate` and `export` functions: each takes tasks from its queue, and runs them itself or
//! through CodeBuild. Run with the argument `build`, the same binary is what that build runs.

mod batch;
mod build;
mod direct;
mod pauses;
mod task;
mod untracked;

use std::{str::FromStr, sync::Arc};

use jiff::SignedDuration;
use lambda_runtime::{LambdaEvent, service_fn};
use longshore_aws::{Aws, codebuild::Project, ecr::RepositorySettings, sqs::QueueUrl};
use longshore_tasks::Executor;

use crate::stack::{self, Stack, list, optional, required};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Replicate,
    Export,
}

struct Worker {
    job: Job,
    /// The one that it takes tasks from.
    queue: QueueUrl,
    stack: Stack,
    strategy: Strategy,
    executor: Arc<Executor>,
    repositories: RepositorySettings,
    /// Why `repositories` could not be read. Tasks fail with that, which a crash would tell no one.
    misconfigured: Option<String>,
    project: Project,
    build_timeout: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Strategy {
    Auto,
    Direct,
    CodeBuild,
}

pub async fn main(job: Job) -> Result<(), lambda_runtime::Error> {
    crate::start_log();
    if std::env::args().nth(1).as_deref() == Some("build") {
        return Ok(build::inside().await?);
    }
    let worker = &Worker::from_env(job).await?;
    let handle = |event: LambdaEvent<batch::Event>| async move {
        Ok::<_, lambda_runtime::Error>(worker.take(event.payload, crate::deadline(&event.context)).await)
    };
    lambda_runtime::run(service_fn(handle)).await
}

impl Worker {
    async fn from_env(job: Job) -> anyhow::Result<Self> {
        let aws = Aws::new(if job == Job::Export { "longshore-export" } else { "longshore-replicate" });
        let stack = Stack::from_env(&aws).await?;
        let (queue, repositories) = match job {
            Job::Replicate => (stack.tasks.clone(), repositories()),
            Job::Export => (stack.tasks.exports(), Ok(RepositorySettings::default())),
        };
        let (repositories, misconfigured) = repositories
            .map_or_else(|error| (Default::default(), Some(error.to_string())), |read| (read, None));
        Ok(Self {
            job,
            queue,
            strategy: required("STRATEGY")?,
            executor: stack::executor(&aws, &stack.name, repositories.clone())?,
            project: Project::new(&aws, required("CODEBUILD_PROJECT")?).await,
            build_timeout: SignedDuration::from_mins(required::<u16>("CODEBUILD_TIMEOUT")?.into()),
            repositories,
            misconfigured,
            stack,
        })
    }
}

fn repositories() -> anyhow::Result<RepositorySettings> {
    Ok(RepositorySettings {
        tags: list("ECR_TAG")?,
        kms_key: optional("ECR_KMS_KEY")?,
        scan_on_push: required("ECR_SCAN_ON_PUSH")?,
        immutable_tags: required("ECR_IMMUTABLE_TAGS")?,
        lifecycle_policy: optional("ECR_LIFECYCLE_POLICY")?,
        access_policy: optional("ECR_ACCESS_POLICY")?,
    })
}

impl FromStr for Strategy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "direct" => Ok(Self::Direct),
            "codebuild" => Ok(Self::CodeBuild),
            _ => Err("it must be auto, direct or codebuild"),
        }
    }
}
