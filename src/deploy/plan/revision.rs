//! Takes one revision through its steps.

use super::deletion::Cause;
use super::planning::Planning;
use super::step::{Freshness, Planned, Write, all, caught, failures_of, then, together};
use super::{atomic, drift, health, history, hooks, jobs, monitor, namespace, object, removal};
use crate::deploy::model::item::{Item, kind_groups};
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::pass_result::Completion;
use crate::deploy::model::peers::is_held;
use crate::deploy::model::record::Status;
use crate::deploy::model::record::notes::Operation;
use crate::deploy::model::release::{Release, Work};
use crate::deploy::model::steps::{StepName, StepResult, Steps};
use crate::error_handling::{Failure, capped};

const MAX_DESCRIPTION_BYTES: usize = 300;

/// Does all that can be done now.
pub fn pursue<'a>(cx: &mut Planning<'a>, release: &'a Release) -> Planned<Steps> {
    let mut steps = advance(cx, release)?;
    if let Some(abandoned) = atomic::reason_to_roll_back(cx, release, &steps) {
        failures_of(atomic::roll_back(cx, release, abandoned))?.into_iter().for_each(|failure| steps.amend(failure));
    }
    let is_applied = release.is_settled() && release.notes.abandoned.is_none();
    if let Some(abandoned) = &release.notes.abandoned {
        cx.out.result.failures.extend(steps.failures().map(|failure| failure.clone().context("rolling back")));
        steps = abandoned.steps();
    }
    monitor::monitor(cx, release, &mut steps, is_applied)?;

    let untidy = failures_of(history::tidy(cx, release))?;
    let recorded = &release.notes.warnings;
    let fresh = cx.facts.memory.warnings.iter().filter(|warning| !recorded.contains(warning));
    let warnings = recorded.iter().chain(fresh).cloned().chain(namespace::refused_labels(cx.options())).collect();
    let result = &mut cx.out.result;
    result.failures.extend(untidy.into_iter().map(Failure::housekeeping));
    result.completion = if is_applied { Completion::Applied } else { Completion::Outstanding };
    (result.release, result.warnings) = (Some(release.reference()), Some(warnings));
    Ok(steps)
}

/// The steps that deploy. On a settled revision they repeat what was tolerated, and retry what was refused or held.
fn advance<'a>(cx: &mut Planning<'a>, release: &'a Release) -> Planned<Steps> {
    let (mut steps, mut leftovers) = (Steps::default(), None);
    for (name, work) in release.outline() {
        then(&mut steps, name, || match work {
            Work::Prepare { foundations, only_missing } => prepare(cx, release, &foundations, only_missing),
            Work::Changes(foundations) => establish(cx, release, &foundations),
            Work::Hooks(event) => hooks::run(cx, release, event),
            Work::Wave { items, is_last } => wave(cx, release, &items, is_last),
            Work::Prune => prune(cx, release).map(|(result, remaining)| {
                leftovers = Some(remaining);
                result
            }),
        })?;
    }
    let unrecorded = failures_of(note_progress(cx, release, &steps, leftovers))?;
    unrecorded.into_iter().for_each(|failure| steps.amend(failure));
    Ok(steps)
}

fn prepare<'a>(
    cx: &mut Planning<'a>,
    release: &'a Release,
    foundations: &[&Item],
    only_missing: bool,
) -> Planned<StepResult> {
    namespace::decorate(cx, release)?;
    let mut result = match only_missing {
        true if release.is_settled() => StepResult::default(),
        true => create_missing(cx, release, foundations)?,
        false => establish(cx, release, foundations)?,
    };
    if result.is_clear() && !release.is_settled() {
        result.add(apply_all(cx, release, &Vec::from_iter(&release.items.copies))?);
    }
    Ok(result)
}

fn establish<'a>(cx: &mut Planning<'a>, release: &'a Release, foundations: &[&Item]) -> Planned<StepResult> {
    let mut result = apply_all(cx, release, foundations)?;
    if result.is_clear() && !release.is_settled() {
        result.add(await_health(cx, release, foundations, &result)?);
    }
    Ok(result)
}

fn create_missing<'a>(cx: &mut Planning<'a>, release: &'a Release, foundations: &[&Item]) -> Planned<StepResult> {
    let if_missing = |item| Ok(cx.facts.object(item, Freshness::Confirmed)?.is_none().then_some(item));
    let missing = Vec::from_iter(all(foundations.iter().copied().map(if_missing))?.into_iter().flatten());
    let mut result = apply_all(cx, release, &missing)?;
    if result.is_clear() {
        // One that has failed may be mended by the change that is still to come.
        result.waits = await_health(cx, release, foundations, &result)?.waits;
    }
    Ok(result)
}

fn wave<'a>(cx: &mut Planning<'a>, release: &'a Release, items: &[&Item], is_last: bool) -> Planned<StepResult> {
    let mut result = apply_all(cx, release, items)?;
    if !result.is_clear() {
        return Ok(result);
    }
    let (is_asked_to_wait, waits_for_jobs) =
        cx.helm(|helm| (helm.timeout_seconds > 0 || helm.atomic, helm.wait_for_jobs));
    let is_going_back = release.notes.operation == Operation::Rollback;
    let waits = !release.is_settled() && !is_going_back && (!is_last || is_asked_to_wait);
    let is_awaited = |item: &&Item| match waits {
        true => !is_last || waits_for_jobs || !item.id.is_job(),
        // What is tolerated is still listed.
        false => item.fail_ok,
    };
    let unless_done = |item| Ok((!(waits && is_last && health::would_satisfy_helm(cx, item)?)).then_some(item));
    let awaited = all(items.iter().copied().filter(is_awaited).filter(|it| !result.is_about(&it.id)).map(unless_done))?;
    let mut health = await_health(cx, release, &Vec::from_iter(awaited.into_iter().flatten()), &result)?;
    if !waits {
        health.waits.clear();
    }
    result.add(health);
    Ok(result)
}

/// Kind by kind, in Helm's order. One that is refused or waits holds up no other, which may be its cure.
fn apply_all<'a>(cx: &mut Planning<'a>, release: &'a Release, items: &[&Item]) -> Planned<StepResult> {
    let is_held = is_held(cx.deployment());
    let is_due = |item: &&Item| !release.is_settled() || (release.notes.unapplied.contains(&item.id) && !is_held);
    let is_cut_off = |failure: &Failure| failure.is_outage() && !failure.housekeeping;
    let is_final = |failure: &Failure| !failure.is_retryable() && !failure.tolerated;
    let mut result = StepResult::default();
    for group in kind_groups(items.iter().copied().filter(is_due)) {
        let noted = atomic::note_undo(cx, release, &group);
        result.add(caught(noted.and_then(|()| together(group.iter().map(|item| object::apply(cx, release, item)))))?);
        if result.failures.iter().any(|it| is_cut_off(it) || (atomic::may_roll_back(cx, release) && is_final(it))) {
            break;
        }
    }
    Ok(result)
}

/// Leaves out the objects that `refused` names.
fn await_health(cx: &mut Planning, release: &Release, items: &[&Item], refused: &StepResult) -> Planned<StepResult> {
    let applied = items.iter().filter(|item| !refused.is_about(&item.id));
    Ok(all(applied.map(|item| health::check(cx, release, item)))?.into_iter().map(|(result, _)| result).collect())
}

/// Also gives the leftovers that stay in the record.
fn prune<'a>(cx: &mut Planning<'a>, release: &'a Release) -> Planned<(StepResult, Vec<&'a Item>)> {
    let is_going_back = release.notes.operation == Operation::Rollback;
    let restored =
        if is_going_back && !release.is_settled() { atomic::restore(cx, release)? } else { Default::default() };
    let is_doomed = |item: &&Item| restored.is_clear() && (!is_going_back || atomic::is_to_be_deleted(release, item));
    let (doomed, mut remaining): (Vec<_>, Vec<_>) = release.items.leftovers.iter().partition(is_doomed);
    if doomed.is_empty() || atomic::prunes_later(release) {
        remaining.extend(doomed);
        return Ok((restored, remaining));
    }
    let removal = removal::remove(cx, &removal::rules(cx, release)?, &doomed, Cause::Unwanted)?;
    remaining.extend(removal.remaining);
    Ok((removal.result, remaining))
}

/// Keeps the record true, for `helm list` and for the next pass.
fn note_progress(cx: &Planning, release: &Release, steps: &Steps, leftovers: Option<Vec<&Item>>) -> Planned<()> {
    if let Some((step, stop)) = steps.stop() {
        // The prune is recorded even while a post hook fails, or each pass would ask the gate again about what it kept.
        if let Some(left) =
            leftovers.filter(|it| step == StepName::PostHooks && it.len() < release.items.leftovers.len())
        {
            return Err(cx.facts.write(Write::UpdateRecord(Box::new(with_leftovers(release, left)), None)));
        }
        return match stop.blocker().filter(|failure| !failure.is_retryable() && release.status.is_pending()) {
            Some(failure) => {
                let description = capped(release.secrecy.all().masker().mask(failure.message()), MAX_DESCRIPTION_BYTES);
                let failed = Release { status: Status::Failed, ..release.clone() };
                Err(cx.facts.write(Write::UpdateRecord(Box::new(failed), Some(description))))
            }
            None => Ok(()),
        };
    }
    let is_refused = |item: &&Item| {
        let about = steps.failures().filter(|failure| failure.place.object.as_ref() == Some(&item.id.to_string()));
        item.fail_ok && about.into_iter().any(|failure| atomic::is_refusal(failure.reason))
    };
    let unapplied: Vec<ObjectId> = match is_held(cx.deployment()) {
        true => release.notes.unapplied.clone(),
        false => release.items.objects.iter().filter(is_refused).map(|item| item.id.clone()).collect(),
    };
    let leftovers = leftovers.unwrap_or_default();
    let incomplete = drift::incomplete(cx, release);
    let is_as_noted = (&unapplied, &incomplete) == (&release.notes.unapplied, &release.notes.incomplete);
    if release.is_settled() && is_as_noted && leftovers.len() == release.items.leftovers.len() {
        return Ok(());
    }
    let mut next = with_leftovers(release, leftovers);
    (next.notes.unapplied, next.notes.incomplete) = (unapplied, incomplete);
    jobs::drop_stale(cx, &next)?;
    let description = (!release.is_settled()).then(|| settle(cx, &mut next).to_owned());
    Err(cx.facts.write(Write::UpdateRecord(Box::new(next), description)))
}

fn with_leftovers(release: &Release, leftovers: Vec<&Item>) -> Release {
    let mut next = release.clone();
    next.notes.kept.retain(|id| leftovers.iter().any(|item| item.id == *id));
    next.items.leftovers = leftovers.into_iter().cloned().collect();
    next
}

/// Returns Helm's description of how it ended.
fn settle(cx: &Planning, release: &mut Release) -> &'static str {
    let (masker, notes) = (release.secrecy.all().masker(), &mut release.notes);
    notes.warnings.extend(cx.facts.memory.warnings.iter().map(|warning| masker.mask(warning)));
    if notes.operation != Operation::Rollback {
        notes.undo = None;
    } else if let Some(undo) = &mut notes.undo {
        // A rollback keeps `created`: it still has to know what it may delete.
        (undo.fresh, undo.adopted) = Default::default();
    }
    let description;
    (release.status, description) = match notes.operation {
        Operation::Install => (Status::Deployed, "Install complete"),
        Operation::Upgrade | Operation::Adopt => (Status::Deployed, "Upgrade complete"),
        Operation::Rollback if release.items.objects.is_empty() => {
            (Status::Uninstalled, "Uninstalled after a failed install")
        }
        Operation::Rollback => (Status::Deployed, "Rolled back after a failed upgrade"),
    };
    description
}
