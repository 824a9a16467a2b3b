//! Watched copies of the objects that the commands report on.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Reference;
use super::subject::{Kind, Subject};
use super::watches::Watches;
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleDeployment, Cluster, ClusterGroup, GitRepo, HelmOp, Notifier, Reason};
use crate::cli::output;
use crate::controllers::commits::Commits;
use crate::controllers::config;
use crate::controllers::context::{bundle_of, cluster_of, git_repo_of, helm_op_of};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Cache, Cached, Index, Key, Meta, Selection};
use crate::names;
use crate::status::{Standing, deployment_standing};
use crate::target::commits::wanted_id;

/// A burst of changes is shown as one.
const SETTLING_TIME: Duration = Duration::from_millis(100);

pub struct Scope {
    /// `None` for all.
    pub namespace: Option<String>,
    /// The one kind that must be readable. Others are done without if the user has no right to them.
    pub kind: Option<Kind>,
}

pub struct Survey {
    scope: Scope,
    pub git_repos: Cache<GitRepo>,
    pub helm_ops: Cache<HelmOp>,
    pub bundles: Cache<Bundle>,
    pub clusters: Cache<Cluster>,
    /// Empty but for `start_whole`.
    pub groups: Cache<ClusterGroup>,
    notifiers: Cache<Notifier>,
    pub deployments: Cache<BundleDeployment>,
    pub commits: Commits,
    bundles_of_git_repo: Index<Bundle>,
    bundles_of_helm_op: Index<Bundle>,
    deployments_of_bundle: Index<BundleDeployment>,
    deployments_of_cluster: Index<BundleDeployment>,
    watches: Watches,
}

impl Survey {
    pub async fn start(client: &Client, scope: Scope) -> Result<Self> {
        let survey = Self::watch(client, scope).await?;
        for plural in survey.unlisted() {
            output::print_warning(&format!("you may not list {plural}, so some detail is missing"));
        }
        Ok(survey)
    }

    /// With Notifiers and ClusterGroups too. It stays as it last was once the watches are dropped.
    pub async fn start_whole(client: &Client, scope: Scope) -> Result<(Self, JoinSet<()>)> {
        let here = Selection { namespace: scope.namespace.clone(), ..Selection::default() };
        let mut survey = Self::watch(client, scope).await?;
        survey.groups = survey.watches.cache(client, here.clone(), false).await?;
        match survey.watches.cache(client, here, false).await {
            // Fleet has no such kind.
            Err(failure) if failure.reason == Reason::SpecInvalid => {}
            notifiers => survey.notifiers = notifiers?,
        }
        let tasks = std::mem::take(&mut survey.watches.tasks);
        Ok((survey, tasks))
    }

    async fn watch(client: &Client, scope: Scope) -> Result<Self> {
        let here = || Selection { namespace: scope.namespace.clone(), ..Selection::default() };
        let is_needed = |kind| scope.kind.unwrap_or(Kind::GitRepo) == kind;
        let mut watches = Watches::default();
        let git_repos = watches.cache(client, here(), is_needed(Kind::GitRepo)).await?;
        let helm_ops = watches.cache(client, here(), is_needed(Kind::HelmOp)).await?;
        let bundles = watches.cache(client, here(), is_needed(Kind::Bundle)).await?;
        let notifiers = match is_needed(Kind::Notifier) {
            true => watches.cache(client, here(), true).await?,
            false => Cache::new(client.clone(), here()),
        };
        // A Bundle can be mapped to the clusters of another namespace.
        let clusters: Cache<Cluster> = match watches.cache(client, Selection::default(), true).await {
            Err(_) => watches.cache(client, here(), is_needed(Kind::Cluster)).await?,
            Ok(clusters) => clusters,
        };
        // Only there does an agent's silence decide who deploys.
        if clusters.list().iter().any(|it| it.label(label::DEPLOY).is_some() && it.status.agent.last_seen.is_some()) {
            config::adopt_ground_if_readable(client).await;
        }
        let owner = if is_needed(Kind::Cluster) { label::CLUSTER_NAMESPACE } else { label::BUNDLE_NAMESPACE };
        let labels = scope.namespace.as_ref().map(|namespace| format!("{owner}={namespace}"));
        let deployments = watches.cache(client, Selection { labels, ..Selection::default() }, false).await?;
        Ok(Self {
            bundles_of_git_repo: bundles.index(|bundle| Vec::from_iter(git_repo_of(bundle))),
            bundles_of_helm_op: bundles.index(|bundle| Vec::from_iter(helm_op_of(bundle))),
            deployments_of_bundle: deployments.index(|deployment| Vec::from_iter(bundle_of(deployment))),
            deployments_of_cluster: deployments.index(|deployment| Vec::from_iter(cluster_of(deployment))),
            groups: Cache::new(client.clone(), here()),
            commits: Commits { git_repos: git_repos.clone(), bundles: bundles.clone() },
            scope,
            git_repos,
            helm_ops,
            bundles,
            clusters,
            notifiers,
            deployments,
            watches,
        })
    }

    pub async fn changed(&self) {
        self.changed_at_once().await;
        tokio::time::sleep(SETTLING_TIME).await;
    }

    pub async fn changed_at_once(&self) {
        self.watches.changed.notified().await;
    }

    /// `None` for all.
    pub fn namespace(&self) -> Option<&str> {
        self.scope.namespace.as_deref()
    }

    /// The kinds that the user may not list, as plurals.
    pub fn unlisted(&self) -> impl Iterator<Item = &str> {
        self.watches.refused.iter().map(|trial| trial.plural.as_str())
    }

    pub fn lists<K: Cached>(&self) -> bool {
        self.unlisted().all(|plural| plural != K::plural(&()))
    }

    pub async fn have_rights_changed(&self) -> Result<bool> {
        self.watches.have_rights_changed(self.client()).await
    }

    pub fn subject_of(&self, bundle: &Bundle) -> Subject {
        Subject::of_bundle(bundle, &self.commits.of_bundle(bundle))
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<Subject> {
        match kind {
            Kind::GitRepo => self.git_repos.get(key).map(|it| Subject::of_git_repo(&it)),
            Kind::HelmOp => self.helm_ops.get(key).map(|it| Subject::of_helm_op(&it)),
            Kind::Bundle => self.bundles.get(key).map(|it| self.subject_of(&it)),
            Kind::Cluster => self.clusters.get(key).map(|it| Subject::of_cluster(&it)),
            Kind::Notifier => self.notifiers.get(key).map(|it| Subject::of_notifier(&it)),
        }
    }

    pub fn all(&self, kind: Kind) -> Vec<Subject> {
        let mut all: Vec<_> = match kind {
            Kind::GitRepo => self.git_repos.list().iter().map(|it| Subject::of_git_repo(it)).collect(),
            Kind::HelmOp => self.helm_ops.list().iter().map(|it| Subject::of_helm_op(it)).collect(),
            Kind::Bundle => self.bundles.list().iter().map(|it| self.subject_of(it)).collect(),
            Kind::Cluster => self.clusters.list().iter().map(|it| Subject::of_cluster(it)).collect(),
            Kind::Notifier => self.notifiers.list().iter().map(|it| Subject::of_notifier(it)).collect(),
        };
        all.retain(|subject| self.scope.namespace.as_deref().is_none_or(|own| own == &*subject.key.namespace));
        all
    }

    /// GitRepos, HelmOps, and the Bundles that belong to neither.
    pub fn roots(&self) -> Vec<Subject> {
        // `owner_of` would copy its source's whole report for each Bundle.
        let has_owner = |bundle: &Bundle| {
            git_repo_of(bundle).is_some_and(|key| self.git_repos.get(&key).is_some())
                || helm_op_of(bundle).is_some_and(|key| self.helm_ops.get(&key).is_some())
        };
        let loose = self.bundles.list().into_iter().filter(|it| !has_owner(it)).map(|it| self.subject_of(&it));
        [Kind::GitRepo, Kind::HelmOp].into_iter().flat_map(|kind| self.all(kind)).chain(loose).collect()
    }

    pub fn find(&self, Reference { kind, name }: &Reference) -> Result<Subject> {
        let (found, others): (Vec<_>, Vec<_>) = self.all(*kind).into_iter().partition(|it| *it.key.name == **name);
        let problem = match (found.as_slice(), &self.scope.namespace) {
            ([only], _) => return Ok(only.clone()),
            ([first, second, ..], _) => {
                format!("{first} is in both {} and {}; pick one with -n", first.key.namespace, second.key.namespace)
            }
            ([], namespace) => {
                let place = namespace.as_ref().map_or("any namespace".into(), |name| format!("namespace {name}"));
                let nearest = names::nearest(name, others.iter().map(|other| &*other.key.name));
                let advice = nearest.map_or("check the name, or try -A".into(), |it| format!("did you mean {it}?"));
                format!("there is no {kind}/{name} in {place}; {advice}")
            }
        };
        Err(Failure::new(Reason::SpecInvalid, problem))
    }

    pub async fn approve_deletions(&self, subject: &Subject) -> Result<()> {
        self.patch(subject, &json!({"metadata": {"annotations": {annotation::APPROVAL: subject.approval}}})).await
    }

    pub async fn patch(&self, Subject { kind, key, .. }: &Subject, patch: &Value) -> Result<()> {
        match kind {
            Kind::GitRepo => drop(self.git_repos.merge_patch(key, patch).await?),
            Kind::HelmOp => drop(self.helm_ops.merge_patch(key, patch).await?),
            Kind::Bundle => drop(self.bundles.merge_patch(key, patch).await?),
            Kind::Cluster => drop(self.clusters.merge_patch(key, patch).await?),
            Kind::Notifier => drop(self.notifiers.merge_patch(key, patch).await?),
        }
        Ok(())
    }

    /// The object behind a subject. One whose spec cannot be read is not to be acted on.
    pub fn object<K: Cached>(cache: &Cache<K>, subject: &Subject) -> Result<Arc<K>> {
        cache.check_decoded(&subject.key)?;
        cache
            .get(&subject.key)
            .ok_or_else(|| Failure::new(Reason::SpecInvalid, format!("{subject} has just been deleted")))
    }

    /// The GitRepo or HelmOp that made a Bundle.
    pub fn owner_of(&self, bundle: &Bundle) -> Option<Subject> {
        let repo = git_repo_of(bundle).and_then(|key| self.git_repos.get(&key)).map(|it| Subject::of_git_repo(&it));
        repo.or_else(|| helm_op_of(bundle).and_then(|key| self.helm_ops.get(&key)).map(|it| Subject::of_helm_op(&it)))
    }

    pub fn bundles_of(&self, subject: &Subject) -> Vec<Arc<Bundle>> {
        match subject.kind {
            Kind::GitRepo => self.bundles_of_git_repo.get(&subject.key),
            Kind::HelmOp => self.bundles_of_helm_op.get(&subject.key),
            Kind::Bundle => Vec::from_iter(self.bundles.get(&subject.key)),
            Kind::Cluster | Kind::Notifier => Vec::new(),
        }
    }

    /// Of a Bundle or a Cluster.
    pub fn deployments_of(&self, subject: &Subject) -> Vec<Arc<BundleDeployment>> {
        match subject.kind {
            Kind::Bundle => self.deployments_of_bundle.get(&subject.key),
            Kind::Cluster => self.deployments_of_cluster.get(&subject.key),
            Kind::GitRepo | Kind::HelmOp | Kind::Notifier => Vec::new(),
        }
    }

    pub fn deployment(&self, cluster: &Key, name: &str) -> Option<Arc<BundleDeployment>> {
        self.deployments_of_cluster.get(cluster).into_iter().find(|it| it.name_str() == name)
    }

    pub fn deployments_of_bundle(&self, bundle: &Bundle) -> Vec<Arc<BundleDeployment>> {
        self.deployments_of_bundle.get(&Key::of(bundle))
    }

    /// Of any kind.
    pub fn deployments_below(&self, subject: &Subject) -> Vec<Arc<BundleDeployment>> {
        match subject.kind {
            Kind::Bundle | Kind::Cluster | Kind::Notifier => self.deployments_of(subject),
            Kind::GitRepo | Kind::HelmOp => {
                self.bundles_of(subject).iter().flat_map(|bundle| self.deployments_of_bundle(bundle)).collect()
            }
        }
    }

    /// Whether some drift below `subject` is about to be undone.
    pub fn corrects_drift(&self, subject: &Subject) -> bool {
        self.deployments_below(subject).iter().any(|it| {
            let is_on = it.spec.correct_drift.as_ref().is_some_and(|correct| correct.enabled);
            is_on && !it.status.non_modified && !it.spec.paused && !it.spec.off_schedule
        })
    }

    /// `None` for another kind, which may have a GitRepo's name.
    pub fn git_repo(&self, subject: &Subject) -> Option<Arc<GitRepo>> {
        self.git_repos.get(&subject.key).filter(|_| subject.kind == Kind::GitRepo)
    }

    pub fn client(&self) -> &Client {
        self.git_repos.client()
    }

    pub fn cluster_of(&self, deployment: &BundleDeployment) -> Option<Arc<Cluster>> {
        self.clusters.get(&cluster_of(deployment)?)
    }

    /// With the bundle and the cluster filled into each failure.
    pub fn standing(&self, deployment: &BundleDeployment) -> Standing {
        let cluster = self.cluster_of(deployment);
        let mut standing = deployment_standing(deployment, wanted_id(deployment), cluster.as_deref());
        for failure in standing.failures.iter_mut().filter(|failure| failure.place.cluster.is_none()) {
            failure.place.bundle = Some(deployment.name_str().into());
            failure.place.cluster = cluster_of(deployment).map(|cluster| cluster.to_string());
        }
        standing
    }
}
