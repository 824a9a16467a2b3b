//! Helm values, which are kept in a Secret beside their Bundle and never in the Bundle itself.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::{Map, Value};

use crate::api::{BundleSpec, DeploymentOptions, Reason, Values};
use crate::error_handling::{Failure, Result};
use crate::go_json;

/// The key of the Bundle's own values. A target's are under its name.
const TOP_LEVEL_KEY: &str = "values.yaml";
/// The API server's limits on a Secret.
const MAX_SECRET_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 253;

pub type SecretData = BTreeMap<String, ByteString>;

/// Maps merge all the way down; anything else in `over` replaces what was there.
pub fn merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => merge(old, new),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Moves all values out of `spec` and sets its `values_hash`. With no values, it changes nothing else and
/// no Secret is needed.
pub fn extract(spec: &mut BundleSpec) -> Result<SecretData> {
    let mut data = SecretData::new();
    for (key, options) in keyed_options(spec) {
        let values = options.helm.as_ref().and_then(|helm| helm.values.as_ref());
        if let Some(values) = values.filter(|values| !values.0.is_empty()) {
            data.insert(secret_key(key)?, ByteString(go_json::to_vec(values)));
        }
    }
    let size: usize = data.values().map(|bytes| bytes.0.len()).sum();
    if size > MAX_SECRET_BYTES {
        let message = format!("the values take {size} bytes, but a Secret holds {MAX_SECRET_BYTES}; use fewer");
        return Err(Failure::new(Reason::ContentTooLarge, message));
    }
    spec.values_hash = hash(&data);
    if !data.is_empty() {
        for helm in keyed_options(spec).filter_map(|(_, options)| options.helm.as_mut()) {
            helm.values = None;
            helm.values_files.clear();
        }
    }
    Ok(data)
}

/// What `spec.valuesHash` must be for this Secret.
pub fn hash(data: &SecretData) -> String {
    if data.is_empty() { String::new() } else { go_json::sha256_hex(go_json::to_vec(data)) }
}

/// Puts the values back. The failure is `SecretInvalid`; the caller names the Secret.
pub fn restore(spec: &mut BundleSpec, data: &SecretData) -> Result<()> {
    if hash(data) != spec.values_hash {
        return Err(invalid("does not match the Bundle's valuesHash"));
    }
    for (key, options) in keyed_options(spec) {
        if let Some(json) = data.get(key).filter(|json| !json.0.is_empty()) {
            let values: Values = serde_json::from_slice(&json.0).map_err(|_| invalid("holds no JSON object"))?;
            options.helm.get_or_insert_default().values = Some(values);
        }
    }
    Ok(())
}

fn keyed_options(spec: &mut BundleSpec) -> impl Iterator<Item = (&str, &mut DeploymentOptions)> {
    let targets = spec.targets.iter_mut().map(|target| (target.criteria.name.as_str(), &mut target.options));
    std::iter::once((TOP_LEVEL_KEY, &mut spec.options)).chain(targets)
}

fn secret_key(name: &str) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if (1..=MAX_KEY_BYTES).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(name.to_owned());
    }
    let message =
        format!("target {name:?} has values, so its name must be letters, digits, `-`, `_` and `.`; rename it");
    Err(Failure::new(Reason::SpecInvalid, message))
}

fn invalid(fault: &str) -> Failure {
    Failure::new(Reason::SecretInvalid, format!("the values Secret {fault}; undo the edit, or apply the Bundle again"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(value: Value) -> BundleSpec {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn values_leave_the_bundle_and_come_back() {
        let targets = json!([{"name": "prod", "helm": {"values": {"b": 2}}}, {"name": "bare"}]);
        let mut stored = spec(json!({"helm": {"values": {"a": 1}, "valuesFiles": ["v.yaml"]}, "targets": targets}));
        let data = extract(&mut stored).unwrap();
        let hash = go_json::sha256_hex(r#"{"prod":"eyJiIjoyfQ==","values.yaml":"eyJhIjoxfQ=="}"#);
        let emptied = json!([{"name": "prod", "helm": {}}, {"name": "bare"}]);
        assert_eq!(stored, spec(json!({"helm": {}, "targets": emptied, "valuesHash": hash})));

        restore(&mut stored, &data).unwrap();
        assert_eq!(stored, spec(json!({"helm": {"values": {"a": 1}}, "targets": targets, "valuesHash": hash})));
    }

    #[test]
    fn without_values_nothing_changes() {
        let before = spec(json!({"helm": {"values": {}, "valuesFiles": ["empty.yaml"]}}));
        let mut after = before.clone();
        assert!(extract(&mut after).unwrap().is_empty());
        assert_eq!(after, before);
    }

    #[test]
    fn an_edited_secret_is_refused() {
        let mut stored = spec(json!({"helm": {"values": {"a": 1}}}));
        let mut data = extract(&mut stored).unwrap();
        data.insert(TOP_LEVEL_KEY.into(), ByteString(br#"{"a":2}"#.into()));
        assert_eq!(restore(&mut stored, &data).unwrap_err().reason, Reason::SecretInvalid);
    }

    #[test]
    fn a_target_name_that_is_no_secret_key_is_refused() {
        let mut stored = spec(json!({"targets": [{"name": "eu west", "helm": {"values": {"a": 1}}}]}));
        assert!(extract(&mut stored).unwrap_err().message().contains("\"eu west\""));
    }

    #[test]
    fn maps_merge_and_the_rest_is_replaced() {
        let map = |value: Value| serde_json::from_value::<Map<_, _>>(value).unwrap();
        let mut base = map(json!({"map": {"a": 1, "b": 1}, "list": [1, 2], "gone": 1}));
        merge(&mut base, map(json!({"map": {"b": 2}, "list": [3], "gone": null})));
        assert_eq!(base, map(json!({"map": {"a": 1, "b": 2}, "list": [3], "gone": null})));
    }
}
