//! What is kept of the objects on a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::manifest::SERVER_METADATA;
use super::marks::{self, COPY_LABEL, DIGEST_ANNOTATION, Marks, RESULT_FINALIZER, RUN_ANNOTATION};
use super::object::Fields;
use super::{health, managers};
use crate::api::{StringMap, Time};
use crate::fingerprint::fingerprint;
use crate::names;

/// Each bundle has a field manager of its own for its namespace, so it removes only the keys that it set.
const DECORATOR_PREFIX: &str = "plimsoll-namespace-";

pub fn resource_version(object: &Value) -> u64 {
    object.text("metadata.resourceVersion").parse().unwrap_or_default()
}

/// An object as it was last seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LiveObject {
    pub uid: String,
    pub resource_version: u64,
    pub created: Option<Time>,
    /// A hash of all but the status and the server's metadata. While it stays the same, nothing has drifted.
    pub content: u64,
    pub marks: Marks,
    pub is_cluster_scoped: bool,
    pub is_deleting: bool,
    pub has_finalizers: bool,
    /// It has `resource-policy: keep`, or Fleet's label against pruning.
    pub is_kept: bool,
    /// A StatefulSet whose volume claims go with it.
    pub deletes_claims: bool,
    pub has_inherited_fields: bool,
    pub has_other_managers: bool,
    /// Which run of a Job or hook this is.
    pub run: Option<String>,
    /// The digest of the manifest that this hook was made from.
    pub digest: Option<u64>,
    /// Our finalizer keeps this Job until its result is recorded.
    pub is_guarded: bool,
    pub expires: bool,
    pub is_hook: bool,
    /// One of `downstreamResources`.
    pub is_copy: bool,
    pub replicas: Option<i64>,
    pub has_our_replicas: bool,
    /// As text, which takes a tenth of the memory.
    pub vitals: Box<str>,
}

impl LiveObject {
    pub fn of(object: &Value) -> Arc<Self> {
        let fields = |value: &'_ Value, left_out: &[&str]| {
            let kept = value.as_object().into_iter().flatten().filter(|(key, _)| !left_out.contains(&key.as_str()));
            fingerprint(kept.collect::<Vec<_>>())
        };
        // The items of a list have no type fields.
        let body = fields(object, &["apiVersion", "kind", "metadata", "status"]);
        let finalizers = object.list("metadata.finalizers");
        Arc::new(Self {
            uid: object.text("metadata.uid").to_owned(),
            resource_version: resource_version(object),
            created: object.text("metadata.creationTimestamp").parse::<jiff::Timestamp>().ok().map(Time::from),
            content: fingerprint((body, fields(object.at("metadata"), &SERVER_METADATA))),
            marks: Marks::of(object),
            is_cluster_scoped: object.text("metadata.namespace").is_empty(),
            is_deleting: object.has("metadata.deletionTimestamp"),
            has_finalizers: !finalizers.is_empty(),
            is_kept: marks::is_kept(object),
            deletes_claims: object.text("spec.persistentVolumeClaimRetentionPolicy.whenDeleted") == "Delete",
            has_inherited_fields: managers::has_inherited(object),
            has_other_managers: managers::has_others(object),
            run: object.annotation(RUN_ANNOTATION).map(str::to_owned),
            digest: object.annotation(DIGEST_ANNOTATION).and_then(|digest| u64::from_str_radix(digest, 16).ok()),
            is_guarded: finalizers.iter().any(|name| name == RESULT_FINALIZER),
            expires: object.has("spec.ttlSecondsAfterFinished"),
            is_hook: object.annotation("helm.sh/hook").is_some(),
            is_copy: object.label(COPY_LABEL).is_some(),
            replicas: object.at("spec.replicas").as_i64(),
            has_our_replicas: managers::has_our_replicas(object),
            vitals: health::vitals(object).to_string().into(),
        })
    }

    pub fn vitals(&self) -> Value {
        serde_json::from_str(&self.vitals).unwrap_or_default()
    }

    /// For a Job or Pod.
    pub fn has_ended(&self) -> bool {
        let vitals = self.vitals();
        health::job_result(&vitals).is_some() || matches!(vitals.text("status.phase"), "Succeeded" | "Failed")
    }
}

/// What deleting a Namespace or CRD would take with it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Occupants {
    /// The kind that the CRD defines.
    pub kind: Option<String>,
    /// Those that no controller made and that are not going already, each after its kind's name.
    pub objects: Vec<(String, Arc<LiveObject>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamespaceState {
    pub uid: String,
    pub labels: StringMap,
    /// What each bundle's `namespaceLabels` and `namespaceAnnotations` have set, by field manager.
    pub decorations: BTreeMap<String, Decoration>,
    pub is_terminating: bool,
}

impl NamespaceState {
    pub fn of(namespace: &Value) -> Self {
        let of = |manager: &str, section: &str| -> StringMap {
            let value =
                |key: &str| Some((key.to_owned(), namespace.at("metadata").at(section).get(key)?.as_str()?.to_owned()));
            managers::metadata_keys(namespace, manager, section).into_iter().filter_map(value).collect()
        };
        let all = namespace.list("metadata.managedFields").iter().map(|entry| entry.text("manager"));
        let decorations = all.filter(|manager| manager.starts_with(DECORATOR_PREFIX)).map(|manager| {
            (manager.to_owned(), Decoration { labels: of(manager, "labels"), annotations: of(manager, "annotations") })
        });
        Self {
            uid: namespace.text("metadata.uid").to_owned(),
            decorations: decorations.collect(),
            labels: serde_json::from_value(namespace.at("metadata.labels").clone()).unwrap_or_default(),
            is_terminating: namespace.has("metadata.deletionTimestamp"),
        }
    }
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Decoration {
    pub labels: StringMap,
    pub annotations: StringMap,
}

impl Decoration {
    pub fn manifest(&self, namespace: &str) -> Value {
        let metadata = json!({"name": namespace, "labels": self.labels, "annotations": self.annotations});
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    }

    pub fn manager(set_id: &str) -> String {
        format!("{DECORATOR_PREFIX}{}", names::key_hash(set_id))
    }
}
