//! The web page, on a large fleet in which a tenth of the deployments fail, each in words of its own.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testbed::{Page, World, eventually_within};

use crate::runs::{LONGEST_RUN, fanned_out};
use crate::{agents, table};

pub const SCREENS: [&str; 7] = ["failures", "a cause", "sources", "a source", "a deployment", "clusters", "a cluster"];
const REQUESTS: usize = 10;

#[derive(Debug)]
pub struct Run {
    /// In the order of [`SCREENS`].
    pub screens: Vec<Screen>,
    pub lag_seconds: f64,
}

#[derive(Debug)]
pub struct Screen {
    /// The slowest of the requests, the first included.
    pub seconds: f64,
    pub kilobytes: f64,
}

pub async fn screens(bundles: usize, clusters: usize) -> Result<Run> {
    let (world, ..) = fanned_out(bundles, clusters).await?;
    world.controller.terminate().await?;
    agents::report_all(&world, clusters, |index| index.is_multiple_of(10)).await?;
    world.controller.restart().await?;
    agents::are_counted(&world, bundles * clusters * 9 / 10).await?;
    let page = Page::start(&world.plane.kubeconfig_path(), &[]).await?;
    let all = format!("of {} deployments", bundles * clusters);
    let loaded = || async { Ok(Some(page.get("/").await?).filter(|reply| reply.text().contains(&all))) };
    let links = eventually_within(LONGEST_RUN, "the page to have read the cluster", loaded).await?.attributes("href");
    let cause = links.into_iter().find(|link| link.starts_with("/failures/")).context("no cause is listed")?;
    let (namespace, name) = (&world.workspace, &world.name);
    let paths: [String; SCREENS.len()] = [
        "/".into(),
        cause,
        "/sources".into(),
        format!("/sources/gitrepo/{namespace}/{name}"),
        format!("/clusters/{namespace}/c0/{name}-b0"),
        "/clusters".into(),
        format!("/clusters/{namespace}/c0"),
    ];
    let mut screens = Vec::new();
    for path in paths {
        screens.push(time(&page, &path).await?);
    }
    Ok(Run { screens, lag_seconds: lag(&world, &page).await? })
}

async fn time(page: &Page, path: &str) -> Result<Screen> {
    let mut screen = Screen { seconds: 0.0, kilobytes: 0.0 };
    for _ in 0..REQUESTS {
        let start = Instant::now();
        let reply = page.get(path).await?;
        screen.seconds = screen.seconds.max(start.elapsed().as_secs_f64());
        screen.kilobytes = screen.kilobytes.max(reply.body.len() as f64 / 1000.0);
        ensure!(reply.status == 200 && !reply.body.contains("is stale"), "{path}: {}", reply.text());
    }
    Ok(screen)
}

/// The median time from labelling a cluster until a search finds it.
async fn lag(world: &World, page: &Page) -> Result<f64> {
    let mut samples = Vec::new();
    for round in 0..REQUESTS {
        world
            .in_workspace("Cluster", "c0")
            .patch(json!({"metadata": {"labels": {"round": round.to_string()}}}))
            .await?;
        let start = Instant::now();
        page.shows(&format!("/clusters?q=round%3D{round}"), "All 1 ").await?;
        samples.push(start.elapsed().as_secs_f64());
    }
    Ok(table::median(&samples))
}
