//! A watch that keeps only a digest of each object, and runs only while a deployment is interested in it.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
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
use crate::k8s::{Key, segment, watch_retry_delay};

/// How long to leave a list that was refused for good.
const AFTER_REFUSAL: Duration = Duration::from_secs(10);
const PAGE_SIZE: u32 = 250;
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
}

impl Mirrors {
    pub fn new(api: Api, signals: Arc<Signals>) -> Self {
        Self { api, signals, running: Mutex::default() }
    }

    /// `namespace` is empty for all.
    pub fn view<'a, T: Digest>(&self, kind: &Kind, namespace: &str, interests: &'a Interests) -> View<'a, T> {
        let id = fingerprint((TypeId::of::<T>(), kind, namespace));
        let mut running = self.running.lock();
        let known = running.get(&id).and_then(Weak::upgrade).and_then(|any| any.downcast::<Running<T>>().ok());
        let watch = known.unwrap_or_else(|| {
            let scope =
                Scope { labels: T::LABELS.into(), metadata_only: T::METADATA_ONLY, ..Scope::new(kind, namespace) };
            let watch = Arc::new(Running::start(id, self.api.clone(), scope, self.signals.clone()));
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
    fn start(id: u64, api: Api, scope: Scope, signals: Arc<Signals>) -> Self {
        let mirror = Arc::new(Mirror {
            id,
            signals,
            entries: RwLock::default(),
            outliving: Mutex::default(),
            state: watch::Sender::new(None),
        });
        let mut task = JoinSet::new();
        task.spawn(mirror.clone().run(api, scope));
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
    async fn run(self: Arc<Self>, api: Api, scope: Scope) {
        let mut failures = 0;
        loop {
            // A watcher would resume a broken watch in silence. A new one lists, which shows if the cluster is there.
            let (mut events, mut pause) = (events(&api, &scope), Duration::ZERO);
            match self.list(&api, &scope, &mut events).await {
                Ok(()) => {
                    self.announce(Ok(()));
                    while let Some(Ok(event)) = events.next().await {
                        self.observe(event);
                        failures = 0;
                    }
                    self.state.send_replace(None);
                }
                Err(failure) => {
                    pause = if failure.is_retryable() { pause } else { AFTER_REFUSAL };
                    self.announce(Err(failure));
                }
            }
            drop(events);
            tokio::time::sleep(pause.max(watch_retry_delay(failures))).await;
            failures += 1;
        }
    }

    /// Whoever looked while the mirror was not complete must look again, and so must all when it goes down.
    fn announce(&self, state: Result<()>) {
        let is_down = state.is_err();
        let was_down = self.state.send_replace(Some(state)).is_some_and(|old| old.is_err());
        if !(is_down && was_down) {
            self.signals.raise((self.id, Topic::State));
        }
    }

    async fn list(&self, api: &Api, scope: &Scope, events: &mut Events) -> Result<(), Failure> {
        let mut entries = BTreeMap::new();
        loop {
            let next = async { events.next().await.transpose().map_err(cause) };
            match api.call(format!("list {}", scope.kind.plural), next).await? {
                Some(Event::InitApply(object)) => entries.extend(T::of(&object).map(|entry| (key_of(&object), entry))),
                Some(Event::InitDone) | None => break,
                Some(Event::Init | Event::Apply(_) | Event::Delete(_)) => {}
            }
        }
        *self.entries.write() = entries;
        Ok(())
    }

    fn observe(&self, event: Event<Value>) {
        let is_deleted = matches!(event, Event::Delete(_));
        let (Event::Apply(object) | Event::Delete(object)) = &event else { return };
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

type Events = BoxStream<'static, watcher::Result<Event<Value>>>;

fn events(api: &Api, scope: &Scope) -> Events {
    match scope.metadata_only {
        true => events_of::<PartialObjectMeta<DynamicObject>>(api, scope),
        false => events_of::<DynamicObject>(api, scope),
    }
}

fn events_of<K>(api: &Api, Scope { kind, namespace, labels, .. }: &Scope) -> Events
where
    K: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    K: Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
{
    let (group, version) = kind.api_version.split_once('/').unwrap_or(("", &kind.api_version));
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, &kind.name), &kind.plural);
    let api: kube::Api<K> = match namespace.is_empty() || !kind.namespaced {
        true => kube::Api::all_with(api.client().clone(), &resource),
        false => kube::Api::namespaced_with(api.client().clone(), &segment(namespace), &resource),
    };
    let label_selector = (!labels.is_empty()).then(|| labels.clone());
    let config = watcher::Config { label_selector, page_size: Some(PAGE_SIZE), ..watcher::Config::default() };
    let untyped = |event: Event<K>| {
        let value = |object: K| serde_json::to_value(object).unwrap_or_default();
        match event {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(value(object)),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(value(object)),
            Event::Delete(object) => Event::Delete(value(object)),
        }
    };
    watcher::watcher(api, config).map(move |event| event.map(untyped)).boxed()
}

fn cause(error: watcher::Error) -> kube::Error {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause,
        WatchError(status) => kube::Error::Api(status),
        NoResourceVersion => kube::Error::Service(Box::new(error)),
    }
}
