//! Values as the YAML text that Fleet templates.
//!
//! The layout shows in the result: a template's output is retyped only in an unquoted scalar, a line may be folded
//! in the middle of an action, and `nindent` counts on the indentation. So this follows go-yaml, where
//! `yaml::to_string` is free to quote more and never folds.

use std::fmt::Write;

use serde_json::{Map, Value};

use crate::yaml;

/// A line is folded at the first space past this column.
const WIDTH: usize = 80;
const LONGEST_SIMPLE_KEY: usize = 128;

#[derive(Default)]
pub struct Dump {
    pub text: String,
    column: usize,
    /// Counting from 0.
    line: usize,
    /// The keys and indexes that lead to the present node, such as `.a[0].b`.
    path: String,
    /// The path of each node with a template in it, by the line where it starts.
    templates: Vec<(usize, String)>,
}

pub fn dump(values: &Map<String, Value>) -> Dump {
    let mut dump = Dump::default();
    dump.mapping(values, 0);
    dump.new_line(0);
    dump
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Literal,
}

impl Dump {
    /// The path of the last template that starts at or before `line`, which counts from 1.
    pub fn path_at(&self, line: usize) -> &str {
        self.templates.iter().rfind(|(start, _)| *start < line).map_or("", |(_, path)| path)
    }

    fn put(&mut self, text: &str) {
        self.text.push_str(text);
        self.line += text.matches('\n').count();
        self.column = match text.rsplit_once('\n') {
            Some((_, last)) => last.chars().count(),
            None => self.column + text.chars().count(),
        };
    }

    fn new_line(&mut self, indent: usize) {
        // A literal scalar may have ended the line already.
        if self.column > 0 {
            self.put("\n");
        }
        self.put(&" ".repeat(indent));
    }

    /// Starts where the cursor is, and goes on at `indent`.
    fn node(&mut self, value: &Value, indent: usize) {
        match value {
            Value::Object(fields) if !fields.is_empty() => self.mapping(fields, indent),
            Value::Array(items) if !items.is_empty() => self.sequence(items, indent),
            Value::String(text) => self.scalar(text, style(text), indent, true),
            other => self.put(&other.to_string()),
        }
    }

    fn sequence(&mut self, items: &[Value], indent: usize) {
        let parent = self.path.len();
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.new_line(indent);
            }
            self.path.push_str(&format!("[{index}]"));
            self.put("- ");
            self.node(item, indent + 2);
            self.path.truncate(parent);
        }
    }

    fn mapping(&mut self, fields: &Map<String, Value>, indent: usize) {
        let parent = self.path.len();
        let mut fields: Vec<_> = fields.iter().collect();
        fields.sort_by_cached_key(|(key, _)| natural_order(key));
        for (index, (key, value)) in fields.into_iter().enumerate() {
            if index > 0 {
                self.new_line(indent);
            }
            self.path.extend([".", key]);
            self.field(key, value, indent);
            self.path.truncate(parent);
        }
    }

    fn field(&mut self, key: &str, value: &Value, indent: usize) {
        if key.len() > LONGEST_SIMPLE_KEY || key.contains('\n') {
            self.put("? ");
            self.scalar(key, style(key), indent + 2, true);
            self.new_line(indent);
            self.put(": ");
            return self.node(value, indent + 2);
        }
        self.scalar(key, style(key), indent + 2, false);
        self.put(":");
        match value {
            Value::Array(items) if !items.is_empty() => {
                self.new_line(indent);
                return self.sequence(items, indent);
            }
            Value::Object(fields) if !fields.is_empty() => self.new_line(indent + 2),
            _ => self.put(" "),
        }
        self.node(value, indent + 2);
    }

    fn scalar(&mut self, text: &str, style: Style, indent: usize, may_fold: bool) {
        if text.contains(super::OPEN) {
            self.templates.push((self.line, self.path.clone()));
        }
        let (quote, body) = match style {
            Style::Literal => return self.literal(text, indent),
            Style::Plain => ("", text.to_owned()),
            Style::SingleQuoted => ("'", text.replace('\'', "''")),
            Style::DoubleQuoted => ("\"", escaped(text)),
        };
        self.put(quote);
        let mut words = body.split(' ').peekable();
        let mut before = words.next().unwrap_or_default();
        self.put(before);
        while let Some(word) = words.next() {
            // An empty word means another space, or the end.
            let may_break = !word.is_empty() || style == Style::DoubleQuoted && words.peek().is_some();
            if may_fold && may_break && self.column > WIDTH && !before.is_empty() {
                self.new_line(indent);
                self.put(if word.is_empty() { "\\" } else { word });
            } else {
                self.put(" ");
                self.put(word);
            }
            before = word;
        }
        self.put(quote);
    }

    fn literal(&mut self, text: &str, indent: usize) {
        let indentation = if text.starts_with([' ', '\n']) { "2" } else { "" };
        let chomping = match text.strip_suffix('\n') {
            None => "-",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
            Some(_) => "",
        };
        self.put(&format!("|{indentation}{chomping}\n"));
        for line in text.split_inclusive('\n') {
            self.put(&" ".repeat(if line == "\n" { 0 } else { indent }));
            self.put(line);
        }
    }
}

fn style(text: &str) -> Style {
    if text.contains(needs_escape) {
        Style::DoubleQuoted
    } else if text.contains('\n') {
        if text.ends_with(' ') || text.contains(" \n") { Style::DoubleQuoted } else { Style::Literal }
    } else if has_indicator(text) {
        Style::SingleQuoted
    } else if reads_as_another_type(text) {
        Style::DoubleQuoted
    } else {
        Style::Plain
    }
}

fn has_indicator(text: &str) -> bool {
    text.starts_with(|first| "#,[]{}&*!|>'\"%@` ".contains(first))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
}

fn reads_as_another_type(text: &str) -> bool {
    let might = text.len() <= "false".len() || !text.starts_with(char::is_alphabetic) && !text.contains(super::OPEN);
    text == "<<" || might && !yaml::first_document(text.as_bytes()).is_ok_and(|value| value.is_string())
}

/// go-yaml prints neither tabs nor anything beyond the basic plane.
fn needs_escape(character: char) -> bool {
    !matches!(character, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn escaped(text: &str) -> String {
    text.chars().fold(String::new(), |mut out, character| {
        let _infallible = match (character, u32::from(character)) {
            ('"' | '\\', _) => write!(out, "\\{character}"),
            ('\n' | '\t' | '\r', _) => write!(out, "{}", character.escape_default()),
            _ if !needs_escape(character) => write!(out, "{character}"),
            (_, code @ ..=0xff) => write!(out, "\\x{code:02X}"),
            (_, code @ ..=0xffff) => write!(out, "\\u{code:04X}"),
            (_, code) => write!(out, "\\U{code:08X}"),
        };
        out
    })
}

/// go-yaml's order of keys: punctuation, then numbers by their value, then letters.
fn natural_order(key: &str) -> Vec<(bool, u64, char)> {
    let mut order: Vec<(bool, u64, char)> = Vec::new();
    for character in key.chars() {
        match (character.to_digit(10), order.last_mut()) {
            (Some(digit), Some((_, number, '0'))) => *number = number.saturating_mul(10).saturating_add(digit.into()),
            (Some(digit), _) => order.push((false, digit.into(), '0')),
            (None, _) => order.push((character.is_alphabetic(), 0, character)),
        }
    }
    order
}
