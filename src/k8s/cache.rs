//! A watched copy of all objects of one kind. Our own writes (see `writes`) show in it at once.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kube::{Api, Client, Resource};
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::guarded::Guarded;
use super::health::Member;
use super::store::{Change, Indexer, Store};
use super::watch::{Event, Follower, News, Watch};
use super::{Key, WATCH_HEALTH, call};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

pub trait Cached:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}
impl<K> Cached for K where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

/// Which objects a cache holds. By default, all in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Saves memory, and keeps out the copy of a Secret that `kubectl apply` leaves in an annotation.
    pub without_annotations: bool,
    pub without_labels: bool,
}

type Listener<K> = Arc<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

pub struct Cache<K>(Arc<Shared<K>>);

struct Shared<K> {
    client: Client,
    selection: Selection,
    store: RwLock<Store<K>>,
    listeners: RwLock<BTreeMap<u64, Listener<K>>>,
    next_listener: AtomicU64,
    /// How many lists have been completed.
    lists: watch::Sender<u64>,
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Listens until dropped.
#[must_use]
pub struct Subscription(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Subscription {
    pub(super) fn new(cancel: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(cancel)))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(cancel) = self.0.take() {
            cancel();
        }
    }
}

/// Finds a cache's objects by something that they refer to.
pub struct Index<K> {
    cache: Cache<K>,
    position: usize,
}

impl<K: Cached> Index<K> {
    /// Sorted by namespace and name.
    pub fn get(&self, term: &Key) -> Vec<Arc<K>> {
        let store = self.cache.0.store.read();
        let keys = store.indexes[self.position].1.get(term).into_iter().flatten();
        keys.filter_map(|key| store.objects.get(key).cloned()).collect()
    }

    pub fn count(&self, term: &Key) -> usize {
        self.cache.0.store.read().indexes[self.position].1.get(term).map_or(0, |keys| keys.len())
    }
}

impl<K: Cached> Cache<K> {
    /// Empty until `run` is polled.
    pub fn new(client: Client, selection: Selection) -> Self {
        Self(Arc::new(Shared {
            client,
            selection,
            store: RwLock::new(Store::new()),
            listeners: RwLock::default(),
            next_listener: AtomicU64::new(0),
            lists: watch::Sender::new(0),
        }))
    }

    /// Lists, then watches, for as long as it is polled.
    pub async fn run(self) {
        let Selection { namespace, labels, fields, .. } = self.0.selection.clone();
        let watch =
            Watch { api: self.api(&namespace.unwrap_or_default()), plural: K::plural(&()).into(), labels, fields };
        watch.run(&Filler { cache: self, health: WATCH_HEALTH.join() }).await;
    }

    /// Waits for the first complete list. Before that, absence from the cache means nothing.
    pub async fn synced(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.0.lists.subscribe().wait_for(|lists| *lists > 0).await;
    }

    /// Versions from before a list cannot be compared with those after it, since etcd may have been restored.
    pub(super) fn lists(&self) -> u64 {
        *self.0.lists.borrow()
    }

    pub fn client(&self) -> &Client {
        &self.0.client
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.0.store.read().objects.get(key).cloned()
    }

    /// Sorted by namespace and name.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.0.store.read().objects.values().cloned().collect()
    }

    /// Sorted by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let store = self.0.store.read();
        let from_there = store.objects.range(Key::new(namespace, "")..);
        from_there.take_while(|(key, _)| &*key.namespace == namespace).map(|(_, object)| object.clone()).collect()
    }

    /// An object whose spec cannot be decoded is cached with an empty one. Ask this before acting on a spec.
    pub fn check_decoded(&self, key: &Key) -> Result<()> {
        self.0.store.read().problems.get(key).map_or(Ok(()), |problem| {
            let message = format!("{} {key} cannot be read: {problem}; correct that field", K::kind(&()));
            Err(Failure::new(Reason::SpecInvalid, message))
        })
    }

    pub fn index(&self, indexer: Indexer<K>) -> Index<K> {
        Index { position: self.0.store.write().add_index(indexer), cache: self.clone() }
    }

    /// Calls `listener` with each object before and after a change, beginning with those already cached.
    /// It runs on the watch's task, so it should do little more than wake a queue.
    pub fn on_change(&self, listener: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) -> Subscription {
        let listener: Listener<K> = Arc::new(listener);
        let id = self.0.next_listener.fetch_add(1, Ordering::Relaxed);
        self.0.listeners.write().insert(id, listener.clone());
        for object in self.list() {
            listener(None, Some(&object));
        }
        let cache = self.clone();
        Subscription::new(move || drop(cache.0.listeners.write().remove(&id)))
    }

    pub(super) fn api(&self, namespace: &str) -> Api<Guarded<K>> {
        let client = self.0.client.clone();
        if namespace.is_empty() { Api::all(client) } else { Api::namespaced(client, namespace) }
    }

    /// Takes in the server's answer to one of our requests.
    pub(super) fn remember(&self, answer: Guarded<K>) -> Arc<K> {
        let (object, change) = self.0.store.write().answered(self.slimmed(answer));
        self.announce(change);
        object
    }

    fn change(&self, change: impl FnOnce(&mut Store<K>) -> Vec<Change<K>>) {
        let changes = change(&mut self.0.store.write());
        self.announce(changes);
    }

    fn slimmed(&self, mut object: Guarded<K>) -> Guarded<K> {
        if self.0.selection.without_annotations {
            object.meta_mut().annotations = None;
        }
        if self.0.selection.without_labels {
            object.meta_mut().labels = None;
        }
        // A copy's lists have no spare room, which the decoder leaves for up to four times their length.
        object.clone()
    }

    fn announce(&self, changes: impl IntoIterator<Item = Change<K>>) {
        for (old, new) in changes {
            let listeners: Vec<_> = self.0.listeners.read().values().cloned().collect();
            for listener in listeners {
                listener(old.as_deref(), new.as_deref());
            }
        }
    }
}

struct Filler<K> {
    cache: Cache<K>,
    health: Member<'static>,
}

impl<K: Cached> Follower<Guarded<K>> for Filler<K> {
    fn see(&self, event: Event<Guarded<K>>) {
        let cache = &self.cache;
        cache.change(|store| {
            Vec::from_iter(match event {
                Event::Listed(object) => store.listed(cache.slimmed(object)),
                Event::Changed(object) => store.observed(cache.slimmed(object)),
                Event::Deleted(object) => store.observed_deletion(&object),
            })
        });
    }

    fn hear(&self, mut news: News) {
        match &mut news {
            News::ListBegun => self.cache.0.store.write().begin_list(),
            News::ListEnded { version, is_restored } => {
                self.cache.change(|store| {
                    // The watch may never have shown a write of ours that was lost.
                    *is_restored |= std::mem::take(&mut store.has_gone_back);
                    store.end_list(*version)
                });
                self.cache.0.lists.send_modify(|lists| *lists += 1);
            }
            News::ListFailed(_) | News::Broken | News::Failing(_) | News::Polling(_) | News::Mended => {}
        }
        self.health.hear(&news);
    }

    async fn call<T: Send>(&self, action: String, request: impl Future<Output = kube::Result<T>> + Send) -> Result<T> {
        Ok(call(action, request).await?)
    }
}
