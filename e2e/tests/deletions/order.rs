//! A deletion waits its turn: for a finalizer, and for a hook that is running.

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job};
use testbed::{Change, History, World, eventually, greeting, is_ready};

use super::{Survivors, each_folder, push, settles};
use crate::story::{Story, as_hook, map, runs, widget, widget_kind};

/// The revision at which a recorded object went.
async fn end_of(history: &History) -> Result<u64> {
    let end = || async { Ok(history.changes().into_iter().find(|change| change.deleted)) };
    Ok(eventually("a deletion", end).await?.revision())
}

#[rstest]
#[case::pruned(&["db/operator.yaml", "db/object.yaml"])]
#[case::uninstalled(&["db"])]
#[tokio::test]
async fn an_operator_goes_after_its_object_and_nothing_is_ready_meanwhile(#[case] removed: &[&str]) -> Result<()> {
    let world = World::start().await?;
    world.plane.apply(widget_kind(&world)).await?.has_condition("Established", "True").await?;
    let files = files! {
        "db/operator.yaml" => deployment("operator", "ok"), "db/object.yaml" => widget(&world, "db"),
        "db/stays.yaml" => map("stays", ""), "web/it.yaml" => map("web", ""),
    };
    let story = Story::on(world, files, each_folder()).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let object = world.object(&format!("Widget.{}.example.com", world.name), "db");
    object.patch(json!({"metadata": {"finalizers": ["example.com/backup"]}})).await?;
    let operator = world.object("Deployment", "operator");
    let (objects, operators, verdicts) = tokio::try_join!(object.record(), operator.record(), story.app.record())?;

    push(&story, removed.iter().copied().map(Change::remove), files! {}).await?;
    object.until("be deleted", |it| it["metadata"]["deletionTimestamp"].is_string()).await?;
    let deployed = world.bundle_deployment("db").await?;
    deployed.until("say what it waits for", |it| it["status"]["conditions"].to_string().contains("Widget")).await?;
    object.patch(json!({"metadata": {"finalizers": null}})).await?;
    settles(&story).await?;

    let finalized = end_of(&objects).await?;
    assert!(finalized < end_of(&operators).await?, "the operator went first");
    for verdict in verdicts.changes().iter().filter(|verdict| verdict.revision() < finalized) {
        let app = &verdict.object;
        assert!(!is_ready(app) || app["status"]["commit"] != story.repo.head(), "{app:#}");
    }
    Ok(())
}

fn migration(image: &str) -> Value {
    as_hook(job("migrate", image), "pre-install,pre-upgrade")
}

/// The hook of a second revision is running.
async fn migrating() -> Result<(Story, History)> {
    let story = Story::deployed(files! {"it.yaml" => greeting("one")}, json!({})).await?;
    let jobs = story.world.api().record("Job", &story.world.name, "").await?;
    story.repo.push(files! {"it.yaml" => greeting("two"), "hook.yaml" => migration("hold")}).await?;
    story.world.object("Job", "migrate").has("/status/active", 1).await?;
    Ok((story, jobs))
}

#[tokio::test]
async fn a_running_hook_finishes_despite_an_unrelated_push_and_then_runs_for_it() -> Result<()> {
    let (story, jobs) = migrating().await?;
    let world = &story.world;
    let hook = world.object("Job", "migrate");
    let (first, running) = (hook.uid().await?, Survivors::of([hook.clone()]).await?);
    let deployed = world.bundle_deployment("").await?;
    let before = deployed.get().await?["spec"]["deploymentID"].take();

    story.repo.push(files! {"it.yaml" => greeting("three")}).await?;
    let has_seen_it = |it: &Value| {
        it["spec"]["deploymentID"] != before && it["status"]["observedGeneration"] == it["metadata"]["generation"]
    };
    deployed.until("see the push", has_seen_it).await?;
    running.are_intact().await?;

    world.release_pods("app=migrate", "ok").await?;
    jobs.sees("the first run to succeed", |job| job["metadata"]["uid"] == first && job["status"]["succeeded"] == 1)
        .await?;
    hook.until("run again", |job| job["metadata"]["uid"] != first).await?;
    world.release_pods("app=migrate", "ok").await?;
    settles(&story).await?;
    assert_eq!((runs(&jobs), world.greeting().await?.as_str()), (2, "three"));
    Ok(())
}

#[tokio::test]
async fn a_running_hook_is_replaced_when_its_own_manifest_changes() -> Result<()> {
    let (story, jobs) = migrating().await?;
    story.deploy(files! {"hook.yaml" => migration("ok")}).await?;
    assert_eq!((runs(&jobs), story.world.greeting().await?.as_str()), (2, "two"));
    Ok(())
}
