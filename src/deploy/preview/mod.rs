//! What deploying would change. It runs the deployer's own plan, with reads and server-side dry runs alone.

mod objects;
mod records;
mod requests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use kube::ResourceExt;
use kube::core::ObjectMeta;

use self::requests::{Push, Requests};
use super::client::identities::Identities;
use super::model::change::Change;
use super::model::intent::Intent;
use super::model::marks::Owner;
use super::model::pass_result::{Completion, PassResult};
use super::model::peers::{Peers, release_key};
use super::model::steps::StepName;
use super::pass::{MAX_STEPS, too_many_steps};
use super::plan::facts::{Facts, Goal, Start};
use super::plan::memory::Memory;
use super::plan::planning::Conclusion;
use super::plan::uninstall::pick_to_uninstall;
use super::plan::{Plan, plan, unobserved};
use crate::api::deletion::{Clearance, Departure, Hold, Leaving};
use crate::api::keys::annotation;
use crate::api::{BundleDeployment, BundleDeploymentSpec, BundleDeploymentStatus, DeploymentOptions, StringMap};
use crate::bundle::Files;
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;

/// The deployment ID and the inputs of all that is previewed. No record has it, so every bundle is rendered.
const VERSION: &str = "preview";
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
    pub failures: Vec<Failure>,
}

#[derive(Default)]
struct Previewed {
    push: Push,
    memory: Memory,
    result: PassResult,
    is_through: bool,
}

impl Preview {
    pub fn new(identities: Identities) -> Self {
        let (deployments, bundles, clearance, failures) = Default::default();
        Self { requests: Requests::new(identities), deployments, bundles, clearance, now: Instant::now(), failures }
    }

    /// The deployments that the cluster has now, of any source.
    pub(crate) fn among(mut self, deployments: &[Arc<BundleDeployment>]) -> Self {
        self.deployments = deployments.iter().map(|it| (it.name_any(), it.clone())).collect();
        self
    }

    pub async fn deploy(&mut self, name: &str, path: &str, files: &Files, options: DeploymentOptions) -> Result<()> {
        self.add(name, StringMap::new(), options, path, files.clone());
        self.run().await;
        self.unbegun(name).map_or(Ok(()), Err)
    }

    /// For a bundle that is no longer there.
    pub async fn uninstall(&mut self, name: &str, options: &DeploymentOptions) -> Result<()> {
        self.remove(name, options.clone());
        self.run().await;
        Ok(())
    }

    /// A deletion that would be held is among the failures.
    pub fn finish(self) -> (Vec<Change>, Vec<Failure>) {
        (self.requests.objects.changes, self.failures)
    }

    pub(crate) fn add(&mut self, name: &str, labels: StringMap, options: DeploymentOptions, path: &str, files: Files) {
        let mut deployment = self.pushed(name, options);
        deployment.labels_mut().extend(labels);
        self.deployments.insert(name.to_owned(), Arc::new(deployment));
        let previewed = self.bundles.entry(name.to_owned()).insert_entry(Previewed::default()).into_mut();
        (previewed.push.path, previewed.push.files) = (path.to_owned(), files);
    }

    pub(crate) fn remove(&mut self, name: &str, options: DeploymentOptions) {
        let mut deployment = self.pushed(name, options);
        let mark = Leaving::new_mark(&deployment, Departure::Removed, "").unwrap_or_default();
        deployment.annotations_mut().insert(annotation::LEAVING.into(), mark);
        self.deployments.insert(name.to_owned(), Arc::new(deployment));
        self.bundles.insert(name.to_owned(), Previewed::default());
    }

    /// As it is stored, but in a new version with these options. Nothing in a preview fails in a way to go back from.
    fn pushed(&self, name: &str, mut options: DeploymentOptions) -> BundleDeployment {
        options.helm.iter_mut().for_each(|helm| helm.atomic = false);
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
        self.failures = each.collect();
    }

    /// Why a bundle's revision would not even begin. It is not among the `failures`.
    pub(crate) fn unbegun(&self, name: &str) -> Option<Failure> {
        let (step, result) = self.bundles.get(name)?.result.steps.stop()?;
        result.blocker().filter(|_| step == StepName::Render).cloned()
    }

    /// Where a bundle would wait for something that the preview cannot bring about.
    pub(crate) fn waits(&self) -> impl Iterator<Item = String> {
        self.bundles.iter().filter_map(|(name, it)| {
            let (step, result) = it.result.steps.stop().filter(|(step, _)| is_shown(*step))?;
            Some(format!("bundle {name} is shown only up to step {step}: {}", result.wait_message()?))
        })
    }

    /// Whether it has written anything, or has news for its peers.
    async fn pass(&mut self, name: &str) -> bool {
        let Some(deployment) = self.deployments.get(name).cloned() else { return false };
        let clearance = Clearance { hold: self.hold(), ..self.clearance.clone() };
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
    fn hold(&self) -> Option<Hold> {
        let previewed = self.bundles.keys().filter_map(|name| self.deployments.get(name));
        let silences = previewed.filter(|it| Leaving::of(it).is_none()).filter_map(|it| match Intent::of(it) {
            Intent::Unknown(silence) => Some(silence.hold(it.name_str())),
            Intent::Wants(_) => None,
        });
        silences.chain(self.clearance.hold.clone()).max()
    }
}

/// How objects fare once they are deployed is not known before.
fn is_shown(step: StepName) -> bool {
    !matches!(step, StepName::Health | StepName::Assertions)
}

impl Previewed {
    fn failures(&self) -> impl Iterator<Item = &Failure> {
        let steps = self.result.steps.results().filter(|(step, _)| is_shown(*step) && *step != StepName::Render);
        self.push.refusals.iter().chain(steps.flat_map(|(_, result)| &result.failures))
    }

    /// Whether it has written anything.
    async fn pass(
        &mut self,
        requests: &mut Requests,
        deployment: &Arc<BundleDeployment>,
        clearance: Clearance,
        peers: impl Fn() -> Peers,
        now: Instant,
    ) -> bool {
        let goal = Leaving::of(deployment).map_or(Goal::Deploy { dependencies: None }, |_| Goal::Uninstall);
        let mut has_written = false;
        let concluded: Result<Box<Conclusion>> = async {
            let start = self.start(requests, deployment, goal.clone(), clearance).await?;
            let mut facts = Facts::new(start, std::mem::take(&mut self.memory));
            for _ in 0..MAX_STEPS {
                match plan(&facts, now) {
                    Plan::Read(reads) => {
                        for read in reads {
                            facts.learn(requests.read(&mut self.push, &facts, read, &peers).await, now);
                        }
                    }
                    Plan::Write(writes) => {
                        for write in writes {
                            let reply = requests.write(&mut self.push, &facts, &write).await;
                            has_written |= reply.is_ok();
                            facts.learn_from(write, reply, now);
                        }
                    }
                    Plan::Done(conclusion) => {
                        self.memory = facts.memory;
                        return Ok(conclusion);
                    }
                }
            }
            Err(too_many_steps())
        }
        .await;
        (self.is_through, self.result) = match concluded {
            Ok(it) => {
                let is_applied = it.result.completion == Completion::Applied && !it.needs_clearance;
                ((is_applied && it.follows.is_empty()) || it.result.is_uninstalled(), it.result)
            }
            Err(failure) => (true, unobserved(deployment, &goal, failure)),
        };
        has_written
    }

    async fn start(
        &mut self,
        requests: &mut Requests,
        deployment: &Arc<BundleDeployment>,
        goal: Goal,
        clearance: Clearance,
    ) -> Result<Start> {
        let (name, records) = (deployment.name_str(), &mut requests.records);
        let (mut latest, mut others) = records.newest_for(deployment).await?;
        if matches!(goal, Goal::Uninstall) {
            pick_to_uninstall(name, &mut latest, &mut others);
        } else if self.push.before.is_none() {
            self.push.before =
                Some(latest.iter().chain(&others).next().map(|it| records.contents(it)).unwrap_or_default());
        }
        let owner = Owner::new(name, latest.as_ref().map_or_else(|| release_key(deployment), |it| it.key.clone()));
        Ok(Start {
            jobs: Ok(requests.objects.jobs_of(&owner)),
            deployment: deployment.clone(),
            clearance: Some(clearance),
            service_account: None,
            agent_namespace: String::new(),
            inputs: Ok(VERSION.into()),
            goal,
            owner,
            latest,
            others,
        })
    }
}
