//! Looks at deployed objects, their pods and their namespace.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::digests::{BindsLate, Presence};
use super::observer::Observer;
use crate::api::Reason;
use crate::deploy::model::health::PodTrouble;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::{JOBS, Kind, NAMESPACES, PODS, STORAGE_CLASSES};
use crate::deploy::model::live::{LiveObject, NamespaceState};
use crate::deploy::model::object::ObjectId;
use crate::deploy::plan::memory::{Memory, WATCH_LAG};
use crate::deploy::plan::step::Freshness;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

/// A pod's name begins with at least this much of its workload's.
const POD_NAME_PREFIX: usize = 40;

/// An object, and how fresh the look turned out to be.
pub type Seen = (Option<Arc<LiveObject>>, Freshness);

/// As the watch or our own last write shows it.
async fn get_cached(
    observer: &Observer<'_>,
    memory: &Memory,
    kind: &Kind,
    id: &ObjectId,
) -> Result<Option<Arc<LiveObject>>> {
    let key = Key::new(if kind.namespaced { &id.namespace } else { "" }, &id.name);
    let watched = observer.view::<Arc<LiveObject>>(kind, "").await?.last_known(&key);
    let seen = match (watched, memory.written.get(id)) {
        (Some(watched), Some((written, _))) if watched.resource_version < written.resource_version => {
            Some(written.clone())
        }
        (None, Some((written, at))) if at.elapsed() < WATCH_LAG => {
            observer.expire_in(WATCH_LAG);
            Some(written.clone())
        }
        (watched, _) => watched,
    };
    Ok(seen.filter(|seen| memory.deleted.get(id) != Some(&seen.uid)))
}

async fn get_live(observer: &Observer<'_>, kind: &Kind, id: &ObjectId) -> Result<Seen> {
    if id.is_foundation() {
        // One that is shared, or from a chart's `crds/`, has no label, so no other watch shows it.
        observer.view::<Presence>(kind, "").await?.last_known(&Key::new("", &id.name));
    }
    Ok((observer.api.get(kind, id).await?.as_ref().map(LiveObject::of), Freshness::Live))
}

async fn get(
    observer: &Observer<'_>,
    memory: &Memory,
    kind: &Kind,
    id: &ObjectId,
    freshness: Freshness,
) -> Result<Seen> {
    if freshness == Freshness::Live {
        return get_live(observer, kind, id).await;
    }
    match get_cached(observer, memory, kind, id).await? {
        None if freshness == Freshness::Confirmed && !memory.deleted.contains_key(id) => {
            get_live(observer, kind, id).await
        }
        cached => Ok((cached, freshness)),
    }
}

pub async fn object(observer: &Observer<'_>, memory: &Memory, item: &Item, freshness: Freshness) -> Result<Seen> {
    get(observer, memory, observer.kind_of(item).await?, &item.id, freshness).await
}

pub async fn leftover(observer: &Observer<'_>, memory: &Memory, item: &Item, freshness: Freshness) -> Result<Seen> {
    let Some(kind) = observer.served_kind_of(item).await? else { return Ok((None, Freshness::Live)) };
    let seen = match get(observer, memory, &kind, &item.id, freshness).await {
        // A kind that cannot be watched may still be read.
        Err(failure) if !failure.is_retryable() && freshness < Freshness::Live => {
            get_live(observer, &kind, &item.id).await
        }
        seen => seen,
    };
    seen.inspect_err(|failure| forget_kinds_after(observer, failure))
}

pub fn forget_kinds_after(observer: &Observer, failure: &Failure) {
    if failure.reason == Reason::KindNotFound {
        observer.sources.discovery.forget();
    }
}

/// Our Jobs, whatever their release now says.
pub async fn jobs(observer: &Observer<'_>, memory: &Memory) -> Result<Vec<(ObjectId, Arc<LiveObject>)>> {
    let (owner, everywhere) = (&observer.owner, Key::new("", ""));
    let sets = BTreeSet::from([owner.set_id.clone(), owner.unscoped_set_id()]);
    let (all, mut jobs) = (observer.view::<Arc<LiveObject>>(&JOBS, "").await?, Vec::new());
    for (key, _) in Vec::from_iter(sets.iter().flat_map(|set| all.group(&Key::new("", set), &everywhere))) {
        let id = JOBS.id(&key.namespace, &key.name);
        let job = get_cached(observer, memory, &JOBS, &id).await?;
        jobs.extend(job.filter(|job| job.marks.set_id.is_none() || owner.has_set(&job.marks)).map(|job| (id, job)));
    }
    Ok(jobs)
}

/// Pods only explain, so without them a workload's own word must do.
pub async fn pods(observer: &Observer<'_>, workload: &ObjectId) -> Vec<PodTrouble> {
    let ObjectId { namespace, name, .. } = workload;
    let Ok(pods) = observer.view::<PodTrouble>(&PODS, namespace).await else { return Vec::new() };
    let prefix: String = name.chars().take(POD_NAME_PREFIX).collect();
    let troubles = pods.group(&Key::new(namespace, name), &Key::new(namespace, &prefix));
    troubles.into_iter().map(|(_, trouble)| trouble).collect()
}

pub async fn binds_late(observer: &Observer<'_>, class: &str) -> Result<bool> {
    let classes = observer.view::<BindsLate>(&STORAGE_CLASSES, "").await?;
    Ok(classes.last_known(&Key::new("", class)) == Some(BindsLate(true)))
}

pub async fn namespace(observer: &Observer<'_>, name: &str) -> Result<Option<NamespaceState>> {
    match observer.view::<NamespaceState>(&NAMESPACES, "").await?.last_known(&Key::new("", name)) {
        Some(state) => Ok(Some(state)),
        None => {
            Ok(observer.own_api().get(&NAMESPACES, &NAMESPACES.id("", name)).await?.as_ref().map(NamespaceState::of))
        }
    }
}
