//! Objects that Longshore makes for an owner. It touches none that is not that owner's.

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    core::GroupVersion,
};
use serde_json::Value;

use super::{Cluster, Error, ErrorKind, MANAGER, call, legal};

impl Cluster {
    /// Applies `object` server-side, unless its name is taken by one that has another owner than its
    /// own first, or none. Fields that it gives are taken back from whoever changed them.
    pub async fn apply_child(&self, mut object: Value) -> Result<Value, Error> {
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
            object["metadata"]["uid"] = present.uid().into();
        }
        // Without force, one that another has made in the meantime is a conflict.
        let options = PatchParams { force: present.is_some(), ..PatchParams::apply(MANAGER) };
        call(&action, api.patch(&name, &options, &Patch::Apply(object))).await.map(super::observer::untyped)
    }
}
