//! Runs Helm's hooks, one at a time, each once for a revision and event unless it fails.

use super::deletion::Cause;
use super::health::{diagnose, failed, health_of};
use super::jobs;
use super::object::put_in_place;
use super::ownership::{ownership, owns};
use super::planning::{Planning, blamed};
use super::removal::delete_to_replace;
use super::step::{Freshness, Planned, Stop, all, caught, together};
use super::tries::{self, Turn};
use crate::deploy::model::health::Health;
use crate::deploy::model::hook::{DeletePolicy, Hook, HookEvent};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::Release;
use crate::deploy::model::steps::StepResult;

/// The subject of the result that says that all hooks of an event are through.
const ALL: &str = "all";

pub fn run<'a>(cx: &mut Planning<'a>, release: &'a Release, event: HookEvent) -> Planned<StepResult> {
    let first = format!("{}-{event}", release.notes.nonce);
    // A post-delete hook is always `fail-ok`: the objects are gone, and its failure cannot bring them back.
    let tolerant = |item: &Item| Item { fail_ok: item.fail_ok || event == HookEvent::PostDelete, ..item.clone() };
    let hooks = Vec::from_iter(release.items.hooks_for(event).into_iter().map(|(item, hook)| (tolerant(item), hook)));
    // A settled revision runs no hook again. It only reports the failures that were tolerated.
    let only_reports = release.is_settled() && !matches!(event, HookEvent::PreDelete | HookEvent::PostDelete);
    if only_reports && !hooks.iter().any(|(item, _)| item.fail_ok) {
        return Ok(StepResult::default());
    }
    let is_through = only_reports || cx.facts.results(&release.key)?.get(&first, ALL).is_some();
    let turns = all(hooks.iter().map(|(item, hook)| tries::turn(cx, release, (item, hook), event, &first)))?;
    // Old runs are awaited before any hook is replaced: one hook may be the account that a running one uses.
    let mut result = together(hooks.iter().zip(&turns).map(|((item, _), turn)| match turn {
        Turn::Due(run, _) if !is_through => await_earlier_run(cx, item, run),
        Turn::Due(..) | Turn::Ended(..) => Ok(StepResult::default()),
    }))?;
    for ((item, hook), turn) in hooks.iter().zip(&turns) {
        if !result.is_clear() {
            return Ok(result);
        }
        match turn {
            Turn::Ended(_, Ok(())) => {}
            Turn::Ended(run, Err(failure)) => {
                result.add(blamed(item, failure.clone().into()));
                if hook.deletes(DeletePolicy::HookFailed) {
                    result.add(delete(cx, release, item, run)?);
                }
            }
            Turn::Due(..) if is_through => {}
            Turn::Due(run, standing) => {
                let now = run_one(cx, release, item, hook, run)?;
                let standing = standing.clone().filter(|_| now.blocker().is_none());
                result.failures.extend(standing.map(|failure| item.blame(failure)));
                result.add(now);
            }
        }
    }
    if !result.is_clear() || only_reports {
        return Ok(result);
    }
    jobs::store_as(cx, Some(release), &first, ALL, None)?;
    for ((item, hook), Turn::Due(run, _) | Turn::Ended(run, _)) in hooks.iter().zip(&turns).rev() {
        if hook.deletes(DeletePolicy::HookSucceeded) && !result.is_about(&item.id) {
            result.add(delete(cx, release, item, run)?);
        }
    }
    Ok(result)
}

/// A hook that an earlier revision started is left to finish, unless its own manifest has changed.
fn await_earlier_run(cx: &mut Planning, item: &Item, run: &str) -> Planned<StepResult> {
    if !item.id.runs_to_an_end() {
        return Ok(StepResult::default());
    }
    let namesake = cx.facts.object(item, Freshness::Confirmed)?.map(|live| (&item.id, live));
    // Under `generateName`, the earlier run has another name.
    let twins =
        cx.facts.start.jobs.iter().flatten().filter(|(id, job)| *id != item.id && job.digest == Some(item.digest));
    let earlier: Vec<(&ObjectId, _)> = namesake.into_iter().chain(twins.map(|(id, job)| (id, job))).collect();
    let running = earlier
        .into_iter()
        .filter(|(_, live)| live.is_hook && live.run.as_deref() != Some(run) && !live.is_deleting && !live.has_ended());
    let waits = all(running.map(|(id, live)| {
        let is_left = match live.digest {
            Some(digest) => digest == item.digest,
            // With no digest to compare, it is left to run until it fails or times out.
            None => !matches!(health_of(cx, id, live)?, Health::Failed(_)) && !cx.is_overdue(id),
        };
        let wait =
            if is_left { cx.wait_for(id, "is still running for an earlier revision") } else { Default::default() };
        Ok(blamed(item, wait))
    }))?;
    Ok(waits.into_iter().collect())
}

/// Stores the result once it is final: when a pod's work has ended, or when `fail-ok` lets the rest go on.
fn run_one<'a>(
    cx: &mut Planning<'a>,
    release: &'a Release,
    item: &Item,
    hook: &Hook,
    run: &str,
) -> Planned<StepResult> {
    let (result, has_ended) = match start_or_watch(cx, release, item, hook, run) {
        Err(Stop::Early(result)) => (result, false),
        watched => watched?,
    };
    let mut result = blamed(item, result);
    // A tolerated failure is final and the hook never runs again, so one that may soon pass is not tolerated yet.
    result.failures.iter_mut().for_each(|failure| failure.tolerated &= !cx.may_soon_pass(failure));
    let failure = result.failures.first();
    if has_ended || failure.is_some_and(|failure| failure.tolerated) {
        jobs::store(cx, Some(release), run, &item.id, &failure.cloned().map_or(Ok(()), Err))?;
    }
    Ok(result)
}

fn start_or_watch<'a>(
    cx: &mut Planning<'a>,
    release: &'a Release,
    item: &Item,
    hook: &Hook,
    run: &str,
) -> Planned<(StepResult, bool)> {
    let id = &item.id;
    let found = cx.facts.object(item, Freshness::Confirmed)?;
    let Some(live) = found.filter(|live| live.run.as_deref() == Some(run)) else {
        let is_replaced = id.runs_to_an_end() || (hook.deletes(DeletePolicy::BeforeHookCreation) && !id.holds_data());
        if let Some(old) = found.filter(|_| is_replaced) {
            ownership(cx, release, item, old)?;
            if let Ok(going) = delete_to_replace(cx, release, item, old, Cause::Rerun)? {
                return Ok((going, false));
            }
        }
        return Ok((put_in_place(cx, release, Placement::new(item, Some(run.to_owned())))?, false));
    };
    if !id.runs_to_an_end() {
        return Ok((StepResult::default(), false));
    }
    let has_ended = live.has_ended();
    let result = match diagnose(cx, id, live)? {
        Health::Failed(text) => failed(cx, id, &text, has_ended),
        _ if has_ended => StepResult::default(),
        Health::Progressing(text) => cx.wait_for(id, &text),
        Health::Healthy => cx.wait_for(id, "has not ended"),
    };
    Ok((result, has_ended))
}

/// As its delete policy asks. Nothing waits for it to be gone.
fn delete<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item, run: &str) -> Planned<StepResult> {
    let is_this_run = |live: &LiveObject| live.run.as_deref() == Some(run) && !live.is_deleting;
    let deleted = cx.facts.object(item, Freshness::Cached).and_then(|live| match live {
        Some(live) if is_this_run(live) && owns(cx, release, live) => {
            Ok(delete_to_replace(cx, release, item, live, Cause::Rerun)?.unwrap_or_default())
        }
        Some(_) | None => Ok(StepResult::default()),
    });
    let StepResult { failures, waits } = caught(deleted)?;
    Ok(StepResult { failures: failures.into_iter().map(|failure| item.blame(failure)).collect(), waits })
}
