//! Masks both versions of an object so that a hidden value shows as changed exactly where it is. No I/O.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::error_handling::MASK;

/// Gets a value's path and text, and gives the text with `MASK` for each part that is hidden.
pub(super) type Hide<'a> = &'a dyn Fn(&str, &str) -> String;

pub(super) fn apply(before: &mut Value, after: &mut Value, hide: Hide) {
    let [old, new] = [&mut *before, &mut *after].map(|object| {
        let mut hidden = HashMap::<String, Vec<String>>::new();
        visit(object, "", &mut |path, text| {
            let masked = hide(path, text);
            hidden.entry(path.into()).or_default().extend(hidden_parts(text, &masked).into_iter().map(Into::into));
            None
        });
        hidden
    });
    for (object, own, other, side) in [(before, &old, &new, "before"), (after, &new, &old, "after")] {
        visit(object, "", &mut |path, text| {
            let masked = Some(hide(path, text)).filter(|masked| masked != text)?;
            let Some((own, other)) = own.get(path).zip(other.get(path)) else { return Some(masked) };
            let is_reordered = own != other && BTreeSet::from_iter(own) == BTreeSet::from_iter(other);
            let marks = hidden_parts(text, &masked).into_iter().map(|part| {
                let has_changed = is_reordered || !other.iter().any(|it| it == part);
                if has_changed { format!("{MASK} ({side})") } else { MASK.into() }
            });
            Some(
                masked.split(MASK).zip(marks.chain([String::new()])).flat_map(|(it, mark)| [it.into(), mark]).collect(),
            )
        });
    }
}

/// Offers each text and number for replacement. A path has no positions, since an item may be put in before another.
fn visit(value: &mut Value, path: &str, replace: &mut dyn FnMut(&str, &str) -> Option<String>) {
    let replacement = match value {
        Value::Object(fields) => {
            return fields.iter_mut().for_each(|(key, field)| visit(field, &format!("{path}/{key}"), replace));
        }
        Value::Array(items) => {
            return items.iter_mut().for_each(|item| {
                let path = format!("{path}/{}", item.get("name").and_then(Value::as_str).unwrap_or_default());
                visit(item, &path, replace);
            });
        }
        Value::String(text) => replace(path, text),
        Value::Number(number) => replace(path, &number.to_string()),
        Value::Null | Value::Bool(_) => None,
    };
    if let Some(text) = replacement {
        *value = text.into();
    }
}

/// What each `MASK` in `masked` stands for in `text`.
fn hidden_parts<'a>(text: &'a str, masked: &str) -> Vec<&'a str> {
    let mut shown = masked.split(MASK).peekable();
    let mut rest = shown.next().and_then(|start| text.strip_prefix(start)).unwrap_or(text);
    let mut parts = Vec::new();
    while let Some(next) = shown.next() {
        let split = if shown.peek().is_some() { rest.split_once(next) } else { rest.rsplit_once(next) };
        let (part, after) = split.unwrap_or((rest, ""));
        parts.push(part);
        rest = after;
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::super::fields::{between, unified};
    use super::*;
    use crate::sops::Decrypted;
    use crate::yaml;

    #[rstest::rstest]
    #[case::a_value("{a: pw-one}", "{a: pw-two}", r#"-a: "* (before)"|+a: "* (after)""#)]
    #[case::a_number("{a: 4711}", "{a: 4712}", r#"-a: "* (before)"|+a: "* (after)""#)]
    #[case::a_new_one("{a: pw-one}", "{a: pw-one, b: pw-two}", r#"+b: "*""#)]
    #[case::beside_a_change(r#"{t: "p=pw-one\n1"}"#, r#"{t: "p=pw-two\n2"}"#, "-p=* (before)|-1|+p=* (after)|+2")]
    #[case::or_not(r#"{t: "p=pw-one\n1"}"#, r#"{t: "p=pw-one\n2"}"#, "-1|+2")]
    #[case::one_of_two(r#"{t: "4711\npw-one"}"#, r#"{t: "4711\npw-two"}"#, "-* (before)|+* (after)")]
    #[case::swapped("{a: x 4711 4712}", "{a: x 4712 4711}", "-a: x * (before) * (before)|+a: x * (after) * (after)")]
    #[case::after_a_new_item(
        "{l: [{name: p, v: pw-one}, {name: q, v: pw-two}]}",
        "{l: [{name: a}, {name: p, v: pw-one}, {name: q, v: pw-two}]}",
        "+- name: a"
    )]
    fn a_hidden_value_differs_only_if_it_changes(#[case] before: &str, #[case] after: &str, #[case] expected: &str) {
        let [mut before, mut after] = [before, after].map(|text| yaml::first_document(text.as_bytes()).unwrap());
        let masker = Decrypted::from_iter(["pw-one", "pw-two", "4711", "4712"].map(String::from)).masker();
        apply(&mut before, &mut after, &|_, text| masker.mask(text));
        let mut lines = unified(&between(&before, &after));
        lines.retain(|line| line.starts_with(['+', '-']));
        assert_eq!(lines.join("|").replace(MASK, "*"), expected);
    }
}
