//! The steps of a deployment, and what each came to in one pass. No I/O.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::object::ObjectId;
use crate::api::{Step, StepOutcome};
use crate::error_handling::{Failure, Result, and_more, presentable};

const MAX_LISTED_STEPS: usize = 100;

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, PartialEq, Serialize)]
#[strum(serialize_all = "kebab-case")]
pub enum StepName {
    Dependencies,
    Render,
    /// Namespaces and CRDs.
    Prepare,
    PreHooks,
    #[strum(to_string = "wave-{0}")]
    Wave(i64),
    Prune,
    PostHooks,
    Health,
    Assertions,
    PreDeleteHooks,
    Uninstall,
    PostDeleteHooks,
    /// The Namespaces and CRDs that exist already, where pre hooks come before them.
    PrepareChanges,
}

/// What a step, or its work on one object, came to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepResult {
    pub failures: Vec<Failure>,
    /// What is being waited for.
    pub waits: Vec<String>,
}

impl StepResult {
    pub fn waiting(text: impl Into<String>) -> Self {
        Self { waits: vec![text.into()], ..Self::default() }
    }

    pub fn add(&mut self, other: Self) {
        self.failures.extend(other.failures);
        self.waits.extend(other.waits);
    }

    pub fn blocker(&self) -> Option<&Failure> {
        let blocking = || self.failures.iter().filter(|failure| !failure.tolerated);
        blocking().find(|failure| !failure.is_retryable()).or_else(|| blocking().next())
    }

    pub fn is_about(&self, id: &ObjectId) -> bool {
        self.failures.iter().any(|failure| failure.place.object.as_ref() == Some(&id.to_string()))
    }

    /// Whether what comes next may start.
    pub fn is_clear(&self) -> bool {
        self.waits.is_empty() && self.blocker().is_none()
    }

    pub fn wait_message(&self) -> Option<String> {
        self.waits.first().map(|first| presentable(&and_more(first, self.waits.len() - 1)))
    }
}

impl From<Failure> for StepResult {
    fn from(failure: Failure) -> Self {
        Self { failures: vec![failure], ..Self::default() }
    }
}

impl From<Result<StepResult>> for StepResult {
    fn from(result: Result<StepResult>) -> Self {
        result.unwrap_or_else(Self::from)
    }
}

impl FromIterator<StepResult> for StepResult {
    fn from_iter<I: IntoIterator<Item = StepResult>>(results: I) -> Self {
        let mut all = Self::default();
        results.into_iter().for_each(|result| all.add(result));
        all
    }
}

/// The steps of one pass, in order. One without a result was not reached.
#[derive(Clone, Debug, Default)]
pub struct Steps(Vec<(StepName, Option<StepResult>)>);

impl Steps {
    pub fn of(name: StepName, result: impl Into<StepResult>) -> Self {
        Self(vec![(name, Some(result.into()))])
    }

    /// Whether the next step may start.
    pub fn is_clear(&self) -> bool {
        self.0.iter().all(|(_, result)| result.as_ref().is_some_and(StepResult::is_clear))
    }

    pub fn record(&mut self, name: StepName, result: impl Into<StepResult>) {
        self.0.push((name, Some(result.into())));
    }

    pub fn unreached(&mut self, names: impl IntoIterator<Item = StepName>) {
        self.0.extend(names.into_iter().map(|name| (name, None)));
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Adds to the last step that was reached, for work that closes it, such as writing the record.
    pub fn amend(&mut self, more: impl Into<StepResult>) {
        if let Some(result) = self.0.iter_mut().rev().find_map(|(_, result)| result.as_mut()) {
            result.add(more.into());
        }
    }

    /// The same as `results`, under the name that earlier releases made public.
    pub fn findings(&self) -> impl Iterator<Item = (StepName, &StepResult)> {
        self.results()
    }

    pub(crate) fn results(&self) -> impl Iterator<Item = (StepName, &StepResult)> {
        self.0.iter().filter_map(|(name, result)| Some((*name, result.as_ref()?)))
    }

    pub(crate) fn results_mut(&mut self) -> impl Iterator<Item = &mut StepResult> {
        self.0.iter_mut().filter_map(|(_, result)| result.as_mut())
    }

    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.results().flat_map(|(_, result)| &result.failures)
    }

    /// The first step that is not clear.
    pub fn stop(&self) -> Option<(StepName, &StepResult)> {
        self.results().find(|(_, result)| !result.is_clear())
    }

    pub fn names(&self) -> Vec<StepName> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    /// For the status. A step that is being retried has failed only once `stalls` says so of its failure.
    pub fn steps(&self, stalls: impl Fn(&Failure) -> Option<String>) -> Vec<Step> {
        let mut failed: Option<StepName> = None;
        let mut steps = Vec::new();
        for (name, result) in &self.0 {
            let step = |outcome, reason, message| Step { name: name.to_string(), outcome, reason, message };
            steps.push(match (failed, result) {
                (Some(failed), _) => step(StepOutcome::Skipped, None, format!("step {failed} failed")),
                (None, None) => step(StepOutcome::Pending, None, String::new()),
                (None, Some(result)) => {
                    let stall = result.blocker().and_then(|failure| Some((failure.reason, stalls(failure)?)));
                    match (stall, result.failures.first()) {
                        (Some((reason, message)), _) => {
                            failed = Some(*name);
                            step(StepOutcome::Failed, Some(reason), message)
                        }
                        _ if !result.is_clear() => {
                            step(StepOutcome::Running, None, result.wait_message().unwrap_or_default())
                        }
                        (None, Some(failure)) => {
                            step(StepOutcome::Tolerated, Some(failure.reason), failure.message().to_owned())
                        }
                        (None, None) => step(StepOutcome::Succeeded, None, String::new()),
                    }
                }
            });
        }
        // Of very many waves, the earliest that succeeded tell least.
        let mut surplus = steps.len().saturating_sub(MAX_LISTED_STEPS);
        steps.retain(|step| {
            let is_dropped = surplus > 0 && step.outcome == StepOutcome::Succeeded;
            surplus -= usize::from(is_dropped);
            !is_dropped
        });
        steps.truncate(MAX_LISTED_STEPS);
        steps
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::api::Reason;

    fn failure(reason: Reason) -> Failure {
        Failure::new(reason, "it broke")
    }

    #[rstest]
    #[case::clear(StepResult::default(), false, "Succeeded Succeeded Succeeded")]
    #[case::failed(failure(Reason::JobFailed).into(), false, "Succeeded Failed Skipped")]
    #[case::tolerated(failure(Reason::JobFailed).tolerated().into(), false, "Succeeded Tolerated Succeeded")]
    #[case::waiting(StepResult::waiting("a Job"), false, "Succeeded Running Pending")]
    #[case::retrying(failure(Reason::KindNotFound).into(), false, "Succeeded Running Pending")]
    #[case::past_the_budget(failure(Reason::KindNotFound).into(), true, "Succeeded Failed Skipped")]
    fn a_step_decides_those_after_it(#[case] middle: StepResult, #[case] overdue: bool, #[case] expected: &str) {
        let mut all = Steps::default();
        for (wave, result) in [StepResult::default(), middle, StepResult::default()].into_iter().enumerate() {
            let name = StepName::Wave(wave as i64);
            if all.is_clear() { all.record(name, result) } else { all.unreached([name]) }
        }
        let steps = all.steps(|failure| (overdue || !failure.is_retryable()).then(|| failure.message().to_owned()));
        assert_eq!(steps.iter().map(|step| step.outcome.to_string()).collect::<Vec<_>>().join(" "), expected);
        assert_eq!(steps[2].message, if expected.ends_with("Skipped") { "step wave-1 failed" } else { "" });
    }
}
