//! What stands in for the commit label under `--commit-labels=changed`, where a Bundle keeps that of its last change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::deletion::Annotation;
use super::keys::annotation;

structs! {
    pub struct StoredCommit {
        /// Every Bundle stands for this commit, but for those that are kept back, unwritten, or of a later push.
        pub commit: String,
        /// The push that brought it. Later pushes have higher numbers.
        pub number: i64,
        /// A hash of the Bundles' names and commit labels as that push left them.
        pub hash: String,
        /// The Bundles that could not be written, each with the commit that it still stands for.
        pub unwritten: BTreeMap<String, String>,
    }
}

/// On a Bundle and its deployments: the push that last gave it a label.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Push {
    pub number: i64,
    /// The Bundles whose deployments were still to be written, each with the push that they were to get. `None` if that
    /// was not known, or they were too many to list: then any may be about to get this push.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<BTreeMap<String, i64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<ReplacedLabel>,
}

/// The commit label that a push replaced, and the last commit for which it stood.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct ReplacedLabel {
    pub label: String,
    pub commit: String,
}

impl Annotation for Push {
    const KEY: &str = annotation::PUSH;
}
