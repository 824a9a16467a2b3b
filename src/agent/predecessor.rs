//! Stops Fleet's agent. Two agents on one cluster would undo each other's work.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Agent;
use crate::error_handling::Result;
use crate::k8s::{call, found};

const NAME: &str = "fleet-agent";
/// A pod that outlasts this is on a node that is lost.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Agent {
    /// Scales Fleet's agent to 0, so that scaling it up is the way back. In some versions it is a StatefulSet.
    pub(crate) async fn stop_fleets_agent(&self) -> Result<()> {
        self.scale_down::<Deployment>().await?;
        self.scale_down::<StatefulSet>().await?;
        let began = Instant::now();
        while self.is_fleets_agent_running().await? && began.elapsed() < STOP_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub(crate) async fn is_fleets_agent_running(&self) -> Result<bool> {
        let pods = Api::<Pod>::namespaced(self.local.clone(), &self.namespace);
        let running = ListParams::default().labels(&format!("app={NAME}")).fields("status.phase=Running");
        Ok(!call("list the pods of Fleet's agent", pods.list_metadata(&running)).await?.items.is_empty())
    }

    async fn scale_down<K>(&self) -> Result<()>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned,
    {
        let api = Api::<K>::namespaced(self.local.clone(), &self.namespace);
        let action = format!("stop {} {}/{NAME}", K::kind(&()), self.namespace);
        let scale = found(call(&action, api.get_scale(NAME)).await)?;
        if scale.and_then(|scale| scale.spec?.replicas).is_some_and(|replicas| replicas > 0) {
            let (params, none) = (PatchParams::default(), Patch::Merge(json!({"spec": {"replicas": 0}})));
            call(&action, api.patch_scale(NAME, &params, &none)).await?;
            tracing::info!("scaled Fleet's agent to 0");
        }
        Ok(())
    }
}
