//! Plimsoll at work. Each function starts a fresh control plane and controller.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{Answer, CountingHelm, History, Launch, Object, Repo, World, eventually, eventually_within, is_ready};

use crate::pushes::{self, Push, WidePush};
use crate::workload::{self, OBJECTS_PER_BUNDLE, WRITERS, in_parallel};
use crate::{agents, meter};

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
    pub push: Push,
    pub restart_writes: f64,
    /// With `--commit-labels=changed`.
    pub lean_push: Push,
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

pub async fn one_change() -> Result<Push> {
    let (world, repo) = (start(Launch::default()).await?, workload::repo_of(1, workload::raw_bundle).await?);
    install(&world, &repo, 1).await?;
    pushes::to_one_file(&world, &repo, "change").await
}

pub async fn bundles(count: usize) -> Result<Bundles> {
    let (mut world, repo) = (start(Launch::default()).await?, workload::repo_of(count, workload::raw_bundle).await?);
    let install = install(&world, &repo, count).await?;
    let push = pushes::to_one_file(&world, &repo, "change").await?;
    let before = meter::writes(&world.plane);
    restart(&world).await?;
    let restart_writes = meter::writes(&world.plane) - before;
    world.controller.terminate().await?;
    pushes::start_with_changed_labels(&mut world).await?;
    Ok(Bundles { install, push, restart_writes, lean_push: pushes::to_one_file(&world, &repo, "lean").await? })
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

/// The runs of Helm for one chart. Two cores cannot run an API server for each cluster, so all share one that takes no
/// writes. Every deployer then has to render, since it finds no other's release.
pub async fn direct(count: usize) -> Result<f64> {
    let helm = CountingHelm::new().await?;
    let world = start_in_own_workspace(Launch::default().env("PATH", &helm.path)).await?;
    let read_only = world.plane.proxy().await?;
    read_only.intercept(|request| (request.method != "GET").then(|| Answer::api_status(403, "Forbidden").into()));
    for index in 0..count {
        world.add_cluster(&format!("c{index}"), json!({}), &world.plane.kubeconfig_at(&read_only.url())).await?;
    }
    create_gitrepo(&world, &workload::repo_of(1, workload::chart).await?).await?;
    let have_rendered = || async {
        let deployments = world.api().list("BundleDeployment", "", "").await?;
        let rendered = deployments.iter().filter(|it| it["status"]["intent"]["count"] == OBJECTS_PER_BUNDLE);
        Ok((rendered.count() == count).then_some(()))
    };
    eventually("every cluster to have its objects rendered", have_rendered).await?;
    Ok(helm.renders()? as f64)
}

/// The clusters have no agents, so the work ends when the BundleDeployments exist.
pub async fn fan_out(bundles: usize, clusters: usize) -> Result<FanOut> {
    let (world, _, seconds) = fanned_out(bundles, clusters).await?;
    Ok(FanOut { seconds, peak_mib: meter::peak_mib(&world.controller)? })
}

/// And then, with agents played and `--commit-labels=changed`, a push to one of the bundles.
pub async fn fan_out_and_push(bundles: usize, clusters: usize) -> Result<(FanOut, WidePush)> {
    let (mut world, repo, seconds) = fanned_out(bundles, clusters).await?;
    let fan_out = FanOut { seconds, peak_mib: meter::peak_mib(&world.controller)? };
    world.controller.terminate().await?;
    agents::report_all(&world, clusters, |_| false).await?;
    pushes::start_with_changed_labels(&mut world).await?;
    agents::are_counted(&world, bundles * clusters).await?;
    Ok((fan_out, pushes::to_many_clusters(&world, &repo, clusters).await?))
}

/// The world at rest, and how long its BundleDeployments took.
pub async fn fanned_out(bundles: usize, clusters: usize) -> Result<(World, Repo, f64)> {
    let world = start_in_own_workspace(Launch::default()).await?;
    let repo = workload::repo_of(bundles, workload::raw_bundle).await?;
    let add = async |index| world.create("Cluster", &format!("c{index}"), json!({"spec": {}})).await;
    let namespaces = world.api().count("Namespace", "").await?;
    in_parallel(clusters, WRITERS, add).await?;
    exist(&world, "Namespace", namespaces + clusters).await?;
    workload::namespaces_settle(world.api()).await?;
    meter::settles(&world.controller).await?;

    let start = jiff::Timestamp::now();
    create_gitrepo(&world, &repo).await?;
    // Counting them meanwhile would give the API server work that the floor does not.
    meter::settles(&world.controller).await?;
    exist(&world, "BundleDeployment", bundles * clusters).await?;
    let creations =
        world.plane.writes().into_iter().filter(|it| it.resource == "bundledeployments" && it.verb == "create");
    let end = creations.filter_map(|write| write.answered_at).max().context("the audit log has no BundleDeployment")?;
    let seconds = end.duration_since(start).as_secs_f64();
    meter::stops_writing(&world).await?;
    Ok((world, repo, seconds))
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
pub fn as_installed(launch: Launch) -> Launch {
    launch.flag("--retry-budget", "2m")
}

pub async fn start(launch: Launch) -> Result<World> {
    furnished(World::on(workload::fresh_plane().await?, as_installed(launch)).await?).await
}

async fn start_in_own_workspace(launch: Launch) -> Result<World> {
    furnished(World::on(workload::fresh_plane().await?, as_installed(launch)).await?.in_own_workspace().await?).await
}

/// With the webhook's Secret, and a Notifier that puts each verdict on its commit.
async fn furnished(world: World) -> Result<World> {
    world.create_secret("hook", "Opaque", json!({"gitlab": HOOK_TOKEN})).await?;
    let spec = json!({"type": "CommitStatus", "forge": "Gitea", "apiURL": format!("{}/api/v1", world.gitea.url())});
    world.create_notifier("gitea", spec, json!({"token": world.gitea.status_token().await?})).await?;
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
    meter::stops_writing(world).await?;
    let largest = history.versions().iter().map(|version| version.to_string().len()).max();
    Ok(Install {
        seconds,
        writes: meter::writes(&world.plane) - writes,
        cpu_seconds: meter::cpu_seconds(&world.controller)? - cpu_seconds,
        peak_mib: meter::peak_mib(&world.controller)?,
        largest_gitrepo_mib: largest.unwrap_or_default() as f64 / MIB,
    })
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
