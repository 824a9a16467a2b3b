//! Which run of `helm` or `kustomize` may start, and with how much memory.
//!
//! Every run starts in the quick lane. One that proves slow or large moves to the long lane, which cannot fill the
//! renderers' memory. If that lane is full, the run is stopped and starts again when it has room. So a run in the quick
//! lane waits only for others that end or leave within seconds. In the long lane, only a source's first run is safe: the
//! others are stopped for a source that has none.

use std::sync::LazyLock;
use std::time::Duration;

use crate::error_handling::Result;
use crate::work::{Job, Shares, Turn, budget};

/// How long a run may stay in the quick lane.
pub const QUICK: Duration = Duration::from_secs(2);
/// How often a run that can be stopped looks for somebody who waits.
const GLANCE: Duration = Duration::from_millis(100);

static MEMORY: LazyLock<Shares> = LazyLock::new(|| Shares::in_order(budget().renderers()));
static LONG: LazyLock<Shares> = LazyLock::new(|| Shares::in_order(budget().renderers() - budget().usual_render()));
/// Two for each core, so that one source's half keeps them all busy.
static CORES: LazyLock<Shares> = LazyLock::new(|| {
    Shares::new(2 * std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8)) as u64)
});

/// The right to run one program.
pub struct Lane {
    job: Job,
    pub memory: u64,
    core: Option<Turn>,
    long: Option<Turn>,
    held: Option<Turn>,
}

impl Lane {
    /// A run that talks to a cluster mostly waits, and needs no core.
    pub async fn quick(job: &Job, is_live: bool) -> Result<Self> {
        let memory = budget().usual_render();
        let turns = async {
            let core = if is_live { None } else { Some(CORES.take(job.source(), 1).await) };
            (core, MEMORY.take(job.source(), memory).await)
        };
        let (core, held) = job.wait_for("a turn to render", turns).await?;
        Ok(Self { job: job.clone(), memory, core, long: None, held: Some(held) })
    }

    /// Gives up this lane, and waits for the long one.
    pub async fn long(self, memory: u64) -> Result<Self> {
        let job = self.job.clone();
        drop(self);
        let turns = async { (LONG.take(job.source(), memory).await, MEMORY.take(&long_runs_of(&job), memory).await) };
        let (long, held) = job.wait_for("a turn to render", turns).await?;
        Ok(Self { job, memory, core: None, long: Some(long), held: Some(held) })
    }

    /// For a run that is under way. False if the long lane has no room for it now.
    pub fn try_to_stay(&mut self) -> bool {
        self.long = self.long.take().or_else(|| LONG.try_take(self.job.source(), self.memory));
        if self.long.is_some() {
            self.core = None;
            self.held.iter_mut().for_each(|held| held.pass_to(&long_runs_of(&self.job)));
        }
        self.long.is_some()
    }

    /// Ends when a run in the long lane should make room.
    pub async fn gets_in_the_way(&self) {
        let is_extra = || self.long.as_ref().is_some_and(|turn| !turn.is_oldest_of_its_party());
        while !(is_extra() && LONG.keeps_a_newcomer_waiting()) {
            tokio::time::sleep(GLANCE).await;
        }
    }

    /// Whether its source has a slow run, and so is likely to have more.
    pub fn gives_way(&self) -> bool {
        LONG.is_held_by(self.job.source())
    }

    /// What to try next with a run for which this was too little.
    pub fn more_memory(&self) -> Option<u64> {
        Some((3 * self.memory).min(budget().largest_render())).filter(|more| *more > self.memory)
    }
}

/// A party of their own, or a source's slow runs would use up the share of its quick ones.
fn long_runs_of(job: &Job) -> String {
    format!("{} (long)", job.source())
}
