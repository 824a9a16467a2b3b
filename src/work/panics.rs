//! Catches panics, so that a bug ends only the work that met it, and is reported.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::time::Instant;

use crate::api::Reason;
use crate::error_handling::{Failure, Result, backoff};

/// The panic's own words go to standard error alone, since they may quote a secret.
pub(crate) fn caught<T>(work: impl Future<Output = T>) -> impl Future<Output = Result<T>> {
    let message =
        "Plimsoll met a bug of its own, and tries again; report it with the line of its log that says \"panicked\"";
    AssertUnwindSafe(work)
        .catch_unwind()
        .map(move |ended| ended.map_err(|_| Failure::new(Reason::InternalError, message)))
}

/// Runs a task that is meant never to end, and starts it again if it does.
pub(crate) async fn supervise<Task: Future<Output = ()>>(name: impl AsRef<str>, start: impl Fn() -> Task) {
    let mut failing_since = None;
    loop {
        let failure = caught(async { start().await }).await.err();
        let cause = failure.as_ref().map_or("it ended", Failure::message);
        tracing::error!(task = name.as_ref(), reason = %Reason::InternalError, "starting a task again: {cause}");
        tokio::time::sleep(backoff(failing_since.get_or_insert_with(Instant::now).elapsed())).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_a_retryable_failure_without_its_words() {
        let failure = caught(crate::blocking::run(|| panic!("hunter2"))).await.unwrap_err();
        assert!(failure.reason == Reason::InternalError && failure.is_retryable(), "{failure:?}");
        assert!(!failure.message().contains("hunter2"));
    }

    #[tokio::test]
    async fn a_task_that_panics_is_started_again() {
        let (starts, restarted) = (AtomicUsize::new(0), tokio::sync::Notify::new());
        let task = || async {
            assert!(starts.fetch_add(1, Ordering::Relaxed) > 0, "the first start fails");
            restarted.notify_one();
            std::future::pending().await
        };
        tokio::select! {
            () = supervise("test", task) => panic!("the supervisor ended"),
            () = restarted.notified() => {}
        }
    }
}
