//! Rewrites an object's `managedFields`, so that the apply that follows does what git says.

use serde_json::{Value, json};

use super::requests::merge_patch;
use crate::api::Reason;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::Kind;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::managers;
use crate::deploy::model::marks::unmark;
use crate::deploy::model::object::{Fields, put, take};
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::notes::Operation;
use crate::deploy::observe::autoscalers::is_autoscaled;
use crate::deploy::observe::earlier;
use crate::deploy::observe::observer::Observer;
use crate::deploy::plan::facts::Start;
use crate::error_handling::Result;
use crate::render::Object;

/// Takes over the fields that Helm and Fleet set, and those that git has dropped, whoever owns them now. An apply
/// removes only the fields that we own.
pub async fn claim_fields(
    observer: &Observer<'_>,
    start: &Start,
    (placement, manifest): (&Placement, &Value),
    live: &LiveObject,
    revision: &[Object],
) -> Result<()> {
    let (item, is_own) = (&placement.item, !placement.is_shared);
    // A rollback puts back what the failed revision found, which may be another's.
    let is_going_back = start.latest.as_ref().is_some_and(|it| it.notes.operation == Operation::Rollback);
    let mut earlier = match live.has_other_managers && !is_going_back {
        true => earlier::manifests(observer, start, item).await?,
        false => Vec::new(),
    };
    earlier.iter_mut().for_each(unmark);
    let drops_replicas = !manifest.has("spec.replicas") && earlier.iter().any(|old| old.has("spec.replicas"));
    if drops_replicas && is_autoscaled(observer.own_api(), &item.id, revision).await? {
        earlier.iter_mut().for_each(|old| drop(take(old, &["spec", "replicas"])));
    }
    if !(is_own && live.has_inherited_fields) && earlier.is_empty() {
        return Ok(());
    }
    let kind = observer.kind_of(item).await?;
    let Some(mut object) = observer.api.get(kind, &item.id).await? else { return Ok(()) };
    let (before, manager) = (object.at("metadata.managedFields").clone(), placement.manager(&observer.owner));
    earlier.iter().for_each(|old| drop(managers::claim_dropped(&mut object, old, manifest, &manager)));
    let entries = match is_own && managers::has_inherited(&object) {
        true => managers::consolidated(&object),
        false => object.at("metadata.managedFields").clone(),
    };
    if entries == before { Ok(()) } else { store(observer, kind, item, &object, entries).await }
}

/// The server cannot apply to an object that has an entry in a version which its CRD has lost. False if it has none.
pub async fn leave_lost_versions(observer: &Observer<'_>, item: &Item) -> Result<bool> {
    let kind = observer.kind_of(item).await?;
    let Some(object) = observer.api.get(kind, &item.id).await? else { return Ok(false) };
    let lost = observer.sources.discovery.lost_versions(kind, &object).await?;
    if lost.is_empty() {
        return Ok(false);
    }
    let mut entries = object.list("metadata.managedFields").to_vec();
    let outdated = entries.iter_mut().filter(|entry| lost.contains(entry.text("apiVersion")));
    outdated.for_each(|entry| put(entry, &["apiVersion"], kind.api_version.as_str()));
    store(observer, kind, item, &object, entries.into()).await.map(|()| true)
}

async fn store(observer: &Observer<'_>, kind: &Kind, item: &Item, object: &Value, entries: Value) -> Result<()> {
    let metadata = json!({"resourceVersion": object.at("metadata.resourceVersion"), "managedFields": entries});
    match merge_patch(&observer.api, kind, &item.id, &json!({"metadata": metadata})).await {
        // The apply that follows meets the same objection, and words it for the user.
        Err(refusal) if refusal.reason() != Reason::ApplyRejected => Err(refusal.into()),
        Ok(_) | Err(_) => Ok(()),
    }
}
