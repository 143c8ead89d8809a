//! The connection pools that all hosts share.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use reqwest::{Url, dns, redirect};
use rustls::pki_types::CertificateDer;

use super::{
    ClientCertificate, ClientOptions,
    tls::{self, Trust},
};
use crate::{Error, Host, Result, address, slots::lock, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Protocol {
    /// Blobs move faster on connections of their own than multiplexed on one.
    Http1,
    /// Small requests share a connection where the server allows it, which saves their handshakes.
    PreferHttp2,
}

/// How an address is reached, which decides the connection pool that it uses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    /// Loopback is never reached through a proxy.
    is_direct: bool,
    is_unverified: bool,
    /// The place in the list of the client certificate to show.
    identity: Option<usize>,
    protocol: Protocol,
}

/// Pools are built on first use, so that a command which reaches no registry reads no certificates.
pub(super) struct Pools {
    insecure: Vec<Host>,
    authorities: Vec<CertificateDer<'static>>,
    trust: OnceLock<Result<Arc<Trust>, rustls::Error>>,
    identities: Vec<ClientCertificate>,
    /// How long a request waits for its answer.
    timeout: Duration,
    built: Mutex<HashMap<Route, Result<reqwest::Client>>>,
}

impl Pools {
    pub(super) fn new(options: &ClientOptions, identities: Vec<ClientCertificate>) -> Result<Self> {
        let bundles: Result<Vec<_>> =
            options.ca_files.iter().map(|path| tls::read_certificates(path)).collect();
        let insecure = options.insecure.clone();
        Ok(Self {
            insecure,
            authorities: bundles?.concat(),
            trust: OnceLock::new(),
            identities,
            timeout: options.timeout,
            built: Mutex::default(),
        })
    }

    pub(super) fn is_insecure(&self, host: &Host) -> bool {
        self.insecure.contains(host)
    }

    /// The pool for `url`, which is `registry`'s own or one that it has named.
    pub(super) fn get(&self, registry: &Host, url: &Url, protocol: Protocol) -> Result<reqwest::Client> {
        let is_for_url = |identity: &ClientCertificate| {
            let authority = identity.host.authority();
            authority.strip_suffix(":443").unwrap_or(authority).eq_ignore_ascii_case(url.authority())
        };
        let route = Route {
            is_direct: registry.is_loopback(),
            is_unverified: self.is_insecure(registry),
            identity: self.identities.iter().position(is_for_url),
            // HTTP/2 is agreed on in the TLS handshake.
            protocol: if url.scheme() == "https" { protocol } else { Protocol::Http1 },
        };
        lock(&self.built).entry(route).or_insert_with(|| self.build(route)).clone()
    }

    fn build(&self, route: Route) -> Result<reqwest::Client> {
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Error::invalid(format!("cannot set up TLS: {}; install CA certificates", text::causes(error)))
        };
        let trust = if route.is_unverified {
            Ok(Arc::new(Trust::Anything))
        } else {
            self.trust.get_or_init(|| Trust::system_and(&self.authorities).map(Arc::new)).clone()
        };
        let identity = route.identity.and_then(|place| self.identities.get(place));
        let mut tls = trust.and_then(|trust| tls::config(trust, identity)).map_err(|error| failed(&error))?;
        let builder = match route.protocol {
            Protocol::Http1 => reqwest::Client::builder().http1_only(),
            Protocol::PreferHttp2 => {
                tls.alpn_protocols.insert(0, b"h2".to_vec());
                // A shared connection that has gone silent would fail every request. So it is pinged, and
                // dropped in time for a request's second try to get a new one.
                reqwest::Client::builder()
                    .http2_keep_alive_interval(LONGEST_SILENCE.min(self.timeout / 3))
                    .http2_keep_alive_timeout(LONGEST_SILENCE.min(self.timeout / 2))
            }
        };
        let builder = builder
            .user_agent(concat!("longshore/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .dns_resolver(Resolver)
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(tls);
        let builder = if route.is_direct { builder.no_proxy() } else { builder };
        builder.build().map_err(|error| failed(&error))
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
