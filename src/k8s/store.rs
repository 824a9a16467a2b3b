//! The objects of a cache, and the rules for which version wins. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::Resource;

use super::guarded::Guarded;
use super::{Key, Meta};

pub(super) type Indexer<K> = fn(&K) -> Vec<Key>;
type KeysByTerm = BTreeMap<Key, BTreeSet<Key>>;
/// An object before and after.
pub(super) type Change<K> = (Option<Arc<K>>, Option<Arc<K>>);

pub(super) struct Store<K> {
    pub objects: BTreeMap<Key, Arc<K>>,
    pub problems: BTreeMap<Key, String>,
    pub indexes: Vec<(Indexer<K>, KeysByTerm)>,
    /// The newest version that the watch has delivered. An answer to a request that is no newer is old news.
    watched: u64,
    /// While listing: the objects that the list has not yet confirmed.
    unconfirmed: BTreeSet<Key>,
}

impl<K: Resource> Store<K> {
    pub fn new() -> Self {
        Self {
            objects: BTreeMap::new(),
            problems: BTreeMap::new(),
            indexes: Vec::new(),
            watched: 0,
            unconfirmed: BTreeSet::new(),
        }
    }

    pub fn add_index(&mut self, indexer: Indexer<K>) -> usize {
        let mut index = KeysByTerm::new();
        for (key, object) in &self.objects {
            for term in indexer(object) {
                index.entry(term).or_default().insert(key.clone());
            }
        }
        self.indexes.push((indexer, index));
        self.indexes.len() - 1
    }

    pub fn begin_list(&mut self) {
        self.unconfirmed = self.objects.keys().cloned().collect();
        self.watched = 0;
    }

    pub fn end_list(&mut self) -> Vec<Change<K>> {
        std::mem::take(&mut self.unconfirmed).iter().filter_map(|key| self.remove(key)).collect()
    }

    /// From a list or the watch. A list wins even with a lower version, which is what a restored etcd gives.
    pub fn observed(&mut self, new: Guarded<K>) -> Option<Change<K>> {
        let key = Key::of(&new);
        self.watched = self.watched.max(new.revision());
        let from_list = self.unconfirmed.remove(&key);
        match self.objects.get(&key).map(|old| old.revision()) {
            Some(old) if old == new.revision() || (old > new.revision() && !from_list) => None,
            Some(_) | None => Some(self.put(key, Arc::new(new.object), new.problem)),
        }
    }

    pub fn observed_deletion(&mut self, gone: &Guarded<K>) -> Option<Change<K>> {
        self.watched = self.watched.max(gone.revision());
        let key = Key::of(gone);
        let was_recreated = self.objects.get(&key)?.revision() > gone.revision();
        if was_recreated { None } else { self.remove(&key) }
    }

    /// From the answer to a request of ours, so that the next pass does not act on what we have just replaced.
    pub fn answered(&mut self, new: Guarded<K>) -> (Arc<K>, Option<Change<K>>) {
        let key = Key::of(&new);
        let is_news = new.revision() > self.objects.get(&key).map_or(self.watched, |old| old.revision());
        let object = Arc::new(new.object);
        let change = is_news.then(|| {
            self.unconfirmed.remove(&key);
            self.put(key, object.clone(), new.problem)
        });
        (object, change)
    }

    fn put(&mut self, key: Key, object: Arc<K>, problem: Option<String>) -> Change<K> {
        let old = self.remove(&key).and_then(|(old, _)| old);
        for (indexer, index) in &mut self.indexes {
            for term in indexer(&object) {
                index.entry(term).or_default().insert(key.clone());
            }
        }
        self.problems.extend(problem.map(|problem| (key.clone(), problem)));
        self.objects.insert(key, object.clone());
        (old, Some(object))
    }

    fn remove(&mut self, key: &Key) -> Option<Change<K>> {
        let old = self.objects.remove(key)?;
        self.problems.remove(key);
        for (indexer, index) in &mut self.indexes {
            for term in indexer(&old) {
                if index.get_mut(&term).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                    index.remove(&term);
                }
            }
        }
        Some((Some(old), None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Cluster;

    fn version(name: &str, revision: u64) -> Guarded<Cluster> {
        let mut cluster = Cluster::default();
        cluster.metadata.name = Some(name.into());
        cluster.metadata.resource_version = Some(revision.to_string());
        cluster.into()
    }

    fn contents(store: &Store<Cluster>) -> Vec<(&str, u64)> {
        store.objects.values().map(|object| (object.name_str(), object.revision())).collect()
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let mut store = Store::new();
        store.answered(version("a", 5));
        assert!(store.observed(version("a", 4)).is_none());
        assert!(store.observed_deletion(&version("a", 3)).is_none());
        assert_eq!(contents(&store), [("a", 5)]);
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let mut store = Store::new();
        store.observed(version("a", 5));
        store.observed_deletion(&version("a", 6));
        store.answered(version("a", 5));
        assert_eq!(contents(&store), []);
    }

    #[test]
    fn a_new_list_drops_what_it_lacks_but_not_what_we_wrote_meanwhile() {
        let mut store = Store::new();
        let index = store.add_index(|_| vec![Key::new("", "all")]);
        store.observed(version("gone", 1));
        store.observed(version("restored", 9));
        store.begin_list();
        store.observed(version("restored", 2));
        store.answered(version("new", 3));
        assert_eq!(store.end_list().len(), 1);
        assert_eq!(contents(&store), [("new", 3), ("restored", 2)]);
        assert_eq!(store.indexes[index].1[&Key::new("", "all")].len(), 2);
    }
}
