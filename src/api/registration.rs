use super::{GoDuration, Report, StringMap, Time};

resource! {
    /// Yields a token with which agents can register clusters in this namespace.
    pub struct ClusterRegistrationToken("clusterregistrationtokens", NamespaceResourceScope) {
        /// How long it lasts.
        pub spec: ClusterRegistrationTokenSpec,
    }
    status: ClusterRegistrationTokenStatus
}

resource! {
    /// An agent's request for credentials.
    pub struct ClusterRegistration("clusterregistrations", NamespaceResourceScope) {
        /// Who is asking.
        pub spec: ClusterRegistrationSpec,
    }
    status: ClusterRegistrationStatus
}

structs! {
    pub struct ClusterRegistrationTokenSpec {
        /// The token is deleted this long after it was made. Never if unset or 0.
        pub ttl: Option<GoDuration>,
    }

    pub struct ClusterRegistrationTokenStatus {
        pub expires: Option<Time>,
        /// The Secret that holds the values for the agent's chart.
        pub secret_name: String,
    } inline {
        pub report: Report,
    }

    pub struct ClusterRegistrationSpec {
        /// Tells this cluster from others; the Cluster with the same ID is the one registered.
        #[serde(rename = "clientID")]
        pub client_id: String,
        /// A random string, from which the name of the answering Secret is derived.
        pub client_random: String,
        /// Labels for the Cluster, if it has to be created.
        pub cluster_labels: StringMap,
    }

    pub struct ClusterRegistrationStatus {
        pub cluster_name: String,
        /// The credentials are ready to be fetched.
        pub granted: bool,
    } inline {
        pub report: Report,
    }
}
