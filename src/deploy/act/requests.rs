//! The requests that only `act` can make.

use http::Method;
use serde_json::{Value, json};

use crate::deploy::client::api::{Answer, Api, JSON, Mode, found, object_path, request, write_query};
use crate::deploy::model::kind::{Kind, SECRETS};
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::plan::deletion::Permit;
use crate::k8s::FIELD_MANAGER;

pub async fn merge_patch(api: &Api, kind: &Kind, id: &ObjectId, patch: &Value) -> Answer<Option<Value>> {
    let request = request(Method::PATCH, object_path(kind, id), &write_query(FIELD_MANAGER, Mode::Real));
    found(api.send(format!("update {id}"), request, Some(("application/merge-patch+json", patch))).await)
}

/// Deletes only the very object that was judged, unchanged. Returns it if a finalizer holds it.
pub async fn delete(api: &Api, kind: &Kind, permit: &Permit) -> Answer<Option<Value>> {
    let options = json!({
        "propagationPolicy": if permit.leaves_dependents() { "Orphan" } else { "Background" },
        "preconditions": {"uid": permit.uid(), "resourceVersion": permit.resource_version().to_string()},
    });
    let answer = send_delete(api, kind, &permit.item().id, &options).await?;
    Ok(answer.filter(|object| object.has("metadata.deletionTimestamp")))
}

/// For a record or the results beside it, which are our own bookkeeping and no deployed object.
pub async fn delete_secret(api: &Api, id: &ObjectId) -> Answer<()> {
    send_delete(api, &SECRETS, id, &json!({"propagationPolicy": "Background"})).await.map(drop)
}

async fn send_delete(api: &Api, kind: &Kind, id: &ObjectId, options: &Value) -> Answer<Option<Value>> {
    let request = request(Method::DELETE, object_path(kind, id), &[]);
    found(api.send(format!("delete {id}"), request, Some((JSON, options))).await)
}
