//! Schedules and gates that keep a cluster on an older commit.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{World, condition, eventually, failures, greeting, items};

use super::asked;
use crate::story::{Story, fleet, map, window};

fn is_paused(object: &Value) -> bool {
    condition(object, "Ready").is_some_and(|it| it.reason == "Paused")
}

/// The two clusters share a server, so each gets a namespace.
fn apart(world: &World) -> Value {
    let customizations = json!([{"clusterName": "prod", "defaultNamespace": world.named("prod")}]);
    json!({"targetCustomizations": customizations, "defaultNamespace": world.name})
}

fn with_a_gate(world: &World) -> Value {
    let partitions = json!([{"gate": true, "clusterName": "canary"}, {"clusterName": "prod"}]);
    merged(apart(world), json!({"rolloutStrategy": {"partitions": partitions}}))
}

async fn gated() -> Result<Story> {
    let world = fleet(&[("canary", json!({})), ("prod", json!({}))]).await?;
    let files = files! {"fleet.yaml" => with_a_gate(&world), "it.yaml" => greeting("old")};
    let story = Story::on(world, files, json!({"targetNamespace": ""})).await?;
    story.app.becomes_ready().await?;
    Ok(story)
}

#[tokio::test]
async fn a_schedule_with_a_target_that_cannot_be_read_stays_shut_and_says_why() -> Result<()> {
    let world = fleet(&[("edge", json!({"env": "prod"}))]).await?;
    let bystander = world.create("Cluster", "lab", json!({})).await?;
    let story =
        Story::on(world, files! {"it.yaml" => greeting("old")}, json!({"targets": [{"clusterName": "edge"}]})).await?;
    let (world, edge) = (&story.world, story.world.in_workspace("Cluster", "edge"));
    story.app.becomes_ready().await?;
    let schedule = world.create("Schedule", "nightly", json!({"spec": window("edge", 6)})).await?;
    edge.has("/status/scheduled", true).await?;
    let commit = story.repo.push(files! {"it.yaml" => greeting("new")}).await?;
    story.app.has("/status/commit", commit.as_str()).await?;

    let history = edge.record().await?;
    let slip = json!({"clusterSelector": {"matchExpressions": [{"key": "env", "operator": "in", "values": ["prod"]}]}});
    schedule.patch_spec(json!({"targets": {"clusters": [{"clusterName": "edge"}, slip]}})).await?;
    assert!(schedule.fails_with("SpecInvalid").await?.message.contains("is not an operator"));
    let says_why = |it: &Value| {
        condition(it, "Ready").is_some_and(|it| it.reason == "Paused" && it.message.contains("nightly stays shut"))
    };
    story.app.until("say why it is held", says_why).await?;
    assert!(
        history.versions().iter().all(|it| it["status"]["scheduled"] == true && it["status"]["activeSchedule"] != true)
    );
    assert_eq!(world.greeting().await?, "old");
    assert_ne!(bystander.status().await?["scheduled"], true);

    schedule.patch_spec(window("edge", 0)).await?;
    story.app.becomes_ready_at(&commit).await.map(drop)
}

#[tokio::test]
async fn status_gives_the_commit_that_a_cluster_behind_a_gate_still_runs() -> Result<()> {
    let story = gated().await?;
    let old = story.repo.head();

    for name in ["Bad", "Worse"] {
        story.breaks(files! {"bad.yaml" => map(name, "")}, "ApplyRejected").await?;
        let prod = eventually("production to be pending", || async {
            let all = asked(&story.world, "status", &story.app).await?;
            let prod =
                items(&all["results"]).iter().find(|it| it["cluster"] == format!("{}/prod", story.world.workspace));
            Ok(prod.filter(|it| it["wantedCommit"] == story.repo.head()).cloned())
        });
        let prod = prod.await?;
        assert_eq!((&prod["commit"], &prod["result"]), (&json!(old), &json!("pending")), "{prod:#}");
        story.app.has("/status/readyClusters", 0).await?;
    }
    let fix = story.deploy(files! {"bad.yaml" => map("good", "")}).await?["status"]["commit"].take();
    let all = asked(&story.world, "status", &story.app).await?;
    assert_eq!(Vec::from_iter(items(&all["results"]).iter().map(|it| &it["commit"])), [&fix, &fix]);
    Ok(())
}

#[tokio::test]
async fn a_slip_in_a_group_opens_no_cluster_that_another_schedule_keeps_shut() -> Result<()> {
    let world = fleet(&[("edge", json!({"env": "prod"}))]).await?;
    let selector = |operator: &str| json!({"selector": {"matchExpressions": [{"key": "env", "operator": operator, "values": ["dev"]}]}});
    let group = world.create("ClusterGroup", "dev", json!({"spec": selector("In")})).await?;
    let story =
        Story::on(world, files! {"it.yaml" => greeting("old")}, json!({"targets": [{"clusterName": "edge"}]})).await?;
    let (world, edge) = (&story.world, story.world.in_workspace("Cluster", "edge"));
    story.app.becomes_ready().await?;
    world.create("Schedule", "nightly", json!({"spec": window("edge", 6)})).await?;
    let open = merged(window("edge", 0), json!({"targets": {"clusters": [{"clusterGroup": "dev"}]}}));
    world.create("Schedule", "daytime", json!({"spec": open})).await?;
    edge.has("/status/scheduled", true).await?;
    story.app.has("/status/commit", story.repo.push(files! {"it.yaml" => greeting("new")}).await?).await?;
    story.app.until("be held", is_paused).await?;

    group.patch_spec(selector("Equals")).await?;
    let says_why = |it: &Value| failures(it).iter().any(|it| it.message.contains("daytime stays shut: selector of"));
    edge.until("name the group", says_why).await?;
    assert_ne!(edge.status().await?["activeSchedule"], true);
    assert_eq!(world.greeting().await?, "old");
    Ok(())
}

#[tokio::test]
async fn an_outage_that_ends_during_a_pause_leaves_the_status() -> Result<()> {
    let world = fleet(&[]).await?;
    let link = world.plane.proxy().await?;
    link.go_down().await;
    world.add_cluster("edge", json!({}), &world.plane.kubeconfig_at(&link.url())).await?;
    let story = Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    let deployed = story.world.bundle_deployment_on("edge", "").await?;
    deployed.fails_with("ClusterUnreachable").await?;
    story.app.patch_spec(json!({"paused": true})).await?;
    deployed.has("/spec/paused", true).await?;
    deployed.fails_with("ClusterUnreachable").await?;

    link.come_up().await?;
    story.app.until("be paused and no more", |it| is_paused(it) && failures(it).is_empty()).await.map(drop)
}

#[tokio::test]
async fn a_gate_whose_canary_is_outside_its_window_reads_as_paused() -> Result<()> {
    let story = gated().await?;
    story.world.create("Schedule", "nightly", json!({"spec": window("canary", 6)})).await?;
    story.world.in_workspace("Cluster", "canary").has("/status/scheduled", true).await?;
    story.app.has("/status/commit", story.repo.push(files! {"it.yaml" => greeting("new")}).await?).await?;
    story.app.until("say that it is paused", is_paused).await.map(drop)
}

#[tokio::test]
async fn a_dependency_behind_a_gate_is_late_and_not_missing() -> Result<()> {
    let world = fleet(&[("canary", json!({})), ("prod", json!({}))]).await?;
    let after_db = json!({"dependsOn": [{"name": world.named("db")}], "helm": {"timeoutSeconds": 3}});
    let files = files! {
        "db/fleet.yaml" => with_a_gate(&world), "db/it.yaml" => deployment("db", "hold"),
        "web/fleet.yaml" => merged(apart(&world), after_db), "web/it.yaml" => greeting("hello"),
    };
    let story = Story::on(world, files, json!({"paths": ["*"], "targetNamespace": ""})).await?;
    let late = story.world.bundle_deployment_on("prod", "web").await?.fails_with("TimedOut").await?;
    assert!(late.message.contains("which is not deployed to this cluster"), "{late:?}");
    Ok(())
}
