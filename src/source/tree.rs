//! A read-only view of a repository's files, whether they are in a git commit or on disk.

use crate::api::Reason;
use crate::error_handling::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Directory,
    Link,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub kind: EntryKind,
    /// Equal IDs mean equal contents, all the way down. Git has one for free; a directory on disk has none.
    pub id: Option<String>,
}

/// Paths are relative to the root, separated by `/`, and hold no `.`, `..` or link before their last part;
/// the root is `""`. Links are never followed here, so nothing outside the tree can be reached.
/// Calls may block: a submodule is fetched when it is first entered.
pub trait FileTree: Send + Sync {
    /// What is at `path`, if anything. A submodule is a directory.
    fn entry(&self, path: &str) -> Result<Option<Entry>>;

    /// A directory's entries, sorted by name, without `.git`.
    fn list(&self, directory: &str) -> Result<Vec<Entry>>;

    /// A file's bytes, or a link's target. More than `limit` bytes is `ContentTooLarge`.
    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>>;

    /// Whether entering `path` needs a fetch that may fail, so that callers enter it only when they must.
    fn is_submodule(&self, _path: &str) -> bool {
        false
    }
}

pub(super) fn missing(path: &str) -> Failure {
    Failure::new(Reason::PathNotFound, "does not exist").in_file(path, None)
}

pub(super) fn too_large(path: &str, limit: u64) -> Failure {
    Failure::new(Reason::ContentTooLarge, format!("is larger than the limit of {limit} bytes")).in_file(path, None)
}
