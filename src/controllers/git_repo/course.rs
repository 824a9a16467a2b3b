//! Which commit a GitRepo is to deploy: the head of its branch, a promoted one, or the one that it is rolled back to.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::accept::Accepted;
use super::promotion::{self, Leader, Terms};
use super::{Controller, Fetched};
use crate::api::deletion::Annotation;
use crate::api::{Follow, GitRepo, Promotion, Reason, Rollback, Time, approved_commits};
use crate::blocking;
use crate::error_handling::{Failure, Result, capped, presentable};
use crate::k8s::{Key, Meta, found};
use crate::signature::{self, Signatures, Trust};
use crate::source::git::{Address, Snapshot, Wanted};
use crate::webhook::repository_of;

const MAX_SUBJECT_BYTES: usize = 200;
/// How many GitRepos may follow each other in a row.
pub const MAX_CHAIN: usize = 32;
/// After a start, a stored Ready may be hours old. No soak ends on it until the deployers have had time to look.
const STARTING_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Course {
    /// What gives the head. `None` while nothing has been promoted.
    pub wanted: Option<Wanted>,
    pub promotion: Option<Promotion>,
    /// How soon the promotion may change by itself.
    pub changes_in: Option<Duration>,
    /// Why nothing can be promoted. A pause or a rollback still has to work then.
    pub failure: Option<Failure>,
    rollback: Option<Rollback>,
}

impl Course {
    pub fn commit_at<'a>(&'a self, head: &'a str) -> &'a str {
        self.rollback.as_ref().filter(|rollback| rollback.stands_at(head)).map_or(head, |rollback| &rollback.to)
    }
}

/// The commit to deploy.
#[derive(Clone, Default)]
pub struct Pick {
    pub commit: String,
    pub subject: String,
    /// `None` for a merge.
    pub parent: Option<String>,
    /// Another commit, during a rollback.
    pub head: String,
    /// Under `spec.verify`: what may vouch for it, and the ID of the tag or commit that this was read from.
    pub signatures: Option<(Arc<Signatures>, String)>,
}

impl Pick {
    /// `None` unless commits have to be signed. A key may expire or be withdrawn, so this is asked at every sync.
    pub(super) async fn trust(&self, accepted: &Accepted) -> Option<Result<Trust>> {
        let (trusted, commit) = (accepted.trusted.clone()?, self.commit.clone());
        let signatures = self.signatures.clone().unwrap_or_default().0;
        let trust = blocking::run(move || trusted.vouch_for(&commit, &signatures, jiff::Timestamp::now())).await;
        Some(
            trust.map_err(|failure| if self.commit == self.head { failure } else { signature::of_a_rollback(failure) }),
        )
    }
}

pub fn leader_of(repo: &GitRepo) -> Option<Key> {
    let Follow { git_repo, namespace, .. } = repo.spec.follow.as_ref()?;
    Some(Key::new(if namespace.is_empty() { repo.namespace_str() } else { namespace }, git_repo))
}

impl Controller {
    pub(super) fn course(&self, repo: &GitRepo, accepted: &Accepted) -> Result<Course> {
        let rollback = rollback_of(repo)?;
        let Some((follow, key)) = repo.spec.follow.as_ref().zip(leader_of(repo)) else {
            return Ok(Course { wanted: Some(accepted.wanted.clone()), rollback, ..Course::default() });
        };
        let known =
            self.update(&Key::of(repo), |state| state.promotion.clone().filter(|_| state.uid == repo.metadata.uid));
        // One that has followed its branch until now stays where it is.
        let present = || Promotion { commit: repo.status.head().into(), ..Promotion::default() };
        let before = known.or(repo.status.promotion.clone()).unwrap_or_else(present);
        let (now, starting) = (jiff::Timestamp::now(), STARTING_TIME.checked_sub(self.started.elapsed()));
        let advanced = terms(repo, follow).and_then(|terms| {
            let leader = self.leader(repo, &key)?;
            let report = &leader.status.source.report;
            let is_ready = starting.is_none() && report.is_ready() && report.observed_generation == leader.generation();
            let leader = Leader { name: key.to_string(), chronicle: &leader.status.chronicle, is_ready };
            Ok(promotion::advance(&before, &leader, &terms, Time::from(now)))
        });
        let failure = advanced.as_ref().err().cloned();
        let promotion =
            advanced.unwrap_or(Promotion { commit: before.commit, from: key.to_string(), ..Promotion::default() });
        Ok(Course {
            wanted: (!promotion.commit.is_empty()).then(|| Wanted::pinned(&promotion.commit)),
            changes_in: promotion::changes_in(&promotion, now).into_iter().chain(starting).min(),
            promotion: Some(promotion),
            failure,
            rollback,
        })
    }

    fn leader(&self, repo: &GitRepo, key: &Key) -> Result<Arc<GitRepo>> {
        let repos = &self.context.git_repos;
        let is_same = |leader: &GitRepo| repository_of(&leader.spec.repo) == repository_of(&repo.spec.repo);
        let leader = match repos.get(key).filter(|leader| !leader.is_deleting()) {
            Some(leader) if is_same(&leader) => leader,
            Some(_) if *key.namespace == *repo.namespace_str() => {
                let message = format!(
                    "GitRepo {key} cannot be followed, as it has another repository; correct spec.follow or spec.repo"
                );
                return Err(Failure::new(Reason::SpecInvalid, message));
            }
            // What another namespace has is not for this one to learn.
            Some(_) | None => {
                let message = format!(
                    "there is no GitRepo {key} of this repository to follow; create it, or correct spec.follow"
                );
                return Err(Failure::new(Reason::DependencyNotFound, message));
            }
        };
        let chain = std::iter::successors(Some(key.clone()), |key| leader_of(&*repos.get(key)?));
        if chain.take(MAX_CHAIN).any(|link| link == Key::of(repo)) {
            let message =
                format!("following GitRepo {key} leads back to this one; remove spec.follow from one of them");
            return Err(Failure::new(Reason::DependencyCycle, message));
        }
        Ok(leader)
    }

    /// Also gives the commit's files if they were read, and what failed. While the server is away, a pause, a rollback
    /// or a deleted Bundle is still served from the cache.
    pub(super) async fn pick(
        &self,
        accepted: &Accepted,
        course: &Course,
        wanted: Wanted,
        last: Option<&Fetched>,
    ) -> (Option<Pick>, Option<Snapshot>, Option<Failure>) {
        let last = last.map(|last| &last.pick);
        let polled = self.fetch(accepted, wanted.clone()).await;
        let failure = polled.as_ref().err().cloned();
        let head = polled.as_ref().ok().map(|snapshot| &snapshot.commit).or(last.map(|last| &last.head));
        let Some(head) = head.or(course.rollback.as_ref().map(|rollback| &rollback.from)).cloned() else {
            return (None, None, failure);
        };
        let commit = course.commit_at(&head).to_owned();
        let snapshot = polled.ok().filter(|snapshot| snapshot.commit == commit);
        // A tag can be made anew, or deleted, while its commit stays.
        let is_signed_alike = |last: &Pick| {
            last.signatures.as_ref().zip(snapshot.as_ref()).is_none_or(|((_, from), now)| *from == now.found_by())
        };
        if let Some(last) = last.filter(|last| last.commit == commit && is_signed_alike(last)) {
            return (Some(Pick { head, ..last.clone() }), snapshot, failure);
        }
        let read = async {
            let snapshot = match snapshot {
                Some(snapshot) => snapshot,
                None => {
                    self.fetch(accepted, Wanted::pinned(&commit)).await.map_err(|it| it.context("cannot roll back"))?
                }
            };
            let server = Address::parse(&accepted.remote.url)?.server();
            let is_verified = accepted.trusted.is_some();
            blocking::slow(&server, move || {
                let signatures = is_verified.then(|| snapshot.signatures(&wanted)).transpose()?;
                let signatures = signatures.map(|signatures| (Arc::new(signatures), snapshot.found_by()));
                Ok((snapshot.subject()?, snapshot.parents()?, signatures, snapshot))
            })
            .await
        };
        match read.await {
            Ok((subject, mut parents, signatures, snapshot)) => {
                let parent = parents.pop().filter(|_| parents.is_empty());
                let subject = capped(presentable(&subject), MAX_SUBJECT_BYTES);
                (Some(Pick { commit, subject, parent, head, signatures }), Some(snapshot), failure)
            }
            Err(unread) => (last.cloned(), None, failure.or(Some(unread))),
        }
    }

    /// Or the order would come back to life if the branch did.
    pub(super) async fn drop_spent_rollback(&self, key: &Key, course: &Course, head: &str) -> Result<()> {
        let is_spent = |order: &Rollback| !order.stands_at(head) && course.rollback.as_ref() == Some(order);
        let repos = &self.context.git_repos;
        let Some(repo) = repos.get(key).filter(|repo| Rollback::on(&**repo).is_some_and(|order| is_spent(&order)))
        else {
            return Ok(());
        };
        let metadata = json!({"resourceVersion": repo.metadata.resource_version, "annotations": {Rollback::KEY: null}});
        let patched = found(repos.merge_patch(key, &json!({"metadata": metadata})).await);
        patched.map(drop).map_err(|error| Failure::from(error).housekeeping())
    }
}

/// One that cannot be read must not let the head through.
fn rollback_of(repo: &GitRepo) -> Result<Option<Rollback>> {
    let is_commit = |id: &str| id.len() == 40 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let order = Rollback::on(repo).filter(|order| is_commit(&order.to) && is_commit(&order.from));
    if order.is_none() && repo.annotation(Rollback::KEY).is_some() {
        let message = format!(
            "the annotation {} cannot be read; run `plimsoll rollback` again, or `plimsoll resume`",
            Rollback::KEY
        );
        return Err(Failure::new(Reason::SpecInvalid, message));
    }
    Ok(order)
}

fn terms<'a>(repo: &'a GitRepo, follow: &Follow) -> Result<Terms<'a>> {
    let invalid = |problem: &str| Failure::new(Reason::SpecInvalid, problem);
    if follow.git_repo.is_empty() {
        return Err(invalid("spec.follow names no GitRepo; set its gitRepo"));
    }
    if !repo.spec.revision.trim().is_empty() {
        return Err(invalid("spec.follow and spec.revision both say what to deploy; remove one of them"));
    }
    let soak = follow.soak.as_ref().map_or(Some(Duration::ZERO), |written| written.parse());
    Ok(Terms {
        is_paused: repo.spec.paused,
        soak: soak.ok_or_else(|| invalid("spec.follow.soak is no duration; write it as 30m or 24h"))?,
        approved: follow.approval.then(|| approved_commits(repo)),
        approve: format!("plimsoll approve gitrepo/{} -n {}", repo.name_str(), repo.namespace_str()),
    })
}
