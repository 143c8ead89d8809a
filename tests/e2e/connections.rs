//! The first requests to a host, and the connections that carry them.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::spawn,
};

use longshore_tests::{Fault, Gate, Image, Registry, Relay, digest, docker_config, eventually, reply};

use crate::Registries;

const CONFIG: &str = ".docker/config.json";
const CHALLENGE: [(&str, &str); 1] = [("www-authenticate", r#"Basic realm="test""#)];

/// A way to the source that holds back its ping until a HEAD has arrived, and three images there.
fn ping_last(world: &Registries, image: &Image) -> (Relay, [String; 3]) {
    let (front, gate) = (Relay::before(&world.from.host), Gate::default());
    front.rule(move |seen| {
        if seen.method == "HEAD" {
            gate.open();
        }
        if seen.path == "/v2/" { Fault::Delay(gate.clone()) } else { Fault::None }
    });
    let names =
        ["a:1", "b:1", "c:1"].map(|name| world.push(name, image).replace(&world.from.host, &front.host));
    (front, names)
}

#[test]
fn a_host_that_needs_no_login_is_pinged_once_and_asked_for_tags_without_waiting() {
    let world = Registries::start();
    let (front, names) = ping_last(&world, &Image::small());

    let report = world.sync(&names.join(" ")).json(0);

    assert_eq!(report["summary"]["copied"], 3);
    let pings = front.all().iter().filter(|seen| seen.path == "/v2/").count();
    assert_eq!((pings, front.seen("HEAD", "/manifests/1").len()), (1, 3));
}

#[test]
fn what_a_host_says_to_a_request_without_its_login_does_not_count() {
    for status in [429, 404, 200] {
        let (world, image, other) = (Registries::start(), Image::small(), digest(b"another image"));
        let (front, names) = ping_last(&world, &image);
        world.from.rule(move |seen| match seen.header("authorization") {
            "" if seen.path == "/v2/" => reply(401, &CHALLENGE, ""),
            "" => reply(status, &[("retry-after", "3600"), ("docker-content-digest", &other)], ""),
            _ => Fault::None,
        });

        world.sync(&names.join(" ")).file(CONFIG, &docker_config(&[&front.host])).exits(0);

        for name in names {
            assert_eq!(world.mirror.digest_of(&world.mirror.name_for(&name)), image.digest, "{status}");
        }
    }
}

#[test]
fn a_repository_that_needs_a_login_gets_it_though_its_host_asks_for_none() {
    let world = Registries::start();
    let (front, names) = ping_last(&world, &Image::small());
    world.from.rule(|seen| match seen.header("authorization") {
        "" if seen.path != "/v2/" => reply(401, &CHALLENGE, ""),
        _ => Fault::None,
    });

    let report = world.sync(&names.join(" ")).file(CONFIG, &docker_config(&[&front.host])).json(0);

    assert_eq!(report["summary"]["copied"], 3);
}

#[test]
fn small_requests_use_http2_and_each_blob_has_its_own_connection() {
    let (world, private) = (Registries::start(), Registry::private());
    let name = private.push("app:1", &Image::small());
    let trusted = format!("{name} --ca-file {}", private.ca_file().display());
    world.sync(&trusted).file(CONFIG, &docker_config(&[&private.host])).exits(0);

    for (request, protocol) in [("/v2/app/manifests/", "HTTP/2.0"), ("GET /v2/app/blobs/", "HTTP/1.1")] {
        eventually("the registry has logged only that protocol", || {
            let log = private.log();
            let is_ours = |line: &&str| line.contains(request) && line.contains("\"longshore/");
            let lines: Vec<_> = log.lines().filter(is_ours).collect();
            !lines.is_empty() && lines.iter().all(|line| line.contains(protocol))
        });
    }
}

/// Relays TCP to `server`. Of the first connection that offers HTTP/2, it passes on only the TLS
/// greeting, so the client completes its handshake and is never answered again.
fn silencing_relay(server: String, has_silenced: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let relay = move |mut client: TcpStream| {
        let mut server = TcpStream::connect(&server)?;
        let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
        spawn(move || io::copy(&mut answers, &mut back));
        let mut greeting = [0; 4096];
        let length = client.read(&mut greeting)?;
        server.write_all(&greeting[..length])?;
        let offers_http2 = greeting.windows(12).any(|bytes| bytes == b"\x02h2\x08http/1.1");
        if offers_http2 && !has_silenced.swap(true, Relaxed) {
            io::copy(&mut client, &mut io::sink())
        } else {
            io::copy(&mut client, &mut server)
        }
    };
    spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            spawn(move || relay(client));
        }
    });
    host
}

#[test]
fn a_shared_connection_that_goes_silent_is_replaced() {
    let (world, private) = (Registries::start(), Registry::private());
    private.push("app:1", &Image::small());
    let has_silenced = Arc::<AtomicBool>::default();
    let host = silencing_relay(private.host.clone(), has_silenced.clone());

    let sync = world.sync(&format!("{host}/app:1 --timeout 6s --ca-file {}", private.ca_file().display()));

    assert_eq!(sync.file(CONFIG, &docker_config(&[&host])).json(0)["summary"]["copied"], 1);
    assert!(has_silenced.load(Relaxed));
}
