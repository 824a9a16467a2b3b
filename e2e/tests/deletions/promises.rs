//! What was promised to stay does, on every path that deletes.

use anyhow::Result;
use rstest::rstest;
use serde_json::json;
use testbed::manifests::claim;
use testbed::{Change, World};

use super::{Survivors, bind, push, settles};
use crate::story::{CHART, Story, annotated, map, widget, widget_kind};

#[tokio::test]
async fn keep_resources_leaves_the_objects_in_the_old_namespace_but_not_a_dropped_file() -> Result<()> {
    let world = World::start().await?;
    let keeping_in = |namespace: &str| json!({"keepResources": true, "defaultNamespace": namespace});
    let files = files! {
        "fleet.yaml" => keeping_in(&world.name), "data.yaml" => map("data", ""), "dropped.yaml" => map("dropped", ""),
    };
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let data = Survivors::config_maps(world, &["data"]).await?;
    story.repo.remove("dropped.yaml").await?;
    world.object("ConfigMap", "dropped").disappears().await?;

    story.repo.push(files! {"fleet.yaml" => keeping_in(&world.named("new"))}).await?;
    settles(&story).await?;
    assert!(world.plane.object("ConfigMap", &world.named("new"), "data").exists().await?);
    story.app.delete().await?;
    story.app.disappears().await?;
    data.are_intact().await
}

#[tokio::test]
async fn keep_resources_leaves_the_objects_of_the_old_release_name() -> Result<()> {
    let keeping_as = |release: &str| json!({"keepResources": true, "helm": {"releaseName": release}});
    let files = files! {
        "Chart.yaml" => CHART, "fleet.yaml" => keeping_as("old"),
        "templates/it.yaml" => testbed::manifests::config_map("{{ .Release.Name }}-data", ""),
    };
    let story = Story::deployed(files, json!({})).await?;

    story.repo.push(files! {"fleet.yaml" => keeping_as("new")}).await?;
    settles(&story).await?;
    assert_eq!(story.world.config_maps().await?, ["new-data", "old-data"]);
    Ok(())
}

#[rstest]
#[case::among_its_manifests(false)]
#[case::under_delete_namespace(true)]
#[tokio::test]
async fn the_bundles_own_namespace_stays_for_a_kept_claim(#[case] delete_namespace: bool) -> Result<()> {
    let world = World::start().await?;
    let own = world.named("own");
    let mut files = files! {
        "fleet.yaml" => json!({"defaultNamespace": own, "deleteNamespace": delete_namespace}),
        "data.yaml" => annotated(claim("data"), "helm.sh/resource-policy", "keep"),
        "plain.yaml" => map("plain", ""),
    };
    if !delete_namespace {
        files
            .extend(files! {"own.yaml" => json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": own}})});
    }
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let plane = &story.world.plane;
    let data = plane.object("PersistentVolumeClaim", &own, "data");
    tokio::try_join!(bind(&data), story.app.becomes_ready())?;
    let kept = Survivors::of([plane.object("Namespace", "", &own), data]).await?;

    story.app.delete().await?;
    story.app.disappears().await?;
    assert!(!plane.object("ConfigMap", &own, "plain").exists().await?);
    kept.are_intact().await
}

#[tokio::test]
async fn a_crd_that_moves_from_templates_to_crds_stays_under_delete_crd_resources() -> Result<()> {
    let world = World::start().await?;
    let files = files! {
        "Chart.yaml" => CHART,
        "fleet.yaml" => json!({"defaultNamespace": world.name, "deleteCRDResources": true}),
        "templates/kind.yaml" => widget_kind(&world),
        "templates/it.yaml" => map("operator", ""),
    };
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let definition = world.object("CustomResourceDefinition", &format!("widgets.{}.example.com", world.name));
    let kept = Survivors::of([definition, world.apply(widget(world, "by-hand")).await?]).await?;

    push(&story, [Change::rename("templates/kind.yaml", "crds/kind.yaml")], files! {}).await?;
    settles(&story).await?;
    kept.are_intact().await
}
