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
use reqwest::{Request, Response, Url};

use super::{
    client::{Pools, Route},
    redirect,
    reply::{self, Reply},
    throttle::Throttle,
    token::{Challenge, Tokens},
};
use crate::{Error, ErrorKind, Host, Result, address, backoff};

/// Images of a dead host share one failure instead of each waiting out the timeouts.
const REMEMBER_FAILURE: Duration = Duration::from_secs(2);
const LONGEST_WARM_UP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Endpoint {
    /// Ends in `/v2/`.
    pub base: Url,
    pub challenge: Option<Challenge>,
}

pub(super) struct Registry {
    pub host: Host,
    pub throttle: Throttle,
    pub tokens: Tokens,
    pools: Arc<Pools>,
    endpoint: tokio::sync::Mutex<Option<(Instant, Result<Endpoint>)>>,
    /// Whether a first look at the host has ended, well or not.
    tried: AtomicBool,
}

impl Registry {
    pub(super) fn new(host: Host, pools: Arc<Pools>) -> Self {
        let throttle = Throttle::new(host.clone(), &pools.options);
        let (tokens, endpoint, tried) = Default::default();
        Self { host, throttle, tokens, pools, endpoint, tried }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.pools.options.timeout
    }

    pub(super) fn striping(&self) -> Arc<tokio::sync::Semaphore> {
        self.pools.striping.clone()
    }

    fn route(&self) -> Route {
        Route {
            direct: self.host.is_loopback(),
            unverified: self.pools.options.insecure.contains(&self.host),
        }
    }

    pub(super) fn http(&self) -> Result<reqwest::Client> {
        self.pools.get(self.route())
    }

    /// Every request passes here, those to addresses that the registry gave too. It waits out a pause.
    pub(super) async fn admit(&self, request: &Request) -> Result<()> {
        address::check(request.url())?;
        self.throttle.wait().await
    }

    /// Sends a request, follows its redirects, and waits for the head of the last response.
    pub(super) async fn execute(&self, first: Request) -> Result<Response> {
        let mut target = first.url().clone();
        for _ in 0..=redirect::MAX_HOPS {
            let (host, request) = (target.authority().to_owned(), redirect::follow(&first, target)?);
            self.admit(&request).await?;
            let response = reply::within(self.timeout(), &host, self.http()?.execute(request)).await?;
            match redirect::target(first.method(), &response) {
                Some(next) => target = next,
                None => {
                    self.throttle.observe(response.status(), response.headers());
                    return Ok(response);
                }
            }
        }
        Err(redirect::endless(&first))
    }

    pub(super) async fn endpoint(&self) -> Result<Endpoint> {
        if !self.tried.load(Relaxed) && self.endpoint.try_lock().is_err() {
            self.warm_up().await;
        }
        let mut known = self.endpoint.lock().await;
        match &*known {
            Some((at, result)) if result.is_ok() || at.elapsed() < REMEMBER_FAILURE => result.clone(),
            _ => {
                let result = backoff::retry(|| self.discover()).await;
                self.tried.store(true, Relaxed);
                known.insert((Instant::now(), result)).1.clone()
            }
        }
    }

    /// Opens a connection for a request that has to wait for the first look anyway.
    async fn warm_up(&self) {
        let scheme = if self.host.is_loopback() { "http" } else { "https" };
        tokio::time::timeout(LONGEST_WARM_UP, self.ping(scheme)).await.ok();
    }

    /// Some registries let anyone see `/v2/` and ask for a login only on a repository.
    pub(super) async fn learn(&self, challenge: Challenge) {
        if let Some((_, Ok(endpoint))) = &mut *self.endpoint.lock().await
            && endpoint.challenge.replace(challenge.clone()) != Some(challenge)
        {
            self.tokens.clear();
        }
    }

    /// A host that is limiting our rate is there all the same.
    pub(super) async fn ping_again(&self) -> Result<()> {
        match async { self.ping(self.endpoint().await?.base.scheme()).await }.await {
            Err(error) if !matches!(error.kind(), ErrorKind::RateLimited { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    async fn discover(&self) -> Result<Endpoint> {
        let Route { direct, unverified } = self.route();
        if !direct && !unverified {
            return self.ping("https").await;
        }
        // Both at once, since each is a new connection. TLS has the first word.
        let (mut secure, mut plain) = (pin!(self.ping("https")), pin!(maybe_done(self.ping("http"))));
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

    async fn ping(&self, scheme: &str) -> Result<Endpoint> {
        let base = Url::parse(&format!("{scheme}://{}/v2/", self.host.authority()))
            .map_err(|error| Error::invalid(format!("{} is not an address: {error}", self.host)))?;
        let response = self.execute(Request::new(reqwest::Method::GET, base.clone())).await?;
        let reply = Reply::read(response, self.timeout()).await?;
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

    #[tokio::test]
    async fn a_redirect_a_token_service_or_an_upload_may_not_be_at_a_link_local_address() {
        let registry = crate::Client::new(Default::default()).unwrap().registry(&"a.io".parse().unwrap());
        let request = |url: &str| Request::new(reqwest::Method::GET, url.parse().unwrap());
        assert_eq!(registry.admit(&request("https://auth.a.io/token")).await, Ok(()));
        assert_eq!(
            registry.admit(&request("https://169.254.7.7/token")).await.unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
}
