//! The BundleDeployments on the management cluster, and each process's late view of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::BundleDeployment;

/// A cluster's number, and a name.
pub type Place = (usize, String);
type Version = (usize, Option<Arc<BundleDeployment>>);

#[derive(Default)]
pub struct Upstream {
    /// Every change. A resource version is a length of this.
    log: Vec<(Place, Option<Arc<BundleDeployment>>)>,
    pub stored: BTreeMap<Place, Arc<BundleDeployment>>,
}

impl Upstream {
    /// Whether a write that rests on `seen` would be taken.
    pub fn is_current(&self, place: &Place, seen: Option<&BundleDeployment>) -> bool {
        let stored = self.stored.get(place).map(|it| &it.metadata.resource_version);
        stored == seen.map(|it| &it.metadata.resource_version)
    }

    /// With `None` it is deleted. The writer's own view has it at once, ahead of changes that came before.
    pub fn write(&mut self, place: &Place, deployment: Option<BundleDeployment>, view: &mut View) {
        let (version, old) = (self.log.len() + 1, self.stored.remove(place));
        let new = deployment.map(|mut new| {
            let generation =
                |old: &BundleDeployment| old.metadata.generation.map(|it| it + i64::from(old.spec != new.spec));
            new.metadata.generation = old.as_deref().map_or(Some(1), generation);
            new.metadata.uid.get_or_insert_with(|| version.to_string());
            new.metadata.resource_version = Some(version.to_string());
            Arc::new(new)
        });
        self.stored.extend(new.clone().map(|new| (place.clone(), new)));
        self.log.push((place.clone(), new.clone()));
        view.take(place, (version, new));
    }
}

/// A change that a process has just learnt of: where, and from what to what.
pub type News = (Place, Option<Arc<BundleDeployment>>, Option<Arc<BundleDeployment>>);

#[derive(Default)]
pub struct View {
    seen: BTreeMap<Place, Version>,
    position: usize,
    pub news: Vec<News>,
}

impl View {
    pub fn get(&self, place: &Place) -> Option<&Arc<BundleDeployment>> {
        self.seen.get(place)?.1.as_ref()
    }

    pub fn on(&self, cluster: usize) -> impl Iterator<Item = &Arc<BundleDeployment>> {
        self.seen.iter().filter(move |((at, _), _)| *at == cluster).filter_map(|(_, (_, it))| it.as_ref())
    }

    pub fn is_behind(&self, upstream: &Upstream) -> bool {
        self.position < upstream.log.len()
    }

    /// Takes the next event of the watch that is news.
    pub fn advance(&mut self, upstream: &Upstream) {
        while let Some((place, deployment)) = upstream.log.get(self.position).filter(|_| self.news.is_empty()) {
            self.position += 1;
            self.take(place, (self.position, deployment.clone()));
        }
    }

    /// As after a restart.
    pub fn listed(upstream: &Upstream) -> Self {
        let mut view = Self { position: upstream.log.len(), ..Self::default() };
        upstream.stored.iter().for_each(|(place, it)| view.take(place, (view.position, Some(it.clone()))));
        view
    }

    fn take(&mut self, place: &Place, new: Version) {
        if self.seen.get(place).is_none_or(|(version, _)| *version < new.0) {
            let old = self.seen.insert(place.clone(), new.clone()).and_then(|(_, old)| old);
            self.news.push((place.clone(), old, new.1));
        }
    }
}
