//! Parser events to values: aliases, merge keys and the limits.

use std::borrow::Cow;
use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Options, Parser, ScalarKind, ScanError, StrInput, Tag};
use serde_json::{Map, Value};

use super::repair::repair;
use super::scalar::{self, Version};
use super::text::{is_printable, line_after};
use super::{Document, Error, Lines, MAX_ALIAS_MEMORY, MAX_DEPTH, MAX_MEMORY};

/// About what a value and a mapping take in memory, besides their text.
const VALUE_SIZE: usize = 64;
const MAPPING_SIZE: usize = 640;
/// Each repair costs another pass over the text.
const MAX_REPAIRS: usize = 50;

/// Turns each item of the lists at a depth into a text, as soon as it is read. The top has the depth 1.
#[derive(Clone, Copy)]
pub(super) struct Condense {
    pub depth: usize,
    pub item: fn(&Value) -> String,
}

#[derive(Default)]
pub(super) struct Reading<'a> {
    pub version: Version,
    pub first_only: bool,
    pub with_lines: bool,
    /// Build only what lies under these keys.
    pub only: &'a [&'a str],
    pub condense: Option<Condense>,
}

impl Reading<'_> {
    pub fn first() -> Self {
        Self { first_only: true, ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct Stream {
    pub documents: Vec<Document>,
    lines: Lines,
}

impl Stream {
    pub fn into_first(self) -> (Value, Lines) {
        (self.documents.into_iter().next().map(|document| document.value).unwrap_or_default(), self.lines)
    }
}

enum Stop {
    Syntax(ScanError),
    Refused(Error),
}

fn refuse(line: usize, message: impl Into<String>) -> Stop {
    Stop::Refused(Error::new(line, message))
}

pub(super) fn read(text: &str, reading: &Reading) -> Result<Stream, Error> {
    if let Some((before, _)) = text.split_once(|character| !is_printable(character)) {
        return Err(Error::new(line_after(before.as_bytes()), "YAML allows no control characters; remove it"));
    }
    let (mut text, mut repairs) = (Cow::Borrowed(text), 0);
    loop {
        let error = match Composer::new(&text, reading).stream() {
            Ok(stream) => {
                let as_text = stream.documents.iter().find(|document| document.value.is_string());
                if let Some(error) = as_text.and_then(|it| no_break_space(&text, it.line)) {
                    return Err(error);
                }
                return Ok(stream);
            }
            Err(Stop::Refused(error)) => return Err(error),
            Err(Stop::Syntax(error)) => error,
        };
        repairs += 1;
        match repair(&text, &error).filter(|_| repairs <= MAX_REPAIRS) {
            Some(repaired) => text = Cow::Owned(repaired),
            None => {
                let line = error.marker().line();
                return Err(no_break_space(&text, line).unwrap_or_else(|| Error::new(line, explain(&error))));
            }
        }
    }
}

/// Finds a no-break space after a colon, as in text pasted from a web page. It makes the key part of a string, which
/// causes an error on that line or the next.
fn no_break_space(text: &str, near: usize) -> Option<Error> {
    let mut lines = (1..=near).zip(text.lines()).skip(near.saturating_sub(2));
    let (line, _) = lines.find(|(_, line)| line.contains(":\u{a0}"))?;
    Some(Error::new(line, "invalid YAML: a no-break space follows a colon; type a plain space"))
}

fn explain(error: &ScanError) -> String {
    match error.kind() {
        ErrorKind::UnexpectedCharacter { .. } => {
            "invalid YAML: a value starts with a reserved character; quote it".into()
        }
        ErrorKind::RecursionLimitExceeded => too_deep(),
        _ => format!("invalid YAML: {}; correct the syntax", error.info()),
    }
}

fn too_deep() -> String {
    format!("values are nested more than {MAX_DEPTH} deep; flatten them")
}

/// An upper bound on the memory that a JSON text takes as values.
pub(super) fn json_memory(text: &str) -> usize {
    let size = |byte| match byte {
        b'{' => MAPPING_SIZE,
        b'[' | b',' | b':' => VALUE_SIZE,
        _ => 1,
    };
    text.bytes().map(size).sum()
}

struct Anchored {
    value: Value,
    memory: usize,
    height: usize,
}

struct Composer<'a> {
    parser: Parser<'a, StrInput<'a>>,
    reading: &'a Reading<'a>,
    anchors: HashMap<usize, Anchored>,
    /// The keys and indexes that lead to the present node; filled only if lines are wanted.
    path: Vec<String>,
    lines: Lines,
    depth: usize,
    memory: usize,
    alias_memory: usize,
}

impl<'a> Composer<'a> {
    fn new(text: &'a str, reading: &'a Reading<'a>) -> Self {
        let mut options = Options::default();
        options.set_emit_comments(false);
        options.block_scalar_indent_at_least_one = true;
        // kubectl ends a manifest's last line before it parses; readers of a single document do not.
        options.block_scalar_eof_without_line_feed = reading.first_only;
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            reading,
            anchors: HashMap::new(),
            path: Vec::new(),
            lines: Lines::default(),
            depth: 0,
            memory: 0,
            alias_memory: 0,
        }
    }

    fn stream(mut self) -> Result<Stream, Stop> {
        let mut documents = Vec::new();
        loop {
            match self.next()?.0 {
                Event::DocumentStart { .. } => {
                    let (event, line) = self.next()?;
                    documents.push(Document { value: self.node(event, line, self.reading.only)?, line });
                    self.anchors.clear();
                    if self.reading.first_only {
                        break;
                    }
                }
                Event::StreamEnd { .. } => break,
                _ => {}
            }
        }
        Ok(Stream { documents, lines: self.lines })
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), Stop> {
        let (event, span) =
            self.parser.next().ok_or_else(|| refuse(1, "the text ends early"))?.map_err(Stop::Syntax)?;
        Ok((event, span.start.line()))
    }

    fn node(&mut self, event: Event<'a>, line: usize, only: &[&str]) -> Result<Value, Stop> {
        let (anchor, memory_before) = (event.anchor_id(), self.memory);
        self.spend(VALUE_SIZE, line)?;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.spend(value.len(), line)?;
                self.scalar(&value, style.kind(), tag.as_deref()).map_err(|message| refuse(line, message))?
            }
            Event::SequenceStart { .. } => self.nested(line, Self::sequence)?,
            Event::MappingStart { .. } => self.nested(line, |composer| composer.mapping(line, only))?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, line)?,
            _ => return Err(refuse(line, "invalid YAML: a value is missing")),
        };
        if let Some(id) = anchor {
            let memory = self.memory - memory_before;
            self.spend_on_copy(memory, line)?;
            self.anchors.insert(id, Anchored { height: height(&value), value: value.clone(), memory });
        }
        Ok(value)
    }

    fn scalar(&self, text: &str, kind: ScalarKind, tag: Option<&Tag>) -> Result<Value, &'static str> {
        match tag {
            Some(tag) => {
                let name = tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default();
                scalar::resolve_tagged(text, &name, self.reading.version)
            }
            None if kind == ScalarKind::Plain => scalar::resolve(text, self.reading.version),
            None => Ok(text.into()),
        }
    }

    fn nested(&mut self, line: usize, build: impl FnOnce(&mut Self) -> Result<Value, Stop>) -> Result<Value, Stop> {
        if self.depth == MAX_DEPTH {
            return Err(refuse(line, too_deep()));
        }
        self.depth += 1;
        let value = build(self);
        self.depth -= 1;
        value
    }

    fn sequence(&mut self) -> Result<Value, Stop> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::Array(items)),
                (event, line) => items.push(self.under(&items.len(), line, |this| this.item(event, line))?),
            }
        }
    }

    fn item(&mut self, event: Event<'a>, line: usize) -> Result<Value, Stop> {
        let memory_before = self.memory;
        let value = self.node(event, line, &[])?;
        let Some(condense) = self.reading.condense.filter(|it| it.depth == self.depth) else { return Ok(value) };
        let text = (condense.item)(&value);
        self.memory = memory_before;
        self.spend(VALUE_SIZE + text.len(), line).map(|()| text.into())
    }

    fn mapping(&mut self, line: usize, only: &[&str]) -> Result<Value, Stop> {
        self.spend(MAPPING_SIZE, line)?;
        let mut fields = Map::new();
        loop {
            let (key, key_line) = self.next()?;
            if matches!(key, Event::MappingEnd { .. }) {
                return Ok(Value::Object(fields));
            }
            if key.scalar().is_some_and(|(text, style)| text == "<<" && style.kind() == ScalarKind::Plain) {
                self.merge(&mut fields)?;
                continue;
            }
            let key = self.node(key, key_line, &[])?;
            let key = scalar::as_text(&key).ok_or_else(|| {
                refuse(key_line, "a key is null, a list or a map; quote it, or the value if that starts with `{{`")
            })?;
            let (event, line) = self.next()?;
            if only.first().is_some_and(|wanted| *wanted != key) {
                self.skip(event, line)?;
                fields.insert(key, Value::Null);
                continue;
            }
            let value = self.under(&key, key_line, |this| this.node(event, line, only.get(1..).unwrap_or_default()))?;
            fields.insert(key, value);
        }
    }

    /// Of several merged maps the first wins. In YAML 1.1, as kubectl has it, they also win over earlier keys.
    fn merge(&mut self, fields: &mut Map<String, Value>) -> Result<(), Stop> {
        let (event, line) = self.next()?;
        let mut sources = match self.node(event, line, &[])? {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        let overwrite = self.reading.version == Version::V1_1;
        if overwrite {
            sources.reverse();
        }
        for source in sources {
            let Value::Object(source) = source else { return Err(refuse(line, "`<<` takes a map or a list of maps")) };
            for (key, value) in source {
                if overwrite || !fields.contains_key(&key) {
                    fields.insert(key, value);
                }
            }
        }
        Ok(())
    }

    /// Passes over a node, building only the parts that an alias may want later.
    fn skip(&mut self, mut event: Event<'a>, mut line: usize) -> Result<(), Stop> {
        let mut open = 0_usize;
        loop {
            match event {
                _ if event.anchor_id().is_some() => drop(self.node(event, line, &[])?),
                Event::MappingStart { .. } | Event::SequenceStart { .. } => open += 1,
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => open = open.saturating_sub(1),
                _ => {}
            }
            if open == 0 {
                return Ok(());
            }
            (event, line) = self.next()?;
        }
    }

    fn under(
        &mut self,
        step: &impl ToString,
        line: usize,
        build: impl FnOnce(&mut Self) -> Result<Value, Stop>,
    ) -> Result<Value, Stop> {
        if !self.reading.with_lines {
            return build(self);
        }
        self.path.push(step.to_string());
        self.spend(self.path.iter().map(|step| VALUE_SIZE + step.len()).sum(), line)?;
        self.lines.0.insert(self.path.clone(), line);
        let value = build(self);
        self.path.pop();
        value
    }

    fn alias(&mut self, id: usize, line: usize) -> Result<Value, Stop> {
        let anchored = self.anchors.get(&id).ok_or_else(|| refuse(line, "an alias is inside its own anchor"))?;
        if self.depth + anchored.height > MAX_DEPTH {
            return Err(refuse(line, too_deep()));
        }
        let (value, memory) = (anchored.value.clone(), anchored.memory);
        self.spend_on_copy(memory, line)?;
        self.spend(memory, line)?;
        Ok(value)
    }

    fn spend(&mut self, memory: usize, line: usize) -> Result<(), Stop> {
        self.memory += memory;
        if self.memory > MAX_MEMORY {
            return Err(refuse(line, format!("the values take more than {} MiB; split them up", MAX_MEMORY >> 20)));
        }
        Ok(())
    }

    fn spend_on_copy(&mut self, memory: usize, line: usize) -> Result<(), Stop> {
        self.alias_memory += memory;
        if self.alias_memory > MAX_ALIAS_MEMORY {
            return Err(refuse(line, format!("aliases expand to more than {} MiB; use fewer", MAX_ALIAS_MEMORY >> 20)));
        }
        Ok(())
    }
}

/// How deeply lists and maps nest in `value`. A scalar has the height 0.
pub fn height(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(height).max().unwrap_or(0),
        _ => 0,
    }
}
