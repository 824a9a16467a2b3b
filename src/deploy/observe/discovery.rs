//! Which kinds a cluster serves. Only the API versions that are used are asked about, and a miss asks again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use http::Method;
use http::header::ACCEPT;
use parking_lot::Mutex;
use serde_json::Value;

use crate::deploy::client::api::{Answer, Api, api_path, request};
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::Kind;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::error_handling::Result;
use crate::go_json;

const ALL_KINDS: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub struct Discovery {
    api: Api,
    kinds: Mutex<HashMap<String, Vec<Arc<Kind>>>>,
}

impl Discovery {
    pub fn new(api: Api) -> Self {
        Self { api, kinds: Mutex::default() }
    }

    pub async fn kind(&self, api_version: &str, name: &str) -> Result<Option<Arc<Kind>>> {
        Ok(self.ask(api_version, name).await?)
    }

    async fn ask(&self, api_version: &str, name: &str) -> Answer<Option<Arc<Kind>>> {
        let pick = |kinds: &Vec<Arc<Kind>>| kinds.iter().find(|kind| kind.name == name).cloned();
        if let Some(kind) = self.kinds.lock().get(api_version).and_then(pick) {
            return Ok(Some(kind));
        }
        let list = self.read(&api_path(api_version)).await?;
        let kinds: Vec<_> = resources(&list).map(|resource| Arc::new(kind_of(api_version, resource))).collect();
        let found = pick(&kinds);
        if !kinds.is_empty() {
            self.kinds.lock().insert(api_version.to_owned(), kinds);
        }
        Ok(found)
    }

    /// The versions in an object's `managedFields` that are no longer served. It asks anew.
    pub async fn lost_versions(&self, kind: &Kind, object: &Value) -> Result<BTreeSet<String>> {
        let used = object.list("metadata.managedFields").iter().map(|entry| entry.text("apiVersion"));
        let mut lost = BTreeSet::new();
        for api_version in BTreeSet::from_iter(used.filter(|version| *version != kind.api_version)) {
            self.kinds.lock().remove(api_version);
            lost.extend(self.kind(api_version, &kind.name).await?.is_none().then(|| api_version.to_owned()));
        }
        Ok(lost)
    }

    /// For an object that was deployed in a version which may no longer be served.
    pub async fn kind_in_any_version(&self, api_version: &str, id: &ObjectId) -> Result<Option<Arc<Kind>>> {
        let mut found = self.kind(api_version, &id.kind).await?;
        if found.is_none() {
            // This path is always served, so a proxy's 404 cannot pass for a kind that has gone.
            let groups = self.api.get_path("/apis").await?;
            let of_its_group = groups.list("groups").iter().filter(|group| group.text("name") == id.group);
            for version in of_its_group.flat_map(|group| group.list("versions")) {
                found = found.or(self.kind(version.text("groupVersion"), &id.kind).await?);
            }
        }
        Ok(found)
    }

    /// Finds the kind of each item that has none yet.
    pub async fn place(&self, items: Vec<&mut Item>) -> Result<()> {
        let mut asked = HashMap::new();
        for item in items {
            if item.kind.is_some() {
                continue;
            }
            let question = (item.api_version.clone(), item.id.kind.clone());
            let kind = match asked.get(&question) {
                Some(kind) => Option::clone(kind),
                None => match self.ask(&item.api_version, &item.id.kind).await {
                    // An aggregated API is down. The rest of the bundle may be what brings it back.
                    Err(refusal) if refusal.status().is_some_and(|it| it.code == 503) && !item.id.is_built_in() => None,
                    answer => answer?,
                },
            };
            asked.insert(question, kind.clone());
            item.place(kind);
        }
        Ok(())
    }

    /// Every kind whose objects go with their namespace.
    pub async fn namespaced_kinds(&self) -> Result<Vec<Kind>> {
        let groups = self.api.get_path("/apis").await?;
        let versions = groups.list("groups").iter().flat_map(|group| group.list("versions"));
        let versions: Vec<&str> = versions.map(|version| version.text("groupVersion")).chain(["v1"]).collect();
        let mut kinds = Vec::<Kind>::new();
        for api_version in versions {
            let list = self.read(&api_path(api_version)).await?;
            let allows = |resource: &Value, verb: &str| resource.list("verbs").iter().any(|allowed| allowed == verb);
            for resource in resources(&list).filter(|resource| allows(resource, "list") && allows(resource, "delete")) {
                let kind = kind_of(api_version, resource);
                if kind.namespaced && !kinds.iter().any(|known| known.id("", "") == kind.id("", "")) {
                    kinds.push(kind);
                }
            }
        }
        Ok(kinds)
    }

    /// For when a kind that was served no longer is.
    pub fn forget(&self) {
        self.kinds.lock().clear();
    }

    pub async fn kube_version(&self) -> Result<String> {
        Ok(self.api.get_path("/version").await?.text("gitVersion").to_owned())
    }

    /// Null if the path is not served.
    async fn read(&self, path: &str) -> Answer {
        match self.api.get_path(path).await {
            Err(refusal) if refusal.status().is_some_and(|status| status.code == 404) => Ok(Value::Null),
            answer => answer,
        }
    }
}

/// A hash of every kind that the cluster serves just now, from which Helm makes `.Capabilities`. `None` if the cluster
/// does not tell that in two answers.
pub async fn capabilities(api: &Api) -> Option<String> {
    let mut groups = Vec::new();
    for path in ["/api", "/apis"] {
        let request = request(Method::GET, path.into(), &[]).header(ACCEPT, ALL_KINDS);
        let answer = api.send(format!("read {path} on the cluster"), request, None).await.ok()?;
        groups.push(answer.get("items")?.clone());
    }
    Some(go_json::sha256_hex(go_json::to_vec(&groups)))
}

/// Without subresources.
fn resources(list: &Value) -> impl Iterator<Item = &Value> {
    list.list("resources").iter().filter(|resource| !resource.text("name").contains('/'))
}

fn kind_of(api_version: &str, resource: &Value) -> Kind {
    Kind {
        api_version: api_version.to_owned(),
        name: resource.text("kind").to_owned(),
        plural: resource.text("name").to_owned(),
        namespaced: resource.at("namespaced") == true,
    }
}
