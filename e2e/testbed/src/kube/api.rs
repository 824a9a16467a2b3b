//! A small Kubernetes client over plain JSON.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::{Method, StatusCode, header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{items, text};
use crate::host::in_background;
use crate::tls::http;
use crate::wait::{PATIENCE, eventually};

const DISCOVERY_FORMAT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A connection to one API server as one user.
///
/// A kind is written `ConfigMap`, or `Widget.example.com` where two groups have it. The namespace is ignored for
/// cluster-scoped kinds, and an empty one lists all namespaces.
#[derive(Clone)]
pub struct Api {
    url: String,
    token: String,
    kinds: Arc<Mutex<HashMap<String, Resource>>>,
}

#[derive(Clone)]
struct Resource {
    group_path: String,
    plural: String,
    namespaced: bool,
}

/// An answer other than success; get it from an error with `downcast_ref`.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the API server answered {}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

impl Api {
    pub(crate) fn new(url: String, token: String) -> Self {
        Self { url, token, kinds: Arc::default() }
    }

    /// The same server as another user.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The object, or `None` if there is none.
    pub async fn find(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        let path = self.path(kind, namespace, name).await?;
        unless_missing(send(self.request(Method::GET, &path)).await)
    }

    /// The objects that match a label selector, which may be empty.
    pub async fn list(&self, kind: &str, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        Ok(items(&self.collection(Method::GET, kind, namespace, selector).await?["items"]).to_vec())
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        let path = self.path(&kind_of(object), text(&object["metadata"]["namespace"]), "").await?;
        send(self.request(Method::POST, &path).json(object)).await
    }

    /// Creates or updates an object by server-side apply, as the field manager `testbed`.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let metadata = &object["metadata"];
        let path = self.path(&kind_of(object), text(&metadata["namespace"]), text(&metadata["name"])).await?;
        let request = self.request(Method::PATCH, &format!("{path}?fieldManager=testbed&force=true"));
        send(request.header(header::CONTENT_TYPE, "application/apply-patch+yaml").json(object)).await
    }

    /// Sends a JSON merge patch. `name` may end in a subresource, as in `web/status`.
    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let request = self.request(Method::PATCH, &self.path(kind, namespace, name).await?);
        send(request.header(header::CONTENT_TYPE, "application/merge-patch+json").json(patch)).await
    }

    /// Asks for an object's deletion, if it is there.
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        let request = self.request(Method::DELETE, &self.path(kind, namespace, name).await?);
        unless_missing(send(request.json(&json!({"propagationPolicy": "Background"}))).await).map(drop)
    }

    pub async fn delete_all(&self, kind: &str, namespace: &str, selector: &str) -> Result<()> {
        self.collection(Method::DELETE, kind, namespace, selector).await.map(drop)
    }

    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await.map(drop)
    }

    /// A token that lasts a day for an existing ServiceAccount.
    pub async fn token_for(&self, namespace: &str, service_account: &str) -> Result<String> {
        let path = self.path("ServiceAccount", namespace, &format!("{service_account}/token")).await?;
        let granted = send(self.request(Method::POST, &path).json(&json!({"spec": {"expirationSeconds": 86_400}})));
        Ok(text(&granted.await?["status"]["token"]).to_owned())
    }

    /// How many objects there are, without reading them.
    pub async fn count(&self, kind: &str, namespace: &str) -> Result<usize> {
        let path = self.path(kind, namespace, "").await?;
        let page = send(self.request(Method::GET, &format!("{path}?limit=1"))).await?;
        let rest = page["metadata"]["remainingItemCount"].as_u64().unwrap_or_default();
        Ok(items(&page["items"]).len() + usize::try_from(rest)?)
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        http().request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    async fn collection(&self, method: Method, kind: &str, namespace: &str, selector: &str) -> Result<Value> {
        let mut url = reqwest::Url::parse(&self.url)?;
        let query = url.query_pairs_mut().append_pair("labelSelector", selector).finish().query().unwrap_or_default();
        send(self.request(method, &format!("{}?{query}", self.path(kind, namespace, "").await?))).await
    }

    pub(super) async fn path(&self, kind: &str, namespace: &str, name: &str) -> Result<String> {
        let Resource { group_path, plural, namespaced } = self.resource(kind).await?;
        let scope =
            if namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        Ok(format!("{group_path}{scope}/{plural}/{name}").trim_end_matches('/').to_owned())
    }

    /// Waits for a kind that is not served yet, since its CRD may be on the way.
    async fn resource(&self, kind: &str) -> Result<Resource> {
        let known = || self.kinds.lock().get(kind).cloned();
        eventually(&format!("the API server to serve {kind}"), || async {
            if known().is_none() {
                self.discover("/api").await?;
                self.discover("/apis").await?;
            }
            Ok(known())
        })
        .await
    }

    async fn discover(&self, root: &str) -> Result<()> {
        let found = send(self.request(Method::GET, root).header(header::ACCEPT, DISCOVERY_FORMAT)).await?;
        let mut kinds = self.kinds.lock();
        for group in items(&found["items"]) {
            let (name, preferred) = (text(&group["metadata"]["name"]), &group["versions"][0]);
            let group_path = format!("{root}/{name}/{}", text(&preferred["version"])).replace("//", "/");
            for served in items(&preferred["resources"]) {
                let kind = text(&served["responseKind"]["kind"]);
                let resource = Resource {
                    group_path: group_path.clone(),
                    plural: text(&served["resource"]).to_owned(),
                    namespaced: served["scope"] == "Namespaced",
                };
                kinds.entry(format!("{kind}.{name}")).or_insert_with(|| resource.clone());
                kinds.entry(kind.to_owned()).or_insert(resource);
            }
        }
        Ok(())
    }
}

/// `Kind`, or `Kind.group` outside the core group.
pub(super) fn kind_of(object: &Value) -> String {
    let kind = text(&object["kind"]);
    text(&object["apiVersion"]).split_once('/').map_or_else(|| kind.to_owned(), |(group, _)| format!("{kind}.{group}"))
}

pub(super) async fn send(request: reqwest::RequestBuilder) -> Result<Value> {
    let attempt = || {
        let request = request.try_clone();
        in_background(async move {
            let response = request.context("the request cannot be repeated")?.timeout(PATIENCE).send().await?;
            // A newly installed CRD answers 429 until its cache is filled.
            if response.status() == StatusCode::TOO_MANY_REQUESTS {
                return Ok(None);
            }
            Ok(Some((response.status(), response.bytes().await?)))
        })
    };
    let (status, body) = eventually("an answer from the API server", attempt).await?;
    if !status.is_success() {
        return Err(Refusal { code: status.as_u16(), message: String::from_utf8_lossy(&body).into_owned() }.into());
    }
    Ok(serde_json::from_slice(&body)?)
}

fn unless_missing(answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == 404) => Ok(None),
        answer => answer.map(Some),
    }
}
