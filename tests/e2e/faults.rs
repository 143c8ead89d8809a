//! Registries that break, lie, throttle, or differ from the reference one as real ones do.

use std::time::{Duration, Instant};

use longshore_tests::{Fault, Gate, Image, Registry, Relay, digest, eventually, noise, reply, tool};

use crate::{Registries, assert_has, row};

#[test]
fn a_broken_or_silent_download_resumes_where_it_stopped() {
    let (world, layer) = (Registries::start(), noise(900_000));
    let (name, blob) =
        (world.push("app:1", &Image::oci("linux/amd64", std::slice::from_ref(&layer))), digest(&layer));
    let (mut faults, wanted) = (vec![Fault::Stall(300_000), Fault::Cut(300_000)], blob.clone());
    world
        .from
        .rule(move |seen| seen.is("GET", &wanted).then(|| faults.pop()).flatten().unwrap_or(Fault::None));

    world.sync(&format!("{name} --timeout 5s")).exits(0);

    let ranges: Vec<_> =
        world.from.seen("GET", &blob).iter().map(|seen| seen.header("range").to_owned()).collect();
    assert!(ranges.len() == 3 && ranges[2].starts_with("bytes="), "{ranges:?}");
    assert_eq!(world.to.bytes("PUT", &blob[7..]), layer.len());
}

#[test]
fn a_blob_that_does_not_match_its_digest_never_reaches_the_mirror() {
    let world = Registries::start();
    let name = world.push("app:1", &Image::small());
    world.from.rule(|seen| if seen.is("GET", "/blobs/") { Fault::Corrupt } else { Fault::None });

    let report = world.sync(&format!("{name} --attempts 1")).json(1);

    assert_has(&row(&report, &name)["reason"], "digest");
    assert_eq!(world.to.seen("PUT", "").len(), 0);
}

#[test]
fn a_429_pauses_its_host_for_its_retry_after_and_uses_no_attempt() {
    let world = Registries::start();
    let name = world.push("app:1", &Image::small());
    let mut refused = None;
    world.from.rule(move |seen| match refused {
        _ if !seen.is("GET", "/manifests/") => Fault::None,
        None => {
            refused = Some(Instant::now());
            reply(429, &[("retry-after", "7")], "")
        }
        Some(at) if at.elapsed() < Duration::from_secs(7) => reply(403, &[], ""),
        Some(_) => Fault::None,
    });

    assert_has(world.sync(&format!("{name} --attempts 1")).exits(0).stderr, "is rate-limiting");
}

#[test]
fn a_long_rate_limit_fails_its_own_hosts_images_only() {
    let (world, other) = (Registries::start(), Registry::start());
    let names = [world.push("app:1", &Image::small()), other.push("app:1", &Image::small())];
    world.from.rule(|_| reply(429, &[("retry-after", "3600")], ""));

    let report = world.sync(&names.join(" ")).json(1);

    assert_eq!(names.map(|name| row(&report, &name)["result"].clone()), ["failed", "copied"]);
    assert_eq!(world.from.seen("GET", "").len() + world.from.seen("HEAD", "").len(), 1);
}

#[test]
fn the_last_of_a_quota_is_left_for_the_nodes() {
    let world = Registries::start();
    let names: Vec<_> = (0..6).map(|n| world.push(&format!("app{n}:1"), &Image::small())).collect();
    let mut remaining = 7;
    world.from.rule(move |seen| {
        remaining -= i32::from(seen.is("GET", "/manifests/"));
        Fault::Header("ratelimit-remaining", Some(format!("{remaining};w=21600")))
    });

    let output = world.sync(&format!("--quota-reserve 5 {}", names.join(" "))).exits(1);

    assert_has(&output.stdout, "2 copied, 0 already there, 0 skipped, 4 failed");
    assert_has(&output.stdout, "--quota-reserve");
    assert_eq!(world.from.seen("GET", "/manifests/").len(), 2);
}

#[test]
fn a_source_may_omit_the_digest_and_redirect_blobs_without_our_login_following() {
    let (world, image) = (Registries::start(), Image::small());
    let (name, storage) = (world.push("app:1", &image), Relay::to(&world.source));
    let elsewhere = storage.host.clone();
    storage.rule(|seen| match seen.path.strip_prefix("/again") {
        Some(path) => reply(302, &[("location", path)], ""),
        None => Fault::None,
    });
    world.from.rule(move |seen| match seen.header("authorization") {
        "" => reply(401, &[("www-authenticate", "Basic realm=\"r\"")], ""),
        _ if seen.is("GET", "/blobs/") => {
            reply(307, &[("location", &format!("http://{elsewhere}/again{}", seen.path))], "")
        }
        _ => Fault::Header("docker-content-digest", None),
    });
    let config = format!(r#"{{"auths": {{"{}": {{"username": "a", "password": "b"}}}}}}"#, world.from.host);

    world.sync(&name).file(".docker/config.json", &config).exits(0);

    assert_eq!(tool(&format!("crane digest {}", world.mirror.name_for(&name))), image.digest);
    assert_eq!(
        storage.seen("GET", "/blobs/").iter().map(|seen| seen.header("authorization")).collect::<Vec<_>>(),
        [""; 4]
    );
}

#[test]
fn a_mirror_with_immutable_tags_keeps_a_moved_tags_image_under_its_keep_tag() {
    let (world, new) = (Registries::start(), Image::small());
    let name = world.push("app:1", &Image::small());
    world.sync(&name).exits(0);
    world.push("app:1", &new);
    let refusal = r#"{"errors": [{"code": "TAG_INVALID", "message": "the tag is immutable"}]}"#;
    world.to.rule(
        move |seen| if seen.is("PUT", "/manifests/1") { reply(400, &[], refusal) } else { Fault::None },
    );

    let report = world.sync(&name).json(0);

    assert_has(&row(&report, &name)["notes"], "the tag is immutable");
    tool(&format!("crane manifest {}", world.pinned(&name, &new)));
}

#[test]
fn schema_1_is_refused_in_plain_words() {
    let world = Registries::start();
    let kind = [("content-type", "application/vnd.docker.distribution.manifest.v1+prettyjws")];
    world.from.rule(move |seen| {
        if seen.path.contains("/manifests/") {
            reply(200, &kind, r#"{"schemaVersion": 1}"#)
        } else {
            Fault::None
        }
    });

    assert_has(world.sync(&format!("{}/old:1", world.from.host)).exits(1).stdout, "schema 1");
}

#[test]
fn only_the_registry_may_name_its_token_service() {
    let world = Registries::start();
    let (name, other) = (world.push("app:1", &Image::small()), Relay::to(&world.source));
    let (elsewhere, challenge) =
        (format!("http://{}/v2/", other.host), format!("Bearer realm=\"http://{}/token\"", other.host));
    other.rule(move |_| reply(401, &[("www-authenticate", &challenge)], ""));
    world.from.rule(move |seen| match seen.path.as_str() {
        "/v2/" => reply(307, &[("location", &elsewhere)], ""),
        _ => reply(401, &[], ""),
    });
    let config = format!(r#"{{"auths": {{"{}": {{"username": "a", "password": "b"}}}}}}"#, world.from.host);

    world.sync(&name).file(".docker/config.json", &config).exits(1);

    assert_eq!([other.seen("GET", "/v2/").is_empty(), other.seen("GET", "/token").is_empty()], [false, true]);
}

#[test]
fn a_source_that_stalls_does_not_keep_others_from_the_mirror() {
    let (world, other) = (Registries::start(), Registries::start());
    let names = [world.push("app:1", &Image::small()), other.push("app:1", &Image::small())];
    let (stalled, later) = (Gate::default(), Gate::default());
    for (relay, gate, part) in
        [(&world.from, stalled.clone(), "/blobs/"), (&other.from, later.clone(), "/manifests/")]
    {
        relay.rule(move |seen| if seen.is("GET", part) { Fault::Hold(gate.clone()) } else { Fault::None });
    }

    let _sync = world.sync(&format!("--connections 1 --timeout 1h {}", names.join(" "))).spawn();
    eventually("the stalled upload has begun", || !world.from.seen("GET", "/blobs/").is_empty());
    later.open();

    eventually("the other image has arrived", || !world.to.seen("PUT", "/manifests/1").is_empty());
}
