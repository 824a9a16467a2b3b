//! The ClusterGroup controller: sums up the members.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;

use super::context::{Context, coalescing_delay};
use super::metrics::METRICS;
use crate::api::{Cluster, ClusterGroup, ConditionType};
use crate::error_handling::{Outcome, Result};
use crate::k8s::{Key, Meta};
use crate::status::{group_roll_up, group_status};
use crate::target::Selector;

const WORKERS: usize = 2;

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
    queue.run(WORKERS, |key| pass(context.clone(), key)).await;
}

async fn pass(context: Arc<Context>, key: Key) -> Option<Duration> {
    let Some(group) = context.ours(&context.groups, &key) else {
        return context.reporter.retry::<ClusterGroup>(&key, Ok(()));
    };
    let mut outcome = Outcome::default();
    let members = outcome.check(ConditionType::Processed, members(&context, &group)).unwrap_or_default();
    let roll_up = group_roll_up(&members);
    roll_up.pass_up(&mut outcome);
    let status = |report| group_status(&members, &roll_up, report);
    context.reporter.report(&context.groups, &group, outcome, status).await.soonest()
}

fn members(context: &Context, group: &ClusterGroup) -> Result<Vec<Arc<Cluster>>> {
    context.groups.check_decoded(&Key::of(group))?;
    let Some(selector) = &group.spec.selector else { return Ok(Vec::new()) };
    let selector = Selector::new(selector).map_err(|failure| failure.context("spec.selector"))?;
    let mut clusters = context.clusters.in_namespace(group.namespace_str());
    clusters.retain(|cluster| selector.matches(cluster.labels()));
    Ok(clusters)
}
