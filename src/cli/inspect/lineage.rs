//! Whether the commit that was deployed contains the one that is waited for. The controller fetches no history, so the
//! checkout in the working directory is asked, and else the git server.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use kube::Client;

use super::subject::Subject;
use super::survey::Survey;
use crate::api::{GitRepo, Reason};
use crate::blocking;
use crate::cli::checkout::stored::remote_of;
use crate::cli::output;
use crate::error_handling::{Failure, Result, retry_delay};
use crate::source::git::{GitCache, Wanted};

/// How far back the server is asked. Each commit is one request.
const MAX_COMMITS: usize = 100;
/// About a quarter of a minute.
const MAX_RETRIES: u32 = 6;
/// A commit that was just pushed usually arrives sooner, and then the server need not be asked.
const HEAD_START: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Lineage {
    /// The deployed commit that was last asked about.
    tip: String,
    contains: bool,
    search: Option<BoxFuture<'static, Result<bool>>>,
}

impl Lineage {
    /// False until it is known. `commit` may be cut short.
    pub fn contains(&mut self, survey: &Survey, subject: &Subject, commit: &str) -> bool {
        if self.tip != subject.version {
            let (tip, known) = (subject.version.clone(), in_checkout(&subject.version, commit));
            let repo = survey.git_repo(subject).filter(|_| known.is_none());
            let search = repo.filter(|_| !tip.is_empty()).map(|repo| -> BoxFuture<_> {
                Box::pin(keep_asking(survey.client().clone(), repo, tip.clone(), commit.to_owned()))
            });
            *self = Self { tip, contains: known == Some(true), search };
        }
        self.contains
    }

    /// Ends when `contains` may have another answer.
    pub async fn learns(&mut self) {
        let Some(search) = &mut self.search else { return std::future::pending().await };
        match search.await {
            Ok(contains) => self.contains = contains,
            Err(failure) => {
                output::print_warning(&format!("cannot tell whether {:.7} contains the commit: {failure}", self.tip))
            }
        }
        self.search = None;
    }
}

/// `None` unless the checkout can tell. A shallow one may lack the link between two commits that it has.
fn in_checkout(tip: &str, commit: &str) -> Option<bool> {
    let git = git2::Repository::discover(".").ok()?;
    let (tip, commit) = (git.find_commit_by_prefix(tip).ok()?.id(), git.find_commit_by_prefix(commit).ok()?.id());
    if git.graph_descendant_of(tip, commit).ok()? {
        return Some(true);
    }
    (!git.is_shallow() || git.graph_descendant_of(commit, tip).ok()?).then_some(false)
}

async fn keep_asking(client: Client, repo: Arc<GitRepo>, tip: String, commit: String) -> Result<bool> {
    tokio::time::sleep(HEAD_START).await;
    let mut retries = 0;
    loop {
        match on_server(client.clone(), &repo, tip.clone(), &commit).await {
            Err(failure) if failure.is_retryable() && retries < MAX_RETRIES => {
                tokio::time::sleep(retry_delay(retries)).await
            }
            answer => return answer,
        }
        retries += 1;
    }
}

pub async fn on_server(client: Client, repo: &GitRepo, tip: String, commit: &str) -> Result<bool> {
    let remote = remote_of(&client, repo).await?;
    // Held here, so that it is removed even if the search is abandoned.
    let folder = tempfile::tempdir().map_err(|error| Failure::new(Reason::StorageUnavailable, error))?;
    let cache = GitCache::new(folder.path());
    let (mut next, mut seen) = (VecDeque::from([tip]), HashSet::new());
    for _ in 0..MAX_COMMITS {
        let Some(id) = next.pop_front() else { break };
        let (cache, remote, wanted) = (cache.clone(), remote.clone(), Wanted::pinned(&id));
        let parents = blocking::run(move || cache.fetch(&remote, &wanted)?.parents()).await?;
        if parents.iter().any(|parent| parent.starts_with(commit)) {
            return Ok(true);
        }
        next.extend(parents.into_iter().filter(|parent| seen.insert(parent.clone())));
    }
    Ok(false)
}
