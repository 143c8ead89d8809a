//! Names of images and their parts. Nothing here touches the network.

/// Serialises a type as its `Display` text, and validates it on the way back in.
macro_rules! serde_as_text {
    ($($name:ident),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "minLength": 1, "maxLength": 1024})
            }
        }
    )+};
}

pub(crate) use serde_as_text;

mod digest;
mod ecr;
mod host;
mod mirror;
mod platform;
mod reference;

pub use digest::Digest;
pub(crate) use digest::Hasher;
pub use ecr::EcrHost;
pub use host::Host;
pub use mirror::Prefix;
pub use platform::Platform;
pub use reference::{Reference, Repository, Tag, Target};

serde_as_text!(Digest, Host, Platform, Prefix, Reference, Repository);
