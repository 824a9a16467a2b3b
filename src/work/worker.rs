//! A pass's hold on one of its queue's workers. Outside a queue, these functions do nothing.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::job::{Job, outdated};
use crate::error_handling::Result;

/// The busy workers may be waiting for a lock that this pass holds, so after this long it goes on without one.
const LONGEST_WAIT_FOR_WORKER: Duration = Duration::from_secs(10);

tokio::task_local! {
    static WORKER: Arc<Worker>;
}

pub(crate) struct Worker {
    pool: Arc<tokio::sync::Semaphore>,
    wakes: watch::Receiver<()>,
    state: Mutex<State>,
}

struct State {
    permit: Option<OwnedSemaphorePermit>,
    /// How many of the pass's futures have stepped aside.
    away: usize,
    kept: Option<Job>,
}

impl Worker {
    /// `wakes` changes when the pass's key is queued again.
    pub async fn run<T>(permit: OwnedSemaphorePermit, wakes: watch::Receiver<()>, pass: impl Future<Output = T>) -> T {
        let pool = permit.semaphore().clone();
        let state = Mutex::new(State { permit: Some(permit), away: 0, kept: None });
        WORKER.scope(Arc::new(Self { pool, wakes, state }), pass).await
    }
}

struct Away<'a>(&'a Worker);

impl<'a> Away<'a> {
    fn from(worker: &'a Worker) -> Self {
        let mut state = worker.state.lock();
        (state.permit, state.away) = (None, state.away + 1);
        Self(worker)
    }
}

impl Drop for Away<'_> {
    fn drop(&mut self) {
        self.0.state.lock().away -= 1;
    }
}

/// Lets another pass have this one's worker for as long as `slow` takes.
pub(crate) async fn aside<T>(slow: impl Future<Output = T>) -> T {
    let mut slow = pin!(slow);
    let Ok(worker) = WORKER.try_with(Arc::clone) else { return slow.await };
    if let std::task::Poll::Ready(value) = futures::poll!(&mut slow) {
        return value;
    }
    let away = Away::from(&worker);
    let value = slow.await;
    drop(away);
    if worker.state.lock().away == 0 {
        let permit = tokio::time::timeout(LONGEST_WAIT_FOR_WORKER, worker.pool.clone().acquire_owned()).await;
        let mut state = worker.state.lock();
        state.permit = permit.ok().and_then(Result::ok).filter(|_| state.away == 0);
    }
    value
}

/// Keeps a job's memory counted until the pass ends.
pub(crate) fn keep_for_this_pass(job: &Job) {
    let _outside_a_queue = WORKER.try_with(|worker| worker.state.lock().kept = Some(job.clone()));
}

pub(crate) fn kept_for_this_pass() -> Option<Job> {
    WORKER.try_with(|worker| worker.state.lock().kept.clone()).ok()?
}

/// The times that this pass's key has been queued again since the pass began.
pub(crate) struct Wakes(Option<watch::Receiver<()>>);

pub(crate) fn wakes() -> Wakes {
    Wakes(WORKER.try_with(|worker| worker.wakes.clone()).ok())
}

impl Wakes {
    pub async fn next(&mut self) {
        if let Some(wakes) = &mut self.0
            && wakes.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

/// Drops `work` if the pass is woken and finds that its input has changed. The next pass then starts at once.
pub(crate) async fn unless_outdated<T, Answer: Future<Output = bool>>(
    is_outdated: impl Fn() -> Answer,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let watch = async {
        let mut wakes = wakes();
        loop {
            wakes.next().await;
            if is_outdated().await {
                return Err(outdated());
            }
        }
    };
    tokio::select! {
        biased;
        result = work => result,
        outdated = watch => outdated,
    }
}
