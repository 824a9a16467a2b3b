//! Lists one kind and watches it, and notices when the watch can no longer be believed.
//!
//! The server is asked to end each watch after half a minute. One that ends on time was alive, and is resumed. One that
//! ends in any other way is followed by a new list, since a server whose etcd was restored would resume it from a
//! version that it has yet to reach, and say nothing.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::client::conflicts;
use super::history::History;
use super::renewal::Renewal;
use super::{Key, Meta, WATCH_HEALTH};
use crate::api::Reason;
use crate::error_handling::{ApiError, Failure, Result, backoff};

/// Objects in one page of a list. A Bundle can be a megabyte.
const PAGE_SIZE: u32 = 200;
/// After a list, so that it is soon known whether watching works.
const TRIAL_SECONDS: u32 = 2;
const POLL_SECONDS: u32 = 10;
const START_DEADLINE: Duration = Duration::from_secs(10);
/// How late an answer may be before its connection counts as dead.
const GRACE: Duration = Duration::from_secs(5);
const MAX_PINGS: usize = 4;
/// How long a watch may be down before it counts as failing.
const PATIENCE: Duration = Duration::from_secs(10);
/// Short, because nothing is noticed meanwhile, and asking a server that is away costs it nothing.
const LONGEST_PAUSE_IN_OUTAGE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// About one object.
pub(crate) enum Event<K> {
    Listed(K),
    Changed(K),
    Deleted(K),
}

/// About the watch itself.
pub(crate) enum News {
    ListBegun,
    /// `is_restored`: the server has lost changes that it showed before, so earlier versions mean nothing.
    ListEnded {
        version: u64,
        is_restored: bool,
    },
    ListFailed(Failure),
    /// Changes may be missed until the next list.
    Broken,
    /// It has been down for too long. Lists go on, and may succeed.
    Failing(Failure),
    /// The server cannot watch until it is restarted, so frequent lists stand in.
    Polling(Failure),
    /// Ends `Failing` and `Polling`.
    Mended,
}

pub(crate) trait Follower<K>: Sync {
    fn see(&self, event: Event<K>);

    fn hear(&self, news: News);

    /// Makes one request, as `k8s::call` does.
    fn call<T: Send>(
        &self,
        action: String,
        request: impl Future<Output = kube::Result<T>> + Send,
    ) -> impl Future<Output = Result<T>> + Send;
}

/// What to watch.
pub(crate) struct Watch<K> {
    pub api: Api<K>,
    /// For messages.
    pub plural: String,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

enum Break {
    Silent,
    Cut,
    Failed(kube::Error),
}

/// A time without a working watch.
struct Gap {
    since: Instant,
    cause: String,
    is_list_failing: bool,
    is_announced: bool,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send> Watch<K> {
    /// Goes on for as long as it is polled.
    pub async fn run(&self, follower: &impl Follower<K>) {
        let (mut history, mut renewal, mut gap) = (History::default(), Renewal::default(), None);
        loop {
            let longest_pause = match announcing(&mut gap, follower, self.list(follower, &mut history)).await {
                Ok(version) => {
                    if gap.as_ref().is_some_and(|gap| gap.is_list_failing) {
                        close(&mut gap, follower);
                    }
                    self.follow(follower, version, &mut history, &mut renewal, &mut gap).await;
                    LONGEST_PAUSE
                }
                Err(failure) => {
                    self.widen(&mut gap, Instant::now(), failure.to_string()).is_list_failing = true;
                    let longest_pause = if failure.is_retryable() { LONGEST_PAUSE_IN_OUTAGE } else { LONGEST_PAUSE };
                    follower.hear(News::ListFailed(failure));
                    longest_pause
                }
            };
            let pause = gap.as_ref().map_or(longest_pause, |gap| backoff(gap.since.elapsed()).min(longest_pause));
            announcing(&mut gap, follower, sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0))).await;
        }
    }

    /// Returns the version to watch from.
    async fn list(&self, follower: &impl Follower<K>, history: &mut History) -> Result<String> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        (params.label_selector, params.field_selector) = (self.labels.clone(), self.fields.clone());
        let (mut listed, mut is_restored) = (History::default(), false);
        follower.hear(News::ListBegun);
        loop {
            let page = follower.call(format!("list {}", self.plural), self.api.list(&params)).await?;
            for object in page.items {
                is_restored |= history.has_newer(&Key::of(&object), object.revision());
                listed.note(&Key::of(&object), object.revision());
                follower.see(Event::Listed(object));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let text = page.metadata.resource_version.unwrap_or_default();
                // An aggregated API's versions need not be numbers. Then nothing follows from them.
                let version = text.parse().unwrap_or_default();
                is_restored |= history.is_past(version);
                listed.reach(version);
                *history = listed;
                if is_restored {
                    tracing::warn!(kind = self.plural, "the cluster has gone back in time, as after a restore");
                }
                follower.hear(News::ListEnded { version, is_restored });
                return Ok(text);
            }
        }
    }

    /// Watches until a new list is needed.
    async fn follow(
        &self,
        follower: &impl Follower<K>,
        mut version: String,
        history: &mut History,
        renewal: &mut Renewal,
        gap: &mut Option<Gap>,
    ) {
        let (mut is_trial, mut checked_at) = (true, None);
        let broken = loop {
            if is_trial && let Some(ahead) = self.lost_version().await {
                break self.poll(follower, history, ahead).await;
            }
            let (began, seconds) = (Instant::now(), if is_trial { TRIAL_SECONDS } else { renewal.seconds() });
            match announcing(gap, follower, self.watch(|event| follower.see(event), seconds, &mut version, history))
                .await
            {
                Ok(()) => close(gap, follower),
                Err(Break::Silent) => break Break::Silent,
                Err(broken) => {
                    if renewal.is_shortened_by_cut_after(began.elapsed()) {
                        tracing::warn!(kind = self.plural, "a proxy cuts long requests, so watches are renewed sooner");
                    }
                    break broken;
                }
            }
            // Once a whole watch has passed this check, only a conflict calls for another, so an idle process asks nothing.
            let conflicts = Some(conflicts());
            if checked_at != conflicts {
                match self.stored_version().await {
                    Some(stored) if history.is_past(stored) => {
                        break self.poll(follower, history, history.reached()).await;
                    }
                    Some(_) if !is_trial => checked_at = conflicts,
                    Some(_) | None => {}
                }
            }
            is_trial = false;
        };
        let (action, now) = (format!("watch {}", self.plural), Instant::now());
        let is_silent = matches!(broken, Break::Silent);
        let (since, cause) = match broken {
            // The kind has no watch at all, so lists are the best that there is.
            Break::Failed(kube::Error::Api(status)) if status.code == 405 => return close(gap, follower),
            Break::Failed(error) => (now, ApiError::new(action, error).to_string()),
            Break::Cut => (now, format!("cannot {action}: the connection is closed early")),
            Break::Silent => (now - GRACE, format!("cannot {action}: the connection has gone silent")),
        };
        self.widen(gap, since, cause);
        follower.hear(News::Broken);
        if is_silent {
            announcing(gap, follower, self.shed_dead_connections()).await;
        }
    }

    /// It is behind the watch if etcd was restored under a running API server, whose watches then stay open and show
    /// nothing new. `None` without an answer.
    async fn stored_version(&self) -> Option<u64> {
        self.version_of(ListParams::default().limit(1)).await
    }

    /// After a restore, the version that the server's watches are at, if etcd is behind it. A watch that began then would
    /// replay the lost changes.
    async fn lost_version(&self) -> Option<u64> {
        WATCH_HEALTH.since_restore()?;
        let watched = self.version_of(ListParams::default().fields("metadata.name=-").match_any()).await?;
        (1..watched).contains(&self.stored_version().await?).then_some(watched)
    }

    async fn version_of(&self, list: ListParams) -> Option<u64> {
        let page = timeout(GRACE, self.api.list_metadata(&list)).await.ok()?.ok()?;
        Some(page.metadata.resource_version?.parse().unwrap_or_default())
    }

    /// Lists again and again, until the API server is restarted or etcd has caught up with it.
    async fn poll(&self, follower: &impl Follower<K>, history: &mut History, ahead: u64) -> Break {
        let message = "etcd has been restored under a running API server, whose watches now show nothing; \
                       restart the API servers";
        tracing::warn!(kind = self.plural, "{message}");
        follower.hear(News::Polling(Failure::new(Reason::WatchFailing, message)));
        let broken = loop {
            if self.list(follower, history).await.is_err() || history.reached() >= ahead {
                break Break::Cut;
            }
            // This only tells of a restart. From the list's version, it would replay the changes that were lost.
            if let Err(broken) = self.watch(drop, POLL_SECONDS, &mut ahead.to_string(), &mut History::default()).await {
                break broken;
            }
        };
        // No watch has shown what was written meanwhile, so the next list could not tell that it was lost.
        history.reach(u64::MAX);
        follower.hear(News::Mended);
        broken
    }

    /// One request, which the server should end after `seconds`.
    async fn watch(
        &self,
        see: impl Fn(Event<K>),
        seconds: u32,
        version: &mut String,
        history: &mut History,
    ) -> Result<(), Break> {
        let mut params = WatchParams::default().timeout(seconds);
        (params.label_selector, params.field_selector) = (self.labels.clone(), self.fields.clone());
        let (asked, length) = (Instant::now(), Duration::from_secs(seconds.into()));
        let from = version.clone();
        let started = timeout(START_DEADLINE, self.api.watch(&params, &from)).await.map_err(|_| Break::Silent)?;
        let (mut events, end) = (started.map_err(Break::Failed)?.boxed(), Instant::now() + length);
        while let Some(event) =
            timeout_at(end.max(Instant::now()) + GRACE, events.next()).await.map_err(|_| Break::Silent)?
        {
            let (object, seen): (K, fn(K) -> Event<K>) = match event.map_err(Break::Failed)? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, Event::Changed),
                WatchEvent::Deleted(object) => (object, Event::Deleted),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    history.reach(version.parse().unwrap_or_default());
                    continue;
                }
                WatchEvent::Error(status) => return Err(Break::Failed(kube::Error::Api(status.boxed()))),
            };
            *version = object.resource_version().ok_or(Break::Cut)?;
            history.note(&Key::of(&object), object.revision());
            see(seen(object));
        }
        // The server's clock may run a little faster than ours.
        if asked.elapsed() < length.mul_f64(0.95) { Err(Break::Cut) } else { Ok(()) }
    }

    /// What silenced one connection has often silenced the client's idle ones too, and a list would wait long on each.
    async fn shed_dead_connections(&self) {
        let client = self.api.clone().into_client();
        for _ in 0..MAX_PINGS {
            if timeout(GRACE, client.apiserver_version()).await.is_ok() {
                return;
            }
        }
    }

    fn widen<'a>(&self, gap: &'a mut Option<Gap>, since: Instant, cause: String) -> &'a mut Gap {
        // Once is no news: a CRD's first watch is always refused, and any watch may expire.
        if gap.is_some() {
            tracing::warn!(kind = self.plural, "{}; trying again", Failure::new(Reason::WatchFailing, &cause));
        }
        let gap = gap.get_or_insert(Gap { since, cause: String::new(), is_list_failing: false, is_announced: false });
        gap.cause = cause;
        gap
    }
}

fn close<K>(gap: &mut Option<Gap>, follower: &impl Follower<K>) {
    if gap.take().is_some_and(|gap| gap.is_announced) {
        follower.hear(News::Mended);
    }
}

/// Does `work`, and tells the follower if the gap grows too long meanwhile.
async fn announcing<K, T>(gap: &mut Option<Gap>, follower: &impl Follower<K>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Some(gap) = gap.as_mut().filter(|gap| !gap.is_announced) {
        if let Ok(done) = timeout_at(gap.since + PATIENCE, &mut work).await {
            return done;
        }
        gap.is_announced = true;
        let advice = "changes are noticed late or never; check the API server, and any proxy on the way to it";
        let failure = Failure::new(Reason::WatchFailing, format!("{}, so {advice}", gap.cause));
        tracing::warn!(reason = %failure.reason, "{failure}");
        follower.hear(News::Failing(failure));
    }
    work.await
}

#[deprecated(note = "watches take their pauses from `error_handling::backoff`")]
pub fn watch_retry_delay(failures: u32) -> Duration {
    backoff(backoff(Duration::ZERO).saturating_mul(failures)).min(LONGEST_PAUSE_IN_OUTAGE)
}
