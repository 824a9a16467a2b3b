//! Helm's hooks.

use super::prelude::*;

fn migrate() -> Value {
    job("h").hook("pre-install,pre-upgrade")
}

fn migrating() -> World {
    deployed(&[migrate(), map("a")])
}

fn with_policy(policy: &str) -> World {
    deployed(&[migrate().annotated("helm.sh/hook-delete-policy", policy), map("a")])
}

fn weighing(name: &str, weight: &str) -> Value {
    job(name).hook("pre-install").annotated("helm.sh/hook-weight", weight)
}

#[rstest]
#[case::before_the_objects(git(&[migrate(), map("a")]), "create h", "pre-hooks: waiting")]
#[case::which_follow_its_end(migrating().completed("h"), "create a", "ready")]
#[case::lightest_first(git(&[weighing("x", "2"), weighing("y", "1")]), "create y", "pre-hooks: waiting")]
#[case::after_pruning(
    deployed(&[map("old")]).push(&[map("new"), job("h").hook("post-upgrade")]),
    "create new, delete old, create h", "post-hooks: waiting"
)]
#[case::after_missing_namespaces(git(&[migrate(), space("n")]), "create n, create h", "pre-hooks: waiting")]
#[case::not_for_another_event(git(&[job("h").hook("pre-upgrade"), map("a")]), "create a", "ready")]
#[case::not_waited_for_unless_it_runs(git(&[map("h").hook("pre-install"), map("a")]), "create h, create a", "ready")]
#[case::once_for_a_revision(migrating().completed("h").passed().deleted("h").restarted(), "", "ready")]
#[case::again_for_the_next(
    migrating().completed("h").passed().push(&[migrate(), map("a")]), "delete h, create h", "pre-hooks: waiting"
)]
fn a_hook_runs(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::goes_on_after_a_restart(migrating().restarted(), "", "pre-hooks: waiting")]
#[case::is_left_to_finish(migrating().push(&[migrate(), map("b")]), "", "pre-hooks: waiting")]
#[case::unless_it_has_changed(
    migrating().push(&[migrate().changed(), map("a")]), "delete h, create h", "pre-hooks: waiting"
)]
#[case::has_ten_minutes(migrating().after(599), "", "pre-hooks: waiting")]
#[case::times_out(migrating().after(600), "", "pre-hooks: TimedOut")]
#[case::and_still_recovers(migrating().after(600).passed().completed("h"), "create a", "ready")]
fn a_running_hook(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::stops_the_rest(migrating().failed("h"), "", "pre-hooks: JobFailed")]
#[case::stays_failed(migrating().failed("h").passed().restarted(), "", "pre-hooks: JobFailed")]
#[case::runs_again_on_a_sync(migrating().failed("h").passed().synced(), "delete h, create h", "pre-hooks: waiting")]
#[case::is_tolerated(
    deployed(&[migrate().fail_ok(), map("a")]).failed("h"), "create a", "pre-hooks: tolerated JobFailed"
)]
#[case::does_not_ask_again_about_what_was_kept(
    deployed(&[map("a"), space("n")]).existing(map("in").with(json!({"metadata": {"namespace": "n"}})).kept())
        .push(&[map("a"), job("h").hook("post-upgrade")]).passed().failed("h").cleared(None),
    "", "post-hooks: JobFailed"
)]
fn a_failed_hook(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::on_success(with_policy("hook-succeeded").completed("h"), "delete h, create a", "ready")]
#[case::keeps_a_failure(with_policy("hook-succeeded").failed("h"), "", "pre-hooks: JobFailed")]
#[case::on_failure(with_policy("hook-failed").failed("h"), "delete h", "pre-hooks: JobFailed")]
#[case::keeps_a_success(with_policy("hook-failed").completed("h"), "create a", "ready")]
#[case::runs_nothing_again(with_policy("hook-failed").failed("h").passed().restarted(), "", "pre-hooks: JobFailed")]
#[case::spares_a_claim(
    deployed(&[claim("h").hook("pre-install,pre-upgrade"), map("a")]).synced(), "apply h, apply a", "ready"
)]
fn a_delete_policy(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
