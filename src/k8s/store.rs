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
    /// While listing: the objects from before the list that it has not yet confirmed.
    unconfirmed: BTreeSet<Key>,
    /// While listing: those that only an answer has shown since it began.
    unlisted: Option<BTreeSet<Key>>,
    /// A list had an older version of some object, so the server has lost a write. The reader resets it.
    pub has_gone_back: bool,
}

impl<K: Resource> Store<K> {
    pub fn new() -> Self {
        Self {
            objects: BTreeMap::new(),
            problems: BTreeMap::new(),
            indexes: Vec::new(),
            watched: 0,
            unconfirmed: BTreeSet::new(),
            unlisted: None,
            has_gone_back: false,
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
        (self.watched, self.unlisted) = (0, Some(BTreeSet::new()));
    }

    /// A list wins over what was there before it even with a lower version, which is what a restored etcd gives.
    pub fn listed(&mut self, new: Guarded<K>) -> Option<Change<K>> {
        let key = Key::of(&new);
        self.unlisted.as_mut().map(|unlisted| unlisted.remove(&key));
        if !self.unconfirmed.remove(&key) {
            return self.observed(new);
        }
        self.has_gone_back |= self.objects.get(&key).is_some_and(|old| old.revision() > new.revision());
        let is_same = self.objects.get(&key).is_some_and(|old| old.meta() == new.meta());
        (!is_same).then(|| self.put(key, Arc::new(new.object), new.problem))
    }

    /// Drops what the list of this version lacks, unless it was written later.
    pub fn end_list(&mut self, version: u64) -> Vec<Change<K>> {
        self.watched = version;
        let mut gone = self.unlisted.take().unwrap_or_default();
        gone.retain(|key| self.objects.get(key).is_some_and(|object| object.revision() <= version));
        gone.append(&mut self.unconfirmed);
        gone.iter().filter_map(|key| self.remove(key)).collect()
    }

    /// From the watch.
    pub fn observed(&mut self, new: Guarded<K>) -> Option<Change<K>> {
        let key = Key::of(&new);
        self.watched = self.watched.max(new.revision());
        let is_news = self.objects.get(&key).is_none_or(|old| old.revision() < new.revision());
        is_news.then(|| self.put(key, Arc::new(new.object), new.problem))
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
            self.unlisted.as_mut().map(|unlisted| unlisted.insert(key.clone()));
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
        store.answered(version("short-lived", 3));
        store.listed(version("restored", 2));
        store.answered(version("new", 5));
        assert_eq!((store.end_list(4).len(), store.has_gone_back), (2, true));
        assert_eq!(contents(&store), [("new", 5), ("restored", 2)]);
        assert_eq!(store.indexes[index].1[&Key::new("", "all")].len(), 2);
    }

    #[test]
    fn a_list_wins_although_a_restored_cluster_has_used_the_version_again() {
        let (mut store, mut other) = (Store::new(), version("a", 7));
        other.object.metadata.generation = Some(2);
        store.observed(version("a", 7));
        store.begin_list();
        assert!(store.listed(other).is_some());
        assert_eq!(store.objects[&Key::new("", "a")].generation(), 2);
    }
}
