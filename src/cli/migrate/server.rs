//! The management cluster, read live: a move must not rest on a cache.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::deploy::model::kind::Kind;
use crate::deploy::{Api, Mode, Scope};
use crate::error_handling::Result;
use crate::k8s::{HELM_MANAGER, Key, call, found};

const FIELD_MANAGER: &str = "plimsoll-migrate";

/// A kind that has namespaces.
pub(super) trait Stored:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned> Stored for K {}

pub(super) struct Server(Api);

impl Server {
    pub(super) fn new(client: kube::Client) -> Self {
        Self(Api::new(client, false))
    }

    pub(super) fn client(&self) -> &kube::Client {
        self.0.client()
    }

    pub(super) async fn get<K: Stored>(&self, key: &Key) -> Result<Option<Value>> {
        let kind = kind_of::<K>();
        Ok(self.0.get(&kind, &kind.id(&key.namespace, &key.name)).await?)
    }

    /// To be changed, and then [`put`](Self::put).
    pub(super) async fn config_map_or_new(&self, key: &Key) -> Result<Value> {
        let new = || json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": key.name}});
        Ok(self.get::<ConfigMap>(key).await?.unwrap_or_else(new))
    }

    /// Keeps what `pick` makes of each object, so that memory holds one page. An empty namespace means all.
    pub(super) async fn list<K: Stored, T>(
        &self,
        namespace: &str,
        labels: &str,
        mut pick: impl FnMut(&Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let kind = kind_of::<K>();
        // No step needs a Secret's data.
        let scope =
            Scope { labels: labels.into(), metadata_only: kind.name == "Secret", ..Scope::new(&kind, namespace) };
        let mut picked = Vec::new();
        self.0.list(&scope, |object| picked.extend(pick(object))).await?;
        Ok(picked)
    }

    /// Creates the object, or replaces the version that it names.
    pub(super) async fn put<K: Stored>(&self, key: &Key, object: &Value) -> Result<()> {
        let kind = kind_of::<K>();
        let id = kind.id(&key.namespace, &key.name);
        match object["metadata"].get("resourceVersion") {
            Some(_) => self.0.replace(&kind, &id, object, Mode::Real).await?,
            None => self.0.create(&kind, &id, object, Mode::Real).await?,
        };
        Ok(())
    }

    /// Whether the API server would take the object from Helm.
    pub(super) async fn try_out<K: Stored>(&self, object: &Value) -> Result<()> {
        let (kind, key) = (kind_of::<K>(), key_of(object));
        Ok(self
            .0
            .apply(&kind, &kind.id(&key.namespace, &key.name), object, HELM_MANAGER, Mode::DryRun)
            .await
            .map(drop)?)
    }

    /// A merge patch. An object that has gone is no error.
    pub(super) async fn patch<K: Stored>(&self, key: &Key, patch: &Value) -> Result<()> {
        let (api, action) = (self.api::<K>(key), format!("update {} {key}", K::kind(&())));
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let answer = match patch.get("status") {
            Some(_) => call(action, api.patch_status(&key.name, &params, &Patch::Merge(patch))).await,
            None => call(action, api.patch(&key.name, &params, &Patch::Merge(patch))).await,
        };
        Ok(found(answer).map(drop)?)
    }

    fn api<K: Stored>(&self, key: &Key) -> kube::Api<K> {
        kube::Api::namespaced(self.client().clone(), &key.namespace)
    }

    pub(super) async fn delete<K: Stored>(&self, key: &Key) -> Result<()> {
        let (api, params) = (self.api::<K>(key), kube::api::DeleteParams::default());
        Ok(found(call(format!("delete {} {key}", K::kind(&())), api.delete(&key.name, &params)).await).map(drop)?)
    }
}

fn kind_of<K: Stored>() -> Kind {
    let (api_version, name, plural) = (K::api_version(&()).into(), K::kind(&()).into(), K::plural(&()).into());
    Kind { api_version, name, plural, namespaced: true }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn key_of(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}
