//! Questions about an object's metadata.

use kube::{Resource, ResourceExt};

use crate::api::keys::label;

pub trait Meta: Resource + Sized {
    fn name_str(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn namespace_str(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn generation(&self) -> i64 {
        self.meta().generation.unwrap_or_default()
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|present| present == finalizer)
    }

    /// The resource version as a number, which rises with each write to one kind.
    fn revision(&self) -> u64 {
        self.meta().resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
    }
}

impl<K: Resource> Meta for K {}

/// Whether a change is to more than the status and finalizers, which a controller writes itself.
pub fn input_differs<K: Resource>(old: Option<&K>, new: Option<&K>) -> bool {
    let (Some(old), Some(new)) = (old.map(K::meta), new.map(K::meta)) else { return true };
    (old.generation, &old.uid, &old.labels, &old.annotations, &old.deletion_timestamp)
        != (new.generation, &new.uid, &new.labels, &new.annotations, &new.deletion_timestamp)
}

/// The share of the objects that one controller serves. The default shard has those without a shard label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shard(pub String);

impl Shard {
    pub fn owns(&self, object: &impl Resource) -> bool {
        object.label(label::SHARD).unwrap_or_default() == self.0
    }
}
