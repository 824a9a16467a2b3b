//! The BundleDeployments of one cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::signals::{Interests, Signals};
use crate::api::deletion::{Annotation, Leaving};
use crate::api::keys::label;
use crate::api::{BundleDeployment, Push};
use crate::bundle::pushes::{is_awaited, last_label};
use crate::deploy::model::peers::Peers;
use crate::k8s::{Cache, Key, Meta, Shard};
use crate::source::chart::Charts;

/// A deployment that is still at another commit this long after the last of its repository moved is left behind,
/// as when its Bundle cannot be targeted. No deletion rests on this.
const COMMIT_PATIENCE: Duration = Duration::from_secs(60);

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

    pub(crate) fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }
}

/// One deployment, or with `None` any.
#[derive(Hash)]
struct Topic<'a>(Option<&'a str>);

pub fn follow(interests: &Interests, other: Option<&str>) {
    interests.listen(Topic(other));
}

fn repository_of(deployment: &BundleDeployment) -> Option<Key> {
    Some(Key::new(deployment.label(label::BUNDLE_NAMESPACE)?, deployment.label(label::REPO_NAME)?))
}

/// Tells the deployments of a cluster of each other's changes.
#[derive(Clone)]
pub struct Siblings {
    signals: Arc<Signals>,
    /// When a deployment of each repository last got another commit.
    moved: Arc<Mutex<HashMap<Key, Instant>>>,
}

impl Siblings {
    pub(crate) fn new(signals: Arc<Signals>) -> Self {
        Self { signals, moved: Arc::default() }
    }

    /// For every change to a deployment of this cluster.
    pub fn observe(&self, old: Option<&BundleDeployment>, new: Option<&BundleDeployment>) {
        let Some(deployment) = new.or(old) else { return };
        if let Some(repository) =
            new.filter(|new| old.map(last_label) != Some(last_label(*new))).and_then(repository_of)
        {
            self.moved.lock().insert(repository, Instant::now());
        }
        self.signals.raise(Topic(Some(deployment.name_str())));
        self.signals.raise(Topic(None));
    }

    /// If `other` is from the same repository and has yet to get the same commit: how long it is waited for.
    pub fn lag(&self, own: &BundleDeployment, other: &BundleDeployment) -> Option<Duration> {
        self.lag_behind(own, Push::on(own).as_ref(), other)
    }

    fn lag_behind(&self, own: &BundleDeployment, push: Option<&Push>, other: &BundleDeployment) -> Option<Duration> {
        if last_label(own) == last_label(other) || Leaving::of(own).is_some() || !is_awaited(other, push) {
            return None;
        }
        let repository = repository_of(own).filter(|own| Some(own) == repository_of(other).as_ref())?;
        COMMIT_PATIENCE.checked_sub(self.moved.lock().get(&repository)?.elapsed())
    }

    pub(crate) fn peers_of(&self, own: &BundleDeployment, upstream: &Upstream) -> Peers {
        let mut all = upstream.deployments.in_namespace(&upstream.namespace);
        all.retain(|other| other.name_str() != own.name_str());
        let push = Push::on(own);
        let lag = |other: &Arc<BundleDeployment>| {
            self.lag_behind(own, push.as_ref(), other).map(|left| (other.name_str().to_owned(), left))
        };
        let lagging = all.iter().filter_map(lag).collect();
        Peers::new(all, lagging)
    }
}
