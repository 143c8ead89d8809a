//! What must be true of a cluster before a workload is patched: its policies and its pull secrets.

use longshore_tests::{Image, Namespace, Registration, longshore, pod_spec};
use serde_json::json;

use crate::{Registries, assert_has, row};

#[test]
fn a_workload_whose_pods_a_policy_would_deny_is_not_moved() {
    let (world, namespace, image) = (Registries::start(), Namespace::create(), Image::small());
    let source = world.push("app:1", &image);
    let mut pod = pod_spec(&source);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let mut set = Namespace::workload("StatefulSet", "db", pod);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    (set["spec"]["replicas"], set["spec"]["volumeClaimTemplates"]) =
        (0.into(), json!([{"metadata": {"name": "data"}, "spec": claim}]));
    namespace.apply(&set);
    namespace.deploy("CronJob", "job", &source);
    let _denial = Registration::denial(&namespace, &world.prefix());

    for options in ["--dry-run", ""] {
        let report = world.sync_in(&namespace, options).json(1);
        assert_eq!([&row(&report, "db")["code"], &row(&report, "job")["code"]], ["Denied", "Denied"]);
        assert_has(&row(&report, "db")["reason"], "not an approved registry");
    }

    assert_eq!(namespace.image("statefulset/db"), source);
    world.sync_in(&namespace, "--no-trial").exits(0);
    assert_eq!(namespace.image("statefulset/db"), world.pinned(&source, &image));
}

#[test]
fn the_mirrors_pull_secret_comes_with_the_move_and_goes_with_the_revert() {
    let (world, namespace) = (Registries::start(), Namespace::create());
    let source = world.push("app:1", &Image::small());
    let mut own = pod_spec(&source);
    own["imagePullSecrets"] = json!([{"name": "own"}]);
    namespace.apply(&Namespace::workload("CronJob", "own", own));
    namespace.deploy("CronJob", "plain", &source);
    namespace.kubectl(r#"patch serviceaccount default -p {"imagePullSecrets":[{"name":"inherited"}]}"#);
    let secrets = || {
        ["own", "plain"].map(|name| {
            namespace.kubectl(&format!("get cronjob {name} -o jsonpath={{..imagePullSecrets[*].name}}"))
        })
    };
    assert_has(
        &row(&world.sync_in(&namespace, "--pull-secret mirror").json(1), "own")["reason"],
        "create Secret",
    );
    namespace.kubectl("create secret generic mirror");

    world.sync_in(&namespace, "--pull-secret mirror").exits(0);
    assert_eq!(secrets(), ["own mirror", "mirror inherited"]);

    longshore(&format!("revert -n {}", namespace.name)).exits(0);
    assert_eq!(secrets(), ["own", ""]);
}

#[test]
fn only_allowed_registries_are_mirrored() {
    let (world, namespace) = (Registries::start(), Namespace::create());
    let (allowed, other) =
        (world.push("app:1", &Image::small()), world.source.push("app:2", &Image::small()));
    namespace.deploy("CronJob", "allowed", &allowed);
    namespace.deploy("CronJob", "other", &other);

    let report = world.sync_in(&namespace, &format!("--allow-registry {}", world.from.host)).json(0);

    assert_eq!(
        (&row(&report, "allowed")["result"], &report["summary"]["copied"]),
        (&json!("moved"), &json!(1))
    );
    assert_eq!(namespace.image("cronjob/other"), other);
}
