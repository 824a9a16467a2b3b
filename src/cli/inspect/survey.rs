//! Watched copies of the objects that the commands report on.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::Reference;
use crate::api::deletion::approval_of;
use crate::api::keys::{annotation, label};
use crate::api::{
    Bundle, BundleDeployment, BundleSummary, Cluster, ConditionType, GitRepo, HelmOp, Notifier, Reason, Report,
};
use crate::cli::connection::watch;
use crate::cli::output;
use crate::controllers::config;
use crate::controllers::context::{bundle_of, cluster_of, git_repo_of, helm_op_of};
use crate::controllers::polling_interval;
use crate::deploy::model::marks::SET_HASH_LABEL;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Cache, Cached, Index, Key, Meta, Selection, Subscription};
use crate::names;
use crate::status::{Standing, deployment_standing, has_no_target, ready_of};
use crate::target::commits::wanted_id;

/// A burst of changes is shown as one.
const SETTLING_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    GitRepo,
    HelmOp,
    Bundle,
    Cluster,
    Notifier,
}

pub struct Scope {
    /// `None` for all.
    pub namespace: Option<String>,
    /// The one kind that must be readable. Others are done without if the user has no right to them.
    pub kind: Option<Kind>,
}

/// An object of any of these kinds.
#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: Kind,
    pub key: Key,
    pub report: Report,
    /// The status is about the present spec.
    pub is_current: bool,
    /// A commit, or a chart's version.
    pub version: String,
    /// `ready/desired`.
    pub progress: String,
    pub poll_every: Option<Duration>,
    /// Its targets match no cluster.
    pub is_aimless: bool,
    /// All of its version is deployed and healthy, but for drift.
    pub has_only_drifted: bool,
    /// A bundle deploys this very object.
    pub has_a_bundle: bool,
    /// The commit that a rollback keeps from the clusters.
    pub rolled_back_from: String,
    /// What a promotion waits for.
    pub promotion: String,
    /// What an approval of it as it now is says.
    approval: String,
}

impl Subject {
    fn new(kind: Kind, object: &impl Meta, report: &Report, version: &str, summary: &BundleSummary) -> Self {
        Self {
            kind,
            key: Key::of(object),
            is_current: report.observed_generation == object.generation(),
            report: report.clone(),
            version: version.into(),
            progress: if report.observed_generation > 0 {
                ready_of(summary.ready, summary.desired_ready)
            } else {
                String::new()
            },
            poll_every: None,
            has_a_bundle: object.label(SET_HASH_LABEL).is_some(),
            rolled_back_from: String::new(),
            promotion: String::new(),
            is_aimless: report.failures.iter().any(|failure| failure.reason == Reason::NoClustersMatched),
            has_only_drifted: summary.modified > 0 && summary.modified + summary.ready == summary.desired_ready,
            approval: approval_of(version, object),
        }
    }

    fn of_git_repo(repo: &GitRepo) -> Self {
        let (source, commit) = (&repo.status.source, &repo.status.commit);
        let subject = Self::new(Kind::GitRepo, repo, &source.report, commit, &source.summary);
        let has_only_drifted = subject.has_only_drifted && repo.status.git_job_status == "Current";
        let promotion = repo.status.promotion.as_ref().map(|it| it.message.clone()).unwrap_or_default();
        Self {
            poll_every: polling_interval(&repo.spec),
            has_only_drifted,
            promotion,
            rolled_back_from: repo.status.rolled_back_from.clone(),
            ..subject
        }
    }

    fn of_helm_op(helm_op: &HelmOp) -> Self {
        let (source, version) = (&helm_op.status.source, &helm_op.status.version);
        Self::new(Kind::HelmOp, helm_op, &source.report, version, &source.summary)
    }

    pub fn of_bundle(bundle: &Bundle) -> Self {
        let (status, commit) = (&bundle.status, bundle.label(label::COMMIT).unwrap_or_default());
        Self {
            is_aimless: has_no_target(bundle),
            ..Self::new(Kind::Bundle, bundle, &status.report, commit, &status.summary)
        }
    }

    fn of_cluster(cluster: &Cluster) -> Self {
        Self::new(Kind::Cluster, cluster, &cluster.status.report, "", &cluster.status.summary)
    }

    fn of_notifier(notifier: &Notifier) -> Self {
        let subject = Self::new(Kind::Notifier, notifier, &notifier.status.report, "", &BundleSummary::default());
        Self { progress: String::new(), ..subject }
    }

    pub fn is_ready(&self) -> bool {
        self.is_current && self.report.is_ready()
    }

    pub fn is_stalled(&self) -> bool {
        self.is_current && self.report.is(ConditionType::Stalled)
    }

    pub fn state(&self) -> &'static str {
        match self.report.wait_reason() {
            _ if self.is_ready() && self.report.is(ConditionType::Degraded) => "Degraded",
            _ if self.is_ready() => "Ready",
            _ if self.is_stalled() => "Stalled",
            Some(wait) if self.is_current => wait.into(),
            Some(_) | None => "Progressing",
        }
    }

    /// A commit is cut short.
    pub fn short_version(&self) -> String {
        if self.kind == Kind::HelmOp { self.version.clone() } else { format!("{:.7}", self.version) }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.kind, self.key.name)
    }
}

pub struct Survey {
    scope: Scope,
    pub git_repos: Cache<GitRepo>,
    pub helm_ops: Cache<HelmOp>,
    pub bundles: Cache<Bundle>,
    pub clusters: Cache<Cluster>,
    notifiers: Cache<Notifier>,
    pub deployments: Cache<BundleDeployment>,
    bundles_of_git_repo: Index<Bundle>,
    bundles_of_helm_op: Index<Bundle>,
    deployments_of_bundle: Index<BundleDeployment>,
    deployments_of_cluster: Index<BundleDeployment>,
    watches: Watches,
}

#[derive(Default)]
struct Watches {
    tasks: JoinSet<()>,
    subscriptions: Vec<Subscription>,
    changed: Arc<Notify>,
}

impl Watches {
    async fn cache<K: Cached>(&mut self, client: &Client, selection: Selection, is_needed: bool) -> Result<Cache<K>> {
        let cache = match watch(client, selection.clone(), &mut self.tasks).await {
            Err(failure) if failure.reason == Reason::Forbidden && !is_needed => {
                output::print_warning(&format!("you may not list {}, so some detail is missing", K::plural(&())));
                Cache::new(client.clone(), selection)
            }
            cache => cache?,
        };
        let changed = self.changed.clone();
        self.subscriptions.push(cache.on_change(move |_, _| changed.notify_one()));
        Ok(cache)
    }
}

impl Survey {
    pub async fn start(client: &Client, scope: Scope) -> Result<Self> {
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
        self.watches.changed.notified().await;
        tokio::time::sleep(SETTLING_TIME).await;
    }

    pub fn all(&self, kind: Kind) -> Vec<Subject> {
        let mut all: Vec<_> = match kind {
            Kind::GitRepo => self.git_repos.list().iter().map(|it| Subject::of_git_repo(it)).collect(),
            Kind::HelmOp => self.helm_ops.list().iter().map(|it| Subject::of_helm_op(it)).collect(),
            Kind::Bundle => self.bundles.list().iter().map(|it| Subject::of_bundle(it)).collect(),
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
        let loose = self.bundles.list().into_iter().filter(|it| !has_owner(it)).map(|it| Subject::of_bundle(&it));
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

    /// Whether some drift below `subject` is about to be undone.
    pub fn corrects_drift(&self, subject: &Subject) -> bool {
        let bundles = self.bundles_of(subject);
        let below = bundles.iter().flat_map(|bundle| self.deployments_of_bundle.get(&Key::of(&**bundle)));
        below.chain(self.deployments_of(subject)).any(|it| {
            let is_on = it.spec.correct_drift.as_ref().is_some_and(|correct| correct.enabled);
            is_on && !it.status.non_modified && !it.spec.paused && !it.spec.off_schedule
        })
    }

    pub fn git_repo(&self, key: &Key) -> Option<Arc<GitRepo>> {
        self.git_repos.get(key)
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
