//! Whether one object is to be applied, and as whose.

use super::deletion::Cause;
use super::jobs;
use super::memory::{WATCH_LAG, input_hash};
use super::ownership::{Ownership, ownership, owns};
use super::planning::{Planning, blamed};
use super::removal::delete_to_replace;
use super::step::{Freshness, Planned, Stop, Trial, Write, caught};
use crate::api::Reason;
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::notes::Operation;
use crate::deploy::model::release::Release;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::Failure;

pub fn placement(release: &Release, item: &Item) -> Placement {
    Placement::new(item, item.id.is_job().then(|| release.run_of(item)))
}

pub fn apply<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item) -> Planned<StepResult> {
    Ok(blamed(item, caught(apply_if_due(cx, release, item))?))
}

fn apply_if_due<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item) -> Planned<StepResult> {
    let (facts, id, done) = (cx.facts, &item.id, StepResult::default());
    if facts.has_applied(id) || (item.expires && jobs::has_run(cx, release, item)?) {
        return Ok(done);
    }
    let known = facts.memory.known.get(id).filter(|known| known.input_hash == input_hash(release, item.digest));
    let freshness = if known.is_some() || item.is_copy { Freshness::Confirmed } else { Freshness::Cached };
    let Some(live) = facts.object(item, freshness)? else { return put_in_place(cx, release, placement(release, item)) };
    let is_own = owns(cx, release, live);
    if is_own
        && jobs::must_run_again(release, item, live)
        && let Ok(going) = delete_to_replace(cx, release, item, live, Cause::Rerun)?
    {
        return Ok(going);
    }
    // A rollback leaves an object that has since moved to another bundle.
    if release.notes.operation == Operation::Rollback && !is_own && live.marks.bundle_set().is_some() {
        return Ok(done);
    }
    if let Some(known) = known.filter(|known| known.uid == live.uid && !live.is_deleting) {
        let is_unchanged = known.content == live.content
            && known.is_final()
            && live.marks.set_id.as_ref() == Some(&cx.owner().set_id)
            && !item.is_copy;
        if has_applied(cx, release, item, live)? || is_unchanged {
            return Ok(done);
        }
    }
    put_in_place(cx, release, placement(release, item))
}

/// Whether this revision has applied the object. That still counts if another bundle has taken it since, but not once
/// that bundle has let go of it.
pub fn has_applied(cx: &mut Planning, release: &Release, item: &Item, live: &LiveObject) -> Planned<bool> {
    let known = cx.facts.memory.known.get(&item.id).filter(|known| known.uid == live.uid);
    Ok(known.is_some_and(|known| known.applied_by == Some(release.revision)) && !is_inherited(cx, release, item, live)?)
}

pub fn is_inherited(cx: &mut Planning, release: &Release, item: &Item, live: &LiveObject) -> Planned<bool> {
    let was_inconclusive = cx.out.result.is_inconclusive;
    match ownership(cx, release, item, live) {
        Err(Stop::Early(_)) => {
            cx.out.result.is_inconclusive = was_inconclusive;
            Ok(false)
        }
        decided => Ok(decided? == Ownership::Inherited),
    }
}

/// Creates or applies it, whether or not it has changed.
pub fn put_in_place<'a>(cx: &mut Planning<'a>, release: &'a Release, mut placement: Placement) -> Planned<StepResult> {
    let (facts, item) = (cx.facts, placement.item.clone());
    if facts.has_applied(&item.id) {
        return Ok(StepResult::default());
    }
    item.check_scope(cx.options())?;
    let mut live = facts.object(&item, Freshness::Cached)?;
    if live.is_none() && cx.reported(Reason::ApplyRejected, &item.id).is_some() {
        live = facts.object(&item, Freshness::Confirmed)?;
    }
    if live.is_none() {
        check_is_no_longer_refused(cx, &placement)?;
        facts.once(Write::Create(placement.clone()))?;
        live = facts.object(&item, Freshness::Live)?;
    }
    if let Some(live) = live {
        if live.is_deleting {
            cx.expire_in(WATCH_LAG);
            return Ok(cx.wait_for(&item.id, "is still being deleted"));
        }
        placement.is_shared = ownership(cx, release, &item, live)? == Ownership::Shared;
        placement.live = Some(live.clone());
        check_is_no_longer_refused(cx, &placement)?;
    }
    match (facts.attempt(Write::Apply(placement.clone()))?, live) {
        (Ok(()), _) => Ok(StepResult::default()),
        (Err(refusal), Some(live)) if cx.helm(|helm| helm.force) => recreate(cx, release, &placement, live, refusal),
        (Err(refusal), _) => Err(refusal.into()),
    }
}

/// A refusal may stand for months, so it is rechecked with a dry run. The reported message stays, since the real write
/// may have added to it.
fn check_is_no_longer_refused(cx: &Planning, placement: &Placement) -> Planned<()> {
    let Some(said) = cx.reported(Reason::ApplyRejected, &placement.item.id) else { return Ok(()) };
    match cx.facts.trial(Trial::Apply, placement, None)? {
        Err(refusal) if refusal.reason == said.reason && said.message.starts_with(refusal.message()) => {
            Err(refusal.clone().reworded(&said.message).into())
        }
        Ok(_) | Err(_) => Ok(()),
    }
}

/// Deletes an object whose change was refused, if the refusal is all that stands in the way of the new one.
pub fn recreate<'a>(
    cx: &mut Planning<'a>,
    release: &'a Release,
    placement: &Placement,
    live: &LiveObject,
    refusal: Failure,
) -> Planned<StepResult> {
    let id = &placement.item.id;
    if refusal.reason != Reason::ImmutableField || id.holds_data() || !id.is_built_in() {
        return Err(refusal.into());
    }
    if let Err(objection) = cx.facts.trial(Trial::Create, placement, None)? {
        return Err(objection.clone().context(format_args!("{id} is not made anew")).into());
    }
    let mut going = delete_to_replace(cx, release, &placement.item, live, Cause::Recreation)?.map_err(|kept| {
        let message = format!("{refusal}; it is not made anew, since {kept}");
        refusal.reworded(message)
    })?;
    if going.is_clear() {
        going.waits.push(format!("{id} has to be made anew, and its deletion is held"));
    }
    Ok(going)
}
