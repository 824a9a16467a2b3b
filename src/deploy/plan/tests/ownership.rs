//! What becomes of an object or a release that is there already.

use super::prelude::*;

const CONFLICT: &str = "wave-0: OwnershipConflict";

fn finding(live: Value) -> World {
    git(&[map("a")]).existing(live)
}

fn held_by_db() -> World {
    finding(map("a").of("db"))
}

fn contested() -> World {
    held_by_db().beside(wanting("db", &[map("a")]))
}

fn of_helm(release: &str) -> Value {
    map("a").annotated("meta.helm.sh/release-name", release).annotated("meta.helm.sh/release-namespace", "shop")
}

#[rstest]
#[case::ours(finding(map("a").of("web")), "apply a", "ready")]
#[case::of_our_release(finding(of_helm("web")), "apply a", "ready")]
#[case::of_another_release(finding(of_helm("other")), "", CONFLICT)]
#[case::nobodys(finding(map("a")), "", CONFLICT)]
#[case::nobodys_and_taken(finding(map("a")).helm("takeOwnership", true), "apply a", "ready")]
#[case::wanted_by_both(contested(), "", CONFLICT)]
#[case::wanted_by_both_and_taken(contested().helm("takeOwnership", true), "apply a", "ready")]
#[case::wanted_before_its_bundle_broke(held_by_db().beside(wanting("db", &[map("a")]).unrenderable()), "", CONFLICT)]
#[case::its_bundle_has_yet_to_render(held_by_db().beside(wanting("db", &[map("a")]).updated()), "", "wave-0: waiting")]
#[case::its_bundle_has_let_go(contested().passed().beside(wanting("db", &[])), "apply a", "ready")]
#[case::its_bundle_is_gone(held_by_db(), "apply a", "ready")]
#[case::nobodys_namespace(git(&[space("n")]).existing(space("n")), "share n", "ready")]
#[case::a_namespace_that_its_bundle_may_be_deleting(
    git(&[space("n")]).existing(space("n").of("db")).beside(wanting("db", &[space("n")]).leaving(Departure::Removed)),
    "", "prepare: waiting"
)]
#[case::anothers_crd(
    git(&[crd()]).existing(crd().of("db")).beside(wanting("db", &[crd()])), "share widgets.example.com", "ready"
)]
fn an_object_that_exists(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

#[test]
fn a_conflict_names_both_bundles() {
    let messages = contested().pass().messages();
    assert!(messages.contains("bundles db and web") && messages.contains("ConfigMap shop/a"), "{messages}");
}

fn uninstalling(name: &str) -> crate::api::BundleDeployment {
    uninstalling_as(name, Departure::Removed)
}

fn uninstalling_as(name: &str, departure: Departure) -> crate::api::BundleDeployment {
    let mut deployment = wanting(name, &[]).leaving(departure);
    let said = deployment.status.intent.get_or_insert_default();
    (said.leaving, said.uninstall) = (format!("{departure}/1"), Some(crate::api::UninstallPhase::Begun));
    deployment
}

/// The release `web` was deployed by the bundle `web`, and now the bundle `new` wants it.
fn wanting_webs_release() -> World {
    let world = deployed(&[map("a"), map("b")]).and(|it| it.deployment = silent("new"));
    world.restarted().helm("releaseName", "web").push(&[map("a")])
}

#[rstest]
#[case::stays(wanting_webs_release().beside(wanting("web", &[map("a")])), "", "render: OwnershipConflict")]
#[case::is_to_leave_and_may_still_be_applying(
    wanting_webs_release().beside(wanting("web", &[map("a")]).leaving(Departure::Removed)), "", "render: waiting"
)]
#[case::is_leaving(wanting_webs_release().beside(uninstalling("web")), "apply a, delete b", "ready")]
#[case::is_leaving_another_source(
    wanting_webs_release().beside(uninstalling("web").of_repo("other")),
    "", "render: waiting"
)]
#[case::has_a_slip_in_its_target(
    wanting_webs_release().beside(uninstalling_as("web", Departure::Mistargeted)), "", "render: waiting"
)]
#[case::wrote_once_more_after_it_was_taken(wanting_webs_release().passed().existing(map("a").of("web")), "apply a", "ready")]
#[case::is_gone(wanting_webs_release(), "apply a, delete b", "ready")]
fn a_release_whose_bundle(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
