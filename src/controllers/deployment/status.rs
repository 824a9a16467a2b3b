//! Words what a pass of the deployer found, as an outcome and as a BundleDeployment's status. No I/O.

use std::time::Duration;

use crate::api::deletion::Leaving;
use crate::api::keys::annotation;
use crate::api::{
    BundleDeployment, BundleDeploymentStatus, ConditionType, IntentStatus, ModifiedStatus, NonReadyStatus, Pruned,
    Report, ResourceCounts,
};
use crate::deploy::model::pass_result::{Completion, ObjectReport, PassResult};
use crate::deploy::model::steps::StepName;
use crate::error_handling::{Failure, Outcome, Progress, RECHECK_INTERVAL, and_more};
use crate::k8s::Meta;
use crate::status::{deployment_display, patience};
use crate::target::commits::ordering_version;

const MAX_LISTED_OBJECTS: usize = 10;
/// About 750 KB of status.
const MAX_LISTED_RESOURCES: usize = 5000;

/// Whether an outage kept the pass from learning how things stand, so that the last answer must do.
fn is_blind(result: &PassResult) -> bool {
    match result.completion {
        Completion::Unknown => {
            result.steps.stop().is_some_and(|(_, found)| found.blocker().is_some_and(Failure::is_retryable))
        }
        Completion::Applied => result.all_failures().any(|failure| failure.is_outage() && !is_tidying(failure)),
        Completion::Outstanding | Completion::Held => false,
    }
}

fn is_tidying(failure: &Failure) -> bool {
    failure.housekeeping && failure.place.object.is_none()
}

fn is_current(deployment: &BundleDeployment) -> bool {
    deployment.status.report.observed_generation == deployment.generation()
}

pub fn outcome(deployment: &BundleDeployment, result: &PassResult) -> Outcome {
    let placed = |failure: &Failure| placed(deployment, failure);
    let mut outcome = Outcome::default();
    outcome.input_changed = result.began_revision && is_current(deployment);
    outcome.warnings.clone_from(&result.warnings);
    outcome.expires_in = result.expires_in;
    let news = result.intent.as_ref().filter(|intent| deployment.status.intent.as_ref() != Some(intent));
    outcome.is_awaited = news.is_some_and(|it| it.needs_clearance || !it.leaving.is_empty() || result.is_inconclusive);
    outcome.progress = progress(deployment, result);
    outcome.time_out = time_out(deployment, result, &outcome.progress);
    outcome.keeps_failures = holds_what_was_tried(deployment, result);
    let keeps_verdict =
        result.is_inconclusive && result.steps.stop().is_some_and(|(_, found)| found.blocker().is_none());
    for (step, found) in result.steps.results().filter(|_| !keeps_verdict) {
        let condition = match step {
            StepName::Health => ConditionType::Ready,
            StepName::Assertions => ConditionType::Monitored,
            _ => ConditionType::Deployed,
        };
        outcome.record(condition, found.failures.iter().map(placed));
        // An agent cannot watch the Secrets upstream that it renders with.
        if step == StepName::Render && found.blocker().is_some() {
            outcome.expire_in(RECHECK_INTERVAL);
        }
    }
    if !result.failures.is_empty() || (result.completion != Completion::Unknown && !keeps_verdict) {
        outcome.record(ConditionType::Ready, result.failures.iter().map(placed));
    }
    match result.completion {
        Completion::Applied => {
            outcome.record(ConditionType::Installed, []);
            if deployment.spec.options.assertions.is_empty() {
                outcome.record(ConditionType::Monitored, []);
            }
        }
        Completion::Outstanding | Completion::Held if !keeps_verdict => {
            [ConditionType::Deployed, ConditionType::Installed, ConditionType::Monitored]
                .into_iter()
                .for_each(|it| outcome.pending(it));
        }
        Completion::Outstanding | Completion::Held | Completion::Unknown => {}
    }
    outcome
}

/// A pause or a shut window has stopped the very version that the status is about.
fn holds_what_was_tried(deployment: &BundleDeployment, result: &PassResult) -> bool {
    let BundleDeployment { spec, status, .. } = deployment;
    let was_rendered = |said: &IntentStatus| said.deployment_id == spec.deployment_id && said.leaving.is_empty();
    // Nothing is promoted by the edit that pauses, nor after it.
    let is_next_edit = spec.paused && status.report.observed_generation + 1 == deployment.generation();
    result.completion == Completion::Held
        && Leaving::of(deployment).is_none()
        && (is_current(deployment) || is_next_edit || status.intent.as_ref().is_some_and(was_rendered))
}

fn time_out(deployment: &BundleDeployment, result: &PassResult, progress: &Progress) -> Option<(Duration, Failure)> {
    let is_drift = result.completion == Completion::Applied && result.steps.stop().is_none();
    let (after, failure) = match progress {
        // The Bundle knows whether the rollout is getting anywhere.
        _ if result.completion == Completion::Held => return None,
        Progress::Done | Progress::Paused(_) => return None,
        Progress::Working(text) if is_drift => patience::drift(deployment, text),
        Progress::Waiting(text) => (patience::time_out_of(deployment), patience::last_resort(deployment, text).1),
        Progress::Working(text) if !text.is_empty() => patience::last_resort(deployment, text),
        Progress::Working(_) | Progress::Unknown => patience::last_resort(deployment, "the deployment is not done"),
    };
    Some((after, placed(deployment, &failure)))
}

pub(super) fn placed(deployment: &BundleDeployment, failure: &Failure) -> Failure {
    match deployment.annotation(annotation::PATH) {
        Some(path) => failure.clone().at_path(path).in_bundle(deployment.name_str()),
        None => failure.clone().in_bundle(deployment.name_str()),
    }
}

fn progress(deployment: &BundleDeployment, result: &PassResult) -> Progress {
    let spec = &deployment.spec;
    let held = || match (spec.paused, spec.off_schedule) {
        (true, _) => Progress::Paused("paused".into()),
        (false, true) => Progress::Paused("outside its Schedule's window".into()),
        (false, false) => Progress::Working("waiting for the rollout to reach this cluster".into()),
    };
    let stop = result.steps.stop();
    let wait = stop.and_then(|(_, found)| found.wait_message());
    let modified = result.objects.as_ref().map_or(&[][..], |objects| &objects.modified);
    let is_leaving = Leaving::of(deployment).is_some();
    match (result.completion, stop) {
        (Completion::Held, _) if is_leaving => Progress::Paused("its removal is held".into()),
        (_, None) if is_leaving => Progress::Working("uninstalling".into()),
        (Completion::Held, _) => held(),
        _ if is_blind(result) => Progress::Unknown,
        (_, Some((StepName::Dependencies, _))) => Progress::Waiting(wait.unwrap_or_default()),
        (_, Some((step, _))) => Progress::Working(wait.unwrap_or_else(|| format!("step {step} is not done"))),
        (Completion::Unknown | Completion::Outstanding, None) => Progress::Working(String::new()),
        (Completion::Applied, None) => match modified.first() {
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

pub fn status(deployment: &BundleDeployment, result: &PassResult, report: Report) -> BundleDeploymentStatus {
    let (spec, old) = (&deployment.spec, &deployment.status);
    let mut status = BundleDeploymentStatus { report, ..old.clone() };
    let is_stalled = status.report.is(ConditionType::Stalled);
    let knows_no_better = (is_blind(result) && !is_stalled) || (result.is_inconclusive && is_stalled);
    let keeps_steps =
        (knows_no_better && is_current(deployment)) || (is_stalled && holds_what_was_tried(deployment, result));
    if !keeps_steps {
        let listed = |failure: &Failure| {
            let entry = status
                .report
                .failures
                .iter()
                .find(|entry| entry.reason == failure.reason && entry.place.object == failure.place.object);
            // The list keeps its words while only their details vary.
            let is_listed = status.report.failures.iter().any(|entry| entry.message == failure.message());
            let message = entry.filter(|_| !is_listed).map_or(failure.message(), |entry| &entry.message);
            (!failure.is_retryable() || (is_stalled && entry.is_some())).then(|| message.to_owned())
        };
        status.steps = result.steps.steps(listed);
    }
    if result.intent.is_some() {
        status.intent.clone_from(&result.intent);
    }
    if !result.pruned.is_empty() {
        status.pruned = Some(Pruned {
            total: old.pruned.as_ref().map_or(0, |pruned| pruned.total).saturating_add(result.pruned.len()),
            objects: result.pruned.iter().take(MAX_LISTED_OBJECTS).map(ToString::to_string).collect(),
            version: ordering_version(deployment).into(),
        });
    }
    if let Some(release) = &result.release {
        status.release.clone_from(release);
    }
    if result.completion == Completion::Applied {
        status.applied_deployment_id.clone_from(&spec.deployment_id);
        status.sync_generation = Some(spec.options.force_sync_generation);
        status.downstream_resources_generation = spec.downstream_resources_generation;
    }
    let is_untouched = Leaving::of(deployment).is_some()
        || (result.completion == Completion::Held && old.applied_deployment_id != spec.deployment_id);
    if !is_blind(result) && !is_untouched {
        status.ready = result.completion == Completion::Applied && result.steps.is_clear();
        result.objects.iter().for_each(|objects| list_objects(&mut status, objects, result.completion));
        if status.report.failures == old.report.failures {
            keep_words(&mut status.non_ready_status, &old.non_ready_status);
        }
    }
    status.display = deployment_display(deployment, &status);
    status
}

/// A refusal may be worded anew at each try, and each change here is a write to every parent too.
fn keep_words(objects: &mut [NonReadyStatus], before: &[NonReadyStatus]) {
    for object in objects.iter_mut().filter(|it| it.summary.error) {
        let is_same = |old: &&NonReadyStatus| {
            old.summary.error
                && (&old.kind, &old.namespace, &old.name) == (&object.kind, &object.namespace, &object.name)
        };
        if let Some(old) = before.iter().find(is_same) {
            object.summary.message.clone_from(&old.summary.message);
        }
    }
}

fn list_objects(status: &mut BundleDeploymentStatus, objects: &ObjectReport, completion: Completion) {
    let ObjectReport { resources, unhealthy, modified } = objects;
    status.non_modified = modified.is_empty();
    status.resources = resources.iter().take(MAX_LISTED_RESOURCES).cloned().collect();
    status.non_ready_status = unhealthy.iter().take(MAX_LISTED_OBJECTS).cloned().collect();
    status.modified_status = modified.iter().take(MAX_LISTED_OBJECTS).cloned().collect();
    status.incomplete_state =
        resources.len() > MAX_LISTED_RESOURCES || unhealthy.len().max(modified.len()) > MAX_LISTED_OBJECTS;

    let is_modified = |it: &&NonReadyStatus| {
        modified.iter().any(|drift| (&drift.kind, &drift.namespace, &drift.name) == (&it.kind, &it.namespace, &it.name))
    };
    let missing = modified.iter().filter(|drift| drift.missing).count();
    let not_ready = unhealthy.iter().filter(|it| !is_modified(it)).count();
    let rest = resources.len().saturating_sub(not_ready + modified.len());
    let (ready, wait_applied) = if completion == Completion::Applied { (rest, 0) } else { (0, rest) };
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[rstest::rstest]
    #[case::paused_before_it_could_render(true, 4, "old", true)]
    #[case::edited_again_since(true, 2, "new", true)]
    #[case::promoted_and_then_paused(true, 3, "old", false)]
    #[case::the_window_has_shut(false, 4, "new", true)]
    #[case::promoted_outside_the_window(false, 4, "old", false)]
    fn a_hold_keeps_only_the_failures_of_the_version_that_it_holds(
        #[case] paused: bool,
        #[case] observed: i64,
        #[case] rendered: &str,
        #[case] keeps: bool,
    ) {
        let deployment = json!({
            "metadata": {"generation": 5},
            "spec": {"deploymentID": "new", "paused": paused, "offSchedule": !paused},
            "status": {"observedGeneration": observed, "intent": {"deploymentID": rendered}},
        });
        let held = PassResult { completion: Completion::Held, ..PassResult::default() };
        assert_eq!(outcome(&serde_json::from_value(deployment).unwrap(), &held).keeps_failures, keeps);
    }

    #[test]
    fn a_refusal_in_new_words_changes_no_object_while_the_failures_stay_as_they_are() {
        let refused =
            |words: &str| json!([{"kind": "Pod", "name": "it", "summary": {"error": true, "message": [words]}}]);
        let deployment = json!({"metadata": {}, "status": {"nonReadyStatus": refused("request 1")}});
        let deployment: BundleDeployment = serde_json::from_value(deployment).unwrap();
        let unhealthy = serde_json::from_value(refused("request 2")).unwrap();
        let objects = Some(ObjectReport { unhealthy, resources: Vec::new(), modified: Vec::new() });
        let result = PassResult { completion: Completion::Outstanding, objects, ..PassResult::default() };
        let words = |failures| {
            let status = status(&deployment, &result, Report { failures, ..Report::default() });
            status.non_ready_status[0].summary.message.concat()
        };
        assert_eq!([words(Vec::new()), words(vec![Default::default()])], ["request 1", "request 2"]);
    }
}
