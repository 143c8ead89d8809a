//! Which pool takes a task. Pure.

use std::collections::BTreeMap;

use longshore_cluster::crd::{Claims, TaskKind};
use longshore_oci::storage::Location;
use longshore_tasks::Work;
use wildmatch::WildMatch;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Routes(pub BTreeMap<String, Route>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Route {
    pub claims: Claims,
    /// The most copies that may be sent to it and not have ended.
    pub limit: usize,
    /// Of its pods. What failed on earlier ones is worth another try.
    pub revision: String,
}

impl Routes {
    pub(crate) fn has(&self, pool: &str) -> bool {
        self.0.contains_key(pool)
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// A pool that names the source's host comes first. One that takes any host is passed over for
    /// work that `needs_secrets`, which runners cannot read.
    pub(crate) fn claim(&self, work: &Work, needs_secrets: bool) -> Option<&str> {
        let kind = match work {
            Work::Replicate(_) => TaskKind::Replicate,
            Work::Export(export) if matches!(export.to, Location::Folder(_)) => return None,
            Work::Export(_) => TaskKind::Export,
        };
        let host = work.source().map(|(source, _)| source.repository().host().to_string());
        let is_named = |pattern: &String| {
            host.as_ref().is_some_and(|host| WildMatch::new_case_insensitive(pattern.trim()).matches(host))
        };
        let takes = |claims: &Claims| claims.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind));
        let by_host = self.first(|claims| takes(claims) && claims.hosts.iter().any(is_named));
        by_host.or_else(|| self.first(|claims| takes(claims) && claims.hosts.is_empty() && !needs_secrets))
    }

    /// A folder is on one pool's volume, so an export to one goes whole, and only to a pool that asks.
    pub(crate) fn for_folders(&self) -> Option<&str> {
        self.first(|claims| {
            claims.hosts.is_empty() && claims.kinds.iter().flatten().any(|kind| *kind == TaskKind::Export)
        })
    }

    fn first(&self, wanted: impl Fn(&Claims) -> bool) -> Option<&str> {
        self.0.iter().find(|(_, route)| wanted(&route.claims)).map(|(pool, _)| pool.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_named_host_beats_any_host_and_a_folder_needs_a_pool_that_asks() {
        let route = |(pool, claims): (&str, Value)| {
            (pool.into(), Route { claims: from_value(claims).unwrap(), ..Route::default() })
        };
        let pools = [
            ("a/none", json!({"kinds": []})),
            ("b/any", json!({})),
            ("c/corp", json!({"hosts": ["*.corp"], "kinds": ["replicate"]})),
        ];
        let mut routes = Routes(pools.map(route).into());
        let copy = |source| {
            from_value(json!({"kind": "replicate", "source": source, "to": "m.io", "signatures": true}))
                .unwrap()
        };
        let export = |to| {
            from_value(
                json!({"kind": "export", "to": to, "owner": {"kind": "command"}, "step": {"kind": "claim"}}),
            )
            .unwrap()
        };
        for (work, needs_secrets, pool) in [
            (copy("git.corp/a"), true, Some("c/corp")),
            (copy("git.corp.example.com/a"), false, Some("b/any")),
            (copy("nginx"), true, None),
            (export("s3://b/x"), false, Some("b/any")),
            (export("/x"), false, None),
        ] {
            assert_eq!(routes.claim(&work, needs_secrets), pool, "{work}");
        }
        assert_eq!(routes.for_folders(), None);
        routes.0.extend([route(("d/disk", json!({"kinds": ["export"]})))]);
        assert_eq!(routes.for_folders(), Some("d/disk"));
    }
}
