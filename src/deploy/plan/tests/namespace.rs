//! The release namespace, and a chart's `crds/`.

use super::prelude::*;

fn homeless() -> World {
    git(&[map("a")]).deleted("shop")
}

fn terminating() -> World {
    git(&[map("a")]).existing(space("shop").with_finalizer()).deleted("shop")
}

fn restricted(world: World) -> World {
    world.option("allowedTargetNamespaceSelector", json!({"matchLabels": {"team": "web"}}))
}

fn labelling(labels: Value) -> World {
    git(&[map("a")]).option("namespaceLabels", labels)
}

fn with_crds(definition: Value) -> World {
    git(&[widget("w")]).and(|it| it.git.crds = vec![source(&definition)])
}

#[rstest]
#[case::is_created(homeless(), "create namespace, create a", "ready")]
#[case::from_the_bundles_manifest(
    homeless().push(&[space("shop")]).option("createNamespace", false),
    "create namespace from manifest, apply shop", "ready"
)]
#[case::may_not_be_created(homeless().option("createNamespace", false), "", "render: NamespaceNotFound")]
#[case::cannot_be_created(homeless().refusing("create namespace", Forbidden), "create namespace!", "render: Forbidden")]
#[case::is_terminating(terminating(), "", "render: NamespaceTerminating")]
#[case::is_allowed(restricted(git(&[map("a")])).existing(space("shop").labelled("team", "web")), "create a", "ready")]
#[case::is_not_allowed(restricted(git(&[map("a")])), "", "render: PolicyViolation")]
#[case::is_not_created_to_be_allowed(restricted(homeless()), "", "render: PolicyViolation")]
#[case::is_labelled(labelling(json!({"team": "web"})), "label namespace team, create a", "ready")]
#[case::is_labelled_once(labelling(json!({"team": "web"})).passed(), "", "ready")]
#[case::keeps_its_pod_security(
    labelling(json!({"pod-security.kubernetes.io/enforce": "privileged"})), "create a", "ready"
)]
fn the_release_namespace(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}

fn crd_moved_out_of_the_templates() -> World {
    let world = deployed(&[crd(), map("a")]).option("deleteCRDResources", true).push(&[map("a")]);
    world.and(|it| it.git.crds = vec![source(&crd())])
}

#[rstest]
#[case::come_first(with_crds(crd()), "create widgets.example.com, create w", "ready")]
#[case::are_waited_for(with_crds(crd().with(json!({"status": null}))), "create widgets.example.com", "render: waiting")]
#[case::are_never_changed(with_crds(crd().changed()).existing(crd()), "create w", "ready")]
#[case::stay_when_moved_there(crd_moved_out_of_the_templates(), "", "ready")]
fn a_charts_crds(#[case] mut world: World, #[case] changes: &str, #[case] outcome: &str) {
    assert_eq!(world.pass().brief(), [changes, outcome]);
}
