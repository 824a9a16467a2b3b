//! Whether an object is healthy: kstatus's rules, as a pure function per kind.

mod conditions;
mod conventions;
mod events;
mod pods;
mod state;
#[cfg(test)]
mod tests;
mod workloads;

use serde_json::{Value, json};

use self::conditions::{Conditions, cause, is_observed};
use super::object::{Fields, ObjectId, put};
use crate::api::StringMap;
pub use conventions::without_conventions;
pub use events::{Warnings, has_events, is_pod_refused};
pub use pods::{PodTrouble, explain, runs_pods};
pub use state::Health;

/// The scheduler puts it on a claim once a pod needs the volume.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Every field that this module reads.
const VITAL_FIELDS: &[&[&str]] = &[
    &["status"],
    &["metadata", "deletionTimestamp"],
    &["metadata", "generation"],
    &["metadata", "annotations", pods::DAEMON_SET_GENERATION],
    &["metadata", "annotations", SELECTED_NODE],
    &["spec", "replicas"],
    &["spec", "storageClassName"],
    &["spec", "suspend"],
    &["spec", "ttlSecondsAfterFinished"],
    &["spec", "type"],
    &["spec", "updateStrategy"],
    &["spec", "volumeName"],
];

/// The little of an object that its health depends on, for a cache to keep.
pub fn vitals(object: &Value) -> Value {
    let mut vitals = Value::Null;
    for path in VITAL_FIELDS {
        if let Some(value) = path.iter().try_fold(object, |parent, key| parent.get(key)) {
            put(&mut vitals, path, value.clone());
        }
    }
    vitals
}

/// The vitals of an object that has turned out well. A Job or Pod has ended.
pub fn vitals_when_healthy(id: &ObjectId) -> Value {
    let phase = if id.runs_to_an_end() { "Succeeded" } else { "Bound" };
    let conditions = [json!({"type": if id.is_job() { "Complete" } else { "Established" }, "status": "True"})];
    json!({"spec": {"replicas": 0}, "status": {"observedGeneration": 1, "phase": phase, "conditions": conditions}})
}

/// `ignored` is `ignore.conditions`: a condition that has all the fields of one entry is not read.
pub fn health(id: &ObjectId, object: &Value, ignored: &[StringMap]) -> Health {
    let conditions = Conditions::of(object, ignored);
    // A Job that expires is being deleted by the time that its result is read.
    if let Some(result) = id.is_job().then(|| job_result(object)).flatten() {
        return result;
    }
    if object.has("metadata.deletionTimestamp") {
        return Health::Progressing("is being deleted".into());
    }
    if !is_observed(object) {
        return Health::Progressing("has a change that its controller has not seen yet".into());
    }
    match id.group_kind() {
        ("apps", "Deployment") => workloads::deployment(object, &conditions),
        ("apps", "StatefulSet") => workloads::stateful_set(object),
        ("apps", "DaemonSet") => workloads::daemon_set(object),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workloads::replica_set(object, &conditions),
        ("batch", "Job") if object.at("spec.suspend") == true => Health::Healthy,
        ("batch", "Job") => Health::Progressing("is running".into()),
        ("", "Pod") => pods::pod(id, object, &conditions),
        ("", "PersistentVolumeClaim") => volume_claim(object),
        ("", "Service") => service(object),
        _ if id.is_crd() => definition(&conditions),
        _ => conventions::health(id, object, &conditions),
    }
}

/// How a Job ended, if it has.
pub fn job_result(job: &Value) -> Option<Health> {
    let conditions = Conditions::of(job, &[]);
    match conditions.find("Failed", "True") {
        Some(condition) => Some(Health::Failed(format!("failed{}", cause(condition)))),
        None => conditions.find("Complete", "True").map(|_| Health::Healthy),
    }
}

/// When a Job that has failed is deleted by Kubernetes, if ever.
pub fn expiry(job: &Value) -> Option<jiff::Timestamp> {
    let lifetime = jiff::SignedDuration::from_secs(job.at("spec.ttlSecondsAfterFinished").as_i64()?);
    let ended = Conditions::of(job, &[]).find("Failed", "True")?.text("lastTransitionTime").parse::<jiff::Timestamp>();
    Some(ended.and_then(|ended| ended.checked_add(lifetime)).unwrap_or(jiff::Timestamp::UNIX_EPOCH))
}

/// The StorageClass of a claim that is not bound, and that no pod has asked for.
pub fn class_of_unused<'a>(id: &ObjectId, claim: &'a Value) -> Option<&'a str> {
    let is_unused = id.group_kind() == ("", "PersistentVolumeClaim")
        && claim.text("spec.volumeName").is_empty()
        && claim.annotation(SELECTED_NODE).is_none()
        && !claim.has("metadata.deletionTimestamp");
    Some(claim.text("spec.storageClassName")).filter(|class| is_unused && !class.is_empty())
}

fn volume_claim(claim: &Value) -> Health {
    match claim.text("status.phase") {
        "Bound" => Health::Healthy,
        "Lost" => Health::Failed("has lost its volume".into()),
        _ => Health::Progressing("is not bound to a volume".into()),
    }
}

fn service(service: &Value) -> Health {
    if service.text("spec.type") == "LoadBalancer" && service.list("status.loadBalancer.ingress").is_empty() {
        return Health::Progressing("has no load balancer address yet".into());
    }
    Health::Healthy
}

fn definition(conditions: &Conditions) -> Health {
    match (conditions.find("NamesAccepted", "False"), conditions.find("Established", "True")) {
        (Some(condition), _) => Health::Failed(format!("has names that are not accepted{}", cause(condition))),
        (None, Some(_)) => Health::Healthy,
        (None, None) => Health::Progressing("is not established yet".into()),
    }
}
