//! `sync` moving real workloads.

use longshore_tests::{
    ControlPlane, Fault, Image, Namespace, Registry, eventually, kubectl, longshore, noise, pod_spec, reply,
    tool,
};
use serde_json::{Value, json};

use crate::{Registries, assert_has, row};

fn generations(namespace: &Namespace) -> String {
    namespace
        .kubectl("get deployments,statefulsets,daemonsets,rc,cronjobs -o jsonpath={..metadata.generation}")
}

#[test]
fn every_kind_runs_from_the_mirror_with_the_source_off_and_a_second_sync_does_nothing() {
    needs_node!();
    let (mut world, namespace) = (Registries::start(), Namespace::create());
    let kinds =
        [("deployment", "Deployment", 1), ("statefulset", "StatefulSet", 2), ("daemonset", "DaemonSet", 1)];
    let kinds = [
        &kinds[..],
        &[("replicaset", "ReplicaSet", 1), ("rc", "ReplicationController", 1), ("cronjob", "CronJob", 0)],
    ]
    .concat();
    let init = world.push("init:1", &Image::runnable("init"));
    let mut apps = Vec::new();
    for (app, kind, pods) in kinds {
        let image = Image::runnable(app);
        let source = world.push(&format!("{app}:1"), &image);
        let mut pod = pod_spec(&source);
        pod["containers"][0]["imagePullPolicy"] = "Always".into();
        pod["initContainers"] = json!([{"name": "init", "image": init, "command": ["/busybox", "true"], "imagePullPolicy": "Always"}]);
        namespace.apply(&Namespace::workload(kind, app, pod));
        apps.push((app, pods, world.pinned(&source, &image), source));
    }
    apps.iter().for_each(|(app, pods, _, source)| namespace.runs(app, *pods, source));
    namespace.kubectl("rollout status deployment,statefulset,daemonset");

    let report = world.sync_in(&namespace, "").json(0);
    apps.iter().for_each(|(app, ..)| assert_eq!(row(&report, app)["result"], "moved"));

    let before = generations(&namespace);
    world.to.forget();
    let again = world.sync_in(&namespace, "").json(0);
    assert_eq!(again["summary"], json!({"copied": 0, "present": 7, "skipped": 0, "failed": 0, "bytes": 0}));
    assert_eq!(
        (generations(&namespace), world.to.seen("POST", "").len(), world.to.seen("PUT", "").len()),
        (before, 0, 0)
    );

    world.source.switch_off();
    namespace.kubectl("delete pods --all");
    namespace.kubectl("create job now --from cronjob/cronjob");
    for (app, pods, pinned, _) in &apps {
        namespace.runs(app, *pods.max(&1), pinned);
        assert_eq!(namespace.marker(app), *app);
    }
}

#[test]
fn a_move_is_one_write_to_the_image_and_our_annotation() {
    let (world, namespace, image) = (Registries::start(), Namespace::create(), Image::runnable("a"));
    let source = world.push("app:1", &image);
    namespace.deploy("Deployment", "web", &source);
    namespace.kubectl("wait deployment/web --for jsonpath={.status.observedGeneration}=1");
    let mut expected = namespace.get("deployment/web")["spec"].clone();

    let plan = world.sync_in(&namespace, "--dry-run").json(0);
    assert_eq!(
        (&row(&plan, "web")["result"], &row(&plan, "web")["restarts"]),
        (&json!("planned"), &json!(true))
    );
    world.sync_in(&namespace, "--no-patch").exits(0);
    assert_eq!(generations(&namespace), "1");
    world.sync_in(&namespace, "").exits(0);

    let moved = namespace.get("deployment/web");
    expected["template"]["spec"]["containers"][0]["image"] = world.pinned(&source, &image).into();
    assert_eq!((&moved["spec"], &moved["metadata"]["generation"]), (&expected, &json!(2)));
    let record: Value =
        moved["metadata"]["annotations"]["longshore.io/original-images"].as_str().unwrap().parse().unwrap();
    assert_eq!(record["images"]["app"]["original"], source);
}

#[test]
fn a_tag_that_moved_upstream_does_not_change_what_runs() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let (old, lost, new) =
        (Image::index(&[Image::runnable("old")]), Image::runnable("lost"), Image::runnable("new"));
    let (kept, gone) = (world.push("kept:1", &old), world.push("gone:1", &lost));
    for (app, source) in [("kept", &kept), ("gone", &gone)] {
        namespace.deploy("Deployment", app, source);
        namespace.runs(app, 1, source);
        world.push(&format!("{app}:1"), &new);
    }
    world.source.lose(&lost.digest);

    let report = world.sync_in(&namespace, "").json(1);

    namespace.runs("kept", 1, &world.pinned(&kept, &old));
    assert_eq!(namespace.marker("kept"), "old");
    assert_eq!(tool(&format!("crane digest {}", world.mirror.name_for(&kept))), new.digest);
    assert_eq!(
        (&row(&report, "gone")["code"], namespace.image("deployment/gone")),
        (&json!("DigestGone"), gone)
    );
}

#[test]
fn an_empty_cluster_starts_from_a_full_mirror_with_the_source_off() {
    needs_node!();
    let (mut world, namespace, image) = (Registries::start(), Namespace::create(), Image::runnable("a"));
    let source = world.push("app:1", &image);
    world.sync(&source).exits(0);
    world.source.switch_off();
    let apps =
        [("Deployment", 1), ("StatefulSet", 2), ("DaemonSet", 1), ("ReplicaSet", 1), ("Job", 1), ("Pod", 1)];
    apps.iter().for_each(|(kind, _)| namespace.deploy(kind, &kind.to_lowercase(), &source));
    apps.iter().for_each(|(kind, _)| namespace.fails_to_pull(&kind.to_lowercase()));

    world.sync_in(&namespace, "").exits(0);

    apps.iter()
        .for_each(|(kind, pods)| namespace.runs(&kind.to_lowercase(), *pods, &world.pinned(&source, &image)));
}

#[test]
fn a_failed_pull_from_the_mirror_undoes_the_first_move_and_halts_the_rest() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let source = world.push("app:1", &Image::runnable("a"));
    for (kind, app, pods) in
        [("StatefulSet", "first", 2), ("DaemonSet", "second", 1), ("CronJob", "third", 0)]
    {
        namespace.deploy(kind, app, &source);
        namespace.runs(app, pods, &source);
    }
    world.to.rule(|seen| {
        if seen.header("user-agent").starts_with("containerd") { reply(403, &[], "") } else { Fault::None }
    });

    let report = world.sync_in(&namespace, "").json(1);

    assert_eq!(report["halted"]["name"], "first");
    assert_has(&report["halted"]["reason"], "403");
    namespace.runs("first", 2, &source);
    assert_eq!(namespace.kubectl("get daemonsets,cronjobs -o jsonpath={..metadata.generation}"), "1 1");
    assert_has(
        longshore(&format!("status -n {} --to {}", namespace.name, world.prefix())).exits(0).stdout,
        "Moves are halted",
    );

    world.to.rule(|_| Fault::None);
    assert_eq!(row(&world.sync_in(&namespace, "").json(0), "first")["result"], "moved");
    assert!(namespace.get("statefulset/first")["metadata"]["annotations"]["longshore.io/halted"].is_null());
}

#[test]
fn stuck_rollouts_fill_the_limit_and_halt_the_rest() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let source = world.push("app:1", &Image::runnable("a"));
    for app in ["a", "b", "c"] {
        namespace.deploy("Deployment", app, &source);
    }
    namespace.kubectl("rollout status deployment");
    namespace.kubectl("create quota full --hard pods=3");
    eventually("the quota counts", || namespace.get("quota/full")["status"]["used"]["pods"] == "3");

    let report = world.sync_in(&namespace, "--max-rollouts 2 --rollout-timeout 1s").json(1);

    assert_eq!(["a", "b", "c"].map(|app| row(&report, app)["code"].clone()), ["Stuck", "Stuck", "Halted"]);
    assert_eq!(namespace.image("deployment/c"), source);
}

#[test]
fn a_changed_mirror_is_filled_from_the_old_one_when_the_source_is_off() {
    let (mut world, namespace, next, image) =
        (Registries::start(), Namespace::create(), Registry::start(), Image::small());
    let source = world.push("app:1", &image);
    namespace.deploy("CronJob", "job", &source);
    world.sync_in(&namespace, "").exits(0);
    world.source.switch_off();

    longshore(&format!("sync -n {} --to {}", namespace.name, next.prefix())).exits(0);

    let moved = namespace.image("cronjob/job");
    assert_eq!(moved, format!("{}@{}", next.name_for(&source), image.digest));
    tool(&format!("crane manifest {moved}"));
    assert_eq!(
        row(&longshore(&format!("scan -n {}", namespace.name)).json(0), &moved)["usedBy"][0]["original"],
        source
    );
}

#[test]
fn a_narrowed_copy_is_used_only_if_it_covers_the_nodes() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let source = world
        .push("app:1", &Image::index(&[Image::runnable("here"), Image::oci("linux/s390x", &[noise(100)])]));
    namespace.deploy("Deployment", "web", &source);
    namespace.runs("web", 1, &source);

    assert_eq!(
        row(&world.sync_in(&namespace, "--platform linux/s390x").json(1), "web")["code"],
        "PlatformMissing"
    );

    world.sync_in(&namespace, &format!("--platform {}", longshore_tests::PLATFORM)).exits(0);
    let moved = namespace.image("deployment/web");
    assert!(!tool(&format!("crane manifest {moved}")).contains("s390x"));
    namespace.runs("web", 1, &moved);
}

#[test]
fn a_server_side_apply_still_works_after_a_move() {
    let (world, namespace) = (Registries::start(), Namespace::create());
    let [first, second] = ["app:1", "app:2"].map(|name| world.push(name, &Image::runnable("a")));
    let apply = |image| {
        let web = Namespace::workload("Deployment", "web", pod_spec(image)).to_string();
        kubectl(&format!("-n {} apply --server-side -f -", namespace.name), &web).exits(0);
    };
    apply(&first);
    assert_eq!(row(&world.sync_in(&namespace, "").json(0), "web")["result"], "moved");

    apply(&second);

    assert_eq!(namespace.image("deployment/web"), second);
}

#[test]
fn a_paused_workload_is_said_to_still_need_the_source() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let source = world.push("app:1", &Image::runnable("a"));
    namespace.deploy("Deployment", "web", &source);
    namespace.runs("web", 1, &source);
    namespace.kubectl("rollout pause deployment/web");

    assert_has(
        world.sync_in(&namespace, "").exits(0).stdout,
        "no restart; 1 of its pods will use the source",
    );
}

#[test]
fn a_cluster_with_no_nodes_is_not_said_to_have_rolled_anything_out() {
    let (world, cluster) = (Registries::start(), ControlPlane::start("SANDBOX_BARE", "1"));
    let web = Namespace::workload("Deployment", "web", pod_spec(&world.push("app:1", &Image::small())));
    cluster.kubectl("create namespace shop", "").exits(0);
    cluster.kubectl("create -n shop serviceaccount default", "").exits(0);
    cluster.kubectl("apply -n shop -f -", &web.to_string()).exits(0);

    let sync = world.sync("-n shop").env("KUBECONFIG", cluster.file("kubeconfig").to_str().unwrap());

    assert_has(&sync.exits(0).stdout, "patched, but there is no node to run it");
}
