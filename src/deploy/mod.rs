//! Puts a BundleDeployment's objects on one cluster, watches them, and takes them off again.
//!
//! A pass never waits for the cluster to act. It does what can be done now, says what it waits for, and is woken
//! by the watch event that ends the wait. All that a pass needs after a crash is in the release record.

mod account;
mod apply;
mod assertions;
mod claim;
mod cluster;
mod converge;
mod drift;
pub mod expression;
mod health;
mod history;
mod hook;
mod hooks;
mod inputs;
mod managers;
mod manifest;
mod memory;
mod monitor;
mod namespace;
mod object;
mod ownership;
mod pass;
mod preview;
mod prune;
mod record;
mod release;
mod rendering;
mod revision;
mod runs;
mod siblings;
mod steps;
mod uninstall;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::account::{Account, Extent, Observed};
pub use self::assertions::check as check_assertion;
pub use self::cluster::{Api, Identities};
use self::cluster::{Discovery, Interests, Mirrors, RecordLabels, SECRETS, Signals};
pub use self::manifest::check as check_manifest;
use self::memory::Memory;
pub use self::preview::{Change, Effect, Preview};
pub use self::siblings::Siblings;
pub use self::steps::{Finding, StepName, Trail};
use crate::api::BundleDeployment;
use crate::error_handling::Result;
use crate::k8s::{Cache, Key, Meta, Queue, Shard};
use crate::source::chart::Charts;

/// The cluster that is deployed to.
pub struct Target {
    pub identities: Identities,
    /// Marks this deployer's release records, so that it never takes another's for its own orphans.
    pub deployer: String,
    /// Where the service accounts are that bundles name.
    pub account_namespace: String,
}

/// The management cluster's side.
#[derive(Clone)]
pub struct Upstream {
    pub deployments: Cache<BundleDeployment>,
    /// Where this cluster's BundleDeployments are.
    pub namespace: String,
    /// `None` for an agent, which serves every shard.
    pub shard: Option<Shard>,
    pub charts: Charts,
}

impl Upstream {
    pub fn serves(&self, deployment: &BundleDeployment) -> bool {
        self.shard.as_ref().is_none_or(|shard| shard.owns(deployment))
    }

    fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }
}

pub struct Deployer {
    target: Target,
    pub upstream: Upstream,
    pub siblings: Siblings,
    discovery: Discovery,
    mirrors: Mirrors,
    signals: Arc<Signals>,
    memories: Mutex<HashMap<String, Arc<Memory>>>,
}

impl Deployer {
    /// `queue` is woken with the key of each deployment that has something to look at.
    pub fn new(target: Target, upstream: Upstream, queue: Queue) -> Self {
        let (api, signals) = (target.identities.own().clone(), Arc::new(Signals::new(queue, &upstream.namespace)));
        Self {
            siblings: Siblings::new(upstream.clone(), signals.clone()),
            discovery: Discovery::new(api.clone()),
            mirrors: Mirrors::new(api, signals.clone()),
            memories: Mutex::default(),
            signals,
            target,
            upstream,
        }
    }

    /// The deployments that have a release of this deployer's, whether or not they still exist.
    pub async fn with_releases(&self) -> Result<Vec<Key>> {
        let interests = Interests::new(self.signals.clone(), "");
        let records = self.mirrors.view::<RecordLabels>(&SECRETS, "", &interests).synced().await?;
        let ours = |record: &RecordLabels| record.deployer.as_deref() == Some(&self.target.deployer);
        Ok(records.search(|_, record| Some(self.upstream.key(record.bundle.as_deref().filter(|_| ours(record))?))))
    }

    /// Has the present pass of `name`, or else its next, woken when `other` changes; or when any other does.
    pub fn follow(&self, name: &str, other: Option<&str>) {
        siblings::follow(&self.memory(name).interests, other);
    }

    /// For every change. Its last version says how to uninstall it, and no pass may have seen that.
    pub fn note_version(&self, deployment: &BundleDeployment) {
        let cached = self.upstream.deployments.get(&Key::of(deployment));
        self.memory(deployment.name_str()).state().last_seen = cached.or_else(|| Some(Arc::new(deployment.clone())));
    }

    pub fn forget(&self, name: &str) {
        self.memories.lock().remove(name);
    }

    fn memory(&self, name: &str) -> Arc<Memory> {
        let new = || Arc::new(Memory::new(Interests::new(self.signals.clone(), name)));
        self.memories.lock().entry(name.to_owned()).or_insert_with(new).clone()
    }
}
