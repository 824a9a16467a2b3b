//! One piece of a source's work: a fetch, a build or a render.
//!
//! The functions here are for blocking code, and act on the job that `blocking::run` was called in. Outside a job, as
//! on the command line, they do nothing.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{MIB, Shares, Turn, aside, budget};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

/// So little is not worth counting, and an ordinary bundle never waits for memory.
const UNCOUNTED_BYTES: u64 = MIB / 2;
/// The bytes that the overdraft's turn covers: all that a job may use.
const OVERDRAFT_BYTES: u64 = u64::MAX;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

static MEMORY: LazyLock<Shares> = LazyLock::new(|| Shares::new(budget().jobs()));
/// Held by one job at a time, which then waits for no more memory. So jobs that each hold some and need more cannot
/// block each other for good.
static OVERDRAFT: LazyLock<Shares> = LazyLock::new(|| Shares::new(1));

tokio::task_local! {
    static OF_TASK: Job;
}

thread_local! {
    static OF_THREAD: RefCell<Option<Job>> = const { RefCell::new(None) };
}

/// Its memory is given back when the last clone is dropped.
#[derive(Clone, Default)]
pub(crate) struct Job(Arc<Inner>);

#[derive(Default)]
struct Inner {
    source: String,
    cancelled: CancellationToken,
    /// A latch, not a cancellation: it fires when the job first waits.
    has_waited: CancellationToken,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    used: u64,
    /// Each with the bytes that it stands for.
    turns: Vec<(Turn, u64)>,
}

impl Job {
    pub fn new(source: impl Into<String>) -> Self {
        Self(Arc::new(Inner { source: source.into(), ..Inner::default() }))
    }

    pub fn current() -> Option<Self> {
        OF_TASK.try_with(Self::clone).ok().or_else(of_thread)
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Makes `work` part of this job. Dropping it unfinished cancels the job, and so stops its threads.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let unfinished = self.0.cancelled.clone().drop_guard();
        let value = OF_TASK.scope(self.clone(), work).await;
        unfinished.disarm();
        value
    }

    /// Makes `work` part of `job`, on this thread, which may block.
    pub fn run_here<T>(job: Option<Self>, work: impl FnOnce() -> T) -> T {
        struct Leaving;
        impl Drop for Leaving {
            fn drop(&mut self) {
                OF_THREAD.set(None);
            }
        }
        OF_THREAD.set(job);
        let _leaving = Leaving;
        work()
    }

    pub fn cancel(&self) {
        self.0.cancelled.cancel();
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.is_cancelled()
    }

    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.0.cancelled.run_until_cancelled(work).await.filter(|_| !self.is_cancelled()).ok_or_else(outdated)
    }

    /// Ends when the job first waits for a server or for its turn, after which nobody can say how long it will take.
    pub async fn begins_to_wait(&self) {
        self.0.has_waited.cancelled().await;
    }

    /// `what` is the scarce thing that `turn` gives.
    pub async fn wait_for<T>(&self, what: &str, turn: impl Future<Output = T>) -> Result<T> {
        let mut turn = pin!(tokio::task::coop::unconstrained(turn));
        if let std::task::Poll::Ready(turn) = futures::poll!(&mut turn) {
            return Ok(turn);
        }
        self.0.has_waited.cancel();
        aside(self.unless_cancelled(tokio::time::timeout(LONGEST_WAIT, turn))).await?.map_err(|_| {
            let waited = format!("waited {} minutes for {what}", LONGEST_WAIT.as_secs() / 60);
            let advice = "mend the slow or large bundles that are ahead, or raise --memory-budget and --disk-budget";
            Failure::new(Reason::StorageUnavailable, format!("{waited}; {advice}"))
        })
    }

    /// Waits until the job may hold `bytes` more.
    pub async fn charge(&self, bytes: u64) -> Result<()> {
        let Some(lacking) = self.use_more(bytes)? else { return Ok(()) };
        let (source, amount) = (self.source(), lacking.max(MIB));
        let either = async {
            tokio::select! {
                biased;
                turn = MEMORY.take(source, amount), if amount <= MEMORY.total() / 2 => (turn, amount),
                turn = OVERDRAFT.take(source, 1) => (turn, OVERDRAFT_BYTES),
            }
        };
        let turn = self.wait_for("memory", either).await?;
        self.0.memory.lock().turns.push(turn);
        Ok(())
    }

    /// As `charge`, for a new job that is about to queue for something. Even a small one is charged, so that the
    /// budget bounds how many can wait.
    pub async fn admit(&self, bytes: u64) -> Result<()> {
        let amount = bytes.max(UNCOUNTED_BYTES / 2);
        if amount <= MEMORY.total() / 2 {
            let turn = self.wait_for("memory", MEMORY.take(self.source(), amount)).await?;
            self.0.memory.lock().turns.push((turn, amount));
        }
        self.charge(bytes).await
    }

    /// Adds `bytes` to what the job uses. Returns by how much that exceeds what its turns cover, if it does.
    fn use_more(&self, bytes: u64) -> Result<Option<u64>> {
        let (mut memory, most) = (self.0.memory.lock(), budget().largest_job() + MEMORY.total() / 2);
        let too_large = || {
            let problem = format!("working on it would take more than {} MiB of memory", most / MIB);
            let advice = "split the bundle, or raise --memory-budget, which the chart sets to the pod's limit";
            Failure::new(Reason::ContentTooLarge, format!("{problem}; {advice}"))
        };
        memory.used = memory.used.checked_add(bytes).filter(|used| *used <= most).ok_or_else(too_large)?;
        let covered = memory.turns.iter().fold(UNCOUNTED_BYTES, |sum, (_, bytes)| sum.saturating_add(*bytes));
        Ok(memory.used.checked_sub(covered).filter(|lacking| *lacking > 0))
    }

    fn has_the_overdraft(&self) -> bool {
        self.0.memory.lock().turns.iter().any(|(_, bytes)| *bytes == OVERDRAFT_BYTES)
    }
}

pub(crate) fn outdated() -> Failure {
    Failure::new(Reason::Conflict, "it changed while it was being worked on")
}

fn of_thread() -> Option<Job> {
    OF_THREAD.with_borrow(Clone::clone)
}

/// Fails once the job is cancelled.
pub(crate) fn check() -> Result<()> {
    if of_thread().is_some_and(|job| job.is_cancelled()) { Err(outdated()) } else { Ok(()) }
}

/// Call it before waiting for a server.
pub(crate) fn about_to_wait() -> Result<()> {
    if let Some(job) = of_thread() {
        job.0.has_waited.cancel();
    }
    check()
}

/// Call it before taking `bytes` of memory.
pub(crate) fn charge(bytes: u64) -> Result<()> {
    check()?;
    of_thread().map_or(Ok(()), |job| tokio::runtime::Handle::current().block_on(job.charge(bytes)))
}

/// Gives back what `work` was charged, for work that keeps none of it.
pub(crate) fn briefly<T>(work: impl FnOnce() -> T) -> T {
    let Some(job) = of_thread() else { return work() };
    let mark = |memory: &Memory| (memory.used, memory.turns.len());
    let (used, turns) = mark(&job.0.memory.lock());
    let value = work();
    let mut memory = job.0.memory.lock();
    memory.used = used;
    memory.turns.truncate(turns);
    value
}

/// Waits for a share of `what`. The party is the job's source, unless another is named. The job with the overdraft goes
/// without, since those that hold `what` may be waiting for its memory.
pub(crate) fn take(what: &str, shares: &Shares, party: Option<&str>, amount: u64) -> Result<Option<Turn>> {
    let take = |job: Job| {
        let turn = shares.take(party.unwrap_or(job.source()), amount);
        tokio::runtime::Handle::current().block_on(job.wait_for(what, turn))
    };
    of_thread().filter(|job| !job.has_the_overdraft()).map(take).transpose()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::blocking;

    /// One test, since the process has one overdraft.
    #[tokio::test]
    async fn large_jobs_take_turns_up_to_a_limit_and_hold_up_no_small_one() {
        let large = budget().jobs();
        let (first, second) = (Job::new("greedy"), Job::new("greedy"));
        first.run(blocking::run(move || briefly(|| charge(large)))).await.unwrap();
        second.charge(large).now_or_never().unwrap().unwrap();
        second.charge(large).now_or_never().unwrap().unwrap();

        let mut waiting = first.charge(large).boxed();
        assert!((&mut waiting).now_or_never().is_none());
        Job::new("modest").charge(4 * MIB).now_or_never().unwrap().unwrap();
        assert_eq!(second.charge(large).await.unwrap_err().reason, Reason::ContentTooLarge);
        drop(second);
        waiting.await.unwrap();
    }

    #[tokio::test]
    async fn dropping_a_job_stops_its_thread() {
        let (job, (stopped, has_stopped)) = (Job::new("any"), tokio::sync::oneshot::channel());
        let endless = blocking::run(move || {
            while about_to_wait().is_ok() {
                std::thread::yield_now();
            }
            stopped.send(())
        });
        tokio::select! {
            _ = job.run(endless) => panic!("it ended by itself"),
            () = job.begins_to_wait() => {}
        }
        has_stopped.await.unwrap();
    }
}
