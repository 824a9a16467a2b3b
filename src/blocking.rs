//! Runs work that blocks, such as a fetch, off the threads that serve the controllers.

use std::sync::LazyLock;

use crate::error_handling::Result;
use crate::work::{Job, Shares, Turn, aside};

/// Half of the runtime's threads for blocking work, so that quick work always finds one.
static SLOW_THREADS: LazyLock<Shares> = LazyLock::new(|| Shares::new(256));

/// `work` is part of the caller's job. A panic in it goes on in the caller, as if it had run there.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let job = Job::current();
    let thread = tokio::task::spawn_blocking(move || Job::run_here(job, work));
    match thread.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// For work that may wait for a server. It holds no worker, and counts against the share of `party`: that server, or
/// the source if the server is not known beforehand.
pub async fn slow<T: Send + 'static>(party: &str, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let job = Job::current().unwrap_or_default();
    aside(async {
        let turn = turn(&job, party).await?;
        // The thread keeps the turn, since it notices a cancellation only when its server speaks or times out.
        job.unless_cancelled(run(move || (work(), turn).0)).await?
    })
    .await
}

/// The right to one thread that may wait for a server.
pub async fn turn(job: &Job, party: &str) -> Result<Turn> {
    job.wait_for("a turn to download", SLOW_THREADS.take(party, 1)).await
}
