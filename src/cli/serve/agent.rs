//! `plimsoll agent`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clap::{ArgAction, Args};
use futures::future::OptionFuture;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::{Process, Vitals, keep_leading};
use crate::cli::{Exit, parse_duration};
use crate::controllers::deployment::{self, Setup};
use crate::controllers::report::Reporter;
use crate::deploy::{AgentScope, Destination, Identities, Upstream};
use crate::error_handling::{Result, backoff};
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
    /// Scale Fleet's agent in this namespace to 0, once the management cluster has been reached
    #[arg(long, value_name = "BOOL", default_value_t = false, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    replace_fleet_agent: bool,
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
        render::sweep_sandboxes();
        let config = process.connection.config().await?;
        let agent = agent::Agent {
            local: client_for(config.clone())?,
            namespace: process.namespace.clone(),
            heartbeat_interval: self.heartbeat_interval,
        };
        let (vitals, may_lead) = (Arc::new(Vitals::default()), Notify::new());
        let election = process.election(&agent.local, LEASE);
        let term = async || {
            if let Err(failure) = async { caught(self.serve(&agent, &config, &vitals)).await? }.await {
                agent::log(&failure);
            }
        };
        let lead = async {
            may_lead.notified().await;
            keep_leading(election.as_ref(), term).await
        };
        let work = async { tokio::join!(become_ready(&agent, &vitals, &may_lead), lead).1 };
        let exit = process.run(&vitals, election.as_ref(), work).await;
        render::cleaned_up().await;
        exit
    }

    async fn serve(&self, agent: &agent::Agent, config: &kube::Config, vitals: &Vitals) -> Result<()> {
        // A failure ends the term, so that a replica with other settings gets to try.
        let upstream = agent.try_connect().await?;
        tracing::info!(cluster = %upstream.cluster, "registered");
        if self.replace_fleet_agent {
            agent.check_rights(&upstream).await?;
            agent.stop_fleets_agent().await?;
        } else if agent.is_fleets_agent_running().await == Ok(true) {
            tracing::warn!("Fleet's agent is running beside this one; scale it to 0, or set replaceFleetAgent");
        }
        let (scopes, mut scope) = watch::channel(None);
        let on_answer = |said| {
            vitals.is_ready.store(true, Ordering::Relaxed);
            scopes.send_if_modified(|known| known.replace(said) != *known);
        };
        let deploy = async {
            loop {
                let known = scope.borrow_and_update().clone();
                tokio::select! {
                    Some(ended) = OptionFuture::from(known.map(|it| self.deploy(config, &upstream, it))) => return ended,
                    _ = scope.changed() => {}
                }
            }
        };
        tokio::select! {
            () = agent.check_in(&upstream, on_answer) => Ok(()),
            ended = deploy => ended,
        }
    }

    async fn deploy(&self, config: &kube::Config, upstream: &agent::Upstream, scope: AgentScope) -> Result<()> {
        let (namespace, cache_dir) = (upstream.namespace.clone(), self.process.cache_dir());
        let selection = Selection { namespace: Some(namespace.clone()), ..Selection::default() };
        let deployments = Cache::new(upstream.client.clone(), selection);
        let mut tasks = JoinSet::new();
        let watched = deployments.clone();
        tasks.spawn(supervise("the watch of bundledeployments", move || watched.clone().run()));
        deployments.synced().await;
        let charts = Charts::new(&cache_dir, GitCache::new(cache_dir.join("git")));
        let setup = Setup {
            target: Destination {
                identities: Identities::new(config.clone(), false)?,
                deployer: upstream.identity.clone(),
                account_namespace: self.process.namespace.clone(),
            },
            upstream: Upstream { deployments, namespace, shard: None, charts },
            reporter: Arc::new(Reporter::new(self.process.retry_budget).without_events()),
            context: None,
            is_in_charge: Box::new(|| true),
        };
        deployment::run_scoped(setup, scope, None).await;
        Ok(())
    }
}

/// A replica is ready once it has reached the management cluster, so a rolling update keeps the old one until then. Nor
/// does it ask for the Lease sooner, unless it has to register.
async fn become_ready(agent: &agent::Agent, vitals: &Vitals, may_lead: &Notify) {
    let began = Instant::now();
    while let Err(failure) = agent.check_credentials().await {
        let mut why = "registering with the management cluster".to_owned();
        if agent.is_invited().await {
            may_lead.notify_one();
        } else {
            agent::log(&failure);
            why = format!("{}: {failure}", failure.reason);
        }
        *vitals.awaited.lock() = Some(why);
        tokio::time::sleep(backoff(began.elapsed())).await;
    }
    vitals.is_ready.store(true, Ordering::Relaxed);
    may_lead.notify_one();
}
