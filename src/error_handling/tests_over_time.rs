//! What becomes of failures and waits that last.

use std::time::Duration;

use kube::core::Status;
use rstest::rstest;

use super::tests::{Subject, failing};
use super::*;
use crate::api::ConditionType::*;
use crate::api::Reason;

const MINUTE: Duration = Duration::from_secs(60);

fn refusal(code: u16, message: &str) -> Failure {
    ApiError::new("write", kube::Error::Api(Status::failure(message, "").with_code(code).boxed())).into()
}

fn waiting_for(what: &str) -> Outcome {
    let time_out = Some((5 * MINUTE, Failure::new(Reason::TimedOut, format!("{what} is late"))));
    Outcome { time_out, ..Outcome::of(Deployed, Ok(Progress::Waiting(what.into()))) }
}

#[rstest]
#[case(Failure::new(Reason::Conflict, "it has changed"))]
#[case(Failure::new(Reason::Forbidden, "no finalizers").housekeeping())]
fn housekeeping_is_named_once_it_outlasts_the_budget(#[case] failure: Failure) {
    let (mut subject, reason) = (Subject::healthy(), failure.reason);
    let (healthy, outcome) = (subject.report.clone(), Outcome::of(Ready, Err(failure)));
    subject.pass(&outcome);
    subject.after(119).pass(&outcome);
    assert_eq!(subject.report, healthy);
    subject.after(1).pass(&outcome);
    assert!(subject.shows().starts_with(&format!("Ready=False/{reason} Stalled=True")), "{}", subject.shows());
    let stalled = subject.report.clone();
    subject.restart().after(30).pass(&outcome);
    assert_eq!(subject.report, stalled);
    subject.pass(&Outcome::of(Ready, Ok(Progress::Done)));
    assert!(subject.report.is(Ready));
}

#[test]
fn one_conflict_beside_a_long_failure_is_not_named() {
    let (mut subject, mut outcome) = (Subject::new(), failing(Deployed, Reason::KindNotFound));
    subject.pass(&outcome);
    outcome.record(Ready, [Failure::new(Reason::Conflict, "it has changed")]);
    outcome.housekeeping_since = Some(subject.after(500).now);
    subject.pass(&outcome);
    assert_eq!(Vec::from_iter(subject.report.failures.iter().map(|it| it.reason)), [Reason::KindNotFound]);
}

#[test]
fn a_wait_that_ends_a_pass_is_progress_until_its_time_out() {
    let mut subject = Subject::healthy();
    let outcome = Outcome::of(Ready, Err(Failure::waiting(Reason::SecretNotFound, "waiting for the Secret")));
    subject.pass(&outcome);
    subject.after(599).pass(&outcome);
    assert_eq!((subject.report.ready_message(), subject.report.failure_count), ("waiting for the Secret", 0));
    subject.after(1).pass(&outcome);
    assert!(subject.shows().starts_with("Ready=False/SecretNotFound Stalled=True"), "{}", subject.shows());
}

#[test]
fn progress_that_stands_still_times_out_through_a_restart_and_recovers() {
    let mut subject = Subject::new();
    let verdict = subject.pass(&waiting_for("db"));
    assert_eq!((verdict.ages_in, verdict.next_pass), (Some(5 * MINUTE), None));
    assert_eq!(subject.restart().after(300).pass(&waiting_for("db")).events.len(), 1);
    assert_eq!(subject.report.ready_message(), "TimedOut: db is late");

    let stalled = subject.report.clone();
    for outcome in [waiting_for("db"), Outcome::default(), waiting_for("db")] {
        assert_eq!(subject.restart().after(60).pass(&outcome).events, []);
        assert_eq!(subject.report, stalled);
    }
    subject.pass(&Outcome::of(Deployed, Ok(Progress::Done)));
    assert_eq!(subject.shows(), "Ready=True Deployed=True");
}

#[rstest]
#[case::it_moved_on(waiting_for("cache"), 0)]
#[case::it_was_edited(waiting_for("db"), 1)]
#[case::it_is_paused(Outcome { progress: Progress::Paused("db".into()), ..waiting_for("db") }, 0)]
fn the_clock_begins_again(#[case] outcome: Outcome, #[case] edits: i64) {
    let mut subject = Subject::new();
    subject.pass(&waiting_for("db"));
    subject.generation += edits;
    subject.after(200).pass(&outcome);
    subject.after(200).pass(&outcome);
    assert_eq!(subject.report.failures, []);
}

#[rstest]
#[case(failing(Deployed, Reason::ApplyRejected))]
#[case(failing(Deployed, Reason::RegistryUnreachable))]
#[case(waiting_for("db"))]
fn a_pause_keeps_the_failure_of_the_work_that_it_holds(#[case] before: Outcome) {
    let mut subject = Subject::new();
    subject.pass(&before);
    subject.after(300).pass(&before);
    let failures = subject.report.failures.clone();
    subject.generation += 1;
    let paused = Outcome { keeps_failures: true, ..Outcome::of(Deployed, Ok(Progress::Paused("paused".into()))) };
    assert_eq!(subject.after(5).pass(&paused).events, []);
    assert!(subject.report.failures == failures && subject.report.is(Stalled));
}

#[rstest]
#[case(Deployed, Reason::ClusterUnreachable)]
#[case(BESIDE_THE_STAGES, Reason::WatchFailing)]
fn a_pause_keeps_no_outage_that_is_over(#[case] stage: crate::api::ConditionType, #[case] reason: Reason) {
    let mut subject = Subject::new();
    subject.pass(&failing(stage, reason));
    subject.after(300).pass(&failing(stage, reason));
    assert!(subject.report.is(Stalled));
    subject.pass(&Outcome { keeps_failures: true, ..Outcome::of(stage, Ok(Progress::Paused("paused".into()))) });
    assert_eq!(subject.report.failures, []);
}

/// Each cluster comes with the number of its work.
fn awaiting(clusters: &[(&str, u64)]) -> Outcome {
    let awaited = |&(cluster, work): &(&str, u64)| {
        let failure = Failure::new(Reason::TimedOut, "it is late").on_cluster(cluster);
        Awaited { patience: 5 * MINUTE, failure, work, since: None }
    };
    let progress = Progress::Working(format!("{clusters:?}"));
    Outcome { awaited: clusters.iter().map(awaited).collect(), ..Outcome::of(Accepted, Ok(progress)) }
}

fn late(subject: &Subject) -> Vec<&str> {
    subject.report.failures.iter().filter_map(|it| it.place.cluster.as_deref()).collect()
}

#[test]
fn each_child_has_a_clock_of_its_own() {
    let mut subject = Subject::new();
    subject.pass(&awaiting(&[("a", 1), ("b", 1), ("c", 1)]));
    let verdict = subject.after(200).pass(&awaiting(&[("a", 2), ("b", 1), ("c", 1)]));
    assert_eq!(verdict.ages_in, Some(Duration::from_secs(100)));
    subject.after(100).pass(&awaiting(&[("a", 2), ("b", 1), ("c", 1), ("d", 1)]));
    assert_eq!(late(&subject), ["b", "c"]);
    subject.pass(&Outcome::default());
    assert_eq!(late(&subject), ["b", "c"]);
    subject.after(200).pass(&awaiting(&[("a", 2), ("c", 2), ("d", 1)]));
    assert_eq!(late(&subject), ["a"]);
}

#[test]
fn the_clocks_of_children_survive_a_restart() {
    let (mut subject, outcome) = (Subject::new(), awaiting(&[("a", 1)]));
    subject.pass(&outcome);
    subject.restart().after(300).pass(&outcome);
    let stalled = subject.report.clone();
    subject.restart().after(10).pass(&outcome);
    assert_eq!((late(&subject), &subject.report), (vec!["a"], &stalled));
}

#[test]
fn another_pod_in_a_lasting_failure_is_named() {
    let crash = |pod| Outcome::of(Ready, Err(Failure::new(Reason::WorkloadFailed, format!("see the log of {pod}"))));
    let mut subject = Subject::new();
    subject.pass(&crash("web-1"));
    subject.after(900).pass(&crash("web-2"));
    assert!(subject.report.ready_message().ends_with("web-2"));
}

#[test]
fn other_words_for_a_lasting_failure_are_shown_in_the_end() {
    let (mut subject, saying) = (Subject::new(), |words| Outcome::of(Ready, Err(refusal(400, words))));
    subject.pass(&saying("no labels"));
    subject.after(900).pass(&saying("no limits"));
    subject.after(60).pass(&saying("no probes"));
    assert!(subject.report.ready_message().ends_with("no limits"));
    subject.after(240).pass(&saying("no probes"));
    assert!(subject.report.ready_message().ends_with("no probes"));
}

/// `requests` is how many refused writes a pass makes. The failure is told which pass it is.
#[rstest]
#[case::a_refused_object(|_| refusal(422, "invalid"), None, 2)]
#[case::a_conflict(|_| refusal(409, "modified"), None, 2)]
#[case::a_webhook_that_is_down(|n| refusal(500, &format!("failed calling webhook from port {n}")), None, 2)]
#[case::a_policy_that_quotes_request_ids(|n| refusal(400, &format!("denied request a{n}")), None, 2)]
#[case::a_refused_bundle_of_a_source_that_polls_fast(|_| refusal(403, "denied"), Some(1), 1)]
#[case::a_failing_write_of_a_source_that_polls_fast(|_| refusal(503, "later"), Some(1), 1)]
#[case::words_that_never_repeat(|n| Failure::new(Reason::RenderFailed, "x".repeat(n % 500 + 1)), Some(1), 0)]
#[case::reasons_that_alternate(|n| Failure::new([Reason::GitUnreachable, Reason::RateLimited][n % 2], "no"), Some(1), 0)]
fn a_failure_that_has_lasted_ten_minutes_writes_at_most_three_times_a_minute(
    #[case] failure: fn(usize) -> Failure,
    #[case] poll_seconds: Option<u64>,
    #[case] requests: usize,
) {
    let (mut subject, mut elapsed, mut writes) = (Subject::healthy(), Duration::ZERO, Vec::new());
    let poll_every = poll_seconds.map(Duration::from_secs);
    let mut late_passes = 0;
    for pass in 0.. {
        let before = subject.report.clone();
        let verdict = subject.pass(&Outcome { poll_every, ..Outcome::of(Ready, Err(failure(pass))) });
        if elapsed >= LASTING {
            late_passes += 1;
            writes.extend(vec![elapsed; requests + usize::from(subject.report != before) + verdict.events.len()]);
        }
        let wait = verdict.next_pass.unwrap();
        (subject.now, elapsed) = (subject.now + wait, elapsed + wait);
        if elapsed > 40 * MINUTE {
            break;
        }
    }
    assert!(subject.report.is(Stalled) && late_passes >= 29, "{late_passes}");
    assert!(writes.windows(4).all(|four| four[3] - four[0] >= MINUTE), "{writes:?}");
}

#[test]
fn counted_retries_double_up_to_their_limits() {
    assert_eq!([0, 1, 6, 7, u32::MAX].map(|n| retry_delay(n).as_millis()), [250, 500, 16_000, 30_000, 30_000]);
    assert_eq!([0, 1, 6, u32::MAX].map(|n| slow_retry_delay(n).as_secs()), [5, 10, 300, 300]);
}
