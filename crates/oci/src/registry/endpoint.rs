//! One registry host, and the first request that finds out how to talk to it.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::future::maybe_done;
use reqwest::{Method, Request, Response, Url};

use super::{
    client::Shared,
    habits::Habits,
    pools::Protocol,
    redirect,
    reply::{self, Reply},
    throttle::{Class, Throttle, Ticket},
    token::{Challenge, Tokens},
};
use crate::{Error, ErrorKind, Host, Result, address, backoff};

/// Images of a dead host share one failure instead of each waiting out the timeouts.
const REMEMBER_FAILURE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Endpoint {
    /// Ends in `/v2/`.
    pub base: Url,
    pub challenge: Option<Challenge>,
}

pub(super) struct Registry {
    pub host: Host,
    pub habits: Habits,
    pub throttle: Throttle,
    pub tokens: Tokens,
    pub shared: Arc<Shared>,
    endpoint: tokio::sync::Mutex<Option<(Instant, Result<Endpoint>)>>,
    has_had_a_request: AtomicBool,
    /// Whether the first ping has ended, well or not.
    is_pinged: AtomicBool,
}

impl Registry {
    pub(super) fn new(host: Host, shared: Arc<Shared>) -> Self {
        Self {
            throttle: Throttle::new(host.clone(), &shared.options),
            host,
            habits: Habits::default(),
            tokens: Tokens::default(),
            shared,
            endpoint: Default::default(),
            has_had_a_request: AtomicBool::new(false),
            is_pinged: AtomicBool::new(false),
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.shared.options.timeout
    }

    /// Every request gets its connection here, those to addresses that the registry gave too.
    pub(super) fn http(&self, url: &Url, protocol: Protocol) -> Result<reqwest::Client> {
        address::check(url)?;
        self.shared.pools.get(&self.host, url, protocol)
    }

    /// Sends a request in its turn, and waits for the head of the response.
    pub(super) async fn execute(
        &self,
        request: Request,
        ticket: Ticket,
        protocol: Protocol,
        timeout: Duration,
    ) -> Result<Response> {
        Ok(self.accept(self.follow(request, protocol, timeout).await?, ticket))
    }

    /// Lets a response set the host's pace. It then holds the ticket until it is dropped.
    pub(super) fn accept(&self, mut response: Response, ticket: Ticket) -> Response {
        self.throttle.observe(&ticket, &mut response);
        response.extensions_mut().insert(Arc::new(ticket));
        response
    }

    /// Sends a request, follows its redirects, and waits for the head of the last response.
    pub(super) async fn follow(
        &self,
        first: Request,
        protocol: Protocol,
        timeout: Duration,
    ) -> Result<Response> {
        let mut target = first.url().clone();
        for _ in 0..=redirect::MAX_HOPS {
            let (host, http) = (target.authority().to_owned(), self.http(&target, protocol)?);
            let request = redirect::follow(&first, target)?;
            let response = reply::within(timeout, &host, http.execute(request)).await?;
            match redirect::target(first.method(), &response) {
                Some(next) => target = next,
                None => return Ok(response),
            }
        }
        Err(redirect::endless(&first))
    }

    /// For the requests that come before a repository's own: the ping, and those for tokens.
    pub(super) async fn fetch_for_login(
        &self,
        request: Request,
        protocol: Protocol,
        patience: Duration,
    ) -> Result<Reply> {
        let send = || async {
            let ticket = self.throttle.admit(Class::Login, patience).await?;
            self.execute(redirect::follow(&request, request.url().clone())?, ticket, protocol, self.timeout())
                .await
        };
        Reply::read(self.throttle.until_accepted(Class::Login, patience, send).await?, self.timeout()).await
    }

    pub(super) async fn endpoint(&self, patience: Duration) -> Result<Endpoint> {
        let mut known = self.endpoint.lock().await;
        match &*known {
            Some((at, result)) if result.is_ok() || at.elapsed() < REMEMBER_FAILURE => result.clone(),
            _ => {
                let result = backoff::retry(|| self.discover(patience)).await;
                self.is_pinged.store(true, Relaxed);
                known.insert((Instant::now(), result)).1.clone()
            }
        }
    }

    /// True for one caller only.
    pub(super) fn take_first_request(&self) -> bool {
        !self.has_had_a_request.swap(true, Relaxed)
    }

    pub(super) fn has_been_pinged(&self) -> bool {
        self.is_pinged.load(Relaxed)
    }

    /// What the first ping will probably find. Only loopback is guessed to speak plain HTTP.
    pub(super) fn likely_base(&self) -> Result<Url> {
        self.base(if self.host.is_loopback() { "http" } else { "https" })
    }

    /// A host that is limiting our rate is there all the same.
    pub(super) async fn ping_again(&self) -> Result<()> {
        let ping =
            async { self.ping(self.endpoint(Duration::ZERO).await?.base.scheme(), Duration::ZERO).await };
        match ping.await {
            Err(error) if !matches!(error.kind(), ErrorKind::RateLimited { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    async fn discover(&self, patience: Duration) -> Result<Endpoint> {
        if !self.host.is_loopback() && !self.shared.pools.is_insecure(&self.host) {
            return self.ping("https", patience).await;
        }
        // Both at once, since each is a new connection. TLS has the first word.
        let mut secure = pin!(self.ping("https", patience));
        let mut plain = pin!(maybe_done(self.ping("http", patience)));
        let secure = tokio::select! {
            secure = &mut secure => secure,
            () = &mut plain => secure.await,
        };
        match secure {
            // A bad certificate is not `Unavailable`, so it never leads to plain HTTP.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                plain.as_mut().await;
                plain.take_output().unwrap_or(Err(error))
            }
            result => result,
        }
    }

    fn base(&self, scheme: &str) -> Result<Url> {
        Url::parse(&format!("{scheme}://{}/v2/", self.host.authority()))
            .map_err(|error| Error::invalid(format!("{} is not an address: {error}", self.host)))
    }

    async fn ping(&self, scheme: &str, patience: Duration) -> Result<Endpoint> {
        let base = self.base(scheme)?;
        // HTTP/2 writes several times before it reads, and a reset could then hide why TLS refused us.
        let reply =
            self.fetch_for_login(Request::new(Method::GET, base.clone()), Protocol::Http1, patience).await?;
        // A TLS server answers plain HTTP with 400, which must not pass for a plain registry.
        if reply.status.is_server_error() || (scheme == "http" && reply.status == 400) {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("{} answered {}", self.host, reply.status),
            ));
        }
        Ok(Endpoint { challenge: Challenge::of(&base, &reply.url, &reply.headers), base })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_a_token_service_or_an_upload_may_not_be_at_a_link_local_address() {
        let registry = crate::Client::new(Default::default()).unwrap().registry(&"a.io".parse().unwrap());
        let refusal =
            |url: &str| registry.http(&url.parse().unwrap(), Protocol::Http1).err().map(|error| error.kind());
        assert_eq!(refusal("https://auth.a.io/token"), None);
        assert_eq!(refusal("https://169.254.7.7/token"), Some(ErrorKind::Invalid));
    }
}
