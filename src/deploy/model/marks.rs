//! The marks that say whose an object is. They are Fleet's and Helm's, so either can take a release back.

use serde_json::Value;

use super::object::{Fields, put, take};
use crate::api::Cluster;
use crate::api::keys::annotation;
use crate::k8s::{Key, Meta};
use crate::names;

pub const SET_HASH_LABEL: &str = "objectset.rio.cattle.io/hash";
const SET_ID: &str = "objectset.rio.cattle.io/id";
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// The label by which Fleet knows the copies of `downstreamResources`.
pub const COPY_LABEL: &str = "fleet.cattle.io/bundledeployment";
/// Fleet's way to exempt a live object.
const PRUNE_LABEL: &str = "objectset.rio.cattle.io/prune";
/// Keeps a Job that expires until its result is stored.
pub const RESULT_FINALIZER: &str = "plimsoll.dev/job-result";
/// Which run of a Job or hook an object is.
pub const RUN_ANNOTATION: &str = "plimsoll.dev/run";
/// On a hook: the digest of its manifest.
pub const DIGEST_ANNOTATION: &str = "plimsoll.dev/manifest";

pub fn has_keep_policy(object: &Value) -> bool {
    object.annotation("helm.sh/resource-policy").is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

/// Whether a live object asks to be left alone.
pub fn is_kept(live: &Value) -> bool {
    has_keep_policy(live) || live.label(PRUNE_LABEL) == Some("false")
}

/// The marks on a live object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub set_id: Option<String>,
    pub release: Option<Key>,
}

impl Marks {
    pub fn of(object: &Value) -> Self {
        let release = object.annotation(RELEASE_NAMESPACE).zip(object.annotation(RELEASE_NAME));
        Self {
            set_id: object.annotation(SET_ID).map(str::to_owned),
            release: release.map(|(namespace, name)| Key::new(namespace, name)),
        }
    }

    /// The set of the bundle that deployed it, if a bundle did.
    pub fn bundle_set(&self) -> Option<&str> {
        self.set_id.as_deref().filter(|set_id| set_id.starts_with("default-"))
    }
}

/// The other names under which a release's objects were deployed.
#[derive(Clone, Debug, Default)]
pub struct Lineage {
    /// The sets of the bundles that had the release before, and its own under another scope.
    pub sets: Vec<String>,
    pub releases: Vec<Key>,
}

/// What the set IDs of one cluster end in. Fleet's agent takes it from `AGENT_SCOPE`.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct AgentScope(pub String);

impl AgentScope {
    /// Fleet gives an agent that it manages the Cluster's `agentNamespace` as its scope.
    pub fn of(cluster: &Cluster) -> Self {
        Self(Meta::annotation(cluster, annotation::AGENT_SCOPE).unwrap_or(&cluster.spec.agent_namespace).to_owned())
    }

    /// A set without the scope counts too: an older Plimsoll wrote no other.
    pub fn is_set_of(&self, bundle: &str, set_id: &str) -> bool {
        set_id == names::scoped_set_id(bundle, &self.0) || (!self.0.is_empty() && set_id == names::set_id(bundle))
    }
}

/// A deployment, as the owner of objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The BundleDeployment's name.
    pub bundle: String,
    pub scope: AgentScope,
    pub set_id: String,
    pub release: Key,
}

impl Owner {
    pub fn new(bundle: &str, scope: &AgentScope, release: Key) -> Self {
        Self {
            bundle: bundle.to_owned(),
            scope: scope.clone(),
            set_id: names::scoped_set_id(bundle, &scope.0),
            release,
        }
    }

    /// What its field managers are named after, which must not change with the scope.
    pub fn unscoped_set_id(&self) -> String {
        names::set_id(&self.bundle)
    }

    /// Its set without the scope may be another bundle's with it, so then the release has to agree.
    pub fn has_set(&self, marks: &Marks) -> bool {
        let agrees = marks.release.as_ref().is_none_or(|release| *release == self.release);
        marks.set_id.as_ref().is_some_and(|set| *set == self.set_id || (agrees && *set == self.unscoped_set_id()))
    }

    /// Helm alone marks an object with no set.
    pub fn owns(&self, marks: &Marks, lineage: &Lineage) -> bool {
        let in_release =
            marks.release.as_ref().is_some_and(|key| *key == self.release || lineage.releases.contains(key));
        match &marks.set_id {
            Some(set) if in_release => self.scope.is_set_of(&self.bundle, set) || lineage.sets.contains(set),
            Some(_) => self.has_set(marks),
            None => in_release,
        }
    }

    /// The marks that the release record holds, and the only ones that a hook gets.
    pub fn mark_set(&self, object: &mut Value) {
        put(object, &["metadata", "annotations", SET_ID], self.set_id.as_str());
        put(object, &["metadata", "labels", SET_HASH_LABEL], names::set_hash(&self.set_id));
    }

    /// Whether an object has this owner's set but no release marks, as an older Plimsoll left one that it handed over.
    pub fn has_not_applied(&self, marks: &Marks) -> bool {
        marks.set_id.as_ref() == Some(&self.set_id) && marks.release.is_none()
    }

    /// The marks that Helm adds as it applies.
    pub fn mark_release(&self, object: &mut Value) {
        put(object, &["metadata", "labels", MANAGED_BY_LABEL], "Helm");
        put(object, &["metadata", "annotations", RELEASE_NAME], &*self.release.name);
        put(object, &["metadata", "annotations", RELEASE_NAMESPACE], &*self.release.namespace);
    }
}

/// For an object that another bundle owns and shares with us.
pub fn unmark(object: &mut Value) {
    let annotations = [SET_ID, RELEASE_NAME, RELEASE_NAMESPACE].map(|key| ("annotations", key));
    for (section, key) in annotations.into_iter().chain([("labels", SET_HASH_LABEL), ("labels", MANAGED_BY_LABEL)]) {
        take(object, &["metadata", section, key]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::ours(Some("default-web-edge"), Some("web"), true)]
    #[case::from_before_the_scope(Some("default-web"), None, true)]
    #[case::ours_under_an_earlier_release_name(Some("default-web-edge"), Some("old"), true)]
    #[case::from_before_the_scope_and_a_rename(Some("default-web"), Some("former"), true)]
    #[case::of_another_bundle_or_agent(Some("default-web"), Some("db"), false)]
    #[case::installed_by_helm(None, Some("web"), true)]
    #[case::from_the_bundle_that_had_this_release(Some("default-before"), Some("web"), true)]
    #[case::installed_by_helm_under_a_former_name(None, Some("former"), true)]
    #[case::taken_by_another_bundle(Some("default-db"), Some("web"), false)]
    #[case::another_release(None, Some("db"), false)]
    #[case::nobodys(None, None, false)]
    fn marks_decide_ownership(#[case] set_id: Option<&str>, #[case] release: Option<&str>, #[case] owned: bool) {
        let owner = Owner::new("web", &AgentScope("edge".into()), Key::new("shop", "web"));
        let marks = Marks { set_id: set_id.map(str::to_owned), release: release.map(|name| Key::new("shop", name)) };
        let lineage = Lineage { sets: vec!["default-before".into()], releases: vec![Key::new("shop", "former")] };
        assert_eq!(owner.owns(&marks, &lineage), owned);
    }
}
