use proptest::prelude::*;
use rstest::rstest;
use serde_json::{Value, json};

use super::{Error, apply};
use crate::yaml;

fn read(text: &str) -> Value {
    yaml::first_document(text.as_bytes()).unwrap()
}

fn object(api_version: &str, kind: &str, spec: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "spec": read(spec)})
}

fn patched(mut object: Value, patch: Value) -> Result<Value, Error> {
    apply(&mut object, patch).map(|()| object)
}

#[rstest]
#[case::by_name(
    "containers: [{name: a, image: x}]",
    "containers: [{name: a, tty: true}]",
    "containers: [{name: a, image: x, tty: true}]"
)]
#[case::new_items_lead(
    "volumes: [{name: a}, {name: b}]",
    "volumes: [{name: c}]",
    "volumes: [{name: c}, {name: a}, {name: b}]"
)]
#[case::untouched_items_keep_their_place(
    "volumes: [{name: a}, {name: b}, {name: c}]",
    "volumes: [{name: b}, {name: d}]",
    "volumes: [{name: a}, {name: b}, {name: d}, {name: c}]"
)]
#[case::by_port(
    "containers: [{name: a, ports: [{containerPort: 1, name: x}]}]",
    "containers: [{name: a, ports: [{containerPort: 1, name: z}]}]",
    "containers: [{name: a, ports: [{containerPort: 1, name: z}]}]"
)]
#[case::other_lists_are_replaced("tolerations: [{key: a}]", "tolerations: [{key: b}]", "tolerations: [{key: b}]")]
#[case::null_deletes("{hostname: a, subdomain: b}", "{hostname: null, os: {name: null}}", "{subdomain: b, os: {}}")]
#[case::delete_an_item(
    "volumes: [{name: a}, {name: b}]",
    "volumes: [{name: a, $patch: delete}]",
    "volumes: [{name: b}]"
)]
#[case::replace_a_list("volumes: [{name: a}]", "volumes: [{name: b}, {$patch: replace}]", "volumes: [{name: b}]")]
#[case::replace_a_map("nodeSelector: {a: b}", "nodeSelector: {$patch: replace, c: d}", "nodeSelector: {c: d}")]
#[case::retain_keys(
    "volumes: [{name: a, emptyDir: {}}]",
    "volumes: [{name: a, $retainKeys: [name, nfs], nfs: {}}]",
    "volumes: [{name: a, nfs: {}}]"
)]
#[case::set_order(
    "volumes: [{name: a}, {name: b}]",
    "$setElementOrder/volumes: [{name: b}, {name: a}]",
    "volumes: [{name: b}, {name: a}]"
)]
fn a_built_in_kind_is_merged_strategically(#[case] base: &str, #[case] patch: &str, #[case] result: &str) {
    assert_eq!(patched(object("v1", "Pod", base), json!({"spec": read(patch)})), Ok(object("v1", "Pod", result)));
}

#[rstest]
#[case::service("v1", "Service", "ports: [{port: 2}, {port: 1}]")]
#[case::custom_resource("serving.example.com/v1", "Service", "ports: [{port: 2}]")]
fn how_a_list_merges_depends_on_the_kind(#[case] api_version: &str, #[case] kind: &str, #[case] result: &str) {
    let patch = read("spec: {ports: [{port: 2}]}");
    assert_eq!(patched(object(api_version, kind, "ports: [{port: 1}]"), patch), Ok(object(api_version, kind, result)));
}

#[test]
fn finalizers_merge_as_a_set() {
    let base = read("{apiVersion: v1, metadata: {finalizers: [a, b]}}");
    let patch = read("metadata: {finalizers: [b, c], $deleteFromPrimitiveList/finalizers: [a]}");
    assert_eq!(patched(base, patch).unwrap()["metadata"], read("finalizers: [b, c]"));
}

#[rstest]
#[case::append("[{op: add, path: /list/-, value: 3}]", "list: [1, 2, 3]")]
#[case::from_the_end("[{op: remove, path: /list/-1}]", "list: [1]")]
#[case::replace_adds_a_missing_key("[{op: replace, path: /a~1b, value: 1}]", "{list: [1, 2], a/b: 1}")]
fn a_list_is_a_json_patch(#[case] patch: &str, #[case] result: &str) {
    assert_eq!(patched(read("list: [1, 2]"), read(patch)), Ok(read(result)));
}

#[rstest]
#[case("hunter2", "a patch is a map")]
#[case("[{op: delete, path: /spec}]", "operation 1 needs a known op")]
#[case("[{op: test, path: /kind, value: Pod}, {op: remove, path: /spec/x}]", "operation 2 on /spec/x: no such place")]
#[case("[{op: test, path: /kind, value: hunter2}]", "operation 1 on /kind: the test does not hold")]
#[case("spec: {volumes: [{path: hunter2}]}", "each item of volumes needs the key \"name\"")]
#[case("spec: {$patch: hunter2}", "$patch is either")]
fn a_bad_patch_is_explained_without_its_values(#[case] patch: &str, #[case] start: &str) {
    let message = patched(object("v1", "Pod", "volumes: [{name: a}]"), read(patch)).unwrap_err().to_string();
    assert!(message.starts_with(start) && !message.contains("hunter2"), "{message}");
}

#[rstest]
#[case::doubling(|round| json!({"op": "copy", "from": "", "path": format!("/{round}")}))]
#[case::deepening(|round| json!({"op": "add", "path": "/a".repeat(round), "value": {}}))]
fn a_patch_cannot_blow_a_document_up(#[case] operation: fn(usize) -> Value) {
    let error = patched(json!({}), (1..200).map(operation).collect()).unwrap_err();
    assert!(error.to_string().contains("too large or too deeply nested"), "{error}");
}

/// Trees made of the words that the patch code reacts to.
fn tree() -> impl Strategy<Value = Value> {
    let words = "spec metadata finalizers volumes name op path from value $patch $retainKeys $setElementOrder/volumes \
                 $deleteFromPrimitiveList/finalizers delete replace add remove move copy test /spec /spec/volumes/0 \
                 /spec/volumes/-1 /-9223372036854775808 /";
    let word = prop::sample::select(words.split(' ').map(String::from).collect::<Vec<_>>());
    let leaf = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from), word.clone().prop_map(Value::from)];
    leaf.prop_recursive(4, 40, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((word.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn volumes(mark: &'static str) -> impl Strategy<Value = Vec<Value>> {
    let names = prop::sample::subsequence(vec!["a", "b", "c", "d", "e"], 0..=5).prop_shuffle();
    names.prop_map(move |names| names.into_iter().map(|name| json!({"name": name, mark: true})).collect())
}

fn pod(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "spec": spec})
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn any_patch_fails_or_leaves_a_document_that_can_be_written(base in tree(), list in tree(), patch in tree()) {
        for patch in [json!({"spec": {"volumes": patch}}), json!({"spec": patch}), json!([patch]), patch] {
            if let Ok(result) = patched(pod(json!({"volumes": list, "name": base})), patch) {
                prop_assert_eq!(read(&yaml::to_string(&result)), result);
            }
        }
    }

    #[test]
    fn a_merged_list_has_each_item_once_and_keeps_both_orders(base in volumes("old"), patch in volumes("new")) {
        let change = json!({"spec": {"volumes": patch}});
        let result = patched(pod(json!({"volumes": base})), change.clone()).unwrap();
        let names = |items: &[Value], keep: &dyn Fn(&Value) -> bool| -> Vec<Value> {
            items.iter().filter(|item| keep(item)).map(|item| item["name"].clone()).collect()
        };
        let merged = result["spec"]["volumes"].as_array().unwrap();
        let patched_names = names(&patch, &|_| true);
        let untouched = names(&base, &|item| !patched_names.contains(&item["name"]));

        prop_assert_eq!(names(merged, &|item| item["new"] == true), patched_names);
        prop_assert_eq!(names(merged, &|item| item["new"] != true), untouched);
        prop_assert_eq!(names(merged, &|item| item["old"] == true).len(), base.len());
        prop_assert_eq!(patched(result.clone(), change).unwrap(), result);
    }
}
