//! The BundleDeployment controller of one cluster, in the controller and in the agent alike.

mod dependencies;
mod status;

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::metrics::METRICS;
use super::report::Reporter;
use crate::api::BundleDeployment;
use crate::api::keys::finalizer;
use crate::deploy::{Account, Deployer, StepName, Target, Trail, Upstream};
use crate::k8s::{Key, Meta, Queue, Subscription};

const WORKERS: usize = 16;

pub struct Setup {
    pub target: Target,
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
}

/// The cache of deployments must be synced.
pub async fn run(setup: Setup) {
    let Setup { target, upstream, reporter, context, is_in_charge } = setup;
    let queue = METRICS.queue("BundleDeployment");
    let controller = Arc::new(Controller {
        deployer: Deployer::new(target, upstream, queue.clone()),
        queue,
        reporter,
        is_in_charge,
    });
    let woken = controller.clone();
    let _subscriptions = (
        controller.deployer.upstream.deployments.on_change(move |old, new| woken.after_change(old, new)),
        context.map(|context| subscribe_to_inputs(&controller, &context)),
    );
    tokio::join!(controller.find_orphans(), controller.queue.run(WORKERS, |key| controller.clone().pass(key)));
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

fn has_failed(deployment: &BundleDeployment) -> bool {
    !deployment.status.report.failures.is_empty()
}

impl Controller {
    /// A new commit label alone is no work.
    fn after_change(&self, old: Option<&BundleDeployment>, new: Option<&BundleDeployment>) {
        let upstream = &self.deployer.upstream;
        let Some(deployment) = new.or(old).filter(|it| it.namespace_str() == upstream.namespace) else { return };
        self.deployer.siblings.observe(old, new);
        if upstream.serves(deployment) {
            self.deployer.note_version(deployment);
        }
        let work =
            |it: &BundleDeployment| (it.metadata.uid.clone(), it.generation(), it.is_deleting(), upstream.serves(it));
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

    async fn pass(self: Arc<Self>, key: Key) -> Option<Duration> {
        let (deployer, cache) = (&self.deployer, &self.deployer.upstream.deployments);
        let deployment = cache.get(&key);
        if key.name.is_empty()
            || !(self.is_in_charge)()
            || deployment.as_ref().is_some_and(|it| !deployer.upstream.serves(it))
        {
            deployer.forget(&key.name);
            return None;
        }
        let account = match &deployment {
            Some(deployment) if !deployment.is_deleting() => match cache.check_decoded(&key) {
                Ok(()) => deployer.converge(deployment, dependencies::check(deployer, deployment, &self.queue)).await,
                Err(failure) => Account { trail: Trail::of(StepName::Render, failure), ..Account::default() },
            },
            Some(_) | None => deployer.uninstall(&key.name, deployment.as_ref()).await,
        };
        // Only the status may have changed since, or a write would be refused and the pass made again.
        let newer = |old: &Arc<BundleDeployment>| {
            cache.get(&key).filter(|new| new.metadata.uid == old.metadata.uid && new.generation() == old.generation())
        };
        let deployment = deployment.map(|old| newer(&old).unwrap_or(old));
        let is_uninstalled = deployment.as_ref().is_none_or(|it| it.is_deleting()) && account.trail.is_clear();
        let Some(deployment) = deployment.as_ref().filter(|_| !is_uninstalled) else {
            return self.end_uninstall(&key, deployment.as_deref(), &account).await;
        };
        let outcome = status::outcome(deployment, &account);
        let status = |report| status::status(deployment, &account, report);
        self.reporter.report(cache, deployment, outcome, status).await.soonest()
    }

    /// There is no status to write, or none is needed.
    async fn end_uninstall(
        &self,
        key: &Key,
        deployment: Option<&BundleDeployment>,
        account: &Account,
    ) -> Option<Duration> {
        let mut result = account.trail.stop().and_then(|(_, finding)| finding.blocker()).cloned().map_or(Ok(()), Err);
        if account.trail.is_clear() {
            self.deployer.forget(&key.name);
            if let Some(deployment) = deployment {
                result =
                    self.deployer.upstream.deployments.remove_finalizer(deployment, finalizer::BUNDLE_DEPLOYMENT).await;
            }
        }
        self.reporter
            .retry::<BundleDeployment>(key, result)
            .into_iter()
            .chain(account.expires_in.filter(|_| !account.trail.is_clear()))
            .min()
    }
}
