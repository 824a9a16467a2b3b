//! Which decrypted values a revision has. No I/O.

use serde_json::Value;

use super::object::Fields;
use super::record::contents::Contents;
use crate::render::texts_at;
use crate::sops::Decrypted;

/// Values are recorded, shortest first, up to this total. The rest count as large files, which would double the size of
/// a record.
const ALWAYS_RECORDED_BYTES: usize = 64 << 10;

/// What a record notes, so that it is masked after a restart too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Secrecy {
    pub own: Decrypted,
    /// Of the revisions whose objects may still be on the cluster.
    pub former: Decrypted,
}

impl Secrecy {
    /// An agent that cannot decrypt notes nothing, but its record has the values to which `pointers` lead.
    pub fn with_values(self, values: &Value, pointers: &[String], contents: &Contents) -> Self {
        let more = worth_recording(&texts_at(values, pointers).into_iter().collect(), contents);
        Self { own: self.own.and(&more), ..self }
    }

    pub fn all(&self) -> Decrypted {
        self.own.and(&self.former)
    }
}

/// Leaves out what names an object, since every status lists those, and large files that are only in Secrets, whose
/// data is never shown.
pub fn worth_recording(decrypted: &Decrypted, contents: &Contents) -> Decrypted {
    if decrypted.is_empty() {
        return Decrypted::default();
    }
    let objects = || contents.objects.iter().chain(&contents.hooks).map(|object| &object.value);
    let fields = ["apiVersion", "kind", "metadata.namespace", "metadata.name"];
    let names = Vec::from_iter(objects().flat_map(|object| fields.map(|field| object.text(field)))).join("\n");
    let (mut values, mut size) = (decrypted.values().to_vec(), 0);
    values.sort_by_key(String::len);
    let (short, long): (Vec<_>, Vec<_>) = values.into_iter().partition(|value| {
        size += value.len();
        size <= ALWAYS_RECORDED_BYTES
    });
    let masker = Decrypted::from_iter(long.clone()).masker();
    let shows_one = |object: &Value| {
        let shown = if object.text("kind") == "Secret" { object.at("metadata") } else { object }.to_string();
        masker.mask(&shown) != shown
    };
    let long = if !long.is_empty() && objects().any(shows_one) { long } else { Vec::new() };
    short.into_iter().filter(|value| !names.contains(value)).chain(long).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::Object;

    fn decrypted(values: &[&str]) -> Decrypted {
        values.iter().map(ToString::to_string).collect()
    }

    #[rstest::rstest]
    #[case("Secret", 1)]
    #[case("ConfigMap", 2)]
    fn names_and_what_only_secrets_hold_are_not_recorded(#[case] kind: &str, #[case] count: usize) {
        let long = "0123456789".repeat(ALWAYS_RECORDED_BYTES / 10);
        let value = json!({"kind": kind, "metadata": {"name": "postgres-login"}, "data": {"a": "hunter2", "b": long}});
        let contents = Contents { objects: vec![Object { value, source: String::new() }], ..Contents::default() };
        let recorded = worth_recording(&decrypted(&["postgres", "hunter2", &long]), &contents);
        assert_eq!(recorded, decrypted(&["hunter2", &long][..count]));
    }
}
