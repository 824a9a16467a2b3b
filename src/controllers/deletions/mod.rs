//! The deletions controller. For each source it tells the deployments that have something to delete whether they may,
//! passes approvals on, and removes a BundleDeployment once it is uninstalled. It sleeps while nothing is to be deleted.

pub mod board;
mod neighbours;
mod observe;
mod order;
pub(crate) mod plan;
mod silence;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::board::{Board, key_of, source_of};
use self::observe::Observed;
use self::plan::{Order, Site, Source, is_concerned};
use super::bundle::is_in_scope;
use super::context::{Context, cluster_of, coalescing_delay, git_repo_of, helm_op_of};
use super::deployment::STUCK_REMOVALS;
use super::source::CONCURRENT_WRITES;
use crate::api::deletion::{Annotation, Clearance, Hold, Leaving, SourceKind, SourceRef};
use crate::api::keys::{annotation, finalizer};
use crate::api::{Bundle, BundleDeployment, Cluster};
use crate::deploy::plan::deletion::PATIENCE;
use crate::error_handling::Result;
use crate::k8s::{Cache, Cached, Index, Key, Meta, Subscription, found, input_differs};
use crate::status::{has_stock_agent, reach};
use crate::target;
use crate::together::together;

const WORKERS: usize = 4;

struct Controller {
    context: Arc<Context>,
    board: Arc<Board>,
    /// By source.
    concerned: Index<BundleDeployment>,
}

pub async fn run(context: Arc<Context>, board: Arc<Board>) {
    let concerned =
        context.deployments.index(|it| Vec::from_iter(SourceRef::of(it).filter(|_| is_concerned(it)).map(key_of)));
    let controller = Arc::new(Controller { context, board, concerned });
    let _subscriptions = subscribe(&controller);
    controller.board.queue.run(WORKERS, |key| controller.clone().pass(key)).await;
}

fn subscribe(controller: &Arc<Controller>) -> [Subscription; 7] {
    let context = &controller.context;
    let [deployments, bundles, repos, ops, clusters, groups, mappings] = std::array::from_fn(|_| controller.clone());
    [
        context.deployments.on_change(move |old, new| {
            if let Some(old) = old.filter(|old| Leaving::of(old).is_some() && new.and_then(Leaving::of).is_none()) {
                STUCK_REMOVALS.forget(|key| *key == Key::of(old));
            }
            let Some(source) = new.or(old).and_then(SourceRef::of) else { return };
            deployments.board.wake(Some(source.namespace));
            if new.is_some_and(is_concerned) {
                let key = key_of(source);
                let others = deployments.concerned.count(&key).saturating_sub(1);
                deployments.board.queue.add_after(key, coalescing_delay(others));
            }
        }),
        context.bundles.on_change(move |old, new| {
            let owner = new.and_then(|it| git_repo_of(it).map(|key| (SourceKind::GitRepo, key)));
            let owner = owner.or_else(|| new.and_then(helm_op_of).map(|key| (SourceKind::HelmOp, key)));
            bundles.after_change(old, new, owner.or_else(|| new.map(|it| (SourceKind::Bundle, Key::of(it)))));
        }),
        context
            .git_repos
            .on_change(move |old, new| repos.after_change(old, new, new.map(|it| (SourceKind::GitRepo, Key::of(it))))),
        context
            .helm_ops
            .on_change(move |old, new| ops.after_change(old, new, new.map(|it| (SourceKind::HelmOp, Key::of(it))))),
        context.clusters.on_change(move |old, new| {
            let facts = |it: &Cluster| {
                (
                    it.status.scheduled,
                    it.status.active_schedule,
                    it.status.agent.clone(),
                    it.status.report.failure_count,
                )
            };
            if input_differs(old, new) || old.map(facts) != new.map(facts) {
                clusters.board.wake(None);
            }
        }),
        context.groups.on_change(move |old, new| {
            if input_differs(old, new) {
                groups.board.wake(None);
            }
        }),
        context.mappings.on_change(move |_, _| mappings.board.wake(None)),
    ]
}

impl Controller {
    fn after_change<K: Cached>(&self, old: Option<&K>, new: Option<&K>, source: Option<(SourceKind, Key)>) {
        self.board.wake(new.or(old).map(Meta::namespace_str));
        if let Some((kind, key)) =
            source.filter(|_| new.is_some_and(|it| it.annotation(annotation::APPROVAL).is_some()))
        {
            self.board.queue.add(key_of(SourceRef { kind, namespace: &key.namespace, name: &key.name }));
        }
    }

    async fn pass(self: Arc<Self>, key: Key) -> Option<Duration> {
        let (context, of) = (&*self.context, source_of(&key)?);
        let mut concerned = self.concerned.get(&key);
        concerned.retain(|deployment| context.settings.shard.owns(&**deployment));
        // Before anything is read, so that no change falls in between.
        let size = context.bundles_of_git_repo.count(&Key::new(of.namespace, of.name));
        self.board.set_waiting(&key, (!concerned.is_empty()).then_some(size));
        let Observed { source, to_prompt } = observe::source(context, &self.board, of);
        let orders = self.orders(of, &source, concerned);
        let is_impatient = |order: &Order| matches!(order, Order::Clear(Some(it)) if it.held.as_ref().is_some_and(|it| !it.is_reported));
        let again = orders.iter().any(|(_, order)| is_impatient(order)).then_some(PATIENCE);
        let needs_neighbours = !orders.is_empty() && !source.is_deleting;

        let carried_out = async {
            let writes = orders.into_iter().map(|(deployment, order)| self.carry_out_and_note(deployment, order));
            let done: Result<()> = together(CONCURRENT_WRITES, writes).await.into_iter().collect();
            for repo in to_prompt.iter().filter(|_| needs_neighbours) {
                let prompt = observe::prompt_for(context, repo);
                annotate(&context.git_repos, repo, annotation::FETCH, Some(&prompt)).await?;
            }
            done?;
            self.use_up_approvals(of, &source).await
        };
        context.reporter.retry::<BundleDeployment>(&key, carried_out.await).or(again)
    }

    fn orders(
        &self,
        of: SourceRef,
        source: &Source,
        concerned: Vec<Arc<BundleDeployment>>,
    ) -> Vec<(Arc<BundleDeployment>, Order)> {
        let (context, now, mut orders) = (&*self.context, Timestamp::now(), Vec::new());
        let mut by_cluster: BTreeMap<&str, Vec<&Arc<BundleDeployment>>> = BTreeMap::new();
        concerned.iter().for_each(|it| by_cluster.entry(it.namespace_str()).or_default().push(it));
        for (namespace, here) in by_cluster {
            let cluster = here.first().and_then(|it| cluster_of(it)).and_then(|key| context.clusters.get(&key));
            let is_its_home =
                |cluster: &Arc<Cluster>| cluster.status.namespace.is_empty() || cluster.status.namespace == namespace;
            let Some(cluster) = cluster.filter(is_its_home) else {
                // Nobody is left to uninstall them.
                let leaving = here.into_iter().filter(|it| Leaving::of(it).is_some());
                orders.extend(leaving.map(|it| (it.clone(), Order::Remove { keep_resources: false })));
                continue;
            };
            if cluster.is_deleting() {
                continue;
            }
            let mut deployments = context.deployments.in_namespace(namespace);
            if has_stock_agent(&cluster) {
                // It leaves in place what an agent of ours has written before it.
                let stale = deployments.iter_mut().filter(|it| it.status.intent.is_some());
                stale.for_each(|it| Arc::make_mut(it).status.intent = None);
            }
            let groups = context.groups.in_namespace(cluster.namespace_str());
            let unreadable = groups.iter().find_map(|group| context.groups.check_decoded(&Key::of(&**group)).err());
            let is_in_scope = |bundle: &Bundle| is_in_scope(context, bundle, &cluster);
            for candidate in &target::candidates([&*cluster], groups.iter().map(|group| &**group)) {
                let site = Site {
                    candidate,
                    reach: reach(&cluster, now),
                    deployments: &deployments,
                    is_in_scope: &is_in_scope,
                    hold: unreadable.as_ref().map(|failure| Hold::Unknown(failure.to_string())),
                };
                let planned = plan::plan(of, source, &site, now).into_iter();
                orders.extend(
                    planned
                        .filter(|(it, _)| context.settings.shard.owns(&***it))
                        .map(|(it, order)| (it.clone(), order)),
                );
            }
        }
        orders
    }

    async fn carry_out_and_note(&self, deployment: Arc<BundleDeployment>, order: Order) -> Result<()> {
        let (key, is_leaving) = (Key::of(&*deployment), Leaving::of(&deployment).is_some());
        let result = self.carry_out(deployment, order).await;
        let failure = result.as_ref().err().filter(|_| is_leaving && self.context.deployments.get(&key).is_some());
        STUCK_REMOVALS.note(&key, failure, self.context.reporter.retry_budget());
        result
    }

    async fn carry_out(&self, deployment: Arc<BundleDeployment>, order: Order) -> Result<()> {
        let (cache, key) = (&self.context.deployments, Key::of(&*deployment));
        let keep_resources = match order {
            Order::Clear(clearance) => {
                return annotate(cache, &deployment, Clearance::KEY, clearance.map(|it| it.text()).as_deref()).await;
            }
            Order::Remove { keep_resources } => keep_resources,
        };
        let mut deployment = deployment;
        if keep_resources && !deployment.spec.staged_options.keep_resources {
            let metadata = json!({"resourceVersion": deployment.resource_version()});
            let last_word = json!({"metadata": metadata, "spec": {"stagedOptions": {"keepResources": true}}});
            let Some(patched) = found(cache.merge_patch(&key, &last_word).await)? else { return Ok(()) };
            deployment = patched;
        }
        if !deployment.is_deleting() {
            // Not if it has come back meanwhile.
            cache.delete_unchanged(&deployment).await?;
        }
        match cache.get(&key).filter(|it| it.is_deleting() && it.metadata.uid == deployment.metadata.uid) {
            Some(deleting) => cache.remove_finalizer(&deleting, finalizer::BUNDLE_DEPLOYMENT).await,
            None => Ok(()),
        }
    }

    /// An approval reaches the deletions that are waiting now, and nothing later. One for another version is dropped.
    async fn use_up_approvals(&self, of: SourceRef<'_>, source: &Source) -> Result<()> {
        let (context, key) = (&*self.context, Key::new(of.namespace, of.name));
        for bundle in source.bundles.iter().filter(|bundle| context.settings.shard.owns(&***bundle)) {
            annotate(&context.bundles, bundle, annotation::APPROVAL, None).await?;
        }
        match (of.kind, source.approval.as_deref()) {
            (SourceKind::GitRepo, Some(seen)) => withdraw(context, &context.git_repos, &key, seen).await,
            (SourceKind::HelmOp, Some(seen)) => withdraw(context, &context.helm_ops, &key, seen).await,
            (SourceKind::Bundle, _) | (_, None) => Ok(()),
        }
    }
}

async fn withdraw<K: Cached>(context: &Context, cache: &Cache<K>, key: &Key, seen: &str) -> Result<()> {
    match context.ours(cache, key).filter(|it| it.annotation(annotation::APPROVAL) == Some(seen)) {
        Some(source) => annotate(cache, &source, annotation::APPROVAL, None).await,
        None => Ok(()),
    }
}

/// Sets or removes an annotation, unless it is so already.
async fn annotate<K: Cached>(cache: &Cache<K>, object: &Arc<K>, key: &str, value: Option<&str>) -> Result<()> {
    if object.annotation(key) == value {
        return Ok(());
    }
    let patch: Value = json!({"metadata": {"uid": object.uid(), "annotations": {key: value}}});
    Ok(found(cache.merge_patch(&Key::of(&**object), &patch).await).map(drop)?)
}
