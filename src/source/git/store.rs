//! The cache on disk: for each remote, a directory of packs and a list of the commits last fetched.
//!
//! A pack appears all at once, so a commit that is there has all its files. Nothing else is trusted: a store that
//! fails in any way is thrown away, and starts again under a new name, which libgit2 cannot have cached.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use git2::{ErrorCode, Odb, Oid, Repository};
use parking_lot::{Mutex, MutexGuard};

use super::github_app::Token;
use super::indexing::{Added, index_pack};
use super::ssh::SshSession;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::disk::{children, size_of};
use crate::source::http::Login;

/// Each fetch adds a pack. Past this, a store starts again with one shallow fetch.
pub const MAX_PACKS: usize = 100;
/// How many commits to offer the server as bases for a thin pack, and as bases for more history.
const MAX_BASES: usize = 8;
const MAX_BASES_OF_HISTORY: usize = 256;

pub fn unavailable(error: impl Display) -> Failure {
    // The error names files with random names, which would change the status on every pass.
    tracing::warn!(error = Failure::new(Reason::StorageUnavailable, error).message(), "the git cache failed");
    Failure::new(
        Reason::StorageUnavailable,
        "the git cache cannot be used; check that --cache-dir is writable and has room",
    )
}

pub struct Store {
    directory: PathBuf,
    state: Mutex<State>,
    download: Mutex<()>,
    app_token: Mutex<Option<Token>>,
    ssh_session: Mutex<Option<SshSession>>,
    /// What an HTTP server has last said that it can do.
    capabilities: Mutex<Option<Vec<String>>>,
}

struct State {
    objects: PathBuf,
    /// Newest first.
    commits: Vec<Oid>,
    /// The tips whose whole history is here.
    history_of: Vec<Oid>,
    used: SystemTime,
}

impl State {
    fn at(objects: PathBuf) -> Self {
        let list = fs::read_to_string(objects.join("commits")).unwrap_or_default();
        let commits = list.lines().take(MAX_BASES).filter_map(|line| line.parse().ok()).collect();
        Self { objects, commits, history_of: Vec::new(), used: SystemTime::now() }
    }

    fn empty_in(directory: &Path) -> Self {
        Self::at(directory.join(format!("{:016x}", fastrand::u64(..))))
    }
}

impl Store {
    pub fn load(directory: PathBuf) -> Arc<Self> {
        let state = children(&directory).next().map_or_else(|| State::empty_in(&directory), State::at);
        Arc::new(Self {
            directory,
            state: Mutex::new(state),
            download: Mutex::default(),
            app_token: Mutex::default(),
            ssh_session: Mutex::default(),
            capabilities: Mutex::default(),
        })
    }

    pub fn last_use(&self) -> SystemTime {
        self.state.lock().used
    }

    pub fn mark_as_used(&self) {
        self.state.lock().used = SystemTime::now();
    }

    pub fn lock_for_download(&self) -> MutexGuard<'_, ()> {
        self.download.lock()
    }

    /// Where the objects are now.
    pub fn objects(&self) -> PathBuf {
        self.state.lock().objects.clone()
    }

    /// The commit `id`, or the one that the tag `id` points to, if it is here. It answers from memory for a recent
    /// commit, so that a poll that finds nothing new does not touch the disk.
    pub fn commit_of(&self, id: Oid) -> Option<Oid> {
        let is_recent = self.state.lock().commits.contains(&id);
        if is_recent { Some(id) } else { self.commit_on_disk(id) }
    }

    fn commit_on_disk(&self, id: Oid) -> Option<Oid> {
        let repository = open(&self.objects()).ok()?;
        repository.find_object(id, None).and_then(|object| object.peel_to_commit()).map(|commit| commit.id()).ok()
    }

    /// Among the history of `tips`, as far as the server had it.
    pub fn commits_starting(&self, short_id: &str, tips: &[Oid]) -> Result<Vec<Oid>> {
        let objects = self.objects();
        let search = |repository: Repository| {
            let (mut pending, mut seen, mut found) = (tips.to_vec(), HashSet::new(), BTreeSet::new());
            while let Some(id) = pending.pop() {
                let commit = match repository.find_object(id, None) {
                    Err(error) if error.code() == ErrorCode::NotFound => continue,
                    object => object?.peel_to_commit(),
                };
                // A tag may point to something else.
                let Ok(commit) = commit else { continue };
                found.extend(Some(commit.id()).filter(|id| id.to_string().starts_with(short_id)));
                pending.extend(commit.parent_ids().filter(|parent| seen.insert(*parent)));
            }
            Ok(found.into_iter().collect())
        };
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        open(&objects).and_then(search).inspect_err(|_| self.discard(&objects)).map_err(unavailable)
    }

    /// What a short ID was found to mean. It stays so, whatever is pushed later.
    pub fn known_as(&self, short_id: &str) -> Option<Oid> {
        self.commit_of(fs::read_to_string(self.objects().join(short_id)).ok()?.parse().ok()?)
            .filter(|commit| commit.to_string().starts_with(short_id))
    }

    pub fn remember_as(&self, short_id: &str, commit: Oid) {
        // Without the file, it is merely looked up again.
        fs::write(self.objects().join(short_id), commit.to_string()).ok();
    }

    pub fn make_room_and_list_bases(&self, limit: u64) -> Vec<Oid> {
        let objects = self.objects();
        let is_pack = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "pack");
        let packs = children(&objects.join("pack")).filter(is_pack).count();
        if packs == 0 || packs >= MAX_PACKS || size_of(&objects) > limit {
            self.discard(&objects);
        }
        self.state.lock().commits.clone()
    }

    pub fn add_pack(&self, wants: &[Oid], download: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Added> {
        let objects = self.objects();
        index_pack(&objects, wants, download).inspect_err(|failure| {
            if failure.reason == Reason::StorageUnavailable {
                self.discard(&objects);
            }
        })
    }

    /// Does nothing if the ID is not that of a commit.
    pub fn remember(&self, commit: Oid) {
        if self.commit_on_disk(commit) == Some(commit) {
            let mut state = self.state.lock();
            state.commits.insert(0, commit);
            state.commits.truncate(MAX_BASES);
            let list: String = state.commits.iter().map(|commit| format!("{commit}\n")).collect();
            // Without the list, the first fetch after a restart is merely larger.
            fs::write(state.objects.join("commits"), list).ok();
        }
    }

    pub fn tips_with_history(&self) -> Vec<Oid> {
        let state = self.state.lock();
        if state.objects.exists() { state.history_of.clone() } else { Vec::new() }
    }

    pub fn bases_with_history(&self) -> Vec<Oid> {
        self.tips_with_history().into_iter().take(MAX_BASES_OF_HISTORY).collect()
    }

    pub fn remember_history_of(&self, tips: Vec<Oid>) {
        self.state.lock().history_of = tips;
    }

    /// Starts again with nothing, unless `objects` has been replaced already.
    pub fn discard(&self, objects: &Path) {
        let mut state = self.state.lock();
        if state.objects == objects {
            *state = State::empty_in(&self.directory);
            fs::remove_dir_all(&self.directory).or_else(|_| fs::remove_file(&self.directory)).ok();
        }
    }

    pub fn app_login(&self, issue: impl FnOnce() -> Result<Token>) -> Result<Login> {
        let kept = self.app_token.lock().clone().filter(Token::is_fresh);
        let token = kept.map_or_else(issue, Ok)?;
        Ok(self.app_token.lock().insert(token).login.clone())
    }

    pub fn forget_app_login(&self) {
        *self.app_token.lock() = None;
    }

    pub fn capabilities(&self) -> Option<Vec<String>> {
        self.capabilities.lock().clone()
    }

    pub fn set_capabilities(&self, capabilities: Option<Vec<String>>) {
        *self.capabilities.lock() = capabilities;
    }

    pub fn take_ssh_session(&self) -> Option<SshSession> {
        self.ssh_session.lock().take()
    }

    pub fn keep_ssh_session(&self, session: SshSession) {
        *self.ssh_session.lock() = Some(session);
    }
}

/// Objects alone: no configuration is read, and there are no refs to be damaged.
pub fn open(objects: &Path) -> Result<Repository, git2::Error> {
    Repository::from_odb(database(objects)?)
}

pub fn database(objects: &Path) -> Result<Odb<'static>, git2::Error> {
    let database = Odb::new()?;
    database.add_disk_alternate(objects.to_str().ok_or_else(|| git2::Error::from_str("the path is not UTF-8"))?)?;
    Ok(database)
}
