//! Exports, and the ways back from them.

mod command;
mod fixtures;
mod resources;
mod serve;

use longshore_tests::{Longshore, Namespace, Running, eventually};
use serde_json::{Value, json};

pub(crate) fn export(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "longshore.io/v1alpha1", "kind": "ClusterImageExport", "metadata": {"name": name}, "spec": spec})
}

/// Waits for an export to finish, and returns its status.
#[track_caller]
pub(crate) fn ends(namespace: &Namespace, name: &str, progress: &str) -> Value {
    let status = || namespace.get(&format!("cie {name}"))["status"].take();
    eventually(&format!("{name} has finished"), || status()["completedAt"].is_string());
    assert_eq!(status()["progress"], progress, "{:#}", status());
    status()
}

/// Starts `serve` on a free port, and returns its `HOST:PORT`.
fn serving(serve: Longshore) -> (Running, String) {
    let running = serve.env("LONGSHORE_LISTEN", "127.0.0.1:0").spawn();
    eventually("it serves", || running.log().contains("serving"));
    let host = running.log().rsplit_once("://").unwrap().1.lines().next().unwrap().into();
    (running, host)
}
