//! What a deployment remembers between passes. Losing it costs reads and dry runs, never a wrong answer.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::cluster::{Interests, Sighting};
use super::drift::Corrections;
use super::inputs::ValuesFrom;
use super::object::ObjectId;
use super::release::Release;
use super::rendering::Rendering;
use super::runs::Results;
use crate::api::{BundleDeployment, ModifiedStatus};
use crate::error_handling::{Failure, Result};

/// How long the answer to our own write is believed over a watch that has not shown it yet.
pub const WATCH_LAG: Duration = Duration::from_secs(2);

pub struct Memory {
    pub interests: Interests,
    pub storing_results: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

impl Memory {
    pub fn new(interests: Interests) -> Self {
        Self { interests, storing_results: Default::default(), state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

#[derive(Default)]
pub struct State {
    /// For uninstalling once it is gone.
    pub last_seen: Option<Arc<BundleDeployment>>,
    /// The newest revision, and when we wrote it if the watch has not shown that yet.
    pub release: Option<(Arc<Release>, Option<Instant>)>,
    pub values_from: Option<ValuesFrom>,
    pub rendering: Option<Rendered>,
    /// The inputs that were rendered, only to claim objects, while a dependency was not ready.
    pub claimed_for: Option<String>,
    pub known: HashMap<ObjectId, Known>,
    /// Answers to our writes that the watch has not caught up with.
    pub written: HashMap<ObjectId, (Arc<Sighting>, Instant)>,
    /// The UIDs of what this revision has deleted.
    pub deleted: HashSet<String>,
    pub results: Option<Results>,
    pub waiting_since: HashMap<ObjectId, Instant>,
    pub corrections: HashMap<ObjectId, Corrections>,
    /// By a hash of the assertion and the object: the version that was judged, and the verdict.
    pub verdicts: HashMap<u64, (u64, Option<Failure>)>,
    /// From applying this revision.
    pub warnings: BTreeSet<String>,
    /// The nonce of the revision whose `downstreamResources` have been copied.
    pub copied_for: String,
    /// A hash of the labels and annotations that were last put on the release namespace.
    pub decorated: Option<u64>,
    pub rolled_back_at: Option<Instant>,
}

impl State {
    pub fn begin_revision(&mut self, release: &Release) {
        let wanted: HashSet<&ObjectId> = release.items.wanted().collect();
        self.known.retain(|id, _| wanted.contains(id));
        self.written.retain(|id, _| wanted.contains(id));
        (self.deleted, self.waiting_since, self.corrections, self.verdicts, self.warnings) = Default::default();
        (self.rendering, self.claimed_for, self.rolled_back_at) = (None, None, None);
    }
}

/// Kept until it is in a record.
pub struct Rendered {
    pub inputs: String,
    pub result: Result<Arc<Rendering>>,
    pub at: Instant,
}

/// How a live object last compared with its manifest.
#[derive(Clone)]
pub struct Known {
    /// A hash of the manifest and all else that goes into applying it.
    pub basis: u64,
    pub uid: String,
    pub content: u64,
    /// The revision that applied it, if this process did.
    pub applied_by: Option<u32>,
    /// When it was compared, and under which ignore rules.
    pub compared: Option<(Instant, u64)>,
    pub drift: Option<Box<ModifiedStatus>>,
}
