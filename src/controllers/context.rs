//! What the controllers of one process share: its settings, and one cache for each kind.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::core::PartialObjectMeta;
use tokio::task::JoinSet;

use super::agents::ManagedAgent;
use super::beside_fleet::rivals;
use super::bundle_writer::BundleWriter;
use super::report::Reporter;
use crate::api::keys::{label, secret_type};
use crate::api::{
    Bundle, BundleDeployment, BundleNamespaceMapping, Cluster, ClusterGroup, Content, GitRepo, GitRepoRestriction,
    HelmOp, Notifier, Policy, Schedule,
};
use crate::bundle::pushes::CommitLabels;
use crate::error_handling::Result;
use crate::k8s::{Cache, Cached, Index, Key, Lookup, Meta, Selection, Shard, client_for};
use crate::source::chart::Charts;
use crate::source::git::GitCache;
use crate::target::content_ids;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The controller's own namespace.
    pub namespace: String,
    pub shard: Shard,
    pub cache_dir: PathBuf,
    pub retry_budget: Duration,
    pub skip_host_key_checks: bool,
}

/// What the controller does beside deploying, or leaves undone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Duties {
    pub agent: Option<ManagedAgent>,
    pub leaves_local_cluster: bool,
    pub commit_labels: CommitLabels,
}

pub struct Context {
    pub settings: Settings,
    pub(crate) duties: Duties,
    pub config: kube::Config,
    pub client: kube::Client,
    pub reporter: Arc<Reporter>,

    pub git_repos: Cache<GitRepo>,
    pub helm_ops: Cache<HelmOp>,
    pub bundles: Cache<Bundle>,
    pub deployments: Cache<BundleDeployment>,
    pub contents: Cache<PartialObjectMeta<Content>>,
    pub clusters: Cache<Cluster>,
    pub groups: Cache<ClusterGroup>,
    pub mappings: Cache<BundleNamespaceMapping>,
    pub policies: Cache<Policy>,
    pub restrictions: Cache<GitRepoRestriction>,
    pub schedules: Cache<Schedule>,
    pub(crate) notifiers: Cache<Notifier>,
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
    pub secrets: Lookup<Secret>,
    pub config_maps: Lookup<ConfigMap>,
    /// For each namespace in which Fleet's controllers may run.
    pub(crate) workloads_nearby: Vec<Cache<Deployment>>,

    pub bundles_of_git_repo: Index<Bundle>,
    /// By the name of a Secret or ConfigMap that they copy to clusters. The key has no namespace.
    pub bundles_that_copy: Index<Bundle>,
    pub deployments_of_bundle: Index<BundleDeployment>,
    /// By the name of the Content or artifact, deployed or staged. The key has no namespace.
    pub deployments_of_content: Index<BundleDeployment>,

    pub writer: BundleWriter,
    pub git: GitCache,
    pub charts: Charts,
}

/// The watches that fill a context's caches. They stop when this is dropped.
pub struct Watches {
    tasks: JoinSet<()>,
    first_lists: Vec<BoxFuture<'static, ()>>,
}

impl Watches {
    /// No controller may start before this: to an empty cache, everything looks deleted.
    pub async fn synced(&mut self) {
        futures::future::join_all(self.first_lists.drain(..)).await;
    }

    fn cache<K: Cached>(&mut self, client: &kube::Client) -> Cache<K> {
        self.cache_of(client, Selection::default())
    }

    fn cache_of<K: Cached>(&mut self, client: &kube::Client, selection: Selection) -> Cache<K> {
        let cache = Cache::new(client.clone(), selection);
        let watched = cache.clone();
        self.start(move || watched.clone().run(), cache.clone());
        cache
    }

    fn lookup<K>(&mut self, client: &kube::Client, selection: Selection) -> Lookup<K>
    where
        K: Cached<Scope = kube::core::NamespaceResourceScope>,
    {
        let lookup = Lookup::new(client.clone(), selection);
        let watched = lookup.clone();
        self.start(move || watched.clone().run(), lookup.names().clone());
        lookup
    }

    fn start<K: Cached, Watch>(&mut self, watch: impl Fn() -> Watch + Send + Sync + 'static, cache: Cache<K>)
    where
        Watch: Future<Output = ()> + Send + 'static,
    {
        self.tasks.spawn(crate::work::supervise(format!("the watch of {}", K::plural(&())), watch));
        self.first_lists.push(async move { cache.synced().await }.boxed());
    }
}

impl Context {
    pub fn start(config: kube::Config, settings: Settings) -> Result<(Arc<Self>, Watches)> {
        Self::start_with(config, settings, Duties::default())
    }

    pub(crate) fn start_with(config: kube::Config, settings: Settings, duties: Duties) -> Result<(Arc<Self>, Watches)> {
        let client = client_for(config.clone())?;
        let mut watches = Watches { tasks: JoinSet::new(), first_lists: Vec::new() };
        let bundles = watches.cache::<Bundle>(&client);
        let deployments = watches.cache::<BundleDeployment>(&client);
        let fields = Some(format!("type!={}", secret_type::HELM_RELEASE));
        let secrets = watches.lookup(&client, Selection { fields, ..Selection::default() });
        let git = GitCache::new(settings.cache_dir.join("git"));
        let within = |namespace: &str| Selection { namespace: Some(namespace.into()), ..Selection::default() };
        let nearby = rivals::namespaces(&settings.namespace).into_iter().map(within);
        let context = Self {
            workloads_nearby: nearby.map(|selection| watches.cache_of(&client, selection)).collect(),
            reporter: Arc::new(Reporter::new(settings.retry_budget)),
            git_repos: watches.cache(&client),
            helm_ops: watches.cache(&client),
            contents: watches.cache(&client),
            clusters: watches.cache(&client),
            groups: watches.cache(&client),
            mappings: watches.cache(&client),
            policies: watches.cache(&client),
            restrictions: watches.cache(&client),
            schedules: watches.cache(&client),
            notifiers: watches.cache(&client),
            namespaces: watches.cache(&client),
            config_maps: watches.lookup(&client, Selection { without_labels: true, ..Selection::default() }),
            bundles_of_git_repo: bundles.index(|bundle| Vec::from_iter(git_repo_of(bundle))),
            bundles_that_copy: bundles.index(copied_by),
            deployments_of_bundle: deployments.index(|deployment| Vec::from_iter(bundle_of(deployment))),
            deployments_of_content: deployments.index(contents_of),
            writer: BundleWriter::new(bundles.clone(), secrets.clone()),
            charts: Charts::new(&settings.cache_dir, git.clone()),
            git,
            secrets,
            bundles,
            deployments,
            settings,
            duties,
            config,
            client,
        };
        Ok((Arc::new(context), watches))
    }

    /// The object, if it exists and is in this controller's shard.
    pub fn ours<K: Cached>(&self, cache: &Cache<K>, key: &Key) -> Option<Arc<K>> {
        cache.get(key).filter(|object| self.settings.shard.owns(&**object))
    }
}

pub fn git_repo_of(bundle: &Bundle) -> Option<Key> {
    Some(Key::new(bundle.namespace_str(), bundle.label(label::REPO_NAME)?))
}

pub fn helm_op_of(bundle: &Bundle) -> Option<Key> {
    Some(Key::new(bundle.namespace_str(), bundle.label(label::HELM_OP_NAME)?))
}

pub fn bundle_of(deployment: &BundleDeployment) -> Option<Key> {
    Some(Key::new(deployment.label(label::BUNDLE_NAMESPACE)?, deployment.label(label::BUNDLE_NAME)?))
}

pub fn cluster_of(deployment: &BundleDeployment) -> Option<Key> {
    Some(Key::new(deployment.label(label::CLUSTER_NAMESPACE)?, deployment.label(label::CLUSTER)?))
}

/// The label counts too: it is all that is known of a deployment whose spec cannot be decoded.
pub fn contents_of(deployment: &BundleDeployment) -> Vec<Key> {
    content_ids(&deployment.spec).chain(deployment.label(label::CONTENT_NAME)).map(|id| Key::new("", id)).collect()
}

fn copied_by(bundle: &Bundle) -> Vec<Key> {
    let spec = &bundle.spec;
    let options = std::iter::once(&spec.options).chain(spec.targets.iter().map(|target| &target.options));
    let names = options.flat_map(|options| &options.downstream_resources).map(|resource| &resource.name);
    let names = names.chain(spec.helm_op_options.as_ref().map(|it| &it.secret_name)).chain([&spec.contents_id]);
    let names = names.map(String::as_str).chain(spec.options.key_secret());
    names.filter(|name| !name.is_empty()).map(|name| Key::new("", name)).collect()
}

/// How long a parent waits for more news from its children. A pass costs more with each child, so it waits longer.
pub fn coalescing_delay(children: usize) -> Duration {
    Duration::from_micros(500).saturating_mul(children.try_into().unwrap_or(u32::MAX)).min(Duration::from_secs(2))
}
