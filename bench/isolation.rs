//! One healthy change, timed first alone and then beside trouble, in the same controller.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Fault, Launch, Repo, Server, World, eventually};

use crate::table::median;
use crate::workload::{self, CHANGES};
use crate::{meter, runs};

const RUNAWAY: &str = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}";
/// Between changes. A controller with runaway charts never settles, so both halves wait by the clock.
const PAUSE: Duration = Duration::from_millis(1500);

pub enum Trouble {
    /// So many charts of another GitRepo never finish rendering.
    Runaways(usize),
    /// The chart server of another folder of the same GitRepo does this.
    Sibling(Fault),
    /// So many GitRepos follow a server that never answers.
    SilentGit(usize),
}

#[derive(Clone, Copy)]
pub enum Change {
    Raw,
    Chart,
}

#[derive(Debug)]
pub struct Times {
    pub usual_seconds: f64,
    pub seconds: f64,
}

pub async fn change_beside(trouble: &Trouble, change: Change) -> Result<Times> {
    let bundle = match change {
        Change::Raw => workload::raw_bundle,
        Change::Chart => workload::chart,
    };
    let (world, server) = (runs::start(Launch::default()).await?, Server::mock().await?);
    let repo = workload::repo_of(1, bundle).await?;
    runs::install(&world, &repo, 1).await?;
    let usual_seconds = time_changes(&world, &repo, change, "usual").await?;

    cause(trouble, &world, &repo, &server).await?;
    let is_going_on = || anyhow::Ok(server.waiting_clients() > 0 || meter::renderers(&world.controller)? > 0);
    eventually("the trouble to begin", || async { is_going_on().map(|is_so| is_so.then_some(())) }).await?;
    let seconds = time_changes(&world, &repo, change, "troubled").await?;
    ensure!(is_going_on()?, "the trouble ended before the last change");
    // A kill would leave the runaway charts running.
    world.controller.terminate().await?;
    Ok(Times { usual_seconds, seconds })
}

async fn cause(trouble: &Trouble, world: &World, repo: &Repo, server: &Server) -> Result<()> {
    match trouble {
        Trouble::Runaways(count) => {
            let runaway = |index| {
                workload::chart(index).into_iter().chain([(format!("b{index}/templates/loop.yaml"), RUNAWAY.into())])
            };
            let runaways = world.repo_with((1..=*count).flat_map(runaway)).await?;
            world.create_gitrepo_named(&world.named("runaways"), &runaways, json!({"disablePolling": true})).await?;
        }
        Trouble::Sibling(fault) => {
            let fault = fault.clone();
            server.intercept(move |_| Some(fault.clone()));
            repo.push([("a/fleet.yaml", json!({"helm": {"repo": server.url(), "chart": "slow"}}).to_string())]).await?;
            runs::send_hook(world, repo).await?;
        }
        Trouble::SilentGit(count) => {
            server.intercept(|_| Some(Fault::Hang));
            for index in 0..*count {
                let spec = json!({"repo": format!("{}/r{index}.git", server.url()), "pollingInterval": "15s"});
                world.create_gitrepo_named(&world.named(&format!("r{index}")), repo, spec).await?;
            }
            server.has_waiting_clients(*count..).await?;
        }
    }
    Ok(())
}

async fn time_changes(world: &World, repo: &Repo, change: Change, word: &str) -> Result<f64> {
    let history = workload::watch_first_object(world.api(), &world.name).await?;
    let mut samples = Vec::new();
    for index in 0..CHANGES {
        let value = format!("{word}{index}");
        let file = match change {
            Change::Raw => workload::manifest(0, 0, &value),
            Change::Chart => ("b0/values.yaml".into(), format!("word: {value}\n")),
        };
        repo.push([file]).await?;
        tokio::time::sleep(PAUSE).await;
        samples.push(runs::time_change(world, repo, &history, &value).await?);
    }
    Ok(median(&samples))
}
