//! YAML and JSON, read as kubectl reads them, and written so that kubectl reads them back the same.

mod compose;
mod repair;
mod scalar;
mod text;
mod write;

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde_json::Value;

pub use self::compose::height;
use self::compose::{Condense, Reading};
pub use self::scalar::as_text;
use self::scalar::{Version, number};
pub use self::text::decode_text;
pub use self::write::to_string;
pub(crate) use self::write::{fits_on_a_line, to_scalar};
use crate::api::Reason;
use crate::error_handling::Failure;

/// The longest text that is read.
pub const MAX_BYTES: usize = 64 << 20;
/// The deepest nesting. It is below serde_json's 128, so what is read here can be read again as JSON.
pub const MAX_DEPTH: usize = 100;
/// The most memory that the values of one text may take.
const MAX_MEMORY: usize = 192 << 20;
/// The most memory that anchors and aliases may add.
const MAX_ALIAS_MEMORY: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub value: Value,
    /// Where its content starts, counting from 1.
    pub line: usize,
}

/// The message never quotes the text, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}

impl Error {
    fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    pub fn in_file(self, reason: Reason, path: &str) -> Failure {
        Failure::new(reason, self.message).in_file(path, Some(self.line))
    }
}

/// The line of each key and list item of a document.
#[derive(Clone, Debug, Default)]
pub struct Lines(HashMap<Vec<String>, usize>);

impl Lines {
    /// `path` holds keys and list indexes. What came through an alias has the line of the alias.
    pub fn of(&self, path: &[String]) -> Option<usize> {
        (1..=path.len()).rev().find_map(|length| self.0.get(path.get(..length)?).copied())
    }
}

/// The documents of a manifest file, YAML 1.1 or JSON, without the empty ones.
pub fn documents(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    all_documents(bytes, Version::V1_1)
}

/// As [`documents`], but in YAML 1.2, as both sides of an overlay patch are read: `yes` is a string, and
/// a date becomes an RFC 3339 time.
pub fn documents_1_2(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    all_documents(bytes, Version::V1_2)
}

/// The first document alone, as Helm and Fleet read settings and values. Null if there is none.
pub fn first_document(bytes: &[u8]) -> Result<Value, Error> {
    let text = decode_text(bytes)?;
    match json_documents(&text).and_then(|documents| documents.into_iter().next()) {
        Some(document) => Ok(document.value),
        None => Ok(compose::read(&text, &Reading::first())?.into_first().0),
    }
}

/// As [`first_document`], with the lines that messages about its keys need.
pub fn first_document_with_lines(bytes: &[u8]) -> Result<(Value, Lines), Error> {
    Ok(compose::read(&decode_text(bytes)?, &Reading { with_lines: true, ..Reading::first() })?.into_first())
}

/// As [`first_document`], but keys beside the path `keys` are null.
pub fn first_document_pruned(bytes: &[u8], keys: &[&str]) -> Result<Value, Error> {
    Ok(compose::read(&decode_text(bytes)?, &Reading { only: keys, ..Reading::first() })?.into_first().0)
}

/// As [`first_document`], but each item of a list under two keys is what `item` makes of it, so that a large index
/// takes little memory.
pub(crate) fn first_document_condensed(bytes: &[u8], item: fn(&Value) -> String) -> Result<Value, Error> {
    let reading = Reading { condense: Some(Condense { depth: 3, item }), ..Reading::first() };
    Ok(compose::read(&decode_text(bytes)?, &reading)?.into_first().0)
}

/// What an unquoted scalar is in YAML 1.2. A date becomes an RFC 3339 time.
pub(crate) fn meaning_1_2(text: &str) -> Value {
    scalar::resolve(text, Version::V1_2).unwrap_or_else(|_| text.into())
}

/// Each string and number.
pub(crate) fn texts_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

fn all_documents(bytes: &[u8], version: Version) -> Result<Vec<Document>, Error> {
    let text = decode_text(bytes)?;
    let mut documents = match json_documents(&text) {
        Some(documents) => documents,
        None => compose::read(&text, &Reading { version, ..Reading::default() })?.documents,
    };
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

/// A run of JSON objects, which need not be valid YAML. Anything else is left to the YAML reader,
/// which also words the errors and enforces the limits.
fn json_documents(text: &str) -> Option<Vec<Document>> {
    if !text.trim_start().starts_with('{') || compose::json_memory(text) > MAX_MEMORY {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text.get(stream.byte_offset()..)?.trim_start().len();
        line += text.get(counted..start)?.matches('\n').count();
        counted = start;
        let Some(value) = stream.next() else { return Some(documents) };
        let mut value = value.ok()?;
        normalize_numbers(&mut value);
        documents.push(Document { value, line });
    }
}

/// Numbers as the YAML reader gives them.
fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(fields) => fields.values_mut().for_each(normalize_numbers),
        Value::Number(float) if !float.is_i64() => *value = float.as_f64().and_then(number).unwrap_or_default(),
        _ => {}
    }
}
