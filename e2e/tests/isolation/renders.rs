//! Renders that never end.

use anyhow::Result;
use serde_json::json;
use testbed::{Change, Controller, Fault, Launch, Server, World, condition, eventually, failures};

use super::{Neighbour, chart_in};
use crate::story::{Files, Story, map};

const RUNAWAY: &str = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}";

/// More than there are workers. They wait for a server, so that they leave the cores to the other tests.
fn stuck_kustomizations(server: &Server) -> Files {
    let folder = |index| {
        files! {
            format!("stuck/k{index}/fleet.yaml") => "{}",
            format!("stuck/k{index}/kustomization.yaml") => json!({"resources": [format!("{}/it.yaml", server.url())]}),
        }
    };
    (0..20).flat_map(folder).collect()
}

#[tokio::test]
async fn renders_that_never_end_hold_up_no_other_and_a_newer_commit_ends_them() -> Result<()> {
    let (world, server) = (World::with_own_controller(Launch::default()).await?, Server::mock().await?);
    server.intercept(|_| Some(Fault::Hang));
    let neighbour = Neighbour::of(&world).await?;
    let story =
        Story::on(world, [stuck_kustomizations(&server), chart_in("loop", RUNAWAY)].concat(), json!({})).await?;
    server.has_waiting_clients(1..).await?;

    neighbour.deploys("second").await?;
    story.repo.push(files! {"sibling/fleet.yaml" => "{}", "sibling/it.yaml" => map("sibling", "")}).await?;
    story.world.bundle("sibling").becomes_ready().await?;
    // Not one has come to its time limit.
    assert!(!renderers(&story.world.controller)?.is_empty() && failures(&story.app.get().await?).is_empty());

    let mended = Change::write("loop/templates/it.yaml", map("mended", "").to_string());
    let removed = stuck_kustomizations(&server).into_iter().map(|(path, _)| Change::remove(path));
    story.app.becomes_ready_at(&story.repo.commit(removed.chain([mended])).await?).await?;
    eventually("the renderers to end", || async { Ok(renderers(&story.world.controller)?.is_empty().then_some(())) })
        .await
}

#[tokio::test]
async fn a_controller_that_is_stopped_leaves_no_renderer_running() -> Result<()> {
    let (world, server) = (World::with_own_controller(Launch::default()).await?, Server::mock().await?);
    server.intercept(|_| Some(Fault::Hang));
    let story = Story::on(world, stuck_kustomizations(&server).into_iter().take(2).collect(), json!({})).await?;
    server.has_waiting_clients(1..).await?;
    story.world.controller.terminate().await?;
    server.has_waiting_clients(..1).await
}

#[tokio::test]
async fn a_pause_that_comes_during_a_render_stops_its_apply() -> Result<()> {
    let server = Server::mock().await?;
    server.put("/it.yaml", map("remote", "").to_string());
    let story = Story::deployed(files! {"it.yaml" => map("it", "first")}, json!({})).await?;
    server.intercept(|_| Some(Fault::Hang));
    let kustomization = json!({"resources": ["it.yaml", format!("{}/it.yaml", server.url())]});
    story.repo.push(files! {"it.yaml" => map("it", "second"), "kustomization.yaml" => kustomization}).await?;
    server.has_waiting_clients(1..).await?;

    story.app.patch_spec(json!({"paused": true})).await?;
    let deployed = story.world.bundle_deployment("").await?;
    deployed.has("/spec/paused", true).await?;
    story.app.has("/status/display/state", "OutOfSync").await?;
    server.heal();
    deployed.until("be paused", |it| condition(it, "Ready").is_some_and(|it| it.reason == "Paused")).await?;
    assert_eq!(story.world.config_maps().await?, ["it"]);

    story.app.patch_spec(json!({"paused": false})).await?;
    story.world.object("ConfigMap", "it").has("/data/value", "second").await.map(drop)
}

#[tokio::test]
async fn two_renders_that_never_end_hold_up_no_large_chart_of_another_gitrepo() -> Result<()> {
    let (world, server) = (World::with_own_controller(Launch::default()).await?, Server::mock().await?);
    server.intercept(|_| Some(Fault::Hang));
    let story = Story::on(world, stuck_kustomizations(&server).into_iter().take(4).collect(), json!({})).await?;
    server.has_waiting_clients(2..).await?;
    let has_low_priority = |stat: &String| stat.split(' ').nth(18) == Some("10");
    let both_are_long = || {
        Ok((renderers(&story.world.controller)?.iter().filter(|it| has_low_priority(it)).count() == 2).then_some(()))
    };
    eventually("both to count as slow", || async { both_are_long() }).await?;

    let template = format!("{{{{ $_ := repeat {} `a` }}}}{}", 150 << 20, map("large", ""));
    let repo = story.world.repo_with(chart_in("large", &template)).await?;
    story.world.create_gitrepo_named(&story.world.named("well"), &repo, json!({})).await?.becomes_ready().await?;
    assert_eq!(failures(&story.app.get().await?), []);
    story.world.controller.terminate().await.map(drop)
}

/// The line in `/proc` of each program that the controller has running.
fn renderers(controller: &Controller) -> Result<Vec<String>> {
    let parent = controller.process_id()?.to_string();
    let lines = std::fs::read_dir("/proc")?.flatten().map(|it| std::fs::read_to_string(it.path().join("stat")));
    let is_running =
        |line: &String| matches!(Vec::from_iter(line.split(' '))[2..], [state, of, ..] if state != "Z" && of == parent);
    Ok(lines.flatten().filter(is_running).collect())
}
