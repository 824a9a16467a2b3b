//! What an earlier release left on a cluster is taken over in place.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job};
use testbed::{World, greeting, items};

use crate::story::{Files, Story, annotated, as_hook, expiring, map, runs};

/// The objects, the release record and the Job results that commit 5eb49de wrote for `files`, in this namespace.
const SAMPLES: &str = include_str!("samples/format-1.json");
const NAMESPACE: &str = "format-1";

fn files() -> Files {
    let hook = as_hook(job("migrate", "ok"), "pre-install");
    files! {
        "greeting.yaml" => greeting("one"), "dropped.yaml" => map("dropped", ""),
        "web.yaml" => deployment("web", "ok"), "seed.yaml" => expiring(job("seed", "ok")),
        "migrate.yaml" => annotated(hook, "helm.sh/hook-delete-policy", "hook-succeeded"),
    }
}

#[tokio::test]
async fn a_release_of_format_1_gets_no_new_revision_no_second_run_and_no_write() -> Result<()> {
    let world = World::start().await?.named_as(NAMESPACE).await?;
    for sample in items(&serde_json::from_str::<Value>(SAMPLES)?) {
        world.api().create(sample).await?;
    }
    let jobs = world.api().record("Job", NAMESPACE, "").await?;
    let story = Story::on(world, files(), json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    world.bundle_deployment("").await?.has("/status/release", "format-1/format-1:1").await?;
    let writes = Vec::from_iter(world.writes().into_iter().filter(|write| write.namespace == NAMESPACE));
    assert!(writes.is_empty(), "{writes:?}");

    story.app.becomes_ready_at(&story.repo.remove("dropped.yaml").await?).await?;
    world.bundle_deployment("").await?.has("/status/release", "format-1/format-1:2").await?;
    assert_eq!((world.config_maps().await?, runs(&jobs)), (vec!["greeting".to_owned()], 0));
    Ok(())
}
