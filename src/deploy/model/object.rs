//! What identifies an object, and how its fields are read.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const BUILT_IN_GROUPS: &[&str] = &[
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

/// An object's identity, which is the same in every version of its API.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    /// Empty once the kind is known to be cluster-scoped.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value, default_namespace: &str) -> Self {
        let namespace = Some(object.text("metadata.namespace")).filter(|namespace| !namespace.is_empty());
        let namespace = namespace.unwrap_or(default_namespace);
        Self::new(object.text("apiVersion"), object.text("kind"), namespace, object.text("metadata.name"))
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_job(&self) -> bool {
        self.group_kind() == ("batch", "Job")
    }

    pub fn is_pod(&self) -> bool {
        self.group_kind() == ("", "Pod")
    }

    /// It runs once, so it is replaced to run again.
    pub fn runs_to_an_end(&self) -> bool {
        self.is_job() || self.is_pod()
    }

    pub fn is_autoscaler(&self) -> bool {
        matches!(self.group_kind(), ("autoscaling", "HorizontalPodAutoscaler") | ("keda.sh", "ScaledObject"))
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    pub fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Other objects live in it or are of it, so it comes first, and several bundles may want it.
    pub fn is_foundation(&self) -> bool {
        self.is_namespace() || self.is_crd()
    }

    /// Whether Kubernetes itself serves its kind. Some groups under `k8s.io`, such as the Gateway API, are CRDs.
    pub fn is_built_in(&self) -> bool {
        BUILT_IN_GROUPS.contains(&self.group.as_str())
    }

    /// Deleting it loses more than applying it again would bring back.
    pub fn holds_data(&self) -> bool {
        self.is_foundation() || matches!(self.group_kind(), ("", "PersistentVolumeClaim" | "PersistentVolume"))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(out, "{} {}", self.kind, self.name),
            namespace => write!(out, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// Reads fields by dotted path. What is absent, or of another type, reads as empty.
pub trait Fields {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn count(&self, path: &str) -> i64 {
        self.at(path).as_i64().unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations").get(key)?.as_str()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("metadata.labels").get(key)?.as_str()
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').try_fold(self, |value, key| value.get(key)).unwrap_or(&Value::Null)
    }
}

/// Sets a field, turning whatever is on the way into a mapping.
pub fn put(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    let slot = path.iter().fold(object, |parent, key| {
        if !parent.is_object() {
            *parent = Map::new().into();
        }
        &mut parent[*key]
    });
    *slot = value.into();
}

/// Removes a field, if it is there.
pub fn take(object: &mut Value, path: &[&str]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(object, |parent, key| parent.get_mut(key))?.as_object_mut()?.remove(*last)
}
