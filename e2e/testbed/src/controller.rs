//! Running `plimsoll controller` and `plimsoll agent`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::chart::ChartPod;
use crate::command::plimsoll;
use crate::host::{free_address, in_background, scratch_dir};
use crate::kube::{ControlPlane, kubeconfig, text};
use crate::process::{Daemon, read_log};
use crate::server::Server;
use crate::tls::http;
use crate::wait::eventually;

/// How to start a controller or an agent.
///
/// Its chart is installed, and it runs with that chart's ServiceAccount, arguments and environment. On top of those
/// come free ports on loopback, no leader election and a retry budget of three seconds.
#[derive(Clone)]
pub struct Launch {
    chart: &'static str,
    values: Value,
    api_url: Option<String>,
    flags: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
}

/// A controller.
impl Default for Launch {
    fn default() -> Self {
        let launch =
            Self { chart: "plimsoll", values: json!({}), api_url: None, flags: BTreeMap::new(), env: BTreeMap::new() };
        launch.flag("--leader-elect", false).flag("--retry-budget", "3s")
    }
}

impl Launch {
    pub fn agent() -> Self {
        Self { chart: "plimsoll-agent", ..Self::default() }
    }

    /// Values for its chart, such as an agent's registration token.
    pub fn values(self, values: Value) -> Self {
        Self { values, ..self }
    }

    /// Sets a flag, such as `--retry-budget`, in place of any earlier value.
    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    /// Reaches its own API server through a proxy from [`ControlPlane::proxy`].
    pub fn through(self, proxy: &Server) -> Self {
        self.reaching(&proxy.url())
    }

    /// Reaches its own API server at another address, such as a [`Relay`](crate::Relay)'s.
    pub fn reaching(self, url: &str) -> Self {
        Self { api_url: Some(url.to_owned()), ..self }
    }

    /// Starts the process and waits for `/readyz`.
    pub async fn start(self, plane: &ControlPlane) -> Result<Controller> {
        let controller = self.spawn(plane).await?;
        controller.becomes_ready().await?;
        Ok(controller)
    }

    /// Starts the process without waiting for it.
    pub async fn spawn(self, plane: &ControlPlane) -> Result<Controller> {
        let pod = plane.install(self.chart, self.values.clone()).await?;
        self.spawn_as(plane, &pod)
    }

    /// Starts the process of a pod that something else has installed.
    pub async fn spawn_for(self, plane: &ControlPlane, pod: &Value) -> Result<Controller> {
        self.spawn_as(plane, &ChartPod::of(plane, text(&pod["metadata"]["namespace"]), &pod["spec"]).await?)
    }

    fn spawn_as(self, plane: &ControlPlane, pod: &ChartPod) -> Result<Controller> {
        let dir = scratch_dir("plimsoll")?;
        let kubeconfig_path = dir.join("kubeconfig");
        std::fs::write(&kubeconfig_path, kubeconfig(self.api_url.as_deref().unwrap_or(plane.api().url()), &pod.token))?;

        let (metrics, webhook) = (free_address()?, free_address()?);
        let mut flags = BTreeMap::from_iter(pod.flags(&dir)?);
        for (name, address) in [("--metrics-addr", metrics), ("--webhook-addr", webhook)] {
            flags.entry(name.to_owned()).and_modify(|value| *value = address.to_string());
        }
        flags.insert("--kubeconfig".to_owned(), kubeconfig_path.to_string_lossy().into_owned());
        flags.extend(self.flags);
        let flags = flags.iter().map(|(name, value)| format!("{name}={value}"));
        let args = std::iter::once(pod.subcommand().to_owned()).chain(flags).collect();
        let env = pod.env(&dir)?.into_iter().chain(self.env).collect();

        let controller = Controller(Arc::new(Inner { args, env, dir, metrics, webhook, daemon: Mutex::new(None) }));
        controller.respawn()?;
        Ok(controller)
    }
}

/// A controller or an agent. It is killed when its last clone is dropped.
#[derive(Clone)]
pub struct Controller(Arc<Inner>);

struct Inner {
    args: Vec<String>,
    env: Vec<(String, String)>,
    dir: PathBuf,
    metrics: SocketAddr,
    webhook: SocketAddr,
    daemon: Mutex<Option<Arc<Daemon>>>,
}

impl Controller {
    /// Ends it with SIGKILL.
    pub fn kill(&self) {
        self.0.daemon.lock().take();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.daemon()?.signal(Signal::TERM)?;
        self.ends().await
    }

    /// Waits until it ends by itself.
    pub async fn ends(&self) -> Result<ExitStatus> {
        let daemon = self.daemon()?;
        eventually("plimsoll to end", || async { daemon.exit_status() }).await.with_context(|| self.log())
    }

    /// Kills it if it runs, starts it with the same addresses, cache and log, and waits for `/readyz`.
    pub async fn restart(&self) -> Result<()> {
        self.respawn()?;
        self.becomes_ready().await
    }

    /// [`restart`](Self::restart) without the wait.
    pub fn respawn(&self) -> Result<()> {
        self.kill();
        let command = self.0.env.iter().fold(plimsoll(&self.0.args), |command, (name, value)| command.env(name, value));
        *self.0.daemon.lock() = Some(Arc::new(Daemon::spawn(command, self.log_path())?));
        Ok(())
    }

    pub async fn becomes_ready(&self) -> Result<()> {
        self.daemon()?.becomes_healthy(|| http().get(format!("http://{}/readyz", self.0.metrics))).await
    }

    /// Waits until `/readyz` refuses with these words, and returns all that it says.
    pub async fn becomes_unready(&self, words: &str) -> Result<String> {
        let refusal = || {
            let request = http().get(format!("http://{}/readyz", self.0.metrics));
            in_background(async {
                // It may not be listening yet.
                let Ok(answer) = request.send().await else { return Ok(None) };
                Ok(if answer.status().is_success() { None } else { Some(answer.text().await?) })
            })
        };
        let with_them = || async { Ok(refusal().await?.filter(|why| why.contains(words))) };
        eventually(&format!("/readyz to refuse with {words:?}"), with_them).await
    }

    /// The body of `/metrics`, `/healthz` or `/readyz`, which must answer with success.
    pub async fn get(&self, path: &str) -> Result<String> {
        let request = http().get(format!("http://{}{path}", self.0.metrics));
        in_background(async { Ok(request.send().await?.error_for_status()?.text().await?) }).await
    }

    pub fn webhook_url(&self) -> String {
        format!("http://{}/", self.0.webhook)
    }

    /// Posts to the webhook, and returns the status and the body of the answer.
    pub async fn post_webhook(&self, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Result<(u16, String)> {
        let request = http().post(self.webhook_url()).body(body.into());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        in_background(async {
            let response = request.send().await?;
            Ok((response.status().as_u16(), response.text().await?))
        })
        .await
    }

    /// All that it has logged, across restarts.
    pub fn log(&self) -> String {
        read_log(&self.log_path())
    }

    pub fn log_path(&self) -> PathBuf {
        self.0.dir.join("plimsoll.log")
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.0.dir.join("cache")
    }

    pub fn process_id(&self) -> Result<u32> {
        Ok(self.daemon()?.id())
    }

    fn daemon(&self) -> Result<Arc<Daemon>> {
        self.0.daemon.lock().clone().context("plimsoll has been killed")
    }
}
