//! The agent of one downstream cluster: it gets credentials for the management cluster, and shows that it is alive.

mod credentials;
mod predecessor;
mod register;

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::Notify;

pub use self::credentials::Upstream;
use crate::api::keys::label;
use crate::api::{AgentStatus, Cluster, Reason, Time};
use crate::controllers::deployment::STUCK_REMOVALS;
use crate::controllers::registration::protocol::BOOTSTRAP_SECRET;
use crate::deploy::AgentScope;
use crate::error_handling::{Failure, Result, backoff, retry_delay};
use crate::k8s::{FIELD_MANAGER, Key, Meta, call, found};
use crate::status::{MISSED_HEARTBEATS, removals};

pub struct Agent {
    /// The cluster that the agent runs in and deploys to.
    pub local: Client,
    pub namespace: String,
    pub heartbeat_interval: Duration,
}

impl Agent {
    /// Goes on until it has credentials. Every cause of failure can be mended from outside.
    pub async fn connect(&self) -> Upstream {
        let began = Instant::now();
        loop {
            match self.try_connect().await {
                Ok(upstream) => return upstream,
                Err(failure) => log(&failure),
            }
            tokio::time::sleep(backoff(began.elapsed())).await;
        }
    }

    /// Whether the management cluster lets an agent work with the credentials that are kept.
    pub(crate) async fn check_credentials(&self) -> Result<()> {
        let kept = self.secret(credentials::SECRET).await?.ok_or_else(|| self.missing_token())?;
        self.check_rights(&Upstream::from_secret(&kept).await?).await
    }

    /// Nothing is deployed before a heartbeat has been answered, so that is tried too.
    pub(crate) async fn check_rights(&self, upstream: &Upstream) -> Result<()> {
        upstream.check_access().await?;
        self.write_heartbeat(upstream, &PatchParams::default().dry_run()).await.map(drop)
    }

    /// Whether there is a token to register with.
    pub(crate) async fn is_invited(&self) -> bool {
        self.secret(BOOTSTRAP_SECRET).await.is_ok_and(|found| found.is_some())
    }

    fn missing_token(&self) -> Failure {
        let message = format!("there is no Secret {}/{BOOTSTRAP_SECRET}", self.namespace);
        Failure::new(Reason::SecretNotFound, format!("{message}; create it from a ClusterRegistrationToken's values"))
    }

    /// Returns only when the credentials no longer work and there is a token to get new ones with.
    pub async fn send_heartbeats(&self, upstream: &Upstream) {
        self.check_in(upstream, |_| {}).await;
    }

    /// As `send_heartbeats`, and gives `on_answer` the scope: an agent sees its Cluster only in a heartbeat's answer.
    pub(crate) async fn check_in(&self, upstream: &Upstream, on_answer: impl Fn(AgentScope)) {
        let news = Notify::new();
        tokio::select! {
            () = self.keep_beating(upstream, &news, on_answer) => {}
            () = STUCK_REMOVALS.on_change(|| news.notify_one()) => {}
        }
    }

    async fn keep_beating(&self, upstream: &Upstream, news: &Notify, on_answer: impl Fn(AgentScope)) {
        let (mut retries, mut answered) = (0, Instant::now());
        loop {
            let Err(failure) = self.beat(upstream, &on_answer).await else {
                (retries, answered) = (0, Instant::now());
                let _ = tokio::time::timeout(self.heartbeat_interval, news.notified()).await;
                continue;
            };
            log(&failure);
            tokio::time::sleep(self.heartbeat_interval.min(retry_delay(retries))).await;
            retries = retries.saturating_add(1);
            // A new token may lead to a new address.
            let is_silent = answered.elapsed() >= self.heartbeat_interval.saturating_mul(MISSED_HEARTBEATS);
            if (failure.reason == Reason::Forbidden || is_silent) && self.is_invited().await {
                return;
            }
        }
    }

    pub(crate) async fn try_connect(&self) -> Result<Upstream> {
        let kept = self.secret(credentials::SECRET).await?;
        let Some(bootstrap) = self.secret(BOOTSTRAP_SECRET).await? else {
            return Upstream::from_secret(&kept.ok_or_else(|| self.missing_token())?).await;
        };
        let secret = match kept {
            Some(kept) if still_works(&kept, &bootstrap).await => kept,
            _ => self.store_credentials(register::register(&self.local, &bootstrap).await?).await?,
        };
        // The token could register any cluster, so it does not stay.
        let (secrets, params) = (self.secrets(), DeleteParams::default());
        found(call(format!("delete Secret {BOOTSTRAP_SECRET}"), secrets.delete(BOOTSTRAP_SECRET, &params)).await)?;
        Upstream::from_secret(&secret).await
    }

    async fn store_credentials(&self, secret: Secret) -> Result<Secret> {
        let (secrets, params, patch) =
            (self.secrets(), PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(secret));
        Ok(call("store the agent's credentials", secrets.patch(credentials::SECRET, &params, &patch)).await?)
    }

    async fn write_heartbeat(&self, upstream: &Upstream, params: &PatchParams) -> Result<Cluster> {
        let now = Some(Time::now());
        let agent = AgentStatus {
            last_seen: now,
            last_seen_able_to_decrypt: now,
            namespace: self.namespace.clone(),
            heartbeat_seconds: self.heartbeat_interval.as_secs_f64().ceil() as u32,
            version: env!("CARGO_PKG_VERSION").into(),
        };
        patch_status(upstream, params, json!({"status": {"agent": agent}})).await
    }

    /// Sends one heartbeat, and reports the uninstalls that fail after their BundleDeployments have gone.
    async fn beat(&self, upstream: &Upstream, on_answer: impl Fn(AgentScope)) -> Result<()> {
        let params = PatchParams::default();
        let cluster = self.write_heartbeat(upstream, &params).await?;
        on_answer(AgentScope::of(&cluster));

        let stored = &cluster.status.report.conditions;
        let conditions = removals::conditions(stored, STUCK_REMOVALS.shown(|_| true));
        if removals::failures(&conditions) != removals::failures(stored) {
            let metadata = json!({"resourceVersion": cluster.metadata.resource_version});
            let patch = json!({"metadata": metadata, "status": {"conditions": conditions}});
            patch_status(upstream, &params, patch).await?;
        }
        Ok(())
    }

    async fn secret(&self, name: &str) -> Result<Option<Secret>> {
        Ok(found(call(format!("read Secret {}/{name}", self.namespace), self.secrets().get(name)).await)?)
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.local.clone(), &self.namespace)
    }
}

async fn patch_status(upstream: &Upstream, params: &PatchParams, patch: Value) -> Result<Cluster> {
    let clusters = Api::<Cluster>::namespaced(upstream.client.clone(), &upstream.cluster.namespace);
    let action = format!("send a heartbeat to Cluster {}", upstream.cluster);
    Ok(call(action, clusters.patch_status(&upstream.cluster.name, params, &Patch::Merge(patch))).await?)
}

/// An unreachable server counts as failure too: a new token may lead to a new address.
async fn still_works(kept: &Secret, bootstrap: &Secret) -> bool {
    // An import names its Cluster on the bootstrap Secret. The kept credentials may be for another.
    let meant = bootstrap.annotation(label::CLUSTER_NAMESPACE).zip(bootstrap.annotation(label::CLUSTER));
    let checked = async {
        let upstream = Upstream::from_secret(kept).await?;
        upstream.check_access().await?;
        Ok(meant.is_none_or(|(namespace, name)| upstream.cluster == Key::new(namespace, name)))
    };
    checked.await.inspect_err(log).unwrap_or(false)
}

pub(crate) fn log(failure: &Failure) {
    tracing::warn!(reason = %failure.reason, "{failure}");
}
