//! Finds SOPS values in whatever holds them.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT;
use regex::bytes::Regex;
use serde_json::Value;

use super::value::Sealed;

pub const MARK: &str = "ENC[AES256_GCM,";
/// Base64 in base64, as in a Secret that holds a kubeconfig.
const MAX_ENCODINGS: usize = 3;
/// The shortest value has this many bytes in base64.
const SHORTEST_ENCODED: usize = 48;

/// Whole, so that a text which only speaks of such values does not count.
static VALUE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)ENC\[AES256_GCM,data:[\w+/=]*,iv:[\w+/=]+,tag:[\w+/=]+,type:[a-z]+\]").ok());
static IN_A_URL: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)ENC%5BAES256_GCM%2Cdata%3A[\w%]*%2Ctype%3A[a-z]+%5D").ok());
/// Also in UTF-16, which is what a redirection in Windows PowerShell writes.
static START: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)ENC\[AES256_GCM,|E\x00N\x00C\x00\[\x00A").ok());
static ENCODED: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)[A-Za-z0-9+/]{48,}(?:\r?\n[A-Za-z0-9+/]+)*").ok());

/// A quick look, to spare most files the parser.
pub fn may_be_encrypted(bytes: &[u8]) -> bool {
    START.as_ref().is_none_or(|start| start.is_match(bytes))
}

/// The first SOPS value in any string, plain or in base64, with the keys that lead to it.
pub fn find_ciphertext(value: &Value) -> Option<(Vec<&str>, String)> {
    match value {
        Value::String(text) => Some((Vec::new(), in_text(text.as_bytes(), MAX_ENCODINGS)?)),
        Value::Array(items) => items.iter().find_map(find_ciphertext),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            find_ciphertext(value).map(|(path, found)| ([&[key.as_str()], &path[..]].concat(), found))
        }),
        Value::Null | Value::Bool(_) | Value::Number(_) => None,
    }
}

fn in_text(text: &[u8], encodings: usize) -> Option<String> {
    if let Some(found) = VALUE.as_ref()?.find(text).or_else(|| IN_A_URL.as_ref()?.find(text)) {
        return Some(percent_encoding::percent_decode(found.as_bytes()).decode_utf8_lossy().into_owned());
    }
    let encodings = encodings.checked_sub(1).filter(|_| text.len() >= SHORTEST_ENCODED)?;
    ENCODED.as_ref()?.find_iter(text).find_map(|run| {
        let mut run = run.as_bytes().to_vec();
        run.retain(|byte| !byte.is_ascii_whitespace());
        // A word on the next line may have been taken for more of it.
        let whole = STANDARD_NO_PAD_INDIFFERENT.decode(&run);
        let decoded = whole.or_else(|_| STANDARD_NO_PAD_INDIFFERENT.decode(run.split_at(run.len() / 4 * 4).0));
        in_text(&decoded.ok()?, encodings)
    })
}

/// Each value that stands right after a `#`.
pub fn comments(text: &str) -> impl Iterator<Item = (Range<usize>, Sealed)> {
    VALUE.iter().flat_map(|value| value.find_iter(text.as_bytes())).filter_map(|found| {
        let is_comment = text.get(..found.start())?.trim_end_matches(' ').ends_with('#');
        Some((found.range(), Sealed::parse(text.get(found.range()).filter(|_| is_comment)?)?))
    })
}
