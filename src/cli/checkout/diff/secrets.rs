//! Keeps Secrets' data and decrypted values out of a report, whichever render they are from. No I/O.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::masks;
use super::random::RANDOM;
use super::report::Entry;
use crate::deploy::model::change::change;
use crate::deploy::model::manifest::secret_texts;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::masking::mask_change;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::model::rendering::Rendering;
use crate::deploy::{AgentScope, Effect};
use crate::error_handling::{MASK, mask};
use crate::k8s::Key;
use crate::sops::{Decrypted, Masker};

/// Shorter data is too common to be secret, and masking it would garble a message.
const SHORTEST_MASKED_DATA: usize = 6;
/// A Secret's fields that are no secret, and those that are masked as its data.
const SECRET_FIELDS: [&str; 7] = ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"];
/// A longer piece of a decrypted value is masked wherever it is.
const LONGEST_REMNANT: usize = 16;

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
            let mut has_random_values = false;
            for object in rendering.contents.objects.iter().chain(&rendering.contents.hooks).map(|it| &it.value) {
                if object.text("kind") == "Secret" {
                    data.extend(secret_texts(object).into_iter().filter(|text| text.len() >= SHORTEST_MASKED_DATA));
                }
                let text = object.to_string();
                has_random_values |= text.contains(RANDOM);
                let stand_ins = STAND_IN.iter().filter(|_| has_stand_ins).flat_map(|pattern| pattern.find_iter(&text));
                decrypted.extend(stand_ins.map(|found| found.as_str().to_owned()));
                for (_, [key, sum]) in CHECKSUM.iter().flat_map(|it| it.captures_iter(&text)).map(|it| it.extract()) {
                    let may_be_of_a_secret = !rendering.decrypted.is_empty() || key.to_lowercase().contains("secret");
                    decrypted.extend(may_be_of_a_secret.then(|| sum.to_owned()));
                }
            }
            let values = rendering.decrypted.values().iter().filter(|_| has_random_values);
            decrypted.extend(values.flat_map(|value| remnants(value)));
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
        // Data that is indented or spelt wrongly is data still.
        let is_misplaced =
            |path: &str| id.is_secret() && path.split('/').nth(1).is_some_and(|it| !SECRET_FIELDS.contains(&it));
        let hide = |path: &str, text: &str| if is_misplaced(path) { MASK.into() } else { self.decrypted.mask(text) };
        masks::apply(&mut change.before, &mut change.after, &hide);
        // The values are masked by now. This masks the maps' keys.
        mask_change(&mut change, &self.decrypted);
        Some(Entry::of(&change))
    }

    /// Masks the entry's message, except for the path that it begins with.
    pub fn out_of_message(&self, entry: Entry) -> Entry {
        let path = entry.failure.as_ref().and_then(|failure| failure.place.path.as_deref());
        let (path, rest) =
            path.and_then(|it| Some((it, entry.message.strip_prefix(it)?))).unwrap_or(("", &entry.message));
        let message = format!("{path}{}", self.decrypted.mask(&mask(rest, self.data.iter().map(String::as_str))));
        Entry { message, ..entry }
    }
}

/// What is left of a value whose first or last word runs into a random one.
fn remnants(value: &str) -> impl Iterator<Item = String> {
    let around = |(at, separator): (usize, &str)| {
        let short = |part: Option<_>| part.filter(|it: &&str| it.len() > separator.len() && it.len() < LONGEST_REMNANT);
        let (start, end) = (short(value.get(..at + separator.len())), short(value.get(at..)));
        [start.map(|it| format!("{it}{RANDOM}")), end.map(|it| format!("{RANDOM}{it}"))]
    };
    value.match_indices(|it: char| !it.is_ascii_alphanumeric()).flat_map(around).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::its_start("x=my-best-[random]", "x=[redacted]")]
    #[case::its_end("x=[random]-best-pin", "x=[redacted]")]
    #[case::neither("x=[random]", "x=[random]")]
    fn a_value_that_runs_into_a_random_one_is_masked(#[case] text: &str, #[case] shown: &str) {
        assert_eq!(Decrypted::from_iter(remnants("my-best-pin")).masker().mask(text), shown);
    }
}
