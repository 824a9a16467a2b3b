//! Which commit a GitRepo that follows another may deploy, and what is still waiting. No I/O.
//!
//! A commit that is replaced goes on soaking for as long as its successors stay healthy, and is remembered here after
//! it has left the other's history. Or nothing would get through a busy branch.

use std::collections::HashSet;
use std::time::Duration;

use crate::api::{Chronicle, EntryResult, HistoryEntry, Promotion, Time, WaitingCommit};
use crate::error_handling::short;

const MAX_SOAKING: usize = 10;
/// Somebody may test a commit for a long time before approving it.
const MAX_SOAKED: usize = 100;
/// A commit that is overtaken sooner has had no time to become healthy.
const SHORTEST_DOUBT: Duration = Duration::from_secs(10);

pub struct Terms<'a> {
    pub soak: Duration,
    /// `None` if no approval is needed.
    pub approved: Option<Vec<&'a str>>,
    /// The command that approves, but for the commit.
    pub approve: String,
    /// Then nothing is let through, since the leader may find fault with it before the pause ends.
    pub is_paused: bool,
}

/// The GitRepo that is followed.
pub struct Leader<'a> {
    /// `namespace/name`.
    pub name: String,
    pub chronicle: &'a Chronicle,
    /// It is known to be Ready at this moment.
    pub is_ready: bool,
}

pub fn advance(before: &Promotion, leader: &Leader, terms: &Terms, now: Time) -> Promotion {
    let is_approved = |it: &WaitingCommit| terms.approved.as_ref().map(|approved| approved.contains(&&*it.commit));
    let mut waiting = candidates(before, leader, terms.soak, now);
    let passed = waiting.iter().position(|it| it.soaked && is_approved(it) != Some(false) && !terms.is_paused);
    let commit = passed.and_then(|at| waiting.drain(at..).next()).map_or(before.commit.clone(), |it| it.commit);

    // The soaks that end first count most, and of those that have ended, the newest.
    let (soaking, mut counts) = (waiting.iter().filter(|it| !it.soaked).count(), [0, 0]);
    waiting.retain(|it| {
        let count = &mut counts[usize::from(it.soaked)];
        *count += 1;
        let has_room = if it.soaked { *count <= MAX_SOAKED } else { *count == 1 || soaking - *count < MAX_SOAKING - 1 };
        has_room || is_approved(it) == Some(true)
    });
    let mut promotion = Promotion { from: leader.name.clone(), message: String::new(), commit, waiting };
    promotion.message = message(&promotion, leader, terms);
    promotion
}

/// When the next soak is over.
pub fn changes_in(promotion: &Promotion, now: jiff::Timestamp) -> Option<Duration> {
    let ends = promotion.waiting.iter().filter(|it| !it.soaked).map(|it| it.until.timestamp().duration_since(now));
    ends.filter_map(|left| Duration::try_from(left + jiff::SignedDuration::from_secs(1)).ok()).min()
}

/// The commits newer than the present one that have soaked or still may, newest first.
fn candidates(before: &Promotion, leader: &Leader, soak: Duration, now: Time) -> Vec<WaitingCommit> {
    let history = &leader.chronicle.history;
    let run = leader.chronicle.healthy_since.map(|run| end_of_doubt(history, soak).map_or(run, |end| end.max(run)));
    let remembered = if before.from == leader.name { before.waiting.as_slice() } else { &[] };
    let last_healthy = if leader.is_ready { Some(now) } else { history.iter().filter_map(|it| it.healthy_since).max() };
    let candidate = |commit: &str, since: Time, replaced: Option<Time>| {
        let until = Time::from(since.timestamp().checked_add(soak).ok()?);
        let is_in_run = run.is_some_and(|run| run <= since);
        let known = remembered.iter().find(|old| old.commit == commit && old.since == since);
        // It may have been replaced only after a time in which no controller looked.
        let replaced = replaced.filter(|_| known.is_none_or(|old| old.until != until));
        // Times are cut to the second, so only a later one proves that the whole soak has passed.
        let has_lasted = soak.is_zero() || replaced.max(last_healthy.filter(|_| is_in_run)) > Some(until);
        let soaked = has_lasted || known.is_some_and(|old| old.soaked && old.until >= until);
        (soaked || is_in_run).then(|| WaitingCommit { commit: commit.into(), since, until, soaked })
    };

    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    let replacements = std::iter::once(None).chain(history.iter().map(|entry| Some(entry.seen_at)));
    for (entry, replaced) in history.iter().zip(replacements).filter(|(entry, _)| !entry.rollback) {
        if entry.commit == before.commit {
            return found;
        }
        // A commit that came back is judged by its last stay.
        let since = Some(entry).filter(|entry| seen.insert(&entry.commit)).and_then(|entry| entry.healthy_since);
        found.extend(since.and_then(|since| candidate(&entry.commit, since, replaced)));
    }
    // A rollback may have gone back past any of the older ones.
    let older = remembered.iter().filter(|it| {
        !seen.contains(&it.commit) && history.iter().all(|entry| !entry.rollback || entry.seen_at < it.since)
    });
    found.extend(older.filter_map(|it| candidate(&it.commit, it.since, None)));
    found
}

/// When the leader was healthy again after commits that never were, if that took much of a soak. Their trouble may have
/// come with an earlier commit.
fn end_of_doubt(history: &[HistoryEntry], soak: Duration) -> Option<Time> {
    history.iter().enumerate().find_map(|(position, entry)| {
        let overtaken =
            history.iter().skip(position + 1).take_while(|it| it.result == EntryResult::Overtaken).last()?;
        let doubt = entry.seen_at.timestamp().duration_since(overtaken.seen_at.timestamp()).unsigned_abs();
        entry.ready_at.filter(|_| doubt > (soak / 2).max(SHORTEST_DOUBT))
    })
}

fn message(promotion: &Promotion, leader: &Leader, terms: &Terms) -> String {
    let (name, waiting) = (&leader.name, &promotion.waiting);
    let approval = waiting.iter().find(|it| it.soaked).map(|it| match &terms.approved {
        Some(approved) if !approved.contains(&&*it.commit) => {
            format!("{} waits for approval: run `{} --commit {}`", short(&it.commit), terms.approve, short(&it.commit))
        }
        Some(_) | None => format!("{} waits for the pause to end", short(&it.commit)),
    });
    let soak = waiting.iter().rfind(|it| !it.soaked).map(|it| {
        format!("{} soaks on GitRepo {name} until {}, and that must be Ready then", short(&it.commit), it.until)
    });
    let is_unproven = |head: &&HistoryEntry| head.healthy_since.is_none() && head.commit != promotion.commit;
    let head = leader.chronicle.history.first().filter(is_unproven).map(|head| match head.result {
        _ if head.rollback => format!("GitRepo {name} is rolled back"),
        EntryResult::Ready => format!("{} is not healthy on GitRepo {name}", short(&head.commit)),
        result => format!("{} is {result} on GitRepo {name}", short(&head.commit)),
    });
    let parts: Vec<String> = [approval, soak, head].into_iter().flatten().collect();
    match parts.is_empty() && promotion.commit.is_empty() {
        true => format!("no commit has been Ready on GitRepo {name} yet"),
        false => parts.join("; "),
    }
}

#[cfg(test)]
mod tests;
