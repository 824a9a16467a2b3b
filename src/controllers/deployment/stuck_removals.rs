//! Failures to remove a deployment that its own status cannot tell of, because it is gone or has said its last word.
//! Its Bundle lists them while it exists, and its Cluster afterwards.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use crate::api::{FailureEntry, Time};
use crate::error_handling::Failure;
use crate::k8s::Key;

pub(crate) static STUCK_REMOVALS: LazyLock<StuckRemovals> = LazyLock::new(StuckRemovals::default);

/// By BundleDeployment.
#[derive(Default)]
pub(crate) struct StuckRemovals(watch::Sender<BTreeMap<Key, Stuck>>);

pub(crate) struct Stuck {
    entry: FailureEntry,
    is_shown: bool,
}

impl StuckRemovals {
    /// After each try. What may pass by itself is shown only once it has outlasted `budget`.
    pub fn note(&self, deployment: &Key, failure: Option<&Failure>, budget: Duration) {
        let Some(failure) = failure.filter(|failure| !failure.is_wait()) else {
            return self.forget(|it| it == deployment);
        };
        self.0.send_if_modified(|all| {
            let old = all.get(deployment);
            // The first words stand, or each try could be a write.
            if old.is_some_and(|old| old.is_shown && old.entry.reason == failure.reason) {
                return false;
            }
            let since = old.map_or_else(Time::now, |old| old.entry.since);
            let is_shown =
                !failure.is_retryable() || Timestamp::now().duration_since(since.timestamp()).unsigned_abs() > budget;
            let failure = failure.clone().context(format_args!("removing bundle {}", deployment.name));
            let failure = failure.in_bundle(&deployment.name);
            let (reason, class, message) = (failure.reason, failure.class(), failure.message().to_owned());
            let entry =
                FailureEntry { reason, class, message, since, place: *failure.place, ..FailureEntry::default() };
            all.insert(deployment.clone(), Stuck { entry, is_shown }).is_some_and(|old| old.is_shown) || is_shown
        });
    }

    pub fn forget(&self, is_over: impl Fn(&Key) -> bool) {
        self.0.send_if_modified(|all| {
            all.extract_if(.., |key, _| is_over(key)).filter(|(_, it)| it.is_shown).count() > 0
        });
    }

    pub fn shown(&self, is_wanted: impl Fn(&Key) -> bool) -> Vec<FailureEntry> {
        let all = self.0.borrow();
        all.iter().filter(|(key, it)| it.is_shown && is_wanted(key)).map(|(_, it)| it.entry.clone()).collect()
    }

    /// Calls `wake` after each change to what is shown. It never returns.
    pub async fn on_change(&self, wake: impl Fn()) {
        let mut changes = self.0.subscribe();
        while changes.changed().await.is_ok() {
            wake();
        }
    }
}
