//! The scheduler on a large cluster: a real API server, filled directly, with no controller or node.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::sleep,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use longshore_tests::{
    ControlPlane, Image, RUNTIME, Registry, Running, certify, eventually, fetch, free_port, longshore,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{RUNS, judge, median, quantile};

const NAMESPACES: usize = 50;
const PODS_EACH: usize = 4;
const WORKLOADS_PER_IMAGE: usize = 5;
const IDLE: Duration = Duration::from_secs(60);

struct World {
    plane: ControlPlane,
    source: Registry,
    mirror: Registry,
    images: Vec<(String, String)>,
}

struct Scheduler {
    running: Running,
    port: u16,
    ready: f64,
}

pub(crate) fn run() {
    let plane = ControlPlane::start("SANDBOX_BARE", "1");
    plane.kubectl("create -f -", &longshore("crds").exits(0).stdout).exits(0);
    let mut world = World { plane, source: Registry::start(), mirror: Registry::start(), images: Vec::new() };
    for number in 0..NAMESPACES {
        world.create("/api/v1/namespaces", json!({"metadata": {"name": format!("team-{number}")}}));
        world.create(
            &format!("/api/v1/namespaces/team-{number}/serviceaccounts"),
            json!({"metadata": {"name": "default"}}),
        );
    }
    let [small, large] = [500, 5000].map(|workloads| {
        world.grow(workloads);
        let starts = [(); RUNS].map(|()| world.start("").ready);
        let scheduler = world.start("");
        let (share, writes) = world.idle(&scheduler);
        let (ready, memory) = (median(starts), scheduler.running.peak_memory().unwrap() as f64);
        let what = format!("{workloads} workloads");
        judge(&what, format!("ready in {ready:.1} s"), "15 s", ready <= 15.0);
        judge(&what, format!("a peak of {memory} MiB"), "100 MiB", memory <= 100.0);
        judge(
            &what,
            format!("idle, {share:.2}% of a core and {writes} writes besides the Lease's"),
            "1% and none",
            share < 1.0 && writes == 0.0,
        );
        let patched = median((0..15).map(|number| world.patched(workloads + 10_000 + number)));
        judge(&what, format!("a new one is patched in {patched:.2} s"), "1 s", patched < 1.0);
        (ready, memory)
    });
    let (time, memory) = (large.0 / small.0, large.1 / small.1);
    judge(
        "ten times the cluster",
        format!("{time:.1}× the time and {memory:.1}× the memory"),
        "10×",
        time.max(memory) <= 10.0,
    );
    let waits = world.admissions();
    let p99 = quantile(waits.clone(), 0.99);
    judge(
        "admission, 500 a second",
        format!("p50 {:.2} ms, p99 {p99:.2} ms", median(waits)),
        "5 ms",
        p99 < 5.0,
    );
}

fn template(name: &str, image: &str) -> Value {
    let env: Vec<_> =
        (0..8).map(|number| json!({"name": format!("SETTING_{number}"), "value": "some value"})).collect();
    let container = json!({"name": "app", "image": image, "env": env, "ports": [{"containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}, "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}}});
    let labels =
        json!({"app": name, "app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.2.3"});
    json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}})
}

fn deployment(name: &str, image: &str) -> Value {
    let template = template(name, image);
    let spec =
        json!({"replicas": PODS_EACH, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"metadata": {"name": name, "labels": template["metadata"]["labels"]}, "spec": spec})
}

fn owned(mut object: Value, name: String, owner: &Value) -> Value {
    let (kind, metadata) = (&owner["kind"], &owner["metadata"]);
    object["metadata"]["name"] = name.into();
    object["metadata"]["labels"]["pod-template-hash"] = "5d8f7c9b64".into();
    object["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true}]);
    object
}

impl World {
    async fn send(&self, method: Method, path: &str, body: &Value) -> Value {
        let answer = self.plane.request(method, path).body(body.to_string()).send().await.unwrap();
        let (status, text) = (answer.status(), answer.text().await.unwrap());
        assert!(status.is_success(), "{text}");
        text.parse().unwrap()
    }

    fn create(&self, path: &str, body: Value) {
        RUNTIME.block_on(self.send(Method::POST, path, &body));
    }

    async fn add(&self, number: usize) {
        let (name, (image, digest)) =
            (format!("service-{number}"), &self.images[number / WORKLOADS_PER_IMAGE]);
        let (apps, pods) = (
            format!("/apis/apps/v1/namespaces/team-{}", number % NAMESPACES),
            format!("/api/v1/namespaces/team-{}/pods", number % NAMESPACES),
        );
        let owner = self.send(Method::POST, &format!("{apps}/deployments"), &deployment(&name, image)).await;
        let set = owned(deployment(&name, image), format!("{name}-5d8f7c9b64"), &owner);
        let set = self.send(Method::POST, &format!("{apps}/replicasets"), &set).await;
        let status = json!({"name": "app", "image": image, "imageID": format!("{image}@{digest}"), "ready": true, "restartCount": 0, "state": {"running": {}}});
        let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [status]}});
        for pod in (0..PODS_EACH).map(|place| format!("{name}-5d8f7c9b64-x{place}k2p")) {
            let mut object = owned(template(&name, image), pod.clone(), &set);
            object["spec"]["nodeName"] = format!("node-{}", number % 200).into();
            self.send(Method::POST, &pods, &object).await;
            self.send(Method::PATCH, &format!("{pods}/{pod}/status"), &status).await;
        }
    }

    /// To so many workloads, all moved to the mirror.
    fn grow(&mut self, workloads: usize) {
        let (had, began) = (self.images.len(), Instant::now());
        for (number, image) in (had..workloads / WORKLOADS_PER_IMAGE).map(|number| (number, Image::small())) {
            self.images
                .push((self.source.push(&format!("shop/service-{number}:1.2.3"), &image), image.digest));
        }
        RUNTIME.block_on(
            stream::iter(had * WORKLOADS_PER_IMAGE..workloads)
                .for_each_concurrent(32, |number| self.add(number)),
        );
        let (filled, scheduler) = (Instant::now(), self.start("--max-rollouts 1000"));
        while scheduler.metric(r#"workloads{state="in_place"}"#) < workloads as f64 {
            sleep(Duration::from_secs(1));
        }
        println!(
            "  filled in {:.0?}; mirrored and moved in {:.0?}, in a peak of {} MiB",
            filled - began,
            filled.elapsed(),
            scheduler.running.peak_memory().unwrap()
        );
    }

    fn start(&self, flags: &str) -> Scheduler {
        let (port, began) = (free_port(), Instant::now());
        let line = format!(
            "run --to {} --instance bench-{port} --listen 127.0.0.1:{port} {flags}",
            self.mirror.prefix()
        );
        let running =
            longshore(&line).env("KUBECONFIG", self.plane.file("kubeconfig").to_str().unwrap()).spawn();
        while fetch(&format!("http://127.0.0.1:{port}/readyz")) != "ok\n" {
            assert!(running.peak_memory().is_some(), "{}", running.log());
            sleep(Duration::from_millis(20));
        }
        Scheduler { running, port, ready: began.elapsed().as_secs_f64() }
    }

    /// The percentage of a core, and the writes, over a minute in which nothing changes.
    fn idle(&self, scheduler: &Scheduler) -> (f64, f64) {
        let writes = || {
            let metrics = self.plane.kubectl("get --raw /metrics", "").exits(0).stdout;
            let is_write = |line: &&str| {
                ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
                    .iter()
                    .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
            };
            let counts = metrics
                .lines()
                .filter(|line| line.starts_with("apiserver_request_total") && !line.contains("\"leases\""))
                .filter(is_write);
            counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
        };
        scheduler.settle();
        let before = (writes(), scheduler.running.cpu_time());
        sleep(IDLE);
        ((scheduler.running.cpu_time() - before.1) / IDLE.as_secs_f64() * 100.0, writes() - before.0)
    }

    /// Seconds from a Deployment of a new image being created to its naming the mirror.
    fn patched(&self, number: usize) -> f64 {
        let (name, path) = (format!("new-{number}"), "/apis/apps/v1/namespaces/team-0/deployments");
        let image = self.source.push(&format!("{name}:1"), &Image::small());
        sleep(Duration::from_secs(1));
        let began = Instant::now();
        self.create(path, deployment(&name, &image));
        while RUNTIME.block_on(self.send(Method::GET, &format!("{path}/{name}"), &Value::Null))["spec"]["template"]
            ["spec"]["containers"][0]["image"]
            == image
        {
            sleep(Duration::from_millis(10));
        }
        began.elapsed().as_secs_f64()
    }

    /// Milliseconds for each of 10 s of reviews, counted from when it was due. Pods change meanwhile,
    /// so that the planner is at work.
    fn admissions(&self) -> Vec<f64> {
        let (folder, port, over) = (tempfile::tempdir().unwrap(), free_port(), AtomicBool::new(false));
        certify(folder.path(), "127.0.0.1");
        let scheduler = self.start(&format!(
            "--rewrite admission --webhook-listen 127.0.0.1:{port} --webhook-cert-dir {}",
            folder.path().display()
        ));
        scheduler.settle();
        let http =
            reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        let review = async |number: usize| {
            let request = json!({"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "team-1", "object": template("new", &self.images[number % self.images.len()].0)});
            let post = http
                .post(format!("https://127.0.0.1:{port}/mutate"))
                .body(json!({"request": request}).to_string());
            assert!(post.send().await.unwrap().text().await.unwrap().contains("JSONPatch"));
        };
        let churn = async {
            while !over.load(Relaxed) {
                let change = json!({"metadata": {"labels": {"beat": fastrand::u32(..).to_string()}}});
                self.send(
                    Method::PATCH,
                    "/api/v1/namespaces/team-0/pods/service-0-5d8f7c9b64-x0k2p",
                    &change,
                )
                .await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        RUNTIME.block_on(async {
            futures::future::join_all((0..16).map(&review)).await;
            let began = Instant::now();
            let timed = async |number| {
                let due = began + Duration::from_millis(2 * number as u64);
                review(number).await;
                due.elapsed().as_secs_f64() * 1000.0
            };
            let mut beat = tokio::time::interval_at(began.into(), Duration::from_millis(2));
            let ticks = stream::poll_fn(|context| beat.poll_tick(context).map(Some));
            let load = async {
                let waits = ticks
                    .zip(stream::iter(0..5000))
                    .map(|(_, number)| timed(number))
                    .buffer_unordered(256)
                    .collect()
                    .await;
                over.store(true, Relaxed);
                waits
            };
            tokio::join!(load, churn).0
        })
    }
}

impl Scheduler {
    fn settle(&self) {
        eventually("the scheduler has settled", || {
            let before = self.running.cpu_time();
            sleep(Duration::from_secs(2));
            self.running.cpu_time() - before < 0.1
        });
    }

    fn metric(&self, name: &str) -> f64 {
        let metrics = fetch(&format!("http://127.0.0.1:{}/metrics", self.port));
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&format!("longshore_{name} "))?.parse().ok())
            .unwrap_or_default()
    }
}
