//! Keeps the webhook supplied with a certificate: its own, or one that something else keeps in files.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use axum::http::Uri;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration},
    core::v1::Secret,
};
use longshore_cluster::api::{self, Cluster, ErrorKind, Named};
use longshore_oci::text;
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::certificate::Certificates;
use crate::net::tls::{self, Identity};
use crate::{daemon::METRICS, exit::usage};

const TICK: Duration = Duration::from_secs(10);

type Supply = watch::Sender<Option<Identity>>;

/// Fails if the files are no good now. Later, the last good ones stay in use.
pub(super) fn follow_files(folder: PathBuf, supply: Supply) -> anyhow::Result<impl Future<Output = ()>> {
    supply.send_replace(Some(read_files(&folder).map_err(|error| usage(format!("{error:#}")))?));
    Ok(async move {
        loop {
            sleep(TICK).await;
            match read_files(&folder) {
                Ok(identity) => drop(supply.send_replace(Some(identity))),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    })
}

fn read_files(folder: &Path) -> anyhow::Result<Identity> {
    let read = || {
        tls::identity(
            text::read_file(&folder.join("tls.crt"))?.as_bytes(),
            text::read_file(&folder.join("tls.key"))?.as_bytes(),
        )
    };
    read().with_context(|| format!("--webhook-cert-dir {} needs a tls.crt and its tls.key", folder.display()))
}

/// Every replica does this. Their writes are conditional, so they settle on the same certificates.
pub(super) fn keep_own(
    cluster: &Cluster,
    instance: &str,
    supply: Supply,
) -> impl Future<Output = ()> + use<> {
    let keeper =
        Keeper { secret: cluster.own(&format!("{instance}-tls")), hooks: cluster.global(instance), supply };
    let missing = format!(
        "no pod is rewritten until there is a MutatingWebhookConfiguration {instance}; the chart makes it"
    );
    async move {
        let (mut secrets, mut configurations) = (keeper.secret.watch(), keeper.hooks.watch());
        let (mut secret, mut configuration) = tokio::join!(secrets.next(), configurations.next());
        loop {
            let outcome = match configuration.as_ref().and_then(Option::as_ref) {
                Some(configuration) => {
                    keeper.tend(secret.clone().flatten().unwrap_or_default(), configuration).await
                }
                None => Err(anyhow::anyhow!("{missing}")),
            };
            // After a conflict, the watch brings what the other replica wrote.
            let raced = |error: &anyhow::Error| {
                error.downcast_ref().is_some_and(|error: &api::Error| error.kind == ErrorKind::Conflict)
            };
            outcome.err().filter(|error| !raced(error)).inspect(|error| tracing::warn!("{error:#}"));
            tokio::select! {
                next = secrets.next() => secret = next,
                next = configurations.next() => configuration = next,
                () = sleep(TICK) => {}
            }
        }
    }
}

struct Keeper {
    secret: Named<Secret>,
    hooks: Named<MutatingWebhookConfiguration>,
    supply: Supply,
}

impl Keeper {
    async fn tend(&self, secret: Secret, configuration: &MutatingWebhookConfiguration) -> anyhow::Result<()> {
        let (hooks, now) = (configuration.webhooks.as_deref().unwrap_or_default(), Timestamp::now());
        let hosts: BTreeSet<_> = hooks.iter().filter_map(host).collect();
        let certificates =
            Certificates::read(&secret.data.clone().unwrap_or_default(), Vec::from_iter(hosts), now);
        if let Some(data) = certificates.renewed(now).context("cannot make a certificate for the webhook")? {
            self.secret.put(Secret { data: Some(data), ..secret }).await?;
            tracing::info!("made a new certificate for the webhook");
            return Ok(());
        }
        let bundle = certificates.bundle();
        if hooks.iter().any(|hook| hook.client_config.ca_bundle.as_ref() != Some(&bundle)) {
            let trusting: Vec<_> = hooks
                .iter()
                .map(|hook| json!({"name": hook.name, "clientConfig": {"caBundle": bundle}}))
                .collect();
            let version = &configuration.metadata.resource_version;
            self.hooks.merge(json!({"metadata": {"resourceVersion": version}, "webhooks": trusting})).await?;
        }
        if let Some((identity, expiry)) = certificates.serving(now) {
            self.supply.send_replace(Some(identity));
            METRICS.certificate_expires(expiry);
        }
        Ok(())
    }
}

/// The name that the API server will check.
fn host(hook: &MutatingWebhook) -> Option<String> {
    match &hook.client_config.service {
        Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
        None => Some(
            hook.client_config.url.as_ref()?.parse::<Uri>().ok()?.host()?.trim_matches(['[', ']']).into(),
        ),
    }
}
