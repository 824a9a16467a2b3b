//! What one push costs: the time until its object has changed and until its GitRepo is Ready, and the writes.

use std::time::Instant;

use anyhow::Result;
use testbed::{Launch, Repo, World, eventually_within, is_ready};

use crate::runs::{LONGEST_RUN, as_installed, send_hook};
use crate::table::median;
use crate::workload::{self, CHANGES};
use crate::{agents, meter};

#[derive(Debug)]
pub struct Push {
    pub object_seconds: f64,
    pub ready_seconds: f64,
    pub writes: f64,
    /// The controller's, since it started.
    pub peak_mib: f64,
}

#[derive(Debug)]
pub struct WidePush {
    pub ready_seconds: f64,
    pub writes: f64,
}

/// The median of [`CHANGES`] pushes to one file. The memory is that after the third.
pub async fn to_one_file(world: &World, repo: &Repo, word: &str) -> Result<Push> {
    let object = workload::watch_first_object(world.api(), &world.name).await?;
    let mut pushes = Vec::new();
    for change in 0..CHANGES {
        let value = format!("{word}{change}");
        let (start, ready_seconds, writes) = until_ready(world, repo, &value).await?;
        let object_seconds = workload::seconds_until_value(&object, &value, start).await?;
        pushes.push(Push { object_seconds, ready_seconds, writes, peak_mib: meter::peak_mib(&world.controller)? });
    }
    let middle = |figure: fn(&Push) -> f64| median(&Vec::from_iter(pushes.iter().map(figure)));
    Ok(Push {
        object_seconds: middle(|push| push.object_seconds),
        ready_seconds: middle(|push| push.ready_seconds),
        writes: middle(|push| push.writes),
        peak_mib: pushes[2].peak_mib,
    })
}

/// One push to a fleet whose agents are played.
pub async fn to_many_clusters(world: &World, repo: &Repo, clusters: usize) -> Result<WidePush> {
    let deployments = agents::watch_first_bundle(world).await?;
    let (pushed, reported) =
        (until_ready(world, repo, "changed"), agents::follow_one_push(world, &deployments, clusters));
    let ((_, ready_seconds, writes), ()) = tokio::try_join!(pushed, reported)?;
    Ok(WidePush { ready_seconds, writes })
}

/// In place of the world's controller, which must have ended.
pub async fn start_with_changed_labels(world: &mut World) -> Result<()> {
    world.controller = as_installed(Launch::default()).flag("--commit-labels", "changed").start(&world.plane).await?;
    meter::stops_writing(world).await
}

/// When the webhook was sent, how long it took from then until Ready, and the writes until all was quiet again.
async fn until_ready(world: &World, repo: &Repo, value: &str) -> Result<(Instant, f64, f64)> {
    let statuses = world.in_workspace("GitRepo", &world.name).record().await?;
    let commit = repo.push([workload::manifest(0, 0, value)]).await?;
    let (writes, start) = (meter::writes(&world.plane), Instant::now());
    send_hook(world, repo).await?;
    let ready = || async { Ok(statuses.first_time(|it| is_ready(it) && it["status"]["commit"] == commit)) };
    let ready = eventually_within(LONGEST_RUN, "the push to be Ready", ready).await?;
    repo.gets_status(&commit, "success").await?;
    meter::stops_writing(world).await?;
    Ok((start, (ready - start).as_secs_f64(), meter::writes(&world.plane) - writes))
}
