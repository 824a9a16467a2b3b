//! Takes objects off the cluster in order, each as the gate allows.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::deletion::{self, Cause, DeletionRules, Disposal, HoldReason, KeepReason, PATIENCE, dispose, general_hold};
use super::memory::WATCH_LAG;
use super::planning::Planning;
use super::step::{Freshness, Planned, Stop, Write, all};
use crate::api::Reason;
use crate::api::deletion::Hold;
use crate::deploy::model::intent::{ObjectSet, hash_of_wanted};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::marks::Marks;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::Peers;
use crate::deploy::model::release::Release;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::{Failure, RECHECK_INTERVAL};

/// The rules for what a revision no longer wants.
pub fn rules<'a>(cx: &Planning<'a>, release: &'a Release) -> Planned<DeletionRules<'a>> {
    let (peers, clearance) = (cx.facts.peers()?, cx.facts.start.clearance.as_ref());
    Ok(DeletionRules {
        wanted: ObjectSet::of(&release.items, &release.notes),
        hold: general_hold(cx.deployment(), peers, clearance),
        peers,
        ..rules_for_reruns(cx, release)
    })
}

/// No peer has a say in a rerun, so none is read.
fn rules_for_reruns<'a>(cx: &Planning<'a>, release: &'a Release) -> DeletionRules<'a> {
    static NOBODY: LazyLock<Peers> = LazyLock::new(Peers::default);
    let start = &cx.facts.start;
    DeletionRules {
        deployment: &start.deployment,
        owner: &start.owner,
        lineage: release.lineage(),
        wanted: ObjectSet::default(),
        peers: &NOBODY,
        clearance: start.clearance.as_ref(),
        hold: None,
        keeps_all: false,
        kept: &release.notes.kept,
        deletes_crds: cx.options().delete_crd_resources,
        agent_namespace: &start.agent_namespace,
    }
}

/// Deletes an object that is to be made anew, or a hook that has had its run. `Err` if the gate keeps it.
pub fn delete_to_replace<'a>(
    cx: &mut Planning<'a>,
    release: &'a Release,
    item: &Item,
    live: &LiveObject,
    cause: Cause,
) -> Planned<Result<StepResult, KeepReason>> {
    if live.is_deleting {
        return await_deletion(cx, &item.id, live, "is being replaced").map(Ok);
    }
    let rules = if cause == Cause::Rerun { rules_for_reruns(cx, release) } else { rules(cx, release)? };
    match dispose(item, live, cause, None, &rules) {
        Disposal::Delete(permit) => {
            cx.facts.once(Write::Delete(permit))?;
            await_deletion(cx, &item.id, live, "is being replaced").map(Ok)
        }
        Disposal::Hold(HoldReason::Rule(hold)) => Ok(Ok(report(cx, &[item.id.to_string()], &hold))),
        Disposal::Hold(HoldReason::Uninspected | HoldReason::Vacating(_)) => Ok(Err(KeepReason::Occupied)),
        Disposal::HandTo(_) => Ok(Err(KeepReason::Wanted)),
        Disposal::Keep(reason) => Ok(Err(reason)),
    }
}

fn await_deletion(cx: &mut Planning, id: &ObjectId, live: &LiveObject, text: &str) -> Planned<StepResult> {
    if live.is_guarded {
        cx.facts.once(Write::Guard { job: id.clone(), uid: live.uid.clone(), is_wanted: false })?;
    }
    if live.marks.set_id.is_none() {
        // No watch shows an object that has no label of ours.
        cx.expire_in(WATCH_LAG);
    }
    Ok(cx.wait_for(id, text))
}

/// A wait at first if the hold should end in a moment, and otherwise the tolerated failure.
pub fn report(cx: &mut Planning, subjects: &[String], hold: &Hold) -> StepResult {
    cx.out.needs_clearance = true;
    if matches!(hold, Hold::Pending(_) | Hold::Occupied(_)) && !cx.has_reported(Reason::DeletionHeld, None) {
        cx.out.awaits_clearance = true;
        let waited = cx.facts.memory.awaiting_clearance_since.map(|since| cx.now.duration_since(since));
        let left = PATIENCE.saturating_sub(waited.unwrap_or_default());
        if let Some(first) = subjects.first().filter(|_| !left.is_zero()) {
            cx.expire_in(left);
            return StepResult::waiting(format!("waiting to delete {first}: {}", hold.awaited()));
        }
    }
    cx.expire_in(RECHECK_INTERVAL);
    cx.out.held.extend(subjects.iter().cloned());
    deletion::held(cx.deployment(), cx.facts.start.clearance.as_ref(), subjects, hold).into()
}

/// How one object stands.
pub enum Fate {
    Gone,
    Deleting(Arc<LiveObject>),
    Disposed(Disposal, Arc<LiveObject>),
    Unread(StepResult),
}

/// `freshness` is `Live` for a decision, and may be less for a forecast.
pub fn fate(cx: &Planning, rules: &DeletionRules, item: &Item, cause: Cause, freshness: Freshness) -> Planned<Fate> {
    let judge = |freshness| -> Planned<Fate> {
        let Some(live) = cx.facts.leftover(item, freshness)? else { return fate_of_absent(cx, rules, item) };
        let disposal = match dispose(item, live, cause, None, rules) {
            keep @ Disposal::Keep(_) => keep,
            _ if live.is_deleting => return Ok(Fate::Deleting(live.clone())),
            Disposal::Hold(HoldReason::Uninspected) if freshness == Freshness::Live => {
                dispose(item, live, cause, Some(cx.facts.occupants(&item.id)?), rules)
            }
            other => other,
        };
        Ok(Fate::Disposed(disposal, live.clone()))
    };
    // Only a fate that deletes or keeps for good, or needs the occupants, is judged again at `freshness`.
    let is_final = |fate: &Fate| {
        use {Disposal::*, HoldReason::Uninspected};
        matches!(fate, Fate::Disposed(Delete(_) | Keep(_) | Hold(Uninspected), _))
    };
    match judge(Freshness::Confirmed).and_then(|fate| if is_final(&fate) { judge(freshness) } else { Ok(fate) }) {
        Err(Stop::Early(result)) => Ok(Fate::Unread(result)),
        judged => judged,
    }
}

/// The result of a Job that has expired is handed over as the Job itself would be, or its heir would run it again.
fn fate_of_absent(cx: &Planning, rules: &DeletionRules, item: &Item) -> Planned<Fate> {
    let owner = cx.owner();
    if !item.id.is_job() || !cx.facts.results(&owner.release)?.has_any_run_of(&item.id) {
        return Ok(Fate::Gone);
    }
    let marks = Marks { set_id: Some(owner.set_id.clone()), release: None };
    let stand_in = Arc::new(LiveObject { marks, ..LiveObject::default() });
    let has_applied = |heir: &str| {
        rules.peers.get(heir).is_some_and(|heir| heir.status.applied_deployment_id == heir.spec.deployment_id)
    };
    Ok(match dispose(item, &stand_in, Cause::Unwanted, None, rules) {
        Disposal::HandTo(heir) if has_applied(&heir) => Fate::Gone,
        Disposal::Delete(_) | Disposal::Keep(_) | Disposal::Hold(HoldReason::Rule(Hold::Unconfirmed(_))) => Fate::Gone,
        waiting => Fate::Disposed(waiting, stand_in),
    })
}

#[derive(Default)]
pub struct Removal<'i> {
    pub result: StepResult,
    /// What has to stay in the record.
    pub remaining: Vec<&'i Item>,
    /// Those of them that only wait for another bundle to apply them, with that bundle.
    pub handed: Vec<(&'i ObjectId, String)>,
}

/// The reverse of the order of installing, with Namespaces and CRDs last.
fn in_order<'i>(items: &[&'i Item]) -> impl Iterator<Item = Vec<&'i Item>> + use<'i> {
    let mut groups: BTreeMap<_, Vec<&Item>> = BTreeMap::new();
    for item in items {
        let wave = (!item.id.is_foundation()).then_some(item.wave);
        groups.entry((wave, item.install_order())).or_default().push(item);
    }
    groups.into_values().rev()
}

/// Each kind waits until the one before is gone.
pub fn remove<'i>(cx: &mut Planning, rules: &DeletionRules, items: &[&'i Item], cause: Cause) -> Planned<Removal<'i>> {
    let (mut removal, mut held, mut is_blocked) = (Removal::default(), Vec::new(), false);
    for group in in_order(items) {
        is_blocked |=
            removal.remaining.len() > removal.handed.len() && group.iter().any(|item| item.id.is_foundation());
        if is_blocked && held.is_empty() {
            removal.remaining.extend(group);
            continue;
        }
        let is_forecast = is_blocked;
        let freshness = if is_forecast { Freshness::Confirmed } else { Freshness::Live };
        let fates = all(group.iter().map(|item| fate(cx, rules, item, cause, freshness)))?;
        let refusals = all(fates.iter().map(|fate| match fate {
            Fate::Disposed(Disposal::Delete(permit), _) if !is_forecast => {
                Ok(cx.facts.attempt(Write::Delete(permit.clone()))?.err())
            }
            _ => Ok(None),
        }))?;
        for ((item, fate), refusal) in group.into_iter().zip(fates).zip(refusals) {
            // A custom resource's finalizer needs its controller, which a later group may delete.
            let needs_its_controller = |live: &LiveObject| live.has_finalizers && !item.id.is_built_in();
            let mut result = StepResult::default();
            match fate {
                Fate::Gone | Fate::Disposed(Disposal::Keep(_), _) if !is_forecast => continue,
                Fate::Gone | Fate::Disposed(Disposal::Keep(_) | Disposal::Hold(HoldReason::Uninspected), _) => {}
                Fate::Unread(unread) => result = unread,
                Fate::Deleting(live) => result = await_deletion(cx, &item.id, &live, "is still being deleted")?,
                Fate::Disposed(Disposal::Delete(_), live) => {
                    is_blocked |= needs_its_controller(&live);
                    result.failures.extend(refusal);
                }
                Fate::Disposed(Disposal::HandTo(heir), _) => {
                    cx.follow(&heir);
                    if !cx.out.heirs.contains_key(&heir) {
                        cx.out.heirs.extend(rules.peers.get(&heir).map(|it| (heir.clone(), hash_of_wanted(it))));
                    }
                    removal.handed.push((&item.id, heir));
                }
                Fate::Disposed(Disposal::Hold(HoldReason::Vacating(peer)), _) => {
                    cx.follow(&peer);
                    held.push((item, Hold::Occupied(format!("bundle {peer} still has objects in it"))));
                }
                Fate::Disposed(Disposal::Hold(HoldReason::Rule(hold)), live) => {
                    is_blocked |= needs_its_controller(&live);
                    held.push((item, hold));
                }
            }
            let is_refused_for_good = |failure: &Failure| !failure.is_retryable() && failure.reason != Reason::TimedOut;
            is_blocked |= !result.waits.is_empty() || !result.failures.iter().all(is_refused_for_good);
            removal.result.failures.extend(result.failures.into_iter().map(|failure| item.blame(failure)));
            removal.result.waits.extend(result.waits);
            removal.remaining.push(item);
        }
    }
    cx.out.needs_clearance |= removal.remaining.len() > removal.handed.len();
    if let Some(strongest) = held.iter().map(|(_, hold)| hold).max() {
        let subjects: Vec<_> = held.iter().map(|(item, _)| item.id.to_string()).collect();
        removal.result.add(report(cx, &subjects, strongest));
    }
    Ok(removal)
}
