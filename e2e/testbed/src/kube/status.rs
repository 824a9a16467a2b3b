//! Reading conditions and failures out of an object.

use serde_json::Value;

use super::{items, text};

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// An entry of `status.failures`. Fields that it lacks are empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: String,
    pub class: String,
    pub message: String,
    pub path: String,
    pub bundle: String,
    pub cluster: String,
    pub object: String,
    pub tolerated: bool,
}

/// The condition of one type, if the object has it.
pub fn condition(object: &Value, kind: &str) -> Option<Condition> {
    let found = items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)?;
    let field = |name: &str| text(&found[name]).to_owned();
    Some(Condition { status: field("status"), reason: field("reason"), message: field("message") })
}

pub fn failures(object: &Value) -> Vec<Failure> {
    let read = |entry: &Value| {
        let field = |name: &str| text(&entry[name]).to_owned();
        Failure {
            reason: field("reason"),
            class: field("class"),
            message: field("message"),
            path: field("path"),
            bundle: field("bundle"),
            cluster: field("cluster"),
            object: field("object"),
            tolerated: entry["tolerated"] == true,
        }
    };
    items(&object["status"]["failures"]).iter().map(read).collect()
}

/// Whether Ready is True for the present spec, as `kubectl wait` judges it.
pub fn is_ready(object: &Value) -> bool {
    is_current(object) && condition(object, "Ready").is_some_and(|ready| ready.status == "True")
}

/// Whether the status speaks of the present spec.
pub(super) fn is_current(object: &Value) -> bool {
    let observed = &object["status"]["observedGeneration"];
    observed.is_null() || *observed == object["metadata"]["generation"]
}
