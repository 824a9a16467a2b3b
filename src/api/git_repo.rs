use super::{
    Bytes, Chronicle, ClusterCriteria, CorrectDrift, Decryption, Follow, GoDuration, Promotion, Signer, SourceStatus,
    Time, Verify,
};

resource! {
    /// A git repository whose folders are deployed to clusters.
    pub struct GitRepo("gitrepos", NamespaceResourceScope) {
        /// What to deploy, and where.
        pub spec: GitRepoSpec,
    }
    status: GitRepoStatus
}

structs! {
    pub struct GitRepoSpec {
        /// The repository's HTTP, HTTPS or SSH URL.
        #[schemars(length(min = 1))]
        pub repo: String,
        /// The branch to follow. If unset: `master` if there is one, else the remote's HEAD.
        pub branch: String,
        /// A commit, tag or branch to deploy. Wins over `branch`.
        pub revision: String,
        /// Forces every object into this namespace, and refuses cluster-scoped ones.
        pub target_namespace: String,
        /// A basic-auth, ssh-auth or GitHub App Secret for git. If unset: `gitcredential`, if there is one.
        pub client_secret_name: String,
        /// A Secret with credentials for chart downloads.
        pub helm_secret_name: String,
        /// A Secret with credentials for chart downloads, by bundle path. Wins over `helmSecretName`.
        pub helm_secret_name_for_paths: String,
        /// Chart credentials go only to URLs that begin with a match of this expression; to none if it is unset.
        #[serde(rename = "helmRepoURLRegex")]
        pub helm_repo_url_regex: String,
        /// More certificate authorities to trust for git, as PEM.
        pub ca_bundle: Bytes,
        /// Accepts any certificate from the git server and chart repositories.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// Folders, or globs of folders, to search for bundles. The root if unset.
        pub paths: Vec<String>,
        /// Holds changes back from the clusters. The repository is still read.
        pub paused: bool,
        /// An account on the target cluster whose rights are used to deploy.
        pub service_account: String,
        /// The clusters to deploy to. The ClusterGroup `default` if unset.
        pub targets: Vec<ClusterCriteria>,
        /// How often to look for a new commit. 15s if unset.
        pub polling_interval: Option<GoDuration>,
        /// Change this number to read the repository and deploy it again.
        pub force_sync_generation: i64,
        /// Kept for Fleet. Image scans are not supported.
        pub image_scan_interval: Option<GoDuration>,
        /// Kept for Fleet. Image scans are not supported.
        pub image_scan_commit: Option<CommitSpec>,
        /// Leaves the objects in place when a bundle is removed.
        pub keep_resources: bool,
        /// Deletes a bundle's namespace on the target cluster when the bundle is removed.
        pub delete_namespace: bool,
        /// Whether changes made on the clusters are undone.
        pub correct_drift: Option<CorrectDrift>,
        /// Looks for commits only after a webhook, an edit or a restart.
        pub disable_polling: bool,
        /// A Secret naming a registry that stores the Bundles' files. If unset: `ocistorage`, if there is one.
        pub oci_registry_secret: String,
        /// A Secret that this repository's webhooks are checked against, in place of the global one.
        pub webhook_secret: String,
        /// The bundles, listed one by one. Replaces `paths`.
        pub bundles: Vec<BundlePath>,
        /// Kinds, such as PersistentVolumeClaim, whose objects are deleted only after `plimsoll approve`.
        pub confirm_deletion: Vec<String>,
        /// Deploys only commits that have been Ready on another GitRepo. Replaces `branch`.
        pub follow: Option<Follow>,
        /// Decrypts the files that SOPS has encrypted.
        pub decryption: Option<Decryption>,
        /// Deploys only a commit that a trusted key has signed, or whose annotated tag in `revision` it has.
        pub verify: Option<Verify>,
    }

    pub struct BundlePath {
        /// The bundle's folder.
        pub base: String,
        /// A file in that folder to read in place of fleet.yaml.
        pub options: String,
    }

    pub struct CommitSpec {
        pub author_name: String,
        pub author_email: String,
        pub message_template: String,
    }

    pub struct GitRepoStatus {
        /// The `forceSyncGeneration` that was last acted on.
        pub update_generation: i64,
        /// The newest commit fetched, or the one that a rollback or `follow` picks. The conditions are about this
        /// commit.
        pub commit: String,
        /// The commit that the last webhook spoke of. Only a hint: the branch's real tip is fetched.
        pub webhook_commit: String,
        pub last_webhook_time: Option<Time>,
        /// The newest commit that a poll found.
        pub polling_commit: String,
        /// Whether the commit has become Bundles: InProgress, Current, Failed or Terminating.
        pub git_job_status: String,
        pub last_synced_image_scan_time: Option<Time>,
        /// When the repository was last polled, as of the last other change to this status.
        pub last_polling_triggered: Option<Time>,
        /// The commit that a rollback keeps from the clusters.
        pub rolled_back_from: String,
        /// How `spec.follow` stands.
        pub promotion: Option<Promotion>,
        /// Under `spec.verify`: who has signed `commit`.
        pub signer: Option<Signer>,
        /// Under `--commit-labels=changed`: the commit for which the Bundles stand, whatever their labels say.
        pub stored_commit: Option<super::StoredCommit>,
    } inline {
        pub chronicle: Chronicle,
        pub source: SourceStatus,
    }
}

impl GitRepoStatus {
    /// The commit that would be deployed but for a rollback.
    pub(crate) fn head(&self) -> &str {
        if self.rolled_back_from.is_empty() { &self.commit } else { &self.rolled_back_from }
    }
}
