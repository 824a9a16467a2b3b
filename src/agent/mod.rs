//! The agent of one downstream cluster: it gets credentials for the management cluster, and shows that it is alive.

mod credentials;
mod register;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

pub use self::credentials::Upstream;
use self::register::BOOTSTRAP_SECRET;
use crate::api::{AgentStatus, Cluster, Reason, Time};
use crate::error_handling::{Failure, Result};
use crate::k8s::{FIELD_MANAGER, call, found};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub struct Agent {
    /// The cluster that the agent runs in and deploys to.
    pub local: Client,
    pub namespace: String,
    pub heartbeat_interval: Duration,
}

impl Agent {
    /// Goes on until it has credentials. Every cause of failure can be mended from outside.
    pub async fn connect(&self) -> Upstream {
        let pace = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(LONGEST_RETRY).with_jitter();
        loop {
            let attempts = (|| self.try_connect()).retry(pace.without_max_times()).notify(|failure, _| log(failure));
            if let Ok(upstream) = attempts.await {
                return upstream;
            }
        }
    }

    /// Returns only when the credentials no longer work and there is a token to get new ones with.
    pub async fn send_heartbeats(&self, upstream: &Upstream) {
        loop {
            let Err(failure) = self.beat(upstream).await else {
                tokio::time::sleep(self.heartbeat_interval).await;
                continue;
            };
            log(&failure);
            tokio::time::sleep(self.heartbeat_interval.min(LONGEST_RETRY)).await;
            if failure.reason == Reason::Forbidden
                && self.secret(BOOTSTRAP_SECRET).await.is_ok_and(|found| found.is_some())
            {
                return;
            }
        }
    }

    async fn try_connect(&self) -> Result<Upstream> {
        let kept = self.secret(credentials::SECRET).await?;
        let Some(bootstrap) = self.secret(BOOTSTRAP_SECRET).await? else {
            let missing = || {
                let message = format!("there is no Secret {}/{BOOTSTRAP_SECRET}", self.namespace);
                Failure::new(
                    Reason::SecretNotFound,
                    format!("{message}; create it from a ClusterRegistrationToken's values"),
                )
            };
            return Upstream::from_secret(&kept.ok_or_else(missing)?).await;
        };
        let secret = match kept {
            Some(kept) if still_works(&kept).await => kept,
            _ => self.keep(register::register(&self.local, &bootstrap).await?).await?,
        };
        // The token could register any cluster, so it does not stay.
        let (secrets, params) = (self.secrets(), DeleteParams::default());
        found(call(format!("delete Secret {BOOTSTRAP_SECRET}"), secrets.delete(BOOTSTRAP_SECRET, &params)).await)?;
        Upstream::from_secret(&secret).await
    }

    async fn keep(&self, secret: Secret) -> Result<Secret> {
        let (secrets, params, patch) =
            (self.secrets(), PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(secret));
        Ok(call("store the agent's credentials", secrets.patch(credentials::SECRET, &params, &patch)).await?)
    }

    async fn beat(&self, upstream: &Upstream) -> Result<()> {
        let agent = AgentStatus {
            last_seen: Some(Time::now()),
            namespace: self.namespace.clone(),
            heartbeat_seconds: self.heartbeat_interval.as_secs_f64().ceil() as u32,
        };
        let clusters = Api::<Cluster>::namespaced(upstream.client.clone(), &upstream.cluster.namespace);
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"status": {"agent": agent}})));
        let action = format!("send a heartbeat to Cluster {}", upstream.cluster);
        call(action, clusters.patch_status(&upstream.cluster.name, &params, &patch)).await?;
        Ok(())
    }

    async fn secret(&self, name: &str) -> Result<Option<Secret>> {
        Ok(found(call(format!("read Secret {}/{name}", self.namespace), self.secrets().get(name)).await)?)
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.local.clone(), &self.namespace)
    }
}

/// An unreachable server counts as failure too: a new token may lead to a new address.
async fn still_works(kept: &Secret) -> bool {
    let checked = async { Upstream::from_secret(kept).await?.check_access().await };
    checked.await.inspect_err(log).is_ok()
}

fn log(failure: &Failure) {
    tracing::warn!(reason = %failure.reason, "{failure}");
}
