//! What a receiver has yet to be told of one source.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Source;
use crate::api::{EntryResult, HistoryEntry, Incident, NotifierType, Posted, Reason, Time, Told, ToldIncidents};
use crate::fingerprint::stable_hash;

/// A cause that ends sooner is not told of. Meanwhile its other clusters have reported too.
pub const BLIP: SignedDuration = SignedDuration::from_secs(5);
/// What happened longer ago is no news when a source is first seen.
const RECENT: SignedDuration = SignedDuration::from_secs(60);

/// What a Notifier tells of.
#[derive(Clone, Copy)]
pub struct Interests {
    pub kind: NotifierType,
    pub announces_deployments: bool,
    pub created: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message<'a> {
    News(News<'a>),
    Status(CommitStatus),
}

#[derive(Clone, Debug, PartialEq)]
pub enum News<'a> {
    Failed(&'a Incident),
    /// The incidents that have ended. Empty if the source's status no longer lists them.
    Recovered(Vec<&'a Incident>),
    Deployed(&'a HistoryEntry),
    /// The source went while it was failing.
    Gone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommitStatus {
    pub repo: String,
    pub commit: String,
    pub state: State,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum State {
    Pending,
    Success,
    Failure,
    /// There will be no verdict.
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Due<'a> {
    pub message: Message<'a>,
    /// The same at every try, and another for each message about this source.
    pub id: String,
    pub time: Timestamp,
    /// What the receiver has been told once it has taken this.
    pub told: Told,
}

/// Where the telling begins, for each thing that the Notifier has only now come to care about.
pub fn begin(before: Option<&Told>, source: &Source, interests: Interests, now: Timestamp) -> Told {
    let (before, history) = (before.cloned().unwrap_or_default(), &source.chronicle.history);
    if interests.kind == NotifierType::CommitStatus {
        let before_head =
            || Posted { id: history.first().map_or(0, |head| head.id.saturating_sub(1)), ..Posted::default() };
        return Told { posted: Some(before.posted.unwrap_or_else(before_head)), ..Told::default() };
    }
    let since = Time::from(interests.created.max(now.checked_sub(RECENT).unwrap_or(now)));
    let is_past =
        |entry: &&HistoryEntry| entry.ready_at.is_some_and(|time| time <= since || before.incidents.is_some());
    let last_past = || history.iter().find(is_past).map_or(0, |entry| entry.id);
    let announces = interests.announces_deployments || interests.kind == NotifierType::Webhook;
    Told {
        deployed: announces.then(|| before.deployed.unwrap_or_else(last_past)),
        incidents: Some(before.incidents.unwrap_or(ToldIncidents { since, ..ToldIncidents::default() })),
        posted: None,
    }
}

/// The oldest thing that is due.
pub fn next<'a>(told: &Told, source: &Source<'a>, kind: NotifierType, now: Timestamp) -> Option<Due<'a>> {
    let ends = recovery(told, source, kind == NotifierType::Webhook, now);
    let begins = failure(told, source).filter(|due| now.duration_since(due.time) >= BLIP);
    let all = [begins, ends, deployment(told, source), status(told, source, now)];
    all.into_iter().flatten().min_by_key(|due| due.time)
}

/// When a failure will have outlasted a blip.
pub fn changes_in(source: &Source, now: Timestamp) -> Option<Duration> {
    let open = source.chronicle.incidents.iter().filter(|incident| incident.ended_at.is_none());
    let left =
        open.filter_map(|it| Duration::try_from(BLIP.checked_sub(now.duration_since(it.since.timestamp()))?).ok());
    left.filter(|left| !left.is_zero()).min()
}

fn failure<'a>(told: &Told, source: &Source<'a>) -> Option<Due<'a>> {
    let mut incidents = told.incidents.clone()?;
    let is_news = |incident: &&Incident| {
        let matters =
            |end: Time| end > incidents.since && end.timestamp().duration_since(incident.since.timestamp()) >= BLIP;
        incident.id > incidents.begun && incident.ended_at.is_none_or(matters)
    };
    let incident = source.chronicle.incidents.iter().find(is_news)?;
    incidents.begun = incident.id;
    incidents.open.push(incident.id);
    Some(Due {
        message: Message::News(News::Failed(incident)),
        id: format!("failed-{}", incident.id),
        time: incident.since.timestamp(),
        told: Told { incidents: Some(incidents), ..told.clone() },
    })
}

/// With `whole`, it waits until the source has recovered: a webhook's receiver takes it to mean that all is well.
fn recovery<'a>(told: &Told, source: &Source<'a>, whole: bool, now: Timestamp) -> Option<Due<'a>> {
    let (mut incidents, all) = (told.incidents.clone()?, &source.chronicle.incidents);
    let (last, end) = (*incidents.open.last()?, |it: &Incident| if whole { it.recovered_at } else { it.ended_at });
    let told_of = || all.iter().filter(|it| incidents.open.contains(&it.id));
    // One that has left the status is known to be over only when nothing fails and the newest version is healthy.
    let is_well = all.iter().all(|incident| incident.recovered_at.is_some())
        && source.chronicle.history.first().is_some_and(|head| head.healthy_since.is_some());
    let time = told_of().filter_map(end).min().or(is_well.then(|| now.into()))?;
    let ended: Vec<&Incident> = told_of().filter(|it| end(it) == Some(time)).collect();
    incidents.open.retain(|id| all.iter().find(|it| it.id == *id).map_or(!is_well, |it| end(it) != Some(time)));
    Some(Due {
        id: format!("recovered-{}", ended.last().map_or(last, |incident| incident.id)),
        message: Message::News(News::Recovered(ended)),
        time: time.timestamp(),
        told: Told { incidents: Some(incidents), ..told.clone() },
    })
}

fn deployment<'a>(told: &Told, source: &Source<'a>) -> Option<Due<'a>> {
    let last = told.deployed?;
    let is_news = |entry: &&HistoryEntry| entry.id > last && entry.ready_at.is_some() && !entry.unchanged;
    let entry = source.chronicle.history.iter().rfind(is_news)?;
    Some(Due {
        message: Message::News(News::Deployed(entry)),
        id: format!("deployed-{}", entry.id),
        time: entry.ready_at?.timestamp(),
        told: Told { deployed: Some(entry.id), ..told.clone() },
    })
}

/// Entries are posted in order, so only the last that was posted can still be open.
fn status<'a>(told: &Told, source: &Source, now: Timestamp) -> Option<Due<'a>> {
    let (last, history) = (told.posted.as_ref()?, &source.chronicle.history);
    if history.iter().all(|entry| entry.id != last.id)
        && let Some(closing) = closing(told, now)
    {
        return Some(closing);
    }
    let mut open = source.chronicle.incidents.iter().filter(|incident| incident.ended_at.is_none());
    let has_only_just_failed = open.next().is_some_and(|oldest| now.duration_since(oldest.since.timestamp()) < BLIP);
    // A commit that is rolled back to keeps the status that it had.
    let mut unsaid = history.iter().rev().filter(|entry| !entry.rollback).filter_map(|entry| {
        let is_same = entry.id == last.id && !last.commit.is_empty();
        let is_past = history.first().is_some_and(|head| head.id != entry.id);
        // A new commit is first posted as pending, even if it already has its verdict.
        let is_sudden =
            !is_same && !is_past && !entry.unchanged && now.duration_since(entry.seen_at.timestamp()) < RECENT;
        let (state, description) = words(entry, if is_sudden { EntryResult::Progressing } else { entry.result });
        let is_blip = state == State::Failure && entry.ready_at.is_some() && !is_past && has_only_just_failed;
        let repo = if is_same { &last.repo } else { source.repo }.to_owned();
        let status = CommitStatus { commit: entry.commit.clone(), repo, state, description };
        let due = posting(entry.id, status, &entry.reasons, entry.seen_at.timestamp());
        (!is_blip && (entry.id > last.id || (is_same && due.told != *told))).then_some(due)
    });
    unsaid.next()
}

/// What is owed for a source that is deleted, or no longer picked. A webhook has no event for that.
pub fn farewell<'a>(told: &Told, kind: NotifierType, now: Timestamp) -> Option<Due<'a>> {
    match kind {
        NotifierType::CommitStatus => closing(told, now),
        NotifierType::Webhook => None,
        NotifierType::Slack | NotifierType::Teams | NotifierType::Discord => {
            let id = format!("gone-{}", told.incidents.as_ref()?.open.last()?);
            Some(Due { message: Message::News(News::Gone), id, time: now, told: Told::default() })
        }
    }
}

/// For a pending commit whose entry, or whose source, has gone.
fn closing<'a>(told: &Told, now: Timestamp) -> Option<Due<'a>> {
    let Posted { id, commit, repo, .. } = told.posted.clone().filter(|posted| posted.pending)?;
    let description = "No longer being deployed; its verdict is not known".into();
    Some(posting(id, CommitStatus { repo, commit, state: State::Closed, description }, &[], now))
}

/// The same failure in other words is not posted again.
fn posting<'a>(id: i64, status: CommitStatus, reasons: &[Reason], time: Timestamp) -> Due<'a> {
    let reasons = reasons.iter().filter(|_| status.state != State::Pending).map(<&str>::from);
    let digest = format!("{:x}", stable_hash(&Vec::from_iter(reasons.chain([status.state.into()]))));
    let (commit, repo, pending) = (status.commit.clone(), status.repo.clone(), status.state == State::Pending);
    Due {
        id: format!("status-{id}-{digest}"),
        told: Told { posted: Some(Posted { id, commit, repo, digest, pending }), ..Told::default() },
        message: Message::Status(status),
        time,
    }
}

fn words(entry: &HistoryEntry, result: EntryResult) -> (State, String) {
    let tolerated = Vec::from_iter(entry.reasons.iter().map(Reason::to_string)).join(", ");
    match result {
        EntryResult::Progressing => (State::Pending, "Not yet healthy on every cluster".into()),
        EntryResult::Overtaken => (State::Closed, "Overtaken by another commit before it had a verdict".into()),
        EntryResult::Stalled => (State::Failure, entry.message.clone()),
        EntryResult::Ready if entry.reasons.contains(&Reason::NoClustersMatched) => {
            (State::Failure, entry.message.clone())
        }
        EntryResult::Ready if tolerated.is_empty() => (State::Success, "Healthy on every cluster".into()),
        EntryResult::Ready => (State::Success, format!("Healthy on every cluster; tolerated: {tolerated}")),
    }
}
