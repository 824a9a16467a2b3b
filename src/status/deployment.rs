//! How one BundleDeployment stands, whether our deployer or a stock Fleet agent wrote its status.

use super::Standing;
use crate::api::deletion::{Clearance, Departure, Hold, Leaving};
use crate::api::{
    BundleDeployment, BundleDeploymentDisplay, BundleDeploymentSpec, BundleDeploymentStatus, BundleState, Cluster,
    Condition, ConditionType, FailureEntry, Reason, Report, StepOutcome, Truth, WaitReason,
};
use crate::error_handling::presentable;
use crate::k8s::Meta;

/// How a stock agent words a wait for `dependsOn`, which it reports as an error.
const STOCK_DEPENDENCY_WAIT: &str = "dependent bundle(s) are not ready";

/// The state that Fleet's rules give.
pub fn deployment_state(spec: &BundleDeploymentSpec, status: &BundleDeploymentStatus) -> BundleState {
    let deploy_failed = status.report.condition(ConditionType::Deployed).is_some_and(|it| it.status == Truth::False);
    if deploy_failed && (is_ours(status) || status.applied_deployment_id != spec.deployment_id) {
        BundleState::ErrApplied
    } else if spec.deployment_id.is_empty() && !spec.staged_deployment_id.is_empty() {
        BundleState::OutOfSync
    } else if status.applied_deployment_id != spec.deployment_id {
        BundleState::WaitApplied
    } else if !status.ready && !is_overridden(status) {
        BundleState::NotReady
    } else if spec.deployment_id != spec.staged_deployment_id {
        BundleState::OutOfSync
    } else if !status.non_modified {
        BundleState::Modified
    } else {
        BundleState::Ready
    }
}

/// A revision made by hand stands on top of ours, whose health is therefore not looked at.
fn is_overridden(status: &BundleDeploymentStatus) -> bool {
    !status.non_modified && status.steps.iter().any(|it| it.name == "health" && it.outcome == StepOutcome::Pending)
}

pub fn deployment_display(deployment: &BundleDeployment, status: &BundleDeploymentStatus) -> BundleDeploymentDisplay {
    let text = |kind| match status.report.condition(kind) {
        Some(condition) if condition.status == Truth::False => format!("Error: {}", condition.message),
        Some(condition) => condition.status.to_string(),
        None => String::new(),
    };
    BundleDeploymentDisplay {
        deployed: text(ConditionType::Deployed),
        monitored: text(ConditionType::Monitored),
        state: deployment_state(&deployment.spec, status).to_string(),
    }
}

/// A stock agent's conditions name no generation.
fn is_ours(status: &BundleDeploymentStatus) -> bool {
    status.report.conditions.iter().any(|condition| condition.observed_generation.is_some())
}

/// Whether our deployer writes its status. A stock agent that comes back leaves our conditions in place for as long as
/// it agrees with them.
pub(super) fn is_self_reporting(deployment: &BundleDeployment, cluster: Option<&Cluster>) -> bool {
    is_ours(&deployment.status) && !cluster.is_some_and(super::has_stock_agent)
}

/// How a deployment counts in its parents. `wanted_id` is the newest ID, which a rollout may not have promoted yet.
pub fn deployment_standing(deployment: &BundleDeployment, wanted_id: &str, cluster: Option<&Cluster>) -> Standing {
    let is_from_us = is_self_reporting(deployment, cluster);
    let mut standing = if is_from_us { from_ours(deployment) } else { from_stock_agent(deployment) };
    if may_quote_secrets(deployment, cluster) {
        withhold_words(&mut standing, deployment);
    }
    let BundleDeployment { spec, status, .. } = deployment;
    let is_behind = status.applied_deployment_id != wanted_id || spec.deployment_id != wanted_id;
    if let Some(leaving) = Leaving::of(deployment) {
        standing = of_leaving(deployment, leaving, standing);
    } else if is_behind && standing.state != BundleState::ErrApplied {
        standing.state = BundleState::WaitApplied;
        if spec.paused || spec.off_schedule {
            standing.state = BundleState::OutOfSync;
            standing.wait = WaitReason::Paused;
            standing.message = if spec.paused { "paused".into() } else { why_shut(cluster) };
        }
    }
    if let Some(cluster) = cluster {
        standing.on_cluster(cluster);
    }
    standing
}

/// It has decrypted values, and an agent that does not know which they are.
pub(crate) fn may_quote_secrets(deployment: &BundleDeployment, cluster: Option<&Cluster>) -> bool {
    let is_masked = || is_ours(&deployment.status) && cluster.is_none_or(super::can_decrypt);
    !deployment.spec.options.decrypted_values().is_empty() && !is_masked()
}

/// What such an agent writes cannot be helped, but it goes no further.
fn withhold_words(standing: &mut Standing, deployment: &BundleDeployment) {
    let pointer = format!(
        "the agent's words may quote decrypted values; read them with `kubectl describe bundledeployment -n {} {}`",
        deployment.namespace_str(),
        deployment.name_str()
    );
    let own = Some(&mut standing.message).filter(|it| !it.is_empty() && !it.contains(STOCK_DEPENDENCY_WAIT));
    let messages = standing.failures.iter_mut().map(|failure| &mut failure.message).chain(own);
    messages.for_each(|message| message.clone_from(&pointer));
    standing.modified.iter_mut().for_each(|object| object.patch.clear());
    standing.non_ready.iter_mut().for_each(|object| object.summary.message.clear());
}

/// A Cluster lists the Schedule that stays shut because it cannot be read.
fn why_shut(cluster: Option<&Cluster>) -> String {
    let mut failures = cluster.into_iter().flat_map(|cluster| &cluster.status.report.failures);
    let is_about_a_schedule = |it: &&FailureEntry| {
        it.place.bundle.is_none() && it.place.object.as_ref().is_some_and(|object| object.starts_with("Schedule "))
    };
    failures.find(is_about_a_schedule).map_or("outside its Schedule's window", |it| &it.message).into()
}

/// `reported` is what its status comes to. A held removal is tolerated, unless it waits for the cluster to thaw or is
/// all that keeps a deleted object there.
fn of_leaving(deployment: &BundleDeployment, leaving: Leaving, reported: Standing) -> Standing {
    let clearance = Clearance::of(deployment).unwrap_or_default();
    let has_begun = deployment.status.intent.as_ref().is_some_and(|said| said.leaving == leaving.mark);
    let uninstalling = |words: &str| Standing::new(BundleState::WaitApplied, words);
    let failures = match &clearance.held {
        Some(held) if held.is_reported => {
            let (reason, message) = (Reason::DeletionHeld, held.message.clone());
            vec![FailureEntry { reason, message, tolerated: true, since: held.since, ..FailureEntry::default() }]
        }
        Some(held) => return uninstalling(&held.message),
        None if !has_begun => return uninstalling("uninstalling"),
        None if reported.failures.iter().any(|failure| !failure.tolerated) => return reported,
        None if reported.wait == WaitReason::Paused => reported.failures,
        None if reported.message.is_empty() => return uninstalling("uninstalling"),
        None => return Standing { failures: reported.failures, ..uninstalling(&reported.message) },
    };
    let standing = match (&clearance.hold, leaving.departure) {
        (Some(Hold::Frozen(why)), _) => Standing::new(BundleState::OutOfSync, why),
        (_, Departure::Deleted) => Standing::new(BundleState::OutOfSync, "its deletion is held"),
        _ => Standing::new(BundleState::Ready, ""),
    };
    Standing { wait: WaitReason::Paused, failures, ..standing }
}

fn from_ours(deployment: &BundleDeployment) -> Standing {
    let (status, report) = (&deployment.status, &deployment.status.report);
    if report.observed_generation != deployment.generation() {
        return Standing::new(BundleState::WaitApplied, "");
    }
    let state = match deployment_state(&deployment.spec, status) {
        BundleState::Ready if !report.is(ConditionType::Ready) => BundleState::NotReady,
        state => state,
    };
    Standing {
        wait: report.wait_reason().unwrap_or(WaitReason::Progressing),
        failures: report.failures.clone(),
        unlisted_failures: report.failure_count.saturating_sub(report.failures.len()),
        ..Standing::new(state, cause_or_progress(report))
    }
    .with_objects_of(status)
}

/// Without the reason and the counts that the Ready message of a stalled object has around its cause.
pub(super) fn cause_or_progress(report: &Report) -> &str {
    let cause = report.failures.first().filter(|_| report.is(ConditionType::Stalled));
    cause.map_or(report.ready_message(), |failure| &failure.message)
}

fn from_stock_agent(deployment: &BundleDeployment) -> Standing {
    let status = &deployment.status;
    let is_applied = status.applied_deployment_id == deployment.spec.deployment_id;
    let complaint = |kind| status.report.condition(kind).filter(|condition| condition.status == Truth::False);
    let complaint = complaint(ConditionType::Deployed).or_else(|| {
        complaint(ConditionType::Installed).or_else(|| complaint(ConditionType::Monitored)).filter(|_| is_applied)
    });
    let state = deployment_state(&deployment.spec, status);
    match complaint {
        Some(wait) if wait.message.contains(STOCK_DEPENDENCY_WAIT) => {
            Standing { wait: WaitReason::DependencyNotReady, ..Standing::new(BundleState::WaitApplied, &wait.message) }
        }
        Some(error) => Standing {
            failures: vec![agent_reported(error)],
            ..Standing::new(state.max(BundleState::NotReady), &error.message)
        },
        None if is_applied => Standing::new(state, "").with_objects_of(status),
        None => Standing::new(state, ""),
    }
}

fn agent_reported(condition: &Condition) -> FailureEntry {
    FailureEntry {
        reason: Reason::AgentReported,
        message: presentable(&condition.message),
        since: condition.last_update_time.unwrap_or_default(),
        ..FailureEntry::default()
    }
}
