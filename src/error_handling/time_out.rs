//! No wait is silent: progress that stands still for too long becomes a failure.

use std::time::Duration;

use super::verdict::{Circumstances, Finding};
use super::{Awaited, Failure, Outcome, Progress, describe};
use crate::api::{Condition, ConditionType, FailureEntry, Time};

/// Where `helm.timeoutSeconds` says nothing.
pub(crate) const DEFAULT_TIME_OUT: Duration = Duration::from_secs(600);
/// The condition under which such a failure is listed, which tells it from those of a stage.
pub(super) const LISTED_UNDER: ConditionType = ConditionType::Reconciling;

#[derive(Default)]
pub(super) struct Reading {
    pub run_out: Vec<Finding>,
    /// The time until the next wait runs out.
    pub left: Option<Duration>,
}

/// `conditions` are as they would be with no time-out. The object's own clock is Reconciling's `lastUpdateTime`, so it
/// survives a restart, and begins again whenever the work moves on.
pub(super) fn read(
    outcome: &Outcome,
    findings: &[Finding],
    conditions: &[Condition],
    given: &Circumstances,
) -> Reading {
    let (mut reading, same_input) = (Reading::default(), given.has_same_input(outcome));
    // If this object has failed itself, it is what keeps its children waiting, so they are not timed.
    let has_failed = findings.iter().any(|finding| finding.is_own() && finding.stalls);
    for Awaited { patience, failure, since, .. } in outcome.awaited.iter().filter(|_| !has_failed) {
        reading.check(*patience, failure, since.unwrap_or(given.now).into(), given);
    }
    let reconciling = conditions.iter().find(|it| it.kind == <&str>::from(ConditionType::Reconciling));
    let Some(since) = reconciling.and_then(|it| it.last_update_time) else { return reading };
    let mut old = given.previous.failures.iter().filter(|old| same_input && old.condition == Some(LISTED_UNDER));
    let wait = outcome.failures().find(|failure| failure.is_wait());
    if wait.is_none() && outcome.progress == Progress::Unknown && old.clone().next().is_some() {
        old.for_each(|old| reading.add(old.clone()));
        return reading;
    }
    let (patience, failure) = match (&outcome.time_out, wait) {
        (Some((patience, failure)), wait) => (*patience, wait.unwrap_or(failure)),
        (None, Some(wait)) => (DEFAULT_TIME_OUT, wait),
        (None, None) => return reading,
    };
    match old.find(|old| old.message == failure.message()) {
        Some(old) => reading.add(old.clone()),
        None => reading.check(patience, failure, since, given),
    }
    reading
}

impl Reading {
    fn check(&mut self, patience: Duration, failure: &Failure, since: Time, given: &Circumstances) {
        match patience.checked_sub(given.age(since.timestamp())).filter(|left| !left.is_zero()) {
            Some(left) => self.left = Some(self.left.map_or(left, |other| other.min(left))),
            None => self.add(FailureEntry {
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

    fn add(&mut self, entry: FailureEntry) {
        self.run_out.push(Finding { stalls: !entry.tolerated, entry });
    }
}
