//! The thin shell around the API server. Every call has a time limit.

mod access;
mod children;
mod custom;
mod named;
mod observer;
mod pins;
mod raw;
mod records;
mod secrets;
mod trial;
mod writer;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

pub use access::Permission;
pub use children::CHILD_MANAGER;
pub use custom::KindEvent;

use kube::{
    api::PostParams,
    client::{Body, ClientBuilder},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher,
};
use longshore_oci::text::{causes, printable};
pub use named::{Named, Object};
pub use observer::Live;
pub use records::{RecordEvent, Records};
use serde_json::json;
use tokio::sync::watch;
use tower::util::MapRequestLayer;
pub use writer::Note;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the server keeps a watch open.
const SILENCE: Duration = Duration::from_secs(310);
const PAGE: u32 = 250;
const MANAGER: &str = "longshore";
const NO_CRDS: &str = "the cluster lacks Longshore's CRDs; run: longshore crds | kubectl apply -f -";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The kubeconfig or the selection is wrong.
    Usage,
    NotFound,
    Forbidden,
    /// Someone else wrote first.
    Conflict,
    /// Something that is not ours has the name.
    Taken,
    /// The server understood, and said no.
    Refused,
    /// An admission policy would turn the workload's pods away, or they could not pull.
    Denied,
    /// A disruption budget forbids an eviction just now.
    Budget,
    Unavailable,
}

impl Error {
    fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref()) }
    }

    /// `action` finishes the sentence "cannot …".
    fn of(action: &str, error: &kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::new(
                ErrorKind::Unavailable,
                format!("cannot {action}: {}; check the cluster with kubectl", causes(error)),
            );
        };
        let kind = match status.code {
            429 if status.message.contains("disruption budget") => ErrorKind::Budget,
            403 => ErrorKind::Forbidden,
            404 => ErrorKind::NotFound,
            409 => ErrorKind::Conflict,
            400 | 405 | 413 | 422 => ErrorKind::Refused,
            _ => ErrorKind::Unavailable,
        };
        let advice = if status.code == 401 { "; log in to the cluster again" } else { "" };
        Self::new(kind, format!("cannot {action}: {}{advice}", status.message))
    }

    fn silent(action: &str) -> Self {
        Self::new(
            ErrorKind::Unavailable,
            format!("cannot {action}: the cluster did not answer for {TIMEOUT:?}"),
        )
    }
}

fn options() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), dry_run: false }
}

/// A name may be a user's unchecked text, and goes into a URL.
fn legal<'a>(name: &'a str, action: &str) -> Result<&'a str, Error> {
    let legal = name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    legal.then_some(name).ok_or_else(|| {
        Error::new(ErrorKind::Refused, format!("cannot {action}: a name is made of a-z, 0-9, - and ."))
    })
}

async fn call<T>(action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let answer = tokio::time::timeout(TIMEOUT, request).await.map_err(|_| Error::silent(action))?;
    answer.map_err(|error| Error::of(action, &error))
}

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    /// Never repeats a request, since to an eviction 429 is an answer.
    once: kube::Client,
    /// How often the watch of each resource has broken.
    restarts: Arc<Mutex<BTreeMap<String, u64>>>,
}

impl Cluster {
    /// Finds the cluster as kubectl does, or from inside a pod. Makes no request.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, Error> {
        let unusable = |error: &(dyn std::error::Error + 'static)| {
            Error::new(
                ErrorKind::Usage,
                format!("no usable cluster: {}; check --kubeconfig and --context", causes(error)),
            )
        };
        let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
        let config = match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(file) => kube::Config::from_custom_kubeconfig(file, &options).await,
            Err(error) => Err(error),
        };
        let in_pod = || kube::Config::incluster().ok().filter(|_| kubeconfig.is_none() && context.is_none());
        Self::with(config.or_else(|error| in_pod().ok_or_else(|| unusable(&error)))?)
            .map_err(|error| unusable(&error))
    }

    /// As the pod's own account, whatever kubeconfig there may be.
    pub fn in_pod() -> Result<Self, Error> {
        let unusable = |cause: String| {
            Error::new(
                ErrorKind::Usage,
                format!(
                    "this is not a pod with an account: {cause}; drop --in-cluster, or the variable that sets it"
                ),
            )
        };
        let config = kube::Config::incluster().map_err(|error| unusable(causes(&error)))?;
        Self::with(config).map_err(|error| unusable(causes(&error)))
    }

    fn with(config: kube::Config) -> kube::Result<Self> {
        Self::built(config, kube::Client::try_from)
    }

    fn built(
        mut config: kube::Config,
        build: impl Fn(kube::Config) -> kube::Result<kube::Client>,
    ) -> kube::Result<Self> {
        config.read_timeout = Some(SILENCE);
        let client = build(config.clone())?;
        config.default_retry = false;
        Ok(Self { client, once: build(config)?, restarts: Arc::default() })
    }

    /// The pod's own namespace, or the kubeconfig's.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// By the resource's plural name.
    pub fn watch_restarts(&self) -> BTreeMap<String, u64> {
        self.restarts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The watcher starts again by itself.
    fn watch_broke(&self, plural: &str, error: &watcher::Error) {
        *self.restarts.lock().unwrap_or_else(PoisonError::into_inner).entry(plural.into()).or_default() += 1;
        // With 410 the server has only forgotten where we were.
        if !matches!(error, watcher::Error::WatchError(status) if status.code == 410) {
            tracing::warn!("cannot watch {plural}, and will retry: {}", printable(&causes(error)));
        }
    }

    /// For a cluster with no kubeconfig. `authority` is base64, and `token` gives each request's.
    pub async fn connect_to(
        server: &str,
        authority: &str,
        token: watch::Receiver<String>,
    ) -> Result<Self, Error> {
        let unusable = |error: &(dyn std::error::Error + 'static)| {
            Error::new(ErrorKind::Usage, format!("cannot use {server}: {}", causes(error)))
        };
        let file = json!({
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": server, "certificate-authority-data": authority}}],
        });
        let file = serde_json::from_value(file).map_err(|error| unusable(&error))?;
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .map_err(|error| unusable(&error))?;
        let sign = MapRequestLayer::new(move |mut request: http::Request<Body>| {
            if let Ok(mut value) = http::HeaderValue::try_from(format!("Bearer {}", *token.borrow())) {
                value.set_sensitive(true);
                request.headers_mut().insert(http::header::AUTHORIZATION, value);
            }
            request
        });
        Self::built(config, |config| Ok(ClientBuilder::try_from(config)?.with_layer(&sign).build()))
            .map_err(|error| unusable(&error))
    }
}
