//! Reads as much of an object as can be read, so that one bad object does not fail a whole list.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

#[derive(Clone, Debug)]
pub(super) struct Guarded<K> {
    pub object: K,
    /// Why the spec could not be read. `object` then has an empty one.
    pub problem: Option<String>,
}

impl<K> From<K> for Guarded<K> {
    fn from(object: K) -> Self {
        Self { object, problem: None }
    }
}

impl<K: Serialize> Serialize for Guarded<K> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.object.serialize(to)
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut fields = Fields::deserialize(from)?;
        if let Some(metadata) = fields.get_mut("metadata") {
            *metadata = without_managed_fields(metadata).map_err(D::Error::custom)?;
        }
        if let Ok(object) = decode::<K>(&fields) {
            return Ok(object.into());
        }
        // An unreadable status is no loss: the next pass writes a new one.
        let status = fields.remove("status");
        let as_value = serde_json::to_value(&fields).map_err(|error| error.to_string());
        let problem =
            match as_value.and_then(|it| serde_path_to_error::deserialize::<_, K>(&it).map_err(|it| it.to_string())) {
                Ok(object) => return Ok(object.into()),
                Err(problem) => Some(problem),
            };
        fields.retain(|name, _| matches!(name.as_str(), "apiVersion" | "kind" | "metadata"));
        let bare = decode(&fields).map_err(D::Error::custom)?;
        fields.extend(status.map(|status| ("status".to_owned(), status)));
        Ok(Self { object: decode(&fields).unwrap_or(bare), problem })
    }
}

/// Kept as text, because a tree of values takes ten times the memory and most of the time.
type Fields = BTreeMap<String, Box<RawValue>>;

fn decode<K: DeserializeOwned>(fields: &Fields) -> serde_json::Result<K> {
    K::deserialize(MapDeserializer::new(fields.iter().map(|(name, text)| (name.as_str(), &**text))))
}

fn without_managed_fields(metadata: &RawValue) -> serde_json::Result<Box<RawValue>> {
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(metadata.get())?;
    fields.remove("managedFields");
    to_raw_value(&fields)
}

impl<K: Resource> Resource for Guarded<K> {
    type DynamicType = K::DynamicType;
    /// Whatever `K` is, so that one cache serves both scopes. A cluster-scoped key has no namespace to ask for.
    type Scope = kube::core::NamespaceResourceScope;

    fn kind(of: &K::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &K::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &K::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &K::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::GitRepo;

    fn read(spec: Value, status: Value) -> Guarded<GitRepo> {
        serde_json::from_value(json!({ "metadata": { "name": "a" }, "spec": spec, "status": status })).unwrap()
    }

    #[test]
    fn a_bad_spec_is_named_and_the_rest_is_kept() {
        let read = read(json!({ "repo": "x", "caBundle": "!" }), json!({ "commit": "abc" }));
        assert_eq!(read.problem.as_deref(), Some("spec.caBundle: not valid base64"));
        assert_eq!((read.object.metadata.name.as_deref(), read.object.status.commit.as_str()), (Some("a"), "abc"));
    }

    #[test]
    fn a_bad_status_does_not_spoil_the_spec() {
        let read = read(json!({ "repo": "x" }), json!({ "readyClusters": -1 }));
        assert_eq!((read.problem, read.object.spec.repo.as_str()), (None, "x"));
    }
}
