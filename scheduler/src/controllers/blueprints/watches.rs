//! One watch for each kind that a Blueprint names, begun and ended as Blueprints come and go.

use std::collections::{BTreeMap, BTreeSet};

use futures::{
    StreamExt,
    stream::{AbortHandle, BoxStream, SelectAll, abortable},
};
use kube::api::{ApiResource, DynamicObject};
use longshore_cluster::{
    api::{Cluster, ErrorKind, KindEvent},
    crd::Watched,
};

use super::Cache;
use crate::daemon::METRICS;

/// The reason and the message of a Blueprint that cannot begin.
pub(super) type Wait = (&'static str, String);

pub(super) struct Watch {
    pub objects: Cache<DynamicObject>,
    /// `None` until discovery has answered.
    pub kind: Option<Result<ApiResource, Wait>>,
    stop: AbortHandle,
}

#[derive(Default)]
pub(super) struct Watches {
    pub all: BTreeMap<Watched, Watch>,
    events: SelectAll<BoxStream<'static, (Watched, Vec<KindEvent>)>>,
}

impl Watches {
    pub(super) fn want(&mut self, cluster: &Cluster, allowed: &[String], wanted: &BTreeSet<&Watched>) {
        for (kind, watch) in self.all.extract_if(.., |kind, _| !wanted.contains(kind)) {
            watch.stop.abort();
            METRICS.watching(&kind, None);
        }
        for kind in wanted {
            self.all.entry((*kind).clone()).or_insert_with_key(|kind| {
                let ((events, stop), tag) =
                    (abortable(cluster.watch_kind(kind).ready_chunks(1024)), kind.clone());
                if let Some(refusal) = refusal(kind, allowed) {
                    return Watch { objects: Cache::new(1), kind: Some(Err(refusal)), stop };
                }
                self.events.push(events.map(move |events| (tag.clone(), events)).boxed());
                Watch { objects: Cache::new(1), kind: None, stop }
            });
        }
    }

    /// Takes in the next news. `None` if there is no watch.
    pub(super) async fn next(&mut self) -> Option<()> {
        let (kind, events) = self.events.next().await?;
        let Some(watch) = self.all.get_mut(&kind) else { return Some(()) };
        for event in events {
            match event {
                KindEvent::Objects(event) => watch.objects.take((None, *event)),
                KindEvent::Found(resource) => {
                    (watch.kind, watch.objects) = (Some(Ok(resource)), Cache::new(1));
                    METRICS.watching(&kind, Some(jiff::Timestamp::now()));
                }
                KindEvent::Unavailable(error) => {
                    watch.kind = match error.kind {
                        ErrorKind::NotFound => Some(Err(("WaitingForCRD", error.to_string()))),
                        ErrorKind::Forbidden => Some(Err((
                            "Forbidden",
                            format!("{error}; add it to the chart's blueprints.kinds"),
                        ))),
                        _ => None,
                    };
                    METRICS.watching(&kind, None);
                }
            }
        }
        Some(())
    }
}

/// The scheduler may list some kinds for other ends, so its rights alone are no limit.
fn refusal(kind: &Watched, allowed: &[String]) -> Option<Wait> {
    let name = format!("{}.{}", kind.plural, kind.group);
    if kind.group == "longshore.io" {
        return Some((
            "Refused",
            "the scheduler does not manage its own kinds; name another resource".into(),
        ));
    }
    let is_allowed = allowed.is_empty() || allowed.contains(&name);
    (!is_allowed).then(|| {
        (
            "Forbidden",
            format!("{name} is not allowed; add it to --blueprint-kind, or the chart's blueprints.kinds"),
        )
    })
}
