//! Nothing waits for a label that stays behind, and nothing overtakes a change that is on its way.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::deployment;
use testbed::{Change, Fault, Server, World, eventually, text};

use super::{COMMIT, app_and_db, app_files, db_files, only_changed, start_again_with_all};
use crate::story::{Files, Story, map};

async fn deployed(files: Files) -> Result<Story> {
    let story = Story::on(World::with_own_controller(only_changed()).await?, files, json!({"paths": ["*"]})).await?;
    story.app.becomes_ready().await.map(|_| story)
}

/// A server that never answers, and a push that changes `app` and makes `db` wait for a chart from there.
async fn slow_db() -> Result<(Server, Files)> {
    let server = Server::mock().await?;
    server.intercept(|_| Some(Fault::Hang));
    let chart = json!({"helm": {"repo": server.url(), "chart": "web", "version": "1.0.0"}});
    Ok((server, files! {"db/fleet.yaml" => chart, "app/it.yaml" => map("app", "2")}))
}

fn is_waiting(deployment: &Value) -> bool {
    deployment["status"].to_string().contains("waiting for bundle")
}

/// It has not changed, but `app` was told that it might, so it gets the label after all.
async fn db_lets_app_go(world: &World, commit: &str) -> Result<()> {
    world.bundle_deployment("db").await?.has(COMMIT, commit).await?;
    world.object("ConfigMap", "app").has("/data/value", "2").await.map(drop)
}

#[tokio::test]
async fn a_dependent_waits_for_a_dependency_only_if_that_has_changed() -> Result<()> {
    let world = World::with_own_controller(only_changed()).await?;
    let files = files! {
        "db/it.yaml" => deployment("db", "one"),
        "app/it.yaml" => map("app", "1"),
        "app/fleet.yaml" => json!({"dependsOn": [{"name": world.bundle("db").name}]}),
    };
    let story = Story::on(world, files, json!({"paths": ["*"]})).await?;
    story.app.becomes_ready().await?;
    let (world, dependent) = (&story.world, story.world.bundle_deployment("app").await?);

    let history = dependent.record().await?;
    story.deploy(files! {"app/it.yaml" => map("app", "2")}).await?;
    assert_eq!(history.first_time(|it| it["status"].to_string().contains("waiting for bundle")), None);

    story.repo.push(files! {"db/it.yaml" => deployment("db", "hold"), "app/it.yaml" => map("app", "3")}).await?;
    dependent.until("wait for its dependency", |it| it["status"].to_string().contains("which is NotReady")).await?;
    assert_eq!(world.value_of("app").await?, "2");

    // The push that mends the dependency leaves the dependent's label behind.
    let history = dependent.record().await?;
    story.deploy(files! {"db/it.yaml" => deployment("db", "two")}).await?;
    assert_eq!(world.value_of("app").await?, "3");
    let ready_at = world.bundle_deployment("db").await?.get().await?["metadata"]["resourceVersion"].take();
    let is_later = |it: &testbed::Version| text(&ready_at).parse().is_ok_and(|ready: u64| it.revision() > ready);
    let mut later = history.changes().into_iter().filter(is_later);
    assert!(later.all(|it| !it.object["status"].to_string().contains("which is WaitApplied")));
    Ok(())
}

#[tokio::test]
async fn a_dependent_waits_for_its_dependency_in_the_first_push_under_all() -> Result<()> {
    let (mut story, (_server, push)) = (app_and_db(only_changed()).await?, slow_db().await?);
    story.world.controller.terminate().await?;
    story.repo.push(push).await?;
    start_again_with_all(&mut story).await?;

    let (world, dependent) = (&story.world, story.world.bundle_deployment("app").await?);
    let has_decided = || async {
        let value = world.value_of("app").await?;
        Ok((value == "2" || is_waiting(&dependent.get().await?)).then_some(value))
    };
    assert_eq!(eventually("app to wait or to be deployed", has_decided).await?, "1");
    Ok(())
}

#[tokio::test]
async fn taking_back_a_dependencys_change_ends_the_wait_for_it() -> Result<()> {
    let (story, (_server, push)) = (app_and_db(only_changed()).await?, slow_db().await?);
    story.repo.push(push).await?;
    story.world.bundle_deployment("app").await?.until("wait for db", is_waiting).await?;

    story.app.has("/status/commit", story.repo.push(db_files()).await?).await?;
    db_lets_app_go(&story.world, &story.repo.head()).await
}

#[tokio::test]
async fn an_unchanged_dependency_in_a_slow_submodule_is_not_waited_for_once_it_is_read() -> Result<()> {
    let world = World::with_own_controller(only_changed()).await?;
    let named = json!({"name": world.named("db")});
    let lib = world.repo_with(files! {"db/fleet.yaml" => named, "db/it.yaml" => map("db", "1")}).await?;
    let (repo, proxy) = (world.repo_with(app_files(&world)).await?, world.gitea.proxy().await?);
    let listed = format!("[submodule \"lib\"]\npath = lib\nurl = {}\n", lib.url_through(&proxy));
    repo.commit([Change::write(".gitmodules", listed), Change::submodule("lib", lib.head())]).await?;
    world.create_gitrepo(&repo, json!({})).await?.becomes_ready().await?;

    let newer = lib.push(files! {"README.md" => "Nothing is deployed from this."}).await?;
    proxy.intercept(|_| Some(Fault::Hang));
    repo.commit([Change::submodule("lib", newer), Change::write("app/it.yaml", map("app", "2").to_string())]).await?;
    world.bundle_deployment("app").await?.until("wait for db", is_waiting).await?;
    proxy.heal();
    db_lets_app_go(&world, &repo.head()).await
}

#[tokio::test]
async fn an_object_moves_between_changed_bundles_and_conflicts_with_an_unchanged_one() -> Result<()> {
    let story = deployed(files! {
        "web/moved.yaml" => map("moved", ""), "web/it.yaml" => map("web", ""),
        "api/it.yaml" => map("api", ""), "db/it.yaml" => map("db", ""),
    })
    .await?;
    let (moved, history) = (story.world.object("ConfigMap", "moved"), story.app.record().await?);
    let uid = moved.uid().await?;
    story.app.becomes_ready_at(&story.repo.commit([Change::rename("web/moved.yaml", "api/moved.yaml")]).await?).await?;
    assert_eq!(moved.uid().await?, uid);
    assert_eq!(history.first_time(|it| !testbed::failures(it).is_empty()), None);

    let history = story.world.bundle_deployment("api").await?.record().await?;
    story.breaks(files! {"api/db.yaml" => map("db", "taken")}, "OwnershipConflict").await?;
    assert_eq!(history.first_time(|it| it["status"].to_string().contains("has not been rendered yet")), None);
    Ok(())
}

#[tokio::test]
async fn another_shard_can_tell_that_a_commit_is_stored_although_the_labels_are_older() -> Result<()> {
    let files = files! {
        "shop/moved.yaml" => map("moved", ""), "shop/dropped.yaml" => map("dropped", ""),
        "shop/it.yaml" => map("shop", ""), "cart/it.yaml" => map("cart", ""), "bank/it.yaml" => map("bank", ""),
    };
    let story = Story::deployed(files, json!({"paths": ["shop"]})).await?;
    let other = World::with_own_controller(only_changed()).await?;
    let spec = json!({"paths": ["cart", "bank"], "pollingInterval": "1h", "targetNamespace": story.world.name});
    let neighbour = other.create_gitrepo(&story.repo, spec).await?;
    neighbour.becomes_ready().await?;
    let moved = story.world.object("ConfigMap", "moved");
    let uid = moved.uid().await?;

    let changes = [Change::rename("shop/moved.yaml", "cart/moved.yaml"), Change::remove("shop/dropped.yaml")];
    let commit = story.repo.commit(changes).await?;
    story.world.object("ConfigMap", "dropped").disappears().await?;
    neighbour.becomes_ready_at(&commit).await?;
    story.app.becomes_ready_at(&commit).await?;
    assert_eq!(moved.uid().await?, uid);
    Ok(())
}
