//! The objects of a revision and their order, without the manifests.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::hook::{Hook, HookEvent};
use super::kind::Kind;
use super::marks::{has_keep_policy, unmark};
use super::object::{Fields, ObjectId, put, take};
use super::record::contents::{Contents, stub};
use crate::api::keys::annotation;
use crate::api::{DeploymentOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::go_json;
use crate::render::{Object, file_of};

/// Helm's order, which puts what a pod needs before the pod. Other kinds follow, by name.
const KIND_ORDER: &[&str] = &[
    "PriorityClass",
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

/// One object of a release.
#[derive(Clone, Debug)]
pub struct Item {
    pub id: ObjectId,
    pub api_version: String,
    /// `None` while the cluster does not serve it.
    pub kind: Option<Arc<Kind>>,
    /// Where it is in its list of the record's [`Contents`].
    pub position: usize,
    pub source: String,
    /// Equal for equal manifests, in any process.
    pub digest: u64,
    pub wave: i64,
    pub fail_ok: bool,
    /// Pruning and uninstalling leave it.
    pub keep: bool,
    /// A Job that is deleted some time after it ends.
    pub expires: bool,
    pub hook: Option<Box<Hook>>,
    /// One of `downstreamResources`, which has no manifest in the record.
    pub is_copy: bool,
}

impl Item {
    pub fn of(object: &Object, default_namespace: &str) -> Self {
        let value = &object.value;
        let id = ObjectId::of(value, default_namespace);
        // The digest of a Job or Pod names its run, which does not change with its owner or a generated name.
        let mut unmarked = Cow::Borrowed(value);
        if id.runs_to_an_end() {
            unmark(unmarked.to_mut());
            if value.has("metadata.generateName") && value.annotation("helm.sh/hook").is_some() {
                take(unmarked.to_mut(), &["metadata", "name"]);
            }
        }
        let digest = go_json::sha256_hex(unmarked.to_string());
        Self {
            api_version: value.text("apiVersion").to_owned(),
            kind: None,
            position: 0,
            source: object.source.clone(),
            digest: u64::from_str_radix(&digest[..16], 16).unwrap_or_default(),
            wave: value.annotation(annotation::WAVE).and_then(|text| text.trim().parse().ok()).unwrap_or(0),
            fail_ok: value.annotation(annotation::FAIL_OK) == Some("true"),
            keep: has_keep_policy(value),
            expires: id.is_job() && value.has("spec.ttlSecondsAfterFinished"),
            hook: None,
            is_copy: false,
            id,
        }
    }

    /// An object of a core kind that has no manifest in the record.
    pub fn named(id: &ObjectId) -> Self {
        Self::of(&stub("v1", id), "")
    }

    /// Enough to find it by, and to delete it in its turn.
    pub fn stub(&self) -> Object {
        let mut object = stub(&self.api_version, &self.id);
        if self.wave != 0 {
            put(&mut object.value, &["metadata", "annotations", annotation::WAVE], self.wave.to_string());
        }
        object
    }

    pub fn place(&mut self, kind: Option<Arc<Kind>>) {
        if kind.as_ref().is_some_and(|kind| !kind.namespaced) {
            self.id.namespace.clear();
        }
        self.kind = kind;
    }

    /// Gives a failure this object and its file as its place.
    pub fn blame(&self, failure: Failure) -> Failure {
        match file_of(&self.source) {
            "" => failure.on_object(&self.id),
            file => failure.on_object(&self.id).at_path(file),
        }
    }

    pub fn check_scope(&self, options: &DeploymentOptions) -> Result<()> {
        if options.namespace.is_empty() || self.kind.as_ref().is_none_or(|kind| kind.namespaced) {
            return Ok(());
        }
        let message = format!(
            "{} is cluster-scoped, but the bundle is confined to namespace {}; remove it, or use defaultNamespace",
            self.id, options.namespace
        );
        Err(self.blame(Failure::new(Reason::ManifestInvalid, message)))
    }

    pub fn install_order(&self) -> (usize, &str) {
        (KIND_ORDER.iter().position(|kind| *kind == self.id.kind).unwrap_or(KIND_ORDER.len()), &self.id.kind)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Items {
    pub objects: Vec<Item>,
    pub hooks: Vec<Item>,
    pub leftovers: Vec<Item>,
    pub copies: Vec<Item>,
}

impl Items {
    pub fn of(contents: &Contents, copies: &[ObjectId], default_namespace: &str) -> Self {
        let items = |objects: &[Object]| -> Vec<Item> {
            let item = |(position, object)| Item { position, ..Item::of(object, default_namespace) };
            objects.iter().enumerate().map(item).collect()
        };
        let mut hooks = items(&contents.hooks);
        for (item, object) in hooks.iter_mut().zip(&contents.hooks) {
            item.hook = Some(Box::new(Hook::of(&object.value)));
        }
        let copies = copies.iter().map(|id| Item { is_copy: true, ..Item::named(id) }).collect();
        Self { objects: items(&contents.objects), hooks, leftovers: items(&contents.leftovers), copies }
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Item> {
        self.objects.iter_mut().chain(&mut self.hooks).chain(&mut self.leftovers).chain(&mut self.copies)
    }

    pub fn is_placed(&self) -> bool {
        self.objects.iter().chain(&self.hooks).all(|item| item.kind.is_some())
    }

    /// Of two manifests for one object the later counts. Returns the others.
    pub fn drop_duplicates(&mut self) -> Vec<Item> {
        let last: BTreeMap<ObjectId, usize> =
            self.objects.iter().map(|item| (item.id.clone(), item.position)).collect();
        self.objects.extract_if(.., |item| last.get(&item.id) != Some(&item.position)).collect()
    }

    /// What no other bundle may prune or take.
    pub fn wanted(&self) -> impl Iterator<Item = &ObjectId> {
        self.objects.iter().chain(&self.copies).map(|item| &item.id)
    }

    /// All that this revision answers for and may delete.
    pub fn inventory(&self) -> impl Iterator<Item = &Item> {
        self.objects.iter().chain(&self.leftovers).chain(&self.copies).filter(|item| !item.keep)
    }

    /// What earlier revisions answer for and this one does not want, each once.
    pub fn leftovers_of<'a>(&self, earlier: impl Iterator<Item = &'a Items>) -> Vec<Item> {
        let mut seen: HashSet<&ObjectId> = self.wanted().chain(self.hooks.iter().map(|item| &item.id)).collect();
        earlier.flat_map(Items::inventory).filter(|item| seen.insert(&item.id)).cloned().collect()
    }

    pub fn foundations(&self) -> Vec<&Item> {
        self.objects.iter().filter(|item| item.id.is_foundation()).collect()
    }

    pub fn waves(&self) -> BTreeMap<i64, Vec<&Item>> {
        let mut waves: BTreeMap<i64, Vec<&Item>> = BTreeMap::new();
        for item in self.objects.iter().filter(|item| !item.id.is_foundation()) {
            waves.entry(item.wave).or_default().push(item);
        }
        waves
    }

    /// In Helm's order: by weight, then name, then kind.
    pub fn hooks_for(&self, event: HookEvent) -> Vec<(&Item, &Hook)> {
        let with_hook = self.hooks.iter().filter_map(|item| Some((item, item.hook.as_deref()?)));
        let mut hooks: Vec<_> = with_hook.filter(|(_, hook)| hook.events.contains(&event)).collect();
        hooks.sort_by_key(|(item, hook)| (hook.weight, &item.id.name, item.install_order()));
        hooks
    }

    /// Whether any result has to be remembered beside the record.
    pub fn has_runs(&self) -> bool {
        !self.hooks.is_empty() || self.objects.iter().chain(&self.leftovers).any(|item| item.id.is_job())
    }
}

/// Objects of one kind may be written at the same time.
pub fn kind_groups<'a>(items: impl IntoIterator<Item = &'a Item>) -> Vec<Vec<&'a Item>> {
    let mut groups: BTreeMap<_, Vec<&Item>> = BTreeMap::new();
    for item in items {
        groups.entry(item.install_order()).or_default().push(item);
    }
    groups.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, name: &str, annotations: serde_json::Value) -> Object {
        let value = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}});
        Object { value, source: String::new() }
    }

    fn items(objects: Vec<Object>, hooks: Vec<Object>) -> Items {
        Items::of(&Contents { objects, hooks, leftovers: Vec::new() }, &[], "shop")
    }

    fn names<'a>(items: impl IntoIterator<Item = &'a Item>) -> Vec<&'a str> {
        items.into_iter().map(|item| item.id.name.as_str()).collect()
    }

    #[test]
    fn namespaces_come_first_then_waves_by_number_then_kinds_in_helms_order() {
        let wave = |number: &str| json!({annotation::WAVE: number});
        let objects = vec![
            object("Widget", "custom", json!({})),
            object("Service", "service", json!({})),
            object("Secret", "tenth", wave("10")),
            object("Secret", "second", wave("2")),
            object("Namespace", "space", wave("5")),
            object("Secret", "secret", json!({})),
            object("Service", "early", wave("-1")),
        ];
        let items = items(objects, Vec::new());
        assert_eq!(names(items.foundations()), ["space"]);
        let order = items.waves().into_values().flat_map(kind_groups).flatten();
        assert_eq!(names(order), ["early", "secret", "service", "custom", "second", "tenth"]);
    }

    #[test]
    fn hooks_run_by_weight_then_name() {
        let hook = |name, events: &str, weight: &str| {
            object("Pod", name, json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight}))
        };
        let hooks = vec![
            hook("b", "pre-install, pre-upgrade", "x"),
            hook("heavy", "pre-upgrade", "10"),
            hook("a", "Pre-Upgrade", "0"),
            hook("light", "pre-upgrade", "-5"),
            hook("other", "post-upgrade", "0"),
        ];
        let items = items(Vec::new(), hooks);
        let order = items.hooks_for(HookEvent::PreUpgrade).into_iter().map(|(item, _)| item);
        assert_eq!(names(order), ["light", "a", "b", "heavy"]);
    }

    #[test]
    fn leftovers_are_what_is_neither_wanted_nor_kept() {
        let plain = |name| object("Secret", name, json!({}));
        let kept = object("Secret", "kept", json!({"helm.sh/resource-policy": "keep"}));
        let earlier = [
            items(vec![plain("stays"), plain("goes"), plain("now-a-hook"), kept], vec![plain("old-hook")]),
            items(vec![plain("goes"), plain("older")], Vec::new()),
        ];
        let new = items(vec![plain("stays")], vec![plain("now-a-hook")]);
        assert_eq!(names(&new.leftovers_of(earlier.iter())), ["goes", "older"]);
    }
}
