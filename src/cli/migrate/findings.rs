//! What a user should know before a move, and how it is shown.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

use crate::api::keys::label;
use crate::cli::output::{BAD, BOLD, DOUBTFUL, GOOD, plain, styled};
use crate::error_handling::presentable;
use crate::k8s::{Key, Meta};

/// Text shows this many findings for each subject. JSON has them all.
const MAX_SHOWN: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Installation,
    Cluster(Key),
    GitRepo(Key),
    HelmOp(Key),
    Bundle(Key),
}

impl Subject {
    /// The source of a Bundle or BundleDeployment, or else the Bundle.
    pub(super) fn above(object: &impl Meta) -> Self {
        let namespace = object.label(label::BUNDLE_NAMESPACE).unwrap_or(object.namespace_str());
        let named = |name| object.label(name).map(|name| Key::new(namespace, name));
        (named(label::REPO_NAME).map(Self::GitRepo))
            .or_else(|| named(label::HELM_OP_NAME).map(Self::HelmOp))
            .unwrap_or_else(|| Self::Bundle(Key::new(namespace, object.name_str())))
    }

    fn parts(&self) -> (&'static str, Option<&Key>) {
        match self {
            Self::Installation => ("Installation", None),
            Self::Cluster(key) => ("Cluster", Some(key)),
            Self::GitRepo(key) => ("GitRepo", Some(key)),
            Self::HelmOp(key) => ("HelmOp", Some(key)),
            Self::Bundle(key) => ("Bundle", Some(key)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Finding {
    pub subject: Subject,
    pub blocks: bool,
    pub message: String,
}

impl Finding {
    pub(super) fn new(subject: Subject, blocks: bool, message: impl Display) -> Self {
        Self { subject, blocks, message: presentable(&message.to_string()) }
    }

    pub(super) fn blocking(subject: Subject, message: impl Display) -> Self {
        Self::new(subject, true, message)
    }

    pub(super) fn note(subject: Subject, message: impl Display) -> Self {
        Self::new(subject, false, message)
    }
}

/// Gathers the findings about one subject.
pub(super) struct About {
    subject: Subject,
    pub found: Vec<Finding>,
}

impl About {
    pub(super) fn new(subject: Subject) -> Self {
        Self { subject, found: Vec::new() }
    }

    pub(super) fn add(&mut self, blocks: bool, message: impl Display) {
        self.found.push(Finding::new(self.subject.clone(), blocks, message));
    }

    pub(super) fn block(&mut self, message: impl Display) {
        self.add(true, message);
    }

    pub(super) fn note(&mut self, message: impl Display) {
        self.add(false, message);
    }
}

/// Findings by subject, those that block first.
pub(super) struct Findings(BTreeMap<Subject, Vec<Finding>>);

impl Findings {
    /// `listed` are shown even if nothing was found about them.
    pub(super) fn new(listed: impl IntoIterator<Item = Subject>, found: Vec<Finding>) -> Self {
        let mut subjects: BTreeMap<_, Vec<_>> = listed.into_iter().map(|subject| (subject, Vec::new())).collect();
        found.into_iter().for_each(|finding| subjects.entry(finding.subject.clone()).or_default().push(finding));
        subjects.values_mut().for_each(|findings| findings.sort_by_key(|finding| !finding.blocks));
        Self(subjects)
    }

    pub(super) fn blocking(&self) -> usize {
        self.0.values().flatten().filter(|finding| finding.blocks).count()
    }

    pub(super) fn to_text(&self) -> String {
        let mut text = String::new();
        for (subject, findings) in &self.0 {
            let (kind, key) = subject.parts();
            text += &styled(BOLD, key.map_or(kind.into(), |key| format!("{kind} {key}")));
            text +=
                &if findings.is_empty() { format!(": {}\n", styled(GOOD, "no departure found")) } else { "\n".into() };
            for finding in findings.iter().take(MAX_SHOWN) {
                let weight = if finding.blocks { styled(BAD, "blocks") } else { styled(DOUBTFUL, "note  ") };
                text += &format!("  {weight}  {}\n", plain(&finding.message));
            }
            if findings.len() > MAX_SHOWN {
                text += &format!("  and {} more\n", findings.len() - MAX_SHOWN);
            }
        }
        text
    }

    pub(super) fn to_json(&self) -> Value {
        let subject = |(subject, findings): (&Subject, &Vec<Finding>)| {
            let (kind, key) = subject.parts();
            let findings: Vec<_> =
                findings.iter().map(|it| json!({"blocks": it.blocks, "message": it.message})).collect();
            let (namespace, name) = key.map(|key| (&*key.namespace, &*key.name)).unzip();
            json!({"kind": kind, "namespace": namespace, "name": name, "findings": findings})
        };
        self.0.iter().map(subject).collect()
    }
}
