use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use longshore_cluster::crd::RunnerPool;
use longshore_tasks::pool::{Load, Presence};
use serde_json::{Value, from_value, json};

use super::{
    scale::{self, Backoff, Level},
    template::{self, Origin, REVISION},
    vars,
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn pool(spec: Value) -> RunnerPool {
    from_value(json!({"metadata": {"name": "p", "namespace": "ns", "uid": "u"}, "spec": spec})).unwrap()
}

fn pod(name: &str) -> Pod {
    let labels = json!({"metadata": {"labels": {REVISION: name.split('-').nth(1)}}});
    from_value(template::child(&pool(json!({})), ["v1", "Pod", name], labels)).unwrap()
}

fn names(pods: &[&Pod]) -> Vec<String> {
    pods.iter().map(|pod| pod.name_any()).collect()
}

#[test]
fn a_pool_grows_at_once_and_shrinks_after_its_delay() {
    let (pool, mut level) =
        (pool(json!({"minReplicas": 1, "maxReplicas": 3, "idleSeconds": 60})), Level::default());
    let steps = [(0, 0), (1, 5), (2, 99), (50, 9), (100, 0), (109, 5), (110, 5), (169, 0), (170, 0)];
    assert_eq!(
        steps.map(|(second, tasks)| level.adjust(&pool, tasks, 4, 0, at(second))),
        [1, 2, 3, 3, 3, 3, 2, 2, 1]
    );
    assert_eq!(Level::default().adjust(&pool, 0, 4, 3, at(0)), 3);
}

#[test]
fn a_lagging_cache_names_the_same_pods_again() {
    let (pool, first, load) = (pool(json!({})), pod("p-r-0"), Load::default());
    assert_eq!(scale::plan(&pool, &[], "r", 2, &load).create, ["p-r-0", "p-r-1"]);
    assert_eq!(scale::plan(&pool, &[&first], "r", 2, &load).create, ["p-r-1"]);
}

#[test]
fn old_pods_leave_and_then_those_that_never_connected_and_the_idle() {
    let pods = ["p-old-0", "p-r-0", "p-r-1", "p-r-2"].map(pod);
    let runners = [("p-old-0", 1), ("p-r-1", 0), ("p-r-2", 1)]
        .map(|(name, tasks)| (name.into(), Presence { tasks }))
        .into();
    let (pods, load) = (Vec::from_iter(&pods), Load { runners, ..Load::default() });
    let staying = |desired| names(&scale::plan(&pool(json!({})), &pods, "r", desired, &load).active);
    assert_eq!([staying(1), staying(2)], [vec!["p-r-2"], vec!["p-r-2", "p-r-1"]]);
    assert_eq!(scale::plan(&pool(json!({"mode": "Deployment"})), &pods, "r", 3, &load).leaving.len(), 4);
}

#[test]
fn deaths_double_the_pause_until_they_stop() {
    let mut backoff = Backoff::default();
    let pauses = [1000, 1000, 1001, 1003, 1007, 2000].map(|second| {
        backoff.fail(at(second));
        backoff.until.as_second() - second
    });
    assert_eq!(pauses, [1, 1, 2, 4, 8, 1]);
}

#[test]
fn the_template_keeps_what_it_says_but_a_literal_token() {
    let env = json!([{"name": "LONGSHORE_TOKEN", "value": "literal"}, {"name": "LONGSHORE_SCHEDULER", "value": "theirs"}]);
    let spec = json!({"serviceAccountName": "own", "containers": [{"name": "sidecar"}, {"name": "runner", "image": "own", "env": env}]});
    let filled = template::fill(&pool(json!({"podTemplate": {"spec": spec}})), &Origin::default()).unwrap();
    let (text, spec) = (filled.to_string(), &filled["spec"]);
    assert_eq!(
        [&spec["serviceAccountName"], &spec["containers"][0]["image"], &spec["containers"][1]["name"]],
        ["own", "own", "sidecar"]
    );
    assert_eq!(
        ["literal", "secretKeyRef", "\"LONGSHORE_SCHEDULER\""].map(|part| text.matches(part).count()),
        [0, 1, 1]
    );

    for spec in [
        json!({}),
        json!([]),
        json!({"containers": "a"}),
        json!({"containers": [1]}),
        json!({"containers": [{"image": "a", "env": {}}]}),
    ] {
        assert!(
            template::fill(&pool(json!({"podTemplate": {"spec": spec}})), &Origin::default()).is_err(),
            "{spec}"
        );
    }
}

#[test]
fn secrets_are_merged_deeply_and_in_order() {
    let mut merged = json!({"auths": {"a.io": {"username": "old", "password": "old"}}, "quotaReserve": 1, "timeout": "red"});
    for (key, value, var) in [
        (".dockerconfigjson", r#"{"auths": {"a.io": {"username": "new"}}}"#, None),
        ("password", "123\r\n", Some("auths/a.io")),
        ("b.io_5000", r#"{"auth": "eDp5"}"#, Some("auths")),
        ("concurrency", "2", None),
    ] {
        let data = [(key.into(), k8s_openapi::ByteString(value.into()))].into();
        vars::merge(&mut merged, vars::of_secret(&Secret { data: Some(data), ..Secret::default() }, var));
    }
    let (files, warnings) = vars::files(&merged, "");
    let file = |name| files.contents[name].parse::<Value>().unwrap();
    assert_eq!(
        file("config.json")["auths"],
        json!({"a.io": {"username": "new", "password": "123"}, "b.io:5000": {"auth": "eDp5"}})
    );
    assert_eq!(file("longshore.yaml"), json!({"concurrency": 2, "quota-reserve": 1}));
    assert!(matches!(&warnings[..], [only] if only.contains("timeout") && !only.contains("red")));
}
