//! Fields that the server does not know, and would drop. No I/O.

use serde_json::Value;

use super::object::{Fields, ObjectId};
use crate::api::Reason;
use crate::error_handling::{Failure, Result, and_more};

const MAX_NAMED_FIELDS: usize = 5;

/// What speaks for deploying an object without such fields.
#[derive(Debug, Default)]
pub struct Precedent {
    pub excuses_all: bool,
    /// The object as the revisions that are deployed have it.
    pub manifests: Vec<Value>,
    /// The CRD of its kind, or null.
    pub definition: Value,
}

impl Precedent {
    pub fn for_all() -> Self {
        Self { excuses_all: true, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// The manifest without `fields`, if each of them has a precedent. They are in the server's words: `spec.ports[0].nam`.
pub fn without(id: &ObjectId, manifest: &Value, fields: &[String], precedent: &Precedent) -> Result<Value> {
    let (mut known, mut new) = (manifest.clone(), Vec::new());
    for field in fields {
        let path = locate(manifest, field);
        if path.as_ref().is_some_and(|path| is_declared(&precedent.definition, manifest, path)) {
            return Err(Failure::new(Reason::Conflict, format!("the server has not taken up {field} of {id} yet")));
        }
        match path.filter(|path| precedent.excuses_all || precedent.manifests.iter().any(|old| has(old, path))) {
            Some(path) => remove(&mut known, &path),
            None => new.push(field.clone()),
        }
    }
    match new.is_empty() {
        true => Ok(known),
        false => Err(Failure::new(Reason::ApplyRejected, format!("{id} has the {}; {}", named(&new), fix(id)))),
    }
}

/// For an object that runs without them.
pub fn dropped(id: &ObjectId, fields: &[String]) -> Failure {
    let message = format!("{id} is deployed without the {}; {}", named(fields), fix(id));
    Failure::new(Reason::ApplyRejected, message).tolerated()
}

fn named(fields: &[String]) -> String {
    let (shown, more) = fields.split_at(fields.len().min(MAX_NAMED_FIELDS));
    format!("unknown field{} {}", if fields.len() == 1 { "" } else { "s" }, and_more(&shown.join(", "), more.len()))
}

fn fix(id: &ObjectId) -> &'static str {
    match id.is_built_in() {
        true => "correct the name or the indentation",
        false => "correct the name, or upgrade the CRD, which a chart's crds/ never does",
    }
}

/// A key may itself hold dots, so only the manifest can tell where a path is to be cut.
fn locate<'a>(value: &'a Value, path: &str) -> Option<Vec<Step<'a>>> {
    let below = |step, value, rest: &str| match rest.strip_prefix('.') {
        None if rest.is_empty() => Some(vec![step]),
        None if !rest.starts_with('[') => None,
        after => Some([vec![step], locate(value, after.unwrap_or(rest))?].concat()),
    };
    match value {
        Value::Object(fields) => fields.iter().find_map(|(key, it)| below(Step::Key(key), it, path.strip_prefix(key)?)),
        Value::Array(items) => {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            let index = index.parse().ok()?;
            below(Step::Index(index), items.get(index)?, rest)
        }
        _ => None,
    }
}

/// Whether `value` has the field at `path`. Items move about in their lists, so an index matches any item.
fn has(value: &Value, path: &[Step]) -> bool {
    match path.split_first() {
        None => true,
        Some((Step::Key(key), rest)) => value.get(key).is_some_and(|below| has(below, rest)),
        Some((Step::Index(_), rest)) => value.as_array().is_some_and(|items| items.iter().any(|it| has(it, rest))),
    }
}

fn remove(value: &mut Value, path: &[Step]) {
    let Some((Step::Key(last), parents)) = path.split_last() else { return };
    let parent = parents.iter().try_fold(value, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(index) => value.get_mut(index),
    });
    if let Some(fields) = parent.and_then(Value::as_object_mut) {
        fields.remove(*last);
    }
}

/// Whether the CRD declares the field. The server goes by the old schema for a moment after a CRD has changed.
fn is_declared(definition: &Value, manifest: &Value, path: &[Step]) -> bool {
    let name = manifest.text("apiVersion").rsplit('/').next();
    let version = definition.list("spec.versions").iter().find(|version| version.at("name").as_str() == name);
    let schema = version.map(|version| version.at("schema.openAPIV3Schema"));
    let declared = path.iter().fold(schema, |schema, step| match step {
        // The schema has no say in these.
        Step::Key("metadata") => None,
        Step::Key(key) => schema?.at("properties").get(key).or(schema?.get("additionalProperties")),
        Step::Index(_) => schema?.get("items"),
    });
    declared.is_some_and(Value::is_object)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn yaml(text: &str) -> Value {
        crate::yaml::first_document(text.as_bytes()).unwrap()
    }

    fn judge(manifest: &str, field: &str, precedent: &Precedent) -> Result<Value> {
        without(&ObjectId::new("example.com/v1", "Widget", "shop", "w"), &yaml(manifest), &[field.into()], precedent)
    }

    #[rstest]
    #[case::plain("{spec: {replica: 3, a: 1}}", "spec.replica", "{spec: {replica: 1}}", Some("{spec: {a: 1}}"))]
    #[case::new("{spec: {replica: 3}}", "spec.replica", "{spec: {replicas: 1}}", None)]
    #[case::moved_in_its_list("{l: [{}, {x: 1}]}", "l[1].x", "{l: [{x: 2}]}", Some("{l: [{}, {}]}"))]
    #[case::dots_in_a_key("{a: 1, a.b: {c: 1}}", "a.b.c", "{a.b: {c: 1}}", Some("{a: 1, a.b: {}}"))]
    #[case::one_name_begins_another("{re: 1, res: 1}", "res", "{res: 1}", Some("{re: 1}"))]
    #[case::not_in_the_manifest("{a: 1}", "b[x", "{b: 1}", None)]
    fn only_what_is_deployed_already_is_left_out(
        #[case] manifest: &str,
        #[case] field: &str,
        #[case] deployed: &str,
        #[case] sent: Option<&str>,
    ) {
        let judged = judge(manifest, field, &Precedent { manifests: vec![yaml(deployed)], ..Precedent::default() });
        let refused = |it: Failure| (it.reason, it.message().contains(&format!("unknown field {field};")));
        assert_eq!(judged.map_err(refused), sent.map(yaml).ok_or((Reason::ApplyRejected, true)));
    }

    #[rstest]
    #[case("spec.sizes[0].depth", Reason::Conflict)]
    #[case("spec.sizes[0].width", Reason::ApplyRejected)]
    fn a_field_that_the_crd_has_just_got_is_tried_again(#[case] field: &str, #[case] reason: Reason) {
        let schema = yaml("{properties: {spec: {properties: {sizes: {items: {properties: {depth: {}}}}}}}}");
        let definition = json!({"spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]}});
        let manifest = "{apiVersion: example.com/v1, spec: {sizes: [{depth: 1, width: 1}]}}";
        let judged = judge(manifest, field, &Precedent { definition, ..Precedent::default() });
        assert_eq!(judged.unwrap_err().reason, reason);
    }
}
