//! Fields that git drops, and that others may have come to own.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job, merged};
use testbed::{World, greeting};

use super::{
    apply_by_hand, establish, taking_ownership, the_widget, unconfined, variables, web, widget_in, widget_kind_in,
};
use crate::story::{Story, as_hook, map};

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

    story.deploy(files! {"web.yaml" => fixed("web"), "hpa.yaml" => ""}).await?;
    assert_eq!(scaled.get().await?["spec"]["replicas"], 4);
    Ok(())
}

#[tokio::test]
async fn a_field_that_only_a_revision_which_never_applied_had_is_left_to_its_owner() -> Result<()> {
    let story = Story::deployed(files! {"web.yaml" => deployment("web", "ok")}, json!({})).await?;
    let web = story.world.object("Deployment", "web");
    web.patch_spec(json!({"replicas": 3})).await?;
    let fixed = merged(deployment("web", "ok"), json!({"spec": {"replicas": 5}}));
    let hook = as_hook(job("check", "exit-1"), "pre-upgrade");
    story.breaks(files! {"web.yaml" => fixed, "hook.yaml" => hook}, "JobFailed").await?;

    story.deploy(files! {"web.yaml" => deployment("web", "ok:2"), "hook.yaml" => ""}).await?;
    assert_eq!(web.get().await?["spec"]["replicas"], 3);
    Ok(())
}

#[tokio::test]
async fn a_label_with_an_empty_value_that_git_drops_goes_whoever_owns_it() -> Result<()> {
    let world = World::start().await?;
    let exposed = merged(map("it", "a"), json!({"metadata": {"labels": {"example.com/exposed": ""}}}));
    apply_by_hand(&world, &exposed).await?;
    let story = Story::on(world, files! {"it.yaml" => exposed, "fleet.yaml" => taking_ownership()}, json!({})).await?;
    story.app.becomes_ready().await?;

    story.deploy(files! {"it.yaml" => map("it", "a")}).await?;
    let live = story.world.object("ConfigMap", "it").get().await?;
    assert_eq!(live["metadata"]["labels"]["example.com/exposed"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_field_that_git_drops_goes_although_its_other_owner_wrote_another_version() -> Result<()> {
    let world = World::start().await?;
    establish(&world, widget_kind_in(&world, &["v1", "v2"])).await?;
    let both = json!({"size": 1, "depth": 1});
    apply_by_hand(&world, &widget_in(&world, "v1", both.clone())).await?;
    let files = files! {"one.yaml" => widget_in(&world, "v2", both), "fleet.yaml" => taking_ownership()};
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;

    story.deploy(files! {"one.yaml" => widget_in(&story.world, "v2", json!({"size": 1}))}).await?;
    assert_eq!(the_widget(&story.world, "one").get().await?["spec"], json!({"size": 1}));
    Ok(())
}

#[tokio::test]
async fn a_label_that_git_drops_from_a_namespace_that_was_there_first_goes() -> Result<()> {
    let world = World::start().await?;
    let name = world.named("shared");
    let plain = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let labelled = merged(plain.clone(), json!({"metadata": {"labels": {"istio-injection": "enabled"}}}));
    world.api().create(&labelled).await?;
    let story = unconfined(world, files! {"it.yaml" => greeting("hello"), "ns.yaml" => labelled}, json!({})).await?;
    story.app.becomes_ready().await?;

    story.deploy(files! {"ns.yaml" => plain}).await?;
    let live = story.world.object("Namespace", &name).get().await?;
    assert_eq!(live["metadata"]["labels"]["istio-injection"], Value::Null);
    Ok(())
}
