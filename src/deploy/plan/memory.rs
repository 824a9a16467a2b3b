//! What a deployment remembers between passes. Losing it costs reads and dry runs, and restarts its clocks.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::ModifiedStatus;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::release::Release;
use crate::deploy::model::results::Results;
use crate::error_handling::{RECHECK_INTERVAL, slow_retry_delay};
use crate::fingerprint::fingerprint;
use crate::k8s::Key;

/// How long the answer to our own write is believed over a watch that has not shown it yet.
pub const WATCH_LAG: Duration = Duration::from_secs(2);
/// Corrections in a row that are made at once. After them, the wait grows.
const FREE_CORRECTIONS: u32 = 3;

#[derive(Default)]
pub struct Memory {
    /// The newest revision, and when we wrote it if the watch has not shown that yet.
    pub release: Option<(Arc<Release>, Option<Instant>)>,
    /// The newest revision that we wrote of each release that we have not deleted.
    pub recorded: Vec<(Key, u32)>,
    pub results: Option<(Key, Results)>,
    pub known: HashMap<ObjectId, Known>,
    /// Answers to our writes that the watch has not caught up with.
    pub written: HashMap<ObjectId, (Arc<LiveObject>, Instant)>,
    /// The UID of each object that this revision has deleted, and that went at once.
    pub deleted: HashMap<ObjectId, String>,
    /// Records that have been superseded or deleted, which the watch may not have shown.
    pub tidied: HashSet<(Key, u32, u64)>,
    pub waiting_since: HashMap<ObjectId, Instant>,
    pub awaiting_clearance_since: Option<Instant>,
    pub corrections: HashMap<ObjectId, Corrections>,
    /// From applying this revision.
    pub warnings: BTreeSet<String>,
    /// A hash of the labels and annotations that were last put on the release namespace.
    pub decorated: Option<u64>,
    /// When it was last asked whether a revision that was rolled back would now work.
    pub tried_again_at: Option<Instant>,
}

impl Memory {
    pub fn begin_revision(&mut self, release: &Release) {
        let wanted: HashSet<&ObjectId> = release.items.wanted().collect();
        self.known.retain(|id, _| wanted.contains(id));
        let leftovers: HashSet<&ObjectId> = release.items.leftovers.iter().map(|item| &item.id).collect();
        self.written.retain(|id, _| wanted.contains(id) || leftovers.contains(id));
        (self.deleted, self.tidied, self.waiting_since, self.corrections, self.warnings) = Default::default();
        (self.awaiting_clearance_since, self.tried_again_at) = (None, None);
    }

    pub fn note_correction(&mut self, id: &ObjectId, now: Instant) {
        let recent = self.corrections.get(id).filter(|recent| recent.is_recent(now));
        let count = recent.map_or(0, |recent| recent.count) + 1;
        self.corrections.insert(id.clone(), Corrections { count, last: now });
    }
}

/// How a live object last compared with its manifest.
#[derive(Clone)]
pub struct Known {
    pub input_hash: u64,
    pub uid: String,
    pub content: u64,
    /// The revision that applied it, if this process did.
    pub applied_by: Option<u32>,
    /// When it was compared, and under which ignore rules.
    pub compared: Option<(Instant, u64)>,
    pub drift: Option<Box<ModifiedStatus>>,
    /// The fields that it runs without, because the server does not know them.
    pub dropped: Box<[String]>,
}

impl Known {
    /// Whether it stays as it is for as long as the object does.
    pub fn is_final(&self) -> bool {
        self.drift.is_none() && self.dropped.is_empty()
    }
}

/// A hash of a manifest's digest and all else that goes into applying it.
pub fn input_hash(release: &Release, digest: u64) -> u64 {
    fingerprint((digest, release.notes.force_sync_generation, &release.key))
}

/// The recent corrections of one object.
#[derive(Clone, Copy)]
pub struct Corrections {
    count: u32,
    last: Instant,
}

impl Corrections {
    fn wait(self) -> Duration {
        self.count.checked_sub(FREE_CORRECTIONS).map_or(Duration::ZERO, slow_retry_delay)
    }

    /// A minute of peace beyond the wait ends a fight.
    fn is_recent(self, now: Instant) -> bool {
        now.duration_since(self.last) < self.wait() + RECHECK_INTERVAL
    }

    /// How long the next one has to wait, if at all.
    pub fn backoff(self, now: Instant) -> Option<Duration> {
        self.wait().checked_sub(now.duration_since(self.last)).filter(|left| !left.is_zero())
    }
}
