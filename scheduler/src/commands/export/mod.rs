//! Claims a folder, saves each image in it, and seals it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use anyhow::{anyhow, bail};
use futures::future::join_all;
use jiff::Timestamp;
use longshore_cluster::discovery::{Found, Holding, holdings};
use longshore_oci::{
    Digest, Mode, Progress, Reference,
    layout::{Layout, Owner, Seal, latest_beside},
    storage::{Location, Storage},
};
use longshore_tasks::{
    Executor, Output, TaskStatus, Work,
    export::{self, Save, Saved, Step},
};
use serde::Serialize;

use crate::{
    batch::Batch,
    cli::{Export, Selected},
    exit::{Outcome, asked_to_stop, usage},
    output::{self, Table, sections, size},
};

#[derive(Serialize)]
struct Report {
    location: Location,
    images: Vec<Row>,
    summary: Summary,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    saved: usize,
    present: usize,
    failed: usize,
    pulled_bytes: u64,
    /// Of the whole export.
    bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    image: Reference,
    result: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<Digest>,
    pulled_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Verdict {
    Saved,
    Present,
    Failed,
}

pub(crate) async fn export(options: Export) -> anyhow::Result<Outcome> {
    let (registries, filter) = (&options.copying.registries, options.selection.cluster.filter());
    let (cluster, images): (_, BTreeMap<_, _>) = match options.selection.open().await? {
        Selected::Cluster(live) => {
            let mut all = live.read(|snapshot| holdings(snapshot, |_| true, registries.mirror_private));
            all.retain(|image, _| filter.admits([image]));
            (Some(live.cluster().clone()), all)
        }
        Selected::Listed(inventory) => {
            let held = |Found { image, used_by }| (image.clone(), Holding::listed(used_by));
            (None, inventory.images(&filter).into_iter().map(held).collect())
        }
    };
    if images.is_empty() {
        tracing::warn!("no image was selected");
    }
    let executor = registries.executor(cluster.as_ref(), Default::default())?;
    let stop = asked_to_stop()?;
    let report = tokio::select! {
        report = write(&options, &executor, &images) => report,
        () = stop => Err(anyhow!("{} is not finished; run the same command to carry on", options.to)),
    };
    executor.settle().await;
    let report = report?;
    output::result(&options.output, &report)?;
    Ok(Outcome::failed_if(report.summary.failed > 0))
}

async fn write(
    options: &Export,
    executor: &Arc<Executor>,
    images: &BTreeMap<Reference, Holding>,
) -> anyhow::Result<Report> {
    let (created_at, copying) = (Timestamp::now(), &options.copying);
    let storage = executor.storage(&options.to, &options.bucket.access()).await?;
    let previous = previous(options, executor, storage.as_ref()).await?;
    Owner::Command.claim(storage.as_ref()).await?;

    let to_save = |(image, holding): (_, &Holding)| Save {
        previous: previous.clone(),
        ..holding.save(image, &copying.platform, !copying.no_signatures)
    };
    let saves: Vec<_> =
        images.iter().map(to_save).map(|save| options.mirror.iter().fold(save, Save::through)).collect();
    let batch = Batch::new(saves.len(), copying, &options.patience);
    let mut rows = batch.show(join_all(saves.iter().map(|work| save(options, executor, &batch, work)))).await;

    let failed =
        saves.iter().zip(&rows).filter_map(|(save, row)| Some(save.record(Some(row.reason.clone()?))));
    let seal = Seal { name: None, created_at, failed: failed.collect() };
    let sealed = seal.apply(storage.as_ref(), &Owner::Command).await?;
    let layout = Layout::open(storage).await?;
    let named: BTreeMap<_, _> = layout.images().collect();
    for row in rows.iter_mut().filter(|row| row.reason.is_none()) {
        match named.get(&row.image) {
            None => bail!(
                "{} lost {} while it was being written; run the same command again",
                options.to,
                row.image
            ),
            Some(named) if row.digest.as_ref() == Some(named) => {}
            Some(named) => row.notes.push(format!(
                "this export already gives the name to {}, so the new build is saved by its digest",
                named.short()
            )),
        }
    }
    Ok(Report::new(options.to.clone(), rows, sealed.bytes))
}

async fn previous(
    options: &Export,
    executor: &Executor,
    storage: &dyn Storage,
) -> anyhow::Result<Option<Location>> {
    let Some(given) = &options.previous else {
        return Ok(latest_beside(storage)
            .await
            .inspect(|found| tracing::info!("taking what {found} has from there")));
    };
    let opened = Layout::open(executor.storage(given, &options.bucket.access()).await?).await;
    opened.map(|_| Some(given.clone())).map_err(|error| usage(format!("--previous: {error}")))
}

async fn save(options: &Export, executor: &Arc<Executor>, batch: &Batch<'_>, save: &Save) -> Row {
    let (to, access, step) = (options.to.clone(), options.bucket.access(), Step::Save(save.clone().into()));
    let (work, progress) = (
        Work::Export(export::Export { to, access, owner: Owner::Command, step }),
        Arc::<Progress>::default(),
    );
    let run = async |status: &TaskStatus| {
        executor.spawn(status.task(work.clone()), Mode::Copy, progress.clone()).await
    };
    let completion = batch.attempt(&save.source, &progress, run).await;
    let Saved { digest, pulled, notes } = match completion.output {
        Some(Output::Save(saved)) => saved,
        _ => Saved::default(),
    };
    let result = match completion.failure {
        Some(_) => Verdict::Failed,
        None if pulled == 0 => Verdict::Present,
        None => Verdict::Saved,
    };
    batch.end(&save.source, result.words());
    let reason = completion.failure.map(|failure| failure.message);
    Row { image: save.source.clone(), result, digest, pulled_bytes: pulled, reason, notes }
}

impl Verdict {
    fn words(self) -> &'static str {
        match self {
            Self::Saved => "saved",
            Self::Present => "saved with no pull",
            Self::Failed => "failed",
        }
    }
}

impl Report {
    fn new(location: Location, mut images: Vec<Row>, bytes: u64) -> Self {
        images.sort_by_cached_key(|row| (row.result, row.image.to_string()));
        let [saved, present, failed] = [Verdict::Saved, Verdict::Present, Verdict::Failed]
            .map(|verdict| images.iter().filter(|row| row.result == verdict).count());
        let pulled_bytes = images.iter().map(|row| row.pulled_bytes).sum();
        Self { location, images, summary: Summary { saved, present, failed, pulled_bytes, bytes } }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |row: &Row| {
            let details: Vec<_> = row.reason.iter().chain(&row.notes).map(String::as_str).collect();
            [row.image.to_string(), row.result.words().into(), size(row.pulled_bytes), details.join("; ")]
        };
        let images = Table::new(["IMAGE", "RESULT", "PULLED", "DETAIL"], self.images.iter().map(cells));
        let Summary { saved, present, failed, pulled_bytes, bytes } = self.summary;
        let summary = format!(
            "Images: {} saved, {failed} failed; {} pulled. {} holds {}.\n",
            saved + present,
            size(pulled_bytes),
            self.location,
            size(bytes)
        );
        sections(f, &[&images, &summary])
    }
}
