//! `serve`.

use std::{fs, process::Command};

use longshore_tests::{
    Image, Minio, Namespace, PLATFORM, Signer, certify, digest, hosts_dir, longshore, noise, run, tool,
};
use serde_json::json;
use tempfile::TempDir;

use super::serving;
use crate::{Registries, assert_has};

#[test]
fn pods_start_from_unmodified_manifests_with_every_registry_off() {
    needs_node!();
    let (mut world, minio, namespace) = (Registries::start(), Minio::start(), Namespace::create());
    let [tagged, pinned] = ["tagged", "pinned"].map(Image::runnable);
    let names = [
        world.source.push("shop/web:1", &tagged),
        format!("{}@{}", world.source.push("db:1", &pinned), pinned.digest),
    ];
    let workloads = [("tagged", &names[0]), ("pinned", &names[1])]
        .map(|(app, image)| Namespace::workload("Deployment", app, longshore_tests::pod_spec(image)));
    let manifests = json!({"apiVersion": "v1", "kind": "List", "items": workloads});
    minio.longshore("export -f - --to s3://backups/site").feed(&manifests.to_string()).exits(0);
    world.source.switch_off();
    world.mirror.switch_off();

    let serve = minio.longshore(&format!("serve s3://backups/site --hosts-dir {}", hosts_dir()));
    let (mut server, host) = serving(serve.env("LONGSHORE_PASSWORD", "open sesame"));
    namespace.apply(&manifests);

    namespace.serves("tagged", &["tagged"]);
    namespace.serves("pinned", &["pinned"]);
    assert_has(server.stdout(), &format!("/{}/hosts.toml\n[host.\"http://{host}\"]", world.source.host));
    assert_has(server.stdout(), "Basic BASE64-OF-USERNAME:PASSWORD");
    assert_has(server.stdout(), "the base64 of \"longshore:YOUR-PASSWORD\"");
    assert_eq!(server.stop(), Some(0));
}

#[test]
fn it_is_a_read_only_registry_with_tls_a_password_and_ranges() {
    let (world, folder, signer, layer) =
        (Registries::start(), TempDir::new().unwrap(), Signer::generate(), noise(1000));
    let (at, image) =
        (folder.path().display(), Image::docker(PLATFORM, &["0123456789".into(), layer.clone()]));
    let [name, second] = ["app:1", "app:2"].map(|name| world.push(name, &image));
    signer.sign(&format!("{name}@{}", image.digest));
    longshore(&format!("export {name} {second} --to {at}/export")).exits(0);
    certify(folder.path(), "127.0.0.1");
    let path = format!("{}/app", world.from.host.replace(':', "_"));

    let (_open, host) = serving(longshore(&format!("serve {at}/export")));
    assert_eq!(tool(&format!("crane catalog {host}")), path);
    assert_eq!(tool(&format!("crane digest {host}/{path}:2")), image.digest);
    assert!(signer.verifies(&format!("{host}/{path}:1")));

    let guarded = longshore(&format!(
        "serve {at}/export --tls-cert {at}/tls.crt --tls-key {at}/tls.key --password-file password"
    ));
    let (_guarded, host) = serving(guarded.file("password", "secret\r\n"));
    let curl = |options: &str, route: &str| {
        let line = format!("-si --noproxy * --cacert {at}/ca.pem {options} https://{host}/v2/{path}/{route}");
        run(Command::new("curl").args(line.split_whitespace()), "")
    };
    let ask = |options: &str, route: &str| curl(&format!("-u longshore:secret {options}"), route);
    let digits = format!("blobs/{}", digest(b"0123456789"));
    for (answer, parts) in [
        (curl("", &digits), ["401", "www-authenticate: Basic"]),
        (curl("-u longshore:secre", &digits), ["401", "UNAUTHORIZED"]),
        (ask("-r 2-4", &digits), ["content-range: bytes 2-4/10", "\r\n\r\n234"]),
        (ask("-r 10-", &digits), ["416", "bytes */10"]),
        (
            ask("-I", "manifests/1"),
            [&format!("content-length: {}", image.manifest.len()), "docker.distribution.manifest.v2"],
        ),
        (ask("-X DELETE", &digits), ["405", "read-only"]),
        (ask("", "tags/list?n=1"), [r#""tags":["1"]"#, "last=1"]),
        (ask("--path-as-is", "blobs/../../index.json"), ["404", "errors"]),
    ] {
        parts.into_iter().for_each(|part| assert_has(&answer.stdout, part));
    }
    fs::write(format!("{at}/export/blobs/{}", digest(&layer).replace(':', "/")), noise(1000)).unwrap();
    assert_ne!(ask("", &format!("blobs/{}", digest(&layer))).code, 0);
}
