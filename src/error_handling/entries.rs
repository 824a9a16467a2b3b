//! Works out which failures the status lists: this pass's, those that it could not disprove, and children's.

use std::time::Duration;

use jiff::Timestamp;

use super::failure::Origin;
use super::verdict::{Circumstances, Finding};
use super::{BESIDE_THE_STAGES, Failure, LASTING, Outcome, presentable, time_out};
use crate::api::{Class, ConditionType, FailureEntry, Place, Reason, Time};

/// How often a lasting failure may be put in other words. Each time is a write to the object and to all its parents.
const REWORDING_INTERVAL: Duration = Duration::from_secs(300);

pub(super) fn same_failure(one: &FailureEntry, other: &FailureEntry) -> bool {
    (one.reason, &one.place, one.condition) == (other.reason, &other.place, other.condition)
}

/// After a restart, the status tells how long the failures have lasted.
pub(super) fn failing_since(outcome: &Outcome, given: &Circumstances, same_input: bool) -> Option<Timestamp> {
    outcome.failures().find(|failure| failure.is_retryable())?;
    let stored = || {
        let own = given.previous.failures.iter().filter(|old| same_input && old.condition.is_some());
        let retried =
            |old: &&FailureEntry| old.class == Class::Retryable && old.condition != Some(time_out::LISTED_UNDER);
        own.filter(retried).map(|old| old.since.timestamp()).min()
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
    let stands =
        |old: &&FailureEntry| outcome.keeps_failures || (same_input && old.condition != Some(time_out::LISTED_UNDER));
    let standing: Vec<&FailureEntry> = given.previous.failures.iter().filter(stands).collect();
    let since = |failure: &Failure| match (failure.is_retryable(), failure.housekeeping) {
        (false, _) => given.now,
        (true, true) => outcome.housekeeping_since.or(failing_since).unwrap_or(given.now),
        (true, false) => failing_since.unwrap_or(given.now),
    };
    let present: Vec<FailureEntry> = outcome
        .stages
        .iter()
        .flat_map(|stage| stage.failures.iter().map(|failure| (stage.condition, failure)))
        .filter_map(|(condition, failure)| own_entry(condition, failure, &standing, since(failure), given))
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
    sort(&mut findings);
    findings.dedup_by(|one, other| one.entry == other.entry);
    findings
}

pub(super) fn sort(findings: &mut [Finding]) {
    findings.sort_by(|one, other| rank(one).cmp(&rank(other)));
}

/// A time-out often follows from another failure, so it comes after those.
fn rank(finding: &Finding) -> impl Ord {
    let entry = &finding.entry;
    let gravity = (!finding.stalls, entry.tolerated, entry.reason == Reason::TimedOut);
    (gravity, !finding.is_own(), entry.condition, &entry.place, entry.reason, &entry.message)
}

/// `None` for a failure about which the status keeps silent.
fn own_entry(
    condition: ConditionType,
    failure: &Failure,
    standing: &[&FailureEntry],
    since: Timestamp,
    given: &Circumstances,
) -> Option<FailureEntry> {
    if failure.is_wait() {
        return None;
    }
    let entry = FailureEntry {
        condition: Some(condition),
        reason: failure.reason,
        class: failure.class(),
        message: failure.message().to_owned(),
        tolerated: failure.tolerated,
        since: Time::from(since),
        place: (*failure.place).clone(),
    };
    let mut known = standing.iter().filter(|old| same_failure(old, &entry) && old.class == entry.class);
    let Some(old) = known.clone().find(|old| old.message == entry.message).or_else(|| known.next()) else {
        let quiet = if failure.housekeeping { given.housekeeping_period() } else { given.quiet_period() };
        if failure.is_retryable() && given.age(since) < quiet {
            return None;
        }
        let kept = standing.iter().find(|old| takes_over(&entry, old) && is_too_soon_to_reword(old, given));
        return Some(kept.map_or(entry, |old| (*old).clone()));
    };
    // The words of a network error vary from try to try, and each change would be a write.
    let quotes_a_server = failure.origin == Origin::Refusal || failure.is_retryable();
    let is_noise = quotes_a_server && differ_only_in_numbers(&old.message, &entry.message);
    let keeps_words = failure.is_outage()
        || is_too_soon_to_reword(old, given)
        || (is_noise && given.age(old.since.timestamp()) >= LASTING);
    let message = if keeps_words { old.message.clone() } else { entry.message };
    Some(FailureEntry { since: old.since, message, ..entry })
}

fn is_too_soon_to_reword(old: &FailureEntry, given: &Circumstances) -> bool {
    let written = given.previous.conditions.iter().filter_map(|condition| condition.last_update_time).max();
    given.age(old.since.timestamp()) >= LASTING
        && written.is_some_and(|time| given.age(time.timestamp()) < REWORDING_INTERVAL)
}

/// Such as ports, times and request IDs.
fn differ_only_in_numbers(one: &str, other: &str) -> bool {
    let has_no_digit = |word: &&str| !word.contains(|c: char| c.is_ascii_digit());
    one.split(' ').filter(has_no_digit).eq(other.split(' ').filter(has_no_digit))
}

/// Retries of the same thing may fail in several ways.
fn takes_over(new: &FailureEntry, old: &FailureEntry) -> bool {
    [new.class, old.class] == [Class::Retryable; 2] && new.condition == old.condition && new.place == old.place
}

/// An old failure stands unless this pass got far enough to know better.
fn is_carried(old: &FailureEntry, outcome: &Outcome, present: &[FailureEntry]) -> bool {
    let Some(condition) = old.condition else { return false };
    let Some(stage) = outcome.reached(condition) else { return true };
    let is_replaced = present.iter().any(|new| same_failure(old, new) || takes_over(new, old));
    let is_hidden = |failure: &Failure| failure.is_outage() && covers(&failure.place, &old.place);
    // A held pass still finds out whether the cluster answers.
    let is_of_the_cluster =
        matches!(old.reason, Reason::ClusterUnreachable | Reason::ApiUnavailable | Reason::Conflict);
    let is_of_the_work = !is_of_the_cluster && condition != BESIDE_THE_STAGES;
    !is_replaced && ((outcome.keeps_failures && is_of_the_work) || stage.failures.iter().any(is_hidden))
}

/// An outage at one object may have kept the pass from any other, so objects are not compared.
fn covers(outage: &Place, failure: &Place) -> bool {
    let agrees = |wide: &Option<String>, narrow: &Option<String>| wide.is_none() || narrow.is_none() || wide == narrow;
    agrees(&outage.bundle, &failure.bundle) && agrees(&outage.cluster, &failure.cluster)
}
