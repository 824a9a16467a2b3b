//! Fetches commits into a cache and reads their files, with no work tree and no git program.
//!
//! A poll asks the server for the one ref that it follows, and only if the commit is new asks once more for a thin pack
//! of depth one. libgit2 indexes the packs and reads the objects. The exchange itself is in `protocol`, because
//! libgit2's lacks version 2, keeps its TLS, timeout and host key settings process-wide, and reports statuses as text.

mod address;
mod credentials;
mod github_app;
mod indexing;
mod known_hosts;
pub(crate) mod local;
mod origin;
mod packets;
mod protocol;
mod refs;
mod refusal;
mod room;
mod snapshot;
mod socket;
mod ssh;
mod ssh_offer;
mod store;
mod stores;
mod submodules;
mod transport;

use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use self::address::Address;
pub use self::credentials::{Credentials, SshKey};
pub use self::known_hosts::KnownHosts;
use self::origin::Origin;
use self::refs::{Aim, Target};
pub use self::snapshot::Snapshot;
use self::stores::Stores;
use super::http::Tls;
use crate::error_handling::Result;
use crate::work::{budget, job};

/// A repository and the means to reach it. It has no `Debug`, because the URL may hold a password.
#[derive(Clone, Default, Hash)]
pub struct Remote {
    pub url: String,
    pub credentials: Credentials,
    pub tls: Tls,
    pub known_hosts: KnownHosts,
}

/// `revision` wins over `branch`. With neither: `master` if it exists, else the remote's HEAD.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub branch: Option<String>,
    /// A commit ID, a tag or a branch.
    pub revision: Option<String>,
}

impl Wanted {
    pub(crate) fn pinned(revision: &str) -> Self {
        Self { branch: None, revision: Some(revision.into()) }
    }

    /// What a tag that was found by `revision` has to call itself. `None` if that is an ID.
    fn tag_name(&self) -> Option<&str> {
        let name = self.revision.as_deref().filter(|_| self.aim().full_id().is_none())?.trim();
        Some(name.strip_prefix("refs/tags/").unwrap_or(name))
    }
}

/// The directory may be emptied or damaged at any time; that costs only a download.
#[derive(Clone)]
pub struct GitCache {
    stores: Arc<Stores>,
}

impl GitCache {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { stores: Arc::new(Stores::new(directory.into(), budget().git_cache())) }
    }

    /// The commit that `wanted` names now. Blocks.
    pub fn fetch(&self, remote: &Remote, wanted: &Wanted) -> Result<Snapshot> {
        self.fetch_with(remote, |origin| origin.fetch(wanted.aim()))
    }

    /// The same after a webhook, when somebody is waiting for the commit.
    pub(crate) fn fetch_promptly(&self, remote: &Remote, wanted: &Wanted) -> Result<Snapshot> {
        self.fetch_with(remote, |origin| origin.fetch_without_greeting(wanted.aim()))
    }

    /// For a chart's `?ref=`, where a branch wins over a tag.
    pub(crate) fn fetch_chart_ref(&self, remote: &Remote, name: &str) -> Result<Snapshot> {
        self.fetch_with(remote, |origin| origin.fetch(Aim::ChartRef(name)))
    }

    fn fetch_with(&self, remote: &Remote, fetch: impl FnOnce(&Origin) -> Result<Target>) -> Result<Snapshot> {
        let address = Address::parse(&remote.url)?;
        let store = self.stores.get(&remote.cache_key());
        let origin = Origin { cache: self.clone(), remote: remote.clone(), address, store, capabilities: None };
        let target = job::briefly(|| fetch(&origin))?;
        Ok(Snapshot::new(origin, target))
    }
}

impl Remote {
    /// Covers the credentials and the trust settings, so that nobody reads what only another's settings could fetch.
    fn cache_key(&self) -> String {
        struct Digester(Sha256);
        impl Hasher for Digester {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }
            fn finish(&self) -> u64 {
                self.0.clone().finalize().iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
            }
        }
        let mut digester = Digester(Sha256::new());
        self.hash(&mut digester);
        hex::encode(digester.0.finalize())
    }
}

#[cfg(test)]
mod tests;
