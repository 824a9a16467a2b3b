//! How an agent tells of an uninstall that fails after its BundleDeployment has gone: by a condition on its Cluster.

use crate::api::{Condition, FailureEntry, Place, Truth};
use crate::error_handling::{MAX_LISTED_FAILURES, describe, presentable};

/// The bundle's name follows.
const TYPE_PREFIX: &str = "Uninstalled/";

/// `stored`, with one condition for each of `failures` in place of those that it had.
pub(crate) fn conditions(stored: &[Condition], failures: Vec<FailureEntry>) -> Vec<Condition> {
    let condition = |failure: FailureEntry| Condition {
        kind: format!("{TYPE_PREFIX}{}", failure.place.bundle.unwrap_or_default()),
        status: Truth::False,
        reason: failure.reason.to_string(),
        message: failure.message,
        last_transition_time: Some(failure.since),
        ..Condition::default()
    };
    let others = stored.iter().filter(|it| !it.kind.starts_with(TYPE_PREFIX)).cloned();
    others.chain(failures.into_iter().take(MAX_LISTED_FAILURES).map(condition)).collect()
}

pub(crate) fn failures(conditions: &[Condition]) -> Vec<FailureEntry> {
    let failure = |condition: &Condition| {
        let bundle = Some(presentable(condition.kind.strip_prefix(TYPE_PREFIX)?));
        // A newer agent may know more reasons.
        let reason = condition.reason.parse().unwrap_or_default();
        Some(FailureEntry {
            reason,
            class: describe(reason).class,
            message: presentable(&condition.message),
            since: condition.last_transition_time?,
            place: Place { bundle, ..Place::default() },
            ..FailureEntry::default()
        })
    };
    conditions.iter().filter_map(failure).collect()
}
