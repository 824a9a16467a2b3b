//! Bytes to text, however the editor saved them.

use std::borrow::Cow;

use super::{Error, MAX_BYTES};

const BOM: char = '\u{feff}';

/// UTF-8, or UTF-16 with a byte order mark. Marks are dropped, also those that joining files leaves at the
/// start of a line.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(1, format!("the text is longer than {} MiB; split it up", MAX_BYTES >> 20)));
    }
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => Cow::Owned(utf16(rest, u16::from_le_bytes)?),
        [0xfe, 0xff, rest @ ..] => Cow::Owned(utf16(rest, u16::from_be_bytes)?),
        _ => Cow::Borrowed(utf8(bytes)?),
    };
    if let Some((before, _)) = text.split_once('\0') {
        return Err(not_text(before.as_bytes(), "has NUL bytes, as UTF-16 without a byte order mark does"));
    }
    if !text.contains(BOM) {
        return Ok(text);
    }
    Ok(text.split_inclusive('\n').map(|line| line.trim_start_matches(BOM)).collect())
}

fn utf8(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|error| not_text(bytes.split_at(error.valid_up_to()).0, "is not valid UTF-8"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| not_text(text.as_bytes(), "is not valid UTF-16"))?);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(not_text(text.as_bytes(), "is not valid UTF-16")) }
}

fn not_text(before: &[u8], fault: &str) -> Error {
    Error::new(line_after(before), format!("the text {fault}; save the file as UTF-8"))
}

pub(super) fn line_after(before: &[u8]) -> usize {
    1 + before.iter().filter(|&&byte| byte == b'\n').count()
}

/// Whether YAML allows the character to stand unescaped.
pub(super) fn is_printable(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='~' | '\u{85}' | '\u{a0}'..='\u{fffd}' | '\u{10000}'..)
}
