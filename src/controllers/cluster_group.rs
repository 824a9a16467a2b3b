//! The ClusterGroup controller: sums up the members.

use std::sync::Arc;

use kube::ResourceExt;

use super::context::{Context, coalescing_delay};
use super::driver::{self, Reconciler, StatusOf};
use super::metrics::METRICS;
use crate::api::{Cluster, ClusterGroup, ConditionType};
use crate::error_handling::{Outcome, Result};
use crate::k8s::{Cache, Key, Meta};
use crate::status::{group_roll_up, group_status};
use crate::target::Selector;

const WORKERS: usize = 2;

struct Controller(Arc<Context>);

pub async fn run(context: Arc<Context>) {
    let queue = METRICS.queue("ClusterGroup");
    let (woken, groups) = (queue.clone(), context.groups.clone());
    let _subscriptions = [
        context.groups.wake_on_input(&queue),
        context.clusters.on_change(move |old, new| {
            for group in new.or(old).into_iter().flat_map(|cluster| groups.in_namespace(cluster.namespace_str())) {
                woken.add_after(Key::of(&*group), coalescing_delay(group.status.cluster_count));
            }
        }),
    ];
    driver::run(&context, Arc::new(Controller(context.clone())), &queue, WORKERS).await;
}

impl Reconciler for Controller {
    type Object = ClusterGroup;
    type Found = Vec<Arc<Cluster>>;
    const CONDITION: ConditionType = ConditionType::Processed;

    fn cache(&self) -> &Cache<ClusterGroup> {
        &self.0.groups
    }

    async fn converge(&self, group: &ClusterGroup, _: &mut Outcome) -> Result<Self::Found> {
        let Some(selector) = &group.spec.selector else { return Ok(Vec::new()) };
        let selector = Selector::new(selector).map_err(|failure| failure.context("spec.selector"))?;
        let mut clusters = self.0.clusters.in_namespace(group.namespace_str());
        clusters.retain(|cluster| selector.matches(cluster.labels()));
        Ok(clusters)
    }

    fn sum_up(
        &self,
        _: &ClusterGroup,
        members: Option<Self::Found>,
        outcome: &mut Outcome,
    ) -> StatusOf<'_, ClusterGroup> {
        let members = members.unwrap_or_default();
        let roll_up = group_roll_up(&members);
        roll_up.pass_up(outcome);
        Box::new(move |report| group_status(&members, &roll_up, report))
    }
}
