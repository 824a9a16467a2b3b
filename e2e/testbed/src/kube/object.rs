//! A handle on one object, with the waits that stories are written in.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::status::is_current;
use super::{Condition, ControlPlane, Failure, History, condition, failures, is_ready, text};
use crate::process::log_tail;
use crate::wait::eventually;

/// An object of any kind, which need not exist. A wait that times out shows the object and the controller's log.
#[derive(Clone)]
pub struct Object {
    plane: ControlPlane,
    kind: String,
    pub namespace: String,
    pub name: String,
    /// A controller's log, and the word that marks this test's lines in it.
    log: Option<(PathBuf, String)>,
}

impl Object {
    pub(super) fn new(plane: ControlPlane, kind: &str, namespace: &str, name: &str) -> Self {
        Self { plane, kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned(), log: None }
    }

    pub(crate) fn explained_by(self, log: PathBuf, topic: &str) -> Self {
        Self { log: Some((log, topic.to_owned())), ..self }
    }

    pub async fn find(&self) -> Result<Option<Value>> {
        self.plane.api().find(&self.kind, &self.namespace, &self.name).await
    }

    pub async fn get(&self) -> Result<Value> {
        self.find().await?.with_context(|| format!("{} does not exist", self.title()))
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.find().await?.is_some())
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.get().await?["status"].take())
    }

    pub async fn uid(&self) -> Result<String> {
        Ok(text(&self.get().await?["metadata"]["uid"]).to_owned())
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, patch: Value) -> Result<Value> {
        self.plane.api().patch(&self.kind, &self.namespace, &self.name, &patch).await
    }

    pub async fn patch_spec(&self, spec: Value) -> Result<Value> {
        self.patch(json!({"spec": spec})).await
    }

    pub async fn patch_status(&self, status: Value) -> Result<Value> {
        let subresource = format!("{}/status", self.name);
        self.plane.api().patch(&self.kind, &self.namespace, &subresource, &json!({"status": status})).await
    }

    /// Asks for deletion; [`disappears`](Self::disappears) waits for it.
    pub async fn delete(&self) -> Result<()> {
        self.plane.api().delete(&self.kind, &self.namespace, &self.name).await
    }

    /// What `kubectl describe` prints.
    pub async fn describe(&self) -> Result<String> {
        self.plane.kubectl(["describe", &self.kind, &self.name, "--namespace", &self.namespace]).stdout().await
    }

    pub async fn events(&self) -> Result<Vec<Value>> {
        let uid = self.uid().await?;
        // Those of a cluster-scoped object are in `default`.
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        let mut events = self.plane.api().list("Event", namespace, "").await?;
        events.retain(|event| event["involvedObject"]["uid"] == uid);
        Ok(events)
    }

    /// Starts recording every version, beginning with the present one.
    pub async fn record(&self) -> Result<History> {
        self.plane
            .api()
            .record(&self.kind, &self.namespace, &format!("fieldSelector=metadata.name%3D{}", self.name))
            .await
    }

    /// Waits for an event with this reason, which is written after the status that it announces.
    pub async fn has_event(&self, reason: &str) -> Result<Value> {
        let find = || async { Ok(self.events().await?.into_iter().find(|event| event["reason"] == reason)) };
        eventually(&format!("{} to get the event {reason}", self.title()), find).await
    }

    /// Waits until the object exists and `pick` finds something in it.
    pub async fn shows<T>(&self, what: &str, pick: impl Fn(&Value) -> Option<T>) -> Result<T> {
        self.wait(what, |object| pick(object?)).await
    }

    /// Waits until the object exists and `holds` is true of it, and returns it.
    pub async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        self.shows(what, |object| holds(object).then(|| object.clone())).await
    }

    /// Waits until the field at a JSON pointer, such as `/data/value`, is `expected`.
    pub async fn has(&self, pointer: &str, expected: impl Into<Value>) -> Result<Value> {
        let expected = expected.into();
        self.until(&format!("have {expected} at {pointer}"), |object| object.pointer(pointer) == Some(&expected)).await
    }

    pub async fn appears(&self) -> Result<Value> {
        self.until("appear", |_| true).await
    }

    pub async fn disappears(&self) -> Result<()> {
        self.wait("disappear", |object| object.is_none().then_some(())).await
    }

    pub async fn becomes_ready(&self) -> Result<Value> {
        self.until("be Ready", is_ready).await
    }

    /// Waits for Ready at a commit: `status.commit` on a GitRepo, the commit label on its children.
    pub async fn becomes_ready_at(&self, commit: &str) -> Result<Value> {
        self.until(&format!("be Ready at {commit}"), |object| {
            let label = &object["metadata"]["labels"]["fleet.cattle.io/commit"];
            is_ready(object) && (object["status"]["commit"] == commit || label == commit)
        })
        .await
    }

    /// Waits until a condition has a status, for the present spec.
    pub async fn has_condition(&self, kind: &str, status: &str) -> Result<Condition> {
        self.shows(&format!("have {kind}={status}"), |object| {
            condition(object, kind).filter(|found| is_current(object) && found.status == status)
        })
        .await
    }

    /// Waits until the object is Stalled and not Ready, and lists a failure with this reason.
    pub async fn fails_with(&self, reason: &str) -> Result<Failure> {
        self.shows(&format!("fail with {reason}"), |object| {
            let stalled = condition(object, "Stalled").is_some_and(|stalled| stalled.status == "True");
            let failing = stalled && is_current(object) && !is_ready(object);
            failures(object).into_iter().find(|failure| failing && failure.reason == reason)
        })
        .await
    }

    async fn wait<T>(&self, what: &str, pick: impl Fn(Option<&Value>) -> Option<T>) -> Result<T> {
        let what = format!("{} to {what}", self.title());
        match eventually(&what, || async { Ok(pick(self.find().await?.as_ref())) }).await {
            Ok(found) => Ok(found),
            Err(error) => Err(anyhow::anyhow!("{error:#}\n{}", self.diagnosis().await)),
        }
    }

    async fn diagnosis(&self) -> String {
        let state = match self.find().await {
            Ok(Some(object)) => {
                format!("{:#}", crate::manifests::merged(object, json!({"metadata": {"managedFields": null}})))
            }
            Ok(None) => "it does not exist".to_owned(),
            Err(error) => format!("it cannot be read: {error:#}"),
        };
        match &self.log {
            Some((log, topic)) => format!("{state}\n{}:\n{}", log.display(), log_tail(log, topic)),
            None => state,
        }
    }

    fn title(&self) -> String {
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }
}
