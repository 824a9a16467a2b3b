//! Values to YAML, laid out as kubectl prints it.

use serde_json::Value;

use super::scalar::{Version, resolve};
use super::text::is_printable;

/// YAML limits a key that is not marked with `?` to 1,024 characters.
const MAX_SIMPLE_KEY: usize = 1000;

/// One document, ending in a newline, that means the same in YAML 1.1 and 1.2.
pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write_node(&mut out, value, 0);
    out
}

/// A string on one line, that means the same wherever a value can stand. Single quotes leave a template in it intact.
pub(crate) fn to_scalar(text: &str) -> String {
    match inline(text) {
        plain if plain == text && !text.contains([',', '[', ']', '{', '}']) => plain,
        _ if fits_on_a_line(text) => format!("'{}'", text.replace('\'', "''")),
        quoted => quoted,
    }
}

pub(crate) fn fits_on_a_line(text: &str) -> bool {
    !text.contains(|character| needs_escape(character) || character == '\n')
}

/// The cursor is where the node starts; `indent` is the column of its further lines.
fn write_node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, value)) in fields.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                write_key(out, key, indent);
                write_field(out, value, indent);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_node(out, item, indent + 2);
            }
        }
        Value::String(text) if suits_block(text) => write_block(out, text, indent.max(2)),
        Value::String(text) => out.extend([&inline(text), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn write_key(out: &mut String, key: &str, indent: usize) {
    let key = inline(key);
    if key.len() > MAX_SIMPLE_KEY {
        out.extend(["? ", &key, "\n"]);
        pad(out, indent);
    } else {
        out.push_str(&key);
    }
    out.push(':');
}

fn write_field(out: &mut String, value: &Value, indent: usize) {
    let own_lines = match value {
        Value::Object(fields) if !fields.is_empty() => Some(indent + 2),
        Value::Array(items) if !items.is_empty() => Some(indent),
        _ => None,
    };
    out.push(if own_lines.is_some() { '\n' } else { ' ' });
    pad(out, own_lines.unwrap_or(0));
    write_node(out, value, own_lines.unwrap_or(indent + 2));
}

fn pad(out: &mut String, columns: usize) {
    out.extend(std::iter::repeat_n(' ', columns));
}

/// Characters that some reader drops or takes for a line break.
fn needs_escape(character: char) -> bool {
    !is_printable(character) || matches!(character, '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' | '\u{feff}')
}

/// Leaves out what would need an indentation or keep indicator, or ends in a line of blanks.
fn suits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.strip_suffix('\n').unwrap_or(text).ends_with(char::is_whitespace)
        && !text.contains(needs_escape)
}

fn write_block(out: &mut String, text: &str, indent: usize) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.extend([line, "\n"]);
    }
}

fn inline(text: &str) -> String {
    if suits_plain(text) {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            '\t' => quoted.push_str("\\t"),
            _ if needs_escape(character) => quoted.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

fn suits_plain(text: &str) -> bool {
    // Some readers take `1:30` for a number and `2024-01-02` for a date.
    let time_like = text.starts_with(|first: char| first.is_ascii_digit()) && text.contains([':', '-']);
    text.starts_with(|first: char| first.is_alphanumeric() || "/_$".contains(first))
        && !time_like
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(|character| needs_escape(character) || matches!(character, '\n' | '\t'))
        && resolve(text, Version::V1_1).is_ok_and(|meaning| meaning.is_string())
}
