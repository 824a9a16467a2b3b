//! What deploying would change. It runs the deployer's own plan, with reads and server-side dry runs alone.

mod bundle;
mod objects;
mod records;
mod requests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use kube::ResourceExt;
use kube::core::ObjectMeta;

use self::bundle::{Previewed, VERSION, is_shown};
use self::requests::Requests;
use super::client::identities::Identities;
use super::model::change::Change;
use super::model::intent::{Intent, Silence};
use super::model::marks::AgentScope;
use super::model::masking;
use super::model::pass_result::Completion;
use super::model::peers::Peers;
use super::model::steps::StepName;
use crate::api::deletion::{Clearance, Departure, Hold, Leaving};
use crate::api::keys::annotation;
use crate::api::{BundleDeployment, BundleDeploymentSpec, BundleDeploymentStatus, Cluster, DeploymentOptions};
use crate::bundle::Files;
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::sops::Keys;

/// A round is one pass of each bundle. Each wave that waits for a Job or for another bundle takes one more.
const MAX_ROUNDS: usize = 1_000;

/// Gathers the changes of several bundles, so that an object that moves between them is not shown as pruned.
pub struct Preview {
    requests: Requests,
    /// The cluster's deployments as they would be, by name.
    deployments: BTreeMap<String, Arc<BundleDeployment>>,
    bundles: BTreeMap<String, Previewed>,
    /// What the controller would answer, before it has heard the bundles.
    pub(crate) clearance: Clearance,
    /// Time stands still, so that no wait runs out.
    now: Instant,
    /// Those of `failures` that the last run found. A bundle that is added later may clear one.
    reported: Vec<Failure>,
    pub failures: Vec<Failure>,
}

impl Preview {
    pub fn new(identities: Identities) -> Self {
        let (deployments, bundles, clearance, reported, failures) = Default::default();
        Self {
            requests: Requests::new(identities),
            deployments,
            bundles,
            clearance,
            now: Instant::now(),
            reported,
            failures,
        }
    }

    /// `deployments` are those that the cluster has now, of any source.
    pub(crate) fn on(mut self, cluster: &Cluster, deployments: &[Arc<BundleDeployment>]) -> Self {
        self.requests.scope = AgentScope::of(cluster);
        self.deployments = deployments.iter().map(|it| (it.name_any(), it.clone())).collect();
        let pointers = deployments.iter().map(|it| (it.name_any(), it.spec.options.decrypted_values().to_vec()));
        self.requests.records.pointers = pointers.collect();
        self
    }

    pub(crate) fn decrypting_with(mut self, keys: Keys) -> Self {
        self.requests.keys = keys;
        self
    }

    pub async fn deploy(&mut self, name: &str, path: &str, files: &Files, options: DeploymentOptions) -> Result<()> {
        let mut wanted = BundleDeployment::default();
        (wanted.metadata.name, wanted.spec.options) = (Some(name.to_owned()), options);
        self.add(wanted, path, files.clone());
        self.run().await;
        self.unbegun(name).map_or(Ok(()), Err)
    }

    /// For a bundle that is no longer there.
    pub async fn uninstall(&mut self, name: &str, options: &DeploymentOptions) -> Result<()> {
        self.remove(name, options.clone());
        self.run().await;
        let stop = self.bundles.get(name).and_then(|it| it.result.steps.stop());
        stop.and_then(|(_, result)| result.blocker().cloned()).map_or(Ok(()), Err)
    }

    /// A deletion that would be held is among the failures.
    pub fn finish(self) -> (Vec<Change>, Vec<Failure>) {
        let (mut changes, masker) = (self.requests.objects.changes, self.requests.records.decrypted.masker());
        changes.iter_mut().for_each(|change| masking::mask_change(change, &masker));
        (changes, self.failures.iter().map(|failure| masking::masked(failure, &masker)).collect())
    }

    /// `wanted` is what the controller would write, with its values inline.
    pub(crate) fn add(&mut self, wanted: BundleDeployment, path: &str, files: Files) {
        let (name, BundleDeployment { metadata, spec, .. }) = (wanted.name_any(), wanted);
        let applied = self.deployments.get(&name).map(|it| &it.status.applied_deployment_id);
        let is_deployed = !spec.deployment_id.is_empty() && applied == Some(&spec.deployment_id);
        let mut previewed = Previewed::default();
        previewed.is_paused = spec.paused && !is_deployed;
        (previewed.push.path, previewed.push.files, previewed.push.is_deployed) = (path.to_owned(), files, is_deployed);
        let mut deployment = self.pushed(&name, spec.options);
        deployment.labels_mut().extend(metadata.labels.unwrap_or_default());
        self.deployments.insert(name.clone(), Arc::new(deployment));
        self.bundles.insert(name, previewed);
    }

    pub(crate) fn remove(&mut self, name: &str, options: DeploymentOptions) {
        let mut deployment = self.pushed(name, options);
        let mark = Leaving::new_mark(&deployment, Departure::Removed, "").unwrap_or_default();
        deployment.annotations_mut().insert(annotation::LEAVING.into(), mark);
        self.deployments.insert(name.to_owned(), Arc::new(deployment));
        self.bundles.insert(name.to_owned(), Previewed::default());
    }

    /// The stored deployment in a new version with these options. `atomic` is off, since a preview plans no rollback.
    fn pushed(&self, name: &str, mut options: DeploymentOptions) -> BundleDeployment {
        if let Some(helm) = &mut options.helm {
            helm.atomic = false;
        }
        let stored = self.deployments.get(name).map(|it| (**it).clone()).unwrap_or_default();
        let BundleDeploymentStatus { intent, release, resources, .. } = stored.status;
        BundleDeployment {
            metadata: ObjectMeta { name: Some(name.into()), labels: stored.metadata.labels, ..ObjectMeta::default() },
            spec: BundleDeploymentSpec { deployment_id: VERSION.into(), options, ..Default::default() },
            status: BundleDeploymentStatus { intent, release, resources, ..Default::default() },
            ..BundleDeployment::default()
        }
    }

    /// Gives each bundle a pass, again and again, until none gets any further.
    pub(crate) async fn run(&mut self) {
        for _ in 0..MAX_ROUNDS {
            let due = self.bundles.iter().filter(|(_, it)| !it.is_through).map(|(name, _)| name.clone());
            let mut has_moved = false;
            for name in Vec::from_iter(due) {
                has_moved |= Box::pin(self.pass(&name)).await;
            }
            if !has_moved {
                break;
            }
        }
        let each = self.bundles.iter().flat_map(|(name, it)| it.failures().map(move |it| it.clone().in_bundle(name)));
        let (found, earlier) = (Vec::from_iter(each), std::mem::take(&mut self.reported));
        self.failures.retain(|it| found.contains(it) || !earlier.contains(it));
        self.failures.extend(found.iter().filter(|it| !earlier.contains(it)).cloned());
        self.reported = found;
    }

    /// Why a bundle's revision would not even begin. It is not among the `failures`.
    pub(crate) fn unbegun(&self, name: &str) -> Option<Failure> {
        let (step, result) = self.bundles.get(name)?.result.steps.stop()?;
        let failure = result.blocker().filter(|_| step == StepName::Render)?;
        Some(masking::masked(failure, &self.requests.records.decrypted.masker()))
    }

    /// Where a bundle would fail half-way, or wait for something that the preview cannot bring about.
    pub(crate) fn stops(&self) -> impl Iterator<Item = String> {
        self.bundles.iter().filter(|(name, _)| self.unbegun(name).is_none()).filter_map(|(name, it)| {
            let (step, result) = it.result.steps.stop().filter(|(step, _)| is_shown(*step))?;
            let why = result.wait_message().unwrap_or_else(|| "that step fails".into());
            let why = self.requests.records.decrypted.masker().mask(&why);
            Some(format!("bundle {name} is shown only up to step {step}: {why}"))
        })
    }

    /// Whether it has written anything, or has news for its peers.
    async fn pass(&mut self, name: &str) -> bool {
        let Some(deployment) = self.deployments.get(name).cloned() else { return false };
        let clearance = Clearance { hold: self.hold(name), ..self.clearance.clone() };
        let Some(previewed) = self.bundles.get_mut(name) else { return false };
        let others = || self.deployments.values().filter(|other| other.name_str() != name).cloned().collect();
        let peers = || Peers::new(others(), HashMap::new());
        let has_written = previewed.pass(&mut self.requests, &deployment, clearance, peers, self.now).await;

        let (result, mut next) = (&previewed.result, (*deployment).clone());
        if result.is_uninstalled() {
            return self.deployments.remove(name).is_some();
        }
        next.status.intent = result.intent.clone().or(next.status.intent);
        next.status.release = result.release.clone().unwrap_or(next.status.release);
        if result.completion == Completion::Applied {
            next.status.applied_deployment_id = VERSION.into();
        }
        let has_news = next.status != deployment.status;
        self.deployments.insert(name.to_owned(), Arc::new(next));
        has_written || has_news
    }

    /// The controller clears no deletion until every bundle of the source has said what it wants.
    fn hold(&self, name: &str) -> Option<Hold> {
        let previewed = self.bundles.keys().filter_map(|name| self.deployments.get(name));
        let silences = previewed.filter(|it| Leaving::of(it).is_none()).filter_map(|it| match Intent::of(it) {
            Intent::Unknown(silence) => Some(silence.hold(it.name_str())),
            Intent::Wants(_) => None,
        });
        let pauses = self.bundles.iter().filter(|(_, it)| it.is_paused).map(|(paused, _)| match paused == name {
            true => Hold::Frozen("the bundle is paused".into()),
            false => Silence::Paused.hold(paused),
        });
        silences.chain(pauses).chain(self.clearance.hold.clone()).max()
    }
}
