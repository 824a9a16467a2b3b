//! `plimsoll rollback`.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::deployment;
use testbed::{Launch, Object, World, condition, greeting};

use super::{order, results, run};
use crate::story::{Story, annotated, map};

async fn is_rolled_back_to(app: &Object, commit: &str) -> Result<Value> {
    let stored = app
        .until("be rolled back", |it| {
            it["status"]["commit"] == commit && it["status"]["display"]["state"] == "RolledBack"
        })
        .await?;
    assert_eq!(
        condition(&stored, "Ready").map(|it| [it.status, it.reason]),
        Some(["False".into(), "RolledBack".into()])
    );
    Ok(stored)
}

#[tokio::test]
async fn a_rollback_shows_its_prunes_and_holds_through_polls_and_a_restart_until_the_branch_moves() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let (repo, proxy) = (
        world.repo_with(files! {"web/it.yaml" => greeting("good"), "other/it.yaml" => map("other", "")}).await?,
        world.gitea.proxy().await?,
    );
    let spec = |path| json!({"repo": repo.url_through(&proxy), "paths": [path]});
    let app = world.create_gitrepo(&repo, spec("web")).await?;
    // It stays at the head of the same branch, and must hold up no prune.
    let neighbour = world.create_gitrepo_named(&world.named("n"), &repo, spec("other")).await?;
    let (good, story) = (repo.head(), Story { world, repo, app });
    let Story { world, repo, app } = &story;
    app.becomes_ready().await?;
    let kept = annotated(map("kept", ""), "helm.sh/resource-policy", "keep");
    story.breaks(files! {"web/it.yaml" => greeting("bad"), "web/new.yaml" => deployment("new", "crash-loop"), "web/kept.yaml" => kept}, "WorkloadFailed").await?;
    let bad = repo.head();
    neighbour.becomes_ready_at(&bad).await?;

    let shown = order(world, "rollback", "gitrepo", app, &["--dry-run"]).await?;
    assert!(shown.contains(&format!("prunes Deployment {}/new", world.name)) && !shown.contains("kept"), "{shown}");
    assert!(app.get().await?["metadata"]["annotations"]["plimsoll.dev/rollback"].is_null());
    let generation = app.get().await?["metadata"]["generation"].clone();
    order(world, "rollback", "gitrepo", app, &[]).await?;
    let stored = is_rolled_back_to(app, &good).await?;
    assert_eq!(
        (results(&stored), &stored["metadata"]["generation"]),
        (vec![(&*good, "Ready"), (&bad, "Stalled"), (&good, "Ready")], &generation)
    );
    assert!(!world.object("Deployment", "new").exists().await? && world.object("ConfigMap", "kept").exists().await?);
    assert_eq!(run(world, "wait", "gitrepo", app, &[]).await?.code, Some(1));

    let versions = app.record().await?;
    world.controller.restart().await?;
    proxy.gets_more_requests(6).await?;
    assert_eq!((versions.versions().len(), &*world.greeting().await?), (1, "good"));

    order(world, "resume", "gitrepo", app, &[]).await?;
    app.fails_with("WorkloadFailed").await?;
    // It needs no git server for a commit that it has had.
    proxy.go_down().await;
    assert!(order(world, "rollback", "gitrepo", app, &["--to", &good[..8]]).await?.contains("cannot be shown"));
    world.object("ConfigMap", "greeting").has("/data/value", "good").await?;
    proxy.come_up().await?;
    let stored = story.deploy(files! {"web/it.yaml" => greeting("fixed"), "web/new.yaml" => ""}).await?;
    assert!(stored["status"]["rolledBackFrom"].is_null());
    app.until("lose the order", |it| it["metadata"]["annotations"]["plimsoll.dev/rollback"].is_null()).await.map(drop)
}

#[tokio::test]
async fn resuming_a_pause_lets_the_rollback_that_waited_for_it_through() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => greeting("good")}, json!({})).await?;
    let (Story { world, app, .. }, good) = (&story, story.repo.head());
    let alone = run(world, "rollback", "gitrepo", app, &[]).await?;
    assert!(alone.code == Some(1) && alone.stderr.contains("--to"), "{}", alone.stderr);
    story.deploy(files! {"it.yaml" => greeting("bad")}).await?;
    assert!(
        run(world, "rollback", "gitrepo", app, &["--to", &"0a".repeat(20)]).await?.stderr.contains("RevisionNotFound")
    );

    order(world, "pause", "gitrepo", app, &[]).await?;
    assert!(order(world, "rollback", "gitrepo", app, &[]).await?.contains("It is paused"));
    app.has("/status/commit", &*good).await?;
    order(world, "resume", "gitrepo", app, &[]).await?;
    is_rolled_back_to(app, &good).await?;
    assert_eq!(world.greeting().await?, "good");

    app.patch(json!({"metadata": {"annotations": {"plimsoll.dev/rollback": "{"}}})).await?;
    app.fails_with("SpecInvalid").await?;
    assert_eq!(world.greeting().await?, "good");
    order(world, "resume", "gitrepo", app, &[]).await?;
    app.becomes_ready_at(&story.repo.head()).await.map(drop)
}

#[tokio::test]
async fn the_prunes_of_a_cluster_that_only_its_agent_reaches_are_taken_from_its_status() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    world
        .create("Cluster", "edge", json!({}))
        .await?
        .patch_status(json!({"agent": {"lastSeen": jiff::Timestamp::now()}}))
        .await?;
    let story = Story::on(world, files! {"it.yaml" => map("old", "")}, json!({})).await?;
    let (Story { world, repo, app }, first) = (&story, story.repo.head());
    app.has("/status/commit", repo.push(files! {"new.yaml" => map("new", "")}).await?).await?;
    let listed = ["old", "new"]
        .map(|name| json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": world.name, "name": name}));
    let deployment = world.bundle_deployment_on("edge", "").await?;
    deployment.appears().await?;
    deployment.patch_status(json!({"resources": listed})).await?;
    let shown: Value = serde_json::from_str(
        &order(world, "rollback", "gitrepo", app, &["--to", &first, "--dry-run", "-o", "json"]).await?,
    )?;
    assert_eq!(
        shown["mayPrune"],
        json!({format!("ConfigMap {}/new", world.name): [format!("{}/edge", world.workspace)]})
    );
    Ok(())
}

#[tokio::test]
async fn a_rollback_holds_back_a_push_that_was_not_fetched_yet_and_goes_to_no_later_commit() -> Result<()> {
    let world = World::start().await?;
    let repo = world.repo_with(files! {"it.yaml" => greeting("good")}).await?;
    let (good, bad) = (repo.head(), repo.push(files! {"it.yaml" => greeting("bad")}).await?);
    let app = world.create_gitrepo(&repo, json!({"disablePolling": true})).await?;
    app.becomes_ready_at(&bad).await?;
    let unseen = repo.push(files! {"it.yaml" => greeting("unseen")}).await?;
    assert!(
        run(&world, "rollback", "gitrepo", &app, &["--to", &unseen]).await?.stderr.contains("not among the commits")
    );
    assert!(order(&world, "rollback", "gitrepo", &app, &["--to", &good[..8]]).await?.contains("held back too"));
    assert_eq!(is_rolled_back_to(&app, &good).await?["status"]["rolledBackFrom"], *unseen);
    assert_eq!(run(&world, "wait", "gitrepo", &app, &["--commit", &unseen]).await?.code, Some(1));
    Ok(())
}
