//! `spec.follow`.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::deployment;
use testbed::{Change, Object, condition, greeting, text};

use super::{order, results, run};
use crate::story::{Story, map};

/// It deploys to a namespace of its own.
async fn follower(staging: &Story, mut follow: Value) -> Result<Object> {
    let name = staging.world.named("prod");
    follow["gitRepo"] = json!(staging.app.name);
    staging
        .world
        .create_gitrepo_named(
            &name,
            &staging.repo,
            json!({"follow": follow, "targetNamespace": name, "disablePolling": true}),
        )
        .await
}

#[tokio::test]
async fn production_never_gets_what_failed_on_staging_and_the_fix_soaks_and_follows() -> Result<()> {
    let staging =
        Story::deployed(files! {"it.yaml" => greeting("one"), "old.yaml" => map("old", "")}, json!({})).await?;
    let (production, first) = (follower(&staging, json!({"soak": "3s"})).await?, staging.repo.head());
    production.becomes_ready_at(&first).await?;

    staging.breaks(files! {"web.yaml" => deployment("web", "crash-loop")}, "WorkloadFailed").await?;
    production
        .until("tell of the failure", |it| text(&it["status"]["promotion"]["message"]).contains("is Stalled on"))
        .await?;
    let pushed = Instant::now();
    let fix = staging.repo.commit([Change::remove("web.yaml"), Change::remove("old.yaml")]).await?;
    // Neither waits for the other to be at its commit before it prunes.
    assert!(testbed::failures(&staging.app.becomes_ready_at(&fix).await?).is_empty());
    let versions = production.record().await?;
    let stored = production.becomes_ready_at(&fix).await?;
    assert!(pushed.elapsed() >= Duration::from_secs(3));
    assert_eq!(results(&stored), [(&*fix, "Ready"), (&first, "Ready")]);
    assert!(!staging.world.plane.object("ConfigMap", &production.name, "old").exists().await?);
    let is_told = |it: &Value| it["status"]["promotion"]["waiting"][0]["until"].is_string();
    assert!(versions.versions().iter().any(is_told) || versions.versions()[0]["status"]["commit"] == *fix);

    // Without its leader it stays, and can still be rolled back.
    staging.app.delete().await?;
    production.fails_with("DependencyNotFound").await?;
    order(&staging.world, "rollback", "gitrepo", &production, &[]).await?;
    staging.world.plane.object("ConfigMap", &production.name, "old").appears().await.map(drop)
}

#[tokio::test]
async fn an_approval_lets_its_own_commit_through_and_no_later_one() -> Result<()> {
    let staging = Story::deployed(files! {"it.yaml" => greeting("one")}, json!({})).await?;
    let (world, production, first) =
        (&staging.world, follower(&staging, json!({"approval": true})).await?, staging.repo.head());
    let waiting = production.has("/status/promotion/waiting/0/commit", &*first).await?;
    assert!(
        condition(&waiting, "Ready").is_some_and(|it| it.status == "False" && it.message.contains("plimsoll approve"))
    );
    assert!(order(world, "approve", "gitrepo", &production, &[]).await?.contains(&first));
    production.becomes_ready_at(&first).await?;

    staging.deploy(files! {"it.yaml" => greeting("two")}).await?;
    let second = staging.repo.head();
    staging.deploy(files! {"it.yaml" => greeting("three")}).await?;
    production.has("/status/promotion/waiting/0/commit", staging.repo.head()).await?;
    assert_eq!(run(world, "approve", "gitrepo", &production, &["--commit", "0a0a0a0a"]).await?.code, Some(1));
    order(world, "approve", "gitrepo", &production, &["--commit", &second[..7]]).await?;
    production.becomes_ready_at(&second).await?;
    let why = order(world, "why", "gitrepo", &production, &[]).await?;
    assert!(why.contains(&format!("promotion: {:.7} waits for approval", staging.repo.head())), "{why}");

    staging.app.patch_spec(json!({"follow": {"gitRepo": production.name}})).await?;
    staging.app.fails_with("DependencyCycle").await?;
    production.patch_spec(json!({"repo": format!("{}/other.git", world.gitea.url())})).await?;
    assert!(production.fails_with("SpecInvalid").await?.message.contains("another repository"));
    Ok(())
}
