//! Fleet's own agent uninstalls as soon as a BundleDeployment goes, so that removal is what waits. The tests play
//! the agent.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Change, Object};

use super::{Survivors, each_folder, is_held, push, settles};
use crate::story::{Story, fleet, map};

async fn report_applied(deployment: &Object) -> Result<()> {
    let promoted = |it: &Value| it["spec"]["deploymentID"].as_str().filter(|id| !id.is_empty()).map(String::from);
    let id = deployment.shows("get a version", promoted).await?;
    let conditions = ["Deployed", "Installed", "Monitored", "Ready"].map(|it| json!({"type": it, "status": "True"}));
    let status = json!({"appliedDeploymentID": id, "ready": true, "nonModified": true, "conditions": conditions});
    deployment.patch_status(status).await.map(drop)
}

/// The folders `shop` and `other`, on the cluster `edge`.
async fn deployed_by_an_agent() -> Result<Story> {
    let world = fleet(&[]).await?;
    let cluster = world.create("Cluster", "edge", json!({})).await?;
    cluster.patch_status(json!({"agent": {"lastSeen": jiff::Timestamp::now()}})).await?;
    let files = files! {"shop/it.yaml" => map("shop", ""), "other/it.yaml" => map("other", "")};
    let story = Story::on(world, files, each_folder()).await?;
    for folder in ["shop", "other"] {
        report_applied(&story.world.bundle_deployment_on("edge", folder).await?).await?;
    }
    story.app.becomes_ready().await.map(|_| story)
}

#[tokio::test]
async fn the_old_deployment_stays_until_the_agent_has_applied_the_renamed_folder() -> Result<()> {
    let story = deployed_by_an_agent().await?;
    let world = &story.world;
    let old = world.bundle_deployment_on("edge", "shop").await?;
    let kept = Survivors::of([old.clone(), world.bundle("shop")]).await?;

    push(&story, [Change::rename("shop", "checkout")], files! {}).await?;
    let new = world.bundle_deployment_on("edge", "checkout").await?;
    new.appears().await?;
    let complaint = json!({"type": "Deployed", "status": "False", "reason": "Error", "message": "it does not render"});
    new.patch_status(json!({"conditions": [complaint]})).await?;
    story.app.fails_with("AgentReported").await?;
    is_held(&story.app, &["checkout"]).await?;
    kept.are_intact().await?;

    report_applied(&new).await?;
    old.disappears().await?;
    world.bundle("shop").disappears().await?;
    settles(&story).await
}

#[tokio::test]
async fn the_deployment_of_a_folder_that_is_only_removed_goes() -> Result<()> {
    let story = deployed_by_an_agent().await?;
    story.repo.remove("shop").await?;
    story.world.bundle_deployment_on("edge", "shop").await?.disappears().await?;
    settles(&story).await
}
