//! Counts and lists that roll up from deployments, as the Rancher UI reads them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use super::Report;

/// How a deployment stands, best first.
#[derive(Clone, Copy, Debug, Deserialize, Display, EnumIter, EnumString, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum BundleState {
    Ready,
    NotReady,
    Pending,
    OutOfSync,
    Modified,
    WaitApplied,
    ErrApplied,
}
schema!(BundleState, { "type": "string" });

structs! {
    /// How many deployments are in each state.
    pub struct BundleSummary {
        pub not_ready: usize,
        pub wait_applied: usize,
        pub err_applied: usize,
        pub out_of_sync: usize,
        pub modified: usize,
        pub pending: usize,
        /// The ten worst deployments that are not ready.
        pub non_ready_resources: Vec<NonReadyResource>,
    } always {
        pub ready: usize,
        pub desired_ready: usize,
    }

    pub struct NonReadyResource {
        pub name: String,
        pub bundle_state: Option<BundleState>,
        pub message: String,
        pub modified_status: Vec<ModifiedStatus>,
        pub non_ready_status: Vec<NonReadyStatus>,
    }

    /// An object that is not healthy.
    pub struct NonReadyStatus {
        pub uid: String,
        pub kind: String,
        pub api_version: String,
        pub namespace: String,
        pub name: String,
    } always {
        pub summary: HealthSummary,
    }

    pub struct HealthSummary {
        pub state: String,
        pub error: bool,
        pub transitioning: bool,
        pub message: Vec<String>,
    }

    /// An object that differs from what was deployed.
    pub struct ModifiedStatus {
        pub kind: String,
        pub api_version: String,
        pub namespace: String,
        pub name: String,
        /// It is gone, or is no longer ours.
        pub missing: bool,
        /// With `missing`: an object of that name is there, but is not ours.
        pub exist: bool,
        /// It is no longer wanted, but is still there.
        pub delete: bool,
        /// A merge patch that would restore it. Secret data is masked.
        pub patch: String,
        /// The fields that changed, each with the manager that changed it.
        pub changes: Vec<String>,
    }

    /// How many objects are in each state.
    pub struct ResourceCounts {} always {
        pub ready: usize,
        pub desired_ready: usize,
        pub wait_applied: usize,
        pub modified: usize,
        pub orphaned: usize,
        pub missing: usize,
        pub unknown: usize,
        pub not_ready: usize,
    }

    /// What a GitRepo's and a HelmOp's status have in common.
    pub struct SourceStatus {
        pub display: SourceDisplay,
        /// The deployed objects, with their state on each cluster. Capped, unhealthy ones last to go.
        pub resources: Vec<ResourceStatus>,
        /// Object counts by cluster, as namespace/name.
        pub per_cluster_resource_counts: BTreeMap<String, ResourceCounts>,
    } always {
        /// Clusters on which every deployment is ready.
        pub ready_clusters: usize,
        /// Clusters that are targeted.
        pub desired_ready_clusters: usize,
        pub summary: BundleSummary,
        pub resource_counts: ResourceCounts,
    } inline {
        pub report: Report,
    }

    /// Text for the Rancher UI and `kubectl get`.
    pub struct SourceDisplay {
        pub ready_bundle_deployments: String,
        pub state: String,
        pub message: String,
        pub error: bool,
        pub transitioning: bool,
    }

    pub struct ResourceStatus {
        pub api_version: String,
        pub kind: String,
        #[serde(rename = "type")]
        pub type_name: String,
        pub id: String,
        pub namespace: String,
        pub name: String,
        pub incomplete_state: bool,
        pub state: String,
        pub error: bool,
        pub transitioning: bool,
        pub message: String,
    } always {
        pub per_cluster_state: PerClusterState,
    }

    /// Clusters, as namespace/name, by the object's state there.
    pub struct PerClusterState {
        pub ready: Vec<String>,
        pub wait_applied: Vec<String>,
        pub pending: Vec<String>,
        pub modified: Vec<String>,
        pub orphaned: Vec<String>,
        pub missing: Vec<String>,
        pub unknown: Vec<String>,
        pub not_ready: Vec<String>,
    }
}
