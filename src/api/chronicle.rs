//! What has happened to a GitRepo or HelmOp. `error_handling` writes it, and promotion and notifications read it.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Class, ConditionType, Reason, Time};

#[derive(Clone, Copy, Debug, Default, Deserialize, Display, Eq, PartialEq, Serialize)]
pub enum EntryResult {
    Ready,
    Stalled,
    Overtaken,
    #[default]
    #[serde(other)]
    Progressing,
}
schema!(EntryResult, { "type": "string" });

structs! {
    pub struct Chronicle {
        /// The last ten commits or chart versions, newest first.
        pub history: Vec<HistoryEntry>,
        /// The last commit, or chart version, that was healthy on every target.
        pub last_ready_commit: String,
        /// Since when no commit has failed, lost its health or been rolled back.
        pub healthy_since: Option<Time>,
        /// The causes that stall it, and the last twenty that have ended. Oldest first.
        pub incidents: Vec<Incident>,
        /// A hash of the Bundles as they were last healthy.
        pub healthy_bundles: String,
    }

    pub struct HistoryEntry {
        /// For a GitRepo.
        pub commit: String,
        /// For a HelmOp.
        pub version: String,
        /// The commit before it, unless it is a merge.
        pub parent: Option<String>,
        /// The first line of the commit's message.
        pub subject: String,
        /// When it was first healthy on every target.
        pub ready_at: Option<Time>,
        /// Since when it was healthy without a break. Unset once it is withdrawn.
        pub healthy_since: Option<Time>,
        /// What stalled it or, if it is Ready, what was tolerated.
        pub reasons: Vec<Reason>,
        /// The first failure, if it is Stalled or matches no cluster.
        pub message: String,
        /// It was deployed by `plimsoll rollback`.
        pub rollback: bool,
        /// A rollback or a forced push has gone back past it.
        pub withdrawn: bool,
        /// For a HelmOp: a hash of its values and options.
        pub options_hash: String,
        /// It changed no Bundle.
        pub unchanged: bool,
    } always {
        /// Higher for each later entry.
        pub id: i64,
        /// When it was fetched.
        pub seen_at: Time,
        /// Progressing, the last verdict (Ready or Stalled), or Overtaken if it was replaced before any.
        pub result: EntryResult,
    }

    /// One cause, on however many clusters.
    pub struct Incident {
        /// The condition under which it is reported. Unset if it is a Bundle's.
        pub condition: Option<ConditionType>,
        pub path: Option<String>,
        pub bundle: Option<String>,
        pub object: Option<String>,
        /// The first three of its clusters.
        pub clusters: Vec<String>,
        /// The most clusters that it has been seen on at once.
        pub cluster_count: usize,
        /// The commit or chart version at which it began.
        pub began_with: String,
        /// When it was known to be over.
        pub ended_at: Option<Time>,
        /// When the source then came to rest with no cause left.
        pub recovered_at: Option<Time>,
        /// The commit or chart version at the later of those two times.
        pub ended_with: String,
    } always {
        /// Higher for each later incident.
        pub id: i64,
        pub reason: Reason,
        pub class: Class,
        /// What failed, where, and what to do.
        pub message: String,
        /// When it began to stall the source.
        pub since: Time,
    }

    /// Objects that a deployer has deleted.
    pub struct Pruned {
        /// How many there have ever been.
        pub total: usize,
        /// The first ten of the latest, as `Kind namespace/name`.
        pub objects: Vec<String>,
        /// The commit or chart version that dropped them.
        pub version: String,
    }
}

impl HistoryEntry {
    /// Its commit, or its chart version.
    pub fn name(&self) -> &str {
        if self.commit.is_empty() { &self.version } else { &self.commit }
    }
}

impl Chronicle {
    /// The newest entry of a commit or chart version.
    pub fn entry(&self, name: &str) -> Option<&HistoryEntry> {
        self.history.iter().find(|entry| entry.name() == name)
    }
}
