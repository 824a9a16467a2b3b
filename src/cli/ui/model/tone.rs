//! How a state looks. What the state is, `status` and `error_handling` have decided.

use crate::api::{BundleState, EntryResult, StepOutcome, WaitReason};
use crate::cli::inspect::subject::Subject;
use crate::status::Standing;

/// Worst first. Each has a shape as well as a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Failed,
    Warning,
    Busy,
    Paused,
    /// Not reached, or passed over.
    Idle,
    Fine,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub tone: Tone,
    pub word: String,
}

impl Mark {
    pub fn new(tone: Tone, word: impl ToString) -> Self {
        Self { tone, word: word.to_string() }
    }

    /// Healthy, but not on the commit that its source has.
    pub fn behind() -> Self {
        Self::new(Tone::Idle, "Behind")
    }

    pub fn of_subject(subject: &Subject) -> Self {
        let is_held = matches!(subject.report.wait_reason(), Some(WaitReason::Paused | WaitReason::RolledBack));
        let tone = match () {
            () if subject.is_stalled() => Tone::Failed,
            () if subject.is_ready() && subject.is_kept_back => return Self::behind(),
            () if subject.is_ready() && subject.report.failures.is_empty() => Tone::Fine,
            () if subject.is_ready() => Tone::Warning,
            () if subject.is_current && is_held => Tone::Paused,
            () if subject.is_current && subject.has_only_drifted => {
                return Self::new(Tone::Warning, BundleState::Modified);
            }
            () => Tone::Busy,
        };
        Self::new(tone, subject.state())
    }

    pub fn of_standing(standing: &Standing) -> Self {
        let blocking = standing.failures.iter().find(|failure| !failure.tolerated);
        match (blocking, standing.state, standing.failures.first()) {
            (Some(failure), ..) => Self::new(Tone::Failed, failure.reason),
            (None, BundleState::Ready, None) => Self::new(Tone::Fine, standing.state),
            (None, BundleState::Ready, Some(tolerated)) => Self::new(Tone::Warning, tolerated.reason),
            (None, BundleState::Modified, _) => Self::new(Tone::Warning, standing.state),
            (None, ..) if standing.wait == WaitReason::Paused => Self::new(Tone::Paused, standing.wait),
            (None, ..) => Self::new(Tone::Busy, standing.wait),
        }
    }

    pub fn of_step(outcome: StepOutcome) -> Self {
        let tone = match outcome {
            StepOutcome::Failed => Tone::Failed,
            StepOutcome::Tolerated => Tone::Warning,
            StepOutcome::Running => Tone::Busy,
            StepOutcome::Pending | StepOutcome::Skipped => Tone::Idle,
            StepOutcome::Succeeded => Tone::Fine,
        };
        Self::new(tone, outcome)
    }

    pub fn of_entry(result: EntryResult) -> Self {
        let tone = match result {
            EntryResult::Stalled => Tone::Failed,
            EntryResult::Progressing => Tone::Busy,
            EntryResult::Overtaken => Tone::Idle,
            EntryResult::Ready => Tone::Fine,
        };
        Self::new(tone, result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{FailureEntry, Reason};

    #[rstest::rstest]
    #[case(BundleState::Ready, &[], Tone::Fine, "Ready")]
    #[case(BundleState::Ready, &[true], Tone::Warning, "DeletionHeld")]
    #[case(BundleState::NotReady, &[true], Tone::Busy, "Progressing")]
    #[case(BundleState::NotReady, &[true, false], Tone::Failed, "TimedOut")]
    #[case(BundleState::Modified, &[], Tone::Warning, "Modified")]
    #[case(BundleState::WaitApplied, &[], Tone::Busy, "Progressing")]
    fn only_a_ready_deployment_without_failures_is_fine(
        #[case] state: BundleState,
        #[case] tolerated: &[bool],
        #[case] tone: Tone,
        #[case] word: &str,
    ) {
        let failure = |&tolerated| {
            let reason = if tolerated { Reason::DeletionHeld } else { Reason::TimedOut };
            FailureEntry { reason, tolerated, ..FailureEntry::default() }
        };
        let standing = Standing { failures: tolerated.iter().map(failure).collect(), ..Standing::new(state, "") };
        assert_eq!(Mark::of_standing(&standing), Mark::new(tone, word));
    }
}
