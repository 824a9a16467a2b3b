//! A revision that a person has made with Helm, on top of ours. It is drift, and stands as drift does.

use super::planning::Planning;
use super::step::{Planned, failures_of};
use super::{drift, jobs, monitor};
use crate::api::ModifiedStatus;
use crate::deploy::model::comparison::modified;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::SECRETS;
use crate::deploy::model::pass_result::{Completion, ObjectReport};
use crate::deploy::model::record::{Status, secret_name};
use crate::deploy::model::release::Release;
use crate::deploy::model::steps::{StepName, StepResult, Steps};

/// `None` unless there is one, and git has had nothing new to say since.
pub fn let_stand(cx: &mut Planning) -> Planned<Option<Steps>> {
    let (deployment, start) = (cx.deployment(), &cx.facts.start);
    // Fleet's agent names its own revisions in the status.
    let is_by_hand = |it: &&Release| {
        !it.is_ours()
            && it.is_readable
            && (it.bundle.is_none() || it.is_for(&start.owner.bundle))
            && it.reference() != deployment.status.release
            && !matches!(it.status, Status::Uninstalling | Status::Uninstalled)
    };
    let Some(theirs) = start.latest.as_deref().filter(is_by_hand) else { return Ok(None) };
    let Some(ours) = overridden(cx, theirs)? else { return Ok(None) };
    let record = Item::named(&SECRETS.id(&theirs.key.namespace, &secret_name(&theirs.key.name, theirs.revision)));
    // What Helm made after our prune would be in no record.
    if drift::correction(cx).is_some() && (!theirs.status.is_pending() || cx.is_overdue(&record.id)) {
        return Ok(None);
    }
    let unsettled = failures_of(jobs::settle(cx, Some(ours), true))?;
    let resources = ours.items.objects.iter().map(|item| monitor::resource(item, None)).collect();
    let result = &mut cx.out.result;
    result.failures.extend(unsettled);
    result.release = Some(ours.reference());
    result.objects = Some(ObjectReport { resources, unhealthy: Vec::new(), modified: changes(ours, theirs, &record) });
    let mut steps = Steps::of(StepName::Render, StepResult::default());
    result.completion = match &ours.notes.abandoned {
        Some(abandoned) => {
            steps.append(abandoned.steps());
            Completion::Outstanding
        }
        None => {
            // What runs is not ours to vouch for, so no rollout may go on from it.
            steps.unreached([StepName::Health]);
            Completion::Applied
        }
    };
    Ok(Some(steps))
}

/// Our newest revision, if it is of the version that is wanted.
fn overridden<'a>(cx: &Planning<'a>, theirs: &Release) -> Planned<Option<&'a Release>> {
    let start = &cx.facts.start;
    for labels in cx.facts.history(&theirs.key)?.iter().rev().filter(|labels| labels.revision < theirs.revision) {
        if let Some(ours) = cx.facts.release(&theirs.key, labels.revision)?.filter(|it| it.is_ours()) {
            let is_wanted = ours.is_for(&start.owner.bundle) && start.inputs.as_ref() == Ok(&ours.notes.inputs);
            return Ok(is_wanted.then_some(&**ours));
        }
    }
    Ok(None)
}

/// By the two records. If they list the same, the record itself is what has changed.
fn changes(ours: &Release, theirs: &Release, record: &Item) -> Vec<ModifiedStatus> {
    let cause = format!(
        "revision {} of release {} was made by hand with Helm, and stands until the next push or a forced sync",
        theirs.revision, theirs.key
    );
    let entry = |item: &Item| ModifiedStatus { changes: vec![cause.clone()], ..modified(item) };
    let digest_in = |release: &Release, item: &Item| {
        release.items.objects.iter().find(|other| other.id == item.id).map(|other| other.digest)
    };
    let changed = ours.items.objects.iter().filter_map(|item| match digest_in(theirs, item) {
        Some(digest) => (digest != item.digest).then(|| entry(item)),
        None => Some(ModifiedStatus { missing: true, ..entry(item) }),
    });
    let extra = theirs.items.objects.iter().filter(|item| digest_in(ours, item).is_none());
    let all: Vec<_> = changed.chain(extra.map(|item| ModifiedStatus { delete: true, ..entry(item) })).collect();
    if all.is_empty() { vec![entry(record)] } else { all }
}
