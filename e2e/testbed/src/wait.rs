//! Waiting on conditions.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// How long any wait lasts. It is only ever used up by a failing test, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Repeats `check` until it gives `Some`. An error ends the wait at once.
pub async fn eventually<T, F>(what: &str, check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    eventually_within(PATIENCE, what, check).await
}

/// [`eventually`], for work that takes longer than [`PATIENCE`].
pub async fn eventually_within<T, F>(limit: Duration, what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(found) = check().await.with_context(|| format!("while waiting for {what}"))? {
            return Ok(found);
        }
        ensure!(start.elapsed() < limit, "waited {limit:?} for {what}");
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}
