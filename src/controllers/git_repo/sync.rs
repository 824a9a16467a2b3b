//! One sync: accept the spec, fetch, and scan the commit if anything calls for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::accept::{Accepted, accept, polling_interval};
use super::store::Store;
use super::{Controller, Fetched, State};
use crate::api::keys::finalizer;
use crate::api::{ConditionType, GitRepo, Time};
use crate::blocking;
use crate::controllers::metrics::METRICS;
use crate::controllers::{driver, source};
use crate::error_handling::{Outcome, Recovery, Result, describe};
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta};
use crate::source::git::{Snapshot, Wanted};

/// A forge may send its hook before every one of its servers has the commit.
const HOOK_PATIENCE: Duration = Duration::from_secs(30);
const HOOK_RETRY: Duration = Duration::from_secs(2);

impl Controller {
    pub(super) async fn sync(self: Arc<Self>, key: Key) -> Option<Duration> {
        let context = &*self.context;
        let Some(repo) = context.ours(&context.git_repos, &key) else {
            self.states.lock().remove(&key);
            self.board.post(&key, None);
            context.reporter.forget::<GitRepo>(&key);
            METRICS.forget_git_repo(&key);
            return None;
        };
        self.update(&key, |state| (state.is_syncing, state.is_prompted) = (true, false));
        let again = if repo.is_deleting() { self.finalize(&repo).await } else { self.converge(repo).await };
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

    async fn converge(&self, mut repo: Arc<GitRepo>) -> Option<Duration> {
        let mut outcome = Outcome::default();
        outcome.poll_every = polling_interval(&repo.spec);
        let accepted = async {
            driver::admit(&self.context.git_repos, &mut repo, Some(finalizer::GIT_REPO)).await?;
            accept(&self.context, &repo).await
        };
        let Some(accepted) = outcome.check(ConditionType::Accepted, accepted.await) else {
            self.publish(&repo, outcome, |_| ());
            return None;
        };
        let key = Key::of(&*repo);
        let source = fingerprint((&accepted.spec.repo, &accepted.spec.branch, &accepted.spec.revision));
        let last = self.update(&key, |state| state.fetched.clone()).filter(|last| last.source == source);

        let started = Instant::now();
        let snapshot = outcome.check(ConditionType::GitPolling, self.fetch(&accepted, accepted.wanted.clone()).await);
        METRICS.count_fetch(&key, snapshot.is_some(), started.elapsed());
        // While the server is away, a pause or a deleted Bundle is still served from the last commit.
        let is_reachable = snapshot.is_some();
        let commit = snapshot.as_ref().map(|snapshot| &snapshot.commit).or(last.as_ref().map(|last| &last.commit));
        let Some(commit) = commit.cloned() else {
            self.publish(&repo, outcome, |_| ());
            return None;
        };

        let inputs =
            fingerprint((&commit, repo.generation(), serde_json::json!(accepted.settings), accepted.secret_versions));
        let has_moved = last.is_none_or(|last| last.commit != commit);
        let (needs_scan, awaits_hook) = self.publish(&repo, outcome, |state| {
            state.polled = is_reachable.then(Time::now).or(state.polled);
            if state.fetched.as_ref().is_none_or(|fetched| fetched.inputs != inputs) {
                state.fetched = Some(Fetched { commit: commit.clone(), source, inputs, since: Instant::now() });
                state.scan = None;
            }
            if has_moved && commit != repo.status.commit {
                state.deploying_since = Some(started);
            }
            let is_awaited = |(notice, came): &(super::Notice, Instant)| {
                !notice.commit.is_empty() && notice.commit != commit && came.elapsed() < HOOK_PATIENCE
            };
            (self.needs_scan(&key, state), is_reachable && !has_moved && state.hook.as_ref().is_some_and(is_awaited))
        });
        if needs_scan {
            self.roll_ups.add_after(key.clone(), crate::controllers::report::PROGRESS_DELAY);
            let pinned = Wanted { branch: None, revision: Some(commit) };
            let snapshot = if is_reachable { snapshot } else { self.fetch(&accepted, pinned).await.ok() };
            if let Some(snapshot) = snapshot {
                Store::new(self, &repo, accepted, snapshot).run().await;
            }
        }
        awaits_hook.then_some(HOOK_RETRY)
    }

    async fn fetch(&self, accepted: &Accepted, wanted: Wanted) -> Result<Snapshot> {
        let (git, remote) = (self.context.git.clone(), accepted.remote.clone());
        blocking::run(move || git.fetch(&remote, &wanted)).await
    }

    fn needs_scan(&self, key: &Key, state: &State) -> bool {
        state.scan.as_ref().is_none_or(|scan| {
            let may_have_healed = scan.failures.iter().any(|it| describe(it.reason).recovery != Recovery::OnChange);
            !scan.is_finished
                || may_have_healed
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
