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
    let stored = production.becomes_ready_at(&fix).await?;
    assert!(pushed.elapsed() >= Duration::from_secs(3));
    assert_eq!(results(&stored), [(&*fix, "Ready"), (&first, "Ready")]);
    assert!(!staging.world.plane.object("ConfigMap", &production.name, "old").exists().await?);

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

#[tokio::test]
async fn an_object_that_moves_between_two_followers_waits_for_the_second() -> Result<()> {
    let files = files! {"a/it.yaml" => map("a", ""), "a/data.yaml" => map("data", ""), "b/it.yaml" => map("b", "")};
    let staging = Story::deployed(files, json!({"paths": ["*"]})).await?;
    let (world, namespace) = (&staging.world, staging.world.named("prod"));
    let spec = |path, approval| json!({"follow": {"gitRepo": world.name, "approval": approval}, "paths": [path], "targetNamespace": namespace});
    let giver = world.create_gitrepo_named(&world.named("giver"), &staging.repo, spec("a", false)).await?;
    let heir = world.create_gitrepo_named(&world.named("heir"), &staging.repo, spec("b", false)).await?;
    tokio::try_join!(giver.becomes_ready(), heir.becomes_ready())?;
    heir.patch_spec(spec("b", true)).await?;
    let data = world.plane.object("ConfigMap", &namespace, "data");
    let uid = data.uid().await?;

    let moved = staging.repo.commit([Change::rename("a/data.yaml", "b/data.yaml")]).await?;
    giver
        .until("hold it", |it| testbed::failures(it).iter().any(|it| it.message.contains("has not been promoted")))
        .await?;
    order(world, "approve", "gitrepo", &heir, &[]).await?;
    heir.becomes_ready_at(&moved).await?;
    giver.until("let go", |it| testbed::is_ready(it) && testbed::failures(it).is_empty()).await?;
    assert_eq!(data.uid().await?, uid);
    Ok(())
}

#[tokio::test]
async fn a_bundle_that_comes_back_broken_while_its_removal_is_held_is_never_ready() -> Result<()> {
    let files = files! {"a/it.yaml" => map("a", ""), "b/it.yaml" => map("b", "")};
    let staging = Story::deployed(files, json!({"paths": ["*"], "confirmDeletion": ["ConfigMap"]})).await?;
    let removed = staging.repo.remove("b").await?;
    staging.app.has("/status/lastReadyCommit", &*removed).await?;
    staging
        .breaks(files! {"b/it.yaml" => map("b", ""), "b/bad.yaml" => map("Not_A_Name", "")}, "ApplyRejected")
        .await?;
    assert_eq!(staging.app.status().await?["lastReadyCommit"], *removed);
    Ok(())
}
