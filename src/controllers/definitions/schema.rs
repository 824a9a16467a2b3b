//! Compares a stored CRD with ours, and joins the two. No I/O.

use serde_json::{Value, json};

use crate::api::VERSION;

const KEEPS_ALL: &str = "x-kubernetes-preserve-unknown-fields";
/// The keys under which a list or a map has the schema of its entries.
const ENTRIES: [&str; 2] = ["items", "additionalProperties"];

/// The first field of ours that the stored CRD would drop.
pub(super) fn missing_field(ours: &Value, stored: &Value) -> Option<String> {
    missing_in(schema(ours), schema(stored))
}

/// The stored CRD with our version in place of its own. Fields that only it has stay, as they may be a newer Fleet's.
pub(super) fn extended(ours: &Value, stored: &Value) -> Value {
    let mut version = ours["spec"]["versions"][0].clone();
    extend(&mut version["schema"]["openAPIV3Schema"], schema(stored));
    let mut versions = stored["spec"]["versions"].as_array().cloned().unwrap_or_default();
    let is_ours = |it: &Value| it["name"] == VERSION;
    version["storage"] = json!(!versions.iter().any(|other| !is_ours(other) && other["storage"] == true));
    match versions.iter_mut().find(|it| is_ours(it)) {
        Some(place) => *place = version,
        None => versions.push(version),
    }
    let mut definition = stored.clone();
    definition["spec"]["versions"] = versions.into();
    // An apply refuses these.
    definition.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
    definition
}

fn schema(definition: &Value) -> &Value {
    let mut versions = definition["spec"]["versions"].as_array().into_iter().flatten();
    versions.find(|version| version["name"] == VERSION).map_or(&Value::Null, |it| &it["schema"]["openAPIV3Schema"])
}

fn missing_in(ours: &Value, stored: &Value) -> Option<String> {
    if stored[KEEPS_ALL] == true {
        return None;
    }
    let mut fields = ours["properties"].as_object().into_iter().flatten();
    let in_fields = fields.find_map(|(name, ours)| match stored["properties"].get(name) {
        None => Some(name.clone()),
        Some(stored) => missing_in(ours, stored).map(|inner| format!("{name}.{inner}")),
    });
    in_fields.or_else(|| ENTRIES.iter().find_map(|key| missing_in(ours.get(key)?, &stored[key])))
}

fn extend(ours: &mut Value, stored: &Value) {
    if ours[KEEPS_ALL] == true || !ours.is_object() || ours["type"] != stored["type"] {
        return;
    }
    if stored[KEEPS_ALL] == true {
        ours[KEEPS_ALL] = json!(true);
    }
    for key in ENTRIES {
        ours.get_mut(key).into_iter().for_each(|entry| extend(entry, &stored[key]));
    }
    // A map cannot have named fields too.
    if ours.get("additionalProperties").is_some() {
        return;
    }
    for (name, theirs) in stored["properties"].as_object().into_iter().flatten() {
        match &mut ours["properties"][name] {
            absent @ Value::Null => *absent = theirs.clone(),
            field => extend(field, theirs),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(spec: &Value) -> Value {
        let schema = json!({"openAPIV3Schema": with(json!({"spec": spec}))});
        json!({"spec": {"versions": [{"name": VERSION, "storage": true, "schema": schema}]}})
    }

    fn with(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    fn texts(names: &[&str]) -> Value {
        with(names.iter().map(|name| (*name, json!({"type": "string"}))).collect())
    }

    fn list(items: Value) -> Value {
        json!({"type": "array", "items": items})
    }

    fn map(values: Value) -> Value {
        json!({"type": "object", "additionalProperties": values})
    }

    fn open() -> Value {
        json!({"type": "object", KEEPS_ALL: true})
    }

    #[rstest::rstest]
    #[case::same(texts(&["a"]), texts(&["a"]), None, texts(&["a"]))]
    #[case::lost(texts(&["a", "b"]), texts(&["a"]), Some("spec.b"), texts(&["a", "b"]))]
    #[case::a_newer_fleet(texts(&["a"]), texts(&["z"]), Some("spec.a"), texts(&["a", "z"]))]
    #[case::in_a_list(list(texts(&["a"])), list(texts(&["z"])), Some("spec.a"), list(texts(&["a", "z"])))]
    #[case::in_a_map(map(texts(&["a"])), map(texts(&["z"])), Some("spec.a"), map(texts(&["a", "z"])))]
    #[case::ours_keeps_all(open(), texts(&["z"]), None, open())]
    #[case::theirs_keeps_all(texts(&["a"]), open(), None, json!({"type": "object", KEEPS_ALL: true, "properties": texts(&["a"])["properties"]}))]
    #[case::a_map_takes_no_names(map(json!(true)), texts(&["z"]), None, map(json!(true)))]
    #[case::another_type(texts(&["a"]), list(texts(&["z"])), Some("spec.a"), texts(&["a"]))]
    fn a_stored_schema_is_judged_and_extended(
        #[case] ours: Value,
        #[case] stored: Value,
        #[case] missing: Option<&str>,
        #[case] joined: Value,
    ) {
        let (ours, stored) = (crd(&ours), crd(&stored));
        assert_eq!(missing_field(&ours, &stored).as_deref(), missing);
        assert_eq!(extended(&ours, &stored), crd(&joined));
    }

    #[test]
    fn another_version_stays_the_one_that_is_stored() {
        let stored =
            json!({"metadata": {"resourceVersion": "7"}, "spec": {"versions": [{"name": "v2", "storage": true}]}});
        let joined = extended(&crd(&texts(&["a"])), &stored);
        let versions = &joined["spec"]["versions"];
        assert_eq!((&versions[0], &versions[1]["storage"]), (&stored["spec"]["versions"][0], &json!(false)));
        assert_eq!(joined["metadata"], stored["metadata"]);
    }
}
