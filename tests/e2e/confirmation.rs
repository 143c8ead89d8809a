//! Success means that the image is there: mirrors that lose things, or only seem to take them.

use longshore_tests::{Fault, Image, Namespace, PLATFORM, Seen, digest, noise, reply};

use crate::{Registries, assert_has, pulling, row};

#[test]
fn children_that_the_mirrors_clean_up_took_are_copied_again() {
    let world = Registries::start();
    let inner = Image::index(&[Image::oci("linux/s390x", &[noise(100)])]);
    let image = Image::index(&[Image::small(), inner.clone()]);
    let name = world.push("app:1", &image);
    world.sync(&name).exits(0);

    for lost in [&image.children[0], &inner.children[0]] {
        world.mirror.lose(&lost.digest);
        assert_eq!(row(&world.sync(&format!("--dry-run {name}")).json(0), &name)["result"], "copied");
        assert_eq!(row(&world.sync(&name).json(0), &name)["result"], "copied");
        world.mirror.assert_holds(&world.mirror.name_for(&name), &image);
    }
}

#[test]
fn an_index_that_the_mirror_serves_by_tag_but_not_by_digest_is_pushed_again() {
    let world = Registries::start();
    let index =
        Image::index(&["linux/amd64", "linux/arm64"].map(|platform| Image::oci(platform, &[noise(10)])));
    let name = world.push("app:1", &index);
    world.sync(&name).exits(0);
    assert_eq!(world.sync(&name).json(0)["summary"]["present"], 1);

    let by_digest = format!("/manifests/{}", index.digest);
    let (path, mut is_lost) = (by_digest.clone(), true);
    world.to.rule(move |seen| {
        is_lost &= !seen.is("PUT", &path);
        if is_lost && seen.path.ends_with(&path) { reply(404, &[], "") } else { Fault::None }
    });

    assert_eq!(world.sync(&name).json(0)["summary"]["copied"], 1);
    assert_eq!(world.to.seen("PUT", &by_digest).len(), 1);
    assert_eq!(world.sync(&name).json(0)["summary"]["present"], 1);
}

#[test]
fn recheck_repairs_the_layers_of_an_image_and_of_its_signature_or_says_that_it_cannot() {
    let (mut world, layer) = (Registries::start(), noise(1000));
    let image = Image::oci(PLATFORM, std::slice::from_ref(&layer));
    let (name, signature) = (world.push("app:1", &image), image.signature());
    let signed = world.push(&format!("app:{}.sig", image.digest.replace(':', "-")), &signature);
    world.sync(&name).exits(0);
    image.blobs.keys().chain(signature.blobs.keys()).for_each(|blob| world.mirror.lose(blob));

    assert_eq!(row(&world.sync(&format!("--recheck {name}")).json(0), &name)["result"], "copied");
    world.mirror.assert_holds(&world.mirror.name_for(&name), &image);
    world.mirror.assert_holds(&world.mirror.name_for(&signed), &signature);
    assert_eq!(row(&world.sync(&format!("--recheck {name}")).json(0), &name)["result"], "present");

    world.mirror.lose(&digest(&layer));
    world.source.switch_off();
    world.sync(&format!("--recheck --attempts 1 {name}")).exits(1);
}

#[test]
fn a_lost_layer_is_copied_again_before_a_workload_moves_to_it() {
    needs_node!();
    let (world, namespace, layer) = (Registries::start(), Namespace::create(), noise(1000));
    let image = Image::oci(PLATFORM, std::slice::from_ref(&layer));
    let name = world.push("app:1", &image);
    let mut idle = Namespace::workload("Deployment", "web", pulling(&name));
    idle["spec"]["replicas"] = 0.into();
    namespace.apply(&idle);
    world.sync(&name).exits(0);
    world.mirror.lose(&digest(&layer));

    world.sync_in(&namespace, "").exits(0);

    assert_eq!(namespace.image("deployment/web"), world.pinned(&name, &image));
    world.mirror.assert_holds(&world.mirror.name_for(&name), &image);
}

#[test]
fn a_push_is_not_believed_without_the_registrys_own_word() {
    type Lie = fn(&Seen) -> Option<Fault>;
    fn page() -> Fault {
        reply(200, &[("content-type", "text/html")], "<h1>Sign in</h1>")
    }
    let lies: [(Lie, _); 5] = [
        (|seen| seen.is("PUT", "/manifests/").then(page), "web page"),
        (|seen| seen.is("PUT", "/blobs/").then(page), "web page"),
        (|seen| seen.is("POST", "/blobs/").then(page), "web page"),
        (|seen| seen.is("PUT", "/manifests/").then(|| reply(201, &[], "")), "did not confirm"),
        (
            |seen| {
                let claimed = format!("sha256:{}", seen.path.split_once("/manifests/keep-sha256-")?.1);
                seen.is("PUT", "").then(|| reply(201, &[("docker-content-digest", &claimed)], ""))
            },
            "does not serve it",
        ),
    ];
    let world = Registries::start();
    for (number, (lie, said)) in lies.into_iter().enumerate() {
        let name = world.push(&format!("app{number}:1"), &Image::small());
        world.to.rule(move |seen| lie(seen).unwrap_or(Fault::None));

        assert_has(&row(&world.sync(&format!("--attempts 1 {name}")).json(1), &name)["reason"], said);
    }
}

#[test]
fn a_403_is_no_signature_only_if_unknown_tags_get_one_too() {
    let (world, image) = (Registries::start(), Image::small());
    let name = world.push("app:1", &image);
    world.from.rule(|seen| if seen.path.ends_with(".sig") { reply(403, &[], "") } else { Fault::None });

    assert_has(&row(&world.sync(&name).json(0), &name)["signatureErrors"], "--no-signatures");
}

#[test]
fn a_login_that_is_revoked_in_the_middle_of_a_copy_does_not_make_an_image_unsigned() {
    let world = Registries::start();
    let (name, mut is_revoked) = (world.push("app:1", &Image::small()), false);
    world.from.rule(move |seen| {
        is_revoked |= seen.path.contains("/manifests/sha256-");
        if is_revoked { reply(403, &[], "") } else { Fault::None }
    });

    assert_has(&row(&world.sync(&name).json(0), &name)["signatureErrors"], "403");
}

#[test]
fn the_registrys_own_garbage_collector_runs_on_a_mirror_and_the_next_copy_repairs_it() {
    let world = Registries::start();
    let image =
        Image::index(&["linux/amd64", "linux/s390x"].map(|platform| Image::oci(platform, &[noise(50_000)])));
    let name = world.push("app:1", &image);
    world.sync(&name).exits(0);

    world.mirror.collect_garbage("--delete-untagged");

    assert_has(&row(&world.sync(&name).json(0), &name)["notes"], "had lost parts");
    world.mirror.assert_holds(&world.mirror.name_for(&name), &image);
}

#[test]
fn a_blob_of_the_wrong_size_is_not_taken_for_present() {
    let (world, layer) = (Registries::start(), noise(1000));
    let name = world.push("app:1", &Image::oci(PLATFORM, std::slice::from_ref(&layer)));
    world.sync(&name).exits(0);
    world.mirror.truncate(&digest(&layer));

    let report = world.sync(&format!("--recheck --attempts 1 {name}")).json(1);

    assert_has(&row(&report, &name)["reason"], "which should have 1000");
}
