//! An object that is refused or waits holds up no other of its wave.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job, merged};
use testbed::{Answer, ControlPlane, Launch, World, eventually, items, text};

use super::{has_no_failure, is_not_ready_with, unconfined};
use crate::story::{Story, annotated, map, widget, widget_kind};

fn state_of<'a>(app: &'a Value, name: &str) -> &'a str {
    items(&app["status"]["resources"]).iter().find(|it| it["name"] == name).map_or("", |it| text(&it["state"]))
}

#[tokio::test]
async fn the_fix_for_a_webhook_gets_past_the_object_that_the_webhook_guards() -> Result<()> {
    let world = World::start().await?;
    let webhook = |world: &World, policy: &str| {
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]});
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": world.name},
            "webhooks": [{
                "name": "check.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
                "clientConfig": {"service": {"name": "absent", "namespace": world.name}}, "failurePolicy": policy,
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.name}},
            }],
        })
    };
    let files = files! {"map.yaml" => map("guarded", "a"), "webhook.yaml" => webhook(&world, "Fail")};
    let story = unconfined(world, files, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let probe = ["label", "configmap", "guarded", "probe=1", "--dry-run=server", "--namespace", &world.name];
    let is_in_force =
        || async { Ok(world.plane.kubectl(probe).output().await?.stderr.contains("webhook").then_some(())) };
    eventually("the webhook to be in force", is_in_force).await?;

    let failure = story.breaks(files! {"map.yaml" => map("guarded", "b")}, "ServerError").await?;
    assert_eq!(failure.object, format!("ConfigMap {}/guarded", world.name));
    story.repo.push(files! {"webhook.yaml" => ""}).await?;
    is_not_ready_with(&story, &format!("that webhook is in ValidatingWebhookConfiguration {}", world.name)).await?;
    story.deploy(files! {"map.yaml" => map("guarded", "c"), "webhook.yaml" => webhook(world, "Ignore")}).await?;
    assert_eq!(world.value_of("guarded").await?, "c");
    Ok(())
}

#[tokio::test]
async fn an_object_whose_kind_is_missing_does_not_hold_up_the_one_that_asks_for_that_kind() -> Result<()> {
    let world = World::start().await?;
    let mut operator = widget_kind(&world);
    operator["metadata"]["name"] = json!(format!("wishes.{}.example.com", world.name));
    operator["spec"]["names"] = json!({"kind": "Wish", "plural": "wishes"});
    world.plane.apply(operator).await?;
    let wish = merged(widget(&world, "for-widgets"), json!({"kind": "Wish"}));
    let files = files! {"widget.yaml" => widget(&world, "one"), "wish.yaml" => wish};
    let story = Story::on(world, files, json!({})).await?;
    story.app.fails_with("KindNotFound").await?;
    story.world.object(&format!("Wish.{}.example.com", story.world.name), "for-widgets").appears().await?;
    story.world.plane.apply(widget_kind(&story.world)).await?;
    has_no_failure(&story).await.map(drop)
}

#[tokio::test]
async fn the_table_of_objects_tells_those_that_failed_from_the_rest() -> Result<()> {
    let optional = annotated(job("optional", "exit-1"), "plimsoll.dev/fail-ok", true);
    let story = Story::start(files! {"job.yaml" => optional, "map.yaml" => map("good", "")}, json!({})).await?;
    let tells =
        |it: &Value| testbed::is_ready(it) && [state_of(it, "optional"), state_of(it, "good")] == ["NotReady", "Ready"];
    story.app.until("show the Job as not ready", tells).await?;

    let refused = merged(deployment("refused", "ok"), json!({"spec": {"replicas": -1}}));
    story.breaks(files! {"web.yaml" => refused}, "ApplyRejected").await?;
    let differ = |it: &Value| state_of(it, "refused") == "NotReady" && !matches!(state_of(it, "good"), "" | "NotReady");
    story.app.until("show only the Deployment as refused", differ).await.map(drop)
}

#[tokio::test]
async fn a_lasting_5xx_about_one_object_is_its_failure_and_holds_up_no_other() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api)).await?;
    api.intercept(|request| {
        request.path.ends_with("/configmaps/cursed").then(|| Answer::api_status(503, "ServiceUnavailable").into())
    });
    let files = files! {"map.yaml" => map("cursed", ""), "web.yaml" => deployment("web", "ok")};
    let story = Story::on(world, files, json!({})).await?;
    assert_eq!(story.app.fails_with("ServerError").await?.object, format!("ConfigMap {}/cursed", story.world.name));
    story.world.object("Deployment", "web").appears().await?;
    api.heal();
    has_no_failure(&story).await.map(drop)
}

#[tokio::test]
async fn an_aggregated_api_that_is_down_does_not_hold_up_its_own_cure() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api)).await?;
    let group = format!("/apis/{}.example.com/", world.name);
    api.intercept(move |request| {
        request.path.starts_with(&group).then(|| Answer::api_status(503, "ServiceUnavailable").into())
    });
    let files = files! {"one.yaml" => widget(&world, "one"), "server.yaml" => deployment("server", "ok")};
    let story = Story::on(world, files, json!({})).await?;
    story.app.fails_with("KindNotFound").await?;
    assert!(story.world.object("Deployment", "server").exists().await?);
    Ok(())
}
