//! Helm's own commands, on the records that we write.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job};
use testbed::{Launch, World, folder_with, greeting};

use super::is_not_ready_with;
use crate::story::{CHART, Story, as_hook, fleet, map, runs};

async fn helm(story: &Story, command: &[&str], more: &[&str]) -> Result<String> {
    let world = &story.world;
    world.plane.helm(command).arg(&world.bundle("").name).args(more).args(["--namespace", &world.name]).stdout().await
}

#[tokio::test]
async fn helm_lists_a_chart_with_numbers_in_its_metadata_and_gets_its_notes_and_values() -> Result<()> {
    let files = files! {
        "Chart.yaml" => "apiVersion: v2\nname: web\nversion: 1.2\nappVersion: 1.16\nkeywords: [2048, true]\nannotations: {enabled: true}",
        "values.yaml" => "word: hello\nsize: 1",
        "fleet.yaml" => json!({"helm": {"values": {"size": 2}}}),
        "templates/it.yaml" => greeting("{{ .Values.word }}"),
        "templates/NOTES.txt" => "Say: {{ .Values.word }}\n---\nand no more",
    };
    let story = Story::deployed(files, json!({})).await?;
    let listed = story.world.helm_releases().await?;
    assert_eq!((&listed[0]["chart"], &listed[0]["app_version"]), (&json!("web-1.2"), &json!("1.16")));
    assert!(helm(&story, &["get", "notes"], &[]).await?.contains("Say: hello\n---\nand no more"));
    let values: Value = serde_json::from_str(&helm(&story, &["get", "values"], &["--all", "--output=json"]).await?)?;
    assert_eq!((&values["word"], &values["size"]), (&json!("hello"), &json!(2)));
    assert_eq!(story.world.config_maps().await?, ["greeting"]);
    Ok(())
}

#[tokio::test]
async fn a_rollback_by_hand_stands_as_drift_until_the_next_push_which_leaves_no_orphan() -> Result<()> {
    let hook = as_hook(job("migrate", "ok"), "pre-upgrade");
    let files = files! {"it.yaml" => greeting("one"), "other.yaml" => map("old", ""), "hook.yaml" => hook};
    let story = Story::on(World::with_own_controller(Launch::default()).await?, files, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    helm(&story, &["get", "values"], &["--all"]).await?;
    let jobs = world.api().record("Job", &world.name, "").await?;
    story.deploy(files! {"it.yaml" => greeting("two"), "other.yaml" => map("new", "")}).await?;

    helm(&story, &["rollback"], &["1"]).await?;
    let app = is_not_ready_with(&story, "was made by hand with Helm").await?;
    assert_eq!(app["status"]["display"]["state"], "Modified");
    // The pause shows that the new process has looked.
    world.controller.restart().await?;
    let deployed = world.bundle_deployment("").await?;
    for is_paused in [true, false] {
        story.app.patch_spec(json!({"paused": is_paused})).await?;
        let has_looked = |it: &Value| {
            (it["spec"]["paused"] == true) == is_paused
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        };
        deployed.until("follow the pause", has_looked).await?;
    }
    assert_eq!(
        (world.greeting().await?, world.config_maps().await?, runs(&jobs)),
        ("one".into(), vec!["greeting".into(), "old".into()], 1)
    );

    story.deploy(files! {"it.yaml" => greeting("three")}).await?;
    assert_eq!(
        (world.greeting().await?, world.config_maps().await?),
        ("three".into(), vec!["greeting".into(), "new".into()])
    );
    Ok(())
}

#[tokio::test]
async fn a_rollback_by_hand_on_the_canary_does_not_release_the_bad_version_to_the_rest() -> Result<()> {
    let world = fleet(&[("canary", json!({"n": "1"})), ("rest", json!({"n": "2"}))]).await?;
    let own = |name: &str| json!({"name": name, "clusterName": name, "namespace": world.named(name)});
    let partitions =
        json!([{"name": "first", "clusterName": "canary", "gate": true}, {"name": "others", "clusterName": "rest"}]);
    let options =
        json!({"targetCustomizations": [own("canary"), own("rest")], "rolloutStrategy": {"partitions": partitions}});
    let files = files! {"it.yaml" => greeting("good"), "web.yaml" => deployment("web", "ok"), "fleet.yaml" => options};
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let later = world.bundle_deployment_on("rest", "").await?;
    let good = later.get().await?["spec"]["deploymentID"].take();
    let bad = files! {"it.yaml" => greeting("bad"), "web.yaml" => deployment("web", "crash-loop")};
    story.breaks(bad, "WorkloadFailed").await?;

    let (release, namespace) = (world.bundle("").name, world.named("canary"));
    world.plane.helm(["rollback", &release, "1", "--namespace", &namespace]).stdout().await?;
    // The same pass of the Bundle's controller moves the rollout on, if it does.
    world.bundle("").has("/status/summary/modified", 1).await?;
    assert_eq!(later.get().await?["spec"]["deploymentID"], good);
    let rest = world.plane.object("ConfigMap", &world.named("rest"), "greeting");
    assert_eq!(rest.get().await?["data"]["value"], "good");
    Ok(())
}

#[tokio::test]
async fn a_release_that_was_upgraded_by_hand_is_still_uninstalled() -> Result<()> {
    let chart = |word: &str| files! {"Chart.yaml" => CHART, "templates/it.yaml" => greeting(word)};
    let story = Story::deployed(chart("hello"), json!({})).await?;
    let world = &story.world;
    let upgrade = world.plane.helm(["upgrade", &world.bundle("").name]).arg(folder_with(chart("hotfix"))?);
    upgrade.args(["--namespace", &world.name]).stdout().await?;
    is_not_ready_with(&story, "was made by hand with Helm").await?;

    story.app.delete().await?;
    story.app.disappears().await?;
    world.object("ConfigMap", "greeting").disappears().await
}

#[tokio::test]
async fn a_record_that_cannot_be_read_holds_the_uninstall_until_it_is_restored() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    let record = story.world.object("Secret", &format!("sh.helm.release.v1.{}.v1", story.world.bundle("").name));
    let intact = record.get().await?["data"].take();
    story.app.patch_spec(json!({"paused": true})).await?;
    story.world.bundle_deployment("").await?.has("/spec/paused", true).await?;
    record.patch(json!({"data": {"release": "AAAA"}})).await?;
    story.app.delete().await?;
    assert!(story.app.fails_with("ContentCorrupt").await?.message.contains("what to uninstall is not known"));
    record.patch(json!({"data": intact})).await?;
    story.app.disappears().await?;
    assert_eq!(story.world.config_maps().await?, [""; 0]);
    Ok(())
}
