//! The pure function in which every controller's pass ends.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexSet;
use jiff::Timestamp;

use super::time_out::{self, Reading};
use super::{Outcome, Transition, conditions, entries, history, presentable, schedule};
use crate::api::{Chronicle, Class, FailureEntry, Report};

const QUIET_PERIOD: Duration = Duration::from_secs(10);
pub const MAX_LISTED_FAILURES: usize = 20;
const MAX_LISTED_WARNINGS: usize = 20;

/// All that `judge` knows besides the outcome.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances<'a> {
    /// The status as it is stored.
    pub previous: &'a Report,
    pub generation: i64,
    /// `Verdict::failing_since` of the pass before, if this process made it.
    pub failing_since: Option<Timestamp>,
    pub retry_budget: Duration,
    pub now: Timestamp,
    /// A random number from 0 to 1.
    pub jitter: f64,
}

/// What the reporter is to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub report: Report,
    /// Warning events, due if `report` is stored.
    pub events: Vec<Event>,
    /// When to make the next pass if nothing wakes the object sooner.
    pub next_pass: Option<Duration>,
    /// When the same outcome would be judged differently, because a failure or a wait has aged.
    pub ages_in: Option<Duration>,
    /// When the present run of retryable failures began.
    pub failing_since: Option<Timestamp>,
}

/// The verdict, with what it adds to the past of a GitRepo or HelmOp.
pub(crate) struct Judgement {
    pub verdict: Verdict,
    /// `None` for any other kind.
    pub chronicle: Option<Chronicle>,
    pub transitions: Vec<Transition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub reason: String,
    pub message: String,
}

impl Circumstances<'_> {
    pub(super) fn has_same_input(&self, outcome: &Outcome) -> bool {
        !outcome.input_changed && self.previous.observed_generation == self.generation
    }

    pub(super) fn quiet_period(&self) -> Duration {
        QUIET_PERIOD.min(self.retry_budget)
    }

    /// For how long a failure in housekeeping stays out of the status.
    pub(super) fn housekeeping_period(&self) -> Duration {
        QUIET_PERIOD.max(self.retry_budget)
    }

    pub(super) fn age(&self, since: Timestamp) -> Duration {
        self.now.duration_since(since).try_into().unwrap_or_default()
    }
}

/// A failure as the status lists it, and whether it turns the object red.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub entry: FailureEntry,
    pub stalls: bool,
}

impl Finding {
    pub fn is_own(&self) -> bool {
        self.entry.condition.is_some()
    }

    pub fn is_retrying(&self) -> bool {
        self.entry.class == Class::Retryable && !self.entry.tolerated
    }
}

/// Decides the conditions, the list of failures, the events and the next pass.
pub fn judge(outcome: &Outcome, given: &Circumstances) -> Verdict {
    judge_in_full(outcome, given).verdict
}

/// As `judge`, with the history and the transitions.
pub(crate) fn judge_in_full(outcome: &Outcome, given: &Circumstances) -> Judgement {
    let same_input = given.has_same_input(outcome);
    let failing_since = entries::failing_since(outcome, given, same_input);
    let mut findings = entries::findings(outcome, given, same_input, failing_since);
    let mut conditions = conditions::conditions(outcome, &findings, given, same_input);
    let Reading { run_out, left: times_out_in } = time_out::read(outcome, &findings, &conditions, given);
    if !run_out.is_empty() {
        findings.extend(run_out);
        entries::sort(&mut findings);
        conditions = conditions::conditions(outcome, &findings, given, same_input);
    }
    let listed = listed(&findings);
    let report = Report {
        conditions,
        failures: listed.iter().map(|finding| finding.entry.clone()).collect(),
        failure_count: findings.len() + outcome.inherited_unlisted,
        warnings: warnings(outcome, given.previous, same_input || outcome.keeps_failures),
        observed_generation: given.generation,
    };
    let ages_in = schedule::ages_in(outcome, &findings, failing_since, given);
    let past = outcome.source.as_ref().map(|source| history::advance(source, outcome, &findings, &report, given));
    let (chronicle, transitions) = past.unzip();
    let verdict = Verdict {
        events: events(&listed, &report, given.previous),
        next_pass: schedule::next_pass(outcome, &findings, failing_since, ages_in, given),
        // A time-out calls for a new verdict, but for no fetch.
        ages_in: ages_in.into_iter().chain(times_out_in).min(),
        failing_since,
        report,
    };
    Judgement { verdict, chronicle, transitions: transitions.unwrap_or_default() }
}

/// The first of each reason has its place, so that one cause on many clusters hides no other.
fn listed(findings: &[Finding]) -> Vec<&Finding> {
    let mut seen = BTreeSet::new();
    let (firsts, repeats): (Vec<_>, Vec<_>) =
        findings.iter().enumerate().partition(|(_, it)| seen.insert((it.entry.reason, it.entry.tolerated)));
    let mut listed: Vec<_> = firsts.into_iter().chain(repeats).take(MAX_LISTED_FAILURES).collect();
    listed.sort_by_key(|(position, _)| *position);
    listed.into_iter().map(|(_, finding)| finding).collect()
}

/// Its own come before its children's.
fn warnings(outcome: &Outcome, previous: &Report, still_stand: bool) -> Vec<String> {
    let own = match &outcome.warnings {
        Some(warnings) => warnings.as_slice(),
        None if !still_stand => &[],
        None if previous.warnings.len() > MAX_LISTED_WARNINGS => return previous.warnings.clone(),
        None => &previous.warnings,
    };
    let all: IndexSet<&String> = own.iter().chain(&outcome.inherited_warnings).collect();
    let mut listed: Vec<_> = all.iter().take(MAX_LISTED_WARNINGS).map(|text| presentable(text)).collect();
    if all.len() > listed.len() {
        listed.push(format!("and {} more", all.len() - listed.len()));
    }
    listed
}

/// One event for each failure that has just begun to need someone's attention, and one for each new warning.
fn events(listed: &[&Finding], report: &Report, previous: &Report) -> Vec<Event> {
    let was_stalled = previous.is(crate::api::ConditionType::Stalled);
    let is_news = |entry: &FailureEntry| {
        let was_listed = previous.failures.iter().any(|old| entries::same_failure(old, entry));
        !was_listed || (entry.class == Class::Retryable && !entry.tolerated && !was_stalled)
    };
    let failures = listed
        .iter()
        .filter(|finding| (finding.stalls || finding.entry.tolerated) && is_news(&finding.entry))
        .map(|finding| Event { reason: finding.entry.reason.to_string(), message: finding.entry.message.clone() });
    let warnings = report
        .warnings
        .iter()
        .filter(|warning| !previous.warnings.contains(warning))
        .map(|warning| Event { reason: "Ignored".into(), message: warning.clone() });
    let mut events: Vec<_> = failures.chain(warnings).collect();
    // The same failure on many clusters is one event.
    events.dedup();
    events
}
