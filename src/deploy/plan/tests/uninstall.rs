//! Taking a deployment off the cluster.

use super::prelude::*;
use crate::api::Reason;
use crate::deploy::plan::uninstall::account_to_uninstall;
use crate::error_handling::Failure;

const HELD: &str = "uninstall: tolerated DeletionHeld";

fn removed(world: World) -> World {
    world.leaving(Departure::Removed)
}

fn one() -> World {
    removed(deployed(&[map("a")]))
}

fn moving() -> World {
    one().beside(wanting("db", &[map("a")]))
}

fn with_hook(event: &str) -> World {
    removed(deployed(&[map("a"), job("h").hook(event)]))
}

#[rstest]
#[case::deletes(one(), "delete a", "uninstalled")]
#[case::with_nothing_deployed(removed(git(&[map("a")])), "", "uninstalled")]
#[case::under_keep_resources(one().option("keepResources", true), "", "uninstalled")]
#[case::kept_by_its_record(
    removed(git(&[map("a")]).option("keepResources", true).passed().option("keepResources", false)), "", "uninstalled"
)]
#[case::kept_by_its_source(
    one().cleared(Clearance { keep_resources: true, ..Clearance::default() }), "", "uninstalled"
)]
#[case::without_clearance(one().cleared(None), "", "uninstall: waiting")]
#[case::frozen(one().cleared(holding(Hold::Frozen)), "", HELD)]
#[case::approved(one().cleared(approved(holding(Hold::Typo))), "delete a", "uninstalled")]
#[case::refused(one().refusing("delete a", Forbidden), "delete a!", "uninstall: Forbidden")]
#[case::until_it_is_gone(removed(deployed(&[map("a").with_finalizer()])), "delete a", "uninstall: waiting")]
#[case::after_another(
    one().cleared(Clearance { after: Some("db".into()), ..Clearance::default() }), "", "uninstall: waiting"
)]
#[case::until_an_heir_has_applied(moving(), "", "uninstall: waiting")]
#[case::once_it_has(moving().passed().existing(map("a").of("db")), "", "uninstalled")]
#[case::by_hand_beside_an_heir(moving().leaving(Departure::Deleted), "", "uninstalled")]
fn an_uninstall(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::last(one(), "web.1 uninstalling, delete a, web.1 deleted")]
#[case::not_while_an_object_is_left(one().refusing("delete a", Forbidden), "web.1 uninstalling, delete a!")]
#[case::not_while_held(one().option("keepResources", true).cleared(holding(Hold::Frozen)), "")]
fn the_record_goes(#[case] mut world: World, #[case] writes: &str) {
    assert_eq!(world.pass().all_writes(), writes);
}

fn failing() -> World {
    with_hook("pre-delete").passed().failed("h").passed()
}

fn never_deployed() -> World {
    let manifests = [map("a"), map("b"), job("h").hook("pre-delete,post-delete")];
    removed(git(&manifests).refusing("create b", ApplyRejected).passed())
}

const POLICY: &str = "helm.sh/hook-delete-policy";

#[rstest]
#[case::come_first(with_hook("pre-delete"), "create h", "pre-delete-hooks: waiting")]
#[case::and_are_waited_for(with_hook("pre-delete").passed().completed("h"), "delete a", "uninstalled")]
#[case::are_followed_by_the_objects(
    with_hook("pre-delete").passed().completed("h").refusing("delete a", Forbidden), "delete a!", "uninstall: Forbidden"
)]
#[case::or_follow_them(with_hook("post-delete"), "delete a, create h", "post-delete-hooks: waiting")]
#[case::block_by_failing(with_hook("pre-delete").passed().failed("h"), "", "pre-delete-hooks: JobFailed")]
#[case::are_tried_again(failing().after(5), "delete h, create h", "pre-delete-hooks: JobFailed, pre-delete-hooks: waiting")]
#[case::and_may_then_succeed(failing().after(5).passed().completed("h"), "delete a", "uninstalled")]
#[case::ever_more_slowly(failing().after(5).passed().failed("h").passed().restarted().after(9), "", "pre-delete-hooks: JobFailed")]
#[case::until_the_bundle_is_back(
    failing().and(|it| it.deployment.metadata.annotations = None), "", "ready"
)]
#[case::never_block_afterwards(with_hook("post-delete").passed().failed("h").passed(), "", "uninstalled")]
#[case::but_say_so_first(
    with_hook("post-delete").passed().failed("h"), "", "post-delete-hooks: tolerated JobFailed, post-delete-hooks: waiting"
)]
#[case::nor_by_hanging(with_hook("post-delete").passed().after(600).passed(), "", "uninstalled")]
#[case::nor_by_being_refused(with_hook("post-delete").refusing("create h", Forbidden).passed(), "", "uninstalled")]
#[case::but_outlast_a_hiccup(
    with_hook("post-delete").refusing("create h", ServerError).passed().mended(), "create h", "post-delete-hooks: waiting"
)]
#[case::do_not_run_after_a_failed_install(never_deployed(), "delete a", "uninstalled")]
#[case::not_even_after_a_restart(
    never_deployed().refusing("delete a", Forbidden).passed().mended().restarted(), "delete a", "uninstalled"
)]
#[case::until_keep_resources(
    with_hook("pre-delete").passed().failed("h").passed().option("keepResources", true), "", "uninstalled"
)]
#[case::come_last(removed(deployed(&[map("a"), map("h").hook("post-delete")])), "delete a, create h", "uninstalled")]
#[case::run_once_under_a_delete_policy(
    removed(deployed(&[map("a"), job("h").hook("pre-delete").annotated(POLICY, "hook-succeeded")]))
        .passed().completed("h"),
    "delete h, delete a", "uninstalled"
)]
#[case::do_not_run_while_held(with_hook("pre-delete").cleared(holding(Hold::Frozen)), "", HELD)]
#[case::do_not_run_for_a_move(with_hook("pre-delete").beside(wanting("db", &[map("a")])), "", "uninstall: waiting")]
fn delete_hooks(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

fn with_its_namespace(manifest: Value) -> World {
    removed(deployed(&[manifest]).option("deleteNamespace", true))
}

#[rstest]
#[case::the_namespace_if_asked(with_its_namespace(map("a")), "delete a, delete shop")]
#[case::not_around_what_is_kept(with_its_namespace(claim("a").kept()), "")]
#[case::nor_around_another_release(with_its_namespace(map("a")).beside(wanting("db", &[])), "delete a")]
#[case::no_crd(removed(deployed(&[crd(), widget("w")])), "delete w")]
#[case::a_crd_if_asked(
    removed(deployed(&[crd(), widget("w")]).option("deleteCRDResources", true)), "delete w, delete widgets.example.com"
)]
fn namespaces_and_crds_go_last(#[case] mut world: World, #[case] changes: &str) {
    assert_eq!(world.pass().brief(), [changes, "uninstalled"]);
}

#[rstest]
#[case::the_specs(Ok(Some("tenant")), Some("admin"), Ok(Some("tenant")))]
#[case::also_if_the_record_has_lost_its_own(Ok(Some("tenant")), None, Ok(Some("tenant")))]
#[case::the_records_if_the_spec_has_none(Ok(None), Some("tenant"), Ok(Some("tenant")))]
#[case::or_one_that_does_not_exist(Err(Forbidden), Some("tenant"), Ok(Some("tenant")))]
#[case::but_never_our_own_in_its_place(Err(Forbidden), None, Err(Forbidden))]
#[case::nor_in_an_outage(Err(ApiUnavailable), Some("admin"), Err(ApiUnavailable))]
fn the_account(
    #[case] named: Result<Option<&str>, Reason>,
    #[case] recorded: Option<&str>,
    #[case] used: Result<Option<&str>, Reason>,
) {
    let named = named.map(|it| it.map(String::from)).map_err(|reason| Failure::new(reason, ""));
    let account = account_to_uninstall(&silent("web"), named, recorded.map(String::from));
    assert_eq!(account.as_ref().map(Option::as_deref).map_err(|failure| failure.reason), used);
}
