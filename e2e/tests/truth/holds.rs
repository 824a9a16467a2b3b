//! Schedules and gates that keep a cluster on an older commit.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{condition, eventually, greeting, items};

use super::asked;
use crate::story::{Story, fleet, map, window};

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
    let world = fleet(&[("canary", json!({})), ("prod", json!({}))]).await?;
    let settings = json!({
        "rolloutStrategy": {"partitions": [{"gate": true, "clusterName": "canary"}, {"clusterName": "prod"}]},
        "targetCustomizations": [{"clusterName": "prod", "defaultNamespace": world.named("prod")}],
        "defaultNamespace": world.name,
    });
    let files = files! {"fleet.yaml" => settings, "it.yaml" => greeting("old")};
    let story = Story::on(world, files, json!({"targetNamespace": ""})).await?;
    let old = story.repo.head();
    story.app.becomes_ready().await?;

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
