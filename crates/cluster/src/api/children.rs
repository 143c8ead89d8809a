//! Objects that Longshore makes for an owner. It touches none that is not that owner's.

use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions},
    core::{DeserializeGuard, GroupVersion},
};
use serde_json::Value;

use super::{Cluster, Error, ErrorKind, RecordEvent, call, legal};
use crate::crd::BLUEPRINT_LABEL;

/// Not that of a move, which gives up its fields as soon as it has written them.
pub const CHILD_MANAGER: &str = "longshore-children";

impl Cluster {
    /// Applies `object` server-side, unless its name is taken by one of another owner, of another
    /// Blueprint, or of none. Fields that it gives are taken back from whoever changed them.
    pub async fn apply_child(&self, mut object: Value) -> Result<DynamicObject, Error> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let [version, kind, namespace, name, owner] = [
            "/apiVersion",
            "/kind",
            "/metadata/namespace",
            "/metadata/name",
            "/metadata/ownerReferences/0/uid",
        ]
        .map(text);
        let action = format!("apply {kind} {namespace}/{name}");
        let refuse = |kind, cause: &str| Error::new(kind, format!("cannot {action}: {cause}"));
        let GroupVersion { group, version } =
            version.parse().map_err(|_| refuse(ErrorKind::Refused, "its apiVersion is wrong"))?;
        let resource = ApiResource::from_gvk(&GroupVersionKind { group, version, kind });
        let api = Api::<DynamicObject>::namespaced_with(
            self.client.clone(),
            legal(&namespace, &action)?,
            &resource,
        );

        let present = call(&action, api.get_metadata_opt(legal(&name, &action)?)).await?;
        if let Some(present) = &present {
            if !present.owner_references().iter().any(|theirs| theirs.uid == owner) {
                return Err(refuse(
                    ErrorKind::Taken,
                    "something else has that name; delete it, or choose another",
                ));
            }
            if let Some(other) = present
                .labels()
                .get(BLUEPRINT_LABEL)
                .filter(|theirs| object["metadata"]["labels"][BLUEPRINT_LABEL] != **theirs)
            {
                return Err(refuse(
                    ErrorKind::Taken,
                    &format!(
                        "Blueprint {other} made it; to hand it over, remove its {BLUEPRINT_LABEL} label"
                    ),
                ));
            }
            object["metadata"]["uid"] = present.uid().into();
        }
        // Without force, one that another has made in the meantime is a conflict.
        let options = PatchParams { force: present.is_some(), ..PatchParams::apply(CHILD_MANAGER) };
        let apply =
            async |object: &Value| call(&action, api.patch(&name, &options, &Patch::Apply(object))).await;
        match apply(&object).await {
            // Someone's port may clash with ours, and only a merge takes an item out of a list.
            Err(error)
                if error.kind == ErrorKind::Refused && present.is_some() && object["spec"].is_object() =>
            {
                let mut fields = object.clone();
                if let Some(strategy) =
                    fields["spec"].get_mut("strategy").filter(|strategy| strategy["type"] == "Recreate")
                {
                    strategy["rollingUpdate"] = Value::Null;
                }
                let (merge, fields) = (
                    PatchParams { force: false, ..options.clone() }.validation_strict(),
                    Patch::Merge(fields),
                );
                let merged = call(&action, api.patch(&name, &merge, &fields)).await.map_err(|_| error)?;
                object["metadata"]["resourceVersion"] = merged.resource_version().into();
                apply(&object).await
            }
            applied => applied,
        }
    }

    /// Whether the API server would take this pod. It makes nothing.
    pub async fn try_template(&self, namespace: &str, name: &str, pod: Value) -> Result<(), Error> {
        let (api, options) = (
            Api::<Pod>::namespaced(self.client.clone(), namespace),
            PatchParams::apply(CHILD_MANAGER).dry_run(),
        );
        call("make a pod of its template", api.patch(name, &options, &Patch::Apply(pod))).await.map(drop)
    }

    pub async fn delete_child(&self, resource: &ApiResource, child: &DynamicObject) -> Result<(), Error> {
        let (namespace, name) = (child.namespace().unwrap_or_default(), child.name_any());
        let preconditions = Some(Preconditions { uid: child.uid(), resource_version: None });
        let options = DeleteParams { preconditions, ..DeleteParams::background() };
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &namespace, resource);
        match call(&format!("delete {} {namespace}/{name}", resource.kind), api.delete(&name, &options)).await
        {
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Those that a Blueprint made, in these namespaces or with none in all.
    pub fn watch_stamped(
        &self,
        resource: &ApiResource,
        namespaces: &[String],
    ) -> BoxStream<'static, RecordEvent<DynamicObject>> {
        let api = |place: Option<&str>| match place {
            Some(namespace) => Api::<DeserializeGuard<DynamicObject>>::namespaced_with(
                self.client.clone(),
                namespace,
                resource,
            ),
            None => Api::all_with(self.client.clone(), resource),
        };
        self.watch_places(&super::records::places(namespaces), api, BLUEPRINT_LABEL, &resource.plural)
    }
}
