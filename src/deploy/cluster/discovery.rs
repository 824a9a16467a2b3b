//! Which kinds a cluster serves. Only the API versions that are used are asked about, and a miss asks again.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::Value;

use super::api::{Api, api_path};
use crate::deploy::object::{Fields, ObjectId};
use crate::deploy::release::Items;
use crate::error_handling::Result;
use crate::k8s::segment;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Kind {
    pub api_version: String,
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Kind {
    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId::new(&self.api_version, &self.name, if self.namespaced { namespace } else { "" }, name)
    }
}

macro_rules! built_in {
    ($($constant:ident: $api_version:literal, $name:literal, $plural:literal, $namespaced:literal;)*) => {$(
        pub static $constant: LazyLock<Kind> = LazyLock::new(|| Kind {
            api_version: $api_version.into(),
            name: $name.into(),
            plural: $plural.into(),
            namespaced: $namespaced,
        });
    )*};
}

built_in! {
    AUTOSCALERS: "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true;
    CONFIG_MAPS: "v1", "ConfigMap", "configmaps", true;
    CRDS: "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false;
    JOBS: "batch/v1", "Job", "jobs", true;
    NAMESPACES: "v1", "Namespace", "namespaces", false;
    PODS: "v1", "Pod", "pods", true;
    SECRETS: "v1", "Secret", "secrets", true;
    SERVICE_ACCOUNTS: "v1", "ServiceAccount", "serviceaccounts", true;
}

pub struct Discovery {
    api: Api,
    kinds: Mutex<HashMap<String, Vec<Arc<Kind>>>>,
}

impl Discovery {
    pub fn new(api: Api) -> Self {
        Self { api, kinds: Mutex::default() }
    }

    pub async fn kind(&self, api_version: &str, name: &str) -> Result<Option<Arc<Kind>>> {
        let pick = |kinds: &Vec<Arc<Kind>>| kinds.iter().find(|kind| kind.name == name).cloned();
        if let Some(kind) = self.kinds.lock().get(api_version).and_then(pick) {
            return Ok(Some(kind));
        }
        let list = self.read(&api_path(api_version)).await?;
        let resources = list.list("resources").iter().filter(|resource| !resource.text("name").contains('/'));
        let kind = |resource: &Value| Kind {
            api_version: api_version.to_owned(),
            name: resource.text("kind").to_owned(),
            plural: resource.text("name").to_owned(),
            namespaced: resource.at("namespaced") == true,
        };
        let kinds: Vec<_> = resources.map(kind).map(Arc::new).collect();
        let found = pick(&kinds);
        if !kinds.is_empty() {
            self.kinds.lock().insert(api_version.to_owned(), kinds);
        }
        Ok(found)
    }

    /// For an object that was deployed in a version which may no longer be served.
    pub async fn kind_in_any_version(&self, api_version: &str, id: &ObjectId) -> Result<Option<Arc<Kind>>> {
        let mut found = self.kind(api_version, &id.kind).await?;
        if found.is_none() && !id.group.is_empty() {
            for version in self.read(&format!("/apis/{}", segment(&id.group))).await?.list("versions") {
                found = found.or(self.kind(version.text("groupVersion"), &id.kind).await?);
            }
        }
        Ok(found)
    }

    /// Finds the kind of each item that has none yet.
    pub async fn place(&self, items: &mut Items) -> Result<()> {
        let mut asked = HashMap::new();
        let unplaced: Vec<_> = items.all_mut().filter(|item| item.kind.is_none()).collect();
        for item in unplaced {
            let question = (item.api_version.clone(), item.id.kind.clone());
            let kind = match asked.get(&question) {
                Some(kind) => Option::clone(kind),
                None => self.kind(&item.api_version, &item.id.kind).await?,
            };
            asked.insert(question, kind.clone());
            item.place(kind);
        }
        Ok(())
    }

    /// For when a kind that was served no longer is.
    pub fn forget(&self) {
        self.kinds.lock().clear();
    }

    pub async fn kube_version(&self) -> Result<String> {
        Ok(self.api.get_path("/version").await?.text("gitVersion").to_owned())
    }

    /// Null if the path is not served.
    async fn read(&self, path: &str) -> Result<Value> {
        match self.api.get_path(path).await {
            Err(refusal) if refusal.status().is_some_and(|status| status.code == 404) => Ok(Value::Null),
            answer => Ok(answer?),
        }
    }
}
