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

fn changing_a_crd() -> World {
    deployed(&[crd()]).push(&[crd().labelled("new", "yes"), migrate()])
}

/// It fails at the start of time, and Kubernetes deletes it so many seconds later.
fn failed_with_a_ttl(seconds: u64) -> World {
    let failed = json!({"type": "Failed", "status": "True", "lastTransitionTime": "1970-01-01T00:00:00Z"});
    let world = deployed(&[migrate().spec("ttlSecondsAfterFinished", seconds), map("a")]);
    world.edited("h", json!({"status": {"conditions": [failed]}})).passed()
}

fn deleted_after_failing() -> World {
    migrating().failed("h").passed().deleted("h")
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
#[case::before_changed_ones(changing_a_crd(), "create h", "pre-hooks: waiting")]
#[case::which_its_failure_leaves_alone(changing_a_crd().passed().failed("h"), "", "pre-hooks: JobFailed")]
#[case::and_its_success_lets_change(changing_a_crd().passed().completed("h"), "apply widgets.example.com", "ready")]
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
#[case::or_when_it_is_deleted(deleted_after_failing().restarted(), "create h", "pre-hooks: waiting")]
#[case::and_may_then_succeed(deleted_after_failing().passed().restarted().completed("h"), "create a", "ready")]
#[case::or_fail_again(deleted_after_failing().passed().failed("h").passed(), "", "pre-hooks: JobFailed")]
#[case::and_again(deleted_after_failing().passed().failed("h").passed().deleted("h"), "create h", "pre-hooks: waiting")]
#[case::but_not_in_a_pause(deleted_after_failing().paused(), "", "render: waiting")]
#[case::nor_when_it_expires(failed_with_a_ttl(3600).after(3600).deleted("h"), "", "pre-hooks: JobFailed")]
#[case::nor_at_once(failed_with_a_ttl(0).deleted("h"), "", "pre-hooks: JobFailed")]
#[case::unless_it_goes_before_its_time(failed_with_a_ttl(3600).deleted("h"), "create h", "pre-hooks: waiting")]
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
