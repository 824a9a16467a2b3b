//! An agent for tests to work with.

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use testbed::{Api, ControlPlane, Controller, Launch, Object, Server, World, unique};

pub fn decoded(secret: &Value, key: &str) -> Result<String> {
    Ok(String::from_utf8(STANDARD.decode(secret["data"][key].as_str().context("no such key")?)?)?)
}

pub fn from_yaml(text: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(text)?)
}

pub fn electing(launch: Launch) -> Launch {
    launch.flag("--leader-elect", true).flag("--lease-duration", "4s")
}

/// An agent that was installed as a user installs one, and that reaches the management cluster through `link`.
pub struct Edge {
    pub plane: ControlPlane,
    pub namespace: String,
    pub process: Controller,
    pub link: Server,
    pub cluster: Object,
    pub values: Value,
}

impl Edge {
    pub async fn join(world: &World, plane: ControlPlane, labels: Value) -> Result<Self> {
        // Seldom enough that a busy machine does not make it look silent.
        Self::beating_every(10, world, plane, labels).await
    }

    pub async fn beating_every(seconds: u32, world: &World, plane: ControlPlane, labels: Value) -> Result<Self> {
        let (namespace, link) = (unique("agent"), world.plane.proxy().await?);
        let token = world.create("ClusterRegistrationToken", &namespace, json!({"spec": {"ttl": "1h"}})).await?;
        token.has("/status/secretName", namespace.as_str()).await?;
        let mut values = from_yaml(&decoded(&world.in_workspace("Secret", &namespace).get().await?, "values")?)?;
        assert_eq!(values["apiServerURL"], world.api().url());
        values["apiServerURL"] = link.url().into();

        plane.api().create_namespace(&namespace).await?;
        let config =
            json!({"config": json!({"clientID": namespace, "labels": labels}).to_string(), "clusterName": namespace});
        let metadata = json!({"name": "fleet-agent", "namespace": namespace});
        plane.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": config})).await?;
        let launch = electing(Launch::agent())
            .flag("--namespace", &namespace)
            .flag("--heartbeat-interval", format!("{seconds}s"));
        let process = launch.spawn(&plane).await?;
        process.becomes_unready("there is no Secret").await?;
        let mut edge = Self { plane, namespace, process, link, cluster: token, values };
        edge.invite().await?;
        edge.cluster = world.in_workspace("Cluster", &edge.namespace);
        edge.process.becomes_ready().await?;
        edge.cluster.has("/status/agent/heartbeatSeconds", seconds).await?;
        Ok(edge)
    }

    /// Ends when the agent has used the token and thrown it away.
    pub async fn invite(&self) -> Result<()> {
        self.leave_token().await?.disappears().await.with_context(|| self.process.log())
    }

    pub async fn leave_token(&self) -> Result<Object> {
        let metadata = json!({"name": "fleet-agent-bootstrap", "namespace": self.namespace});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": self.values});
        self.plane.apply(secret).await
    }

    pub async fn credentials(&self) -> Result<Value> {
        self.plane.object("Secret", &self.namespace, "fleet-agent").get().await
    }

    /// The management cluster with the agent's rights.
    pub async fn upstream(&self, world: &World) -> Result<Api> {
        let kubeconfig = from_yaml(&decoded(&self.credentials().await?, "kubeconfig")?)?;
        Ok(world.api().with_token(kubeconfig["users"][0]["user"]["token"].as_str().context("no token")?))
    }
}
