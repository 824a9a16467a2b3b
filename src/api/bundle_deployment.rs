use serde::{Deserialize, Serialize};

use super::{
    BundleRef, CorrectDrift, DeploymentOptions, HelmOpOptions, ModifiedStatus, NonReadyStatus, Reason, Report,
    ResourceCounts, StringMap, Time,
};

resource! {
    /// One Bundle on one cluster. The controller writes the spec, and that cluster's deployer the status.
    pub struct BundleDeployment("bundledeployments", NamespaceResourceScope) {
        /// What the cluster should run.
        pub spec: BundleDeploymentSpec,
    }
    status: BundleDeploymentStatus
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum StepOutcome {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Tolerated,
    Skipped,
}
schema!(StepOutcome, { "type": "string" });

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum UninstallPhase {
    Begun,
    /// Only Namespaces and CRDs are left.
    Emptied,
    Done,
}
schema!(UninstallPhase, { "type": "string" });

structs! {
    pub struct BundleDeploymentSpec {
        /// Nothing is deployed while this is set.
        pub paused: bool,
        /// The options that the rollout will promote.
        pub staged_options: DeploymentOptions,
        /// The ID that the rollout will promote.
        #[serde(rename = "stagedDeploymentID")]
        pub staged_deployment_id: String,
        /// The options to deploy with. Values are in the Secret of the same name.
        pub options: DeploymentOptions,
        /// The Content's name and the options' hash, joined by a colon.
        #[serde(rename = "deploymentID")]
        pub deployment_id: String,
        /// Bundles that must be ready on this cluster first.
        pub depends_on: Vec<BundleRef>,
        /// Whether changes made on the cluster are undone.
        pub correct_drift: Option<CorrectDrift>,
        /// The files are in a registry, reached with the Secret that is named as the content.
        pub oci_contents: bool,
        /// Set if the deployer is to download the chart itself.
        pub helm_chart_options: Option<HelmOpOptions>,
        /// The hash of the Secret that holds the values.
        pub values_hash: String,
        /// Changes whenever a copy of one of `downstreamResources` changes.
        pub downstream_resources_generation: i64,
        /// The cluster is outside its Schedule's window.
        pub off_schedule: bool,
        /// Set by Fleet while the Secret that holds the values is lost.
        pub waiting_for_values: bool,
        /// Changes whenever the age keys that the deployer has been given change.
        pub keys_version: String,
    }

    pub struct BundleDeploymentStatus {
        /// The ID that was last applied in full.
        #[serde(rename = "appliedDeploymentID")]
        pub applied_deployment_id: String,
        /// The release record, as namespace/name:revision.
        pub release: String,
        /// Every object is healthy.
        pub ready: bool,
        /// No object has drifted.
        pub non_modified: bool,
        /// The first ten objects that are not healthy.
        pub non_ready_status: Vec<NonReadyStatus>,
        /// The first ten objects that have drifted.
        pub modified_status: Vec<ModifiedStatus>,
        /// One of the lists here was cut short.
        pub incomplete_state: bool,
        pub display: BundleDeploymentDisplay,
        /// The `forceSyncGeneration` that was last applied.
        pub sync_generation: Option<i64>,
        /// The deployed objects.
        pub resources: Vec<DeployedResource>,
        pub resource_counts: ResourceCounts,
        /// The `downstreamResourcesGeneration` that was last applied.
        pub downstream_resources_generation: i64,
        /// The deployment's steps, in order.
        pub steps: Vec<Step>,
        /// What this deployment wants, for the others on its cluster and for the controller.
        pub intent: Option<IntentStatus>,
        /// What was last pruned or uninstalled, for the event on the source.
        pub pruned: Option<super::Pruned>,
    } inline {
        pub report: Report,
    }

    pub struct IntentStatus {
        /// The ID that was rendered, or that could not be.
        #[serde(rename = "deploymentID")]
        pub deployment_id: String,
        /// Why it is not known what that ID wants, if it is not.
        pub unknown: String,
        /// Short hashes of the objects that were last known to be wanted, sorted and joined.
        pub objects: String,
        /// How many objects were rendered.
        pub count: usize,
        /// There is something to delete, which needs the controller's clearance.
        pub needs_clearance: bool,
        /// The first hundred objects whose deletion is held, as `Kind namespace/name`.
        pub held: Vec<String>,
        /// How many there are, listed or not.
        pub held_count: usize,
        /// The bundles that have yet to take over an object, each with a hash of what it was then known to want.
        pub heirs: StringMap,
        /// The value of the annotation `plimsoll.dev/leaving` that has been acted on.
        pub leaving: String,
        /// How far that has come: Begun, Emptied or Done.
        pub uninstall: Option<UninstallPhase>,
    }

    /// Text for the Rancher UI and `kubectl get`.
    pub struct BundleDeploymentDisplay {
        pub deployed: String,
        pub monitored: String,
        pub state: String,
    }

    pub struct DeployedResource {
        pub kind: String,
        pub api_version: String,
        pub namespace: String,
        pub name: String,
        pub created_at: Option<Time>,
    }

    pub struct Step {
        pub reason: Option<Reason>,
        pub message: String,
    } always {
        pub name: String,
        /// Pending, Running, Succeeded, Failed, Tolerated or Skipped.
        pub outcome: StepOutcome,
    }
}
