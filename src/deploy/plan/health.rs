//! Whether a deployed object is as it should be yet.

use std::sync::Arc;
use std::time::Duration;

use super::memory::WATCH_LAG;
use super::planning::{Planning, blamed};
use super::step::{Freshness, Planned, Stop};
use crate::api::Reason;
use crate::deploy::model::health::{self, Health};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::release::Release;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::{Failure, RECHECK_INTERVAL, backoff};

/// Most objects are healthy by then, and a new namespace has its default ServiceAccount.
const EVENTS_AFTER: Duration = Duration::from_secs(3);

/// With the cause from its pods, which are watched only while some workload is not healthy.
pub fn health_of(cx: &Planning, id: &ObjectId, live: &LiveObject) -> Planned<Health> {
    let vitals = live.vitals();
    let ignored = cx.options().ignore.as_ref().map_or(&[][..], |ignore| &ignore.conditions);
    let health = health::health(id, &vitals, ignored);
    if let Some(class) = health::class_of_unused(id, &vitals).filter(|_| matches!(health, Health::Progressing(_)))
        && cx.facts.binds_late(class)?
    {
        return Ok(Health::Healthy);
    }
    if health == Health::Healthy || !health::runs_pods(id) {
        return Ok(health);
    }
    Ok(health::explain(health, id, &live.uid, &vitals, cx.facts.pods(id)?))
}

/// Whether only Fleet's conventions could find fault with it. Helm would not wait for it, or roll it back.
pub fn would_satisfy_helm(cx: &Planning, item: &Item) -> Planned<bool> {
    if item.id.is_built_in() && !item.id.is_autoscaler() {
        return Ok(false);
    }
    let vitals = cx.facts.object(item, Freshness::Confirmed)?.map(|live| health::without_conventions(live.vitals()));
    Ok(vitals.is_some_and(|vitals| health::health(&item.id, &vitals, &[]) == Health::Healthy))
}

/// As `health_of`, with the cause from events once it has been waited for. No watch shows those.
pub fn diagnose(cx: &mut Planning, id: &ObjectId, live: &LiveObject) -> Planned<Health> {
    let text = match health_of(cx, id, live)? {
        Health::Progressing(text) if health::has_events(id) => text,
        health => return Ok(health),
    };
    let has_failed = [Reason::WorkloadFailed, Reason::TimedOut].into_iter().any(|it| cx.has_reported(it, Some(id)));
    let waited = cx.waited_for(id);
    if waited < EVENTS_AFTER && !has_failed {
        cx.expire_in(EVENTS_AFTER - waited);
        return Ok(Health::Progressing(text));
    }
    cx.expire_in(if has_failed { RECHECK_INTERVAL } else { backoff(waited) });
    Ok(cx.facts.warnings(&id.namespace)?.explain(text, id, &live.uid, &live.vitals()))
}

/// A failure that the object may still get over keeps its clock running, for `helm.atomic`.
pub fn failed(cx: &mut Planning, id: &ObjectId, text: &str, has_ended: bool) -> StepResult {
    if !has_ended && cx.helm(|helm| helm.atomic) {
        cx.is_overdue(id);
    }
    Failure::new(if has_ended { Reason::JobFailed } else { Reason::WorkloadFailed }, format!("{id} {text}")).into()
}

pub fn check<'a>(
    cx: &mut Planning<'a>,
    release: &Release,
    item: &Item,
) -> Planned<(StepResult, Option<&'a Arc<LiveObject>>)> {
    let (result, live) = match examine(cx, release, item) {
        Err(Stop::Early(result)) => (result, None),
        examined => examined?,
    };
    Ok((blamed(item, result), live))
}

/// Once a revision is settled, an object that is missing is drift, not ill health.
fn examine<'a>(
    cx: &mut Planning<'a>,
    release: &Release,
    item: &Item,
) -> Planned<(StepResult, Option<&'a Arc<LiveObject>>)> {
    let id = &item.id;
    if item.expires
        && let Some(result) = cx.facts.results(&release.key)?.get(&release.run_of(item), id)
    {
        return Ok(result.map(|()| (StepResult::default(), None))?);
    }
    let Some(live) = cx.facts.object(item, Freshness::Confirmed)? else {
        return Ok((if release.is_settled() { StepResult::default() } else { cx.wait_for(id, "is missing") }, None));
    };
    let has_ended = id.is_job() && live.has_ended();
    let result = match diagnose(cx, id, live)? {
        // Nothing may go on until the result is safe.
        _ if has_ended && item.expires => {
            cx.expire_in(WATCH_LAG);
            StepResult::waiting(format!("{id} has ended, and its result is being recorded"))
        }
        Health::Healthy => StepResult::default(),
        Health::Progressing(text) => cx.wait_for(id, &text),
        Health::Failed(text) => failed(cx, id, &text, has_ended),
    };
    if live.marks.set_id.is_none() && !id.is_foundation() && !result.is_clear() {
        // No watch shows an object that has lost our label.
        cx.expire_in(WATCH_LAG);
    }
    Ok((result, Some(live)))
}
