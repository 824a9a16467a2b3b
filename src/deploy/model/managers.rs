//! Reads and rewrites `managedFields`, the server's note of who set which field. No I/O.

use serde_json::{Value, json};

use super::object::Fields;
use crate::k8s::FIELD_MANAGER;

/// Whose fields become ours when a release is taken over.
const PREDECESSORS: [&str; 2] = ["helm", "fleetagent"];

fn entries(object: &Value) -> &[Value] {
    object.list("metadata.managedFields")
}

fn is_our_apply(entry: &Value) -> bool {
    entry.text("manager") == FIELD_MANAGER && entry.text("operation") == "Apply" && !entry.has("subresource")
}

/// Our own plain writes count: server-side apply would never remove what they set.
fn is_inherited(entry: &Value) -> bool {
    let manager = entry.text("manager");
    (PREDECESSORS.contains(&manager) || manager == FIELD_MANAGER) && !entry.has("subresource") && !is_our_apply(entry)
}

pub fn has_inherited(object: &Value) -> bool {
    entries(object).iter().any(is_inherited)
}

/// The object's `managedFields`, with all that is ours or was our predecessors' in one entry for server-side apply.
pub fn consolidated(object: &Value) -> Value {
    let (ours, mut others): (Vec<Value>, Vec<Value>) =
        entries(object).iter().cloned().partition(|entry| is_inherited(entry) || is_our_apply(entry));
    let mut fields = json!({});
    for entry in &ours {
        unite(&mut fields, entry.at("fieldsV1"));
    }
    others.extend(ours.last().map(|latest| {
        json!({
            "manager": FIELD_MANAGER,
            "operation": "Apply",
            "apiVersion": latest.at("apiVersion"),
            "time": latest.at("time"),
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        })
    }));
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
    let claims = others.filter_map(|entry| Some((reach(entry.at("fieldsV1"), object, path)?, entry)));
    claims.max_by_key(|(depth, entry)| (*depth, entry.text("time"))).map(|(_, entry)| entry.text("manager"))
}

/// How far along `path` a field set goes, if it covers the path. A list or mapping may be owned as a whole.
fn reach(set: &Value, value: &Value, path: &[String]) -> Option<usize> {
    let members = set.as_object()?;
    let Some((step, rest)) = path.split_first().filter(|_| !members.is_empty()) else { return Some(0) };
    let (set, value) = match value {
        Value::Array(items) => {
            let item = items.get(step.parse::<usize>().ok()?)?;
            (members.iter().find(|(key, _)| names_item(key, item))?.1, item)
        }
        _ => (members.get(&format!("f:{step}"))?, value.get(step)?),
    };
    Some(1 + reach(set, value, rest)?)
}

fn names_item(key: &str, item: &Value) -> bool {
    match key.split_once(':').map(|(form, json)| (form, serde_json::from_str(json))) {
        Some(("k", Ok(Value::Object(fields)))) => fields.iter().all(|(name, value)| item.get(name) == Some(value)),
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
