//! Reads as much of an object as can be read, so that one bad object does not fail a whole list.

use std::borrow::Cow;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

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
        let mut fields = serde_json::Map::deserialize(from)?;
        if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        if let Ok(object) = K::deserialize(&fields) {
            return Ok(object.into());
        }
        // An unreadable status is no loss: the next pass writes a new one.
        let status = fields.remove("status");
        let problem = match serde_path_to_error::deserialize::<_, K>(&fields) {
            Ok(object) => return Ok(object.into()),
            Err(error) => Some(error.to_string()),
        };
        fields.retain(|name, _| matches!(name.as_str(), "apiVersion" | "kind" | "metadata"));
        let bare = K::deserialize(&fields).map_err(D::Error::custom)?;
        fields.extend(status.map(|status| ("status".to_owned(), status)));
        Ok(Self { object: K::deserialize(&fields).unwrap_or(bare), problem })
    }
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
    use serde_json::json;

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
