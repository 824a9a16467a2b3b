//! What a GitRepo's going to another commit would prune.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Config;

use super::subject::Subject;
use super::survey::Survey;
use crate::api::{Cluster, GitRepo, Reason};
use crate::cli::checkout::prunes::{self, Prunes};
use crate::cli::checkout::stored::Built;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

/// Somebody is waiting, and the gate does not depend on the preview.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Failure::new(Reason::TimedOut, format!("it takes more than {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, Box::pin(work)).await.map_err(late)?
}

/// On every cluster that it deploys to.
pub async fn everywhere(
    survey: &Survey,
    config: &Config,
    subject: &Subject,
    repo: &GitRepo,
    built: Built,
) -> Result<Prunes> {
    let deployments = survey.deployments_below(subject);
    let clusters: BTreeMap<Key, _> =
        deployments.iter().filter_map(|it| survey.cluster_of(it)).map(|it| (Key::of(&*it), it)).collect();
    if clusters.len() < repo.status.source.desired_ready_clusters {
        return Err(Failure::new(
            Reason::Forbidden,
            "not all of its Bundles, BundleDeployments and Clusters can be listed",
        ));
    }
    on(clusters.into_values().collect(), survey, config, repo, built).await
}

pub async fn on(
    clusters: Vec<Arc<Cluster>>,
    survey: &Survey,
    config: &Config,
    repo: &GitRepo,
    built: Built,
) -> Result<Prunes> {
    let with_deployments = |it: Arc<Cluster>| (it.clone(), survey.deployments.in_namespace(&it.status.namespace));
    let each = clusters.into_iter().map(with_deployments).collect();
    in_time(prunes::of((survey.client(), config), repo, built, each)).await
}
