//! Waits that last become failures with a name, and still end well.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{Answer, ControlPlane, Launch, World, condition, failures, greeting};

use super::asked;
use crate::story::{Story, fleet, map};

#[tokio::test]
async fn a_dependency_that_is_absent_and_then_slow_is_named_until_it_is_ready() -> Result<()> {
    let world = World::start().await?;
    let settings = json!({"dependsOn": [{"name": world.named("db")}], "helm": {"timeoutSeconds": 2}});
    let files = files! {"web/fleet.yaml" => settings, "web/it.yaml" => greeting("hello")};
    let story = Story::on(world, files, json!({"paths": ["*"]})).await?;
    let db = story.world.named("db");
    assert!(story.app.fails_with("DependencyNotFound").await?.message.contains(&db));

    let slow = story.breaks(files! {"db/it.yaml" => deployment("db", "hold")}, "TimedOut").await?;
    assert!(slow.message.contains(&format!("waiting for bundle {db}")), "{slow:?}");
    story.world.release_pods("app=db", "ready").await?;
    story.app.becomes_ready_at(&story.repo.head()).await.map(drop)
}

#[tokio::test]
async fn a_deployment_that_no_agent_picks_up_times_out_and_a_paused_one_does_not() -> Result<()> {
    let world = fleet(&[]).await?;
    for name in ["edge", "far"] {
        let cluster = world.create("Cluster", name, json!({})).await?;
        cluster.patch_status(json!({"agent": {"lastSeen": jiff::Timestamp::now()}})).await?;
    }
    let brief = json!({"helm": {"timeoutSeconds": 1}});
    let files = files! {
        "held/fleet.yaml" => merged(brief.clone(), json!({"paused": true})), "held/it.yaml" => map("held", ""),
        "web/fleet.yaml" => brief, "web/it.yaml" => map("web", ""),
    };
    let story = Story::on(world, files, json!({"paths": ["*"]})).await?;
    let late = |it: &Value| {
        Vec::from_iter(failures(it).iter().filter_map(|it| Some(it.cluster.split_once('/')?.1.to_owned())))
    };
    story.app.until("name both clusters", |it| late(it) == ["edge", "far"]).await?;
    let failure = story.app.fails_with("TimedOut").await?;
    assert!(failure.message.contains("has not been picked up") && failure.cluster.ends_with("/edge"), "{failure:?}");
    assert_eq!(asked(&story.world, "why", &story.app).await?["causes"][0]["reason"], "TimedOut");
    assert_eq!(condition(&story.world.bundle("held").get().await?, "Ready").unwrap().reason, "Paused");

    for (cluster, rest) in [("edge", &["far"][..]), ("far", &[])] {
        let deployed = story.world.bundle_deployment_on(cluster, "web").await?;
        let id = deployed.get().await?["spec"]["deploymentID"].take();
        deployed.patch_status(json!({"appliedDeploymentID": id, "ready": true, "nonModified": true})).await?;
        story.app.until("name only what is still late", |it| late(it) == rest).await?;
    }
    story.world.bundle("web").becomes_ready().await.map(drop)
}

#[tokio::test]
async fn a_bundle_that_waits_for_its_predecessor_to_go_says_so() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    let bundle = story.world.bundle("");
    bundle.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    bundle.delete().await?;
    let commit = story.repo.push(files! {"it.yaml" => greeting("bonjour")}).await?;
    let says_so = |it: &_| {
        condition(it, "Reconciling").is_some_and(|it| it.message.contains("waiting for the deletion of Bundle"))
    };
    assert_eq!(failures(&story.app.until("say what it waits for", says_so).await?), []);
    bundle.patch(json!({"metadata": {"finalizers": null}})).await?;
    story.app.becomes_ready_at(&commit).await.map(drop)
}

#[tokio::test]
async fn a_removal_that_keeps_failing_is_shown() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api)).await?;
    let story = Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    story.app.becomes_ready().await?;
    api.intercept(|it| {
        (it.method == "DELETE" && it.path.contains("/bundledeployments/"))
            .then(|| Answer::api_status(409, "Conflict").into())
    });
    story.app.delete().await?;
    assert!(story.app.fails_with("Conflict").await?.message.contains("cannot delete BundleDeployment"));
    api.heal();
    story.app.disappears().await
}
