//! Secrets or ConfigMaps by name. Only their metadata is watched, so memory holds just the ones that are used.

use std::collections::HashMap;
use std::sync::Arc;

use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use super::{Cache, Cached, Key, Meta, Selection, Subscription, call, found};
use crate::error_handling::ApiError;

pub struct Lookup<K> {
    names: Cache<PartialObjectMeta<K>>,
    contents: Arc<Mutex<Contents<K>>>,
}

/// Each with the number of lists that there had been when it was read.
type Contents<K> = HashMap<Key, (u64, Arc<K>)>;

impl<K> Clone for Lookup<K> {
    fn clone(&self) -> Self {
        Self { names: self.names.clone(), contents: self.contents.clone() }
    }
}

impl<K: Cached<Scope = kube::core::NamespaceResourceScope>> Lookup<K> {
    pub fn new(client: kube::Client, selection: Selection) -> Self {
        Self::over(Cache::new(client, Selection { without_annotations: true, ..selection }))
    }

    /// For a short life, on a cache that something else keeps filled.
    pub fn over(names: Cache<PartialObjectMeta<K>>) -> Self {
        Self { names, contents: Arc::default() }
    }

    pub async fn run(self) {
        let contents = self.contents.clone();
        let _forgetting = self.on_change(move |key| drop(contents.lock().remove(key)));
        self.names.run().await;
    }

    /// The metadata of all objects.
    pub fn names(&self) -> &Cache<PartialObjectMeta<K>> {
        &self.names
    }

    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) -> Subscription {
        self.names.on_change(move |old, new| new.or(old).map(Key::of).iter().for_each(&listener))
    }

    /// The newest resource version that is known, our own writes included. It costs no request.
    pub fn version_of(&self, key: &Key) -> Option<u64> {
        let written = self.known(key).map(|known| known.revision());
        written.max(self.names.get(key).map(|watched| watched.revision()))
    }

    /// For an object that must exist: `None` is confirmed by the server.
    pub async fn get(&self, key: &Key) -> Result<Option<Arc<K>>, ApiError> {
        let watched = self.names.get(key).map(|meta| meta.revision());
        match self.known(key).filter(|known| watched.is_some_and(|watched| known.revision() >= watched)) {
            Some(known) => Ok(Some(known)),
            None => self.get_live(key).await,
        }
    }

    /// For an object that need not exist: absence costs no request.
    pub async fn get_if_present(&self, key: &Key) -> Result<Option<Arc<K>>, ApiError> {
        if self.names.get(key).is_some() { self.get(key).await } else { Ok(None) }
    }

    pub async fn get_live(&self, key: &Key) -> Result<Option<Arc<K>>, ApiError> {
        // No object has such a name, and it must not reach the request's path.
        if !is_valid_name(&key.name) || !is_valid_name(&key.namespace) {
            return Ok(None);
        }
        let answer = call(format!("read {} {key}", K::kind(&())), self.api(&key.namespace).get(&key.name)).await;
        Ok(found(answer)?.map(|object| self.remember(object)))
    }

    pub fn api(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.names.client().clone(), namespace)
    }

    /// Takes in the server's answer to a read or write.
    pub fn remember(&self, mut object: K) -> Arc<K> {
        object.managed_fields_mut().clear();
        let object = Arc::new(object);
        self.contents.lock().insert(Key::of(&*object), (self.names.lists(), object.clone()));
        object
    }

    fn known(&self, key: &Key) -> Option<Arc<K>> {
        let (lists, known) = self.contents.lock().get(key).cloned()?;
        let is_as_listed = || self.names.get(key).is_some_and(|watched| watched.revision() == known.revision());
        (lists == self.names.lists() || is_as_listed()).then_some(known)
    }
}

fn is_valid_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
}
