//! What a verb would delete. What cannot be found out is said, and never reads as nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::deletion::{Annotation, Clearance, Leaving};
use crate::api::{Bundle, BundleDeployment, Cluster, GitRepo, Reason, Rollback};
use crate::cli::checkout::prunes::Prunes;
use crate::cli::checkout::stored;
use crate::cli::inspect::approve::held_deletions;
use crate::cli::inspect::preview::{self, in_time};
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::inspect::survey::Survey;
use crate::cli::ui::feed::Snapshot;
use crate::controllers::context::{bundle_of, cluster_of, git_repo_of};
use crate::deploy::model::intent::listed;
use crate::deploy::model::object::ObjectId;
use crate::error_handling::Result;
use crate::k8s::{Key, Meta};
use crate::target::commits::wanted_id;

/// Each is a fetch and a render, and somebody is waiting.
const MAX_PREVIEWED_REPOS: usize = 5;

/// The clusters, by object.
type Objects = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Default, Hash)]
pub struct Losses {
    pub certain: Objects,
    /// The gate may still keep or hold these.
    pub possible: Objects,
    /// Deleted so that they can run again.
    pub reruns: Objects,
    /// Why deletions are held now.
    pub reasons: BTreeSet<String>,
    /// What would be held or fail, and what could not be found out.
    pub doubts: BTreeSet<String>,
}

impl From<Prunes> for Losses {
    fn from(Prunes { prunes, may_prune, warnings }: Prunes) -> Self {
        Self { certain: prunes, possible: may_prune, doubts: warnings, ..Self::default() }
    }
}

impl Losses {
    fn knowing(survey: &Survey) -> Self {
        let is_blind = !survey.lists::<BundleDeployment>() || !survey.lists::<Bundle>();
        let doubt = "you may not list all Bundles and BundleDeployments, so their objects cannot be shown";
        Self { doubts: is_blind.then(|| doubt.into()).into_iter().collect(), ..Self::default() }
    }

    fn merge(&mut self, other: Self) {
        for (own, others) in [(&mut self.certain, other.certain), (&mut self.possible, other.possible)] {
            others.into_iter().for_each(|(object, clusters)| own.entry(object).or_default().extend(clusters));
        }
        self.doubts.extend(other.doubts);
    }
}

fn add(objects: &mut Objects, deployment: &BundleDeployment, more: impl IntoIterator<Item = impl ToString>) {
    for object in more {
        objects.entry(object.to_string()).or_default().extend(cluster_of(deployment).map(|it| it.to_string()));
    }
}

pub fn of_sync(survey: &Survey, subject: &Subject) -> Losses {
    let mut losses = Losses::knowing(survey);
    for deployment in survey.deployments_below(subject) {
        add(&mut losses.reruns, &deployment, listed(&deployment).filter(ObjectId::is_job));
        let extra = deployment.status.modified_status.iter().filter(|it| it.delete);
        let extra = extra.map(|it| ObjectId::new(&it.api_version, &it.kind, &it.namespace, &it.name));
        add(&mut losses.possible, &deployment, extra);
    }
    let repo = survey.git_repos.get(&subject.key).filter(|_| subject.kind == Kind::GitRepo);
    let doubt = "it does not poll, so this also deploys and prunes for any commit that no webhook has told of";
    losses.doubts.extend(repo.filter(|it| it.spec.disable_polling && it.spec.follow.is_none()).map(|_| doubt.into()));
    losses
}

pub fn held(survey: &Survey, subject: &Subject) -> Losses {
    let mut losses = Losses::knowing(survey);
    losses.reasons = held_deletions(survey, subject).into_iter().map(|cause| cause.message).collect();
    for deployment in survey.deployments_below(subject) {
        let failures = survey.standing(&deployment).failures;
        let has = |reason| failures.iter().any(|failure| failure.reason == reason);
        let named = deployment.status.intent.as_ref().map_or(&[][..], |intent| &intent.held);
        let clearance = Clearance::of(&deployment).unwrap_or_default();
        if has(Reason::EmptyRender) || (has(Reason::DeletionHeld) && Leaving::of(&deployment).is_some()) {
            add(&mut losses.possible, &deployment, listed(&deployment).filter(|id| !named.contains(&id.to_string())));
        }
        if has(Reason::DeletionHeld) && clearance.hold.is_none_or(|hold| hold.can_be_lifted()) {
            add(&mut losses.certain, &deployment, named);
        }
    }
    losses
}

/// The deployments that a pause keeps from their newest version, or from deleting.
pub fn held_back(survey: &Survey, subject: &Subject) -> Vec<Arc<BundleDeployment>> {
    let mut deployments = survey.deployments_below(subject);
    deployments.retain(|it| {
        let has_deletions = Leaving::of(it).is_some() || it.status.intent.as_ref().is_some_and(|it| it.needs_clearance);
        has_deletions || it.status.applied_deployment_id != wanted_id(it)
    });
    deployments
}

pub async fn of_commit(
    Snapshot { survey, config, .. }: &Snapshot,
    subject: &Subject,
    repo: &GitRepo,
    commit: &str,
) -> Losses {
    let prunes = async {
        let built = in_time(stored::build(survey.client(), repo, commit)).await?;
        preview::everywhere(survey, config, subject, repo, built).await
    };
    prunes.await.unwrap_or_else(Prunes::unknown).into()
}

pub async fn of_resume(snapshot: &Snapshot, subject: &Subject) -> Losses {
    let (survey, mut losses) = (&snapshot.survey, Losses::knowing(&snapshot.survey));
    let repo = survey.git_repos.get(&subject.key).filter(|_| subject.kind == Kind::GitRepo);
    if let Some((repo, order)) = repo.as_ref().and_then(|repo| Some((repo, Rollback::on(&**repo)?))) {
        let goes_back = repo.spec.paused && order.while_paused;
        return of_commit(snapshot, subject, repo, if goes_back { &order.to } else { repo.status.head() }).await;
    }
    let is_soaked = |repo: &&Arc<GitRepo>| repo.status.promotion.iter().any(|it| it.waiting.iter().any(|it| it.soaked));
    let doubt = "a commit that has soaked may be promoted next, and what that prunes is not shown";
    losses.doubts.extend(repo.as_ref().filter(is_soaked).map(|_| doubt.into()));

    let mut by_repo = BTreeMap::<Key, Vec<_>>::new();
    for deployment in held_back(survey, subject) {
        let bundle = bundle_of(&deployment).and_then(|key| survey.bundles.get(&key));
        match bundle.and_then(|bundle| git_repo_of(&bundle)).filter(|key| survey.git_repos.get(key).is_some()) {
            Some(key) if by_repo.len() < MAX_PREVIEWED_REPOS || by_repo.contains_key(&key) => {
                by_repo.entry(key).or_default().push(deployment);
            }
            Some(_) | None => {
                let why = format!("bundle {} has a change waiting that is not previewed", deployment.name_str());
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
    let built = in_time(stored::build(survey.client(), repo, &repo.status.commit)).await?;
    preview::on(clusters.into_values().collect(), survey, config, repo, built).await
}
