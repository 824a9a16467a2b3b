//! Which clusters get what, and when. Each Cluster here is the shared API server under another name.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Object, Server, World, condition, failures, folder_with, greeting, items, text};

use crate::story::{CHART, Files, Story, fleet, large_fleet, map, noise, window};

fn chart(world: &World, clusters: &[&str], options: Value) -> Files {
    let own = |name: &&str| json!({"name": name, "clusterName": name, "namespace": world.named(name)});
    let options = testbed::manifests::merged(
        options,
        json!({"targetCustomizations": clusters.iter().map(own).collect::<Vec<_>>()}),
    );
    files! {"Chart.yaml" => CHART, "templates/it.yaml" => greeting("{{ .Values.word }}"), "fleet.yaml" => options}
}

fn saying(word: &str) -> Value {
    json!({"helm": {"values": {"word": word}}})
}

fn greeting_on(world: &World, cluster: &str) -> Object {
    world.plane.object("ConfigMap", &world.named(cluster), "greeting")
}

async fn start(world: World, files: Files) -> Result<Story> {
    Story::on(world, files, json!({"targetNamespace": null})).await
}

#[tokio::test]
async fn a_template_fails_only_for_the_cluster_that_lacks_its_label_and_render_gives_the_same_id() -> Result<()> {
    let world = fleet(&[("a", json!({"region": "north"})), ("b", json!({"other": "x"}))]).await?;
    let files = chart(&world, &["a", "b"], saying("${ .ClusterLabels.region }"));
    let story = start(world, files.clone()).await?;
    let world = &story.world;
    assert!(story.is_described_with("TemplateFailed", "region").await?.cluster.ends_with("/b"));
    greeting_on(world, "a").has("/data/value", "north").await?;

    world.in_workspace("Cluster", "b").patch(json!({"metadata": {"labels": {"region": "south"}}})).await?;
    story.app.becomes_ready().await?;
    assert_eq!(greeting_on(world, "b").get().await?["data"]["value"], "south");

    let cluster = world
        .plane
        .kubectl(["get", "clusters.fleet.cattle.io", "b", "-o=yaml", "-n", &world.workspace])
        .stdout()
        .await?;
    let file = folder_with([("cluster.yaml", cluster)])?.join("cluster.yaml");
    let render =
        testbed::plimsoll(["render", &world.name, "--show=deployments", "-o=json", "--cluster-file"]).arg(file);
    let rendered: Value = serde_json::from_str(&render.in_dir(folder_with(files)?).stdout().await?)?;
    let deployed = world.bundle_deployment_on("b", "").await?.get().await?;
    assert_eq!(text(&rendered["items"][0]["spec"]["deploymentID"]), deployed["spec"]["deploymentID"]);
    Ok(())
}

#[tokio::test]
async fn editing_a_groups_selector_retargets_and_no_cluster_at_all_is_degraded() -> Result<()> {
    let world = fleet(&[("a", json!({"ring": "1"})), ("b", json!({"ring": "2"}))]).await?;
    let group = world.in_workspace("ClusterGroup", "default");
    let choose = |ring: &str| group.patch_spec(json!({"selector": {"matchLabels": {"ring": ring}}}));
    choose("1").await?;
    let files = chart(&world, &["a", "b"], saying("hi"));
    let story = start(world, files).await?;
    story.app.becomes_ready().await?;
    assert!(!greeting_on(&story.world, "b").exists().await?);

    choose("2").await?;
    greeting_on(&story.world, "b").appears().await?;
    greeting_on(&story.world, "a").disappears().await?;
    assert_eq!(group.has("/status/display/readyBundles", "1/1").await?["status"]["clusterCount"], 1);
    choose("3").await?;
    let degraded = story.app.has_condition("Degraded", "True").await?;
    assert_eq!(degraded.reason, "NoClustersMatched");
    assert!(degraded.message.contains("DeletionHeld") && degraded.message.contains("plimsoll approve"), "{degraded:?}");
    assert!(greeting_on(&story.world, "b").exists().await?);
    Ok(())
}

#[tokio::test]
async fn a_false_assertion_holds_a_rollout_and_its_content_while_a_tolerated_one_does_not() -> Result<()> {
    let world = fleet(&[("canary", json!({"n": "1"})), ("rest", json!({"n": "2"}))]).await?;
    let version = |world: &World, word: &str, fail_ok: bool| {
        let assertion = json!({"name": "polite", "apiVersion": "v1", "kind": "ConfigMap", "expression": "self.data.value != 'rude'", "failOk": fail_ok});
        let partitions = json!([{"name": "first", "clusterName": "canary", "gate": true}, {"name": "others", "clusterName": "rest"}]);
        let options = json!({"helm": {"values": {"word": word}}, "assertions": [assertion], "rolloutStrategy": {"partitions": partitions}});
        [chart(world, &["canary", "rest"], options), files! {"note.txt" => world.named(word)}].concat()
    };
    let files = version(&world, "hello", false);
    let story = start(world, files).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let deployed = world.bundle_deployment_on("rest", "").await?.get().await?;
    let content = world.object("Content", text(&deployed["metadata"]["labels"]["fleet.cattle.io/content-name"]));

    story.breaks(version(world, "rude", false), "AssertionFailed").await?;
    let names_the_hold = |it: &Value| {
        condition(it, "Ready").is_some_and(|it| it.message.contains("first") && it.message.contains("canary"))
    };
    world.bundle("").until("name the hold", names_the_hold).await?;
    let status = world.plane.plimsoll(["status", "-n", &world.workspace]).stdout().await?;
    assert!(status.contains("rollout: first 0/1, others 0/1"), "{status}");
    assert_eq!(greeting_on(world, "rest").get().await?["data"]["value"], "hello");
    assert!(content.exists().await?);

    story.deploy(version(world, "rude", true)).await?;
    assert_eq!(greeting_on(world, "rest").get().await?["data"]["value"], "rude");
    content.disappears().await
}

#[tokio::test]
async fn a_failure_on_a_hundred_clusters_keeps_the_status_small_and_the_counts_exact() -> Result<()> {
    let world = large_fleet(100).await?;
    let complaint = json!({"type": "Deployed", "status": "False", "reason": "Error", "message": noise(20_000)});
    let story = start(world, files! {"it.yaml" => greeting("hello")}).await?;
    let world = &story.world;
    for index in 0..100 {
        let deployed = world.bundle_deployment_on(&format!("edge-{index}"), "").await?;
        deployed.appears().await?;
        deployed.patch_status(json!({"conditions": [complaint]})).await?;
    }
    for object in [&story.app, &world.bundle("")] {
        let status = object.has("/status/failureCount", 100).await?["status"].take();
        assert!(
            status["summary"]["errApplied"] == 100 && status.to_string().len() < 100_000,
            "{}",
            status.to_string().len()
        );
    }
    let cli = async |args: &[&str]| -> Result<Value> {
        let output = world.plane.plimsoll(args).args(["-o=json", "-n", &world.workspace]).output().await?;
        Ok(serde_json::from_str(&output.stdout)?)
    };
    let causes = cli(&["why", &format!("gitrepo/{}", world.name)]).await?["causes"].take();
    assert_eq!((items(&causes).len(), items(&causes[0]["clusters"]).len()), (1, 100));
    assert_eq!(items(&cli(&["status", "--only=error"]).await?["results"]).len(), 100);
    Ok(())
}

#[tokio::test]
async fn an_unreachable_cluster_slows_no_other_and_catches_up() -> Result<()> {
    let world = fleet(&[("near", json!({}))]).await?;
    let link: Server = world.plane.proxy().await?;
    link.intercept(|_| Some(testbed::Fault::Delay(testbed::PATIENCE)));
    let far = world.add_cluster("far", json!({}), &world.plane.kubeconfig_at(&link.url())).await?;
    let files = chart(&world, &["near", "far"], saying("hi"));
    let story = start(world, files).await?;
    greeting_on(&story.world, "near").appears().await?;

    link.go_down().await;
    far.fails_with("ClusterUnreachable").await?;
    assert_eq!(
        failures(&story.app.until("say so", |app| !failures(app).is_empty()).await?)[0].reason,
        "ClusterUnreachable"
    );
    link.heal();
    link.come_up().await?;
    story.app.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn a_schedule_holds_changes_until_its_window_opens() -> Result<()> {
    let world = fleet(&[("a", json!({}))]).await?;
    let story = Story::on(world, files! {"it.yaml" => greeting("one")}, json!({})).await?;
    story.app.becomes_ready().await?;
    let schedule = story.world.create("Schedule", "nightly", json!({"spec": window("a", 6)})).await?;
    story.world.bundle_deployment_on("a", "").await?.has("/spec/offSchedule", true).await?;

    let commit = story.repo.push(files! {"it.yaml" => greeting("two")}).await?;
    let is_held = |app: &Value| {
        app["status"]["commit"] == commit && condition(app, "Ready").is_some_and(|it| it.reason == "Paused")
    };
    story.app.until("be held", is_held).await?;
    assert_eq!(story.world.greeting().await?, "one");
    // This window opened before anyone looked, as it has after a restart.
    schedule.patch_spec(window("a", 0)).await?;
    story.app.becomes_ready_at(&commit).await?;
    assert_eq!(story.world.greeting().await?, "two");
    Ok(())
}

#[tokio::test]
async fn a_mapping_reaches_another_namespaces_clusters_and_resources_are_copied_downstream() -> Result<()> {
    let owner = fleet(&[("a", json!({}))]).await?;
    let world = fleet(&[]).await?;
    let original = world
        .apply(testbed::manifests::merged(map("shared", "one"), json!({"metadata": {"namespace": world.workspace}})))
        .await?;
    let options = json!({"downstreamResources": [{"kind": "ConfigMap", "name": "shared"}]});
    let story = Story::on(world, files! {"it.yaml" => greeting("hi"), "fleet.yaml" => options}, json!({})).await?;
    story.app.has_condition("Degraded", "True").await?;

    let theirs = json!({"matchLabels": {"kubernetes.io/metadata.name": owner.workspace}});
    let mapping = story
        .world
        .create("BundleNamespaceMapping", "out", json!({"bundleSelector": {}, "namespaceSelector": theirs}))
        .await?;
    let copy = story.world.object("ConfigMap", "shared");
    copy.has("/data/value", "one").await?;
    original.patch(json!({"data": {"value": "two"}})).await?;
    copy.has("/data/value", "two").await?;
    mapping.delete().await?;
    copy.disappears().await?;
    story.world.object("ConfigMap", "greeting").disappears().await
}
