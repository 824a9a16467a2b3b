//! From Bundles and their deployments to the GitRepo or HelmOp that made them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::deployment::may_quote_secrets;
use super::display::source_display;
use super::resources::{ResourceTable, add_counts, add_deployment_counts};
use super::roll_up::{count_of, worst_state};
use super::{ChildKind, RollUp, Standing, deployment_standing, patience};
use crate::api::deletion::{Leaving, SourceRef};
use crate::api::keys::{annotation, label};
use crate::api::{
    Bundle, BundleDeployment, BundleState, BundleSummary, Cluster, ConditionType, FailureEntry, Reason, Report,
    ResourceCounts, SourceStatus, WaitReason,
};
use crate::deploy::model::intent::hash_of_wanted;
use crate::error_handling::{BundleFacts, Failure, Outcome};
use crate::fingerprint::stable_hash;
use crate::k8s::{Key, Meta};
use crate::source::path::below;
use crate::target::commits::wanted_id;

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
    /// The folders whose Bundles stay at an older commit, each with its count of ready deployments.
    kept: Vec<(String, usize)>,
    /// See `BundleFacts`.
    spread: BTreeMap<(String, Reason), usize>,
    held_back: BTreeSet<(String, String, Reason)>,
    /// The deployments whose words are not passed on.
    may_quote_secrets: BTreeSet<Key>,
    digest: u64,
}

impl Default for SourceRollUp {
    fn default() -> Self {
        Self {
            bundles: RollUp::new(ChildKind::Bundle),
            has_bundles: false,
            has_targets: false,
            deployments: BTreeMap::new(),
            kept: Vec::new(),
            spread: BTreeMap::new(),
            held_back: BTreeSet::new(),
            may_quote_secrets: BTreeSet::new(),
            digest: 0,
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
        let (uid, generation) = (bundle.metadata.uid.as_deref().unwrap_or_default(), bundle.generation().to_string());
        self.digest = self.digest.wrapping_add(stable_hash(&[uid, &generation]));
        let is_current = !is_due_to_change && bundle.status.report.observed_generation == bundle.generation();
        self.has_targets |= !is_current || !has_no_target(bundle);
        self.bundles.add_warnings(bundle.name_str(), &bundle.status.report.warnings);
        if bundle.label(label::KEPT_AT).is_some() && bundle.annotation(annotation::REMOVED).is_none() {
            let ready = if is_current { bundle.status.summary.ready } else { 0 };
            self.kept.push((bundle.annotation(annotation::PATH).unwrap_or(".").into(), ready));
        }
        if is_current {
            self.bundles.add_summarised(bundle.name_str(), bundle_standing(bundle), &bundle.status.summary);
        } else {
            self.await_bundle(bundle.name_str());
            let count = bundle.status.summary.desired_ready.max(deployments.len());
            let summary = BundleSummary { wait_applied: count, desired_ready: count, ..BundleSummary::default() };
            self.bundles.add_summarised(bundle.name_str(), Standing::new(BundleState::WaitApplied, ""), &summary);
        }
        let mut failures = Vec::new();
        for deployment in deployments {
            let part = |key| deployment.label(key).unwrap_or_default();
            let cluster = Key::new(part(label::CLUSTER_NAMESPACE), part(label::CLUSTER));
            let state = if is_current {
                let wanted_id = wanted_id(&deployment);
                let standing = deployment_standing(&deployment, wanted_id, find_cluster(&cluster).as_deref());
                let held_back = standing.failures.iter().filter(|_| deployment.spec.deployment_id != wanted_id);
                self.held_back
                    .extend(held_back.map(|it| (bundle.name_str().to_owned(), cluster.to_string(), it.reason)));
                failures.push(standing.failures);
                standing.state
            } else {
                BundleState::WaitApplied
            };
            if !deployment.spec.options.decrypted_values().is_empty()
                && may_quote_secrets(&deployment, find_cluster(&cluster).as_deref())
            {
                self.may_quote_secrets.insert(Key::of(&*deployment));
            }
            self.deployments.entry(cluster.to_string()).or_default().push((state, deployment));
        }
        if is_current && bundle.status.report.failure_count > bundle.status.report.failures.len() {
            let counts = spread(bundle, &failures).into_iter();
            self.spread.extend(counts.map(|(reason, count)| ((bundle.name_str().to_owned(), reason), count)));
        }
    }

    pub(crate) fn facts(&self) -> BundleFacts {
        let is_under_way =
            |it: &Standing| !it.has_failed() && it.wait != WaitReason::Paused && it.state != BundleState::Modified;
        BundleFacts {
            troubled: self.bundles.troubled().iter().map(|(name, _)| name.clone()).collect(),
            is_under_way: self.bundles.troubled().iter().any(|(_, standing)| is_under_way(standing)),
            spread: self.spread.clone(),
            held_back: self.held_back.clone(),
            digest: self.digest,
            clusters: self.deployments.len(),
        }
    }

    /// A Bundle that should exist, but does not yet.
    pub fn add_missing(&mut self, name: &str) {
        self.await_bundle(name);
        self.bundles.add_summarised(name, Standing::new(BundleState::Pending, ""), &BundleSummary::default());
    }

    fn await_bundle(&mut self, name: &str) {
        let waits_for = format!("bundle {name} has not been brought up to date");
        self.bundles.add_time_out(name, patience::standstill(&waits_for, "check the controller's log"));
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
        let mut summary = self.bundles.summary();
        let is_whole = self.count_broken_folders(&report, &mut summary);
        let mut status =
            SourceStatus { display: source_display(&report, &summary), summary, report, ..Default::default() };
        let mut table = ResourceTable::default();
        for (cluster, deployments) in &self.deployments {
            let mut counts = ResourceCounts::default();
            for (state, deployment) in deployments {
                add_deployment_counts(&mut counts, *state, &deployment.status);
                let may_quote = self.may_quote_secrets.contains(&Key::of(&**deployment));
                table.add(cluster, *state, &deployment.status, may_quote);
            }
            status.desired_ready_clusters += 1;
            status.ready_clusters +=
                usize::from(is_whole && deployments.iter().all(|(state, _)| *state == BundleState::Ready));
            add_counts(&mut status.resource_counts, &counts);
            if status.per_cluster_resource_counts.len() < MAX_CLUSTERS_COUNTED_APART {
                status.per_cluster_resource_counts.insert(cluster.clone(), counts);
            }
        }
        status.resources = table.finish();
        status
    }

    /// A folder that gives no Bundle at this commit is ready nowhere. Returns whether there is none.
    fn count_broken_folders(&self, report: &Report, summary: &mut BundleSummary) -> bool {
        let own = report.failures.iter().filter(|it| it.condition == Some(ConditionType::Ready) && !it.tolerated);
        let paths: BTreeSet<&str> = own.filter_map(|it| it.place.path.as_deref()).collect();
        if paths.is_empty() {
            return true;
        }
        let is_kept = |path: &str| self.kept.iter().any(|(folder, _)| folder == "." || below(folder, path).is_some());
        let unbuilt = paths.iter().filter(|path| !is_kept(path)).count() * self.deployments.len().max(1);
        let outdated = self.kept.iter().map(|(_, ready)| ready).sum::<usize>().min(summary.ready);
        let state = if report.is(ConditionType::Stalled) { BundleState::ErrApplied } else { BundleState::WaitApplied };
        summary.ready -= outdated;
        summary.desired_ready += unbuilt;
        *count_of(summary, state) += outdated + unbuilt;
        false
    }
}

/// On how many clusters a Bundle fails for each reason. `of_deployments` has the failures of each deployment.
fn spread(bundle: &Bundle, of_deployments: &[Vec<FailureEntry>]) -> BTreeMap<Reason, usize> {
    let (status, mut counts) = (&bundle.status, BTreeMap::<Reason, usize>::new());
    for failures in of_deployments {
        let reasons: BTreeSet<Reason> = failures.iter().filter(|it| !it.tolerated).map(|it| it.reason).collect();
        reasons.into_iter().for_each(|reason| *counts.entry(reason).or_default() += 1);
    }
    // Every reason is listed, so if the others are all of one, such as a template's, the rest of the count is that
    // one's.
    let mut others: BTreeSet<Reason> = status.report.failures.iter().map(|it| it.reason).collect();
    others.retain(|reason| of_deployments.iter().flatten().all(|it| it.reason != *reason));
    if let Some(only) = others.first().filter(|_| others.len() == 1) {
        let rest = status.report.failure_count.saturating_sub(of_deployments.iter().map(Vec::len).sum());
        counts.insert(*only, rest.min(status.summary.desired_ready));
    }
    counts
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
