//! The kinds in `spec.confirmDeletion` go only when a person says so.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{claim, config_map};
use testbed::{Change, Object, World, is_ready, package_chart};

use super::{Survivors, WAY_OUT, approve, bind, holds_nothing, is_held, listed, push, settles};
use crate::story::{CHART, Story, map};

fn confirming(kind: &str) -> Value {
    json!({"paths": ["*"], "confirmDeletion": [kind]})
}

async fn awaits_confirmation(source: &Object, object: &str) -> Result<()> {
    is_held(source, &[object, "confirmDeletion", WAY_OUT]).await.map(drop)
}

#[tokio::test]
async fn a_listed_kind_is_pruned_once_approved_and_any_other_at_once() -> Result<()> {
    let files = files! {
        "db/data.yaml" => claim("data"), "db/logs.yaml" => claim("logs"),
        "db/plain.yaml" => map("plain", ""), "db/stays.yaml" => map("stays", ""),
    };
    let story = Story::start(files, confirming("PersistentVolumeClaim")).await?;
    let world = &story.world;
    let [data, logs] = ["data", "logs"].map(|name| world.object("PersistentVolumeClaim", name));
    tokio::try_join!(bind(&data), bind(&logs), story.app.becomes_ready())?;
    let (first, second) = (Survivors::of([data.clone()]).await?, Survivors::of([logs]).await?);

    push(&story, [Change::remove("db/data.yaml"), Change::remove("db/plain.yaml")], files! {}).await?;
    awaits_confirmation(&story.app, &format!("PersistentVolumeClaim {}/data", world.name)).await?;
    world.object("ConfigMap", "plain").disappears().await?;
    story.app.becomes_ready().await?;
    story.app.has_condition("Degraded", "True").await?;
    first.are_intact().await?;

    approve(world, "gitrepo").await?;
    data.disappears().await?;
    settles(&story).await?;

    story.repo.remove("db/logs.yaml").await?;
    awaits_confirmation(&story.app, &format!("PersistentVolumeClaim {}/logs", world.name)).await?;
    second.are_intact().await
}

#[tokio::test]
async fn a_removed_folder_is_uninstalled_once_approved() -> Result<()> {
    let files = files! {"db/it.yaml" => map("data", ""), "web/it.yaml" => map("web", "")};
    let story = Story::deployed(files, confirming("ConfigMap")).await?;
    let world = &story.world;
    let db = Survivors::folder(world, "db", &["data"]).await?;

    story.repo.remove("db").await?;
    awaits_confirmation(&story.app, &listed(world, "data")).await?;
    db.are_intact().await?;

    approve(world, "gitrepo").await?;
    world.bundle("db").disappears().await?;
    settles(&story).await?;
    assert_eq!(world.config_maps().await?, ["web"]);
    Ok(())
}

#[tokio::test]
async fn a_renamed_folder_needs_no_approval() -> Result<()> {
    let story = Story::deployed(files! {"db/it.yaml" => map("data", "")}, confirming("ConfigMap")).await?;
    let data = Survivors::config_maps(&story.world, &["data"]).await?;

    story.repo.commit([Change::rename("db", "store")]).await?;
    story.world.bundle("db").disappears().await?;
    settles(&story).await?;
    data.are_intact().await
}

#[tokio::test]
async fn a_deleted_gitrepo_stays_with_its_objects_until_approved() -> Result<()> {
    let story = Story::deployed(files! {"db/it.yaml" => map("data", "")}, confirming("ConfigMap")).await?;
    let world = &story.world;
    let data = Survivors::config_maps(world, &["data"]).await?;

    story.app.delete().await?;
    awaits_confirmation(&story.app, &listed(world, "data")).await?;
    data.are_intact().await?;

    approve(world, "gitrepo").await?;
    story.app.disappears().await?;
    assert!(world.config_maps().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_helm_op_asks_before_a_prune_and_again_before_it_is_uninstalled() -> Result<()> {
    let world = World::start().await?;
    let owner = world.gitea.create_owner(false).await?;
    let chart = files! {
        "Chart.yaml" => CHART,
        "templates/data.yaml" => config_map("data", ""),
        "templates/cache.yaml" => format!("{{{{ if .Values.cache }}}}\n{}{{{{ end }}}}", config_map("cache", "")),
    };
    world.gitea.publish_chart(&owner, &package_chart(chart).await?).await?;
    let helm = json!({"repo": world.gitea.chart_repository(&owner), "chart": "web", "version": "1.0.0", "values": {"cache": true}});
    let spec = json!({"helm": helm, "namespace": world.name, "confirmDeletion": ["ConfigMap"]});
    let op = world.create("HelmOp", &world.name, json!({"spec": spec})).await?;
    op.becomes_ready().await?;

    op.patch_spec(json!({"helm": {"values": {"cache": false}}})).await?;
    awaits_confirmation(&op, &listed(&world, "cache")).await?;
    assert_eq!(world.config_maps().await?, ["cache", "data"]);
    approve(&world, "helmop").await?;
    world.object("ConfigMap", "cache").disappears().await?;
    op.until("be Ready and hold nothing", |op| is_ready(op) && holds_nothing(op)).await?;

    op.delete().await?;
    awaits_confirmation(&op, &listed(&world, "data")).await?;
    assert_eq!(world.config_maps().await?, ["data"]);
    approve(&world, "helmop").await?;
    op.disappears().await?;
    assert!(world.config_maps().await?.is_empty());
    Ok(())
}
