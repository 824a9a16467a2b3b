//! Notices changes to fields that we set, and undoes them if asked to.

use std::time::Duration;

use super::memory::input_hash;
use super::object::{is_inherited, placement, put_in_place, recreate};
use super::ownership::owns;
use super::planning::Planning;
use super::step::{Attempt, Freshness, Planned, Stop, Write, caught};
use crate::api::deletion::Leaving;
use crate::api::{CorrectDrift, ModifiedStatus, Reason};
use crate::deploy::model::comparison::{Allowance, modified};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::is_held;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::Release;
use crate::deploy::model::unknown;
use crate::error_handling::{Failure, RECHECK_INTERVAL};
use crate::fingerprint::fingerprint;

/// An object that never stops changing is compared no more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// How an object differs, and what failed in finding that out or in correcting it.
type Found = (Option<ModifiedStatus>, Vec<Failure>);

/// How drift is to be corrected, if it is.
pub fn correction<'a>(cx: &Planning<'a>) -> Option<&'a CorrectDrift> {
    let spec = &cx.deployment().spec;
    let options = spec.correct_drift.as_ref().or(spec.options.correct_drift.as_ref());
    options.filter(|it| it.enabled && !is_held(cx.deployment()))
}

pub fn check<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item) -> Planned<Found> {
    let corrected = cx.facts.attempted(Attempt::correction(&item.id));
    if item.kind.is_none() || (corrected.is_some_and(Result::is_ok) && is_there(cx, item)) {
        return Ok((None, Vec::new()));
    }
    let drift = match drift_of(cx, release, item) {
        Err(Stop::Early(result)) => return Ok((None, result.failures)),
        drift => drift?,
    };
    let dropped = cx.facts.memory.known.get(&item.id).map_or(&[][..], |known| &known.dropped);
    let (drift, mut failures) = match drift {
        // The server has learnt a field, whose absence is not drift.
        Some(drift) if !drift.missing && dropped.len() < dropped_in_record(release, item) => {
            apply_newly_known_fields(cx, release, item)?
        }
        Some(drift) => respond(cx, release, item, drift)?,
        None => (None, Vec::new()),
    };
    failures.extend((!dropped.is_empty()).then(|| unknown::dropped(&item.id, dropped)));
    Ok((drift, failures))
}

/// How many fields the record says that it runs without.
fn dropped_in_record(release: &Release, item: &Item) -> usize {
    release.notes.incomplete.iter().find(|(id, _)| *id == item.id).map_or(0, |(_, count)| *count)
}

/// For the record. An object that differs from its manifest may still be waiting for such a field.
pub fn incomplete(cx: &Planning, release: &Release) -> Vec<(ObjectId, usize)> {
    let count = |item: &Item| match cx.facts.memory.known.get(&item.id) {
        Some(known) if known.drift.is_none() => known.dropped.len(),
        Some(known) => known.dropped.len().max(dropped_in_record(release, item)),
        None => dropped_in_record(release, item),
    };
    let counted = release.items.objects.iter().map(|item| (item, count(item))).filter(|(_, count)| *count > 0);
    counted.map(|(item, count)| (item.id.clone(), count)).collect()
}

fn apply_newly_known_fields<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item) -> Planned<Found> {
    let awaited = |cause: &str| {
        let message = format!("{} still lacks a field that the server has come to know: {cause}", item.id);
        Ok((None, vec![Failure::new(Reason::ApplyRejected, message).tolerated()]))
    };
    if is_held(cx.deployment()) {
        return awaited("it is applied once the cluster may change");
    }
    let applied = caught(put_in_place(cx, release, placement(release, item)))?;
    match applied.blocker() {
        Some(failure) if failure.is_outage() => Ok((None, applied.failures)),
        Some(failure) => awaited(failure.message()),
        None => Ok((None, Vec::new())),
    }
}

fn respond<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item, mut drift: ModifiedStatus) -> Planned<Found> {
    let corrected = cx.facts.attempted(Attempt::correction(&item.id));
    let Some(options) = correction(cx) else { return Ok((Some(drift), Vec::new())) };
    let recent = cx.facts.memory.corrections.get(&item.id).filter(|_| corrected.is_none());
    if let Some(left) = recent.and_then(|recent| recent.backoff(cx.now)) {
        cx.expire_in(left);
        drift.changes.push("correction is backing off, because the change keeps coming back".into());
        return Ok((Some(drift), Vec::new()));
    }
    match correct(cx, release, item, options) {
        Ok(is_corrected) => Ok(((!is_corrected).then_some(drift), Vec::new())),
        Err(Stop::Early(result)) => Ok((Some(drift), result.failures)),
        Err(todo) => Err(todo),
    }
}

fn is_there(cx: &Planning, item: &Item) -> bool {
    matches!(cx.facts.seen(&item.id, Freshness::Cached), Some(Ok(Some(_))))
}

fn drift_of<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item) -> Planned<Option<ModifiedStatus>> {
    let (facts, id) = (cx.facts, &item.id);
    if item.expires && facts.results(&release.key)?.get(&release.run_of(item), id).is_some() {
        return Ok(None);
    }
    let allowance = Allowance::under(cx.options(), id);
    let Some(live) = facts.object(item, Freshness::Confirmed)? else {
        return Ok((!allowance.may_be_missing).then(|| ModifiedStatus { missing: true, ..modified(item) }));
    };
    let is_own = owns(cx, release, live);
    let is_left_to_us = if is_own { is_as_handed_over(cx, live)? } else { is_inherited(cx, release, item, live)? };
    if is_left_to_us && !is_held(cx.deployment()) && !live.is_deleting {
        return put_in_place(cx, release, placement(release, item)).map(|_| None);
    }
    // A Namespace or CRD is shared. Anything else has been taken from us.
    if !is_own && !id.is_foundation() {
        return Ok(Some(ModifiedStatus { missing: true, exist: true, ..modified(item) }));
    }
    if item.expires {
        return Ok(None);
    }
    if !facts.has_compared(id)
        && let Some(drift) = remembered(cx, release, item, live, fingerprint(&allowance))
    {
        return Ok(drift);
    }
    // Marks that wait for the end of a pause to be brought up to date are no drift.
    let has_other_marks = !is_own || (is_left_to_us && cx.owner().has_set(&live.marks));
    let compared = facts.comparison(&Placement { is_shared: has_other_marks, ..placement(release, item) })?;
    if compared.is_some_and(|it| it.drift.is_some() || !it.dropped.is_empty()) {
        cx.expire_in(RECHECK_INTERVAL);
    }
    Ok(compared.and_then(|it| it.drift.as_ref()).map(|(drift, _)| drift.clone()))
}

/// Whether an object of ours still has the marks that an earlier owner left. One that is leaving may have had a write
/// under way when we took its release.
fn is_as_handed_over(cx: &Planning, live: &LiveObject) -> Planned<bool> {
    Ok(match live.marks.bundle_set().filter(|set| *set != cx.owner().set_id) {
        Some(set) => cx.facts.peers()?.with_set(set, &cx.owner().scope).is_none_or(|peer| Leaving::of(peer).is_some()),
        None => cx.owner().has_not_applied(&live.marks),
    })
}

/// The last comparison's result, if it still holds or is too fresh to repeat.
fn remembered(
    cx: &mut Planning,
    release: &Release,
    item: &Item,
    live: &LiveObject,
    rules: u64,
) -> Option<Option<ModifiedStatus>> {
    let known = cx.facts.memory.known.get(&item.id);
    let known = known.filter(|known| known.input_hash == input_hash(release, item.digest) && known.uid == live.uid)?;
    let (age, has_same_rules) =
        known.compared.map_or((Duration::MAX, true), |(at, old)| (cx.now.duration_since(at), old == rules));
    // What excuses a change, such as an autoscaler, may come later than the change.
    let is_valid = known.content == live.content && has_same_rules && (known.is_final() || age < RECHECK_INTERVAL);
    if !is_valid && age >= SHORTEST_INTERVAL {
        return None;
    }
    if !is_valid {
        cx.expire_in(SHORTEST_INTERVAL.saturating_sub(age));
    } else if !known.is_final() {
        cx.expire_in(RECHECK_INTERVAL.saturating_sub(age));
    }
    Some(known.drift.as_deref().cloned())
}

/// Whether the drift is corrected. False if the correction has only begun.
fn correct<'a>(cx: &mut Planning<'a>, release: &'a Release, item: &Item, options: &CorrectDrift) -> Planned<bool> {
    let placement = Placement { is_correction: true, ..placement(release, item) };
    let is_own = cx.facts.object(item, Freshness::Confirmed)?.is_some_and(|live| owns(cx, release, live));
    let compared = if is_own { cx.facts.comparison(&placement)? } else { None };
    let Some(compared) = compared else { return Ok(put_in_place(cx, release, placement)?.is_clear()) };
    let Some((_, patch)) = &compared.drift else { return Ok(true) };
    match cx.facts.attempt(Write::Correct(item.clone(), patch.clone()))? {
        Ok(()) => Ok(true),
        Err(refusal) if options.force => Err(Stop::Early(recreate(cx, release, &placement, &compared.live, refusal)?)),
        Err(refusal) => Err(refusal.into()),
    }
}
