//! `run --rewrite admission`, called by the real API server.

use longshore_tests::{
    Fault, Image, Longshore, Namespace, Registration, Registry, Scheduler, certify, docker_config,
    eventually, fetch, free_port, kubectl, longshore, pod_spec, reply,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Registries, assert_has, pulling, row};

pub(crate) struct Hooked {
    pub scheduler: Scheduler,
    pub world: Registries,
    pub namespace: Namespace,
    _registration: Registration,
}

impl Hooked {
    /// With certificates from `folder`, or else of its own. Its instance is named as the namespace is.
    pub(crate) fn start(options: &str, folder: Option<&TempDir>) -> Self {
        Self::start_with(None, options, folder)
    }

    /// With a mirror that needs a login, in place of the world's.
    pub(crate) fn start_on(mirror: &Registry, options: &str) -> Self {
        Self::start_with(Some(mirror), options, None)
    }

    pub(crate) fn logged_in(command: Longshore, mirror: &Registry) -> Longshore {
        let command = command.env("LONGSHORE_CA_FILE", mirror.ca_file().to_str().unwrap());
        command.file(".docker/config.json", &docker_config(&[&mirror.host]))
    }

    fn start_with(mirror: Option<&Registry>, options: &str, folder: Option<&TempDir>) -> Self {
        let (mut scheduler, world, namespace) =
            (Scheduler::reserve(), Registries::start(), Namespace::create());
        let ([webhook, probes], name) =
            ([(); 2].map(|()| format!("127.0.0.1:{}", free_port())), &namespace.name);
        let _registration = Registration::webhook(name, &namespace, &webhook, folder);
        let files = folder
            .map(|folder| format!("--webhook-cert-dir {}", folder.path().display()))
            .unwrap_or_default();
        let serving = format!("--instance {name} --webhook-listen {webhook} --listen {probes} {files}");
        let to = mirror.map_or(world.prefix(), Registry::prefix);
        scheduler.start_with(
            &format!("-n {name} --to {to} --rewrite admission {serving} {options}"),
            |run| match mirror {
                Some(mirror) => Self::logged_in(run, mirror),
                None => run,
            },
        );
        eventually("it is ready", || fetch(&format!("http://{probes}/readyz")) == "ok\n");
        Self { scheduler, world, namespace, _registration }
    }

    /// What a bare pod would be given for `image`.
    fn given(&self, image: &str) -> Value {
        self.namespace.admits(&Namespace::workload("Pod", "bare", pod_spec(image)))["spec"]["containers"][0]["image"].take()
    }

    pub(crate) fn pin_is(&self, pin: &str, state: &str, image: &str) {
        eventually(&format!("{pin} is {state} at {image}"), || {
            let pin = self.namespace.try_kubectl(&format!("get imagepin {pin} -o jsonpath={{.status.conditions[0].reason}}/{{.status.wanted.images.app.mirrored}}"));
            pin.stdout == format!("{state}/{image}")
        });
    }
}

#[test]
fn a_workloads_pods_keep_one_digest_until_its_template_changes() {
    needs_node!();
    let hooked = Hooked::start("--refresh 2s", None);
    let Hooked { scheduler, world, namespace, .. } = &hooked;
    let (old, new) = (Image::runnable("old"), Image::runnable("new"));
    let source = world.push("app:1", &old);
    let apps = [("Deployment", "web", 1), ("StatefulSet", "db", 2), ("DaemonSet", "agent", 1)];
    let pin = |kind: &str, app| format!("{}-{app}", kind.to_lowercase());
    apps.iter().for_each(|(kind, app, _)| namespace.apply(&Namespace::workload(kind, app, pulling(&source))));
    for (kind, app, _) in apps {
        namespace.kubectl(&format!("rollout status {kind}/{app}"));
        hooked.pin_is(&pin(kind, app), "Pinned", &world.pinned(&source, &old));
    }
    let status = longshore(&format!("status -n {}", namespace.name)).json(0);
    assert_has(&row(&status, "web")["notes"], "1 of its pods will use the source");

    world.push("app:1", &new);
    eventually("the new push is mirrored", || scheduler.records()[0]["status"]["digest"] == new.digest);
    namespace.kubectl("delete pods --all");
    apps.iter().for_each(|(_, app, count)| namespace.runs(app, *count, &world.pinned(&source, &old)));
    assert_eq!((namespace.marker("web"), namespace.image("deployment/web")), ("old".into(), source.clone()));

    namespace.kubectl("rollout restart deployment/web statefulset/db daemonset/agent");
    apps.iter()
        .for_each(|(kind, app, _)| hooked.pin_is(&pin(kind, app), "Pinned", &world.pinned(&source, &new)));
    namespace.kubectl("rollout status deployment/web");
    assert_eq!(namespace.marker("web"), "new");

    namespace.kubectl("rollout undo deployment/web");
    namespace.runs("web", 1, &world.pinned(&source, &old));
    hooked.pin_is("deployment-web", "Pinned", &world.pinned(&source, &old));
}

#[test]
fn an_export_knows_the_mirror_of_a_pin_that_no_pod_has_used_yet() {
    let hooked = Hooked::start("", None);
    let Hooked { world, namespace, .. } = &hooked;
    let (image, folder) = (Image::runnable("app"), TempDir::new().unwrap());
    let source = world.push("app:1", &image);
    let (pinned, mut idle) =
        (world.pinned(&source, &image), Namespace::workload("Deployment", "idle", pod_spec(&source)));
    idle["spec"]["replicas"] = 0.into();
    namespace.apply(&idle);
    hooked.pin_is("deployment-idle", "Pinned", &pinned);
    world.from.rule(|_| reply(404, &[], ""));

    longshore(&format!("export -n {} --to {}", namespace.name, folder.path().display())).exits(0);

    let inventory = std::fs::read(folder.path().join("inventory.json")).unwrap();
    let saved = &serde_json::from_slice::<Value>(&inventory).unwrap()["images"][0];
    assert_eq!(saved["digest"], image.digest);
    assert_has(&pinned, &format!("{}:1@", saved["mirrors"][0].as_str().unwrap()));
}

#[test]
fn only_confirmed_images_are_rewritten_and_sidecars_too_but_not_while_paused_or_down() {
    let mut hooked = Hooked::start("", None);
    let Hooked { world, namespace, .. } = &hooked;
    let ([app, proxy], name) = ([Image::runnable("app"), Image::runnable("proxy")], namespace.name.clone());
    let (source, sidecar, unused) =
        (world.push("app:1", &app), world.push("proxy:1", &proxy), world.push("unused:1", &app));
    let (_injector, pinned) = (Registration::injector(namespace, &sidecar), world.pinned(&source, &app));
    namespace.deploy("Deployment", "web", &source);

    let bare = Namespace::workload("Pod", "bare", pod_spec(&source));
    let mut admitted = Value::Null;
    eventually("both containers are rewritten", || {
        admitted = namespace.admits(&bare);
        let containers = &admitted["spec"]["containers"];
        containers[0]["image"] == pinned && containers[1]["image"] == world.pinned(&sidecar, &proxy)
    });
    let record = admitted["metadata"]["annotations"]["longshore.io/original-images"].to_string();
    [&source, &sidecar].iter().for_each(|image| assert_has(&record, &format!(r#"\"original\":\"{image}\""#)));
    assert_eq!((hooked.given(&unused), hooked.scheduler.records().len()), (json!(unused), 2));
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Database", "name": "db", "uid": "1", "controller": true}]);
    for (field, value) in [("ownerReferences", owner), ("annotations", json!({"longshore.io/skip": "true"}))]
    {
        let mut spared = bare.clone();
        spared["metadata"][field] = value;
        assert_eq!(namespace.admits(&spared)["spec"]["containers"][0]["image"], source);
    }

    // A certificate that is 80 days old is replaced, and both are trusted meanwhile.
    let mut secret = kubectl(&format!("get secret {name}-tls -o json"), "").exits(0).json();
    let (key, pem) = secret["data"].as_object().unwrap().iter().next().unwrap();
    let (made, rest) = key.split_once('-').unwrap();
    secret["data"] = json!({format!("{}-{rest}", made.parse::<u64>().unwrap() - 80 * 86_400): pem});
    let bundle = || {
        kubectl(&format!("get mutatingwebhookconfiguration {name} -o jsonpath={{..caBundle}}"), "")
            .stdout
            .len()
    };
    let one = bundle();
    kubectl("replace -f -", &secret.to_string()).exits(0);
    eventually("two authorities are trusted", || bundle() > one * 3 / 2);
    assert_eq!(hooked.given(&source), pinned);

    kubectl(&format!("create configmap {name} --from-literal paused=true"), "").exits(0);
    eventually("it is paused", || hooked.given(&source) == source);
    kubectl(&format!("delete configmap {name}"), "").exits(0);
    eventually("it goes on", || hooked.given(&source) == pinned);
    hooked.world.mirror.switch_off();
    eventually("the mirror counts as down", || hooked.given(&source) == source);
}

#[test]
fn a_policy_that_denies_the_mirror_never_keeps_pods_from_being_made() {
    let folder = TempDir::new().unwrap();
    certify(folder.path(), "127.0.0.1");
    let hooked = Hooked::start("", Some(&folder));
    let Hooked { world, namespace, .. } = &hooked;
    let image = Image::runnable("a");
    let [early, late] = ["early:1", "late:1"].map(|name| world.push(name, &image));
    namespace.deploy("Deployment", "early", &early);
    eventually("it is rewritten", || hooked.given(&early) == world.pinned(&early, &image));

    let _denial = Registration::denial(namespace, &world.prefix());

    namespace.deploy("Deployment", "late", &late);
    hooked.pin_is("deployment-late", "Denied", &world.pinned(&late, &image));
    assert_has(namespace.event("late", "Denied"), "not an approved registry");
    assert_eq!(hooked.given(&late), late);
    // This one was pinned before there was a policy.
    for app in ["early", "late"] {
        namespace.kubectl(&format!("scale deployment/{app} --replicas 2"));
        eventually("its second pod is made", || namespace.pods(app).len() == 2);
    }
    hooked.pin_is("deployment-early", "Denied", &world.pinned(&early, &image));
}

#[test]
fn a_pod_is_rescued_from_a_failing_source_and_later_from_a_failing_mirror() {
    needs_node!();
    let hooked = Hooked::start("--fallback-after 2s --fallback-hold 15s", None);
    let Hooked { world, namespace, .. } = &hooked;
    let (image, refuse_nodes) = (Image::runnable("a"), |seen: &longshore_tests::Seen| {
        if seen.header("user-agent").starts_with("containerd") { reply(403, &[], "") } else { Fault::None }
    });
    let source = world.push("app:1", &image);
    let (pinned, fallen) = (world.pinned(&source, &image), format!("{source}@{}", image.digest));
    world.from.rule(refuse_nodes);
    namespace.apply(&Namespace::workload("Deployment", "web", pulling(&source)));
    namespace.runs("web", 1, &pinned);

    world.from.rule(|_| Fault::None);
    world.to.rule(refuse_nodes);
    namespace.kubectl("delete pods --all");

    namespace.runs("web", 1, &fallen);
    assert_has(namespace.event("web", "FellBack"), "403");
    world.to.rule(|_| Fault::None);
    hooked.pin_is("deployment-web", "Pinned", &pinned);
    assert_eq!(namespace.get("deployment/web")["metadata"]["generation"], 1);
}
