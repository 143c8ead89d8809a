//! Pull secrets, read one at a time and only when a copy needs them. None is listed or cached.

use std::collections::BTreeSet;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use longshore_oci::PullSecrets;
use longshore_tasks::{PullSecret, SecretSource};

use super::{Cluster, Error, call};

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
}

impl Cluster {
    pub(super) async fn secrets_of(&self, namespace: &str, account: &str) -> Result<Vec<String>, Error> {
        let api = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let account =
            call(&format!("read ServiceAccount {namespace}/{account}"), api.get_opt(account)).await?;
        let secrets = account.and_then(|account| account.image_pull_secrets).unwrap_or_default();
        Ok(secrets.into_iter().map(|secret| secret.name).collect())
    }

    async fn add_secret(&self, namespace: &str, name: &str, secrets: &mut PullSecrets) -> Result<(), String> {
        let what = format!("pull secret {namespace}/{name}");
        // The name is a tenant's unchecked text, and goes into a URL.
        if name.starts_with('.')
            || name.is_empty()
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        {
            return Err(format!("cannot read {what}: no Secret can have that name"));
        }
        let api = Api::<Secret>::namespaced(self.client.clone(), namespace);
        let secret = call(&format!("read {what}"), api.get(name)).await.map_err(|error| error.to_string())?;
        let key = match secret.type_.as_deref() {
            Some("kubernetes.io/dockerconfigjson") => ".dockerconfigjson",
            Some("kubernetes.io/dockercfg") => ".dockercfg",
            _ => return Err(format!("cannot use {what}: its type is not kubernetes.io/dockerconfigjson")),
        };
        let json = secret.data.and_then(|mut data| data.remove(key)).unwrap_or_default();
        secrets.add(&json.0).map_err(|error| format!("cannot use {what}: {error}"))
    }
}
