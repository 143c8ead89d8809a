//! What `status` and `audit` first find out: which mirror is meant, and which scheduler looks after it.

use jiff::Timestamp;
use longshore_cluster::{
    Scope,
    api::{ClusterCache, ErrorKind},
    crd::MirroredImage,
    plan::ImageFacts,
};
use longshore_oci::Prefix;

use crate::{
    cli::{ClusterSelection, Rewrite},
    daemon::Leader,
};

pub(super) struct Situation {
    pub cache: ClusterCache,
    /// Those for `to`.
    pub records: Vec<MirroredImage>,
    pub to: Option<Prefix>,
    pub scheduler: Option<Leader>,
    pub rewrite: Option<Rewrite>,
}

impl Situation {
    /// Whatever is not given is taken from the cluster.
    pub(super) async fn find(
        selection: &ClusterSelection,
        to: Option<Prefix>,
        rewrite: Option<Rewrite>,
        instance: &str,
    ) -> anyhow::Result<Self> {
        let cluster = selection.connect().await?;
        // A cluster that only ever saw `sync` has no records, and its workloads tell the story.
        let listed = cluster.records().list().await;
        let has_crds = !listed.as_ref().is_err_and(|error| error.kind == ErrorKind::NotFound);
        let mut records = match listed {
            Err(_) if !has_crds => Vec::new(),
            Err(error) if error.kind == ErrorKind::Forbidden => {
                tracing::warn!("{error}");
                Vec::new()
            }
            records => records?,
        };
        let is_in_use = |record: &&MirroredImage| record.is_in_use();
        let to = to.or_else(|| records.iter().find(is_in_use).map(|record| record.spec.to.clone()));
        // A Lease outlives an uninstall, but no scheduler can work without the CRDs.
        let schedulers = if has_crds { Leader::all(&cluster, instance).await } else { Vec::new() };
        let scheduler = schedulers.into_iter().find(|found| to.is_none() || found.state.mirror == to);
        let rewrite = rewrite.or(scheduler.as_ref().map(|found| found.state.rewrite));
        let follows = scheduler.as_ref().map_or(Some(Vec::new()), |found| found.state.follows.clone());
        let scope = Scope {
            following: follows.is_some(),
            follow_aliases: follows.unwrap_or_default(),
            ..selection.scope(rewrite == Some(Rewrite::Admission))
        };
        let cache = cluster.observe(&scope).await?;
        let to = to.or_else(|| cache.read(|snapshot| snapshot.last_mirror().cloned()));
        let to = to.or_else(|| scheduler.as_ref()?.state.mirror.clone());
        records.retain(|record| Some(&record.spec.to) == to.as_ref());
        Ok(Self { cache, records, to, scheduler, rewrite })
    }

    pub(super) fn facts(&self) -> ImageFacts {
        let facts = |record: &MirroredImage| {
            Some((record.spec.source.clone(), record.current_status()?.facts(Timestamp::MAX)))
        };
        self.records.iter().filter_map(facts).collect()
    }
}
