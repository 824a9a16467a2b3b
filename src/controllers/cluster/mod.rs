//! The Cluster controller: gives each cluster its namespace and its deployer, and sums up its deployments.

pub mod bootstrap;
mod deployers;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::ObjectMeta;

pub use self::bootstrap::local_cluster;
use self::deployers::Deployers;
pub(crate) use self::deployers::kubeconfig_secret;
use super::agents::{Importer, fields_without_effect, held_back};
use super::beside_fleet::rivals;
use super::config::{self, CONFIG};
use super::context::{Context, bundle_of, cluster_of, coalescing_delay};
use super::deployment::STUCK_REMOVALS;
use super::metrics::METRICS;
use super::report::PROGRESS_DELAY;
use super::{driver, schedule};
use crate::api::keys::{finalizer, label};
use crate::api::{Cluster, ClusterStatus, ConditionType, Reason, Report, StringMap};
use crate::error_handling::{Failure, Outcome, Progress, Result};
use crate::k8s::{Key, Meta, Queue, Subscription, call, input_differs, unless_exists};
use crate::names::cluster_namespace;
use crate::status::{Agent, DeployLabel, Reach, cluster_roll_up, cluster_status, is_left_by_fleet, reach, removals};

const WORKERS: usize = 8;
/// Nothing waits for a Cluster's sums, and a push would otherwise write them several times.
const COALESCING: Duration = Duration::from_millis(250);

struct Controller {
    context: Arc<Context>,
    queue: Queue,
    deployers: Deployers,
    importer: Importer,
}

pub async fn run(context: Arc<Context>) {
    let queue = METRICS.queue("Cluster");
    let (deployers, importer) = (Deployers::new(queue.clone()), Importer::default());
    let controller = Arc::new(Controller { context, queue, deployers, importer });
    let _subscriptions = subscribe(&controller);
    let (woken, shared) = (controller.clone(), controller.context.clone());
    let wake_all = move || woken.context.clusters.list().iter().for_each(|it| woken.queue.add(Key::of(&**it)));
    let _rivals = rivals::on_change(&controller.context, wake_all.clone());
    let after_config = wake_all.clone();
    let _config = controller.context.config_maps.on_change(move |key| {
        if CONFIG.has(&shared, key) {
            after_config();
        }
    });
    tokio::join!(
        STUCK_REMOVALS.on_change(wake_all),
        bootstrap::run(&controller.context),
        controller.queue.run(WORKERS, |key| controller.clone().guarded_pass(key))
    );
}

/// How long a deployer has to report on a new version before its Cluster says that it waits. If the report is Ready,
/// the Cluster's status needs no write at all. The reports of many clusters queue up at the API server.
fn time_to_report(clusters: usize) -> Duration {
    PROGRESS_DELAY + Duration::from_millis(10) * clusters.min(900) as u32
}

fn subscribe(controller: &Arc<Controller>) -> [Subscription; 6] {
    let context = &controller.context;
    let [clusters, deployments, namespaces, secrets, schedules, groups] = std::array::from_fn(|_| controller.clone());
    [
        context.clusters.on_change(move |old, new| {
            let facts = |Cluster { status, .. }: &Cluster| {
                let conditions = &status.report.conditions;
                let has_stale = conditions.iter().any(is_left_by_fleet);
                (status.agent.clone(), status.namespace.clone(), removals::failures(conditions), has_stale)
            };
            if let Some(cluster) = new.or(old).filter(|_| input_differs(old, new) || old.map(facts) != new.map(facts)) {
                clusters.queue.add(Key::of(cluster));
            }
        }),
        context.deployments.on_change(move |old, new| {
            if let Some(key) = new.or(old).and_then(cluster_of) {
                let size = deployments.context.clusters.get(&key).map_or(0, |it| it.status.summary.desired_ready);
                let is_new_version = old.zip(new).is_some_and(|(old, new)| old.generation() != new.generation());
                let bundle = new.and_then(bundle_of).filter(|_| is_new_version);
                let delay = bundle
                    .map_or(COALESCING, |it| time_to_report(deployments.context.deployments_of_bundle.count(&it)));
                deployments.queue.add_after(key, delay.max(coalescing_delay(size)));
            }
        }),
        context.namespaces.on_change(move |old, new| {
            let home =
                new.or(old).and_then(|it| it.annotation(label::CLUSTER_NAMESPACE).zip(it.annotation(label::CLUSTER)));
            home.into_iter().for_each(|(namespace, name)| namespaces.queue.add(Key::new(namespace, name)));
        }),
        context.secrets.on_change(move |key| {
            let readers = [secrets.deployers.that_read(key), Importer::that_read(&secrets.context, key)];
            readers.into_iter().flatten().for_each(|cluster| secrets.queue.add(cluster));
        }),
        context.schedules.on_change(move |old, new| schedules.wake_namespace_of(old, new)),
        context.groups.on_change(move |old, new| groups.wake_namespace_of(old, new)),
    ]
}

impl Controller {
    fn wake_namespace_of<K: kube::Resource>(&self, old: Option<&K>, new: Option<&K>) {
        if let Some(object) = new.or(old).filter(|_| input_differs(old, new)) {
            self.context.clusters.wake_in(object.namespace_str(), &self.queue, |_| true);
        }
    }

    async fn guarded_pass(self: Arc<Self>, key: Key) -> Option<Duration> {
        let Context { reporter, clusters, .. } = &*self.context;
        driver::guarded(reporter, clusters, &key, ConditionType::Processed, self.clone().pass(key.clone())).await
    }

    /// Every shard deploys its own bundles to a cluster; one of them writes the Cluster's status.
    async fn pass(self: Arc<Self>, key: Key) -> Option<Duration> {
        let ground = config::adopt_ground(&self.context).await;
        let (context, now) = (&self.context, Timestamp::now());
        let Some(mut cluster) = context.clusters.get(&key) else {
            self.deployers.forget(&key);
            self.importer.forget(&key);
            return context.reporter.retry::<Cluster>(&key, Ok(()));
        };
        let (reach, namespace) = (reach(&cluster, now), cluster_namespace(&key.namespace, &key.name));
        let deployer = self.deployers.reconcile(context, &cluster, reach, &namespace).await;
        if !context.settings.shard.owns(&*cluster) {
            let retry = context.reporter.retry::<Cluster>(&key, deployer.map(drop));
            return if let Reach::Agent(Agent::Alive { silent_in }) = reach { Some(silent_in) } else { retry };
        }
        if cluster.is_deleting() {
            let Err(failure) = self.finalize(&cluster, &namespace).await else {
                return context.reporter.retry::<Cluster>(&key, Ok(()));
            };
            let outcome = Outcome::of(ConditionType::Processed, Err(failure));
            let status = |report| ClusterStatus { report, ..cluster.status.clone() };
            return context.reporter.report(&context.clusters, &cluster, outcome, status).await.soonest();
        }

        let mut outcome = Outcome::default();
        let prepared = self.prepare(&mut cluster, &namespace).await;
        let has_namespace = outcome.check(ConditionType::Processed, prepared).is_some();
        if cluster.status.agent.last_seen.is_some() && cluster.status.agent.heartbeat_seconds == 0 {
            outcome.check(ConditionType::Processed, ground);
        }
        outcome.check(ConditionType::Processed, check_not_contested(&cluster, reach));
        let is_reached = outcome.check(ConditionType::Processed, deployer.map_err(|failure| failure.on_cluster(&key)));
        if is_reached == Some(true) {
            outcome.check(ConditionType::Processed, self.importer.reconcile(context, &cluster, reach).await);
        }
        let is_open = schedule::is_open_for(context, &cluster, now, &mut outcome);
        let roll_up = cluster_roll_up(&cluster, reach, context.deployments.in_namespace(&namespace), &mut outcome);
        let is_gone = |it: &Key| *it.namespace == *namespace && context.deployments.get(it).is_none();
        outcome.inherited.extend(STUCK_REMOVALS.shown(is_gone));
        let mut warnings = fields_without_effect(&cluster, context.duties.agent.is_some());
        warnings.extend(held_back(context, &cluster, reach));
        let rivals = rivals::running(context);
        warnings.extend(rivals::warning(&rivals));
        outcome.warnings = Some(warnings);
        if is_reached != Some(true) || !has_namespace {
            super::source::limit_progress(&mut outcome, Progress::Unknown);
        }
        let namespace = if has_namespace { namespace } else { cluster.status.namespace.clone() };
        let (scheduled, active_schedule) = (is_open.is_some(), is_open == Some(true));
        // Bundles wait for these, so they are no mere progress.
        outcome.input_changed = (&namespace, scheduled, active_schedule)
            != (&cluster.status.namespace, cluster.status.scheduled, cluster.status.active_schedule);
        let status = |mut report: Report| {
            // While Fleet runs, it would only write them again.
            report.conditions.retain(|it| !rivals.is_empty() || !is_left_by_fleet(it));
            ClusterStatus { namespace, scheduled, active_schedule, ..cluster_status(&cluster.status, &roll_up, report) }
        };
        context.reporter.report(&context.clusters, &cluster, outcome, status).await.soonest()
    }

    async fn prepare(&self, cluster: &mut Arc<Cluster>, namespace: &str) -> Result<()> {
        let (context, key) = (&*self.context, Key::of(&**cluster));
        driver::admit(&context.clusters, cluster, Some(finalizer::CLUSTER)).await?;
        match context.namespaces.get(&Key::new("", namespace)) {
            Some(existing) if existing.is_deleting() => {
                self.release_deployments(namespace).await?;
                let message = format!("the cluster's namespace {namespace} is being deleted, and will be made anew");
                Err(Failure::new(Reason::NamespaceTerminating, message))
            }
            Some(_) => Ok(()),
            None => {
                let home = [(label::CLUSTER_NAMESPACE, &key.namespace), (label::CLUSTER, &key.name)];
                create_namespace(context, namespace, home.map(|(key, value)| (key.into(), value.to_string())).into())
                    .await
            }
        }
    }

    /// The workloads stay. An agent's rights go first, so that it cannot take the empty namespace for an order.
    async fn finalize(&self, cluster: &Cluster, namespace: &str) -> Result<()> {
        let context = &*self.context;
        if let Some(existing) = context.namespaces.get_live(&Key::new("", namespace)).await? {
            let bindings = Api::<RoleBinding>::namespaced(context.client.clone(), namespace);
            let (how, all) = (DeleteParams::default(), ListParams::default());
            call("revoke the agent's rights", bindings.delete_collection(&how, &all)).await?;
            if !existing.is_deleting() {
                context.namespaces.delete(&existing).await?;
            }
            self.release_deployments(namespace).await?;
        }
        context.clusters.remove_finalizer(cluster, finalizer::CLUSTER).await
    }

    async fn release_deployments(&self, namespace: &str) -> Result<()> {
        for deployment in self.context.deployments.in_namespace(namespace) {
            self.context.deployments.remove_finalizer(&deployment, finalizer::BUNDLE_DEPLOYMENT).await?;
        }
        Ok(())
    }
}

fn check_not_contested(cluster: &Cluster, reach: Reach) -> Result<()> {
    if DeployLabel::of(cluster) == Some(DeployLabel::Direct) && matches!(reach, Reach::Agent(Agent::Alive { .. })) {
        let message = format!(
            "direct mode is refused while the agent is alive; remove the agent, or the label {}",
            label::DEPLOY
        );
        return Err(Failure::new(Reason::SpecInvalid, message).tolerated());
    }
    Ok(())
}

async fn create_namespace(context: &Context, name: &str, annotations: StringMap) -> Result<()> {
    let labels = (!annotations.is_empty()).then(|| [(label::MANAGED.into(), "true".into())].into());
    let metadata =
        ObjectMeta { name: Some(name.into()), labels, annotations: Some(annotations), ..ObjectMeta::default() };
    let (api, namespace) = (Api::all(context.client.clone()), Namespace { metadata, ..Namespace::default() });
    unless_exists(call(format!("create Namespace {name}"), api.create(&PostParams::default(), &namespace)).await)
}
