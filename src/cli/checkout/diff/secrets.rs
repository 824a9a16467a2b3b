//! Keeps Secrets' data and decrypted values out of a report, whichever render they are from. No I/O.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::report::Entry;
use crate::deploy::model::change::change;
use crate::deploy::model::manifest::secret_texts;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::masking::mask_change;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::model::rendering::Rendering;
use crate::deploy::{AgentScope, Effect};
use crate::error_handling::mask;
use crate::k8s::Key;
use crate::sops::{Decrypted, Masker};

/// Shorter data is too common to be secret, and masking it would garble a message.
const SHORTEST_MASKED_DATA: usize = 6;

/// What `Keys::assumed` decrypts a text to.
static STAND_IN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("sops[0-9a-f]{8}").ok());
/// A chart's hash of a Secret would let anybody test guesses of it.
static CHECKSUM: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?i)"([^"]*(?:sum|hash|sha)[^"]*)":"([0-9a-f]{32,})""#).ok());

pub(super) fn has_stand_in(text: &str) -> bool {
    STAND_IN.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

pub(super) struct Secrets {
    decrypted: Masker,
    data: BTreeSet<String>,
}

impl Secrets {
    pub fn of<'a>(renderings: impl Iterator<Item = &'a Rendering>, has_stand_ins: bool) -> Self {
        let (mut decrypted, mut data) = (Vec::new(), BTreeSet::new());
        for rendering in renderings {
            decrypted.extend_from_slice(rendering.decrypted.values());
            for object in rendering.contents.objects.iter().chain(&rendering.contents.hooks).map(|it| &it.value) {
                if object.text("kind") == "Secret" {
                    data.extend(secret_texts(object).into_iter().filter(|text| text.len() >= SHORTEST_MASKED_DATA));
                }
                let text = object.to_string();
                let stand_ins = STAND_IN.iter().filter(|_| has_stand_ins).flat_map(|pattern| pattern.find_iter(&text));
                decrypted.extend(stand_ins.map(|found| found.as_str().to_owned()));
                for (_, [key, sum]) in CHECKSUM.iter().flat_map(|it| it.captures_iter(&text)).map(|it| it.extract()) {
                    let may_be_of_a_secret = !rendering.decrypted.is_empty() || key.to_lowercase().contains("secret");
                    decrypted.extend(may_be_of_a_secret.then(|| sum.to_owned()));
                }
            }
        }
        Self { decrypted: Decrypted::from_iter(decrypted).masker(), data }
    }

    /// `None` if the two are alike. `before` is null for an object that is new.
    pub fn change(&self, bundle: &str, id: &ObjectId, before: Value, after: Value) -> Option<Entry> {
        if before == after {
            return None;
        }
        let effect = if before.is_null() { Effect::Create } else { Effect::Change };
        // A slip in a Secret's apiVersion must not show its data.
        let id = ObjectId { group: String::new(), ..id.clone() };
        let owner = Owner::new(bundle, &AgentScope::default(), Key::new("", bundle));
        let mut change = change(effect, &owner, &id, before, after)?;
        mask_change(&mut change, &self.decrypted);
        Some(Entry::of(&change))
    }

    /// The file that a message begins with stays.
    pub fn out_of_message(&self, entry: Entry) -> Entry {
        let path = entry.failure.as_ref().and_then(|failure| failure.place.path.as_deref());
        let (path, rest) =
            path.and_then(|it| Some((it, entry.message.strip_prefix(it)?))).unwrap_or(("", &entry.message));
        let message = format!("{path}{}", self.decrypted.mask(&mask(rest, self.data.iter().map(String::as_str))));
        Entry { message, ..entry }
    }
}
