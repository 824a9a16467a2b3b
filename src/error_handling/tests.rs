//! The conditions, failures and next pass that `judge` makes of an outcome.

use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use rstest::rstest;
use strum::IntoEnumIterator;

use super::*;
use crate::api::ConditionType::{self, *};
use crate::api::{Class, Condition, Reason, Report, Truth, WaitReason};

/// An object and the process that reconciles it.
pub struct Subject {
    pub report: Report,
    pub generation: i64,
    failing_since: Option<Timestamp>,
    clocks: Clocks,
    pub now: Timestamp,
}

impl Subject {
    pub fn new() -> Self {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        Self { report: Report::default(), generation: 1, failing_since: None, clocks: Clocks::default(), now }
    }

    pub fn healthy() -> Self {
        let mut subject = Self::new();
        subject.pass(&Outcome::of(GitPolling, Ok(Progress::Done)));
        subject
    }

    pub fn pass(&mut self, outcome: &Outcome) -> Verdict {
        let given = Circumstances {
            previous: &self.report,
            generation: self.generation,
            failing_since: self.failing_since,
            retry_budget: Duration::from_secs(120),
            now: self.now,
            jitter: 0.0,
        };
        let mut outcome = outcome.clone();
        self.clocks.time(&mut outcome, &given);
        let verdict = judge(&outcome, &given);
        self.report = serde_json::from_slice(&serde_json::to_vec(&verdict.report).unwrap()).unwrap();
        self.failing_since = verdict.failing_since;
        verdict
    }

    pub fn after(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self
    }

    pub fn restart(&mut self) -> &mut Self {
        (self.failing_since, self.clocks) = Default::default();
        self
    }

    pub fn shows(&self) -> String {
        let word = |it: &Condition| format!("{}={}/{}", it.kind, it.status, it.reason).trim_end_matches('/').to_owned();
        self.report.conditions.iter().map(word).collect::<Vec<_>>().join(" ")
    }
}

pub fn failing(condition: ConditionType, reason: Reason) -> Outcome {
    Outcome::of(condition, Err(Failure::new(reason, format!("{reason} happened"))))
}

#[rstest]
#[case::healthy(Ok(Progress::Done), "Ready=True Deployed=True")]
#[case::nothing_defaults_to_success(
    Ok(Progress::Unknown),
    "Ready=False/Progressing Reconciling=True/Progressing Deployed=True"
)]
#[case::paused(Ok(Progress::Paused("held".into())), "Ready=False/Paused Deployed=True")]
#[case::dependency(
    Ok(Progress::Waiting("db".into())),
    "Ready=False/DependencyNotReady Reconciling=True/DependencyNotReady Deployed=True"
)]
#[case::terminal(
    Err(Failure::new(Reason::RenderFailed, "no")),
    "Ready=False/RenderFailed Stalled=True/RenderFailed Deployed=False/RenderFailed"
)]
#[case::brief(
    Err(Failure::new(Reason::ApiUnavailable, "no")),
    "Ready=False/Progressing Reconciling=True/Progressing Deployed=Unknown"
)]
fn a_first_pass_gives(#[case] result: Result<Progress>, #[case] expected: &str) {
    let mut subject = Subject::new();
    subject.pass(&Outcome::of(Deployed, result));
    assert_eq!(subject.shows(), expected);
}

#[test]
fn an_outage_is_silent_then_retrying_then_stalled_then_clears() {
    let mut subject = Subject::healthy();
    let healthy = subject.report.clone();
    let down = failing(GitPolling, Reason::GitUnreachable);
    subject.pass(&down);
    subject.after(9).pass(&down);
    assert_eq!(subject.report, healthy);

    assert_eq!(subject.after(1).pass(&down).events, []);
    assert_eq!(subject.shows(), "Ready=True Retrying=True/GitUnreachable GitPolling=Unknown/GitUnreachable");

    assert_eq!(subject.restart().after(110).pass(&down).events.len(), 1);
    assert_eq!(
        subject.shows(),
        "Ready=False/GitUnreachable Stalled=True/GitUnreachable Retrying=True/GitUnreachable \
         GitPolling=False/GitUnreachable"
    );

    let stalled = subject.report.clone();
    let other_words = Outcome::of(GitPolling, Err(Failure::new(Reason::GitUnreachable, "connection reset")));
    assert_eq!(subject.restart().after(30).pass(&other_words).events, []);
    assert_eq!(subject.report, stalled);

    subject.pass(&Outcome::of(GitPolling, Ok(Progress::Done)));
    assert_eq!(subject.shows(), "Ready=True GitPolling=True");
}

#[test]
fn retries_double_up_to_a_limit_with_a_pass_at_each_threshold() {
    let mut subject = Subject::healthy();
    let mut waits = Vec::new();
    for _ in 0..12 {
        let wait = subject.pass(&failing(GitPolling, Reason::GitUnreachable)).next_pass.unwrap();
        subject.now += wait;
        waits.push(wait.as_millis());
    }
    assert_eq!(waits, [250, 500, 1000, 2000, 4000, 2250, 8000, 16000, 30000, 30000, 26000, 30000]);
}

#[rstest]
#[case::watched(Failure::new(Reason::SecretNotFound, "no"), None, None)]
#[case::unwatched(Failure::new(Reason::Forbidden, "no"), None, Some(60))]
#[case::at_each_poll(Failure::new(Reason::GitAuthFailed, "no"), Some(300), Some(300))]
#[case::retry_after(
    Failure::new(Reason::RateLimited, "no").retry_after(Some(Duration::from_secs(90))),
    Some(15),
    Some(90)
)]
fn the_next_pass_is_due(#[case] failure: Failure, #[case] poll: Option<u64>, #[case] expected: Option<u64>) {
    let outcome = Outcome { poll_every: poll.map(Duration::from_secs), ..Outcome::of(Ready, Err(failure)) };
    assert_eq!(Subject::new().pass(&outcome).next_pass, expected.map(Duration::from_secs));
}

#[test]
fn a_terminal_failure_stands_through_an_outage_but_not_through_a_new_input() {
    let mut subject = Subject::new();
    subject.pass(&failing(Deployed, Reason::ApplyRejected));
    let stalled = subject.report.clone();
    subject.restart().after(60).pass(&failing(Deployed, Reason::ApiUnavailable));
    assert_eq!(subject.report, stalled);

    subject.generation += 1;
    subject.pass(&failing(Deployed, Reason::ApiUnavailable));
    assert_eq!(subject.shows(), "Ready=False/Progressing Reconciling=True/Progressing Deployed=Unknown");
}

#[test]
fn a_stage_that_passes_clears_its_failure_even_if_the_next_is_inconclusive() {
    let mut subject = Subject::new();
    subject.pass(&failing(Accepted, Reason::SecretNotFound));
    let mut outcome = failing(GitPolling, Reason::GitUnreachable);
    outcome.record(Accepted, []);
    subject.pass(&outcome);
    assert_eq!(subject.report.failures, []);
    assert_eq!(subject.report.wait_reason(), Some(WaitReason::Progressing));
}

#[test]
fn a_tolerated_failure_is_listed_and_holds_nothing_up() {
    let mut subject = Subject::new();
    let mut outcome = Outcome::of(Monitored, Ok(Progress::Done));
    outcome.record(Monitored, [Failure::new(Reason::AssertionFailed, "false").tolerated()]);
    subject.pass(&outcome);
    assert_eq!(subject.shows(), "Ready=True Degraded=True/AssertionFailed Monitored=True");
    assert!(subject.report.failures[0].tolerated);
}

#[test]
fn a_childs_failure_keeps_its_reason_and_long_lists_keep_their_count() {
    let mut child = Subject::new();
    let mut outcome = Outcome::default();
    outcome.record(Deployed, (0..50).map(|n| Failure::new(Reason::JobFailed, n).on_object(n)));
    child.pass(&outcome);
    assert_eq!((child.report.failures.len(), child.report.failure_count), (MAX_LISTED_FAILURES, 50));

    let mut parent = Subject::new();
    let progress = Progress::Working("ErrApplied(1) [Cluster a/b: 0]".into());
    parent.pass(&Outcome { inherited: child.report.failures, inherited_unlisted: 30, progress, ..Outcome::default() });
    assert_eq!(parent.shows(), "Ready=False/JobFailed Stalled=True/JobFailed");
    assert_eq!(parent.report.conditions[0].message, "JobFailed: 0; 1; 10; and 17 more; ErrApplied(1) [Cluster a/b]");
    assert_eq!(parent.report.failure_count, 50);
}

#[test]
fn another_writers_condition_is_kept() {
    let mut subject = Subject::new();
    subject.report.conditions.push(Condition { kind: "Imported".into(), status: Truth::True, ..Condition::default() });
    subject.pass(&Outcome::of(Ready, Ok(Progress::Done)));
    assert_eq!(subject.shows(), "Ready=True Imported=True");
}

fn any_outcome() -> impl Strategy<Value = Outcome> {
    let failure = (prop::sample::select(Reason::iter().collect::<Vec<_>>()), 0..3u8, prop::bool::weighted(0.1))
        .prop_map(|(reason, cluster, tolerated)| {
            let failure = Failure::new(reason, format!("{reason} on {cluster}")).on_cluster(cluster);
            if tolerated { failure.tolerated() } else { failure }
        });
    let stage = (prop::sample::select(vec![Ready, Accepted, Deployed]), prop::collection::vec(failure, 0..3));
    let progress = prop::sample::select(vec![
        Progress::Unknown,
        Progress::Done,
        Progress::Working("working".into()),
        Progress::Waiting("waiting".into()),
        Progress::Paused(String::new()),
    ]);
    (prop::collection::vec(stage, 0..3), progress).prop_map(|(stages, progress)| {
        let mut outcome = Outcome { progress, ..Outcome::default() };
        stages.into_iter().for_each(|(condition, failures)| outcome.record(condition, failures));
        outcome
    })
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn any_sequence_of_outcomes_gives_a_truthful_status(
        steps in prop::collection::vec((any_outcome(), 0..90u64, prop::bool::weighted(0.2), any::<bool>()), 1..20)
    ) {
        let mut subject = Subject::new();
        let mut is_outstanding = true;
        for (outcome, seconds, edited, restarted) in steps {
            subject.generation += i64::from(edited);
            is_outstanding = match outcome.progress {
                Progress::Unknown => is_outstanding || edited,
                ref known => *known != Progress::Done,
            };
            if restarted {
                subject.restart();
            }
            let verdict = subject.after(seconds).pass(&outcome);
            let report = subject.report.clone();

            let is_terminal = outcome.failures().any(|it| it.class() == Class::Terminal && !it.tolerated);
            prop_assert!(!(report.is(Ready) && (is_outstanding || is_terminal)));
            prop_assert!(!(report.is(Stalled) && (report.is(Reconciling) || report.is(Ready))));
            prop_assert!(!is_terminal || report.is(Stalled));
            prop_assert_eq!(report.conditions[0].kind.as_str(), "Ready");
            prop_assert_eq!(report.conditions[0].message.is_empty(), report.is(Ready));
            if outcome.failures().any(Failure::is_retryable) {
                prop_assert!(verdict.next_pass.is_some_and(|wait| wait <= Duration::from_secs(30)));
            }

            let again = subject.pass(&outcome);
            prop_assert_eq!(serde_json::to_string(&again.report)?, serde_json::to_string(&report)?);
            prop_assert_eq!(again.events, []);
        }
    }
}
