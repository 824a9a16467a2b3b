//! `status.display`, which decides the colour in the Rancher UI.

use super::roll_up::worst_state;
use crate::api::{
    BundleDisplay, BundleState, BundleSummary, Class, ConditionType, FailureEntry, Report, SourceDisplay, WaitReason,
};
use crate::error_handling::headline;

pub fn ready_of(ready: usize, desired: usize) -> String {
    format!("{ready}/{desired}")
}

/// Empty leaves the colour to the conditions: green if ready, red if stalled.
pub(super) fn state(report: &Report, summary: &BundleSummary) -> String {
    if report.is(ConditionType::Ready) {
        report.holding(ConditionType::Degraded).map(|degraded| degraded.kind.clone()).unwrap_or_default()
    } else if report.is_deployed() {
        WaitReason::RolledBack.to_string()
    } else if report.is(ConditionType::Stalled) {
        let apply_failed = worst_state(summary).filter(|state| *state == BundleState::ErrApplied);
        apply_failed.map(|state| state.to_string()).unwrap_or_default()
    } else {
        // Red always comes with Stalled.
        worst_state(summary).unwrap_or(BundleState::Pending).min(BundleState::WaitApplied).to_string()
    }
}

/// Drift and unhealthy workloads stay yellow; only work on its way is blue. The UI shows no message in yellow.
fn is_transitioning(report: &Report, summary: &BundleSummary) -> bool {
    let is_on_its_way = matches!(worst_state(summary), None | Some(BundleState::Pending | BundleState::WaitApplied));
    report.is(ConditionType::Reconciling) && (is_on_its_way || report.is(ConditionType::Retrying))
}

/// The cause of a retry stays out of Ready, where the word "error" would turn the UI red. The row still has to give it.
fn message(report: &Report) -> String {
    let is_retried = |it: &&FailureEntry| it.class == Class::Retryable && !it.tolerated;
    match report.failures.iter().find(is_retried).filter(|_| !report.is(ConditionType::Stalled)) {
        Some(failure) => headline(failure),
        None => report.ready_message().into(),
    }
}

pub fn bundle_display(report: &Report, summary: &BundleSummary) -> BundleDisplay {
    BundleDisplay {
        ready_clusters: ready_of(summary.ready, summary.desired_ready),
        state: state(report, summary),
        message: message(report),
        transitioning: is_transitioning(report, summary),
    }
}

pub(super) fn source_display(report: &Report, summary: &BundleSummary) -> SourceDisplay {
    SourceDisplay {
        ready_bundle_deployments: ready_of(summary.ready, summary.desired_ready),
        state: state(report, summary),
        message: message(report),
        error: report.is(ConditionType::Stalled),
        transitioning: is_transitioning(report, summary),
    }
}
