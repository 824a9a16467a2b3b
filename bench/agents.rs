//! Writes the statuses that Fleet's agents would, for more clusters than one machine can run.

use std::cell::RefCell;
use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{History, World, eventually_within, text};

use crate::meter;
use crate::runs::LONGEST_RUN;
use crate::workload::{OBJECTS_PER_BUNDLE, WRITERS, in_parallel, object_name};

/// Reports on every deployment, each in words of its own if it `fails`. The controller must be at rest meanwhile.
pub async fn report_all(world: &World, clusters: usize, fails: fn(usize) -> bool) -> Result<()> {
    let seen = json!({"agent": {"lastSeen": jiff::Timestamp::now()}});
    let check_in = async |index| world.in_workspace("Cluster", &format!("c{index}")).patch_status(seen.clone()).await;
    in_parallel(clusters, WRITERS, check_in).await?;
    let deployments = world.api().list("BundleDeployment", "", "").await?;
    let report = async |index: usize| {
        let status = if fails(index) { refusal(index) } else { success(&deployments[index]) };
        report(world, &deployments[index], status).await
    };
    in_parallel(deployments.len(), WRITERS, report).await.map(drop)
}

pub async fn are_counted(world: &World, ready: usize) -> Result<()> {
    let app = world.in_workspace("GitRepo", &world.name);
    let summed_up = || async { Ok((app.status().await?["summary"]["ready"] == ready).then_some(())) };
    eventually_within(LONGEST_RUN, "the GitRepo to count them", summed_up).await?;
    meter::stops_writing(world).await
}

/// The API server takes seconds to list them, which must not fall into the timed push.
pub async fn watch_first_bundle(world: &World) -> Result<History> {
    let selector = format!("labelSelector=fleet.cattle.io/bundle-name%3D{}-b0", world.name);
    world.api().record("BundleDeployment", "", &selector).await
}

/// Reports success for each watched deployment, as soon as it has a new ID.
pub async fn follow_one_push(world: &World, history: &History, clusters: usize) -> Result<()> {
    let reported = RefCell::new(HashSet::new());
    let report_news = || async {
        let is_news = |it: &Value| {
            it["spec"]["deploymentID"] != it["status"]["appliedDeploymentID"]
                && reported.borrow_mut().insert(it["metadata"]["uid"].clone())
        };
        let news = history.versions_where(is_news);
        in_parallel(news.len(), WRITERS, |index| report(world, &news[index], success(&news[index]))).await?;
        Ok((reported.borrow().len() == clusters).then_some(()))
    };
    eventually_within(LONGEST_RUN, "every cluster to get the push", report_news).await
}

async fn report(world: &World, deployment: &Value, status: Value) -> Result<()> {
    let metadata = &deployment["metadata"];
    let object = world.plane.object("BundleDeployment", text(&metadata["namespace"]), text(&metadata["name"]));
    object.patch_status(status).await.map(drop)
}

fn refusal(index: usize) -> Value {
    let message = format!("admission webhook \"policy.test\" denied request {index}: images must be signed");
    json!({"conditions": [{"type": "Deployed", "status": "False", "message": message}]})
}

fn success(deployment: &Value) -> Value {
    let object =
        |at| json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": object_name(0, at)});
    json!({
        "appliedDeploymentID": deployment["spec"]["deploymentID"], "ready": true, "nonModified": true,
        "conditions": [{"type": "Deployed", "status": "True"}],
        "resources": Vec::from_iter((0..OBJECTS_PER_BUNDLE).map(object)),
    })
}
