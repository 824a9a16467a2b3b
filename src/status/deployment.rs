//! How one BundleDeployment stands, whether our deployer or a stock Fleet agent wrote its status.

use crate::api::{
    BundleDeployment, BundleDeploymentDisplay, BundleDeploymentSpec, BundleDeploymentStatus, BundleState,
    ConditionType, Truth,
};

/// The state that Fleet's rules give.
pub fn deployment_state(spec: &BundleDeploymentSpec, status: &BundleDeploymentStatus) -> BundleState {
    let deploy_failed = status.report.condition(ConditionType::Deployed).is_some_and(|it| it.status == Truth::False);
    if deploy_failed && (is_ours(status) || status.applied_deployment_id != spec.deployment_id) {
        BundleState::ErrApplied
    } else if spec.deployment_id.is_empty() && !spec.staged_deployment_id.is_empty() {
        BundleState::OutOfSync
    } else if status.applied_deployment_id != spec.deployment_id {
        BundleState::WaitApplied
    } else if !status.ready {
        BundleState::NotReady
    } else if spec.deployment_id != spec.staged_deployment_id {
        BundleState::OutOfSync
    } else if !status.non_modified {
        BundleState::Modified
    } else {
        BundleState::Ready
    }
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
