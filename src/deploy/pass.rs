//! One pass over one release: who acts, and how it sees the cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::cluster::{Api, CRDS, Digest, Kind, Presence, SERVICE_ACCOUNTS, Sighting, View};
use super::memory::{Memory, State, WATCH_LAG};
use super::object::ObjectId;
use super::ownership::Owner;
use super::release::Item;
use super::steps::Finding;
use super::{Account, Deployer};
use crate::api::{BundleDeployment, DeploymentOptions, HelmOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta};

/// Used if it exists and a bundle names no account.
const DEFAULT_ACCOUNT: &str = "fleet-default";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
pub const CONCURRENT_REQUESTS: usize = 8;

pub struct Pass<'a> {
    pub deployer: &'a Deployer,
    pub deployment: &'a BundleDeployment,
    pub memory: &'a Memory,
    pub owner: Owner,
    /// The service account that is impersonated, or `""`.
    pub service_account: String,
    /// With that account's rights.
    pub api: Api,
    pub account: &'a Mutex<Account>,
}

impl Deployer {
    /// The account that a bundle acts as, or `""` for the deployer's own rights.
    pub(super) async fn service_account(&self, named: &str, memory: &Memory) -> Result<String> {
        let namespace = &self.target.account_namespace;
        let accounts = self.mirrors.view::<Presence>(&SERVICE_ACCOUNTS, namespace, &memory.interests).synced().await?;
        let name = if named.is_empty() { DEFAULT_ACCOUNT } else { named };
        if accounts.last_known(&Key::new(namespace, name)).is_some() {
            return Ok(name.to_owned());
        }
        let id = SERVICE_ACCOUNTS.id(namespace, name);
        if named.is_empty() || self.target.identities.own().get(&SERVICE_ACCOUNTS, &id).await?.is_some() {
            return Ok(named.to_owned());
        }
        let message = format!("{id} does not exist on the cluster; create it, or correct serviceAccount");
        Err(Failure::new(Reason::Forbidden, message).on_object(id))
    }

    pub(super) fn user(&self, service_account: &str) -> Option<String> {
        let namespace = &self.target.account_namespace;
        (!service_account.is_empty()).then(|| format!("system:serviceaccount:{namespace}:{service_account}"))
    }
}

impl<'a> Pass<'a> {
    pub fn new(
        deployer: &'a Deployer,
        deployment: &'a BundleDeployment,
        memory: &'a Memory,
        account: &'a Mutex<Account>,
        release: Key,
        service_account: String,
    ) -> Result<Self> {
        let api = deployer.target.identities.api(deployer.user(&service_account).as_deref())?;
        let owner = Owner::new(deployment.name_str(), release);
        Ok(Self { deployer, deployment, memory, owner, service_account, api, account })
    }

    pub fn options(&self) -> &'a DeploymentOptions {
        &self.deployment.spec.options
    }

    pub fn helm<T: Default>(&self, option: impl FnOnce(&'a HelmOptions) -> T) -> T {
        self.options().helm.as_ref().map(option).unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        &self.owner.release.namespace
    }

    pub fn is_held(&self) -> bool {
        super::siblings::is_held(self.deployment)
    }

    pub fn state(&self) -> MutexGuard<'a, State> {
        self.memory.state()
    }

    /// With the deployer's own rights, for what must work whatever a tenant may do.
    pub fn own_api(&self) -> &Api {
        self.deployer.target.identities.own()
    }

    pub fn expire_in(&self, wait: Duration) {
        self.account.lock().expire_in(wait);
    }

    /// `namespace` is empty for all.
    pub async fn view<T: Digest>(&self, kind: &Kind, namespace: &str) -> Result<View<'a, T>> {
        self.deployer.mirrors.view(kind, namespace, &self.memory.interests).synced().await
    }

    pub async fn kind_of<'i>(&self, item: &'i Item) -> Result<&'i Kind> {
        match &item.kind {
            Some(kind) => Ok(kind),
            None => Err(self.kind_not_found(&item.api_version, &item.id.kind).await),
        }
    }

    /// Also has the pass woken when a CRD arrives.
    pub async fn kind_not_found(&self, api_version: &str, kind: &str) -> Failure {
        self.view::<Presence>(&CRDS, "").await.iter().for_each(View::listen_to_all);
        let message =
            format!("the cluster does not serve {kind} in {api_version}; install its CRD, or correct the kind");
        Failure::new(Reason::KindNotFound, message)
    }

    /// As the watch or our own last write shows it. An object without our label is not seen.
    pub async fn look(&self, kind: &Kind, id: &ObjectId) -> Result<Option<Arc<Sighting>>> {
        let watched = self.view::<Arc<Sighting>>(kind, "").await?.last_known(&Key::new(&id.namespace, &id.name));
        let mut state = self.state();
        let seen = match (watched, state.written.get(id)) {
            (Some(watched), Some((written, _))) if watched.version < written.version => Some(written.clone()),
            (None, Some((written, at))) if at.elapsed() < WATCH_LAG => {
                self.expire_in(WATCH_LAG);
                Some(written.clone())
            }
            (watched, _) => {
                state.written.remove(id);
                watched
            }
        };
        Ok(seen.filter(|seen| seen.is_deleting || !state.deleted.contains(&seen.uid)))
    }

    /// As `look`, but absence is confirmed by the server.
    pub async fn look_closely(&self, kind: &Kind, id: &ObjectId) -> Result<Option<Arc<Sighting>>> {
        match self.look(kind, id).await? {
            Some(seen) => Ok(Some(seen)),
            None => Ok(self.api.get(kind, id).await?.as_ref().map(Sighting::of)),
        }
    }

    pub fn note_written(&self, id: &ObjectId, answer: &Value) -> Arc<Sighting> {
        let seen = Sighting::of(answer);
        self.state().written.insert(id.clone(), (seen.clone(), Instant::now()));
        seen
    }

    /// A wait for one object, which becomes TimedOut and still ends well if the object recovers.
    pub fn wait_for(&self, id: &ObjectId, text: &str) -> Finding {
        let seconds = u64::try_from(self.helm(|helm| helm.timeout_seconds)).unwrap_or_default();
        let limit = if seconds > 0 { Duration::from_secs(seconds) } else { DEFAULT_TIMEOUT };
        let since = *self.state().waiting_since.entry(id.clone()).or_insert_with(Instant::now);
        match limit.checked_sub(since.elapsed()).filter(|_| !self.had_timed_out(id)) {
            Some(left) => {
                self.expire_in(left);
                Finding::waiting(format!("{id} {text}"))
            }
            None => {
                let message =
                    format!("{id} {text} after {} s; look at it, or raise helm.timeoutSeconds", limit.as_secs());
                Failure::new(Reason::TimedOut, message).on_object(id).into()
            }
        }
    }

    /// The status remembers a time-out through a restart.
    fn had_timed_out(&self, id: &ObjectId) -> bool {
        let report = &self.deployment.status.report;
        let mut timed_out = report.failures.iter().filter(|failure| failure.reason == Reason::TimedOut);
        report.observed_generation == self.deployment.generation()
            && !self.account.lock().began_revision
            && timed_out.any(|failure| failure.place.object.as_ref() == Some(&id.to_string()))
    }
}
