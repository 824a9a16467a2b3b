//! How a bundle is rendered and deployed.
//!
//! The deployment ID hashes these structs' JSON, so the order of their fields is part of the wire format.
//! Our own fields come last.

use super::{DecryptionOptions, LabelSelector, StringMap, Values};

structs! {
    pub struct DeploymentOptions {
        /// Options for plain manifests.
        pub yaml: Option<YamlOptions>,
        /// Options for kustomize.
        pub kustomize: Option<KustomizeOptions>,
        /// The namespace of objects that name none.
        pub default_namespace: String,
        /// Forces every object into this namespace, and refuses cluster-scoped ones.
        pub namespace: String,
        /// Options for the chart and for the release.
        pub helm: Option<HelmOptions>,
        /// An account in the agent's namespace whose rights are used for everything that this bundle does.
        pub service_account: String,
        /// Whether a missing release namespace is created. True if unset.
        pub create_namespace: Option<bool>,
        /// Change this number to deploy again.
        pub force_sync_generation: i64,
        /// What not to count as drift.
        pub diff: Option<DiffOptions>,
        /// Leaves the objects in place when the bundle is removed.
        pub keep_resources: bool,
        /// Deletes the release namespace on the target cluster when the bundle is removed.
        pub delete_namespace: bool,
        /// What not to count against readiness.
        pub ignore: Option<IgnoreOptions>,
        /// Whether changes made on the cluster are undone.
        pub correct_drift: Option<CorrectDrift>,
        /// Labels for the release namespace.
        pub namespace_labels: StringMap,
        /// Annotations for the release namespace.
        pub namespace_annotations: StringMap,
        /// Lets pruning and uninstalling delete CustomResourceDefinitions, and with them all their instances.
        #[serde(rename = "deleteCRDResources")]
        pub delete_crd_resources: bool,
        /// Secrets and ConfigMaps to copy from the Bundle's namespace into the release namespace.
        pub downstream_resources: Vec<DownstreamResource>,
        /// Fleet's note of objects that came from another bundle. Kept, but not needed for a hand-over.
        pub overwrites: Vec<OverwrittenResource>,
        /// The release namespace must match this selector.
        pub allowed_target_namespace_selector: Option<LabelSelector>,
        /// Checks on live objects, made once everything is applied.
        pub assertions: Vec<Assertion>,
        /// Lets a bundle that had objects render to none, which prunes them all.
        pub allow_empty: bool,
        /// Set by the controller if the bundle has encrypted files.
        pub decryption: Option<DecryptionOptions>,
    }

    pub struct YamlOptions {
        /// Folders under `overlays/` whose files replace or patch the bundle's, in this order.
        pub overlays: Vec<String>,
    }

    pub struct KustomizeOptions {
        /// The folder that holds kustomization.yaml, from the bundle's root.
        pub dir: String,
    }

    pub struct HelmOptions {
        /// Files merged over `values`, in this order.
        pub values_files: Vec<String>,
        /// A folder, a chart's name in `repo`, or the URL of an archive, an OCI chart or a git repository.
        pub chart: String,
        /// A chart repository's URL, or a whole `oci://` reference.
        pub repo: String,
        /// The release's name. Derived from the Bundle's if unset.
        #[schemars(length(max = 53), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"))]
        pub release_name: String,
        /// A version or a constraint. The newest stable version if unset.
        pub version: String,
        /// How long a hook or wave may take. If set, pruning and post hooks also wait for health.
        pub timeout_seconds: i64,
        /// Values for the chart. `${ }` templates in them are filled in for each cluster.
        pub values: Option<Values>,
        /// Templates whose output, read as YAML, replaces the top-level value of the same name.
        pub template_values: StringMap,
        /// Secrets and ConfigMaps on the target cluster that hold more values.
        pub values_from: Vec<ValuesFrom>,
        /// Deletes and recreates an object whose immutable field changed.
        pub force: bool,
        /// Adopts objects that exist already, whoever owns them.
        pub take_ownership: bool,
        /// How many release records are kept. 2 if unset.
        pub max_history: i64,
        /// Makes a wait for health include Jobs.
        pub wait_for_jobs: bool,
        /// Goes back to the last good revision if a deployment fails.
        pub atomic: bool,
        /// Leaves `${ }` in values as it is.
        pub disable_pre_process: bool,
        /// Keeps the chart's templates from looking up host names.
        #[serde(rename = "disableDNS")]
        pub disable_dns: bool,
        /// Does not check values against the chart's schema.
        pub skip_schema_validation: bool,
        /// Does not download the chart's dependencies.
        pub disable_dependency_update: bool,
    }

    pub struct ValuesFrom {
        /// A ConfigMap that holds values.
        pub config_map_key_ref: Option<KeyRef>,
        /// A Secret that holds values.
        pub secret_key_ref: Option<KeyRef>,
    }

    pub struct DiffOptions {
        /// Fields to leave out when objects are compared.
        pub compare_patches: Vec<ComparePatch>,
    }

    pub struct ComparePatch {
        pub api_version: String,
        pub kind: String,
        pub name: String,
        pub namespace: String,
        /// JSON Pointers to fields that may differ.
        pub json_pointers: Vec<String>,
        /// JSON Patch operations applied to both sides first.
        pub operations: Vec<PatchOperation>,
    }

    pub struct PatchOperation {
        /// A JSON Patch operation, or `ignore` to let the object be missing.
        pub op: String,
        pub path: String,
        pub value: String,
    }

    pub struct IgnoreOptions {
        /// A condition that has all the fields of one entry is not read.
        pub conditions: Vec<StringMap>,
    }

    pub struct CorrectDrift {
        /// Restores fields and objects that drifted.
        pub enabled: bool,
        /// Recreates an object if that is the only way to restore it.
        pub force: bool,
        /// Read by Fleet's agent only: a correction here makes no release record.
        pub keep_fail_history: bool,
    }

    pub struct DownstreamResource {
        /// Secret or ConfigMap.
        pub kind: String,
        pub name: String,
    }

    pub struct OverwrittenResource {
        pub name: String,
        pub namespace: String,
        pub kind: String,
    }

    pub struct Assertion {
        /// What the status calls this check.
        pub name: String,
        pub api_version: String,
        pub kind: String,
        /// The object to check. If unset, every object of this kind in the bundle.
        pub object_name: String,
        /// The object's namespace. The release namespace if unset.
        pub namespace: String,
        /// CEL over the live object, which is `self`. It must be true.
        pub expression: String,
        /// What to report if it is false.
        pub message: String,
        /// Reports a failure but holds nothing up.
        pub fail_ok: bool,
    }
}

impl DeploymentOptions {
    /// The Secret with the age keys that the files need.
    pub(crate) fn key_secret(&self) -> Option<&str> {
        self.decryption.as_ref().map(|decryption| decryption.secret_name.as_str()).filter(|name| !name.is_empty())
    }

    pub(crate) fn decrypted_values(&self) -> &[String] {
        self.decryption.as_ref().map_or(&[], |decryption| &decryption.values)
    }
}

/// One key of a Secret or ConfigMap.
// Written out because `name` comes first in the hash, yet is never left out.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct KeyRef {
    pub name: String,
    /// The release namespace if unset.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// `values.yaml` if unset.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
}
