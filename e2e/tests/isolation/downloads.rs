//! Chart servers that trickle, or send too much. A trickle lasts ten minutes, so no test here waits one out.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Change, Fault, Launch, World, failures, greeting, is_ready};

use super::{chart_server, from_server};
use crate::story::{Story, is_described_with, map};

#[tokio::test]
async fn a_trickling_folder_holds_up_no_sibling_and_no_push_but_holds_deletions_until_it_is_removed() -> Result<()> {
    let server = chart_server().await?;
    server.intercept(|_| Some(Fault::Trickle));
    let files = files! {
        "app/fleet.yaml" => "{}",
        "app/it.yaml" => map("app", "first"),
        "app/dropped.yaml" => map("dropped", ""),
        "old/fleet.yaml" => "{}",
        "old/it.yaml" => map("old", ""),
    };
    let Story { world, repo, app } = &Story::deployed(files, json!({})).await?;

    // More than are built at a time, and ahead of their sibling.
    let slow = || (0..10).map(|index| format!("a{index}/fleet.yaml"));
    let added = slow().map(|path| Change::write(path, from_server(&server).to_string()));
    let dropped = ["app/dropped.yaml", "old/fleet.yaml", "old/it.yaml"].map(Change::remove);
    let changed = Change::write("app/it.yaml", map("app", "second").to_string());
    repo.commit(added.chain(dropped).chain([changed])).await?;
    world.object("ConfigMap", "app").has("/data/value", "second").await?;
    server.has_waiting_clients(1..).await?;

    let third = repo.push(files! {"app/it.yaml" => map("app", "third")}).await?;
    world.object("ConfigMap", "app").has("/data/value", "third").await?;
    app.has("/status/commit", third).await?;
    let is_held = |it: &_| failures(it).iter().any(|failure| failure.reason == "DeletionHeld");
    assert!(!is_ready(&app.until("hold the deletion", is_held).await?));
    assert_eq!(world.config_maps().await?, ["app", "dropped", "old"]);
    assert_eq!((server.requests().len(), server.waiting_clients()), (1, 1), "the one download goes on");

    app.becomes_ready_at(&repo.commit(slow().map(Change::remove)).await?).await?;
    for name in ["dropped", "old"] {
        world.object("ConfigMap", name).disappears().await?;
    }
    server.has_waiting_clients(..1).await
}

#[tokio::test]
async fn a_download_that_outlasts_its_commit_serves_the_next_and_takes_over_what_moved_to_it() -> Result<()> {
    let files =
        files! {"app/fleet.yaml" => "{}", "app/it.yaml" => map("app", "first"), "app/moving.yaml" => greeting("plain")};
    let (Story { world, repo, app }, server) = (&Story::deployed(files, json!({})).await?, chart_server().await?);
    let uid = world.object("ConfigMap", "greeting").uid().await?;
    server.intercept(|_| Some(Fault::Hang));
    let chart = Change::write("web/fleet.yaml", from_server(&server).to_string());
    repo.commit([chart, Change::remove("app/moving.yaml")]).await?;
    server.has_waiting_clients(1..).await?;
    let commit = repo.push(files! {"app/it.yaml" => map("app", "second")}).await?;
    world.object("ConfigMap", "app").has("/data/value", "second").await?;

    server.heal();
    app.becomes_ready_at(&commit).await?;
    assert_eq!(world.greeting().await?, "hello 1.0.0");
    assert_eq!(world.object("ConfigMap", "greeting").uid().await?, uid);
    assert_eq!(world.bundle("web").get().await?["metadata"]["labels"]["fleet.cattle.io/commit"], commit);
    Ok(())
}

#[tokio::test]
async fn a_name_that_a_slow_folder_gives_too_is_stored_for_neither() -> Result<()> {
    let (world, server) = (World::start().await?, chart_server().await?);
    server.intercept(|_| Some(Fault::Hang));
    let name = json!({"name": world.named("twice")});
    let files = files! {
        "slow/fleet.yaml" => testbed::manifests::merged(from_server(&server), name.clone()),
        "quick/fleet.yaml" => name,
        "quick/it.yaml" => map("quick", ""),
        "well/fleet.yaml" => "{}",
        "well/it.yaml" => map("well", ""),
    };
    let story = Story::on(world, files, json!({})).await?;
    story.world.bundle("well").becomes_ready().await?;
    server.heal();
    story.app.fails_with("BundleNameConflict").await?;
    assert!(!story.world.bundle("twice").exists().await?);
    Ok(())
}

#[tokio::test]
async fn a_failure_stands_while_its_folder_is_tried_again() -> Result<()> {
    let server = chart_server().await?;
    server.intercept(|_| Some(Answer::status(404).into()));
    let story = Story::start(files! {"web/fleet.yaml" => from_server(&server)}, json!({})).await?;
    story.app.fails_with("ChartNotFound").await?;
    let (history, failed) = (story.app.record().await?, story.app.get().await?);
    server.replace_rules(|_| Some(Fault::Trickle));
    server.has_waiting_clients(1..).await?;
    polls_pass(&story.world).await?;
    history
        .versions()
        .iter()
        .for_each(|version| assert_eq!(version["status"]["failures"], failed["status"]["failures"]));
    Ok(())
}

/// Waits for three more fetches of the world's GitRepo.
async fn polls_pass(world: &World) -> Result<()> {
    let count = || async {
        let (metrics, name) = (world.controller.get("/metrics").await?, format!("name=\"{}\"", world.name));
        let line = metrics.lines().find(|line| line.contains("latest_commit_success") && line.contains(&name));
        anyhow::Ok(line.and_then(|line| line.rsplit(' ').next()).unwrap_or_default().parse::<u64>()?)
    };
    let goal = count().await? + 3;
    testbed::eventually("three polls", || async { Ok((count().await? >= goal).then_some(())) }).await
}

#[tokio::test]
async fn a_helm_op_leaves_a_trickling_server_when_its_spec_changes() -> Result<()> {
    let (world, well) = (World::start().await?, chart_server().await?);
    let spec = |server| testbed::manifests::merged(from_server(server), json!({"namespace": world.name}));
    // The controller reads the index, and the deployer the archive.
    let (index, archive) = (chart_server().await?, chart_server().await?);
    index.intercept(|_| Some(Fault::Trickle));
    archive.intercept(|request| request.path.ends_with(".tgz").then_some(Fault::Trickle));
    let op = world.create("HelmOp", &world.name, json!({"spec": spec(&index)})).await?;
    for (slow, next) in [(&index, &archive), (&archive, &well)] {
        slow.has_waiting_clients(1..).await?;
        op.patch_spec(spec(next)).await?;
        slow.has_waiting_clients(..1).await?;
    }
    op.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn mending_an_index_that_was_too_large_is_enough() -> Result<()> {
    let (server, huge) = (chart_server().await?, Answer::status(200).body(vec![b' '; (64 << 20) + 1]));
    server.intercept(move |_| Some(huge.clone().into()));
    let story = Story::start(files! {"web/fleet.yaml" => from_server(&server)}, json!({})).await?;
    let other = json!({"defaultNamespace": story.world.named("op"), "pollingInterval": "1s"});
    let spec = testbed::manifests::merged(from_server(&server), other);
    let op = story.world.create("HelmOp", &story.world.named("op"), json!({"spec": spec})).await?;
    for source in [&story.app, &op] {
        is_described_with(source, "ContentTooLarge", "limit of 67108864 bytes").await?;
    }
    server.heal();
    tokio::try_join!(story.app.becomes_ready(), op.becomes_ready()).map(drop)
}

#[tokio::test]
async fn a_push_removes_more_trickling_folders_than_a_gitrepo_has_threads() -> Result<()> {
    let (world, server) = (World::with_own_controller(Launch::default()).await?, chart_server().await?);
    server.intercept(|_| Some(Fault::Trickle));
    let files = files! {"app/fleet.yaml" => "{}", "app/it.yaml" => map("app", "first")};
    let Story { world, repo, app } = &Story::on(world, files, json!({})).await?;
    app.becomes_ready().await?;
    let slow = || (0..135).map(|index| format!("a{index}/fleet.yaml"));
    let commit = repo.commit(slow().map(|path| Change::write(path, from_server(&server).to_string()))).await?;
    server.has_waiting_clients(1..).await?;
    app.has("/status/commit", commit).await?;

    repo.push(files! {"app/it.yaml" => map("app", "second")}).await?;
    world.object("ConfigMap", "app").has("/data/value", "second").await?;
    app.becomes_ready_at(&repo.commit(slow().map(Change::remove)).await?).await.map(drop)
}
