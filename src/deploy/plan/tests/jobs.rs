//! Jobs, and the results of those that expire.

use super::prelude::*;

fn running() -> World {
    deployed(&[job("j").expiring()])
}

fn expired() -> World {
    running().completed("j").deleted("j").passed()
}

#[rstest]
#[case::running(deployed(&[job("j")]), "", "health: waiting")]
#[case::suspended(deployed(&[job("j").spec("suspend", true)]), "", "ready")]
#[case::completed(deployed(&[job("j")]).completed("j"), "", "ready")]
#[case::failed(deployed(&[job("j")]).failed("j"), "", "health: JobFailed")]
#[case::failed_and_synced(deployed(&[job("j")]).failed("j").synced(), "delete j, create j", "health: waiting")]
fn a_job_is_ready_by_its_result(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::stays_while_it_runs(running(), "", "health: waiting")]
#[case::keeps_a_success(running().completed("j").deleted("j").restarted(), "let go of j", "ready")]
#[case::keeps_a_failure(running().failed("j").deleted("j").restarted(), "let go of j", "health: JobFailed")]
#[case::goes_on_a_pause(running().paused(), "let go of j", "health: waiting")]
#[case::comes_back_after_it(running().paused().passed().spec("paused", false), "guard j", "health: waiting")]
#[case::goes_if_the_job_is_deleted(running().deleted("j"), "let go of j", "j is missing")]
#[case::goes_with_the_job(running().leaving(Departure::Removed), "delete j, let go of j", "uninstalled")]
#[case::goes_with_the_bundle(
    running().option("keepResources", true).leaving(Departure::Removed), "let go of j", "uninstalled"
)]
fn the_finalizer(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::stored(running().completed("j"), "store results, let go of j")]
#[case::not_stored(running().completed("j").refusing("store results", Conflict), "store results!")]
fn the_finalizer_goes_only_once_the_result_is_stored(#[case] mut world: World, #[case] writes: &str) {
    assert_eq!(world.pass().all_writes(), writes);
}

#[rstest]
#[case::is_not_drift(expired().restarted().spec("correctDrift", json!({"enabled": true})), "", "ready")]
#[case::outlasts_a_push(expired().push(&[job("j").expiring(), map("a")]), "create a", "ready")]
#[case::outlasts_a_new_release_name(expired().helm("releaseName", "other"), "", "ready")]
#[case::runs_again_if_changed(expired().push(&[job("j").expiring().changed()]), "create j", "health: waiting")]
#[case::runs_again_on_a_sync(expired().synced(), "create j", "health: waiting")]
fn an_expired_job(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
