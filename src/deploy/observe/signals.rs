//! Wakes the deployments that are interested in a change.

use std::any::Any;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Queue};

/// Topics are kept as hashes, since there is one for each deployed object.
pub struct Signals {
    queue: Queue,
    listeners: Mutex<BTreeSet<(u64, Arc<str>)>>,
    namespace: Arc<str>,
}

impl Signals {
    pub fn new(queue: Queue, namespace: &str) -> Self {
        Self { queue, listeners: Mutex::default(), namespace: namespace.into() }
    }

    pub fn raise(&self, topic: impl Hash) {
        let topic = fingerprint(topic);
        let listeners = self.listeners.lock();
        for (_, name) in listeners.range((topic, Arc::from(""))..).take_while(|(found, _)| *found == topic) {
            self.queue.add(Key { namespace: self.namespace.clone(), name: name.clone() });
        }
    }
}

/// What one deployment listens to, and the watches that it keeps alive. Each pass states them afresh.
pub struct Interests {
    signals: Arc<Signals>,
    name: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    topics: HashSet<u64>,
    watches: HashMap<u64, Arc<dyn Any + Send + Sync>>,
    renewed: HashSet<u64>,
}

impl Interests {
    pub fn new(signals: Arc<Signals>, name: &str) -> Self {
        Self { signals, name: name.into(), state: Mutex::default() }
    }

    /// Call it before looking, so that no change falls in between.
    pub fn listen(&self, topic: impl Hash) {
        let topic = fingerprint(topic);
        let mut state = self.state.lock();
        state.renewed.insert(topic);
        if state.topics.insert(topic) {
            self.signals.listeners.lock().insert((topic, self.name.clone()));
        }
    }

    pub(super) fn hold(&self, id: u64, watch: Arc<dyn Any + Send + Sync>) {
        let mut state = self.state.lock();
        state.renewed.insert(id);
        state.watches.insert(id, watch);
    }

    /// Drops whatever was not stated since the last call.
    pub fn drop_stale(&self) {
        let mut state = self.state.lock();
        let renewed = std::mem::take(&mut state.renewed);
        state.watches.retain(|id, _| renewed.contains(id));
        let mut listeners = self.signals.listeners.lock();
        for topic in state.topics.extract_if(|topic| !renewed.contains(topic)) {
            listeners.remove(&(topic, self.name.clone()));
        }
    }
}

impl Drop for Interests {
    fn drop(&mut self) {
        self.state.get_mut().renewed.clear();
        self.drop_stale();
    }
}
