//! Deletes the BundleDeployments that are no longer wanted.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use crate::api::keys::finalizer;
use crate::api::{Bundle, BundleDeployment, BundleStatus};
use crate::controllers::context::{Context, cluster_of};
use crate::error_handling::{Outcome, Progress, Result};
use crate::k8s::{Key, Meta, found};
use crate::status::{ChildKind, Reach, RollUp, deployment_standing, reach};
use crate::target::Target;
use crate::together::together;

const CONCURRENT_DELETES: usize = 8;

/// The deployments on clusters that are not targeted.
pub fn unwanted(context: &Context, bundle: &Bundle, targets: &[Target]) -> Vec<Arc<BundleDeployment>> {
    let targeted: HashSet<&str> = targets.iter().map(|target| target.namespace.as_str()).collect();
    let mut deployments = context.deployments_of_bundle.get(&Key::of(bundle));
    deployments.retain(|deployment| !targeted.contains(deployment.namespace_str()));
    deployments
}

pub async fn remove_unwanted(context: &Context, bundle: &Bundle, targets: &[Target<'_>], is_sure: bool) -> Result<()> {
    let mut going = context.deployments_of_bundle.get(&Key::of(bundle));
    going.retain(|deployment| deployment.is_deleting());
    if is_sure {
        going.extend(unwanted(context, bundle, targets).into_iter().filter(|deployment| !deployment.is_deleting()));
    }
    remove_all(context, going, bundle.spec.options.keep_resources).await
}

/// `None` once the Bundle is free to go.
pub async fn finalize(context: &Context, bundle: &Bundle, outcome: &mut Outcome) -> Result<Option<BundleStatus>> {
    let deployments = context.deployments_of_bundle.get(&Key::of(bundle));
    if deployments.is_empty() {
        return context.bundles.remove_finalizer(bundle, finalizer::BUNDLE).await.map(|()| None);
    }
    remove_all(context, deployments, bundle.spec.options.keep_resources).await?;
    let mut roll_up = RollUp::new(ChildKind::Cluster);
    add_leaving(context, &mut roll_up, context.deployments_of_bundle.get(&Key::of(bundle)));
    roll_up.pass_up(outcome);
    if roll_up.is_ready() {
        outcome.progress = Progress::Working("uninstalling".into());
    }
    Ok(Some(BundleStatus { summary: roll_up.summary(), ..bundle.status.clone() }))
}

/// A deployment counts until it is uninstalled, so that a refused deletion is seen.
pub fn add_leaving(context: &Context, roll_up: &mut RollUp, deployments: Vec<Arc<BundleDeployment>>) {
    for deployment in deployments.iter().filter(|deployment| deployment.is_deleting()) {
        if let Some(key) = cluster_of(deployment) {
            let cluster = context.clusters.get(&key);
            roll_up.add(&key.to_string(), deployment_standing(deployment, "", cluster.as_deref()));
        }
    }
}

/// For a Bundle that went without its finalizer being run.
pub async fn remove_orphans(context: &Context, bundle: &Key) -> Result<()> {
    let mut orphans = context.deployments_of_bundle.get(bundle);
    orphans.retain(|deployment| context.settings.shard.owns(&**deployment));
    if orphans.is_empty() || context.bundles.get_live(bundle).await?.is_some() {
        return Ok(());
    }
    remove_all(context, orphans, false).await
}

async fn remove_all(context: &Context, deployments: Vec<Arc<BundleDeployment>>, keeps_resources: bool) -> Result<()> {
    let removals = deployments.into_iter().map(|deployment| remove(context, deployment, keeps_resources));
    together(CONCURRENT_DELETES, removals).await.into_iter().collect()
}

/// The built-in deployer drops the finalizer once it has uninstalled. An agent cannot, and needs none.
async fn remove(context: &Context, deployment: Arc<BundleDeployment>, keeps_resources: bool) -> Result<()> {
    let cluster = cluster_of(&deployment).and_then(|key| context.clusters.get(&key));
    if !deployment.is_deleting() {
        // A Cluster that is being deleted keeps its workloads: its deployments go once nobody is left to uninstall.
        if cluster.as_ref().is_some_and(|cluster| cluster.is_deleting()) {
            return Ok(());
        }
        if keeps_resources && !deployment.spec.staged_options.keep_resources {
            let last_word = json!({"spec": {"stagedOptions": {"keepResources": true}}});
            found(context.deployments.merge_patch(&Key::of(&*deployment), &last_word).await)?;
        }
        context.deployments.delete(&deployment).await?;
    }
    let is_built_in = cluster.is_some_and(|cluster| {
        cluster.status.namespace == deployment.namespace_str()
            && matches!(reach(&cluster, Timestamp::now()), Reach::Local | Reach::Direct)
    });
    match context.deployments.get(&Key::of(&*deployment)).filter(|it| it.is_deleting() && !is_built_in) {
        Some(deleting) => context.deployments.remove_finalizer(&deleting, finalizer::BUNDLE_DEPLOYMENT).await,
        None => Ok(()),
    }
}
