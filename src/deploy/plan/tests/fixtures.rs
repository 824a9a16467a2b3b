//! Manifests and deployments to make rows from. The bundle under test is `web`, in the namespace `shop`.

use std::fmt::Debug;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::deletion::{Clearance, Departure, Hold};
use crate::api::keys::{annotation, label};
use crate::api::{BundleDeployment, IntentStatus};
use crate::deploy::model::intent::ObjectSet;
use crate::deploy::model::item::{Item, Items};
use crate::deploy::model::kind::Kind;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::peers::Peers;
use crate::deploy::model::record::notes::Notes;
use crate::k8s::Key;
use crate::render::Object;

const CRD: &str = "CustomResourceDefinition";

fn is_namespaced(kind: &str) -> bool {
    !matches!(kind, "Namespace" | "PersistentVolume" | CRD)
}

pub fn object(kind: &str, name: &str) -> Value {
    let api_version = match kind {
        "Deployment" | "StatefulSet" => "apps/v1",
        "Job" => "batch/v1",
        "NetworkPolicy" | "Ingress" => "networking.k8s.io/v1",
        "Widget" => "example.com/v1",
        CRD => "apiextensions.k8s.io/v1",
        _ => "v1",
    };
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if is_namespaced(kind) { object.with(json!({"metadata": {"namespace": "shop"}})) } else { object }
}

pub fn map(name: &str) -> Value {
    object("ConfigMap", name).with(json!({"data": {"key": "value"}}))
}

/// Not healthy until it is given a status.
pub fn app(name: &str) -> Value {
    object("Deployment", name)
}

pub fn job(name: &str) -> Value {
    object("Job", name)
}

pub fn service(name: &str) -> Value {
    object("Service", name)
}

pub fn widget(name: &str) -> Value {
    object("Widget", name)
}

pub fn space(name: &str) -> Value {
    object("Namespace", name)
}

pub fn claim(name: &str) -> Value {
    object("PersistentVolumeClaim", name).with(json!({"status": {"phase": "Bound"}}))
}

pub fn crd() -> Value {
    object(CRD, "widgets.example.com").with(condition("Established", "True"))
}

pub fn condition(kind: &str, status: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": status}]}})
}

pub fn source(value: &Value) -> Object {
    Object { value: value.clone(), source: String::new() }
}

/// As discovery would.
pub fn place(item: &mut Item) {
    let (api_version, name) = (item.api_version.clone(), item.id.kind.clone());
    item.place(Some(Arc::new(Kind { api_version, plural: String::new(), namespaced: is_namespaced(&name), name })));
}

pub fn item(manifest: &Value) -> Item {
    let mut item = Item::of(&source(manifest), "shop");
    place(&mut item);
    item
}

pub fn object_set(manifests: &[Value], notes: &Notes) -> ObjectSet<'static> {
    let (hooks, objects) = manifests.iter().partition::<Vec<_>, _>(|it| is_hook(it));
    let [hooks, objects] = [hooks, objects].map(|list| list.into_iter().map(item).collect());
    ObjectSet::of(&Items { objects, hooks, ..Items::default() }, notes)
}

pub fn is_hook(manifest: &Value) -> bool {
    manifest["metadata"]["annotations"].get("helm.sh/hook").is_some()
}

pub fn owner(bundle: &str) -> Owner {
    Owner::new(bundle, &Default::default(), Key::new("shop", bundle))
}

/// Of the GitRepo `repo`, at version `v1`, which it has not rendered.
pub fn silent(name: &str) -> BundleDeployment {
    BundleDeployment::default().with(json!({
        "metadata": {"name": name, "labels": {label::REPO_NAME: "repo", label::BUNDLE_NAMESPACE: "fleet-local"}},
        "spec": {"deploymentID": "v1", "options": {"defaultNamespace": "shop"}},
    }))
}

/// It has applied `v1`, and said that this wants these.
pub fn wanting(name: &str, manifests: &[Value]) -> BundleDeployment {
    let (mut deployment, objects) = (silent(name), object_set(manifests, &Notes::default()).0.into_owned());
    deployment.status.applied_deployment_id = "v1".into();
    deployment.status.intent = Some(IntentStatus { deployment_id: "v1".into(), objects, ..IntentStatus::default() });
    deployment
}

pub fn peers(all: &[BundleDeployment]) -> Peers {
    Peers::new(all.iter().cloned().map(Arc::new).collect(), Default::default())
}

pub fn holding(hold: fn(String) -> Hold) -> Clearance {
    Clearance { hold: Some(hold("of something".into())), ..Clearance::default() }
}

pub fn confirming(kind: &str) -> Clearance {
    Clearance { confirm: vec![kind.into()], ..Clearance::default() }
}

pub fn approved(clearance: Clearance) -> Clearance {
    Clearance { approved: Some("commit".into()), ..clearance }
}

pub trait Patch: Serialize + DeserializeOwned + PartialEq + Debug {
    /// Applies a merge patch, which has to change something: a mistyped field would make a row test nothing.
    fn with(self, patch: Value) -> Self {
        let mut value = json!(self);
        json_patch::merge(&mut value, &patch);
        let patched = serde_json::from_value(value).unwrap();
        assert_ne!(self, patched, "{patch} changes nothing");
        patched
    }

    fn annotated(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn labelled(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    fn spec(self, field: &str, value: impl Serialize) -> Self {
        self.with(json!({"spec": {field: value}}))
    }
}

impl<T: Serialize + DeserializeOwned + PartialEq + Debug> Patch for T {}

pub trait Manifest: Patch {
    fn changed(self) -> Self {
        self.with(json!({"data": {"key": "changed"}}))
    }

    fn wave(self, number: i64) -> Self {
        self.annotated(annotation::WAVE, &number.to_string())
    }

    fn fail_ok(self) -> Self {
        self.annotated(annotation::FAIL_OK, "true")
    }

    fn hook(self, events: &str) -> Self {
        self.annotated("helm.sh/hook", events)
    }

    fn kept(self) -> Self {
        self.annotated("helm.sh/resource-policy", "keep")
    }

    fn with_finalizer(self) -> Self {
        self.with(json!({"metadata": {"finalizers": ["example.com/clean-up"]}}))
    }

    fn expiring(self) -> Self {
        self.spec("ttlSecondsAfterFinished", 0)
    }

    /// As that bundle has applied it.
    fn of(self, bundle: &str) -> Self {
        let mut marks = Value::Null;
        owner(bundle).mark_set(&mut marks);
        owner(bundle).mark_release(&mut marks);
        self.with(marks)
    }
}

impl Manifest for Value {}

pub trait Deployment: Patch {
    fn of_repo(self, name: &str) -> Self {
        self.labelled(label::REPO_NAME, name)
    }

    fn leaving(self, departure: Departure) -> Self {
        self.annotated(annotation::LEAVING, &format!("{departure}/1"))
    }

    /// It has been given a version that it has not rendered.
    fn updated(self) -> Self {
        self.spec("deploymentID", "v2")
    }

    /// The rollout keeps a version from it.
    fn gated(self) -> Self {
        self.spec("stagedDeploymentID", "v2")
    }

    fn unrenderable(self) -> Self {
        self.with(json!({"status": {"intent": {"unknown": "cannot be rendered"}}}))
    }
}

impl Deployment for BundleDeployment {}
