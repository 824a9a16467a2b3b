//! `plimsoll agent`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::Args;
use tokio::task::JoinSet;

use super::{Process, Vitals, keep_leading};
use crate::cli::{Exit, parse_duration};
use crate::controllers::deployment::{self, Setup};
use crate::controllers::report::Reporter;
use crate::deploy::{Destination, Identities, Upstream};
use crate::error_handling::Result;
use crate::k8s::{Cache, Selection, client_for};
use crate::source::chart::Charts;
use crate::source::git::GitCache;
use crate::work::{Budget, caught, supervise};
use crate::{agent, render};

const LEASE: &str = "plimsoll-agent";

/// Register this cluster with a controller, and deploy what is meant for it
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  plimsoll agent --kubeconfig downstream.yaml --leader-elect=false")]
pub struct Agent {
    /// How often to show the controller that this agent is alive; after three misses the cluster is not green
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    heartbeat_interval: Duration,
    #[command(flatten)]
    budget: Budget,
    #[command(flatten)]
    process: Process,
}

impl Agent {
    pub async fn run(self) -> Result<Exit> {
        let process = &self.process;
        process.logs.start();
        self.budget.adopt();
        render::check_programs()?;
        let config = process.connection.config().await?;
        let agent = agent::Agent {
            local: client_for(config.clone())?,
            namespace: process.namespace.clone(),
            heartbeat_interval: self.heartbeat_interval,
        };
        // It need not be registered to be ready.
        let vitals = Arc::new(Vitals::default());
        vitals.is_ready.store(true, Ordering::Relaxed);
        let election = process.election(&agent.local, LEASE);
        let lead = async || {
            let upstream = agent.connect().await;
            tracing::info!(cluster = %upstream.cluster, "registered");
            tokio::select! {
                () = agent.send_heartbeats(&upstream) => {}
                Err(failure) = async { caught(self.deploy(&config, &upstream)).await? } => tracing::error!("{failure}"),
            }
        };
        let exit = process.run(&vitals, election.as_ref(), keep_leading(election.as_ref(), lead)).await;
        render::cleaned_up().await;
        exit
    }

    async fn deploy(&self, config: &kube::Config, upstream: &agent::Upstream) -> Result<()> {
        let (namespace, cache_dir) = (upstream.namespace.clone(), self.process.cache_dir());
        let selection = Selection { namespace: Some(namespace.clone()), ..Selection::default() };
        let deployments = Cache::new(upstream.client.clone(), selection);
        let mut tasks = JoinSet::new();
        let watched = deployments.clone();
        tasks.spawn(supervise("the watch of bundledeployments", move || watched.clone().run()));
        deployments.synced().await;
        let charts = Charts::new(&cache_dir, GitCache::new(cache_dir.join("git")));
        deployment::run(Setup {
            target: Destination {
                identities: Identities::new(config.clone(), false)?,
                deployer: upstream.identity.clone(),
                account_namespace: self.process.namespace.clone(),
            },
            upstream: Upstream { deployments, namespace, shard: None, charts },
            reporter: Arc::new(Reporter::new(self.process.retry_budget).without_events()),
            context: None,
            is_in_charge: Box::new(|| true),
        })
        .await;
        Ok(())
    }
}
