//! What the revision that is deployed says about an object.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use serde_json::Value;

use super::digests::Presence;
use super::observer::Observer;
use super::records::{history, read_record};
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::CRDS;
use crate::deploy::model::manifest::applicable;
use crate::deploy::model::record::Status;
use crate::deploy::model::unknown::Precedent;
use crate::deploy::plan::facts::Start;
use crate::error_handling::Result;
use crate::k8s::Key;

/// In the revision that is deployed, of each of the bundle's releases. One that has failed may never have reached it.
pub async fn manifests(observer: &Observer<'_>, start: &Start, item: &Item) -> Result<Vec<Value>> {
    let has_deployed = |status| matches!(status, Status::Deployed | Status::Uninstalling);
    let mut found = Vec::new();
    for newest in start.latest.iter().chain(&start.others) {
        let revision = match has_deployed(newest.status) && !newest.notes.unapplied.contains(&item.id) {
            true => Some(newest.revision),
            false => {
                let mut older = history(observer, &newest.key).await?.into_iter();
                older.rfind(|it| it.revision < newest.revision && has_deployed(it.status)).map(|it| it.revision)
            }
        };
        if let Some(revision) = revision {
            found.extend(manifest_of(observer, &newest.key, revision, item).await?);
        }
    }
    Ok(found)
}

async fn manifest_of(observer: &Observer<'_>, release: &Key, revision: u32, item: &Item) -> Result<Option<Value>> {
    let mut records = observer.earlier.lock().await;
    let contents = match records.entry((release.clone(), revision)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(slot) => {
            let record = read_record(&observer.api, release, revision).await?;
            slot.insert(record.and_then(|record| record.contents()).map(Arc::new))
        }
    };
    let manifest = contents.as_ref().and_then(|contents| contents.find(&item.id, &release.namespace));
    Ok(manifest.map(|manifest| applicable(manifest.clone(), &item.id)))
}

/// Also has the pass woken when the object's CRD changes.
pub async fn precedent(observer: &Observer<'_>, start: &Start, item: &Item) -> Result<Precedent> {
    let mut precedent = Precedent {
        excuses_all: observer.deployment.spec.options.helm.as_ref().is_some_and(|helm| helm.take_ownership),
        manifests: manifests(observer, start, item).await?,
        definition: Value::Null,
    };
    if let Some(kind) = item.kind.as_ref().filter(|_| !item.id.is_built_in()) {
        let name = format!("{}.{}", kind.plural, item.id.group);
        observer.view::<Presence>(&CRDS, "").await?.last_known(&Key::new("", &name));
        precedent.definition = observer.own_api().get(&CRDS, &CRDS.id("", &name)).await?.unwrap_or_default();
    }
    Ok(precedent)
}
