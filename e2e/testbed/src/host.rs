//! What the whole test process shares: scratch space, ports, names, a runtime, and the janitor that cleans up.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

/// Below the range that the kernel hands to outgoing connections, so a port stays free while its server restarts.
const PORTS: std::ops::Range<u32> = 20_000..32_000;

/// Blocks on its standard input, which closes when this process ends, however it ends.
const JANITOR_SCRIPT: &str = r#"read -r _; kill -s KILL -- "-$1"; sleep 1; [ -n "$PLIMSOLL_KEEP" ] || rm -rf "$2""#;

struct Janitor {
    scratch: PathBuf,
    /// Leads the process group that every server joins.
    group_leader: Child,
    _sweeper: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| Janitor::start().expect("the testbed needs sh and a temp folder"));

impl Janitor {
    fn start() -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("plimsoll-").tempdir()?.keep();
        let group_leader = detached_shell("read -r _").spawn()?;
        let sweeper = detached_shell(JANITOR_SCRIPT).arg(group_leader.id().to_string()).arg(&scratch).spawn()?;
        Ok(Self { scratch, group_leader, _sweeper: sweeper })
    }
}

/// In a process group of its own, so that Ctrl-C does not end it before it has done its job.
fn detached_shell(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "janitor"]).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

/// The process group that is killed when this process ends.
pub(crate) fn process_group() -> i32 {
    JANITOR.group_leader.id().cast_signed()
}

/// `prefix` with a number that no other caller in this process gets. No such name starts with another.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new, empty folder that is removed when this process ends.
pub fn scratch_dir(purpose: &str) -> Result<PathBuf> {
    let dir = JANITOR.scratch.join(unique(&format!("{purpose}-")));
    std::fs::create_dir(&dir)?;
    Ok(dir)
}

/// A loopback address that is free now and has not been handed out before.
pub(crate) fn free_address() -> Result<SocketAddr> {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(PORTS)));
    PORTS
        .map(|_| PORTS.start + NEXT.fetch_add(1, Ordering::Relaxed) % (PORTS.end - PORTS.start))
        .filter_map(|port| u16::try_from(port).ok())
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .find(|address| TcpListener::bind(address).is_ok())
        .context("no free port on loopback")
}

/// Each test has a runtime that ends with it. Shared servers and pooled connections live on this one instead.
pub(crate) fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("the testbed needs threads"));
    &RUNTIME
}

/// Runs `work` on the shared [`runtime`].
pub(crate) fn in_background<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    // Boxed first, or each caller's future would hold all of `work`, and a long test would overflow its stack.
    let work = Box::pin(work);
    async { runtime().spawn(work).await? }
}

/// A server that the first test to need it starts. If that fails, every test gets the same error at once.
pub(crate) struct Shared<T>(tokio::sync::OnceCell<Result<T, String>>);

impl<T: Clone + Send + 'static> Shared<T> {
    pub const fn new() -> Self {
        Self(tokio::sync::OnceCell::const_new())
    }

    pub fn get(&self, start: impl Future<Output = Result<T>> + Send + 'static) -> impl Future<Output = Result<T>> {
        let start = in_background(start);
        async {
            let started = self.0.get_or_init(|| async { start.await.map_err(|error| format!("{error:#}")) }).await;
            started.clone().map_err(anyhow::Error::msg)
        }
    }
}

/// A background task that ends when this is dropped.
pub(crate) struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime().spawn(work))
    }

    /// Ends the task and waits until it has let go of what it held.
    pub async fn stop(mut self) {
        self.0.abort();
        let _cancelled = (&mut self.0).await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
