#![expect(clippy::duplicated_attributes, reason = "it takes printer columns of one type for repeats")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::any_object;

/// Pods that run the scheduler's tasks, and scale with its backlog.
#[derive(Clone, Debug, PartialEq, CustomResource, JsonSchema, Serialize, Deserialize)]
#[kube(group = "longshore.io", version = "v1alpha1", kind = "RunnerPool", status = "RunnerPoolStatus")]
#[kube(namespaced, category = "longshore", derive = "PartialEq")]
#[kube(doc = "Pods that run the scheduler's tasks, and scale with its backlog.")]
#[kube(validation = "size(self.metadata.name) <= 45")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Ready", type_ = "integer", json_path = ".status.ready"))]
#[kube(printcolumn(name = "Busy", type_ = "integer", json_path = ".status.busy"))]
#[kube(printcolumn(name = "Draining", type_ = "integer", json_path = ".status.draining"))]
#[kube(printcolumn(name = "Backlog", type_ = "integer", json_path = ".status.backlog"))]
#[kube(printcolumn(
    name = "State",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas", "message": "minReplicas must not exceed maxReplicas"},
]))]
#[serde(rename_all = "camelCase")]
pub struct RunnerPoolSpec {
    #[serde(default)]
    #[schemars(range(max = 1000))]
    pub min_replicas: u16,
    /// The default is 5, or minReplicas if that is more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_replicas: Option<u16>,
    /// How long runners must have been more than the backlog needs before some go.
    #[serde(default = "idle_seconds")]
    #[schemars(range(max = 86400))]
    pub idle_seconds: u32,
    #[serde(default)]
    pub mode: PoolMode,
    #[serde(default)]
    pub tasks: Claims,
    /// A pod's template. Whatever a runner needs and it leaves out is filled in.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub pod_template: Map<String, Value>,
    /// The runners' settings: auths, ca, and the flags of `longshore runner`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub vars: Map<String, Value>,
    /// Merged over vars, in this order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub var_secrets: Vec<VarSecret>,
}

fn idle_seconds() -> u32 {
    120
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub enum PoolMode {
    #[default]
    Pods,
    Deployment,
}

/// Which tasks it takes. An export that names the pool goes to it whatever this says.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct Claims {
    /// Source registries; * matches any text. The default is all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = "^[^/ ]+$")))]
    pub hosts: Vec<String>,
    /// The default is all, and an empty list is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kinds: Option<Vec<TaskKind>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TaskKind {
    Replicate,
    Export,
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct VarSecret {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The default is the pool's. Another needs the operator's permission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Where in vars its keys go, with / between levels. The default is the top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub var: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunnerPoolStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub desired: usize,
    /// Connected, and taking tasks.
    pub ready: usize,
    /// Holding a task, whether ready or draining.
    pub busy: usize,
    /// Finishing what they hold, and taking no more.
    pub draining: usize,
    /// Tasks that wait for a runner.
    pub backlog: usize,
}

impl RunnerPoolSpec {
    pub fn bounds(&self) -> (usize, usize) {
        (self.min_replicas.into(), self.max_replicas.unwrap_or(5).max(self.min_replicas).into())
    }
}
