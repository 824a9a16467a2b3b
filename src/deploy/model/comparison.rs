//! Finds the fields that we set and that now differ from what the server would store. No I/O.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::{ComparePatch, DeploymentOptions, ModifiedStatus};
use crate::deploy::model::item::Item;
use crate::deploy::model::managers;
use crate::deploy::model::manifest::{ca_bundle_holders, is_selector};
use crate::deploy::model::object::{Fields, ObjectId, put};
use crate::error_handling::{MASK, capped, presentable};

const MAX_LISTED_FIELDS: usize = 10;
const MAX_PATCH_BYTES: usize = 2048;

type Path = Vec<String>;

/// An entry of `status.modifiedStatus` that only names the object.
pub fn modified(item: &Item) -> ModifiedStatus {
    let ObjectId { kind, namespace, name, .. } = item.id.clone();
    ModifiedStatus { kind, api_version: item.api_version.clone(), namespace, name, ..ModifiedStatus::default() }
}

/// The fields of a live object that differ from what is expected of it.
pub struct Comparison {
    live: Value,
    expected: Value,
    paths: Vec<Path>,
}

impl Comparison {
    /// `expected` is what `live` would become if `manifest` were applied. `ignored` holds JSON pointers.
    pub fn new(id: &ObjectId, manifest: &Value, live: Value, mut expected: Value, ignored: &[&str]) -> Self {
        let injected: Vec<String> =
            ca_bundle_holders(&live, id).iter().map(|holder| format!("{holder}/caBundle")).collect();
        // Admission adds to a pod's node selector, which cannot change afterwards.
        let not_ours = ["/status"].into_iter().chain(id.is_pod().then_some("/spec/nodeSelector"));
        for pointer in injected.iter().map(String::as_str).chain(not_ours).chain(ignored.iter().copied()) {
            accept(&mut expected, &live, pointer);
        }
        let mut paths = Vec::new();
        differences(manifest, &live, &expected, &mut Vec::new(), &mut paths);
        Self { live, expected, paths }
    }

    pub fn is_equal(&self) -> bool {
        self.paths.is_empty()
    }

    /// For the status. `None` if nothing differs.
    pub fn drift(&self, item: &Item) -> Option<ModifiedStatus> {
        (!self.is_equal()).then(|| ModifiedStatus {
            changes: self.changes().take(MAX_LISTED_FIELDS).map(|change| presentable(&change)).collect(),
            patch: capped(self.masked_patch(MAX_LISTED_FIELDS).to_string(), MAX_PATCH_BYTES),
            ..modified(item)
        })
    }

    /// Each field with who changed it, and never a value.
    pub fn changes(&self) -> impl Iterator<Item = String> {
        self.paths.iter().map(|path| {
            let field = display(&self.expected, path);
            let verb = if follow(&self.expected, path).is_some() { "changed" } else { "added" };
            match (follow(&self.live, path), managers::changed_by(&self.live, path)) {
                (None, _) => format!("{field} was removed"),
                (Some(_), Some(manager)) => format!("{field} was {verb} by {manager}"),
                (Some(_), None) => format!("{field} was {verb}"),
            }
        })
    }

    /// Where a selector is a plain map, a dry run keeps the keys that others have added. This takes them out of it.
    pub fn without_additions(&self, mut expected: Value) -> Value {
        let is_added = |path: &&Path| {
            path.iter().any(|step| is_selector(step))
                && follow(&self.expected, path).is_none()
                && managers::changed_by(&self.live, path).is_some()
        };
        self.paths.iter().filter(is_added).for_each(|path| copy(&mut expected, &Value::Null, path));
        expected
    }

    /// A merge patch that restores these fields alone, unless the object has changed again.
    pub fn correction(&self) -> Value {
        let mut corrected = self.live.clone();
        for path in &self.paths {
            copy(&mut corrected, &self.expected, path);
        }
        let mut patch = self.patch(usize::MAX, |path| follow(&corrected, path).cloned().unwrap_or_default());
        put(&mut patch, &["metadata", "resourceVersion"], self.live.text("metadata.resourceVersion"));
        patch
    }

    /// The same patch for a status. Text and lists are masked, because values and Secrets end up in them.
    pub fn masked_patch(&self, max_fields: usize) -> Value {
        self.patch(max_fields, |path| match follow(&self.expected, path).unwrap_or(&Value::Null) {
            plain @ (Value::Null | Value::Bool(_) | Value::Number(_)) => plain.clone(),
            _ => MASK.into(),
        })
    }

    /// A merge patch cannot reach into a list, so it holds the whole list.
    fn patch(&self, max_fields: usize, value_at: impl Fn(&[String]) -> Value) -> Value {
        let mut patch = json!({});
        for path in self.paths.iter().take(max_fields) {
            let is_list = |end: &usize| follow(&self.expected, &path[..*end]).is_some_and(Value::is_array);
            let path = &path[..(1..path.len()).find(is_list).unwrap_or(path.len())];
            put(&mut patch, &path.iter().map(String::as_str).collect::<Vec<_>>(), value_at(path));
        }
        patch
    }
}

/// The fields of a manifest that the server has not stored, but for those whose value means the same as none.
pub fn absent_fields(manifest: &Value, stored: &Value) -> Vec<String> {
    let (mut paths, zeros) = (Vec::new(), [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})]);
    differences(manifest, stored, manifest, &mut Vec::new(), &mut paths);
    paths.retain(|path| path.first().is_some_and(|first| first != "status") && follow(stored, path).is_none());
    paths.retain(|path| follow(manifest, path).is_some_and(|value| !zeros.contains(value)));
    paths.iter().map(|path| display(manifest, path)).collect()
}

/// Walks the three in step. Only what the manifest sets is compared, so an added field is found only in a selector.
fn differences(manifest: &Value, live: &Value, expected: &Value, path: &mut Path, found: &mut Vec<Path>) {
    if live == expected || manifest.is_null() {
        return;
    }
    let is_in_selector = path.iter().any(|step| is_selector(step));
    let mut descend = |step: String, manifest: &Value, live: &Value, expected: &Value| {
        path.push(step);
        differences(manifest, live, expected, path, found);
        path.pop();
    };
    match (manifest, live, expected) {
        (Value::Object(set), Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            // An empty mapping can be all that is said, as in `emptyDir: {}`.
            if set.is_empty() && live.is_null() {
                return found.push(path.clone());
            }
            for (key, manifest) in set {
                descend(key.clone(), manifest, &live[key], &expected[key]);
            }
            for (key, added) in live.as_object().into_iter().flatten().filter(|(key, _)| !set.contains_key(*key)) {
                if is_in_selector && expected[key].is_null() {
                    descend(key.clone(), &Value::Bool(true), added, &Value::Null);
                }
            }
        }
        (Value::Array(set), Value::Array(live), Value::Array(expected)) if live.len() == expected.len() => {
            for (index, (live, expected)) in live.iter().zip(expected).enumerate() {
                descend(index.to_string(), counterpart(set, index, expected), live, expected);
            }
        }
        _ => found.push(path.clone()),
    }
}

/// The manifest's entry for an item of a list, in which others' entries may stand between ours.
fn counterpart<'a>(set: &'a [Value], index: usize, item: &'a Value) -> &'a Value {
    let is_namesake = |entry: &&Value| entry.at("name") == item.at("name");
    set.get(index).filter(is_namesake).or_else(|| set.iter().find(is_namesake)).unwrap_or(item)
}

/// Makes `expected` agree with `live` at a JSON pointer.
fn accept(expected: &mut Value, live: &Value, pointer: &str) {
    if let Some(steps) = pointer.strip_prefix('/') {
        let path: Path = steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        copy(expected, live, &path);
    }
}

/// Makes `target` have at `path` what `source` has there, which may be nothing.
fn copy(target: &mut Value, source: &Value, path: &[String]) {
    let Some((step, rest)) = path.split_first() else { return target.clone_from(source) };
    let below = child(source, step);
    match (target, below) {
        (Value::Object(fields), None) if rest.is_empty() => drop(fields.remove(step)),
        (Value::Object(fields), Some(below)) if !fields.contains_key(step) && !below.is_object() => {
            fields.insert(step.clone(), below.clone());
        }
        (Value::Object(fields), Some(below)) => copy(fields.entry(step).or_insert_with(|| json!({})), below, rest),
        (Value::Object(fields), None) => fields.get_mut(step).into_iter().for_each(|it| copy(it, &Value::Null, rest)),
        (Value::Array(items), below) => match (step.parse::<usize>(), below) {
            (Ok(index), None) if rest.is_empty() && index < items.len() => drop(items.remove(index)),
            (Ok(index), Some(below)) if rest.is_empty() && index == items.len() => items.push(below.clone()),
            (Ok(index), Some(below)) => items.get_mut(index).into_iter().for_each(|item| copy(item, below, rest)),
            _ => {}
        },
        _ => {}
    }
}

fn child<'a>(value: &'a Value, step: &str) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    }
}

fn follow<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, step| child(value, step))
}

fn display(object: &Value, path: &[String]) -> String {
    let step = |(depth, step): (usize, &String)| match follow(object, &path[..depth]) {
        Some(Value::Array(_)) => format!("[{step}]"),
        _ if depth == 0 => step.clone(),
        _ => format!(".{step}"),
    };
    path.iter().enumerate().map(step).collect()
}

/// What `diff.comparePatches` lets pass for one object.
#[derive(Debug, Default, Hash, PartialEq)]
pub struct Allowance<'a> {
    pub pointers: BTreeSet<&'a str>,
    pub may_be_missing: bool,
}

impl<'a> Allowance<'a> {
    pub fn under(options: &'a DeploymentOptions, id: &ObjectId) -> Self {
        Self::of(options.diff.as_ref().map_or(&[], |diff| &diff.compare_patches), id)
    }

    /// Fleet runs each operation on both sides, so what any of them does is to hide its path.
    pub fn of(patches: &'a [ComparePatch], id: &ObjectId) -> Self {
        let mut allowance = Self::default();
        for patch in patches.iter().filter(|patch| covers_kind_and_namespace(patch, id)) {
            let is_named = patch.name.is_empty() || patch.name == id.name;
            if is_named {
                allowance.pointers.extend(patch.json_pointers.iter().map(String::as_str));
            }
            for operation in &patch.operations {
                if operation.op == "ignore" {
                    let matches = || regex::Regex::new(&patch.name).is_ok_and(|name| name.is_match(&id.name));
                    allowance.may_be_missing |= is_named || matches();
                } else if is_named {
                    allowance.pointers.insert(&operation.path);
                }
            }
        }
        allowance
    }
}

fn covers_kind_and_namespace(patch: &ComparePatch, id: &ObjectId) -> bool {
    let group = patch.api_version.split_once('/').map_or("", |(group, _)| group);
    (patch.api_version == "*" || matches_glob(group, &id.group))
        && matches_glob(&patch.kind, &id.kind)
        && (patch.namespace.is_empty() || id.namespace.is_empty() || patch.namespace == id.namespace)
}

fn matches_glob(pattern: &str, text: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern == text;
    }
    let pattern = format!("^{}$", regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", "."));
    regex::Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(text))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn yaml(text: &str) -> Value {
        crate::yaml::first_document(text.as_bytes()).unwrap()
    }

    fn id() -> ObjectId {
        ObjectId::new("admissionregistration.k8s.io/v1", "Thing", "shop", "web-1")
    }

    fn compare(manifest: &str, live: &str, expected: &str, ignored: &[&str]) -> Comparison {
        Comparison::new(&id(), &yaml(manifest), yaml(live), yaml(expected), ignored)
    }

    #[rstest]
    #[case::normalised("{cpu: 1000m}", "{cpu: '1'}", "{cpu: '1'}", &[], &[])]
    #[case::changed("{a: {b: 1}}", "{a: {b: 2}}", "{a: {b: 1}}", &[], &["a.b was changed"])]
    #[case::removed("{a: {b: 1}}", "{}", "{a: {b: 1}}", &[], &["a.b was removed"])]
    #[case::zero_value_turned_on("{l: [{ro: false}]}", "{l: [{ro: true}]}", "{l: [{}]}", &[], &["l[0].ro was added"])]
    #[case::added_in_an_atomic_list("{l: [{a: 1}]}", "{l: [{a: 1, b: 2}]}", "{l: [{a: 1}]}", &[], &[])]
    #[case::added_by_a_webhook("{a: 1}", "{a: 1, stamp: 1}", "{a: 1, stamp: 2}", &[], &[])]
    #[case::added_to_a_selector("{selector: {a: x}}", "{selector: {a: x, b: x}}", "{selector: {a: x}}", &[], &["selector.b was added"])]
    #[case::added_to_an_empty_one(
        "{podSelector: {}}", "{podSelector: {matchLabels: {a: x}}}", "{podSelector: {}}", &[], &["podSelector.matchLabels was added"]
    )]
    #[case::a_default_in_a_selector("{selector: {a: x}}", "{selector: {a: y, b: x}}", "{selector: {a: y, b: x}}", &[], &[])]
    #[case::item_added("{l: [a]}", "{l: [a, b]}", "{l: [a]}", &[], &["l was changed"])]
    #[case::behind_a_sidecar(
        "{l: [{name: app, image: a}]}",
        "{l: [{name: side}, {name: app, image: b}]}",
        "{l: [{name: side}, {name: app, image: a}]}",
        &[],
        &["l[1].image was changed"]
    )]
    #[case::status("{status: {a: 1}}", "{status: {a: 2}}", "{status: {a: 1}}", &[], &[])]
    #[case::injected(
        "{webhooks: [{clientConfig: {caBundle: a}}]}",
        "{webhooks: [{clientConfig: {caBundle: b}}]}",
        "{webhooks: [{clientConfig: {caBundle: a}}]}",
        &[],
        &[]
    )]
    #[case::ignored("{m: {a/b: 1, c: 1}}", "{m: {a/b: 2, c: 2}}", "{m: {a/b: 1, c: 1}}", &["/m/a~1b"], &["m.c was changed"])]
    #[case::ignored_and_removed("{m: {a: 1}}", "{}", "{m: {a: 1}}", &["/m/a"], &[])]
    #[case::ignored_item("{l: [a]}", "{l: [a, b]}", "{l: [a]}", &["/l/1"], &[])]
    #[case::dead_pointers("{a: 1}", "{a: 2}", "{a: 1}", &["", "a", "/a/b/9", "/x/-"], &["a was changed"])]
    fn only_fields_that_we_set_can_drift(
        #[case] manifest: &str,
        #[case] live: &str,
        #[case] expected: &str,
        #[case] ignored: &[&str],
        #[case] changes: &[&str],
    ) {
        assert_eq!(compare(manifest, live, expected, ignored).changes().collect::<Vec<_>>(), changes);
    }

    #[test]
    fn a_correction_touches_only_what_drifted_and_a_status_shows_no_text() {
        let wanted = "{count: 1, data: {password: hunter2}, list: [{a: 1, b: 1}], ignored: 1}";
        let live = "{metadata: {resourceVersion: '9'}, count: 2, list: [{a: 2, b: 2, added: 1}], ignored: 2}";
        let comparison = compare(wanted, live, wanted, &["/ignored", "/list/0/b"]);
        let restoring =
            "{metadata: {resourceVersion: '9'}, count: 1, data: {password: hunter2}, list: [{a: 1, b: 2, added: 1}]}";
        assert_eq!(comparison.correction(), yaml(restoring));
        assert_eq!(comparison.masked_patch(10), json!({"count": 1, "data": {"password": MASK}, "list": MASK}));
    }

    #[test]
    fn only_a_value_that_says_something_can_be_absent() {
        let manifest = "{a: {gated: 1, flag: false, list: [], map: {}}, quantity: 1000m}";
        assert_eq!(absent_fields(&yaml(manifest), &yaml("{quantity: '1'}")), ["a.gated"]);
    }

    #[rstest]
    #[case("{kind: Thing, name: web-1, namespace: shop, jsonPointers: [/a]}", &["/a"], false)]
    #[case("{kind: 'Th*', operations: [{op: remove, path: /b}]}", &["/b"], false)]
    #[case("{kind: Thing, name: '^web-[0-9]$', jsonPointers: [/a], operations: [{op: ignore}]}", &[], true)]
    #[case("{kind: Thing, namespace: other, jsonPointers: [/a]}", &[], false)]
    #[case("{kind: Other, jsonPointers: [/a]}", &[], false)]
    fn compare_patches_pick_their_objects(
        #[case] patch: &str,
        #[case] pointers: &[&str],
        #[case] may_be_missing: bool,
    ) {
        let patch = ComparePatch { api_version: "*.k8s.io/v1".into(), ..serde_json::from_value(yaml(patch)).unwrap() };
        let expected = Allowance { pointers: pointers.iter().copied().collect(), may_be_missing };
        assert_eq!(Allowance::of(&[patch], &id()), expected);
    }
}
