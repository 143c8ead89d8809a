//! Exports that the `export` function and CodeBuild write.

use longshore_tests::{
    Image, Namespace, PLATFORM, Scheduler,
    aws::{self, Stack, assert_all_allowed, builds_of, calls},
    longshore, noise,
};
use serde_json::{Value, json};

use super::{AUTO, BUILT};
use crate::{
    Registries, assert_has,
    exports::{ends, export},
};

fn in_stack(stack: &Stack, namespace: &Namespace, image: &str) -> Value {
    let (bucket, path) = stack.output("Exports").trim_start_matches("s3://").split_once('/').unwrap();
    let storage = json!({"target": "S3", "s3": {"bucket": bucket, "useRole": true}});
    json!({"basePath": format!("{path}/{}", namespace.name), "storage": storage, "additionalImages": [image]})
}

#[test]
fn the_function_writes_copies_and_deletes_exports_and_hands_over_to_codebuild() {
    needs_node!();
    let flags = [&*AUTO, &*BUILT].map(|stack| stack.flags("exports"));
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let source = world.push("large:1", &Image::oci(PLATFORM, &[noise(11 << 20)]));
    let mut start = |flags: &str| {
        let options = format!("-n {} {flags} --tenant-exports s3://elsewhere", namespace.name);
        let allotted = [&*AUTO, &*BUILT]
            .map(|stack| format!(" --tenant-exports {}/{{namespace}}", stack.output("Exports")));
        scheduler.start_with(&(options + &allotted.concat()), |run| run.as_role("scheduler"));
    };
    let make = |name, spec| {
        namespace.apply(&export(name, spec));
        ends(&namespace, name, "COMPLETED")["location"].as_str().unwrap().to_owned()
    };
    let verify = |location: &str, code| longshore(&format!("verify {location}")).as_role("admin").exits(code);
    start(&flags[0]);

    let first = make("backup-1", in_stack(&AUTO, &namespace, &source));
    world.from.forget();
    let second = make("backup-10", in_stack(&AUTO, &namespace, &source));

    assert_eq!(world.from.seen("GET", "/v2/large/blobs/").len(), 0);
    assert!(calls("s3:PutObject", &namespace.name).iter().all(|call| call.role == "export"));
    assert!(!calls("s3:PutObject", "backup-10").iter().all(|call| call.input["copySource"].is_null()));
    namespace.kubectl("delete cie backup-1 --timeout 120s");
    verify(&first, 2);
    verify(&second, 0);
    assert!(
        !aws::cli(&format!("s3 ls --recursive {}/", AUTO.output("Exports")))
            .contains(&format!("{}/backup-1/", namespace.name))
    );

    namespace.apply(&export(
        "astray",
        json!({"basePath": "/", "storage": {"target": "S3", "s3": {"bucket": "elsewhere"}}}),
    ));
    assert_has(&ends(&namespace, "astray", "FAILED")["conditions"], "this stack exports only under");

    start(&flags[1]);
    verify(&make("built", in_stack(&BUILT, &namespace, &source)), 0);
    assert_eq!(builds_of(&source).len(), 1);
    assert_all_allowed();
}
