//! Writes a GitRepo's status, from what the last sync found and from its Bundles.

use std::sync::Arc;
use std::time::Duration;

use super::course::Pick;
use super::store::input_hash;
use super::{Controller, Scan, State};
use crate::api::{Bundle, BundleDeployment, ConditionType, GitRepo, GitRepoStatus, Reason, Report, Truth};
use crate::bundle::sync;
use crate::controllers::context::cluster_of;
use crate::controllers::metrics::METRICS;
use crate::controllers::report::PROGRESS_DELAY;
use crate::controllers::source;
use crate::error_handling::{Knowledge, Outcome, Progress, SourceFacts, short};
use crate::k8s::{Key, Meta};
use crate::status::{SourceRollUp, has_stock_agent, has_yet_to_prune, shorten_table};

/// A push that is deployed within this time is written once, with its verdict. Meanwhile the status names the commit
/// before.
const QUICK_PUSH: Duration = Duration::from_millis(500);

impl Controller {
    pub(super) async fn roll_up(self: Arc<Self>, key: Key) -> Option<Duration> {
        let context = &*self.context;
        let Some(repo) = context.ours(&context.git_repos, &key) else {
            self.prunings.forget(&key);
            return None;
        };
        // Otherwise a sync is on its way, and will ask for a roll-up.
        let is_current = |state: &State| state.uid == repo.metadata.uid && state.generation == repo.generation();
        let state = self.states.lock().get(&key).filter(|state| is_current(state)).cloned()?;
        // Writing a large status would slow down the Bundles that a push is waiting for.
        let age = state.fetched.as_ref().map_or(PROGRESS_DELAY, |fetched| fetched.since.elapsed());
        if state.is_syncing && age < PROGRESS_DELAY {
            return Some(PROGRESS_DELAY - age);
        }

        let (mut outcome, roll_up) = self.assess(&repo, &state);
        if let Some(wait) = QUICK_PUSH.checked_sub(age).filter(|_| is_only_deploying(&repo, &state, &outcome)) {
            return Some(wait);
        }
        let pruning = self.prunings.take(&key, &outcome.progress);
        outcome.source = Some(Box::new(SourceFacts { pruning, ..facts(&repo, &state, &roll_up) }));
        let (mut is_ready, mut owes_objects) = (false, false);
        let status = |report: Report| {
            is_ready = report.is(ConditionType::Ready);
            let mut status = status(&repo, &state, &roll_up, report);
            owes_objects = is_awaited(&repo.status, &status) && shorten_table(&mut status.source.resources);
            status
        };
        let next = if state.is_fresh {
            self.update(&key, |state| state.is_fresh = false);
            let next = context.reporter.report(&context.git_repos, &repo, outcome, status).await;
            next.pass.into_iter().for_each(|wait| self.syncs.add_after(key.clone(), wait));
            next
        } else {
            context.reporter.review(&context.git_repos, &repo, outcome, status).await
        };
        if let Some(since) = state.deploying_since.filter(|_| is_ready && next.stored) {
            METRICS.count_deployed_push(since.elapsed());
            self.update(&key, |state| state.deploying_since.take_if(|latest| *latest == since));
        }
        next.review.into_iter().chain(owes_objects.then_some(PROGRESS_DELAY)).min()
    }

    fn assess(&self, repo: &GitRepo, state: &State) -> (Outcome, SourceRollUp) {
        let key = Key::of(repo);
        let mut outcome = state.outcome.clone();
        outcome.input_changed = state.fetched.as_ref().is_some_and(|fetched| fetched.pick.commit != repo.status.commit);
        let is_news = outcome.input_changed || repo.status.source.report.observed_generation != repo.generation();
        let bundles = self.context.bundles_of_git_repo.get(&key);
        let Some(scan) = &state.scan else {
            let roll_up = source::roll_up(&self.context, &bundles, |_| is_news && state.is_syncing);
            roll_up.pass_up(&mut outcome);
            if !repo.is_deleting() {
                let waits = state.promotion.as_ref().filter(|promotion| promotion.commit.is_empty());
                let at_best = waits.map_or(Progress::Unknown, |promotion| Progress::Waiting(promotion.message.clone()));
                source::limit_progress(&mut outcome, at_best);
                return (outcome, roll_up);
            }
            if bundles.is_empty() && !state.is_fresh {
                self.syncs.add(key);
            }
            source::limit_progress(&mut outcome, Progress::Working("uninstalling".into()));
            return (outcome, roll_up);
        };

        let damaged = if state.is_syncing { Vec::new() } else { self.damaged(&key, scan) };
        if !damaged.is_empty() || (!state.is_syncing && self.has_let_go_of_emptied(&key, scan)) {
            self.syncs.add(key.clone());
        }
        let is_due = |name: &str| scan.due.contains(name) || damaged.contains(&name);
        let mut roll_up = source::roll_up(&self.context, &bundles, |bundle| {
            is_due(bundle.name_str()) || has_yet_to_report(bundle) || self.is_ready_too_soon(bundle)
        });
        let mut missing: Vec<&str> = scan.due.iter().map(String::as_str).chain(damaged.iter().copied()).collect();
        missing.retain(|name| self.context.bundles.get(&key.sibling(name)).is_none());
        missing.sort_unstable();
        missing.into_iter().for_each(|name| roll_up.add_missing(name));
        roll_up.pass_up(&mut outcome);

        if !scan.is_finished && scan.failures.is_empty() && scan.due.is_empty() && !is_news {
            source::limit_progress(&mut outcome, Progress::Unknown);
            return (outcome, roll_up);
        }
        outcome.record(ConditionType::Ready, scan.failures.iter().cloned());
        outcome.warnings = Some(super::accept::warning(&repo.spec).into_iter().chain(scan.warnings.clone()).collect());
        if !scan.is_finished || scan.failures.iter().any(|failure| !failure.tolerated) {
            source::limit_progress(&mut outcome, Progress::Working("the commit is being read".into()));
        }
        (outcome, roll_up)
    }

    fn is_ready_too_soon(&self, bundle: &Bundle) -> bool {
        // Fleet's agent leaves in place what an agent of ours has written before it.
        let is_left_over = |it: &BundleDeployment| {
            let cluster = cluster_of(it).and_then(|key| self.context.clusters.get(&key));
            cluster.is_some_and(|cluster| has_stock_agent(&cluster))
        };
        let is_pruning = |it: &Arc<BundleDeployment>| {
            has_yet_to_prune(it, |peer| self.context.deployments.get(&Key::new(it.namespace_str(), peer)))
                && !is_left_over(it)
        };
        bundle.status.report.is_ready()
            && self.context.deployments_of_bundle.get(&Key::of(bundle)).iter().any(is_pruning)
    }

    /// A folder without files fails only for as long as its Bundle is there.
    pub(super) fn has_let_go_of_emptied(&self, repo: &Key, scan: &Scan) -> bool {
        let emptied = scan.failures.iter().filter(|failure| failure.reason == Reason::EmptyRender);
        emptied
            .filter_map(|failure| failure.place.bundle.as_ref())
            .any(|it| self.context.bundles.get(&repo.sibling(it)).is_none())
    }

    /// The Bundles that somebody has deleted or edited since the scan.
    pub(super) fn damaged<'a>(&self, repo: &Key, scan: &'a Scan) -> Vec<&'a str> {
        // The Secret that opens an artifact may have gone even before its Bundle was written.
        let can_be_opened = |id: &str| id.is_empty() || self.context.secrets.version_of(&repo.sibling(id)).is_some();
        let now = |name: &str| {
            let bundle = self.context.bundles.get(&repo.sibling(name))?;
            can_be_opened(&bundle.spec.contents_id).then(|| input_hash(&self.context, &bundle))
        };
        scan.stored.iter().filter(|(name, left)| now(name) != Some(**left)).map(|(name, _)| name.as_str()).collect()
    }
}

/// Whether it has the news that pipelines wait for: a commit, or a verdict.
fn is_awaited(old: &GitRepoStatus, new: &GitRepoStatus) -> bool {
    let verdict = |report: &Report| (report.is_ready(), report.is(ConditionType::Stalled));
    old.commit != new.commit || verdict(&old.source.report) != verdict(&new.source.report)
}

/// Whether a new commit is on its way, and there is nothing else to tell.
fn is_only_deploying(repo: &GitRepo, state: &State, outcome: &Outcome) -> bool {
    let has_failures = outcome.failures().next().is_some() || !outcome.inherited.is_empty();
    state.deploying_since.is_some()
        && outcome.input_changed
        && repo.status.source.report.is_ready()
        && matches!(outcome.progress, Progress::Working(_))
        && !has_failures
}

/// Marking a Bundle as removed leaves its generation alone, so its status may still be about what it deployed.
fn has_yet_to_report(bundle: &Bundle) -> bool {
    let report = &bundle.status.report;
    sync::removal(bundle).is_some()
        && report.is_ready()
        && report.failures.iter().all(|it| it.reason != Reason::DeletionHeld)
}

/// Until a fetch succeeds, it is the one that the status names.
fn pick(repo: &GitRepo, state: &State) -> Pick {
    let stored = || Pick { commit: repo.status.commit.clone(), head: repo.status.head().into(), ..Pick::default() };
    state.fetched.as_ref().map_or_else(stored, |fetched| fetched.pick.clone())
}

fn facts(repo: &GitRepo, state: &State, roll_up: &SourceRollUp) -> SourceFacts {
    let Pick { commit, subject, parent, head, .. } = pick(repo, state);
    let rollback = (commit != head).then(|| {
        let end = if repo.spec.follow.is_some() { "another commit is promoted" } else { "the branch moves" };
        let resume = format!("plimsoll resume gitrepo/{} -n {}", repo.name_str(), repo.namespace_str());
        format!("rolled back from {} to {} until {end}, or until `{resume}`", short(&head), short(&commit))
    });
    let knowledge = match &state.scan {
        Some(scan) if scan.is_finished => Knowledge::All,
        Some(_) => Knowledge::Part,
        None if state.promotion.as_ref().is_some_and(|promotion| promotion.commit.is_empty()) => Knowledge::All,
        None => Knowledge::Nothing,
    };
    let (chronicle, bundles) = (repo.status.chronicle.clone(), roll_up.facts());
    SourceFacts { version: commit, chronicle, subject, parent, rollback, knowledge, bundles, ..SourceFacts::default() }
}

fn status(repo: &GitRepo, state: &State, roll_up: &SourceRollUp, report: Report) -> GitRepoStatus {
    let old = &repo.status;
    let has_own_failure = report.failures.iter().any(|failure| failure.condition.is_some() && !failure.tolerated);
    let is_scanned = state.scan.as_ref().map(|scan| scan.is_finished && scan.due.is_empty());
    let Pick { commit, head, .. } = pick(repo, state);
    let is_as_before = commit == old.commit && old.source.report.observed_generation == repo.generation();
    let job = match is_scanned {
        _ if repo.is_deleting() => "Terminating",
        _ if has_own_failure && report.is(ConditionType::Stalled) => "Failed",
        Some(true) => "Current",
        Some(false) | None if is_as_before && old.git_job_status == "Current" => "Current",
        Some(false) | None => "InProgress",
    };
    let has_lost_its_keys = report.condition(ConditionType::Accepted).is_some_and(|it| it.status == Truth::False);
    let mut status = GitRepoStatus {
        update_generation: if is_scanned == Some(true) {
            repo.spec.force_sync_generation
        } else {
            old.update_generation
        },
        rolled_back_from: if commit == head { String::new() } else { head.clone() },
        promotion: state.promotion.as_ref().or(old.promotion.as_ref()).filter(|_| repo.spec.follow.is_some()).cloned(),
        signer: match &state.fetched {
            _ if has_lost_its_keys => None,
            Some(fetched) => fetched.signer.clone(),
            // After a start, it stands for as long as the verdict does.
            None => old.signer.clone().filter(|_| is_as_before && report.is_ready()),
        },
        chronicle: old.chronicle.clone(),
        stored_commit: state.stored_commit(repo),
        commit,
        polling_commit: head,
        git_job_status: job.into(),
        source: roll_up.status(report),
        ..GitRepoStatus::default()
    };
    (status.webhook_commit, status.last_webhook_time) = match &state.hook {
        Some((notice, _)) if Some(notice.time) >= old.last_webhook_time => (notice.commit.clone(), Some(notice.time)),
        Some(_) | None => (old.webhook_commit.clone(), old.last_webhook_time),
    };
    status.last_synced_image_scan_time = old.last_synced_image_scan_time;
    status.last_polling_triggered = old.last_polling_triggered;
    if status != *old {
        status.last_polling_triggered = state.polled.or(old.last_polling_triggered);
    }
    status
}
