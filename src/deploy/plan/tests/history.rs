//! The release records.

use super::prelude::*;
use crate::deploy::model::record::notes::Notes;

fn first() -> World {
    deployed(&[map("a")])
}

fn second() -> World {
    first().synced().passed()
}

fn failing() -> World {
    first().push(&[map("b"), map("c")]).refusing("create c", ApplyRejected)
}

/// Fleet's record has no notes. The chart must not be rendered: a generated password would rotate.
fn fleets() -> World {
    let world = deployed(&[map("a"), map("h").hook("pre-install,pre-upgrade")]).restarted();
    world.and(|it| it.cluster.records[0].0.notes = Notes::default()).refusing("render", ManifestInvalid)
}

#[rstest]
#[case::pending_before_any_object(git(&[map("a")]), "web.1 pending-install, create a, web.1 deployed")]
#[case::no_object_without_it(git(&[map("a")]).refusing("web.1 pending-install", Forbidden), "web.1 pending-install!")]
#[case::none_for_no_change(first().restarted(), "")]
#[case::superseded_last(
    first().push(&[map("b")]), "web.2 pending-upgrade, create b, delete a, web.2 deployed, web.1 superseded"
)]
#[case::resumed_after_a_crash(
    git(&[map("a")]).refusing("create a", Conflict).passed().mended().restarted(), "create a, web.1 deployed"
)]
#[case::failed(failing(), "web.2 pending-upgrade, create b + create c!, web.2 failed")]
#[case::two_are_kept(
    second().push(&[map("a")]), "web.3 pending-upgrade, web.3 deployed, web.1 deleted + web.2 superseded"
)]
#[case::or_max_history(second().helm("maxHistory", 3), "web.3 pending-upgrade, web.3 deployed, web.2 superseded")]
#[case::a_former_release_goes_last(
    first().helm("releaseName", "new"), "new.1 pending-install, apply a, new.1 deployed, web.1 deleted"
)]
#[case::and_stays_until_then(
    first().helm("releaseName", "new").refusing("apply a", ApplyRejected),
    "new.1 pending-install, apply a!, new.1 failed"
)]
fn a_record_is_written(#[case] mut world: World, #[case] writes: &str) {
    assert_eq!(world.pass().all_writes(), writes);
}

#[test]
fn the_last_good_record_outlasts_any_number_of_failures() {
    let world = (0..4).fold(failing(), |world, _| world.push(&[map("c")]).passed());
    assert_eq!(Vec::from_iter(world.cluster.records.iter().map(|(it, _)| it.revision)), [1, 4, 5]);
}

fn moved(world: World) -> World {
    world.push(&[map("a").with(json!({"metadata": {"namespace": "new"}}))]).option("defaultNamespace", "new")
}

#[rstest]
#[case::of_a_failed_revision(
    failing().passed().restarted().push(&[map("d")]), "create d, delete b + delete a", "ready"
)]
#[case::of_a_former_namespace(moved(first()), "create namespace, create a, delete a", "ready")]
#[case::unless_they_are_kept(
    moved(first().option("keepResources", true).passed()), "create namespace, create a", "ready"
)]
#[case::of_fleet(fleets(), "apply a", "ready")]
fn a_record_answers_for_the_objects(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
