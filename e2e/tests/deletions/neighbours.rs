//! Which other GitRepos have a say in a deletion.

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Change, Launch, World, is_ready};

use super::{Survivors, each_folder, settles};
use crate::story::{Files, Story, fleet, map};

#[tokio::test]
async fn a_file_that_moves_to_a_gitrepo_of_the_same_branch_that_polls_later_keeps_its_object() -> Result<()> {
    let files = files! {
        "shop/moved.yaml" => map("moved", ""), "shop/dropped.yaml" => map("dropped", ""),
        "shop/stays.yaml" => map("stays", ""), "checkout/it.yaml" => map("checkout", ""),
    };
    let story = Story::deployed(files, json!({"paths": ["shop"]})).await?;
    let world = &story.world;
    let spec = json!({"paths": ["checkout"], "pollingInterval": "1h"});
    let slow = world.create_gitrepo_named(&world.named("slow"), &story.repo, spec).await?;
    slow.becomes_ready().await?;
    let moved = Survivors::config_maps(world, &["moved"]).await?;

    let commit = story.repo.commit([Change::rename("shop/moved.yaml", "checkout/moved.yaml")]).await?;
    settles(&story).await?;
    moved.are_intact().await?;
    slow.becomes_ready_at(&commit).await?;

    story.repo.remove("shop/dropped.yaml").await?;
    world.object("ConfigMap", "dropped").disappears().await?;
    moved.are_intact().await
}

#[rstest]
#[case::waits_without_its_account(
    files! {"fleet.yaml" => "dependsOn: [{name: absent}]", "it.yaml" => map("theirs", "")},
    json!({"serviceAccount": "not-yet"}),
)]
#[case::is_broken(files! {"it.yaml" => "kind: ["}, json!({}))]
#[case::is_paused(files! {"it.yaml" => map("theirs", "")}, json!({"paused": true}))]
#[tokio::test]
async fn a_silent_bundle_of_another_repository_holds_nothing(#[case] theirs: Files, #[case] spec: Value) -> Result<()> {
    let files = files! {
        "shop/dropped.yaml" => map("dropped", ""), "shop/stays.yaml" => map("stays", ""), "gone/it.yaml" => map("gone", ""),
    };
    let story = Story::on(fleet(&[("prod", json!({}))]).await?, files, each_folder()).await?;
    let world = &story.world;
    story.app.has("/status/summary/ready", 2).await?;
    world.create_gitrepo_named(&world.named("tenant"), &world.repo_with(theirs).await?, spec).await?;
    let tenant = world.bundle_deployment_on("prod", "tenant").await?;
    tenant.has_condition("Ready", "False").await?;

    story.repo.commit([Change::remove("shop/dropped.yaml"), Change::remove("gone")]).await?;
    world.bundle("gone").disappears().await?;
    settles(&story).await?;
    assert_eq!(world.config_maps().await?, ["stays"]);

    story.app.delete().await?;
    story.app.disappears().await?;
    assert!(world.config_maps().await?.is_empty() && !is_ready(&tenant.get().await?));
    Ok(())
}

#[tokio::test]
async fn a_namespace_stays_while_a_bundle_of_another_shard_has_objects_in_it() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let shared = world.named("shared");
    let options = json!({"defaultNamespace": world.name});
    let files = files! {
        "base/fleet.yaml" => options, "base/it.yaml" => map("base", ""),
        "base/shared.yaml" => json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": shared}}),
        "other/fleet.yaml" => options, "other/it.yaml" => map("other", ""),
    };
    let owner = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let world = &owner.world;
    owner.app.becomes_ready().await?;
    // The guest's release is elsewhere, so only its objects tell that it needs the namespace.
    let guest = files! {"fleet.yaml" => options, "it.yaml" => merged(map("guest", ""), json!({"metadata": {"namespace": shared}}))};
    let _guest = Story::deployed(guest, json!({"targetNamespace": null})).await?;
    let kept = [world.object("Namespace", &shared), world.plane.object("ConfigMap", &shared, "guest")];
    let kept = Survivors::of(kept).await?;

    owner.repo.remove("base").await?;
    world.bundle("base").disappears().await?;
    assert_eq!(world.config_maps().await?, ["other"]);
    kept.are_intact().await
}
