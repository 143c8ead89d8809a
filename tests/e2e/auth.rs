//! Logins, certificates and proxies.

use base64::{Engine, engine::general_purpose::STANDARD};
use longshore_tests::{Fault, Image, Namespace, PASSWORD, Proxy, Registry, pod_spec, reply, tool};
use serde_json::json;

use crate::{Registries, assert_has, row};

const CONFIG: &str = ".docker/config.json";

fn login(host: &str, password: &str) -> String {
    json!({"auths": {host: {"auth": STANDARD.encode(format!("team:{password}"))}}}).to_string()
}

#[test]
fn an_authenticated_tls_source_needs_its_authority_and_its_login() {
    let (world, private, image) = (Registries::start(), Registry::private(), Image::small());
    let name = private.push("app:1", &image);
    let trusted = format!("{name} --ca-file {}", private.ca_file().display());

    assert_has(world.sync(&name).exits(1).stdout, "--ca-file");
    let refused = world.sync(&trusted).file(CONFIG, &login(&private.host, "hunter2")).exits(1);
    assert_has(&refused.stdout, "401 Unauthorized");
    assert!(!format!("{refused:?}").contains("hunter2"));

    world.sync(&trusted).file(CONFIG, &login(&private.host, PASSWORD)).exits(0);
    assert_eq!(tool(&format!("crane digest {}", world.mirror.name_for(&name))), image.digest);
}

#[test]
fn a_private_mirror_is_reached_through_a_credential_helper() {
    let (source, mirror) = (Registry::start(), Registry::private());
    let name = source.push("app:1", &Image::small());
    let helper = format!(
        "#!/bin/sh\n[ \"$1 $(cat)\" = 'get {}' ] && echo '{}'",
        mirror.host,
        json!({"Username": "team", "Secret": PASSWORD})
    );

    let sync = longshore_tests::longshore(&format!(
        "sync {name} --to {} --insecure-registry {}",
        mirror.prefix(),
        mirror.host
    ));
    let sync = sync
        .file("docker-credential-test", &helper)
        .file(CONFIG, &json!({"credHelpers": {&mirror.host: "test"}}).to_string());

    assert_eq!(sync.json(0)["summary"]["copied"], 1);
}

#[test]
fn bearer_tokens_are_reused_renewed_and_not_spoilt_by_a_wrong_login() {
    let world = Registries::start();
    let names = [1, 2, 3].map(|tag| world.push(&format!("app:{tag}"), &Image::small()));
    let challenge = format!(r#"Bearer realm="http://{}/token",service="test""#, world.from.host);
    let (mut generation, mut revoked) = (0, false);
    world.from.rule(move |seen| {
        if seen.is("GET", "/blobs/") && !std::mem::replace(&mut revoked, true) {
            generation += 1;
        }
        match seen.header("authorization") {
            "" if seen.is("GET", "/token") => {
                reply(200, &[], &json!({"access_token": format!("t{generation}")}).to_string())
            }
            given if given == format!("Bearer t{generation}") => Fault::None,
            _ => reply(401, &[("www-authenticate", &challenge)], ""),
        }
    });

    world.sync(&names.join(" ")).exits(0);
    assert_eq!(world.from.seen("GET", "/token").len(), 2);

    let fresh = world.push("other:1", &Image::small());
    assert_eq!(
        world.sync(&fresh).file(CONFIG, &login(&world.from.host, "wrong")).json(0)["summary"]["copied"],
        1
    );
}

#[test]
fn https_proxy_is_used_unless_no_proxy_names_the_host() {
    // Outside the sandbox's own network, looking the name up would leave loopback.
    needs_node!();
    let (world, private) = (Registries::start(), Registry::private());
    private.push("app:1", &Image::small());
    let host = private.host.clone();
    let proxy = Proxy::start(move |_| host.clone());
    let sync = || {
        let sync = world.sync(&format!(
            "registry.test/app:1 --attempts 1 --timeout 2s --ca-file {}",
            private.ca_file().display()
        ));
        sync.file(CONFIG, &login("registry.test", PASSWORD)).env("HTTPS_PROXY", &proxy.url)
    };

    assert_has(sync().env("NO_PROXY", ".test").exits(1).stdout, "registry.test");
    assert_eq!(sync().env("LONGSHORE_NO_SIGNATURES", "true").json(0)["summary"]["copied"], 1);
}

#[test]
fn pull_secrets_of_pods_and_accounts_are_used_only_with_mirror_private() {
    let (world, private, namespace) = (Registries::start(), Registry::private(), Namespace::create());
    let names = ["direct:1", "account:1"].map(|name| private.push(name, &Image::small()));
    for (name, key, password) in
        [("wrong", &private.host, "no"), ("right", &format!("https://{}/v1/", private.host), PASSWORD)]
    {
        let data = json!({".dockerconfigjson": login(key, password)});
        let kind = "kubernetes.io/dockerconfigjson";
        namespace.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": kind, "stringData": data}));
    }
    let secrets = json!([{"name": "wrong"}, {"name": "absent"}, {"name": "right"}]);
    namespace.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "puller"}, "imagePullSecrets": secrets}));
    let [mut direct, mut account] = names.each_ref().map(|name| pod_spec(name));
    (direct["imagePullSecrets"], account["serviceAccountName"]) = (secrets, "puller".into());
    namespace.apply(&Namespace::workload("CronJob", "direct", direct));
    namespace.apply(&Namespace::workload("CronJob", "account", account));
    let trust = format!("--no-patch --ca-file {}", private.ca_file().display());

    let report = world.sync_in(&namespace, &trust).json(1);
    names.iter().for_each(|name| assert_has(&row(&report, name)["reason"], "--mirror-private"));

    let report = world.sync_in(&namespace, &format!("{trust} --mirror-private")).json(0);
    assert_eq!(report["summary"]["copied"], 2);
    assert_has(&row(&report, &names[0])["notes"], "absent");
}
