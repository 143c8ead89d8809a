//! Gives a pool its Secret and its account, and works out its pods' template.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::core::v1::{Secret, ServiceAccount},
};
use kube::ResourceExt;
use longshore_cluster::crd::{RunnerPool, VarSecret};
use longshore_oci::Digest;
use serde_json::{Value, json};

use super::{
    Controller,
    template::{self, REVISION, SCHEDULER_CA, TOKEN},
    vars::{self, merge},
};
use crate::{daemon::METRICS, net::new_secret};

pub(super) struct Prepared {
    pub template: Value,
    pub revision: String,
    pub concurrency: usize,
    pub warnings: Vec<String>,
}

impl Controller<'_> {
    /// It writes only what differs.
    pub(super) async fn prepare(
        &self,
        pool: &RunnerPool,
        before: Option<&Prepared>,
        honoured: &mut Option<String>,
    ) -> anyhow::Result<Prepared> {
        let (namespace, name) = (pool.namespace().unwrap_or_default(), template::name(pool));
        let stored = self.cluster.records_in::<Secret>(&[]).get(&namespace, &name).await?;
        let is_ours = |secret: &Secret| {
            secret.owner_references().iter().any(|owner| Some(&owner.uid) == pool.metadata.uid.as_ref())
        };
        let stored = stored.filter(is_ours).and_then(|secret| secret.data).unwrap_or_default();
        let token = stored
            .get(TOKEN)
            .and_then(|bytes| str::from_utf8(&bytes.0).ok())
            .map(str::trim)
            .filter(|token| !token.is_empty());
        let token = token.map_or_else(|| new_secret(43), |token| Ok(token.into()))?;
        *honoured = Some(token.clone());

        let (mut merged, mut warnings) = (self.settings.inherited.clone(), Vec::new());
        merge(&mut merged, pool.spec.vars.clone().into());
        for (number, entry) in (1..).zip(&pool.spec.var_secrets) {
            match self.var_secret(&namespace, entry).await? {
                Ok(secret) => merge(&mut merged, vars::of_secret(&secret, entry.var.as_deref())),
                Err(cause) => warnings.push(format!("entry {number} of varSecrets is left out: {cause}")),
            }
        }
        let (files, unknown) = vars::files(&merged, &self.settings.authorities);
        let mut template = template::fill(pool, &self.origin).map_err(anyhow::Error::msg)?;
        // With the token in it, the hash gives away nothing of the passwords.
        let revision = Digest::of(json!([token, files.contents, template]).to_string()).hex()[..8].to_owned();
        template["metadata"]["labels"][REVISION] = revision.clone().into();

        if self.cluster.records_in::<ServiceAccount>(&[]).get(&namespace, &name).await?.is_none()
            || before.is_none()
        {
            self.cluster
                .apply_child(template::child(pool, ["v1", "ServiceAccount", &name], json!({})))
                .await?;
        }
        // Good runners must not make way for pods that cannot be made. Their going frees the quota.
        if before.is_none_or(|before| before.revision != revision) {
            let trial = format!("{name}-trial");
            let tried = self
                .cluster
                .try_template(
                    &namespace,
                    &trial,
                    template::child(pool, ["v1", "Pod", &trial], template.clone()),
                )
                .await;
            tried.or_else(
                |error| if error.to_string().contains("exceeded quota") { Ok(()) } else { Err(error) },
            )?;
        }

        let authority =
            self.identity.as_ref().and_then(|current| Some(current.borrow().as_ref()?.authority.clone()));
        let data = files
            .contents
            .into_iter()
            .chain([(TOKEN, token.clone()), (SCHEDULER_CA, authority.unwrap_or_default())]);
        let data: BTreeMap<_, _> =
            data.map(|(key, text)| (key.to_owned(), ByteString(text.into()))).collect();
        let is_stale = data.iter().any(|(key, bytes)| stored.get(key) != Some(bytes));
        if is_stale {
            self.cluster
                .apply_child(template::child(pool, ["v1", "Secret", &name], json!({"data": data})))
                .await?;
        }
        if is_stale || before.is_none_or(|before| before.revision != revision) {
            METRICS.pool_reconciled();
        }
        Ok(Prepared {
            template,
            revision,
            concurrency: files.concurrency,
            warnings: [warnings, unknown].concat(),
        })
    }

    /// An outage is an error, since leaving a login out for it would replace every runner.
    async fn var_secret(&self, own: &str, entry: &VarSecret) -> anyhow::Result<Result<Secret, String>> {
        let Some(name) = entry.name.as_deref().filter(|name| !name.is_empty()) else {
            return Ok(Err("it has no name".into()));
        };
        let namespace = entry.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or(own);
        let key = format!("{namespace}/{name}");
        if namespace != own && !self.settings.options.pool_secret.contains(&key) {
            return Ok(Err(format!(
                "Secret {key} is in another namespace, so it needs --pool-secret, or the chart's runners.secrets"
            )));
        }
        match self.cluster.records_in(&[]).get(namespace, name).await {
            Ok(found) => Ok(found.ok_or(format!("there is no Secret {key}"))),
            Err(error) if error.kind == longshore_cluster::api::ErrorKind::Unavailable => Err(error.into()),
            Err(error) => Ok(Err(error.to_string())),
        }
    }
}
