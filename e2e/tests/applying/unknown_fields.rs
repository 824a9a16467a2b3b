//! Fields that the server does not know.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Launch, World, failures, is_ready};

use super::{establish, has_no_failure, its_kind, taking_ownership, the_widget, unconfined, web, widget_kind_with};
use crate::story::{CHART, Story, widget, widget_kind};

#[tokio::test]
async fn a_misspelt_field_is_refused_by_name_in_a_new_object_and_in_an_old_one() -> Result<()> {
    let story = Story::start(files! {"web.yaml" => web(json!({}), json!({"replica": 3}))}, json!({})).await?;
    story.is_described_with("ApplyRejected", "unknown field spec.replica;").await?;
    assert!(!story.world.object("Deployment", "web").exists().await?);

    story.deploy(files! {"web.yaml" => web(json!({}), json!({}))}).await?;
    let misspelt = web(json!({"image": "ok:2", "resource": {"limits": {"cpu": 1}}}), json!({}));
    let failure = story.breaks(files! {"web.yaml" => misspelt}, "ApplyRejected").await?;
    assert!(failure.message.contains("spec.template.spec.containers[0].resource;"), "{failure:?}");
    let live = story.world.object("Deployment", "web").get().await?;
    assert_eq!(live["spec"]["template"]["spec"]["containers"][0]["image"], "ok");
    Ok(())
}

#[tokio::test]
async fn a_field_that_a_charts_crd_has_gained_arrives_when_the_crd_is_upgraded_by_hand() -> Result<()> {
    let world = World::start().await?;
    let chart = |world: &World, fields: &[&str]| {
        let spec = Value::from_iter(fields.iter().map(|field| (*field, 1)));
        files! {
            "Chart.yaml" => CHART,
            "crds/widgets.yaml" => widget_kind_with(world, fields),
            "templates/one.yaml" => merged(widget(world, "one"), json!({"spec": spec})),
        }
    };
    let first = chart(&world, &["size"]);
    let story = unconfined(world, first, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let failure = story.breaks(chart(world, &["size", "depth"]), "ApplyRejected").await?;
    assert!(failure.message.contains("spec.depth") && failure.message.contains("upgrade the CRD"), "{failure:?}");

    its_kind(world).patch_spec(widget_kind_with(world, &["size", "depth"])["spec"].take()).await?;
    has_no_failure(&story).await?;
    assert_eq!(the_widget(world, "one").get().await?["spec"], json!({"size": 1, "depth": 1}));
    Ok(())
}

#[tokio::test]
async fn an_unknown_field_that_is_deployed_already_is_tolerated_until_the_server_knows_it() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    establish(&world, widget_kind_with(&world, &["size"])).await?;
    let one = |world: &World, size: u8| merged(widget(world, "one"), json!({"spec": {"size": size, "depth": 1}}));
    let files = files! {"one.yaml" => one(&world, 1), "fleet.yaml" => json!({"helm": {"takeOwnership": true}})};
    let story = Story::on(world, files, json!({})).await?;
    let world = &story.world;
    let is_tolerated = |it: &Value| {
        is_ready(it)
            && failures(it).iter().any(|it| it.tolerated && it.message.contains("without the unknown field spec.depth"))
    };
    story.app.until("tolerate the field", is_tolerated).await?;

    assert!(is_tolerated(&story.deploy(files! {"one.yaml" => one(world, 2), "fleet.yaml" => "{}"}).await?));
    assert_eq!(the_widget(world, "one").get().await?["spec"], json!({"size": 2}));

    its_kind(world).patch_spec(widget_kind_with(world, &["size", "depth"])["spec"].take()).await?;
    world.controller.restart().await?;
    the_widget(world, "one").has("/spec/depth", 1).await?;
    has_no_failure(&story).await.map(drop)
}

async fn assert_is_not_dropped_silently(schema: Value, spec: Value, field: &str) -> Result<()> {
    let world = World::start().await?;
    let mut kind = widget_kind(&world);
    kind["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    establish(&world, kind).await?;
    let files = files! {"one.yaml" => merged(widget(&world, "one"), json!({"spec": spec}))};
    let story = Story::on(world, files, json!({})).await?;
    let names_it =
        |it: &Value| failures(it).iter().any(|it| it.reason == "ApplyRejected" && it.message.contains(field));
    story.app.until("name the field that the server drops", names_it).await.map(drop)
}

/// controller-gen writes this for the `metadata` of every embedded template.
#[tokio::test]
async fn a_field_under_an_object_without_properties_is_not_dropped_silently() -> Result<()> {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let schema = object(json!({"spec": object(json!({"template": object(json!({"metadata": {"type": "object"}}))}))}));
    let spec = json!({"template": {"metadata": {"labels": {"team": "a"}}}});
    assert_is_not_dropped_silently(schema, spec, "spec.template.metadata.labels").await
}

#[tokio::test]
async fn a_misspelt_field_below_a_root_that_preserves_unknown_fields_is_not_dropped_silently() -> Result<()> {
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"spec": spec}});
    assert_is_not_dropped_silently(schema, json!({"size": 1, "sise": 2}), "spec.sise").await
}

#[tokio::test]
async fn a_field_that_the_server_learns_reaches_more_objects_than_a_status_lists() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    establish(&world, widget_kind_with(&world, &["size"])).await?;
    let mut files = files! {"fleet.yaml" => taking_ownership()};
    for index in 0..25 {
        let one = merged(widget(&world, &format!("w{index:02}")), json!({"spec": {"size": 1, "depth": 1}}));
        files.extend(files! {format!("w{index:02}.yaml") => one});
    }
    let story = Story::on(world, files, json!({})).await?;
    let world = &story.world;
    story.app.until("tolerate the field", |it| is_ready(it) && !failures(it).is_empty()).await?;

    its_kind(world).patch_spec(widget_kind_with(world, &["size", "depth"])["spec"].take()).await?;
    world.controller.restart().await?;
    for index in 0..25 {
        the_widget(world, &format!("w{index:02}")).has("/spec/depth", 1).await?;
    }
    has_no_failure(&story).await.map(drop)
}
