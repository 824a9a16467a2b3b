//! A failure has a name and a place, stays until its cause is fixed, deletes nothing and holds up nothing else.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::config_map;
use testbed::{Change, ControlPlane, Launch, World, condition, failures, greeting};

#[tokio::test]
async fn a_missing_secret_is_explained_until_it_is_created() -> Result<()> {
    let world = World::start().await?;
    let repo = world.private_repo_with([("app.yaml", greeting("hello"))]).await?;
    let secret = world.named("login");
    let app = world.create_gitrepo(&repo, json!({"clientSecretName": secret, "pollingInterval": "1h"})).await?;
    assert_eq!(app.fails_with("SecretNotFound").await?.class, "Terminal");
    app.has_event("SecretNotFound").await?;
    let described = app.describe().await?;
    assert!(described.contains("SecretNotFound") && described.contains(&secret), "{described}");

    let commit = repo.push([("app.yaml", greeting("bonjour"))]).await?;
    app.fails_with("SecretNotFound").await?;

    world.create_git_secret(&secret).await?;
    let healed = app.becomes_ready_at(&commit).await?;
    assert_eq!((failures(&healed), condition(&healed, "Stalled")), (vec![], None));
    assert_eq!(world.greeting().await?, "bonjour");
    Ok(())
}

#[tokio::test]
async fn a_broken_folder_fails_alone_and_nothing_is_pruned_meanwhile() -> Result<()> {
    let world = World::start().await?;
    let folders = ["first", "middle", "last", "retired"];
    let repo = world.repo_with(folders.map(|name| (format!("{name}/it.yaml"), config_map(name, "v1")))).await?;
    let app = world.create_gitrepo(&repo, json!({"paths": ["*"]})).await?;
    app.becomes_ready().await?;

    repo.commit([
        Change::write("first/it.yaml", config_map("first", "v2")),
        Change::write("middle/fleet.yaml", "labels:\n  team: shop\n   tier: web\n"),
        Change::write("last/it.yaml", config_map("last", "v2")),
        Change::remove("retired"),
    ])
    .await?;
    let failure = app.fails_with("FleetYamlInvalid").await?;
    assert!(failure.message.contains("middle/fleet.yaml:3"), "{failure:?}");
    world.object("ConfigMap", "first").has("/data/value", "v2").await?;
    world.object("ConfigMap", "last").has("/data/value", "v2").await?;
    assert_eq!(world.config_maps().await?, ["first", "last", "middle", "retired"]);
    assert!(world.bundle("retired").exists().await?);

    app.becomes_ready_at(&repo.remove("middle/fleet.yaml").await?).await?;
    world.object("ConfigMap", "retired").disappears().await?;
    Ok(())
}

#[tokio::test]
async fn a_mistyped_path_or_a_broken_manifest_uninstalls_nothing() -> Result<()> {
    let world = World::start().await?;
    let repo = world.repo_with([("web/app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({"paths": ["web"]})).await?;
    app.becomes_ready().await?;
    let deployed = world.object("ConfigMap", "greeting");
    let uid = deployed.uid().await?;

    app.patch_spec(json!({"paths": ["wbe"]})).await?;
    let failure = app.fails_with("PathNotFound").await?;
    assert!(failure.message.contains("wbe"), "{failure:?}");
    app.patch_spec(json!({"paths": ["web"]})).await?;
    app.becomes_ready().await?;

    repo.push([("web/app.yaml", "kind: [")]).await?;
    let failure = app.fails_with("ManifestInvalid").await?;
    assert!(failure.message.contains("app.yaml:1"), "{failure:?}");
    assert_eq!(world.greeting().await?, "hello");

    app.becomes_ready_at(&repo.push([("web/app.yaml", greeting("bonjour"))]).await?).await?;
    assert_eq!((world.greeting().await?.as_str(), deployed.uid().await?), ("bonjour", uid));
    Ok(())
}

#[tokio::test]
async fn failures_stay_byte_for_byte_over_passes_and_a_restart_without_a_write() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let git = world.gitea.proxy().await?;
    let files = [
        ("bad-options/fleet.yaml", "helm: [".to_owned()),
        ("bad-options/it.yaml", config_map("options", "v1")),
        ("bad-yaml/it.yaml", "kind: [".to_owned()),
        ("good/it.yaml", config_map("good", "v1")),
        ("refused/it.yaml", config_map("Not_A_Name", "v1")),
    ];
    let repo = world.repo_with(files).await?;
    let app = world.create_gitrepo(&repo, json!({"repo": repo.url_through(&git), "paths": ["*"]})).await?;
    for reason in ["FleetYamlInvalid", "ManifestInvalid", "ApplyRejected"] {
        app.fails_with(reason).await?;
        app.has_event(reason).await?;
    }
    app.has("/status/summary/ready", 1).await?;
    git.gets_more_requests(2).await?;
    let (before, writes) = (app.get().await?, world.writes().len());
    assert_eq!(failures(&before).len(), 3);

    git.gets_more_requests(2).await?;
    assert_eq!(app.get().await?, before);
    assert_eq!(world.writes().split_off(writes), []);

    assert!(world.controller.terminate().await?.success(), "SIGTERM is a clean end");
    world.controller.restart().await?;
    git.gets_more_requests(3).await?;
    assert_eq!(app.get().await?, before);
    // What the API server refused is tried once more, since the cause may have gone while nobody was looking.
    let rewritten = world.writes().split_off(writes);
    assert!(
        rewritten.iter().all(|write| !write.resource.ends_with("/status") && write.resource != "events"),
        "{rewritten:#?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_terminal_failure_is_not_retried_between_polls() -> Result<()> {
    let world = World::start().await?;
    let (git, clock) = (world.gitea.proxy().await?, world.gitea.proxy().await?);
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let spec = json!({"repo": repo.url_through(&git), "branch": "mian", "pollingInterval": "1h"});
    let app = world.create_gitrepo(&repo, spec).await?;
    // Another GitRepo's polls show that the controller had time to retry.
    world.create_gitrepo_named(&world.named("clock"), &repo, json!({"repo": repo.url_through(&clock)})).await?;
    app.fails_with("RevisionNotFound").await?;
    world.object("ConfigMap", "greeting").appears().await?;
    clock.gets_more_requests(1).await?;

    let attempts = git.requests().len();
    clock.gets_more_requests(3).await?;
    assert_eq!(git.requests().len(), attempts);
    let counts: Vec<Value> = app.events().await?.iter().map(|event| json!([event["type"], event["reason"]])).collect();
    assert_eq!(counts, [json!(["Warning", "RevisionNotFound"])]);
    Ok(())
}

#[tokio::test]
async fn a_stored_object_that_cannot_be_decoded_holds_up_no_other() -> Result<()> {
    let world = World::on(ControlPlane::management().await?, Launch::default()).await?;
    for kind in ["GitRepo", "Bundle", "Cluster"] {
        store_undecodable(&world, kind).await?;
    }
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;

    // They came through the watches; after a restart they are in the first lists.
    world.controller.restart().await?;
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("bonjour"))]).await?).await?;
    assert_eq!(world.greeting().await?, "bonjour");
    Ok(())
}

/// Stores an object as a CRD of another version might have: `spec.paused` is a list.
async fn store_undecodable(world: &World, kind: &str) -> Result<()> {
    let crd = world.object("CustomResourceDefinition", &format!("{}s.fleet.cattle.io", kind.to_lowercase()));
    let mut versions = crd.get().await?["spec"]["versions"].take();
    let paused = &mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["paused"];
    *paused = json!({"x-kubernetes-preserve-unknown-fields": true});
    crd.patch_spec(json!({"versions": versions})).await?;

    let mut spec = json!({"paused": ["not", "a", "boolean"]});
    if kind == "GitRepo" {
        spec["repo"] = format!("{}/nobody/nothing.git", world.gitea.url()).into();
    }
    let store = || async { Ok(world.create(kind, "undecodable", json!({"spec": spec})).await.ok()) };
    testbed::eventually("the looser schema to be served", store).await.map(drop)
}
