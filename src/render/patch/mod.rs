//! An overlay's patch: a JSON Patch, a strategic merge for built-in kinds, or else a JSON merge patch.

mod strategic;

#[cfg(test)]
mod tests;

use json_patch::{PatchErrorKind, PatchOperation};
use serde_json::Value;

use crate::yaml::{MAX_DEPTH, height};

/// What `copy` operations may add to one document. Each can double it.
const MAX_COPIED_BYTES: usize = 4 << 20;

/// Messages name paths and keys, never values.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a patch is a map to merge, or a list of JSON Patch operations")]
    NotAPatch,
    #[error("operation {0} needs a known op, a path that starts with /, and its value or from")]
    MalformedOperation(usize),
    #[error("operation {number} on {path}: {problem}")]
    Operation { number: usize, path: String, problem: &'static str },
    #[error("each item of {list} needs the key {key:?}, by which the list is merged")]
    NoMergeKey { list: String, key: &'static str },
    #[error("$patch is either replace or delete")]
    UnknownDirective,
    #[error("{0} takes a list")]
    DirectiveNeedsList(String),
}

pub fn apply(document: &mut Value, patch: Value) -> Result<(), Error> {
    match patch {
        Value::Array(operations) => apply_operations(document, operations),
        Value::Object(patch) if strategic::is_built_in(document) => strategic::merge(document, patch),
        Value::Object(_) => {
            json_patch::merge(document, &patch);
            Ok(())
        }
        _ => Err(Error::NotAPatch),
    }
}

fn apply_operations(document: &mut Value, operations: Vec<Value>) -> Result<(), Error> {
    let mut copied = 0;
    for (number, operation) in (1..).zip(operations) {
        let operation = serde_json::from_value(operation).map_err(|_| Error::MalformedOperation(number))?;
        let operation = as_fleet_reads(operation, document);
        let failed = |problem| Error::Operation { number, path: operation.path().to_string(), problem };
        let placed = match &operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Move(moved) => document.pointer(moved.from.as_str()),
            PatchOperation::Copy(copy) => {
                document.pointer(copy.from.as_str()).inspect(|value| copied += value.to_string().len())
            }
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if copied > MAX_COPIED_BYTES || placed.is_some_and(|value| operation.path().count() + height(value) > MAX_DEPTH)
        {
            return Err(failed("the result is too large or too deeply nested"));
        }
        json_patch::patch_unsafe(document, std::slice::from_ref(&operation)).map_err(|error| match error.kind {
            PatchErrorKind::TestFailed => failed("the test does not hold"),
            _ => failed("no such place in the document"),
        })?;
    }
    Ok(())
}

/// Fleet's library lets `replace` add a key that is missing from a map, and counts negative indexes from the end.
fn as_fleet_reads(mut operation: PatchOperation, document: &Value) -> PatchOperation {
    let Some((parent, last)) = operation.path().split_back() else { return operation };
    let is_add = matches!(operation, PatchOperation::Add(_));
    match (document.pointer(parent.as_str()), last.encoded().parse::<isize>()) {
        (Some(Value::Array(items)), Ok(index)) if index < 0 => {
            if let Some(index) = (items.len() + usize::from(is_add)).checked_add_signed(index) {
                let path = parent.with_trailing_token(index);
                match &mut operation {
                    PatchOperation::Add(add) => add.path = path,
                    PatchOperation::Remove(remove) => remove.path = path,
                    PatchOperation::Replace(replace) => replace.path = path,
                    PatchOperation::Move(_) | PatchOperation::Copy(_) | PatchOperation::Test(_) => {}
                }
            }
            operation
        }
        (Some(Value::Object(_)), _) => match operation {
            PatchOperation::Replace(replace) => {
                PatchOperation::Add(json_patch::AddOperation { path: replace.path, value: replace.value })
            }
            other => other,
        },
        _ => operation,
    }
}
