use serde::{Deserialize, Serialize};

use super::{BundleSummary, Bytes, ClusterCriteria, DeploymentOptions, IntOrString, LabelSelector, Report};

resource! {
    /// Files, with the options and targets for deploying them.
    pub struct Bundle("bundles", NamespaceResourceScope) {
        /// What to deploy, and where.
        pub spec: BundleSpec,
    }
    status: BundleStatus
}

resource! {
    /// A Bundle's files, stored once for all its clusters and named by their hash.
    pub struct Content("contents", ClusterResourceScope) {
        /// The files as JSON, compressed with gzip.
        pub content: Bytes,
        /// The SHA-256 of that JSON.
        pub sha256sum: String,
    }
    status: ContentStatus
}

resource! {
    /// Lets Bundles in this namespace target clusters in others.
    pub struct BundleNamespaceMapping("bundlenamespacemappings", NamespaceResourceScope) {
        /// The Bundles that may do so. None if unset.
        pub bundle_selector: Option<LabelSelector>,
        /// The namespaces whose clusters they may target. None if unset.
        pub namespace_selector: Option<LabelSelector>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CustomizationMode {
    #[default]
    FirstMatch,
    AllMatches,
}
schema!(CustomizationMode, { "type": "string", "enum": ["FirstMatch", "AllMatches"] });

structs! {
    pub struct BundleSpec {
        /// Holds changes back from the clusters.
        pub paused: bool,
        /// How many clusters are updated at once, and in what order.
        pub rollout_strategy: Option<RolloutStrategy>,
        /// The files.
        pub resources: Vec<BundleResource>,
        /// Whether the first customization that matches a cluster applies, or all that do.
        pub target_customization_mode: CustomizationMode,
        /// Customizations, then as many targets as there are restrictions. With no restrictions, all are targets.
        pub targets: Vec<BundleTarget>,
        /// If there are any, a cluster must match one of them.
        pub target_restrictions: Vec<ClusterCriteria>,
        /// Bundles that must be ready on a cluster before this one is deployed there.
        pub depends_on: Vec<BundleRef>,
        /// The OCI artifact that holds the files, in place of `resources`.
        pub contents_id: String,
        /// Set if a HelmOp made this Bundle: how the deployer downloads the chart.
        pub helm_op_options: Option<HelmOpOptions>,
        /// The hash of the Secret, named as this Bundle, that holds its values.
        pub values_hash: String,
    } inline {
        pub options: DeploymentOptions,
    }

    pub struct BundleResource {
        /// The path from the bundle's root.
        pub name: String,
        pub content: String,
        /// Unset for text, else `base64` or `base64+gz`.
        pub encoding: String,
    }

    pub struct BundleTarget {
        /// Deploys nothing to the clusters that match.
        pub do_not_deploy: bool,
    } inline {
        pub criteria: ClusterCriteria,
        pub options: DeploymentOptions,
    }

    pub struct BundleRef {
        /// A Bundle in the same namespace.
        pub name: String,
        /// Picks Bundles by label.
        pub selector: Option<LabelSelector>,
        /// The states that are good enough. Only Ready if unset.
        pub accepted_states: Vec<String>,
    }

    pub struct RolloutStrategy {
        /// How many clusters may be updating or unhealthy at once. 100% if unset.
        pub max_unavailable: Option<IntOrString>,
        /// How many partitions may be over their limit before the rollout stops. 0 if unset.
        pub max_unavailable_partitions: Option<IntOrString>,
        /// The size of partitions that are made automatically. 25% if unset.
        pub auto_partition_size: Option<IntOrString>,
        /// From how many clusters on partitions are made automatically. 200 if unset.
        pub auto_partition_threshold: Option<i64>,
        /// How many BundleDeployments one pass creates. 50 if unset.
        pub max_new: Option<i64>,
        /// Sets of clusters, updated in this order. A cluster in none of them is not deployed to.
        pub partitions: Vec<Partition>,
    }

    pub struct Partition {
        /// How many of this partition's clusters may be updating or unhealthy at once.
        pub max_unavailable: Option<IntOrString>,
        /// Later partitions start only once all of this one's clusters are ready on the new version.
        pub gate: bool,
    } inline {
        pub criteria: ClusterCriteria,
    }

    pub struct HelmOpOptions {
        /// A Secret with credentials for the chart's repository.
        #[serde(rename = "helmOpSecretName")]
        pub secret_name: String,
        /// Accepts any certificate from the chart's repository.
        #[serde(rename = "helmOpInsecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// More certificate authorities to trust, as PEM.
        #[serde(rename = "helmOpCABundle")]
        pub ca_bundle: Bytes,
    }

    pub struct BundleStatus {
        /// Kept for Fleet; never set.
        pub newly_created: usize,
        /// The rollout's partitions, in order. Capped.
        pub partitions: Vec<PartitionStatus>,
        pub display: BundleDisplay,
        /// Kept for Fleet; never set.
        pub resource_key: Vec<ResourceKey>,
        /// Where the files are, if they are in a registry.
        pub oci_reference: String,
        /// The SHA-256 of the files.
        pub resources_sha256_sum: String,
    } always {
        pub summary: BundleSummary,
        /// Clusters that are updating or unhealthy.
        pub unavailable: usize,
        pub unavailable_partitions: usize,
        pub max_unavailable: usize,
        pub max_unavailable_partitions: usize,
    } inline {
        pub report: Report,
    }

    pub struct PartitionStatus {
        pub name: String,
        pub count: usize,
        pub max_unavailable: usize,
        pub unavailable: usize,
        pub summary: BundleSummary,
    }

    /// Text for the Rancher UI and `kubectl get`.
    pub struct BundleDisplay {
        pub ready_clusters: String,
        pub state: String,
        pub message: String,
        pub transitioning: bool,
    }

    pub struct ResourceKey {
        pub kind: String,
        pub api_version: String,
        pub namespace: String,
        pub name: String,
    }

    pub struct ContentStatus {
        /// Kept for Fleet. References are counted from the BundleDeployments themselves.
        pub reference_count: i64,
    }
}
