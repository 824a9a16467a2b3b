//! The commit that a verb lets through, and what that prunes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Losses;
use crate::api::deletion::{Annotation, Clearance, Leaving};
use crate::api::keys::annotation;
use crate::api::{BundleDeployment, Cluster, GitRepo, HelmOp, Rollback};
use crate::cli::checkout::prunes::Prunes;
use crate::cli::checkout::stored;
use crate::cli::inspect::preview::{self, in_time};
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::inspect::survey::Survey;
use crate::cli::ui::feed::Snapshot;
use crate::cli::ui::model::awaits_approval;
use crate::controllers::context::{bundle_of, git_repo_of};
use crate::error_handling::{Result, short};
use crate::k8s::{Key, Meta};
use crate::target::commits::wanted_id;

/// Each is a fetch and a render, and somebody is waiting.
const MAX_PREVIEWED_REPOS: usize = 5;
/// Short, since a git server that hangs must not keep anybody from a sync.
const HEAD_DEADLINE: Duration = Duration::from_secs(10);

/// What a GitRepo would deploy but for a pause or a rollback. An order wakes a fetch, so the git server is asked.
#[derive(Clone, Hash)]
pub enum Head {
    Known(String),
    /// With the last that the controller knew of.
    Unreachable(String),
}

impl Head {
    /// `None` for the other kinds.
    pub async fn of(survey: &Survey, subject: &Subject) -> Option<Self> {
        let repo = survey.git_repo(subject)?;
        if repo.spec.follow.is_some() {
            let mut waiting = repo.status.promotion.iter().flat_map(|it| &it.waiting);
            let next = waiting.find(|it| it.soaked && !awaits_approval(&repo, it));
            return Some(Self::Known(next.map_or(repo.status.head(), |it| &it.commit).into()));
        }
        Some(match tokio::time::timeout(HEAD_DEADLINE, stored::head(survey.client(), &repo)).await {
            Ok(Ok(commit)) => Self::Known(commit),
            Ok(Err(_)) | Err(_) => Self::Unreachable(repo.status.head().into()),
        })
    }

    fn commit(&self) -> &str {
        let (Self::Known(commit) | Self::Unreachable(commit)) = self;
        commit
    }
}

/// What is to be said of a source's looking for something newer.
fn news(survey: &Survey, subject: &Subject, head: Option<&Head>) -> Losses {
    let repo = survey.git_repo(subject);
    let helm_op = survey.helm_ops.get(&subject.key).filter(|_| subject.kind == Kind::HelmOp);
    let is_pinned =
        |it: &Arc<HelmOp>| it.spec.bundle.options.helm.as_ref().is_some_and(|helm| helm.version == it.status.version);
    let doubt = match head {
        Some(Head::Unreachable(_)) => Some(
            "the branch cannot be read from here; if it has a newer commit, that is deployed and prunes too".into(),
        ),
        Some(Head::Known(commit)) => repo
            .filter(|it| it.status.head() != commit)
            .map(|_| format!("it also moves on to the commit {}", short(commit))),
        None => helm_op
            .filter(|it| !is_pinned(it))
            .map(|_| "a newer chart that fits helm.version is deployed too, and may prune".into()),
    };
    Losses { doubts: doubt.into_iter().collect(), ..Losses::default() }
}

pub async fn after_sync(snapshot: &Snapshot, subject: &Subject, head: Option<&Head>) -> Losses {
    let (survey, repo) = (&snapshot.survey, snapshot.survey.git_repo(subject));
    if subject.is_paused {
        return Losses::default();
    }
    let mut losses = news(survey, subject, head);
    if let Some((repo, head)) = repo.zip(head).filter(|(repo, head)| repo.status.head() != head.commit()) {
        losses.merge(of_commit(snapshot, subject, &repo, head.commit()).await);
    }
    losses
}

pub async fn after_resume(snapshot: &Snapshot, subject: &Subject, head: Option<&Head>) -> Losses {
    let survey = &snapshot.survey;
    let mut losses = Losses::unseen(survey, subject);
    losses.merge(news(survey, subject, head));
    if let Some((repo, head)) = survey.git_repo(subject).zip(head) {
        let order =
            Rollback::on(&*repo).filter(|it| repo.spec.paused && it.while_paused && it.stands_at(head.commit()));
        let commit = order.as_ref().map_or(head.commit(), |order| &order.to);
        if !commit.is_empty() {
            losses.merge(of_commit(snapshot, subject, &repo, commit).await);
        }
        return losses;
    }
    let mut by_repo = BTreeMap::<Key, Vec<_>>::new();
    for deployment in held_back(survey, subject) {
        let bundle = bundle_of(&deployment).and_then(|key| survey.bundles.get(&key));
        match bundle.and_then(|bundle| git_repo_of(&bundle)).filter(|key| survey.git_repos.get(key).is_some()) {
            Some(key) if by_repo.len() < MAX_PREVIEWED_REPOS || by_repo.contains_key(&key) => {
                by_repo.entry(key).or_default().push(deployment);
            }
            Some(_) | None => {
                let why = format!("bundle {} may have a change waiting, which is not previewed", deployment.name_str());
                losses.merge(Prunes::unknown(why).into());
            }
        }
    }
    for (key, deployments) in by_repo {
        let Some(repo) = survey.git_repos.get(&key) else { continue };
        losses.merge(catching_up(snapshot, subject, &repo, &deployments).await.unwrap_or_else(Prunes::unknown).into());
    }
    losses
}

/// The deployments that a pause may keep from their newest version, or from deleting. A paused Bundle does not so much
/// as tell its deployments that they are to leave, so all of those count.
pub fn held_back(survey: &Survey, subject: &Subject) -> Vec<Arc<BundleDeployment>> {
    let mut deployments = survey.deployments_below(subject);
    deployments.retain(|it| {
        let has_deletions = Leaving::of(it).is_some() || it.status.intent.as_ref().is_some_and(|it| it.needs_clearance);
        subject.kind != Kind::Cluster || has_deletions || it.status.applied_deployment_id != wanted_id(it)
    });
    deployments
}

/// An approval that was given during a pause still confirms after it.
fn as_approved(repo: &GitRepo, commit: &str, deployments: &[Arc<BundleDeployment>]) -> GitRepo {
    let is_approved = |it: &Arc<BundleDeployment>| Clearance::of(it).is_some_and(|it| it.approved.is_some());
    let mut repo = repo.clone();
    if commit == repo.status.commit
        && (repo.annotation(annotation::APPROVAL).is_some() || deployments.iter().any(is_approved))
    {
        repo.spec.confirm_deletion.clear();
    }
    repo
}

pub async fn of_commit(
    Snapshot { survey, config, .. }: &Snapshot,
    subject: &Subject,
    repo: &GitRepo,
    commit: &str,
) -> Losses {
    let prunes = async {
        let repo = as_approved(repo, commit, &survey.deployments_below(subject));
        let built = in_time(stored::build(survey.client(), &repo, commit)).await?;
        preview::everywhere(survey, config, subject, &repo, built).await
    };
    prunes.await.unwrap_or_else(Prunes::unknown).into()
}

/// What the GitRepo's present commit prunes on the clusters of these deployments, once `subject` is not paused.
async fn catching_up(
    Snapshot { survey, config, .. }: &Snapshot,
    subject: &Subject,
    repo: &GitRepo,
    deployments: &[Arc<BundleDeployment>],
) -> Result<Prunes> {
    let mut clusters = BTreeMap::new();
    for deployment in deployments {
        let Some(cluster) = survey.cluster_of(deployment) else {
            return Ok(Prunes::unknown("not all of its Clusters can be listed"));
        };
        clusters.entry(Key::of(&*cluster)).or_insert_with(|| {
            let mut cluster = Cluster::clone(&cluster);
            cluster.spec.paused &= subject.kind != Kind::Cluster;
            Arc::new(cluster)
        });
    }
    let repo = as_approved(repo, &repo.status.commit, deployments);
    let built = in_time(stored::build(survey.client(), &repo, &repo.status.commit)).await?;
    preview::on(clusters.into_values().collect(), survey, config, &repo, built).await
}
