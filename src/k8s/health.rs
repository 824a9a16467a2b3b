//! How the watches that this process cannot do without are faring.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Subscription;
use super::watch::News;
use crate::error_handling::Failure;

/// Every `Cache` reports here. All of a process's are on one cluster: the controller's own, or an agent's upstream.
pub(crate) static WATCH_HEALTH: LazyLock<WatchHealth> = LazyLock::new(WatchHealth::default);

#[derive(Default)]
pub(crate) struct WatchHealth {
    state: watch::Sender<State>,
    listeners: Mutex<BTreeMap<u64, Arc<dyn Fn() + Send + Sync>>>,
    next_id: AtomicU64,
}

#[derive(Default)]
struct State {
    watches: BTreeMap<u64, Standing>,
    restores: u64,
    restored_at: Option<Instant>,
}

#[derive(Default)]
struct Standing {
    failure: Option<Failure>,
    is_broken: bool,
    /// It was broken when a restore was noticed, and has not listed since.
    is_outdated: bool,
}

/// One watch's place in the record, until dropped.
pub(crate) struct Member<'a> {
    health: &'a WatchHealth,
    id: u64,
}

impl WatchHealth {
    pub fn join(&self) -> Member<'_> {
        Member { health: self, id: self.next_id.fetch_add(1, Ordering::Relaxed) }
    }

    /// `WatchFailing`, while any watch has been down for too long.
    pub fn failure(&self) -> Option<Failure> {
        self.state.borrow().watches.values().find_map(|watch| watch.failure.clone())
    }

    /// Whether some watch may be missing changes at this moment, however briefly.
    pub fn is_any_broken(&self) -> bool {
        self.state.borrow().watches.values().any(|watch| watch.is_broken)
    }

    /// How long ago a restore of etcd was last noticed.
    pub fn since_restore(&self) -> Option<Duration> {
        self.state.borrow().restored_at.map(|at| at.elapsed())
    }

    /// Calls `listener` when `failure` comes or goes.
    pub fn on_change(&'static self, listener: impl Fn() + Send + Sync + 'static) -> Subscription {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.listeners.lock().insert(id, Arc::new(listener));
        Subscription::new(move || drop(self.listeners.lock().remove(&id)))
    }

    /// Runs `work` on caches that hold nothing from before a restore of etcd, and drops it at the next restore: what it
    /// remembers is then about a cluster that is no more.
    pub async fn until_restored(&self, work: impl Future<Output = ()>) {
        let mut states = self.state.subscribe();
        let is_fresh = |state: &State| state.watches.values().all(|watch| !watch.is_outdated);
        let Ok(restores) = states.wait_for(is_fresh).await.map(|state| state.restores) else { return };
        // The answer holds a lock, which the work may need while it is dropped.
        let restored = async { drop(states.wait_for(|state| state.restores != restores).await) };
        tokio::select! {
            biased;
            () = restored => {}
            () = work => {}
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let is_failing = |state: &State| state.watches.values().any(|watch| watch.failure.is_some());
        let mut has_turned = false;
        self.state.send_modify(|state| {
            let was_failing = is_failing(state);
            change(state);
            has_turned = was_failing != is_failing(state);
        });
        if has_turned {
            let listeners: Vec<_> = self.listeners.lock().values().cloned().collect();
            listeners.iter().for_each(|listener| listener());
        }
    }
}

impl Member<'_> {
    pub fn hear(&self, news: &News) {
        match news {
            News::Broken => self.update(|own| own.is_broken = true),
            News::Failing(failure) | News::Polling(failure) => self.update(|own| own.failure = Some(failure.clone())),
            News::Mended => self.update(|own| own.failure = None),
            News::ListEnded { is_restored, .. } => {
                self.update(|own| (own.is_broken, own.is_outdated) = (false, false));
                if *is_restored {
                    self.health.update(|state| {
                        (state.restores, state.restored_at) = (state.restores + 1, Some(Instant::now()));
                        state.watches.values_mut().for_each(|watch| watch.is_outdated = watch.is_broken);
                    });
                }
            }
            News::ListBegun | News::ListFailed(_) => {}
        }
    }

    fn update(&self, change: impl FnOnce(&mut Standing)) {
        self.health.update(|state| change(state.watches.entry(self.id).or_default()));
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.health.update(|state| drop(state.watches.remove(&self.id)));
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;
    use crate::api::Reason;

    fn listed(is_restored: bool) -> News {
        News::ListEnded { version: 1, is_restored }
    }

    #[tokio::test]
    async fn a_restore_ends_the_work_and_the_next_waits_for_every_broken_watch() {
        let health = WatchHealth::default();
        let (quick, slow) = (health.join(), health.join());
        let mut before = pin!(health.until_restored(pending()));
        [&quick, &slow].iter().for_each(|watch| watch.hear(&News::Broken));
        assert!(before.as_mut().now_or_never().is_none());

        quick.hear(&listed(true));
        assert!(before.now_or_never().is_some());
        let mut after = pin!(health.until_restored(ready(())));
        assert!(after.as_mut().now_or_never().is_none());
        slow.hear(&listed(false));
        assert!(after.now_or_never().is_some());
    }

    #[test]
    fn a_failure_outlasts_a_list_but_not_its_watch() {
        let health = WatchHealth::default();
        let watch = health.join();
        watch.hear(&News::Failing(Failure::new(Reason::WatchFailing, "refused")));
        watch.hear(&listed(false));
        assert!(health.failure().is_some());
        drop(watch);
        assert_eq!(health.failure(), None);
    }
}
