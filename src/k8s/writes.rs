//! Requests whose answers go into the cache.

use std::borrow::Cow;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde::Serialize;
use serde_json::{Value, json};

use super::guarded::Guarded;
use super::{Cache, Cached, Key, Meta, call, found};
use crate::api::HasStatus;
use crate::error_handling::{ApiError, Failure, Result};

/// The server ignores the spec in such a request, and a Bundle's is large.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusUpdate<'a, Status> {
    api_version: Cow<'a, str>,
    kind: Cow<'a, str>,
    metadata: Value,
    status: &'a Status,
}

fn action<K: Cached>(verb: &str, key: &Key) -> String {
    format!("{verb} {} {key}", K::kind(&()))
}

impl<K: Cached> Cache<K> {
    /// Asks the server, for when the cache's word is not enough.
    pub async fn get_live(&self, key: &Key) -> Result<Option<Arc<K>>, ApiError> {
        let answer = call(action::<K>("read", key), self.api(&key.namespace).get(&key.name)).await;
        Ok(found(answer)?.map(|object| self.remember(object)))
    }

    pub async fn create(&self, object: K) -> Result<Arc<K>, ApiError> {
        let key = Key::of(&object);
        let (api, params, object) = (self.api(&key.namespace), PostParams::default(), Guarded::from(object));
        Ok(self.remember(call(action::<K>("create", &key), api.create(&params, &object)).await?))
    }

    /// Fails with a conflict unless `object` has the stored resource version.
    pub async fn replace(&self, object: K) -> Result<Arc<K>, ApiError> {
        let key = Key::of(&object);
        let (api, params, object) = (self.api(&key.namespace), PostParams::default(), Guarded::from(object));
        Ok(self.remember(call(action::<K>("update", &key), api.replace(&key.name, &params, &object)).await?))
    }

    pub async fn merge_patch(&self, key: &Key, patch: &Value) -> Result<Arc<K>, ApiError> {
        let (api, params, patch) = (self.api(&key.namespace), PatchParams::default(), Patch::Merge(patch));
        Ok(self.remember(call(action::<K>("update", key), api.patch(&key.name, &params, &patch)).await?))
    }

    pub async fn merge_patch_status(&self, key: &Key, status: &Value) -> Result<Arc<K>, ApiError> {
        let (api, params) = (self.api(&key.namespace), PatchParams::default());
        let patch = Patch::Merge(json!({ "status": status }));
        let request = api.patch_status(&key.name, &params, &patch);
        Ok(self.remember(call(action::<K>("update the status of", key), request).await?))
    }

    /// Deletes this very object, never a later one of the same name. One that is already gone is no error.
    pub async fn delete(&self, object: &K) -> Result<(), ApiError> {
        self.delete_at(object, None).await
    }

    /// As `delete`, but fails with a conflict if the object has changed since it was read.
    pub(crate) async fn delete_unchanged(&self, object: &K) -> Result<(), ApiError> {
        self.delete_at(object, object.resource_version()).await
    }

    async fn delete_at(&self, object: &K, resource_version: Option<String>) -> Result<(), ApiError> {
        let key = Key::of(object);
        let params = DeleteParams::background().preconditions(Preconditions { uid: object.uid(), resource_version });
        let answer = call(action::<K>("delete", &key), self.api(&key.namespace).delete(&key.name, &params)).await;
        if let Some(lingering) = found(answer)?.and_then(|answer| answer.left()).filter(|left| left.is_deleting()) {
            self.remember(lingering);
        }
        Ok(())
    }

    /// Returns the object as it now is.
    pub async fn add_finalizer(&self, object: Arc<K>, finalizer: &str) -> Result<Arc<K>> {
        if object.has_finalizer(finalizer) {
            return Ok(object);
        }
        let finalizers = object.finalizers().iter().map(String::as_str).chain([finalizer]).collect();
        self.set_finalizers(&object, finalizers).await.map_err(|error| Failure::from(error).housekeeping())
    }

    pub async fn remove_finalizer(&self, object: &K, finalizer: &str) -> Result<()> {
        if object.has_finalizer(finalizer) {
            let others = object.finalizers().iter().map(String::as_str).filter(|name| *name != finalizer).collect();
            found(self.set_finalizers(object, others).await).map_err(|error| Failure::from(error).housekeeping())?;
        }
        Ok(())
    }

    async fn set_finalizers(&self, object: &K, finalizers: Vec<&str>) -> Result<Arc<K>, ApiError> {
        let patch = json!({ "metadata": { "resourceVersion": object.resource_version(), "finalizers": finalizers } });
        self.merge_patch(&Key::of(object), &patch).await
    }
}

impl<K: Cached + HasStatus> Cache<K> {
    /// Fails with a conflict if the object has changed since it was read, so no status describes what it never saw.
    pub async fn replace_status(&self, object: &K, status: &K::Status) -> Result<Arc<K>, ApiError> {
        let key = Key::of(object);
        let metadata =
            json!({ "name": key.name, "namespace": key.namespace, "resourceVersion": object.resource_version() });
        let body = StatusUpdate { api_version: K::api_version(&()), kind: K::kind(&()), metadata, status };
        let (api, params) = (self.api(&key.namespace), PostParams::default());
        let request = api.replace_subresource("status", &key.name, &params, &body);
        Ok(self.remember(call(action::<K>("update the status of", &key), request).await?))
    }
}
