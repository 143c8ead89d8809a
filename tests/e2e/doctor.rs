//! `doctor`. The chart's tests run it as the scheduler's own account.

use longshore_tests::{Fault, Image, Namespace, Scheduler, kubectl, longshore, reply};

use crate::{Registries, assert_has, row};

#[test]
fn doctor_names_each_fault_with_its_fix_and_says_what_needs_the_mirror() {
    let (_crds, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let doctor =
        |options: &str| longshore(&format!("doctor -n {} --to {} {options}", namespace.name, world.prefix()));
    namespace.deploy("CronJob", "job", &world.push("app:1", &Image::small()));
    let healthy = doctor("").json(0);
    ["cluster", "permissions", "crds", "mirror"]
        .iter()
        .for_each(|check| assert_eq!(row(&healthy, check)["result"], "ok", "{healthy:#}"));
    assert_has(&row(&healthy, "uninstall")["message"], "no workload depends");
    assert!(world.to.seen("PUT", "").is_empty());

    world.sync_in(&namespace, "").exits(0);
    world.to.rule(|seen| if seen.is("POST", "") { reply(403, &[], "") } else { Fault::None });
    kubectl("delete crd imagepins.longshore.io", "").exits(0);

    let report = doctor("").json(1);
    assert_has(&row(&report, "crds")["fix"], "longshore crds");
    assert_has(&row(&report, "mirror")["message"], "403");
    assert_has(&row(&report, "uninstall")["message"], &format!("CronJob {}/job", namespace.name));
    assert_has(&row(&doctor("--rewrite admission").json(1), "webhook")["fix"], "mirror.rewrite=admission");

    let mut config = kubectl("config view --raw -o json", "").exits(0).json();
    config["users"][0]["user"]["as"] = "nobody".into();
    let powerless = doctor("--kubeconfig config").file("config", &config.to_string()).exits(1).stdout;
    assert_has(powerless, &format!("this account may not list deployments.apps in {}", namespace.name));
}
