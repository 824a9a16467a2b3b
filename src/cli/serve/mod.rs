//! The two commands that run until they are stopped.

mod agent;
mod controller;
mod hooks;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use clap::{ArgAction, Args};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub use self::agent::Agent;
pub use self::controller::Controller;
use super::connection::Connection;
use super::logging::LogArgs;
use super::{Exit, parse_duration};
use crate::api::Reason;
use crate::blocking;
use crate::controllers::context::Context;
use crate::controllers::gauges;
use crate::controllers::metrics::METRICS;
use crate::error_handling::{Failure, Result, retry_delay};
use crate::k8s::{Election, Key, Obstacle, WATCH_HEALTH};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// After a term of this length, the next starts as soon as the first.
const STEADY_TERM: Duration = Duration::from_secs(60);

#[derive(Debug, Args)]
struct Process {
    /// The namespace that this process runs in, which holds its Lease and its own Secrets
    #[arg(short, long, default_value = "cattle-fleet-system")]
    namespace: String,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    metrics_addr: SocketAddr,
    /// For fetched repositories and charts; it may be lost at any time [default: ~/.cache/plimsoll]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// How long a retryable failure may last before it counts as stalled
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    retry_budget: Duration,
    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    leader_elect: bool,
    /// How long the other replicas wait for a leader that has gone silent
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    lease_duration: Duration,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    connection: Connection,
}

/// What the probes and the metrics say.
#[derive(Default)]
struct Vitals {
    is_ready: AtomicBool,
    /// What it last waited for, before it was ready.
    awaited: Mutex<Option<String>>,
    /// Why the controller does not work although it could.
    stopped: Mutex<Option<String>>,
    election: OnceLock<Obstacle>,
    /// Only a leader exports the objects' gauges, or sums over the replicas would count each object twice.
    leading: Mutex<std::sync::Weak<Arc<Context>>>,
}

impl Process {
    fn cache_dir(&self) -> PathBuf {
        let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".cache"));
        let caches = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
        self.cache_dir.clone().unwrap_or_else(|| caches.unwrap_or_else(std::env::temp_dir).join("plimsoll"))
    }

    fn election(&self, client: &kube::Client, lease: &str) -> Option<Election> {
        self.leader_elect.then(|| Election::new(client.clone(), Key::new(&self.namespace, lease), self.lease_duration))
    }

    /// Serves the probes beside `work`, until a signal comes or `work` fails.
    async fn run(
        &self,
        vitals: &Arc<Vitals>,
        election: Option<&Election>,
        work: impl Future<Output = Result<()>>,
    ) -> Result<Exit> {
        let unheard = |error| Failure::new(Reason::StorageUnavailable, format!("cannot listen for signals: {error}"));
        let mut terminate = signal(SignalKind::terminate()).map_err(unheard)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(unheard)?;
        vitals.election.get_or_init(|| election.map(Election::obstacle).unwrap_or_default());
        let probes = listen("--metrics-addr", self.metrics_addr).await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        let result = tokio::select! {
            result = work => result,
            () = serve(probes, routes(vitals)) => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        if let Some(election) = election {
            election.release().await;
        }
        tracing::info!("stopped");
        result.map(|()| Exit::Fine)
    }
}

/// Runs `work` whenever this replica leads, and starts it afresh if it ends or etcd is restored.
async fn keep_leading(election: Option<&Election>, work: impl AsyncFn()) -> Result<()> {
    let mut restarts = 0;
    loop {
        let began = std::time::Instant::now();
        let term = WATCH_HEALTH.until_restored(work());
        match election {
            Some(election) => {
                election.lead(term).await;
                election.step_aside().await;
            }
            None => term.await,
        }
        restarts = if began.elapsed() < STEADY_TERM { restarts + 1 } else { 1 };
        tokio::time::sleep(retry_delay(restarts)).await;
    }
}

pub(super) async fn listen(flag: &str, address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        Failure::new(Reason::SpecInvalid, format!("cannot listen on {address}: {error}; change {flag}"))
    })
}

async fn serve(listener: TcpListener, routes: Router) {
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("cannot serve HTTP: {error}");
    }
}

fn routes(vitals: &Arc<Vitals>) -> Router {
    let (probed, scraped) = (vitals.clone(), vitals.clone());
    let ready = move || async move {
        match probed.why_not_ready() {
            None => (StatusCode::OK, "ok".to_owned()),
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        }
    };
    let metrics =
        move || async move { ([(CONTENT_TYPE, OPEN_METRICS)], blocking::run(move || scraped.scrape()).await) };
    Router::new().route("/healthz", get("ok")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

impl Vitals {
    fn why_not_ready(&self) -> Option<String> {
        let failing = WATCH_HEALTH.failure().map(|failure| format!("{}: {failure}", failure.reason));
        let failing = self.stopped.lock().clone().or(failing).or_else(|| self.election.get()?.lock().clone());
        let awaited = || self.awaited.lock().clone().unwrap_or_else(|| "still reading the cluster".into());
        failing.or_else(|| (!self.is_ready.load(Ordering::Relaxed)).then(awaited))
    }

    fn scrape(&self) -> String {
        let leading = self.leading.lock().upgrade();
        let mut text = leading.map(|context| gauges::of(&context)).unwrap_or_default();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &METRICS.registry());
        text
    }
}
