//! The turns in the story of a GitRepo or HelmOp, and their words for an event and the log.

use std::collections::BTreeSet;
use std::fmt;

use super::{Event, and_more, presentable};
use crate::api::Reason;

const MAX_NAMED_OBJECTS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Transition {
    GotNewCommit {
        commit: String,
        subject: String,
    },
    GotNewChartVersion {
        version: String,
    },
    RolledBack {
        commit: String,
        subject: String,
    },
    /// It was replaced before any verdict.
    Overtaken {
        version: String,
    },
    Stalled {
        version: String,
        reasons: Vec<Reason>,
    },
    /// It is healthy on every target for the first time.
    Deployed {
        version: String,
        subject: String,
        clusters: usize,
        is_unchanged: bool,
    },
    /// The last cause has ended, and nothing is under way.
    Recovered {
        version: String,
        reasons: Vec<Reason>,
    },
    Pruned(Pruning),
}

/// What a source's deployments have deleted since that was last told.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pruning {
    pub version: String,
    /// Not all of them, perhaps.
    pub objects: BTreeSet<String>,
    /// On all clusters together.
    pub count: usize,
    pub clusters: BTreeSet<String>,
}

/// A commit is cut short.
pub(crate) fn short(version: &str) -> &str {
    let is_commit = version.len() >= 40 && version.bytes().all(|byte| byte.is_ascii_hexdigit());
    version.get(..7).filter(|_| is_commit).unwrap_or(version)
}

impl Transition {
    /// `None` for one that is about objects.
    pub fn name_and_version(&self) -> Option<(&'static str, &str)> {
        Some(match self {
            Self::GotNewCommit { commit, .. } => ("GotNewCommit", commit),
            Self::GotNewChartVersion { version } => ("GotNewChartVersion", version),
            Self::RolledBack { commit, .. } => ("RolledBack", commit),
            Self::Overtaken { version } => ("Overtaken", version),
            Self::Stalled { version, .. } => ("Stalled", version),
            Self::Deployed { version, .. } => ("Deployed", version),
            Self::Recovered { version, .. } => ("Recovered", version),
            Self::Pruned(_) => return None,
        })
    }

    /// Its Normal event. A failure has its Warning.
    pub fn event(&self) -> Option<Event> {
        let message = match self {
            Self::Overtaken { .. } | Self::Stalled { .. } => return None,
            // Exporters know these two from Fleet.
            Self::GotNewCommit { commit: version, .. } | Self::GotNewChartVersion { version } => version.clone(),
            Self::RolledBack { .. } | Self::Deployed { .. } | Self::Recovered { .. } | Self::Pruned(_) => {
                self.to_string()
            }
        };
        let reason = self.name_and_version().map_or("Pruned", |(name, _)| name).into();
        Some(Event { reason, message: presentable(&message) })
    }
}

impl fmt::Display for Transition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = |subject: &str| if subject.is_empty() { String::new() } else { format!(": {subject}") };
        let at = |version: &str| if version.is_empty() { String::new() } else { format!(" at {version}") };
        let listed = |reasons: &[Reason]| Vec::from_iter(reasons.iter().map(Reason::to_string)).join(", ");
        let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        match self {
            Self::GotNewCommit { commit, subject } => write!(out, "got commit {commit}{}", about(subject)),
            Self::GotNewChartVersion { version } => write!(out, "got chart version {version}"),
            Self::RolledBack { commit, subject } => write!(out, "rolling back to {commit}{}", about(subject)),
            Self::Overtaken { version } => write!(out, "{version} was overtaken before it had a verdict"),
            Self::Stalled { version, reasons } => write!(out, "{version} is stalled by {}", listed(reasons)),
            Self::Deployed { version, subject, clusters, is_unchanged } => {
                let remark = if *is_unchanged { ", and changed nothing" } else { "" };
                write!(out, "{version} is healthy on {}{remark}{}", counted(*clusters, "cluster"), about(subject))
            }
            Self::Recovered { version, reasons } => write!(out, "recovered from {}{}", listed(reasons), at(version)),
            Self::Pruned(Pruning { version, objects, count, clusters }) => {
                let named = Vec::from_iter(objects.iter().take(MAX_NAMED_OBJECTS).map(String::as_str));
                let (more, place) = match clusters.first().filter(|_| clusters.len() == 1) {
                    Some(only) => (count.saturating_sub(named.len()), format!("cluster {only}")),
                    None => (0, format!("{} clusters ({count} deletions in all)", clusters.len())),
                };
                write!(out, "deleted {} from {place}{}", and_more(&named.join(", "), more), at(version))
            }
        }
    }
}
