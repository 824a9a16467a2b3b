//! YAML documents to objects, and what is done to every object whichever renderer made it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Rendered;
use crate::api::{DeploymentOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::yaml::{self, Document};

/// Helm marks each document that it hands to a post-renderer with the template that it came from.
const TEMPLATE_ANNOTATION: &str = "postrenderer.helm.sh/postrender-filename";
const HOOK_ANNOTATION: &str = "helm.sh/hook";
const DEPLOYMENT_HOOKS: [&str; 8] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-delete",
    "post-delete",
    "pre-rollback",
    "post-rollback",
];
const TEST_HOOKS: [&str; 2] = ["test", "test-success"];

#[derive(Clone, PartialEq)]
pub struct Object {
    /// A map with `apiVersion`, `kind` and a map as `metadata`.
    pub value: Value,
    /// The file that it came from, with the line if that is known.
    pub source: String,
}

impl Object {
    /// The text at a JSON pointer, or `""`.
    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.value.pointer("/metadata/annotations")?.get(name)?.as_str()
    }

    fn metadata(&mut self) -> Option<&mut Map<String, Value>> {
        self.value.get_mut("metadata")?.as_object_mut()
    }

    fn annotations(&mut self) -> Option<&mut Map<String, Value>> {
        self.metadata()?.entry("annotations").or_insert_with(|| Map::new().into()).as_object_mut()
    }
}

/// Leaves out the content, which may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} from {}", self.text("/kind"), self.text("/metadata/name"), self.source)
    }
}

/// A document that may be an object with a slip in it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Skipped {
    pub(crate) file: String,
    pub(crate) name: Option<String>,
}

impl Skipped {
    /// `None` if it has nothing of an object.
    fn of(document: &Value, file: &str) -> Option<Self> {
        let name = document.pointer("/metadata/name").and_then(Value::as_str).map(str::to_owned);
        let has_type = ["kind", "apiVersion"].iter().any(|field| document.get(field).is_some());
        (has_type || name.is_some()).then(|| Self { file: file.to_owned(), name })
    }
}

/// The file of an [`Object::source`].
pub fn file_of(source: &str) -> &str {
    source.rsplit_once(':').filter(|(_, line)| line.parse::<u32>().is_ok()).map_or(source, |(file, _)| file)
}

/// The objects of a raw file. A map that does not say what it is may be a settings file, so it is only skipped.
pub fn from_manifest(documents: Vec<Document>, file: &str, rendered: &mut Rendered) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for Document { value, line } in documents {
        let invalid = |problem| Failure::new(Reason::ManifestInvalid, problem).in_file(file, Some(line));
        for value in flatten(value).map_err(invalid)? {
            match missing_type_field(&value) {
                Some(field) => {
                    rendered.warnings.push(format!("{file}:{line}: skipped, because it has no {field}"));
                    rendered.skipped.extend(Skipped::of(&value, file));
                }
                None => objects.push(object(value, format!("{file}:{line}")).map_err(invalid)?),
            }
        }
    }
    Ok(objects)
}

/// The objects that a program printed. `source` names a document's file, given the template that Helm marked it with.
pub fn from_output(output: &[u8], source: impl Fn(Option<&str>) -> String) -> Result<Vec<Object>> {
    let failed = |problem: &str, file: &str| Failure::new(Reason::RenderFailed, problem).in_file(file, None);
    let documents =
        yaml::documents(output).map_err(|error| failed(&format!("in its output, {}", error.message), &source(None)))?;
    let mut objects = Vec::new();
    for Document { mut value, .. } in documents {
        let annotations = value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        let template = annotations.and_then(|annotations| annotations.remove(TEMPLATE_ANNOTATION));
        let file = source(template.as_ref().and_then(Value::as_str));
        for value in flatten(value).map_err(|problem| failed(problem, &file))? {
            if let Some(field) = missing_type_field(&value) {
                return Err(failed(&format!("it gives a document without {field}; add one"), &file));
            }
            objects.push(object(value, file.clone()).map_err(|problem| failed(problem, &file))?);
        }
    }
    Ok(objects)
}

/// A list's items, or else the document itself. To Kubernetes' decoder, whatever has a kind and `items` is a list.
fn flatten(document: Value) -> Result<Vec<Value>, &'static str> {
    let Value::Object(mut fields) = document else {
        return Err("this document is not a Kubernetes object; correct it, or list the file in .fleetignore");
    };
    let Some(kind) = fields.get("kind").and_then(Value::as_str).map(|kind| kind.trim_end_matches("List").to_owned())
    else {
        return Ok(if fields.is_empty() { Vec::new() } else { vec![fields.into()] });
    };
    let mut items = match fields.remove("items") {
        None => return Ok(vec![fields.into()]),
        Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) if items.iter().all(Value::is_object) => items,
        Some(_) => return Err("items must be a list of objects"),
    };
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        if !item.contains_key("kind") && !item.contains_key("apiVersion") {
            item.insert("kind".into(), kind.as_str().into());
            item.insert("apiVersion".into(), fields.get("apiVersion").cloned().unwrap_or_default());
        }
    }
    Ok(items)
}

fn missing_type_field(value: &Value) -> Option<&'static str> {
    ["kind", "apiVersion"].into_iter().find(|field| value.get(field).and_then(Value::as_str).is_none_or(str::is_empty))
}

fn object(mut value: Value, source: String) -> Result<Object, &'static str> {
    match value.as_object_mut().map(|fields| fields.entry("metadata").or_insert(Value::Null)) {
        Some(metadata @ Value::Null) => *metadata = Map::new().into(),
        Some(Value::Object(_)) => {}
        _ => return Err("metadata must be a map; check its indentation"),
    }
    Ok(Object { value, source })
}

/// Applies the options that concern every object, and files it as a hook or a plain object.
pub fn finish(mut object: Object, options: &DeploymentOptions, rendered: &mut Rendered) {
    for field in ["labels", "annotations"] {
        if let Some(problem) = object.metadata().and_then(|metadata| keep_if_strings(metadata, field)) {
            rendered.warnings.push(format!("{object:?}: all its {field} are dropped, because {problem}"));
        }
    }
    if object.text("/kind") == "CustomResourceDefinition"
        && !options.delete_crd_resources
        && let Some(annotations) = object.annotations()
    {
        annotations.insert("helm.sh/resource-policy".into(), "keep".into());
    }
    if let Some(metadata) = object.metadata().filter(|_| !options.namespace.is_empty()) {
        metadata.insert("namespace".into(), options.namespace.as_str().into());
    }

    let Some(hooks) = object.annotation(HOOK_ANNOTATION) else { return rendered.objects.push(object) };
    let hooks = hooks.split(',').map(|hook| hook.trim().to_lowercase());
    let hooks: Vec<_> = hooks.filter(|hook| !TEST_HOOKS.contains(&hook.as_str())).collect();
    match hooks.iter().find(|hook| !DEPLOYMENT_HOOKS.contains(&hook.as_str())) {
        Some(unknown) => {
            rendered.warnings.push(format!("{object:?}: skipped, because Helm has no hook {unknown:?}"));
            rendered.skipped.extend(Skipped::of(&object.value, file_of(&object.source)));
        }
        None if hooks.is_empty() => {}
        None => rendered.hooks.push(object),
    }
}

/// Fleet deploys an object with a number among its labels, but without any of them. Keeping them would have the
/// API server refuse an object that runs today. Returns why the map was dropped.
fn keep_if_strings(metadata: &mut Map<String, Value>, field: &str) -> Option<String> {
    let mut entries = match metadata.remove(field)? {
        Value::Object(entries) => entries,
        Value::Null => return None,
        _ => return Some("they are not a map".into()),
    };
    for (key, value) in &mut entries {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => return Some(format!("the value of {key:?} is not a string; quote it")),
        }
    }
    if !entries.is_empty() {
        metadata.insert(field.into(), entries.into());
    }
    None
}
