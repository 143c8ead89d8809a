//! The children that one object should have. Pure.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use longshore_cluster::crd::{BLUEPRINT_LABEL, Blueprint};
use longshore_oci::Digest;
use serde_json::{Map, Value, json};

use super::expand::Scope;

pub(super) const REVISION: &str = "longshore.io/revision";
pub(super) const PASSWORD_LENGTH: usize = 20;
pub(super) const PASSWORD_KEY: &str = "password";
const OBJECT: &str = "longshore.io/object";
/// No manifest has it, so it can stand where the password will.
const BLANK: &str = "\0";

/// In the order that they are applied: what pods need comes before the pods.
pub(super) fn kinds() -> [ApiResource; 5] {
    [
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<Deployment>(&()),
    ]
}

/// One object of one Blueprint.
pub(super) struct Stamp<'a> {
    pub blueprint: &'a Blueprint,
    pub kind: &'a ApiResource,
    pub object: &'a DynamicObject,
    /// The scheduler's namespace, and its name there.
    pub home: (&'a str, &'a str),
}

impl Stamp<'_> {
    pub(super) fn namespace(&self) -> &str {
        self.object.metadata.namespace.as_deref().unwrap_or(self.home.0)
    }

    fn scope(&self) -> Scope<'_> {
        let (name, spec) =
            (self.object.metadata.name.as_deref().unwrap_or_default(), &self.object.data["spec"]);
        Scope { placeholder: &self.blueprint.spec.placeholder, name, namespace: self.namespace(), spec }
    }

    pub(super) fn has_secret(&self) -> bool {
        self.blueprint.spec.secret.as_ref().is_some_and(|secret| secret.enabled != Some(false))
    }

    /// The password is kept in a Secret of its own, which no edit renames or prunes.
    pub(super) fn vault_name(&self) -> String {
        format!("longshore-password-{}", &Digest::of(self.object.uid().unwrap_or_default()).hex()[..12])
    }

    pub(super) fn vault(&self, password: &str) -> Result<Value, String> {
        let vault = json!({"metadata": {"name": self.vault_name()}, "immutable": true, "data": {PASSWORD_KEY: STANDARD.encode(password)}});
        self.finish(&kinds()[0], vault)
    }

    /// From a Secret's `data`, for when its vault has been deleted.
    pub(super) fn password_in(&self, data: &Value) -> Option<String> {
        let (secret, scope) = (self.blueprint.spec.secret.as_ref()?, self.scope());
        secret.structure.iter().find_map(|entry| {
            let stored =
                String::from_utf8(STANDARD.decode(data[scope.text(&entry.key, None).ok()?].as_str()?).ok()?)
                    .ok()?;
            let start = scope.text(&entry.value, Some(BLANK)).ok()?.find(BLANK)?;
            let password = stored.get(start..start + PASSWORD_LENGTH)?;
            (scope.text(&entry.value, Some(password)).ok()? == stored).then(|| password.into())
        })
    }

    /// Their revision says nothing of the password.
    pub(super) fn children(&self, password: &str) -> Result<Vec<Value>, String> {
        let revision = Digest::of(json!(self.unlabelled(BLANK)?).to_string());
        let mut children = self.unlabelled(password)?;
        children
            .iter_mut()
            .for_each(|child| child["metadata"]["labels"][REVISION] = revision.hex()[..12].into());
        Ok(children)
    }

    fn unlabelled(&self, password: &str) -> Result<Vec<Value>, String> {
        let (spec, scope, [secrets, others @ ..]) = (&self.blueprint.spec, self.scope(), kinds());
        let mut children = Vec::new();
        if let Some(secret) = spec.secret.as_ref().filter(|_| self.has_secret()) {
            let entries = secret.structure.iter().map(|entry| {
                Ok((
                    scope.text(&entry.key, None)?,
                    STANDARD.encode(scope.text(&entry.value, Some(password))?),
                ))
            });
            let (data, name) = (
                entries.collect::<Result<Value, String>>()?,
                scope.text(secret.name.as_ref().unwrap_or(&spec.placeholder), None)?,
            );
            children.push(self.finish(&secrets, json!({"metadata": {"name": name}, "data": data}))?);
        }
        for (kind, manifests) in
            others.iter().zip([&spec.configmaps, &spec.services, &spec.statefulsets, &spec.deployments])
        {
            for manifest in manifests {
                children.push(self.finish(kind, scope.map(&manifest.0, "")?)?);
            }
        }
        let mut names = BTreeSet::new();
        match children
            .iter()
            .find(|child| !names.insert([child["kind"].as_str(), child["metadata"]["name"].as_str()]))
        {
            Some(twice) => Err(format!(
                "two of its {}s are called {}",
                twice["kind"].as_str().unwrap_or_default(),
                twice["metadata"]["name"]
            )),
            None => Ok(children),
        }
    }

    fn finish(&self, kind: &ApiResource, mut child: Value) -> Result<Value, String> {
        let (theirs, (home, instance)) = (child["metadata"].take(), self.home);
        let name = theirs["name"]
            .as_str()
            .ok_or(format!("one of the blueprint's {} has no metadata.name", kind.plural))?;
        let given = [
            (&child["apiVersion"], &*kind.api_version),
            (&child["kind"], &kind.kind),
            (&theirs["namespace"], self.namespace()),
        ];
        if let Some((given, needed)) =
            given.into_iter().find(|(given, needed)| !given.is_null() && given != needed)
        {
            return Err(format!(
                "{name} in the blueprint's {} says {given} where only {needed:?} will do",
                kind.plural
            ));
        }
        if self.namespace() == home && [instance, &format!("{instance}-tls")].contains(&name) {
            return Err(format!("{name} is a name of the scheduler's own; choose another"));
        }
        let mut labels: Map<_, _> = theirs["labels"].as_object().cloned().unwrap_or_default();
        let object: String = self.object.name_any().chars().take(63).collect();
        labels.extend([
            (BLUEPRINT_LABEL.into(), self.blueprint.name_any().into()),
            (OBJECT.into(), object.trim_end_matches(['-', '.']).into()),
        ]);
        let owners = Vec::from_iter(self.object.controller_owner_ref(self.kind));
        child["metadata"] =
            json!({"name": name, "namespace": self.namespace(), "labels": labels, "ownerReferences": owners});
        if let Some(annotations) = theirs.get("annotations") {
            child["metadata"]["annotations"] = annotations.clone();
        }
        (child["apiVersion"], child["kind"]) = (kind.api_version.clone().into(), kind.kind.clone().into());
        child.as_object_mut().and_then(|fields| fields.remove("status"));
        match (&self.object.data["spec"]["replicas"], child.get_mut("spec").and_then(Value::as_object_mut)) {
            (replicas, Some(spec)) if kind.group == "apps" && replicas.is_u64() => {
                drop(spec.insert("replicas".into(), replicas.clone()))
            }
            (replicas, _) if kind.group == "apps" && !replicas.is_null() && !replicas.is_u64() => {
                return Err("its spec.replicas must be a whole number".into());
            }
            _ => {}
        }
        Ok(child)
    }
}
