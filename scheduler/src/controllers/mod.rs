//! The scheduler's controllers. `workloads` says which images are needed and which tags are
//! followed. `images` gets them into the mirror and `tags` watches them, and each says what it
//! found. `workloads` then moves and cycles what it can. `exports` makes backups, and `pools` keeps runners.

mod beat;
mod cache;
pub(crate) mod exports;
pub(crate) mod images;
pub(crate) mod pools;
mod post;
pub(crate) mod tags;
pub(crate) mod workloads;

use std::collections::BTreeMap;

use longshore_cluster::plan::{Need, Watch};
use longshore_oci::Reference;
pub(crate) use post::Post;

pub(crate) type Needs = BTreeMap<Reference, Need>;
pub(crate) type Watches = BTreeMap<Reference, Watch>;
