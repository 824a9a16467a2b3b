//! The main job: what is pushed reaches the cluster, and what is removed leaves it.

use anyhow::Result;
use serde_json::json;
use testbed::manifests::config_map;
use testbed::{Change, World, greeting};

#[tokio::test]
async fn a_signed_webhook_carries_a_repository_from_first_push_to_deletion() -> Result<()> {
    let world = World::start().await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let secret = world.create_secret(&world.named("hook"), "Opaque", json!({"gogs": "hook-key"})).await?;
    repo.add_webhook(&world.controller.webhook_url(), "hook-key").await?;
    let app = world.create_gitrepo(&repo, json!({"disablePolling": true, "webhookSecret": secret.name})).await?;
    app.becomes_ready_at(&repo.head()).await?;
    assert_eq!(world.greeting().await?, "hello");

    let update = repo.push([("app.yaml", greeting("bonjour")), ("extra.yaml", config_map("extra", "more"))]).await?;
    let ready = app.becomes_ready_at(&update).await?;
    assert_eq!(ready["status"]["webhookCommit"], update);
    assert_eq!(world.greeting().await?, "bonjour");
    assert_eq!(world.value_of("extra").await?, "more");

    app.becomes_ready_at(&repo.remove("extra.yaml").await?).await?;
    assert!(!world.object("ConfigMap", "extra").exists().await?);
    let releases = world.helm_releases().await?;
    let listed: Vec<_> =
        releases.iter().map(|found| json!([found["name"], found["status"], found["revision"]])).collect();
    assert_eq!(listed, [json!([world.name, "deployed", "3"])]);

    let deployment = world.bundle_deployment("").await?;
    let content = deployment.get().await?["metadata"]["labels"]["fleet.cattle.io/content-name"].take();
    app.delete().await?;
    let content = world.object("Content", content.as_str().unwrap());
    let record = world.object("Secret", &format!("sh.helm.release.v1.{}.v3", world.name));
    for object in [app, world.bundle(""), deployment, world.object("ConfigMap", "greeting"), record, content] {
        object.disappears().await?;
    }
    Ok(())
}

#[tokio::test]
async fn paths_and_globs_choose_the_folders() -> Result<()> {
    let world = World::start().await?;
    let folders = [("apps/web", "web"), ("apps/db", "db"), ("infra", "infra"), ("drafts", "drafts")];
    let repo = world.repo_with(folders.map(|(path, name)| (format!("{path}/it.yaml"), config_map(name, "v1")))).await?;
    let app = world.create_gitrepo(&repo, json!({"paths": ["apps/*", "/infra"]})).await?;
    app.becomes_ready().await?;
    assert_eq!(world.config_maps().await?, ["db", "infra", "web"]);
    let untouched = world.object("ConfigMap", "web").get().await?;

    let changes = [Change::write("apps/cache/it.yaml", config_map("cache", "v1")), Change::remove("apps/db")];
    let commit = repo.commit(changes).await?;
    app.becomes_ready_at(&commit).await?;
    world.object("ConfigMap", "db").disappears().await?;
    assert_eq!(world.config_maps().await?, ["cache", "infra", "web"]);

    world.bundle("apps-web").becomes_ready_at(&commit).await?;
    assert_eq!(world.object("ConfigMap", "web").get().await?, untouched, "a push costs only what it changed");
    Ok(())
}

#[tokio::test]
async fn a_paused_gitrepo_holds_a_push_until_it_is_resumed() -> Result<()> {
    let world = World::start().await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    app.patch_spec(json!({"paused": true})).await?;
    app.becomes_ready().await?;

    let held = repo.push([("app.yaml", greeting("bonjour"))]).await?;
    app.has("/status/conditions/0/reason", "Paused").await?;
    assert_eq!(app.has_condition("Ready", "False").await?.reason, "Paused");
    assert_eq!(world.greeting().await?, "hello");

    app.patch_spec(json!({"paused": false})).await?;
    app.becomes_ready_at(&held).await?;
    assert_eq!(world.greeting().await?, "bonjour");
    Ok(())
}

#[tokio::test]
async fn a_forced_sync_undoes_an_edit_and_a_deleted_bundle_is_rebuilt() -> Result<()> {
    let world = World::start().await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({"disablePolling": true})).await?;
    app.becomes_ready().await?;

    world.object("ConfigMap", "greeting").patch(json!({"data": {"value": "edited"}})).await?;
    app.patch_spec(json!({"forceSyncGeneration": 1})).await?;
    assert_eq!(app.becomes_ready().await?["status"]["updateGeneration"], 1);
    assert_eq!(world.greeting().await?, "hello");

    let bundle = world.bundle("");
    let deleted = bundle.uid().await?;
    bundle.delete().await?;
    bundle.until("be rebuilt", |rebuilt| rebuilt["metadata"]["uid"] != deleted).await?;
    bundle.becomes_ready_at(&repo.head()).await?;
    assert_eq!(world.greeting().await?, "hello");
    Ok(())
}

const AWKWARD_MANIFESTS: &str = "\u{feff}# only a comment
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: awkward
  labels: &shared
    team: shop
data:
  <<: *shared
  template: '{{ x }}'
  variable: \"${X}\"
  lines: |
    one
    two
---
# another
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: awkward
template:
  spec:
    containers:
    - {name: main, image: app, stdin: yes}
    volumes:
    - name: settings
      configMap: {name: awkward, defaultMode: 0644}
";

#[tokio::test]
async fn raw_yaml_is_read_as_kubectl_reads_it() -> Result<()> {
    let world = World::start().await?;
    let manifests = AWKWARD_MANIFESTS.replace('\n', "\r\n");
    let repo = world.repo_with([("all.yaml", &manifests)]).await?;
    world.create_gitrepo(&repo, json!({})).await?.becomes_ready().await?;

    let reference = world.named("kubectl");
    world.api().create_namespace(&reference).await?;
    world.plane.kubectl(["create", "--validate=false", "-n", &reference, "-f", "-"]).stdin(manifests).stdout().await?;
    for (kind, field) in [("ConfigMap", "data"), ("PodTemplate", "template")] {
        let ours = world.object(kind, "awkward").get().await?;
        let kubectls = world.plane.object(kind, &reference, "awkward").get().await?;
        assert!(ours[field].is_object());
        assert_eq!(ours[field], kubectls[field]);
    }
    Ok(())
}

#[tokio::test]
async fn a_long_table_of_objects_follows_the_verdict() -> Result<()> {
    let world = World::start().await?;
    let objects = Vec::from_iter((0..501).map(|at| testbed::manifests::config_map(&format!("m{at}"), "")));
    let repo = world.repo_with([("all.yaml", objects.join("---\n"))]).await?;
    let history = world.in_workspace("GitRepo", &world.name).record().await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    let rows = |it: &serde_json::Value| testbed::items(&it["status"]["resources"]).len();
    history.sees("the whole table", |it| testbed::is_ready(it) && rows(it) == objects.len()).await?;
    let verdict = history.versions_where(testbed::is_ready).remove(0);
    assert_eq!((rows(&verdict), &verdict["status"]["resourceCounts"]["ready"]), (100, &json!(objects.len())));
    app.becomes_ready().await.map(drop)
}
