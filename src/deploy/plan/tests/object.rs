//! Whether one object is applied.

use super::prelude::*;

fn one() -> World {
    deployed(&[map("a")])
}

fn being_deleted() -> World {
    deployed(&[map("a").with_finalizer()]).deleted("a").push(&[map("a")])
}

#[rstest]
#[case::new(one().push(&[map("a"), map("b")]), "create b", "ready")]
#[case::changed(deployed(&[map("a"), map("b")]).push(&[map("a"), map("b").changed()]), "apply b", "ready")]
#[case::unchanged(one().push(&[map("a")]), "", "ready")]
#[case::with_no_push_after_a_restart(one().restarted(), "", "ready")]
#[case::unchanged_but_synced(one().synced(), "apply a", "ready")]
#[case::unchanged_but_drifted(one().edited("a", json!({}).changed()).push(&[map("a")]), "apply a", "ready")]
#[case::unchanged_but_gone(one().deleted("a").push(&[map("a")]), "create a", "ready")]
#[case::once_in_a_revision(deployed(&[app("a"), map("b").wave(1)]), "", "wave-0: waiting")]
#[case::being_deleted(being_deleted(), "", "wave-0: waiting")]
#[case::deleted_at_last(
    being_deleted().passed().edited("a", json!({"metadata": {"finalizers": null}})), "create a", "ready"
)]
#[case::outside_the_bundles_namespace(git(&[space("n")]).option("namespace", "shop"), "", "render: ManifestInvalid")]
fn an_object_is_applied_only_if_it_has_to_be(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
