//! The JSON Schema of fleet.yaml that editors get: that of the types, with what the reader allows and refuses on top.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::conform::{is_lenient, type_of, without_null};
use super::{RESERVED_FIELDS, SCHEMA};
use crate::api::BundleState;

pub fn for_editors() -> Value {
    let mut schema = adapted(&SCHEMA, &[]);
    if let Some(fields) = schema["properties"].as_object_mut() {
        fields.retain(|name, _| !RESERVED_FIELDS.contains(&name.as_str()) && name != "imageScans");
    }
    let states: Vec<_> = BundleState::iter().map(|state| state.to_string()).collect();
    schema["properties"]["dependsOn"]["items"]["properties"]["acceptedStates"]["items"] = json!({"enum": states});
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "fleet.yaml".into();
    schema
}

/// `path` leads to the value, with `*` for any item or entry. Null is allowed everywhere, as for a key left empty.
fn adapted(schema: &Value, path: &[String]) -> Value {
    let own = without_null(schema);
    let under = |key: &str, schema: &Value| adapted(schema, &[path, &[key.to_owned()]].concat());
    let types = match type_of(own) {
        "" => json!(["integer", "string", "null"]),
        "string" if is_lenient(path) => json!(["string", "number", "boolean", "null"]),
        only => json!([only, "null"]),
    };
    let mut result = json!({"type": types});
    for key in ["description", "enum", "maxLength", "pattern"] {
        if let Some(value) = schema.get(key).or(own.get(key)) {
            result[key] = value.clone();
        }
    }
    for key in ["items", "additionalProperties"] {
        if let Some(inner) = own.get(key) {
            result[key] = under("*", inner);
        }
    }
    if let Some(fields) = own["properties"].as_object() {
        result["properties"] = fields.iter().map(|(name, field)| (name.clone(), under(name, field))).collect();
        result["additionalProperties"] = false.into();
    }
    result
}
