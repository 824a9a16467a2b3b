//! Causes that no status gives, and only an event does.

use std::collections::BTreeMap;

use serde_json::Value;

use super::conditions::is_observed;
use super::pods::{PodTrouble, explain, runs_pods};
use super::state::Health;
use crate::deploy::model::object::{Fields, ObjectId};

const POD_REFUSED: &str = "FailedCreate";

/// The warnings that still stand in one namespace.
#[derive(Clone, Debug, Default)]
pub struct Warnings {
    /// By the UID of the object: the reason and the message.
    newest: BTreeMap<String, (String, String)>,
    starting_pods: Vec<PodTrouble>,
}

impl Warnings {
    /// Any event that is no warning ends those before it.
    pub fn of(mut events: Vec<Value>) -> Self {
        let time = |event: &Value| {
            let times = ["series.lastObservedTime", "lastTimestamp", "eventTime"].map(|field| event.text(field));
            times.into_iter().find_map(|text| text.parse::<jiff::Timestamp>().ok())
        };
        events.sort_by_cached_key(|event| (time(event), event.text("type") != "Warning"));
        let mut newest = BTreeMap::new();
        // A pod's own condition says that, and says when it is over.
        for event in events.iter().filter(|event| event.text("reason") != "FailedScheduling") {
            let uid = event.text("involvedObject.uid").to_owned();
            match event.text("type") {
                "Warning" => {
                    newest.insert(uid, (event.text("reason").to_owned(), without_pod_name(event.text("message"))))
                }
                _ => newest.remove(&uid),
            };
        }
        Self { newest, starting_pods: Vec::new() }
    }

    /// For a pod that has not started.
    pub fn note_pending(&mut self, pod: &Value) {
        let cause = self.newest.get(pod.text("metadata.uid")).map(|(reason, message)| format!("{reason}: {message}"));
        self.starting_pods.extend(cause.and_then(|cause| PodTrouble::of_starting(pod, &cause)));
    }

    /// Adds the cause to what an object that is not healthy yet says of itself.
    pub fn explain(&self, text: String, id: &ObjectId, uid: &str, object: &Value) -> Health {
        match self.newest.get(uid) {
            Some((reason, message)) if reason == POD_REFUSED && lacks_pods(id, object) => {
                Health::Failed(format!("cannot create a pod: {message}"))
            }
            _ if runs_pods(id) => explain(Health::Progressing(text), id, uid, object, &self.starting_pods),
            Some((reason, message)) if !id.is_pod() || object.text("status.phase") == "Pending" => {
                Health::Progressing(format!("{text} ({reason}: {message})"))
            }
            Some(_) | None => Health::Progressing(text),
        }
    }
}

/// Whether Kubernetes tells in events what holds it up.
pub fn has_events(id: &ObjectId) -> bool {
    runs_pods(id) || matches!(id.group_kind(), ("", "Pod" | "PersistentVolumeClaim" | "Service"))
}

pub fn is_pod_refused(event: &Value) -> bool {
    event.text("reason") == POD_REFUSED
}

fn lacks_pods(id: &ObjectId, workload: &Value) -> bool {
    let count = |field: &str| workload.count(field);
    is_observed(workload)
        && match id.kind.as_str() {
            "Job" => count("status.active") == 0,
            "DaemonSet" => count("status.currentNumberScheduled") < count("status.desiredNumberScheduled"),
            _ => count("status.replicas") < count("spec.replicas"),
        }
}

/// Without what differs from one try to the next: the name that the pod would have had.
fn without_pod_name(message: &str) -> String {
    let message = message.trim_start_matches("(combined from similar events): ");
    message.split_once("\" is forbidden: ").map_or(message, |(_, cause)| cause).to_owned()
}
