//! Objects that are applied, and say in their own ways that all is not well.

use anyhow::Result;
use serde_json::json;
use testbed::manifests::{deployment, job, merged};
use testbed::{World, eventually, greeting, text};

use super::{establish, has_no_failure, is_not_ready_with, the_widget, unconfined};
use crate::story::{Story, widget, widget_kind};

#[tokio::test]
async fn a_custom_resource_is_not_ready_by_any_of_fleets_conventions() -> Result<()> {
    let world = World::start().await?;
    let files = files! {"kind.yaml" => widget_kind(&world), "one.yaml" => widget(&world, "one")};
    let story = unconfined(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    story.deploy(files! {"one.yaml" => merged(widget(&story.world, "one"), json!({"spec": {"size": 2}}))}).await?;
    let one = the_widget(&story.world, "one");
    for (status, words) in [
        (json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}), "its condition Ready"),
        (json!({"conditions": [{"type": "Downloaded", "status": "False", "message": "no chart"}]}), "no chart"),
        (
            json!({"conditions": [{"type": "Synced", "status": "True", "reason": "Error", "message": "no key"}]}),
            "no key",
        ),
        (json!({"conditions": [], "display": {"error": true, "message": "no licence"}}), "no licence"),
    ] {
        one.patch_status(status).await?;
        is_not_ready_with(&story, words).await?;
    }
    one.patch_status(json!({"display": null})).await?;
    has_no_failure(&story).await.map(drop)
}

#[tokio::test]
async fn a_job_whose_pod_is_refused_says_why_and_recovers() -> Result<()> {
    let world = World::start().await?;
    let (namespace, enforce) = (world.object("Namespace", &world.name), "pod-security.kubernetes.io/enforce");
    namespace.patch(json!({"metadata": {"labels": {enforce: "restricted"}}})).await?;
    let story = Story::on(world, files! {"job.yaml" => job("seed", "ok")}, json!({})).await?;
    story.is_described_with("WorkloadFailed", "cannot create a pod: violates PodSecurity").await?;

    namespace.patch(json!({"metadata": {"labels": {enforce: null}}})).await?;
    has_no_failure(&story).await.map(drop)
}

#[tokio::test]
async fn a_pod_that_does_not_start_is_explained_by_its_event() -> Result<()> {
    let story = Story::start(files! {"web.yaml" => deployment("web", "creating")}, json!({})).await?;
    let (api, here) = (story.world.api(), &story.world.name);
    let pod = eventually("the pod", || async { Ok(api.list("Pod", here, "").await?.pop()) }).await?;
    let about =
        json!({"kind": "Pod", "namespace": here, "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": text(&pod["metadata"]["name"]), "namespace": here},
        "involvedObject": about, "type": "Warning", "reason": "FailedMount", "message": "secret \"tls\" not found",
    });
    api.create(&event).await?;
    is_not_ready_with(&story, "FailedMount: secret \"tls\" not found").await.map(drop)
}

/// As KEDA reports of a ScaledObject whose queue is empty.
#[tokio::test]
async fn an_idle_scaler_does_not_hold_up_an_atomic_upgrade() -> Result<()> {
    let world = World::start().await?;
    establish(&world, widget_kind(&world)).await?;
    let options = json!({"helm": {"atomic": true, "timeoutSeconds": 600}});
    let files = files! {"it.yaml" => greeting("one"), "one.yaml" => widget(&world, "one"), "fleet.yaml" => options};
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "Active", "status": "False", "reason": "ScalerNotActive"}]);
    the_widget(&story.world, "one").patch_status(json!({"conditions": conditions})).await?;

    story.repo.push(files! {"it.yaml" => greeting("two")}).await?;
    let record = story.world.object("Secret", &format!("sh.helm.release.v1.{}.v2", story.world.bundle("").name));
    record.has("/metadata/labels/status", "deployed").await?;
    is_not_ready_with(&story, "Active=False (ScalerNotActive)").await.map(drop)
}
