//! A Bundle's status, from its targets and the rollout's plan.

use std::collections::HashSet;
use std::sync::Arc;

use super::removal;
use crate::api::deletion::Leaving;
use crate::api::{Bundle, BundleDeployment, BundleState, BundleStatus, PartitionStatus, WaitReason};
use crate::controllers::context::Context;
use crate::error_handling::{Failure, Outcome, Progress};
use crate::k8s::Meta;
use crate::status::{ChildKind, RollUp, Standing, deployment_standing, patience};
use crate::target::Target;
use crate::target::rollout::{Hold, Plan};

const MAX_LISTED_PARTITIONS: usize = 100;

pub fn keep_inherited(bundle: &Bundle, outcome: &mut Outcome) {
    let report = &bundle.status.report;
    if report.observed_generation == bundle.generation() && report.failures.iter().all(|it| it.condition.is_none()) {
        outcome.inherited.clone_from(&report.failures);
        outcome.inherited_unlisted = report.failure_count.saturating_sub(report.failures.len());
    }
}

/// Also fills in `outcome`. The report and display are left to the caller.
pub fn status(
    context: &Context,
    bundle: &Bundle,
    targets: &[Target],
    current: &[Option<Arc<BundleDeployment>>],
    plan: &Plan,
    failures: &[Option<Failure>],
    outcome: &mut Outcome,
) -> BundleStatus {
    let hold = plan.hold.as_ref().map(ToString::to_string);
    let mut standings: Vec<Standing> = (targets.iter().zip(current).zip(failures))
        .map(|((target, current), failure)| standing(target, current.as_deref(), failure.as_ref(), hold.as_deref()))
        .collect();
    if let Some(hold) = &plan.hold {
        pause_behind(hold, targets, current, &mut standings);
    }
    let partitions = plan.partitions.iter().take(MAX_LISTED_PARTITIONS).map(|partition| {
        let mut members = RollUp::new(ChildKind::Cluster);
        for standing in partition.members.iter().filter_map(|member| standings.get(*member)) {
            members.add("", Standing::new(standing.state, ""));
        }
        PartitionStatus { summary: members.counts().clone(), ..partition.status.clone() }
    });
    let partitions = partitions.collect();

    let mut roll_up = RollUp::new(ChildKind::Cluster);
    for ((target, standing), current) in targets.iter().zip(standings).zip(current) {
        let name = target.candidate.to_string();
        match current {
            Some(deployment) => roll_up.add_deployment(&name, standing, deployment, Some(target.candidate.cluster)),
            None if hold.is_some() => roll_up.add(&name, standing),
            None => {
                let advice = format!("see `plimsoll why cluster/{}`", target.candidate.cluster.name_str());
                roll_up.add_time_out(&name, patience::standstill("the cluster has no deployment", &advice));
                roll_up.add(&name, standing);
            }
        }
    }
    removal::add_leaving(context, &mut roll_up, removal::unwanted(context, bundle, targets));
    roll_up.pass_up(outcome);
    if let Some(hold) = plan.hold.as_ref().filter(|hold| hold.is_for_good()) {
        outcome.time_out = Some(patience::standstill("the rollout stands still", &hold.to_string()));
    }
    if let (Some(hold), Progress::Working(text) | Progress::Waiting(text) | Progress::Paused(text)) =
        (hold, &mut outcome.progress)
        && !text.contains(&hold)
    {
        *text = format!("{text}; {hold}");
    }
    BundleStatus {
        summary: roll_up.summary(),
        partitions,
        unavailable: plan.unavailable,
        max_unavailable: plan.max_unavailable,
        unavailable_partitions: plan.unavailable_partitions,
        max_unavailable_partitions: plan.max_unavailable_partitions,
        ..BundleStatus::default()
    }
}

/// A rollout that waits for nothing but paused clusters is itself paused.
fn pause_behind(
    hold: &Hold,
    targets: &[Target],
    current: &[Option<Arc<BundleDeployment>>],
    standings: &mut [Standing],
) {
    let paused = targets.iter().zip(&*standings).filter(|(_, standing)| standing.wait == WaitReason::Paused);
    let paused: HashSet<String> = paused.map(|(target, _)| target.candidate.to_string()).collect();
    if hold.is_for_good() || hold.clusters.is_empty() || !hold.clusters.iter().all(|name| paused.contains(name)) {
        return;
    }
    for ((target, current), standing) in targets.iter().zip(current).zip(standings) {
        if !is_promoted(target, current.as_deref()) {
            standing.wait = WaitReason::Paused;
        }
    }
}

fn wanted_id<'a>(target: &'a Target) -> &'a str {
    target.desired.as_ref().map_or("", |desired| &desired.deployment_id)
}

fn is_promoted(target: &Target, current: Option<&BundleDeployment>) -> bool {
    current.is_some_and(|deployment| deployment.spec.deployment_id == wanted_id(target))
}

fn standing(
    target: &Target,
    current: Option<&BundleDeployment>,
    failure: Option<&Failure>,
    hold: Option<&str>,
) -> Standing {
    if let Some(failure) = failure.filter(|failure| !failure.is_retryable()) {
        return Standing::new(BundleState::ErrApplied, failure.message());
    }
    let cluster = target.candidate.cluster;
    let mut standing = match current {
        Some(deployment) => deployment_standing(deployment, wanted_id(target), Some(cluster)),
        None => {
            let mut pending = Standing::new(BundleState::Pending, "");
            pending.on_cluster(cluster);
            pending
        }
    };
    // A held removal counts as ready, but this cluster is wanted again and has yet to be told.
    if standing.state == BundleState::Ready && current.is_some_and(|it| Leaving::of(it).is_some()) {
        standing = Standing::new(BundleState::WaitApplied, "");
    }
    if let Some(hold) = hold.filter(|_| !is_promoted(target, current) && standing.message.is_empty()) {
        standing.message = hold.to_owned();
    }
    standing
}
