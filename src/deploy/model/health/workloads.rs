//! The kinds that keep a number of pods running.

use serde_json::Value;

use super::conditions::{Conditions, cause};
use super::state::Health;
use crate::deploy::model::object::Fields;

pub(super) fn deployment(object: &Value, conditions: &Conditions) -> Health {
    if let Some(condition) = conditions.find("Progressing", "False") {
        return Health::Failed(format!("has stopped progressing{}", cause(condition)));
    }
    let wanted = replicas(object);
    let counts = [("updatedReplicas", "updated"), ("readyReplicas", "ready"), ("availableReplicas", "available")];
    let unavailable = || conditions.find("Available", "False").map(|found| format!("is unavailable{}", cause(found)));
    progress(
        unseen(object)
            .or_else(|| replica_failure(conditions))
            .or_else(|| shortfall(object, wanted, &counts))
            .or_else(|| surplus(object, wanted))
            .or_else(unavailable),
    )
}

pub(super) fn stateful_set(object: &Value) -> Health {
    let wanted = replicas(object);
    let to_update = match object.text("spec.updateStrategy.type") {
        "OnDelete" => 0,
        _ => wanted.saturating_sub(object.count("spec.updateStrategy.rollingUpdate.partition")),
    };
    progress(
        unseen(object)
            .or_else(|| shortfall(object, wanted, &[("readyReplicas", "ready")]))
            .or_else(|| shortfall(object, to_update, &[("updatedReplicas", "updated")]))
            .or_else(|| surplus(object, wanted)),
    )
}

pub(super) fn daemon_set(object: &Value) -> Health {
    let wanted = object.count("status.desiredNumberScheduled");
    let to_update = if object.text("spec.updateStrategy.type") == "OnDelete" { 0 } else { wanted };
    progress(
        unseen(object)
            .or_else(|| shortfall(object, to_update, &[("updatedNumberScheduled", "updated")]))
            .or_else(|| shortfall(object, wanted, &[("numberReady", "ready"), ("numberAvailable", "available")])),
    )
}

pub(super) fn replica_set(object: &Value, conditions: &Conditions) -> Health {
    let wanted = replicas(object);
    progress(
        unseen(object)
            .or_else(|| replica_failure(conditions))
            .or_else(|| shortfall(object, wanted, &[("readyReplicas", "ready"), ("availableReplicas", "available")]))
            .or_else(|| surplus(object, wanted)),
    )
}

fn progress(outstanding: Option<String>) -> Health {
    outstanding.map_or(Health::Healthy, Health::Progressing)
}

fn replicas(object: &Value) -> i64 {
    object.at("spec.replicas").as_i64().unwrap_or(1)
}

/// Counts that no controller has written are all zero, which would pass for done.
fn unseen(object: &Value) -> Option<String> {
    (!object.has("status.observedGeneration")).then(|| "has not been seen by its controller yet".into())
}

/// Not a failure yet: a new namespace has no default ServiceAccount for a moment.
fn replica_failure(conditions: &Conditions) -> Option<String> {
    conditions.find("ReplicaFailure", "True").map(|condition| format!("cannot create pods{}", cause(condition)))
}

fn shortfall(object: &Value, wanted: i64, counts: &[(&str, &str)]) -> Option<String> {
    counts.iter().find_map(|(field, state)| {
        let count = object.at("status").count(field);
        (count < wanted).then(|| format!("has {count} of {wanted} pods {state}"))
    })
}

fn surplus(object: &Value, wanted: i64) -> Option<String> {
    (object.count("status.replicas") > wanted).then(|| "has old pods that are still running".into())
}
