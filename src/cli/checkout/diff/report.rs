//! What a change does, with equal entries told once for all their clusters. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::fields::{self, Field};
use crate::cli::output::counted;
use crate::deploy::{Change, Effect};
use crate::error_handling::{Failure, presentable};
use crate::k8s::Key;

pub(super) type Clusters = BTreeSet<Key>;

/// In the order in which they are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum Outcome {
    Delete,
    /// It is dropped, but something that is not known here may save it.
    #[strum(to_string = "may delete")]
    MayDelete,
    Hold,
    Keep,
    Fail,
    /// It could not be compared.
    Unknown,
    Hook,
    Create,
    Change,
    Move,
    Warning,
}

pub(super) struct Section {
    pub title: &'static str,
    /// Its name in JSON.
    pub key: &'static str,
    /// What one of its entries is called.
    pub noun: &'static str,
    outcomes: &'static [Outcome],
}

pub(super) static SECTIONS: [Section; 7] = {
    use Outcome::*;
    [
        Section { title: "Deletions", key: "deletions", noun: "deletion", outcomes: &[Delete, MayDelete] },
        Section { title: "Held or kept", key: "kept", noun: "held or kept object", outcomes: &[Hold, Keep] },
        Section { title: "Would fail", key: "failures", noun: "failure", outcomes: &[Fail] },
        Section { title: "Not compared", key: "notCompared", noun: "unknown", outcomes: &[Unknown] },
        Section { title: "Hooks that will run", key: "hooks", noun: "hook", outcomes: &[Hook] },
        Section { title: "Changes", key: "changes", noun: "change", outcomes: &[Create, Change, Move] },
        Section { title: "Warnings", key: "warnings", noun: "warning", outcomes: &[Warning] },
    ]
};

/// A text that does not apply is empty.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub outcome: Outcome,
    pub bundle: String,
    pub object: String,
    pub message: String,
    /// Set if the command fails for it.
    pub failure: Option<Failure>,
    pub fields: Vec<Field>,
}

impl Entry {
    pub fn new(outcome: Outcome, bundle: &str) -> Self {
        let (object, message, failure, fields) = Default::default();
        Self { outcome, bundle: bundle.into(), object, message, failure, fields }
    }

    pub fn failing(outcome: Outcome, failure: Failure) -> Self {
        let entry = Self::new(outcome, failure.place.bundle.as_deref().unwrap_or_default()).noting(&failure);
        Self { failure: Some(failure), ..entry }
    }

    pub fn of(change: &Change) -> Self {
        let (outcome, fields) = match change.effect {
            Effect::Prune => (Outcome::Delete, Vec::new()),
            Effect::Create => (Outcome::Create, fields::between(&Value::Null, &change.after)),
            Effect::Change => (Outcome::Change, fields::between(&change.before, &change.after)),
        };
        Self { fields, ..Self::new(outcome, &change.bundle).about(&change.object) }
    }

    pub fn about(self, object: impl Display) -> Self {
        Self { object: object.to_string(), ..self }
    }

    /// Adds to the message.
    pub fn noting(self, words: impl Display) -> Self {
        let words = presentable(&words.to_string());
        Self { message: if self.message.is_empty() { words } else { format!("{} ({words})", self.message) }, ..self }
    }

    /// What begins its line, such as `delete` or `fail[RenderFailed]`.
    pub fn label(&self) -> String {
        self.failure.as_ref().map_or(self.outcome.to_string(), |it| format!("{}[{}]", self.outcome, it.reason))
    }
}

#[derive(Clone, Serialize)]
pub(super) struct Base {
    /// As the user named it.
    #[serde(rename = "ref")]
    pub name: String,
    pub commit: String,
}

pub(super) struct Report {
    pub repo: Key,
    /// `None` for a comparison with a live cluster.
    pub base: Option<Base>,
    /// All that either side targets.
    pub clusters: Clusters,
    /// By outcome, and by all else that makes two entries equal.
    entries: IndexMap<(Outcome, String), (Entry, Clusters)>,
}

/// The entries of one section that are for the same clusters.
pub(super) struct Group<'a> {
    pub clusters: &'a Clusters,
    pub entries: Vec<&'a Entry>,
}

impl Report {
    pub fn new(repo: Key, base: Option<Base>, clusters: Clusters) -> Self {
        Self { repo, base, clusters, entries: IndexMap::new() }
    }

    pub fn add<'a>(&mut self, entry: Entry, clusters: impl IntoIterator<Item = &'a Key>) {
        let key = (entry.outcome, json!([entry.bundle, entry.object, entry.message, entry.fields]).to_string());
        let (known, known_clusters) = self.entries.entry(key).or_insert_with(|| (entry.clone(), Clusters::new()));
        known_clusters.extend(clusters.into_iter().cloned());
        // The lines around a change are shown only if they are so on all of its clusters.
        for (known, _) in known.fields.iter_mut().zip(&entry.fields).filter(|(known, new)| known.lines != new.lines) {
            known.lines.retain(|line| !line.starts_with(' '));
        }
    }

    /// The gravest first, and of those the one with the most clusters.
    pub fn groups(&self, section: &Section) -> Vec<Group<'_>> {
        let mut by_clusters = BTreeMap::<_, Vec<_>>::new();
        for (entry, clusters) in self.entries.values().filter(|(entry, _)| section.outcomes.contains(&entry.outcome)) {
            by_clusters.entry(clusters).or_default().push(entry);
        }
        let mut groups = Vec::from_iter(by_clusters.into_iter().map(|(clusters, entries)| Group { clusters, entries }));
        groups.iter_mut().for_each(|group| group.entries.sort_by_key(|entry| entry.outcome));
        groups.sort_by_key(|it| (it.entries.first().map(|it| it.outcome), std::cmp::Reverse(it.clusters.len())));
        groups
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.entries.values().filter_map(|(entry, _)| entry.failure.clone()).collect()
    }

    /// What could not be compared counts as a difference.
    pub fn has_difference(&self) -> bool {
        self.entries.keys().any(|(outcome, _)| *outcome != Outcome::Warning)
    }

    /// Without the namespace, if that is the GitRepo's.
    pub fn names(&self, clusters: &Clusters) -> Vec<String> {
        let name =
            |key: &Key| if key.namespace == self.repo.namespace { key.name.to_string() } else { key.to_string() };
        clusters.iter().map(name).collect()
    }

    /// Such as `2 deletions, 1 change, on 67 of 200 clusters`.
    pub fn summary(&self) -> String {
        let count = |section: &Section| {
            let count = self.entries.keys().filter(|(outcome, _)| section.outcomes.contains(outcome)).count();
            (count > 0).then(|| counted(count, section.noun))
        };
        let (counts, all) =
            (Vec::from_iter(SECTIONS.iter().filter_map(count)), counted(self.clusters.len(), "cluster"));
        match self.has_difference() {
            true => format!("{}, on {} of {all}", counts.join(", "), self.affected().len()),
            false => [vec![format!("No change on {all}")], counts].concat().join(", "),
        }
    }

    fn affected(&self) -> BTreeSet<&Key> {
        self.entries.values().filter(|(it, _)| it.outcome != Outcome::Warning).flat_map(|(_, on)| on).collect()
    }

    pub fn as_json(&self) -> Value {
        let names = |clusters: &Clusters| Vec::from_iter(clusters.iter().map(Key::to_string));
        let as_json = |entry: &Entry, clusters: &Clusters| {
            let failure = entry.failure.as_ref();
            let diff = String::from_iter(fields::unified(&entry.fields).into_iter().map(|line| line + "\n"));
            let mut fields = json!({
                "effect": entry.outcome,
                "bundle": entry.bundle,
                "object": entry.object,
                "message": entry.message,
                "reason": failure.map(|it| it.reason),
                "class": failure.map(Failure::class),
                "path": failure.and_then(|it| it.place.path.as_ref()),
                "fields": Some(&entry.fields).filter(|fields| !fields.is_empty()),
                "diff": diff,
                "clusterCount": clusters.len(),
                "clusters": names(clusters),
            });
            fields.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null() && value != ""));
            fields
        };
        let mut report =
            json!({"gitRepo": self.repo.to_string(), "base": self.base, "clusters": names(&self.clusters)});
        for section in &SECTIONS {
            let groups = self.groups(section);
            let entries = groups.iter().flat_map(|it| it.entries.iter().map(|entry| as_json(entry, it.clusters)));
            report[section.key] = entries.collect();
        }
        report
    }
}

/// Text from a repository or a cluster, on one line, with what could steer a terminal or hide text spelt out.
pub(super) fn visible(text: &str) -> String {
    let is_unseen =
        |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut shown, character| {
        if is_unseen(character) {
            shown.extend(character.escape_default())
        } else {
            shown.push(character)
        }
        shown
    })
}
