//! `audit` and `status` say truthfully what is at risk, and the drill holds them to it.

use std::collections::BTreeSet;

use longshore_tests::{
    Fault, Image, Inbox, Longshore, Namespace, PASSWORD, Registration, Registry, Scheduler, eventually,
    fetch, free_port, kubectl, longshore, noise, pod_spec, reply,
};
use serde_json::{Value, json};

use crate::{Registries, admission::Hooked, assert_has, outage::alone, pulling, row};

fn audit(world: &Registries, namespace: &Namespace) -> Longshore {
    longshore(&format!("audit -n {} --to {}", namespace.name, world.prefix()))
}

fn names(list: &Value, test: impl Fn(&Value) -> bool) -> BTreeSet<String> {
    let rows = list.as_array().unwrap().iter().filter(|row| test(row));
    rows.map(|row| row["name"].as_str().unwrap().to_owned()).collect()
}

fn exposed<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["exposed"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("{name} is safe: {report:#}"))
}

/// One workload of each kind, and some that are spared. Each is named for what it is.
fn deploy_all(namespace: &Namespace, source: &str) -> Vec<String> {
    let kinds =
        ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "CronJob", "Job"];
    let mut all =
        Vec::from(kinds.map(|kind| Namespace::workload(kind, &kind.to_lowercase(), pulling(source))));
    let mut skipped = Namespace::workload("Deployment", "skipped", pulling(source));
    skipped["metadata"]["annotations"] = json!({"longshore.io/skip": "true"});
    all.extend([skipped, alone("StatefulSet", "lone", source), alone("Deployment", "recreated", source)]);
    all.iter().for_each(|workload| namespace.apply(workload));
    let apps: Vec<_> =
        all.iter().map(|workload| workload["metadata"]["name"].as_str().unwrap().to_owned()).collect();
    eventually("all have started", || ready(namespace).len() == apps.len() - 1);
    apps
}

fn ready(namespace: &Namespace) -> BTreeSet<String> {
    apps_with_pod(namespace, |pod| pod["status"]["containerStatuses"][0]["ready"] == true)
}

fn apps_with_pod(namespace: &Namespace, test: impl Fn(&Value) -> bool) -> BTreeSet<String> {
    let pods = namespace.get("pods -l app")["items"].take();
    let pods = pods
        .as_array()
        .unwrap()
        .iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null() && test(pod));
    pods.map(|pod| pod["metadata"]["labels"]["app"].as_str().unwrap().to_owned()).collect()
}

/// Switches the source off and deletes every pod. Exactly what `audit` promised must then run.
fn drill(world: &Registries, namespace: &Namespace, apps: &[String], at_risk: &[&str], rescued: &[&str]) {
    let set = |names: &[&str]| -> BTreeSet<_> { names.iter().map(ToString::to_string).collect() };
    let mut report = Value::Null;
    eventually("all that can be protected is", || {
        report = audit(world, namespace).json(1);
        names(&report["exposed"], |row| row["rescued"] == false) == set(at_risk)
            && names(&report["exposed"], |row| row["rescued"] == true) == set(rescued)
    });
    let promised = &names(&report["safe"], |_| true) | &set(rescued);
    assert_eq!(promised.len() + at_risk.len(), apps.len());

    world.from.rule(|_| reply(503, &[], ""));
    namespace.kubectl("delete pods --all");
    namespace.kubectl("create job now --from cronjob/cronjob");

    eventually("exactly what was promised runs", || {
        ready(namespace) == promised
            && apps_with_pod(namespace, |pod| pod["status"].to_string().contains("ImagePull")) == set(at_risk)
    });
    let after = audit(world, namespace).json(1);
    assert_eq!(names(&after["exposed"], |row| row["state"] == "down"), set(at_risk));
}

#[test]
fn the_drill_with_no_scheduler() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let apps = deploy_all(&namespace, &world.push("app:1", &Image::runnable("a")));
    assert_eq!(
        audit(&world, &namespace).json(1)["summary"],
        json!({"safe": 0, "atRisk": apps.len(), "down": 0})
    );
    world.sync_in(&namespace, "").exits(0);
    drill(&world, &namespace, &apps, &["job", "lone", "recreated", "skipped"], &[]);
    let status = longshore(&format!("status -n {} --to {}", namespace.name, world.prefix())).exits(0).stdout;
    assert_has(status.lines().next().unwrap(), "6 safe, 0 at risk, 4 down");
}

#[test]
fn the_drill_in_patch_mode() {
    needs_node!();
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let apps = deploy_all(&namespace, &world.push("app:1", &Image::runnable("a")));
    let probes = format!("127.0.0.1:{}", free_port());
    scheduler.start(&format!("-n {} --to {} --listen {probes}", namespace.name, world.prefix()));
    drill(&world, &namespace, &apps, &["skipped"], &["job", "lone", "recreated"]);
    eventually("the metric counts it", || {
        fetch(&format!("http://{probes}/metrics")).contains("workload_safety{state=\"down\"} 1")
    });
}

#[test]
fn the_drill_at_admission() {
    needs_node!();
    let mut hooked = Hooked::start("", None);
    let Hooked { world, namespace, .. } = &hooked;
    let apps = deploy_all(namespace, &world.push("app:1", &Image::runnable("a")));
    drill(world, namespace, &apps, &["skipped"], &[]);

    let elsewhere = Namespace::create();
    elsewhere.deploy("Pod", "bare", &format!("{}/app:1", world.from.host));
    assert_has(&exposed(&audit(world, &elsewhere).json(1), "bare")["nextStep"], "scheduler's selection");

    // A pin protects nothing that the API server does not put to the webhook.
    kubectl(&format!("delete mutatingwebhookconfiguration {}", namespace.name), "").exits(0);
    eventually("no pin counts", || audit(world, namespace).json(1)["summary"]["safe"] == 0);
    assert_eq!(hooked.scheduler.stop(), Some(0));
    let report = audit(&hooked.world, &hooked.namespace).json(1);
    assert_eq!(report["summary"]["safe"], 0);
    assert_has(&exposed(&report, "deployment")["reason"], "no scheduler is running");
}

#[test]
fn audit_asks_the_mirror_for_the_nodes_blobs_and_calls_nothing_safe_that_it_could_not_check() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let (ours, other) = (Image::runnable("a"), Image::oci("linux/s390x", &[noise(100)]));
    let [before, source] =
        [("app:0", Image::runnable("before")), ("app:1", Image::index(&[ours.clone(), other.clone()]))]
            .map(|(name, image)| world.push(name, &image));
    let mut done = pod_spec(&before);
    done["containers"][0]["command"] = json!(["/busybox", "true"]);
    namespace.apply(&Namespace::workload("Job", "done", done));
    for image in [&before, &source] {
        let mut idle = Namespace::workload("Deployment", "idle", pod_spec(image));
        idle["spec"]["replicas"] = 0.into();
        namespace.apply(&idle);
        namespace.kubectl("rollout status deployment/idle");
    }
    namespace.kubectl("wait --for condition=Complete job/done --timeout 180s");
    assert_has(&exposed(&audit(&world, &namespace).json(1), "idle")["reason"], "is not in the mirror");
    world.sync_in(&namespace, "").exits(0);

    let report = audit(&world, &namespace).json(0);
    assert_eq!(names(&report["safe"], |_| true), ["idle".to_owned()].into());
    assert_has(&report["warnings"], &format!("a rollback to {before}"));

    other.blobs.keys().for_each(|blob| world.mirror.lose(blob));
    audit(&world, &namespace).exits(0);
    world.to.rule(|seen| if seen.path.contains("/blobs/") { reply(403, &[], "") } else { Fault::None });
    assert_has(&exposed(&audit(&world, &namespace).json(1), "idle")["reason"], "could not be asked");
    world.to.rule(|_| Fault::None);
    world.mirror.lose(ours.blobs.keys().next().unwrap());
    assert_has(&exposed(&audit(&world, &namespace).json(1), "idle")["nextStep"], "--recheck");
}

#[test]
fn a_patched_workload_is_at_risk_for_its_injected_sidecar() {
    needs_node!();
    let (world, namespace) = (Registries::start(), Namespace::create());
    let [source, sidecar] = ["app:1", "proxy:1"].map(|name| world.push(name, &Image::runnable(name)));
    let _injector = Registration::injector(&namespace, &sidecar);
    namespace.deploy("Deployment", "web", &source);
    namespace.kubectl("rollout status deployment/web");
    world.sync_in(&namespace, "").exits(0);

    let report = audit(&world, &namespace).json(1);

    assert_eq!(exposed(&report, "web")["images"], json!([sidecar]));
}

#[test]
fn a_wrong_password_is_reported_once_and_all_is_copied_as_soon_as_it_is_corrected() {
    let (mut scheduler, world, mirror, namespace, inbox) =
        (Scheduler::reserve(), Registries::start(), Registry::private(), Namespace::create(), Inbox::start());
    let (folder, probes) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let log_in = |password: &str| {
        let config = json!({"auths": {&mirror.host: {"username": "team", "password": password}}});
        std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    };
    log_in("wrong");
    let sources = ["a", "b", "c"].map(|name| world.push(&format!("{name}:1"), &Image::small()));
    sources
        .iter()
        .enumerate()
        .for_each(|(place, source)| namespace.deploy("CronJob", &format!("job{place}"), source));
    let flags =
        format!("--ca-file {} --listen {probes} --notify-url {}", mirror.ca_file().display(), inbox.url);
    scheduler.start_with(&format!("-n {} --to {} {flags}", namespace.name, mirror.prefix()), |run| {
        run.env("DOCKER_CONFIG", folder.path().to_str().unwrap())
    });

    let mut status = String::new();
    eventually("status says so", || {
        status = longshore(&format!("status -n {}", namespace.name)).exits(0).stdout;
        status.contains("3 images and 3 workloads wait")
    });
    assert_eq!(status.matches("401").count(), 1, "{status}");
    assert_has(fetch(&format!("http://{probes}/metrics")), "longshore_mirror_up 0");

    log_in(PASSWORD);

    sources.iter().for_each(|source| drop(scheduler.reaches(source, "Mirrored")));
    eventually("both are told of", || inbox.events() == ["LoginRejected", "LoginAccepted"]);
}

#[test]
fn retry_does_not_wait_for_the_slow_retry_and_a_last_copy_is_notified() {
    let (mut scheduler, world, namespace, image, inbox) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::small(), Inbox::start());
    let (source, name) = (format!("{}/app:1", world.from.host), &namespace.name);
    namespace.deploy("CronJob", "job", &source);
    let options = format!("-n {name} --instance {name} --to {} --notify-url {}", world.prefix(), inbox.url);
    scheduler.start(&options);
    scheduler.reaches(&source, "Failed");

    world.push("app:1", &image);
    longshore(&format!("retry --instance {name}")).exits(0);
    eventually("it is moved", || namespace.image("cronjob/job") == world.pinned(&source, &image));

    assert_eq!(scheduler.stop(), Some(0));
    world.source.lose(&image.digest);
    scheduler.start(&format!("{options} --refresh 2s"));
    eventually("the loss is told of", || inbox.events() == ["LastCopy"]);
    assert_has(
        &row(&longshore(&format!("status -n {name}")).json(0), &source)["message"],
        "deleted upstream; using the mirror's copy",
    );
    world.push("app:1", &image);
    eventually("its return is told of", || inbox.events() == ["LastCopy", "LastCopyEnded"]);
}

#[test]
fn unskip_clears_the_marks_of_revert_and_no_others() {
    let (world, namespace, image) = (Registries::start(), Namespace::create(), Image::small());
    let (source, name) = (world.push("app:1", &image), &namespace.name);
    ["reverted", "spared"].into_iter().for_each(|job| namespace.deploy("CronJob", job, &source));
    namespace.kubectl("annotate cronjob/spared longshore.io/skip=true");
    world.sync_in(&namespace, "").exits(0);
    longshore(&format!("revert -n {name}")).exits(0);

    longshore(&format!("unskip -n {name} --dry-run")).exits(0);
    let report = longshore(&format!("unskip -n {name}")).json(0);

    assert_eq!(["reverted", "spared"].map(|job| row(&report, job)["result"].clone()), ["cleared", "left"]);
    world.sync_in(&namespace, "").exits(0);
    assert_eq!(
        ["reverted", "spared"].map(|job| namespace.image(&format!("cronjob/{job}"))),
        [world.pinned(&source, &image), source]
    );
}
