//! What one pass of a controller found. It states facts; `judge` decides what they mean.

use std::time::Duration;

use jiff::Timestamp;

use super::{Awaited, Failure, Result, SourceFacts};
use crate::api::{ConditionType, FailureEntry};

/// The condition for a failure that is known, or known to be over, however far a pass gets.
pub(crate) const BESIDE_THE_STAGES: ConditionType = ConditionType::Retrying;

/// How the work stands, apart from any failure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// The pass did not find out. If the input is unchanged, the last answer stands.
    #[default]
    Unknown,
    /// Everything wanted is applied and healthy.
    Done,
    /// Work is outstanding; the text says what.
    Working(String),
    /// A dependency is not ready; the text names it.
    Waiting(String),
    /// A change is held back; the text says by what.
    Paused(String),
}

/// The part of a pass that reports under one condition.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stage {
    pub condition: ConditionType,
    pub failures: Vec<Failure>,
    /// Begun but not finished, so that without failures the condition is Unknown, not True.
    pub pending: bool,
}

/// A stage that is not recorded was not reached: its condition and failures stand while the input is unchanged.
/// The stage `Ready` is for failures that have no condition of their own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub(super) stages: Vec<Stage>,
    pub progress: Progress,
    /// An input other than the generation has changed, such as the commit, so the old verdict is void.
    pub input_changed: bool,
    /// Children's failures, as their statuses list them.
    pub inherited: Vec<FailureEntry>,
    /// How many more failures the children have than they list.
    pub inherited_unlisted: usize,
    /// `None` keeps the warnings that the status has, while the input is unchanged.
    pub warnings: Option<Vec<String>>,
    /// The polling interval, if this object is polled.
    pub poll_every: Option<Duration>,
    /// How soon the answer may change with no event to say so: a time-out, a window, a heartbeat.
    pub expires_in: Option<Duration>,
    /// Somebody is waiting for this status, so even mere progress is written at once.
    pub(crate) is_awaited: bool,
    /// Children's warnings.
    pub(crate) inherited_warnings: Vec<String>,
    /// The work that failed is held back, so its failures stand although the generation may have changed.
    pub(crate) keeps_failures: bool,
    /// Since when every pass has failed in its housekeeping. If unset, since the retryable failures began.
    pub(crate) housekeeping_since: Option<Timestamp>,
    /// How long `progress` may stand still, and the failure that it then is.
    pub(crate) time_out: Option<(Duration, Failure)>,
    /// The children that keep no time-out themselves.
    pub(crate) awaited: Vec<Awaited>,
    /// Set for a GitRepo or HelmOp.
    pub(crate) source: Option<Box<SourceFacts>>,
}

impl Outcome {
    /// A pass of one stage, which ends in a failure or says how the work stands.
    pub fn of(condition: ConditionType, result: Result<Progress>) -> Self {
        let mut outcome = Self::default();
        outcome.progress = outcome.check(condition, result).unwrap_or_default();
        outcome
    }

    /// Records a finished stage with all its failures; with none, it passed. Calls for one condition add up.
    pub fn record(&mut self, condition: ConditionType, failures: impl IntoIterator<Item = Failure>) {
        self.stage(condition).failures.extend(failures);
    }

    /// Records a stage from its result, and hands on the value if it passed.
    pub fn check<T>(&mut self, condition: ConditionType, result: Result<T>) -> Option<T> {
        let stage = self.stage(condition);
        result.map_err(|failure| stage.failures.push(failure)).ok()
    }

    /// Records that a stage has begun and is waiting for something.
    pub fn pending(&mut self, condition: ConditionType) {
        self.stage(condition).pending = true;
    }

    /// Keeps the sooner of this and any earlier expiry.
    pub fn expire_in(&mut self, wait: Duration) {
        self.expires_in = Some(self.expires_in.map_or(wait, |sooner| sooner.min(wait)));
    }

    /// This pass's own failures.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.stages.iter().flat_map(|stage| &stage.failures)
    }

    /// `progress`, with the wait that ended the pass if one did.
    pub(super) fn progress_or_wait(&self) -> Progress {
        match (self.failures().find(|failure| failure.is_wait()), &self.progress) {
            (Some(wait), Progress::Working(rest)) if !rest.is_empty() => Progress::Working(format!("{wait}; {rest}")),
            (Some(wait), Progress::Working(_) | Progress::Unknown | Progress::Done) => {
                Progress::Working(wait.to_string())
            }
            (Some(_), Progress::Waiting(_) | Progress::Paused(_)) | (None, _) => self.progress.clone(),
        }
    }

    pub(super) fn reached(&self, condition: ConditionType) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.condition == condition)
    }

    fn stage(&mut self, condition: ConditionType) -> &mut Stage {
        let index = self.stages.iter().position(|stage| stage.condition == condition).unwrap_or_else(|| {
            self.stages.push(Stage { condition, failures: Vec::new(), pending: false });
            self.stages.len() - 1
        });
        &mut self.stages[index]
    }
}
