//! `helm.force`, and `correctDrift.force`.

use super::prelude::*;

const IMMUTABLE: &str = "wave-0: ImmutableField";

fn immutable(old: Value) -> World {
    deployed(std::slice::from_ref(&old)).push(&[old.changed()]).refusing("apply x", ImmutableField)
}

fn forced(old: Value) -> World {
    immutable(old).helm("force", true)
}

fn correcting(force: bool) -> World {
    let world = deployed(&[map("x")]).edited("x", json!({}).changed()).refusing("correct x", ImmutableField);
    world.spec("correctDrift", json!({"enabled": true, "force": force}))
}

#[rstest]
#[case::a_built_in_kind(forced(service("x")), "apply x!, delete x, create x", "ready")]
#[case::a_stateful_set_without_its_pods(
    forced(object("StatefulSet", "x")),
    "apply x!, orphan x, create x",
    "health: waiting"
)]
#[case::once_the_old_one_is_gone(forced(service("x").with_finalizer()), "apply x!, delete x", "wave-0: waiting")]
#[case::to_correct_drift(correcting(true), "correct x!, delete x, create x", "ready")]
#[case::once_confirmed(
    forced(service("x")).cleared(approved(confirming("Service"))), "apply x!, delete x, create x", "ready"
)]
fn force_recreates(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::without_force(immutable(service("x")), "apply x!", IMMUTABLE)]
#[case::without_force_for_drift(correcting(false), "correct x!", "ImmutableField, x drifted")]
#[case::a_claim(forced(claim("x")), "apply x!", IMMUTABLE)]
#[case::a_namespace(forced(space("x")), "apply x!", "prepare: ImmutableField")]
#[case::a_custom_resource(forced(widget("x")), "apply x!", IMMUTABLE)]
#[case::what_is_kept(forced(service("x").kept()), "apply x!", IMMUTABLE)]
#[case::for_another_refusal(forced(service("x")).refusing("apply x", Forbidden), "apply x!", "wave-0: Forbidden")]
#[case::if_the_new_one_would_be_refused(
    forced(service("x")).refusing("create x", ApplyRejected), "apply x!", "wave-0: ApplyRejected"
)]
#[case::unconfirmed(
    forced(service("x")).cleared(confirming("Service")), "apply x!", "wave-0: tolerated DeletionHeld, wave-0: waiting"
)]
fn nothing_is_recreated(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
