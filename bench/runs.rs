//! Plimsoll at work. Each function starts a fresh control plane and controller.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{History, Launch, Object, Repo, World, eventually_within, folder_with, is_ready, tool};

use crate::meter;
use crate::table::median;
use crate::workload::{self, CHANGES, OBJECTS_PER_BUNDLE, WRITERS, in_parallel};

pub const LONGEST_RUN: Duration = Duration::from_secs(1200);
const HOOK_TOKEN: &str = "bench-hook-token";
const IDLE_POLLS: usize = 10;
const MIB: f64 = 1024.0 * 1024.0;

#[derive(Debug)]
pub struct Install {
    pub seconds: f64,
    pub writes: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub largest_gitrepo_mib: f64,
}

#[derive(Debug)]
pub struct Bundles {
    pub install: Install,
    pub change_seconds: f64,
    pub restart_writes: f64,
}

#[derive(Debug)]
pub struct Charts {
    pub seconds: f64,
    pub restart_renders: f64,
}

#[derive(Debug)]
pub struct FanOut {
    pub seconds: f64,
    pub peak_mib: f64,
}

pub async fn one_change() -> Result<f64> {
    let (world, repo) = (start(Launch::default()).await?, workload::repo_of(1, workload::raw_bundle).await?);
    install(&world, &repo, 1).await?;
    time_changes(&world, &repo).await
}

pub async fn bundles(count: usize) -> Result<Bundles> {
    let (world, repo) = (start(Launch::default()).await?, workload::repo_of(count, workload::raw_bundle).await?);
    let install = install(&world, &repo, count).await?;
    let change_seconds = time_changes(&world, &repo).await?;
    let before = meter::writes(&world.plane);
    restart(&world).await?;
    Ok(Bundles { install, change_seconds, restart_writes: meter::writes(&world.plane) - before })
}

pub async fn many_bundles(count: usize) -> Result<Install> {
    let (world, repo) = (start(Launch::default()).await?, workload::repo_of(count, workload::raw_bundle).await?);
    install(&world, &repo, count).await
}

pub async fn charts(count: usize) -> Result<Charts> {
    let helm = CountingHelm::new().await?;
    let (world, repo) =
        (start(Launch::default().env("PATH", &helm.path)).await?, workload::repo_of(count, workload::chart).await?);
    let seconds = install(&world, &repo, count).await?.seconds;
    let before = helm.renders()?;
    ensure!(before >= count, "only {before} renders were counted for {count} charts");
    restart(&world).await?;
    Ok(Charts { seconds, restart_renders: (helm.renders()? - before) as f64 })
}

/// The clusters have no agents, so the work ends when the BundleDeployments exist.
pub async fn fan_out(bundles: usize, clusters: usize) -> Result<FanOut> {
    let (world, seconds) = fanned_out(bundles, clusters).await?;
    Ok(FanOut { seconds, peak_mib: meter::peak_mib(&world.controller)? })
}

/// The world at rest, and how long its BundleDeployments took.
pub async fn fanned_out(bundles: usize, clusters: usize) -> Result<(World, f64)> {
    let world = start(Launch::default()).await?.in_own_workspace().await?;
    let repo = workload::repo_of(bundles, workload::raw_bundle).await?;
    let add = async |index| world.create("Cluster", &format!("c{index}"), json!({"spec": {}})).await;
    let namespaces = world.api().count("Namespace", "").await?;
    in_parallel(clusters, WRITERS, add).await?;
    exist(&world, "Namespace", namespaces + clusters).await?;
    workload::namespaces_settle(world.api()).await?;
    meter::settles(&world.controller).await?;

    let start = Instant::now();
    create_gitrepo(&world, &repo).await?;
    exist(&world, "BundleDeployment", bundles * clusters).await?;
    let seconds = start.elapsed().as_secs_f64();
    meter::settles(&world.controller).await?;
    Ok((world, seconds))
}

/// The writes during [`IDLE_POLLS`] polls of each repository.
pub async fn idle(count: usize) -> Result<f64> {
    let world = start(Launch::default()).await?;
    let git = world.gitea.proxy().await?;
    for index in 0..count {
        let repo = world.repo_with(workload::raw_bundle(index)).await?;
        let spec = json!({"repo": repo.url_through(&git)});
        world.create_gitrepo_named(&repo.name, &repo, spec).await?.becomes_ready().await?;
    }
    world.in_workspace("ClusterGroup", "default").has("/status/summary/ready", count).await?;
    git.gets_more_requests(2 * count).await?;
    let before = meter::writes(&world.plane);
    git.gets_more_requests(IDLE_POLLS * count).await?;
    Ok(meter::writes(&world.plane) - before)
}

/// With the chart's own retry budget, since the testbed's short one is not what users run.
pub async fn start(launch: Launch) -> Result<World> {
    let world = World::on(workload::fresh_plane().await?, launch.flag("--retry-budget", "2m")).await?;
    world.create_secret("hook", "Opaque", json!({"gitlab": HOOK_TOKEN})).await?;
    workload::namespaces_settle(world.api()).await?;
    meter::settles(&world.controller).await?;
    Ok(world)
}

async fn restart(world: &World) -> Result<()> {
    world.controller.terminate().await?;
    world.controller.restart().await?;
    meter::settles(&world.controller).await
}

async fn create_gitrepo(world: &World, repo: &Repo) -> Result<Object> {
    world.create_gitrepo(repo, json!({"disablePolling": true, "webhookSecret": "hook"})).await
}

pub async fn install(world: &World, repo: &Repo, bundles: usize) -> Result<Install> {
    let history = world.in_workspace("GitRepo", &world.name).record().await?;
    let (writes, cpu_seconds) = (meter::writes(&world.plane), meter::cpu_seconds(&world.controller)?);
    let start = Instant::now();
    create_gitrepo(world, repo).await?;
    let ready =
        eventually_within(LONGEST_RUN, "the GitRepo to be Ready", || async { Ok(history.first_time(is_ready)) });
    let seconds = (ready.await? - start).as_secs_f64();

    let deployed = world.config_maps().await?.len();
    ensure!(deployed == bundles * OBJECTS_PER_BUNDLE, "Ready with {deployed} objects for {bundles} bundles");
    meter::settles(&world.controller).await?;
    let largest = history.versions().iter().map(|version| version.to_string().len()).max();
    Ok(Install {
        seconds,
        writes: meter::writes(&world.plane) - writes,
        cpu_seconds: meter::cpu_seconds(&world.controller)? - cpu_seconds,
        peak_mib: meter::peak_mib(&world.controller)?,
        largest_gitrepo_mib: largest.unwrap_or_default() as f64 / MIB,
    })
}

async fn time_changes(world: &World, repo: &Repo) -> Result<f64> {
    let history = workload::watch_first_object(world.api(), &world.name).await?;
    let mut samples = Vec::new();
    for change in 0..CHANGES {
        let value = format!("change{change}");
        let commit = repo.push([workload::manifest(0, 0, &value)]).await?;
        samples.push(time_change(world, repo, &history, &value).await?);
        world.in_workspace("GitRepo", &world.name).becomes_ready_at(&commit).await?;
        meter::settles(&world.controller).await?;
    }
    Ok(median(&samples))
}

/// From sending the webhook to seeing the object change.
pub async fn time_change(world: &World, repo: &Repo, history: &History, value: &str) -> Result<f64> {
    let start = Instant::now();
    send_hook(world, repo).await?;
    workload::seconds_until_value(history, value, start).await
}

/// GitLab's hook is used because it needs no signature.
pub async fn send_hook(world: &World, repo: &Repo) -> Result<()> {
    let headers = [("X-Gitlab-Event", "Push Hook"), ("X-Gitlab-Token", HOOK_TOKEN)];
    let (status, answer) = world.controller.post_webhook(&headers, push_hook(repo).to_string()).await?;
    ensure!(status == 200, "the webhook answered {status}: {answer}");
    Ok(())
}

fn push_hook(repo: &Repo) -> Value {
    let commit = repo.head();
    json!({"ref": "refs/heads/main", "after": commit, "checkout_sha": commit, "project": {"web_url": repo.url()}})
}

async fn exist(world: &World, kind: &str, count: usize) -> Result<()> {
    let enough = || async { Ok((world.api().count(kind, "").await? >= count).then_some(())) };
    eventually_within(LONGEST_RUN, &format!("{count} of {kind}"), enough).await
}

/// A script named `helm` that notes each call and then becomes the real one.
struct CountingHelm {
    /// A value for `PATH` that finds it first.
    path: String,
    calls: PathBuf,
}

impl CountingHelm {
    async fn new() -> Result<Self> {
        let found = tool("sh").args(["-c", r#"command -v helm && echo "$PATH""#]).stdout().await?;
        let (real, path) = found.trim().split_once('\n').context("helm is not on PATH")?;
        let folder = folder_with([("calls", "")])?;
        let (script, calls) = (folder.join("helm"), folder.join("calls"));
        std::fs::write(&script, format!("#!/bin/sh\necho \"$1\" >>'{}'\nexec '{real}' \"$@\"\n", calls.display()))?;
        std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
        Ok(Self { path: format!("{}:{path}", folder.display()), calls })
    }

    fn renders(&self) -> Result<usize> {
        Ok(std::fs::read_to_string(&self.calls)?.lines().filter(|subcommand| *subcommand != "version").count())
    }
}
