//! One sync: accept the spec, fetch, and scan the commit if anything calls for it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::accept::{Accepted, accept, polling_interval};
use super::builds::Builds;
use super::course::{Course, leader_of};
use super::store::Store;
use super::{Controller, Fetched, Scan, State};
use crate::api::deletion::SourceKind;
use crate::api::keys::finalizer;
use crate::api::{ConditionType, GitRepo, Reason, Time};
use crate::blocking;
use crate::controllers::metrics::METRICS;
use crate::controllers::{driver, source};
use crate::error_handling::{Failure, Outcome, RECHECK_INTERVAL, Recovery, Result, backoff, describe};
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta};
use crate::signature::Trust;
use crate::source::git::{Address, GitCache, Snapshot, Wanted};
use crate::work::{self, Job, caught};

/// A forge may send its hook before every one of its servers has the commit.
const HOOK_PATIENCE: Duration = Duration::from_secs(30);
/// Anybody may send an unsigned hook, and must not get many fetches for it.
const HOOK_PAUSE: Duration = Duration::from_secs(2);
/// A sync that is younger than this is left to finish. It doubles with each that a commit overtakes, or frequent
/// pushes would let no large download end.
const SHORT_SYNC: Duration = Duration::from_secs(1);

impl Controller {
    pub(super) async fn sync(self: Arc<Self>, key: Key) -> Option<Duration> {
        let context = &*self.context;
        let builds = self.unfinished.lock().remove(&key);
        let Some(repo) = context.ours(&context.git_repos, &key) else {
            self.states.lock().remove(&key);
            self.board.post(&key, None);
            context.reporter.forget::<GitRepo>(&key);
            METRICS.forget_git_repo(&key);
            return None;
        };
        let is_prompted = self.update(&key, |state| {
            state.is_syncing = true;
            std::mem::take(&mut state.is_prompted)
        });
        let pass = async {
            if repo.is_deleting() {
                self.finalize(&repo).await
            } else {
                self.converge(repo.clone(), builds, is_prompted).await
            }
        };
        let again = caught(Box::pin(pass)).await.unwrap_or_else(|failure| {
            let scan = Arc::new(Scan { failures: vec![failure], ..Scan::default() });
            self.publish(&repo, Outcome::default(), |state| state.scan = Some(scan));
            None
        });
        self.update(&key, |state| (state.is_syncing, state.is_fresh) = (false, true));
        self.roll_ups.add(key);
        again
    }

    async fn finalize(&self, repo: &GitRepo) -> Option<Duration> {
        let context = &*self.context;
        let bundles = context.bundles_of_git_repo.get(&Key::of(repo));
        let result = match bundles.as_slice() {
            [] => context.git_repos.remove_finalizer(repo, finalizer::GIT_REPO).await,
            bundles => source::delete_all(context, bundles, repo.spec.keep_resources).await,
        };
        let mut outcome = Outcome::default();
        outcome.check(ConditionType::Ready, result);
        self.publish(repo, outcome, |state| state.scan = None);
        None
    }

    async fn converge(&self, mut repo: Arc<GitRepo>, builds: Option<Builds>, is_prompted: bool) -> Option<Duration> {
        let mut outcome = Outcome::default();
        outcome.poll_every = polling_interval(&repo.spec);
        let accepted = async {
            driver::admit(&self.context.git_repos, &mut repo, Some(finalizer::GIT_REPO)).await?;
            driver::admit_safeguarded(&self.context.git_repos, &mut repo).await?;
            for mut policy in self.context.policies.in_namespace(repo.namespace_str()) {
                driver::admit_safeguarded(&self.context.policies, &mut policy).await?;
            }
            let accepted = Accepted { is_prompted, ..accept(&self.context, &repo).await? };
            Ok((self.course(&repo, &accepted)?, accepted))
        };
        let accepted = accepted.await;
        let failure = accepted.as_ref().err().cloned();
        let Some((course, accepted)) = outcome.check(ConditionType::Accepted, accepted) else {
            outcome.record(ConditionType::Accepted, self.pause_all(&repo, failure.as_ref()).await);
            self.publish(&repo, outcome, |_| ());
            return None;
        };
        let key = Key::of(&*repo);
        outcome.record(ConditionType::Accepted, course.failure.clone());
        course.changes_in.into_iter().for_each(|wait| self.syncs.add_after(key.clone(), wait));
        let (job, commit, means) =
            (Job::new(format!("{} {key}", SourceKind::GitRepo)), OnceLock::new(), means(&accepted));
        let settings =
            fingerprint((&repo.metadata.uid, repo.generation(), serde_json::json!(accepted.settings), means));
        let builds = Builds::new(job.source().into(), settings, builds);
        // The sync is cancelled, not dropped, so that it ends the writes that it has begun.
        let watch = async {
            self.until_outdated(&repo, means, &commit).await;
            job.cancel();
            std::future::pending().await
        };
        let again = tokio::select! {
            biased;
            again = job.run(self.fetch_and_store(&repo, accepted, course, outcome, builds, &commit)) => again,
            never = Box::pin(watch) => never,
        };
        if job.is_cancelled() {
            return Some(Duration::ZERO);
        }
        self.update(&key, |state| state.times_overtaken = 0);
        again
    }

    /// Ends when the spec or the Secrets have changed, or when another commit than `commit` is to be deployed.
    async fn until_outdated(&self, repo: &GitRepo, its_means: u64, commit: &OnceLock<String>) {
        let (context, key, mut wakes) = (&*self.context, Key::of(repo), work::wakes());
        tokio::time::sleep(SHORT_SYNC * (1 << self.update(&key, |state| state.times_overtaken).min(10))).await;
        loop {
            match polling_interval(&repo.spec) {
                Some(interval) => drop(tokio::time::timeout(interval, wakes.next()).await),
                None => wakes.next().await,
            }
            let work = |it: &GitRepo| (it.metadata.uid.clone(), it.generation(), it.is_deleting());
            let Some(newest) = context.ours(&context.git_repos, &key).filter(|it| work(it) == work(repo)) else {
                return;
            };
            let Ok(accepted) = accept(context, repo).await else { continue };
            if means(&accepted) != its_means {
                return;
            }
            let Some((commit, course)) = commit.get().zip(self.course(&newest, &accepted).ok()) else { continue };
            let Some(wanted) = course.wanted.clone() else { continue };
            let job = Job::new(format!("{} {key}", SourceKind::GitRepo));
            if job.run(self.fetch(&accepted, wanted)).await.is_ok_and(|head| course.commit_at(&head.commit) != commit) {
                return self.update(&key, |state| state.times_overtaken += 1);
            }
        }
    }

    /// `fetched` is given the commit, once there is one to store.
    async fn fetch_and_store(
        &self,
        repo: &GitRepo,
        accepted: Accepted,
        course: Course,
        mut outcome: Outcome,
        mut builds: Builds,
        fetched: &OnceLock<String>,
    ) -> Option<Duration> {
        let key = Key::of(repo);
        let spec = &accepted.spec;
        let source = fingerprint((&spec.repo, &spec.branch, &spec.revision, leader_of(repo), spec.verify.is_some()));
        let last = self.update(&key, |state| state.fetched.clone()).filter(|last| last.source == source);
        let Some(wanted) = course.wanted.clone() else {
            self.publish(repo, outcome, |state| state.promotion = course.promotion);
            return None;
        };

        let started = Instant::now();
        let (pick, snapshot, failure) = self.pick(&accepted, &course, wanted, last.as_ref()).await;
        if Job::current().is_some_and(|job| job.is_cancelled()) {
            return None;
        }
        let asked_to_wait = failure.as_ref().and_then(|failure| failure.retry_after).unwrap_or_default();
        let until_next_poll = outcome.poll_every.unwrap_or(RECHECK_INTERVAL).max(asked_to_wait);
        let is_reachable = failure.is_none();
        outcome.record(ConditionType::GitPolling, failure);
        METRICS.count_fetch(&key, is_reachable, started.elapsed());
        let Some(pick) = pick else {
            outcome.record(ConditionType::GitPolling, self.pause_all(repo, None).await);
            self.publish(repo, outcome, |state| {
                state.promotion = course.promotion;
                state.fetched.iter_mut().for_each(|fetched| fetched.signer = None);
            });
            return None;
        };
        if is_reachable {
            outcome.check(ConditionType::GitPolling, self.drop_spent_rollback(&key, &course, &pick.head).await);
        }

        let commit = pick.commit.clone();
        let (signer, rejection) = match pick.trust(&accepted).await {
            Some(Ok(Trust { signer, until })) => {
                let left = until.and_then(|until| until.duration_since(jiff::Timestamp::now()).try_into().ok());
                left.into_iter().for_each(|left| self.syncs.add_after(key.clone(), left));
                (Some(signer), None)
            }
            refused => (None, refused.and_then(Result::err)),
        };
        let settings = (serde_json::json!(accepted.settings), accepted.secret_versions);
        let inputs = fingerprint((&commit, repo.generation(), settings, rejection.as_ref().map(Failure::message)));
        let has_moved = last.is_none_or(|last| last.pick.commit != commit);
        let (needs_scan, hook_came) = self.publish(repo, outcome, |state| {
            state.polled = is_reachable.then(Time::now).or(state.polled);
            let since = state.fetched.as_ref().filter(|fetched| fetched.inputs == inputs).map(|fetched| fetched.since);
            state.scan.take_if(|_| since.is_none());
            state.fetched =
                Some(Fetched { pick: pick.clone(), signer, source, inputs, since: since.unwrap_or_else(Instant::now) });
            state.promotion = course.promotion;
            if has_moved && commit != repo.status.commit {
                state.deploying_since = Some(started);
            }
            let is_awaited = |(notice, came): &(super::Notice, Instant)| {
                !notice.commit.is_empty() && notice.commit != pick.head && came.elapsed() < HOOK_PATIENCE
            };
            let awaited = state
                .hook
                .as_ref()
                .filter(|hook| is_reachable && !has_moved && repo.spec.follow.is_none() && is_awaited(hook));
            (self.needs_scan(&key, state), awaited.map(|(_, came)| *came))
        });
        if needs_scan {
            self.roll_ups.add_after(key.clone(), crate::controllers::report::PROGRESS_DELAY);
            if is_reachable {
                fetched.get_or_init(|| commit.clone());
            }
            let snapshot = match snapshot {
                Some(snapshot) => Some(snapshot),
                None => self.fetch(&accepted, Wanted::pinned(&commit)).await.ok(),
            };
            if let Some(snapshot) = snapshot {
                Store::new(self, repo, accepted, snapshot, rejection).run(&mut builds, until_next_poll).await;
                if builds.unfinished().next().is_some() {
                    self.unfinished.lock().insert(key, builds);
                    return Some(Duration::ZERO);
                }
            }
        }
        hook_came.map(|came| backoff(came.elapsed()).max(HOOK_PAUSE))
    }

    pub(super) async fn fetch(&self, accepted: &Accepted, wanted: Wanted) -> Result<Snapshot> {
        let (git, remote) = (self.context.git.clone(), accepted.remote.clone());
        let fetch = if accepted.is_prompted { GitCache::fetch_promptly } else { GitCache::fetch };
        blocking::slow(&Address::parse(&remote.url)?.server(), move || fetch(&git, &remote, &wanted)).await
    }

    fn needs_scan(&self, key: &Key, state: &State) -> bool {
        state.scan.as_ref().is_none_or(|scan| {
            !scan.is_finished
                || scan.failures.iter().any(may_heal_by_itself)
                || !self.damaged(key, scan).is_empty()
                || self.has_let_go_of_emptied(key, scan)
        })
    }

    fn publish<T>(&self, repo: &GitRepo, outcome: Outcome, change: impl FnOnce(&mut State) -> T) -> T {
        self.update(&Key::of(repo), |state| {
            if state.uid.is_some() && state.uid != repo.metadata.uid {
                *state = State { is_syncing: true, ..State::default() };
            }
            if state.generation != repo.generation() {
                state.scan = None;
            }
            (state.uid, state.generation, state.outcome) = (repo.metadata.uid.clone(), repo.generation(), outcome);
            change(state)
        })
    }
}

/// A hash of what the servers are reached with.
fn means(accepted: &Accepted) -> u64 {
    fingerprint((&accepted.remote, accepted.secret_versions))
}

/// What a folder asks for and we lack is not mended by looking again.
fn may_heal_by_itself(failure: &Failure) -> bool {
    failure.is_retryable()
        || (describe(failure.reason).recovery != Recovery::OnChange && failure.reason != Reason::Unsupported)
}
