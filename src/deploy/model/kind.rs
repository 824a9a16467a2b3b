//! A kind as a cluster serves it, and the kinds that every cluster has.

use std::sync::LazyLock;

use super::object::ObjectId;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Kind {
    pub api_version: String,
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Kind {
    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId::new(&self.api_version, &self.name, if self.namespaced { namespace } else { "" }, name)
    }
}

macro_rules! built_in {
    ($($constant:ident: $api_version:literal, $name:literal, $plural:literal, $namespaced:literal;)*) => {$(
        pub static $constant: LazyLock<Kind> = LazyLock::new(|| Kind {
            api_version: $api_version.into(),
            name: $name.into(),
            plural: $plural.into(),
            namespaced: $namespaced,
        });
    )*};
}

built_in! {
    AUTOSCALERS: "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true;
    CONFIG_MAPS: "v1", "ConfigMap", "configmaps", true;
    CRDS: "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false;
    EVENTS: "v1", "Event", "events", true;
    JOBS: "batch/v1", "Job", "jobs", true;
    NAMESPACES: "v1", "Namespace", "namespaces", false;
    PODS: "v1", "Pod", "pods", true;
    SECRETS: "v1", "Secret", "secrets", true;
    SERVICE_ACCOUNTS: "v1", "ServiceAccount", "serviceaccounts", true;
    STORAGE_CLASSES: "storage.k8s.io/v1", "StorageClass", "storageclasses", false;
}
