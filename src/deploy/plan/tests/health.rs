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
    let result = timed(widget("a").with(condition("Ready", "False"))).passed().after(10).pass().result;
    assert_eq!(result.expires_in.map(|wait| wait.as_secs()), Some(20));
}

fn unbound(class: &str) -> Value {
    object("PersistentVolumeClaim", "c").spec("storageClassName", class)
}

#[rstest]
#[case::that_no_pod_uses(unbound("late"), "ready")]
#[case::that_one_does(unbound("late").annotated("volume.kubernetes.io/selected-node", "n"), "health: waiting")]
#[case::of_a_class_that_binds_at_once(unbound("early"), "health: waiting")]
fn an_unbound_claim(#[case] claim: Value, #[case] outcome: &str) {
    assert_eq!(git(&[claim]).pass().brief(), ["create c", outcome]);
}

fn with_events(reasons: &[(&str, &str)]) -> World {
    deployed(&[job("j")]).and(|world| {
        let event = |(second, (kind, reason)): (usize, &(&str, &str))| {
            json!({
                "type": kind, "reason": reason, "lastTimestamp": format!("2026-01-01T00:00:0{second}Z"),
                "message": "Error creating: pods \"j-x7\" is forbidden: exceeded quota: q",
                "involvedObject": {"uid": world.live("j")["metadata"]["uid"]},
            })
        };
        world.cluster.events = reasons.iter().enumerate().map(event).collect();
    })
}

const REFUSED: (&str, &str) = ("Warning", "FailedCreate");

#[rstest]
#[case::is_not_looked_for_at_once(with_events(&[REFUSED]), "")]
#[case::is_quoted(with_events(&[REFUSED]).after(3), "Job shop/j cannot create a pod: exceeded quota: q")]
#[case::ends_with_a_pod(with_events(&[REFUSED]).edited("j", json!({"status": {"active": 1}})).after(3), "")]
#[case::even_with_one_that_has_ended(with_events(&[REFUSED, ("Normal", "SuccessfulCreate")]).after(3), "")]
fn the_refusal_of_a_pod(#[case] mut world: World, #[case] message: &str) {
    assert_eq!(world.pass().messages(), message);
}
