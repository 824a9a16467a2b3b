//! The names of labels, annotations, finalizers and Secret types. All of them are API.

/// The Cluster that stands for the management cluster itself, and its namespace.
pub const LOCAL_CLUSTER: &str = "local";
pub const LOCAL_NAMESPACE: &str = "fleet-local";
/// The ClusterGroup that is targeted when nothing else is.
pub const DEFAULT_GROUP: &str = "default";

pub mod label {
    pub const REPO_NAME: &str = "fleet.cattle.io/repo-name";
    pub const HELM_OP_NAME: &str = "fleet.cattle.io/fleet-helm-name";
    pub const COMMIT: &str = "fleet.cattle.io/commit";
    pub const BUNDLE_NAME: &str = "fleet.cattle.io/bundle-name";
    pub const BUNDLE_NAMESPACE: &str = "fleet.cattle.io/bundle-namespace";
    /// Also an annotation, on a cluster's namespace.
    pub const CLUSTER: &str = "fleet.cattle.io/cluster";
    /// Also an annotation, on a cluster's namespace.
    pub const CLUSTER_NAMESPACE: &str = "fleet.cattle.io/cluster-namespace";
    pub const CONTENT_NAME: &str = "fleet.cattle.io/content-name";
    pub const MANAGED: &str = "fleet.cattle.io/managed";
    pub const SHARD: &str = "fleet.cattle.io/shard-ref";
    pub const INTERNAL_SECRET: &str = "fleet.cattle.io/bundle-internal-secret";
    pub const CLUSTER_DISPLAY_NAME: &str = "management.cattle.io/cluster-display-name";
    /// On a Bundle that stays at an older commit: the newest commit that was read.
    pub const KEPT_AT: &str = "plimsoll.dev/kept-at";
    /// On a Secret or ConfigMap in a cluster's namespace: the namespace of the original.
    pub const COPY_OF: &str = "plimsoll.dev/copy-of";
    /// On a Cluster: `direct` deploys to it although an agent once registered, and `agent` installs one.
    pub const DEPLOY: &str = "plimsoll.dev/deploy";
    /// On the Bundle of the agent.
    pub(crate) const AGENT: &str = "plimsoll.dev/agent";
    /// On a Cluster, with the value `true`: it gets a new agent before the others.
    pub(crate) const CANARY: &str = "plimsoll.dev/canary";
    /// On a Cluster or a registration that another controller looks after.
    pub(crate) const MANAGED_ELSEWHERE: &str = "fleet.cattle.io/cluster-management";
}

pub mod annotation {
    /// A Bundle's folder in its repository.
    pub const PATH: &str = "plimsoll.dev/path";
    /// A hash of all that a Bundle was built from.
    pub const FINGERPRINT: &str = "plimsoll.dev/fingerprint";
    /// The files outside its folder that a Bundle was built from, as a JSON list.
    pub const INPUTS: &str = "plimsoll.dev/inputs";
    /// What was ignored in building a Bundle, as a JSON list.
    pub const WARNINGS: &str = "plimsoll.dev/warnings";
    pub const WAVE: &str = "plimsoll.dev/wave";
    pub const FAIL_OK: &str = "plimsoll.dev/fail-ok";

    /// On a Bundle that its source no longer has. It goes once all its deployments are uninstalled.
    pub(crate) const REMOVED: &str = "plimsoll.dev/removed";
    /// On a Bundle: the push that last changed it.
    pub(crate) const CHANGED: &str = "plimsoll.dev/changed";
    /// On a Bundle and its deployments, under `--commit-labels=changed`: the push that last gave it a label.
    pub(crate) const PUSH: &str = "plimsoll.dev/push";
    /// On a Bundle: why `plimsoll apply` has not stored all the Bundles that go with it.
    pub(crate) const INCOMPLETE: &str = "plimsoll.dev/incomplete";
    /// On a BundleDeployment: the version of its Bundle that it was written from.
    pub(crate) const FANNED_OUT: &str = "plimsoll.dev/fanned-out";
    /// On a BundleDeployment: the commits of the IDs that it may still run, other than the newest.
    pub(crate) const OLDER_COMMITS: &str = "plimsoll.dev/older-commits";
    /// On a BundleDeployment that is to be uninstalled.
    pub(crate) const LEAVING: &str = "plimsoll.dev/leaving";
    /// On a BundleDeployment that has something to delete: the controller's answer.
    pub(crate) const CLEARANCE: &str = "plimsoll.dev/clearance";
    /// On a GitRepo, HelmOp or Bundle, until the controller has passed it on: the version that was approved.
    pub(crate) const APPROVAL: &str = "plimsoll.dev/approve-deletions";
    /// On a GitRepo, HelmOp, Bundle or BundleDeployment: the protective fields that its spec has.
    pub(crate) const SAFEGUARDS: &str = "plimsoll.dev/safeguards";
    /// On a Service or ConfigMap that is shared with Fleet, with the value `true`: do not create it again.
    pub(crate) const LET_GO: &str = "plimsoll.dev/let-go";
    /// On a GitRepo: since when its failing folders have been as they are.
    pub(crate) const BROKEN: &str = "plimsoll.dev/broken";
    /// On a Cluster: what its objects' set IDs end in, if that is not `spec.agentNamespace`.
    pub(crate) const AGENT_SCOPE: &str = "plimsoll.dev/agent-scope";
    /// On a ClusterRegistration: what its Cluster is to be called, if that has to be created.
    pub(crate) const CLUSTER_NAME: &str = "plimsoll.dev/cluster-name";
    /// On a GitRepo: any change to it prompts a fetch.
    pub(crate) const FETCH: &str = "plimsoll.dev/fetch";
    /// On a GitRepo: the commit to deploy, and the head that it stands in for.
    pub(crate) const ROLLBACK: &str = "plimsoll.dev/rollback";
    /// On a GitRepo that follows another: the commits that may be let through, joined by commas.
    pub(crate) const APPROVED_COMMITS: &str = "plimsoll.dev/approved-commits";
    /// On a Bundle: the pause and the syncs that a person has added to what its source says.
    pub(crate) const OVERRIDES: &str = "plimsoll.dev/overrides";
    /// On a Bundle that stays at an older commit: it is paused only for its GitRepo's sake.
    pub(crate) const PAUSED_WHILE_HELD: &str = "plimsoll.dev/paused-while-held";
    /// On a Cluster: a number that is added to the `forceSyncGeneration` of all its deployments.
    pub(crate) const SYNCS: &str = "plimsoll.dev/syncs";
    /// On a BundleDeployment that is to be uninstalled: the commit at which it was told so.
    pub(crate) const LEFT_AT: &str = "plimsoll.dev/left-at";
}

pub mod finalizer {
    pub const GIT_REPO: &str = "fleet.cattle.io/gitrepo-finalizer";
    pub const HELM_OP: &str = "fleet.cattle.io/helmop-finalizer";
    pub const BUNDLE: &str = "fleet.cattle.io/bundle-finalizer";
    pub const BUNDLE_DEPLOYMENT: &str = "fleet.cattle.io/bundle-deployment-finalizer";
    pub const CLUSTER: &str = "fleet.cattle.io/cluster-finalizer";
    /// Fleet's. We only remove it.
    pub const SCHEDULE: &str = "fleet.cattle.io/schedule-finalizer";
}

pub mod secret_type {
    pub const BUNDLE_VALUES: &str = "fleet.cattle.io/bundle-values/v1alpha1";
    pub const DEPLOYMENT_OPTIONS: &str = "fleet.cattle.io/bundle-deployment/v1alpha1";
    pub const OCI_STORAGE: &str = "fleet.cattle.io/bundle-oci-storage/v1alpha1";
    pub const HELM_OP_ACCESS: &str = "fleet.cattle.io/bundle-helmops-access/v1alpha1";
    /// A deployment's copy of the age keys.
    pub(crate) const AGE_KEYS: &str = "plimsoll.dev/age-keys";
    pub const HELM_RELEASE: &str = "helm.sh/release.v1";
}
