//! Plimsoll's own charts. The testbed reads what a pod would be given and starts that.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::command::project_root;
use crate::kube::{ControlPlane, items, text};
use crate::manifests::merged;

pub const SYSTEM_NAMESPACE: &str = "cattle-fleet-system";

/// The folder of one of the charts.
pub fn chart_path(name: &str) -> PathBuf {
    project_root().join("charts").join(name)
}

/// The pod that an installed chart asks for.
#[derive(Clone)]
pub(crate) struct ChartPod {
    container: Value,
    /// Of its ServiceAccount.
    pub token: String,
}

impl ChartPod {
    /// Installs a chart whose Deployment is named as it is.
    pub async fn install(plane: &ControlPlane, chart: &str, values: Value) -> Result<Self> {
        let values = merged(json!({"image": {"repository": "plimsoll"}}), values);
        let install = plane.helm(["upgrade", "--install", chart]).arg(chart_path(chart));
        let install = install.args(["--namespace", SYSTEM_NAMESPACE, "--create-namespace", "--values=-"]);
        install.stdin(values.to_string()).stdout().await?;
        let deployment = plane.object("Deployment", SYSTEM_NAMESPACE, chart).get().await?;
        Self::of(plane, SYSTEM_NAMESPACE, &deployment["spec"]["template"]["spec"]).await
    }

    /// From a pod's spec.
    pub async fn of(plane: &ControlPlane, namespace: &str, pod: &Value) -> Result<Self> {
        let token = plane.api().token_for(namespace, text(&pod["serviceAccountName"])).await?;
        Ok(Self { container: pod["containers"][0].clone(), token })
    }

    /// The subcommand, which is the first argument.
    pub fn subcommand(&self) -> &str {
        text(&self.container["args"][0])
    }

    /// The other arguments, as names and values. Paths in its volumes are moved below `root`.
    pub fn flags(&self, root: &Path) -> Result<Vec<(String, String)>> {
        let flags = items(&self.container["args"]).iter().filter_map(|arg| text(arg).split_once('='));
        flags.map(|(name, value)| Ok((name.to_owned(), self.mounted(value, root)?))).collect()
    }

    /// Its environment, with paths moved as in [`flags`](Self::flags).
    pub fn env(&self, root: &Path) -> Result<Vec<(String, String)>> {
        let variable =
            |entry: &Value| Ok((text(&entry["name"]).to_owned(), self.mounted(text(&entry["value"]), root)?));
        items(&self.container["env"]).iter().map(variable).collect()
    }

    fn mounted(&self, value: &str, root: &Path) -> Result<String> {
        let Some(mount) = items(&self.container["volumeMounts"]).iter().find(|mount| mount["mountPath"] == value)
        else {
            return Ok(value.to_owned());
        };
        let volume = root.join(text(&mount["name"]));
        std::fs::create_dir_all(&volume)?;
        Ok(volume.to_string_lossy().into_owned())
    }
}
