//! How long a deployment may stand still, and what it is called when it does. Each level waits a little longer than the
//! one below, whose words are the more exact.

use std::time::Duration;

use super::deployment::{deployment_standing, is_self_reporting};
use crate::api::{BundleDeployment, BundleState, Cluster, Reason, WaitReason};
use crate::error_handling::{DEFAULT_TIME_OUT, Failure};
use crate::k8s::Meta;

const HEAD_START: Duration = Duration::from_secs(15);

/// `helm.timeoutSeconds`, or the default.
pub(crate) fn time_out_of(deployment: &BundleDeployment) -> Duration {
    let seconds = deployment.spec.options.helm.as_ref().map_or(0, |helm| helm.timeout_seconds);
    if seconds > 0 { Duration::from_secs(seconds.unsigned_abs()) } else { DEFAULT_TIME_OUT }
}

/// For whatever a deployer waits for without a clock of its own.
pub(crate) fn last_resort(deployment: &BundleDeployment, waits_for: &str) -> (Duration, Failure) {
    let time_out = time_out_of(deployment);
    let message = format!("{waits_for}, after {} s; look at that, or raise helm.timeoutSeconds", time_out.as_secs());
    (time_out.saturating_add(HEAD_START), Failure::new(Reason::TimedOut, message))
}

/// Drift stays yellow however long it lasts, but is named.
pub(crate) fn drift(deployment: &BundleDeployment, what: &str) -> (Duration, Failure) {
    (time_out_of(deployment), Failure::new(Reason::Drifted, what).tolerated())
}

/// For what a controller waits for, with no deployment to say how long.
pub(crate) fn standstill(waits_for: &str, advice: &str) -> (Duration, Failure) {
    let message = format!("{waits_for}, after {} s; {advice}", DEFAULT_TIME_OUT.as_secs());
    (DEFAULT_TIME_OUT, Failure::new(Reason::TimedOut, message))
}

/// The time-out that a parent has to keep, because the deployment's own status will never tell of one.
pub(super) fn unattended(deployment: &BundleDeployment, cluster: Option<&Cluster>) -> Option<(Duration, Failure)> {
    let is_self_reporting = is_self_reporting(deployment, cluster);
    let is_current = deployment.status.report.observed_generation == deployment.generation();
    if (is_self_reporting && is_current) || deployment.spec.deployment_id.is_empty() {
        return None;
    }
    let standing = deployment_standing(deployment, &deployment.spec.deployment_id, cluster);
    let name = deployment.name_str();
    let what = match standing.state {
        _ if standing.wait == WaitReason::Paused || standing.has_failed() => return None,
        BundleState::Ready | BundleState::OutOfSync | BundleState::ErrApplied => return None,
        BundleState::Modified => return Some(drift(deployment, &format!("objects of bundle {name} have drifted"))),
        BundleState::NotReady => "is not ready",
        BundleState::Pending | BundleState::WaitApplied if standing.message.is_empty() => "has not been picked up",
        BundleState::Pending | BundleState::WaitApplied => "is not done",
    };
    let time_out = time_out_of(deployment);
    let detail = if standing.message.is_empty() { String::new() } else { format!(" ({})", standing.message) };
    let message = format!(
        "bundle {name} {what} after {} s{detail}; check the cluster's agent and its log, or raise helm.timeoutSeconds",
        time_out.as_secs()
    );
    Some((time_out.saturating_add(2 * HEAD_START), Failure::new(Reason::TimedOut, message).in_bundle(name)))
}
