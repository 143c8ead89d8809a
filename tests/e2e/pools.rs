//! Runner pools, as real pods of a scheduler that the chart installed.

use std::{fs, process::Command};

use longshore_tests::{
    Fault, Gate, Image, Namespace, PASSWORD, Registry, Release, eventually, kubectl, longshore, run,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Registries, assert_has,
    exports::{ends, export},
    row,
};

struct Site {
    world: Registries,
    workloads: Namespace,
    release: Release,
}

impl Site {
    fn start(prepare: impl FnOnce(&Namespace), mut runners: Value) -> Self {
        let (world, workloads) = (Registries::on_node(), Namespace::create());
        runners["enabled"] = true.into();
        let values = json!({"mirror": {"to": world.prefix(), "namespaces": [workloads.name]}, "runners": runners,
            "registries": {"insecure": [world.from.host, world.to.host]}});
        Self { release: Release::install_beside(values, prepare), world, workloads }
    }

    fn home(&self) -> &Namespace {
        &self.release.namespace
    }

    fn address(&self) -> (String, String) {
        (
            format!("longshore.{}.svc", self.home().name),
            self.home().kubectl("get service longshore -o jsonpath={.spec.clusterIP}"),
        )
    }

    /// The sandbox has no DNS.
    fn pool(&self, name: &str, mut spec: Value) -> Value {
        let (host, ip) = self.address();
        spec["podTemplate"]["spec"]["hostAliases"] = json!([{"ip": ip, "hostnames": [host]}]);
        spec["vars"]["timeout"] = "10m".into();
        json!({"apiVersion": "longshore.io/v1alpha1", "kind": "RunnerPool", "metadata": {"name": name}, "spec": spec})
    }

    /// Images in use whose blobs do not arrive until the gate is opened.
    fn held(&self, names: &[&str]) -> (Gate, Vec<String>) {
        let (gate, world) = (Gate::default(), &self.world);
        let shut = gate.clone();
        world.from.rule(
            move |seen| if seen.is("GET", "/blobs/") { Fault::Hold(shut.clone()) } else { Fault::None },
        );
        let deploy = |name: &&str| {
            let image = world.push(&format!("{name}:1"), &Image::small());
            self.workloads.deploy("CronJob", name, &image);
            image
        };
        (gate, names.iter().map(deploy).collect())
    }

    /// Waits for its ready, busy and draining runners, and its backlog.
    #[track_caller]
    fn has(&self, pool: &str, counts: [u32; 4]) {
        eventually(&format!("{pool} has {counts:?}"), || {
            let status = self.home().get(&format!("runnerpool {pool}"))["status"].take();
            ["ready", "busy", "draining", "backlog"].map(|count| status[count].clone()) == counts
        });
    }

    fn runners(&self) -> Vec<String> {
        self.home()
            .kubectl("get pods -l longshore.io/pool -o jsonpath={.items[*].metadata.name}")
            .split_whitespace()
            .map(Into::into)
            .collect()
    }

    /// Each must arrive at its first attempt, by way of `pool`.
    #[track_caller]
    fn delivered(&self, pool: &str, images: &[String]) {
        for image in images {
            let task = &self.release.scheduler.reaches(image, "Mirrored")["status"]["task"];
            assert_eq!(
                [&task["attempt"], &task["queue"]],
                [&json!(1), &json!(format!("{}/{pool}", self.home().name))]
            );
        }
    }

    fn downloads(&self, name: &str) -> usize {
        self.world.from.seen("GET", &format!("/{name}/blobs/")).len()
    }
}

#[test]
fn pods_follow_the_backlog_and_outlast_a_kill_a_new_template_and_a_failover() {
    needs_node!();
    let site = Site::start(|_| (), json!({}));
    let mut pool =
        site.pool("fleet", json!({"maxReplicas": 3, "idleSeconds": 3, "vars": {"concurrency": 1}}));
    site.home().apply(&pool);
    site.home().kubectl("wait runnerpool fleet --for condition=Ready --timeout 120s");
    assert_eq!(site.runners().len(), 0);

    let (gate, images) = site.held(&["a", "b", "c", "d", "e", "f", "g"]);
    site.has("fleet", [3, 3, 0, 4]);
    assert_eq!(site.runners().len(), 3);
    let reconciles = || {
        site.release
            .metrics(&site.release.leader())
            .lines()
            .find(|line| line.starts_with("longshore_pool_reconciles"))
            .map(String::from)
    };
    assert_eq!(reconciles().unwrap(), "longshore_pool_reconciles_total 1");
    site.release.signal(&site.runners()[0], "KILL");
    assert_has(site.home().event("fleet", "RunnerDied"), "exit code 137");
    gate.open();
    site.delivered("fleet", &images);
    eventually("no runner is left", || site.runners().is_empty());

    let (gate, images) = site.held(&["h"]);
    eventually("it is being copied", || site.downloads("h") == 2);
    let old = site.runners().remove(0);
    pool["spec"]["podTemplate"]["metadata"] = json!({"labels": {"colour": "blue"}});
    site.home().apply(&pool);
    site.has("fleet", [1, 1, 1, 0]);
    assert_eq!(
        site.home().get(&format!("pod {old}"))["metadata"]["labels"]["longshore.io/terminating"],
        "true"
    );
    let leader = site.release.leader();
    site.home().kubectl(&format!("delete pod {leader}"));
    eventually("the next leader has heard from both", || {
        site.release.metrics(&site.release.leader()).contains(r#"state="busy"} 1"#)
    });
    gate.open();
    site.delivered("fleet", &images);
    assert_eq!(site.downloads("h"), 2);
    eventually("no runner is left", || site.runners().is_empty());

    site.home().kubectl("delete runnerpool fleet");
    eventually("all that it owned has gone", || {
        site.home().kubectl("get secrets,serviceaccounts -l longshore.io/pool -o name").is_empty()
    });
    let unclaimed = site.world.push("unclaimed:1", &Image::small());
    site.workloads.deploy("CronJob", "unclaimed", &unclaimed);
    assert_eq!(
        site.release.scheduler.reaches(&unclaimed, "Mirrored")["status"]["task"]["queue"],
        "InProcess"
    );
}

#[test]
fn a_deployment_drains_reaches_a_private_registry_and_exports_to_a_volume() {
    needs_node!();
    let (private, folder, elsewhere) =
        (Registry::on_node(true), TempDir::new().unwrap(), Namespace::create());
    let site = Site::start(
        |home| home.claim("backups", folder.path()),
        json!({"secrets": [format!("{}/login", elsewhere.name)]}),
    );
    let secret = |name: &str, data: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    elsewhere.apply(&secret("login", json!({"username": "team", "password": "stale"})));
    site.home()
        .apply(&secret("authority", json!({"ca.crt": fs::read_to_string(private.ca_file()).unwrap()})));
    let volume = json!({"volumes": [{"name": "out", "persistentVolumeClaim": {"claimName": "backups"}}],
        "containers": [{"name": "runner", "volumeMounts": [{"name": "out", "mountPath": "/backups"}]}]});
    let secrets = json!([{"name": "login", "namespace": elsewhere.name, "var": format!("auths/{}", private.host)}, {"name": "authority"},
        {"name": "absent"}, {}, {"name": "other", "namespace": elsewhere.name}]);
    let hosts = json!({"hosts": [private.host, site.world.from.host]});
    let mut pool = site.pool("near", json!({"mode": "Deployment", "minReplicas": 1, "tasks": hosts, "varSecrets": secrets, "podTemplate": {"spec": volume}}));
    site.home().apply(&pool);
    site.has("near", [1, 0, 0, 0]);
    let warning = site.home().event("near", "VarsLeftOut");
    ["no Secret", "has no name", "runners.secrets"].into_iter().for_each(|cause| assert_has(&warning, cause));
    assert_eq!(row(&site.release.exec("doctor -o json").json(), "permissions")["result"], "ok");

    let closed = private.push("closed:1", &Image::small());
    site.workloads.deploy("CronJob", "closed", &closed);
    assert_has(&site.release.scheduler.reaches(&closed, "Failed")["status"]["conditions"], "401");
    elsewhere.apply(&secret("login", json!({"username": "team", "password": PASSWORD})));
    eventually("the new password is tried", || {
        site.release
            .scheduler
            .records()
            .iter()
            .any(|record| record["status"]["conditions"][0]["reason"] == "Mirrored")
    });
    site.has("near", [1, 0, 0, 0]);

    let (gate, images) = site.held(&["slow"]);
    site.has("near", [1, 1, 0, 0]);
    pool["spec"]["vars"]["connections"] = 8.into();
    site.home().apply(&pool);
    site.has("near", [1, 1, 1, 0]);
    gate.open();
    site.delivered("near", &images);
    assert_eq!(site.downloads("slow"), 2);

    site.home().apply(&export(
        "disk",
        json!({"basePath": "/backups", "storage": {"target": "FILE"}, "runnerPool": "near"}),
    ));
    ends(site.home(), "disk", "COMPLETED");
    assert_eq!(longshore(&format!("verify {}/disk", folder.path().display())).json(0)["images"], 2);
    site.home().kubectl("delete cie disk --timeout 120s");
    assert!(!folder.path().join("disk").exists());

    refuses_strangers(&site, &elsewhere);

    site.home().kubectl("apply -f ../examples/runner-pool.yaml");
    site.home().kubectl("wait runnerpool on-prem --for condition=Ready --timeout 120s");
}

fn refuses_strangers(site: &Site, elsewhere: &Namespace) {
    let (home, (host, _), files) = (site.home(), site.address(), TempDir::new().unwrap());
    home.apply(&site.pool("other", json!({"tasks": {"kinds": []}})));
    home.kubectl("wait runnerpool other --for condition=Ready --timeout 120s");
    let field = |pool: &str, key| home.secret(&format!("{pool}-runner"), key);
    fs::write(files.path().join("ca"), field("near", "scheduler-ca.crt")).unwrap();
    let leader = home.kubectl(&format!("get pod {} -o jsonpath={{.status.podIP}}", site.release.leader()));
    let post = |token: &str, route: &str, body: &str| {
        let url = format!("https://{host}:8444/v1/pools/{}/near/{route}", home.name);
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--data-binary",
            "@-",
            "--resolve",
            &format!("{host}:8444:{leader}"),
            &url,
        ]);
        run(
            curl.arg("--cacert")
                .arg(files.path().join("ca"))
                .args(["-H", &format!("Authorization: Bearer {token}")]),
            body,
        )
        .stdout
    };
    let report = json!({"version": 1, "runner": "x", "process": "y", "completion": {"version": 1, "id": "a/1", "attempt": 1}}).to_string();
    let (own, foreign) = (field("near", "token"), field("other", "token"));
    let answers = [
        post("wrong", "lease", &report),
        post(&foreign, "lease", &report),
        post(&own, "completion", &report),
        post(&own, "heartbeat", &report),
    ];
    assert_eq!(answers, ["401", "401", "409", "200"]);
    assert_eq!(post(&own, "heartbeat", &" ".repeat((1 << 20) + 1)), "413");
    assert!(!home.kubectl("get pods,deployments,events,runnerpools -o yaml").contains(&own));

    let account = format!("--as system:serviceaccount:{}:near-runner", home.name);
    assert_eq!(home.try_kubectl(&format!("auth can-i get secrets {account}")).stdout.trim(), "no");
    home.kubectl("create role pools --verb get,create --resource runnerpools");
    home.kubectl("create rolebinding pools --role pools --user intern");
    let denied = kubectl(
        &format!("-n {} --as intern create -f -", home.name),
        &site.pool("theirs", json!({})).to_string(),
    );
    assert_has(denied.exits(1).stderr, "may create pods");
    assert!(!site.release.may(&format!("create pods -n {}", elsewhere.name)));
}
