//! Where each value stands in a YAML or JSON text, in the order in which the MAC takes them.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, Options, Parser, ScalarKind, StrInput, StructureStyle};
use serde_json::Value;

use super::Edit;
use super::ciphertext::MARK;
use super::metadata::Metadata;
use super::value::{Sealed, Type};
use crate::yaml;

/// The most memory that the values' paths may take.
const MAX_MEMORY: usize = 64 << 20;
const LEAF_SIZE: usize = 128;

#[derive(Default)]
pub struct Layout {
    pub leaves: Vec<Leaf>,
    /// One for each document.
    pub metadata: Vec<Metadata>,
    /// What takes the metadata out.
    pub cuts: Vec<Edit>,
}

pub struct Leaf {
    /// Keys alone: the items of a list share its path.
    pub path: Vec<String>,
    pub span: Range<usize>,
    pub line: usize,
    pub document: usize,
    pub content: Content,
}

pub enum Content {
    Null,
    Text(String),
    /// A number, a boolean, a time or binary data, as the MAC takes it.
    Other(Vec<u8>),
    /// A comment in a list is encrypted to an item. The span is that of the whole item.
    Comment {
        in_its_place: &'static str,
    },
}

impl Leaf {
    pub fn sealed(&self) -> Option<Sealed> {
        if let Content::Text(text) = &self.content { Sealed::parse(text) } else { None }
    }

    /// It begins as ciphertext does, and does not go on so.
    pub fn is_damaged(&self) -> bool {
        matches!(&self.content, Content::Text(text) if text.starts_with(MARK)) && self.sealed().is_none()
    }

    /// Whether there is something to encrypt, and it can be read.
    pub fn is_plain(&self) -> bool {
        match &self.content {
            Content::Text(text) => !text.is_empty() && !text.starts_with(MARK),
            Content::Other(_) => true,
            Content::Null | Content::Comment { .. } => false,
        }
    }
}

impl Layout {
    /// `None` for what `sops` does not write: broken syntax, an alias, or a document that is no map.
    pub fn of(text: &str) -> Option<Self> {
        let mut options = Options::default();
        options.set_emit_comments(false);
        options.block_scalar_indent_at_least_one = true;
        let parser = Parser::new_from_str_with_options(text, options);
        let mut walk = Walk { text, parser, layout: Self::default(), path: Vec::new(), end: 0, memory: 0 };
        loop {
            match walk.next()?.event {
                Event::DocumentStart { .. } => walk.document()?,
                Event::StreamEnd { .. } => return Some(walk.layout),
                _ => {}
            }
        }
    }
}

struct Token<'a> {
    event: Event<'a>,
    span: Range<usize>,
    line: usize,
    /// Where the one before it ended.
    after: usize,
}

struct Walk<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    layout: Layout,
    path: Vec<String>,
    end: usize,
    memory: usize,
}

impl<'a> Walk<'a> {
    fn next(&mut self) -> Option<Token<'a>> {
        let (event, place) = self.parser.next()?.ok()?;
        let span = place.byte_range()?;
        Some(Token { event, after: std::mem::replace(&mut self.end, span.end), span, line: place.start.line() })
    }

    fn document(&mut self) -> Option<()> {
        let is_flow = match self.next()?.event {
            Event::MappingStart { style, .. } => style == StructureStyle::Flow,
            // As after a last `---`.
            Event::Scalar { value, .. } if matches!(&*value, "" | "~") => return Some(()),
            _ => return None,
        };
        self.layout.metadata.push(Metadata::default());
        let (mut key, mut is_first) = (self.next()?, true);
        while !matches!(key.event, Event::MappingEnd { .. }) {
            let is_metadata = key.event.scalar()?.0 == "sops";
            self.entry(&key, 1)?;
            let next = self.next()?;
            if is_metadata {
                let is_last = matches!(next.event, Event::MappingEnd { .. });
                self.layout.cuts.push(match is_flow && is_last && !is_first {
                    true => (key.after..next.after, String::new()),
                    false => self.cut(key.span.start..next.span.start, is_flow)?,
                });
            }
            (key, is_first) = (next, false);
        }
        Some(())
    }

    /// Replaces `span` with as many line ends, so that what follows keeps its line numbers. A `#` goes first, or a
    /// block scalar above might take the blank lines for its own.
    fn cut(&self, span: Range<usize>, is_flow: bool) -> Option<Edit> {
        let lines = self.text.get(span.clone())?.matches('\n').count();
        let is_followed = !is_flow && lines > 0 && !self.text.get(span.end..)?.trim().is_empty();
        Some((span, if is_followed { format!("#{}", "\n".repeat(lines)) } else { String::new() }))
    }

    fn entry(&mut self, key: &Token, depth: usize) -> Option<()> {
        self.path.push(key.event.scalar()?.0.to_owned());
        let value = self.next()?;
        self.node(value, depth)?;
        self.path.pop().map(drop)
    }

    fn node(&mut self, token: Token, depth: usize) -> Option<()> {
        match token.event {
            _ if depth > yaml::MAX_DEPTH => None,
            Event::Scalar { .. } => self.add(content(&token.event)?, token.span, token.line),
            Event::SequenceStart { style, .. } => self.list(style == StructureStyle::Flow, depth),
            Event::MappingStart { .. } => loop {
                match self.next()? {
                    Token { event: Event::MappingEnd { .. }, .. } => return Some(()),
                    key => self.entry(&key, depth + 1)?,
                }
            },
            _ => None,
        }
    }

    fn list(&mut self, is_flow: bool, depth: usize) -> Option<()> {
        let (mut item, mut has_values) = (self.next()?, false);
        while !matches!(item.event, Event::SequenceEnd { .. }) {
            let sealed = item.event.scalar().and_then(|(text, _)| Sealed::parse(text));
            if sealed.is_none_or(|sealed| sealed.kind != Type::Comment) {
                self.node(item, depth + 1)?;
                (item, has_values) = (self.next()?, true);
                continue;
            }
            let next = self.next()?;
            let is_last = matches!(next.event, Event::SequenceEnd { .. });
            let dash = || Some(self.text.get(..item.span.start)?.trim_end().strip_suffix('-')?.len()..item.span.end);
            let (span, in_its_place) = match (is_flow, has_values) {
                (true, true) => (item.after..item.span.end, ""),
                (true, false) => (item.span.start..next.span.start, ""),
                (false, false) if is_last => (dash()?, "  []"),
                (false, _) => (dash()?, "#"),
            };
            self.add(Content::Comment { in_its_place }, span, item.line)?;
            item = next;
        }
        Some(())
    }

    fn add(&mut self, content: Content, span: Range<usize>, line: usize) -> Option<()> {
        self.memory += LEAF_SIZE + self.path.iter().map(|key| size_of::<String>() + key.len()).sum::<usize>();
        let document = self.layout.metadata.len().checked_sub(1).filter(|_| self.memory <= MAX_MEMORY)?;
        match (self.path.split_first()?, content) {
            ((top, rest), content) if top == "sops" => {
                let text = match content {
                    Content::Text(text) => text,
                    Content::Other(bytes) => String::from_utf8(bytes).ok()?,
                    Content::Null | Content::Comment { .. } => String::new(),
                };
                self.layout.metadata.last_mut()?.add(rest.join("."), text);
            }
            (_, content) => self.layout.leaves.push(Leaf { path: self.path.clone(), span, line, document, content }),
        }
        Some(())
    }
}

/// `sops` reads YAML 1.2, and the MAC takes numbers as Go prints them.
fn content(event: &Event) -> Option<Content> {
    let Event::Scalar { value, style, tag, .. } = event else { return None };
    let other = |text: &str| Content::Other(text.into());
    let tag = tag.as_ref().and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    Some(match (tag.as_deref(), value.to_lowercase().as_str()) {
        (Some("binary"), _) => Content::Other(BASE64_STANDARD.decode(value.replace('\n', "")).ok()?),
        (Some("str"), _) => Content::Text(value.to_string()),
        (None, _) if style.kind() != ScalarKind::Plain => Content::Text(value.to_string()),
        (_, ".inf" | "+.inf") => other("+Inf"),
        (_, "-.inf") => other("-Inf"),
        (_, ".nan") => other("NaN"),
        (_, "-0") => other("-0"),
        _ => match yaml::meaning_1_2(value) {
            Value::Null => Content::Null,
            Value::Bool(flag) => other(if flag { "True" } else { "False" }),
            Value::Number(whole) if whole.is_i64() => other(&whole.to_string()),
            Value::Number(float) => other(&as_go_prints(float.as_f64()?)),
            text => Content::Text(text.as_str()?.into()),
        },
    })
}

/// Of two shortest forms that are equally near, Go takes the even one. Rust does only if it is told the length.
fn as_go_prints(float: f64) -> String {
    let shortest = float.to_string();
    let even = shortest.split_once('.').map(|(_, decimals)| format!("{float:.0$}", decimals.len()));
    even.filter(|even| even.parse() == Ok(float)).unwrap_or(shortest)
}
