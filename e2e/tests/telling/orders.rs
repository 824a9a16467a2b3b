//! `plimsoll sync`, `pause` and `resume`, and `why` for a deployed object.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job};
use testbed::{Change, Object, condition, greeting};

use super::{order, run};
use crate::story::{Story, as_hook, fleet, map, runs};

async fn is_paused(object: &Object) -> Result<Value> {
    object.until("be paused", |it| condition(it, "Ready").is_some_and(|ready| ready.reason == "Paused")).await
}

#[tokio::test]
async fn one_bundle_is_synced_and_paused_alone_and_stays_so_through_pushes() -> Result<()> {
    let hook = |name| as_hook(job(name, "ok"), "pre-install,pre-upgrade");
    let files = files! {"a/it.yaml" => map("a", "1"), "a/hook.yaml" => hook("a"), "b/it.yaml" => map("b", "1"), "b/hook.yaml" => hook("b")};
    let story = Story::deployed(files, json!({"paths": ["*"]})).await?;
    let (Story { world, repo, app }, a) = (&story, story.world.bundle("a"));
    let hooks = [world.object("Job", "a").record().await?, world.object("Job", "b").record().await?];

    order(world, "sync", "bundle", &a, &[]).await?;
    a.becomes_ready().await?;
    story.deploy(files! {"README.md" => "no sync is undone"}).await?;
    assert_eq!(hooks.each_ref().map(runs), [2, 1]);

    order(world, "pause", "bundle", &a, &[]).await?;
    let commit = repo.push(files! {"a/it.yaml" => map("a", "2"), "b/it.yaml" => map("b", "2")}).await?;
    world.object("ConfigMap", "b").has("/data/value", "2").await?;
    assert_eq!((&is_paused(app).await?["status"]["commit"], &*world.value_of("a").await?), (&json!(commit), "1"));

    // Nor does a rename get past the pause.
    let uid = world.object("ConfigMap", "a").uid().await?;
    repo.commit([Change::rename("a", "c")]).await?;
    assert!(app.fails_with("OwnershipConflict").await?.message.contains("which is paused"));
    assert_eq!(world.value_of("a").await?, "1");
    order(world, "resume", "bundle", &a, &[]).await?;
    app.becomes_ready_at(&repo.head()).await?;
    assert_eq!((world.object("ConfigMap", "a").uid().await?, &*world.value_of("a").await?), (uid, "2"));

    order(world, "pause", "gitrepo", app, &[]).await?;
    let b = world.bundle("b");
    b.has("/spec/paused", true).await?;
    let refused = run(world, "resume", "bundle", &b, &[]).await?;
    assert!(refused.code == Some(1) && refused.stderr.contains("is paused by gitrepo/"), "{}", refused.stderr);
    order(world, "pause", "bundle", &b, &[]).await?;
    order(world, "resume", "gitrepo", app, &[]).await?;
    assert!(order(world, "sync", "bundle", &b, &[]).await?.contains("is paused"));
    is_paused(app).await?;
    let before = runs(&hooks[1]);
    order(world, "resume", "bundle", &b, &[]).await?;
    testbed::eventually("the hook to run", || async { Ok((runs(&hooks[1]) > before).then_some(())) }).await
}

#[tokio::test]
async fn a_cluster_is_synced_and_paused_alone() -> Result<()> {
    let world = fleet(&[("one", json!({"n": "1"})), ("two", json!({"n": "2"}))]).await?;
    let own = |name: &str| json!({"name": name, "clusterName": name, "defaultNamespace": world.named(name)});
    let files = files! {"it.yaml" => greeting("hello"), "fleet.yaml" => json!({"targetCustomizations": [own("one"), own("two")]})};
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let (Story { world, app, .. }, one) = (&story, story.world.in_workspace("Cluster", "one"));
    app.becomes_ready().await?;
    let greetings = ["one", "two"].map(|name| world.plane.object("ConfigMap", &world.named(name), "greeting"));
    for greeting in &greetings {
        greeting.patch(json!({"data": {"value": "edited"}})).await?;
    }
    order(world, "sync", "cluster", &one, &[]).await?;
    greetings[0].has("/data/value", "hello").await?;
    assert_eq!(greetings[1].get().await?["data"]["value"], "edited");
    order(world, "sync", "gitrepo", app, &[]).await?;
    greetings[1].has("/data/value", "hello").await?;

    order(world, "pause", "cluster", &one, &[]).await?;
    story.repo.push(files! {"it.yaml" => greeting("hi")}).await?;
    greetings[1].has("/data/value", "hi").await?;
    is_paused(app).await?;
    order(world, "resume", "cluster", &one, &[]).await?;
    greetings[0].has("/data/value", "hi").await.map(drop)
}

#[tokio::test]
async fn why_takes_any_deployed_object() -> Result<()> {
    let files = files! {"web/it.yaml" => deployment("web", "crash-loop"), "fine/it.yaml" => map("fine", "")};
    let story = Story::start(files, json!({"paths": ["*"]})).await?;
    let world = &story.world;
    story.app.fails_with("WorkloadFailed").await?;
    world.bundle("fine").becomes_ready().await?;
    let cases = [
        ("deployment/web", 1, "WorkloadFailed (Terminal"),
        ("deployments.apps/web", 1, "(path web), on 1 cluster"),
        ("cm/fine", 0, &format!("gitrepo/{} in fleet-local is Stalled", world.name)),
        ("deploy/wep", 1, "did you mean web?"),
    ];
    for (about, code, words) in cases {
        let why = world.plane.plimsoll(["why", about, "-n", &world.name]).output().await?;
        let said = why.stdout + &why.stderr;
        assert!(why.code == Some(code) && said.contains(words), "{about}: {said}");
    }
    Ok(())
}

#[tokio::test]
async fn a_pause_also_holds_a_removal_that_was_ordered_before_it() -> Result<()> {
    let story =
        Story::deployed(files! {"a/it.yaml" => map("a", ""), "b/it.yaml" => map("b", "")}, json!({"paths": ["*"]}))
            .await?;
    let (Story { world, repo, app }, b) = (&story, story.world.bundle("b"));
    order(world, "pause", "gitrepo", app, &[]).await?;
    b.has("/spec/paused", true).await?;
    repo.remove("b").await?;
    let deployment = world.bundle_deployment("b").await?;
    deployment.until("be leaving", |it| it["metadata"]["annotations"]["plimsoll.dev/leaving"].is_string()).await?;
    order(world, "pause", "bundle", &b, &[]).await?;
    order(world, "resume", "gitrepo", app, &[]).await?;
    deployment.until("be held", |it| it["status"].to_string().contains("the bundle is paused")).await?;
    assert!(world.object("ConfigMap", "b").exists().await?);
    order(world, "resume", "bundle", &b, &[]).await?;
    world.object("ConfigMap", "b").disappears().await
}
