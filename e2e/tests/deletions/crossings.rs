//! Deletions where two features meet.

use std::time::Duration;

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use testbed::manifests::{config_map, job};
use testbed::{Change, ControlPlane, Fault, Launch, Object, World, eventually, greeting};

use super::{Survivors, approve, each_folder, holds_nothing, is_held, listed, push, settles};
use crate::story::{CHART, Story, as_hook, fleet, map, runs};

/// Waits until one of `sources` reports a hold, and fails as soon as a survivor is lost.
async fn are_held(survivors: &Survivors, sources: &[&Object]) -> Result<()> {
    eventually("a deletion to be held", || async {
        survivors.are_intact().await?;
        let mut is_reported = false;
        for source in sources {
            is_reported |= source.find().await?.is_some_and(|it| !holds_nothing(&it));
        }
        Ok(is_reported.then_some(()))
    })
    .await
}

#[tokio::test]
async fn a_new_release_name_that_fails_late_under_atomic_leaves_the_objects_named_after_the_old() -> Result<()> {
    let named = |release: &str| json!({"helm": {"atomic": true, "releaseName": release}});
    let files = files! {
        "Chart.yaml" => CHART, "fleet.yaml" => named("old"),
        "templates/it.yaml" => config_map("{{ .Release.Name }}-data", "one"),
    };
    let story = Story::deployed(files, json!({})).await?;
    let world = &story.world;

    let check = as_hook(job("check", "exit-1"), "post-install,post-upgrade");
    story.breaks(files! {"fleet.yaml" => named("new"), "templates/hook.yaml" => check}, "JobFailed").await?;
    story.is_described_with("JobFailed", "rolled back").await?;
    world.object("ConfigMap", "new-data").disappears().await?;
    world.object("ConfigMap", "old-data").has("/data/value", "one").await.map(drop)
}

#[tokio::test]
async fn an_atomic_revision_whose_objects_refuse_each_other_is_tried_once() -> Result<()> {
    let files = files! {"fleet.yaml" => json!({"helm": {"atomic": true}}), "it.yaml" => greeting("one")};
    let story = Story::deployed(files, json!({})).await?;
    let world = &story.world;
    let jobs = world.api().record("Job", &world.name, "").await?;
    let port = fastrand::u16(30_000..32_768);
    let service = |name: &str| {
        let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
    };

    let clashing = files! {
        "it.yaml" => greeting("two"), "hook.yaml" => as_hook(job("migrate", "ok"), "pre-upgrade"),
        "front.yaml" => service("front"), "back.yaml" => service("back"),
    };
    story.repo.push(clashing).await?;
    story.is_described_with("ApplyRejected", "rolled back").await?;
    let gives_up = |it: &Value| it["status"]["warnings"].to_string().contains("not tried again by itself");
    world.bundle_deployment("").await?.until("give up", gives_up).await?;
    assert_eq!(runs(&jobs), 1);
    Ok(())
}

#[tokio::test]
async fn an_approval_during_a_pause_does_not_delete_what_only_moves_once_the_pause_ends() -> Result<()> {
    let world = fleet(&[("canary", json!({})), ("prod", json!({}))]).await?;
    let own = |name: &str| json!({"name": name, "clusterName": name, "namespace": world.named(name)});
    let files = files! {
        "shop/fleet.yaml" => json!({"targetCustomizations": [own("canary"), own("prod")]}),
        "shop/Chart.yaml" => CHART,
        "shop/templates/moved.yaml" => config_map("moved", ""),
        "shop/templates/dropped.yaml" => config_map("dropped", ""),
    };
    let story = Story::on(world, files, json!({"targetNamespace": null, "confirmDeletion": ["ConfigMap"]})).await?;
    let world = &story.world;
    let on = |cluster: &str, name: &str| world.plane.object("ConfigMap", &world.named(cluster), name);
    story.app.has("/status/summary/ready", 2).await?;
    let moved = Survivors::of([on("canary", "moved"), on("prod", "moved")]).await?;
    let (prod, old) = (world.in_workspace("Cluster", "prod"), world.bundle_deployment_on("prod", "shop").await?);
    prod.patch_spec(json!({"paused": true})).await?;
    old.has("/spec/paused", true).await?;

    // Making a key takes a moment, as rendering a large chart does.
    let slow = files! {"checkout/templates/key.yaml" => r#"{{- $_ := genPrivateKey "rsa" -}}"#};
    push(&story, [Change::remove("shop/templates/dropped.yaml"), Change::rename("shop", "checkout")], slow).await?;
    is_held(&world.bundle_deployment_on("canary", "shop").await?, &["confirmDeletion"]).await?;
    is_held(&old, &["paused"]).await?;
    is_held(&story.app, &["confirmDeletion"]).await?;
    approve(world, "gitrepo").await?;
    on("canary", "dropped").disappears().await?;

    prod.patch_spec(json!({"paused": false})).await?;
    world.bundle_deployment_on("prod", "checkout").await?.becomes_ready().await?;
    moved.are_intact().await
}

#[tokio::test]
async fn a_mistyped_selector_of_a_cluster_group_keeps_the_deployment() -> Result<()> {
    let world = fleet(&[("prod", json!({"stage": "prod"}))]).await?;
    let selecting = |stage: &str| json!({"selector": {"matchLabels": {"stage": stage}}});
    let group = world.create("ClusterGroup", "live", json!({"spec": selecting("prod")})).await?;
    let spec = json!({"targets": [{"clusterGroup": "live"}]});
    let story = Story::on(world, files! {"it.yaml" => map("data", "")}, spec).await?;
    story.app.has("/status/summary/ready", 1).await?;
    let data = Survivors::config_maps(&story.world, &["data"]).await?;

    group.patch_spec(selecting("prdo")).await?;
    are_held(&data, &[&story.app]).await?;

    group.patch_spec(selecting("prod")).await?;
    settles(&story).await?;
    data.are_intact().await
}

#[tokio::test]
async fn a_folder_that_is_renamed_with_a_mistyped_target_keeps_its_objects() -> Result<()> {
    let to = |group: &str| json!({"overrideTargets": [{"clusterGroup": group}]});
    let files = files! {"shop/fleet.yaml" => to("default"), "shop/it.yaml" => map("data", "")};
    let story = Story::deployed(files, each_folder()).await?;
    let data = Survivors::config_maps(&story.world, &["data"]).await?;

    push(&story, [Change::rename("shop", "checkout")], files! {"checkout/fleet.yaml" => to("defualt")}).await?;
    are_held(&data, &[&story.app]).await?;

    story.repo.push(files! {"checkout/fleet.yaml" => to("default")}).await?;
    settles(&story).await?;
    data.are_intact().await
}

#[tokio::test]
async fn a_restart_before_the_gitrepo_has_reported_a_broken_rename_deletes_nothing() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api)).await?;
    let git = world.gitea.proxy().await?;
    let repo = world.repo_with(files! {"shop/it.yaml" => map("data", "")}).await?;
    let app = world.create_gitrepo(&repo, json!({"repo": repo.url_through(&git), "paths": ["*"]})).await?;
    app.becomes_ready().await?;
    app.has("/status/gitJobStatus", "Current").await?;
    let data = Survivors::config_maps(&world, &["data"]).await?;

    api.intercept(|it| (it.path.contains("/gitrepos/") && it.path.ends_with("/status")).then_some(Fault::Drop));
    let changes = [Change::rename("shop", "checkout"), Change::write("checkout/fleet.yaml", "helm: [")];
    let commit = repo.commit(changes).await?;
    is_held(&world.bundle("shop"), &[&listed(&world, "data")]).await?;
    world.controller.kill();

    api.heal();
    git.intercept(|_| Some(Fault::Delay(Duration::from_secs(5))));
    world.controller.restart().await?;
    app.has("/status/commit", commit).await?;
    are_held(&data, &[&app]).await
}

#[rstest]
#[case::bundle(false)]
#[case::bundle_deployment(true)]
#[tokio::test]
async fn mending_a_typo_ends_its_hold_although_a_person_has_deleted_the_held(#[case] is_target: bool) -> Result<()> {
    let files = files! {"apps/web/it.yaml" => map("web", ""), "infra/db/it.yaml" => map("db", "")};
    let right = json!({"paths": ["apps/*", "infra/*"], "targets": [{"clusterGroup": "default"}]});
    let story = Story::deployed(files, right.clone()).await?;
    let world = &story.world;
    let (typo, held) = match is_target {
        true => (json!({"targets": [{"clusterGroup": "defualt"}]}), world.bundle_deployment("infra-db").await?),
        false => (json!({"paths": ["apps/*", "infra/x*"]}), world.bundle("infra-db")),
    };
    story.app.patch_spec(typo).await?;
    is_held(&story.app, &[&listed(world, "db")]).await?;
    held.delete().await?;

    story.app.patch_spec(right).await?;
    settles(&story).await?;
    world.object("ConfigMap", "db").appears().await.map(drop)
}

#[tokio::test]
async fn a_second_source_that_takes_over_the_release_does_not_get_round_a_confirmation() -> Result<()> {
    let options = json!({"helm": {"releaseName": "shop"}});
    let files = files! {"fleet.yaml" => options, "data.yaml" => map("data", ""), "web.yaml" => map("web", "")};
    let story = Story::deployed(files, json!({"confirmDeletion": ["ConfigMap"]})).await?;
    let world = &story.world;
    let data = Survivors::config_maps(world, &["data"]).await?;
    let second = world.repo_with(files! {"fleet.yaml" => options, "web.yaml" => map("web", "")}).await?;
    let heir = world.create_gitrepo_named(&world.named("heir"), &second, json!({})).await?;
    heir.fails_with("OwnershipConflict").await?;

    story.app.delete().await?;
    are_held(&data, &[&story.app, &heir]).await
}

#[tokio::test]
async fn an_object_that_a_label_moves_to_a_bundle_whose_values_then_fail_is_kept() -> Result<()> {
    let chart = |folder: &str, values: Value| {
        let data = format!("{{{{ if eq .Values.owner `{folder}` }}}}\n{}{{{{ end }}}}\n", config_map("data", ""));
        files! {
            format!("{folder}/Chart.yaml") => CHART,
            format!("{folder}/fleet.yaml") => json!({"helm": {"values": values}}),
            format!("{folder}/templates/own.yaml") => config_map(folder, ""),
            format!("{folder}/templates/data.yaml") => data,
        }
    };
    let (owner, zone) = ("${ .ClusterLabels.owner }", "${ .ClusterLabels.zone }");
    let files = [chart("shop", json!({"owner": owner})), chart("checkout", json!({"owner": owner, "zone": zone}))];
    let world = fleet(&[("prod", json!({"owner": "shop", "zone": "north"}))]).await?;
    let story = Story::on(world, files.concat(), each_folder()).await?;
    story.app.has("/status/summary/ready", 2).await?;
    let data = Survivors::config_maps(&story.world, &["data"]).await?;
    let prod = story.world.in_workspace("Cluster", "prod");

    prod.patch(json!({"metadata": {"labels": {"owner": "checkout", "zone": null}}})).await?;
    story.app.fails_with("TemplateFailed").await?;
    are_held(&data, &[&story.app]).await?;

    prod.patch(json!({"metadata": {"labels": {"zone": "south"}}})).await?;
    settles(&story).await?;
    data.are_intact().await
}

#[tokio::test]
async fn an_object_on_its_way_to_a_broken_neighbour_outlives_a_rename_of_its_old_folder() -> Result<()> {
    let files = files! {
        "apps/shop/fleet.yaml" => json!({"helm": {"releaseName": "shop"}}),
        "apps/shop/moved.yaml" => map("moved", ""), "apps/shop/stays.yaml" => map("stays", ""),
        "billing/it.yaml" => map("billing", ""),
    };
    let story = Story::deployed(files, json!({"paths": ["apps/*"]})).await?;
    let world = &story.world;
    let neighbour =
        world.create_gitrepo_named(&world.named("next"), &story.repo, json!({"paths": ["billing"]})).await?;
    neighbour.becomes_ready().await?;
    let moved = Survivors::config_maps(world, &["moved"]).await?;
    let broken = files! {"billing/fleet.yaml" => "helm: ["};
    push(&story, [Change::rename("apps/shop/moved.yaml", "billing/moved.yaml")], broken).await?;
    is_held(&story.app, &[&listed(world, "moved"), "billing"]).await?;

    push(&story, [Change::rename("apps/shop", "apps/store")], files! {}).await?;
    world.bundle("apps-shop").disappears().await?;
    are_held(&moved, &[&world.bundle("apps-store")]).await?;

    let commit = story.repo.remove("billing/fleet.yaml").await?;
    neighbour.becomes_ready_at(&commit).await?;
    moved.are_intact().await
}

#[rstest]
#[case::same_shard(false)]
#[case::other_shard(true)]
#[tokio::test]
async fn a_neighbours_folder_that_has_long_been_broken_holds_nothing(#[case] is_sharded: bool) -> Result<()> {
    let files = files! {
        "shop/dropped.yaml" => map("dropped", ""), "shop/stays.yaml" => map("stays", "one"),
        "billing/fleet.yaml" => "helm: [", "billing/it.yaml" => map("billing", ""),
    };
    let story = Story::deployed(files, json!({"paths": ["shop"]})).await?;
    let other = if is_sharded { World::with_own_controller(Launch::default()).await? } else { World::start().await? };
    let neighbour = other.create_gitrepo(&story.repo, json!({"paths": ["billing"]})).await?;
    neighbour.fails_with("FleetYamlInvalid").await?;
    // Fetches are told apart by the second.
    let second = jiff::Timestamp::now().as_second();
    eventually("the next second", || async { Ok((jiff::Timestamp::now().as_second() > second).then_some(())) }).await?;
    story.deploy(files! {"shop/stays.yaml" => map("stays", "two")}).await?;
    neighbour.has("/status/commit", story.repo.head()).await?;

    story.repo.remove("shop/dropped.yaml").await?;
    story.world.object("ConfigMap", "dropped").disappears().await?;
    settles(&story).await
}
