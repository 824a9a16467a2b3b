//! The marks that say whose an object is. They are Fleet's and Helm's, so either can take a release back.

use serde_json::Value;

use super::object::{Fields, put};
use crate::k8s::Key;
use crate::names;

pub const SET_HASH_LABEL: &str = "objectset.rio.cattle.io/hash";
const SET_ID: &str = "objectset.rio.cattle.io/id";
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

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
}

/// A deployment, as the owner of objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The BundleDeployment's name.
    pub bundle: String,
    pub set_id: String,
    pub release: Key,
}

impl Owner {
    pub fn new(bundle: &str, release: Key) -> Self {
        Self { bundle: bundle.to_owned(), set_id: names::set_id(bundle), release }
    }

    /// `former_sets` are those under which this release was deployed before. Helm alone sets none.
    pub fn owns(&self, marks: &Marks, former_sets: &[String]) -> bool {
        let in_release = marks.release.as_ref() == Some(&self.release);
        match &marks.set_id {
            Some(set_id) => *set_id == self.set_id || (in_release && former_sets.contains(set_id)),
            None => in_release,
        }
    }

    /// The marks that the release record holds, and the only ones that a hook gets.
    pub fn mark_set(&self, object: &mut Value) {
        put(object, &["metadata", "annotations", SET_ID], self.set_id.as_str());
        put(object, &["metadata", "labels", SET_HASH_LABEL], names::set_hash(&self.set_id));
    }

    /// A merge patch that makes an object this owner's, and takes it out of its old release.
    pub fn mark_as_heir(&self, patch: &mut Value) {
        self.mark_set(patch);
        for key in [RELEASE_NAME, RELEASE_NAMESPACE] {
            put(patch, &["metadata", "annotations", key], Value::Null);
        }
    }

    /// Whether it has been left to this owner, who has not applied it since.
    pub fn has_inherited(&self, marks: &Marks) -> bool {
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
        super::object::take(object, &["metadata", section, key]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::ours(Some("default-web"), Some("web"), true)]
    #[case::ours_under_an_earlier_release_name(Some("default-web"), Some("old"), true)]
    #[case::installed_by_helm(None, Some("web"), true)]
    #[case::from_the_bundle_that_had_this_release(Some("default-before"), Some("web"), true)]
    #[case::taken_by_another_bundle(Some("default-db"), Some("web"), false)]
    #[case::another_release(None, Some("db"), false)]
    #[case::nobodys(None, None, false)]
    fn marks_decide_ownership(#[case] set_id: Option<&str>, #[case] release: Option<&str>, #[case] owned: bool) {
        let owner = Owner::new("web", Key::new("shop", "web"));
        let marks = Marks { set_id: set_id.map(str::to_owned), release: release.map(|name| Key::new("shop", name)) };
        assert_eq!(owner.owns(&marks, &["default-before".into()]), owned);
    }
}
