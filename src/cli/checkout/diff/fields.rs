//! Where two versions of an object differ. All else is left out, so clusters that differ in the rest share a change.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};
use similar::{Algorithm, ChangeTag, DiffOp, DiffTag, TextDiff, capture_diff_slices_deadline};

use crate::yaml;

const CONTEXT_LINES: usize = 2;
/// After this, the difference of one list or text is still right, but may not be the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Field {
    /// Such as `spec.containers[web].image`. Empty for a whole object.
    pub path: String,
    /// Of a text of several lines, only those that differ.
    pub before: Value,
    pub after: Value,
    /// As in a unified diff.
    #[serde(skip)]
    pub lines: Vec<String>,
}

pub(super) fn between(before: &Value, after: &Value) -> Vec<Field> {
    let mut found = Vec::new();
    let [before, after] = [before, after].map(|object| Some(object).filter(|it| !it.is_null()));
    compare("", &Value::clone, before, after, &mut found);
    found
}

/// `shown` puts a value under its key, or into its list.
fn compare(
    path: &str,
    shown: &dyn Fn(&Value) -> Value,
    before: Option<&Value>,
    after: Option<&Value>,
    found: &mut Vec<Field>,
) {
    match (before, after) {
        _ if before == after => {}
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&path, &|value| json!({key: value}), before.get(key), after.get(key), found);
            }
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => compare_lists(path, before, after, found),
        (Some(Value::String(before)), Some(Value::String(after))) if before.contains('\n') || after.contains('\n') => {
            found.push(of_texts(path, before, after));
        }
        _ => {
            let lines = |sign: char, value: Option<&Value>| {
                let text = value.map(|value| yaml::to_string(&shown(value))).unwrap_or_default();
                Vec::from_iter(text.lines().map(|line| format!("{sign}{line}")))
            };
            let lines = [lines('-', before), lines('+', after)].concat();
            let [before, after] = [before, after].map(|value| value.cloned().unwrap_or_default());
            found.push(Field { path: path.into(), before, after, lines });
        }
    }
}

/// Items are matched by name if they have one, and else by what they are.
fn compare_lists(path: &str, before: &[Value], after: &[Value], found: &mut Vec<Field>) {
    let name = |item: &Value| item.get("name").and_then(Value::as_str).map(str::to_owned);
    let identities =
        |items: &[Value]| Vec::from_iter(items.iter().map(|it| name(it).unwrap_or_else(|| it.to_string())));
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    for step in capture_diff_slices_deadline(Algorithm::Myers, &identities(before), &identities(after), deadline) {
        let (old, new) = (step.old_range(), step.new_range());
        let start = if step.tag() == DiffTag::Delete { old.start } else { new.start };
        let (old, new) = (before.get(old).unwrap_or_default(), after.get(new).unwrap_or_default());
        for at in 0..old.len().max(new.len()) {
            let (old, new) = (old.get(at), new.get(at));
            let label = new.or(old).and_then(name).unwrap_or_else(|| (start + at).to_string());
            compare(&format!("{path}[{label}]"), &|item| json!([item]), old, new, found);
        }
    }
}

fn of_texts(path: &str, before: &str, after: &str) -> Field {
    let [before, after] = [before, after].map(|text| Vec::from_iter(text.split('\n')));
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&before, &after);
    let hunk = |steps: &Vec<DiffOp>| {
        let changes = steps.iter().flat_map(|step| diff.iter_changes(step));
        Vec::from_iter(changes.map(|change| format!("{}{}", change.tag(), change.value())))
    };
    let lines = Vec::from_iter(diff.grouped_ops(CONTEXT_LINES).iter().map(hunk)).join(&" ...".to_owned());
    let only = |tag: ChangeTag| {
        let changes = diff.iter_all_changes().filter(|change| change.tag() == tag);
        Value::from(Vec::from_iter(changes.map(|change| change.value())).join("\n"))
    };
    Field { path: path.into(), before: only(ChangeTag::Delete), after: only(ChangeTag::Insert), lines }
}

/// The lines of all, each field under its path.
pub(super) fn unified(fields: &[Field]) -> Vec<String> {
    let heading = |field: &Field| (!field.path.is_empty()).then(|| format!("@@ {} @@", field.path));
    fields.iter().flat_map(|field| heading(field).into_iter().chain(field.lines.iter().cloned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::equal("{a: [1]}", "{a: [1]}", "")]
    #[case::a_value("{a: {b: 1, c: 1}}", "{a: {b: 2, c: 1}}", "@@ a.b @@|-b: 1|+b: 2")]
    #[case::a_key("{a: 1}", "{b: null}", "@@ a @@|-a: 1|@@ b @@|+b: null")]
    #[case::a_new_object("null", "{a: 1}", "+a: 1")]
    #[case::by_name(
        "{l: [{name: x, v: 1}]}",
        "{l: [{name: w}, {name: x, v: 2}]}",
        "@@ l[w] @@|+- name: w|@@ l[x].v @@|-v: 1|+v: 2"
    )]
    #[case::an_item("{l: [a, b, c]}", "{l: [a, c]}", "@@ l[1] @@|-- b")]
    #[case::within_an_item("{l: [{p: 1, q: 1}]}", "{l: [{p: 2, q: 1}]}", "@@ l[0].p @@|-p: 1|+p: 2")]
    #[case::a_line(r#"{t: "1\n2\n3\n4"}"#, r#"{t: "1\n2\n3\n5"}"#, "@@ t @@| 2| 3|-4|+5")]
    #[case::a_final_newline(r#"{t: "1"}"#, r#"{t: "1\n"}"#, "@@ t @@| 1|+")]
    fn only_what_differs_is_shown(#[case] before: &str, #[case] after: &str, #[case] expected: &str) {
        let [before, after] = [before, after].map(|text| yaml::first_document(text.as_bytes()).unwrap());
        assert_eq!(unified(&between(&before, &after)).join("|"), expected);
    }
}
