//! The BundleDeployment controller of one cluster, in the controller and in the agent alike.

mod dependencies;
pub(crate) mod status;
mod stuck_removals;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::stuck_removals::STUCK_REMOVALS;
use super::agents::audience;
use super::context::{Context, cluster_of};
use super::driver::guarded;
use super::metrics::METRICS;
use super::report::Reporter;
use crate::api::BundleDeployment;
use crate::api::deletion::Leaving;
use crate::api::keys::annotation;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::pass_result::PassResult;
use crate::deploy::model::steps::{StepName, Steps};
use crate::deploy::plan::facts::Goal;
use crate::deploy::{AgentScope, Deployer, Destination, Upstream};
use crate::error_handling::{BESIDE_THE_STAGES, Progress, RECHECK_INTERVAL};
use crate::k8s::{Key, Meta, Queue, Subscription, WATCH_HEALTH};
use crate::target::safeguards;

const WORKERS: usize = 16;

pub struct Setup {
    pub target: Destination,
    pub upstream: Upstream,
    pub reporter: Arc<Reporter>,
    /// An agent has none: it may not watch Secrets and Contents upstream, so it looks at them again from time to time.
    pub context: Option<Arc<Context>>,
    /// False once the cluster is being taken out of the fleet, which must not uninstall anything.
    pub is_in_charge: Box<dyn Fn() -> bool + Send + Sync>,
}

struct Controller {
    deployer: Deployer,
    queue: Queue,
    reporter: Arc<Reporter>,
    is_in_charge: Box<dyn Fn() -> bool + Send + Sync>,
    context: Option<Arc<Context>>,
    only: Option<&'static str>,
    /// What has been pruned that no status tells of yet.
    untold: Mutex<HashMap<Key, Vec<ObjectId>>>,
}

/// The cache of deployments must be synced.
pub async fn run(setup: Setup) {
    run_scoped(setup, AgentScope::default(), None).await;
}

/// With `only`, it leaves every other deployment to somebody else.
pub(crate) async fn run_scoped(setup: Setup, scope: AgentScope, only: Option<&'static str>) {
    let Setup { target, upstream, reporter, context, is_in_charge } = setup;
    let queue = METRICS.queue("BundleDeployment");
    let controller = Arc::new(Controller {
        deployer: Deployer::scoped(target, scope, upstream, queue.clone()),
        queue,
        reporter,
        is_in_charge,
        context: context.clone(),
        only,
        untold: Mutex::default(),
    });
    let (woken, all) = (controller.clone(), controller.clone());
    let wake_all =
        move || all.deployer.upstream.deployments.wake_in(&all.deployer.upstream.namespace, &all.queue, |_| true);
    let _subscriptions = (
        controller.deployer.upstream.deployments.on_change(move |old, new| woken.after_change(old, new)),
        controller.context.is_none().then(|| WATCH_HEALTH.on_change(wake_all)),
        context.map(|context| subscribe_to_inputs(&controller, &context)),
    );
    tokio::join!(controller.find_orphans(), controller.queue.run(WORKERS, |key| controller.clone().guarded_pass(key)));
}

fn subscribe_to_inputs(controller: &Arc<Controller>, context: &Arc<Context>) -> [Subscription; 2] {
    let (secrets, contents) = (controller.clone(), controller.clone());
    [
        context.secrets.on_change(move |key| {
            let Upstream { deployments, namespace, .. } = &secrets.deployer.upstream;
            if *key.namespace == **namespace {
                let is_concerned = |it: &BundleDeployment| it.name_str() == &*key.name || has_failed(it);
                deployments.wake_in(namespace, &secrets.queue, is_concerned);
            }
        }),
        context.contents.on_change({
            let context = context.clone();
            move |_, new| {
                let users = new.into_iter().flat_map(|content| context.deployments_of_content.get(&Key::of(content)));
                let failed = users
                    .filter(|user| user.namespace_str() == contents.deployer.upstream.namespace && has_failed(user));
                failed.for_each(|user| contents.queue.add(Key::of(&*user)));
            }
        }),
    ]
}

/// Whoever deploys to the cluster next finds out for itself.
impl Drop for Controller {
    fn drop(&mut self) {
        STUCK_REMOVALS.forget(|key| *key.namespace == *self.deployer.upstream.namespace);
    }
}

fn has_failed(deployment: &BundleDeployment) -> bool {
    !deployment.status.report.failures.is_empty()
}

/// Its status was written while the CRD lacked our fields, which an agent has no other way to notice.
fn has_pruned_status(deployment: &BundleDeployment) -> bool {
    deployment.status.report.observed_generation == 0 && !deployment.status.report.conditions.is_empty()
}

impl Controller {
    /// A new commit label alone is no work.
    fn after_change(&self, old: Option<&BundleDeployment>, new: Option<&BundleDeployment>) {
        let upstream = &self.deployer.upstream;
        let Some(deployment) = new.or(old).filter(|it| it.namespace_str() == upstream.namespace) else { return };
        self.deployer.siblings.observe(old, new);
        if old.is_none() {
            STUCK_REMOVALS.forget(|key| *key == Key::of(deployment));
        }
        if upstream.serves(deployment) {
            self.deployer.note_version(deployment);
        }
        let work = |it: &BundleDeployment| {
            let orders = [annotation::LEAVING, annotation::CLEARANCE].map(|key| it.annotation(key).map(str::to_owned));
            let losses = (safeguards::check(it).is_err(), has_pruned_status(it));
            (it.metadata.uid.clone(), it.generation(), it.is_deleting(), upstream.serves(it), orders, losses)
        };
        let is_waiting = !deployment.status.report.is(crate::api::ConditionType::Ready)
            && old.map(|it| &it.metadata.labels) != new.map(|it| &it.metadata.labels);
        if upstream.serves(deployment) && (old.map(work) != new.map(work) || is_waiting) {
            self.queue.add(Key::of(deployment));
        }
    }

    /// Deployments that went while nobody was looking.
    async fn find_orphans(&self) {
        let (upstream, key) = (&self.deployer.upstream, Key::new(&self.deployer.upstream.namespace, ""));
        loop {
            let queue_missing = |keys: Vec<Key>| {
                keys.into_iter()
                    .filter(|key| upstream.deployments.get(key).is_none())
                    .for_each(|key| self.queue.add(key))
            };
            let found = self.deployer.with_releases().await.map(queue_missing);
            let Some(wait) = self.reporter.retry::<BundleDeployment>(&key, found) else { return };
            tokio::time::sleep(wait).await;
        }
    }

    async fn guarded_pass(self: Arc<Self>, key: Key) -> Option<Duration> {
        let cache = &self.deployer.upstream.deployments;
        guarded(&self.reporter, cache, &key, BESIDE_THE_STAGES, self.clone().pass(key.clone())).await
    }

    async fn pass(self: Arc<Self>, key: Key) -> Option<Duration> {
        let (deployer, cache) = (&self.deployer, &self.deployer.upstream.deployments);
        let (deployment, untold) = (cache.get(&key), self.untold.lock().remove(&key));
        if key.name.is_empty()
            || !(self.is_in_charge)()
            || self.only.is_some_and(|name| *key.name != *name)
            || deployment.as_ref().is_some_and(|it| !deployer.upstream.serves(it))
        {
            deployer.forget(&key.name);
            return None;
        }
        let Some(deployment) = deployment else { return self.uninstall_gone(&key).await };
        if Leaving::of(&deployment).is_none() && self.is_stray(&deployment) {
            return None;
        }
        let is_whole = cache.check_decoded(&key).and_then(|()| safeguards::check(&*deployment));
        let mut result = match (is_whole, Leaving::of(&deployment)) {
            (_, Some(_)) => deployer.pass(deployment.clone(), Goal::Uninstall).await,
            (Ok(()), None) => {
                let dependencies = dependencies::check(deployer, &deployment, &self.queue);
                deployer.pass(deployment.clone(), Goal::Deploy { dependencies }).await
            }
            (Err(failure), None) => PassResult { steps: Steps::of(StepName::Render, failure), ..PassResult::default() },
        };
        result.pruned.extend(untold.into_iter().flatten());
        // Only the status and the clearance may have changed since, or a write would be refused and the pass made again.
        let is_same_work = |new: &Arc<BundleDeployment>| {
            (&new.metadata.uid, new.generation(), Leaving::of(new))
                == (&deployment.metadata.uid, deployment.generation(), Leaving::of(&deployment))
        };
        let deployment = &cache.get(&key).filter(is_same_work).unwrap_or(deployment.clone());
        let mut outcome = status::outcome(deployment, &result);
        if let (Progress::Waiting(_), Some((patience, failure))) = (&outcome.progress, &mut outcome.time_out)
            && let Some(reference) = dependencies::absent(deployer, deployment, &self.queue)
        {
            let context = self.context.as_deref();
            if let Some((grace, absent)) = dependencies::not_found(context, deployment, reference) {
                (*patience, *failure) = (grace.min(*patience), status::placed(deployment, &absent));
            }
            // No Bundle wakes a deployment.
            outcome.expire_in(RECHECK_INTERVAL);
        }
        // An agent has no other status in which to tell of its watches.
        outcome.record(BESIDE_THE_STAGES, self.context.is_none().then(|| WATCH_HEALTH.failure()).flatten());
        let status = |report| status::status(deployment, &result, report);
        let next = self.reporter.report(cache, deployment, outcome, status).await;
        if !next.stored && !result.pruned.is_empty() {
            self.untold.lock().insert(key.clone(), result.pruned);
        }
        // No event tells of a restored CRD.
        let recheck = cache.get(&key).is_some_and(|it| has_pruned_status(&it)).then_some(RECHECK_INTERVAL);
        next.soonest().into_iter().chain(recheck).min()
    }

    fn is_stray(&self, deployment: &BundleDeployment) -> bool {
        let cluster = self.context.as_ref().and_then(|it| Some((it.clusters.get(&cluster_of(deployment)?)?, it)));
        audience::is_stray(deployment, cluster.as_ref().map(|(cluster, it)| (&**cluster, &*it.settings.namespace)))
    }

    /// There is no status to write.
    async fn uninstall_gone(&self, key: &Key) -> Option<Duration> {
        let result = self.deployer.uninstall_gone(&key.name).await;
        if result.is_uninstalled() {
            self.deployer.forget(&key.name);
        }
        let failure = result.steps.stop().and_then(|(_, found)| found.blocker());
        STUCK_REMOVALS.note(key, failure, self.reporter.retry_budget());
        let retry = self.reporter.retry::<BundleDeployment>(key, failure.cloned().map_or(Ok(()), Err));
        retry.into_iter().chain(result.expires_in.filter(|_| !result.is_uninstalled())).min()
    }
}
