//! The order of deleting, and what becomes of an object that the gate does not let go.

use super::prelude::*;

const HELD: &str = "prune: tolerated DeletionHeld";

fn dropping(manifests: &[Value]) -> World {
    deployed(&[manifests, &[map("stays")]].concat()).push(&[map("stays")])
}

fn operator_and_widget() -> World {
    dropping(&[app("operator"), widget("w").with_finalizer()])
}

#[rstest]
#[case::one_kind_at_once(dropping(&[map("a"), map("b")]), "delete a + delete b", "ready")]
#[case::kinds_in_reverse(dropping(&[map("a"), service("s"), app("d")]), "delete d, delete s, delete a", "ready")]
#[case::waves_in_reverse(dropping(&[service("s"), map("a").wave(1)]), "delete a, delete s", "ready")]
#[case::namespaces_last(dropping(&[space("n"), map("a").wave(-1)]), "delete a, delete n", "ready")]
#[case::each_waits_for_the_last(operator_and_widget(), "delete w", "prune: waiting")]
#[case::until_it_is_gone(
    operator_and_widget().passed().edited("w", json!({"metadata": {"finalizers": null}})), "delete operator", "ready"
)]
#[case::or_times_out(operator_and_widget().passed().after(600), "", "prune: TimedOut")]
#[case::an_operator_outlasts_a_held_object(operator_and_widget().cleared(confirming("Widget")), "", HELD)]
#[case::a_refusal_stops_no_other(
    dropping(&[map("a"), service("s")]).refusing("delete s", Forbidden), "delete s!, delete a", "prune: Forbidden"
)]
fn objects_go_in_reverse_order(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

fn one() -> World {
    dropping(&[map("a")])
}

fn handed_over() -> World {
    one().beside(wanting("db", &[map("a")]))
}

#[rstest]
#[case::gone_already(one().deleted("a"), "", "ready")]
#[case::taken_since(one().existing(map("a").of("db")), "", "ready")]
#[case::kept_since(one().existing(map("a").kept()), "", "ready")]
#[case::unreadable(one().refusing("read a", Forbidden), "", "prune: Forbidden")]
#[case::refused_before(one().refusing("delete a", Forbidden).passed().mended(), "delete a", "ready")]
#[case::handed_over(handed_over(), "", "ready")]
#[case::never_taken_up(handed_over().passed().beside(wanting("db", &[])), "delete a", "ready")]
fn the_live_object_decides(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

fn held() -> World {
    one().cleared(holding(Hold::Unknown))
}

#[rstest]
#[case::is_a_wait_at_first(one().cleared(None), "", "prune: waiting")]
#[case::is_reported_if_it_lasts(one().cleared(None).passed().after(10), "", HELD)]
#[case::is_reported_at_once_if_it_will(held(), "", HELD)]
#[case::stops_no_apply_or_hook(held().push(&[map("b"), map("h").hook("post-upgrade")]), "create b, create h", HELD)]
#[case::outlasts_a_restart(held().passed().restarted(), "", HELD)]
#[case::forgets_nothing(held().passed().synced().passed().cleared(Clearance::default()), "delete a", "ready")]
#[case::is_lifted(held().passed().cleared(approved(holding(Hold::Unknown))), "delete a", "ready")]
#[case::ends_with_a_revert(held().passed().push(&[map("stays"), map("a")]), "apply a", "ready")]
#[case::outlasts_a_pause(held().passed().cleared(Clearance::default()).paused(), "", HELD)]
#[case::on_one_kind_stops_no_other(dropping(&[map("a"), claim("c")]).cleared(confirming("pvc")), "delete a", HELD)]
fn a_hold(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[rstest]
#[case::held(one().cleared(None), true)]
#[case::done(one(), false)]
#[case::handed_over(handed_over().cleared(None), false)]
fn clearance_is_asked_for_while_it_is_needed(#[case] mut world: World, #[case] asks: bool) {
    assert_eq!(world.pass().result.intent.unwrap().needs_clearance, asks);
}

#[rstest]
#[case::handed_over(handed_over(), &["db"])]
#[case::never_taken_up(handed_over().passed().beside(wanting("db", &[])), &[])]
#[case::unknown_in_an_outage(
    handed_over().passed().beside(wanting("db", &[])).refusing("read a", ApiUnavailable), &["db"]
)]
#[case::taken_up(handed_over().passed().existing(map("a").of("db")), &[])]
fn an_heir_is_named_while_it_is_awaited(#[case] mut world: World, #[case] heirs: &[&str]) {
    assert_eq!(Vec::from_iter(world.pass().result.intent.unwrap().heirs.into_keys()), heirs);
}
