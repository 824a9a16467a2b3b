//! Keeps the values of an encrypted values file from being templated. Each travels through merging and templating
//! inside a string that neither looks into, and is taken out of it for the cluster.

use std::collections::HashSet;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Number, Value};

/// The prefix of a wrapped value that was decrypted. `redact` masks whatever begins with it.
const DECRYPTED: &str = "plimsoll-literal.decrypted.";
const PLAIN: &str = "plimsoll-literal.plain.";
/// What templating acts on.
const TEMPLATE_MARKERS: [&str; 2] = [OPEN, LABEL_REFERENCE];
pub(crate) const OPEN: &str = "${";
pub(crate) const LABEL_REFERENCE: &str = "global.fleet.clusterLabels.";

/// `decrypted` has the values that were encrypted, as text.
pub(crate) fn wrap(value: &mut Value, decrypted: &HashSet<&str>) {
    let wrapped = |start: &str, value: &Value| format!("{start}{}", BASE64_URL_SAFE_NO_PAD.encode(value.to_string()));
    let has_marker = |text: &str| TEMPLATE_MARKERS.iter().any(|marker| text.contains(marker));
    match value {
        Value::String(text) if decrypted.contains(text.as_str()) => *value = wrapped(DECRYPTED, value).into(),
        Value::Number(number) if is_among(number, decrypted) => *value = wrapped(DECRYPTED, value).into(),
        Value::String(text) if has_marker(text) => *value = wrapped(PLAIN, value).into(),
        Value::Array(items) => items.iter_mut().for_each(|item| wrap(item, decrypted)),
        Value::Object(fields) => {
            for (key, mut inner) in std::mem::take(fields) {
                wrap(&mut inner, decrypted);
                fields.insert(if has_marker(&key) { wrapped(PLAIN, &key.into()) } else { key }, inner);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}

/// SOPS writes a float without an exponent.
fn is_among(number: &Number, decrypted: &HashSet<&str>) -> bool {
    decrypted.contains(&*number.to_string()) || number.as_f64().is_some_and(|it| decrypted.contains(&*it.to_string()))
}

/// Returns JSON pointers to the decrypted values, one for a whole map or list that has no other text or number.
pub(crate) fn unwrap(values: &mut Map<String, Value>) -> Vec<String> {
    let (mut all, mut pointers) = (Value::Object(std::mem::take(values)), Vec::new());
    unwrap_at(&mut all, "", &mut pointers);
    if let Value::Object(all) = all {
        *values = all;
    }
    pointers
}

/// Whether it has a text or number that was not decrypted.
fn unwrap_at(value: &mut Value, pointer: &str, pointers: &mut Vec<String>) -> bool {
    let (before, mut has_plain) = (pointers.len(), false);
    let below = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
    match value {
        Value::String(text) => match (unwrapped(text, DECRYPTED), unwrapped(text, PLAIN)) {
            (Some(decrypted), _) => {
                *value = decrypted;
                pointers.push(pointer.into());
            }
            (None, Some(plain)) => (*value, has_plain) = (plain, true),
            (None, None) => has_plain = true,
        },
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                has_plain |= unwrap_at(item, &below(&index.to_string()), pointers);
            }
        }
        Value::Object(fields) => {
            for (key, mut inner) in std::mem::take(fields) {
                let key = unwrapped(&key, PLAIN).and_then(|key| Some(key.as_str()?.to_owned())).unwrap_or(key);
                has_plain |= unwrap_at(&mut inner, &below(&key), pointers);
                fields.insert(key, inner);
            }
        }
        Value::Number(_) => has_plain = true,
        Value::Null | Value::Bool(_) => {}
    }
    if !has_plain && pointers.len() > before + 1 {
        pointers.truncate(before);
        pointers.push(pointer.into());
    }
    has_plain
}

fn unwrapped(text: &str, start: &str) -> Option<Value> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(start)?).ok()?;
    serde_json::from_slice(&json).ok().filter(|value: &Value| value.is_string() || value.is_number())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error_handling::redact;

    #[test]
    fn values_pass_unseen_and_come_back_with_their_places() {
        let original = json!({
            "db": {"password": "a${b}", "pin": 4711, "on": true},
            "a/b": ["global.fleet.clusterLabels.env", "hunter2"],
            "${key}": 1,
        });
        let mut values = original.clone();
        wrap(&mut values, &["a${b}", "4711", "hunter2"].into());
        let text = values.to_string();
        assert!(!TEMPLATE_MARKERS.iter().chain(&["hunter2"]).any(|marker| text.contains(marker)), "{text}");
        assert_eq!(redact(&values["db"]["pin"].to_string()), "\"[redacted]\"");

        let mut values = values.as_object().unwrap().clone();
        assert_eq!(unwrap(&mut values), ["/a~1b/1", "/db"]);
        assert_eq!(Value::Object(values), original);
    }
}
