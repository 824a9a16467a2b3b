//! A confirmation is good for what was shown, once.

use anyhow::Result;
use serde_json::json;
use testbed::manifests::job;
use testbed::{Change, eventually, greeting};

use super::{confirm_path, deployed, page_of, source_path};
use crate::story::{map, secret};

#[tokio::test]
async fn an_approval_names_every_held_object_and_does_not_cover_a_later_push() -> Result<()> {
    let maps = ["a", "b", "c", "d", "e", "later"].map(|name| (format!("{name}.yaml"), map(name, "").to_string()));
    let files = [files! {"it.yaml" => greeting("one")}, maps.to_vec()].concat();
    let story = deployed(files, json!({"confirmDeletion": ["ConfigMap"]})).await?;
    let (world, page) = (&story.world, page_of(&story.world).await?);
    let path = confirm_path("approve-deletions", "gitrepo", &story.app);
    page.shows(&path, "holds no deletion").await?;

    story
        .app
        .becomes_ready_at(&story.repo.commit(maps[..5].iter().map(|(path, _)| Change::remove(path))).await?)
        .await?;
    let first = page.shows(&path, "It deletes 5 objects").await?;
    assert!(first.text().contains(&format!("ConfigMap {}/e on cluster", world.name)), "{}", first.text());

    story.app.becomes_ready_at(&story.repo.remove("later.yaml").await?).await?;
    page.shows(&source_path(&story.app), &format!("Commit {:.7}", story.repo.head())).await?;
    page.shows(&path, "It deletes 6 objects").await?;
    let again = page.confirm(&first, &[]).await?;
    assert_eq!(again.status, 409);
    assert!(again.text().contains("has changed since you were asked"), "{}", again.text());
    assert_eq!(world.config_maps().await?.len(), 7);

    assert_eq!(page.confirm(&again, &[]).await?.status, 303);
    world.object("ConfigMap", "later").disappears().await
}

#[tokio::test]
async fn a_sync_names_its_jobs_and_a_second_click_repeats_nothing() -> Result<()> {
    let story = deployed(files! {"job.yaml" => job("migrate", "exit-0")}, json!({})).await?;
    let page = page_of(&story.world).await?;
    let words = format!("runs again, if finished, 1 object Job {}/migrate", story.world.name);
    let question = page.shows(&confirm_path("sync", "gitrepo", &story.app), &words).await?;
    let (one, other) = tokio::try_join!(page.confirm(&question, &[]), page.confirm(&question, &[]))?;
    assert_eq!((one.status, other.status), (303, 303));
    assert!(page.get(one.header("location")).await?.text().contains("is being synced"));
    assert_eq!(story.app.get().await?["spec"]["forceSyncGeneration"], 1);
    Ok(())
}

#[tokio::test]
async fn resuming_a_cluster_or_a_bundle_says_what_the_pause_has_kept() -> Result<()> {
    let files =
        files! {"it.yaml" => greeting("one"), "cluster.yaml" => map("cluster", ""), "bundle.yaml" => map("bundle", "")};
    let story = deployed(files, json!({})).await?;
    let (world, page) = (&story.world, page_of(&story.world).await?);
    let deployment = world.bundle_deployment_on("edge", "").await?;
    for (kind, object) in [("cluster", world.in_workspace("Cluster", "edge")), ("bundle", world.bundle(""))] {
        page.confirm(&page.shows(&confirm_path("pause", kind, &object), "It deletes nothing.").await?, &[]).await?;
        deployment.has("/spec/paused", true).await?;
        let commit = story.repo.remove(&format!("{kind}.yaml")).await?;
        page.shows(&source_path(&story.app), &format!("Paused Sync… Pause… Roll back… Commit {commit:.7}")).await?;
        let words = format!("It deletes 1 object ConfigMap {}/{kind} on", world.name);
        let question = page.shows(&confirm_path("resume", kind, &object), &words).await?;
        assert_eq!(page.confirm(&question, &[]).await?.status, 303);
        world.object("ConfigMap", kind).disappears().await?;
        story.app.becomes_ready_at(&commit).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_sync_or_a_resume_tells_of_the_push_that_it_would_fetch() -> Result<()> {
    let files = files! {"it.yaml" => greeting("one"), "a.yaml" => map("a", ""), "b.yaml" => map("b", "")};
    let story = deployed(files, json!({"disablePolling": true})).await?;
    let (world, page) = (&story.world, page_of(&story.world).await?);
    let early = page.shows(&confirm_path("sync", "gitrepo", &story.app), "It deletes nothing but").await?;
    let commit = story.repo.remove("a.yaml").await?;
    let again = page.confirm(&early, &[]).await?;
    assert!(again.text().contains(&format!("It deletes 1 object ConfigMap {}/a on", world.name)), "{}", again.text());
    assert_eq!((again.status, page.confirm(&again, &[]).await?.status), (409, 303));
    story.app.becomes_ready_at(&commit).await?;

    story.app.patch_spec(json!({"paused": true})).await?;
    world.bundle("").has("/spec/paused", true).await?;
    story.repo.remove("b.yaml").await?;
    let words = format!("It deletes 1 object ConfigMap {}/b on", world.name);
    page.shows(&confirm_path("resume", "gitrepo", &story.app), &words).await.map(drop)
}

#[tokio::test]
async fn a_resume_tells_of_a_folder_that_has_gone_and_of_an_approval_during_the_pause() -> Result<()> {
    let files = files! {
        "a/fleet.yaml" => "{}", "a/it.yaml" => map("a", ""),
        "b/fleet.yaml" => "{}", "b/it.yaml" => greeting("one"), "b/data.yaml" => secret("data", json!({})),
    };
    let story = deployed(files, json!({"confirmDeletion": ["Secret"]})).await?;
    let (world, page, bundle) = (&story.world, page_of(&story.world).await?, story.world.bundle("a"));
    page.confirm(&page.shows(&confirm_path("pause", "bundle", &bundle), "It deletes nothing.").await?, &[]).await?;
    story.repo.remove("a").await?;
    bundle
        .until("be marked as removed", |it| it["metadata"]["annotations"]["plimsoll.dev/removed"].is_string())
        .await?;
    let words = format!("It deletes 1 object ConfigMap {}/a on", world.name);
    page.shows(&confirm_path("resume", "bundle", &bundle), &words).await?;
    world.plane.plimsoll(["resume", &format!("bundle/{}", bundle.name), "-n", &world.workspace]).stdout().await?;
    bundle.disappears().await?;

    story.app.becomes_ready_at(&story.repo.remove("b/data.yaml").await?).await?;
    let (cluster, data) = (world.in_workspace("Cluster", "edge"), format!("1 object Secret {}/data on", world.name));
    cluster.patch_spec(json!({"paused": true})).await?;
    let path = confirm_path("approve-deletions", "gitrepo", &story.app);
    eventually("the approval to be given", || async {
        let question = page.shows(&path, &format!("It may delete {data}")).await?;
        Ok((page.confirm(&question, &[]).await?.status == 303).then_some(()))
    })
    .await?;
    page.shows(&confirm_path("resume", "cluster", &cluster), &format!("It deletes {data}")).await?;
    cluster.patch_spec(json!({"paused": false})).await?;
    world.object("Secret", "data").disappears().await
}
