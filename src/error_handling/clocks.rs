//! A clock for each child that a parent waits for, so that news of one puts off the time-out of no other.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::time_out::LISTED_UNDER;
use super::verdict::Circumstances;
use super::{Failure, Outcome, Progress};
use crate::api::{ConditionType, FailureEntry};
use crate::fingerprint::fingerprint;

/// A child that is not done, and will never say that it is late.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Awaited {
    pub patience: Duration,
    /// What it is once it is late.
    pub failure: Failure,
    /// Changes when the child gets new work.
    pub work: u64,
    /// Set by `Clocks::time`.
    pub since: Option<Timestamp>,
}

/// What is remembered between passes.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Clocks(HashMap<u64, Timestamp>);

impl Clocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Starts the clocks of new waits, drops those of waits that are over, and tells `outcome` since when each runs.
    pub fn time(&mut self, outcome: &mut Outcome, given: &Circumstances) {
        let same_input = given.has_same_input(outcome);
        if same_input && outcome.progress == Progress::Unknown {
            return;
        }
        if matches!(outcome.progress, Progress::Paused(_)) {
            outcome.awaited.clear();
        }
        let known = if same_input { std::mem::take(&mut self.0) } else { HashMap::new() };
        // After a restart the times come from the status: a late child's from its failure, and the others' from
        // Reconciling, if its message has not changed.
        let stored = Some(given.previous).filter(|_| same_input && known.is_empty());
        let unchanged_since = match (&outcome.progress, stored.and_then(|it| it.holding(ConditionType::Reconciling))) {
            (Progress::Working(text) | Progress::Waiting(text), Some(old)) if old.message == *text => {
                old.last_update_time
            }
            _ => None,
        };
        let start = |child: &mut Awaited| {
            let Failure { reason, place, .. } = &child.failure;
            let is_it =
                |old: &&FailureEntry| (old.condition, old.reason, &old.place) == (Some(LISTED_UNDER), *reason, place);
            let late_since = stored.and_then(|report| report.failures.iter().find(is_it)).map(|old| old.since);
            let key = fingerprint((&place.bundle, &place.cluster, child.failure.tolerated, child.work));
            let since = known.get(&key).copied().or(late_since.or(unchanged_since).map(|time| time.timestamp()));
            (key, *child.since.insert(since.unwrap_or(given.now)))
        };
        self.0 = outcome.awaited.iter_mut().map(start).collect();
    }
}
