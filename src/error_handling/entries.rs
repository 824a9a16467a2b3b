//! Works out which failures the status lists: this pass's, those that it could not disprove, and children's.

use jiff::Timestamp;

use super::verdict::{Circumstances, Finding};
use super::{Failure, Outcome, presentable};
use crate::api::{Class, ConditionType, FailureEntry, Place, Time};

pub(super) fn same_failure(one: &FailureEntry, other: &FailureEntry) -> bool {
    (one.reason, &one.place, one.condition) == (other.reason, &other.place, other.condition)
}

/// After a restart, the status tells how long the failures have lasted.
pub(super) fn failing_since(outcome: &Outcome, given: &Circumstances, same_input: bool) -> Option<Timestamp> {
    outcome.failures().find(|failure| failure.is_retryable())?;
    let stored = || {
        let own = given.previous.failures.iter().filter(|old| same_input && old.condition.is_some());
        own.filter(|old| old.class == Class::Retryable).map(|old| old.since.timestamp()).min()
    };
    given.failing_since.or_else(stored).or(Some(given.now))
}

/// Worst first, then by place.
pub(super) fn findings(
    outcome: &Outcome,
    given: &Circumstances,
    same_input: bool,
    failing_since: Option<Timestamp>,
) -> Vec<Finding> {
    let standing: Vec<&FailureEntry> = given.previous.failures.iter().filter(|_| same_input).collect();
    let failing_since = failing_since.unwrap_or(given.now);
    let present: Vec<FailureEntry> = outcome
        .stages
        .iter()
        .flat_map(|stage| stage.failures.iter().map(|failure| (stage.condition, failure)))
        .filter_map(|(condition, failure)| own_entry(condition, failure, &standing, failing_since, given))
        .collect();
    let carried: Vec<FailureEntry> =
        standing.into_iter().filter(|old| is_carried(old, outcome, &present)).cloned().collect();
    let inherited = outcome.inherited.iter().map(|entry| FailureEntry {
        condition: None,
        message: presentable(&entry.message),
        ..entry.clone()
    });

    let mut findings: Vec<Finding> = present
        .into_iter()
        .chain(carried)
        .chain(inherited)
        .map(|entry| {
            let lasts = entry.class == Class::Terminal || given.age(entry.since.timestamp()) >= given.retry_budget;
            Finding { stalls: lasts && !entry.tolerated, entry }
        })
        .collect();
    findings.sort_by(|one, other| rank(one).cmp(&rank(other)));
    findings.dedup_by(|one, other| one.entry == other.entry);
    findings
}

fn rank(finding: &Finding) -> impl Ord {
    let entry = &finding.entry;
    (!finding.stalls, entry.tolerated, !finding.is_own(), entry.condition, &entry.place, entry.reason, &entry.message)
}

/// `None` for a failure about which the status keeps silent.
fn own_entry(
    condition: ConditionType,
    failure: &Failure,
    standing: &[&FailureEntry],
    failing_since: Timestamp,
    given: &Circumstances,
) -> Option<FailureEntry> {
    if failure.housekeeping {
        return None;
    }
    let mut entry = FailureEntry {
        condition: Some(condition),
        reason: failure.reason,
        class: failure.class(),
        message: failure.message().to_owned(),
        tolerated: failure.tolerated,
        since: Time::from(if failure.is_retryable() { failing_since } else { given.now }),
        place: (*failure.place).clone(),
    };
    let mut known = standing.iter().filter(|old| same_failure(old, &entry));
    match known.clone().find(|old| old.message == entry.message).or_else(|| known.next()) {
        Some(old) => {
            entry.since = old.since;
            // The words of a network error vary from try to try, and each change would be a write.
            if failure.is_outage() {
                entry.message.clone_from(&old.message);
            }
        }
        None if failure.is_retryable() && given.age(failing_since) < given.quiet_period() => return None,
        None => {}
    }
    Some(entry)
}

/// An old failure stands unless this pass got far enough to know better.
fn is_carried(old: &FailureEntry, outcome: &Outcome, present: &[FailureEntry]) -> bool {
    let Some(condition) = old.condition else { return false };
    let Some(stage) = outcome.reached(condition) else { return true };
    let is_replaced = present.iter().any(|new| {
        let takes_over = old.class == Class::Retryable && new.class == Class::Retryable;
        same_failure(old, new) || (takes_over && new.condition == old.condition && new.place == old.place)
    });
    !is_replaced && stage.failures.iter().any(|failure| failure.is_outage() && covers(&failure.place, &old.place))
}

/// An outage at one object may have kept the pass from any other, so objects are not compared.
fn covers(outage: &Place, failure: &Place) -> bool {
    let agrees = |wide: &Option<String>, narrow: &Option<String>| wide.is_none() || narrow.is_none() || wide == narrow;
    agrees(&outage.bundle, &failure.bundle) && agrees(&outage.cluster, &failure.cluster)
}
