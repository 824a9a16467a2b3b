//! Decides when the next pass is due.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;

use super::catalogue::{Recovery, describe};
use super::failure::Origin;
use super::verdict::{Circumstances, Finding};
use super::{Failure, Outcome};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// No server can put us off for longer.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
pub const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
/// A failure that is this old may cost no more than three writes a minute.
pub(crate) const LASTING: Duration = Duration::from_secs(600);
const FIRST_SLOW_RETRY: Duration = Duration::from_secs(5);
const LONGEST_SLOW_RETRY: Duration = Duration::from_secs(300);
const JITTER: f64 = 0.1;

/// The time until a retryable failure leaves the quiet period or the budget.
pub(super) fn ages_in(
    outcome: &Outcome,
    findings: &[Finding],
    failing_since: Option<Timestamp>,
    given: &Circumstances,
) -> Option<Duration> {
    let left = |since, span: Duration| span.checked_sub(given.age(since)).filter(|left| !left.is_zero());
    let until_listed = failing_since.and_then(|since| left(since, given.quiet_period()));
    let housekeeping = outcome.housekeeping_since.and_then(|since| left(since, given.housekeeping_period()));
    let retrying = findings.iter().filter(|finding| finding.is_retrying());
    let until_stalled = retrying.filter_map(|finding| left(finding.entry.since.timestamp(), given.retry_budget));
    until_stalled.chain(until_listed).chain(housekeeping).min()
}

pub(super) fn next_pass(
    outcome: &Outcome,
    findings: &[Finding],
    failing_since: Option<Timestamp>,
    ages_in: Option<Duration>,
    given: &Circumstances,
) -> Option<Duration> {
    let jittered = |wait: Duration| wait.mul_f64(1.0 + JITTER * given.jitter.clamp(0.0, 1.0));
    let retry = failing_since.map(|since| jittered(backoff(given.age(since))).min(LONGEST_RETRY));
    let needs_recheck =
        findings.iter().any(|finding| finding.is_own() && describe(finding.entry.reason).recovery == Recovery::Recheck);
    let look_again = outcome.poll_every.or(needs_recheck.then_some(RECHECK_INTERVAL)).map(jittered);
    let is_long_refused = |failure: &Failure| {
        let listed = || findings.iter().find(|finding| finding.is_own() && finding.entry.reason == failure.reason);
        let since = if failure.is_retryable() { failing_since } else { listed().map(|it| it.entry.since.timestamp()) };
        failure.origin == Origin::Refusal && since.is_some_and(|since| given.age(since) >= LASTING)
    };
    // A lasting refusal is tried less often, to stay within the writes that `LASTING` allows: a retry may write an
    // object in two ways, and a poll writes it once.
    let (retry, look_again) = match outcome.failures().any(is_long_refused) {
        true => (retry.map(|_| jittered(RECHECK_INTERVAL)), look_again.map(|wait| wait.max(LONGEST_RETRY))),
        false => (retry, look_again),
    };
    let soonest = [retry, look_again, ages_in, outcome.expires_in].into_iter().flatten().min()?;
    let asked = outcome.failures().filter_map(|failure| failure.retry_after).max().unwrap_or_default();
    Some(soonest.max(asked.min(LONGEST_RETRY_AFTER)))
}

/// For one of several things that a pass tries, and that has been failing for `age`. `None` if only an input can mend
/// it.
pub(crate) fn next_try(failure: &Failure, age: Duration) -> Option<Duration> {
    let wait = match describe(failure.reason).recovery {
        Recovery::OnChange => return None,
        Recovery::Recheck => RECHECK_INTERVAL,
        Recovery::Retry | Recovery::Outage => backoff(age),
    };
    Some(wait.max(failure.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER)))
}

/// The step of the doubling series that a run of failures has reached. Going by its age, not by a count of tries,
/// gives the same answer after a restart, and however often an event wakes the object in between.
pub fn backoff(age: Duration) -> Duration {
    let series =
        ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(LONGEST_RETRY).without_max_times();
    let mut waited = Duration::ZERO;
    let reached = |step: &Duration| {
        waited += *step;
        waited > age || *step >= LONGEST_RETRY
    };
    series.build().find(reached).unwrap_or(LONGEST_RETRY)
}

/// The wait before the next try, for code that counts the `retries` that it has made: 250 ms, doubling to 30 s.
pub(crate) fn retry_delay(retries: u32) -> Duration {
    doubled(FIRST_RETRY, retries).min(LONGEST_RETRY)
}

/// As `retry_delay`, where a try does real work, such as running a hook or undoing drift: 5 s, doubling to 5 min.
pub(crate) fn slow_retry_delay(retries: u32) -> Duration {
    doubled(FIRST_SLOW_RETRY, retries).min(LONGEST_SLOW_RETRY)
}

fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times))
}
