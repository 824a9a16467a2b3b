//! What a step still waits for, in words. An empty list means that it is done.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::installation::{Program, installs_an_agent};
use super::server::{items, key_of, text};
use super::survey::Survey;
use crate::api::keys::label;
use crate::api::{BundleDeployment, ConditionType, Report, Truth, WaitReason};
use crate::deploy::model::marks::RESULT_FINALIZER;
use crate::k8s::{Key, Meta};

/// Selects the records of the Helm operations that have not ended.
pub(super) const UNFINISHED: &str =
    "owner=helm,status in (pending-install,pending-upgrade,pending-rollback,uninstalling)";

/// A Helm operation that has not ended.
pub(super) struct Operation {
    pub release: Key,
    pub record: Key,
    /// Zero if it cannot be told.
    pub age: Duration,
}

impl Operation {
    pub(super) fn of(secret: &Value, now: Timestamp) -> Self {
        let (record, metadata) = (key_of(secret), &secret["metadata"]);
        let modified =
            text(&metadata["labels"]["modifiedAt"]).parse().ok().and_then(|it| Timestamp::from_second(it).ok());
        let began = modified.max(text(&metadata["creationTimestamp"]).parse().ok());
        let age = began.and_then(|began| now.duration_since(began).try_into().ok()).unwrap_or_default();
        Self { release: record.sibling(text(&metadata["labels"]["name"])), record, age }
    }
}

/// Goes by the pod's ReplicaSet, not its labels: Plimsoll's pods have the label that gitjob selects.
pub(super) fn is_live_pod_of(pod: &Value, deployment: &Key) -> bool {
    let set = format!("{}-{}", deployment.name, text(&pod["metadata"]["labels"]["pod-template-hash"]));
    items(&pod["metadata"]["ownerReferences"]).iter().any(|owner| owner["name"] == *set)
        && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

fn is_running(job: &Value) -> bool {
    let ends = |it: &Value| it["status"] == "True" && matches!(text(&it["type"]), "Complete" | "Failed" | "Suspended");
    !items(&job["status"]["conditions"]).iter().any(ends)
}

pub(super) fn clone_job(job: &Value) -> Option<String> {
    let is_fleets = |it: &Value| it["kind"] == "GitRepo" && text(&it["apiVersion"]).starts_with("fleet.cattle.io/");
    (items(&job["metadata"]["ownerReferences"]).iter().any(is_fleets) && is_running(job))
        .then(|| format!("Job {} to end (delete it if it is stuck)", key_of(job)))
}

pub(super) fn has_our_finalizer(job: &Value) -> bool {
    items(&job["metadata"]["finalizers"]).iter().any(|it| it == RESULT_FINALIZER)
}

pub(super) fn own_job(job: &Value) -> Option<String> {
    (has_our_finalizer(job) && is_running(job)).then(|| format!("Job {} to end (--force does not wait)", key_of(job)))
}

pub(super) fn plimsoll(survey: &Survey) -> Vec<String> {
    let running = survey.fleet().filter(|it| it.replicas > 0);
    let mut awaited: Vec<_> = running.map(|it| format!("{} to stop: something has started it again", it.key)).collect();
    awaited.extend(survey.plimsoll().filter_map(unavailable));
    let (resources, local) = (&survey.resources, survey.local());
    let repos = resources.git_repos.iter().filter(|it| {
        let report = &it.status.source.report;
        let is_reading = it.status.git_job_status == "InProgress" && !has_failed(report);
        is_served(survey, *it) && (is_reading || !is_judged(*it, report))
    });
    awaited.extend(repos.map(|it| format!("a verdict on GitRepo {}", Key::of(it))));
    let helm_ops =
        resources.helm_ops.iter().filter(|it| is_served(survey, *it) && !is_judged(*it, &it.status.source.report));
    awaited.extend(helm_ops.map(|it| format!("a verdict on HelmOp {}", Key::of(it))));
    let bundles = resources.bundles.iter().filter(|it| is_served(survey, *it) && !is_judged(*it, &it.status.report));
    awaited.extend(bundles.map(|it| format!("a verdict on Bundle {}", Key::of(it))));
    let deployments = resources.deployments.iter().filter(|it| {
        let report = &it.status.report;
        let is_applying = is_behind(it) && report.wait_reason() == Some(WaitReason::Progressing);
        local.is_some_and(|local| local.runs(it)) && is_served(survey, *it) && (is_applying || !is_judged(*it, report))
    });
    awaited.extend(deployments.map(|it| format!("the bundle {} on this cluster", it.name_str())));
    awaited
}

pub(super) fn fleet(survey: &Survey) -> Vec<String> {
    let mut awaited: Vec<_> = survey.fleet().filter(|it| it.replicas > 0).filter_map(unavailable).collect();
    let Some(local) = survey.local().filter(|local| local.agent.is_some_and(|it| it.replicas > 0)) else {
        return awaited;
    };
    if local.cluster.status.agent.last_seen.is_none() {
        awaited.push(format!("{} to check in", local.agent_key()));
    }
    let deployments = survey.resources.deployments.iter().filter(|it| {
        let has_failed =
            it.status.report.condition(ConditionType::Deployed).is_some_and(|it| it.status == Truth::False);
        local.runs(it) && is_served(survey, *it) && is_behind(it) && !has_failed
    });
    awaited.extend(deployments.map(|it| format!("the bundle {} on this cluster", it.name_str())));
    awaited
}

pub(super) fn unavailable(program: &Program) -> Option<String> {
    let Key { namespace, name } = &program.key;
    (program.available == 0 || !program.is_current)
        .then(|| format!("a ready pod (see `kubectl -n {namespace} describe deployment {name}`)"))
}

/// Nobody looks at an object of a shard that has no controller.
fn is_served(survey: &Survey, object: &impl Meta) -> bool {
    let shard = object.label(label::SHARD).unwrap_or_default();
    survey.controllers().any(|it| it.role().is_some_and(|(_, own)| own == shard)) && !installs_an_agent(object)
}

/// Only Plimsoll's conditions name a generation.
fn is_judged(object: &impl Meta, report: &Report) -> bool {
    object.is_deleting()
        || report.condition(ConditionType::Ready).is_some_and(|it| it.observed_generation == Some(object.generation()))
}

fn has_failed(report: &Report) -> bool {
    report.is(ConditionType::Stalled) || report.is(ConditionType::Retrying)
}

fn is_behind(deployment: &BundleDeployment) -> bool {
    let spec = &deployment.spec;
    deployment.status.applied_deployment_id != spec.deployment_id && !spec.paused && !spec.off_schedule
}
