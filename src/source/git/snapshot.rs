//! The files of one commit, read straight from the packs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use git2::{Oid, Repository, TreeEntry};
use parking_lot::Mutex;

use super::refs::Target;
use super::{Aim, Origin, Wanted, refusal, store, submodules};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::signature::{Signatures, Signed, Tag};
use crate::source::tree::{Entry, EntryKind, FileTree};
use crate::work::job;

const MAX_SUBMODULE_DEPTH: usize = 10;
/// A commit or tag whose signature is checked stays in memory.
const MAX_SIGNED_BYTES: usize = 4 << 20;
const MAX_GITMODULES_BYTES: u64 = 1 << 20;

/// It keeps packs mapped into memory, so drop it when the pass is over.
pub struct Snapshot {
    pub commit: String,
    id: Oid,
    /// How it was found.
    target: Target,
    origin: Origin,
    depth: usize,
    may_fetch: bool,
    reader: Mutex<Reader>,
    /// By path. `None` is one that .gitmodules does not list, which git leaves as an empty directory.
    submodules: Mutex<HashMap<String, Result<Option<Arc<Snapshot>>>>>,
}

#[derive(Default)]
struct Reader {
    /// Opened on first use, with the directory that it reads.
    repository: Option<(Repository, PathBuf)>,
    root: Option<Oid>,
    directories: HashMap<Oid, Arc<[Node]>>,
    /// The outcome of fetching the commit again after the cache failed, which is tried once.
    repair: Option<Result<()>>,
}

#[derive(Clone)]
struct Node {
    name: String,
    kind: Kind,
    id: Oid,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Own(EntryKind),
    Submodule,
}

enum Found<'a> {
    Nothing,
    Node(Node),
    InSubmodule { mount: &'a str, commit: Oid, rest: &'a str },
}

impl Snapshot {
    pub(super) fn new(origin: Origin, target: Target) -> Self {
        Self {
            commit: target.commit.to_string(),
            id: target.commit,
            target,
            origin,
            depth: 0,
            may_fetch: true,
            reader: Mutex::default(),
            submodules: Mutex::default(),
        }
    }

    /// The commits before this one, which need not have been fetched.
    pub(crate) fn parents(&self) -> Result<Vec<String>> {
        // From the raw header: a shallow repository hides them.
        self.with_repository(|git| {
            let commit = git.find_commit(self.id)?;
            let header = String::from_utf8_lossy(commit.raw_header_bytes());
            Ok(header.lines().filter_map(|line| line.strip_prefix("parent ")).map(Into::into).collect())
        })
    }

    /// The first paragraph of the commit's message, on one line.
    pub(crate) fn subject(&self) -> Result<String> {
        self.with_repository(|git| {
            Ok(String::from_utf8_lossy(git.find_commit(self.id)?.summary_bytes().unwrap_or_default()).into_owned())
        })
    }

    /// The ID of the annotated tag by which it was found, or else its own.
    pub(crate) fn found_by(&self) -> String {
        self.target.object.to_string()
    }

    /// `wanted` is what it was fetched as. This may have to fetch the tag.
    pub(crate) fn signatures(&self, wanted: &Wanted) -> Result<Signatures> {
        let Target { commit, object, .. } = self.target;
        let is_by_tag = object != commit && wanted.revision.is_some();
        if is_by_tag {
            job::briefly(|| self.origin.fetch_tag(self.target))?;
        }
        let ids = [commit, if is_by_tag { object } else { commit }];
        let size = self
            .with_repository(|git| ids.iter().try_fold(0, |most, id| Ok(git.odb()?.read_header(*id)?.0.max(most))))?;
        if size > MAX_SIGNED_BYTES {
            let message = format!("the commit or its tag has {size} bytes, more than the limit of {MAX_SIGNED_BYTES}");
            return Err(Failure::new(Reason::ContentTooLarge, message));
        }
        self.with_repository(|git| {
            // It was found above, so an error only means that there is no signature.
            let of_commit = git.extract_signature(&commit, None).ok();
            // libgit2 leaves out all that follows a NUL, which nobody would then have signed.
            let raw = git.odb()?.read(commit)?.data().to_vec();
            let unread = raw.split_at(raw.iter().position(|byte| *byte == 0).unwrap_or(raw.len())).1;
            let of_commit =
                of_commit.map(|(it, read)| Signed { payload: [&read[..], unread].concat(), signature: it.to_vec() });
            // The server says which commit a tag is of, and only the tag itself is signed.
            let tag = git.find_tag(object).ok().filter(|tag| is_by_tag && tag.peel().is_ok_and(|it| it.id() == commit));
            let Some(tag) = tag else { return Ok(Signatures { of_commit, tag: None }) };
            let name = String::from_utf8_lossy(tag.name_bytes()).into_owned();
            let found_as = wanted.tag_name().filter(|asked| *asked != name).map(str::to_owned);
            let signed = Signed::of_tag(git.odb()?.read(object)?.data());
            Ok(Signatures { of_commit, tag: Some(Tag { name, found_as, signed }) })
        })
    }

    /// The same files, but entering a submodule that has not been fetched yet fails at once.
    pub(crate) fn as_far_as_fetched(&self) -> Self {
        let submodules = Mutex::new(self.submodules.lock().clone());
        Self { may_fetch: false, submodules, ..Self::new(self.origin.clone(), self.target) }
    }

    /// If the cache turns out to be lost or damaged, fetches the commit again and goes on.
    fn with_repository<T>(&self, read: impl Fn(&Repository) -> Result<T, git2::Error>) -> Result<T> {
        let mut reader = self.reader.lock();
        loop {
            reader.repair.clone().transpose()?;
            let objects = reader.repository.as_ref().map_or_else(|| self.origin.store.objects(), |open| open.1.clone());
            let open = reader.repository.take().map_or_else(|| store::open(&objects), |open| Ok(open.0));
            match open.and_then(|repository| Ok((read(&repository)?, repository))) {
                Ok((value, repository)) => {
                    reader.repository = Some((repository, objects));
                    return Ok(value);
                }
                // It was fetched afresh a moment ago.
                Err(error) if reader.repair.is_some() && error.code() == git2::ErrorCode::NotFound => {
                    return Err(refusal::damaged_pack(&self.origin.address));
                }
                Err(error) if reader.repair.is_some() => return Err(store::unavailable(error)),
                Err(error) => {
                    tracing::warn!(error = error.message(), "the git cache is damaged; fetching again");
                    self.origin.store.discard(&objects);
                    let repaired = self.fetch_again();
                    // Other jobs read this snapshot too, and must not inherit a cancellation.
                    job::check()?;
                    reader.repair = Some(repaired);
                }
            }
        }
    }

    fn fetch_again(&self) -> Result<()> {
        self.origin.fetch(Aim::Revision(&self.commit)).map(drop).map_err(|failure| match failure.reason {
            Reason::RevisionNotFound => self.origin.address.unreachable("a ref moved during the fetch"),
            _ => failure,
        })
    }

    fn root(&self) -> Result<Node> {
        let known = self.reader.lock().root;
        let id = known.map_or_else(|| self.with_repository(|git| Ok(git.find_commit(self.id)?.tree_id())), Ok)?;
        self.reader.lock().root = Some(id);
        Ok(Node { name: String::new(), kind: Kind::Own(EntryKind::Directory), id })
    }

    fn directory(&self, id: Oid) -> Result<Arc<[Node]>> {
        if let Some(nodes) = self.reader.lock().directories.get(&id) {
            return Ok(nodes.clone());
        }
        let mut nodes: Vec<Node> =
            self.with_repository(|git| Ok(git.find_tree(id)?.iter().filter_map(node).collect()))?;
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes.dedup_by(|a, b| a.name == b.name);
        Ok(self.reader.lock().directories.entry(id).or_insert(nodes.into()).clone())
    }

    fn find<'a>(&self, path: &'a str) -> Result<Found<'a>> {
        let mut current = self.root()?;
        let mut rest = path;
        while !rest.is_empty() {
            match current.kind {
                Kind::Own(EntryKind::Directory) => {}
                Kind::Own(EntryKind::File | EntryKind::Link) => return Ok(Found::Nothing),
                Kind::Submodule => {
                    let mount = path.strip_suffix(rest).unwrap_or(path).trim_end_matches('/');
                    return Ok(Found::InSubmodule { mount, commit: current.id, rest });
                }
            }
            let (name, below) = rest.split_once('/').unwrap_or((rest, ""));
            let nodes = self.directory(current.id)?;
            let index = nodes.binary_search_by(|node| node.name.as_str().cmp(name));
            let Some(child) = index.ok().and_then(|index| nodes.get(index)) else { return Ok(Found::Nothing) };
            (current, rest) = (child.clone(), below);
        }
        Ok(Found::Node(current))
    }

    /// Runs `read` in a submodule, fetching it first if this is the first time. `None` if it is unlisted.
    fn inside<T>(&self, mount: &str, commit: Oid, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        let known = self.submodules.lock().get(mount).cloned();
        let submodule = known.unwrap_or_else(|| {
            let fetched = self.fetch_submodule(mount, commit);
            job::check()?;
            self.submodules.lock().entry(mount.into()).or_insert(fetched).clone()
        });
        submodule
            .and_then(|submodule| submodule.as_deref().map(read).transpose())
            .map_err(|failure| failure.context(format_args!("submodule {mount}")))
    }

    fn fetch_submodule(&self, mount: &str, commit: Oid) -> Result<Option<Arc<Self>>> {
        if self.depth >= MAX_SUBMODULE_DEPTH {
            let message = format!("submodules are nested more than {MAX_SUBMODULE_DEPTH} deep");
            return Err(Failure::new(Reason::ContentTooLarge, message));
        }
        let Found::Node(Node { kind: Kind::Own(EntryKind::File), id, .. }) = self.find(".gitmodules")? else {
            return Ok(None);
        };
        let list = self.blob(".gitmodules", id, MAX_GITMODULES_BYTES)?;
        let Some(url) = submodules::url_of(&String::from_utf8_lossy(&list), mount) else { return Ok(None) };
        if !self.may_fetch {
            return Err(Failure::new(Reason::GitUnreachable, "it has not been fetched yet"));
        }
        let remote = submodules::remote(&self.origin.remote, &self.origin.address, &url)?;
        let snapshot = self.origin.cache.fetch_with(&remote, |origin| origin.fetch(Aim::Revision(&commit.to_string())));
        let snapshot = snapshot.map_err(|failure| submodules::explain(failure, &self.origin.remote, &remote))?;
        Ok(Some(Arc::new(Self { depth: self.depth + 1, ..snapshot })))
    }

    fn blob(&self, path: &str, id: Oid, limit: u64) -> Result<Vec<u8>> {
        let size = self.with_repository(|git| Ok(git.odb()?.read_header(id)?.0 as u64))?;
        if size > limit {
            let message = format!("the file has {size} bytes, more than the limit of {limit}");
            return Err(Failure::new(Reason::ContentTooLarge, message).in_file(path, None));
        }
        job::charge(size)?;
        self.with_repository(|git| Ok(git.odb()?.read(id)?.data().to_vec()))
    }
}

impl FileTree for Snapshot {
    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        match self.find(path)? {
            Found::Nothing => Ok(None),
            Found::Node(node) => Ok(Some(node.entry())),
            Found::InSubmodule { mount, commit, rest } => {
                Ok(self.inside(mount, commit, |sub| sub.entry(rest))?.flatten())
            }
        }
    }

    fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        let (mount, commit, rest) = match self.find(directory)? {
            Found::Node(Node { kind: Kind::Own(EntryKind::Directory), id, .. }) => {
                return Ok(self.directory(id)?.iter().map(Node::entry).collect());
            }
            Found::Node(Node { kind: Kind::Submodule, id, .. }) => (directory, id, ""),
            Found::InSubmodule { mount, commit, rest } => (mount, commit, rest),
            Found::Node(_) | Found::Nothing => return Err(missing("directory", directory)),
        };
        Ok(self.inside(mount, commit, |sub| sub.list(rest))?.unwrap_or_default())
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        match self.find(path)? {
            Found::Node(Node { kind: Kind::Own(EntryKind::File | EntryKind::Link), id, .. }) => {
                self.blob(path, id, limit)
            }
            Found::InSubmodule { mount, commit, rest } => {
                self.inside(mount, commit, |sub| sub.read(rest, limit))?.ok_or_else(|| missing("file", path))
            }
            Found::Node(_) | Found::Nothing => Err(missing("file", path)),
        }
    }

    fn is_submodule(&self, path: &str) -> bool {
        match self.find(path) {
            Ok(Found::Node(node)) => node.kind == Kind::Submodule,
            Ok(Found::InSubmodule { mount, commit, rest }) => {
                self.inside(mount, commit, |sub| Ok(sub.is_submodule(rest))) == Ok(Some(true))
            }
            Ok(Found::Nothing) | Err(_) => false,
        }
    }
}

impl Node {
    fn entry(&self) -> Entry {
        let kind = match self.kind {
            Kind::Own(kind) => kind,
            Kind::Submodule => EntryKind::Directory,
        };
        Entry { name: self.name.clone(), kind, id: Some(self.id.to_string()) }
    }
}

/// Leaves out the names that git itself refuses to check out.
fn node(entry: TreeEntry) -> Option<Node> {
    let name = String::from_utf8_lossy(entry.name_bytes()).into_owned();
    let kind = match entry.filemode() {
        0o040000 => Kind::Own(EntryKind::Directory),
        0o120000 => Kind::Own(EntryKind::Link),
        0o160000 => Kind::Submodule,
        _ => Kind::Own(EntryKind::File),
    };
    let is_refused = matches!(name.as_str(), "" | "." | ".." | ".git") || name.contains('/');
    (!is_refused).then(|| Node { name, kind, id: entry.id() })
}

fn missing(what: &str, path: &str) -> Failure {
    Failure::new(Reason::PathNotFound, format!("there is no such {what}")).in_file(path, None)
}
