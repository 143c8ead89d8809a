use std::{
    net::SocketAddr,
    num::{NonZeroU16, NonZeroUsize},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use lru::LruCache;
use reqwest::{Certificate, dns, redirect};
use tokio::sync::Semaphore;

use super::{Session, endpoint::Registry, upload};
use crate::{Error, Host, Keyring, Repository, Result, Store, address, slots::lock, text};

const MAX_HOSTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const CONNECTIONS: NonZeroU16 = NonZeroU16::new(16).unwrap();
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// Hosts that may speak plain HTTP, or show any certificate.
    pub insecure: Vec<Host>,
    /// PEM files of authorities to trust as well as the system's.
    pub ca_files: Vec<PathBuf>,
    /// For each host: this many downloads, this many uploads, and four times as many small requests.
    pub connections: NonZeroU16,
    /// How long a registry may stay silent.
    pub timeout: Duration,
    /// The part of a host's `ratelimit-remaining` that is left for the nodes.
    pub quota_reserve: u32,
}

impl Default for ClientOptions {
    fn default() -> Self {
        let (insecure, ca_files) = Default::default();
        Self {
            insecure,
            ca_files,
            connections: CONNECTIONS,
            timeout: Duration::from_secs(30),
            quota_reserve: 10,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Pull,
    Push,
}

/// Holds what every request to a host shares: connections, tokens, limits and pauses.
pub struct Client {
    pools: Arc<Pools>,
    registries: Mutex<LruCache<Host, Arc<Registry>>>,
}

impl Client {
    pub fn new(options: ClientOptions) -> Result<Self> {
        let bundles: Result<Vec<_>> = options.ca_files.iter().map(|path| read_authorities(path)).collect();
        let pools = Pools {
            options,
            authorities: bundles?.concat(),
            built: Default::default(),
            striping: Semaphore::new(1).into(),
        };
        Ok(Self { pools: Arc::new(pools), registries: Mutex::new(LruCache::sparse(MAX_HOSTS)) })
    }

    /// Makes no request; the store connects when it is first used.
    pub fn open(&self, repository: &Repository, access: Access, keyring: Arc<dyn Keyring>) -> Arc<dyn Store> {
        Arc::new(Session::new(self.registry(repository.host()), repository.clone(), access, keyring))
    }

    /// Honours a rate limit that another process ran into.
    pub fn pause(&self, host: &Host, until: jiff::Timestamp) {
        self.registry(host).throttle.pause(until);
    }

    /// Fails if `host` does not answer as a registry just now. It needs no login.
    pub async fn ping(&self, host: &Host) -> Result<()> {
        self.registry(host).ping_again().await
    }

    /// Opens an upload and abandons it, which shows whether a push would be allowed.
    pub async fn try_push(&self, repository: &Repository, keyring: Arc<dyn Keyring>) -> Result<()> {
        upload::rehearse(&Session::new(
            self.registry(repository.host()),
            repository.clone(),
            Access::Push,
            keyring,
        ))
        .await
    }

    /// The pulls left at each host that has lately said how many it allows.
    pub fn quotas(&self) -> Vec<(Host, u32)> {
        lock(&self.registries)
            .iter()
            .filter_map(|(host, registry)| Some((host.clone(), registry.throttle.quota()?)))
            .collect()
    }

    pub(super) fn registry(&self, host: &Host) -> Arc<Registry> {
        let new = || Arc::new(Registry::new(host.clone(), self.pools.clone()));
        lock(&self.registries).get_or_insert(host.clone(), new).clone()
    }
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate>> {
    let bundle = Certificate::from_pem_bundle(text::read_file(path)?.as_bytes()).unwrap_or_default();
    if bundle.is_empty() {
        return Err(Error::invalid(format!("{} holds no certificate; give a PEM file", path.display())));
    }
    Ok(bundle)
}

/// How a host is reached, which decides the connection pool that it uses.
#[derive(Clone, Copy)]
pub(super) struct Route {
    /// Loopback is never reached through a proxy.
    pub direct: bool,
    pub unverified: bool,
}

/// Pools are built on first use, because each loads the system's certificates.
pub(super) struct Pools {
    pub options: ClientOptions,
    /// Held by the one blob that is being read in ranges.
    pub striping: Arc<Semaphore>,
    authorities: Vec<Certificate>,
    built: [[OnceLock<Result<reqwest::Client>>; 2]; 2],
}

impl Pools {
    pub(super) fn get(&self, route: Route) -> Result<reqwest::Client> {
        let pool = &self.built[usize::from(route.direct)][usize::from(route.unverified)];
        pool.get_or_init(|| self.build(route)).clone()
    }

    fn build(&self, route: Route) -> Result<reqwest::Client> {
        // HTTP/1 only: blobs move faster on connections of their own than multiplexed on one.
        let builder = reqwest::Client::builder()
            .http1_only()
            .user_agent(concat!("longshore/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .dns_resolver(Resolver)
            .redirect(redirect::Policy::none())
            .tls_certs_merge(self.authorities.clone())
            .tls_danger_accept_invalid_certs(route.unverified);
        let builder = if route.direct { builder.no_proxy() } else { builder };
        builder.build().map_err(|error| {
            Error::invalid(format!("cannot set up TLS: {}; install CA certificates", text::causes(&error)))
        })
    }
}

struct Resolver;

impl dns::Resolve for Resolver {
    fn resolve(&self, name: dns::Name) -> dns::Resolving {
        Box::pin(async move {
            let found = address::resolve(name.as_str()).await?;
            Ok(Box::new(found.into_iter().map(|address| SocketAddr::new(address, 0))) as dns::Addrs)
        })
    }
}
