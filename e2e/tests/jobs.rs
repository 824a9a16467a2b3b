//! A Job's result is the true one, even if the Job is gone before anyone looks.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{job, merged};
use testbed::{Launch, World, eventually, failures, is_ready, text};

use crate::story::{Files, Story, annotated, as_hook, expiring, in_wave, map, runs};

const ROUNDS: usize = 20;

async fn no_job_is_left(world: &World) -> Result<()> {
    eventually("the Jobs to expire", || async { Ok((world.api().count("Job", &world.name).await? == 0).then_some(())) })
        .await
}

#[tokio::test]
async fn a_job_that_expires_at_once_gives_its_true_result_every_time() -> Result<()> {
    let world = World::start().await?;
    let jobs = world.api().record("Job", &world.name, "").await?;
    let deployments = world
        .api()
        .record("BundleDeployment", "", &format!("labelSelector=fleet.cattle.io/repo-name%3D{}", world.name))
        .await?;
    let names = |outcome: &'static str| (0..ROUNDS).map(move |round| format!("{outcome}-{round:02}"));
    let folder = |name: String| -> Files {
        let image = if name.starts_with("good") { "ok" } else { "exit-1" };
        files! {
            format!("{name}/job.yaml") => expiring(job(&name, image)),
            format!("{name}/next.yaml") => in_wave(map(&name, ""), 1),
        }
    };
    let story =
        Story::on(world, names("good").chain(names("bad")).flat_map(folder).collect(), json!({"paths": ["*"]})).await?;
    for name in names("good") {
        story.world.bundle(&name).becomes_ready().await?;
    }
    for name in names("bad") {
        story.world.bundle(&name).fails_with("JobFailed").await?;
    }
    no_job_is_left(&story.world).await?;
    story.app.has("/status/summary/ready", ROUNDS).await?;

    assert_eq!(story.world.config_maps().await?, names("good").collect::<Vec<_>>());
    assert_eq!(runs(&jobs), 2 * ROUNDS);
    assert!(jobs.versions().iter().all(|job| job["spec"]["ttlSecondsAfterFinished"] == 0));
    for version in deployments.versions() {
        let is_good = text(&version["metadata"]["name"]).contains("-good-");
        let is_wrong = if is_good { !failures(&version).is_empty() } else { is_ready(&version) };
        assert!(!is_wrong && version["status"]["modifiedStatus"].is_null(), "{version:#}");
    }
    Ok(())
}

#[tokio::test]
async fn a_job_that_ends_while_the_controller_is_down_is_neither_lost_nor_run_again() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let jobs = world.api().record("Job", &world.name, "").await?;
    let held = |name| expiring(job(name, "hold"));
    let files = files! {
        "plain/job.yaml" => held("plain"),
        "hook/job.yaml" => as_hook(held("hook"), "pre-install"),
        "hook/it.yaml" => map("hook", ""),
        "failing/job.yaml" => as_hook(held("failing"), "pre-install"),
        "failing/it.yaml" => map("failing", ""),
        "tolerated/job.yaml" => annotated(held("tolerated"), "plimsoll.dev/fail-ok", true),
    };
    let story = Story::on(world, files, json!({"paths": ["*"]})).await?;
    let world = &story.world;
    let endings = [("plain", "ok"), ("hook", "ok"), ("failing", "exit-2"), ("tolerated", "exit-2")];
    for (name, _) in endings {
        world.object("Job", name).appears().await?;
    }
    world.controller.kill();
    for (name, image) in endings {
        world.release_pods(&format!("app={name}"), image).await?;
        world.object("Job", name).until("expire", |job| job["metadata"]["deletionTimestamp"].is_string()).await?;
    }
    for _ in 0..2 {
        world.controller.restart().await?;
        no_job_is_left(world).await?;
        for name in ["plain", "hook"] {
            assert_eq!(failures(&world.bundle(name).becomes_ready().await?), []);
        }
        world.bundle("failing").fails_with("JobFailed").await?;
        assert!(failures(&world.bundle("tolerated").becomes_ready().await?)[0].tolerated);
    }
    let commit = story.repo.push(files! {"plain/other.yaml" => map("other", "")}).await?;
    world.bundle("plain").becomes_ready_at(&commit).await?;
    assert_eq!((runs(&jobs), world.config_maps().await?), (4, vec!["hook".into(), "other".into()]));
    Ok(())
}

#[tokio::test]
async fn an_expired_job_runs_again_only_when_changed_or_forced_and_never_wedges_a_deletion() -> Result<()> {
    let world = World::start().await?;
    let jobs = world.api().record("Job", &world.name, "").await?;
    let story = Story::on(world, files! {"job.yaml" => expiring(job("once", "ok"))}, json!({})).await?;
    story.app.becomes_ready().await?;
    story.deploy(files! {"job.yaml" => expiring(job("once", "ok:2"))}).await?;
    assert_eq!(runs(&jobs), 2);
    story.app.patch_spec(json!({"forceSyncGeneration": 1})).await?;
    story.app.becomes_ready().await?;
    assert_eq!(runs(&jobs), 3);

    story.repo.push(files! {"job.yaml" => expiring(job("once", "hold"))}).await?;
    let running = story.world.object("Job", "once");
    running.has("/spec/template/spec/containers/0/image", "hold").await?;
    story.app.patch_spec(json!({"paused": true})).await?;
    running.until("be let go", |job: &Value| job["metadata"]["finalizers"].is_null()).await?;
    story.app.delete().await?;
    running.disappears().await
}

#[tokio::test]
async fn a_changed_job_is_immutable_unless_forced_and_a_suspended_one_is_ready() -> Result<()> {
    let suspended = merged(job("later", "hold"), json!({"spec": {"suspend": true}}));
    let story = Story::deployed(files! {"job.yaml" => job("seed", "ok"), "later.yaml" => suspended}, json!({})).await?;
    let first = story.world.object("Job", "seed").uid().await?;

    let failure = story.breaks(files! {"job.yaml" => job("seed", "ok:2")}, "ImmutableField").await?;
    assert!(failure.message.contains("/seed: spec.template") && failure.message.len() < 250, "{failure:?}");
    story.deploy(files! {"fleet.yaml" => "helm: {force: true}"}).await?;
    assert_ne!(story.world.object("Job", "seed").uid().await?, first);
    Ok(())
}
