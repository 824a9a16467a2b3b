//! Objects that server-side apply does not take as they are.

use anyhow::Result;
use serde_json::json;
use testbed::manifests::{claim, job, merged};
use testbed::{World, eventually, items};

use super::{
    apply_by_hand, establish, has_no_failure, is_not_ready_with, its_kind, the_widget, unconfined, variables,
    widget_in, widget_kind_in,
};
use crate::story::{Story, map, widget};

#[tokio::test]
async fn a_plain_update_keeps_what_the_server_set_and_a_refusal_is_the_servers_own() -> Result<()> {
    let mut repeating = job("seed", "ok");
    repeating["spec"]["template"]["spec"]["containers"][0]["env"] = variables(&["A", "A"])["env"].take();
    let world = World::start().await?;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": world.name},
        "provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer",
    });
    world.plane.apply(class).await?;
    let sized = |size: &str, class: &str| {
        merged(
            claim("data"),
            json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": size}}}}),
        )
    };
    let files = files! {"job.yaml" => repeating, "claim.yaml" => sized("1Gi", &world.name), "map.yaml" => map("m", "")};
    let story = Story::on(world, files, json!({})).await?;
    let (world, seed) = (&story.world, story.world.object("Job", "seed"));
    // No pod uses the claim, so its class leaves it unbound.
    story.app.becomes_ready().await?;

    let uid = seed.uid().await?;
    story.app.patch_spec(json!({"forceSyncGeneration": 1})).await?;
    world.bundle_deployment("").await?.has("/status/syncGeneration", 1).await?;
    let app = has_no_failure(&story).await?;
    assert_eq!(seed.uid().await?, uid);
    assert!(items(&app["status"]["warnings"]).iter().any(|it| it.to_string().contains("without server-side apply")));

    let data = world.object("PersistentVolumeClaim", "data");
    data.patch_spec(json!({"volumeName": "disk"})).await?;
    data.patch_status(json!({"phase": "Bound"})).await?;
    let failure = story.breaks(files! {"claim.yaml" => sized("2Gi", &world.name)}, "ApplyRejected").await?;
    assert!(failure.message.contains("must support resize"), "{failure:?}");
    Ok(())
}

#[tokio::test]
async fn objects_follow_their_crd_out_of_a_version_that_it_drops() -> Result<()> {
    let world = World::start().await?;
    let one = merged(widget(&world, "one"), json!({"spec": {"size": 1, "depth": 1}}));
    let files = files! {"kind.yaml" => widget_kind_in(&world, &["v1", "v2"]), "one.yaml" => one, "two.yaml" => widget(&world, "two")};
    let story = unconfined(world, files, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;

    let moved = json!({"apiVersion": format!("{}.example.com/v2", world.name), "spec": {"size": 2}});
    let files = files! {"kind.yaml" => widget_kind_in(world, &["v2"]), "one.yaml" => merged(widget(world, "one"), moved), "two.yaml" => ""};
    story.deploy(files).await?;
    let left = world.api().list(&format!("Widget.{}.example.com", world.name), &world.name, "").await?;
    assert_eq!(Vec::from_iter(left.iter().map(|it| &it["spec"])), [&json!({"size": 2})]);
    Ok(())
}

#[tokio::test]
async fn drift_is_corrected_although_it_was_made_in_a_version_that_the_crd_has_lost() -> Result<()> {
    let world = World::start().await?;
    establish(&world, widget_kind_in(&world, &["v1", "v2"])).await?;
    let files = files! {"one.yaml" => widget_in(&world, "v2", json!({"size": 1}))};
    let story = Story::on(world, files, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    apply_by_hand(world, &widget_in(world, "v1", json!({"size": 9, "depth": 1}))).await?;
    is_not_ready_with(&story, "spec.size was changed").await?;

    its_kind(world).patch_spec(widget_kind_in(world, &["v2"])["spec"].take()).await?;
    let path = format!("/apis/{}.example.com/v1", world.name);
    let is_lost = || async { Ok(world.plane.kubectl(["get", "--raw", &path]).stdout().await.err().map(drop)) };
    eventually("the version to go", is_lost).await?;
    story.app.patch_spec(json!({"correctDrift": {"enabled": true}})).await?;
    has_no_failure(&story).await?;
    assert_eq!(the_widget(world, "one").get().await?["spec"]["size"], 1);
    Ok(())
}
