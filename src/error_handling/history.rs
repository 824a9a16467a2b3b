//! Brings the history of a GitRepo or HelmOp up to date with a verdict, and names each turn that it takes.

use indexmap::IndexSet;
use jiff::Timestamp;

use super::verdict::{Circumstances, Finding};
use super::{BESIDE_THE_STAGES, Knowledge, Outcome, Progress, SourceFacts, Transition, capped, incidents};
use crate::api::{Chronicle, ConditionType, EntryResult, FailureEntry, HistoryEntry, Place, Reason, Report, Time};

const MAX_ENTRIES: usize = 10;
const MAX_ENTRY_MESSAGE_BYTES: usize = 400;

pub(super) fn advance(
    source: &SourceFacts,
    outcome: &Outcome,
    findings: &[Finding],
    report: &Report,
    given: &Circumstances,
) -> (Chronicle, Vec<Transition>) {
    let mut past = Past { chronicle: source.chronicle.clone(), transitions: Vec::new(), source, now: given.now };
    // As after an upgrade: the status is about this version, but has no entry for it.
    let is_old_news = given.has_same_input(outcome) && source.chronicle.history.is_empty();
    past.begin_entry(is_old_news);
    past.transitions.extend(source.pruning.clone().map(Transition::Pruned));

    let counts = |it: &&Finding| it.stalls && (it.is_own() || source.knowledge != Knowledge::Nothing);
    let stalling: Vec<&FailureEntry> = findings.iter().filter(counts).map(|finding| &finding.entry).collect();
    let is_of_version = |failure: &&FailureEntry| {
        let Place { bundle, cluster, .. } = failure.place.clone();
        let held_back = (bundle.unwrap_or_default(), cluster.unwrap_or_default(), failure.reason);
        !is_about_access(failure.condition) && !source.bundles.held_back.contains(&held_back)
    };
    let of_version: Vec<&FailureEntry> = stalling.iter().copied().filter(is_of_version).collect();
    let lacks_only_access = stalling.iter().any(|failure| is_about_access(failure.condition))
        && matches!(outcome.progress, Progress::Done | Progress::Unknown);
    if report.is_deployed() {
        past.succeed(&report.failures, is_old_news && given.previous.is_ready());
    } else if !of_version.is_empty() {
        past.stall(&of_version);
    } else if !lacks_only_access {
        past.end_healthy_run();
    }

    let Past { mut chronicle, mut transitions, .. } = past;
    let evidence = incidents::Evidence { source, outcome, findings, is_deployed: report.is_deployed() };
    transitions.extend(incidents::advance(&mut chronicle.incidents, &stalling, &evidence, given.now));
    (chronicle, transitions)
}

/// Whether the stage is about reaching the source. A failure there says nothing against the version that runs.
pub(super) fn is_about_access(stage: Option<ConditionType>) -> bool {
    use ConditionType::{Accepted, GitPolling, Polled};
    stage.is_some_and(|stage| [Accepted, GitPolling, Polled, BESIDE_THE_STAGES].contains(&stage))
}

/// By the clock, so that IDs still rise after a status was lost or its object made anew.
pub(super) fn next_id(last: Option<i64>, now: Timestamp) -> i64 {
    now.as_millisecond().max(last.map_or(0, |last| last.saturating_add(1)))
}

pub(super) fn distinct(reasons: impl Iterator<Item = Reason>) -> Vec<Reason> {
    IndexSet::<Reason>::from_iter(reasons).into_iter().collect()
}

struct Past<'a> {
    chronicle: Chronicle,
    transitions: Vec<Transition>,
    source: &'a SourceFacts,
    now: Timestamp,
}

impl Past<'_> {
    fn begin_entry(&mut self, is_old_news: bool) {
        let (SourceFacts { version, subject, parent, options_hash, is_chart, .. }, history) =
            (self.source, &mut self.chronicle.history);
        let rollback = self.source.rollback.is_some();
        match history.first_mut() {
            _ if version.is_empty() => return,
            Some(last) if last.name() == version && (last.rollback, &last.options_hash) == (rollback, options_hash) => {
                if last.subject.is_empty() {
                    last.subject.clone_from(subject);
                }
                return;
            }
            Some(last) if last.result == EntryResult::Progressing => {
                last.result = EntryResult::Overtaken;
                self.transitions.push(Transition::Overtaken { version: last.name().into() });
            }
            Some(_) | None => {}
        }
        // Withdraws the entries that this commit does not contain: those newer than its own last entry or, after a
        // forced push, those built on its parent.
        let position_of = |commit: &String| history.iter().position(|entry| entry.commit == *commit && !entry.rollback);
        let sibling =
            || history.iter().position(|entry| parent.is_some() && entry.parent == *parent && !entry.rollback);
        let rewritten = || parent.as_ref().and_then(position_of).or_else(|| Some(sibling()? + 1));
        let passed = position_of(version).or_else(|| if rollback { Some(history.len()) } else { rewritten() });
        for entry in history.iter_mut().take(passed.unwrap_or_default()).filter(|entry| !entry.rollback) {
            (entry.withdrawn, entry.healthy_since) = (true, None);
        }
        if rollback {
            self.chronicle.healthy_since = None;
        }
        let is_news = !is_old_news && (!is_chart || history.first().is_none_or(|last| last.version != *version));
        let (id, seen_at) = (next_id(history.first().map(|last| last.id), self.now), self.now.into());
        let mut entry = HistoryEntry {
            id,
            seen_at,
            rollback,
            subject: subject.clone(),
            parent: parent.clone(),
            options_hash: options_hash.clone(),
            ..HistoryEntry::default()
        };
        if *is_chart {
            entry.version.clone_from(version);
        } else {
            entry.commit.clone_from(version);
        }
        history.insert(0, entry);
        history.truncate(MAX_ENTRIES);
        let (commit, subject) = (version.clone(), subject.clone());
        self.transitions.extend(is_news.then_some(match (rollback, is_chart) {
            (true, _) => Transition::RolledBack { commit, subject },
            (false, true) => Transition::GotNewChartVersion { version: commit },
            (false, false) => Transition::GotNewCommit { commit, subject },
        }));
    }

    fn succeed(&mut self, failures: &[FailureEntry], is_old_news: bool) {
        let (chronicle, now) = (&mut self.chronicle, Time::from(self.now));
        let Some(entry) = chronicle.history.first_mut() else { return };
        let tolerated = || failures.iter().filter(|failure| failure.tolerated);
        let no_clusters = tolerated().find(|failure| failure.reason == Reason::NoClustersMatched);
        entry.result = EntryResult::Ready;
        entry.reasons = distinct(tolerated().map(|failure| failure.reason));
        entry.message = no_clusters.map(words).unwrap_or_default();
        if no_clusters.is_some() {
            return self.end_healthy_run();
        }
        let digest = format!("{:x}", self.source.bundles.digest);
        if entry.ready_at.is_none() {
            (entry.ready_at, entry.unchanged) = (Some(now), is_old_news || digest == chronicle.healthy_bundles);
            self.transitions.extend((!is_old_news).then(|| Transition::Deployed {
                version: entry.name().into(),
                subject: entry.subject.clone(),
                clusters: self.source.bundles.clusters,
                is_unchanged: entry.unchanged,
            }));
        }
        (chronicle.last_ready_commit, chronicle.healthy_bundles) = (entry.name().into(), digest);
        if !entry.rollback {
            entry.healthy_since.get_or_insert(now);
            chronicle.healthy_since.get_or_insert(now);
        }
    }

    fn stall(&mut self, failures: &[&FailureEntry]) {
        let Some(entry) = self.chronicle.history.first_mut() else { return };
        entry.reasons = distinct(failures.iter().map(|failure| failure.reason));
        entry.message = failures.first().copied().map(words).unwrap_or_default();
        if entry.result != EntryResult::Stalled {
            entry.result = EntryResult::Stalled;
            self.transitions.push(Transition::Stalled { version: entry.name().into(), reasons: entry.reasons.clone() });
        }
        self.end_healthy_run();
    }

    /// A version that is still on its way breaks no run of health.
    fn end_healthy_run(&mut self) {
        if let Some(entry) = self.chronicle.history.first_mut().filter(|it| it.result != EntryResult::Progressing) {
            (entry.healthy_since, self.chronicle.healthy_since) = (None, None);
        }
    }
}

/// The reason, the file and the line come first, since a forge shows little more.
fn words(FailureEntry { reason, message, place, .. }: &FailureEntry) -> String {
    let path = place.path.as_ref().filter(|path| *path != "." && !message.starts_with(*path));
    let path = path.map(|path| format!("{path}: ")).unwrap_or_default();
    capped(format!("{reason}: {path}{message}"), MAX_ENTRY_MESSAGE_BYTES)
}
