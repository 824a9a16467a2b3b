//! Fetches commits into a cache and reads their files, with no work tree and no git program.
//!
//! A poll asks the server for its refs, and only if the commit is new asks once more for a thin pack of depth one.
//! libgit2 indexes the packs and reads the objects. The exchange itself is in `protocol`, because libgit2's needs
//! a further round trip, keeps its TLS, timeout and host key settings process-wide, and reports statuses as text.

mod address;
mod credentials;
mod github_app;
mod known_hosts;
mod protocol;
mod refs;
mod room;
mod snapshot;
mod ssh;
mod store;
mod submodules;
mod transport;

use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use git2::Oid;
use sha2::{Digest, Sha256};

pub use self::address::Address;
pub use self::credentials::{Credentials, SshKey};
pub use self::known_hosts::KnownHosts;
use self::protocol::{Depth, PackRequest};
use self::refs::{Refs, Target};
use self::room::Metered;
pub use self::snapshot::Snapshot;
use self::store::{Store, Stores};
use self::transport::Connection;
use super::http::Tls;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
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
    /// A full commit ID, a tag or a branch.
    pub revision: Option<String>,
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
        let address = Address::parse(&remote.url)?;
        let store = self.stores.get(&remote.cache_key());
        let origin = Origin { cache: self.clone(), remote: remote.clone(), address, store };
        let commit = job::briefly(|| origin.fetch(wanted))?;
        Ok(Snapshot::new(origin, commit))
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

/// One remote with its part of the cache.
#[derive(Clone)]
struct Origin {
    cache: GitCache,
    remote: Remote,
    address: Address,
    store: Arc<Store>,
}

impl Origin {
    fn fetch(&self, wanted: &Wanted) -> Result<Oid> {
        if let Some(commit) = wanted.pinned_commit().filter(|commit| self.store.has(*commit)) {
            return Ok(commit);
        }
        match self.fetch_once(wanted) {
            // The store has been emptied by now, so this attempt builds on nothing that may be damaged.
            Err(failure) if failure.reason == Reason::StorageUnavailable => self.fetch_once(wanted),
            outcome => outcome,
        }
    }

    fn fetch_once(&self, wanted: &Wanted) -> Result<Oid> {
        job::about_to_wait()?;
        let (connection, refs) = Connection::open(self)?;
        let target = refs.resolve(wanted).map_err(|failure| failure.context(&self.address))?;
        // Whoever fetches the same commit at the same time waits here, and then finds it.
        let _downloading = self.store.lock_for_download();
        if self.store.has(target.commit) {
            connection.close();
            return Ok(target.commit);
        }
        if target.advertised || refs.serves_any_commit() {
            self.download_commit(connection, &refs, target)?;
        } else {
            self.download_history(connection, &refs)?;
        }
        self.cache.stores.trim_if_due();
        if self.store.has(target.commit) { Ok(target.commit) } else { Err(self.no_such_commit(target.commit)) }
    }

    fn download_commit(&self, connection: Connection, refs: &Refs, target: Target) -> Result<()> {
        let bases = self.store.make_room_and_list_bases(self.cache.stores.largest_store());
        let request = PackRequest { wants: &[target.object], depth: Depth::Tip { bases: &bases } };
        self.add_pack(connection, refs, &request).map_err(|failure| {
            match (failure.reason, target.advertised) {
                (Reason::RevisionNotFound, false) => self.no_such_commit(target.commit),
                // The ref moved between the two requests.
                (Reason::RevisionNotFound, true) => self.address.unreachable("a ref moved during the fetch"),
                _ => failure,
            }
        })?;
        self.store.remember(target.commit);
        Ok(())
    }

    /// The only way to an old commit on a server that hands out nothing but the tips of its refs.
    fn download_history(&self, connection: Connection, refs: &Refs) -> Result<()> {
        let tips = refs.tips();
        if tips.is_empty() || self.store.has_history_of(&tips) {
            connection.close();
            return Ok(());
        }
        self.store.make_room_and_list_bases(self.cache.stores.largest_store());
        let request = PackRequest { wants: &tips, depth: Depth::History };
        self.add_pack(connection, refs, &request)?;
        self.store.remember_history_of(tips);
        Ok(())
    }

    fn add_pack(&self, connection: Connection, refs: &Refs, request: &PackRequest) -> Result<()> {
        self.store.add_pack(|pack| connection.download(refs, request, &mut Metered::new(pack, &self.cache.stores)))
    }

    fn no_such_commit(&self, commit: Oid) -> Failure {
        let message = format!("{}: there is no commit {commit}; push it or correct the revision", self.address);
        Failure::new(Reason::RevisionNotFound, message)
    }
}

#[cfg(test)]
mod tests;
