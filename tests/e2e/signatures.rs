//! Signatures and referrers, made and checked by the real cosign and oras.

use longshore_tests::{Fault, Image, Signer, noise, reply, tool};
use serde_json::json;

use crate::{Registries, assert_has, row};

#[test]
fn a_cosign_signature_verifies_in_the_mirror_unless_it_was_left_out() {
    let (mut world, signer) = (Registries::start(), Signer::generate());
    let image = Image::index(&[Image::small(), Image::oci("linux/s390x", &[noise(100)])]);
    let name = world.push("app:1", &image);
    signer.sign(&format!("--recursive {name}@{}", image.digest));
    let copy = world.mirror.name_for(&name);

    world.sync(&format!("{name} --no-signatures")).exits(0);
    assert!(!signer.verifies(&copy));

    world.sync(&name).exits(0);
    world.source.switch_off();
    assert!(signer.verifies(&copy));
    assert!(signer.verifies(&format!("{copy}@{}", image.children[1].digest)));
}

#[test]
fn referrers_are_found_by_the_fallback_tag_or_by_the_paged_api() {
    let (world, signer) = (Registries::start(), Signer::generate());
    let [tagged, listed] = ["tagged:1", "listed:1"].map(|name| world.push(name, &Image::small()));
    let attach = |name: &str, kind| {
        let line =
            format!("oras attach --plain-http --format json --artifact-type test/{kind} {name} cosign.pub");
        let made = signer.run(&line).exits(0).json();
        json!({"mediaType": made["mediaType"], "digest": made["digest"], "size": made["size"], "artifactType": made["artifactType"]})
    };
    attach(&tagged, "sbom");
    let pages = ["sbom", "scan"]
        .map(|kind| json!({"schemaVersion": 2, "manifests": [attach(&listed, kind)]}).to_string());
    let api = format!("/v2/listed/referrers/{}", tool(&format!("crane digest {listed}")));
    let index = ("content-type", "application/vnd.oci.image.index.v1+json");
    world.from.rule(move |seen| match seen.path.strip_prefix(&api) {
        Some("") => reply(200, &[index, ("link", &format!("<{api}?page=2>; rel=\"next\""))], &pages[0]),
        Some(_) => reply(200, &[index], &pages[1]),
        None if seen.path.starts_with("/v2/listed/manifests/sha256-") => reply(404, &[], ""),
        None => Fault::None,
    });

    world.sync(&format!("{tagged} {listed}")).exits(0);

    let discover = |name| tool(&format!("oras discover --plain-http {}", world.mirror.name_for(name)));
    assert_has(discover(&tagged), "test/sbom");
    ["test/sbom", "test/scan"].into_iter().for_each(|kind| assert_has(discover(&listed), kind));
}

#[test]
fn a_signature_that_cannot_be_copied_fails_no_copy_but_stops_a_move() {
    let (world, image) = (Registries::start(), Image::small());
    let name = world.push("app:1", &image);
    Signer::generate().sign(&format!("{name}@{}", image.digest));
    world.to.rule(|seen| if seen.is("PUT", ".sig") { reply(405, &[], "") } else { Fault::None });

    let report = world.sync(&name).json(0);

    assert_eq!(row(&report, &name)["result"], "copied");
    assert_has(&row(&report, &name)["signatureErrors"], "405");

    let namespace = longshore_tests::Namespace::create();
    namespace.deploy("CronJob", "job", &name);
    assert_eq!(row(&world.sync_in(&namespace, "").json(1), "job")["code"], "Unsigned");
    assert_eq!(namespace.image("cronjob/job"), name);
}
