//! What runs in the build.

use anyhow::{Context, bail};
use longshore_aws::{Aws, Bucket};
use longshore_oci::{Digest, Mode};

use super::{Order, key};
use crate::stack::{executor, required};

/// Fails if the copy did, so that the build's status and log say so too.
pub(in crate::worker) async fn inside() -> anyhow::Result<()> {
    let (aws, ticket): (_, Digest) = (Aws::new("longshore-build"), required("TICKET")?);
    let bucket = Bucket::new(&aws, required("BUCKET")?).await;
    let Order { stack, repositories, task } =
        bucket.get(&key("orders", &ticket)).await?.context("the build's order is gone")?.value;
    let executor = executor(&aws, &stack, repositories)?;
    let completion = executor.spawn(task, Mode::Copy, Default::default()).await;
    executor.settle().await;
    bucket.put(&key("results", &ticket), &completion).await?;
    if let Some(failure) = completion.failure {
        bail!("{}: {}", completion.id, failure.message);
    }
    tracing::info!("{}: copied", completion.id);
    Ok(())
}
