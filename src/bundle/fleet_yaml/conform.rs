//! Fits a document to a schema by Go's rules: keys in any case, null for absent, unknown keys dropped.

use regex::Regex;
use serde_json::{Map, Value};

use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::yaml::{self, Lines};
use crate::{go_json, names};

/// The fields of a customization in which Fleet takes a number or boolean as text.
const LENIENT_IN_CUSTOMIZATION: [&str; 7] = [
    "name",
    "clusterName",
    "clusterSelector",
    "clusterGroup",
    "clusterGroupSelector",
    "namespaceLabels",
    "namespaceAnnotations",
];

pub(super) struct Conformer<'a> {
    file: &'a str,
    lines: &'a Lines,
    /// The keys, as written, that lead to the present value.
    path: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Conformer<'a> {
    pub fn new(file: &'a str, lines: &'a Lines) -> Self {
        Self { file, lines, path: Vec::new(), warnings: Vec::new() }
    }

    pub fn document(&mut self, document: Value, schema: &Value) -> Result<Value> {
        self.value(document, schema, None)
    }

    /// `earlier` came from a key that differs only in case. Maps merge with it; all else replaces it.
    fn value(&mut self, value: Value, schema: &Value, earlier: Option<Value>) -> Result<Value> {
        let schema = without_null(schema);
        match (type_of(schema), value) {
            ("object", Value::Null) => Ok(Map::new().into()),
            ("string", Value::Null) => Ok("".into()),
            ("object", mut values @ Value::Object(_)) if schema["x-kubernetes-preserve-unknown-fields"] == true => {
                go_json::round_to_float64(&mut values);
                Ok(values)
            }
            ("object", Value::Object(fields)) => self.object(fields, schema, earlier),
            ("array", Value::Array(items)) => {
                let item = |(index, item): (usize, Value)| {
                    self.under(index.to_string(), |this| this.value(item, &schema["items"], None))
                };
                items.into_iter().enumerate().map(item).collect()
            }
            ("string", Value::String(text)) => self.text(text, schema),
            ("string", scalar @ (Value::Bool(_) | Value::Number(_))) => match yaml::as_text(&scalar) {
                Some(text) if is_lenient(&self.path) => Ok(text.into()),
                _ => Err(self.invalid("must be text; put it in quotes")),
            },
            ("boolean", flag @ Value::Bool(_)) => Ok(flag),
            ("integer" | "", Value::Number(whole)) if whole.is_i64() => Ok(whole.into()),
            ("", text @ Value::String(_)) => Ok(text),
            ("object", _) => Err(self.invalid("must be a map of keys and values")),
            ("array", _) => Err(self.invalid("must be a list")),
            ("string", _) => Err(self.invalid("must be text")),
            ("boolean", _) => Err(self.invalid("must be true or false, without quotes")),
            ("integer", _) => Err(self.invalid("must be a whole number, without quotes")),
            _ => Err(self.invalid("must be a whole number or a percentage")),
        }
    }

    fn object(&mut self, fields: Map<String, Value>, schema: &Value, earlier: Option<Value>) -> Result<Value> {
        let mut result = if let Some(Value::Object(earlier)) = earlier { earlier } else { Map::new() };
        let mut fields: Vec<_> = fields.into_iter().collect();
        fields.sort_by(|one, other| one.0.cmp(&other.0));
        for (key, value) in fields {
            self.under(key.clone(), |this| {
                if let Some(entry) = schema.get("additionalProperties") {
                    result.insert(key, this.value(value, entry, None)?);
                } else if let Some((name, field)) = property(schema, &key) {
                    let earlier = result.remove(name);
                    if !value.is_null() && (value != "" || type_of(without_null(field)) != "string") {
                        result.insert(name.clone(), this.value(value, field, earlier)?);
                    }
                } else {
                    let advice = advice(schema, &key).map(|known| format!("; did you mean {known}?"));
                    let warning =
                        this.invalid(&format!("is not a known key, and is ignored{}", advice.unwrap_or_default()));
                    this.warnings.push(warning.to_string());
                }
                Ok(())
            })?;
        }
        Ok(result.into())
    }

    /// Refuses here, with a line, what the API server would refuse later.
    fn text(&self, text: String, schema: &Value) -> Result<Value> {
        if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.iter().any(|choice| *choice == text))
        {
            let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
            return Err(self.invalid(&format!("must be {}", choices.join(" or "))));
        }
        if let Some(limit) = schema["maxLength"].as_u64().filter(|limit| text.len() as u64 > *limit) {
            return Err(self.invalid(&format!("is longer than {limit} characters")));
        }
        match schema["pattern"].as_str() {
            Some(pattern) if Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(&text)) => {
                Err(self.invalid(&format!("must match {pattern}")))
            }
            _ => Ok(text.into()),
        }
    }

    fn under<T>(&mut self, key: String, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.path.push(key);
        let result = work(self);
        self.path.pop();
        result
    }

    fn invalid(&self, problem: &str) -> Failure {
        let part = |key: &String| if key.parse::<usize>().is_ok() { format!("[{key}]") } else { format!(".{key}") };
        let field: String = self.path.iter().map(part).collect();
        let subject = field.strip_prefix('.').unwrap_or(if field.is_empty() { "the file" } else { &field });
        Failure::new(Reason::FleetYamlInvalid, format!("{subject} {problem}"))
            .in_file(self.file, self.lines.of(&self.path))
    }
}

/// Whether a number or boolean is taken as text at this place.
pub(super) fn is_lenient(path: &[String]) -> bool {
    match path {
        [top, ..] if top.eq_ignore_ascii_case("overrideTargets") => true,
        [top, _, field, ..] if top.eq_ignore_ascii_case("targetCustomizations") => {
            LENIENT_IN_CUSTOMIZATION.iter().any(|lenient| lenient.eq_ignore_ascii_case(field))
        }
        _ => false,
    }
}

/// The schema of `T`, given that of `Option<T>`.
pub(super) fn without_null(schema: &Value) -> &Value {
    schema["anyOf"].get(0).unwrap_or(schema)
}

pub(super) fn type_of(schema: &Value) -> &str {
    schema["type"].get(0).unwrap_or(&schema["type"]).as_str().unwrap_or_default()
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    without_null(schema)["properties"].as_object().into_iter().flatten()
}

fn property<'a>(schema: &'a Value, key: &str) -> Option<(&'a String, &'a Value)> {
    properties(schema).find(|(name, _)| name.eq_ignore_ascii_case(key))
}

/// The same key one level down, for a slip in indentation, or else the nearest beside it.
fn advice(schema: &Value, key: &str) -> Option<String> {
    let below = properties(schema).find_map(|(name, field)| Some(format!("{name}.{}", property(field, key)?.0)));
    let names = || properties(schema).map(|(name, _)| name.as_str());
    let longer = || names().filter(|name| key.len() > 3 && key.to_lowercase().ends_with(&name.to_lowercase())).last();
    below.or_else(|| longer().or_else(|| names::nearest(key, names())).map(String::from))
}
