//! Fields that the server does not know, that others have come to own, or that only a plain update takes.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{claim, deployment, job, merged};
use testbed::{Launch, World, failures, is_ready, items};

use super::{has_no_failure, its_kind, the_widget, unconfined, widget_kind_with};
use crate::story::{CHART, Story, map, widget};

fn web(container: Value, spec: Value) -> Value {
    let container = merged(json!({"name": "main", "image": "ok"}), container);
    merged(
        merged(deployment("web", "ok"), json!({"spec": {"template": {"spec": {"containers": [container]}}}})),
        json!({"spec": spec}),
    )
}

fn variables(names: &[&str]) -> Value {
    json!({"env": Value::from_iter(names.iter().map(|name| json!({"name": name, "value": "1"})))})
}

#[tokio::test]
async fn a_misspelt_field_is_refused_by_name_in_a_new_object_and_in_an_old_one() -> Result<()> {
    let story = Story::start(files! {"web.yaml" => web(json!({}), json!({"replica": 3}))}, json!({})).await?;
    story.is_described_with("ApplyRejected", "unknown field spec.replica;").await?;
    assert!(!story.world.object("Deployment", "web").exists().await?);

    story.deploy(files! {"web.yaml" => web(json!({}), json!({}))}).await?;
    let misspelt = web(json!({"image": "ok:2", "resource": {"limits": {"cpu": 1}}}), json!({}));
    let failure = story.breaks(files! {"web.yaml" => misspelt}, "ApplyRejected").await?;
    assert!(failure.message.contains("spec.template.spec.containers[0].resource;"), "{failure:?}");
    let live = story.world.object("Deployment", "web").get().await?;
    assert_eq!(live["spec"]["template"]["spec"]["containers"][0]["image"], "ok");
    Ok(())
}

#[tokio::test]
async fn a_field_that_a_charts_crd_has_gained_arrives_when_the_crd_is_upgraded_by_hand() -> Result<()> {
    let world = World::start().await?;
    let chart = |world: &World, fields: &[&str]| {
        let spec = Value::from_iter(fields.iter().map(|field| (*field, 1)));
        files! {
            "Chart.yaml" => CHART,
            "crds/widgets.yaml" => widget_kind_with(world, fields),
            "templates/one.yaml" => merged(widget(world, "one"), json!({"spec": spec})),
        }
    };
    let first = chart(&world, &["size"]);
    let story = unconfined(world, first, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let failure = story.breaks(chart(world, &["size", "depth"]), "ApplyRejected").await?;
    assert!(failure.message.contains("spec.depth") && failure.message.contains("upgrade the CRD"), "{failure:?}");

    its_kind(world).patch_spec(widget_kind_with(world, &["size", "depth"])["spec"].take()).await?;
    has_no_failure(&story).await?;
    assert_eq!(the_widget(world, "one").get().await?["spec"], json!({"size": 1, "depth": 1}));
    Ok(())
}

#[tokio::test]
async fn an_unknown_field_that_is_deployed_already_is_tolerated_until_the_server_knows_it() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    world.plane.apply(widget_kind_with(&world, &["size"])).await?;
    let one = |world: &World, size: u8| merged(widget(world, "one"), json!({"spec": {"size": size, "depth": 1}}));
    let files = files! {"one.yaml" => one(&world, 1), "fleet.yaml" => json!({"helm": {"takeOwnership": true}})};
    let story = Story::on(world, files, json!({})).await?;
    let world = &story.world;
    let is_tolerated = |it: &Value| {
        is_ready(it)
            && failures(it).iter().any(|it| it.tolerated && it.message.contains("without the unknown field spec.depth"))
    };
    story.app.until("tolerate the field", is_tolerated).await?;

    assert!(is_tolerated(&story.deploy(files! {"one.yaml" => one(world, 2), "fleet.yaml" => "{}"}).await?));
    assert_eq!(the_widget(world, "one").get().await?["spec"], json!({"size": 2}));

    its_kind(world).patch_spec(widget_kind_with(world, &["size", "depth"])["spec"].take()).await?;
    world.controller.restart().await?;
    the_widget(world, "one").has("/spec/depth", 1).await?;
    has_no_failure(&story).await.map(drop)
}

#[tokio::test]
async fn what_git_drops_goes_whoever_owns_it_and_what_others_added_stays() -> Result<()> {
    let world = World::start().await?;
    let probe = json!({"livenessProbe": {"tcpSocket": {"port": 80}}});
    let mut before = web(merged(variables(&["DEBUG", "THEIRS"]), probe.clone()), json!({}));
    before["metadata"]["namespace"] = json!(world.name);
    world.api().create(&before).await?;
    let files = files! {
        "web.yaml" => web(merged(variables(&["DEBUG"]), probe), json!({})),
        "fleet.yaml" => json!({"helm": {"takeOwnership": true}}),
    };
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;

    story.deploy(files! {"web.yaml" => web(json!({}), json!({}))}).await?;
    let live = story.world.object("Deployment", "web").get().await?;
    let container = &live["spec"]["template"]["spec"]["containers"][0];
    assert_eq!((&container["env"], &container["livenessProbe"]), (&variables(&["THEIRS"])["env"], &Value::Null));
    Ok(())
}

#[tokio::test]
async fn replicas_that_git_hands_to_an_autoscaler_stay_and_those_that_it_only_drops_go() -> Result<()> {
    let fixed = |name| merged(deployment(name, "ok"), json!({"spec": {"replicas": 4}}));
    let story = Story::deployed(files! {"web.yaml" => fixed("web"), "db.yaml" => fixed("db")}, json!({})).await?;
    let scaled = story.world.object("Deployment", "web");
    let history = scaled.record().await?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 8},
    });
    let files =
        files! {"web.yaml" => deployment("web", "ok"), "db.yaml" => deployment("db", "ok"), "hpa.yaml" => autoscaler};
    story.deploy(files).await?;
    assert_eq!(story.world.object("Deployment", "db").get().await?["spec"]["replicas"], 1);

    story.deploy(files! {"web.yaml" => deployment("web", "ok:2")}).await?;
    scaled.patch_spec(json!({"replicas": 5})).await?;
    story.deploy(files! {"web.yaml" => deployment("web", "ok:3")}).await?;
    assert_eq!(scaled.get().await?["spec"]["replicas"], 5);
    assert!(history.versions().iter().all(|it| it["spec"]["replicas"].as_i64() >= Some(4)));
    Ok(())
}

#[tokio::test]
async fn a_plain_update_keeps_what_the_server_set_and_a_refusal_is_the_servers_own() -> Result<()> {
    let mut repeating = job("seed", "ok");
    repeating["spec"]["template"]["spec"]["containers"][0]["env"] = variables(&["A", "A"])["env"].take();
    let world = World::start().await?;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": world.name},
        "provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer",
    });
    world.plane.apply(class).await?;
    let sized = |size: &str, class: &str| {
        merged(
            claim("data"),
            json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": size}}}}),
        )
    };
    let files = files! {"job.yaml" => repeating, "claim.yaml" => sized("1Gi", &world.name), "map.yaml" => map("m", "")};
    let story = Story::on(world, files, json!({})).await?;
    let (world, seed) = (&story.world, story.world.object("Job", "seed"));
    // No pod uses the claim, so its class leaves it unbound.
    story.app.becomes_ready().await?;

    let uid = seed.uid().await?;
    story.app.patch_spec(json!({"forceSyncGeneration": 1})).await?;
    world.bundle_deployment("").await?.has("/status/syncGeneration", 1).await?;
    let app = has_no_failure(&story).await?;
    assert_eq!(seed.uid().await?, uid);
    assert!(items(&app["status"]["warnings"]).iter().any(|it| it.to_string().contains("without server-side apply")));

    let data = world.object("PersistentVolumeClaim", "data");
    data.patch_spec(json!({"volumeName": "disk"})).await?;
    data.patch_status(json!({"phase": "Bound"})).await?;
    let failure = story.breaks(files! {"claim.yaml" => sized("2Gi", &world.name)}, "ApplyRejected").await?;
    assert!(failure.message.contains("must support resize"), "{failure:?}");
    Ok(())
}

#[tokio::test]
async fn objects_follow_their_crd_out_of_a_version_that_it_drops() -> Result<()> {
    let world = World::start().await?;
    let kind = |world: &World, versions: &[&str]| {
        let mut kind = widget_kind_with(world, &["size", "depth"]);
        let version = |name: &&str| {
            merged(kind["spec"]["versions"][0].clone(), json!({"name": name, "storage": Some(name) == versions.last()}))
        };
        kind["spec"]["versions"] = versions.iter().map(version).collect();
        kind
    };
    let one = merged(widget(&world, "one"), json!({"spec": {"size": 1, "depth": 1}}));
    let files =
        files! {"kind.yaml" => kind(&world, &["v1", "v2"]), "one.yaml" => one, "two.yaml" => widget(&world, "two")};
    let story = unconfined(world, files, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;

    let moved = json!({"apiVersion": format!("{}.example.com/v2", world.name), "spec": {"size": 2}});
    let files = files! {"kind.yaml" => kind(world, &["v2"]), "one.yaml" => merged(widget(world, "one"), moved), "two.yaml" => ""};
    story.deploy(files).await?;
    let left = world.api().list(&format!("Widget.{}.example.com", world.name), &world.name, "").await?;
    assert_eq!(Vec::from_iter(left.iter().map(|it| &it["spec"])), [&json!({"size": 2})]);
    Ok(())
}
