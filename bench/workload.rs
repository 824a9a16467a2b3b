//! What is deployed, by Plimsoll and by the floor alike.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use testbed::manifests::config_map;
use testbed::{Api, ControlPlane, Gitea, History, Repo, unique};

pub const OBJECTS_PER_BUNDLE: usize = 5;
pub const WRITERS: usize = 16;
/// A run's time for one change is the median of this many.
pub const CHANGES: usize = 7;

pub type Files = Vec<(String, String)>;

pub fn object_name(bundle: usize, object: usize) -> String {
    format!("b{bundle}-o{object}")
}

/// The path and content of one object's manifest.
pub fn manifest(bundle: usize, object: usize, value: &str) -> (String, String) {
    (format!("b{bundle}/o{object}.yaml"), config_map(&object_name(bundle, object), value))
}

pub fn raw_bundle(bundle: usize) -> Files {
    let manifests = (0..OBJECTS_PER_BUNDLE).map(|object| manifest(bundle, object, "first"));
    manifests.chain([(format!("b{bundle}/fleet.yaml"), "{}\n".to_owned())]).collect()
}

pub fn chart(bundle: usize) -> Files {
    let template = |object| (format!("templates/o{object}.yaml"), manifest(bundle, object, "{{ .Values.word }}").1);
    let others = [
        ("Chart.yaml", format!("apiVersion: v2\nname: b{bundle}\nversion: 1.0.0\n")),
        ("values.yaml", "word: first\n".to_owned()),
        ("fleet.yaml", "{}\n".to_owned()),
    ];
    let files = (0..OBJECTS_PER_BUNDLE).map(template).chain(others.map(|(path, content)| (path.to_owned(), content)));
    files.map(|(path, content)| (format!("b{bundle}/{path}"), content)).collect()
}

pub async fn repo_of(count: usize, bundle: fn(usize) -> Files) -> Result<Repo> {
    let repo = Gitea::shared().await?.create_repo(&unique("bench")).await?;
    repo.push((0..count).flat_map(bundle)).await?;
    Ok(repo)
}

/// A new control plane whose own controllers have finished starting.
pub async fn fresh_plane() -> Result<ControlPlane> {
    let plane = ControlPlane::management().await?;
    plane.object("ServiceAccount", "default", "default").appears().await?;
    Ok(plane)
}

/// Waits for Kubernetes to furnish all namespaces, so that this work is not timed.
pub async fn namespaces_settle(api: &Api) -> Result<()> {
    testbed::eventually("namespaces to be furnished", || async {
        let namespaces = api.count("Namespace", "").await?;
        Ok((api.count("ServiceAccount", "").await? >= namespaces).then_some(()))
    })
    .await
}

/// Watches the object that the timed changes edit.
pub async fn watch_first_object(api: &Api, namespace: &str) -> Result<History> {
    api.record("ConfigMap", namespace, &format!("fieldSelector=metadata.name%3D{}", object_name(0, 0))).await
}

pub async fn seconds_until_value(history: &History, value: &str, start: Instant) -> Result<f64> {
    let changed = history.sees("the object to change", |object| object["data"] == json!({"value": value})).await?;
    Ok((changed - start).as_secs_f64())
}

/// Does `work` for each number below `count`, `at_once` at a time, and returns how many seconds that took.
pub async fn in_parallel<F, T>(count: usize, at_once: usize, work: impl Fn(usize) -> F) -> Result<f64>
where
    F: Future<Output = Result<T>>,
{
    let start = Instant::now();
    futures::stream::iter(0..count).map(work).buffer_unordered(at_once).try_for_each(|_| async { Ok(()) }).await?;
    Ok(start.elapsed().as_secs_f64())
}
