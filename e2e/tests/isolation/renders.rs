//! Renders that never end.

use anyhow::Result;
use serde_json::json;
use testbed::{Change, Controller, Fault, Launch, Server, World, eventually, failures};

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
    assert!(renderers(&story.world.controller)? > 0 && failures(&story.app.get().await?).is_empty());

    let mended = Change::write("loop/templates/it.yaml", map("mended", "").to_string());
    let removed = stuck_kustomizations(&server).into_iter().map(|(path, _)| Change::remove(path));
    story.app.becomes_ready_at(&story.repo.commit(removed.chain([mended])).await?).await?;
    eventually("the renderers to end", || async { Ok((renderers(&story.world.controller)? == 0).then_some(())) }).await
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

/// How many programs the controller has running.
fn renderers(controller: &Controller) -> Result<usize> {
    let parent = format!("PPid:\t{}\n", controller.process_id()?);
    let statuses = std::fs::read_dir("/proc")?.flatten().map(|it| std::fs::read_to_string(it.path().join("status")));
    Ok(statuses.flatten().filter(|status| status.contains(&parent) && !status.contains("zombie")).count())
}
