//! Starts and stops the built-in deployer of each local or direct cluster. Each has its own workers and watches,
//! so one that is unreachable slows no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::api::Cluster;
use crate::controllers::agents::{self, audience};
use crate::controllers::context::Context;
use crate::controllers::deployment::{self, Setup};
use crate::controllers::secrets;
use crate::deploy::{AgentScope, Destination, Identities, Upstream};
use crate::error_handling::{Result, retry_delay};
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta, Queue, config_of, inline_kubeconfig};
use crate::names;
use crate::status::Reach;
use crate::work::supervise;

const PROBE_INTERVAL: Duration = Duration::from_secs(15);

/// Whether a cluster answers. `None` until the first try.
type Probe = Arc<Mutex<Option<Result<()>>>>;

pub struct Deployers {
    /// Woken when a probe's result changes.
    clusters: Queue,
    running: Mutex<HashMap<Key, Running>>,
    /// Each direct Cluster's kubeconfig Secret.
    secrets: Mutex<HashMap<Key, Key>>,
}

/// Dropping it stops the deployer.
struct Running {
    inputs: u64,
    probe: Probe,
    _tasks: JoinSet<()>,
}

impl Deployers {
    pub fn new(clusters: Queue) -> Self {
        Self { clusters, running: Mutex::default(), secrets: Mutex::default() }
    }

    pub fn forget(&self, cluster: &Key) {
        self.running.lock().remove(cluster);
        self.secrets.lock().remove(cluster);
    }

    pub fn that_read(&self, secret: &Key) -> Vec<Key> {
        self.secrets.lock().iter().filter(|(_, read)| *read == secret).map(|(cluster, _)| cluster.clone()).collect()
    }

    /// False while it is not yet known whether the cluster can be reached.
    pub async fn reconcile(
        &self,
        context: &Arc<Context>,
        cluster: &Cluster,
        reach: Reach,
        namespace: &str,
    ) -> Result<bool> {
        let key = Key::of(cluster);
        let is_mending = context.duties.agent.is_some() && audience::needs_mending(cluster, reach);
        if cluster.is_deleting() || (matches!(reach, Reach::Agent(_)) && !is_mending) {
            self.forget(&key);
            return Ok(true);
        }
        let target = self.target(context, cluster, reach).await.inspect_err(|failure| {
            if !failure.is_retryable() {
                self.running.lock().remove(&key);
            }
        });
        let (config, secret_version) = target?;
        let Some(home) = context.namespaces.get(&Key::new("", namespace)).filter(|it| !it.is_deleting()) else {
            self.running.lock().remove(&key);
            return Ok(false);
        };
        let spec = &cluster.spec;
        let agent = (&spec.agent_namespace, AgentScope::of(cluster), spec.redeploy_agent_generation);
        let inputs = fingerprint((home.uid(), secret_version, agent, is_mending));
        let mut running = self.running.lock();
        if running.get(&key).is_none_or(|deployer| deployer.inputs != inputs) {
            running.remove(&key);
            let deployer = self.start(context, cluster, config, reach, &home, inputs)?;
            running.insert(key.clone(), deployer);
        }
        let probe = running.get(&key).and_then(|deployer| deployer.probe.lock().clone());
        probe.transpose().map(|answered| answered.is_some())
    }

    async fn target(&self, context: &Context, cluster: &Cluster, reach: Reach) -> Result<(kube::Config, Option<u64>)> {
        if reach == Reach::Local {
            return Ok((context.config.clone(), None));
        }
        let key = kubeconfig_secret(cluster);
        self.secrets.lock().insert(Key::of(cluster), key.clone());
        let secret = secrets::required(&context.secrets, &key, "spec.kubeConfigSecret").await?;
        Ok((config_of(inline_kubeconfig(&secret)?).await?, Some(fingerprint(crate::go_json::to_vec(&secret.data)))))
    }

    fn start(
        &self,
        context: &Arc<Context>,
        cluster: &Cluster,
        config: kube::Config,
        reach: Reach,
        home: &PartialObjectMeta<Namespace>,
        inputs: u64,
    ) -> Result<Running> {
        let (key, mut tasks, is_remote) = (Key::of(cluster), JoinSet::new(), reach != Reach::Local);
        let api = Identities::new(config.clone(), is_remote)?.own().clone();
        let probe = Probe::new(Mutex::new((!is_remote).then_some(Ok(()))));
        if is_remote {
            let (probe, clusters, key) = (probe.clone(), self.clusters.clone(), key.clone());
            tasks.spawn(supervise(format!("probe of {key}"), move || {
                keep_probing(api.clone(), probe.clone(), clusters.clone(), key.clone())
            }));
        }
        let agent_namespace = Some(&cluster.spec.agent_namespace).filter(|name| !name.is_empty());
        let site = Site {
            context: context.clone(),
            account_namespace: agent_namespace.unwrap_or(&context.settings.namespace).clone(),
            scope: AgentScope::of(cluster),
            only: matches!(reach, Reach::Agent(_)).then_some(agents::BUNDLE),
            cluster: key.clone(),
            home: Key::of(home),
            home_uid: home.uid().unwrap_or_default(),
            config,
            is_remote,
        };
        tasks.spawn(supervise(format!("deployer of {key}"), move || site.clone().deploy()));
        Ok(Running { inputs, probe, _tasks: tasks })
    }
}

pub(crate) fn kubeconfig_secret(cluster: &Cluster) -> Key {
    let namespace = Some(cluster.spec.kube_config_secret_namespace.as_str()).filter(|name| !name.is_empty());
    Key::new(namespace.unwrap_or(cluster.namespace_str()), &cluster.spec.kube_config_secret)
}

/// All that one cluster's deployer is started with.
#[derive(Clone)]
struct Site {
    context: Arc<Context>,
    cluster: Key,
    /// The namespace that holds its BundleDeployments.
    home: Key,
    home_uid: String,
    account_namespace: String,
    scope: AgentScope,
    /// The one deployment that is ours on an agent's cluster.
    only: Option<&'static str>,
    config: kube::Config,
    is_remote: bool,
}

impl Site {
    async fn deploy(self) {
        let (context, shard) = (self.context.clone(), &self.context.settings.shard);
        let identities = match Identities::new(self.config.clone(), self.is_remote) {
            Ok(identities) => identities,
            Err(failure) => return tracing::error!(cluster = %self.cluster, "{failure}"),
        };
        let target = Destination {
            identities,
            // A namespace that is made anew starts out empty, which says nothing about what its predecessor deployed.
            deployer: names::key_hash(&format!("{}/{}", self.home_uid, shard.0)),
            account_namespace: self.account_namespace.clone(),
        };
        let upstream = Upstream {
            deployments: context.deployments.clone(),
            namespace: self.home.name.to_string(),
            shard: Some(shard.clone()),
            charts: context.charts.clone(),
        };
        let (reporter, scope, only) = (context.reporter.clone(), self.scope.clone(), self.only);
        let is_in_charge = Box::new(move || self.is_in_charge());
        let setup = Setup { target, upstream, reporter, context: Some(context), is_in_charge };
        deployment::run_scoped(setup, scope, only).await;
    }

    fn is_in_charge(&self) -> bool {
        let home = self.context.namespaces.get(&self.home);
        self.context.clusters.get(&self.cluster).is_some_and(|cluster| !cluster.is_deleting())
            && home.is_some_and(|it| !it.is_deleting() && it.uid().as_ref() == Some(&self.home_uid))
    }
}

async fn keep_probing(api: crate::deploy::Api, probe: Probe, clusters: Queue, cluster: Key) {
    let mut retries = 0;
    loop {
        let result: Result<()> = api.get_path("/api").await.map(drop).map_err(Into::into);
        let pause = if result.is_ok() { PROBE_INTERVAL } else { retry_delay(retries).min(PROBE_INTERVAL) };
        retries = if result.is_ok() { 0 } else { retries.saturating_add(1) };
        let before = probe.lock().replace(result.clone());
        if before.map(|before| before.map_err(|failure| failure.reason))
            != Some(result.map_err(|failure| failure.reason))
        {
            clusters.add(cluster.clone());
        }
        tokio::time::sleep(pause).await;
    }
}
