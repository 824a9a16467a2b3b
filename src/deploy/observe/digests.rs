//! What each kind of mirror keeps of an object.

use std::sync::Arc;

use serde_json::Value;

use super::mirror::Digest;
use crate::deploy::model::health::PodTrouble;
use crate::deploy::model::live::{LiveObject, NamespaceState, resource_version};
use crate::deploy::model::marks::SET_HASH_LABEL;
use crate::deploy::model::object::Fields;
use crate::deploy::model::record::{BUNDLE_ANNOTATION, DEPLOYER_LABEL};
use crate::deploy::model::release::RecordLabels;
use crate::k8s::Key;

impl Digest for Arc<LiveObject> {
    const LABELS: &str = SET_HASH_LABEL;

    fn of(object: &Value) -> Option<Self> {
        Some(LiveObject::of(object))
    }

    /// Jobs and hooks are also found by their owner, whatever its release now says.
    fn group(&self, _key: &Key) -> Option<Key> {
        self.run.as_ref().and(self.marks.set_id.as_deref()).map(|set_id| Key::new("", set_id))
    }
}

impl Digest for RecordLabels {
    const LABELS: &str = "owner=helm";
    const METADATA_ONLY: bool = true;

    fn of(secret: &Value) -> Option<Self> {
        Some(Self {
            release: Key::new(secret.text("metadata.namespace"), secret.label("name")?),
            revision: secret.label("version")?.parse().ok()?,
            resource_version: resource_version(secret),
            status: secret.label("status").and_then(|status| status.parse().ok()).unwrap_or_default(),
            deployer: secret.label(DEPLOYER_LABEL).map(Box::from),
            bundle: secret.annotation(BUNDLE_ANNOTATION).map(Box::from),
        })
    }

    fn group(&self, _key: &Key) -> Option<Key> {
        Some(self.release.clone())
    }
}

/// That an object exists, and when it last changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Presence(pub u64);

impl Digest for Presence {
    const METADATA_ONLY: bool = true;

    fn of(object: &Value) -> Option<Self> {
        Some(Self(resource_version(object)))
    }
}

/// Whether a StorageClass makes a volume only once a pod needs it.
#[derive(Clone, Debug, PartialEq)]
pub struct BindsLate(pub bool);

impl Digest for BindsLate {
    fn of(class: &Value) -> Option<Self> {
        Some(Self(class.text("volumeBindingMode") == "WaitForFirstConsumer"))
    }
}

impl Digest for NamespaceState {
    const METADATA_ONLY: bool = true;

    fn of(namespace: &Value) -> Option<Self> {
        Some(Self::of(namespace))
    }
}

impl Digest for PodTrouble {
    fn of(pod: &Value) -> Option<Self> {
        Self::of(pod)
    }

    fn group(&self, key: &Key) -> Option<Key> {
        Some(key.sibling(self.workload()))
    }

    fn outlives_object(&self) -> bool {
        self.outlives_pod()
    }
}
