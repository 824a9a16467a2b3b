//! The files of a commit in a checkout, or those that committing everything would give.
//!
//! A file that is unchanged is read from git on both, so filters and a sparse checkout make no difference. One that is
//! changed gets the line endings that git would store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::{AttrCheckFlags, IndexEntryExtendedFlag, Oid, Repository, StatusOptions, StatusShow};
use parking_lot::Mutex;

use super::unreadable;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::directory::DirectoryTree;
use crate::source::git::submodules::url_of;
use crate::source::path::{base_name, below, join, parent};
use crate::source::tree::{Entry, EntryKind, FileTree, missing, too_large};

/// In every failure that is the checkout's fault, and that the controller would not have.
pub(crate) const NOT_IN_CHECKOUT: &str = "is not in this checkout";
const MAX_ENTRIES: usize = 1_000_000;
const MAX_GITMODULES_BYTES: u64 = 1 << 20;
const BEFORE_THE_DISK: i32 = 1000;
const DIRECTORY: u32 = 0o040_000;
const LINK: u32 = 0o120_000;
const SUBMODULE: u32 = 0o160_000;

type Git = Arc<Mutex<Repository>>;
/// Each with its path from the root, and its commit.
type Submodules = Vec<(String, Oid)>;

enum Content {
    Directory,
    Blob(Git, Oid),
    OnDisk(Git),
}

pub(crate) struct LocalTree {
    root: PathBuf,
    /// By directory, then by name.
    directories: BTreeMap<String, BTreeMap<String, (EntryKind, Content)>>,
    entries: usize,
    /// The submodules that the checkout lacks, with their commits.
    pub absent: BTreeMap<String, Oid>,
}

impl LocalTree {
    /// With no commit, the working tree: untracked files count, unless git ignores them.
    pub fn of(root: &Path, commit: Option<Oid>) -> Result<Self> {
        let mut tree = Self { root: root.into(), directories: BTreeMap::new(), entries: 0, absent: BTreeMap::new() };
        let mut repositories = vec![(String::new(), Repository::open(root).map_err(unreadable)?, commit)];
        while let Some((mount, git, commit)) = repositories.pop() {
            let (modules, git) = (git.commondir().join("modules"), Arc::new(Mutex::new(git)));
            let submodules = match commit {
                Some(commit) => tree.add_commit(&mount, &git, commit)?,
                None => tree.add_working_files(&mount, &git)?,
            };
            let listed = tree.read(&join(&mount, ".gitmodules"), MAX_GITMODULES_BYTES).unwrap_or_default();
            for (path, pinned) in submodules {
                let name = below(&mount, &path).unwrap_or_default();
                // One that is not listed is an empty directory, to git and to the controller.
                if url_of(&String::from_utf8_lossy(&listed), name).is_none() {
                    continue;
                }
                let checked_out = Repository::open(root.join(&path)).ok();
                let pinned_if_needed = (commit.is_some() || checked_out.is_none()).then_some(pinned);
                let git = checked_out.or_else(|| Repository::open_bare(modules.join(name)).ok());
                match git.filter(|git| pinned_if_needed.is_none_or(|commit| git.find_commit(commit).is_ok())) {
                    Some(git) => repositories.push((path, git, pinned_if_needed)),
                    None => drop(tree.absent.insert(path, pinned)),
                }
            }
        }
        Ok(tree)
    }

    fn add_commit(&mut self, mount: &str, git: &Git, commit: Oid) -> Result<Submodules> {
        let (repository, mut submodules) = (git.lock(), Vec::new());
        let mut trees = vec![(mount.to_owned(), repository.find_commit(commit).map_err(unreadable)?.tree_id())];
        while let Some((directory, id)) = trees.pop() {
            for entry in &repository.find_tree(id).map_err(unreadable)? {
                let (name, mode) = (String::from_utf8_lossy(entry.name_bytes()), entry.filemode().cast_unsigned());
                if matches!(&*name, "" | "." | ".." | ".git") || name.contains('/') {
                    continue;
                }
                let path = join(&directory, &name);
                self.add_object(&path, git, mode, entry.id(), &mut submodules)?;
                trees.extend((mode == DIRECTORY).then(|| (path, entry.id())));
            }
        }
        Ok(submodules)
    }

    fn add_working_files(&mut self, mount: &str, git: &Git) -> Result<Submodules> {
        let (repository, disk, mut submodules) = (git.lock(), DirectoryTree::new(&self.root), Vec::new());
        // What `read_as_stored` has git write stays in memory.
        repository.odb().and_then(|it| it.add_new_mempack_backend(BEFORE_THE_DISK).map(drop)).map_err(unreadable)?;
        let mut options = StatusOptions::new();
        options.show(StatusShow::Workdir).include_untracked(true).recurse_untracked_dirs(true).exclude_submodules(true);
        let statuses = repository.statuses(Some(&mut options)).map_err(unreadable)?;
        let path_of = |bytes: &[u8]| join(mount, &String::from_utf8_lossy(bytes));
        let mut touched = BTreeMap::from_iter(statuses.iter().map(|it| (path_of(it.path_bytes()), it.status())));
        for entry in repository.index().map_err(unreadable)?.iter() {
            let path = path_of(&entry.path);
            let is_sparse = IndexEntryExtendedFlag::from_bits_truncate(entry.flags_extended).is_skip_worktree();
            let is_removed_submodule = entry.mode == SUBMODULE && !is_sparse && disk.entry(&path)?.is_none();
            if is_sparse {
                touched.remove(&path);
            }
            if !touched.contains_key(&path) && !is_removed_submodule {
                self.add_object(&path, git, entry.mode, entry.id, &mut submodules)?;
            }
        }
        for (path, _) in touched.iter().filter(|(_, status)| !status.is_wt_deleted() || status.is_conflicted()) {
            if let Some(entry) = disk.entry(path)?.filter(|entry| entry.kind != EntryKind::Directory) {
                self.add(path, entry.kind, Content::OnDisk(git.clone()))?;
            }
        }
        Ok(submodules)
    }

    fn add_object(&mut self, path: &str, git: &Git, mode: u32, id: Oid, submodules: &mut Submodules) -> Result<()> {
        submodules.extend((mode == SUBMODULE).then(|| (path.to_owned(), id)));
        match mode {
            DIRECTORY | SUBMODULE => self.add(path, EntryKind::Directory, Content::Directory),
            LINK => self.add(path, EntryKind::Link, Content::Blob(git.clone(), id)),
            _ => self.add(path, EntryKind::File, Content::Blob(git.clone(), id)),
        }
    }

    fn add(&mut self, mut path: &str, kind: EntryKind, content: Content) -> Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            let message = format!("the checkout has more than {MAX_ENTRIES} files; list some in .gitignore");
            return Err(Failure::new(Reason::ContentTooLarge, message));
        }
        let mut node = (kind, content);
        while !path.is_empty() {
            if self.directories.entry(parent(path).into()).or_default().insert(base_name(path).into(), node).is_some() {
                break;
            }
            (path, node) = (parent(path), (EntryKind::Directory, Content::Directory));
        }
        Ok(())
    }

    /// Git alone knows what `core.autocrlf` and `.gitattributes` make of a file.
    fn read_as_stored(&self, git: &Git, path: &str, limit: u64) -> Result<Vec<u8>> {
        let (git, bytes) = (git.lock(), DirectoryTree::new(&self.root).read(path, limit)?);
        // Under git-crypt, what is on disk is the plain text of a secret.
        if let Some(filter) = filter_of(&git, &self.root.join(path)) {
            let message = format!("what git's filter {filter} makes of it {NOT_IN_CHECKOUT}; run `git add` on it");
            return Err(Failure::new(Reason::RevisionNotFound, message).in_file(path, None));
        }
        if !bytes.contains(&b'\r') {
            return Ok(bytes);
        }
        let stored = git.blob_path(&self.root.join(path)).and_then(|id| git.find_blob(id));
        // `core.safecrlf` refuses mixed endings, and then git would store nothing.
        Ok(stored.map_or(bytes, |blob| blob.content().to_vec()))
    }

    fn check_present(&self, directory: &str) -> Result<()> {
        let Some((mount, commit)) = self.absent.iter().find(|(mount, _)| below(mount, directory).is_some()) else {
            return Ok(());
        };
        let advice = "run `git submodule update --init --recursive`, and `git fetch` in it";
        let message = format!("commit {:.12} of submodule {mount} {NOT_IN_CHECKOUT}; {advice}", commit.to_string());
        Err(Failure::new(Reason::RevisionNotFound, message))
    }

    fn node(&self, path: &str) -> Result<Option<&(EntryKind, Content)>> {
        self.check_present(parent(path))?;
        Ok(self.directories.get(parent(path)).and_then(|entries| entries.get(base_name(path))))
    }
}

/// The program that git would run on the file before it stores it. libgit2 runs none.
fn filter_of(git: &Repository, file: &Path) -> Option<String> {
    let file = file.strip_prefix(git.workdir()?).unwrap_or(file);
    let (name, config) = (git.get_attr(file, "filter", AttrCheckFlags::default()).ok()??, git.config().ok()?);
    ["clean", "process"]
        .iter()
        .any(|key| config.get_entry(&format!("filter.{name}.{key}")).is_ok())
        .then(|| name.into())
}

impl FileTree for LocalTree {
    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        let kind = if path.is_empty() { Some(EntryKind::Directory) } else { self.node(path)?.map(|(kind, _)| *kind) };
        Ok(kind.map(|kind| Entry { name: base_name(path).into(), kind, id: None }))
    }

    fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        self.check_present(directory)?;
        let entries = self.directories.get(directory).into_iter().flatten();
        Ok(entries.map(|(name, (kind, _))| Entry { name: name.clone(), kind: *kind, id: None }).collect())
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        let (git, id) = match self.node(path)? {
            Some((_, Content::Blob(git, id))) => (git.lock(), *id),
            Some((EntryKind::File, Content::OnDisk(git))) => return self.read_as_stored(git, path, limit),
            Some((_, Content::OnDisk(_))) => return DirectoryTree::new(&self.root).read(path, limit),
            Some((_, Content::Directory)) | None => return Err(missing(path)),
        };
        let lacking = |_| {
            let message = format!("its content {NOT_IN_CHECKOUT}; clone without --filter");
            Failure::new(Reason::RevisionNotFound, message).in_file(path, None)
        };
        let objects = git.odb().map_err(unreadable)?;
        if objects.read_header(id).map_err(lacking)?.0 as u64 > limit {
            return Err(too_large(path, limit));
        }
        Ok(objects.read(id).map_err(lacking)?.data().to_vec())
    }

    fn is_submodule(&self, path: &str) -> bool {
        self.absent.contains_key(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::autocrlf("true", "", "a\nb\n")]
    #[case::an_attribute("false", "* text=auto", "a\nb\n")]
    #[case::neither("false", "", "a\r\nb\r\n")]
    #[case::no_text("true", "* -text", "a\r\nb\r\n")]
    fn a_changed_file_has_the_line_endings_that_git_would_store(
        #[case] autocrlf: &str,
        #[case] attributes: &str,
        #[case] stored: &str,
    ) {
        let root = tempfile::tempdir().unwrap();
        let git = Repository::init(root.path()).unwrap();
        git.config().unwrap().set_str("core.autocrlf", autocrlf).unwrap();
        std::fs::write(root.path().join(".gitattributes"), attributes).unwrap();
        std::fs::write(root.path().join("app.conf"), "a\r\nb\r\n").unwrap();
        assert_eq!(LocalTree::of(root.path(), None).unwrap().read("app.conf", 99).unwrap(), stored.as_bytes());
        git.odb().unwrap().foreach(|id| panic!("{id} was written to the checkout")).unwrap();
    }

    #[test]
    fn a_changed_file_that_a_program_would_filter_is_not_read() {
        let root = tempfile::tempdir().unwrap();
        Repository::init(root.path()).unwrap().config().unwrap().set_str("filter.crypt.clean", "crypt").unwrap();
        for (name, text) in [(".gitattributes", "a filter=crypt\nb filter=not-set-up"), ("a", "pin"), ("b", "pin")] {
            std::fs::write(root.path().join(name), text).unwrap();
        }
        let tree = LocalTree::of(root.path(), None).unwrap();
        assert!(tree.read("a", 99).unwrap_err().message().contains(NOT_IN_CHECKOUT));
        assert_eq!(tree.read("b", 99).unwrap(), b"pin");
    }
}
