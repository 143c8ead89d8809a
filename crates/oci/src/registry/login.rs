//! Finds the login that a repository accepts, and signs requests with it.

use std::sync::atomic::Ordering::Relaxed;

use reqwest::{Method, Request, Response, StatusCode, Url, header::AUTHORIZATION};

use super::{
    Purpose,
    call::Call,
    session::Session,
    throttle::Class,
    token::{Challenge, Grant},
};
use crate::{Credential, Error, ErrorKind, Result};

impl Session {
    /// Tries each credential and then none, so that a wrong one cannot stop a public pull.
    pub(super) async fn send_logged_in(&self, call: &Call) -> Result<Response> {
        if let Some(outcome) = self.send_beside_ping(call).await {
            return outcome;
        }
        if self.challenge().await?.is_none() {
            match self.send_as(call, None).await {
                Err(error) if error.kind() == ErrorKind::Denied && self.challenge().await?.is_some() => {}
                result => return result,
            }
        }
        let (candidates, mut refusal) = self.candidates().await;
        let first = self.seen.credential.load(Relaxed);
        for place in (0..candidates.len()).map(|offset| (first + offset) % candidates.len()) {
            let error = match self.send_as(call, candidates[place].as_ref()).await {
                Err(error) if error.kind() == ErrorKind::Denied => error,
                result => return result.inspect(|_| self.seen.credential.store(place, Relaxed)),
            };
            let is_forbidden = error.status() == Some(StatusCode::FORBIDDEN);
            // The login that reads this repository has been refused one thing, and no other would do better.
            if is_forbidden && call.method.is_safe() && self.seen.can_read.load(Relaxed) {
                return Err(error);
            }
            let first_refusal = refusal.unwrap_or(error);
            refusal = Some(if is_forbidden {
                first_refusal.with_status(StatusCode::FORBIDDEN)
            } else {
                first_refusal
            });
        }
        Err(refusal.unwrap_or_else(|| Error::new(ErrorKind::Denied, format!("cannot {}", call.action))))
    }

    /// Some registries deny a repository that does not exist, and some deny `/v2/` to a token that is for
    /// one repository. So only a login that is denied both counts as rejected.
    pub(super) async fn check_login(&self) -> Result<()> {
        if self.challenge().await?.is_none() {
            return Ok(());
        }
        let mut candidates = self.candidates().await.0;
        // Where anyone may read, going without would hide a wrong password.
        candidates.truncate((candidates.len() - 1).max(1));
        let (action, mut refusal) = (format!("log in to {}", self.repository.host()), Ok(()));
        for credential in &candidates {
            for (method, location) in [(Method::GET, "/v2/"), (Method::HEAD, "manifests/latest")] {
                match self
                    .send_as(
                        &Call::new(Class::ManifestRead, method, location, action.clone()),
                        credential.as_ref(),
                    )
                    .await
                {
                    Err(error) if error.kind() == ErrorKind::Denied => refusal = refusal.and(Err(error)),
                    outcome => return outcome.map(drop),
                }
            }
        }
        refusal
    }

    /// For a call that cannot be repeated: signed by the credential that last worked.
    pub(super) async fn sign_as_before(&self, call: &Call) -> Result<Request> {
        let Some(challenge) = self.challenge().await? else { return self.sign(call, None).await };
        let (candidates, _) = self.candidates().await;
        let credential = candidates.get(self.seen.credential.load(Relaxed)).and_then(Option::as_ref);
        self.sign(call, Some(&self.grant(call, challenge, credential))).await
    }

    async fn challenge(&self) -> Result<Option<Challenge>> {
        let endpoint = self.registry.endpoint(self.patience).await?;
        Ok(self.registry.habits.challenges.known(&self.repository).or(endpoint.challenge))
    }

    /// Ends with `None`, for no login. A keyring's failure matters only if that is refused too.
    async fn candidates(&self) -> (Vec<Option<Credential>>, Option<Error>) {
        match self.keyring.credentials(&self.repository).await {
            Ok(credentials) => (credentials.into_iter().map(Some).chain([None]).collect(), None),
            Err(error) => (vec![None], Some(error)),
        }
    }

    /// After a refusal it renews its token once, and then tries another scheme once if one is offered.
    async fn send_as(&self, call: &Call, credential: Option<&Credential>) -> Result<Response> {
        let (registry, challenges) = (&self.registry, &self.registry.habits.challenges);
        let mut grant = self.challenge().await?.map(|challenge| self.grant(call, challenge, credential));
        let mut has_renewed = false;
        let mut has_switched = false;
        loop {
            // Signed after the wait, in which a token could expire.
            let ticket = registry.throttle.admit(call.class, self.patience).await?;
            let request = self.sign(call, grant.as_ref()).await?;
            let sent = request.headers().get(AUTHORIZATION).cloned();
            let response = registry
                .execute(request, ticket, call.class.protocol(), registry.timeout() + call.extra_time)
                .await?;

            let token = match (&grant, &sent) {
                (Some(grant), Some(sent)) if grant.is_for_token() && !has_renewed => Some((grant, sent)),
                _ => None,
            };
            let base = registry.endpoint(self.patience).await?.base;
            let offered = Challenge::of(&base, response.url(), response.headers());
            let is_denied = matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
            // ECR Public answers an expired token with 400.
            let may_have_expired =
                response.status() == StatusCode::BAD_REQUEST || (is_denied && offered.is_some());
            if let Some((grant, sent)) = token.filter(|_| may_have_expired) {
                drop(response);
                registry.tokens.forget(grant, sent).await;
                has_renewed = true;
                continue;
            }
            if !is_denied {
                if has_switched && let Some(grant) = grant {
                    challenges.learn(&self.repository, grant.challenge);
                }
                return Ok(response);
            }

            let refusal = self.refusal(response, call).await;
            let Some(offered) = offered else { return Err(refusal) };
            // Harbor offers Basic after any refused login, so only an answer to none is believed untried.
            if sent.is_none() {
                challenges.learn(&self.repository, offered.clone());
            }
            let is_usable =
                offered != Challenge::Basic || matches!(credential, Some(Credential::Basic { .. }));
            if has_switched || !is_usable || grant.is_none_or(|grant| grant.challenge == offered) {
                return Err(refusal);
            }
            grant = Some(self.grant(call, offered, credential));
            has_switched = true;
        }
    }

    fn grant(&self, call: &Call, challenge: Challenge, credential: Option<&Credential>) -> Grant {
        let actions = if self.purpose == Purpose::Destination { "pull,push" } else { "pull" };
        let own =
            call.scope.clone().unwrap_or_else(|| format!("repository:{}:{actions}", self.repository.path()));
        let other = call.reads.iter().map(|other| format!("repository:{}:pull", other.path()));
        Grant { challenge, credential: credential.cloned(), scopes: [own].into_iter().chain(other).collect() }
    }

    async fn sign(&self, call: &Call, grant: Option<&Grant>) -> Result<Request> {
        let base = self.registry.endpoint(self.patience).await?.base;
        let mut request = self.request(call, &base)?;
        if let Some(grant) = grant
            && request.url().origin() == base.origin()
            && let Some(header) = self.registry.tokens.header(&self.registry, grant, self.patience).await?
        {
            self.seen.is_logged_in.fetch_or(grant.is_for_token() && grant.credential.is_some(), Relaxed);
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        Ok(request)
    }

    /// The request for `call`, with no login.
    pub(super) fn request(&self, call: &Call, base: &Url) -> Result<Request> {
        let url = base.join(&format!("{}/", self.repository.path())).and_then(|url| url.join(&call.location));
        let mut url = url.map_err(|error| Error::invalid(format!("cannot {}: {error}", call.action)))?;
        // A registry behind a TLS proxy may name itself with `http`.
        if url.authority() == base.authority() {
            url.set_scheme(base.scheme()).ok();
        }
        let mut request = Request::new(call.method.clone(), url);
        *request.headers_mut() = call.headers.clone();
        *request.body_mut() = call.body.clone().map(Into::into);
        Ok(request)
    }
}
