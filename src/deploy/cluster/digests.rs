//! What each kind of mirror keeps of an object.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::mirror::Digest;
use crate::api::{StringMap, Time};
use crate::deploy::health::{self, PodTrouble};
use crate::deploy::managers;
use crate::deploy::manifest::SERVER_METADATA;
use crate::deploy::namespace::Decoration;
use crate::deploy::object::Fields;
use crate::deploy::ownership::{Marks, SET_HASH_LABEL};
use crate::deploy::record::{BUNDLE_ANNOTATION, DEPLOYER_LABEL, Status};
use crate::deploy::runs::{RESULT_FINALIZER, RUN_ANNOTATION};
use crate::fingerprint::fingerprint;
use crate::k8s::Key;

fn version(object: &Value) -> u64 {
    object.text("metadata.resourceVersion").parse().unwrap_or_default()
}

/// A deployed object, as it was last seen.
#[derive(Debug, PartialEq)]
pub struct Sighting {
    pub uid: String,
    pub version: u64,
    pub created: Option<Time>,
    /// A hash of all but the status and the server's metadata. While it stays the same, nothing has drifted.
    pub content: u64,
    pub marks: Marks,
    pub is_deleting: bool,
    pub has_inherited_fields: bool,
    /// Which run of a Job or hook this is.
    pub run: Option<String>,
    /// Our finalizer keeps this Job until its result is recorded.
    pub is_guarded: bool,
    pub expires: bool,
    pub is_hook: bool,
    /// One of `downstreamResources`.
    pub is_copy: bool,
    pub replicas: Option<i64>,
    /// As text, which takes a tenth of the memory.
    vitals: Box<str>,
}

impl Sighting {
    pub fn of(object: &Value) -> Arc<Self> {
        let fields = |value: &'_ Value, left_out: &[&str]| {
            let kept = value.as_object().into_iter().flatten().filter(|(key, _)| !left_out.contains(&key.as_str()));
            fingerprint(kept.collect::<Vec<_>>())
        };
        // The items of a list have no type fields.
        let body = fields(object, &["apiVersion", "kind", "metadata", "status"]);
        Arc::new(Self {
            uid: object.text("metadata.uid").to_owned(),
            version: version(object),
            created: object.text("metadata.creationTimestamp").parse::<jiff::Timestamp>().ok().map(Time::from),
            content: fingerprint((body, fields(object.at("metadata"), &SERVER_METADATA))),
            marks: Marks::of(object),
            is_deleting: object.has("metadata.deletionTimestamp"),
            has_inherited_fields: managers::has_inherited(object),
            run: object.annotation(RUN_ANNOTATION).map(str::to_owned),
            is_guarded: object.list("metadata.finalizers").iter().any(|name| name == RESULT_FINALIZER),
            expires: object.has("spec.ttlSecondsAfterFinished"),
            is_hook: object.annotation("helm.sh/hook").is_some(),
            is_copy: crate::deploy::apply::is_copy(object),
            replicas: object.at("spec.replicas").as_i64(),
            vitals: health::vitals(object).to_string().into(),
        })
    }

    pub fn vitals(&self) -> Value {
        serde_json::from_str(&self.vitals).unwrap_or_default()
    }
}

impl Digest for Arc<Sighting> {
    const LABELS: &str = SET_HASH_LABEL;

    fn of(object: &Value) -> Option<Self> {
        Some(Sighting::of(object))
    }

    /// Jobs and hooks are also found by their owner, whatever its release now says.
    fn group(&self, _key: &Key) -> Option<Key> {
        self.run.as_ref().and(self.marks.set_id.as_deref()).map(|set_id| Key::new("", set_id))
    }
}

/// A release record's labels.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordLabels {
    pub release: Key,
    pub revision: u32,
    pub version: u64,
    pub status: Status,
    pub deployer: Option<Box<str>>,
    pub bundle: Option<Box<str>>,
}

impl Digest for RecordLabels {
    const LABELS: &str = "owner=helm";
    const METADATA_ONLY: bool = true;

    fn of(secret: &Value) -> Option<Self> {
        Some(Self {
            release: Key::new(secret.text("metadata.namespace"), secret.label("name")?),
            revision: secret.label("version")?.parse().ok()?,
            version: version(secret),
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
        Some(Self(version(object)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceState {
    pub uid: String,
    pub labels: StringMap,
    /// What each bundle's `namespaceLabels` and `namespaceAnnotations` have set, by field manager.
    pub decorations: BTreeMap<String, Decoration>,
    pub is_terminating: bool,
}

impl Digest for NamespaceState {
    const METADATA_ONLY: bool = true;

    fn of(namespace: &Value) -> Option<Self> {
        Some(Self {
            uid: namespace.text("metadata.uid").to_owned(),
            decorations: Decoration::all_on(namespace),
            labels: serde_json::from_value(namespace.at("metadata.labels").clone()).unwrap_or_default(),
            is_terminating: namespace.has("metadata.deletionTimestamp"),
        })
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
