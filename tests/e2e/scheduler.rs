//! `run`, and `status` beside it.

use longshore_tests::{Fault, Image, Namespace, Scheduler, eventually, kubectl, longshore, pod_spec, reply};
use serde_json::json;

use crate::{Registries, assert_has, row};

fn options(world: &Registries, namespace: &Namespace) -> String {
    format!("-n {} --to {}", namespace.name, world.prefix())
}

#[test]
fn run_moves_new_workloads_and_keeps_one_record_for_each_image_in_use() {
    let (mut scheduler, world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::runnable("a"));
    let source = world.push("team/web:1.0", &image);
    scheduler.start(&format!("{} --record-grace 1s", options(&world, &namespace)));

    namespace.deploy("Deployment", "web", &source);
    namespace.deploy("CronJob", "job", &source);

    let pinned = world.pinned(&source, &image);
    eventually("both are moved", || {
        namespace.image("deployment/web") == pinned && namespace.image("cronjob/job") == pinned
    });
    let record = scheduler.reaches(&source, "Mirrored");
    let size: usize = image.blobs.values().map(|blob| blob.len()).sum();
    assert_eq!(
        (scheduler.records().len(), &record["status"]["digest"], &record["status"]["size"]),
        (1, &json!(image.digest), &json!(size))
    );
    let name = record["metadata"]["name"].as_str().unwrap();
    assert!(name.starts_with("web-1-0-"), "{name}");
    assert_has(kubectl("get mimg", "").stdout, "Mirrored");
    assert_has(
        kubectl(&format!("patch mimg {name} --type merge -p {}", json!({"spec": {"source": "x"}})), "")
            .stderr,
        "cannot be changed",
    );
    eventually("the move has its Event", || {
        namespace.kubectl("events --for deployment/web").contains("Moved")
    });
    let status = longshore(&format!("status -n {}", namespace.name)).json(0);
    assert_eq!([&row(&status, &source)["state"], &row(&status, "job")["result"]], ["Mirrored", "unchanged"]);

    namespace.kubectl("delete deployment/web cronjob/job");
    eventually("the record goes", || scheduler.records().is_empty());
    longshore_tests::tool(&format!("crane manifest {pinned}"));
    assert_eq!(scheduler.stop(), Some(0));
}

#[test]
fn run_killed_mid_copy_finishes_after_a_restart() {
    let (mut scheduler, world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::small());
    let source = world.push("app:1", &image);
    namespace.deploy("CronJob", "job", &source);
    world.from.rule(|seen| if seen.is("GET", "/blobs/") { Fault::Stall(100) } else { Fault::None });
    scheduler.start(&options(&world, &namespace));
    eventually("the copy is under way", || !world.from.seen("GET", "/blobs/").is_empty());
    scheduler.kill();
    scheduler.reaches(&source, "Copying");
    assert_eq!(namespace.image("cronjob/job"), source);

    world.from.rule(|_| Fault::None);
    scheduler.start(&options(&world, &namespace));

    assert_eq!(scheduler.reaches(&source, "Mirrored")["status"]["task"]["attempt"], 1);
    eventually("it is moved", || namespace.image("cronjob/job") == world.pinned(&source, &image));
}

#[test]
fn an_image_fails_after_its_attempts_and_recovers_on_a_slow_retry() {
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let [broken, fine] = ["broken:1", "fine:1"].map(|name| world.push(name, &Image::small()));
    namespace.deploy("CronJob", "broken", &broken);
    namespace.deploy("CronJob", "fine", &fine);
    world.from.rule(|seen| if seen.is("GET", "/broken/blobs/") { reply(503, &[], "") } else { Fault::None });

    scheduler
        .start(&format!("{} --attempts 2 --retry-interval 5s --rewrite off", options(&world, &namespace)));

    let status = &scheduler.reaches(&broken, "Failed")["status"];
    assert_eq!((&status["task"]["attempt"], &status["conditions"][1]["type"]), (&json!(2), &json!("Failed")));
    assert_has(&status["conditions"][1]["message"], "503");
    scheduler.reaches(&fine, "Mirrored");
    world.from.rule(|_| Fault::None);
    assert_eq!(scheduler.reaches(&broken, "Mirrored")["status"]["conditions"].as_array().unwrap().len(), 1);
    assert_eq!(namespace.image("cronjob/fine"), fine);
}

#[test]
fn run_adopts_a_full_mirror_without_queueing_and_follows_a_changed_mirror() {
    let (mut scheduler, mut world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::runnable("a"));
    let source = world.push("app:1", &image);
    world.sync(&source).exits(0);
    world.source.switch_off();
    scheduler.start(&options(&world, &namespace));

    namespace.deploy("Deployment", "web", &source);

    assert!(scheduler.reaches(&source, "Adopted")["status"]["task"].is_null());
    let pinned = world.pinned(&source, &image);
    eventually("it is moved", || namespace.image("deployment/web") == pinned);
    if longshore_tests::has_node() {
        namespace.runs("web", 1, &pinned);
    }

    scheduler.start(&format!("{}2", options(&world, &namespace)));
    eventually("it is moved on", || namespace.image("deployment/web") == pinned.replacen("/m/", "/m2/", 1));
}

#[test]
fn a_rollout_restart_delivers_the_newest_push_only_under_pull_policy_always() {
    needs_node!();
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let (old, new) = (Image::runnable("old"), Image::runnable("new"));
    let source = world.push("app:1", &old);
    for (app, policy) in [("always", "Always"), ("cached", "IfNotPresent")] {
        let mut pod = pod_spec(&source);
        pod["containers"][0]["imagePullPolicy"] = policy.into();
        namespace.apply(&Namespace::workload("Deployment", app, pod));
    }
    scheduler.start(&options(&world, &namespace));
    ["always", "cached"].into_iter().for_each(|app| namespace.runs(app, 1, &world.pinned(&source, &old)));
    world.push("app:1", &new);
    scheduler.start(&options(&world, &namespace));

    namespace.kubectl("rollout restart deployment/cached");
    namespace.kubectl("rollout status deployment/cached");
    assert_eq!(namespace.image("deployment/always"), world.pinned(&source, &old));
    namespace.kubectl("rollout restart deployment/always");

    namespace.runs("always", 1, &world.pinned(&source, &new));
    assert_eq!([namespace.marker("always"), namespace.marker("cached")], ["new", "old"]);

    namespace.kubectl("rollout status deployment/always");
    namespace.kubectl("rollout undo deployment/always");
    namespace.runs("always", 1, &world.pinned(&source, &old));
    assert_eq!(row(&world.sync_in(&namespace, "--dry-run").json(0), "always")["result"], "unchanged");
}

#[test]
fn a_halt_outlives_the_scheduler_until_its_mark_is_removed() {
    needs_node!();
    let (mut scheduler, world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::runnable("a"));
    let source = world.push("app:1", &image);
    ["a", "b"].into_iter().for_each(|app| namespace.deploy("Deployment", app, &source));
    namespace.kubectl("rollout status deployment");
    world.to.rule(|seen| {
        if seen.header("user-agent").starts_with("containerd") { reply(403, &[], "") } else { Fault::None }
    });
    scheduler.start(&options(&world, &namespace));
    eventually("the first move is undone", || scheduler.log().contains("all moves are halted"));
    namespace.runs("a", 1, &source);

    world.to.rule(|_| Fault::None);
    scheduler.start(&options(&world, &namespace));
    eventually("it says what holds it", || {
        scheduler.log().contains("nothing moves until longshore.io/halted is removed")
    });
    assert_eq!(namespace.get("deployment/b")["metadata"]["generation"], 1);
    let report = longshore(&format!("doctor {}", options(&world, &namespace))).json(0);
    assert_has(&row(&report, "moves")["fix"], "deployment/a longshore.io/halted-");

    namespace.kubectl("annotate deployment/a longshore.io/halted-");
    ["a", "b"].into_iter().for_each(|app| namespace.runs(app, 1, &world.pinned(&source, &image)));
}

#[test]
fn a_cronjob_whose_first_run_finds_the_mirror_down_falls_back_and_halts_nothing() {
    needs_node!();
    let (mut scheduler, mut world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::runnable("a"));
    let source = world.push("app:1", &image);
    namespace.deploy("CronJob", "job", &source);
    scheduler.start(&format!("{} --fallback-after 1s", options(&world, &namespace)));
    eventually("it is moved", || namespace.image("cronjob/job") == world.pinned(&source, &image));

    world.mirror.switch_off();
    namespace.kubectl("create job now --from cronjob/job");

    let fallen = format!("{source}@{}", image.digest);
    namespace.runs("job", 1, &fallen);
    eventually("its template follows", || namespace.image("cronjob/job") == fallen);
    assert!(!scheduler.log().contains("halted"));
}
