//! Takes a deployment off the cluster.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use super::deletion::{Cause, DeletionRules, Disposal, HoldReason};
use super::ownership::needs_own_clearance;
use super::planning::Planning;
use super::removal::{self, Fate, Removal};
use super::step::{Freshness, Planned, Stop, Write, all, caught, then};
use super::{history, hooks, jobs};
use crate::api::deletion::{Annotation, Clearance, Departure, Leaving};
use crate::api::keys::annotation;
use crate::api::{BundleDeployment, Reason, UninstallPhase};
use crate::deploy::model::hook::HookEvent;
use crate::deploy::model::intent::{Intent, ObjectSet, Token};
use crate::deploy::model::item::{Item, Items};
use crate::deploy::model::kind::{NAMESPACES, SECRETS};
use crate::deploy::model::marks::Lineage;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::release_key;
use crate::deploy::model::record::notes::Operation;
use crate::deploy::model::record::{Status, secret_name};
use crate::deploy::model::release::Release;
use crate::deploy::model::results::Results;
use crate::deploy::model::steps::{StepName, StepResult, Steps};
use crate::error_handling::{Failure, Result, and_more};
use crate::k8s::Meta;

/// Makes `latest` the bundle's release that answers for the others, whichever release its spec names by now.
pub fn pick_to_uninstall(bundle: &str, latest: &mut Option<Arc<Release>>, others: &mut Vec<Arc<Release>>) {
    others.splice(0..0, latest.take().filter(|release| release.is_for(bundle)));
    let successors = |release: &Release| others.iter().filter(|other| other.succeeds(release)).count();
    if let Some(newest) = (0..others.len()).min_by_key(|position| successors(&others[*position])) {
        others.swap(0, newest);
        *latest = Some(others.remove(0));
    }
}

/// A tenant can write its own record, so the account in that counts only where the spec gives none.
pub fn account_to_uninstall(
    deployment: &BundleDeployment,
    named: Result<Option<String>>,
    recorded: Option<String>,
) -> Result<Option<String>> {
    match named {
        Ok(default) if !has_spec(deployment) => Ok(recorded.or(default)),
        Ok(named) => Ok(named.or(recorded)),
        Err(missing) if !missing.is_retryable() && recorded.is_some() => Ok(recorded),
        Err(failure) => Err(failure),
    }
}

/// What to uninstall a deployment by once it is gone. Whoever let it go has had the last word on its deletions.
pub fn as_gone(name: &str, last_seen: Option<&BundleDeployment>, now: Timestamp) -> (BundleDeployment, Clearance) {
    let mut deployment = last_seen.cloned().unwrap_or_default();
    let keep_resources = Clearance::on(&deployment).is_some_and(|last| last.keep_resources);
    deployment.annotations_mut().remove(annotation::LEAVING);
    deployment.metadata.name = Some(name.to_owned());
    deployment.metadata.deletion_timestamp.get_or_insert_with(|| now.into());
    (deployment, Clearance { keep_resources, ..Clearance::default() })
}

/// Whether `keepResources` is set anywhere. Fleet never uninstalls its own agent.
pub(crate) fn keeps_resources(deployment: &BundleDeployment, release: &Release) -> bool {
    let spec = &deployment.spec;
    release.keeps_resources
        || spec.options.keep_resources
        || spec.staged_options.keep_resources
        || deployment.name_str().starts_with("fleet-agent")
}

pub fn uninstall(cx: &mut Planning) -> Planned<(Steps, UninstallPhase)> {
    let (mut steps, mut phase) = (Steps::default(), UninstallPhase::Begun);
    let ended = match cx.facts.start.latest.as_deref() {
        Some(release) => remove_release(cx, release, &mut steps, &mut phase),
        None => Ok(()),
    };
    match ended.and_then(|()| jobs::let_all_go(cx)) {
        Ok(()) => phase = UninstallPhase::Done,
        Err(Stop::Early(result)) if steps.names().is_empty() => steps.record(StepName::Uninstall, result),
        Err(Stop::Early(result)) => steps.amend(result),
        Err(todo) => return Err(todo),
    }
    Ok((steps, phase))
}

/// Ends early unless nothing is left to do.
fn remove_release<'a>(
    cx: &mut Planning<'a>,
    release: &'a Release,
    steps: &mut Steps,
    phase: &mut UninstallPhase,
) -> Planned<()> {
    let is_home_there = cx.facts.namespace()?.is_some_and(|home| !home.is_terminating);
    match jobs::settle(cx, Some(release), false) {
        Err(Stop::Early(_)) if !is_home_there => {}
        settled => settled?,
    }
    if is_taken_over(cx, release, phase)? {
        return Ok(());
    }
    let earlier = history::earlier(cx)?;
    let inventory = Items::default().leftovers_of(earlier.iter().map(|release| &release.items));
    let (foundations, objects): (Vec<&Item>, Vec<&Item>) = inventory.iter().partition(|item| item.id.is_foundation());
    let rules = rules(cx, release, &earlier)?;
    if !release.is_readable && !rules.keeps_all {
        let id = SECRETS.id(&release.key.namespace, &secret_name(&release.key.name, release.revision));
        let message = format!(
            "{id} cannot be read, so what to uninstall is not known; restore it, or delete it to leave what only it lists"
        );
        return Err(Failure::new(Reason::ContentCorrupt, message).on_object(id).into());
    }
    // Objects that only move to another bundle are no occasion for hooks.
    let is_moving = objects.iter().any(|item| rules.peers.wanting(Token::object(&item.id)).is_some());

    let fates = all(objects.iter().map(|item| removal::fate(cx, &rules, item, Cause::Unwanted, Freshness::Confirmed)))?;
    let deletes = fates.iter().any(|fate| matches!(fate, Fate::Disposed(Disposal::Delete(_), _)));
    let holds = fates.iter().any(|fate| matches!(fate, Fate::Disposed(Disposal::Hold(HoldReason::Rule(_)), _)));
    if let Some(hold) = rules.hold.as_ref().filter(|_| !holds && (!is_moving || rules.keeps_all)) {
        return Err(Stop::Early(removal::report(cx, &[format!("release {}", release.key)], hold)));
    }
    if let Some(first) = rules.clearance.and_then(|clearance| clearance.after.as_ref()).filter(|_| deletes) {
        let id = ObjectId { kind: "Bundle".into(), name: first.clone(), ..ObjectId::default() };
        return Err(Stop::Early(cx.wait_for(&id, "has to be uninstalled first, and is still there")));
    }
    let is_through = release.status == Status::Uninstalled && release.notes.abandoned.is_none();
    let has_begun = release.status == Status::Uninstalling || is_through;
    // A hook may need what a failed install never made. Such a record stays as it is, to say so after a restart.
    let was_in_use = is_home_there && (has_begun || has_deployed(cx, release)?);
    let runs_hooks =
        was_in_use && !is_moving && !rules.keeps_all && rules.hold.is_none() && (deletes || !holds || has_begun);
    let has_hooks = |event| runs_hooks && !is_through && !release.items.hooks_for(event).is_empty();
    if was_in_use && !has_begun && (deletes || has_hooks(HookEvent::PreDelete) || has_hooks(HookEvent::PostDelete)) {
        let leaving = Release { status: Status::Uninstalling, ..release.clone() };
        return Err(cx.facts.write(Write::UpdateRecord(Box::new(leaving), Some("Deletion in progress".into()))));
    }

    if has_hooks(HookEvent::PreDelete) {
        then(steps, StepName::PreDeleteHooks, || pre_delete_hooks(cx, release))?;
    }
    let (mut is_emptied, mut is_clear) = (false, false);
    then(steps, StepName::Uninstall, || {
        let removal = removal::remove(cx, &rules, &objects, Cause::Unwanted)?;
        (is_emptied, is_clear) = (removal.remaining.len() == removal.handed.len(), removal.remaining.is_empty());
        Ok(with_hand_overs(removal))
    })?;
    match (has_hooks(HookEvent::PostDelete), is_clear) {
        (true, true) => then(steps, StepName::PostDeleteHooks, || post_delete_hooks(cx, release))?,
        (true, false) => steps.unreached([StepName::PostDeleteHooks]),
        (false, _) => {}
    }
    if is_emptied && (is_moving || steps.is_clear()) {
        *phase = UninstallPhase::Emptied;
    }
    if !is_clear || !steps.is_clear() {
        return Err(Stop::Early(StepResult::default()));
    }
    if has_hooks(HookEvent::PreDelete) || has_hooks(HookEvent::PostDelete) {
        // Their results go before the record does, and they must not run again in between.
        let mut through = Release { status: Status::Uninstalled, ..release.clone() };
        through.notes.abandoned = None;
        return Err(cx.facts.write(Write::UpdateRecord(Box::new(through), Some("Uninstallation complete".into()))));
    }
    remove_foundations(cx, release, &rules, foundations)?;
    jobs::let_all_go(cx)?;
    history::forget(cx, release)
}

fn has_deployed(cx: &Planning, release: &Release) -> Planned<bool> {
    Ok(matches!(release.notes.operation, Operation::Upgrade | Operation::Adopt)
        || history::last_good(cx)?.is_some()
        || cx.facts.start.others.iter().any(|former| former.status == Status::Deployed))
}

/// No push reaches a bundle that is leaving, so each failure names another way out.
fn pre_delete_hooks<'a>(cx: &mut Planning<'a>, release: &'a Release) -> Planned<StepResult> {
    let mut result = caught(hooks::run(cx, release, HookEvent::PreDelete))?;
    for failure in result.failures.iter_mut().filter(|failure| !failure.tolerated && !failure.is_outage()) {
        *failure = failure.clone().reworded(format!("{failure}; keepResources ends the uninstall without this hook"));
    }
    Ok(result)
}

/// They never block. But the pass in which one fails ends there, so that the status gets to say so.
fn post_delete_hooks<'a>(cx: &mut Planning<'a>, release: &'a Release) -> Planned<StepResult> {
    let mut result = caught(hooks::run(cx, release, HookEvent::PostDelete))?;
    result.failures.iter_mut().for_each(|failure| failure.tolerated = !cx.may_soon_pass(failure));
    let storing = Write::StoreResults(release.key.clone(), Results::default()).attempt();
    if result.is_clear() && !result.failures.is_empty() && cx.facts.attempted(storing).is_some_and(Result::is_ok) {
        cx.expire_in(Duration::ZERO);
        result.waits.push("going on without a hook that has failed".into());
    }
    Ok(result)
}

/// A bundle with the same release name goes on with the record, and prunes what it does not want.
fn is_taken_over<'a>(cx: &mut Planning<'a>, release: &'a Release, phase: &mut UninstallPhase) -> Planned<bool> {
    let is_heir =
        |peer: &&BundleDeployment| release_key(peer) == release.key && matches!(Intent::of(peer), Intent::Wants(_));
    let Some(heir) = cx.facts.peers()?.staying().find(is_heir) else { return Ok(false) };
    cx.follow(heir.name_str());
    if needs_own_clearance(cx.deployment(), heir) {
        await_own_clearance(cx, release)?;
        *phase = UninstallPhase::Emptied;
    }
    if Leaving::of(cx.deployment()).is_some_and(|leaving| leaving.departure == Departure::Deleted) {
        return Ok(true);
    }
    let wait = format!("waiting for bundle {} to take over release {}", heir.name_str(), release.key);
    Err(Stop::Early(StepResult::waiting(wait)))
}

/// Ends early while the gate holds anything that the heir does not want.
fn await_own_clearance<'a>(cx: &mut Planning<'a>, release: &'a Release) -> Planned<()> {
    let rules = rules(cx, release, &[release])?;
    let objects = Vec::from_iter(release.items.inventory());
    let fates = all(objects.iter().map(|item| removal::fate(cx, &rules, item, Cause::Unwanted, Freshness::Confirmed)))?;
    let mut held = Vec::new();
    for (item, fate) in objects.iter().zip(fates) {
        match fate {
            Fate::Unread(unread) => return Err(Stop::Early(unread)),
            Fate::Disposed(Disposal::Hold(HoldReason::Rule(hold)), _) => held.push((hold, item.id.to_string())),
            Fate::Disposed(..) | Fate::Deleting(_) | Fate::Gone => {}
        }
    }
    let (holds, subjects): (Vec<_>, Vec<_>) = held.into_iter().unzip();
    holds.iter().max().map_or(Ok(()), |hold| Err(Stop::Early(removal::report(cx, &subjects, hold))))
}

fn rules<'a>(cx: &Planning<'a>, release: &'a Release, earlier: &[&Release]) -> Planned<DeletionRules<'a>> {
    let (deployment, clearance) = (cx.deployment(), cx.facts.start.clearance.as_ref());
    Ok(DeletionRules {
        lineage: lineage_of(earlier),
        wanted: ObjectSet::default(),
        keeps_all: keeps_resources(deployment, release) || clearance.is_some_and(|it| it.keep_resources),
        deletes_crds: if has_spec(deployment) { cx.options().delete_crd_resources } else { release.notes.delete_crds },
        ..removal::rules(cx, release)?
    })
}

fn lineage_of(releases: &[&Release]) -> Lineage {
    let mut lineage = Lineage::default();
    for release in releases {
        let Lineage { sets, releases } = release.lineage();
        lineage.sets.extend(sets);
        lineage.releases.extend(releases.into_iter().chain([release.key.clone()]));
    }
    lineage
}

/// The release namespace.
pub(crate) fn home_of(release: &Release) -> Item {
    let mut home = Item::named(&NAMESPACES.id("", &release.key.namespace));
    home.place(Some(Arc::new(NAMESPACES.clone())));
    home
}

/// False for a deployment that was deleted unseen. Only its record tells its options.
fn has_spec(deployment: &BundleDeployment) -> bool {
    !deployment.spec.deployment_id.is_empty()
}

fn with_hand_overs(Removal { mut result, handed, .. }: Removal) -> StepResult {
    if let Some((first, heir)) = handed.first().filter(|_| result.is_clear() && result.failures.is_empty()) {
        let objects = and_more(&first.to_string(), handed.len() - 1);
        result.waits.push(format!("waiting for bundle {heir} to take over {objects}"));
    }
    result
}

/// The release namespace goes last, since the record is in it.
fn remove_foundations(cx: &mut Planning, release: &Release, rules: &DeletionRules, items: Vec<&Item>) -> Planned<()> {
    let home = home_of(release);
    let is_asked =
        if has_spec(cx.deployment()) { cx.options().delete_namespace } else { release.notes.delete_namespace };
    let (own, others): (Vec<&Item>, Vec<&Item>) = items.into_iter().partition(|item| item.id == home.id);
    let remove = |cx: &mut Planning, items: &[&Item], cause| {
        let removal = removal::remove(cx, rules, items, cause)?;
        let is_clear = removal.remaining.is_empty();
        let result = with_hand_overs(removal);
        if is_clear { Ok(()) } else { Err(Stop::Early(result)) }
    };
    remove(cx, &others, Cause::Unwanted)?;
    cx.facts.start.others.iter().try_for_each(|former| history::forget(cx, former))?;
    if is_asked { remove(cx, &[&home], Cause::ReleaseNamespace) } else { remove(cx, &own, Cause::Unwanted) }
}
