//! One pass's view of the cluster, and what is kept of it between passes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value};

use super::digests::Presence;
use super::discovery::Discovery;
use super::mirror::{Digest, Mirrors, View};
use super::peers::{Siblings, Upstream};
use super::shared_renders::Membership;
use super::signals::Interests;
use crate::api::{BundleDeployment, Reason};
use crate::bundle::Files;
use crate::deploy::client::api::Api;
use crate::deploy::client::identities::Destination;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::{CRDS, Kind};
use crate::deploy::model::marks::{AgentScope, Owner};
use crate::deploy::model::record::Record;
use crate::deploy::model::record::contents::Contents;
use crate::deploy::model::rendering::Rendering;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

pub const CONCURRENT_REQUESTS: usize = 8;

/// All that the deployments of one cluster read from.
pub struct Sources {
    pub destination: Destination,
    pub scope: AgentScope,
    pub upstream: Upstream,
    pub siblings: Siblings,
    pub discovery: Discovery,
    pub mirrors: Mirrors,
    pub membership: Membership,
}

/// One deployment's watches, and the answers that it need not fetch again.
pub struct Watcher {
    pub interests: Interests,
    pub kept: Mutex<Kept>,
}

#[derive(Default)]
pub struct Kept {
    /// For uninstalling once it is gone.
    pub last_seen: Option<Arc<BundleDeployment>>,
    /// When it was first found to be gone.
    pub missed_at: Option<Instant>,
    pub values_from: Option<ValuesFrom>,
    /// Until it is in a record.
    pub rendering: Option<KeptRendering>,
    /// By a hash of the assertion and the object: the version that was judged, and the verdict.
    pub verdicts: HashMap<u64, (u64, Option<Failure>)>,
    /// The releases that this deployer had written for the bundle when this process first looked.
    pub releases: Option<Vec<Key>>,
}

/// What `valuesFrom` adds up to.
#[derive(Clone, Default)]
pub struct ValuesFrom {
    /// A hash of the references and of the versions that the watches showed when they were read.
    pub versions: u64,
    pub values: Arc<Map<String, Value>>,
    pub hash: String,
}

pub struct KeptRendering {
    pub inputs: String,
    /// Not among the inputs, or each edit of the keys would deploy again.
    pub keys_version: String,
    pub result: Result<Arc<Rendering>>,
    pub at: Instant,
}

/// A record, with its manifests.
pub type Loaded = Arc<(Record, Arc<Contents>)>;

/// `None` for a record that has gone, or cannot be read.
type ContentsByRevision = HashMap<(Key, u32), Option<Arc<Contents>>>;

pub struct Observer<'a> {
    pub sources: &'a Sources,
    pub watcher: &'a Watcher,
    pub deployment: Arc<BundleDeployment>,
    pub owner: Owner,
    /// The one that is impersonated.
    pub service_account: Option<String>,
    /// With that account's rights.
    pub api: Api,
    /// The newest record, once a manifest has been needed.
    pub loaded: tokio::sync::Mutex<Option<Loaded>>,
    /// Of older revisions, once one has been needed.
    pub earlier: tokio::sync::Mutex<ContentsByRevision>,
    pub files: tokio::sync::OnceCell<Files>,
    /// How soon to look again, because something was believed that no watch has shown.
    pub expires_in: Mutex<Option<Duration>>,
}

impl<'a> Observer<'a> {
    pub fn new(
        sources: &'a Sources,
        watcher: &'a Watcher,
        deployment: Arc<BundleDeployment>,
        owner: Owner,
        service_account: Option<String>,
    ) -> Result<Self> {
        let destination = &sources.destination;
        let api = destination.identities.api(destination.user(service_account.as_deref()).as_deref())?;
        let (loaded, earlier, files, expires_in) = Default::default();
        Ok(Self { sources, watcher, deployment, owner, service_account, api, loaded, earlier, files, expires_in })
    }

    pub fn kept(&self) -> MutexGuard<'a, Kept> {
        self.watcher.kept.lock()
    }

    /// With the deployer's own rights, for what must work whatever a tenant may do.
    pub fn own_api(&self) -> &Api {
        self.sources.destination.identities.own()
    }

    pub fn expire_in(&self, wait: Duration) {
        let mut soonest = self.expires_in.lock();
        *soonest = Some(soonest.map_or(wait, |sooner| sooner.min(wait)));
    }

    /// `namespace` is empty for all.
    pub async fn view<T: Digest>(&self, kind: &Kind, namespace: &str) -> Result<View<'a, T>> {
        self.sources.mirrors.view(kind, namespace, &self.watcher.interests).synced().await
    }

    pub async fn kind_of<'i>(&self, item: &'i Item) -> Result<&'i Kind> {
        match &item.kind {
            Some(kind) => Ok(kind),
            None => Err(self.kind_not_found(&item.api_version, &item.id.kind).await),
        }
    }

    /// For an object that was deployed earlier. With its kind gone, so is the object.
    pub async fn served_kind_of(&self, item: &Item) -> Result<Option<Arc<Kind>>> {
        self.sources.discovery.kind_in_any_version(&item.api_version, &item.id).await
    }

    /// Also has the pass woken when a CRD arrives.
    pub async fn kind_not_found(&self, api_version: &str, kind: &str) -> Failure {
        self.view::<Presence>(&CRDS, "").await.iter().for_each(View::listen_to_all);
        let message =
            format!("the cluster does not serve {kind} in {api_version}; install its CRD, or correct the kind");
        Failure::new(Reason::KindNotFound, message)
    }
}
