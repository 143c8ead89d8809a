//! How hard one host is pressed: concurrency, pauses after a 429, and its pull quota.

use std::{sync::Arc, sync::Mutex};

use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{StatusCode, header::HeaderMap};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ClientOptions;
use crate::{Error, Host, Result, slots::lock};

/// A longer pause is handed back to the caller, so that it does not tie up a worker.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(24);
/// How long a quota reading is believed, and so how soon a spent quota is looked at again.
const QUOTA_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

/// A small request is all waiting, so more of them fit.
const SMALL_PER_TRANSFER: usize = 4;

/// Lanes are separate so that a download never waits for a permit that its own upload needs.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Small,
    Download,
    Upload,
}

pub(super) struct Throttle {
    host: Host,
    reserve: u32,
    lanes: [Arc<Semaphore>; 3],
    limits: Mutex<Limits>,
}

#[derive(Default)]
struct Limits {
    paused_until: Timestamp,
    /// Refusals since the last success.
    refusals: u32,
    quota: Option<(u32, Timestamp)>,
}

impl Throttle {
    pub(super) fn new(host: Host, options: &ClientOptions) -> Self {
        let lanes = [SMALL_PER_TRANSFER, 1, 1]
            .map(|share| Arc::new(Semaphore::new(share * usize::from(options.connections.get()))));
        Self { host, reserve: options.quota_reserve, lanes, limits: Mutex::default() }
    }

    pub(super) async fn enter(&self, lane: Lane) -> Option<OwnedSemaphorePermit> {
        // The semaphores are never closed.
        self.lanes[lane as usize].clone().acquire_owned().await.ok()
    }

    pub(super) fn try_enter(&self, lane: Lane) -> Option<OwnedSemaphorePermit> {
        self.lanes[lane as usize].clone().try_acquire_owned().ok()
    }

    /// Sits out a short pause, and fails with `RateLimited` on a long one.
    pub(super) async fn wait(&self) -> Result<()> {
        loop {
            let left = lock(&self.limits).paused_until.duration_since(Timestamp::now());
            match left.try_into() {
                Err(_) => return Ok(()),
                Ok(_) if left > LONGEST_WAIT => return Err(self.paused()),
                Ok(left) => tokio::time::sleep(left).await,
            }
        }
    }

    pub(super) fn paused(&self) -> Error {
        let until = lock(&self.limits).paused_until;
        let message = format!("{} is rate-limiting requests; wait, or log in for a higher limit", self.host);
        Error::rate_limited(&self.host, until, message)
    }

    pub(super) fn pause(&self, until: Timestamp) {
        let mut limits = lock(&self.limits);
        limits.paused_until = limits.paused_until.max(until.min(Timestamp::now() + LONGEST_PAUSE));
    }

    /// Accounts for one manifest GET, or refuses it if only the reserve is left.
    pub(super) fn spend(&self) -> Result<()> {
        lock(&self.limits).spend(self.reserve, Timestamp::now()).map_err(|until| {
            let (host, reserve) = (&self.host, self.reserve);
            let message = format!(
                "the last {reserve} pulls that {host} allows are kept for the nodes; wait, log in, or lower --quota-reserve"
            );
            Error::rate_limited(&self.host, until, message)
        })
    }

    pub(super) fn quota(&self) -> Option<u32> {
        lock(&self.limits)
            .quota
            .filter(|(_, until)| Timestamp::now() < *until)
            .map(|(remaining, _)| remaining)
    }

    pub(super) fn observe(&self, status: StatusCode, headers: &HeaderMap) {
        lock(&self.limits).observe(status, headers, Timestamp::now());
    }
}

impl Limits {
    fn observe(&mut self, status: StatusCode, headers: &HeaderMap, now: Timestamp) {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        // Docker Hub writes `76;w=21600`.
        if let Some(remaining) =
            header("ratelimit-remaining").and_then(|v| v.split(';').next()?.trim().parse().ok())
        {
            // Replies to requests already counted here still carry older, higher numbers.
            let believed = self.quota.filter(|(known, until)| now < *until && *known < remaining);
            self.quota = believed.or(Some((remaining, now + QUOTA_LIFETIME)));
        }
        if status == StatusCode::TOO_MANY_REQUESTS {
            // Requests that were in flight together are one refusal, not many.
            self.refusals += u32::from(now >= self.paused_until);
            let guess = SignedDuration::from_secs(1 << self.refusals.min(8));
            let pause = header("retry-after").and_then(|value| retry_after(value, now)).unwrap_or(guess);
            self.paused_until =
                self.paused_until.max(now + pause.clamp(SignedDuration::from_secs(1), LONGEST_PAUSE));
        } else if status.is_success() && now >= self.paused_until + LONGEST_WAIT {
            self.refusals = 0;
        }
    }

    fn spend(&mut self, reserve: u32, now: Timestamp) -> Result<(), Timestamp> {
        match &mut self.quota {
            Some((_, until)) if *until <= now => self.quota = None,
            Some((remaining, until)) if *remaining <= reserve => return Err(*until),
            Some((remaining, _)) => *remaining -= 1,
            None => {}
        }
        Ok(())
    }
}

fn retry_after(value: &str, now: Timestamp) -> Option<SignedDuration> {
    let date = || Some(DateTimeParser::new().parse_timestamp(value).ok()?.duration_since(now));
    value.trim().parse().ok().map(SignedDuration::from_secs).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn observe(limits: &mut Limits, status: u16, name: &'static str, value: &str) {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        limits.observe(status.try_into().unwrap(), &headers, NOW);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        for (value, seconds) in [
            ("90", 90),
            ("Thu, 01 Jan 1970 00:02:00 GMT", 120),
            ("0", 1),
            ("soon", 2),
            ("9223372036854775807", 86_400),
        ] {
            let mut limits = Limits::default();
            observe(&mut limits, 429, "retry-after", value);
            assert_eq!(limits.paused_until.as_second(), seconds, "{value}");
        }
    }

    #[test]
    fn the_reserve_holds_against_requests_in_flight_and_late_replies() {
        let mut limits = Limits::default();
        observe(&mut limits, 200, "ratelimit-remaining", "12;w=21600");
        assert_eq!([limits.spend(10, NOW), limits.spend(10, NOW)], [Ok(()), Ok(())]);
        observe(&mut limits, 200, "ratelimit-remaining", "11;w=21600");
        assert_eq!(limits.spend(10, NOW), Err(NOW + QUOTA_LIFETIME));
        assert_eq!(limits.spend(10, NOW + QUOTA_LIFETIME), Ok(()));
    }
}
