//! What a pass of a GitRepo or HelmOp knows, beyond its failures and its progress.

use std::collections::{BTreeMap, BTreeSet};

use super::Pruning;
use crate::api::{Chronicle, Reason};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SourceFacts {
    /// As it is stored.
    pub chronicle: Chronicle,
    /// The commit or chart version that the pass is about. Empty if there is none yet.
    pub version: String,
    pub is_chart: bool,
    pub subject: String,
    /// The commit before it, unless it is a merge.
    pub parent: Option<String>,
    /// A HelmOp's. Other options make another entry for the same version.
    pub options_hash: String,
    /// The words for the rollback that is in force.
    pub rollback: Option<String>,
    pub knowledge: Knowledge,
    pub bundles: BundleFacts,
    pub pruning: Option<Pruning>,
}

/// How much of the version has been compared with the Bundles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Knowledge {
    /// None of it, so the Bundles' statuses may be about an older version.
    #[default]
    Nothing,
    Part,
    All,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BundleFacts {
    /// Those that are not Ready.
    pub troubled: BTreeSet<String>,
    /// One of them has neither failed nor come to rest.
    pub is_under_way: bool,
    /// On how many clusters a Bundle fails for a reason, where its list of failures is cut short.
    pub spread: BTreeMap<(String, Reason), usize>,
    /// The failures of deployments that are held at an older version, as bundle, cluster and reason.
    pub held_back: BTreeSet<(String, String, Reason)>,
    /// Changes with any Bundle's spec.
    pub digest: u64,
    /// How many are targeted.
    pub clusters: usize,
}
