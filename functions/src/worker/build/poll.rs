//! What to do about a build, given how it looks. Pure.

use std::time::Duration;

use jiff::SignedDuration;
use longshore_aws::codebuild::Build;

/// The project's queued timeout, and an hour to spare.
const LONGEST_QUEUE: SignedDuration = SignedDuration::from_hours(9);
/// A build that has just started may not be found at once.
const MAX_MISSES: u32 = 3;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Start,
    Wait,
    /// Fetch its result. With how it ended.
    Collect(String),
    GiveUp(&'static str),
}

/// The deadline of the polling loop, which Lambda has been told not to break.
pub(super) fn patience(build_timeout: SignedDuration) -> SignedDuration {
    LONGEST_QUEUE + build_timeout
}

pub(super) fn next(
    build: Option<Build>,
    misses: u32,
    age: SignedDuration,
    build_timeout: SignedDuration,
) -> Next {
    let overdue = age > patience(build_timeout);
    match build {
        Some(Build::Ended(how)) => Next::Collect(how),
        Some(Build::NotFound) if misses >= MAX_MISSES => Next::GiveUp("CodeBuild has lost the build"),
        None if overdue => {
            Next::GiveUp("CodeBuild never had room for the build; raise the account's concurrency quota")
        }
        Some(_) if overdue => Next::GiveUp("the build outlived both of its timeouts, and was stopped"),
        None => Next::Start,
        Some(_) => Next::Wait,
    }
}

/// A tenth of the time so far, so that a long wait costs few invocations.
pub(super) fn delay(age: SignedDuration) -> Duration {
    (age.unsigned_abs() / 10).clamp(Duration::from_secs(10), Duration::from_secs(120))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_ends_by_itself_but_never_discards_a_result() {
        let after =
            |build, hours| next(build, 0, SignedDuration::from_hours(hours), SignedDuration::from_hours(2));
        assert_eq!([after(None, 11), after(Some(Build::InProgress), 11)], [Next::Start, Next::Wait]);
        assert!(matches!(
            [after(None, 12), after(Some(Build::InProgress), 12)],
            [Next::GiveUp(_), Next::GiveUp(_)]
        ));
        assert_eq!(after(Some(Build::Ended("well".into())), 12), Next::Collect("well".into()));
    }
}
