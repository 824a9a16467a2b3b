//! Marks the BundleDeployments that are no longer wanted as leaving. The deletions controller does the rest.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use crate::api::deletion::{Departure, Leaving};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleDeployment, BundleStatus};
use crate::bundle::overrides::Overrides;
use crate::bundle::sync;
use crate::controllers::commits::Commits;
use crate::controllers::context::{Context, bundle_of, cluster_of, git_repo_of};
use crate::controllers::deployment::STUCK_REMOVALS;
use crate::error_handling::{Outcome, Progress, Result};
use crate::k8s::{Key, Meta, found};
use crate::status::{ChildKind, RollUp, deployment_standing, patience};
use crate::target::Target;
use crate::target::leaving::after_removal;
use crate::together::together;

const CONCURRENT_WRITES: usize = 8;

/// The deployments on clusters that are not targeted.
pub fn unwanted(context: &Context, bundle: &Bundle, targets: &[Target]) -> Vec<Arc<BundleDeployment>> {
    let targeted: HashSet<&str> = targets.iter().map(|target| target.namespace.as_str()).collect();
    let mut deployments = context.deployments_of_bundle.get(&Key::of(bundle));
    deployments.retain(|deployment| !targeted.contains(deployment.namespace_str()));
    deployments
}

/// For a Bundle that is removed or deleted. `None` once it is free to go.
pub async fn retire(context: &Context, bundle: &Bundle, outcome: &mut Outcome) -> Result<Option<BundleStatus>> {
    let deployments = context.deployments_of_bundle.get(&Key::of(bundle));
    if deployments.is_empty() {
        return Ok(None);
    }
    let is_source_deleted =
        git_repo_of(bundle).and_then(|key| context.git_repos.get(&key)).is_some_and(|it| it.is_deleting());
    let is_removed = sync::removal(bundle).is_some() && !is_source_deleted;
    if is_removed && Overrides::of(bundle).paused && !bundle.is_deleting() {
        let resume = format!("plimsoll resume bundle/{} -n {}", bundle.name_str(), bundle.namespace_str());
        outcome.progress = Progress::Paused(format!("its source no longer has it, but it stays until `{resume}`"));
        return Ok(Some(bundle.status.clone()));
    }
    let why = |it: &BundleDeployment| if is_removed { after_removal(it) } else { (Departure::Deleted, String::new()) };
    mark_all(context, deployments, why).await?;
    let mut roll_up = RollUp::new(ChildKind::Cluster);
    add_leaving(context, &mut roll_up, context.deployments_of_bundle.get(&Key::of(bundle)));
    roll_up.pass_up(outcome);
    if roll_up.is_ready() && outcome.inherited.is_empty() {
        outcome.progress = Progress::Working("uninstalling".into());
        outcome.time_out = Some(patience::standstill("uninstalling", "see the finalizers of its BundleDeployments"));
    }
    Ok(Some(BundleStatus { summary: roll_up.summary(), ..bundle.status.clone() }))
}

/// A deployment counts until it is uninstalled, so that a refused or held deletion is seen.
pub fn add_leaving(context: &Context, roll_up: &mut RollUp, deployments: Vec<Arc<BundleDeployment>>) {
    for deployment in deployments.iter().filter(|deployment| Leaving::of(deployment).is_some()) {
        if let Some(key) = cluster_of(deployment) {
            let cluster = context.clusters.get(&key);
            let mut standing = deployment_standing(deployment, "", cluster.as_deref());
            standing.failures.extend(STUCK_REMOVALS.shown(|stuck| *stuck == Key::of(&**deployment)));
            roll_up.add_deployment(&key.to_string(), standing, deployment, cluster.as_deref());
        }
    }
}

/// Of the targets' deployments. One that a person deleted while it was held must go before it can be made anew.
pub async fn let_deleted_go(context: &Context, current: &[Option<Arc<BundleDeployment>>]) -> Result<()> {
    let deleted = current.iter().flatten().filter(|deployment| deployment.is_deleting()).cloned();
    mark_all(context, deleted.collect(), |_| (Departure::Deleted, String::new())).await
}

/// For a Bundle that went without its finalizer being run.
pub async fn remove_orphans(context: &Context, bundle: &Key) -> Result<()> {
    let mut orphans = context.deployments_of_bundle.get(bundle);
    orphans.retain(|deployment| context.settings.shard.owns(&**deployment) && Leaving::of(deployment).is_none());
    if orphans.is_empty() || context.bundles.get_live(bundle).await?.is_some() {
        return Ok(());
    }
    mark_all(context, orphans, |_| (Departure::Deleted, String::new())).await
}

/// `why` gives each one's departure, with the words for a suspected slip.
pub async fn mark_all(
    context: &Context,
    deployments: Vec<Arc<BundleDeployment>>,
    why: impl Fn(&BundleDeployment) -> (Departure, String) + Sync,
) -> Result<()> {
    let mark = async |deployment: Arc<BundleDeployment>| {
        // A Cluster that is being deleted keeps its workloads: its deployments go once nobody is left to uninstall.
        let cluster = cluster_of(&deployment).and_then(|key| context.clusters.get(&key));
        let (departure, slip) = why(&deployment);
        let Some(mark) =
            Leaving::new_mark(&deployment, departure, &slip).filter(|_| cluster.is_none_or(|it| !it.is_deleting()))
        else {
            return Ok(());
        };
        let bundle = bundle_of(&deployment).and_then(|key| context.bundles.get(&key));
        let commit = bundle.map(|bundle| match bundle.label(label::KEPT_AT) {
            Some(commit) => commit.to_owned(),
            None => Commits::of(context).of_bundle(&bundle),
        });
        let commit = commit.filter(|commit| !commit.is_empty());
        let annotations = json!({annotation::LEAVING: mark, annotation::LEFT_AT: commit});
        let patch = json!({"metadata": {"uid": deployment.metadata.uid, "annotations": annotations}});
        Ok(found(context.deployments.merge_patch(&Key::of(&*deployment), &patch).await).map(drop)?)
    };
    together(CONCURRENT_WRITES, deployments.into_iter().map(mark)).await.into_iter().collect()
}
