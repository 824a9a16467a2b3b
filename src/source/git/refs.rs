//! A server's branches and tags, and which commit a GitRepo means.

use std::collections::{BTreeMap, BTreeSet};

use git2::Oid;

use super::Wanted;
use super::protocol::Problem;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";
const COMMIT_ID_LENGTH: usize = 40;
const SUGGESTIONS: usize = 3;

#[derive(Debug, Default)]
pub struct Refs {
    targets: BTreeMap<String, Target>,
    capabilities: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub commit: Oid,
    /// What to ask for: the commit, or the annotated tag that points to it.
    pub object: Oid,
    pub advertised: bool,
}

impl Wanted {
    fn revision(&self) -> Option<&str> {
        self.revision.as_deref().map(str::trim).filter(|revision| !revision.is_empty())
    }

    fn branch(&self) -> Option<&str> {
        self.branch.as_deref().map(str::trim).filter(|branch| !branch.is_empty())
    }

    pub(super) fn pinned_commit(&self) -> Option<Oid> {
        self.revision().and_then(full_id)
    }
}

fn full_id(text: &str) -> Option<Oid> {
    Oid::from_str(text).ok().filter(|_| text.len() == COMMIT_ID_LENGTH)
}

impl Refs {
    /// `ID name`, where the first line also carries the capabilities and `name^{}` gives a tag's commit.
    pub fn add_line(&mut self, line: &str) -> Result<(), Problem> {
        let (line, capabilities) = line.trim_end().split_once('\0').unwrap_or((line.trim_end(), ""));
        self.capabilities.extend(capabilities.split_whitespace().map(String::from));
        if self.offers("object-format=sha256") {
            return Err(Problem::Unsupported("repositories with SHA-256 object IDs"));
        }
        let (id, name) = line.split_once(' ').ok_or(Problem::NotGit)?;
        if matches!(id, "shallow" | "version") {
            return Ok(());
        }
        let id = full_id(id).ok_or(Problem::NotGit)?;
        match name.strip_suffix("^{}") {
            Some(tag) => self.targets.get_mut(tag).into_iter().for_each(|target| target.commit = id),
            None => drop(self.targets.insert(name.into(), Target { commit: id, object: id, advertised: true })),
        }
        Ok(())
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|offered| offered == capability)
    }

    pub fn serves_any_commit(&self) -> bool {
        self.offers("allow-reachable-sha1-in-want")
    }

    /// What all branches and tags point to.
    pub fn tips(&self) -> Vec<Oid> {
        let kept = self.targets.iter().filter(|(name, _)| name.starts_with(BRANCHES) || name.starts_with(TAGS));
        kept.map(|(_, target)| target.object).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn resolve(&self, wanted: &Wanted) -> Result<Target> {
        if let Some(id) = wanted.pinned_commit() {
            let listed = self.targets.values().find(|target| target.object == id || target.commit == id);
            return Ok(listed.copied().unwrap_or(Target { commit: id, object: id, advertised: false }));
        }
        let (found, problem) = match (wanted.revision(), wanted.branch()) {
            (Some(name), _) => (self.find(&[TAGS, BRANCHES, ""], name), Missing::Revision(name)),
            (None, Some(name)) => (self.find(&[BRANCHES, ""], name), Missing::Branch(name)),
            (None, None) => (self.find(&[BRANCHES], "master").or(self.find(&[""], "HEAD")), Missing::Default),
        };
        found.ok_or_else(|| Failure::new(Reason::RevisionNotFound, self.explain(problem)))
    }

    fn find(&self, prefixes: &[&str], name: &str) -> Option<Target> {
        prefixes.iter().find_map(|prefix| self.targets.get(&format!("{prefix}{name}"))).copied()
    }

    fn explain(&self, missing: Missing) -> String {
        match missing {
            _ if self.targets.is_empty() => "the repository is empty; push a commit".into(),
            Missing::Default => format!("there is no default branch{}; set the branch", self.nearest(BRANCHES, "main")),
            Missing::Branch(name) if self.find(&[TAGS], name).is_some() => {
                format!("{name:?} is a tag, not a branch; give it as the revision")
            }
            Missing::Branch(name) => {
                format!("there is no branch {name:?}{}; push it or correct the branch", self.nearest(BRANCHES, name))
            }
            Missing::Revision(name) if name.len() >= 7 && name.chars().all(|c| c.is_ascii_hexdigit()) => {
                format!("there is no tag or branch {name:?}; a commit ID needs all {COMMIT_ID_LENGTH} digits")
            }
            Missing::Revision(name) => {
                let nearest = self.nearest(TAGS, name);
                format!("there is no tag or branch {name:?}{nearest}; push it or correct the revision")
            }
        }
    }

    fn nearest(&self, prefix: &str, wanted: &str) -> String {
        let mut names: Vec<&str> = self.targets.keys().filter_map(|name| name.strip_prefix(prefix)).collect();
        let wanted: String = wanted.chars().take(100).collect();
        names.sort_by_cached_key(|name| strsim::levenshtein(name, &wanted));
        names.truncate(SUGGESTIONS);
        if names.is_empty() { String::new() } else { format!(" (nearest: {})", names.join(", ")) }
    }
}

enum Missing<'a> {
    Revision(&'a str),
    Branch(&'a str),
    Default,
}
