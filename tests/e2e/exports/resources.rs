//! `ClusterImageExport`.

use std::fs;

use longshore_tests::{
    Fault, Image, Minio, Namespace, PASSWORD, Registry, Release, Scheduler, eventually, kubectl, longshore,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ends, export};
use crate::{Registries, assert_has};

/// Of an export's ClusterImages, by name.
fn images(namespace: &Namespace, export: &str) -> Value {
    let all = namespace.get(&format!("cimg -l longshore.io/export={export}"))["items"].take();
    all.as_array()
        .unwrap()
        .iter()
        .map(|image| (image["spec"]["fullName"].as_str().unwrap(), image.clone()))
        .collect()
}

fn patch(namespace: &Namespace, name: &str, spec: Value) {
    namespace.kubectl(&format!("patch cie {name} --type merge -p {}", json!({"spec": spec})));
}

#[test]
fn an_export_outlives_its_scheduler_and_one_bad_image_and_deletes_only_its_own() {
    let (world, minio, namespace) = (Registries::start(), Minio::start(), Namespace::create());
    let [web, held, skipped, late] =
        ["web:1", "web-held:1", "web-debug:1", "web-late:1"].map(|name| world.push(name, &Image::small()));
    let missing = format!("{}/missing:1", world.from.host);
    [("a", &web), ("b", &held), ("c", &skipped)]
        .iter()
        .for_each(|(name, image)| namespace.deploy("CronJob", name, image));
    namespace.apply(&minio.secret());
    let mut spec = json!({"name": "Nightly", "basePath": "/images", "storage": minio.storage(), "includes": ["WEB"], "excludes": ["debug"],
        "additionalImages": [missing, "not an image"], "maxConcurrentJobs": 1, "jobAnnotations": {"team": "platform"}});
    world.from.rule(|seen| if seen.is("GET", "/web-held/blobs/") { Fault::Stall(1) } else { Fault::None });
    let (mut scheduler, options) = (Scheduler::reserve(), format!("-n {} --timeout 10m", namespace.name));
    scheduler.start(&options);

    namespace.apply(&export("backup-1", spec.clone()));
    eventually("an image is stuck", || !world.from.seen("GET", "/web-held/blobs/").is_empty());
    assert_eq!(images(&namespace, "backup-1").to_string().matches("RUNNING").count(), 1);
    namespace.deploy("CronJob", "d", &late);
    scheduler.kill();
    world.from.rule(|_| Fault::None);
    scheduler.start(&options);

    let status = ends(&namespace, "backup-1", "FAILED");
    assert_eq!([&status["totalImages"], &status["completedImages"], &status["failedImages"]], [3, 3, 1]);
    assert_has(namespace.event("backup-1", "Warning"), "not an image");
    let all = images(&namespace, "backup-1");
    assert_has(&all[&missing]["status"]["error"], "no such image");
    assert_eq!(
        [&all[&web]["status"]["progress"], &all[&web]["metadata"]["annotations"]["team"]],
        ["COMPLETED", "platform"]
    );
    let verify =
        |name: &str| minio.longshore(&format!("verify s3://backups/images/{name}")).json(0)["images"].take();
    assert_eq!(verify("backup-1"), 2);

    spec["additionalImages"] = json!([skipped]);
    namespace.apply(&export("backup-10", spec.clone()));
    namespace.kubectl("wait cie backup-10 --for condition=Complete --timeout 120s");
    assert_eq!(images(&namespace, "backup-10")[&web]["status"]["progress"], "PRESENT");
    namespace.kubectl("delete cie backup-1 --timeout 120s");
    assert_eq!((minio.keys("images/backup-1/"), verify("backup-10")), (vec![], json!(4)));

    // One of the same name is another export, and may neither change nor delete the first.
    patch(&namespace, "backup-10", json!({"deletionPolicy": "Retain"}));
    namespace.kubectl("delete cie backup-10 --timeout 120s");
    namespace.apply(&export("backup-10", spec.clone()));
    assert_has(&ends(&namespace, "backup-10", "FAILED")["conditions"], "belongs to ClusterImageExport");
    namespace.kubectl("delete cie backup-10 --timeout 120s");
    assert_eq!(verify("backup-10"), 4);

    spec["includes"] = json!(["nothing"]);
    spec["additionalImages"].take();
    namespace.apply(&export("empty", spec));
    assert_eq!(ends(&namespace, "empty", "COMPLETED")["totalImages"], 0);
    drop(minio);
    namespace.kubectl("delete cie empty --wait=false");
    assert_has(namespace.event("empty", "CleanUpFailed"), "set deletionPolicy to Retain");
    patch(&namespace, "empty", json!({"deletionPolicy": "Retain"}));
    namespace.kubectl("wait cie empty --for delete --timeout 120s");
}

#[test]
fn a_tenant_sees_only_its_namespace_and_borrows_nothing() {
    let (world, private, minio, folder) =
        (Registries::start(), Registry::private(), Minio::start(), TempDir::new().unwrap());
    let ([ours, theirs], at) = ([(); 2].map(|()| Namespace::create()), folder.path().display());
    ours.deploy("CronJob", "a", &world.push("ours:1", &Image::small()));
    theirs.deploy("CronJob", "a", &world.push("theirs:1", &Image::small()));
    let secret = private.push("secret:1", &Image::small());
    let logins = json!({"auths": {&private.host: {"username": "team", "password": PASSWORD}}}).to_string();
    let mut scheduler = Scheduler::reserve();
    let options = format!(
        "-n {},{} --tenant-exports {at}/{{namespace}} --allow-registry {},{} --ca-file {}",
        ours.name,
        theirs.name,
        world.from.host,
        private.host,
        private.ca_file().display()
    );
    scheduler.start_with(&options, |run| run.file(".docker/config.json", &logins));
    let on_disk = |owner: &Namespace| json!({"basePath": format!("{at}/{}", owner.name), "storage": {"target": "FILE"}});

    let mut greedy = on_disk(&ours);
    (greedy["namespaces"], greedy["additionalImages"]) = (json!([ours.name, theirs.name]), json!([secret]));
    ours.apply(&export("greedy", greedy.clone()));
    ours.apply(&export("next-door", on_disk(&theirs)));
    ours.apply(&export(
        "bucket",
        json!({"basePath": "/", "storage": {"target": "S3", "s3": {"bucket": "backups", "useRole": true}}}),
    ));

    let status = ends(&ours, "greedy", "FAILED");
    assert_eq!([&status["totalImages"], &status["failedImages"]], [2, 1]);
    assert_has(&status["warnings"], &theirs.name);
    ["next-door", "bucket"]
        .iter()
        .for_each(|name| assert_has(&ends(&ours, name, "FAILED")["conditions"], "--tenant-exports"));
    assert!(!folder.path().join(&theirs.name).exists());
    let mut climbing = on_disk(&ours);
    climbing["basePath"] = format!("{at}/{}/../{}", ours.name, theirs.name).into();
    assert_has(
        kubectl(&format!("-n {} apply -f -", ours.name), &export("up", climbing).to_string()).exits(1).stderr,
        "must not contain ..",
    );

    ours.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": logins}}));
    let keys = &minio.secret()["stringData"];
    let s3 = json!({"bucket": "backups", "endpoint": minio.url, "accessKey": keys["AWS_ACCESS_KEY_ID"], "secretKey": keys["AWS_SECRET_ACCESS_KEY"]});
    (greedy["imagePullSecrets"], greedy["storage"]) =
        (json!([{"name": "login"}]), json!({"target": "S3", "s3": s3}));
    ours.apply(&export("own", greedy));
    assert_has(&ends(&ours, "own", "COMPLETED")["warnings"], "move them to a Secret");
    let told =
        [scheduler.log(), ours.kubectl("get events,cimg -o yaml"), ours.get("cie own")["status"].to_string()];
    assert!(!told.concat().contains("minio-secret"));

    // What its own login fetched is not left for the next export that has none.
    let mut next = on_disk(&theirs);
    let forbidden = world.source.push("forbidden:1", &Image::small());
    next["additionalImages"] = json!([secret, forbidden]);
    theirs.apply(&export("next", next));
    assert_eq!(ends(&theirs, "next", "FAILED")["failedImages"], 2);
    assert_has(&images(&theirs, "next")[&forbidden]["status"]["error"], "--allow-registry");
}

#[test]
fn a_schedule_prunes_but_not_after_a_disaster_and_leaves_its_data() {
    let (world, namespace, folder) = (Registries::start(), Namespace::create(), TempDir::new().unwrap());
    namespace.deploy("CronJob", "a", &world.push("app:1", &Image::small()));
    let mut scheduler = Scheduler::reserve();
    scheduler.start(&format!("-n {} --tenant-exports {}", namespace.name, folder.path().display()));
    let spec = json!({"basePath": folder.path(), "storage": {"target": "FILE"}, "schedule": "*/2 * * * * *", "retention": {"maxSuccessful": 1}});
    let stored = || {
        let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| {
                fs::read_to_string(path.join("index.json")).is_ok_and(|index| index.contains("app:1"))
            })
            .collect::<Vec<_>>()
    };
    let pruned = || scheduler.log().matches("retention.maxSuccessful is 1").count();

    namespace.apply(&export("often", spec));
    eventually("an export is stored", || !stored().is_empty());
    let first = stored().into_iter().min().unwrap();
    eventually("the first is pruned", || !first.exists());

    namespace.kubectl("delete cronjob a");
    eventually("the exports are empty", || {
        namespace
            .kubectl("get cie often -o jsonpath={.status.conditions[0].message}")
            .contains(" 0 images are saved")
    });
    let before = pruned();
    eventually("those prune each other", || pruned() > before + 1);
    namespace.kubectl("delete cie often --timeout 120s");
    eventually("its exports have gone", || namespace.get("cie,cimg")["items"] == json!([]));
    let [last] = &stored()[..] else { panic!("{:?}", stored()) };
    assert_eq!(longshore(&format!("verify {}", last.display())).json(0)["images"], 1);
}

#[test]
fn the_chart_exports_other_namespaces_to_a_volume() {
    needs_node!();
    let (world, namespace, folder) = (Registries::on_node(), Namespace::create(), TempDir::new().unwrap());
    namespace.deploy("CronJob", "a", &world.push("app:1", &Image::small()));
    let values = json!({"mirror": {"namespaces": [namespace.name]}, "registries": {"insecure": [world.from.host]},
        "exports": {"volume": {"persistentVolumeClaim": {"claimName": "backups"}}}});
    let release = Release::install_beside(values, |home| home.claim("backups", folder.path()));

    release
        .namespace
        .apply(&export("first", json!({"basePath": "/exports/prod", "storage": {"target": "FILE"}})));

    ends(&release.namespace, "first", "COMPLETED");
    assert_eq!(release.exec("verify /exports/prod/first -o json").exits(0).json()["images"], 1);
    assert_has(
        release.metrics(&release.leader()),
        r#"longshore_exports_finished_total{result="completed"} 1"#,
    );
    release.namespace.kubectl("delete cie first --timeout 120s");
    assert!(!folder.path().join("prod/first").exists());
}
