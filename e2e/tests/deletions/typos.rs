//! An edit that makes something match nothing is held as a likely typo. A plain removal is not.

use anyhow::Result;
use serde_json::json;
use testbed::Change;
use testbed::manifests::config_map;

use super::{Survivors, WAY_OUT, holds_nothing, is_held, listed, settles};
use crate::story::{Story, fleet, map};

#[tokio::test]
async fn a_manifest_whose_kind_is_mistyped_keeps_its_object() -> Result<()> {
    let files = files! {"data.yaml" => config_map("data", "one"), "other.yaml" => map("other", "")};
    let story = Story::deployed(files, json!({})).await?;
    let data = Survivors::config_maps(&story.world, &["data"]).await?;

    story.repo.push(files! {"data.yaml" => config_map("data", "two").replace("kind:", "knid:")}).await?;
    is_held(&story.app, &[&listed(&story.world, "data"), WAY_OUT]).await?;

    story.repo.push(files! {"data.yaml" => config_map("data", "two")}).await?;
    settles(&story).await?;
    assert_eq!(story.world.value_of("data").await?, "two");
    data.are_intact().await
}

#[tokio::test]
async fn one_mistyped_glob_of_two_keeps_its_bundles() -> Result<()> {
    let files = files! {"apps/web/it.yaml" => map("web", ""), "infra/db/it.yaml" => map("db", "")};
    let story = Story::deployed(files, json!({"paths": ["apps/*", "infra/*"]})).await?;
    let db = Survivors::folder(&story.world, "infra-db", &["db"]).await?;

    story.app.patch_spec(json!({"paths": ["apps/*", "infar/*"]})).await?;
    is_held(&story.app, &[&listed(&story.world, "db"), "infar/*", WAY_OUT]).await?;
    // The typo is no longer new at the next commit, and is a typo still.
    let commit = story.repo.push(files! {"apps/web/it.yaml" => map("web", "later")}).await?;
    story.world.bundle("apps-web").becomes_ready_at(&commit).await?;
    is_held(&story.app, &["infar/*"]).await?;

    story.app.patch_spec(json!({"paths": ["apps/*", "infra/*"]})).await?;
    settles(&story).await?;
    db.are_intact().await
}

#[tokio::test]
async fn a_target_that_names_a_mistyped_group_keeps_the_deployment() -> Result<()> {
    let to = |group: &str| json!({"targets": [{"clusterGroup": group}]});
    let story = Story::deployed(files! {"it.yaml" => map("data", "")}, to("default")).await?;
    let deployed = Survivors::folder(&story.world, "", &["data"]).await?;

    story.app.patch_spec(to("defualt")).await?;
    is_held(&story.app, &[&listed(&story.world, "data"), "defualt", WAY_OUT]).await?;

    story.app.patch_spec(to("default")).await?;
    settles(&story).await?;
    deployed.are_intact().await
}

#[tokio::test]
async fn a_switch_to_a_branch_without_manifests_keeps_every_bundle() -> Result<()> {
    let files = files! {
        "web/fleet.yaml" => "{}", "web/it.yaml" => map("web", ""),
        "db/fleet.yaml" => "{}", "db/it.yaml" => map("db", ""),
    };
    let story = Story::deployed(files, json!({})).await?;
    let objects = Survivors::config_maps(&story.world, &["web", "db"]).await?;
    let site = [Change::remove("web"), Change::remove("db"), Change::write("_config.yml", "theme: minima")];
    story.repo.commit_on("pages", site).await?;

    story.app.patch_spec(json!({"branch": "pages"})).await?;
    for name in ["web", "db"] {
        is_held(&story.app, &[&listed(&story.world, name), WAY_OUT]).await?;
    }

    story.app.patch_spec(json!({"branch": "main"})).await?;
    settles(&story).await?;
    objects.are_intact().await
}

#[tokio::test]
async fn removing_the_label_of_the_only_cluster_that_has_it_deletes() -> Result<()> {
    let world = fleet(&[("prod", json!({"shop": "yes"}))]).await?;
    let spec = json!({"targets": [{"clusterSelector": {"matchLabels": {"shop": "yes"}}}]});
    let story = Story::on(world, files! {"it.yaml" => map("data", "")}, spec).await?;
    let world = &story.world;
    story.app.has("/status/summary/ready", 1).await?;

    world.in_workspace("Cluster", "prod").patch(json!({"metadata": {"labels": {"shop": null}}})).await?;
    world.object("ConfigMap", "data").disappears().await?;
    world.bundle_deployment_on("prod", "").await?.disappears().await?;
    story.app.until("hold nothing", holds_nothing).await.map(drop)
}
