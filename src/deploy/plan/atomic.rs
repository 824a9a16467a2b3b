//! `helm.atomic`: noting what a revision does, undoing that and no more, and trying again.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use super::history;
use super::object::placement;
use super::ownership::{Ownership, ownership, owns};
use super::planning::{Planning, blamed};
use super::step::{Freshness, Planned, Stop, Trial, Write, all, caught, together};
use crate::api::Reason;
use crate::deploy::model::hook::HookEvent;
use crate::deploy::model::item::Item;
use crate::deploy::model::marks::unmark;
use crate::deploy::model::masking::masked;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::contents::stub;
use crate::deploy::model::record::notes::{Abandoned, Adopted, DryRun, Notes, Operation, StoredFailure, Undo};
use crate::deploy::model::release::Release;
use crate::deploy::model::rendering::{Rendering, manifest_in};
use crate::deploy::model::steps::{StepName, StepResult, Steps};
use crate::error_handling::{Failure, RECHECK_INTERVAL};

/// Whether the server turned the object down, as opposed to its running badly.
pub fn is_refusal(reason: Reason) -> bool {
    !matches!(reason, Reason::JobFailed | Reason::WorkloadFailed | Reason::TimedOut)
}

/// What a new revision starts out with.
pub fn blank_undo(cx: &Planning, rendering: &Rendering) -> Planned<Option<Undo>> {
    if !cx.helm(|helm| helm.atomic) {
        return Ok(None);
    }
    let good = match (history::last_good(cx)?, &cx.facts.start.latest) {
        (Some(good), Some(latest)) if good == latest.revision => Some(latest),
        (Some(good), _) => cx.facts.release(&cx.owner().release, good)?,
        (None, _) => None,
    };
    let had: HashSet<_> = good.iter().flat_map(|good| good.items.wanted()).collect();
    let fresh = rendering.items.wanted().filter(|id| !had.contains(id)).cloned().collect();
    Ok(Some(Undo { fresh, ..Undo::default() }))
}

/// Stores how to undo applying `items`, before that is done.
pub fn note_undo(cx: &mut Planning, release: &Release, items: &[&Item]) -> Planned<()> {
    let is_under_way = !release.is_settled() && release.notes.operation != Operation::Rollback;
    let Some(stored) = release.notes.undo.as_ref().filter(|_| is_under_way) else { return Ok(()) };
    let is_adopted = |item: &Item| stored.adopted.iter().any(|adopted| adopted.id == item.id);
    let due = items.iter().filter(|item| item.kind.is_some() && stored.fresh.contains(&item.id) && !is_adopted(item));
    let mut undo = stored.clone();
    all(due.map(|item| {
        let was_absent = stored.created.contains(&item.id);
        let live = match cx.facts.object(item, Freshness::Confirmed)? {
            Some(live) if was_absent && owns(cx, release, live) => return Ok(()),
            Some(live) if !live.is_deleting => live,
            Some(_) | None => {
                undo.created.extend((!was_absent).then(|| item.id.clone()));
                return Ok(());
            }
        };
        let ownership = match ownership(cx, release, item, live) {
            // It will not be applied either.
            Err(Stop::Early(_)) => return Ok(()),
            decided => decided?,
        };
        let placement = Placement {
            is_shared: ownership == Ownership::Shared,
            live: Some(live.clone()),
            ..placement(release, item)
        };
        let mut patch = match cx.facts.trial(Trial::Undo, &placement, None)? {
            Ok(patch) => patch.clone(),
            Err(failure) if failure.is_retryable() => return Err(item.blame(failure.clone()).into()),
            Err(_) => json!({}),
        };
        if ownership == Ownership::Inherited {
            // Its old bundle no longer answers for it, so we go on doing that.
            unmark(&mut patch);
        }
        undo.created.retain(|id| *id != item.id);
        undo.adopted.push(Adopted { id: item.id.clone(), api_version: item.api_version.clone(), patch });
        Ok(())
    }))?;
    if undo == *stored {
        return Ok(());
    }
    let notes = Notes { undo: Some(undo), ..release.notes.clone() };
    Err(cx.facts.write(Write::UpdateRecord(Box::new(Release { notes, ..release.clone() }), None)))
}

/// A rollback cannot bring back the objects of a former release, so they stay until no hook can fail any more.
pub fn prunes_later(release: &Release) -> bool {
    let notes = &release.notes;
    let has_post_hooks =
        HookEvent::around(notes.operation).is_some_and(|(_, it)| !release.items.hooks_for(it).is_empty());
    has_post_hooks
        && notes.undo.is_some()
        && notes.operation != Operation::Rollback
        && !notes.former_releases.is_empty()
        && !release.is_settled()
}

pub fn may_roll_back(cx: &Planning, release: &Release) -> bool {
    matches!(release.notes.operation, Operation::Install | Operation::Upgrade)
        && !release.is_settled()
        && cx.helm(|helm| helm.atomic)
}

/// A prune that is refused is no fault of the new objects, and a workload has until its time-out to recover.
pub fn reason_to_roll_back(cx: &mut Planning, release: &Release, steps: &Steps) -> Option<Abandoned> {
    let (failed, result) = steps.stop().filter(|(step, _)| *step != StepName::Prune)?;
    if !may_roll_back(cx, release) {
        return None;
    }
    let terminal = || result.failures.iter().filter(|failure| !failure.tolerated && !failure.is_retryable());
    let is_final = |failure: &Failure| {
        let about = || release.items.objects.iter().chain(&release.items.hooks).find(|item| is_at(failure, item));
        failure.reason != Reason::WorkloadFailed || about().is_some_and(|item| cx.is_overdue(&item.id))
    };
    let stored = |failure| masked(failure, &release.secrecy.all().masker()).context("rolled back");
    let failures = terminal().map(|failure| StoredFailure::from(&stored(failure))).collect();
    terminal().any(is_final).then(|| Abandoned { steps: steps.names(), failed, failures, dry_run: None })
}

fn is_at(failure: &Failure, item: &Item) -> bool {
    failure.place.object.as_ref() == Some(&item.id.to_string())
}

/// Begins the revision that brings back the last good one of this release, if it has one.
pub fn roll_back(cx: &Planning, failed: &Release, abandoned: Abandoned) -> Planned<()> {
    let rendering = match history::last_good(cx)? {
        Some(good) => cx.facts.recorded(good)?.clone(),
        None => {
            let Rendering { chart, nonce, .. } = &**cx.facts.recorded(failed.revision)?;
            Arc::new(Rendering { chart: chart.clone(), nonce: nonce.clone(), ..Rendering::default() })
        }
    };
    let notes = Notes {
        inputs: failed.notes.inputs.clone(),
        operation: Operation::Rollback,
        abandoned: Some(abandoned),
        undo: failed.notes.undo.clone(),
        ..Notes::default()
    };
    let mut draft = history::draft(cx.owner(), cx.options(), &rendering, &history::earlier(cx)?, notes);
    // These say what git has, which the rollback does not change.
    let Notes { crds, skipped, newly_skipped, decrypted_files, short_of_keys, .. } = failed.notes.clone();
    draft.notes = Notes { crds, skipped, newly_skipped, decrypted_files, short_of_keys, ..draft.notes };
    history::begin(cx, draft, &rendering)
}

/// Puts what the failed revision adopted or inherited back as it was.
pub fn restore(cx: &Planning, rollback: &Release) -> Planned<StepResult> {
    let adopted = rollback.notes.undo.iter().flat_map(|undo| &undo.adopted);
    together(adopted.map(|Adopted { id, api_version, patch }| {
        let item = Item::of(&stub(api_version, id), "");
        let undone = cx.facts.leftover(&item, Freshness::Live).and_then(|live| {
            let is_ours = live.is_some_and(|live| id.is_foundation() || owns(cx, rollback, live));
            if is_ours { cx.facts.once(Write::Undo(item.clone(), patch.clone())) } else { Ok(()) }
        });
        caught(undone.map(|()| StepResult::default())).map(|result| blamed(&item, result))
    }))
}

/// Of a rollback's leftovers, those that it may delete. A Namespace or CRD stays, for the next dry run to be made in.
pub fn is_to_be_deleted(rollback: &Release, leftover: &Item) -> bool {
    !leftover.id.is_foundation() && rollback.notes.undo.as_ref().is_some_and(|undo| undo.created.contains(&leftover.id))
}

/// Whether it is time to ask if the cause of a rollback has gone. Only a refusal can be asked about.
pub fn is_due_for_a_dry_run(cx: &mut Planning, rollback: &Release, abandoned: &Abandoned) -> bool {
    if !rollback.is_settled() || !abandoned.failures.iter().all(|failure| is_refusal(failure.reason)) {
        return false;
    }
    if abandoned.dry_run == Some(DryRun::Blind) {
        return false;
    }
    let age = cx.facts.memory.tried_again_at.map(|at| cx.now.duration_since(at));
    let left = RECHECK_INTERVAL.saturating_sub(age.unwrap_or_default());
    cx.out.has_tried_again = age.is_none() || left.is_zero();
    cx.expire_in(if left.is_zero() { RECHECK_INTERVAL } else { left });
    // The end of a conflict has an event of its own.
    left.is_zero()
        || needs_first_dry_run(abandoned)
        || abandoned.failures.iter().all(|failure| failure.reason == Reason::OwnershipConflict)
}

/// The revision's own objects can cause a refusal, as with one node port in two Services, and the rollback has removed
/// them. So a dry run that passes counts only after one has failed.
fn needs_first_dry_run(abandoned: &Abandoned) -> bool {
    let may_be_own_doing = |it: &StoredFailure| matches!(it.reason, Reason::ApplyRejected | Reason::QuotaExceeded);
    abandoned.dry_run.is_none() && abandoned.failures.iter().any(may_be_own_doing)
}

/// Stores what the first dry run after a rollback has shown, where that matters.
pub fn note_first_dry_run(cx: &Planning, rollback: &Release, has_passed: bool) -> Planned<()> {
    if !rollback.notes.abandoned.as_ref().is_some_and(needs_first_dry_run) {
        return Ok(());
    }
    let (mut noted, dry_run) = (rollback.clone(), if has_passed { DryRun::Blind } else { DryRun::Refused });
    if let Some(abandoned) = &mut noted.notes.abandoned {
        abandoned.dry_run = Some(dry_run);
    }
    let blind =
        "no dry run shows the refusal, so the revision is not tried again by itself; push a change, or force a sync";
    noted.notes.warnings.extend(has_passed.then(|| blind.to_owned()));
    Err(cx.facts.write(Write::UpdateRecord(Box::new(noted), None)))
}

/// `draft` is the revision that would be begun.
pub fn cause_has_gone(
    cx: &mut Planning,
    draft: &Release,
    rendering: &Rendering,
    abandoned: &Abandoned,
) -> Planned<bool> {
    let gone = all(abandoned.failures.iter().map(|stored| {
        let failure = Failure::from(stored);
        let Some(item) = draft.items.objects.iter().chain(&draft.items.hooks).find(|item| is_at(&failure, item)) else {
            // Nothing is applied and no hook runs before that step is through.
            return Ok(abandoned.failed == StepName::Prepare);
        };
        let mut placement = placement(draft, item);
        placement.live = cx.facts.object(item, Freshness::Confirmed)?.cloned();
        if let Some(live) = &placement.live {
            placement.is_shared = ownership(cx, draft, item, live)? == Ownership::Shared;
        }
        let is_replaced = item.hook.is_some() && item.id.runs_to_an_end();
        let manifest = manifest_in(&rendering.contents, item);
        let mut trial = cx.facts.trial(if is_replaced { Trial::Create } else { Trial::Apply }, &placement, manifest)?;
        let can_be_recreated = cx.helm(|helm| helm.force) && item.id.is_built_in() && !item.id.holds_data();
        if can_be_recreated
            && stored.reason != Reason::ImmutableField
            && trial.as_ref().is_err_and(|it| it.reason == Reason::ImmutableField)
        {
            trial = cx.facts.trial(Trial::Create, &placement, manifest)?;
        }
        Ok(trial.is_ok())
    }));
    match gone {
        Err(Stop::Early(_)) => Ok(false),
        gone => Ok(gone?.into_iter().all(|is_gone| is_gone)),
    }
}
