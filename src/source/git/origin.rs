//! One remote with its part of the cache, and the steps of a fetch from it.

use std::sync::Arc;

use git2::Oid;

use super::indexing::Added;
use super::protocol::{Depth, PackRequest};
use super::refs::{Aim, Target, branches_and_tags};
use super::room::Metered;
use super::store::Store;
use super::transport::Connection;
use super::{Address, GitCache, Remote, refusal};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::work::job;

#[derive(Clone)]
pub(super) struct Origin {
    pub cache: GitCache,
    pub remote: Remote,
    pub address: Address,
    pub store: Arc<Store>,
    /// What an HTTP server has said before that it can do, if it is not to be asked again.
    pub capabilities: Option<Vec<String>>,
}

impl Origin {
    pub fn fetch(&self, aim: Aim) -> Result<Target> {
        let target = self.find_or_fetch(aim)?;
        // A commit that was asked for by its ID may have come with a tag that nobody named.
        Ok(Target { object: aim.full_id().unwrap_or(target.object), ..target })
    }

    /// Each request makes the server start git, so doing without its greeting spares a third of the time.
    pub fn fetch_without_greeting(&self, aim: Aim) -> Result<Target> {
        let Some(known) = self.store.capabilities() else { return self.fetch(aim) };
        let hurried = Self { capabilities: Some(known), ..self.clone() };
        match hurried.fetch(aim).inspect_err(|_| self.store.set_capabilities(None)) {
            // The repository may have moved, or the server changed, and only its greeting tells.
            Err(failure) if !failure.is_retryable() && failure.reason != Reason::ContentTooLarge => self.fetch(aim),
            outcome => outcome,
        }
    }

    fn find_or_fetch(&self, aim: Aim) -> Result<Target> {
        if let Some((object, commit)) = aim.full_id().and_then(|id| Some((id, self.store.commit_of(id)?))) {
            return Ok(Target { commit, object, advertised: false });
        }
        match self.fetch_once(aim) {
            // The store has been emptied by now, so this attempt builds on nothing that may be damaged.
            Err(failure) if failure.reason == Reason::StorageUnavailable => self.fetch_once(aim),
            outcome => outcome,
        }
    }

    fn fetch_once(&self, aim: Aim) -> Result<Target> {
        job::about_to_wait()?;
        let mut connection = Connection::open(self)?;
        let Some(target) = connection.refs(&aim.names())?.find(aim) else {
            return self.without_a_ref(connection, aim).map(|commit| Target {
                commit,
                object: commit,
                advertised: false,
            });
        };
        // Whoever fetches the same commit at the same time waits here, and then finds it.
        let _downloading = self.store.commit_of(target.commit).is_none().then(|| self.store.lock_for_download());
        if let Some(commit) = self.store.commit_of(target.commit) {
            connection.close();
            return Ok(Target { commit, ..target });
        }
        if target.advertised || connection.greeting.may_serve_any_commit() {
            self.download_commit(connection, target)?;
        } else {
            let tips = connection.refs(&branches_and_tags())?.tips();
            self.download_history(connection, tips)?;
        }
        let commit = self.store.commit_of(target.commit).ok_or_else(|| self.no_such_commit(target.commit))?;
        Ok(Target { commit, ..target })
    }

    /// A tag that was made after its commit had been fetched is not here yet.
    pub fn fetch_tag(&self, target: Target) -> Result<()> {
        let _downloading = self.store.commit_of(target.object).is_none().then(|| self.store.lock_for_download());
        if self.store.commit_of(target.object).is_none() {
            job::about_to_wait()?;
            self.download_commit(Connection::open(self)?, target)?;
        }
        Ok(())
    }

    /// No server looks up a short commit ID, so that takes the history. A tip that starts so is no short cut: somebody
    /// may have made it to look like the commit that is meant.
    fn without_a_ref(&self, mut connection: Connection, aim: Aim) -> Result<Oid> {
        let short_id = aim.short_id();
        if let Some(commit) = short_id.as_ref().and_then(|id| self.store.known_as(id)) {
            connection.close();
            return Ok(commit);
        }
        let refs = connection.refs(&aim.surroundings())?;
        let missing = || self.not_found(refs.explain_missing(aim));
        let Some(id) = short_id else {
            connection.close();
            return Err(missing());
        };
        let (_downloading, tips) = (self.store.lock_for_download(), refs.tips());
        self.download_history(connection, tips.clone()).map_err(|failure| match failure.reason {
            Reason::ContentTooLarge => self.not_found(format!(
                "there is no tag or branch {id:?}, and the history is too large to search; give a commit's whole ID"
            )),
            _ => failure,
        })?;
        match self.store.commits_starting(&id, &tips)?.as_slice() {
            [] => Err(missing()),
            [only] => {
                self.store.remember_as(&id, *only);
                Ok(*only)
            }
            [one, other, ..] => Err(self.not_found(format!("{id} may be {one} or {other}; give the whole ID"))),
        }
    }

    fn download_commit(&self, connection: Connection, target: Target) -> Result<()> {
        let bases = self.store.make_room_and_list_bases(self.cache.stores.largest_store());
        match self.add_pack(connection, &PackRequest { wants: &[target.object], bases: &bases, depth: Depth::Tip }) {
            Ok(()) => {
                self.store.remember(target.commit);
                Ok(())
            }
            Err(failure) if !target.advertised && refusal::denies_the_commit(&failure) => {
                Err(self.no_such_commit(target.commit))
            }
            Err(failure) if !target.advertised && refusal::withholds_the_commit(&failure) => {
                let mut connection = Connection::open(self)?;
                let tips = connection.refs(&branches_and_tags())?.tips();
                self.download_history(connection, tips)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Also the only way to an old commit on a server that hands out nothing but the tips of its refs.
    fn download_history(&self, connection: Connection, tips: Vec<Oid>) -> Result<()> {
        if tips.is_empty() || self.store.tips_with_history() == tips {
            connection.close();
            return Ok(());
        }
        self.store.make_room_and_list_bases(self.cache.stores.largest_store());
        let bases = self.store.bases_with_history();
        self.add_pack(connection, &PackRequest { wants: &tips, bases: &bases, depth: Depth::History })?;
        self.store.remember_history_of(tips);
        Ok(())
    }

    fn add_pack(&self, connection: Connection, request: &PackRequest) -> Result<()> {
        let stores = &self.cache.stores;
        let added =
            self.store.add_pack(request.wants, |pack| connection.download(request, &mut Metered::new(pack, stores)))?;
        stores.trim_if_due();
        match added {
            Added::Whole => Ok(()),
            Added::Damaged if request.bases.is_empty() => Err(refusal::damaged_pack(&self.address)),
            // Our copy of a base may be what is damaged.
            Added::Damaged => self.add_pack(Connection::open(self)?, &PackRequest { bases: &[], ..*request }),
        }
    }

    fn no_such_commit(&self, commit: Oid) -> Failure {
        self.not_found(format!("there is no commit {commit}; push it or correct the revision"))
    }

    fn not_found(&self, message: String) -> Failure {
        Failure::new(Reason::RevisionNotFound, message).context(&self.address)
    }
}
