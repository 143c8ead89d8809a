//! The sandbox's cluster, by way of kubectl. Each test has a namespace of its own.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Output, eventually, run};

/// False in a sandbox without root, which CI refuses to start.
pub fn has_node() -> bool {
    std::env::var_os("SANDBOX_NODE").is_some()
}

pub(crate) fn node_address() -> String {
    std::env::var("SANDBOX_NODE_IP").unwrap()
}

/// Its folder, which has each server's log.
pub fn sandbox() -> String {
    std::env::var("SANDBOX_DIR").expect("this test needs the sandbox; use make test")
}

/// Where the node looks for `HOST/hosts.toml`.
pub fn hosts_dir() -> String {
    format!("{}/hosts.d", sandbox())
}

/// Lets the node pull from `host`: by TLS if it has an authority, and else by plain HTTP.
pub fn tell_node_of(host: &str, authority: Option<PathBuf>) {
    let folder = format!("{}/{host}", hosts_dir());
    let table = match authority {
        Some(file) => format!("[host.'https://{host}']\nca = '{}'", file.display()),
        None => format!("[host.'http://{host}']"),
    };
    fs::create_dir_all(&folder).unwrap();
    fs::write(format!("{folder}/hosts.toml"), table).unwrap();
}

/// Runs kubectl with `line`'s words. It refuses any cluster but the sandbox's.
pub fn kubectl(line: &str, input: &str) -> Output {
    run(
        Command::new("kubectl")
            .arg(format!("--kubeconfig={}/kubeconfig", sandbox()))
            .args(line.split_whitespace()),
        input,
    )
}

/// The same for Helm.
pub fn helm(line: &str, input: &str) -> Output {
    let mut helm = Command::new("helm");
    helm.env("HOME", sandbox()).arg(format!("--kubeconfig={}/kubeconfig", sandbox()));
    run(helm.args(line.split_whitespace()), input)
}

/// One container, `app`.
pub fn pod_spec(image: &str) -> Value {
    json!({"terminationGracePeriodSeconds": 0, "containers": [{"name": "app", "image": image}]})
}

pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn create() -> Self {
        let namespace = Self { name: format!("test-{:08x}", fastrand::u32(..)) };
        kubectl(&format!("create namespace {}", namespace.name), "").exits(0);
        eventually("the namespace has its account", || {
            namespace.try_kubectl("get serviceaccount default").code == 0
        });
        namespace
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line).exits(0).stdout.trim().into()
    }

    pub fn try_kubectl(&self, line: &str) -> Output {
        kubectl(&format!("-n {} {line}", self.name), "")
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        kubectl(&format!("-n {} apply -f -", self.name), &object.to_string()).exits(0);
    }

    /// The smallest object of `kind` that runs `pod`. Its pods are labelled `app: NAME`.
    pub fn workload(kind: &str, name: &str, mut pod: Value) -> Value {
        let labels = json!({"app": name});
        if kind.ends_with("Job") {
            pod["restartPolicy"] = "Never".into();
        }
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let (version, spec) = match kind {
            "Pod" => ("v1", pod),
            "ReplicationController" => ("v1", json!({"selector": labels, "template": template})),
            "Job" => ("batch/v1", json!({"template": template})),
            "CronJob" => (
                "batch/v1",
                json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": {"template": template}}}),
            ),
            "StatefulSet" => {
                ("apps/v1", json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template}))
            }
            _ => ("apps/v1", json!({"selector": {"matchLabels": labels}, "template": template})),
        };
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec})
    }

    #[track_caller]
    pub fn deploy(&self, kind: &str, name: &str, image: &str) {
        self.apply(&Self::workload(kind, name, pod_spec(image)));
    }

    /// Makes a PersistentVolumeClaim that is bound to `folder`, which any user may then write to.
    pub fn claim(&self, name: &str, folder: &Path) {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        let (volume, size, modes) =
            (format!("{}-{name}", self.name), json!({"storage": "1Gi"}), ["ReadWriteMany"]);
        self.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume},
            "spec": {"capacity": size, "accessModes": modes, "hostPath": {"path": folder}}}));
        self.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {"resources": {"requests": size}, "accessModes": modes, "volumeName": volume}}));
    }

    /// As in `get("deployment/web")`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.try_kubectl(&format!("get {what} -o json")).exits(0).json()
    }

    /// One value of a Secret.
    pub fn secret(&self, name: &str, key: &str) -> String {
        let encoded = self.get(&format!("secret {name}"))["data"][key].take();
        String::from_utf8(STANDARD.decode(encoded.as_str().unwrap_or_default()).unwrap()).unwrap()
    }

    /// The image of an object's first container.
    #[track_caller]
    pub fn image(&self, what: &str) -> String {
        let object = self.get(what);
        let places = ["", "/spec/template", "/spec/jobTemplate/spec/template"];
        places
            .iter()
            .find_map(|place| object.pointer(&format!("{place}/spec/containers/0/image"))?.as_str())
            .unwrap()
            .into()
    }

    pub fn pods(&self, app: &str) -> Vec<Value> {
        let all = self.get(&format!("pods -l app={app}"))["items"].as_array().unwrap().clone();
        all.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    /// Waits until `app` has exactly `count` pods, all ready on `image`.
    #[track_caller]
    pub fn runs(&self, app: &str, count: usize, image: &str) {
        let ready = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["spec"]["containers"][0]["image"] == image
        };
        eventually(&format!("{app} runs {count} of {image}"), || {
            let pods = self.pods(app);
            pods.len() == count && pods.iter().all(ready)
        });
    }

    #[track_caller]
    pub fn fails_to_pull(&self, app: &str) {
        eventually(&format!("{app} fails to pull"), || {
            self.pods(app).iter().any(|pod| pod["status"].to_string().contains("ImagePull"))
        });
    }

    /// Waits for an Event of that reason, and returns what it says.
    #[track_caller]
    pub fn event(&self, name: &str, reason: &str) -> String {
        let mut message = String::new();
        eventually(&format!("{name} has a {reason} Event"), || {
            message = self.kubectl(&format!(
                "get events --field-selector involvedObject.name={name},reason={reason} -o jsonpath={{.items[*].message}}"
            ));
            !message.is_empty()
        });
        message
    }

    /// The pod that the API server would store, after its webhooks.
    #[track_caller]
    pub fn admits(&self, pod: &Value) -> Value {
        kubectl(&format!("-n {} create --dry-run=server -o json -f -", self.name), &pod.to_string())
            .exits(0)
            .json()
    }

    /// Waits until the ready pods of `app` are exactly these, by the marker file in each.
    #[track_caller]
    pub fn serves(&self, app: &str, markers: &[&str]) {
        eventually(&format!("{app} serves {markers:?}"), || {
            let pods = self.pods(app);
            let ready = pods.iter().filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
            let read = |pod: &Value| {
                self.try_kubectl(&format!(
                    "exec {} -c app -- /busybox cat /marker",
                    pod["metadata"]["name"].as_str().unwrap()
                ))
                .stdout
            };
            pods.len() == markers.len() && ready.map(read).eq(markers.iter().copied())
        });
    }

    pub fn uids(&self, app: &str) -> Vec<Value> {
        self.pods(app).iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
    }

    /// What the first pod of `app` found in its image.
    pub fn marker(&self, app: &str) -> String {
        let mut log = String::new();
        eventually("the pod prints its marker", || {
            log = self
                .kubectl(&format!("logs {} -c app", self.pods(app)[0]["metadata"]["name"].as_str().unwrap()));
            !log.is_empty()
        });
        log
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.try_kubectl("get all,events -o wide").stdout);
        }
        kubectl(&format!("delete namespace {} --wait=false", self.name), "");
    }
}
