//! The steps that look at what was deployed, and the lists of objects for the status.

use std::collections::HashMap;

use super::planning::Planning;
use super::step::{Planned, all, then};
use super::{drift, health};
use crate::api::{DeployedResource, HealthSummary, NonReadyStatus};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::pass_result::ObjectReport;
use crate::deploy::model::release::Release;
use crate::deploy::model::steps::{StepName, StepResult, Steps};
use crate::error_handling::presentable;

/// Adds the steps that follow applying. Drift is no step: it holds nothing up.
pub fn monitor<'a>(cx: &mut Planning<'a>, release: &'a Release, steps: &mut Steps, is_applied: bool) -> Planned<()> {
    let has_assertions = !cx.options().assertions.is_empty();
    let mut report = ObjectReport::default();
    if !is_applied || !steps.is_clear() {
        steps.unreached([StepName::Health].into_iter().chain(has_assertions.then_some(StepName::Assertions)));
        report.resources = release.items.objects.iter().map(|item| resource(item, None)).collect();
        report.unhealthy = refused(cx, release.items.objects.iter(), steps);
        cx.out.result.objects = (!is_applied).then_some(report);
        return Ok(());
    }
    let unapplied = &release.notes.unapplied;
    let (left_out, items): (Vec<&Item>, Vec<_>) =
        release.items.objects.iter().partition(|it| unapplied.contains(&it.id));
    report.resources.extend(left_out.iter().map(|item| resource(item, None)));
    report.unhealthy = refused(cx, left_out.into_iter(), steps);
    for ((modified, failures), item) in
        all(items.iter().map(|item| drift::check(cx, release, item)))?.into_iter().zip(&items)
    {
        report.modified.extend(modified);
        cx.out.result.failures.extend(failures.into_iter().map(|failure| item.blame(failure)));
    }

    let mut health = StepResult::default();
    for ((mut result, live), item) in
        all(items.iter().map(|item| health::check(cx, release, item)))?.into_iter().zip(&items)
    {
        let live = live.map(|live| &**live);
        report.resources.push(resource(item, live));
        report.unhealthy.extend(unhealthy(item, live, &result));
        // A wave has already listed what it tolerates.
        result.failures.retain(|failure| !steps.failures().any(|listed| listed == failure));
        health.add(result);
    }
    steps.record(StepName::Health, health);
    if has_assertions {
        then(steps, StepName::Assertions, || cx.facts.assertions().cloned())?;
    }
    cx.out.result.objects = Some(report);
    Ok(())
}

/// Those of `items` that a step has failed on.
fn refused<'i>(cx: &Planning, items: impl Iterator<Item = &'i Item>, steps: &Steps) -> Vec<NonReadyStatus> {
    // A failure that may pass is for `error_handling` to let through.
    let lasting = steps.failures().filter(|failure| !failure.is_retryable() || cx.has_reported(failure.reason, None));
    let lasting = lasting.filter(|failure| !failure.is_outage());
    let by_object: HashMap<_, _> = lasting.filter_map(|it| Some((it.place.object.as_deref()?, it))).collect();
    let failure_at = |item: &Item| by_object.get(item.id.to_string().as_str()).copied().cloned();
    let items = items.take_while(|_| !by_object.is_empty());
    items.filter_map(|item| unhealthy(item, None, &failure_at(item)?.into())).collect()
}

pub fn resource(item: &Item, live: Option<&LiveObject>) -> DeployedResource {
    let ObjectId { kind, namespace, name, .. } = item.id.clone();
    let created_at = live.and_then(|live| live.created);
    DeployedResource { kind, api_version: item.api_version.clone(), namespace, name, created_at }
}

fn unhealthy(item: &Item, live: Option<&LiveObject>, result: &StepResult) -> Option<NonReadyStatus> {
    let failure = result.blocker().or(result.failures.first()).map(ToString::to_string);
    let (error, text) = (failure.is_some(), failure.or_else(|| result.waits.first().map(|wait| presentable(wait)))?);
    let DeployedResource { kind, api_version, namespace, name, .. } = resource(item, live);
    let state = if error { "error" } else { "updating" }.into();
    let summary = HealthSummary { state, error, transitioning: !error, message: vec![text] };
    let uid = live.map(|live| live.uid.clone()).unwrap_or_default();
    Some(NonReadyStatus { uid, kind, api_version, namespace, name, summary })
}
