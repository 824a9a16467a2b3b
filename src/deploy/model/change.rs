//! How one object would change, fit to be shown.

use serde::Serialize;
use serde_json::{Map, Value};

use super::manifest::SERVER_METADATA;
use super::marks::{DIGEST_ANNOTATION, Owner, RESULT_FINALIZER, RUN_ANNOTATION, unmark};
use super::object::{Fields, ObjectId, put, take};
use crate::error_handling::MASK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Effect {
    Create,
    Change,
    Prune,
}

/// Both sides are without status, bookkeeping and Secret data.
#[derive(Debug, Serialize)]
pub struct Change {
    pub effect: Effect,
    pub bundle: String,
    pub object: String,
    pub before: Value,
    pub after: Value,
}

/// `None` if the two differ in nothing that is shown.
pub fn change(effect: Effect, owner: &Owner, id: &ObjectId, mut before: Value, mut after: Value) -> Option<Change> {
    for object in [&mut before, &mut after] {
        unmark(object);
        take(object, &["status"]);
        for field in SERVER_METADATA {
            take(object, &["metadata", field]);
        }
        for key in [RUN_ANNOTATION, DIGEST_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration"] {
            take(object, &["metadata", "annotations", key]);
        }
        let mut finalizers = object.list("metadata.finalizers").to_vec();
        finalizers.retain(|name| name != RESULT_FINALIZER);
        take(object, &["metadata", "finalizers"]);
        if !finalizers.is_empty() {
            put(object, &["metadata", "finalizers"], finalizers);
        }
        for section in ["labels", "annotations"] {
            if object.at("metadata").at(section).as_object().is_some_and(Map::is_empty) {
                take(object, &["metadata", section]);
            }
        }
    }
    if id.is_secret() {
        mask_data(&mut before, &mut after);
    }
    (before != after).then(|| Change { effect, bundle: owner.bundle.clone(), object: id.to_string(), before, after })
}

/// A value that differs still shows as different.
fn mask_data(before: &mut Value, after: &mut Value) {
    for field in ["data", "stringData"] {
        let (old, new) = (before.at(field).clone(), after.at(field).clone());
        for (object, own, other, side) in [(&mut *before, &old, &new, "before"), (&mut *after, &new, &old, "after")] {
            match own {
                Value::Null => {}
                Value::Object(entries) => entries.iter().for_each(|(key, value)| {
                    let has_changed = other.get(key).is_some_and(|other| other != value);
                    put(object, &[field, key], if has_changed { format!("{MASK} ({side})") } else { MASK.into() });
                }),
                _ => put(object, &[field], MASK),
            }
        }
    }
}
