//! The one step that all text passes before it reaches a status, an event or a log.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indexmap::IndexSet;
use parking_lot::RwLock;
use regex::Regex;

pub const MASK: &str = "[redacted]";
pub const MAX_MESSAGE_BYTES: usize = 1024;
/// Anything shorter is too likely to be an ordinary word or number in someone else's message.
const MIN_SECRET_BYTES: usize = 6;
const MAX_SECRET_BYTES: usize = 4096;
const MAX_KNOWN_SECRETS: usize = 4096;

/// Credentials that this process has used, oldest first.
static KNOWN: LazyLock<RwLock<IndexSet<String>>> = LazyLock::new(RwLock::default);

/// Shapes that hold a secret whoever's it is. The first group is kept.
static SHAPES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    [
        (r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)", "$1[redacted]"),
        (r"()(?:AGE-SECRET-KEY-|plimsoll-literal\.)[\w.-]+", "$1[redacted]"),
        (r#"([A-Za-z][A-Za-z0-9+.-]*://)[^/\s"']*@"#, "$1"),
        (
            r"(?i)([?&][\w.-]*(?:key|token|secret|password|passwd|signature|sig|credential|auth)=)[^&\s\x22\\']+",
            "$1[redacted]",
        ),
        (r#"(?i)(authorization"?:\s*"?(?:bearer|basic|token)\s+)[\w.~+/=-]+"#, "$1[redacted]"),
    ]
    .into_iter()
    .filter_map(|(pattern, replacement)| Some((Regex::new(pattern).ok()?, replacement)))
    .collect()
});

/// Masks a credential, plain or in base64, in all text from now on.
pub fn hide(secret: impl AsRef<[u8]>) {
    let Ok(text) = std::str::from_utf8(secret.as_ref()).map(str::trim) else { return };
    if !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&text.len()) {
        return;
    }
    let mut known = KNOWN.write();
    for form in [text.to_owned(), STANDARD.encode(text)] {
        known.shift_remove(&form);
        known.insert(form);
    }
    let surplus = known.len().saturating_sub(MAX_KNOWN_SECRETS);
    known.drain(..surplus);
}

/// Masks the given secrets in `text`, for those that matter to one message only, such as a Secret's data.
pub fn mask<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let mut found: Vec<&str> =
        secrets.into_iter().filter(|secret| !secret.is_empty() && text.contains(secret)).collect();
    // Longest first, so that a secret inside another does not leave the rest of that one showing.
    found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
}

/// Removes known credentials, URL userinfo, keys in query strings, and private keys.
pub fn redact(text: &str) -> String {
    let mut text = text.to_owned();
    for (shape, replacement) in SHAPES.iter() {
        if let Cow::Owned(changed) = shape.replace_all(&text, *replacement) {
            text = changed;
        }
    }
    mask(&text, KNOWN.read().iter().map(String::as_str))
}

/// Redacted, on one line, harmless in a terminal, and capped.
pub fn presentable(text: &str) -> String {
    let is_bidi_override = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let redacted = redact(text);
    let lines: Vec<&str> = redacted.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
    capped(lines.join(" ").replace(|c: char| c.is_control() || is_bidi_override(c), " "), MAX_MESSAGE_BYTES)
}

/// Cuts out the middle: a message begins with its place and ends with its fix.
pub fn capped(text: String, max_bytes: usize) -> String {
    const GAP: &str = " [...] ";
    if text.len() <= max_bytes {
        return text;
    }
    let room = max_bytes.saturating_sub(GAP.len());
    let head = text.floor_char_boundary(room - room / 4);
    let tail = text.ceil_char_boundary(text.len() - room / 4);
    format!("{}{GAP}{}", &text[..head], &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::userinfo("get https://me:p@ss@git.test/a.git failed", "get https://git.test/a.git failed")]
    #[case::token_as_user("\"https://tok@git.test\"", "\"https://git.test\"")]
    #[case::digest_is_no_userinfo("oci://reg.test/app@sha256:ab", "oci://reg.test/app@sha256:ab")]
    #[case::query("git::h/x?ref=v1&sshkey=QUJD&depth=1", "git::h/x?ref=v1&sshkey=[redacted]&depth=1")]
    #[case::signed_url("https://s3.test/c?X-Amz-Signature=ab", "https://s3.test/c?X-Amz-Signature=[redacted]")]
    #[case::header("Authorization: Bearer a.b-c rest", "Authorization: Bearer [redacted] rest")]
    #[case::key("bad -----BEGIN RSA PRIVATE KEY-----\nAA\n-----END RSA PRIVATE KEY----- x", "bad [redacted] x")]
    #[case::cut_off_key("bad -----BEGIN PRIVATE KEY-----\nAA", "bad [redacted]")]
    #[case::lines("one\r\n  two\n", "one two")]
    #[case::escape("a\x1b[2Jb", "a [2Jb")]
    fn text_is_made_presentable(#[case] text: &str, #[case] expected: &str) {
        assert_eq!(presentable(text), expected);
        assert_eq!(presentable(expected), expected);
    }

    #[test]
    fn a_hidden_credential_is_masked_plain_and_in_base64() {
        hide("c0rrect-h0rse\n");
        assert_eq!(redact("sent c0rrect-h0rse as YzBycmVjdC1oMHJzZQ=="), "sent [redacted] as [redacted]");
    }

    #[test]
    fn a_long_message_keeps_its_place_and_its_fix() {
        let text = presentable(&format!("a.yaml:3: {}; correct it", "é".repeat(2000)));
        assert!(text.len() <= MAX_MESSAGE_BYTES);
        assert!(text.starts_with("a.yaml:3: é") && text.ends_with("é; correct it"), "{text}");
    }
}
