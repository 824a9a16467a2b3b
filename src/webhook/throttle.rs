//! Spaces out the hooks for one GitRepo: the first at once, then at intervals, and never losing the last.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error_handling::retry_delay;
use crate::k8s::Key;

pub const INTERVAL: Duration = Duration::from_secs(1);
/// After a hook that has shown the secret, and so is no stranger's.
pub const SIGNED_INTERVAL: Duration = Duration::from_millis(100);
/// A hook that cannot be passed on for five minutes is left to polling.
const MAX_ATTEMPTS: u32 = 16;

/// A key has an entry while its task runs. The value is the commit of the newest hook that still waits.
#[derive(Clone, Default)]
pub struct Throttle(Arc<Mutex<HashMap<Key, Option<String>>>>);

impl Throttle {
    /// `deliver` says whether it succeeded; if not, it is called again.
    pub fn submit<Delivery>(
        &self,
        key: Key,
        commit: String,
        interval: Duration,
        deliver: impl Fn(Key, String) -> Delivery + Send + 'static,
    ) where
        Delivery: Future<Output = bool> + Send,
    {
        if self.0.lock().insert(key.clone(), Some(commit)).is_some() {
            return;
        }
        let throttle = self.clone();
        tokio::spawn(async move {
            let (mut undelivered, mut failures) = (None, 0);
            while let Some(commit) = throttle.next(&key, undelivered.take()) {
                failures = if deliver(key.clone(), commit.clone()).await { 0 } else { failures + 1 };
                undelivered = (1..MAX_ATTEMPTS).contains(&failures).then_some(commit);
                tokio::time::sleep(if failures == 0 { interval } else { retry_delay(failures - 1) }).await;
            }
        });
    }

    /// With nothing left to deliver the entry goes, under the same lock, so that no hook slips between.
    fn next(&self, key: &Key, undelivered: Option<String>) -> Option<String> {
        let mut waiting = self.0.lock();
        let next = waiting.get_mut(key).and_then(Option::take).or(undelivered);
        if next.is_none() {
            waiting.remove(key);
        }
        next
    }
}
