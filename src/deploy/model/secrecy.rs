//! Keeps decrypted values out of all that a pass or a preview tells. No I/O.

use indexmap::IndexSet;
use serde_json::Value;

use super::change::Change;
use super::object::Fields;
use super::pass_result::PassResult;
use super::record::Record;
use super::record::contents::Contents;
use crate::error_handling::{Failure, MASK};
use crate::render::texts_at;
use crate::sops::{Decrypted, Masker};

/// A longer value is a key or a file, which would double the size of a record.
const ALWAYS_RECORDED_BYTES: usize = 256;

/// What a record notes, so that it is masked after a restart too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Secrecy {
    pub own: Decrypted,
    /// Of the revisions whose objects may still be on the cluster.
    pub former: Decrypted,
}

impl Secrecy {
    /// An agent that cannot decrypt notes nothing, but its record has the values to which `pointers` lead.
    pub fn of(record: &Record, contents: &Contents, pointers: &[String]) -> Self {
        let noted = record.secrecy();
        let own = noted.own.and(&worth_recording(&texts_at(record.values(), pointers).into_iter().collect(), contents));
        Self { own, ..noted }
    }

    pub fn all(&self) -> Decrypted {
        self.own.and(&self.former)
    }
}

/// Leaves out what names an object, since every status lists those, and long values that are only in Secrets, whose
/// data is never shown.
pub fn worth_recording(decrypted: &Decrypted, contents: &Contents) -> Decrypted {
    if decrypted.is_empty() {
        return Decrypted::default();
    }
    let objects = || contents.objects.iter().chain(&contents.hooks).map(|object| &object.value);
    let fields = ["apiVersion", "kind", "metadata.namespace", "metadata.name"];
    let names = Vec::from_iter(objects().flat_map(|object| fields.map(|field| object.text(field)))).join("\n");
    let (short, long): (Vec<_>, Vec<_>) =
        decrypted.values().iter().cloned().partition(|value| value.len() <= ALWAYS_RECORDED_BYTES);
    let masker = Decrypted::from_iter(long.clone()).masker();
    let shows_one = |object: &Value| {
        let shown = if object.text("kind") == "Secret" { object.at("metadata") } else { object }.to_string();
        masker.mask(&shown) != shown
    };
    let long = if !long.is_empty() && objects().any(shows_one) { long } else { Vec::new() };
    short.into_iter().filter(|value| !names.contains(value)).chain(long).collect()
}

pub fn masked(failure: &Failure, masker: &Masker) -> Failure {
    failure.clone().reworded(masker.mask(failure.message()))
}

pub fn mask_result(result: &mut PassResult, decrypted: &Decrypted) {
    if decrypted.is_empty() {
        return;
    }
    // Most passes have nothing to tell.
    let masker = std::cell::LazyCell::new(|| decrypted.masker());
    let mut texts = Vec::from_iter(result.warnings.iter_mut().flatten());
    let mut failures = Vec::from_iter(&mut result.failures);
    for step in result.steps.results_mut() {
        texts.extend(&mut step.waits);
        failures.extend(&mut step.failures);
    }
    if let Some(objects) = &mut result.objects {
        texts.extend(objects.unhealthy.iter_mut().flat_map(|object| &mut object.summary.message));
        texts.extend(objects.modified.iter_mut().flat_map(|it| it.changes.iter_mut().chain([&mut it.patch])));
    }
    texts.extend(result.intent.iter_mut().map(|intent| &mut intent.unknown).filter(|text| !text.is_empty()));
    texts.into_iter().for_each(|text| *text = masker.mask(text));
    failures.into_iter().for_each(|failure| *failure = masked(failure, &masker));
    // A record has the server's warnings masked already.
    result.warnings.iter_mut().for_each(|all| *all = Vec::from_iter(IndexSet::<_>::from_iter(std::mem::take(all))));
}

pub fn mask_change(change: &mut Change, masker: &Masker) {
    mask_sides(Some(&mut change.before), Some(&mut change.after), masker);
}

/// A value that differs still shows as different.
fn mask_sides(before: Option<&mut Value>, after: Option<&mut Value>, masker: &Masker) {
    match (before, after) {
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            after.iter_mut().filter(|(key, _)| !before.contains_key(*key)).for_each(|(_, new)| mask_all(new, masker));
            before.iter_mut().for_each(|(key, old)| mask_sides(Some(old), after.get_mut(key), masker));
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            for index in 0..before.len().max(after.len()) {
                mask_sides(before.get_mut(index), after.get_mut(index), masker);
            }
        }
        (Some(before), Some(after)) => {
            let differed = before != after;
            [&mut *before, &mut *after].into_iter().for_each(|side| mask_all(side, masker));
            if let (true, Value::String(before), Value::String(after)) = (differed && before == after, before, after) {
                *before = before.replace(MASK, &format!("{MASK} (before)"));
                *after = after.replace(MASK, &format!("{MASK} (after)"));
            }
        }
        (before, after) => before.into_iter().chain(after).for_each(|side| mask_all(side, masker)),
    }
}

fn mask_all(value: &mut Value, masker: &Masker) {
    match value {
        Value::String(text) => *text = masker.mask(text),
        Value::Number(number) if masker.mask(&number.to_string()).contains(MASK) => *value = MASK.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_all(item, masker)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask_all(field, masker)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::Object;

    fn decrypted(values: &[&str]) -> Decrypted {
        values.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_change_of_a_decrypted_value_shows_without_the_value() {
        let mut before = json!({"url": "db://old-password", "pins": [4711], "same": "old-password", "size": 1});
        let mut after = json!({"url": "db://new-password", "pins": [4711, 4712], "same": "old-password", "size": 2});
        let masker = decrypted(&["old-password", "new-password", "4711", "4712"]).masker();
        mask_sides(Some(&mut before), Some(&mut after), &masker);
        assert_eq!(before, json!({"url": "db://[redacted] (before)", "pins": [MASK], "same": MASK, "size": 1}));
        assert_eq!(after, json!({"url": "db://[redacted] (after)", "pins": [MASK, MASK], "same": MASK, "size": 2}));
    }

    #[rstest::rstest]
    #[case("Secret", 1)]
    #[case("ConfigMap", 2)]
    fn names_and_what_only_secrets_hold_are_not_recorded(#[case] kind: &str, #[case] count: usize) {
        let long = "0123456789".repeat(30);
        let value = json!({"kind": kind, "metadata": {"name": "postgres-login"}, "data": {"a": "hunter2", "b": long}});
        let contents = Contents { objects: vec![Object { value, source: String::new() }], ..Contents::default() };
        let recorded = worth_recording(&decrypted(&["postgres", "hunter2", &long]), &contents);
        assert_eq!(recorded, decrypted(&["hunter2", &long][..count]));
    }
}
