//! Says what would fail to start if every registry but the mirror's were down. It changes nothing.

use std::{collections::BTreeMap, fmt};

use futures::{StreamExt, stream};
use longshore_cluster::{
    ObjectId,
    api::ClusterCache,
    discovery::mentions_in_use,
    plan::{self, Audit, Exposure, Holding, Policy, Protection, Safety},
};
use longshore_oci::{Access, ErrorKind, Image, Platform, Prefix, Reference, text::printable};
use longshore_tasks::Executor;
use serde::Serialize;

use super::{
    selected::{list_declarations, list_tags_of_sets},
    situation::Situation,
};
use crate::{
    cli,
    daemon::{Leader, State},
    exit::{Outcome, usage},
    lookups,
    output::{self, SafetyCounts, Table, sections},
};

/// A policy may refuse one workload's trial pod.
const WEBHOOK_TRIALS: usize = 3;

#[derive(Serialize)]
struct Report {
    mirror: Prefix,
    /// Why the mirror could not be asked about anything.
    #[serde(rename = "mirrorError", skip_serializing_if = "Option::is_none")]
    mirror_error: Option<String>,
    summary: SafetyCounts,
    exposed: Vec<Exposure<ObjectId>>,
    safe: Vec<ObjectId>,
    warnings: Vec<Warning>,
}

#[derive(Serialize)]
struct Warning {
    #[serde(flatten)]
    id: ObjectId,
    message: String,
}

pub(crate) async fn audit(options: cli::Audit) -> anyhow::Result<Outcome> {
    let Situation { cache, to, scheduler, .. } =
        Situation::find(&options.selection, options.to.clone(), None, &options.instance).await?;
    let to = to.ok_or_else(|| usage("the cluster has used no mirror yet; name one with --to"))?;
    let mut policy = options.selection.choice.policy(Some(&to));
    policy.mentioned = options.discovery.mentioned;
    let mut protection = scheduler.as_ref().map(Leader::protection);
    let executor = options.registries.executor(Some(cache.cluster()), Default::default())?;
    let (registries, private) = (options.selection.choice.registries(), options.registries.mirror_private);
    let are_kinds_listed = list_declarations(&cache, &options.discovery).await;
    let are_tags_listed = list_tags_of_sets(&cache, &executor, &registries, private).await;
    let (questions, platforms) = cache.read(|snapshot| {
        // Without the CRDs there are no pins to miss.
        snapshot
            .blind_spots()
            .iter()
            .filter(|spot| !spot.contains("imagepins"))
            .for_each(|spot| tracing::warn!("{spot}"));
        let audit = Audit::new(snapshot, &policy, protection.as_ref());
        (&audit.questions() | &audit.declared_questions(), audit.platforms())
    });
    // One cause is then given for all, and none of them is waited for.
    let fault = State::mirror_problem(&executor, &to).await;
    let ask = async |copy: Reference| match &fault {
        Some(cause) => (copy, Holding::Unknown(cause.clone())),
        None => (copy.clone(), holding(&executor, &copy, &platforms).await),
    };
    let holdings: BTreeMap<_, _> =
        stream::iter(questions).map(ask).buffer_unordered(options.registries.concurrency()).collect().await;
    let holding_of =
        |copy: &Reference| holdings.get(copy).cloned().unwrap_or(Holding::Unknown("it was not asked".into()));
    let doubtful = cache.read(|snapshot| {
        let lacking = Audit::new(snapshot, &policy, None).lacking_mentions(holding_of);
        let mentions = mentions_in_use(snapshot, |_| true, private).into_iter();
        mentions
            .filter(|(image, _)| lacking.contains(image))
            .map(|(image, used)| (image, used.pull_secrets))
            .collect()
    });
    let absent = lookups::absent(&executor, doubtful, None, lookups::ASKING_TIME).await;
    let judge = |protection: Option<&Protection>| -> Vec<_> {
        cache.read(|snapshot| Audit::new(snapshot, &policy, protection).judge(holding_of).collect())
    };
    let mut found = judge(protection.as_ref());
    if let Some(protection) = protection.as_mut().filter(|found| found.policy.admission)
        && is_webhook_bypassed(&cache, &policy, &found).await
    {
        protection.out_of_action = Some("the webhook did not answer for a trial pod".into());
        found = judge(Some(protection));
    }
    let mut found: BTreeMap<ObjectId, Exposure<_>> =
        found.into_iter().map(|one| (one.id.clone().into(), one.into())).collect();
    for declared in cache.read(|snapshot| {
        Audit::new(snapshot, &policy, protection.as_ref()).judge_declared(holding_of, &absent)
    }) {
        match found.get_mut(&declared.id) {
            Some(workload) => workload.absorb(declared),
            None => drop(found.insert(declared.id.clone(), declared)),
        }
    }
    if found.is_empty() {
        tracing::warn!(
            "no workload is selected, so nothing was audited; check -n, -l, --include and --exclude"
        );
    }
    let report = Report { mirror_error: fault, ..Report::new(to, found.into_values().collect()) };
    output::result(&options.output, &report)?;
    Ok(Outcome::failed_if(!report.exposed.is_empty() || !are_kinds_listed || !are_tags_listed))
}

async fn holding(executor: &Executor, copy: &Reference, platforms: &[Platform]) -> Holding {
    let store = executor.open(copy.repository(), Access::Pull);
    match Image::confirm(store.as_ref(), &copy.target(), platforms).await {
        Ok(image) => Holding::Whole(Some(image.into())),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Incomplete) => {
            Holding::Lacking(error.to_string())
        }
        Err(error) => Holding::Unknown(error.to_string()),
    }
}

/// A pin is served only if the API server reaches the webhook, which a dry run shows.
async fn is_webhook_bypassed(cache: &ClusterCache, policy: &Policy, found: &[Exposure]) -> bool {
    let pinned = cache.read(|snapshot| plan::container_counts(snapshot, policy)).pinned;
    let relying =
        found.iter().filter(|workload| workload.state == Safety::Safe && pinned.contains_key(&workload.id));
    let (mut is_bypassed, mut failure) = (false, None);
    for workload in relying.take(WEBHOOK_TRIALS) {
        match cache.cluster().reaches_webhook(&workload.id).await {
            Ok(true) => return false,
            Ok(false) => is_bypassed = true,
            Err(error) => failure = Some(error),
        }
    }
    if let Some(error) = failure.filter(|_| !is_bypassed) {
        tracing::warn!("could not check that the API server reaches the webhook: {error}");
    }
    is_bypassed
}

impl Report {
    fn new(mirror: Prefix, mut found: Vec<Exposure<ObjectId>>) -> Self {
        found.sort_by(|a, b| (a.state, a.rescued, &a.id).cmp(&(b.state, b.rescued, &b.id)));
        let warnings = found.iter().flat_map(|workload| {
            workload
                .warnings
                .iter()
                .map(|message| Warning { id: workload.id.clone(), message: message.clone() })
        });
        let (warnings, summary) = (warnings.collect(), SafetyCounts::of(&found));
        let (safe, exposed): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|workload| workload.state == Safety::Safe);
        Self {
            mirror,
            mirror_error: None,
            summary,
            exposed,
            safe: safe.into_iter().map(|workload| workload.id).collect(),
            warnings,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headline =
            format!("If every registry but {} were down: {}.\n", self.mirror.host(), self.summary);
        if let Some(cause) = &self.mirror_error {
            headline += &format!(
                "Attention: the mirror cannot be asked, so nothing counts as safe until that is fixed: {cause}.\n"
            );
        }
        let exposed = self.exposed.iter().map(|workload| {
            let state = match workload.state {
                Safety::Down => "down",
                _ if workload.rescued => "at risk, but rescued",
                _ => "at risk",
            };
            let [reason, next_step] =
                [&workload.reason, &workload.next_step].map(|text| text.clone().unwrap_or_default());
            [workload.id.to_string(), state.into(), reason, next_step]
        });
        let safe = self.safe.iter().map(|id| [id.to_string(), "safe".into(), String::new(), String::new()]);
        let table = Table::new(["WORKLOAD", "STATE", "REASON", "NEXT STEP"], exposed.chain(safe));
        let warnings: String = self
            .warnings
            .iter()
            .map(|Warning { id, message }| format!("Warning: {id}: {}.\n", printable(message)))
            .collect();
        sections(f, &[&headline, &table, &warnings])
    }
}
