//! Which revision is wanted: the one that is recorded, or a new one. It also tells the peers what that one wants.

use std::sync::Arc;

use super::facts::Rendered;
use super::object::has_applied;
use super::ownership::{check_release_is_free, owns};
use super::planning::Planning;
use super::step::{Crds, Freshness, Planned, Stop, Write, all, failures_of};
use super::{atomic, by_hand, history, jobs, namespace, revision};
use crate::api::{BundleDeployment, IntentStatus, Reason};
use crate::deploy::model::intent::{ObjectSet, last_wanted};
use crate::deploy::model::pass_result::Completion;
use crate::deploy::model::peers::is_held;
use crate::deploy::model::record::Status;
use crate::deploy::model::record::notes::{Abandoned, Notes, Operation};
use crate::deploy::model::release::Release;
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::steps::{StepName, StepResult, Steps};
use crate::error_handling::{Failure, RECHECK_INTERVAL, Result};

pub fn install(cx: &mut Planning, dependencies: Option<&StepResult>) -> Planned<Steps> {
    let may_begin = dependencies.is_none_or(StepResult::is_clear);
    let wanted = match by_hand::let_stand(cx) {
        Ok(Some(steps)) => return Ok(steps),
        stands => stands.and_then(|_| wanted_revision(cx, may_begin)),
    };
    let release = match wanted {
        Err(Stop::Early(result)) => return Ok(unbegun(cx, dependencies, result)),
        wanted => wanted?,
    };
    let mut steps = Steps::default();
    // A cycle would hold up the next change, so it is reported now; an unready dependency is no longer in the way.
    if let Some(dependencies) = dependencies {
        steps.record(StepName::Dependencies, StepResult::default());
        cx.out.result.failures.extend(dependencies.failures.iter().cloned());
    }
    steps.record(StepName::Render, StepResult::default());
    steps.append(revision::pursue(cx, release)?);
    Ok(steps)
}

fn unbegun(cx: &mut Planning, dependencies: Option<&StepResult>, rendering: StepResult) -> Steps {
    let (deployment, out) = (cx.deployment(), &mut cx.out.result);
    if out.intent.is_none() {
        out.intent = rendering.blocker().and_then(|failure| unrendered(deployment, failure));
    }
    let (steps, hidden) = unbegun_steps(dependencies, rendering);
    if out.expires_in.is_none() && hidden.iter().any(|it| !it.is_retryable()) {
        out.expires_in = Some(RECHECK_INTERVAL);
    }
    out.failures.extend(hidden.into_iter().filter(Failure::is_retryable).map(Failure::housekeeping));
    steps
}

/// The steps of a revision that has no record. While a dependency is not ready, that is all there is to say: the
/// failures that this hides are given beside.
pub fn unbegun_steps(dependencies: Option<&StepResult>, rendering: StepResult) -> (Steps, Vec<Failure>) {
    let (mut steps, mut hidden) = (Steps::default(), Vec::new());
    if let Some(result) = dependencies {
        steps.record(StepName::Dependencies, result.clone());
    }
    if steps.is_clear() {
        steps.record(StepName::Render, rendering);
    } else {
        steps.unreached([StepName::Render]);
        hidden = rendering.failures;
    }
    steps.unreached([StepName::Prepare, StepName::Wave(0), StepName::Prune, StepName::Health]);
    (steps, hidden)
}

/// What to tell the peers after a failure, if that is news. What was last wanted stands.
pub fn unrendered(deployment: &BundleDeployment, failure: &Failure) -> Option<IntentStatus> {
    (!failure.is_retryable() && !has_published_intent(deployment)).then(|| IntentStatus {
        deployment_id: deployment.spec.deployment_id.clone(),
        unknown: format!("cannot be rendered ({})", failure.reason),
        objects: last_wanted(deployment).0.into_owned(),
        ..IntentStatus::default()
    })
}

/// Whether the status already says what this version wants.
fn has_published_intent(deployment: &BundleDeployment) -> bool {
    deployment.status.intent.as_ref().is_some_and(|said| {
        said.deployment_id == deployment.spec.deployment_id && said.unknown.is_empty() && said.leaving.is_empty()
    })
}

pub fn intent_of(deployment: &BundleDeployment, release: &Release) -> IntentStatus {
    let skipped = release.notes.newly_skipped.as_ref();
    let unknown = skipped.map(|it| format!("now skips a document in {} that looks like an object", it.file));
    IntentStatus {
        deployment_id: deployment.spec.deployment_id.clone(),
        unknown: unknown.map(|text| crate::error_handling::presentable(&text)).unwrap_or_default(),
        objects: ObjectSet::of(&release.items, &release.notes).0.into_owned(),
        count: release.items.objects.len(),
        ..IntentStatus::default()
    }
}

fn wanted_revision<'a>(cx: &mut Planning<'a>, may_begin: bool) -> Planned<&'a Release> {
    let (start, is_held) = (&cx.facts.start, is_held(cx.deployment()));
    let own = start.latest.as_deref().filter(|release| release.bundle.is_none() || release.is_for(&start.owner.bundle));
    let unsettled = failures_of(jobs::settle(cx, own, is_held))?;
    cx.out.result.failures.extend(unsettled);

    let current = own.filter(|release| can_go_on_with(cx, release));
    match current.map(|release| (release, &release.notes.abandoned)) {
        Some((release, Some(abandoned))) if !is_held => reconsider(cx, release, abandoned, may_begin)?,
        Some((release, None)) => {
            recall_what_was_let_go(cx, release)?;
            cx.out.speaks_for_latest = true;
        }
        Some(_) | None => {}
    }
    if let Some(release) = current.filter(|release| release.is_settled() || !is_held) {
        return Ok(release);
    }
    if is_held {
        if let Err(failure) = &start.inputs
            && failure.is_retryable()
        {
            return Err(failure.clone().into());
        }
        cx.out.result.completion = Completion::Held;
        return Err(Stop::Early(StepResult::waiting("held back")));
    }
    start.inputs.as_ref().map_err(Clone::clone)?;
    cx.out.result.completion = Completion::Outstanding;
    begin(cx, may_begin)
}

fn can_go_on_with(cx: &Planning, release: &Release) -> bool {
    let (start, keys) = (&cx.facts.start, &cx.deployment().spec.keys_version);
    (release.is_settled() || release.status.is_pending() || release.status == Status::Failed)
        && start.inputs.as_ref() == Ok(&release.notes.inputs)
        && start.others.iter().all(|other| release.succeeds(other))
        && release.notes.short_of_keys.as_ref().is_none_or(|had| keys.is_empty() || had == keys)
}

/// A change or a removal was taken back before it had a record, but after the peers had been told of it. What they
/// took meanwhile is not drift: it is applied again.
fn recall_what_was_let_go(cx: &mut Planning, release: &Release) -> Planned<()> {
    let deployment = cx.deployment();
    let had_let_go =
        |said: &IntentStatus| !said.leaving.is_empty() || said.deployment_id != deployment.spec.deployment_id;
    if !release.is_settled() || cx.facts.has_recorded || !deployment.status.intent.as_ref().is_some_and(had_let_go) {
        return Ok(());
    }
    let watched = release
        .items
        .objects
        .iter()
        .filter(|item| item.kind.is_some() && !item.expires && !release.notes.unapplied.contains(&item.id));
    let lost = all(watched.map(|item| {
        let is_lost = match cx.facts.object(item, Freshness::Confirmed)?.filter(|live| !live.is_deleting) {
            Some(live) => {
                !(item.id.is_foundation() || owns(cx, release, live) || has_applied(cx, release, item, live)?)
            }
            None => true,
        };
        Ok(is_lost.then(|| item.id.clone()))
    }))?;
    let mut recalled = release.clone();
    recalled.notes.unapplied.extend(lost.into_iter().flatten());
    match recalled.notes.unapplied.len() == release.notes.unapplied.len() {
        true => Ok(()),
        false => Err(cx.facts.write(Write::UpdateRecord(Box::new(recalled), None))),
    }
}

/// The record of a rollback lists the old objects, so what git wants has to be rendered.
fn reconsider(cx: &mut Planning, rollback: &Release, abandoned: &Abandoned, may_begin: bool) -> Planned<()> {
    let is_due = atomic::is_due_for_a_dry_run(cx, rollback, abandoned) && may_begin;
    if has_published_intent(cx.deployment()) && !is_due {
        return Ok(());
    }
    let (draft, rendering) = match next_revision(cx, Crds::Ignored) {
        Err(Stop::Early(result)) => {
            cx.out.result.intent = result.blocker().and_then(|failure| unrendered(cx.deployment(), failure));
            cx.out.result.failures.extend(result.failures.into_iter().map(Failure::housekeeping));
            return Ok(());
        }
        next => next?,
    };
    if !is_due {
        return Ok(());
    }
    let has_gone = atomic::cause_has_gone(cx, &draft, rendering, abandoned)?;
    atomic::note_first_dry_run(cx, rollback, has_gone)?;
    if has_gone { begin(cx, true) } else { Ok(()) }
}

/// Ends with the write of a new record, or early.
fn begin<T>(cx: &mut Planning, may_begin: bool) -> Planned<T> {
    let latest = cx.facts.start.latest.as_deref();
    if let Some(latest) = latest.filter(|latest| is_adoptable(cx, latest)) {
        let rendering = cx.facts.recorded(latest.revision)?;
        let draft = draft(cx, rendering, Notes { operation: Operation::Adopt, ..Notes::default() })?;
        return history::begin(cx, draft, rendering);
    }
    // It renders before it waits for a dependency, so no peer waits for it in turn.
    if !may_begin && has_published_intent(cx.deployment()) {
        return Err(Stop::Early(StepResult::default()));
    }
    let (mut draft, rendering) = next_revision(cx, if may_begin { Crds::Unchecked } else { Crds::Ignored })?;
    if !may_begin {
        return Err(Stop::Early(StepResult::default()));
    }
    if let Err(failure) = check_not_emptied(&draft, &history::earlier(cx)?, cx.options().allow_empty) {
        cx.out.needs_clearance = true;
        if cx.facts.start.clearance.as_ref().is_none_or(|clearance| clearance.approved.is_none()) {
            return Err(failure.into());
        }
    }
    check_release_is_free(cx, latest)?;
    namespace::ensure(cx, rendering)?;
    namespace::install_crds(cx, &rendering.crds)?;
    draft.notes.undo = atomic::blank_undo(cx, rendering)?;
    history::begin(cx, draft, rendering)
}

/// Renders, and tells the peers.
fn next_revision<'a>(cx: &mut Planning<'a>, mut crds: Crds) -> Planned<(Release, &'a Arc<Rendering>)> {
    let revision = cx.facts.start.latest.as_ref().map_or(1, |latest| latest.revision.saturating_add(1));
    let is_upgrade = history::last_good(cx)?.is_some();
    let rendering = loop {
        match cx.facts.rendering(revision, is_upgrade, crds)? {
            Rendered::Done(rendering) => break rendering,
            Rendered::AfterCrds(first) => namespace::install_crds(cx, first)?,
        }
        crds = Crds::Installed;
    };
    check_still_decrypted(rendering, &history::earlier(cx)?)?;
    let operation = if is_upgrade { Operation::Upgrade } else { Operation::Install };
    cx.out.result.warnings = Some(rendering.warnings.clone());
    Ok((draft(cx, rendering, Notes { operation, ..Notes::default() })?, rendering))
}

fn draft(cx: &mut Planning, rendering: &Rendering, notes: Notes) -> Planned<Release> {
    let notes = Notes { inputs: cx.facts.start.inputs.clone()?, ..notes };
    let draft = history::draft(cx.owner(), cx.options(), rendering, &history::earlier(cx)?, notes);
    cx.out.result.intent = Some(intent_of(cx.deployment(), &draft));
    Ok(draft)
}

/// Fleet deployed it from this very deployment ID. Rendering again could rotate a generated password.
fn is_adoptable(cx: &Planning, latest: &Release) -> bool {
    let BundleDeployment { spec, status, .. } = cx.deployment();
    !latest.is_ours()
        && latest.is_readable
        && latest.status == Status::Deployed
        && latest.is_for(&cx.owner().bundle)
        && (&status.applied_deployment_id, &status.release) == (&spec.deployment_id, &latest.reference())
}

/// A custom resource that we have decrypted has no operator to do it, and must not be overwritten with ciphertext.
fn check_still_decrypted(rendering: &Rendering, earlier: &[&Release]) -> Result<()> {
    let was_ours = |file| earlier.iter().any(|release| release.notes.decrypted_files.contains(file));
    rendering.encrypted.iter().find_map(|(file, why)| why.clone().filter(|_| was_ours(file))).map_or(Ok(()), Err)
}

pub(crate) fn check_not_emptied(draft: &Release, earlier: &[&Release], allow_empty: bool) -> Result<()> {
    let had = earlier.iter().map(|release| release.items.objects.len()).max().unwrap_or_default();
    let had = had.max(draft.items.leftovers.len());
    if had == 0 || !draft.items.objects.is_empty() || allow_empty {
        return Ok(());
    }
    let message =
        format!("the bundle renders no objects, and had {had}; to remove them all, set allowEmpty: true in fleet.yaml");
    Err(Failure::new(Reason::EmptyRender, message))
}
