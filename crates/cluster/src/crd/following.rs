//! What an `ImagePin` keeps about a workload that follows its tags.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use longshore_oci::{Digest, Reference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workload::{Strategy, marks::Entry};

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Following {
    /// By container.
    pub tags: BTreeMap<String, Seen>,
    /// The one in progress, or else the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycle: Option<Cycle>,
    /// Pushes that failed, and are not tried again. The newest is first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Digest>,
    /// The newest is first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Happening>,
}

/// What a registry last said of a tag.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub image: Reference,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub available: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// When it first said so. A check that finds the same is not written.
    pub since: Timestamp,
}

/// The delivery of one push.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cycle {
    pub phase: Phase,
    /// When that phase began.
    pub at: Timestamp,
    /// When the newest pod had been made then, by the API server's clock.
    pub newest_pod: Timestamp,
    pub strategy: Strategy,
    /// How many pods were ready before, and so must be afterwards.
    pub ready: i64,
    /// The fingerprint of the template before.
    pub template: String,
    /// A hash of it without its images, unless the cycle itself changes that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    /// How often this push has been begun on that template.
    pub tries: u32,
    /// By container.
    pub images: BTreeMap<String, Swap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub(crate) enum Phase {
    Rolling,
    RollingBack,
    Ended,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub(crate) struct Swap {
    pub place: Place,
    /// What the tag names at its source.
    pub digest: Digest,
    pub to: Entry,
    /// What a rollback returns to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub back: Option<Entry>,
    /// What the stale pods said that they ran.
    pub stale: BTreeSet<Digest>,
}

/// What decides the digest of a new pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub(crate) enum Place {
    /// The workload's image field.
    Spec,
    /// The pin, through the webhook.
    Pin,
    /// The registry, as the pod pulls.
    Tag,
}

/// How a cycle ended.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Happening {
    pub at: Timestamp,
    pub result: Ending,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub enum Ending {
    Cycled,
    RolledBack,
    CycleFailed,
}
