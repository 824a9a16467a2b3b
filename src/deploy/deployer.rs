//! The deployer of one cluster, and what it keeps for each deployment.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::client::identities::Destination;
use super::model::kind::SECRETS;
use super::model::marks::AgentScope;
use super::model::pass_result::PassResult;
use super::model::peers::uninstall_phase;
use super::model::release::RecordLabels;
use super::model::steps::{StepName, StepResult, Steps};
use super::observe::discovery::Discovery;
use super::observe::mirror::Mirrors;
use super::observe::observer::{Kept, Sources, Watcher};
use super::observe::peers::{Siblings, Upstream, follow};
use super::observe::shared_renders::Membership;
use super::observe::signals::{Interests, Signals};
use super::observe::start::Subject;
use super::pass;
use super::plan::facts::Goal;
use super::plan::memory::Memory;
use super::plan::uninstall::as_gone;
use crate::api::deletion::{Clearance, Leaving};
use crate::api::{BundleDeployment, UninstallPhase};
use crate::error_handling::{DEFAULT_TIME_OUT, Failure, Result};
use crate::k8s::{Key, Meta, Queue, WATCH_HEALTH};

pub struct Deployer {
    pub upstream: Upstream,
    pub siblings: Siblings,
    sources: Sources,
    signals: Arc<Signals>,
    deployments: Mutex<HashMap<String, Arc<PerDeployment>>>,
}

struct PerDeployment {
    watcher: Watcher,
    /// Held for the length of a pass.
    memory: tokio::sync::Mutex<Memory>,
    /// How many restores of the cluster's etcd its memory has been cleared for.
    restores: AtomicU64,
}

impl Deployer {
    /// `queue` is woken with the key of each deployment that has something to look at.
    pub fn new(destination: Destination, upstream: Upstream, queue: Queue) -> Self {
        Self::scoped(destination, AgentScope::default(), upstream, queue)
    }

    pub(crate) fn scoped(destination: Destination, scope: AgentScope, upstream: Upstream, queue: Queue) -> Self {
        let (api, signals) = (destination.identities.own().clone(), Arc::new(Signals::new(queue, &upstream.namespace)));
        let siblings = Siblings::new(signals.clone());
        let sources = Sources {
            destination,
            scope,
            upstream: upstream.clone(),
            siblings: siblings.clone(),
            discovery: Discovery::new(api.clone()),
            mirrors: Mirrors::new(api, signals.clone()),
            membership: Membership::join(),
        };
        Self { upstream, siblings, sources, signals, deployments: Mutex::default() }
    }

    /// The deployments that have a release of this deployer's, whether or not they still exist.
    pub async fn with_releases(&self) -> Result<Vec<Key>> {
        let interests = Interests::new(self.signals.clone(), "");
        let records = self.sources.mirrors.view::<RecordLabels>(&SECRETS, "", &interests).synced().await?;
        let ours = |record: &RecordLabels| record.deployer.as_deref() == Some(&self.sources.destination.deployer);
        Ok(records.search(|_, record| Some(self.upstream.key(record.bundle.as_deref().filter(|_| ours(record))?))))
    }

    /// Has the present pass of `name`, or else its next, woken when `other` changes; or when any other does.
    pub fn follow(&self, name: &str, other: Option<&str>) {
        follow(&self.state_of(name).watcher.interests, other);
    }

    /// For every change. Its last version says how to uninstall it, and no pass may have seen that.
    pub fn note_version(&self, deployment: &BundleDeployment) {
        let cached = self.upstream.deployments.get(&Key::of(deployment));
        let last_seen = cached.unwrap_or_else(|| Arc::new(deployment.clone()));
        let state = self.state_of(deployment.name_str());
        let mut kept = state.watcher.kept.lock();
        (kept.last_seen, kept.missed_at) = (Some(last_seen), None);
    }

    pub fn forget(&self, name: &str) {
        self.deployments.lock().remove(name);
    }

    /// Deploys it, or uninstalls it if it is leaving.
    pub(crate) async fn pass(&self, deployment: Arc<BundleDeployment>, goal: Goal) -> PassResult {
        self.run(Subject { clearance: Clearance::of(&deployment), deployment, goal }).await
    }

    /// For a deployment that the cache no longer has.
    pub(crate) async fn uninstall_gone(&self, name: &str) -> PassResult {
        let stop =
            |result: StepResult| PassResult { steps: Steps::of(StepName::Uninstall, result), ..Default::default() };
        let last_seen = self.state_of(name).watcher.kept.lock().last_seen.clone();
        if let Some(done) = last_seen.as_ref().filter(|it| uninstall_phase(it) == Some(UninstallPhase::Done)) {
            return PassResult { intent: done.status.intent.clone(), ..PassResult::default() };
        }
        // It may only be newer than the snapshot, and then its source makes it again.
        if let Some(left) = WATCH_HEALTH.since_restore().and_then(|since| DEFAULT_TIME_OUT.checked_sub(since)) {
            return PassResult { expires_in: Some(left), ..stop(StepResult::waiting("etcd has just been restored")) };
        }
        match self.upstream.deployments.get_live(&self.upstream.key(name)).await {
            Ok(None) => {}
            Ok(Some(_)) => return stop(StepResult::waiting("the BundleDeployment exists after all")),
            Err(error) => return stop(Failure::from(error).into()),
        }
        // One that is deleted shows it first, since it has a finalizer. So this was a restore that went unnoticed.
        let has_vanished = |it: &&BundleDeployment| {
            it.metadata.finalizers.iter().flatten().count() > 0 && !it.is_deleting() && Leaving::of(it).is_none()
        };
        if last_seen.as_deref().filter(has_vanished).is_some() {
            let missed_at = *self.state_of(name).watcher.kept.lock().missed_at.get_or_insert_with(Instant::now);
            if let Some(left) = DEFAULT_TIME_OUT.checked_sub(missed_at.elapsed()) {
                return PassResult { expires_in: Some(left), ..stop(StepResult::waiting("nobody has deleted it")) };
            }
        }
        let (deployment, clearance) = as_gone(name, last_seen.as_deref(), jiff::Timestamp::now());
        self.run(Subject { deployment: Arc::new(deployment), goal: Goal::Uninstall, clearance: Some(clearance) }).await
    }

    async fn run(&self, subject: Subject) -> PassResult {
        let state = self.state_of(subject.deployment.name_str());
        let mut memory = state.memory.lock().await;
        let restores = self.sources.mirrors.restores();
        if state.restores.swap(restores, Ordering::Relaxed) != restores {
            *memory = Memory::default();
            let mut kept = state.watcher.kept.lock();
            *kept = Kept { last_seen: kept.last_seen.take(), ..Kept::default() };
        }
        Box::pin(pass::run(&self.sources, &state.watcher, &mut memory, subject)).await
    }

    fn state_of(&self, name: &str) -> Arc<PerDeployment> {
        let new = || {
            let watcher = Watcher { interests: Interests::new(self.signals.clone(), name), kept: Mutex::default() };
            Arc::new(PerDeployment {
                watcher,
                memory: Default::default(),
                restores: self.sources.mirrors.restores().into(),
            })
        };
        self.deployments.lock().entry(name.to_owned()).or_insert_with(new).clone()
    }
}
