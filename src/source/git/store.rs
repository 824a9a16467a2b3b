//! The cache on disk: for each remote, a directory of packs and a list of the commits last fetched.
//!
//! A pack appears all at once, so a commit that is there has all its files. Nothing else is trusted: a store that
//! fails in any way is thrown away, and starts again under a new name, which libgit2 cannot have cached.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use git2::{Indexer, Odb, Oid, Repository};
use parking_lot::{Mutex, MutexGuard};

use super::github_app::Token;
use super::ssh::SshSession;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::disk::{children, size_of};
use crate::source::http::Login;

/// Each fetch adds a pack. Past either limit a store starts again with one shallow fetch.
pub const MAX_PACKS: usize = 100;
const MAX_STORE_BYTES: u64 = 2 << 30;
/// A pack up to this size may use the part of the cache that larger ones must leave.
const SMALL_PACK_BYTES: u64 = 1 << 20;
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);
const TRIM_INTERVAL: Duration = Duration::from_secs(60);
/// How many commits to offer the server as bases for a thin pack.
const MAX_BASES: usize = 8;
const KEY_LENGTH: usize = 64;

pub fn unavailable(error: impl Display) -> Failure {
    // The error names files with random names, which would change the status on every pass.
    tracing::warn!(error = Failure::new(Reason::StorageUnavailable, error).message(), "the git cache failed");
    Failure::new(
        Reason::StorageUnavailable,
        "the git cache cannot be used; check that --cache-dir is writable and has room",
    )
}

pub struct Stores {
    root: PathBuf,
    limit: u64,
    /// What was on disk when it was last measured, and all that has been reserved since.
    taken: Mutex<Option<u64>>,
    open: Mutex<HashMap<String, Arc<Store>>>,
    trimmed: Mutex<Option<Instant>>,
}

impl Stores {
    pub fn new(root: PathBuf, limit: u64) -> Self {
        Self { root, limit, taken: Mutex::default(), open: Mutex::default(), trimmed: Mutex::default() }
    }

    pub fn largest_store(&self) -> u64 {
        MAX_STORE_BYTES.min(self.limit / 2)
    }

    /// Makes room for `more` bytes, with which a pack has `in_all`.
    pub fn reserve(&self, more: u64, in_all: u64) -> Result<()> {
        let limit = if in_all <= SMALL_PACK_BYTES { self.limit } else { self.limit / 16 * 15 };
        let mut taken = self.taken.lock();
        // More is freed than is needed, or the cache would be measured again for the very next bytes.
        let before = taken.filter(|taken| taken + more <= limit).unwrap_or_else(|| self.trim(self.limit / 8 * 7));
        if before + more > limit {
            let message = "the git cache is full of repositories that are in use; raise --disk-budget";
            return Err(Failure::new(Reason::StorageUnavailable, message));
        }
        *taken = Some(before + more);
        Ok(())
    }

    pub fn get(&self, key: &str) -> Arc<Store> {
        let store = self.open.lock().entry(key.into()).or_insert_with(|| Store::load(self.root.join(key))).clone();
        store.state.lock().used = SystemTime::now();
        store
    }

    pub fn trim_if_due(&self) {
        let Some(mut trimmed) = self.trimmed.try_lock() else { return };
        if trimmed.is_none_or(|last| last.elapsed() > TRIM_INTERVAL) {
            *trimmed = Some(Instant::now());
            let mut taken = self.taken.lock();
            *taken = Some(self.trim(self.limit));
        }
    }

    /// Removes the stores that are idle or do not fit, oldest first, but none that is being read. Returns what is left.
    pub fn trim(&self, limit: u64) -> u64 {
        let is_idle = |used: SystemTime| used.elapsed().is_ok_and(|idle| idle > MAX_IDLE);
        let in_use = |store: &Arc<Store>| Arc::strong_count(store) > 1;
        let found = children(&self.root).filter_map(|path| Some((self.last_use(path.clone())?, size_of(&path))));
        let mut found: Vec<_> = found.collect();
        found.sort();
        let mut total: u64 = found.iter().map(|(_, size)| size).sum();
        for ((used, key, path), size) in found {
            let mut open = self.open.lock();
            if (total > limit || is_idle(used)) && !open.get(&key).is_some_and(in_use) {
                open.remove(&key);
                total -= fs::remove_dir_all(path).map_or(0, |()| size);
            }
        }
        self.open.lock().retain(|_, store| in_use(store) || !is_idle(store.state.lock().used));
        total
    }

    /// `None` for anything that is not a store.
    fn last_use(&self, path: PathBuf) -> Option<(SystemTime, String, PathBuf)> {
        let is_key = |name: &&str| name.len() == KEY_LENGTH && name.chars().all(|c| c.is_ascii_hexdigit());
        let key = path.file_name()?.to_str().filter(is_key)?.to_string();
        let in_this_run = self.open.lock().get(&key).map(|store| store.state.lock().used);
        Some((in_this_run.or_else(|| path.metadata().ok()?.modified().ok())?, key, path))
    }
}

pub struct Store {
    directory: PathBuf,
    state: Mutex<State>,
    download: Mutex<()>,
    app_token: Mutex<Option<Token>>,
    ssh_session: Mutex<Option<SshSession>>,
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
    fn load(directory: PathBuf) -> Arc<Self> {
        let state = children(&directory).next().map_or_else(|| State::empty_in(&directory), State::at);
        Arc::new(Self {
            directory,
            state: Mutex::new(state),
            download: Mutex::default(),
            app_token: Mutex::default(),
            ssh_session: Mutex::default(),
        })
    }

    pub fn lock_for_download(&self) -> MutexGuard<'_, ()> {
        self.download.lock()
    }

    /// Where the objects are now.
    pub fn objects(&self) -> PathBuf {
        self.state.lock().objects.clone()
    }

    /// Answers from memory for a recent commit, so that a poll that finds nothing new does not touch the disk.
    pub fn has(&self, commit: Oid) -> bool {
        let is_recent = self.state.lock().commits.contains(&commit);
        is_recent || self.has_on_disk(commit)
    }

    fn has_on_disk(&self, commit: Oid) -> bool {
        open(&self.objects()).is_ok_and(|repository| repository.find_commit(commit).is_ok())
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

    pub fn add_pack(&self, download: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let objects = self.objects();
        index_pack(&objects, download).inspect_err(|failure| {
            if failure.reason == Reason::StorageUnavailable {
                self.discard(&objects);
            }
        })
    }

    /// Does nothing if the ID is not that of a commit.
    pub fn remember(&self, commit: Oid) {
        if self.has_on_disk(commit) {
            let mut state = self.state.lock();
            state.commits.insert(0, commit);
            state.commits.truncate(MAX_BASES);
            let list: String = state.commits.iter().map(|commit| format!("{commit}\n")).collect();
            // Without the list, the first fetch after a restart is merely larger.
            fs::write(state.objects.join("commits"), list).ok();
        }
    }

    pub fn has_history_of(&self, tips: &[Oid]) -> bool {
        let is_recorded = self.state.lock().history_of == tips;
        is_recorded && self.objects().exists()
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

fn database(objects: &Path) -> Result<Odb<'static>, git2::Error> {
    let database = Odb::new()?;
    database.add_disk_alternate(objects.to_str().ok_or_else(|| git2::Error::from_str("the path is not UTF-8"))?)?;
    Ok(database)
}

fn index_pack(objects: &Path, download: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let packs = objects.join("pack");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&packs).map_err(unavailable)?;
    let bases = database(objects).map_err(unavailable)?;
    let mut indexer = Indexer::new(Some(&bases), &packs, 0o600, false).map_err(unavailable)?;
    download(&mut indexer)?;
    indexer.commit().map(drop).map_err(unavailable)
}
