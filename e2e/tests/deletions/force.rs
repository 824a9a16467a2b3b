//! `helm.force` recreates only what holds no data, and only if the new object would be accepted.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::World;
use testbed::manifests::{claim, deployment, merged};

use super::{Survivors, bind};
use crate::story::{Story, widget, widget_kind};

const FORCE: &str = "helm: {force: true}";

#[tokio::test]
async fn a_deployment_is_not_deleted_for_a_selector_that_misses_its_pods() -> Result<()> {
    let story =
        Story::deployed(files! {"fleet.yaml" => FORCE, "web.yaml" => deployment("web", "ok")}, json!({})).await?;
    let live = story.world.object("Deployment", "web");
    let web = Survivors::of([live.clone()]).await?;

    let half = merged(deployment("web", "ok"), json!({"spec": {"selector": {"matchLabels": {"app": "front"}}}}));
    let failure = story.breaks(files! {"web.yaml" => half}, "ApplyRejected").await?;
    assert!(failure.message.contains("does not match"), "{failure:?}");
    web.are_intact().await?;

    let whole = merged(half, json!({"spec": {"template": {"metadata": {"labels": {"app": "front"}}}}}));
    story.deploy(files! {"web.yaml" => whole}).await?;
    assert_eq!(live.get().await?["spec"]["selector"]["matchLabels"]["app"], "front");
    Ok(())
}

#[tokio::test]
async fn a_custom_resource_is_not_recreated_for_an_immutable_field() -> Result<()> {
    let world = World::start().await?;
    let rule = json!({"rule": "self == oldSelf", "message": "field is immutable"});
    let engine = json!({"type": "string", "maxLength": 20, "x-kubernetes-validations": [rule]});
    let mut kind = widget_kind(&world);
    kind["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"spec": {"type": "object", "properties": {"engine": engine}}});
    world.plane.apply(kind).await?.has_condition("Established", "True").await?;
    let with = |world: &World, engine: &str| merged(widget(world, "db"), json!({"spec": {"engine": engine}}));
    let files = files! {"fleet.yaml" => FORCE, "db.yaml" => with(&world, "old")};
    let story = Story::on(world, files, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let db = Survivors::of([world.object(&format!("Widget.{}.example.com", world.name), "db")]).await?;

    story.breaks(files! {"db.yaml" => with(world, "new")}, "ImmutableField").await?;
    db.are_intact().await
}

#[tokio::test]
async fn a_claim_is_not_recreated_for_an_immutable_field() -> Result<()> {
    let story = Story::start(files! {"fleet.yaml" => FORCE, "data.yaml" => claim("data")}, json!({})).await?;
    let live = story.world.object("PersistentVolumeClaim", "data");
    tokio::try_join!(bind(&live), story.app.becomes_ready())?;
    let data = Survivors::of([live]).await?;

    let shared = merged(claim("data"), json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    story.breaks(files! {"data.yaml" => shared}, "ImmutableField").await?;
    data.are_intact().await
}

/// A StatefulSet that owns its claims, so that they are collected with it.
fn database(storage: &str) -> Value {
    let template = merged(claim("data"), json!({"spec": {"resources": {"requests": {"storage": storage}}}}));
    let spec = json!({
        "serviceName": "db",
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [template],
    });
    merged(deployment("db", "ok"), json!({"kind": "StatefulSet", "spec": spec}))
}

#[tokio::test]
async fn a_stateful_set_is_recreated_around_its_pods_and_claims() -> Result<()> {
    let story = Story::deployed(files! {"fleet.yaml" => FORCE, "db.yaml" => database("1Gi")}, json!({})).await?;
    let world = &story.world;
    let (set, data) = (world.object("StatefulSet", "db"), world.object("PersistentVolumeClaim", "data-db-0"));
    data.has("/metadata/ownerReferences/0/uid", set.uid().await?).await?;
    let kept = Survivors::of([data, world.object("Pod", "db-0")]).await?;

    story.deploy(files! {"db.yaml" => database("2Gi")}).await?;
    set.has("/spec/volumeClaimTemplates/0/spec/resources/requests/storage", "2Gi").await?;
    world.object("Pod", "db-0").has("/metadata/ownerReferences/0/uid", set.uid().await?).await?;
    kept.are_intact().await
}
