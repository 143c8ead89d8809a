//! Secrets, read one at a time and only when a task needs them. None is listed or cached.

use std::collections::BTreeSet;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use longshore_oci::{ErrorKind, PullSecrets};
use longshore_tasks::{
    PullSecret, SecretSource,
    export::{KeySource, Keys},
};

use super::{Cluster, Error, call, legal};
use crate::crd::ClusterImageExport;

/// Each as AWS names it, and as other tools' Secrets do.
const KEY_ID: [&str; 4] = ["AWS_ACCESS_KEY_ID", "accessKey", "access-key", "accessKeyId"];
const SECRET_KEY: [&str; 4] = ["AWS_SECRET_ACCESS_KEY", "secretKey", "secret-key", "secretAccessKey"];

#[async_trait]
impl SecretSource for Cluster {
    async fn read(&self, wanted: &[PullSecret]) -> (PullSecrets, Vec<String>) {
        let (mut secrets, mut problems, mut names) = (PullSecrets::default(), Vec::new(), BTreeSet::new());
        for source in wanted {
            match source {
                PullSecret::Secret { namespace, name } => drop(names.insert((namespace, name.clone()))),
                PullSecret::ServiceAccount { namespace, name } => {
                    match self.secrets_of(namespace, name).await {
                        Ok(listed) => names.extend(listed.into_iter().map(|name| (namespace, name))),
                        Err(error) => problems.push(error.to_string()),
                    }
                }
            }
        }
        for (namespace, name) in names {
            problems.extend(self.add_secret(namespace, &name, &mut secrets).await.err());
        }
        (secrets, problems)
    }

    /// A Secret may be a moment behind the export that names it, so any failure is worth a retry.
    async fn keys(&self, source: &KeySource) -> longshore_oci::Result<Keys> {
        let keys = match source {
            KeySource::Secret { namespace, name } => self.keys_in_secret(namespace, name).await,
            KeySource::ClusterImageExport { namespace, name } => {
                let (api, what) = (
                    Api::<ClusterImageExport>::namespaced(self.client.clone(), namespace),
                    format!("ClusterImageExport {namespace}/{name}"),
                );
                let export =
                    call(&format!("read {what}"), api.get(name)).await.map_err(|error| error.to_string());
                export
                    .and_then(|export| export.spec.inline_keys().ok_or(format!("{what} no longer has keys")))
            }
        };
        keys.map_err(|cause| longshore_oci::Error::new(ErrorKind::Unavailable, cause))
    }
}

impl Cluster {
    pub(super) async fn secrets_of(&self, namespace: &str, account: &str) -> Result<Vec<String>, Error> {
        let api = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let account =
            call(&format!("read ServiceAccount {namespace}/{account}"), api.get_opt(account)).await?;
        let secrets = account.and_then(|account| account.image_pull_secrets).unwrap_or_default();
        Ok(secrets.into_iter().map(|secret| secret.name).collect())
    }

    async fn secret(&self, namespace: &str, name: &str, what: &str) -> Result<Secret, String> {
        let (api, action) =
            (Api::<Secret>::namespaced(self.client.clone(), namespace), format!("read {what}"));
        let read = async { call(&action, api.get(legal(name, &action)?)).await };
        read.await.map_err(|error| error.to_string())
    }

    async fn keys_in_secret(&self, namespace: &str, name: &str) -> Result<Keys, String> {
        let what = format!("Secret {namespace}/{name}");
        let advise = |cause| {
            format!("{cause}; check secretName, and the chart's exports.secrets or exports.tenantSecrets")
        };
        let data = self.secret(namespace, name, &what).await.map_err(advise)?.data.unwrap_or_default();
        let value = |names: &[&str]| {
            let bytes =
                names.iter().find_map(|name| data.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)))?.1;
            Some(str::from_utf8(&bytes.0).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
        };
        let (id, secret) = (value(&KEY_ID).zip(value(&SECRET_KEY)))
            .ok_or(format!("{what} must have the keys {} and {}", KEY_ID[0], SECRET_KEY[0]))?;
        Ok(Keys { id, secret, token: value(&["AWS_SESSION_TOKEN"]) })
    }

    async fn add_secret(&self, namespace: &str, name: &str, secrets: &mut PullSecrets) -> Result<(), String> {
        let what = format!("pull secret {namespace}/{name}");
        let secret = self.secret(namespace, name, &what).await?;
        let key = match secret.type_.as_deref() {
            Some("kubernetes.io/dockerconfigjson") => ".dockerconfigjson",
            Some("kubernetes.io/dockercfg") => ".dockercfg",
            _ => return Err(format!("cannot use {what}: its type is not kubernetes.io/dockerconfigjson")),
        };
        let json = secret.data.and_then(|mut data| data.remove(key)).unwrap_or_default();
        secrets.add(&json.0).map_err(|error| format!("cannot use {what}: {error}"))
    }
}
