//! The objects in a release record.

use serde_json::{Value, json};

use crate::deploy::model::hook::Hook;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::render::Object;
use crate::yaml;

const SOURCE_COMMENT: &str = "# Source: ";
/// Every document after this line is a leftover.
const LEFTOVERS_COMMENT: &str = "# No longer wanted, and not yet pruned:";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub objects: Vec<Object>,
    pub hooks: Vec<Object>,
    /// [`stub`]s of what earlier revisions deployed and this one has still to prune.
    pub leftovers: Vec<Object>,
}

/// Enough of an object to find it by.
pub fn stub(api_version: &str, id: &ObjectId) -> Object {
    let metadata = json!({"name": id.name, "namespace": id.namespace});
    Object { value: json!({"apiVersion": api_version, "kind": id.kind, "metadata": metadata}), source: String::new() }
}

impl Contents {
    /// The manifest of an object or hook.
    pub fn find(&self, id: &ObjectId, default_namespace: &str) -> Option<&Value> {
        let is_it = |value: &&Value| {
            let found = ObjectId::of(value, default_namespace);
            (found.group_kind(), &found.name) == (id.group_kind(), &id.name)
                && (id.namespace.is_empty() || found.namespace == id.namespace)
        };
        self.hooks.iter().chain(&self.objects).map(|object| &object.value).rfind(is_it)
    }

    pub(super) fn manifest(&self) -> String {
        with_leftovers(&self.objects.iter().map(document).collect::<String>(), &self.leftovers)
    }

    pub(super) fn hook_entries(&self) -> Vec<Value> {
        let entry = |object: &Object| {
            let hook = Hook::of(&object.value);
            json!({
                "name": object.value.text("metadata.name"),
                "kind": object.value.text("kind"),
                "path": object.source,
                "manifest": yaml::to_string(&object.value),
                "events": hook.events.iter().map(ToString::to_string).collect::<Vec<_>>(),
                "weight": hook.weight,
                "delete_policies": hook.policies.iter().map(ToString::to_string).collect::<Vec<_>>(),
            })
        };
        self.hooks.iter().map(entry).collect()
    }

    pub(super) fn parse(manifest: &str, hook_entries: &[Value]) -> Option<Self> {
        let (wanted, leftovers) = manifest.split_at(without_leftovers(manifest).len());
        let mut hooks = Vec::new();
        for entry in hook_entries {
            let of_entry = objects(entry.text("manifest"))?.into_iter();
            hooks.extend(of_entry.map(|object| Object { source: entry.text("path").to_owned(), ..object }));
        }
        Some(Self { objects: objects(wanted)?, hooks, leftovers: objects(leftovers)? })
    }
}

/// The manifest with these leftovers in place of its own.
pub(super) fn with_leftovers(manifest: &str, leftovers: &[Object]) -> String {
    let mut text = without_leftovers(manifest).to_owned();
    if !leftovers.is_empty() {
        text.extend([LEFTOVERS_COMMENT, "\n"]);
        text.extend(leftovers.iter().map(document));
    }
    text
}

fn without_leftovers(manifest: &str) -> &str {
    let starts_a_line = |&(at, _): &(usize, &str)| at == 0 || manifest[..at].ends_with('\n');
    manifest.match_indices(LEFTOVERS_COMMENT).find(starts_a_line).map_or(manifest, |(at, _)| &manifest[..at])
}

fn document(object: &Object) -> String {
    let is_line_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}');
    let source = object.source.replace(is_line_break, " ");
    format!("---\n{SOURCE_COMMENT}{source}\n{}", yaml::to_string(&object.value))
}

fn objects(text: &str) -> Option<Vec<Object>> {
    let numbered = text.lines().zip(1..);
    let sources: Vec<(usize, &str)> =
        numbered.filter_map(|(line, number)| Some((number, line.strip_prefix(SOURCE_COMMENT)?))).collect();
    let mut objects = Vec::new();
    for document in yaml::documents(text.as_bytes()).ok()? {
        let above = sources.partition_point(|(number, _)| *number <= document.line);
        let source = sources.iter().take(above).next_back().map_or("", |(_, source)| source);
        // Helm keeps a List as it was rendered.
        let values = match document.value.at("items").as_array() {
            Some(items) => items.clone(),
            None => vec![document.value],
        };
        let is_object =
            |value: &Value| ["apiVersion", "kind", "metadata.name"].iter().all(|path| !value.text(path).is_empty());
        objects.extend(values.into_iter().filter(is_object).map(|value| Object { value, source: source.to_owned() }));
    }
    Some(objects)
}
