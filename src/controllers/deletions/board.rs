//! Where the GitRepo controller says how far each sync has come, and where sources wait for news.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::api::deletion::{Broken, Hold, SourceKind, SourceRef};
use crate::controllers::context::coalescing_delay;
use crate::k8s::{Key, Queue};

/// How far one generation and commit of a GitRepo has been turned into Bundles.
#[derive(Clone, Debug, PartialEq)]
pub struct SyncState {
    pub uid: Option<String>,
    pub generation: i64,
    pub commit: String,
    pub is_writing: bool,
    pub unbuilt: Option<Unbuilt>,
}

/// Some folders give no Bundle.
#[derive(Clone, Debug, PartialEq)]
pub struct Unbuilt {
    pub hold: Hold,
    pub broken: Broken,
}

pub struct Board {
    pub queue: Queue,
    syncs: Mutex<HashMap<Key, SyncState>>,
    /// The sources with a deployment that has something to delete, each with the number of its Bundles.
    waiting: Mutex<HashMap<Key, usize>>,
}

/// A source as a key of the queue.
pub fn key_of(source: SourceRef) -> Key {
    Key::new(source.namespace, &format!("{}/{}", source.kind, source.name))
}

pub fn source_of(key: &Key) -> Option<SourceRef<'_>> {
    let (kind, name) = key.name.split_once('/')?;
    Some(SourceRef { kind: kind.parse::<SourceKind>().ok()?, namespace: &key.namespace, name })
}

impl Board {
    pub fn new(queue: Queue) -> Self {
        Self { queue, syncs: Mutex::default(), waiting: Mutex::default() }
    }

    pub fn sync_state(&self, repo: &Key) -> Option<SyncState> {
        self.syncs.lock().get(repo).cloned()
    }

    pub fn post(&self, repo: &Key, state: Option<SyncState>) {
        let before = match state.clone() {
            Some(state) => self.syncs.lock().insert(repo.clone(), state),
            None => self.syncs.lock().remove(repo),
        };
        if before != state {
            self.wake(Some(&repo.namespace));
        }
    }

    /// `None` once it has nothing to delete.
    pub fn set_waiting(&self, source: &Key, bundles: Option<usize>) {
        match bundles {
            Some(bundles) => self.waiting.lock().insert(source.clone(), bundles),
            None => self.waiting.lock().remove(source),
        };
    }

    /// Wakes the waiting sources of one namespace, or of all.
    pub fn wake(&self, namespace: Option<&str>) {
        for (source, bundles) in self.waiting.lock().iter() {
            if namespace.is_none_or(|namespace| namespace == &*source.namespace) {
                self.queue.add_after(source.clone(), coalescing_delay(bundles.saturating_sub(1)));
            }
        }
    }
}
