use std::{borrow::Cow, collections::BTreeMap};

use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, value::RawValue};

/// An object as it was sent. A page of these is a tenth the size of a page of parsed ones, so each is
/// parsed only in its turn.
#[derive(Clone, Debug)]
pub(super) struct Raw {
    /// Only what a watcher needs.
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl Raw {
    /// Without its managed fields, which are half of it.
    pub(super) fn parse(&self) -> Value {
        fn fields(json: &RawValue) -> impl Iterator<Item = (String, &RawValue)> {
            serde_json::from_str::<BTreeMap<_, _>>(json.get()).unwrap_or_default().into_iter()
        }
        let whole = |(key, json): (String, &RawValue)| {
            (key, serde_json::from_str::<Value>(json.get()).unwrap_or_default())
        };
        let field = |(key, json): (String, &RawValue)| match key.as_str() {
            "metadata" => (key, fields(json).filter(|(key, _)| key != "managedFields").map(whole).collect()),
            _ => whole((key, json)),
        };
        fields(&self.json).map(field).collect()
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Version,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Object { metadata: Version { resource_version } } =
            serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, json })
    }
}

impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.kind).into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.group).into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.version).into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.plural).into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
