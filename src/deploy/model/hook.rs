//! What Helm's hook annotations say.

use std::str::FromStr;

use serde_json::Value;
use strum::{Display, EnumString};

use super::object::Fields;
use super::record::notes::Operation;

#[derive(Clone, Copy, Debug, Display, EnumString, Eq, PartialEq)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
}

impl HookEvent {
    /// The events before and after an operation.
    pub fn around(operation: Operation) -> Option<(Self, Self)> {
        match operation {
            Operation::Install => Some((Self::PreInstall, Self::PostInstall)),
            Operation::Upgrade => Some((Self::PreUpgrade, Self::PostUpgrade)),
            Operation::Rollback => Some((Self::PreRollback, Self::PostRollback)),
            Operation::Adopt => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Display, EnumString, Eq, PartialEq)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum DeletePolicy {
    BeforeHookCreation,
    HookSucceeded,
    HookFailed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hook {
    pub events: Vec<HookEvent>,
    pub weight: i64,
    pub policies: Vec<DeletePolicy>,
}

impl Hook {
    /// As in Helm, a word that is not known is passed over, and a weight that is no number is 0.
    pub fn of(object: &Value) -> Self {
        fn words<T: FromStr>(text: Option<&str>) -> Vec<T> {
            text.unwrap_or_default().split(',').filter_map(|word| word.trim().parse().ok()).collect()
        }
        Self {
            events: words(object.annotation("helm.sh/hook")),
            weight: object.annotation("helm.sh/hook-weight").and_then(|text| text.trim().parse().ok()).unwrap_or(0),
            policies: words(object.annotation("helm.sh/hook-delete-policy")),
        }
    }

    pub fn deletes(&self, policy: DeletePolicy) -> bool {
        self.policies.contains(&policy) || (self.policies.is_empty() && policy == DeletePolicy::BeforeHookCreation)
    }
}
