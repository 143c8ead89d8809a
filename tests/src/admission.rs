//! Other parties to admission: a policy, a sidecar injector, and the registration of a webhook.

use std::{fs, io};

use axum::{Router, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::{Namespace, certify, eventually, free_port, kubectl, pod_spec, tls};

const API: &str = "admissionregistration.k8s.io/v1";

/// Cluster-wide objects that concern one namespace, until this is dropped.
pub struct Registration {
    objects: String,
    server: Option<JoinHandle<io::Result<()>>>,
}

fn pod_creation() -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}])
}

fn only(namespace: &Namespace) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace.name}})
}

impl Registration {
    fn of(objects: Vec<Value>) -> Self {
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        kubectl("apply -f -", &objects).exits(0);
        Self { objects, server: None }
    }

    /// Webhooks are called in the order of their names.
    pub fn webhook(name: &str, namespace: &Namespace, address: &str, authority: Option<&TempDir>) -> Self {
        let mut client = json!({"url": format!("https://{address}/mutate")});
        if let Some(folder) = authority {
            client["caBundle"] = STANDARD.encode(fs::read(folder.path().join("ca.pem")).unwrap()).into();
        }
        let hook = json!({
            "name": "pods.example.com", "clientConfig": client, "rules": pod_creation(), "namespaceSelector": only(namespace),
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore", "reinvocationPolicy": "IfNeeded",
        });
        Self::of(vec![
            json!({"apiVersion": API, "kind": "MutatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": [hook]}),
        ])
    }

    /// Adds a container, `sidecar`, to every pod, after any other webhook has had its first turn.
    pub fn injector(namespace: &Namespace, image: &str) -> Self {
        let add = json!([{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": image}}]);
        let inject = async move |body: String| {
            let request = serde_json::from_str::<Value>(&body).unwrap()["request"].take();
            let patch = if request["object"]["spec"]["containers"][1].is_null() { add } else { json!([]) };
            let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch.to_string())});
            let review =
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            ([("content-type", "application/json")], review.to_string())
        };
        let (folder, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        certify(folder.path(), "127.0.0.1");
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name));
        let server = tls::serve(&address, &certificate, &key, Router::new().route("/mutate", post(inject)));
        let mut injector =
            Self::webhook(&format!("zz-{}", namespace.name), namespace, &address, Some(&folder));
        injector.server = Some(server);
        eventually("sidecars are injected", || {
            namespace.admits(&Namespace::workload("Pod", "probe", pod_spec("a")))["spec"]["containers"][1]
                .is_object()
        });
        injector
    }

    /// A ValidatingAdmissionPolicy that denies new pods any image under `prefix`.
    pub fn denial(namespace: &Namespace, prefix: &str) -> Self {
        let rule = json!({"expression": format!("object.spec.containers.all(c, !c.image.startsWith('{prefix}'))"), "message": "not an approved registry"});
        let metadata = json!({"name": namespace.name});
        let policy = json!({"matchConstraints": {"resourceRules": pod_creation(), "namespaceSelector": only(namespace)}, "validations": [rule]});
        let binding = json!({"policyName": namespace.name, "validationActions": ["Deny"]});
        let denial = Self::of(vec![
            json!({"apiVersion": API, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": policy}),
            json!({"apiVersion": API, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": binding}),
        ]);
        let probe = format!("run probe --dry-run=server --image {prefix}/probe");
        eventually("the policy is in force", || {
            namespace.try_kubectl(&probe).stderr.contains("not an approved registry")
        });
        denial
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        kubectl("delete --wait=false -f -", &self.objects);
        self.server.iter().for_each(JoinHandle::abort);
    }
}
