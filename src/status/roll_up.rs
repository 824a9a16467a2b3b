//! Sums up children: counts, the worst few, their failures, and Fleet's form of the Ready message.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use strum::{Display, IntoEnumIterator};

use super::patience;
use super::resources::{modified_text, non_ready_text};
use crate::api::{
    BundleDeployment, BundleDeploymentStatus, BundleState, BundleSummary, Cluster, FailureEntry, ModifiedStatus,
    NonReadyResource, NonReadyStatus, Reason, WaitReason,
};
use crate::error_handling::{Awaited, Failure, MAX_MESSAGE_BYTES, Outcome, Progress, capped, presentable};
use crate::fingerprint::fingerprint;
use crate::k8s::Meta;

pub(crate) const MAX_LISTED_CHILDREN: usize = 10;
const MAX_LISTED_OBJECTS: usize = 4;

/// How one child stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub state: BundleState,
    pub message: String,
    /// Why it is not ready, if it is not, and has not failed.
    pub wait: WaitReason,
    pub failures: Vec<FailureEntry>,
    pub unlisted_failures: usize,
    pub modified: Vec<ModifiedStatus>,
    pub non_ready: Vec<NonReadyStatus>,
}

impl Standing {
    pub fn new(state: BundleState, message: &str) -> Self {
        Self {
            state,
            message: if message.is_empty() { String::new() } else { presentable(message) },
            wait: WaitReason::Progressing,
            failures: Vec::new(),
            unlisted_failures: 0,
            modified: Vec::new(),
            non_ready: Vec::new(),
        }
    }

    /// What is wrong with a cluster itself is wrong with everything on it.
    pub fn on_cluster(&mut self, cluster: &Cluster) {
        let is_the_clusters = |entry: &&FailureEntry| entry.place.bundle.is_none() && !entry.tolerated;
        if let Some(trouble) = cluster.status.report.failures.iter().find(is_the_clusters) {
            self.overshadow(trouble);
        }
    }

    fn overshadow(&mut self, trouble: &FailureEntry) {
        let state = self.state.clamp(BundleState::NotReady, BundleState::WaitApplied);
        // The raw cause of a retry stays out of Ready, where the word "error" would turn the UI red.
        let message = if trouble.reason == Reason::ClusterUnreachable { "unreachable" } else { &trouble.message };
        *self = Self { failures: vec![trouble.clone()], ..Self::new(state, message) };
    }

    pub(super) fn with_objects_of(mut self, status: &BundleDeploymentStatus) -> Self {
        // A stock agent's patch may hold a Secret's data.
        let shortened = |object: &ModifiedStatus| ModifiedStatus {
            patch: if object.kind == "Secret" {
                String::new()
            } else {
                capped(object.patch.clone(), MAX_MESSAGE_BYTES)
            },
            ..object.clone()
        };
        self.modified = status.modified_status.iter().take(MAX_LISTED_OBJECTS).map(shortened).collect();
        self.non_ready = status.non_ready_status.iter().take(MAX_LISTED_OBJECTS).cloned().collect();
        self
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failures.iter().any(|failure| !failure.tolerated)
    }
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum ChildKind {
    Cluster,
    Bundle,
}

#[derive(Clone, Debug)]
pub struct RollUp {
    kind: ChildKind,
    counts: BundleSummary,
    /// The children that are not ready.
    troubled: Vec<(String, Standing)>,
    failures: Vec<FailureEntry>,
    unlisted_failures: usize,
    warnings: BTreeSet<String>,
    awaited: Vec<Awaited>,
}

impl RollUp {
    pub fn new(kind: ChildKind) -> Self {
        Self {
            kind,
            counts: BundleSummary::default(),
            troubled: Vec::new(),
            failures: Vec::new(),
            unlisted_failures: 0,
            warnings: BTreeSet::new(),
            awaited: Vec::new(),
        }
    }

    /// As `add`, with the deployment's warnings and its time-out.
    pub(crate) fn add_deployment(
        &mut self,
        name: &str,
        standing: Standing,
        deployment: &BundleDeployment,
        cluster: Option<&Cluster>,
    ) {
        self.add_warnings(name, &deployment.status.report.warnings);
        if standing.state != BundleState::Ready && !standing.has_failed() {
            let work = fingerprint((&deployment.metadata.uid, deployment.generation()));
            patience::unattended(deployment, cluster).into_iter().for_each(|it| self.await_work(name, work, it));
        }
        self.add(name, standing);
    }

    /// The same warning on many clusters is one.
    pub(super) fn add_warnings(&mut self, name: &str, warnings: &[String]) {
        self.warnings.extend(warnings.iter().map(|warning| match self.kind {
            ChildKind::Cluster => warning.clone(),
            ChildKind::Bundle => presentable(&format!("bundle {name}: {warning}")),
        }));
    }

    /// For a child that is yet to be written.
    pub(crate) fn add_time_out(&mut self, name: &str, time_out: (Duration, Failure)) {
        self.await_work(name, 0, time_out);
    }

    fn await_work(&mut self, name: &str, work: u64, (patience, failure): (Duration, Failure)) {
        let failure = if self.kind == ChildKind::Cluster { failure.on_cluster(name) } else { failure.in_bundle(name) };
        self.awaited.push(Awaited { patience, failure, work, since: None });
    }

    /// Adds a child that is one deployment.
    pub fn add(&mut self, name: &str, standing: Standing) {
        *count_of(&mut self.counts, standing.state) += 1;
        self.counts.desired_ready += 1;
        self.list(name, standing);
    }

    /// Adds a child that has deployments of its own.
    pub(super) fn add_summarised(&mut self, name: &str, standing: Standing, summary: &BundleSummary) {
        let mut theirs = BundleSummary { non_ready_resources: Vec::new(), ..*summary };
        for state in BundleState::iter() {
            *count_of(&mut self.counts, state) += *count_of(&mut theirs, state);
        }
        self.counts.desired_ready += summary.desired_ready;
        self.list(name, standing);
    }

    fn list(&mut self, name: &str, standing: Standing) {
        self.unlisted_failures += standing.unlisted_failures;
        self.failures.extend(standing.failures.iter().cloned().map(|mut failure| {
            match self.kind {
                ChildKind::Cluster => failure.place.cluster = Some(name.to_owned()),
                ChildKind::Bundle => failure.place.bundle = Some(name.to_owned()),
            }
            failure
        }));
        if standing.state != BundleState::Ready {
            self.troubled.push((name.to_owned(), standing));
        }
    }

    pub fn is_ready(&self) -> bool {
        self.troubled.is_empty()
    }

    pub(super) fn troubled(&self) -> &[(String, Standing)] {
        &self.troubled
    }

    /// The counts alone.
    pub fn counts(&self) -> &BundleSummary {
        &self.counts
    }

    pub fn summary(&self) -> BundleSummary {
        let listed =
            self.worst_first().into_iter().take(MAX_LISTED_CHILDREN).map(|(name, standing)| NonReadyResource {
                name: name.clone(),
                bundle_state: Some(standing.state),
                message: standing.message.clone(),
                modified_status: standing.modified.clone(),
                non_ready_status: standing.non_ready.clone(),
            });
        BundleSummary { non_ready_resources: listed.collect(), ..self.counts }
    }

    /// Puts the children's failures and progress into their parent's outcome.
    pub fn pass_up(&self, outcome: &mut Outcome) {
        outcome.inherited.extend(self.failures.iter().cloned());
        outcome.inherited_unlisted += self.unlisted_failures;
        outcome.inherited_warnings.extend(self.warnings.iter().cloned());
        outcome.awaited.clone_from(&self.awaited);
        let all_wait_for = |reasons: &[WaitReason]| self.troubled.iter().all(|(_, it)| reasons.contains(&it.wait));
        outcome.progress = if self.is_ready() {
            Progress::Done
        } else if all_wait_for(&[WaitReason::Paused]) {
            Progress::Paused(self.message())
        } else if all_wait_for(&[WaitReason::Paused, WaitReason::DependencyNotReady]) {
            Progress::Waiting(self.message())
        } else {
            Progress::Working(self.message())
        };
    }

    /// For each state, `State(count) [Kind name: message]` and the objects at fault.
    fn message(&self) -> String {
        let troubled = self.worst_first();
        let mut counts = self.counts.clone();
        let mut parts = Vec::new();
        for state in BundleState::iter().rev() {
            let Some((name, first)) = troubled.iter().find(|(_, standing)| standing.state == state) else { continue };
            let count = (*count_of(&mut counts, state)).max(1);
            let detail = if first.message.is_empty() { String::new() } else { format!(": {}", first.message) };
            parts.push(format!("{state}({count}) [{} {name}{detail}]", self.kind));
            let modified = first.modified.iter().map(|object| (&object.name, modified_text(object)));
            let objects = modified.chain(first.non_ready.iter().map(|object| (&object.name, non_ready_text(object))));
            parts
                .extend(objects.filter(|(name, _)| !first.message.contains(*name)).map(|(_, text)| presentable(&text)));
        }
        parts.join("; ")
    }

    fn worst_first(&self) -> Vec<&(String, Standing)> {
        let mut sorted: Vec<_> = self.troubled.iter().collect();
        sorted.sort_by_key(|(name, it)| (!it.has_failed(), Reverse(it.state), it.message.is_empty(), name));
        sorted
    }
}

pub(super) fn count_of(summary: &mut BundleSummary, state: BundleState) -> &mut usize {
    match state {
        BundleState::Ready => &mut summary.ready,
        BundleState::NotReady => &mut summary.not_ready,
        BundleState::Pending => &mut summary.pending,
        BundleState::OutOfSync => &mut summary.out_of_sync,
        BundleState::Modified => &mut summary.modified,
        BundleState::WaitApplied => &mut summary.wait_applied,
        BundleState::ErrApplied => &mut summary.err_applied,
    }
}

/// The worst state that any deployment is in, unless all are ready.
pub fn worst_state(summary: &BundleSummary) -> Option<BundleState> {
    let mut counts = BundleSummary { non_ready_resources: Vec::new(), ..*summary };
    BundleState::iter().rev().find(|state| *state != BundleState::Ready && *count_of(&mut counts, *state) > 0)
}
