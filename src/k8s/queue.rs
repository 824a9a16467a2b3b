//! A work queue: each key is waiting at most once, and is never worked on twice at the same time.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Key;

/// A pass that panics is a bug; the other keys go on, and this one is tried again at leisure.
const AFTER_PANIC: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Queue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Key>,
    /// Keys in `ready`, and running keys that must run again.
    wanted: HashSet<Key>,
    running: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
}

impl State {
    fn add(&mut self, key: Key) {
        if self.wanted.insert(key.clone()) && !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn add_at(&mut self, key: Key, due: Instant) {
        if self.timer_of.get(&key).is_none_or(|set| due < *set) {
            self.cancel_timer(&key);
            self.timer_of.insert(key.clone(), due);
            self.timers.insert((due, key));
        }
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some(due) = self.timer_of.remove(key) {
            self.timers.remove(&(due, key.clone()));
        }
    }

    /// Makes due keys ready, and says when the next is due.
    fn fire_timers(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let (due, key) = self.timers.first()?.clone();
            if due > now {
                return Some(due);
            }
            self.cancel_timer(&key);
            self.add(key);
        }
    }

    fn start(&mut self) -> Option<Key> {
        let key = self.ready.pop_front()?;
        self.wanted.remove(&key);
        self.cancel_timer(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: Key) {
        self.running.remove(&key);
        if self.wanted.contains(&key) {
            self.ready.push_back(key);
        }
    }
}

impl Queue {
    pub fn add(&self, key: Key) {
        self.0.state.lock().add(key);
        self.0.changed.notify_one();
    }

    /// The sooner of two times wins, and a pass that starts earlier serves both. Use it to coalesce bursts.
    pub fn add_after(&self, key: Key, wait: Duration) {
        if let Some(due) = Instant::now().checked_add(wait) {
            self.0.state.lock().add_at(key, due);
            self.0.changed.notify_one();
        }
    }

    /// Whether anybody else still has it.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// How many keys wait for a worker.
    pub fn depth(&self) -> usize {
        self.0.state.lock().wanted.len()
    }

    /// Runs up to `workers` passes at a time until dropped, which cancels them. A pass says when it is due again.
    pub async fn run<Pass>(&self, workers: usize, pass: impl Fn(Key) -> Pass)
    where
        Pass: Future<Output = Option<Duration>> + Send + 'static,
    {
        let mut passes = JoinSet::new();
        loop {
            let next_due = self.0.state.lock().fire_timers(Instant::now());
            while passes.len() < workers {
                let Some(key) = self.0.state.lock().start() else { break };
                let work = AssertUnwindSafe(pass(key.clone())).catch_unwind();
                passes.spawn(async move { (key, work.await.unwrap_or(Some(AFTER_PANIC))) });
            }
            tokio::select! {
                Some(Ok((key, again))) = passes.join_next() => {
                    self.0.state.lock().finish(key.clone());
                    if let Some(wait) = again {
                        self.add_after(key, wait);
                    }
                }
                () = tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {}
                () = self.0.changed.notified() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::new("", name)
    }

    #[test]
    fn a_key_woken_while_it_runs_runs_once_more_afterwards() {
        let mut state = State::default();
        state.add(key("a"));
        state.add(key("a"));
        assert_eq!((state.start(), state.start()), (Some(key("a")), None));
        state.add(key("a"));
        state.add(key("a"));
        assert_eq!(state.start(), None);
        state.finish(key("a"));
        assert_eq!((state.start(), state.start()), (Some(key("a")), None));
    }

    #[test]
    fn the_soonest_timer_wins_and_fires_once() {
        let (mut state, now) = (State::default(), Instant::now());
        let at = |seconds| now + Duration::from_secs(seconds);
        for seconds in [5, 2, 9] {
            state.add_at(key("a"), at(seconds));
        }
        assert_eq!((state.fire_timers(at(1)), state.start()), (Some(at(2)), None));
        assert_eq!((state.fire_timers(at(2)), state.start()), (None, Some(key("a"))));
    }
}
