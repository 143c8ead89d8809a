//! A HEAD that is sent beside a host's first ping, and does not wait for it.
//!
//! If the host turns out to need no login, the answer stands, and a round trip is saved.
//! If it needs one, the request has at least opened a connection for the signed one.

use std::{pin::pin, time::Duration};

use futures::future::maybe_done;
use reqwest::{Method, Response, Url};
use tokio::time::{Instant, timeout_at};

use super::{call::Call, session::Session, throttle::Ticket};
use crate::Result;

/// How long an answer that is of no use is waited for, so that its connection can be used again.
const LONGEST_WARM_UP: Duration = Duration::from_secs(1);

impl Session {
    /// The outcome of `call`, or `None` if it must still be sent in the usual way.
    pub(super) async fn send_beside_ping(&self, call: &Call) -> Option<Result<Response>> {
        let registry = &self.registry;
        // The first request gets the ping's own connection. A GET could count against a quota.
        if registry.take_first_request() || registry.has_been_pinged() || call.method != Method::HEAD {
            return None;
        }
        let base = registry.likely_base().ok()?;
        let warm_up_ends = Instant::now() + LONGEST_WARM_UP;
        let mut ping = pin!(registry.endpoint(self.patience));
        let mut early = pin!(maybe_done(self.send_unsigned(call, &base)));
        let pinged = tokio::select! {
            biased;
            pinged = &mut ping => pinged,
            () = &mut early => ping.await,
        };
        let endpoint = pinged.ok().filter(|endpoint| endpoint.base == base)?;
        // The host has answered since that failure, so it costs the call no try.
        if let Some(Err(_)) = early.as_mut().output_mut() {
            return None;
        }
        if endpoint.challenge.is_some() {
            timeout_at(warm_up_ends, early).await.ok();
            return None;
        }
        early.as_mut().await;
        match early.take_output()?.transpose()? {
            Ok((response, _)) if matches!(response.status().as_u16(), 401 | 403) => None,
            // Only an answer that stands sets the pace, since a login may have other limits.
            Ok((response, ticket)) => Some(Ok(registry.accept(response, ticket))),
            Err(error) => Some(Err(error)),
        }
    }

    /// Sends nothing if the ping has ended by the time that its turn comes.
    async fn send_unsigned(&self, call: &Call, base: &Url) -> Result<Option<(Response, Ticket)>> {
        let registry = &self.registry;
        let ticket = registry.throttle.admit(call.class, self.patience).await?;
        if registry.has_been_pinged() {
            return Ok(None);
        }
        let response =
            registry.follow(self.request(call, base)?, call.class.protocol(), registry.timeout()).await?;
        Ok(Some((response, ticket)))
    }
}
