//! From Bundles and their deployments to the GitRepo or HelmOp that made them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::display::source_display;
use super::resources::{ResourceTable, add_counts, add_deployment_counts};
use super::roll_up::worst_state;
use super::{ChildKind, RollUp, Standing, deployment_standing};
use crate::api::deletion::{Leaving, SourceRef};
use crate::api::keys::label;
use crate::api::{
    Bundle, BundleDeployment, BundleState, BundleSummary, Cluster, ConditionType, Reason, Report, ResourceCounts,
    SourceStatus, WaitReason,
};
use crate::deploy::model::intent::hash_of_wanted;
use crate::error_handling::{Failure, Outcome};
use crate::k8s::{Key, Meta};

/// About 170 KB of status.
const MAX_CLUSTERS_COUNTED_APART: usize = 1000;

/// The summary also counts the clusters that it is leaving.
pub(crate) fn has_no_target(bundle: &Bundle) -> bool {
    !bundle.status.partitions.is_empty() && bundle.status.partitions.iter().all(|partition| partition.count == 0)
}

/// A deployment is Ready while a sibling is to take over what it dropped. If that one drops it too, there is something
/// to prune after all, which the deployment and then its Bundle learn only later.
pub(crate) fn has_yet_to_prune(
    deployment: &BundleDeployment,
    find_peer: impl Fn(&str) -> Option<Arc<BundleDeployment>>,
) -> bool {
    let Some(said) = deployment.status.intent.as_ref().filter(|_| Leaving::of(deployment).is_none()) else {
        return false;
    };
    let has_changed = |(name, heard): (&String, &String)| {
        find_peer(name)
            .is_none_or(|heir| SourceRef::of(&heir) == SourceRef::of(deployment) && hash_of_wanted(&heir) != *heard)
    };
    (said.needs_clearance && !deployment.status.report.is_ready()) || said.heirs.iter().any(has_changed)
}

pub struct SourceRollUp {
    bundles: RollUp,
    has_bundles: bool,
    /// Some Bundle's targets match a cluster, or may yet.
    has_targets: bool,
    /// Each with its state, by cluster.
    deployments: BTreeMap<String, Vec<(BundleState, Arc<BundleDeployment>)>>,
}

impl Default for SourceRollUp {
    fn default() -> Self {
        Self {
            bundles: RollUp::new(ChildKind::Bundle),
            has_bundles: false,
            has_targets: false,
            deployments: BTreeMap::new(),
        }
    }
}

impl SourceRollUp {
    pub fn add(
        &mut self,
        bundle: &Bundle,
        is_due_to_change: bool,
        deployments: Vec<Arc<BundleDeployment>>,
        find_cluster: impl Fn(&Key) -> Option<Arc<Cluster>>,
    ) {
        self.has_bundles = true;
        let is_current = !is_due_to_change && bundle.status.report.observed_generation == bundle.generation();
        self.has_targets |= !is_current || !has_no_target(bundle);
        if is_current {
            self.bundles.add_summarised(bundle.name_str(), bundle_standing(bundle), &bundle.status.summary);
        } else {
            let count = bundle.status.summary.desired_ready.max(deployments.len());
            let summary = BundleSummary { wait_applied: count, desired_ready: count, ..BundleSummary::default() };
            self.bundles.add_summarised(bundle.name_str(), Standing::new(BundleState::WaitApplied, ""), &summary);
        }
        for deployment in deployments {
            let part = |key| deployment.label(key).unwrap_or_default();
            let cluster = Key::new(part(label::CLUSTER_NAMESPACE), part(label::CLUSTER));
            let state = if is_current {
                let wanted_id = &deployment.spec.staged_deployment_id;
                deployment_standing(&deployment, wanted_id, find_cluster(&cluster).as_deref()).state
            } else {
                BundleState::WaitApplied
            };
            self.deployments.entry(cluster.to_string()).or_default().push((state, deployment));
        }
    }

    /// A Bundle that should exist, but does not yet.
    pub fn add_missing(&mut self, name: &str) {
        self.bundles.add_summarised(name, Standing::new(BundleState::Pending, ""), &BundleSummary::default());
    }

    pub fn pass_up(&self, outcome: &mut Outcome) {
        self.bundles.pass_up(outcome);
        let check = "check spec.targets, the clusters' labels and the ClusterGroups of this namespace";
        let message = match outcome.inherited.iter().find(|entry| entry.reason == Reason::DeletionHeld) {
            // The cause takes the Degraded condition from the hold, so it has to tell of that too.
            Some(hold) if !self.has_targets => {
                format!("the targets match no cluster; {check}. {}: {}", hold.reason, hold.message)
            }
            _ if self.has_bundles && self.bundles.is_ready() && self.bundles.counts().desired_ready == 0 => {
                format!("the targets match no cluster, so nothing is deployed; {check}")
            }
            _ => return,
        };
        outcome.record(ConditionType::Accepted, [Failure::new(Reason::NoClustersMatched, message).tolerated()]);
    }

    pub fn status(&self, report: Report) -> SourceStatus {
        let summary = self.bundles.summary();
        let mut status =
            SourceStatus { display: source_display(&report, &summary), summary, report, ..Default::default() };
        let mut table = ResourceTable::default();
        for (cluster, deployments) in &self.deployments {
            let mut counts = ResourceCounts::default();
            for (state, deployment) in deployments {
                add_deployment_counts(&mut counts, *state, &deployment.status);
                table.add(cluster, *state, &deployment.status);
            }
            status.desired_ready_clusters += 1;
            status.ready_clusters += usize::from(deployments.iter().all(|(state, _)| *state == BundleState::Ready));
            add_counts(&mut status.resource_counts, &counts);
            if status.per_cluster_resource_counts.len() < MAX_CLUSTERS_COUNTED_APART {
                status.per_cluster_resource_counts.insert(cluster.clone(), counts);
            }
        }
        status.resources = table.finish();
        status
    }
}

fn bundle_standing(bundle: &Bundle) -> Standing {
    let (report, summary) = (&bundle.status.report, &bundle.status.summary);
    let worst = summary.non_ready_resources.first();
    let mut standing = if report.is(ConditionType::Ready) {
        Standing::new(BundleState::Ready, "")
    } else if let Some(failure) = report.failures.first().filter(|_| report.is(ConditionType::Stalled)) {
        let state = worst.and_then(|it| it.bundle_state).filter(|_| failure.condition.is_none());
        Standing::new(state.unwrap_or(BundleState::ErrApplied), &failure.message)
    } else {
        let ready = report.ready_message();
        Standing::new(worst_state(summary).unwrap_or(BundleState::Pending), worst.map_or(ready, |it| &it.message))
    };
    standing.wait = report.wait_reason().unwrap_or(WaitReason::Progressing);
    standing.failures.clone_from(&report.failures);
    standing.unlisted_failures = report.failure_count.saturating_sub(report.failures.len());
    if let Some(worst) = worst {
        standing.modified.clone_from(&worst.modified_status);
        standing.non_ready.clone_from(&worst.non_ready_status);
    }
    standing
}
