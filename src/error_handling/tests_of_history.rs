//! The history, the incidents and the transitions of a source.

use proptest::prelude::*;
use rstest::rstest;

use super::story::Story;
use super::{Circumstances, Failure, Outcome, judge};
use crate::api::{ConditionType, EntryResult, Reason, Report, WaitReason};

fn joined(words: impl Iterator<Item = String>) -> String {
    Vec::from_iter(words).join(" ")
}

#[rstest]
#[case::deployed("+a .. ok ok", "a=Ready", "a")]
#[case::overtaken("+a ok +b .. +c", "c=Progressing b=Overtaken a=Ready", "a")]
#[case::a_failure_is_a_verdict("+a ok +b !web +c ok", "c=Ready b=Stalled a=Ready", "c")]
#[case::mended_outside_git("+a !web ok", "a=Ready", "a")]
#[case::broken_later("+a ok !web", "a=Stalled", "a")]
#[case::a_verdict_outlasts_new_work("+a ok .. +b", "b=Progressing a=Ready", "a")]
#[case::git_says_nothing_of_what_runs("+a ok git", "a=Ready", "a")]
#[case::nor_of_what_is_on_its_way("+a git.. ..", "a=Progressing", "")]
#[case::a_fix_behind_a_pause("+a !web +b ~web", "b=Progressing a=Stalled", "")]
#[case::on_no_cluster("+a none", "a=Ready", "")]
#[case::rolled_back("+a ok +b !web <a ok", "a=Ready b=Stalled a=Ready", "a")]
#[case::a_pass_that_knows_nothing("+a ok <z ? +b ?", "b=Progressing z=Overtaken a=Ready", "a")]
fn each_commit_has_its_last_verdict(#[case] words: &str, #[case] expected: &str, #[case] last_ready: &str) {
    let chronicle = Story::of(words).chronicle;
    assert_eq!(joined(chronicle.history.iter().map(|it| format!("{}={}", it.commit, it.result))), expected);
    assert_eq!(chronicle.last_ready_commit, last_ready);
}

#[rstest]
#[case::once("+a .. ok .. ok ok", "GotNewCommit:a Deployed:a")]
#[case::overtaken("+a +b ok", "GotNewCommit:a Overtaken:a GotNewCommit:b Deployed:b")]
#[case::not_until_the_fix_works(
    "+a !web +b .. !web +c .. ok",
    "GotNewCommit:a Stalled:a GotNewCommit:b Stalled:b GotNewCommit:c Deployed:c Recovered:c"
)]
#[case::not_until_the_last_cause_ends("+a !web,db !db ok", "GotNewCommit:a Stalled:a Deployed:a Recovered:a")]
#[case::access("+a ok git ? ok", "GotNewCommit:a Deployed:a Recovered:a")]
#[case::on_no_cluster("+a none", "GotNewCommit:a")]
#[case::nor_by_leaving_every_cluster("+a !web none", "GotNewCommit:a Stalled:a")]
#[case::nor_while_another_bundle_is_on_its_way("+a !db +b ..", "GotNewCommit:a Stalled:a GotNewCommit:b")]
#[case::rolled_back("+b !web <a ok", "GotNewCommit:b Stalled:b RolledBack:a Deployed:a Recovered:a")]
fn each_turn_is_named_once(#[case] words: &str, #[case] expected: &str) {
    let story = Story::of(words);
    let named = story.transitions.iter().filter_map(|it| it.name_and_version());
    assert_eq!(joined(named.map(|(name, version)| format!("{name}:{version}"))), expected);
}

#[rstest]
#[case::one_for_two_clusters("+a !web", "web:2:open")]
#[case::a_push_that_mends_nothing("+a !web +b .. !web", "web:2:open")]
#[case::one_of_two_is_mended("+a !db,web +b .. !web", "db:2:b web:2:open")]
#[case::not_while_its_bundle_is_on_its_way("+a !web +b ..", "web:2:open")]
#[case::access_is_back_during_a_deployment("+a git.. ..", ":0:a")]
#[case::it_comes_back("+a !web ok !web", "web:2:a web:2:open")]
#[case::access_is_back_beside_another_cause("+a git !web", ":0:a web:2:open")]
fn a_cause_ends_when_its_place_is_healthy(#[case] words: &str, #[case] expected: &str) {
    let described = Story::of(words).chronicle.incidents.into_iter().map(|it| {
        let end = it.ended_at.map_or("open".into(), |_| it.ended_with);
        format!("{}:{}:{end}", it.bundle.unwrap_or_default(), it.cluster_count)
    });
    assert_eq!(joined(described), expected);
}

#[test]
fn a_status_from_before_there_was_a_history_gains_one_without_news() {
    let mut story = Story::of("+a ok");
    (story.chronicle, story.transitions) = Default::default();
    story.play("? ok");
    assert_eq!((story.chronicle.history[0].result, &*story.chronicle.last_ready_commit), (EntryResult::Ready, "a"));
    assert!(story.transitions.is_empty() && story.chronicle.history[0].unchanged);
}

#[rstest]
#[case::on_its_way("<a ..", WaitReason::RolledBack, true)]
#[case::still_on_its_way_after_a_restart("<a .. ?", WaitReason::RolledBack, true)]
#[case::done("<a ok", WaitReason::RolledBack, false)]
#[case::still_done_after_a_restart("<a ok ?", WaitReason::RolledBack, false)]
#[case::ended("<a ok +b", WaitReason::Progressing, true)]
fn a_rollback_is_never_ready(#[case] words: &str, #[case] reason: WaitReason, #[case] is_reconciling: bool) {
    let report = Story::of(words).report;
    assert_eq!(
        (report.is_ready(), report.wait_reason(), report.is(ConditionType::Reconciling)),
        (false, Some(reason), is_reconciling)
    );
}

#[test]
fn one_cause_on_many_clusters_hides_no_other() {
    let mut outcome = Outcome::default();
    let on = |reason, cluster: usize| Failure::new(reason, "no").on_cluster(format!("c{cluster:03}"));
    outcome.record(
        ConditionType::Ready,
        (0..100).map(|it| on(Reason::TemplateFailed, it)).chain([on(Reason::Forbidden, 100)]),
    );
    let (previous, now) = (&Report::default(), Default::default());
    let given = Circumstances {
        previous,
        generation: 1,
        failing_since: None,
        retry_budget: Default::default(),
        now,
        jitter: 0.0,
    };
    let report = judge(&outcome, &given).report;
    assert_eq!((report.failures.len(), report.failure_count, report.failures[19].reason), (20, 101, Reason::Forbidden));
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn the_same_pass_again_changes_nothing_and_all_stays_capped(
        words in prop::collection::vec(prop::sample::select(&["+a", "+b", "+c", "<a", "ok", "..", "!web", "!db,web", "git", "none", "?", "7"][..]), 0..120),
        last in prop::sample::select(&["ok", "..", "!web", "git", "?"][..]),
    ) {
        let mut story = Story::of(&format!("+a {} {last}", words.join(" ")));
        let before = story.clone();
        story.play(&format!("30 {last}"));
        prop_assert_eq!((&story.chronicle, &story.transitions), (&before.chronicle, &before.transitions));
        let history = &story.chronicle.history;
        prop_assert!(history.len() <= 10 && story.chronicle.incidents.len() <= 23);
        prop_assert!(history.is_sorted_by(|newer, older| newer.id > older.id));
        prop_assert!(history.iter().skip(1).all(|entry| entry.result != EntryResult::Progressing));
    }
}
