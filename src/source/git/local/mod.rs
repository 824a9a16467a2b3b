//! The git checkout that a command runs in. It is only read.

mod tree;

use std::path::{Path, PathBuf};

use git2::{ErrorCode, Oid, Repository};

pub(crate) use self::tree::{LocalTree, NOT_IN_CHECKOUT};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

const DEEPEN: &str = "run `git fetch --unshallow`, or have the pipeline clone the whole history";

pub(crate) struct LocalRepo {
    git: Repository,
    pub root: PathBuf,
}

/// How the commit that a branch is compared with stands to the one that was named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fork {
    /// HEAD contains the named commit.
    Named,
    /// The named commit has moved on, and this is the last that both have.
    MergeBase,
    /// They have none in common, so it is the named one.
    Unrelated,
}

impl LocalRepo {
    pub fn around(folder: &Path) -> Result<Self> {
        let outside = |why: &str| {
            let message = format!("there is no git checkout to read the base from ({why}); run this in one");
            Failure::new(Reason::PathNotFound, message)
        };
        let git = Repository::discover(folder).map_err(|error| outside(error.message()))?;
        let root = git.workdir().and_then(|root| root.canonicalize().ok()).ok_or_else(|| outside("it is bare"))?;
        Ok(Self { git, root })
    }

    /// `revision` is anything that `git rev-parse` takes.
    pub fn commit(&self, revision: &str) -> Result<Oid> {
        let find = |name: &str| Ok::<_, git2::Error>(self.git.revparse_single(name)?.peel_to_commit()?.id());
        find(revision).map_err(|error| {
            let advice = match error.code() {
                ErrorCode::Ambiguous => "more than one object begins so, so give more digits".into(),
                _ if find(&format!("origin/{revision}")).is_ok() => format!("did you mean origin/{revision}?"),
                _ if self.git.is_shallow() => format!("it is a shallow clone, so fetch that branch and {DEEPEN}"),
                _ => "check the name, or run `git fetch`".into(),
            };
            Failure::new(Reason::RevisionNotFound, format!("this checkout has no commit {revision:?}; {advice}"))
        })
    }

    /// Where HEAD left `revision`. What others have merged there since is no part of the change.
    pub fn fork_from(&self, revision: &str) -> Result<(Oid, Fork)> {
        let (named, head) = (self.commit(revision)?, self.commit("HEAD")?);
        // From the raw header, since a shallow clone hides the parents of its oldest commit.
        let header = self.git.find_commit(head).map_err(unreadable)?.raw_header_bytes().to_vec();
        if String::from_utf8_lossy(&header).lines().any(|line| line == format!("parent {named}")) {
            return Ok((named, Fork::Named));
        }
        match self.git.merge_base(named, head) {
            Ok(shared) => Ok((shared, if shared == named { Fork::Named } else { Fork::MergeBase })),
            Err(_) if self.git.is_shallow() => {
                let message = format!("this shallow clone lacks the commit at which HEAD left {revision}; {DEEPEN}");
                Err(Failure::new(Reason::RevisionNotFound, message))
            }
            Err(error) if error.code() == ErrorCode::NotFound => Ok((named, Fork::Unrelated)),
            Err(error) => Err(unreadable(error)),
        }
    }
}

fn unreadable(error: git2::Error) -> Failure {
    Failure::new(Reason::PathNotFound, format!("cannot read the git checkout: {}; try a plain clone", error.message()))
}
