//! Changes by hand that are easy to miss.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{World, greeting};

use super::{establish, has_no_failure, is_not_ready_with, the_widget, unconfined, widget_in, widget_kind_with};
use crate::story::Story;

fn namespace(name: &str, annotations: Value) -> Value {
    merged(
        json!({"apiVersion": "v1", "kind": "Namespace"}),
        json!({"metadata": {"name": name, "annotations": annotations}}),
    )
}

#[tokio::test]
async fn a_key_that_is_added_to_a_selector_is_drift_and_is_corrected() -> Result<()> {
    let of_kind = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}, "spec": spec});
    let files = files! {
        "service.yaml" => of_kind("v1", "Service", json!({"selector": {"app": "web"}, "ports": [{"port": 80}]})),
        "policy.yaml" => of_kind("networking.k8s.io/v1", "NetworkPolicy", json!({"podSelector": {}})),
    };
    let story = Story::deployed(files, json!({})).await?;
    let (service, policy) = (story.world.object("Service", "web"), story.world.object("NetworkPolicy", "web"));
    service.patch_spec(json!({"selector": {"track": "none"}})).await?;
    is_not_ready_with(&story, "spec.selector.track was added").await?;
    policy.patch_spec(json!({"podSelector": {"matchLabels": {"app": "none"}}})).await?;
    story.app.has("/status/resourceCounts/modified", 2).await?;

    story.app.patch_spec(json!({"correctDrift": {"enabled": true}})).await?;
    service.has("/spec/selector", json!({"app": "web"})).await?;
    policy.has("/spec/podSelector", json!({})).await?;
    has_no_failure(&story).await.map(drop)
}

#[tokio::test]
async fn a_namespace_that_was_there_first_is_watched_all_the_same() -> Result<()> {
    let world = World::start().await?;
    let name = world.named("shared");
    world.api().create_namespace(&name).await?;
    let files = files! {"it.yaml" => greeting("hello"), "shared.yaml" => namespace(&name, json!({"team": "a"}))};
    let story = unconfined(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    let shared = story.world.object("Namespace", &name);

    shared.patch(json!({"metadata": {"annotations": {"team": "b"}}})).await?;
    is_not_ready_with(&story, "metadata.annotations.team was changed").await?;
    shared.delete().await?;
    is_not_ready_with(&story, &format!("Namespace {name} is missing")).await.map(drop)
}

#[tokio::test]
async fn git_may_stop_annotating_a_system_namespace() -> Result<()> {
    let world = World::start().await?;
    let (key, public) = (format!("example.com/{}", world.name), world.object("Namespace", "kube-public"));
    let files =
        files! {"it.yaml" => greeting("hello"), "public.yaml" => namespace("kube-public", json!({&key: "yes"}))};
    let story = unconfined(world, files, json!({"helm": {"takeOwnership": true}})).await?;
    story.app.becomes_ready().await?;
    assert_eq!(public.get().await?["metadata"]["annotations"][&key], "yes");

    story.deploy(files! {"public.yaml" => namespace("kube-public", Value::Null)}).await?;
    assert_eq!(public.get().await?["metadata"]["annotations"][&key], Value::Null);
    story.deploy(files! {"public.yaml" => ""}).await?;
    has_no_failure(&story).await.map(drop)
}

#[tokio::test]
async fn a_key_that_is_added_to_a_custom_resources_selector_is_drift() -> Result<()> {
    let world = World::start().await?;
    let mut kind = widget_kind_with(&world, &[]);
    kind["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        json!({"selector": {"type": "object", "additionalProperties": {"type": "string"}}});
    establish(&world, kind).await?;
    let files = files! {"one.yaml" => widget_in(&world, "v1", json!({"selector": {"app": "web"}}))};
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;

    the_widget(&story.world, "one").patch_spec(json!({"selector": {"track": "none"}})).await?;
    is_not_ready_with(&story, "spec.selector.track was added").await.map(drop)
}
