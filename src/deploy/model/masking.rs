//! Keeps decrypted values out of all that a pass or a preview tells. No I/O.

use indexmap::IndexSet;
use serde_json::Value;

use super::change::Change;
use super::pass_result::PassResult;
use crate::error_handling::{Failure, MASK};
use crate::sops::{Decrypted, Masker};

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
    // A record holds the server's warnings already masked, so masking the fresh ones can make duplicates.
    if let Some(warnings) = &mut result.warnings {
        *warnings = Vec::from_iter(IndexSet::<_>::from_iter(std::mem::take(warnings)));
    }
}

pub fn mask_change(change: &mut Change, masker: &Masker) {
    [&mut change.before, &mut change.after].into_iter().for_each(|side| mask_keys(side, masker, 0));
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

/// A chart may use a decrypted value as a key. Top-level keys, such as `data`, are left as they are.
fn mask_keys(value: &mut Value, masker: &Masker, depth: usize) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask_keys(item, masker, depth + 1)),
        Value::Object(fields) => {
            for (key, mut inner) in std::mem::take(fields) {
                mask_keys(&mut inner, masker, depth + 1);
                let mut shown = if depth == 0 { key } else { masker.mask(&key) };
                while fields.contains_key(&shown) {
                    shown.push('\'');
                }
                fields.insert(shown, inner);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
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

    #[test]
    fn keys_that_were_values_are_masked_and_stay_apart() {
        let mut object = json!({"data": {"token-one": "a", "token-two": "b"}});
        mask_keys(&mut object, &decrypted(&["token-one", "token-two"]).masker(), 0);
        assert_eq!(object, json!({"data": {"[redacted]": "a", "[redacted]'": "b"}}));
    }
}
