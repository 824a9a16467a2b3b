//! Objects on their way to a bundle that cannot yet say what it wants.

use anyhow::Result;
use rstest::rstest;
use serde_json::json;
use testbed::manifests::{config_map, job};
use testbed::{Change, Launch, World, condition, folder_with};

use super::{Survivors, WAY_OUT, each_folder, is_held, listed, push, settles};
use crate::story::{CHART, Files, Story, expiring, map, runs};

const RELEASE_NAME: &str = "/metadata/annotations/meta.helm.sh~1release-name";

/// A chart whose files nowhere spell the name of its ConfigMap, `web-data`.
fn shop_chart() -> Files {
    files! {"shop/Chart.yaml" => CHART, "shop/templates/it.yaml" => config_map("{{ .Chart.Name }}-data", "")}
}

#[rstest]
#[case::value("checkout/fleet.yaml", "helm: {values: {zone: '${ .ClusterLabels.absent }'}}", "TemplateFailed")]
#[case::chart("checkout/templates/more.yaml", r#"{{ required "a port is needed" .Values.port }}"#, "RenderFailed")]
#[case::fleet_yaml("checkout/fleet.yaml", "helm: [", "FleetYamlInvalid")]
#[tokio::test]
async fn a_folder_that_is_renamed_and_broken_in_one_push_keeps_its_objects(
    #[case] path: &str,
    #[case] content: &str,
    #[case] reason: &str,
) -> Result<()> {
    let story = Story::deployed(shop_chart(), each_folder()).await?;
    let world = &story.world;
    let data = Survivors::config_maps(world, &["web-data"]).await?;
    let old = Survivors::folder(world, "shop", &["web-data"]).await?;

    push(&story, [Change::rename("shop", "checkout")], files! {path => content}).await?;
    story.app.fails_with(reason).await?;
    for object in [&world.bundle_deployment("shop").await?, &world.bundle("shop"), &story.app] {
        is_held(object, &[&listed(world, "web-data"), "checkout", WAY_OUT]).await?;
    }
    old.are_intact().await?;

    story.repo.remove(path).await?;
    settles(&story).await?;
    world.bundle("shop").disappears().await?;
    world.object("ConfigMap", "web-data").has(RELEASE_NAME, world.named("checkout")).await?;
    data.are_intact().await
}

#[rstest]
#[case::deployed_before("checkout")]
#[case::new("billing")]
#[tokio::test]
async fn a_file_that_moves_to_a_folder_whose_fleet_yaml_breaks_keeps_its_object(#[case] folder: &str) -> Result<()> {
    let files = files! {
        "shop/moved.yaml" => map("moved", ""), "shop/stays.yaml" => map("stays", "one"),
        "checkout/it.yaml" => map("checkout", ""),
    };
    let story = Story::deployed(files, each_folder()).await?;
    let world = &story.world;
    let moved = Survivors::config_maps(world, &["moved"]).await?;

    let options = format!("{folder}/fleet.yaml");
    let edits = files! {options => "helm: [", "shop/stays.yaml" => map("stays", "two")};
    push(&story, [Change::rename("shop/moved.yaml", format!("{folder}/moved.yaml"))], edits).await?;
    is_held(&world.bundle("shop"), &[&listed(world, "moved"), folder]).await?;
    // The hold stops nothing else.
    world.bundle("shop").becomes_ready_at(&story.repo.head()).await?;
    world.bundle("shop").has_condition("Degraded", "True").await?;
    assert_eq!(world.value_of("stays").await?, "two");

    story.repo.remove(&options).await?;
    settles(&story).await?;
    world.object("ConfigMap", "moved").has(RELEASE_NAME, world.named(folder)).await?;
    moved.are_intact().await
}

#[tokio::test]
async fn a_hold_survives_a_restart() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let files = [shop_chart(), files! {"other/it.yaml" => map("other", "one")}].concat();
    let story = Story::on(world, files, each_folder()).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let data = Survivors::config_maps(world, &["web-data"]).await?;
    push(&story, [Change::rename("shop", "checkout")], files! {"checkout/fleet.yaml" => "helm: ["}).await?;
    is_held(&story.app, &[&listed(world, "web-data")]).await?;

    world.controller.restart().await?;
    // Another bundle's change shows that the restarted controller has caught up.
    let commit = story.repo.push(files! {"other/it.yaml" => map("other", "two")}).await?;
    world.bundle("other").becomes_ready_at(&commit).await?;
    is_held(&story.app, &[&listed(world, "web-data"), "checkout"]).await?;

    story.repo.remove("checkout/fleet.yaml").await?;
    settles(&story).await?;
    world.bundle("shop").disappears().await?;
    data.are_intact().await
}

#[tokio::test]
async fn a_removed_folder_that_comes_back_while_held_goes_on_as_it_was() -> Result<()> {
    let shop = files! {"shop/it.yaml" => map("shop", "one")};
    let story = Story::deployed([shop, files! {"other/it.yaml" => map("other", "")}].concat(), each_folder()).await?;
    let world = &story.world;
    let shop = Survivors::folder(world, "shop", &["shop"]).await?;
    push(&story, [Change::remove("shop")], files! {"other/typo.yaml" => "kind: ["}).await?;
    is_held(&story.app, &[&listed(world, "shop"), "other"]).await?;

    push(&story, [Change::remove("other/typo.yaml")], files! {"shop/it.yaml" => map("shop", "one")}).await?;
    settles(&story).await?;
    story.deploy(files! {"shop/it.yaml" => map("shop", "two")}).await?;
    assert_eq!(world.value_of("shop").await?, "two");
    shop.are_intact().await
}

#[tokio::test]
async fn an_object_left_to_a_waiting_bundle_is_pruned_when_that_bundle_drops_it() -> Result<()> {
    let files = files! {"shop/moved.yaml" => map("moved", ""), "shop/stays.yaml" => map("stays", "")};
    let story = Story::deployed(files, each_folder()).await?;
    let world = &story.world;
    let moved = Survivors::config_maps(world, &["moved"]).await?;
    let waiting = files! {
        "checkout/fleet.yaml" => json!({"dependsOn": [{"name": world.named("absent")}]}),
        "checkout/own.yaml" => map("own", ""),
    };
    push(&story, [Change::rename("shop/moved.yaml", "checkout/moved.yaml")], waiting).await?;
    let waits = |it: &_| condition(it, "Ready").is_some_and(|ready| ready.reason == "DependencyNotReady");
    world.bundle("checkout").until("wait for its dependency", waits).await?;
    world.bundle("shop").becomes_ready_at(&story.repo.head()).await?;
    moved.are_intact().await?;

    story.repo.remove("checkout/moved.yaml").await?;
    world.object("ConfigMap", "moved").disappears().await?;
    assert_eq!(world.config_maps().await?, ["stays"]);
    Ok(())
}

#[tokio::test]
async fn a_job_that_has_expired_does_not_run_again_when_its_folder_is_renamed() -> Result<()> {
    let world = World::start().await?;
    let jobs = world.api().record("Job", &world.name, "").await?;
    let files = files! {"shop/seed.yaml" => expiring(job("seed", "ok")), "shop/it.yaml" => map("shop", "")};
    let story = Story::on(world, files, each_folder()).await?;
    story.app.becomes_ready().await?;
    story.world.object("Job", "seed").disappears().await?;

    story.repo.commit([Change::rename("shop", "checkout")]).await?;
    settles(&story).await?;
    story.world.bundle("shop").disappears().await?;
    story.deploy(files! {"checkout/it.yaml" => map("shop", "later")}).await?;
    assert_eq!(runs(&jobs), 1);
    Ok(())
}

#[tokio::test]
async fn plimsoll_apply_moves_objects_between_folders_without_deleting_them() -> Result<()> {
    let world = World::start().await?;
    let label = format!("fleet.cattle.io/repo-name={}", world.name);
    let apply = async |from: &str, to: &str| {
        let files = files! {
            "a/first.yaml" => map("first", ""), format!("{from}/moved.yaml") => map("moved", ""),
            format!("{to}/last.yaml") => map("last", ""),
        };
        let args = ["apply", &world.name, "*", "--label", &label, "--target-namespace", &world.name];
        world.plane.plimsoll(args).in_dir(folder_with(files)?).stdout().await?;
        world.object("ConfigMap", "moved").has(RELEASE_NAME, world.named(from)).await?;
        world.bundle("a").becomes_ready().await?;
        world.bundle(to).becomes_ready().await
    };
    apply("a", "z").await?;
    let objects = Survivors::config_maps(&world, &["first", "moved", "last"]).await?;

    apply("z", "z").await?;
    objects.are_intact().await?;
    apply("m", "m").await?;
    world.bundle("z").disappears().await?;
    objects.are_intact().await
}
