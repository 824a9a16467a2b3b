//! `helm.atomic` is patient, undoes only what the failed revision did, and does not try again in vain.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use testbed::manifests::{claim, deployment, job, merged};
use testbed::{ControlPlane, Launch, Server, World, eventually, greeting, text};

use super::{Survivors, bind, settles};
use crate::story::{Story, as_hook, map, runs};

/// Requests that come this long after a failure belong to its recheck, which is due after a minute.
const QUIET: Duration = Duration::from_secs(30);

fn atomic(helm: Value) -> Value {
    json!({"helm": merged(helm, json!({"atomic": true}))})
}

/// The API server refuses a port above 65535.
fn service(port: u32) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"}, "spec": {"ports": [{"port": port}]}})
}

#[rstest]
#[case::before_the_objects("pre-install,pre-upgrade")]
#[case::after_the_objects("post-install,post-upgrade")]
#[tokio::test]
async fn a_new_release_name_with_a_failing_hook_leaves_what_the_old_release_had(#[case] events: &str) -> Result<()> {
    let files = files! {
        "fleet.yaml" => atomic(json!({"releaseName": "old"})), "data.yaml" => claim("data"), "it.yaml" => greeting("one"),
    };
    let story = Story::start(files, json!({})).await?;
    let world = &story.world;
    let data = world.object("PersistentVolumeClaim", "data");
    tokio::try_join!(bind(&data), story.app.becomes_ready())?;
    let objects = Survivors::of([data, world.object("ConfigMap", "greeting")]).await?;

    let renamed = files! {
        "fleet.yaml" => atomic(json!({"releaseName": "new"})), "it.yaml" => greeting("two"),
        "added.yaml" => map("added", ""), "hook.yaml" => as_hook(job("migrate", "exit-1"), events),
    };
    story.breaks(renamed, "JobFailed").await?;
    story.is_described_with("JobFailed", "rolled back").await?;
    world.object("ConfigMap", "added").disappears().await?;
    world.object("ConfigMap", "greeting").has("/data/value", "one").await?;

    story.repo.remove("hook.yaml").await?;
    settles(&story).await?;
    assert_eq!(world.greeting().await?, "two");
    assert_eq!(Vec::from_iter(world.helm_releases().await?.iter().map(|release| text(&release["name"]))), ["new"]);
    objects.are_intact().await
}

#[tokio::test]
async fn a_failed_first_install_gives_back_the_claim_that_it_adopted() -> Result<()> {
    let world = World::start().await?;
    let data = world.apply(claim("data")).await?;
    bind(&data).await?;
    let adopted = Survivors::of([data.clone()]).await?;
    let files = files! {
        "fleet.yaml" => atomic(json!({"takeOwnership": true})),
        "data.yaml" => merged(claim("data"), json!({"metadata": {"labels": {"from": "git"}}})),
        "added.yaml" => map("added", ""),
        "service.yaml" => service(99_999),
    };
    let story = Story::on(world, files, json!({})).await?;
    story.is_described_with("ApplyRejected", "rolled back").await?;
    story.world.object("ConfigMap", "added").disappears().await?;
    adopted.are_intact().await?;
    data.until("be as it was", |claim| claim["metadata"]["labels"]["from"].is_null()).await?;

    story.app.delete().await?;
    story.app.disappears().await?;
    adopted.are_intact().await
}

#[rstest]
#[case::a_secret_comes_late("missing-secret", "cannot start")]
#[case::one_pull_fails("pull-error", "cannot pull")]
#[tokio::test]
async fn a_pod_that_recovers_within_the_timeout_is_not_rolled_back(
    #[case] trouble: &str,
    #[case] shown: &str,
) -> Result<()> {
    let files = files! {"fleet.yaml" => atomic(json!({"timeoutSeconds": 300})), "it.yaml" => greeting("one")};
    let story = Story::deployed(files, json!({})).await?;
    let world = &story.world;
    let deployed = world.bundle_deployment("").await?;
    let history = deployed.record().await?;

    story.repo.push(files! {"it.yaml" => greeting("two"), "web.yaml" => deployment("web", "hold")}).await?;
    world.object("Deployment", "web").appears().await?;
    let web = Survivors::of([world.object("Deployment", "web")]).await?;
    world.release_pods("app=web", trouble).await?;
    deployed.until("notice the pod's trouble", |it| it["status"].to_string().contains(shown)).await?;

    world.release_pods_again("app=web", "ok").await?;
    settles(&story).await?;
    assert_eq!(world.greeting().await?, "two");
    assert!(history.versions().iter().all(|version| !version["status"].to_string().contains("rolled back")));
    web.are_intact().await
}

#[tokio::test]
async fn a_revision_that_is_always_refused_is_tried_once_even_across_a_restart() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api)).await?;
    let story = Story::on(world, files! {"fleet.yaml" => atomic(json!({})), "it.yaml" => greeting("one")}, json!({}));
    let story = story.await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let jobs = world.api().record("Job", &world.name, "").await?;

    let migration = as_hook(job("migrate", "ok"), "pre-upgrade");
    let refused = files! {"it.yaml" => greeting("two"), "hook.yaml" => migration, "service.yaml" => service(99_999)};
    story.repo.push(refused).await?;
    story.is_described_with("ApplyRejected", "rolled back").await?;
    let live = world.object("ConfigMap", "greeting");
    live.has("/data/value", "one").await?;
    let (earlier, greetings, verdicts) = (runs(&jobs), live.record().await?, story.app.record().await?);

    world.controller.restart().await?;
    is_rechecked(&api).await?;
    for verdict in verdicts.versions() {
        assert_eq!(testbed::condition(&verdict, "Stalled").unwrap().status, "True", "{verdict:#}");
    }

    story.deploy(files! {"it.yaml" => greeting("three"), "service.yaml" => service(80)}).await?;
    assert_eq!(runs(&jobs), earlier + 1);
    assert!(greetings.versions().iter().all(|version| version["data"]["value"] != "two"));
    Ok(())
}

/// Waits until the Service is offered to the API server again, as a dry run or for real.
async fn is_rechecked(api: &Server) -> Result<()> {
    let (start, early) = (Instant::now(), Cell::new(0));
    eventually("the refusal to be checked again", || async {
        let offers = api.requests().iter().filter(|it| it.method != "GET" && it.path.contains("/services")).count();
        if start.elapsed() < QUIET {
            early.set(offers);
        }
        Ok((offers > early.get()).then_some(()))
    })
    .await
}
