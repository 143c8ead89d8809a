//! The real binary against real registries, a real API server and a real kubelet.
#![cfg(test)]

/// Ends a test that needs running pods, in a sandbox that was started without root.
macro_rules! needs_node {
    () => {
        if !longshore_tests::has_node() {
            use std::io::Write;
            let test = std::thread::current();
            return writeln!(std::io::stderr(), "NOT RUN, for it needs root: {}", test.name().unwrap())
                .unwrap();
        }
    };
}

mod admission;
mod alerts;
mod audit;
mod auth;
mod aws;
mod blueprints;
mod chart;
mod cli;
mod confirmation;
mod conformance;
mod connections;
mod copy;
mod discovery;
mod doctor;
mod exports;
mod faults;
mod follow;
mod gitea;
mod guards;
mod interference;
mod kubeconfig;
mod layers;
mod limits;
mod moves;
mod outage;
mod pacing;
mod platforms;
mod policies;
mod pools;
mod promotion;
mod prune;
mod restraint;
mod revert;
mod scheduler;
mod setups;
mod signatures;

use longshore_tests::{Image, Longshore, Namespace, Registry, Relay, longshore, pod_spec};
use serde_json::{Value, json};

/// A source and a mirror, each also reachable through a relay.
struct Registries {
    source: Registry,
    mirror: Registry,
    from: Relay,
    to: Relay,
}

impl Registries {
    fn start() -> Self {
        Self::of(Registry::start(), Registry::start())
    }

    /// For a scheduler that runs in a pod.
    fn on_node() -> Self {
        Self::of(Registry::on_node(false), Registry::on_node(false))
    }

    fn of(source: Registry, mirror: Registry) -> Self {
        Self { from: Relay::to(&source), to: Relay::to(&mirror), source, mirror }
    }

    /// Returns the image's name by way of the relay.
    fn push(&self, name: &str, image: &Image) -> String {
        self.source.push(name, image);
        format!("{}/{name}", self.from.host)
    }

    fn prefix(&self) -> String {
        format!("{}/m", self.to.host)
    }

    fn sync(&self, options: &str) -> Longshore {
        longshore(&format!("sync --to {} {options}", self.prefix()))
    }

    fn sync_in(&self, namespace: &Namespace, options: &str) -> Longshore {
        self.sync(&format!("-n {} {options}", namespace.name))
    }

    /// What a workload should be given for `source`.
    fn pinned(&self, source: &str, image: &Image) -> String {
        format!(
            "{}@{}",
            self.mirror.name_for(source).replacen(&self.mirror.host, &self.to.host, 1),
            image.digest
        )
    }
}

/// A pod that pulls each time that it starts, and so shows whether a registry serves.
fn pulling(image: &str) -> Value {
    let mut pod = pod_spec(image);
    pod["containers"][0]["imagePullPolicy"] = "Always".into();
    pod
}

/// Two replicas, where it has any, that are ready only if their image does not crash.
fn follower(kind: &str, name: &str, mut pod: Value, cycle: Option<&str>) -> Value {
    let probe = json!({"command": ["/busybox", "grep", "-qv", "crash", "/marker"]});
    pod["containers"][0]["startupProbe"] =
        json!({"exec": probe, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1000});
    let mut workload = Namespace::workload(kind, name, pod);
    workload["metadata"]["annotations"] = json!({"longshore.io/follow-tag": "1s"});
    cycle
        .into_iter()
        .for_each(|cycle| workload["metadata"]["annotations"]["longshore.io/cycle"] = cycle.into());
    if kind == "Deployment" {
        workload["spec"]["replicas"] = 2.into();
    }
    workload
}

/// A report's entry for the image or workload of that name.
#[track_caller]
fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut rows =
        ["images", "workloads", "checks"].into_iter().filter_map(|part| report[part].as_array()).flatten();
    rows.find(|row| row["image"] == name || row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {}", text.to_string());
}
