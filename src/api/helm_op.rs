use super::{BundleSpec, Chronicle, GoDuration, SourceStatus, StringMap, Time};

resource! {
    /// A chart from a repository or registry that is deployed to clusters, with no git in between.
    pub struct HelmOp("helmops", NamespaceResourceScope) {
        /// What to deploy, and where.
        pub spec: HelmOpSpec,
    }
    status: HelmOpStatus
}

structs! {
    pub struct HelmOpSpec {
        /// Labels for the Bundle.
        pub labels: StringMap,
        /// How often to look for a newer version that fits `helm.version`. Never if unset.
        pub polling_interval: Option<GoDuration>,
        /// A Secret with credentials for the chart's repository.
        pub helm_secret_name: String,
        /// Accepts any certificate from the chart's repository.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// Kinds, such as PersistentVolumeClaim, whose objects are deleted only after `plimsoll approve`.
        pub confirm_deletion: Vec<String>,
    } inline {
        pub bundle: BundleSpec,
    }

    pub struct HelmOpStatus {
        /// When the repository was last polled, as of the last other change to this status.
        pub last_polling_triggered: Option<Time>,
        /// The version that `helm.version` resolved to.
        pub version: String,
    } inline {
        pub chronicle: Chronicle,
        pub source: SourceStatus,
    }
}
