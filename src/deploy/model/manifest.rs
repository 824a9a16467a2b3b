//! Checks a rendered object and makes it fit for server-side apply. No I/O.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use super::object::{Fields, ObjectId, put, take};
use crate::api::Reason;
use crate::api::keys::annotation;
use crate::error_handling::{Failure, Result};
use crate::render::Object;
use crate::{names, yaml};

/// What `kubectl get -o yaml` leaves in a file, and only the server may set.
pub const SERVER_METADATA: [&str; 7] =
    ["creationTimestamp", "deletionTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

pub fn check(object: &Object) -> Result<()> {
    let value = &object.value;
    let (kind, name) = (value.text("kind"), value.text("metadata.name"));
    let own = |key: &str| value.at("metadata.annotations").get(key);
    let is_wave = |wave: &Value| wave.as_str().is_some_and(|text| text.trim().parse::<i64>().is_ok());
    let problem = if name.is_empty() {
        format!("this {kind} has no metadata.name; add one, in quotes if it is a number")
    } else if [name, value.text("metadata.namespace")]
        .iter()
        .any(|part| matches!(*part, "." | "..") || part.contains('/'))
    {
        format!("{kind} {name} has a name or namespace that no object can have; correct it")
    } else if own(annotation::WAVE).is_some_and(|wave| !is_wave(wave)) {
        format!("{kind} {name}: {} must be a whole number in quotes, such as \"1\"", annotation::WAVE)
    } else if own(annotation::FAIL_OK).is_some_and(|flag| flag != "true" && flag != "false") {
        format!("{kind} {name}: {} must be \"true\" or \"false\", in quotes", annotation::FAIL_OK)
    } else {
        return Ok(());
    };
    Err(Failure::new(Reason::ManifestInvalid, problem).in_file(&object.source, None))
}

/// A hook may leave its name to the server, but must be found again after a restart.
pub fn name_generated(hook: &mut Value, suffix: &str) {
    if let ("", prefix @ [_, ..]) = (hook.text("metadata.name"), hook.text("metadata.generateName").as_bytes()) {
        let name = format!("{}{suffix}", String::from_utf8_lossy(prefix));
        put(hook, &["metadata", "name"], name);
    }
}

/// The object as it is sent to the server.
pub fn applicable(mut object: Value, id: &ObjectId) -> Value {
    for field in SERVER_METADATA {
        take(&mut object, &["metadata", field]);
    }
    match id.namespace.as_str() {
        "" => drop(take(&mut object, &["metadata", "namespace"])),
        namespace => put(&mut object, &["metadata", "namespace"], namespace),
    }
    if id.is_secret() {
        fold_string_data(&mut object);
    }
    if names::is_built_in(&id.group) && !id.is_crd() {
        drop_nulls(&mut object);
    }
    if id.kind == "ClusterRole" && object.has("aggregationRule") {
        take(&mut object, &["rules"]);
    }
    for holder in ca_bundle_holders(&object, id) {
        let holder = object.pointer_mut(&holder).and_then(Value::as_object_mut);
        // Charts put a newline where an injector is to put the real thing; applying it would wipe that.
        if let Some(holder) = holder {
            holder.retain(|key, value| key != "caBundle" || !(value == "" || value == "Cg=="));
        }
    }
    object
}

/// JSON pointers to the mappings in which a controller may inject a `caBundle`.
pub fn ca_bundle_holders(object: &Value, id: &ObjectId) -> Vec<String> {
    match id.group_kind() {
        ("admissionregistration.k8s.io", _) => {
            (0..object.list("webhooks").len()).map(|index| format!("/webhooks/{index}/clientConfig")).collect()
        }
        ("apiregistration.k8s.io", _) => vec!["/spec".into()],
        _ if id.is_crd() => vec!["/spec/conversion/webhook/clientConfig".into()],
        _ => Vec::new(),
    }
}

/// The server never stores `stringData`, so a key that is dropped from it would stay in `data` for ever.
fn fold_string_data(secret: &mut Value) {
    let is_text = |value: &Value| value.is_string() || value.is_null();
    // Anything else is for the server to refuse.
    if secret.at("stringData").as_object().is_some_and(|entries| entries.values().all(is_text))
        && let Some(Value::Object(entries)) = take(secret, &["stringData"])
    {
        for (key, text) in entries {
            put(secret, &["data", &key], STANDARD.encode(text.as_str().unwrap_or_default()));
        }
    }
}

/// Templates leave nulls where they have nothing to say, and applying one would claim the field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, value| {
            // In these, null is an empty string.
            if !matches!(key.as_str(), "data" | "labels" | "annotations") {
                drop_nulls(value);
            }
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

/// Every form in which a server's answer may quote a Secret's data.
pub fn secret_texts(secret: &Value) -> Vec<String> {
    let values = ["data", "stringData"].into_iter().filter_map(|field| secret.at(field).as_object());
    let mut texts = Vec::from_iter(values.flat_map(|entries| entries.values()).flat_map(yaml::texts_in));
    let decoded: Vec<_> = texts.iter().filter_map(|text| String::from_utf8(STANDARD.decode(text).ok()?).ok()).collect();
    texts.extend(decoded);
    texts.iter().flat_map(|text| [text.trim().to_owned(), text.escape_debug().to_string()]).collect()
}

/// The body of a plain update: our manifest, with what the server and others have set. `ours` is a field set.
pub fn replacing(manifest: &Value, live: &Value, ours: &Value) -> Value {
    let mut body = manifest.clone();
    keep_theirs(&mut body, live, ours);
    take(&mut body, &["metadata", "managedFields"]);
    // These lists hold others' items beside ours.
    for field in ["finalizers", "ownerReferences"] {
        if live.at("metadata").has(field) && !manifest.at("metadata").has(field) {
            put(&mut body, &["metadata", field], live.at("metadata").at(field).clone());
        }
    }
    body
}

fn keep_theirs(body: &mut Value, live: &Value, ours: &Value) {
    let (Value::Object(fields), Value::Object(live)) = (body, live) else { return };
    for (key, theirs) in live {
        let set = &ours[format!("f:{key}")];
        let is_one_value = set.as_object().is_some_and(Map::is_empty) || !theirs.is_object();
        match fields.get_mut(key) {
            // Another `type` has other fields, as `Recreate` has no `rollingUpdate`.
            Some(own) if is_one_value || is_selector(key) || (own.has("type") && own["type"] != theirs["type"]) => {}
            Some(own) => keep_theirs(own, theirs, set),
            None if set.is_null() => drop(fields.insert(key.clone(), theirs.clone())),
            None if is_one_value => {}
            None => {
                let mut rest = Value::from(Map::new());
                keep_theirs(&mut rest, theirs, set);
                fields.extend(rest.as_object().is_some_and(|rest| !rest.is_empty()).then(|| (key.clone(), rest)));
            }
        }
    }
}

/// A selector counts as one value: a key that is added to it changes what it picks.
pub fn is_selector(key: &str) -> bool {
    key == "selector" || key.ends_with("Selector")
}

/// The merge patch that takes an object from `after` back to `before`, but for what the server keeps.
pub fn undoing(mut before: Value, mut after: Value) -> Value {
    for object in [&mut before, &mut after] {
        take(object, &["status"]);
        SERVER_METADATA.iter().for_each(|field| drop(take(object, &["metadata", field])));
    }
    difference(&after, &before)
}

fn difference(from: &Value, to: &Value) -> Value {
    let (Some(from), Some(to)) = (from.as_object(), to.as_object().or(to.is_null().then_some(&Map::new())).cloned())
    else {
        return to.clone();
    };
    let field = |map: &Map<String, Value>, key: &str| map.get(key).cloned().unwrap_or_default();
    let changed = from.keys().chain(to.keys()).filter(|key| from.get(*key) != to.get(*key));
    let entry = |key: &String| match (field(from, key), field(&to, key)) {
        // Others may add to these, so only our keys go.
        (from, Value::Null) if matches!(key.as_str(), "labels" | "annotations") => difference(&from, &Value::Null),
        (_, Value::Null) => Value::Null,
        (from, to) => difference(&from, &to),
    };
    changed.map(|key| (key.clone(), entry(key))).collect::<Map<_, _>>().into()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn yaml(text: &str) -> Value {
        crate::yaml::first_document(text.as_bytes()).unwrap()
    }

    #[rstest]
    #[case::string_data(
        "v1",
        "Secret",
        "{data: {a: eA==, b: eA==}, stringData: {b: hi}}",
        "{data: {a: eA==, b: aGk=}}"
    )]
    #[case::number_in_string_data("v1", "Secret", "{stringData: {pin: 1234}}", "{stringData: {pin: 1234}}")]
    #[case::exported("v1", "Service", "{metadata: {uid: u, resourceVersion: '7', namespace: x}}", "{metadata: {}}")]
    #[case::nulls("apps/v1", "Deployment", "{spec: {replicas: null}, data: {a: null}}", "{spec: {}, data: {a: null}}")]
    #[case::custom_nulls("example.com/v1", "Widget", "{spec: {size: null}}", "{spec: {size: null}}")]
    #[case::aggregated(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "{aggregationRule: {}, rules: []}",
        "{aggregationRule: {}}"
    )]
    #[case::placeholder(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "{webhooks: [{clientConfig: {caBundle: Cg==}}, {clientConfig: {caBundle: cmVhbA==}}]}",
        "{webhooks: [{clientConfig: {}}, {clientConfig: {caBundle: cmVhbA==}}]}"
    )]
    fn a_manifest_is_made_fit(#[case] api: &str, #[case] kind: &str, #[case] given: &str, #[case] sent: &str) {
        assert_eq!(applicable(yaml(given), &ObjectId::new(api, kind, "", "a")), yaml(sent));
    }

    #[rstest]
    #[case::set_by_the_server(
        "{spec: {a: 2}}",
        "{spec: {a: 1, uid: u}}",
        "{f:spec: {f:a: {}}}",
        "{spec: {a: 2, uid: u}}"
    )]
    #[case::dropped(
        "{}",
        "{labels: {a: x, b: x}, l: [1]}",
        "{f:labels: {f:a: {}}, f:l: {'v:1': {}}}",
        "{labels: {b: x}}"
    )]
    #[case::another_type("{s: {type: B}}", "{s: {type: A, a: 1}}", "{}", "{s: {type: B}}")]
    #[case::a_selector("{selector: {a: x}}", "{selector: {a: x, b: x}}", "{}", "{selector: {a: x}}")]
    #[case::owned_as_a_whole("{m: {a: x}}", "{m: {a: x, b: x}}", "{f:m: {}}", "{m: {a: x}}")]
    fn a_plain_update_keeps_what_is_not_ours(
        #[case] manifest: &str,
        #[case] live: &str,
        #[case] ours: &str,
        #[case] body: &str,
    ) {
        assert_eq!(replacing(&yaml(manifest), &yaml(live), &yaml(ours)), yaml(body));
    }

    #[rstest]
    #[case::unchanged("{data: {a: x}, status: {b: 1}}", "{data: {a: x}}", "{}")]
    #[case::changed("{data: {a: x, b: x}}", "{data: {a: z, b: x}}", "{data: {a: x}}")]
    #[case::added("{spec: {}}", "{spec: {strategy: {type: Recreate}}}", "{spec: {strategy: null}}")]
    #[case::dropped("{spec: {ports: [1, 2]}}", "{spec: {}}", "{spec: {ports: [1, 2]}}")]
    #[case::marked(
        "{metadata: {uid: u, resourceVersion: '1'}}",
        "{metadata: {uid: u, resourceVersion: '2', labels: {ours: x}}}",
        "{metadata: {labels: {ours: null}}}"
    )]
    fn undoing_touches_only_what_changed(#[case] before: &str, #[case] after: &str, #[case] patch: &str) {
        assert_eq!(undoing(yaml(before), yaml(after)), yaml(patch));
    }

    #[rstest]
    #[case("{}", "no metadata.name")]
    #[case("{name: ..}", "no object can have")]
    #[case("{name: a, namespace: x/secrets}", "no object can have")]
    #[case("{name: a, annotations: {plimsoll.dev/wave: 1}}", "whole number in quotes")]
    #[case("{name: a, annotations: {plimsoll.dev/wave: first}}", "whole number in quotes")]
    #[case("{name: a, annotations: {plimsoll.dev/fail-ok: 'yes'}}", "must be \"true\" or \"false\"")]
    fn a_mistake_is_named_with_its_file(#[case] metadata: &str, #[case] expected: &str) {
        let object = Object { value: yaml(&format!("{{kind: Job, metadata: {metadata}}}")), source: "a.yaml:4".into() };
        let failure = check(&object).unwrap_err();
        assert!(failure.message().starts_with("a.yaml:4: ") && failure.message().contains(expected), "{failure}");
    }
}
