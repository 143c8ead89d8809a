//! Requests to one repository: authenticated, throttled, and repeated when that may help.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use reqwest::{
    Method, Request, Response, StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};

use super::{
    Access,
    endpoint::Registry,
    reply::Reply,
    throttle::Lane,
    token::{Challenge, Grant},
};
use crate::{Credential, Error, ErrorKind, Keyring, Repository, Result, backoff};

/// Short pauses that one request sits out before it reports the rate limit.
const MAX_PAUSES: u32 = 3;

/// A request that can be sent more than once.
pub(super) struct Call {
    pub method: Method,
    /// Relative to the repository, or an address that the registry gave.
    pub location: String,
    /// Finishes the sentence "cannot …".
    pub action: String,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Another repository that the call reads from.
    pub reads: Option<Repository>,
}

impl Call {
    pub(super) fn new(method: Method, location: impl Into<String>, action: String) -> Self {
        Self { method, location: location.into(), action, headers: HeaderMap::new(), body: None, reads: None }
    }

    pub(super) fn header(mut self, name: HeaderName, value: impl TryInto<HeaderValue>) -> Self {
        self.headers.extend(value.try_into().ok().map(|value| (name, value)));
        self
    }
}

/// A request as one credential would send it.
pub(super) struct Signed {
    pub request: Request,
    grant: Option<Grant>,
}

#[derive(Clone)]
pub(super) struct Session {
    pub registry: Arc<Registry>,
    pub repository: Repository,
    access: Access,
    keyring: Arc<dyn Keyring>,
    /// The place in the keyring of the credential that last worked.
    accepted: Arc<AtomicUsize>,
}

impl Session {
    pub(super) fn new(
        registry: Arc<Registry>,
        repository: Repository,
        access: Access,
        keyring: Arc<dyn Keyring>,
    ) -> Self {
        Self { registry, repository, access, keyring, accepted: Arc::default() }
    }

    /// Sends a call whose reply is small. Refusals and server errors come back as `Err`.
    pub(super) async fn fetch(&self, call: &Call) -> Result<Reply> {
        backoff::retry(|| async {
            let _permit = self.registry.throttle.enter(Lane::Small).await;
            Reply::read(self.send(call).await?, self.registry.timeout()).await
        })
        .await
    }

    /// As `fetch`, but leaves the body unread and transient failures to the caller.
    pub(super) async fn send(&self, call: &Call) -> Result<Response> {
        for _ in 0..MAX_PAUSES {
            let response = self.send_with_any_credential(call).await?;
            match response.status().as_u16() {
                429 => {}
                408 | 500 | 502.. => return Err(self.refusal(response, call).await),
                _ => return Ok(response),
            }
        }
        Err(self.registry.throttle.paused())
    }

    /// Tries each credential and then none, so that a wrong one cannot stop a public pull.
    async fn send_with_any_credential(&self, call: &Call) -> Result<Response> {
        if self.registry.endpoint().await?.challenge.is_none() {
            match self.send_as(call, None).await {
                Err(error) if error.kind() == ErrorKind::Denied => {}
                result => return result,
            }
        }
        let (candidates, mut refusal) = self.candidates().await;
        let first = self.accepted.load(Relaxed);
        for place in (0..candidates.len()).map(|offset| (first + offset) % candidates.len()) {
            match self.send_as(call, candidates[place].as_ref()).await {
                Err(error) if error.kind() == ErrorKind::Denied => refusal = refusal.or(Some(error)),
                result => return result.inspect(|_| self.accepted.store(place, Relaxed)),
            }
        }
        Err(refusal.unwrap_or_else(|| Error::new(ErrorKind::Denied, format!("cannot {}", call.action))))
    }

    /// Ends with `None`, for no login. A keyring's failure matters only if that is refused too.
    async fn candidates(&self) -> (Vec<Option<Credential>>, Option<Error>) {
        match self.keyring.credentials(&self.repository).await {
            Ok(credentials) => (credentials.into_iter().map(Some).chain([None]).collect(), None),
            Err(error) => (vec![None], Some(error)),
        }
    }

    async fn send_as(&self, call: &Call, credential: Option<&Credential>) -> Result<Response> {
        let mut renewed = false;
        loop {
            let Signed { request, grant } = self.sign(call, credential).await?;
            let sent = request.headers().get(AUTHORIZATION).cloned();
            let response = self.registry.execute(request).await?;
            if !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(response);
            }
            let challenge =
                Challenge::of(&self.registry.endpoint().await?.base, response.url(), response.headers());
            let refusal = self.refusal(response, call).await;
            let Some(challenge) = challenge else { return Err(refusal) };
            let expirable = challenge != Challenge::Basic;
            self.registry.learn(challenge).await;
            match grant.zip(sent) {
                Some((grant, sent)) if expirable && !renewed => {
                    self.registry.tokens.forget(&grant, &sent).await
                }
                _ => return Err(refusal),
            }
            renewed = true;
        }
    }

    /// For a call that cannot be repeated: signed by the credential that last worked.
    pub(super) async fn sign_as_before(&self, call: &Call) -> Result<Signed> {
        let open = self.registry.endpoint().await?.challenge.is_none();
        let candidates = if open { Vec::new() } else { self.candidates().await.0 };
        self.sign(call, candidates.get(self.accepted.load(Relaxed)).and_then(Option::as_ref)).await
    }

    async fn sign(&self, call: &Call, credential: Option<&Credential>) -> Result<Signed> {
        let endpoint = self.registry.endpoint().await?;
        let url = self.locate(&endpoint.base, call)?;
        let challenge = endpoint.challenge.filter(|_| url.origin() == endpoint.base.origin());
        let grant = challenge.map(|challenge| Grant {
            challenge,
            credential: credential.cloned(),
            scopes: self.scopes(call),
        });
        let mut request = Request::new(call.method.clone(), url);
        *request.headers_mut() = call.headers.clone();
        *request.body_mut() = call.body.clone().map(Into::into);
        if let Some(grant) = &grant
            && let Some(header) = self.registry.tokens.header(&self.registry, grant).await?
        {
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        Ok(Signed { request, grant })
    }

    fn locate(&self, base: &Url, call: &Call) -> Result<Url> {
        let url = base.join(&format!("{}/", self.repository.path())).and_then(|url| url.join(&call.location));
        let mut url = url.map_err(|error| Error::invalid(format!("cannot {}: {error}", call.action)))?;
        // A registry behind a TLS proxy may name itself with `http`.
        if url.authority() == base.authority() {
            url.set_scheme(base.scheme()).ok();
        }
        Ok(url)
    }

    fn scopes(&self, call: &Call) -> Vec<String> {
        let actions = if self.access == Access::Push { "pull,push" } else { "pull" };
        let other = call.reads.iter().map(|other| format!("repository:{}:pull", other.path()));
        [format!("repository:{}:{actions}", self.repository.path())].into_iter().chain(other).collect()
    }

    pub(super) async fn refusal(&self, response: Response, call: &Call) -> Error {
        let reply = Reply::read(response, self.registry.timeout()).await;
        reply.map_or_else(|error| error, |reply| reply.refusal(&call.action))
    }
}
