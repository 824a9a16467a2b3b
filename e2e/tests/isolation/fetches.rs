//! Git servers that say nothing.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Change, Fault, Launch, Server, World, failures, greeting};

use super::{Neighbour, chart_server, from_server};
use crate::story::{Story, map};

/// More than there are workers.
const FOLLOWERS: usize = 70;

#[tokio::test]
async fn many_gitrepos_of_a_silent_server_hold_up_no_other_and_can_leave_it() -> Result<()> {
    let (world, silent) = (World::with_own_controller(Launch::default()).await?, Server::mock().await?);
    silent.intercept(|_| Some(Fault::Hang));
    let (neighbour, repo) = (Neighbour::of(&world).await?, world.repo_with([("it.yaml", greeting("moved"))]).await?);
    let mut followers = Vec::new();
    for index in 0..FOLLOWERS {
        let spec = json!({"repo": format!("{}/r{index}.git", silent.url())});
        followers.push(world.create_gitrepo_named(&world.named(&format!("r{index}")), &repo, spec).await?);
    }
    silent.has_waiting_clients(FOLLOWERS..).await?;
    neighbour.deploys("second").await?;

    followers[0].patch_spec(json!({"repo": repo.url()})).await?;
    followers[0].becomes_ready().await?;
    // Its controller goes with this test, and must have let go of them by then.
    for follower in &followers {
        follower.delete().await?;
    }
    for follower in &followers {
        follower.disappears().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_trickling_submodule_holds_up_no_sibling_and_a_push_that_removes_it_ends_its_download() -> Result<()> {
    let (story, server) = (
        Story::deployed(
            files! {"app/it.yaml" => map("it", "first"), "app/dropped.yaml" => map("dropped", "")},
            json!({"paths": ["*"]}),
        )
        .await?,
        Server::mock().await?,
    );
    let refs = format!("{} refs/heads/main\0side-band-64k\n", "1".repeat(40));
    let advertised = Answer::status(200)
        .header("content-type", "application/x-git-upload-pack-advertisement")
        .body(format!("{:04x}{refs}0000", refs.len() + 4));
    server.intercept(move |request| {
        Some(if request.method == "GET" { advertised.clone().into() } else { Fault::Trickle })
    });
    let listed = format!("[submodule \"lib\"]\npath = lib\nurl = {}/lib.git\n", server.url());
    story.repo.commit([Change::write(".gitmodules", listed), Change::submodule("lib", "1".repeat(40))]).await?;
    server.has_waiting_clients(1..).await?;

    let second = Change::write("app/it.yaml", map("it", "second").to_string());
    let charts = chart_server().await?;
    let remote = Change::write("web/fleet.yaml", from_server(&charts).to_string());
    story.repo.commit([second, remote, Change::remove("app/dropped.yaml")]).await?;
    story.world.object("ConfigMap", "greeting").appears().await?;
    story.world.object("ConfigMap", "it").has("/data/value", "second").await?;
    story.app.until("hold the deletion", |it| failures(it).iter().any(|it| it.reason == "DeletionHeld")).await?;
    assert_eq!(story.world.config_maps().await?, ["dropped", "greeting", "it"]);

    story.app.becomes_ready_at(&story.repo.remove("lib").await?).await?;
    story.world.object("ConfigMap", "dropped").disappears().await?;
    server.has_waiting_clients(..1).await
}
