//! The row that the Rancher UI shows, which is `display` and the conditions, but never `status.failures`.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Launch, Object, Server, World, condition, eventually, failures, greeting, items, text};

use super::asked;
use crate::story::{Story, fleet, map, widget};

/// Waits until the row begins with what `why` says first, and that is `reason`.
async fn row_about(world: &World, app: &Object, reason: &str) -> Result<String> {
    eventually(&format!("the row to begin with {reason}"), || async {
        let (first, display) =
            (asked(world, "why", app).await?["causes"][0].take(), app.status().await?["display"].take());
        let row = text(&display["message"]);
        let is_shown = display["error"] == true || display["transitioning"] == true;
        let agrees = first["reason"] == reason && row.starts_with(&format!("{reason}: {}", text(&first["message"])));
        Ok((is_shown && agrees).then(|| row.to_owned()))
    })
    .await
}

#[tokio::test]
async fn a_pause_leaves_a_standing_failure_where_it_was() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    let failure =
        story.breaks(files! {"it.yaml" => greeting("half"), "bad.yaml" => map("Bad", "")}, "ApplyRejected").await?;
    story.app.patch_spec(json!({"paused": true})).await?;
    let deployed = story.world.bundle_deployment("").await?;
    deployed.has("/spec/paused", true).await?;
    deployed.fails_with("ApplyRejected").await?;
    assert_eq!(story.app.fails_with("ApplyRejected").await?, failure);
    row_about(&story.world, &story.app, "ApplyRejected").await?;

    let fix = story.repo.remove("bad.yaml").await?;
    deployed.has("/metadata/labels/fleet.cattle.io~1commit", fix.as_str()).await?;
    assert_eq!(story.app.fails_with("ApplyRejected").await?, failure);
    story.app.patch_spec(json!({"paused": false})).await?;
    story.app.becomes_ready_at(&fix).await.map(drop)
}

#[tokio::test]
async fn a_cluster_that_is_down_or_silent_is_named_with_a_next_step_and_has_a_badge_that_says_so() -> Result<()> {
    let (world, link) = (fleet(&[]).await?, Server::mock().await?);
    link.go_down().await;
    let down = world.add_cluster("down", json!({}), &world.plane.kubeconfig_at(&link.url())).await?;
    let keyless = world.create("Cluster", "keyless", json!({"spec": {"kubeConfigSecret": "absent"}})).await?;
    let silent = world.create("Cluster", "silent", json!({})).await?;
    silent.patch_status(json!({"agent": {"lastSeen": jiff::Timestamp::UNIX_EPOCH}})).await?;
    let repo = world.repo_with(files! {"it.yaml" => greeting("hello")}).await?;

    for (cluster, reason, step) in [
        (down, "ClusterUnreachable", "; check"),
        (keyless, "SecretNotFound", "; create"),
        (silent, "AgentSilent", "; check"),
    ] {
        let spec = json!({"targets": [{"clusterName": cluster.name}]});
        let app = world.create_gitrepo_named(&cluster.name, &repo, spec).await?;
        cluster.fails_with(reason).await?;
        let row = row_about(&world, &app, reason).await?;
        assert!(
            row.contains(&format!("cluster {}/{}", cluster.namespace, cluster.name)) && row.contains(step),
            "{row}"
        );
        assert!(!row.contains("ServiceError"), "{row}");
        // The UI names a red badge after Processed, if that is False.
        assert_ne!(condition(&cluster.get().await?, "Processed").unwrap().status, "False");
    }
    Ok(())
}

#[tokio::test]
async fn a_row_gives_the_cause_while_it_is_retried() -> Result<()> {
    let world = World::with_own_controller(Launch::default().flag("--retry-budget", "10m")).await?;
    let (git, repo) = (Server::mock().await?, world.repo_with(files! {"it.yaml" => widget(&world, "one")}).await?);
    git.go_down().await;
    let refused = json!({"repo": format!("{}/shop.git", git.url())});
    let refused = world.create_gitrepo_named(&world.named("refused"), &repo, refused).await?;
    for (app, reason) in [(world.create_gitrepo(&repo, json!({})).await?, "KindNotFound"), (refused, "GitUnreachable")]
    {
        row_about(&world, &app, reason).await?;
        assert!(condition(&app.get().await?, "Stalled").is_none());
    }
    Ok(())
}

#[tokio::test]
async fn a_broken_folder_leads_the_row_and_counts_as_not_ready() -> Result<()> {
    let broken = || files! {"bad/fleet.yaml" => "helm: yes please", "bad/it.yaml" => map("bad", "")};
    let story =
        Story::start([broken(), files! {"good/it.yaml" => map("good", "")}].concat(), json!({"paths": ["*"]})).await?;
    let is_half_ready = |it: &Value| {
        let status = &it["status"];
        status["display"]["readyBundleDeployments"] == "1/2"
            && status["readyClusters"] == 0
            && status["desiredReadyClusters"] == 1
    };
    story.app.until("count the folder that never gave a Bundle", is_half_ready).await?;
    let row = row_about(&story.world, &story.app, "FleetYamlInvalid").await?;
    assert!(row.starts_with("FleetYamlInvalid: bad/fleet.yaml:1"), "{row}");

    let mended = story.deploy(files! {"bad/fleet.yaml" => "{}"}).await?;
    assert_eq!(mended["status"]["display"]["readyBundleDeployments"], "2/2");
    story.breaks(broken(), "FleetYamlInvalid").await?;
    story.app.until("count the Bundle that stays behind", is_half_ready).await.map(drop)
}

#[tokio::test]
async fn a_deployments_warning_reaches_its_gitrepo_why_and_status_until_it_is_mended() -> Result<()> {
    let skipped = files! {"it.yaml" => greeting("hello"), "odd.yaml" => "apiVersion: v1\nknid: ConfigMap\n"};
    let Story { world, app, repo } = &Story::deployed(skipped, json!({})).await?;
    let names_it = |warnings: &Value| items(warnings).iter().any(|it| text(it).contains("odd.yaml"));
    for object in [&world.bundle_deployment("").await?, &world.bundle(""), app] {
        object.until("warn", |it| names_it(&it["status"]["warnings"])).await?;
    }
    assert!(names_it(&asked(world, "why", app).await?["warnings"]));
    assert!(names_it(&asked(world, "status", app).await?["results"][0]["warnings"]));
    assert!(world.plane.plimsoll(["status", &format!("gitrepo/{}", app.name)]).stdout().await?.contains("odd.yaml"));

    repo.remove("odd.yaml").await?;
    app.until("warn no more", |it| it["status"]["warnings"].is_null() && failures(it).is_empty()).await.map(drop)
}
