//! Turns findings and progress into conditions.

use indexmap::IndexSet;
use strum::IntoEnumIterator;

use super::verdict::{Circumstances, Finding};
use super::{Outcome, Progress, capped, redact};
use crate::api::{Condition, ConditionType, FailureEntry, Report, Time, Truth, WaitReason};

const MAX_CONDITION_MESSAGE_BYTES: usize = 4096;
const MAX_FAILURES_IN_MESSAGE: usize = 3;

/// A condition without its timestamps.
#[derive(Clone)]
struct Draft {
    status: Truth,
    reason: String,
    message: String,
}

impl Draft {
    fn new(status: Truth, reason: impl ToString, message: &str) -> Self {
        Self { status, reason: reason.to_string(), message: capped(redact(message), MAX_CONDITION_MESSAGE_BYTES) }
    }

    fn plain(status: Truth) -> Self {
        Self { status, reason: String::new(), message: String::new() }
    }

    fn of(finding: &Finding) -> Self {
        Self::new(Truth::True, finding.entry.reason, &finding.entry.message)
    }

    fn with(&self, status: Truth) -> Self {
        Self { status, ..self.clone() }
    }
}

/// Ready comes first; conditions of other writers come last, untouched.
pub(super) fn conditions(
    outcome: &Outcome,
    findings: &[Finding],
    given: &Circumstances,
    same_input: bool,
) -> Vec<Condition> {
    let standing = same_input.then_some(given.previous);
    let progress = outcome.progress_or_wait();
    let stall = stall(findings, &progress);
    let retrying = findings.iter().find(|finding| finding.is_retrying());
    let wait = if stall.is_some() { None } else { wait(&progress, standing, retrying.is_some()) };
    let ready = match (&stall, &wait, rollback(outcome, given.previous)) {
        (Some(stall), ..) => stall.with(Truth::False),
        (None, Some((reason @ WaitReason::Paused, message)), _) | (None, Some((reason, message)), None) => {
            Draft::new(Truth::False, reason, message)
        }
        (None, _, Some(message)) => Draft::new(Truth::False, WaitReason::RolledBack, message),
        (None, None, None) => Draft::plain(Truth::True),
    };

    let draft = |kind| match kind {
        ConditionType::Ready => Some(ready.clone()),
        ConditionType::Reconciling => {
            let under_way = wait.as_ref().filter(|(reason, _)| *reason != WaitReason::Paused);
            under_way.map(|(reason, message)| Draft::new(Truth::True, reason, message))
        }
        ConditionType::Stalled => stall.clone(),
        ConditionType::Retrying => retrying.map(Draft::of),
        ConditionType::Degraded => findings.iter().find(|finding| finding.entry.tolerated).map(Draft::of),
        stage => stage_condition(stage, outcome, findings, stall.as_ref(), given.previous, same_input),
    };
    let is_foreign = |old: &&Condition| ConditionType::iter().all(|ours| old.kind != <&str>::from(ours));
    ConditionType::iter()
        .filter_map(|kind| Some(stamped(kind, draft(kind)?, given, same_input)))
        .chain(given.previous.conditions.iter().filter(is_foreign).cloned())
        .collect()
}

/// The words for a rollback that is in force. A pass that knows nothing of the source ends none.
fn rollback<'a>(outcome: &'a Outcome, previous: &'a Report) -> Option<&'a str> {
    match &outcome.source {
        Some(source) => source.rollback.as_deref(),
        None => (previous.wait_reason() == Some(WaitReason::RolledBack)).then(|| previous.ready_message()),
    }
}

/// A failure as the start of a message. The reason leads, as the Rancher UI would give a path or URL a capital letter.
pub(crate) fn headline(entry: &FailureEntry) -> String {
    match entry.place.cluster.as_ref().filter(|cluster| !entry.message.contains(*cluster)) {
        Some(cluster) => format!("{}: {} (cluster {cluster})", entry.reason, entry.message),
        None => format!("{}: {}", entry.reason, entry.message),
    }
}

/// The Stalled condition: the causes, and then the counts of a roll-up.
fn stall(findings: &[Finding], progress: &Progress) -> Option<Draft> {
    let stalling = || findings.iter().filter(|finding| finding.stalls);
    let first = &stalling().next()?.entry;
    let causes: IndexSet<&String> = stalling().map(|finding| &finding.entry.message).collect();
    let shown = || causes.iter().take(MAX_FAILURES_IN_MESSAGE);
    let mut parts = vec![headline(first)];
    parts.extend(shown().skip(1).map(ToString::to_string));
    if causes.len() > MAX_FAILURES_IN_MESSAGE {
        parts.push(format!("and {} more", causes.len() - MAX_FAILURES_IN_MESSAGE));
    }
    if let Progress::Working(counts) | Progress::Waiting(counts) | Progress::Paused(counts) = progress
        && !counts.is_empty()
        && *counts != first.message
        && stalling().any(|finding| !finding.is_own())
    {
        parts.push(shown().fold(counts.clone(), |counts, cause| counts.replace(&format!(": {cause}]"), "]")));
    }
    Some(Draft::new(Truth::True, first.reason, &parts.join("; ")))
}

/// Why an object that is not stalled is not ready either; `None` if it is ready.
fn wait(progress: &Progress, standing: Option<&Report>, retrying: bool) -> Option<(WaitReason, String)> {
    let (reason, message) = match progress {
        Progress::Done => return None,
        Progress::Working(text) => (WaitReason::Progressing, text.as_str()),
        Progress::Waiting(text) => (WaitReason::DependencyNotReady, text.as_str()),
        Progress::Paused(text) => (WaitReason::Paused, text.as_str()),
        Progress::Unknown if standing.is_some_and(Report::is_deployed) => return None,
        Progress::Unknown => standing
            .and_then(|old| old.holding(ConditionType::Reconciling).or(old.condition(ConditionType::Ready)))
            .and_then(|old| Some((old.reason.parse().ok()?, old.message.as_str())))
            .unwrap_or((WaitReason::Progressing, "")),
    };
    let reason = match reason {
        WaitReason::Progressing | WaitReason::ProgressingWithRetry if retrying => WaitReason::ProgressingWithRetry,
        WaitReason::Progressing | WaitReason::ProgressingWithRetry => WaitReason::Progressing,
        WaitReason::DependencyNotReady | WaitReason::Paused | WaitReason::RolledBack => reason,
    };
    Some((reason, if message.is_empty() { "work is in progress" } else { message }.to_owned()))
}

fn stage_condition(
    kind: ConditionType,
    outcome: &Outcome,
    findings: &[Finding],
    stall: Option<&Draft>,
    previous: &Report,
    same_input: bool,
) -> Option<Draft> {
    let own = || findings.iter().filter(|finding| finding.entry.condition == Some(kind));
    if let (Some(finding), Some(stall)) = (own().find(|finding| finding.stalls), stall) {
        // The Rancher UI would make a red badge "Processed" of Processed=False.
        let status = if kind == ConditionType::Processed { Truth::Unknown } else { Truth::False };
        return Some(Draft { reason: finding.entry.reason.to_string(), ..stall.with(status) });
    }
    if let Some(finding) = own().find(|finding| finding.is_retrying()) {
        return Some(Draft::new(Truth::Unknown, finding.entry.reason, ""));
    }
    let old = previous.condition(kind);
    let still_true = same_input && old.is_some_and(|old| old.status == Truth::True);
    let unsettled = Draft::plain(if still_true { Truth::True } else { Truth::Unknown });
    match outcome.reached(kind) {
        None => old.map(|_| unsettled),
        Some(stage) if stage.pending => Some(Draft::plain(Truth::Unknown)),
        Some(stage) if stage.failures.iter().all(|failure| failure.tolerated) => Some(Draft::plain(Truth::True)),
        Some(_) => Some(unsettled),
    }
}

fn stamped(kind: ConditionType, draft: Draft, given: &Circumstances, same_input: bool) -> Condition {
    let now = Time::from(given.now);
    let same_status = given.previous.condition(kind).filter(|old| old.status == draft.status);
    let same_words = same_status.filter(|old| old.reason == draft.reason && old.message == draft.message);
    // New work gets its whole time-out.
    let same_words = same_words.filter(|_| same_input || kind != ConditionType::Reconciling);
    Condition {
        kind: kind.to_string(),
        last_transition_time: same_status.and_then(|old| old.last_transition_time).or(Some(now)),
        last_update_time: same_words.and_then(|old| old.last_update_time).or(Some(now)),
        observed_generation: Some(given.generation),
        status: draft.status,
        reason: draft.reason,
        message: draft.message,
    }
}
