//! Clusters that are new or restored, and watches that fail or fall silent.

use anyhow::Result;
use serde_json::json;
use testbed::manifests::config_map;
use testbed::{Answer, ControlPlane, Failure, Launch, Relay, World, eventually, failures, greeting};

/// More writes than a cluster makes by itself in the course of a test, so that its versions stay behind after a restore.
const LOST_WRITES: usize = 300;

async fn write_a_lot(plane: &ControlPlane) -> Result<()> {
    for count in 0..LOST_WRITES {
        let metadata = json!({"name": "counter", "namespace": "default"});
        let data = json!({"count": count.to_string()});
        plane.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn after_etcd_is_restored_the_cluster_catches_up_with_git_and_the_next_push_deploys() -> Result<()> {
    let world = World::on(ControlPlane::management().await?, Launch::default().flag("--leader-elect", true)).await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    let snapshot = world.plane.snapshot().await?;
    write_a_lot(&world.plane).await?;
    let lost = repo.push([("app.yaml", greeting("bonjour")), ("more.yaml", config_map("more", "yes"))]).await?;
    app.becomes_ready_at(&lost).await?;

    world.plane.restore(&snapshot).await?;
    app.becomes_ready_at(&lost).await?;
    assert_eq!((world.greeting().await?, world.value_of("more").await?), ("bonjour".into(), "yes".into()));

    app.becomes_ready_at(&repo.push([("app.yaml", greeting("hola"))]).await?).await?;
    assert_eq!(world.greeting().await?, "hola");
    Ok(())
}

#[tokio::test]
async fn a_restored_downstream_cluster_gets_back_what_it_lost_and_takes_the_next_push() -> Result<()> {
    let (world, edge) = tokio::try_join!(World::start(), ControlPlane::api_only())?;
    let world = world.in_own_workspace().await?;
    world.add_cluster("edge", json!({}), &edge.kubeconfig_at(edge.api().url())).await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    let snapshot = edge.snapshot().await?;
    write_a_lot(&edge).await?;
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("bonjour"))]).await?).await?;

    edge.restore(&snapshot).await?;
    let deployed = edge.object("ConfigMap", &world.name, "greeting");
    deployed.has("/data/value", "bonjour").await?;
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("hola"))]).await?).await?;
    assert_eq!(deployed.get().await?["data"]["value"], "hola");
    Ok(())
}

#[tokio::test]
async fn connections_that_fall_silent_show_in_readyz_and_are_replaced() -> Result<()> {
    let relay = Relay::to(ControlPlane::shared().await?.api().url()).await?;
    let world = World::with_own_controller(Launch::default().reaching(relay.url())).await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;

    relay.go_silent();
    assert!(world.controller.becomes_unready("silent").await?.contains("WatchFailing"));

    relay.take_new_connections();
    world.controller.becomes_ready().await?;
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("bonjour"))]).await?).await?;
    Ok(())
}

#[tokio::test]
async fn a_watch_that_keeps_failing_shows_in_readyz_and_in_the_status_until_it_works() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api)).await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;

    api.intercept(|request| {
        let is_refused = request.path.ends_with("/configmaps") && request.query.contains("watch=true");
        is_refused.then(|| Answer::api_status(500, "InternalError").into())
    });
    api.go_down().await;
    api.come_up().await?;
    world.controller.becomes_unready("watch configmaps").await?;
    for object in [&world.bundle_deployment("").await?, &app] {
        let names_it = |it: &Failure| it.reason == "WatchFailing" && it.message.contains("watch configmaps");
        object.until("name the watch", |it| failures(it).iter().any(names_it)).await?;
    }

    api.heal();
    world.controller.becomes_ready().await?;
    app.becomes_ready().await?;
    app.until("list no failure", |app| failures(app).is_empty()).await?;
    Ok(())
}

#[tokio::test]
async fn a_healthy_watch_is_renewed_without_a_new_list() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let _world = World::with_own_controller(Launch::default().through(&api)).await?;
    let is_renewed = || {
        let mut requests = api.requests();
        // Without the look at the stored version, which asks for one name.
        requests.retain(|it| it.method == "GET" && it.path == "/api/v1/namespaces" && !it.query.ends_with("limit=1"));
        requests.len() > 3 && requests.iter().rev().take(3).all(|request| request.query.contains("watch=true"))
    };
    eventually("three watches in a row", || async { Ok(is_renewed().then_some(())) }).await
}

#[tokio::test]
async fn a_controller_leads_on_a_cluster_that_lacks_its_namespace() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let home = testbed::unique("home");
    let launch = Launch::default().flag("--leader-elect", true).flag("--namespace", &home);
    let world = World::with_own_controller(launch).await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    world.create_gitrepo(&repo, json!({})).await?.becomes_ready().await?;
    assert!(plane.object("Lease", &home, &format!("plimsoll-controller-{}", world.name)).exists().await?);
    Ok(())
}

#[tokio::test]
async fn after_etcd_is_restored_under_a_running_api_server_a_push_deploys_and_the_cure_is_named() -> Result<()> {
    let world = World::on(ControlPlane::management().await?, Launch::default()).await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    let snapshot = world.plane.snapshot().await?;
    for _ in 0..5 {
        write_a_lot(&world.plane).await?;
    }
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("bonjour"))]).await?).await?;

    world.plane.restore_etcd_alone(&snapshot).await?;
    let commit = repo.push([("app.yaml", greeting("hola"))]).await?;
    world.controller.becomes_unready("restart the API servers").await?;
    world.object("ConfigMap", "greeting").has("/data/value", "hola").await?;

    world.plane.restore(&world.plane.snapshot().await?).await?;
    world.controller.becomes_ready().await?;
    app.becomes_ready_at(&commit).await?;
    Ok(())
}
