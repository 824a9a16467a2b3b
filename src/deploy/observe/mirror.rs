//! A watch that keeps only a digest of each object, and runs only while a deployment is interested in it.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use kube::core::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::signals::{Interests, Signals};
use crate::deploy::client::api::{Api, Scope};
use crate::deploy::model::kind::Kind;
use crate::deploy::model::object::Fields;
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;
use crate::k8s::watch::{Event, Follower, News, Watch};
use crate::k8s::{Key, segment};

const MAX_OUTLIVING: usize = 256;

/// What a mirror keeps of an object. Listeners are woken when it changes.
pub trait Digest: Clone + PartialEq + Send + Sync + 'static {
    const LABELS: &str = "";
    const METADATA_ONLY: bool = false;

    /// `None` if the object is of no interest.
    fn of(object: &Value) -> Option<Self>;

    /// A second name under which a change is announced.
    fn group(&self, _key: &Key) -> Option<Key> {
        None
    }

    fn outlives_object(&self) -> bool {
        false
    }
}

#[derive(Hash)]
enum Topic<'a> {
    /// The mirror has come up or gone down.
    State,
    Any,
    Object(&'a Key),
    Group(&'a Key),
}

/// `None` while the first list, or one after a broken watch, is under way.
type State = Option<Result<()>>;

pub struct Mirrors {
    api: Api,
    signals: Arc<Signals>,
    running: Mutex<HashMap<u64, Weak<dyn Any + Send + Sync>>>,
    restores: Arc<AtomicU64>,
}

impl Mirrors {
    pub fn new(api: Api, signals: Arc<Signals>) -> Self {
        Self { api, signals, running: Mutex::default(), restores: Arc::default() }
    }

    /// Rises when the cluster's etcd turns out to have been restored. Resource versions from before then mean nothing.
    pub fn restores(&self) -> u64 {
        self.restores.load(Ordering::Relaxed)
    }

    /// `namespace` is empty for all.
    pub fn view<'a, T: Digest>(&self, kind: &Kind, namespace: &str, interests: &'a Interests) -> View<'a, T> {
        let id = fingerprint((TypeId::of::<T>(), kind, namespace));
        let mut running = self.running.lock();
        let known = running.get(&id).and_then(Weak::upgrade).and_then(|any| any.downcast::<Running<T>>().ok());
        let watch = known.unwrap_or_else(|| {
            let scope =
                Scope { labels: T::LABELS.into(), metadata_only: T::METADATA_ONLY, ..Scope::new(kind, namespace) };
            let watch = Arc::new(Running::start(id, scope, self));
            running.retain(|_, watch| watch.strong_count() > 0);
            running.insert(id, Arc::downgrade(&watch) as Weak<dyn Any + Send + Sync>);
            watch
        });
        drop(running);
        let mirror = watch.mirror.clone();
        interests.hold(id, watch);
        interests.listen((id, Topic::State));
        View { mirror, interests }
    }
}

/// One deployment's look at a mirror. It is woken when what it has looked at changes.
pub struct View<'a, T> {
    mirror: Arc<Mirror<T>>,
    interests: &'a Interests,
}

impl<T: Digest> View<'_, T> {
    /// Waits until the mirror is complete, or cannot be.
    pub async fn synced(self) -> Result<Self> {
        let mut states = self.mirror.state.subscribe();
        let state = states.wait_for(Option::is_some).await.ok().and_then(|state| state.clone());
        state.unwrap_or(Ok(())).map(|()| self)
    }

    /// For after `synced`. A list that has just begun anew is no reason to know less.
    pub fn last_known(&self, key: &Key) -> Option<T> {
        self.interests.listen((self.mirror.id, Topic::Object(key)));
        self.mirror.entries.read().get(key).cloned()
    }

    /// A group's members, all of whose keys begin with `prefix`.
    pub fn group(&self, group: &Key, prefix: &Key) -> Vec<(Key, T)> {
        self.interests.listen((self.mirror.id, Topic::Group(group)));
        let entries = self.mirror.entries.read();
        let is_under = |key: &Key| {
            (prefix.namespace.is_empty() || key.namespace == prefix.namespace) && key.name.starts_with(&*prefix.name)
        };
        let under = entries.range(prefix..).take_while(|(key, _)| is_under(key));
        let members = under.filter(|(key, entry)| entry.group(key).as_ref() == Some(group));
        members.map(|(key, entry)| (key.clone(), entry.clone())).collect()
    }

    /// Looks through everything, without listening.
    pub fn search<R>(&self, pick: impl Fn(&Key, &T) -> Option<R>) -> Vec<R> {
        self.mirror.entries.read().iter().filter_map(|(key, entry)| pick(key, entry)).collect()
    }

    pub fn listen_to_all(&self) {
        self.interests.listen((self.mirror.id, Topic::Any));
    }
}

/// Dropping it ends the watch.
struct Running<T> {
    mirror: Arc<Mirror<T>>,
    _task: JoinSet<()>,
}

impl<T: Digest> Running<T> {
    fn start(id: u64, scope: Scope, all: &Mirrors) -> Self {
        let mirror = Arc::new(Mirror {
            id,
            signals: all.signals.clone(),
            entries: RwLock::default(),
            outliving: Mutex::default(),
            state: watch::Sender::new(None),
        });
        let mut task = JoinSet::new();
        let (api, restores) = (all.api.clone(), all.restores.clone());
        let filler =
            Filler { mirror: mirror.clone(), api, restores, listed: Mutex::default(), failure: Mutex::default() };
        match scope.metadata_only {
            true => task.spawn(filler.run::<PartialObjectMeta<DynamicObject>>(scope)),
            false => task.spawn(filler.run::<DynamicObject>(scope)),
        };
        Self { mirror, _task: task }
    }
}

struct Mirror<T> {
    id: u64,
    signals: Arc<Signals>,
    entries: RwLock<BTreeMap<Key, T>>,
    outliving: Mutex<VecDeque<Key>>,
    state: watch::Sender<State>,
}

impl<T: Digest> Mirror<T> {
    /// Whoever looked while the mirror was not complete must look again, and so must all when it goes down.
    fn announce(&self, state: Result<()>) {
        let is_down = state.is_err();
        let was_down = self.state.send_replace(Some(state)).is_some_and(|old| old.is_err());
        if !(is_down && was_down) {
            self.signals.raise((self.id, Topic::State));
        }
    }

    fn observe(&self, object: &Value, is_deleted: bool) {
        let key = key_of(object);
        let new = T::of(object).filter(|entry| !is_deleted || entry.outlives_object());
        let mut entries = self.entries.write();
        let old = match new.clone() {
            Some(entry) => entries.insert(key.clone(), entry),
            None => entries.remove(&key),
        };
        if is_deleted && new.is_some() {
            let mut outliving = self.outliving.lock();
            outliving.push_front(key.clone());
            let surplus = outliving.len().min(MAX_OUTLIVING);
            outliving.drain(surplus..).for_each(|oldest| drop(entries.remove(&oldest)));
        }
        drop(entries);
        if old != new {
            self.signals.raise((self.id, Topic::Any));
            self.signals.raise((self.id, Topic::Object(&key)));
            for group in old.iter().chain(&new).filter_map(|entry| entry.group(&key)) {
                self.signals.raise((self.id, Topic::Group(&group)));
            }
        }
    }
}

fn key_of(object: &Value) -> Key {
    Key::new(object.text("metadata.namespace"), object.text("metadata.name"))
}

/// Keeps a mirror filled.
struct Filler<T> {
    mirror: Arc<Mirror<T>>,
    api: Api,
    restores: Arc<AtomicU64>,
    /// The list that is under way.
    listed: Mutex<BTreeMap<Key, T>>,
    /// While the watch keeps failing, a list is soon out of date, and must not pass for the present.
    failure: Mutex<Option<Failure>>,
}

impl<T: Digest> Filler<T> {
    async fn run<K>(self, Scope { kind, namespace, labels, .. }: Scope)
    where
        K: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
        K: Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned + Send,
    {
        let (group, version) = kind.api_version.split_once('/').unwrap_or(("", &kind.api_version));
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, &kind.name), &kind.plural);
        let api: kube::Api<K> = match namespace.is_empty() || !kind.namespaced {
            true => kube::Api::all_with(self.api.client().clone(), &resource),
            false => kube::Api::namespaced_with(self.api.client().clone(), &segment(&namespace), &resource),
        };
        let labels = Some(labels).filter(|labels| !labels.is_empty());
        Watch { api, plural: kind.plural, labels, fields: None }.run(&self).await;
    }
}

impl<K: serde::Serialize, T: Digest> Follower<K> for Filler<T> {
    fn see(&self, event: Event<K>) {
        // It has just been read from JSON.
        let value = |object: K| serde_json::to_value(object).unwrap_or_default();
        match event {
            Event::Listed(object) => {
                let object = value(object);
                self.listed.lock().extend(T::of(&object).map(|entry| (key_of(&object), entry)));
            }
            Event::Changed(object) => self.mirror.observe(&value(object), false),
            Event::Deleted(object) => self.mirror.observe(&value(object), true),
        }
    }

    fn hear(&self, news: News) {
        let (mirror, mut failure) = (&self.mirror, self.failure.lock());
        let is_down = mirror.state.borrow().as_ref().is_some_and(Result::is_err);
        match news {
            News::ListBegun => self.listed.lock().clear(),
            News::ListEnded { is_restored, .. } => {
                self.restores.fetch_add(is_restored.into(), Ordering::Relaxed);
                *mirror.entries.write() = std::mem::take(&mut self.listed.lock());
                mirror.announce(failure.clone().map_or(Ok(()), Err));
            }
            News::ListFailed(cause) => mirror.announce(Err(cause)),
            News::Broken if is_down => {}
            News::Broken => drop(mirror.state.send_replace(None)),
            News::Failing(cause) => {
                *failure = Some(cause.clone());
                // A list's failure says more.
                if !is_down {
                    mirror.announce(Err(cause));
                }
            }
            News::Mended if failure.take().is_some() => mirror.announce(Ok(())),
            News::Mended | News::Polling(_) => {}
        }
    }

    async fn call<R: Send>(&self, action: String, request: impl Future<Output = kube::Result<R>> + Send) -> Result<R> {
        Ok(self.api.call(action, request).await?)
    }
}
