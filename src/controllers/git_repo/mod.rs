//! The GitRepo controller. A sync turns the newest commit into Bundles; a roll-up, on a queue of its own, writes the
//! status. So a slow server never keeps a deployment's news from the status, and that news never causes a fetch.

mod accept;
mod build;
mod builds;
mod course;
mod pause;
mod promotion;
mod roll_up;
mod store;
mod sync;
mod wake;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use self::accept::{branch_of, chart_access};
pub use self::accept::{polling_interval, settings_of};
use self::builds::Builds;
pub(super) use self::course::MAX_CHAIN;
use self::course::Pick;
pub(crate) use self::course::leader_of;
pub(crate) use self::store::{emptied, unbuilt};
use super::context::Context;
use super::deletions::board::Board;
use super::driver::guarded;
use super::metrics::METRICS;
use super::prunings::Prunings;
use crate::api::{ConditionType, GitRepo, Promotion, Signer, StoredCommit, Time};
use crate::bundle::Folder;
use crate::error_handling::{Failure, Outcome};
use crate::k8s::{Key, Queue};
use crate::webhook::Notice;

/// A sync holds none while it fetches or builds.
const SYNC_WORKERS: usize = 64;
const ROLL_UP_WORKERS: usize = 4;

/// The way from the webhook to the controller, which runs only while this replica leads.
#[derive(Clone, Default)]
pub struct Prompts(Arc<Mutex<std::sync::Weak<Controller>>>);

impl Prompts {
    /// False if another replica serves this GitRepo.
    pub fn prompt(&self, key: &Key, notice: Notice) -> bool {
        let controller = self.0.lock().upgrade();
        let serving = controller.filter(|it| it.context.ours(&it.context.git_repos, key).is_some());
        serving.inspect(|controller| controller.prompt(key, notice)).is_some()
    }
}

struct Controller {
    context: Arc<Context>,
    board: Arc<Board>,
    syncs: Queue,
    roll_ups: Queue,
    states: Mutex<HashMap<Key, State>>,
    /// The builds that a sync has left for the next, which follows at once.
    unfinished: Mutex<HashMap<Key, Builds>>,
    prunings: Prunings,
    started: Instant,
}

/// What the syncs of one GitRepo have found.
#[derive(Clone, Default)]
struct State {
    /// The object and generation that the rest is about.
    uid: Option<String>,
    generation: i64,
    /// The stages up to the fetch.
    outcome: Outcome,
    fetched: Option<Fetched>,
    promotion: Option<Promotion>,
    /// `None` until the commit has been compared with the Bundles.
    scan: Option<Arc<Scan>>,
    /// `status.storedCommit`, once a scan has finished. It outlasts the next commit's scan.
    stored: Option<Option<StoredCommit>>,
    is_syncing: bool,
    /// A sync has ended, and its failures are yet to be logged and its successor to be scheduled.
    is_fresh: bool,
    polled: Option<Time>,
    /// The last webhook, and when it came.
    hook: Option<(Notice, Instant)>,
    /// A webhook came during this sync.
    is_prompted: bool,
    /// How many syncs in a row were given up for a newer commit.
    times_overtaken: u32,
    /// Since when the commit has been on its way to the clusters.
    deploying_since: Option<Instant>,
}

impl State {
    fn stored_commit(&self, repo: &GitRepo) -> Option<StoredCommit> {
        self.stored.as_ref().unwrap_or(&repo.status.stored_commit).clone()
    }
}

#[derive(Clone)]
struct Fetched {
    pick: Pick,
    signer: Option<Signer>,
    /// A hash of the URL, branch, revision and leader that led to it.
    source: u64,
    /// A hash of the commit and all else that Bundles are made from.
    inputs: u64,
    /// When the inputs last changed.
    since: Instant,
}

/// How one commit became Bundles.
#[derive(Clone, Default)]
struct Scan {
    /// The Bundles that are as the commit wants them, each with a hash of how it was left.
    stored: BTreeMap<String, u64>,
    /// The Bundles that are yet to be written.
    due: HashSet<String>,
    failures: Vec<Failure>,
    /// Those of the failures that building gave. Each stands while its folder is being tried again.
    unbuilt: HashMap<Folder, Failure>,
    warnings: Vec<String>,
    is_finished: bool,
}

impl Scan {
    fn tidied(mut self) -> Arc<Self> {
        self.warnings.sort();
        self.warnings.dedup();
        Arc::new(self)
    }
}

pub async fn run(context: Arc<Context>, prompts: Prompts, board: Arc<Board>) {
    let (syncs, roll_ups) = (METRICS.queue("GitRepo"), METRICS.queue("GitRepoStatus"));
    let (states, unfinished) = Default::default();
    let (prunings, started) = (Prunings::new(roll_ups.clone()), Instant::now());
    let controller = Arc::new(Controller { context, board, syncs, roll_ups, states, unfinished, prunings, started });
    let _subscriptions = wake::subscribe(&controller);
    *prompts.0.lock() = Arc::downgrade(&controller);
    tokio::join!(
        controller.syncs.run(SYNC_WORKERS, |key| controller.clone().sync(key)),
        controller.roll_ups.run(ROLL_UP_WORKERS, |key| controller.clone().guarded_roll_up(key)),
    );
}

impl Controller {
    async fn guarded_roll_up(self: Arc<Self>, key: Key) -> Option<Duration> {
        let Context { reporter, git_repos, .. } = &*self.context;
        guarded(reporter, git_repos, &key, ConditionType::Accepted, self.clone().roll_up(key.clone())).await
    }

    fn prompt(&self, key: &Key, notice: Notice) {
        self.update(key, |state| (state.hook, state.is_prompted) = (Some((notice, Instant::now())), true));
        self.syncs.add(key.clone());
    }

    fn update<T>(&self, key: &Key, change: impl FnOnce(&mut State) -> T) -> T {
        change(self.states.lock().entry(key.clone()).or_default())
    }
}
