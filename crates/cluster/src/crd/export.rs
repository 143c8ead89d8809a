#![expect(clippy::duplicated_attributes, reason = "it takes printer columns of one type for repeats")]

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::LocalObjectReference;
use kube::{CustomResource, ResourceExt};
use longshore_oci::{Error, ErrorKind, Reference, layout::Owner, storage::Location};
use longshore_tasks::export::{BucketAccess, KeySource, Keys};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ExportStatus;

/// Deleting an export would otherwise look for its data in the wrong place.
/// `orValue` would be shorter, but the API server cannot bound its cost.
const STAYS_PUT: &str = "has(self.schedule) || (self.basePath == oldSelf.basePath && self.storage.target == oldSelf.storage.target \
    && (self.storage.target != 'S3' || (self.storage.s3.bucket == oldSelf.storage.s3.bucket \
    && (has(self.storage.s3.endpoint) ? self.storage.s3.endpoint : '') == (has(oldSelf.storage.s3.endpoint) ? oldSelf.storage.s3.endpoint : ''))))";

/// A backup of the images that the cluster uses, or with `schedule` a series of them.
#[derive(Clone, Debug, PartialEq, CustomResource, JsonSchema, Serialize, Deserialize)]
#[kube(group = "longshore.io", version = "v1alpha1", kind = "ClusterImageExport", status = "ExportStatus")]
#[kube(namespaced, shortname = "cie", category = "longshore", derive = "PartialEq")]
#[kube(doc = "A backup of the images that the cluster uses, or with a schedule a series of them.")]
#[kube(printcolumn(name = "Progress", type_ = "string", json_path = ".status.progress"))]
#[kube(printcolumn(name = "Images", type_ = "integer", json_path = ".status.completedImages"))]
#[kube(printcolumn(name = "Total", type_ = "integer", json_path = ".status.totalImages"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failedImages"))]
#[kube(printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.schedule"))]
#[kube(printcolumn(name = "Location", type_ = "string", json_path = ".status.location"))]
#[kube(printcolumn(name = "Bytes", type_ = "integer", json_path = ".status.bytes", priority = 1))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.schedule) == has(oldSelf.schedule)", "message": "a schedule cannot be added or removed; make a new export"},
    {"rule": STAYS_PUT, "message": "basePath, target, bucket and endpoint cannot be changed; make a new export"},
    {"rule": "self.storage.target != 'S3' || self.storage.?s3.?bucket.orValue('') != ''", "message": "target S3 needs storage.s3.bucket"},
]))]
#[serde(rename_all = "camelCase")]
pub struct ClusterImageExportSpec {
    /// A title for the inventory. The folder is named by metadata.name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub name: Option<String>,
    /// For the inventory, in place of the time when this was created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    /// The export is kept in BASEPATH/NAME, in the bucket or in the scheduler's file system.
    #[schemars(length(min = 1, max = 255))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "!self.matches('(^|/)[.][.](/|$)')", "message": "basePath must not contain .."}]))]
    pub base_path: String,
    pub storage: Storage,
    /// Only images whose names contain one of these, in any case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub includes: Vec<String>,
    /// No images whose names contain one of these, whatever includes says.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excludes: Vec<String>,
    /// Only workloads in these. Outside the scheduler's namespace, an export sees only its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded_namespaces: Vec<String>,
    /// Saved whatever the filters say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_images: Vec<String>,
    /// Secrets in this namespace, with logins for the images' registries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// Images that are saved at once. The default is 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_concurrent_jobs: Option<u16>,
    /// The RunnerPool that does all of its work: one in this namespace, or else in the scheduler's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub runner_pool: Option<String>,
    /// Put on each ClusterImage.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub job_annotations: BTreeMap<String, String>,
    /// Deletes the export this long after it has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub ttl_days_after_finished: Option<u32>,
    /// Prunes a schedule's exports, or else this namespace's older ones in the same base path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// In cron's syntax. Each time, an export named NAME-DATE-TIME is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub schedule: Option<String>,
    /// The schedule's, as in Europe/Berlin. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Whether the stored data goes with this object. The default is Delete, or Retain for a schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct Storage {
    pub target: StorageTarget,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StorageTarget {
    S3,
    File,
}

#[derive(Clone, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct S3 {
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 255))]
    bucket: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(regex(pattern = "^[A-Za-z0-9_-]*$"))]
    region: String,
    /// The URL of a store other than AWS's.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    endpoint: String,
    /// Use the scheduler's or the stack's AWS identity even if keys are given, as is done with none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    use_role: bool,
    /// A role to assume.
    #[serde(rename = "roleARN", skip_serializing_if = "String::is_empty")]
    role_arn: String,
    /// A Secret in this namespace, with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[serde(skip_serializing_if = "String::is_empty")]
    secret_name: String,
    /// Prefer secretName.
    #[serde(skip_serializing_if = "String::is_empty")]
    access_key: String,
    /// Prefer secretName.
    #[serde(skip_serializing_if = "String::is_empty")]
    secret_key: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// Completed exports to keep. The default is 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 2147483647))]
    pub max_successful: Option<u32>,
    /// Failed ones to keep. The default is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 2147483647))]
    pub max_failed: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

impl std::fmt::Debug for S3 {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("S3").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}

fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl ClusterImageExportSpec {
    fn s3(&self) -> Option<&S3> {
        self.storage.s3.as_ref().filter(|_| self.storage.target == StorageTarget::S3)
    }

    /// The folder that its exports are in.
    pub fn base(&self) -> Result<Location, Error> {
        let root = match self.storage.target {
            StorageTarget::File => Location::Folder("/".into()),
            StorageTarget::S3 => Location::bucket(self.s3().map_or("", |s3| &s3.bucket))?,
        };
        root.join(&self.base_path)
    }

    pub fn has_base_of(&self, other: &Self) -> bool {
        let endpoint = |spec: &Self| given(&spec.s3()?.endpoint);
        self.base().is_ok() && self.base() == other.base() && endpoint(self) == endpoint(other)
    }

    pub fn inline_keys(&self) -> Option<Keys> {
        let s3 = self.s3().filter(|s3| !s3.access_key.is_empty() || !s3.secret_key.is_empty())?;
        Some(Keys { id: s3.access_key.trim().into(), secret: s3.secret_key.trim().into(), token: None })
    }

    /// A merge patch that sets every field of `storage`, those that are absent too.
    pub fn storage_patch(&self) -> Value {
        let S3 { bucket, region, endpoint, use_role, role_arn, secret_name, access_key, secret_key } =
            self.storage.s3.clone().unwrap_or_default();
        let s3 = json!({"bucket": bucket, "region": region, "endpoint": endpoint, "useRole": use_role, "roleARN": role_arn,
            "secretName": secret_name, "accessKey": access_key, "secretKey": secret_key});
        json!({"s3": self.storage.s3.as_ref().map(|_| s3)})
    }

    pub fn deletion_policy(&self) -> DeletionPolicy {
        let usual = if self.schedule.is_some() { DeletionPolicy::Retain } else { DeletionPolicy::Delete };
        self.deletion_policy.unwrap_or(usual)
    }

    pub fn looks_in(&self, namespace: &str) -> bool {
        let names = |list: &[String]| list.iter().any(|name| name == namespace);
        (self.namespaces.is_empty() || names(&self.namespaces)) && !names(&self.excluded_namespaces)
    }

    /// A plain word is looked for in the name as people write it, so `alpine` does not match
    /// `nginx:alpine`, nor `docker` everything on Docker Hub.
    pub fn admits(&self, image: &Reference) -> bool {
        let (full, name) = (image.to_string().to_lowercase(), image.repository().to_string().to_lowercase());
        let short =
            name.strip_prefix("docker.io/").map_or(&*name, |path| path.trim_start_matches("library/"));
        let found = |pattern: String| match pattern.to_lowercase() {
            pattern if pattern.contains([':', '@']) => full.contains(&pattern),
            pattern if pattern.contains(['.', '/']) => name.contains(&pattern),
            pattern => short.contains(&pattern),
        };
        let [includes, excludes] = [&self.includes, &self.excludes]
            .map(|list| list.iter().filter_map(|text| given(text)).map(found).collect::<Vec<_>>());
        (includes.is_empty() || includes.contains(&true)) && !excludes.contains(&true)
    }
}

impl ClusterImageExport {
    pub fn location(&self) -> Result<Location, Error> {
        self.spec.base()?.join(&self.name_any())
    }

    pub fn owner(&self) -> Owner {
        let [namespace, uid] = [self.namespace(), self.uid()].map(Option::unwrap_or_default);
        Owner::Resource { namespace, name: self.name_any(), uid }
    }

    pub fn access(&self) -> Result<BucketAccess, Error> {
        let Some(s3) = self.spec.s3() else { return Ok(BucketAccess::default()) };
        let refuse = |cause| Err(Error::new(ErrorKind::Invalid, cause));
        let namespace = self.namespace().unwrap_or_default();
        let keys = match (given(&s3.secret_name), self.spec.inline_keys()) {
            _ if s3.use_role => None,
            (Some(name), _) => Some(KeySource::Secret { namespace, name }),
            (None, Some(keys)) if keys.id.is_empty() || keys.secret.is_empty() => {
                return refuse(
                    "storage.s3 has only one of accessKey and secretKey; give both, or secretName",
                );
            }
            (None, keys) => keys.map(|_| KeySource::ClusterImageExport { namespace, name: self.name_any() }),
        };
        let endpoint = given(&s3.endpoint);
        if endpoint.as_ref().is_some_and(|url| {
            url.contains('@') || !["http://", "https://"].iter().any(|scheme| url.starts_with(scheme))
        }) {
            return refuse(
                "storage.s3.endpoint must be an http:// or https:// URL with no login in it; make a new export",
            );
        }
        Ok(BucketAccess { region: given(&s3.region), endpoint, role: given(&s3.role_arn), keys })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(includes: &[&str], excludes: &[&str], image: &str) -> bool {
        let spec = json!({"basePath": "/", "storage": {"target": "FILE"}, "includes": includes, "excludes": excludes});
        serde_json::from_value::<ClusterImageExportSpec>(spec).unwrap().admits(&image.parse().unwrap())
    }

    #[test]
    fn filters_match_names_in_any_case_and_an_exclusion_wins() {
        assert!(admits(&["NGINX"], &[""], "quay.io/team/nginx-proxy:1"));
        assert!(!admits(&["nginx"], &["Proxy"], "quay.io/team/nginx-proxy:1"));
        assert!(!admits(&["redis"], &[], "nginx"));
        assert!(admits(&["docker.io/"], &[], "nginx") && admits(&["nginx:1.2"], &[], "nginx:1.25"));
    }

    #[test]
    fn a_plain_word_excludes_nothing_by_its_tag_digest_or_implied_host() {
        let pinned = format!("nginx:alpine@sha256:{}", "db".repeat(32));
        assert!(admits(&[], &["alpine", "db", "docker", "library"], &pinned));
    }
}
