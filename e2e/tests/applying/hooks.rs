//! Hooks that fail, and the ways out.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{job, merged};
use testbed::{World, greeting};

use super::{has_no_failure, its_kind, unconfined, widget_kind_with};
use crate::story::{Story, as_hook, in_wave, map, runs};

async fn with_delete_hook(event: &str, image: &str) -> Result<Story> {
    let files = files! {"it.yaml" => greeting("hello"), "hook.yaml" => as_hook(job("farewell", image), event)};
    Story::deployed(files, json!({})).await
}

#[tokio::test]
async fn a_pre_delete_hook_that_fails_once_is_tried_again() -> Result<()> {
    let story = with_delete_hook("pre-delete", "hold").await?;
    story.app.delete().await?;
    story.world.release_pods("app=farewell", "exit-1").await?;
    let says =
        |it: &Value| testbed::failures(it).iter().any(|it| it.message.contains("keepResources ends the uninstall"));
    story.app.until("name the hook and the way out", says).await?;
    assert_eq!(story.world.greeting().await?, "hello");

    story.world.release_pods("app=farewell", "ok").await?;
    story.app.disappears().await?;
    story.world.object("ConfigMap", "greeting").disappears().await
}

#[tokio::test]
async fn keep_resources_ends_an_uninstall_whose_hook_keeps_failing() -> Result<()> {
    let story = with_delete_hook("pre-delete", "exit-1").await?;
    story.app.delete().await?;
    story.app.until("fail", |it| testbed::failures(it).iter().any(|it| it.reason == "JobFailed")).await?;
    story.app.patch_spec(json!({"keepResources": true})).await?;
    story.app.disappears().await?;
    assert_eq!(story.world.value_of("greeting").await?, "hello");
    Ok(())
}

#[tokio::test]
async fn a_post_delete_hook_never_blocks_even_if_its_account_has_gone() -> Result<()> {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "cleaner"}});
    let orphaned =
        merged(job("orphaned", "ok"), json!({"spec": {"template": {"spec": {"serviceAccountName": "cleaner"}}}}));
    let story = with_delete_hook("post-delete", "exit-1").await?;
    story.deploy(files! {"account.yaml" => account, "orphaned.yaml" => as_hook(orphaned, "post-delete")}).await?;
    story.app.delete().await?;
    story.app.disappears().await?;
    assert_eq!(story.world.api().list("Job", &story.world.name, "").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn an_install_that_failed_runs_no_delete_hook() -> Result<()> {
    let files = files! {
        "it.yaml" => greeting("hello"),
        "refused.yaml" => in_wave(map("Not_A_Name", ""), 1),
        "hook.yaml" => as_hook(job("farewell", "exit-1"), "pre-delete,post-delete"),
    };
    let story = Story::start(files, json!({})).await?;
    story.app.fails_with("ApplyRejected").await?;
    story.app.delete().await?;
    story.app.disappears().await?;
    story.world.object("ConfigMap", "greeting").disappears().await?;
    assert!(!story.world.object("Job", "farewell").exists().await?);
    Ok(())
}

#[tokio::test]
async fn a_hook_that_refuses_an_upgrade_leaves_its_crd_alone_and_runs_again_when_its_job_is_deleted() -> Result<()> {
    let world = World::start().await?;
    let check =
        merged(as_hook(job("check", "hold"), "pre-upgrade"), json!({"spec": {"ttlSecondsAfterFinished": 3600}}));
    let files = files! {"kind.yaml" => widget_kind_with(&world, &["size"]), "hook.yaml" => check};
    let story = unconfined(world, files, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let jobs = world.api().record("Job", &world.name, "").await?;
    let has_depth = async || Ok::<_, anyhow::Error>(its_kind(world).get().await?["spec"].to_string().contains("depth"));

    story.repo.push(files! {"kind.yaml" => widget_kind_with(world, &["size", "depth"])}).await?;
    world.release_pods("app=check", "exit-1").await?;
    story.app.fails_with("JobFailed").await?;
    assert!(!has_depth().await?);

    world.object("Job", "check").delete().await?;
    world.release_pods("app=check", "ok").await?;
    has_no_failure(&story).await?;
    assert!(has_depth().await?);
    assert_eq!(runs(&jobs), 2);
    Ok(())
}

#[tokio::test]
async fn a_pre_delete_hook_that_cannot_start_names_the_way_out() -> Result<()> {
    let hook = as_hook(job("farewell", "pull-error"), "pre-delete");
    let story = Story::deployed(files! {"it.yaml" => greeting("hello"), "hook.yaml" => hook}, json!({})).await?;
    story.app.delete().await?;
    let says = |it: &Value| testbed::failures(it).iter().any(|it| it.message.contains("keepResources"));
    story.app.until("name the way out", says).await?;
    story.app.patch_spec(json!({"keepResources": true})).await?;
    story.app.disappears().await
}

#[tokio::test]
async fn a_hook_that_has_yet_to_expire_holds_up_no_upgrade_and_no_uninstall() -> Result<()> {
    let hook = merged(as_hook(job("check", "ok"), "pre-install"), json!({"spec": {"ttlSecondsAfterFinished": 3600}}));
    let story = Story::deployed(files! {"it.yaml" => greeting("hello"), "hook.yaml" => hook}, json!({})).await?;
    story.deploy(files! {"it.yaml" => greeting("bonjour")}).await?;
    story.app.delete().await?;
    story.app.disappears().await?;
    assert!(!story.world.object("Secret", &format!("plimsoll.results.v1.{}", story.world.name)).exists().await?);
    Ok(())
}
