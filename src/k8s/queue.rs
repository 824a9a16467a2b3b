//! A work queue: each key is waiting at most once, and is never worked on twice at the same time.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Key;
use crate::error_handling::RECHECK_INTERVAL;
use crate::work::{Worker, caught};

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
    /// Each with the means to tell its pass that it is wanted again.
    running: HashMap<Key, watch::Sender<()>>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
}

impl State {
    fn add(&mut self, key: Key) {
        let is_new = self.wanted.insert(key.clone());
        match self.running.get(&key) {
            Some(wakes) => wakes.send_replace(()),
            None if is_new => self.ready.push_back(key),
            None => {}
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
        self.running.insert(key.clone(), watch::Sender::default());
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
    /// One that has stepped aside to wait for slow work is not counted.
    pub async fn run<Pass>(&self, workers: usize, pass: impl Fn(Key) -> Pass)
    where
        Pass: Future<Output = Option<Duration>> + Send + 'static,
    {
        let (mut passes, workers) = (JoinSet::new(), Arc::new(Semaphore::new(workers)));
        loop {
            let next_due = self.0.state.lock().fire_timers(Instant::now());
            let has_ready = !self.0.state.lock().ready.is_empty();
            tokio::select! {
                Ok(worker) = workers.clone().acquire_owned(), if has_ready => {
                    let Some((key, wakes)) = self.start() else { continue };
                    let work = Worker::run(worker, wakes, caught(Box::pin(pass(key.clone()))));
                    passes.spawn(async move {
                        let again = work.await.unwrap_or_else(|failure| {
                            tracing::error!(object = %key, reason = %failure.reason, "{failure}");
                            Some(RECHECK_INTERVAL)
                        });
                        (key, again)
                    });
                }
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

    fn start(&self) -> Option<(Key, watch::Receiver<()>)> {
        let mut state = self.0.state.lock();
        let key = state.start()?;
        let wakes = state.running.get(&key)?.subscribe();
        Some((key, wakes))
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

    #[tokio::test]
    async fn one_worker_gets_past_passes_that_wait_aside_or_panic_and_a_waiting_one_hears_its_wake() {
        let (queue, done) = (Queue::default(), Arc::new(Notify::new()));
        ["slow", "panics", "waker"].into_iter().for_each(|name| queue.add(key(name)));
        let pass = |it: Key| {
            let (queue, done) = (queue.clone(), done.clone());
            async move {
                match &*it.name {
                    "slow" => {
                        crate::work::aside(crate::work::wakes().next()).await;
                        done.notify_one();
                    }
                    "waker" => queue.add(key("slow")),
                    _ => panic!("on purpose"),
                }
                None
            }
        };
        tokio::select! {
            () = queue.run(1, pass) => panic!("the queue ended"),
            heard = tokio::time::timeout(Duration::from_secs(60), done.notified()) => heard.unwrap(),
        }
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
