//! Helm follows the references in a `values.schema.json`, to our own files too. They are checked first.

use serde_json::Value;

use super::Chart;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::path::base_name;

const SCHEMA_FILE: &str = "values.schema.json";
const REFERENCE_KEYS: [&str; 4] = ["$ref", "$dynamicRef", "$recursiveRef", "$schema"];
/// The drafts that the validator has built in.
const DRAFTS: [&str; 6] =
    ["schema", "draft-04/schema", "draft-06/schema", "draft-07/schema", "draft/2019-09/schema", "draft/2020-12/schema"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validation {
    Run,
    Skip,
}

/// A reference to a file is refused. One that we cannot follow to its end, such as a URL, whose target may in turn
/// name a file, turns validation off: that changes no object.
pub fn check_references(chart: &Chart, warnings: &mut Vec<String>) -> Result<Validation> {
    let mut validation = Validation::Run;
    for (name, bytes) in chart.files().filter(|(name, bytes)| base_name(name) == SCHEMA_FILE && !bytes.is_empty()) {
        let refuse =
            |message: String, line| Failure::new(Reason::RenderFailed, message).in_file(&chart.path(name), line);
        let schema: Value = serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))
            .map_err(|error| refuse("this is not valid JSON; correct it".into(), Some(error.line())))?;
        let ids = strings_under(&schema, &["$id"]);
        let references = strings_under(&schema, &REFERENCE_KEYS);
        let documents = references.into_iter().map(without_fragment).filter(|to| !to.is_empty() && !is_draft(to));
        for document in documents {
            let is_embedded = ids.iter().any(|id| without_fragment(id) == document);
            if !is_embedded && !["http://", "https://", "urn:"].iter().any(|scheme| document.starts_with(scheme)) {
                let fix = "move that schema into this file, or set helm.skipSchemaValidation";
                return Err(refuse(format!("it refers to the file {document:?}, which is not allowed; {fix}"), None));
            }
            if validation == Validation::Run {
                warnings
                    .push(format!("{}: values are not validated, because it refers to {document}", chart.path(name)));
            }
            validation = Validation::Skip;
        }
    }
    Ok(validation)
}

fn without_fragment(reference: &str) -> &str {
    reference.split_once('#').map_or(reference, |(document, _)| document)
}

fn is_draft(url: &str) -> bool {
    let name = url.strip_prefix("http://json-schema.org/").or_else(|| url.strip_prefix("https://json-schema.org/"));
    name.is_some_and(|name| DRAFTS.contains(&name))
}

fn strings_under<'a>(value: &'a Value, keys: &[&str]) -> Vec<&'a str> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| strings_under(item, keys)).collect(),
        Value::Object(fields) => {
            let own = keys.iter().filter_map(|key| fields.get(*key)?.as_str());
            own.chain(fields.values().flat_map(|field| strings_under(field, keys))).collect()
        }
        _ => Vec::new(),
    }
}
