//! The part of a status that `error_handling` writes.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

use super::{Class, Reason, Time};

/// The condition types that we write. Others are left as they are.
#[derive(
    Clone, Copy, Debug, Deserialize, Display, EnumIter, Eq, IntoStaticStr, Ord, PartialEq, PartialOrd, Serialize,
)]
pub enum ConditionType {
    Ready,
    Reconciling,
    Stalled,
    Retrying,
    Degraded,
    Accepted,
    GitPolling,
    Polled,
    Deployed,
    Installed,
    Monitored,
    Processed,
    ImageScanned,
}
schema!(ConditionType, { "type": "string" });

#[derive(Clone, Copy, Debug, Default, Deserialize, Display, Eq, PartialEq, Serialize)]
pub enum Truth {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}
schema!(Truth, { "type": "string" });

/// Why Ready is False although nothing has failed for good.
#[derive(Clone, Copy, Debug, Display, Eq, IntoStaticStr, PartialEq, strum::EnumString)]
pub enum WaitReason {
    Progressing,
    ProgressingWithRetry,
    DependencyNotReady,
    Paused,
    RolledBack,
}

structs! {
    pub struct Report {
        /// Ready, and what else is known. Stalled=True means that someone has to act.
        pub conditions: Vec<Condition>,
        /// What has failed, worst first. Capped. A retryable failure is listed once it has lasted 10 s.
        pub failures: Vec<FailureEntry>,
        /// How many failures there are, listed or not.
        pub failure_count: usize,
        /// What was ignored or worked around, here or below. Capped.
        pub warnings: Vec<String>,
        /// The generation that this status describes.
        pub observed_generation: i64,
    }

    pub struct Condition {
        pub last_transition_time: Option<Time>,
        pub last_update_time: Option<Time>,
        /// `plimsoll errors` explains each reason for a failure.
        pub reason: String,
        pub message: String,
        /// The generation that this condition describes.
        pub observed_generation: Option<i64>,
    } always {
        #[serde(rename = "type")]
        pub kind: String,
        /// True, False or Unknown.
        pub status: Truth,
    }

    pub struct FailureEntry {
        /// The condition under which this object's own failure is reported. Unset if the failure is a child's.
        pub condition: Option<ConditionType>,
    } always {
        /// `plimsoll errors` explains each reason.
        pub reason: Reason,
        /// Terminal waits for a change; Retryable is being tried again.
        pub class: Class,
        /// What failed, where, and what to do.
        pub message: String,
        /// Whether the deployment goes on in spite of it.
        pub tolerated: bool,
        /// When it began.
        pub since: Time,
    } inline {
        pub place: Place,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct Place {
        /// The file or folder in the repository.
        pub path: Option<String>,
        /// The Bundle's name.
        pub bundle: Option<String>,
        /// The Cluster, as namespace/name.
        pub cluster: Option<String>,
        /// The object on that cluster.
        pub object: Option<String>,
    }
}

impl Report {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == <&str>::from(kind))
    }

    /// The condition, if it is True.
    pub fn holding(&self, kind: ConditionType) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.status == Truth::True)
    }

    pub fn is(&self, kind: ConditionType) -> bool {
        self.holding(kind).is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.is(ConditionType::Ready)
    }

    /// Ready, or kept from that by nothing but a rollback.
    pub(crate) fn is_deployed(&self) -> bool {
        self.is_ready() || (self.wait_reason() == Some(WaitReason::RolledBack) && !self.is(ConditionType::Reconciling))
    }

    pub fn ready_message(&self) -> &str {
        self.condition(ConditionType::Ready).map_or("", |ready| &ready.message)
    }

    pub fn wait_reason(&self) -> Option<WaitReason> {
        self.condition(ConditionType::Ready)?.reason.parse().ok()
    }
}
