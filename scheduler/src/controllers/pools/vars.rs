//! A pool's `vars` and `varSecrets`, as the files that its runners read. Pure.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use longshore_tasks::pool::MAX_TASKS;
use serde_json::{Map, Value, json};

use super::template::FOLDER;
use crate::cli::Runner;

const TASKS_PER_RUNNER: usize = 4;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Files {
    /// By name.
    pub contents: BTreeMap<&'static str, String>,
    /// The tasks that one runner holds at once.
    pub concurrency: usize,
}

/// Maps are merged key by key, and anything else is replaced.
pub(super) fn merge(into: &mut Value, over: Value) {
    match (into, over) {
        (Value::Object(into), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
        }
        (into, over) => *into = over,
    }
}

/// Its keys, under `var`. A value that is a JSON map or list is one here too, and a pull secret
/// gives its `auths`.
pub(super) fn of_secret(secret: &Secret, var: Option<&str>) -> Value {
    let mut vars = json!({});
    for (key, bytes) in secret.data.iter().flatten() {
        let text = longshore_oci::text::read(key, bytes.0.as_slice()).unwrap_or_default();
        let parsed =
            serde_json::from_str::<Value>(&text).ok().filter(|value| value.is_object() || value.is_array());
        let addition = match (key.as_str(), parsed) {
            (".dockerconfigjson", Some(config)) => json!({"auths": config["auths"]}),
            (".dockercfg", Some(auths)) => json!({"auths": auths}),
            (_, parsed) => json!({key: parsed.unwrap_or_else(|| text.trim_end_matches('\n').into())}),
        };
        merge(&mut vars, addition);
    }
    var.unwrap_or_default()
        .rsplit('/')
        .filter(|level| !level.is_empty())
        .fold(vars, |inner, level| json!({level: inner}))
}

/// Also returns a warning for each key that would stop a runner. `authorities` are the scheduler's own.
pub(super) fn files(vars: &Value, authorities: &str) -> (Files, Vec<String>) {
    let (mut flags, mut warnings, mut trusted) = (Map::new(), Vec::new(), vec![authorities]);
    for (key, value) in vars.as_object().into_iter().flatten() {
        let flag = key
            .chars()
            .flat_map(|c| c.is_ascii_uppercase().then_some('-').into_iter().chain([c.to_ascii_lowercase()]));
        match flag.collect::<String>() {
            name if name == "auths" && value.as_object().is_some_and(|logins| logins.values().all(Value::is_object)) => {}
            name if (name == "ca" || name == "ca.crt") && !certificates(value).is_empty() => trusted.extend(certificates(value)),
            name if Runner::takes(&name, value) => drop(flags.insert(name, value.clone())),
            _ => warnings.push(format!("{key:?} is left out; give logins by host in auths, PEM in ca, or a flag of `longshore runner` with a value that it takes")),
        }
    }
    let given = flags.get("concurrency").and_then(|value| value.to_string().trim_matches('"').parse().ok());
    let concurrency = given.unwrap_or(TASKS_PER_RUNNER).clamp(1, MAX_TASKS);
    flags.insert("concurrency".into(), concurrency.into());
    let trusted = trusted.join("\n");
    if !trusted.trim().is_empty() {
        let others = flags.remove("ca-file");
        flags.insert("ca-file".into(), json!([format!("{FOLDER}/ca.crt"), others]));
    }
    // A Secret's key cannot have a colon, so a port may follow an underscore.
    let host = |key: &String| match key.rsplit_once('_') {
        Some((name, port)) if port.parse::<u16>().is_ok() => format!("{name}:{port}"),
        _ => key.clone(),
    };
    let auths: Map<_, _> = vars["auths"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, login)| login.is_object())
        .map(|(key, login)| (host(key), login.clone()))
        .collect();
    let contents = [
        ("longshore.yaml", json!(flags).to_string()),
        ("config.json", json!({"auths": auths}).to_string()),
        ("ca.crt", trusted),
    ];
    (Files { contents: contents.into(), concurrency }, warnings)
}

/// At any depth, and never a private key that a TLS Secret has beside them.
fn certificates(value: &Value) -> Vec<&str> {
    match value {
        Value::String(pem) if pem.contains("BEGIN CERTIFICATE") && !pem.contains("PRIVATE KEY") => vec![pem],
        Value::Array(items) => items.iter().flat_map(certificates).collect(),
        Value::Object(fields) => fields.values().flat_map(certificates).collect(),
        _ => Vec::new(),
    }
}
