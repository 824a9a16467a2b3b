//! What an object's controller reports of it.

use serde_json::Value;

use crate::api::StringMap;
use crate::deploy::model::object::Fields;

pub(super) fn is_observed(object: &Value) -> bool {
    match (object.at("metadata.generation").as_i64(), object.at("status.observedGeneration").as_i64()) {
        (Some(generation), Some(observed)) => generation == observed,
        _ => true,
    }
}

/// A condition's reason and message, to end a sentence with.
pub(super) fn cause(condition: &Value) -> String {
    match (condition.text("reason"), condition.text("message")) {
        ("", "") => String::new(),
        (only, "") | ("", only) => format!(" ({only})"),
        (reason, message) => format!(" ({reason}: {message})"),
    }
}

pub(super) struct Conditions<'a>(Vec<&'a Value>);

impl<'a> Conditions<'a> {
    pub(super) fn of(object: &'a Value, ignored: &[StringMap]) -> Self {
        let matches = |condition: &Value, entry: &StringMap| {
            !entry.is_empty() && entry.iter().all(|(key, value)| condition.get(key).is_some_and(|has| has == value))
        };
        let is_read = |condition: &&Value| !ignored.iter().any(|entry| matches(condition, entry));
        Self(object.list("status.conditions").iter().filter(is_read).collect())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &'a Value> {
        self.0.iter().copied()
    }

    pub(super) fn find(&self, kind: &str, status: &str) -> Option<&'a Value> {
        self.all().find(|condition| condition.text("type") == kind && condition.text("status") == status)
    }
}
