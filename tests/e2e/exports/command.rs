//! `export`, `verify` and `restore`.

use std::{fs, os::unix::fs::symlink};

use longshore_tests::{
    Fault, Image, Minio, Namespace, PLATFORM, Signer, digest, eventually, longshore, noise, reply, tool,
};
use serde_json::{Value, json};

use super::{blob, place};
use crate::{Registries, assert_has, row};

const MIB: usize = 1 << 20;

#[test]
fn other_tools_read_an_export_and_a_restore_gives_equal_digests() {
    let (mut world, minio, signer, (_folder, local)) =
        (Registries::start(), Minio::start(), Signer::generate(), place());
    let base = noise(11 * MIB);
    let many = Image::index(
        &[PLATFORM, "linux/s390x"].map(|platform| Image::oci(platform, &[base.clone(), noise(100)])),
    );
    let (docker, bare) = (Image::docker(PLATFORM, std::slice::from_ref(&base)), Image::small());
    let by_digest = world.push("bare:1", &bare).replace("/bare:1", &format!("/bare@{}", bare.digest));
    let images = [
        (world.push("many:1", &many), &many),
        (world.push("docker:1", &docker), &docker),
        (by_digest, &bare),
    ];
    signer.sign(&format!("{}@{}", images[0].0, many.digest));
    signer
        .run(&format!("oras attach --plain-http --artifact-type test/sbom {} cosign.pub", images[0].0))
        .exits(0);
    world.from.forget();

    let names = images.each_ref().map(|(name, _)| name.as_str()).join(" ");
    let report = minio.longshore(&format!("export {names} --to s3://backups/one")).json(0);

    assert_eq!((world.from.seen("GET", &digest(&base)).len(), &report["summary"]["saved"]), (1, &json!(3)));
    world.source.switch_off();
    minio.aws(&format!("s3 sync s3://backups/one {local}"));
    assert_eq!(longshore(&format!("verify {local}")).json(0)["images"], 3);
    for (name, image) in &images {
        let raw = signer.run(&format!("skopeo inspect --raw oci:{local}:{name}")).exits(0).stdout;
        assert_eq!(digest(raw.as_bytes()), image.digest);
        assert_eq!(tool(&format!("oras manifest fetch --oci-layout {local}@{}", image.digest)), raw.trim());
    }
    signer.run(&format!("skopeo --insecure-policy copy --all oci:{local}:{} dir:copy", images[0].0)).exits(0);

    minio.longshore(&format!("restore s3://backups/one --to {}", world.mirror.prefix())).exits(0);
    for (name, image) in &images {
        assert_eq!(tool(&format!("crane digest {}", world.mirror.name_for(name))), image.digest);
    }
    let restored = world.mirror.name_for(&images[0].0);
    assert!(signer.verifies(&restored));
    assert_has(tool(&format!("oras discover --plain-http {restored}")), "test/sbom");
}

#[test]
fn containerd_imports_an_export_under_its_names() {
    needs_node!();
    let (world, (_folder, to), image) = (Registries::start(), place(), Image::runnable("a"));
    let name = world.push("app:1", &image);
    Signer::generate().sign(&format!("{name}@{}", image.digest));
    longshore(&format!("export {name} {name}@{} --to {to}", image.digest)).exits(0);

    tool(&format!("tar -C {to} -cf {to}.tar ."));
    tool(&format!("ctr -n imported images import {to}.tar"));

    assert_eq!(tool("ctr -n imported images ls -q"), format!("{name}\n{name}@{}", image.digest));
}

#[test]
fn a_cluster_export_has_what_pods_run_and_lists_a_mirrored_image_under_its_own_name() {
    needs_node!();
    let (mut world, namespace, (_folder, to)) = (Registries::start(), Namespace::create(), place());
    let (old, new) = (Image::runnable("old"), Image::runnable("new"));
    let name = world.push("web:1", &old);
    namespace.deploy("Deployment", "web", &name);
    namespace.runs("web", 1, &name);
    world.push("web:1", &new);
    let export = |to: &str| {
        longshore(&format!("export -n {} --to {to}", namespace.name)).exits(0);
        fs::read_to_string(format!("{to}/inventory.json")).unwrap().parse::<Value>().unwrap()["images"].take()
    };

    let [record] = &export(&to).as_array().unwrap().clone()[..] else { panic!("not one image") };
    assert_eq!(
        [&record["digest"], &record["otherDigests"][0], &record["usedBy"][0]["name"]],
        [&*new.digest, &old.digest, "web"]
    );

    assert_eq!(
        longshore(&format!("restore {to} --include web:1 --to {}", world.prefix())).json(0)["summary"]["restored"],
        2
    );

    world.sync_in(&namespace, "").exits(0);
    world.source.switch_off();
    let (_elsewhere, to) = place();
    let [record] = &export(&to).as_array().unwrap().clone()[..] else { panic!("not one image") };
    assert_eq!([&record["image"], &record["otherDigests"][0]], [&name, &old.digest]);
    longshore(&format!("verify {to}")).exits(0);
}

#[test]
fn a_killed_export_resumes_and_the_next_pulls_no_layer() {
    let (world, minio, stuck) = (Registries::start(), Minio::start(), noise(20 * MIB));
    let (quick, slow) = (
        world.push("quick:1", &Image::small()),
        world.push("slow:1", &Image::oci(PLATFORM, std::slice::from_ref(&stuck))),
    );
    let export =
        |name: &str| minio.longshore(&format!("export {quick} {slow} --to s3://backups/prod/{name}"));
    let stuck = digest(&stuck);
    world.from.rule(move |seen| if seen.is("GET", &stuck) { Fault::Stall(12 * MIB) } else { Fault::None });
    let half_way = || {
        let running = export("1").spawn();
        eventually("one image is saved and one is not", || {
            minio.uploads() == 1 && running.log().contains("[1/2]")
        });
        running
    };

    assert_eq!((half_way().stop(), minio.uploads()), (Some(1), 0));
    drop(half_way());
    assert_has(minio.longshore("verify s3://backups/prod/1").exits(2).stderr, "has not been finished");
    world.from.rule(|_| Fault::None);
    world.from.forget();
    export("1").exits(0);
    assert_eq!((world.from.seen("GET", "/blobs/").len(), minio.uploads()), (1, 0));

    world.from.forget();
    assert_eq!(export("2").json(0)["summary"]["present"], 2);
    assert_eq!(world.from.seen("GET", "/blobs/").len(), 0);
    minio.aws("s3 rm --recursive s3://backups/prod/1/");
    minio.longshore("verify s3://backups/prod/2").exits(0);
}

#[test]
fn what_is_gone_upstream_is_carried_over_with_its_signature() {
    let (mut world, (folder, first), signer, image) =
        (Registries::start(), place(), Signer::generate(), Image::small());
    let name = world.push("app:1", &image);
    signer.sign(&format!("{name}@{}", image.digest));
    let [empty, next] = ["empty", "next"].map(|name| format!("{}/{name}", folder.path().display()));
    longshore(&format!("export {name} --to {first}")).exits(0);
    longshore(&format!("export {name}0 --to {empty}")).exits(1);
    world.source.switch_off();

    let report = longshore(&format!("export {name} --attempts 1 --to {next}")).json(1);

    assert_has(&row(&report, &name)["reason"], "as the previous export had it");
    longshore(&format!("restore {next} --to {}", world.prefix())).exits(0);
    assert!(signer.verifies(&world.mirror.name_for(&name)));
}

#[test]
fn writers_at_once_lose_no_entry_and_a_bad_image_spares_the_rest() {
    let (world, minio, (_folder, local)) = (Registries::start(), Minio::start(), place());
    let names: Vec<_> = (0..6).map(|number| world.push(&format!("app{number}:1"), &Image::small())).collect();
    let corrupt = world.push("corrupt:1", &Image::oci(PLATFORM, &[noise(6 * MIB)]));
    world.from.rule(|seen| if seen.is("GET", "/corrupt/blobs/") { Fault::Corrupt } else { Fault::None });
    for to in ["s3://backups/shared", &local] {
        std::thread::scope(|scope| {
            for name in &names {
                scope.spawn(|| minio.longshore(&format!("export {} --to {to}", name.as_str())).exits(0));
            }
            minio.longshore(&format!("export {corrupt} --attempts 1 --to {to}")).exits(1);
        });

        let report = minio.longshore(&format!("verify {to}")).json(0);
        assert_eq!((&report["images"], &report["notSaved"][0]["image"]), (&json!(6), &json!(corrupt)));
    }
    assert_eq!(minio.uploads(), 0);
}

#[test]
fn a_layer_of_2_gib_is_exported_in_under_128_mib() {
    let (world, minio) = (Registries::start(), Minio::start());
    let name = world.source.push_zeros("huge:1", 2 << 30);

    let (running, mut peak) = (minio.longshore(&format!("export {name} --to s3://backups/huge")).spawn(), 0);
    while let Some(now) = running.data_memory() {
        peak = peak.max(now);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }

    assert_has(running.stdout(), "1 saved, 0 failed; 2.0 GiB pulled");
    // A release build's code is at most another 48 MiB.
    assert!((1..80).contains(&peak), "{peak} MiB");
    println!("a layer of 2 GiB took {peak} MiB of data");
}

#[test]
fn a_restore_moves_a_tag_only_when_told_to() {
    let (world, (_folder, to), [saved, newer]) =
        (Registries::start(), place(), [(); 2].map(|()| Image::small()));
    let (name, other) = (world.push("app:1", &saved), world.push("other:1", &Image::small()));
    longshore(&format!("export {name} {other} --to {to}")).exits(0);
    world.push("app:1", &newer);
    world.sync(&name).exits(0);
    let restore = |options, code| {
        longshore(&format!("restore {to} --to {} --exclude other {options}", world.prefix())).json(code)
    };
    let tagged = || tool(&format!("crane digest {}", world.mirror.name_for(&name)));

    let report = restore("", 0);
    assert_eq!(
        (&row(&report, &name)["result"], report["images"].as_array().unwrap().len()),
        (&json!("tagKept"), 1)
    );
    assert!(world.mirror.has(row(&report, &name)["mirrored"].as_str().unwrap()) && tagged() == newer.digest);

    world.to.rule(|seen| if seen.is("PUT", "/manifests/1") { reply(403, &[], "") } else { Fault::None });
    assert_has(&row(&restore("--overwrite", 1), &name)["reason"], "did not take its tag");
    world.to.rule(|_| Fault::None);
    restore("--overwrite", 0);
    assert_eq!(tagged(), saved.digest);

    assert_has(
        &row(&longshore(&format!("export {name} --to {to}")).json(0), &name)["notes"],
        "saved by its digest",
    );
}

#[test]
fn damage_is_traced_to_its_images_and_leads_nowhere_outside() {
    let (world, (folder, to), [shared, own]) = (Registries::start(), place(), [noise(500), noise(500)]);
    let layers = [("a:1", &shared), ("b:1", &shared), ("c:1", &own), ("d:1", &noise(500))];
    let names =
        layers.map(|(name, layer)| world.push(name, &Image::oci(PLATFORM, std::slice::from_ref(layer))));
    longshore(&format!("export {} --to {to}", names.join(" "))).exits(0);
    fs::write(blob(&to, &digest(&shared)), noise(500)).unwrap();
    // The right bytes, so that only following the link could pass.
    fs::rename(blob(&to, &digest(&own)), folder.path().join("outside")).unwrap();
    symlink(folder.path().join("outside"), blob(&to, &digest(&own))).unwrap();

    let damage = longshore(&format!("verify {to}")).json(1)["damage"].take();
    let mut affected: Vec<_> =
        damage.as_array().unwrap().iter().map(|damage| damage["images"].clone()).collect();
    affected.sort_by_key(Value::to_string);
    assert_eq!(affected, [json!(names[..2]), json!([names[2]])]);
    let summary =
        &longshore(&format!("restore {to} --attempts 1 --to {}", world.prefix())).json(1)["summary"];
    assert_eq!([&summary["restored"], &summary["failed"]], [1, 3]);

    fs::write(
        format!("{to}/index.json"),
        json!({"manifests": [{"digest": "sha256:../../../outside", "size": 1}]}).to_string(),
    )
    .unwrap();
    for command in ["verify", "serve"] {
        assert_has(longshore(&format!("{command} {to}")).exits(1).stderr, "index.json is damaged");
    }
    assert_has(
        longshore(&format!("export {}", names[0]))
            .env("LONGSHORE_TO", "registry.example.com/mirror")
            .exits(2)
            .stderr,
        "looks like a registry",
    );
}
