//! Keeps the results of Jobs and hooks. A Job that expires carries a finalizer until its result is stored.

use std::fmt::Display;
use std::sync::Arc;

use super::facts::Goal;
use super::health::health_of;
use super::planning::Planning;
use super::step::{Freshness, Planned, Stop, Write, all, failures_of};
use crate::api::Reason;
use crate::api::deletion::SourceRef;
use crate::deploy::model::health::{Health, expiry, job_result};
use crate::deploy::model::intent::{Token, last_wanted};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::record::notes::{FormerRelease, Operation};
use crate::deploy::model::release::{Release, referenced};
use crate::deploy::model::results::FailedRun;
use crate::error_handling::{Failure, Result};

/// Revisions that keep failing are never tidied up after, so past this many the stale results go at once.
const MAX_STALE_RESULTS: usize = 200;

fn is_current(cx: &Planning, release: &Release, run: &str, subject: &str) -> bool {
    let items = &release.items;
    // While a Job exists, `settle` would store its result again.
    let is_its_job =
        |(id, job): &(ObjectId, Arc<LiveObject>)| job.run.as_deref() == Some(run) && id.to_string() == subject;
    run.starts_with(&release.notes.nonce)
        || cx.facts.start.jobs.iter().flatten().any(is_its_job)
        || items.objects.iter().any(|item| item.expires && release.run_of(item) == run)
        || items.leftovers.iter().any(|item| item.id.is_job() && item.id.to_string() == subject)
}

pub fn store(cx: &Planning, release: Option<&Release>, run: &str, id: &ObjectId, result: &Result<()>) -> Planned<()> {
    let live = cx.facts.seen(id, Freshness::Cached).and_then(Result::ok).flatten();
    let failed = result.as_ref().err().map(|failure| FailedRun {
        failure: failure.into(),
        at: Some(cx.facts.start.time),
        expires_at: live.and_then(|live| expiry(&live.vitals())),
    });
    store_as(cx, release, run, id, failed)
}

pub fn store_as(
    cx: &Planning,
    release: Option<&Release>,
    run: &str,
    subject: impl Display,
    failed: Option<FailedRun>,
) -> Planned<()> {
    let key = &cx.owner().release;
    let stored = cx.facts.results(key)?;
    if stored.get(run, &subject).is_some() {
        return Ok(());
    }
    let mut results = stored.clone();
    if let Some(release) = release.filter(|release| results.len() > MAX_STALE_RESULTS + release.items.objects.len()) {
        results.retain(|run, subject| is_current(cx, release, run, subject));
    }
    results.insert(run, subject, failed);
    Err(cx.facts.write(Write::StoreResults(key.clone(), results)))
}

/// `release` is as it is about to be stored.
pub fn drop_stale(cx: &Planning, release: &Release) -> Planned<()> {
    if cx.facts.memory.results.is_none() && !release.items.has_runs() {
        return Ok(());
    }
    let stored = cx.facts.results(&release.key)?;
    let mut current = stored.clone();
    current.retain(|run, subject| is_current(cx, release, run, subject));
    if current == *stored { Ok(()) } else { Err(cx.facts.write(Write::StoreResults(release.key.clone(), current))) }
}

/// Stores the result of each of our expiring Jobs that has ended, and then lets it go. With `lets_all_go`, or if a
/// Job is being deleted before its end, it is let go without: the finalizer must never hold anything up.
pub fn settle(cx: &Planning, release: Option<&Release>, lets_all_go: bool) -> Planned<()> {
    if cx.facts.start.jobs.is_err() && release.is_none_or(|release| !release.items.has_runs()) {
        return Ok(());
    }
    let listed = cx.facts.start.jobs.as_ref().map_err(Clone::clone)?;
    let each = listed.iter().filter(|(_, job)| job.expires || job.is_guarded).map(|(id, _)| {
        let now = cx.facts.seen(id, Freshness::Cached).transpose()?.flatten();
        now.map_or(Ok(()), |job| settle_one(cx, release, id, job, lets_all_go))
    });
    all(each).map(drop)
}

fn settle_one(cx: &Planning, release: Option<&Release>, id: &ObjectId, job: &LiveObject, lets_go: bool) -> Planned<()> {
    let has_ended = job.has_ended();
    // An uninstall ends by deleting the results, while a hook's Job may stay. Storing its result again would never end.
    let is_news = has_ended && (job.is_guarded || !matches!(cx.facts.start.goal, Goal::Uninstall));
    let unstored = if is_news { failures_of(store_ending(cx, release, id, job))?.pop() } else { None };
    let is_hopeless = |failure: &Failure| {
        !failure.is_retryable() || matches!(failure.reason, Reason::NamespaceTerminating | Reason::NamespaceNotFound)
    };
    let guard = |is_wanted| Write::Guard { job: id.clone(), uid: job.uid.clone(), is_wanted };
    // The end of an uninstall lets it go, and then the plan is made again from the top.
    let was_let_go = cx.facts.attempted(guard(false).attempt()).is_some();
    let is_wanted = job.expires && !(has_ended || lets_go || job.is_deleting || was_let_go);
    if job.is_guarded != is_wanted && (lets_go || unstored.as_ref().is_none_or(is_hopeless)) {
        cx.facts.once(guard(is_wanted))?;
    }
    unstored.map_or(Ok(()), |failure| Err(failure.into()))
}

fn store_ending(cx: &Planning, release: Option<&Release>, id: &ObjectId, job: &LiveObject) -> Planned<()> {
    let run = job.run.as_deref().unwrap_or_default();
    if cx.facts.results(&cx.owner().release)?.get(run, id).is_some() {
        return Ok(());
    }
    let result = match health_of(cx, id, job)? {
        Health::Failed(text) => Err(Failure::new(Reason::JobFailed, format!("{id} {text}")).on_object(id)),
        Health::Healthy | Health::Progressing(_) => Ok(()),
    };
    store(cx, release, run, id, &result)
}

/// Lets all our Jobs go, ended or not, when nobody is left to read their results.
pub fn let_all_go(cx: &Planning) -> Planned<()> {
    let guarded = cx.facts.start.jobs.iter().flatten().filter(|(_, job)| job.is_guarded);
    all(guarded
        .map(|(id, job)| cx.facts.once(Write::Guard { job: id.clone(), uid: job.uid.clone(), is_wanted: false })))
    .map(drop)
}

/// Whether an expiring Job has had its run. One that Fleet ran, and that is gone, counts as a success.
pub fn has_run(cx: &Planning, release: &Release, job: &Item) -> Planned<bool> {
    let run = release.run_of(job);
    if cx.facts.results(&release.key)?.get(&run, &job.id).is_some() {
        return Ok(true);
    }
    if cx.facts.object(job, Freshness::Confirmed)?.is_some() {
        return Ok(false);
    }
    let earlier = match release.notes.operation {
        Operation::Adopt => Some(Ok(())),
        Operation::Install | Operation::Upgrade | Operation::Rollback => result_elsewhere(cx, release, &run, &job.id)?,
    };
    earlier.map_or(Ok(false), |result| store(cx, Some(release), &run, &job.id, &result).map(|()| true))
}

/// From before a rename or a move. Only bundles of the same namespace are believed.
fn result_elsewhere(cx: &Planning, release: &Release, run: &str, job: &ObjectId) -> Planned<Option<Result<()>>> {
    let (tokens, home) = ([Token::object(job), Token::former_job(job)], SourceRef::of(cx.deployment()));
    let had_it = cx.facts.peers()?.all.iter().filter(|peer| {
        let wanted = last_wanted(peer);
        tokens.iter().any(|token| wanted.has(*token))
            && SourceRef::of(peer).map(|of| of.namespace) == home.map(|of| of.namespace)
    });
    let releases = had_it.filter_map(|peer| referenced(&peer.status.release));
    let releases = release.notes.former_releases.iter().map(FormerRelease::key).chain(releases);
    let found = all(releases.map(|key| match cx.facts.results(&key) {
        // What this bundle's account may not read is not its own.
        Err(Stop::Early(result)) if result.blocker().is_some_and(|it| it.reason == Reason::Forbidden) => Ok(None),
        results => Ok(results?.get(run, job)),
    }))?;
    Ok(found.into_iter().flatten().next())
}

/// An ended Job makes way for a changed one if it would have expired anyway, and a failed one for a forced sync.
pub fn must_run_again(release: &Release, job: &Item, live: &LiveObject) -> bool {
    let Some(last) = live.run.as_deref().filter(|_| job.id.is_job()) else { return false };
    let run = release.run_of(job);
    let is_forced =
        last.split_once('/').map(|(_, generation)| generation) != run.split_once('/').map(|(_, generation)| generation);
    match job_result(&live.vitals()) {
        Some(Health::Failed(_)) if is_forced => true,
        Some(_) => live.expires && last != run,
        None => false,
    }
}
