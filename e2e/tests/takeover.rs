//! Releases that the real Helm installed are adopted in place.

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{World, folder_with, items};

use crate::story::{CHART, Files, Story, map};

fn chart(settings: Value) -> Files {
    files! {
        "fleet.yaml" => "helm: {releaseName: shop}",
        "Chart.yaml" => CHART,
        "templates/web.yaml" => deployment("web", "ok"),
        "templates/settings.yaml" => merged(map("settings", "v1"), json!({"data": settings})),
    }
}

#[rstest]
#[case::client_side("--server-side=false")]
#[case::server_side("--server-side=true")]
#[tokio::test]
async fn a_release_of_helms_is_adopted_unchanged_and_its_history_goes_on(#[case] mode: &str) -> Result<()> {
    let world = World::start().await?;
    let files = [chart(json!({"legacy": "on"})), files! {"templates/old.yaml" => map("old", "")}].concat();
    let install = world.plane.helm(["install", "shop", mode, "--namespace", &world.name]);
    install.arg(folder_with(files.clone())?).stdout().await?;
    let (web, settings) = (world.object("Deployment", "web"), world.object("ConfigMap", "settings"));
    let (before, uid) = (web.get().await?, settings.uid().await?);

    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    let after = web.get().await?;
    assert_eq!((&after["metadata"]["uid"], &after["spec"]), (&before["metadata"]["uid"], &before["spec"]));

    story.deploy([chart(json!({})), files! {"templates/old.yaml" => ""}].concat()).await?;
    assert_eq!((settings.get().await?["data"].take(), settings.uid().await?), (json!({"value": "v1"}), uid));
    assert_eq!(story.world.config_maps().await?, ["settings"]);
    let helm = |verb: &[&str]| story.world.plane.helm(verb).args(["shop", "--namespace", &story.world.name]).stdout();
    let history: Value = serde_json::from_str(&helm(&["history", "--output=json"]).await?)?;
    let revisions: Vec<_> = items(&history).iter().map(|it| json!([it["revision"], it["status"]])).collect();
    assert_eq!(revisions, [json!([2, "superseded"]), json!([3, "deployed"])]);
    assert!(helm(&["get", "manifest"]).await?.contains("settings"));

    // The way back.
    story.app.patch_spec(json!({"paused": true})).await?;
    story.world.bundle_deployment("").await?.has("/spec/paused", true).await?;
    let upgrade = story.world.plane.helm(["upgrade", "shop", "--namespace", &story.world.name]);
    upgrade.arg(folder_with(chart(json!({"value": "v2"})))?).stdout().await?;
    assert_eq!(story.world.value_of("settings").await?, "v2");
    Ok(())
}

#[tokio::test]
async fn an_upgrade_that_helm_left_pending_is_taken_forward() -> Result<()> {
    let world = World::start().await?;
    let helm =
        |verb, files| anyhow::Ok(world.plane.helm([verb, "shop", "--namespace", &world.name]).arg(folder_with(files)?));
    helm("install", chart(json!({})))?.stdout().await?;
    let stuck = [chart(json!({})), files! {"templates/slow.yaml" => deployment("slow", "hold")}].concat();
    let slow = world.object("Deployment", "slow");
    // Dropping the command kills Helm while it waits.
    tokio::select! {
        ended = helm("upgrade", stuck)?.arg("--wait").stdout() => anyhow::bail!("Helm did not wait: {ended:?}"),
        appeared = slow.appears() => appeared?,
    };
    assert_eq!(world.api().list("Secret", &world.name, "status=pending-upgrade").await?.len(), 1);

    let story = Story::on(world, chart(json!({})), json!({})).await?;
    story.app.becomes_ready().await?;
    slow.disappears().await?;
    assert_eq!(story.world.helm_releases().await?[0]["status"], "deployed");
    Ok(())
}
