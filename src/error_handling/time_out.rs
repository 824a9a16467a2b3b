//! No wait is silent: progress that stands still for too long becomes a failure.

use std::time::Duration;

use super::verdict::{Circumstances, Finding};
use super::{Outcome, Progress, describe};
use crate::api::{Condition, ConditionType, FailureEntry};

/// Where `helm.timeoutSeconds` says nothing.
pub(crate) const DEFAULT_TIME_OUT: Duration = Duration::from_secs(600);
/// The condition under which such a failure is listed, which tells it from those of a stage.
pub(super) const LISTED_UNDER: ConditionType = ConditionType::Reconciling;

pub(super) enum Clock {
    Stopped,
    Left(Duration),
    RunOut(Finding),
}

/// `conditions` are as they would be with no time-out. The clock is Reconciling's `lastUpdateTime`, so it survives a
/// restart, and begins again whenever the work moves on.
pub(super) fn read(outcome: &Outcome, conditions: &[Condition], given: &Circumstances, same_input: bool) -> Clock {
    let reconciling = conditions.iter().find(|it| it.kind == <&str>::from(ConditionType::Reconciling));
    let Some(since) = reconciling.and_then(|it| it.last_update_time) else { return Clock::Stopped };
    let run_out = |entry: FailureEntry| Clock::RunOut(Finding { stalls: !entry.tolerated, entry });
    let old = given.previous.failures.iter().find(|old| same_input && old.condition == Some(LISTED_UNDER));
    let wait = outcome.failures().find(|failure| failure.is_wait());
    if let Some(old) = old.filter(|_| wait.is_none() && outcome.progress == Progress::Unknown) {
        return run_out(old.clone());
    }
    let (patience, failure) = match (&outcome.time_out, wait) {
        (Some((patience, failure)), wait) => (*patience, wait.unwrap_or(failure)),
        (None, Some(wait)) => (DEFAULT_TIME_OUT, wait),
        (None, None) => return Clock::Stopped,
    };
    if let Some(old) = old.filter(|old| old.message == failure.message()) {
        return run_out(old.clone());
    }
    match patience.checked_sub(given.age(since.timestamp())).filter(|left| !left.is_zero()) {
        Some(left) => Clock::Left(left),
        None => run_out(FailureEntry {
            condition: Some(LISTED_UNDER),
            reason: failure.reason,
            class: describe(failure.reason).class,
            message: failure.message().to_owned(),
            tolerated: failure.tolerated,
            since,
            place: (*failure.place).clone(),
        }),
    }
}
