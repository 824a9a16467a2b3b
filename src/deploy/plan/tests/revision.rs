//! The steps of a revision, and when one begins.

use super::prelude::*;
use crate::deploy::model::intent::{ObjectSet, Token};
use crate::deploy::model::steps::StepResult;
use crate::render::Skipped;

fn two_waves() -> World {
    git(&[app("first"), map("second").wave(1)])
}

fn replacing_old_with_an_app() -> World {
    deployed(&[map("old")]).push(&[app("new")])
}

fn behind_a_dependency(world: World) -> World {
    world.and(|it| it.dependencies = Some(StepResult::waiting("bundle db")))
}

fn asserting(world: World) -> World {
    world.option("assertions", json!([{"name": "holds"}])).refusing("assert", AssertionFailed)
}

#[rstest]
#[case::one_kind_at_once(git(&[map("a"), map("b")]), "create a + create b", "ready")]
#[case::kinds_in_helms_order(git(&[service("s"), map("a")]), "create a, create s", "ready")]
#[case::waves_by_number(git(&[map("late").wave(10), map("early").wave(-1)]), "create early, create late", "ready")]
#[case::namespaces_first(git(&[map("a").wave(-1), space("n")]), "create n, create a", "ready")]
#[case::pruning_last(deployed(&[map("old")]).push(&[map("new")]), "create new, delete old", "ready")]
#[case::a_wave_waits_for_health(two_waves(), "create first", "wave-0: waiting")]
#[case::and_then_starts(two_waves().passed().healthy("first"), "create second", "ready")]
#[case::pruning_does_not_wait(replacing_old_with_an_app(), "create new, delete old", "health: waiting")]
#[case::unless_for_a_timeout(replacing_old_with_an_app().helm("timeoutSeconds", 60), "create new", "wave-0: waiting")]
#[case::or_for_atomic(replacing_old_with_an_app().helm("atomic", true), "create new", "wave-0: waiting")]
fn steps_come_in_order(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::stops_later_waves(
    two_waves().refusing("create first", ApplyRejected), "create first!", "wave-0: ApplyRejected"
)]
#[case::prunes_nothing(
    replacing_old_with_an_app().refusing("create new", ApplyRejected), "create new!", "wave-0: ApplyRejected"
)]
#[case::spares_others_of_its_kind(
    git(&[map("a"), map("b")]).refusing("create a", ApplyRejected), "create a! + create b", "wave-0: ApplyRejected"
)]
#[case::spares_later_kinds(
    git(&[map("a"), service("s")]).refusing("create a", ServerError), "create a!, create s", "wave-0: ServerError"
)]
#[case::unless_the_cluster_is_gone(
    git(&[map("a"), service("s")]).refusing("create a", ClusterUnreachable), "create a!", "wave-0: ClusterUnreachable"
)]
#[case::or_a_rollback_follows(
    git(&[map("a"), service("s")]).helm("atomic", true).refusing("create a", ApplyRejected),
    "create a!", "wave-0: ApplyRejected"
)]
#[case::is_rechecked_without_a_write(
    git(&[map("a")]).refusing("create a", ApplyRejected).passed(), "", "wave-0: ApplyRejected"
)]
#[case::until_that_passes(git(&[map("a")]).refusing("create a", ApplyRejected).passed().mended(), "create a", "ready")]
#[case::ends_with_its_cause(git(&[map("a")]).refusing("create a", Forbidden).passed().mended(), "create a", "ready")]
#[case::under_fail_ok_stops_nothing(
    git(&[map("a").fail_ok(), map("b").wave(1)]).refusing("create a", ApplyRejected),
    "create a!, create b", "wave-0: tolerated ApplyRejected"
)]
#[case::under_fail_ok_is_tried_again(
    git(&[map("a").fail_ok()]).refusing("create a", ApplyRejected).passed().mended(), "create a", "ready"
)]
#[case::to_render_deletes_nothing(
    replacing_old_with_an_app().refusing("render", ManifestInvalid), "", "render: ManifestInvalid"
)]
#[case::of_an_assertion(asserting(git(&[map("a")])), "create a", "assertions: AssertionFailed")]
fn a_failure(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::paused(replacing_old_with_an_app().paused(), "", "render: waiting")]
#[case::outside_its_window(replacing_old_with_an_app().spec("offSchedule", true), "", "render: waiting")]
#[case::paused_half_way(two_waves().passed().healthy("first").paused(), "", "render: waiting")]
#[case::behind_a_dependency(behind_a_dependency(git(&[map("a")])), "", "dependencies: waiting")]
#[case::deployed_before_the_dependency_failed(behind_a_dependency(deployed(&[map("a")])), "", "ready")]
#[case::rendered_once(deployed(&[map("a")]).restarted().refusing("render", ManifestInvalid), "", "ready")]
fn nothing_begins(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::is_held(deployed(&[map("a")]).push(&[]), "", "render: EmptyRender")]
#[case::is_allowed(deployed(&[map("a")]).push(&[]).option("allowEmpty", true), "delete a", "ready")]
#[case::is_approved(deployed(&[map("a")]).push(&[]).cleared(approved(Clearance::default())), "delete a", "ready")]
#[case::from_the_start(git(&[]), "", "ready")]
fn an_empty_render(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

fn skipping(world: World) -> World {
    world.and(|it| it.git.skipped = vec![Skipped { file: "b.yaml".into(), name: None }])
}

#[rstest]
#[case::deployed(git(&[map("a")]), true)]
#[case::before_it_waits_for_a_dependency(behind_a_dependency(git(&[map("a")])), true)]
#[case::refused_after_rendering(git(&[map("a")]).refusing("create a", ApplyRejected), true)]
#[case::unrenderable(deployed(&[map("a")]).push(&[map("b")]).refusing("render", ManifestInvalid), false)]
#[case::a_newly_skipped_document(skipping(deployed(&[map("a"), map("b")]).push(&[map("a")])), false)]
#[case::one_that_was_always_skipped(skipping(git(&[map("a")])).passed().push(&[map("a")]), true)]
fn the_peers_are_told_what_is_wanted(#[case] mut world: World, #[case] is_known: bool) {
    let intent = world.pass().result.intent.unwrap();
    assert_eq!(intent.deployment_id, world.deployment.spec.deployment_id);
    assert_eq!(intent.unknown.is_empty(), is_known, "{intent:?}");
    assert!(ObjectSet(intent.objects.into()).has(Token::object(&item(&map("a")).id)));
}

#[rstest]
#[case::refused(git(&[map("a"), service("s")]).refusing("create a", ApplyRejected), &["a"], 2)]
#[case::refused_under_fail_ok(git(&[map("a").fail_ok(), service("s")]).refusing("create a", ApplyRejected), &["a"], 2)]
#[case::failed_under_fail_ok(deployed(&[map("a"), job("j").fail_ok()]).failed("j"), &["j"], 2)]
#[case::not_while_it_may_pass(git(&[map("a")]).refusing("create a", QuotaExceeded), &[], 1)]
fn the_list_of_objects_names_those_that_failed(#[case] mut world: World, #[case] names: &[&str], #[case] all: usize) {
    let objects = world.pass().result.objects.unwrap();
    let failed = Vec::from_iter(objects.unhealthy.iter().filter(|it| it.summary.error).map(|it| it.name.as_str()));
    assert_eq!((&failed[..], objects.resources.len()), (names, all));
}
