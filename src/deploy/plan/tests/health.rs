//! How long an object is waited for, and what its ill health comes to.

use super::prelude::*;

fn starting() -> World {
    deployed(&[app("a")])
}

fn unready_widget() -> World {
    deployed(&[widget("w")]).edited("w", condition("Ready", "False"))
}

fn timed(manifest: Value) -> World {
    git(&[manifest]).helm("timeoutSeconds", 30)
}

#[rstest]
#[case::starting(starting(), "health: waiting")]
#[case::healthy(starting().healthy("a"), "ready")]
#[case::stuck(starting().stuck("a"), "health: WorkloadFailed")]
#[case::stuck_after_being_healthy(starting().healthy("a").passed().stuck("a"), "health: WorkloadFailed")]
#[case::recovered(starting().stuck("a").passed().healthy("a"), "ready")]
#[case::tolerated(deployed(&[app("a").fail_ok()]).stuck("a"), "wave-0: tolerated WorkloadFailed")]
#[case::within_its_time(timed(app("a")).passed().after(29), "wave-0: waiting")]
#[case::out_of_time(timed(app("a")).passed().after(30), "wave-0: TimedOut")]
#[case::out_of_the_default_time(starting().after(600), "health: TimedOut")]
#[case::healthy_after_its_time(timed(app("a")).passed().after(30).passed().healthy("a"), "ready")]
#[case::a_job_holds_up_only_health(timed(job("j")), "health: waiting")]
#[case::unless_jobs_are_waited_for(timed(job("j")).helm("waitForJobs", true), "wave-0: waiting")]
#[case::by_a_condition(unready_widget(), "health: waiting")]
#[case::by_an_ignored_one(unready_widget().option("ignore", json!({"conditions": [{"type": "Ready"}]})), "ready")]
fn ready_means_healthy_in_this_pass(#[case] mut world: World, #[case] expected: &str) {
    let [_, outcome] = world.pass().brief();
    assert_eq!(outcome, expected);
}

#[test]
fn an_object_that_cannot_be_read_is_not_healthy() {
    let result = starting().healthy("a").passed().refusing("read a", Forbidden).pass().result;
    assert_eq!(result.steps.stop().and_then(|(_, step)| step.blocker()).map(|it| it.reason), Some(Forbidden));
}

#[test]
fn a_wait_asks_for_a_pass_when_its_time_is_up() {
    let result = timed(app("a")).passed().after(10).pass().result;
    assert_eq!(result.expires_in.map(|wait| wait.as_secs()), Some(20));
}
