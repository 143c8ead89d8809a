//! When a scheduler holds back: outside a window, while paused, against GitOps, and without its Lease.

use std::fs;

use longshore_tests::{Image, Namespace, Scheduler, eventually, helm, kubectl, longshore, pod_spec};
use serde_json::json;
use tempfile::TempDir;

use crate::{Registries, assert_has, row};

fn options(world: &Registries, namespace: &Namespace) -> String {
    format!("-n {name} --instance {name} --to {}", world.prefix(), name = namespace.name)
}

#[test]
fn nothing_restarts_outside_a_window_and_nothing_changes_while_paused() {
    let (mut scheduler, world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::runnable("a"));
    let (source, name) = (world.push("app:1", &image), &namespace.name);
    let status = || longshore(&format!("status -n {name}")).json(0);
    let is_held = |by: &str| {
        eventually("the move is ready, and held", || {
            let status = status();
            !status["scheduler"][by].is_null()
                && status["scheduler"][by] != false
                && status["workloads"][0]["result"] == "planned"
        });
    };
    namespace.deploy("Deployment", "web", &source);
    scheduler.start_with(&options(&world, &namespace), |run| {
        run.env("LONGSHORE_WINDOW", "0 0 29 2 * 1s Asia/Tokyo")
    });
    is_held("nextWindow");
    assert_eq!(scheduler.stop(), Some(0));

    kubectl(&format!("create configmap {name} --from-literal paused=true"), "").exits(0);
    scheduler.start_with(&options(&world, &namespace), |run| run.env("LONGSHORE_WINDOW", "* * * * * 2m"));
    is_held("paused");
    assert_has(
        &row(&longshore(&format!("doctor -n {name} --to {}", world.prefix())).json(0), "scheduler")["fix"],
        "patch configmap",
    );
    assert_eq!(namespace.image("deployment/web"), source);

    kubectl(&format!("patch configmap {name} -p {}", json!({"data": {"paused": null}})), "").exits(0);
    eventually("it is moved", || namespace.image("deployment/web") == world.pinned(&source, &image));
}

#[test]
fn helm_upgrades_a_patched_release_and_is_given_way_to_the_second_time() {
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let (chart, images) = (TempDir::new().unwrap(), [Image::runnable("1"), Image::runnable("2")]);
    let [first, second] = [0, 1].map(|release| world.push(&format!("app:{release}"), &images[release]));
    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    let manifest = Namespace::workload("Deployment", "web", pod_spec("{{ .Values.image }}"));
    fs::write(chart.path().join("templates/web.json"), manifest.to_string()).unwrap();
    let upgrade = |image: &str| {
        helm(
            &format!(
                "upgrade --install web {} -n {} --set image={image}",
                chart.path().display(),
                namespace.name
            ),
            "",
        )
        .exits(0);
    };
    let moves_to = |pinned: String| {
        eventually("it is moved", || namespace.image("deployment/web") == pinned);
        eventually("the fields are Helm's again", || {
            !namespace
                .kubectl("get deployment/web --show-managed-fields -o jsonpath={..manager}")
                .contains("longshore")
        });
    };
    scheduler.start(&options(&world, &namespace));

    for _ in 0..2 {
        upgrade(&first);
        moves_to(world.pinned(&first, &images[0]));
    }
    upgrade(&first);

    assert_has(namespace.event("web", "Contested"), "--rewrite admission");
    assert_eq!(namespace.image("deployment/web"), first);
    upgrade(&second);
    moves_to(world.pinned(&second, &images[1]));
}

#[test]
fn a_leader_that_loses_its_lease_stops_acting_until_it_has_it_again() {
    let (mut scheduler, world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::small());
    let source = world.push("app:1", &image);
    let give = |holder: &str| {
        kubectl(
            &format!("patch lease {} -p {}", namespace.name, json!({"spec": {"holderIdentity": holder}})),
            "",
        )
        .exits(0);
    };
    // A namespace that has been deleted must not stop it either.
    scheduler.start(&format!("{} -n deleted", options(&world, &namespace)));

    give("rival");
    eventually("it stands by", || scheduler.log().contains("standing by, as rival leads"));
    namespace.deploy("CronJob", "job", &source);

    // The rival never renews, so its Lease runs out.
    eventually("it is moved", || namespace.image("cronjob/job") == world.pinned(&source, &image));
    let log = scheduler.log();
    let idle = &log[log.find("stopped acting").unwrap()..log.rfind("mirroring to").unwrap()];
    assert!(!idle.contains(&source), "{log}");
    assert_eq!(
        kubectl(&format!("get lease {} -o jsonpath={{.spec.leaseTransitions}}", namespace.name), "").stdout,
        "1"
    );
}
