use longshore_oci::text::{causes, printable};

use super::TIMEOUT;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub(super) message: String,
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
    pub(super) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref()) }
    }

    /// `action` finishes the sentence "cannot …".
    pub(super) fn of(action: &str, error: &kube::Error) -> Self {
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
        let advice = match status.code {
            401 => "; log in to the cluster again",
            // Admission policies answer 403 too.
            403 if status.message.contains(" in API group ") => "; grant that permission",
            _ => "",
        };
        Self::new(kind, format!("cannot {action}: {}{advice}", status.message))
    }

    /// Names the server if it could not be reached, since it may not be the one that was meant.
    pub(super) fn at(self, server: &str) -> Self {
        match self.kind {
            ErrorKind::Unavailable => Self::new(self.kind, format!("{server}: {}", self.message)),
            _ => self,
        }
    }

    pub(super) fn silent(action: &str) -> Self {
        Self::new(
            ErrorKind::Unavailable,
            format!("cannot {action}: the cluster did not answer for {TIMEOUT:?}; check it with kubectl"),
        )
    }
}
