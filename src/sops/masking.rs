//! Takes decrypted values out of what is shown. Programs and servers quote a value escaped, encoded or cut short, so a
//! piece of one counts too.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::error_handling::{Failure, MASK};

/// Shorter values, such as a count of replicas, are in every message.
const SHORTEST_VALUE: usize = 4;
/// A value that is shorter than this counts only as a word of its own.
const SHORTEST_PART_OF_A_WORD: usize = 6;
/// So many bytes of a value in a row are masked. For a renderer's message fewer will do, since its YAML parser quotes
/// only a value's first seven bytes.
const PIECE: usize = 16;
const PIECE_FOR_RENDERERS: usize = 6;
/// Of a longer value only consecutive pieces are noted, and not overlapping ones.
const LONG_VALUE: usize = 4096;

/// The values that were decrypted for one revision.
#[derive(Clone, Default, PartialEq)]
pub struct Decrypted(Arc<[String]>);

impl FromIterator<String> for Decrypted {
    fn from_iter<I: IntoIterator<Item = String>>(values: I) -> Self {
        let mut values = Vec::from_iter(values.into_iter().filter(|value| value.trim().len() >= SHORTEST_VALUE));
        values.sort();
        values.dedup();
        Self(values.into())
    }
}

impl fmt::Debug for Decrypted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} decrypted values", self.0.len())
    }
}

impl Decrypted {
    pub fn values(&self) -> &[String] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn and(&self, other: &Self) -> Self {
        self.0.iter().chain(other.values()).cloned().collect()
    }

    pub fn masker(&self) -> Masker {
        Masker::new(self, PIECE)
    }

    /// Masks these values in a failure of rendering. The file's path at the start of the message is kept.
    pub fn out_of(&self, failure: Failure) -> Failure {
        let place = failure.place.path.as_deref().filter(|path| failure.message().starts_with(path));
        let (place, rest) = failure.message().split_at(place.map_or(0, str::len));
        let message = format!("{place}{}", Masker::new(self, PIECE_FOR_RENDERERS).mask(rest));
        failure.reworded(message)
    }
}

/// Masks pieces of decrypted values in a text, whatever their ASCII case.
pub struct Masker {
    /// What is to be masked, in lower case. The index is the length.
    pieces: Vec<HashSet<Box<[u8]>>>,
}

impl Masker {
    fn new(decrypted: &Decrypted, piece: usize) -> Self {
        let mut pieces = vec![HashSet::new(); PIECE + 1];
        for value in decrypted.values() {
            // Short pieces of a whole file would be ordinary words.
            let piece = if value.trim().contains('\n') { PIECE } else { piece };
            for form in forms(value.trim()).map(|form| form.to_ascii_lowercase().into_bytes()) {
                let (length, step) = (form.len().min(piece), if form.len() > LONG_VALUE { piece } else { 1 });
                let Some(known) = pieces.get_mut(length).filter(|_| length >= SHORTEST_VALUE) else { continue };
                let windows = form.windows(length).step_by(step).chain(form.rchunks(length).take(1));
                known.extend(windows.filter(|window| window.trim_ascii().len() > length / 2).map(Box::from));
            }
        }
        Self { pieces }
    }

    pub fn mask(&self, text: &str) -> String {
        let (lower, mut is_hidden) = (text.to_ascii_lowercase().into_bytes(), vec![false; text.len()]);
        let is_in_a_word = |at: Option<usize>| at.and_then(|at| lower.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        for (length, pieces) in self.pieces.iter().enumerate().filter(|(_, pieces)| !pieces.is_empty()) {
            for (start, _) in lower.windows(length).enumerate().filter(|(_, window)| pieces.contains(*window)) {
                let stands_alone = !is_in_a_word(start.checked_sub(1)) && !is_in_a_word(Some(start + length));
                if length >= SHORTEST_PART_OF_A_WORD || stands_alone {
                    is_hidden.iter_mut().skip(start).take(length).for_each(|flag| *flag = true);
                }
            }
        }
        let (mut masked, mut was_hidden) = (String::new(), false);
        for (at, character) in text.char_indices() {
            let is_hidden = is_hidden.get(at) == Some(&true);
            match (is_hidden, was_hidden) {
                (false, _) => masked.push(character),
                (true, false) => masked.push_str(MASK),
                (true, true) => {}
            }
            was_hidden = is_hidden;
        }
        masked
    }
}

/// As it is, escaped, on one line, decoded, and in base64 at each of the three places where it can start.
fn forms(value: &str) -> impl Iterator<Item = String> {
    let quoted = serde_json::to_string(value).unwrap_or_default();
    let escaped = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default().to_owned();
    let as_go_escapes = escaped.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let on_one_line = Vec::from_iter(value.lines().map(str::trim).filter(|line| !line.is_empty())).join(" ");
    let decoded = BASE64_STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let encoded = (0..3).filter_map(move |skipped| {
        let rest = value.as_bytes().get(skipped..)?;
        Some(BASE64_STANDARD.encode(rest.split_at(rest.len() / 3 * 3).0)).filter(|form| form.len() >= 8)
    });
    let whole = [value.to_owned(), escaped, as_go_escapes, on_one_line, BASE64_STANDARD.encode(value)];
    // A chart indents the lines of a file, and prints a long number as a float.
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_PART_OF_A_WORD).map(str::to_owned);
    let float =
        value.parse::<i64>().ok().and_then(|number| Some(format!("{:e}", number as f64).split_once('e')?.0.to_owned()));
    whole.into_iter().chain(lines).chain(float).chain(decoded.map(|text| text.trim().to_owned())).chain(encoded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Reason;

    fn decrypted(value: &str) -> Decrypted {
        Decrypted::from_iter([value.to_owned()])
    }

    #[rstest::rstest]
    #[case::whole("hunter2", "got hunter2!", "got [redacted]!")]
    #[case::in_capitals("hunter2", "got HUNTER2", "got [redacted]")]
    #[case::encoded("hunter2", "got aHVudGVyMg==", "got [redacted]")]
    #[case::encoded_after_a_name("correct-horse", "dTpjb3JyZWN0LWhvcnNl", "dTpj[redacted]")]
    #[case::decoded("aHVudGVyMg==", "got hunter2", "got [redacted]")]
    #[case::escaped("a\"b<c", r#"got "a\"b\u003cc""#, "got \"[redacted]\"")]
    #[case::lines("one\n  two\n", r"one two, one\n  two", "[redacted], [redacted]")]
    #[case::indented("user: me\npw: Xy12\n", "  user: me\n  pw: Xy12", "  [redacted]\n  [redacted]")]
    #[case::as_a_float("48151623", "got 4.8151623e+07", "got [redacted]e+07")]
    #[case::cut_short("a-very-long-password-indeed", "got a-very-long-password [...]", "got [redacted] [...]")]
    #[case::pin("4711", "pin 4711, port 47110", "pin [redacted], port 47110")]
    #[case::count("3", "0 of 3 are ready", "0 of 3 are ready")]
    #[case::beyond_ascii("pässwörd", "é pässwörd é", "é [redacted] é")]
    #[case::a_word_of_a_url("https://me:pw@shop.production.test", "in production", "in production")]
    fn a_value_is_masked_in_any_form(#[case] value: &str, #[case] text: &str, #[case] shown: &str) {
        assert_eq!(decrypted(value).masker().mask(text), shown);
    }

    #[test]
    fn a_renderer_cannot_show_the_start_of_a_value_and_keeps_its_file() {
        let failure =
            Failure::new(Reason::RenderFailed, "cannot read `databas...`").in_file("database/a.yaml", Some(3));
        let shown = decrypted("database-password").out_of(failure);
        assert_eq!(shown.message(), "database/a.yaml:3: cannot read `[redacted]...`");
    }
}
