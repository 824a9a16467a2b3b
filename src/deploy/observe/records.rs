//! Reads a bundle's release records.

use std::sync::Arc;

use serde_json::Value;

use super::discovery::Discovery;
use super::inputs::original_of;
use super::observer::{Loaded, Observer};
use crate::api::Reason;
use crate::deploy::client::api::Api;
use crate::deploy::model::kind::SECRETS;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::notes::FormerRelease;
use crate::deploy::model::record::{Record, secret_name};
use crate::deploy::model::release::{RecordLabels, Release, referenced};
use crate::deploy::model::rendering::{Rendering, manifest_in};
use crate::deploy::model::results::Results;
use crate::deploy::plan::memory::{Memory, WATCH_LAG};
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;
use crate::render::Rendered;

pub fn id_of(release: &Key, revision: u32) -> ObjectId {
    SECRETS.id(&release.namespace, &secret_name(&release.name, revision))
}

pub async fn read_record(api: &Api, release: &Key, revision: u32) -> Result<Option<Record>> {
    let secret = api.get(&SECRETS, &id_of(release, revision)).await?;
    Ok(secret.map(|secret| Record::from_secret(release.clone(), revision, &secret)))
}

fn vanished(release: &Key) -> Failure {
    Failure::new(Reason::Conflict, format!("a record of release {release} went while it was being read"))
}

fn unreadable(release: &Key, revision: u32) -> Failure {
    let id = id_of(release, revision);
    let message = format!("{id}, the record of revision {revision}, cannot be read; restore it, or push a change");
    Failure::new(Reason::ContentCorrupt, message).on_object(id)
}

/// Oldest first, as the watch shows them.
pub async fn history(observer: &Observer<'_>, release: &Key) -> Result<Vec<RecordLabels>> {
    let prefix = release.sibling(secret_name(&release.name, 0).trim_end_matches('0'));
    let records = observer.view::<RecordLabels>(&SECRETS, "").await?.group(release, &prefix);
    let mut revisions: Vec<_> = records.into_iter().map(|(_, labels)| labels).collect();
    revisions.sort_by_key(|labels| labels.revision);
    Ok(revisions)
}

/// `decrypted` points to the deployment's decrypted values.
pub async fn release_of(discovery: &Discovery, record: &Record, decrypted: &[String]) -> Result<Release> {
    let contents = record.contents();
    let mut release = Release::of(record, contents.as_ref());
    release.secrecy = release.secrecy.with_values(record.values(), decrypted, &contents.unwrap_or_default());
    discovery.place(release.items.all_mut().collect()).await?;
    release.items.drop_duplicates();
    Ok(release)
}

pub async fn load(observer: &Observer<'_>, release: &Key, revision: u32) -> Result<Option<Arc<Release>>> {
    let Some(record) = read_record(&observer.api, release, revision).await? else { return Ok(None) };
    let decrypted = observer.deployment.spec.options.decrypted_values();
    Ok(Some(Arc::new(release_of(&observer.sources.discovery, &record, decrypted).await?)))
}

/// The newest revision of a release, counting one of ours that the watch has not shown yet.
async fn load_newest(observer: &Observer<'_>, memory: &Memory, key: &Key) -> Result<Option<Arc<Release>>> {
    let watched = history(observer, key).await?.pop().map(|labels| labels.revision);
    let written = memory.recorded.iter().find(|(release, _)| release == key).map(|(_, revision)| *revision);
    if let Some(unshown) = written.filter(|_| written > watched)
        && let Some(release) = load(observer, key, unshown).await?
    {
        return Ok(Some(release));
    }
    let Some(watched) = watched else { return Ok(None) };
    let is_deleted = memory.tidied.iter().any(|(release, revision, _)| (release, *revision) == (key, watched));
    match load(observer, key, watched).await? {
        None if !is_deleted => Err(vanished(key)),
        Some(newest) if newest.bundle.is_none() => with_its_bundle(observer, newest).await.map(Some),
        loaded => Ok(loaded),
    }
}

/// Helm has erased our annotation from the Secrets that it rewrote, so the records themselves are read.
async fn with_its_bundle(observer: &Observer<'_>, newest: Arc<Release>) -> Result<Arc<Release>> {
    let history = history(observer, &newest.key).await?;
    for older in history.iter().rev().filter(|it| it.revision < newest.revision) {
        if let Some(ours) = load(observer, &newest.key, older.revision).await?.filter(|it| it.bundle.is_some()) {
            return Ok(Arc::new(Arc::unwrap_or_clone(newest).on_top_of(&ours)));
        }
    }
    // Only its Secret can tell whose an unreadable record is.
    match history.last().filter(|_| !newest.is_readable && newest.key == observer.owner.release) {
        Some(secret) => {
            Ok(Arc::new(Release { bundle: secret.bundle.as_deref().map(Into::into), ..Arc::unwrap_or_clone(newest) }))
        }
        None => Ok(newest),
    }
}

/// The newest revision of a release. It is read only if somebody else has written it.
pub async fn latest(observer: &Observer<'_>, memory: &mut Memory, key: &Key) -> Result<Option<Arc<Release>>> {
    let watched = history(observer, key).await?.pop();
    let remembered = memory.release.take().filter(|(release, _)| release.key == *key);
    let is_unshown = |release: &Release| watched.as_ref().is_none_or(|watched| watched.revision < release.revision);
    let (mut release, written) = match (remembered, &watched) {
        (Some((release, _)), Some(watched))
            if watched.revision == release.revision && watched.resource_version <= release.resource_version =>
        {
            (release, None)
        }
        (Some((release, Some(at))), _) if is_unshown(&release) && at.elapsed() < WATCH_LAG => {
            observer.expire_in(WATCH_LAG);
            (release, Some(at))
        }
        _ => {
            memory.results = None;
            let Some(loaded) = load_newest(observer, memory, key).await? else { return Ok(None) };
            (loaded, None)
        }
    };
    if !release.items.is_placed() {
        observer.sources.discovery.place(Arc::make_mut(&mut release).items.all_mut().collect()).await?;
    }
    memory.release = Some((release.clone(), written));
    Ok(Some(release))
}

/// The newest revision of each release that the bundle has besides the owner's, whose newest is `latest`.
pub async fn others(observer: &Observer<'_>, memory: &Memory, latest: Option<&Release>) -> Result<Vec<Arc<Release>>> {
    let (bundle, deployer) = (observer.owner.bundle.as_str(), observer.sources.destination.deployer.as_str());
    let records = observer.view::<RecordLabels>(&SECRETS, "").await?;
    let is_ours = |it: &RecordLabels| (it.bundle.as_deref(), it.deployer.as_deref()) == (Some(bundle), Some(deployer));
    let search = || records.search(|_, record| is_ours(record).then(|| record.release.clone()));
    let mut keys = observer.kept().releases.get_or_insert_with(search).clone();
    keys.extend(memory.recorded.iter().map(|(key, _)| key.clone()));
    // Fleet labels no record.
    keys.extend(referenced(&observer.deployment.status.release));
    let formers = |release: &Release| Vec::from_iter(release.notes.former_releases.iter().map(FormerRelease::key));
    keys.extend(latest.into_iter().flat_map(formers));

    let (mut others, mut visited) = (Vec::new(), vec![observer.owner.release.clone()]);
    while let Some(key) = keys.pop() {
        if !visited.contains(&key) {
            let newest = load_newest(observer, memory, &key).await?.filter(|release| release.is_for(bundle));
            keys.extend(newest.iter().flat_map(|release| formers(release)));
            others.extend(newest);
            visited.push(key);
        }
    }
    Ok(others)
}

/// The record of `release`, at the very version that was planned with.
pub async fn loaded(observer: &Observer<'_>, release: &Release) -> Result<Loaded> {
    let is_it = |record: &Record| {
        (&record.key, record.revision, record.resource_version)
            == (&release.key, release.revision, release.resource_version)
    };
    let mut loaded = observer.loaded.lock().await;
    if let Some(loaded) = loaded.as_ref().filter(|loaded| is_it(&loaded.0)) {
        return Ok(loaded.clone());
    }
    let record = read_record(&observer.api, &release.key, release.revision).await?.filter(is_it);
    let read = record.and_then(|record| record.contents().map(|contents| Arc::new((record, Arc::new(contents)))));
    Ok(loaded.insert(read.ok_or_else(|| vanished(&release.key))?).clone())
}

/// As it is sent to the server.
pub async fn manifest(observer: &Observer<'_>, release: Option<&Release>, placement: &Placement) -> Result<Value> {
    let (item, key) = (&placement.item, &observer.owner.release);
    let source = if item.is_copy {
        let late = || Failure::waiting(Reason::TimedOut, format!("waiting for the controller to copy {}", item.id));
        original_of(observer, &item.id).await?.ok_or_else(late)?
    } else {
        let loaded = loaded(observer, release.ok_or_else(|| vanished(key))?).await?;
        manifest_in(&loaded.1, item).ok_or_else(|| vanished(key))?.clone()
    };
    Ok(placement.manifest(source, &observer.owner))
}

/// A revision of the owner's release, as if it had just been rendered.
pub async fn recorded(observer: &Observer<'_>, revision: u32) -> Result<Arc<Rendering>> {
    let key = &observer.owner.release;
    let record = read_record(&observer.api, key, revision).await?.ok_or_else(|| vanished(key))?;
    let contents = record.contents().ok_or_else(|| unreadable(key, revision))?;
    let rendered = Rendered {
        objects: contents.objects,
        hooks: contents.hooks,
        chart: record.chart().clone(),
        ..Default::default()
    };
    let mut rendering = Rendering::of(rendered, &observer.deployment.spec.options, &observer.owner, fastrand::u64(..))?;
    observer.sources.discovery.place(rendering.all_items_mut().collect()).await?;
    rendering.items.drop_duplicates();
    let (values, pointers) = (record.values().clone(), observer.deployment.spec.options.decrypted_values());
    let decrypted = record.secrecy().with_values(&values, pointers, &rendering.contents).own;
    Ok(Arc::new(Rendering { values, extras: record.extras(), decrypted, ..rendering }))
}

pub async fn read_results(api: &Api, release: &Key) -> Result<Results> {
    api.get(&SECRETS, &Results::secret_id(release)).await?.as_ref().map_or(Ok(Results::default()), Results::from_secret)
}
