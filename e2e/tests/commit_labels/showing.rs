//! Whatever shows a commit gives the right one, although the labels stay behind.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Answer, ControlPlane, Fault, Launch, Object, World, eventually, failures, items, text};

use super::{COMMIT, app_and_db, only_changed, start_again_with_all};
use crate::story::{Story, map};

/// The commit that `plimsoll status` says a folder's cluster runs, and the one that it should.
async fn shown(world: &World, folder: &str) -> Result<[String; 2]> {
    let bundle = format!("bundle/{}", world.bundle(folder).name);
    let printed = world.plane.plimsoll(["status", &bundle, "-n", &world.workspace, "-o", "json"]).stdout().await?;
    let printed: Value = serde_json::from_str(&printed)?;
    let row = &items(&printed["results"])[0];
    Ok(["commit", "wantedCommit"].map(|field| text(&row[field]).to_owned()))
}

async fn is_shown_at(world: &World, folder: &str, commit: &str) -> Result<()> {
    let is_there = || async { Ok(shown(world, folder).await?.iter().all(|it| it == commit).then_some(())) };
    eventually("the commit to be shown", is_there).await
}

async fn version(object: &Object) -> Result<Value> {
    Ok(object.get().await?["metadata"]["resourceVersion"].take())
}

#[tokio::test]
async fn an_unchanged_bundle_is_not_written_and_is_shown_at_the_newest_commit() -> Result<()> {
    let launch = Launch::default().values(json!({"commitLabels": "changed"}));
    let world = World::on(ControlPlane::management().await?, launch).await?;
    let files = files! {"web/it.yaml" => map("web", "1"), "db/it.yaml" => map("db", "1")};
    let mut story = Story::on(world, files, json!({"paths": ["*"]})).await?;
    let Story { world, repo, app } = &story;
    app.becomes_ready().await?;
    let (first, db) = (repo.head(), [world.bundle("db"), world.bundle_deployment("db").await?]);
    let versions = [version(&db[0]).await?, version(&db[1]).await?];

    story.deploy(files! {"web/it.yaml" => map("web", "2")}).await?;
    world.bundle_deployment("web").await?.has(COMMIT, repo.head()).await?;
    world.controller.terminate().await?;
    world.controller.restart().await?;
    story.deploy(files! {"README.md" => "Nothing is deployed from this."}).await?;
    let third = repo.head();
    assert_eq!([version(&db[0]).await?, version(&db[1]).await?], versions);
    db[0].has(COMMIT, first.clone()).await?;
    assert_eq!([shown(world, "db").await?, shown(world, "web").await?], [[&*third; 2]; 2]);
    let metrics = world.controller.get("/metrics").await?;
    assert!(metrics.contains(&third) && !metrics.contains(&first), "{metrics}");

    // What cannot follow a push stays at the commit before it, not at that of its own last change.
    let local = world.in_workspace("Cluster", "local");
    local.patch_spec(json!({"paused": true})).await?;
    db[1].has("/spec/paused", true).await?;
    story.breaks(files! {"db/it.yaml" => map("db", "4"), "web/fleet.yaml" => "helm: ["}, "FleetYamlInvalid").await?;
    db[1].has(COMMIT, repo.head()).await?;
    world.bundle_deployment("web").await?.has(COMMIT, third.clone()).await?;
    assert_eq!([shown(world, "db").await?, shown(world, "web").await?], [[&*third, &repo.head()], [&*third; 2]]);
    local.patch_spec(json!({"paused": false})).await?;
    app.becomes_ready_at(&repo.remove("web/fleet.yaml").await?).await?;
    assert_eq!([shown(world, "db").await?, shown(world, "web").await?], [[&*repo.head(); 2]; 2]);

    world.controller.terminate().await?;
    story.world.controller = Launch::default().start(&story.world.plane).await?;
    let relabelled = db[1].has(COMMIT, story.repo.head()).await?;
    assert!(relabelled["metadata"]["annotations"]["plimsoll.dev/push"].is_null(), "{relabelled}");
    story.app.until("forget the stored commit", |it| it["status"]["storedCommit"].is_null()).await.map(drop)
}

#[tokio::test]
async fn a_bundle_that_cannot_be_written_keeps_no_other_from_the_commit() -> Result<()> {
    let proxy = ControlPlane::shared().await?.proxy().await?;
    let Story { world, repo, app } = &app_and_db(only_changed().through(&proxy)).await?;
    let refused = format!("/bundles/{}", world.named("app"));
    proxy.intercept(move |request| {
        let is_refused = request.method != "GET" && request.path.ends_with(&refused);
        is_refused.then(|| Fault::Answer(Answer::api_status(403, "Forbidden")))
    });
    let commit = repo.push(files! {"app/it.yaml" => map("app", "2")}).await?;
    app.until("fail at the commit", |it| it["status"]["commit"] == commit.as_str() && !failures(it).is_empty()).await?;

    let db = format!("bundle/{}", world.named("db"));
    let wait = ["wait", &db, "-n", &world.workspace, "--commit", &commit, "--timeout", "80s"];
    let output = world.plane.plimsoll(wait).output().await?;
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    Ok(())
}

#[tokio::test]
async fn a_paused_cluster_that_gets_another_label_is_still_shown_at_the_newest_commit() -> Result<()> {
    let world = World::on(ControlPlane::management().await?, only_changed()).await?;
    let local = world.in_workspace("Cluster", "local");
    local.appears().await?;
    local.patch(json!({"metadata": {"labels": {"tier": "one"}}})).await?;
    let files = files! {
        "db/fleet.yaml" => "helm: {values: {tier: '${ .ClusterLabels.tier }'}}",
        "db/it.yaml" => map("db", "1"),
    };
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    story.deploy(files! {"README.md" => "Nothing is deployed from this."}).await?;
    let (world, second) = (&story.world, story.repo.head());
    is_shown_at(world, "db", &second).await?;

    let db = world.bundle_deployment("db").await?;
    local.patch_spec(json!({"paused": true})).await?;
    db.has("/spec/paused", true).await?;
    local.patch(json!({"metadata": {"labels": {"tier": "two"}}})).await?;
    db.until("be behind", |it| it["metadata"]["annotations"]["plimsoll.dev/older-commits"].is_string()).await?;
    assert_eq!(shown(world, "db").await?, [second.clone(), second]);
    Ok(())
}

#[tokio::test]
async fn a_folder_that_breaks_in_the_first_push_under_all_stays_at_the_commit_before() -> Result<()> {
    let mut story = app_and_db(only_changed()).await?;
    story.deploy(files! {"app/it.yaml" => map("app", "2")}).await?;
    let second = story.repo.head();
    is_shown_at(&story.world, "db", &second).await?;
    story.world.controller.terminate().await?;
    let third = story.repo.push(files! {"db/fleet.yaml" => "helm: ["}).await?;
    start_again_with_all(&mut story).await?;

    story.world.bundle_deployment("db").await?.has("/metadata/labels/plimsoll.dev~1kept-at", third).await?;
    assert_eq!(shown(&story.world, "db").await?, [second.clone(), second]);
    Ok(())
}

#[tokio::test]
async fn who_may_read_only_bundles_is_told_what_is_missing() -> Result<()> {
    let story = app_and_db(only_changed()).await?;
    let (world, rbac) = (&story.world, "rbac.authorization.k8s.io");
    let metadata = json!({"name": world.name, "namespace": world.workspace});
    let rules =
        json!([{"apiGroups": ["fleet.cattle.io"], "resources": ["bundles"], "verbs": ["get", "list", "watch"]}]);
    let role = json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"),
        "kind": "RoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": world.name},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": world.name}],
    });
    for object in [json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}}), role, binding]
    {
        world.apply(object).await?;
    }
    let token = world.api().token_for(&world.name, "reader").await?;
    let kubeconfig = world.plane.kubeconfig_file(world.api().url(), &token)?;
    story.deploy(files! {"app/it.yaml" => map("app", "2")}).await?;

    let (db, commit) = (format!("bundle/{}", world.named("db")), story.repo.head());
    let wait = ["wait", &db, "-n", &world.workspace, "--commit", &commit, "--timeout", "20s"];
    let output = testbed::plimsoll(wait).env("KUBECONFIG", kubeconfig).output().await?;
    assert!(output.code == Some(1) && output.stderr.contains("the right to list GitRepos"), "{}", output.stderr);
    Ok(())
}
