//! Changes made on the cluster, and their correction.

use super::prelude::*;

fn watching() -> World {
    deployed(&[map("a")])
}

fn correcting() -> World {
    watching().spec("correctDrift", json!({"enabled": true}))
}

fn tampered(world: World) -> World {
    world.edited("a", json!({}).changed())
}

fn taken(world: World) -> World {
    world.existing(map("a").of("db")).beside(wanting("db", &[map("a")]))
}

fn after_three_corrections() -> World {
    (0..3).fold(correcting(), |world, _| tampered(world).passed())
}

#[rstest]
#[case::changed(tampered(watching()), "", "a drifted")]
#[case::changed_before_a_restart(tampered(watching()).restarted(), "", "a drifted")]
#[case::changed_back(tampered(watching()).passed().existing(map("a")).after(2), "", "ready")]
#[case::deleted(watching().deleted("a"), "", "a is missing")]
#[case::taken_by_another_bundle(taken(watching()), "", "a is missing")]
#[case::only_added_to(watching().edited("a", json!({}).labelled("team", "x")), "", "ready")]
fn drift_is_reported(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::changed(tampered(correcting()), "correct a", "ready")]
#[case::deleted(correcting().deleted("a"), "create a", "ready")]
#[case::not_while_paused(tampered(correcting()).paused(), "", "a drifted")]
#[case::not_against_another_bundle(taken(correcting()), "", "OwnershipConflict, a is missing")]
#[case::refused(tampered(correcting()).refusing("correct a", Forbidden), "correct a!", "Forbidden, a drifted")]
#[case::backing_off_in_a_fight(tampered(after_three_corrections()), "", "a drifted")]
#[case::but_not_giving_up(tampered(after_three_corrections()).after(5), "correct a", "ready")]
fn drift_is_corrected(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[test]
fn an_object_that_has_not_changed_is_not_compared_again() {
    // Were it compared, the record's other data would show as drift.
    let mut world = watching().after(3600).and(|it| {
        let rendering = std::sync::Arc::make_mut(&mut it.cluster.records[0].1);
        rendering.contents.objects[0].value["data"] = json!({"key": "other"});
    });
    assert_eq!(world.pass().brief(), ["", "ready"]);
    assert_eq!(world.restarted().pass().brief(), ["", "a drifted"]);
}

fn with_unknown_field() -> World {
    git(&[map("a")]).and(|it| it.cluster.with_unknown_field = vec!["a"]).passed()
}

/// The server has come to know the field, which the object still lacks.
fn learnt(world: World) -> World {
    world.and(|it| it.cluster.with_unknown_field.clear()).edited("a", json!({"data": null}))
}

#[rstest]
#[case::is_tolerated(with_unknown_field(), "", "tolerated ApplyRejected")]
#[case::after_a_restart_too(with_unknown_field().restarted(), "", "tolerated ApplyRejected")]
#[case::excuses_no_drift(with_unknown_field().edited("a", map("a").changed()), "", "tolerated ApplyRejected, a drifted")]
#[case::is_applied_once_it_is_known(learnt(with_unknown_field()).restarted(), "apply a", "ready")]
#[case::but_not_in_a_pause(learnt(with_unknown_field()).paused(), "", "tolerated ApplyRejected")]
#[case::only_after_it(learnt(with_unknown_field()).paused().passed().spec("paused", false), "apply a", "ready")]
fn a_field_that_the_server_drops(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
