use super::{BundleSummary, LabelSelector, Report, ResourceCounts, Time, Values};

resource! {
    /// A cluster that bundles can be deployed to.
    pub struct Cluster("clusters", NamespaceResourceScope) {
        /// How the cluster is reached.
        pub spec: ClusterSpec,
    }
    status: ClusterStatus
}

resource! {
    /// A named set of the clusters in its namespace.
    pub struct ClusterGroup("clustergroups", NamespaceResourceScope) {
        /// Who belongs.
        pub spec: ClusterGroupSpec,
    }
    status: ClusterGroupStatus
}

structs! {
    pub struct ClusterSpec {
        /// Holds changes back from this cluster.
        pub paused: bool,
        /// The ID with which this cluster's agent registers.
        #[serde(rename = "clientID")]
        pub client_id: String,
        /// A Secret whose key `value` is a kubeconfig with inline credentials. The controller then deploys directly.
        pub kube_config_secret: String,
        /// That Secret's namespace. The Cluster's if unset.
        pub kube_config_secret_namespace: String,
        /// Change this number to restart the built-in deployer for this cluster, or to deploy its managed agent again.
        pub redeploy_agent_generation: i64,
        /// The agent's namespace, which holds the accounts that bundles name. Its objects' set IDs end in it.
        pub agent_namespace: String,
        /// What `${ }` templates see as `.ClusterValues`.
        pub template_values: Option<Values>,
        /// More environment variables for a managed agent.
        pub agent_env_vars: Vec<Values>,
        /// The registry to pull a managed agent from, in place of the one that its image names.
        #[serde(rename = "privateRepoURL")]
        pub private_repo_url: String,
        /// More tolerations for a managed agent.
        pub agent_tolerations: Vec<Values>,
        /// A managed agent's affinity.
        pub agent_affinity: Option<Values>,
        /// A managed agent's requests and limits.
        pub agent_resources: Option<Values>,
        /// Puts a managed agent on its node's network.
        pub host_network: Option<bool>,
        /// A `priorityClass` and a `podDisruptionBudget` for a managed agent.
        pub agent_scheduling_customization: Option<Values>,
        /// Secrets in a managed agent's namespace to pull its image with.
        pub agent_pull_secrets: Option<Vec<Values>>,
    }

    pub struct ClusterStatus {
        /// The namespace that holds this cluster's BundleDeployments.
        pub namespace: String,
        pub display: ClusterDisplay,
        /// The agent's last heartbeat. Unset if the controller deploys directly.
        pub agent: AgentStatus,
        /// A Schedule covers this cluster.
        pub scheduled: bool,
        /// That Schedule's window is open.
        pub active_schedule: bool,
    } always {
        pub summary: BundleSummary,
        pub resource_counts: ResourceCounts,
        /// GitRepos whose deployments here are all ready.
        pub ready_git_repos: usize,
        pub desired_ready_git_repos: usize,
        /// HelmOps whose deployment here is ready.
        pub ready_helm_ops: usize,
        pub desired_ready_helm_ops: usize,
    } inline {
        pub report: Report,
        pub managed_agent: ManagedAgentStatus,
    }

    /// What Fleet notes about an agent that it installed. Kept as it is.
    pub struct ManagedAgentStatus {
        pub agent_env_vars_hash: String,
        #[serde(rename = "agentPrivateRepoURL")]
        pub agent_private_repo_url: String,
        pub agent_host_network: bool,
        pub agent_deployed_generation: Option<i64>,
        pub agent_migrated: bool,
        pub agent_namespace_migrated: bool,
        pub cattle_namespace_migrated: bool,
        pub agent_affinity_hash: String,
        pub agent_resources_hash: String,
        pub agent_tolerations_hash: String,
        pub agent_config_changed: bool,
        #[serde(rename = "apiServerURL")]
        pub api_server_url: String,
        #[serde(rename = "apiServerCAHash")]
        pub api_server_ca_hash: String,
        #[serde(rename = "agentTLSMode")]
        pub agent_tls_mode: String,
        pub garbage_collection_interval: String,
        pub agent_scheduling_customization_hash: String,
    }

    /// Text for the Rancher UI and `kubectl get`.
    pub struct ClusterDisplay {
        pub ready_bundles: String,
        pub state: String,
    }

    pub struct AgentStatus {
        pub last_seen: Option<Time>,
        /// The namespace in which the agent runs.
        pub namespace: String,
        /// The time between heartbeats. Fleet's agent leaves it unset, and beats every 15 minutes.
        pub heartbeat_seconds: u32,
        /// Plimsoll's version. Fleet's agent leaves it unset.
        pub version: String,
        /// The last heartbeat of an agent that can decrypt. An older one that takes its place leaves this behind.
        pub last_seen_able_to_decrypt: Option<Time>,
    }

    pub struct ClusterGroupSpec {
        /// Picks the members. None if unset.
        pub selector: Option<LabelSelector>,
    }

    pub struct ClusterGroupStatus {
        /// The first ten members that are not ready.
        pub non_ready_clusters: Vec<String>,
        pub display: ClusterGroupDisplay,
    } always {
        pub cluster_count: usize,
        pub non_ready_cluster_count: usize,
        pub summary: BundleSummary,
        pub resource_counts: ResourceCounts,
    } inline {
        pub report: Report,
    }

    /// Text for the Rancher UI and `kubectl get`.
    pub struct ClusterGroupDisplay {
        pub ready_clusters: String,
        pub ready_bundles: String,
        pub state: String,
    }
}
