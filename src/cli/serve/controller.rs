//! `plimsoll controller`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use clap::{ArgAction, Args};

use super::hooks::Hooks;
use super::{Process, Vitals, keep_leading, listen, serve};
use crate::api::{RolloutStrategy, Values};
use crate::bundle::pushes::CommitLabels;
use crate::cli::Exit;
use crate::controllers::agents::{Image, ManagedAgent, parse_rollout};
use crate::controllers::context::{Context, Duties, Settings};
use crate::controllers::definitions::Guard;
use crate::controllers::{self, Prompts};
use crate::error_handling::Result;
use crate::k8s::{Shard, client_for};
use crate::render;
use crate::work::Budget;

const LEASE: &str = "plimsoll-controller";

/// Run every controller, the webhook and the metrics
#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  plimsoll controller --kubeconfig admin.yaml --leader-elect=false --log-format text"
)]
pub struct Controller {
    /// Where to take git servers' webhooks
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8081")]
    webhook_addr: SocketAddr,
    /// Serve only the objects whose fleet.cattle.io/shard-ref label has this value
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    shard_id: String,
    /// Trust any SSH host, so that whoever is on the route can pose as the git server
    #[arg(long)]
    insecure_skip_host_key_checks: bool,
    /// Give every cluster that has an agent this one, as REPOSITORY:TAG
    #[arg(long, value_name = "IMAGE")]
    agent_image: Option<Image>,
    /// Values of the plimsoll-agent chart for those agents
    #[arg(long, value_name = "JSON", requires = "agent_image", value_parser = |text: &str| serde_json::from_str::<Values>(text))]
    agent_values: Option<Values>,
    /// Their rolloutStrategy [default: first the Clusters labelled plimsoll.dev/canary=true, behind a gate]
    #[arg(long, value_name = "JSON", requires = "agent_image", value_parser = parse_rollout)]
    agent_rollout: Option<RolloutStrategy>,
    /// Create the Cluster fleet-local/local and deploy to it; if false, only an agent there does
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    local_cluster: bool,
    /// Put Plimsoll's fields back when the CRDs lose them; if false, stop until somebody does
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    restore_crds: bool,
    /// Which Bundles and BundleDeployments get a new commit's label
    #[arg(long, value_name = "WHICH", value_enum, default_value_t)]
    commit_labels: CommitLabels,
    #[command(flatten)]
    budget: Budget,
    #[command(flatten)]
    process: Process,
}

impl Controller {
    pub async fn run(self) -> Result<Exit> {
        let process = &self.process;
        process.logs.start();
        self.budget.adopt();
        render::check_programs()?;
        render::sweep_sandboxes();
        let config = process.connection.config().await?;
        let client = client_for(config.clone())?;
        let lease = if self.shard_id.is_empty() { LEASE.into() } else { format!("{LEASE}-{}", self.shard_id) };
        let (election, vitals) = (process.election(&client, &lease), Arc::new(Vitals::default()));
        let (guard, hooks) = (Guard::new(client, &self.settings(), self.restore_crds), Hooks::default());
        let control = async || {
            vitals.is_ready.store(false, Ordering::Relaxed);
            let (context, mut watches) = Context::start_with(config.clone(), self.settings(), self.duties())?;
            let prompts = Prompts::default();
            let _open = hooks.open(&context, prompts.clone());
            let lead = async || {
                let term = Arc::new(context.clone());
                *vitals.leading.lock() = Arc::downgrade(&term);
                controllers::run(&term, &prompts).await;
            };
            watches.synced().await;
            vitals.is_ready.store(true, Ordering::Relaxed);
            keep_leading(election.as_ref(), lead).await
        };
        let work = async {
            let listener = listen("--webhook-addr", self.webhook_addr).await?;
            tokio::select! {
                result = guard.run(|why| *vitals.stopped.lock() = why, control) => result,
                () = serve(listener, hooks.routes()) => Ok(()),
            }
        };
        let exit = process.run(&vitals, election.as_ref(), work).await;
        render::cleaned_up().await;
        exit
    }

    fn duties(&self) -> Duties {
        let (values, rollout) = (self.agent_values.clone().unwrap_or_default(), self.agent_rollout.clone());
        let agent = self.agent_image.clone().map(|image| ManagedAgent { image, values, rollout });
        Duties { agent, leaves_local_cluster: !self.local_cluster, commit_labels: self.commit_labels }
    }

    fn settings(&self) -> Settings {
        Settings {
            namespace: self.process.namespace.clone(),
            shard: Shard(self.shard_id.clone()),
            cache_dir: self.process.cache_dir(),
            retry_budget: self.process.retry_budget,
            skip_host_key_checks: self.insecure_skip_host_key_checks,
        }
    }
}
