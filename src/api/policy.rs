use super::LabelSelector;

resource! {
    /// Limits and defaults for the GitRepos, HelmOps and Bundles in its namespace.
    pub struct Policy("policies", NamespaceResourceScope) {
        /// Refuses anything that would deploy without a service account.
        pub require_service_account: bool,
        /// The only service accounts that may be named. Any if empty.
        pub allowed_service_accounts: Vec<String>,
        /// With `requireServiceAccount`: still lets a deployment create its namespace.
        pub allow_namespace_creation: bool,
        pub git_repo: Option<GitRepoPolicy>,
        pub helm_op: Option<HelmOpPolicy>,
    }
}

resource! {
    /// Limits and defaults for the GitRepos in its namespace. Policy is its successor.
    pub struct GitRepoRestriction("gitreporestrictions", NamespaceResourceScope) {
        /// Used where a GitRepo names no service account.
        pub default_service_account: String,
        /// The only service accounts that may be named. Any if empty.
        pub allowed_service_accounts: Vec<String>,
        /// Regular expressions, one of which must match somewhere in the URL. Any URL if empty.
        pub allowed_repo_patterns: Vec<String>,
        /// Used where a GitRepo names no Secret for git.
        pub default_client_secret_name: String,
        /// The only Secrets that may be named for git. Any if empty.
        pub allowed_client_secret_names: Vec<String>,
        /// If set, `targetNamespace` must be one of these.
        pub allowed_target_namespaces: Vec<String>,
        /// If set, `targetNamespace` must be set, and have matching labels on the target cluster.
        pub allowed_target_namespace_selector: Option<LabelSelector>,
    }
}

structs! {
    /// What holds for GitRepos.
    pub struct GitRepoPolicy {
        /// Used where a GitRepo names no service account.
        pub default_service_account: String,
        /// Used where a GitRepo names no Secret for git.
        pub default_client_secret_name: String,
        /// The only Secrets that may be named for git. Any if empty.
        pub allowed_client_secret_names: Vec<String>,
        /// Regular expressions, one of which must match the whole URL. Any URL if empty.
        pub allowed_repo_patterns: Vec<String>,
        /// Refuses a GitRepo that would deploy commits without checking their signatures.
        pub require_verify: bool,
        /// Used where a GitRepo names no Secret of trusted keys, so that its commits have to be signed.
        pub default_verify_secret_name: String,
        /// The only Secrets of trusted keys that may be named. Any if empty.
        pub allowed_verify_secret_names: Vec<String>,
    }

    /// What holds for HelmOps.
    pub struct HelmOpPolicy {
        /// Used where a HelmOp names no service account.
        pub default_service_account: String,
        /// Used where a HelmOp names no Secret.
        pub default_helm_secret_name: String,
        /// The only Secrets that may be named. Any if empty.
        pub allowed_helm_secret_names: Vec<String>,
        /// Regular expressions, one of which must match the whole of `helm.repo`. Any if empty.
        pub allowed_helm_repo_patterns: Vec<String>,
        /// Regular expressions, one of which must match the whole of `helm.chart`. Any if empty.
        pub allowed_chart_patterns: Vec<String>,
    }
}

impl Policy {
    pub(crate) fn has_rules_on_signatures(&self) -> bool {
        self.git_repo.as_ref().is_some_and(|it| {
            it.require_verify || !it.default_verify_secret_name.is_empty() || !it.allowed_verify_secret_names.is_empty()
        })
    }
}
