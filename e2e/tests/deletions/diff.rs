//! `plimsoll diff` shows the deletions and the hooks that a push would bring.

use anyhow::Result;
use serde_json::json;
use testbed::manifests::job;
use testbed::{World, folder_with};

use super::listed;
use crate::story::{Files, Story, as_hook, map};

/// What it prints for a working tree that differs.
async fn diff(story: &Story, files: Files) -> Result<String> {
    let output = story.world.plane.plimsoll(["diff", &story.app.name]).in_dir(folder_with(files)?).output().await?;
    assert_eq!(output.code, Some(1), "{output:?}");
    Ok(output.stdout)
}

#[tokio::test]
async fn a_new_default_namespace_shows_the_prunes_in_the_old_one() -> Result<()> {
    let world = World::start().await?;
    let within =
        |namespace: &str| files! {"fleet.yaml" => json!({"defaultNamespace": namespace}), "it.yaml" => map("data", "")};
    let files = within(&world.name);
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;

    let new = story.world.named("new");
    let shown = diff(&story, within(&new)).await?;
    assert!(shown.contains(&format!("create ConfigMap {new}/data")), "{shown}");
    assert!(shown.contains(&format!("prune {}", listed(&story.world, "data"))), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_hook_that_changes_or_is_new_is_shown() -> Result<()> {
    let with = |name: &str, image: &str| {
        files! {"it.yaml" => map("data", ""), "hook.yaml" => as_hook(job(name, image), "pre-install,pre-upgrade")}
    };
    let story = Story::deployed(with("migrate", "ok:1"), json!({})).await?;
    let namespace = &story.world.name;

    let shown = diff(&story, with("migrate", "ok:2")).await?;
    assert!(shown.contains(&format!("change Job {namespace}/migrate")) && shown.contains("ok:2"), "{shown}");
    let shown = diff(&story, with("seed", "ok:1")).await?;
    assert!(shown.contains(&format!("create Job {namespace}/seed")), "{shown}");
    Ok(())
}
