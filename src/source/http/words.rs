//! What a server said, made fit for a message: short, without secrets, and the same each time. No I/O.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::Value;

use crate::error_handling::{MASK, mask, redact};

/// How much of an answer is read for its words, and for how long.
pub(crate) const MAX_READ_BYTES: usize = 64 << 10;
pub(super) const READING_TIME: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 400;
/// A secret as short as this is a part of many words, so it is masked only where it stands alone.
const WORD_PART_BYTES: usize = 3;

/// What differs from one answer to the next, and would rewrite a status at each pass. The groups are kept.
static VOLATILE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let patterns = [
        r#"(https?://[^ ?]*\?)[^ '"]*"#,
        r"\b((?:request|correlation|trace|ray|activity|incident)[ _-]?id[ :=#]{1,3})[a-z0-9:/+=_-]+",
        r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
        r"\b(?:[0-9]{4}-[0-9]{2}-[0-9]{2}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?(?:Z|[+-][0-9:]{4,5})?",
        r"\b((?:in|after|for|usage of):? )[0-9.]+ ?(?:[mµn]?s|seconds?|minutes?|[kmgt]i?b)\b",
    ];
    Regex::new(&format!("(?i){}", patterns.join("|"))).ok()
});

/// Empty if it says nothing that can be read. Of a web page, only the title is taken.
pub(crate) fn of_body(body: &[u8], secrets: &[String]) -> String {
    let text = String::from_utf8_lossy(body);
    let text = text.trim_start_matches('\u{feff}').trim();
    let said = match serde_json::from_str(text) {
        Ok(json @ Value::Object(_)) => in_json(&json),
        _ if text.starts_with('<') => ["title", "message", "h1"].iter().find_map(|tag| element(text, tag)),
        _ if text.contains('\0') => None,
        // Some git servers answer in packets even so.
        _ => Some(text.get(4..).and_then(|rest| rest.strip_prefix("ERR ")).unwrap_or(text).to_owned()),
    };
    tidy(&said.unwrap_or_default(), secrets)
}

pub(crate) fn is_web_page(body: &[u8]) -> bool {
    let start = String::from_utf8_lossy(body.get(..256).unwrap_or(body));
    let start = start.trim_start_matches('\u{feff}').trim_start();
    start.strip_prefix('<').is_some_and(|tag| tag.starts_with(|c: char| c.is_ascii_alphabetic() || "!?".contains(c)))
}

pub(crate) fn is_text(body: &[u8]) -> bool {
    str::from_utf8(body).is_ok_and(|text| !text.contains('\0'))
}

pub(crate) fn tidy(said: &str, secrets: &[String]) -> String {
    let (short, long): (Vec<_>, Vec<_>) =
        secrets.iter().map(String::as_str).partition(|it| it.len() <= WORD_PART_BYTES);
    let said = redact(&mask(said, long));
    let is_ornament = |word: &&str| *word == "remote:" || word.starts_with("====");
    let is_secret = |word: &str| word.split(|c: char| !c.is_alphanumeric()).chain([word]).any(|it| short.contains(&it));
    let words = said.split_whitespace().filter(|word| !is_ornament(word));
    let line = words.map(|word| if is_secret(word) { MASK } else { word }).collect::<Vec<_>>().join(" ");
    let mut line = VOLATILE.as_ref().map_or(line.clone(), |it| it.replace_all(&line, "$1$2$3...").into_owned());
    if line.len() > MAX_BYTES {
        line.truncate(line.floor_char_boundary(MAX_BYTES));
        line += "...";
    }
    line
}

/// To follow "answered 403".
pub(crate) fn quoted(words: &str) -> String {
    if words.is_empty() { String::new() } else { format!(": \"{words}\"") }
}

/// Whether `words` holds one of `phrases`. Whole words only, so that a repository named `quota-operator` says
/// nothing of a quota.
pub(crate) fn say(words: &str, phrases: &[&str]) -> bool {
    let bare = words.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let text = format!(" {} ", bare.collect::<Vec<_>>().join(" ").to_lowercase());
    phrases.iter().any(|phrase| text.contains(&format!(" {phrase} ")))
}

/// A registry's `errors`, or the `message` or `error` of most other services.
fn in_json(json: &Value) -> Option<String> {
    let one = |error: &Value| {
        let fields = ["code", "error", "message", "error_description", "detail", "details"];
        let parts = fields.iter().filter_map(|field| error[field].as_str()).chain(error.as_str());
        Some(parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")).filter(|text| !text.is_empty())
    };
    let listed = json["errors"].as_array().into_iter().flatten().filter_map(one);
    Some(listed.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty()).or(one(json)).or(one(&json["error"]))
}

fn element(markup: &str, tag: &str) -> Option<String> {
    let start = markup.to_ascii_lowercase().find(&format!("<{tag}"))?;
    let (text, _) = markup.get(start..)?.split_once('>')?.1.split_once('<')?;
    Some(text.to_owned()).filter(|text| !text.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::plain("Repository\r\nnot found.\n", "Repository not found.")]
    #[case::packet("0017ERR access denied\n", "access denied")]
    #[case::registry(
        r#"{"errors":[{"code":"DENIED","message":"no room","detail":[1]},{"message":"again"}]}"#,
        "DENIED: no room; again"
    )]
    #[case::github(r#"{"message":"Not Found","documentation_url":"https://d.test"}"#, "Not Found")]
    #[case::nested(r#"{"error":{"message":"expired"}}"#, "expired")]
    #[case::other_json(r#"{"private":"data"}"#, "")]
    #[case::page("<!DOCTYPE html><TITLE lang=en>\n Sign In </TITLE><p>private", "Sign In")]
    #[case::s3("<?xml?><Error><Message>Access Denied</Message><RequestId>1</RequestId>", "Access Denied")]
    #[case::binary("\u{1f}\0\0", "")]
    #[case::echo("bad login me:abc, see abcess", "bad login [redacted] see abcess")]
    #[case::retry_after("retry-after: 828.621µs, allowed: 44000/minute", "retry-after: ..., allowed: 44000/minute")]
    #[case::usage("current usage of 9.5 MiB will exceed 10.0 MiB", "current usage of ... will exceed 10.0 MiB")]
    #[case::link("visit https://g.test/sso?authorization_request=A1 now", "visit https://g.test/sso?... now")]
    #[case::request_id(
        "quote the request ID C0DE:1F and 2026-01-05 10:00:00 UTC",
        "quote the request ID ... and ... UTC"
    )]
    #[case::uuid("upload 0a1b2c3d-0000-4000-8000-0123456789ab is gone", "upload ... is gone")]
    #[case::wait("try again in 17 seconds", "try again in ...")]
    fn only_what_is_said_is_taken(#[case] body: &str, #[case] expected: &str) {
        assert_eq!(of_body(body.as_bytes(), &["abc".into()]), expected);
    }

    #[test]
    fn a_secret_is_masked_before_the_words_are_cut() {
        let words = of_body(format!("{} long-secret é", "a".repeat(MAX_BYTES - 5)).as_bytes(), &["long-secret".into()]);
        assert!(words.ends_with("a [red...") && words.len() == MAX_BYTES + 3, "{words}");
    }
}
