//! `helm.atomic`.

use super::prelude::*;
use crate::deploy::model::intent::{Intent, Silence};

const REJECTED: &str = "wave-0: ApplyRejected";

/// With a Service that is refused, after the others have been applied.
fn breaking(world: World, others: &[Value]) -> World {
    world.push(&[others, &[service("bad")]].concat()).helm("atomic", true).refusing("create bad", ApplyRejected)
}

fn good() -> World {
    deployed(&[map("a")])
}

fn renamed() -> World {
    good().helm("releaseName", "new").helm("atomic", true)
}

fn adopting() -> World {
    breaking(git(&[]).existing(claim("c")).helm("takeOwnership", true), &[claim("c").changed()])
}

fn stuck() -> World {
    good().push(&[map("a"), app("w")]).helm("atomic", true).helm("timeoutSeconds", 300).passed().stuck("w").passed()
}

#[rstest]
#[case::what_it_changed(breaking(good(), &[map("a").changed()]), "apply a, create bad!, apply a", REJECTED)]
#[case::what_it_created(breaking(good(), &[map("a"), map("b")]), "create b, create bad!, delete b", REJECTED)]
#[case::a_first_install(breaking(git(&[]), &[map("a")]), "create a, create bad!, delete a", REJECTED)]
#[case::not_what_it_dropped(breaking(good(), &[]), "create bad!, apply a", REJECTED)]
#[case::not_what_is_kept(breaking(git(&[]), &[map("a").kept()]), "create a, create bad!", REJECTED)]
#[case::what_it_adopted(adopting(), "apply c, create bad!, undo c", REJECTED)]
#[case::what_it_inherited(
    breaking(git(&[]).existing(claim("c").of("db")), &[claim("c")]), "apply c, create bad!, undo c", REJECTED
)]
#[case::what_a_former_release_had(
    breaking(good().helm("releaseName", "new"), &[map("a")]), "apply a, create bad!, undo a", REJECTED
)]
#[case::nothing_for_a_hook_under_a_new_release_name(
    renamed().push(&[map("a"), job("h").hook("pre-install")]).passed().failed("h"), "", "pre-hooks: JobFailed"
)]
#[case::so_a_former_release_is_pruned_after_the_hooks(
    renamed().push(&[map("b"), job("h").hook("post-install")]), "create b, create h", "post-hooks: waiting"
)]
fn a_rollback_undoes_only_what_the_revision_did(
    #[case] mut world: World,
    #[case] changes: &str,
    #[case] outcome: &str,
) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[test]
fn a_rollback_brings_back_the_old_data() {
    assert_eq!(breaking(good(), &[map("a").changed()]).passed().live("a")["data"], map("a")["data"]);
    assert_eq!(adopting().passed().live("c").get("data"), None);
}

#[rstest]
#[case::a_workload_within_its_time(stuck().after(290), "", "wave-0: WorkloadFailed")]
#[case::a_workload_that_recovers(stuck().after(290).healthy("w"), "", "ready")]
#[case::a_workload_out_of_time(stuck().after(300), "delete w", "wave-0: WorkloadFailed")]
#[case::a_failure_that_may_pass(
    breaking(git(&[]), &[map("a")]).refusing("create bad", Conflict), "create a, create bad!", "wave-0: Conflict"
)]
#[case::a_refused_prune(
    good().push(&[map("b")]).helm("atomic", true).refusing("delete a", Forbidden),
    "create b, delete a!", "prune: Forbidden"
)]
fn only_a_final_failure_is_rolled_back(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

fn rolled_back() -> World {
    breaking(good(), &[map("a").changed(), map("h").hook("pre-upgrade")]).passed()
}

#[rstest]
#[case::not_while_the_cause_lasts(rolled_back().after(61), "", REJECTED)]
#[case::nor_after_a_restart(rolled_back().restarted().passed().after(61), "", REJECTED)]
#[case::nor_for_a_workload(stuck().after(300).passed().after(61), "", "wave-0: WorkloadFailed")]
#[case::once_it_has_gone(rolled_back().mended().after(61), "delete h, create h, apply a, create bad", "ready")]
#[case::on_a_push(rolled_back().push(&[map("a"), map("b")]), "create b", "ready")]
fn it_is_tried_again(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[test]
fn a_rollback_that_cannot_say_what_git_wants_is_not_read_as_wanting_nothing() {
    let mut world = breaking(git(&[]), &[map("a")]).passed().restarted().refusing("render", ApiUnavailable);
    world.deployment.status.intent = None;
    let said = world.pass().result.intent;
    assert!(said.is_some());
    world.deployment.status.intent = said;
    assert_eq!(Intent::of(&world.deployment), Intent::Unknown(Silence::Unrendered));
}
