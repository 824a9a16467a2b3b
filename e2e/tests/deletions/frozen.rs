//! A cluster that is paused, outside its window or behind a gate loses nothing to a push.

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Change, Object, World};

use super::{Survivors, approve, each_folder, is_held, listed, push, settles};
use crate::story::{Story, fleet, map, window};

/// Stops changes to the cluster `prod`, or to all.
#[derive(Clone, Copy)]
enum Freeze {
    Cluster,
    GitRepo,
    Window,
}

impl Freeze {
    async fn set(self, story: &Story, is_on: bool) -> Result<()> {
        let (world, paused) = (&story.world, json!({"paused": is_on}));
        match self {
            Self::Cluster => world.in_workspace("Cluster", "prod").patch_spec(paused).await.map(drop),
            Self::GitRepo => story.app.patch_spec(paused).await.map(drop),
            Self::Window => {
                let spec = window("prod", if is_on { 6 } else { 0 });
                world.create("Schedule", "nightly", json!({"spec": spec})).await.map(drop)
            }
        }
    }

    /// Returns once it is in force.
    async fn begin(self, story: &Story) -> Result<()> {
        self.set(story, true).await?;
        let flag = if matches!(self, Self::Window) { "/spec/offSchedule" } else { "/spec/paused" };
        story.world.bundle_deployment_on("prod", "shop").await?.has(flag, true).await.map(drop)
    }

    fn word(self) -> &'static str {
        if matches!(self, Self::Window) { "window" } else { "paused" }
    }
}

/// A fleet.yaml that gives `canary` and `prod` a namespace each, and lets `prod` follow once `canary` is ready.
fn gated(world: &World) -> Value {
    let own = |name: &str| json!({"name": name, "clusterName": name, "namespace": world.named(name)});
    let partitions =
        json!([{"name": "first", "clusterName": "canary", "gate": true}, {"name": "others", "clusterName": "prod"}]);
    json!({"targetCustomizations": [own("canary"), own("prod")], "rolloutStrategy": {"partitions": partitions}})
}

fn failing(options: Value) -> Value {
    let assertion = json!({"name": "never", "apiVersion": "v1", "kind": "ConfigMap", "expression": "false"});
    merged(options, json!({"assertions": [assertion]}))
}

fn on(world: &World, cluster: &str, name: &str) -> Object {
    world.plane.object("ConfigMap", &world.named(cluster), name)
}

/// The folder `shop`, with the ConfigMaps `moved` and `dropped`, on `canary` and `prod`.
async fn on_two_clusters(spec: Value) -> Result<Story> {
    let world = fleet(&[("canary", json!({})), ("prod", json!({}))]).await?;
    let files = files! {
        "shop/fleet.yaml" => gated(&world), "shop/moved.yaml" => map("moved", ""),
        "shop/dropped.yaml" => map("dropped", ""),
    };
    let story = Story::on(world, files, merged(spec, json!({"targetNamespace": ""}))).await?;
    story.app.has("/status/summary/ready", 2).await?;
    Ok(story)
}

fn rename_and_drop() -> [Change; 2] {
    [Change::remove("shop/dropped.yaml"), Change::rename("shop", "checkout")]
}

#[rstest]
#[case::paused_cluster(Freeze::Cluster)]
#[case::paused_gitrepo(Freeze::GitRepo)]
#[case::shut_window(Freeze::Window)]
#[tokio::test]
async fn a_folder_that_is_renamed_during_a_freeze_changes_hands_after_it(#[case] freeze: Freeze) -> Result<()> {
    let files = files! {"shop/moved.yaml" => map("moved", ""), "shop/dropped.yaml" => map("dropped", "")};
    let story = Story::on(fleet(&[("prod", json!({}))]).await?, files, each_folder()).await?;
    let world = &story.world;
    world.object("ConfigMap", "moved").appears().await?;
    story.app.becomes_ready().await?;
    let moved = Survivors::config_maps(world, &["moved"]).await?;
    let dropped = Survivors::config_maps(world, &["dropped"]).await?;
    freeze.begin(&story).await?;

    push(&story, rename_and_drop(), files! {}).await?;
    is_held(&story.app, &[freeze.word()]).await?;
    dropped.are_intact().await?;

    freeze.set(&story, false).await?;
    settles(&story).await?;
    world.bundle("shop").disappears().await?;
    assert_eq!(world.config_maps().await?, ["moved"]);
    moved.are_intact().await
}

#[rstest]
#[case::paused_cluster(Freeze::Cluster)]
#[case::shut_window(Freeze::Window)]
#[tokio::test]
async fn a_folder_that_is_removed_during_a_freeze_is_uninstalled_after_it(#[case] freeze: Freeze) -> Result<()> {
    let files = files! {"shop/it.yaml" => map("shop", ""), "other/it.yaml" => map("other", "")};
    let story = Story::on(fleet(&[("prod", json!({}))]).await?, files, each_folder()).await?;
    let world = &story.world;
    story.app.has("/status/summary/ready", 2).await?;
    let shop = Survivors::config_maps(world, &["shop"]).await?;
    freeze.begin(&story).await?;

    story.repo.remove("shop").await?;
    is_held(&story.app, &[&listed(world, "shop"), freeze.word()]).await?;
    shop.are_intact().await?;

    freeze.set(&story, false).await?;
    world.object("ConfigMap", "shop").disappears().await?;
    settles(&story).await
}

#[tokio::test]
async fn a_paused_bundle_that_is_renamed_keeps_its_objects() -> Result<()> {
    let story = Story::deployed(files! {"shop/it.yaml" => map("moved", "")}, each_folder()).await?;
    let world = &story.world;
    let moved = Survivors::config_maps(world, &["moved"]).await?;
    story.repo.push(files! {"shop/fleet.yaml" => "paused: true"}).await?;
    world.bundle_deployment("shop").await?.has("/spec/paused", true).await?;

    push(&story, [Change::rename("shop", "checkout")], files! {}).await?;
    is_held(&story.app, &[&listed(world, "moved"), "paused"]).await?;

    story.repo.remove("checkout/fleet.yaml").await?;
    settles(&story).await?;
    world.bundle("shop").disappears().await?;
    moved.are_intact().await
}

#[tokio::test]
async fn a_folder_that_is_renamed_behind_a_failing_canary_stays_in_production() -> Result<()> {
    let story = on_two_clusters(json!({})).await?;
    let world = &story.world;
    let moved = Survivors::of([on(world, "canary", "moved"), on(world, "prod", "moved")]).await?;
    let dropped = Survivors::of([on(world, "prod", "dropped")]).await?;

    push(&story, rename_and_drop(), files! {"checkout/fleet.yaml" => failing(gated(world))}).await?;
    story.app.fails_with("AssertionFailed").await?;
    is_held(&world.bundle_deployment_on("prod", "shop").await?, &["rollout"]).await?;
    on(world, "canary", "dropped").disappears().await?;
    dropped.are_intact().await?;

    story.repo.push(files! {"checkout/fleet.yaml" => gated(world)}).await?;
    settles(&story).await?;
    on(world, "prod", "dropped").disappears().await?;
    world.bundle("shop").disappears().await?;
    moved.are_intact().await
}

#[rstest]
#[case::paused_cluster(Some(Freeze::Cluster))]
#[case::closed_gate(None)]
#[tokio::test]
async fn an_approval_deletes_nothing_on_a_frozen_cluster(#[case] freeze: Option<Freeze>) -> Result<()> {
    let story = on_two_clusters(json!({"confirmDeletion": ["ConfigMap"]})).await?;
    let world = &story.world;
    let production = Survivors::of([on(world, "prod", "moved"), on(world, "prod", "dropped")]).await?;
    let (options, word) = match freeze {
        Some(freeze) => freeze.begin(&story).await.map(|()| (gated(world), freeze.word()))?,
        None => (failing(gated(world)), "rollout"),
    };
    push(&story, rename_and_drop(), files! {"checkout/fleet.yaml" => options}).await?;
    let in_production = world.bundle_deployment_on("prod", "shop").await?;
    is_held(&world.bundle_deployment_on("canary", "shop").await?, &["confirmDeletion"]).await?;
    is_held(&in_production, &[word]).await?;

    approve(world, "gitrepo").await?;
    // The canary shows that the approval has been acted on.
    on(world, "canary", "dropped").disappears().await?;
    world.bundle_deployment_on("canary", "shop").await?.disappears().await?;
    is_held(&in_production, &[word]).await?;
    production.are_intact().await
}
