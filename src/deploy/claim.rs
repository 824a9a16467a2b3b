//! What one deployment has told the others that it wants. No I/O.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::object::ObjectId;
use super::release::Items;
use crate::bundle::Files;

static NAME_FIELD: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?-u)\bname["']?\s*:\s*["']?([\w.:-]{1,253})"#).ok());

#[derive(Default, PartialEq)]
pub struct Claim {
    /// The deployment ID that it is the last word on. Empty while more is to come.
    pub rendered_for: String,
    pub objects: HashSet<ObjectId>,
    /// The names in files that cannot be rendered: all that is known of what it may want once it is mended.
    pub mentioned: Option<HashSet<String>>,
}

impl Claim {
    pub fn new(rendered_for: &str, items: Option<&Items>) -> Self {
        // A kind that is not served yet may turn out to have no namespace.
        let unplaced = items.into_iter().flat_map(|items| &items.objects).filter(|item| item.kind.is_none());
        let unscoped = unplaced.map(|item| ObjectId { namespace: String::new(), ..item.id.clone() });
        let objects = items.into_iter().flat_map(Items::wanted).cloned().chain(unscoped).collect();
        Self { rendered_for: rendered_for.to_owned(), objects, mentioned: None }
    }

    pub fn mentions(&self, id: &ObjectId) -> bool {
        self.mentioned.as_ref().is_some_and(|names| names.contains(&id.name))
    }
}

/// The value of every `name` field, found without parsing.
pub fn names_in(files: &Files) -> HashSet<String> {
    let found = files.values().flat_map(|text| NAME_FIELD.iter().flat_map(|field| field.captures_iter(text)));
    found.map(|field| String::from_utf8_lossy(&field[1]).into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case("metadata:\n  name: web\ndata: [", &["web"])]
    #[case(r#"{"metadata":{"name":"system:web.v1"}"#, &["system:web.v1"])]
    #[case("{name: 'web', namespace: shop, hostname: host}", &["web"])]
    #[case("name: {{ .Release.Name }}", &[])]
    fn names_are_found_in_text_that_does_not_parse(#[case] text: &str, #[case] names: &[&str]) {
        let found = names_in(&[("a.yaml".to_owned(), text.into())].into());
        assert_eq!(Vec::from_iter(found), names);
    }
}
