//! Reads and rewrites `managedFields`, the server's note of who set which field. No I/O.

use serde_json::{Value, json};

use super::object::{Fields, put};
use crate::k8s::FIELD_MANAGER;

/// Whose fields become ours when a release is taken over.
const PREDECESSORS: [&str; 2] = ["helm", "fleetagent"];

const TEXT_MAPS: [&str; 4] = ["f:labels", "f:annotations", "f:data", "f:binaryData"];

fn entries(object: &Value) -> &[Value] {
    object.list("metadata.managedFields")
}

fn is_apply_of(entry: &Value, manager: &str) -> bool {
    entry.text("manager") == manager && entry.text("operation") == "Apply" && !entry.has("subresource")
}

fn is_our_apply(entry: &Value) -> bool {
    is_apply_of(entry, FIELD_MANAGER)
}

/// A `managedFields` entry for an apply. `like` is another entry or a manifest: it gives the `apiVersion`, and an entry
/// also the `time`.
fn apply_entry(manager: &str, like: &Value, fields: Value) -> Value {
    json!({
        "manager": manager,
        "operation": "Apply",
        "apiVersion": like.at("apiVersion"),
        "time": like.get("time").filter(|_| like.has("fieldsV1")),
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    })
}

/// Our own plain writes count: server-side apply would never remove what they set.
fn is_inherited(entry: &Value) -> bool {
    let manager = entry.text("manager");
    (PREDECESSORS.contains(&manager) || manager == FIELD_MANAGER) && !entry.has("subresource") && !is_our_apply(entry)
}

pub fn has_inherited(object: &Value) -> bool {
    entries(object).iter().any(is_inherited)
}

/// Somebody else has set a field, other than in the status. Another bundle's share in it does not count.
fn is_anothers(entry: &Value) -> bool {
    !entry.text("manager").starts_with(FIELD_MANAGER) && !is_inherited(entry) && entry.text("subresource") != "status"
}

pub fn has_others(object: &Value) -> bool {
    entries(object).iter().any(is_anothers)
}

fn our_entries(object: &Value) -> impl Iterator<Item = &Value> {
    entries(object).iter().filter(|entry| is_inherited(entry) || is_our_apply(entry))
}

pub fn has_our_replicas(object: &Value) -> bool {
    our_entries(object).any(|entry| entry.has("fieldsV1.f:spec.f:replicas"))
}

/// The set of all fields that are ours, or were our predecessors'.
pub fn ours(object: &Value) -> Value {
    let mut fields = json!({});
    our_entries(object).for_each(|entry| unite(&mut fields, entry.at("fieldsV1")));
    fields
}

/// Gives `manager` the fields that `earlier` sets and `manifest` does not, where others have come to own them. Returns
/// their set.
pub fn claim_dropped(object: &mut Value, earlier: &Value, manifest: &Value, manager: &str) -> Value {
    let (mut all, mut dropped) = (entries(object).to_vec(), json!({}));
    for entry in all.iter_mut().filter(|entry| entry.is_object() && is_anothers(entry)) {
        unite(&mut dropped, &split_off(&mut entry["fieldsV1"], earlier, manifest, false));
    }
    if is_empty(&dropped) {
        return dropped;
    }
    all.retain(|entry| !is_empty(entry.at("fieldsV1")));
    match all.iter_mut().find(|entry| is_apply_of(entry, manager)) {
        Some(own) => unite(&mut own["fieldsV1"], &dropped),
        None => all.push(apply_entry(manager, manifest, dropped.clone())),
    }
    put(object, &["metadata", "managedFields"], all);
    dropped
}

/// What an apply of `manifest` does to an object once such a set has been claimed.
pub fn remove_claimed(value: &mut Value, claimed: &Value, manifest: &Value) {
    for (key, below) in claimed.as_object().into_iter().flatten() {
        let wanted = member(manifest, key);
        let goes = wanted.is_none() && !takes_additions(key, below);
        let found = match (&mut *value, key.strip_prefix("f:")) {
            (Value::Object(fields), Some(name)) if goes => {
                fields.remove(name);
                None
            }
            (Value::Object(fields), Some(name)) => fields.get_mut(name),
            (Value::Array(items), _) => {
                items.retain(|item| !(goes && names_item(key, item)));
                items.iter_mut().find(|item| names_item(key, item))
            }
            _ => None,
        };
        if let Some(found) = found {
            remove_claimed(found, below, wanted.unwrap_or(&Value::Null));
        }
    }
}

/// Takes out of a field set what `old` has and `new` lacks. An empty value only held a place, unless `holds_text`.
fn split_off(set: &mut Value, old: &Value, new: &Value, holds_text: bool) -> Value {
    let mut dropped = json!({});
    let Value::Object(members) = set else { return dropped };
    members.retain(|key, below| {
        let old = member(old, key).filter(|old| holds_text || (key != "f:status" && !is_empty(old)));
        let Some(old) = old else { return true };
        let new = member(new, key);
        if new.is_none() && !takes_additions(key, below) {
            dropped[key] = below.take();
            return false;
        }
        let part = split_off(below, old, new.unwrap_or(&Value::Null), TEXT_MAPS.contains(&key.as_str()));
        if is_empty(&part) {
            return true;
        }
        dropped[key] = part;
        below.as_object().is_some_and(|rest| rest.keys().any(|key| key != "." || new.is_some()))
    });
    dropped
}

/// Whether others' entries in this field stay when all of ours go, as in labels or a keyed list. In any other mapping
/// they would be a meaningless fragment.
fn takes_additions(key: &str, set: &Value) -> bool {
    let is_open = key == "f:metadata" || TEXT_MAPS.contains(&key);
    let is_item = |key: &String| key.starts_with("k:") || key.starts_with("v:");
    set.as_object().is_some_and(|members| members.keys().any(|key| is_open || is_item(key)))
}

fn member<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.iter().find(|item| names_item(key, item)),
        _ => value.get(key.strip_prefix("f:")?),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// The object's `managedFields`, with all that is ours or was our predecessors' in one entry for server-side apply.
pub fn consolidated(object: &Value) -> Value {
    let mut others = entries(object).to_vec();
    others.retain(|entry| !is_inherited(entry) && !is_our_apply(entry));
    others.extend(our_entries(object).last().map(|latest| apply_entry(FIELD_MANAGER, latest, ours(object))));
    others.into()
}

fn unite(set: &mut Value, other: &Value) {
    let Value::Object(members) = set else { return };
    for (key, below) in other.as_object().into_iter().flatten() {
        unite(members.entry(key).or_insert_with(|| json!({})), below);
    }
}

/// The keys of `metadata.<section>` that a manager has set.
pub fn metadata_keys<'a>(object: &'a Value, manager: &'a str, section: &str) -> Vec<&'a str> {
    let own = entries(object).iter().filter(|entry| entry.text("manager") == manager);
    let sets = own.filter_map(|entry| entry.at("fieldsV1.f:metadata").get(format!("f:{section}"))?.as_object());
    sets.flat_map(|set| set.keys()).filter_map(|key| key.strip_prefix("f:")).collect()
}

/// Who set the field at `path`, if it was not us. Nobody is noted for a field that was removed.
pub fn changed_by<'a>(object: &'a Value, path: &[String]) -> Option<&'a str> {
    let others = entries(object).iter().filter(|entry| entry.text("manager") != FIELD_MANAGER);
    let claims = others.filter_map(|entry| Some((owned_depth(entry.at("fieldsV1"), object, path)?, entry)));
    claims.max_by_key(|(depth, entry)| (*depth, entry.text("time"))).map(|(_, entry)| entry.text("manager"))
}

/// How far along `path` a field set goes, if it covers the path. A list or mapping may be owned as a whole.
fn owned_depth(set: &Value, value: &Value, path: &[String]) -> Option<usize> {
    let members = set.as_object()?;
    let Some((step, rest)) = path.split_first().filter(|_| !members.is_empty()) else { return Some(0) };
    let (set, value) = match value {
        Value::Array(items) => {
            let item = items.get(step.parse::<usize>().ok()?)?;
            (members.iter().find(|(key, _)| names_item(key, item))?.1, item)
        }
        _ => (members.get(&format!("f:{step}"))?, value.get(step)?),
    };
    Some(1 + owned_depth(set, value, rest)?)
}

fn names_item(key: &str, item: &Value) -> bool {
    match key.split_once(':').map(|(form, json)| (form, serde_json::from_str(json))) {
        Some(("k", Ok(Value::Object(fields)))) => fields.iter().all(|(name, value)| match item.get(name) {
            Some(own) => own == value,
            // The one part of a key that has a default.
            None => name == "protocol" && value == "TCP",
        }),
        Some(("v", Ok(value))) => value == *item,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "time": "t", "fieldsV1": fields})
    }

    #[test]
    fn helms_and_fleets_fields_become_ours_and_no_others() {
        let data = |key: &str| json!({"f:data": {key: {}}});
        let other = entry("kubectl-edit", "Update", data("f:c"));
        let all = [entry("helm", "Update", data("f:a")), other.clone(), entry("fleetagent", "Apply", data("f:b"))];
        let object = json!({"metadata": {"managedFields": all}});
        assert!(has_inherited(&object));

        let after = consolidated(&object);
        assert_eq!((&after[0], &after[2]), (&other, &Value::Null));
        assert!(is_our_apply(&after[1]));
        assert_eq!(after[1]["fieldsV1"], json!({"f:data": {"f:a": {}, "f:b": {}}}));
        assert!(!has_inherited(&json!({"metadata": {"managedFields": after}})));
    }

    fn yaml(text: &str) -> Value {
        crate::yaml::first_document(text.as_bytes()).unwrap()
    }

    #[rstest::rstest]
    #[case::a_key("{data: {a: x, b: x}}", "{data: {b: x}}", "{f:data: {f:a: {}, f:b: {}}}", "{f:data: {f:a: {}}}")]
    #[case::not_what_they_added("{data: {a: x}}", "{}", "{f:data: {f:a: {}, f:c: {}}}", "{f:data: {f:a: {}}}")]
    #[case::with_its_defaults(
        "{probe: {a: 1}}",
        "{}",
        "{f:probe: {f:a: {}, f:c: {}}}",
        "{f:probe: {f:a: {}, f:c: {}}}"
    )]
    #[case::an_item(
        "{env: [{name: a}]}",
        "{}",
        r#"{f:env: {'k:{"name":"a"}': {f:value: {}}, 'k:{"name":"b"}': {}}}"#,
        r#"{f:env: {'k:{"name":"a"}': {f:value: {}}}}"#
    )]
    #[case::not_a_port_that_only_spells_out_its_default(
        "{l: [{port: 1, protocol: TCP}]}",
        "{l: [{port: 1}]}",
        r#"{f:l: {'k:{"port":1,"protocol":"TCP"}': {f:port: {}}}}"#,
        "{}"
    )]
    #[case::not_a_placeholder(
        "{volumeName: '', resources: {}}",
        "{}",
        "{f:volumeName: {}, f:resources: {f:a: {}}}",
        "{}"
    )]
    #[case::an_empty_label("{labels: {a: ''}}", "{}", "{f:labels: {f:a: {}}}", "{f:labels: {f:a: {}}}")]
    #[case::not_the_status("{status: {a: 1}}", "{}", "{f:status: {f:a: {}}}", "{}")]
    fn what_git_drops_is_claimed(#[case] old: &str, #[case] new: &str, #[case] theirs: &str, #[case] claimed: &str) {
        let mut object = json!({"metadata": {"managedFields": [entry("kubectl", "Update", yaml(theirs))]}});
        assert_eq!(claim_dropped(&mut object, &yaml(old), &yaml(new), FIELD_MANAGER), yaml(claimed));
        assert_eq!(ours(&object), yaml(claimed));
        let mut all = json!({});
        entries(&object).iter().for_each(|entry| unite(&mut all, entry.at("fieldsV1")));
        assert_eq!(all, yaml(theirs), "a field has lost its owner");
    }

    #[test]
    fn a_preview_loses_what_would_be_claimed_and_no_more() {
        let mut after = yaml("{env: [{name: a}, {name: b}], probe: {port: 1}, labels: {a: x, b: x}}");
        let claimed = yaml(r#"{f:env: {'k:{"name":"a"}': {f:name: {}}}, f:probe: {f:port: {}}, f:labels: {f:a: {}}}"#);
        remove_claimed(&mut after, &claimed, &json!({}));
        assert_eq!(after, yaml("{env: [{name: b}], labels: {b: x}}"));
    }

    #[rstest::rstest]
    #[case("containers/1/image", Some("kubectl-set"))]
    #[case("containers/0/image", None)]
    #[case("args/0", Some("editor"))]
    #[case("gone", None)]
    fn a_change_is_traced_to_its_manager(#[case] path: &str, #[case] manager: Option<&str>) {
        let image = |name: &str| json!({"f:containers": {format!(r#"k:{{"name":"{name}"}}"#): {"f:image": {}}}});
        let object = json!({
            "containers": [{"name": "a", "image": "x"}, {"name": "b", "image": "y"}],
            "args": ["-v"],
            "metadata": {"managedFields": [
                entry("plimsoll", "Apply", image("a")),
                entry("kubectl-set", "Update", image("b")),
                entry("editor", "Update", json!({"f:args": {}})),
            ]},
        });
        assert_eq!(changed_by(&object, &path.split('/').map(String::from).collect::<Vec<_>>()), manager);
    }
}
