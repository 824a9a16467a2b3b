//! `status.display`, which decides the colour in the Rancher UI.

use super::roll_up::worst_state;
use crate::api::{BundleDisplay, BundleState, BundleSummary, ConditionType, Report, SourceDisplay};

pub fn ready_of(ready: usize, desired: usize) -> String {
    format!("{ready}/{desired}")
}

/// Empty leaves the colour to the conditions: green if ready, red if stalled.
pub(super) fn state(report: &Report, summary: &BundleSummary) -> String {
    if report.is(ConditionType::Ready) {
        report.holding(ConditionType::Degraded).map(|degraded| degraded.kind.clone()).unwrap_or_default()
    } else if report.is(ConditionType::Stalled) {
        let apply_failed = worst_state(summary).filter(|state| *state == BundleState::ErrApplied);
        apply_failed.map(|state| state.to_string()).unwrap_or_default()
    } else {
        // Red always comes with Stalled.
        worst_state(summary).unwrap_or(BundleState::Pending).min(BundleState::WaitApplied).to_string()
    }
}

/// Drift and unhealthy workloads stay yellow; only work on its way is blue.
fn is_transitioning(report: &Report, summary: &BundleSummary) -> bool {
    let is_on_its_way = matches!(worst_state(summary), None | Some(BundleState::Pending | BundleState::WaitApplied));
    report.is(ConditionType::Reconciling) && is_on_its_way
}

pub fn bundle_display(report: &Report, summary: &BundleSummary) -> BundleDisplay {
    BundleDisplay {
        ready_clusters: ready_of(summary.ready, summary.desired_ready),
        state: state(report, summary),
        message: report.ready_message().into(),
        transitioning: is_transitioning(report, summary),
    }
}

pub(super) fn source_display(report: &Report, summary: &BundleSummary) -> SourceDisplay {
    SourceDisplay {
        ready_bundle_deployments: ready_of(summary.ready, summary.desired_ready),
        state: state(report, summary),
        message: report.ready_message().into(),
        error: report.is(ConditionType::Stalled),
        transitioning: is_transitioning(report, summary),
    }
}
