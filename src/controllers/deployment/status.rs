//! Words what a pass of the deployer found, as an outcome and as a BundleDeployment's status. No I/O.

use crate::api::keys::annotation;
use crate::api::{BundleDeployment, BundleDeploymentStatus, ConditionType, ModifiedStatus, Report, ResourceCounts};
use crate::deploy::{Account, Extent, Observed, StepName};
use crate::error_handling::{Failure, Outcome, Progress, RECHECK_INTERVAL, and_more};
use crate::k8s::Meta;
use crate::status::deployment_display;

const MAX_LISTED_OBJECTS: usize = 10;
/// About 750 KB of status.
const MAX_LISTED_RESOURCES: usize = 5000;

/// Whether an outage kept the pass from learning how things stand, so that the last answer must do.
fn is_blind(account: &Account) -> bool {
    match account.extent {
        Extent::Unknown => {
            account.trail.stop().is_some_and(|(_, finding)| finding.blocker().is_some_and(Failure::is_retryable))
        }
        Extent::Applied => account.all_failures().any(|failure| failure.is_outage() && !is_tidying(failure)),
        Extent::Outstanding | Extent::Held => false,
    }
}

fn is_tidying(failure: &Failure) -> bool {
    failure.housekeeping && failure.place.object.is_none()
}

fn is_current(deployment: &BundleDeployment) -> bool {
    deployment.status.report.observed_generation == deployment.generation()
}

pub fn outcome(deployment: &BundleDeployment, account: &Account) -> Outcome {
    let placed = |failure: &Failure| match deployment.annotation(annotation::PATH) {
        Some(path) => failure.clone().at_path(path).in_bundle(deployment.name_str()),
        None => failure.clone().in_bundle(deployment.name_str()),
    };
    let mut outcome = Outcome::default();
    outcome.input_changed = account.began_revision && is_current(deployment);
    outcome.warnings.clone_from(&account.warnings);
    outcome.expires_in = account.expires_in;
    outcome.progress = progress(deployment, account);
    let keeps_verdict =
        account.is_inconclusive && account.trail.stop().is_some_and(|(_, finding)| finding.blocker().is_none());
    for (step, finding) in account.trail.findings().filter(|_| !keeps_verdict) {
        let condition = match step {
            StepName::Health => ConditionType::Ready,
            StepName::Assertions => ConditionType::Monitored,
            _ => ConditionType::Deployed,
        };
        outcome.record(condition, finding.failures.iter().map(placed));
        // An agent cannot watch the Secrets upstream that it renders with.
        if step == StepName::Render && finding.blocker().is_some() {
            outcome.expire_in(RECHECK_INTERVAL);
        }
    }
    if !account.failures.is_empty() || (account.extent != Extent::Unknown && !keeps_verdict) {
        outcome.record(ConditionType::Ready, account.failures.iter().map(placed));
    }
    match account.extent {
        Extent::Applied => {
            outcome.record(ConditionType::Installed, []);
            if deployment.spec.options.assertions.is_empty() {
                outcome.record(ConditionType::Monitored, []);
            }
        }
        Extent::Outstanding | Extent::Held if !keeps_verdict => {
            [ConditionType::Deployed, ConditionType::Installed, ConditionType::Monitored]
                .into_iter()
                .for_each(|it| outcome.pending(it));
        }
        Extent::Outstanding | Extent::Held | Extent::Unknown => {}
    }
    outcome
}

fn progress(deployment: &BundleDeployment, account: &Account) -> Progress {
    let spec = &deployment.spec;
    let held = || match (spec.paused, spec.off_schedule) {
        (true, _) => Progress::Paused("paused".into()),
        (false, true) => Progress::Paused("outside its Schedule's window".into()),
        (false, false) => Progress::Working("waiting for the rollout to reach this cluster".into()),
    };
    let stop = account.trail.stop();
    let wait = stop.and_then(|(_, finding)| finding.wait_message());
    let modified = account.observed.as_ref().map_or(&[][..], |observed| &observed.modified);
    match (account.extent, stop) {
        (Extent::Held, _) => held(),
        _ if is_blind(account) => Progress::Unknown,
        (_, Some((StepName::Dependencies, _))) => Progress::Waiting(wait.unwrap_or_default()),
        (_, Some((step, _))) => Progress::Working(wait.unwrap_or_else(|| format!("step {step} is not done"))),
        (Extent::Unknown | Extent::Outstanding, None) => Progress::Working(String::new()),
        (Extent::Applied, None) => match modified.first() {
            Some(first) => Progress::Working(and_more(&describe_drift(first), modified.len() - 1)),
            None if (spec.paused || spec.off_schedule) && spec.staged_deployment_id != spec.deployment_id => held(),
            None => Progress::Done,
        },
    }
}

fn describe_drift(drift: &ModifiedStatus) -> String {
    let object = format!("{} {}/{}", drift.kind, drift.namespace, drift.name).replace(" /", " ");
    let state = match (drift.missing, drift.exist) {
        (true, true) => "is no longer ours",
        (true, false) => "is missing",
        (false, _) => "has drifted",
    };
    match drift.changes.as_slice() {
        [] => format!("{object} {state}"),
        changes => format!("{object} {state}: {}", changes.join(", ")),
    }
}

pub fn status(deployment: &BundleDeployment, account: &Account, report: Report) -> BundleDeploymentStatus {
    let (spec, old) = (&deployment.spec, &deployment.status);
    let mut status = BundleDeploymentStatus { report, ..old.clone() };
    let is_stalled = status.report.is(ConditionType::Stalled);
    let knows_no_better = (is_blind(account) && !is_stalled) || (account.is_inconclusive && is_stalled);
    if !(knows_no_better && is_current(deployment)) {
        let listed = |failure: &Failure| {
            let entry = status
                .report
                .failures
                .iter()
                .find(|entry| entry.reason == failure.reason && entry.place.object == failure.place.object);
            let message = entry.filter(|_| failure.is_retryable()).map_or(failure.message(), |entry| &entry.message);
            (!failure.is_retryable() || (is_stalled && entry.is_some())).then(|| message.to_owned())
        };
        status.steps = account.trail.steps(listed);
    }
    if let Some(release) = &account.release {
        status.release.clone_from(release);
    }
    if account.extent == Extent::Applied {
        status.applied_deployment_id.clone_from(&spec.deployment_id);
        status.sync_generation = Some(spec.options.force_sync_generation);
        status.downstream_resources_generation = spec.downstream_resources_generation;
    }
    let is_untouched = account.extent == Extent::Held && old.applied_deployment_id != spec.deployment_id;
    if !is_blind(account) && !is_untouched {
        status.ready = account.extent == Extent::Applied && account.trail.is_clear();
        account.observed.iter().for_each(|observed| list_objects(&mut status, observed, account.extent));
    }
    status.display = deployment_display(deployment, &status);
    status
}

fn list_objects(status: &mut BundleDeploymentStatus, observed: &Observed, extent: Extent) {
    let Observed { resources, unhealthy, modified } = observed;
    status.non_modified = modified.is_empty();
    status.resources = resources.iter().take(MAX_LISTED_RESOURCES).cloned().collect();
    status.non_ready_status = unhealthy.iter().take(MAX_LISTED_OBJECTS).cloned().collect();
    status.modified_status = modified.iter().take(MAX_LISTED_OBJECTS).cloned().collect();
    status.incomplete_state =
        resources.len() > MAX_LISTED_RESOURCES || unhealthy.len().max(modified.len()) > MAX_LISTED_OBJECTS;

    let is_modified = |it: &&crate::api::NonReadyStatus| {
        modified.iter().any(|drift| (&drift.kind, &drift.namespace, &drift.name) == (&it.kind, &it.namespace, &it.name))
    };
    let missing = modified.iter().filter(|drift| drift.missing).count();
    let not_ready = unhealthy.iter().filter(|it| !is_modified(it)).count();
    let rest = resources.len().saturating_sub(not_ready + modified.len());
    let (ready, wait_applied) = if extent == Extent::Applied { (rest, 0) } else { (0, rest) };
    status.resource_counts = ResourceCounts {
        desired_ready: resources.len(),
        modified: modified.len() - missing,
        ready,
        wait_applied,
        missing,
        not_ready,
        ..ResourceCounts::default()
    };
}
