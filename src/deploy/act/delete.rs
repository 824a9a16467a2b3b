//! Deletes an object, and keeps a Job from going before its result is stored.

use serde_json::{Value, json};

use super::requests::{self, merge_patch};
use crate::deploy::model::kind::JOBS;
use crate::deploy::model::marks::RESULT_FINALIZER;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::observe::observer::Observer;
use crate::deploy::plan::deletion::Permit;
use crate::error_handling::{Failure, Result};

/// Returns the object if a finalizer holds it.
pub async fn delete(observer: &Observer<'_>, permit: &Permit) -> Result<Option<Value>> {
    let Some(kind) = observer.served_kind_of(permit.item()).await? else { return Ok(None) };
    Ok(requests::delete(&observer.api, &kind, permit).await?)
}

/// With the deployer's own rights: the finalizer is ours, whatever the bundle's account may do.
pub async fn set_guard(observer: &Observer<'_>, id: &ObjectId, uid: &str, is_wanted: bool) -> Result<Option<Value>> {
    let api = observer.own_api();
    let change = async {
        let live = match api.get(&JOBS, id).await? {
            Some(live) if live.text("metadata.uid") == uid => live,
            other => return Ok(other),
        };
        let others = live.list("metadata.finalizers").iter().filter(|name| *name != RESULT_FINALIZER).cloned();
        let finalizers: Vec<Value> = others.chain(is_wanted.then(|| RESULT_FINALIZER.into())).collect();
        let is_gone = finalizers.is_empty() && live.has("metadata.deletionTimestamp");
        let metadata = json!({"resourceVersion": live.at("metadata.resourceVersion"), "finalizers": finalizers});
        merge_patch(api, &JOBS, id, &json!({"metadata": metadata})).await.map(|job| job.filter(|_| !is_gone))
    };
    change.await.map_err(|refusal| Failure::from(refusal).housekeeping())
}
