//! `plimsoll diff` shows the plan that a push would run.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job, merged};
use testbed::{Change, World, folder_with};

use super::{Survivors, listed, push, settles};
use crate::story::{Files, Story, as_hook, expiring, in_wave, map, widget, widget_kind};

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

/// The titles of the changes, without their namespace and bundle.
fn titles(story: &Story, shown: &str) -> Vec<String> {
    let titles = shown.lines().filter_map(|line| line.split_once(" (bundle ")).map(|(title, _)| title);
    titles.map(|title| title.replace(&format!("{}/", story.world.name), "")).collect()
}

#[tokio::test]
async fn every_step_is_shown_in_the_order_of_the_plan() -> Result<()> {
    let world = World::start().await?;
    let options = json!({"defaultNamespace": world.name});
    let files = files! {"fleet.yaml" => options, "old.yaml" => map("old", "")};
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;
    let kind = widget_kind(&story.world);
    let pushed = files! {
        "a.yaml" => in_wave(widget(&story.world, "last"), 3),
        "b.yaml" => as_hook(job("report", "ok:1"), "post-upgrade"),
        "c.yaml" => in_wave(expiring(job("seed", "ok:1")), 2),
        "d.yaml" => in_wave(deployment("web", "ok:1"), 1),
        "e.yaml" => as_hook(job("migrate", "ok:1"), "pre-upgrade"),
        "f.yaml" => kind,
        "fleet.yaml" => options,
    };
    let definition = format!("create CustomResourceDefinition {}", kind["metadata"]["name"].as_str().unwrap());
    let expected = [
        definition.as_str(),
        "create Job migrate",
        "create Deployment web",
        "create Job seed",
        "create Widget last",
        "prune ConfigMap old",
        "create Job report",
    ];
    assert_eq!(titles(&story, &diff(&story, pushed.clone()).await?), expected);

    push(&story, [Change::remove("old.yaml")], pushed.clone()).await?;
    settles(&story).await?;
    let again = story.world.plane.plimsoll(["diff", &story.app.name]).in_dir(folder_with(pushed)?).output().await?;
    assert_eq!((again.code, again.stdout.trim()), (Some(0), "0 to create, 0 to change, 0 to prune"), "{again:?}");
    Ok(())
}

#[tokio::test]
async fn what_force_would_make_anew_is_a_prune_and_a_create() -> Result<()> {
    let with = |force: bool, value: &str| {
        let fixed = merged(map("fixed", value), json!({"immutable": true}));
        files! {"fleet.yaml" => json!({"helm": {"force": force}}), "it.yaml" => fixed}
    };
    let story = Story::deployed(with(false, "old"), json!({})).await?;
    let survivors = Survivors::config_maps(&story.world, &["fixed"]).await?;

    let shown = diff(&story, with(true, "new")).await?;
    assert_eq!(titles(&story, &shown), ["prune ConfigMap fixed", "create ConfigMap fixed"]);
    assert_eq!(outcome(&story, with(false, "new")).await?, (vec![], vec!["ImmutableField".to_owned()]));
    survivors.are_intact().await
}

/// The changes, and the reasons of the failures.
async fn outcome(story: &Story, files: Files) -> Result<(Vec<String>, Vec<String>)> {
    let command = story.world.plane.plimsoll(["diff", &story.app.name, "-o=json"]);
    let report: Value = serde_json::from_str(&command.in_dir(folder_with(files)?).output().await?.stdout)?;
    assert_eq!(report["warnings"], json!([]));
    let each = |list: &str, words: fn(&Value) -> String| report[list].as_array().unwrap().iter().map(words).collect();
    Ok((
        each("changes", |it| {
            format!("{} {}", it["effect"].as_str().unwrap(), it["object"].as_str().unwrap().rsplit('/').next().unwrap())
        }),
        each("failures", |it| it["reason"].as_str().unwrap().to_owned()),
    ))
}

#[tokio::test]
async fn the_bundles_of_a_push_are_planned_together() -> Result<()> {
    let (one, two, three) = (map("one", ""), map("two", ""), map("three", ""));
    let files = files! {"a/one.yaml" => one, "a/two.yaml" => two, "b/three.yaml" => three};
    let story = Story::deployed(files.clone(), json!({"paths": ["*"]})).await?;
    let rows: [(&str, Files, &[&str], &[&str]); 5] = [
        ("renamed", files! {"z/one.yaml" => one, "z/two.yaml" => two, "0/three.yaml" => three}, &[], &[]),
        ("swapped", files! {"b/one.yaml" => one, "a/two.yaml" => two, "a/three.yaml" => three}, &[], &[]),
        ("removed", files! {"a/one.yaml" => one}, &["prune three", "prune two"], &[]),
        (
            "broken",
            files! {"a/one.yaml" => one, "b/three.yaml" => "kind: ["},
            &[],
            &["DeletionHeld", "ManifestInvalid"],
        ),
        ("twice", [files, files! {"b/one.yaml" => one}].concat(), &[], &["OwnershipConflict"]),
    ];
    for (name, files, changes, failures) in rows {
        let (mut shown, mut reasons) = outcome(&story, files).await?;
        shown.sort();
        reasons.sort();
        assert_eq!(shown, changes, "{name}");
        assert_eq!(reasons, failures, "{name}");
    }
    Ok(())
}
