//! Requests for objects of any kind, as JSON. Those that have no dry run are in `act`.

use std::fmt::Display;
use std::ops::Deref;

use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use kube::core::ListMeta;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::deploy::model::kind::Kind;
use crate::deploy::model::object::ObjectId;
use crate::error_handling::{ApiError, Failure};
use crate::k8s::{FIELD_MANAGER, call, segment};

pub const JSON: &str = "application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: &str = "250";

/// A request that failed. Convert it with `?` unless the answer was expected.
#[derive(Debug)]
pub struct Refusal {
    error: ApiError,
    is_remote: bool,
}

impl Deref for Refusal {
    type Target = ApiError;

    fn deref(&self) -> &ApiError {
        &self.error
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        if refusal.is_remote { refusal.error.on_remote_cluster() } else { refusal.error.into() }
    }
}

pub type Answer<T = Value> = Result<T, Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Real,
    DryRun,
}

/// Which objects a list or watch is about.
#[derive(Clone, Debug, Hash)]
pub struct Scope {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: String,
    pub labels: String,
    /// Only for a list.
    pub(crate) fields: &'static str,
    pub metadata_only: bool,
}

impl Scope {
    pub fn new(kind: &Kind, namespace: &str) -> Self {
        let (kind, namespace) = (kind.clone(), namespace.to_owned());
        Self { kind, namespace, labels: String::new(), fields: "", metadata_only: false }
    }
}

/// An answer of another shape is an error, and not an empty list.
#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<Value>>,
}

/// The target cluster, as one identity sees it.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    is_remote: bool,
}

impl Api {
    pub fn new(client: kube::Client, is_remote: bool) -> Self {
        Self { client, is_remote }
    }

    pub async fn get(&self, kind: &Kind, id: &ObjectId) -> Answer<Option<Value>> {
        found(self.send(format!("read {id}"), request(Method::GET, object_path(kind, id), &[]), None).await)
    }

    /// For discovery.
    pub async fn get_path(&self, path: &str) -> Answer {
        self.send(format!("read {path} on the cluster"), request(Method::GET, path.to_owned(), &[]), None).await
    }

    pub async fn create(&self, kind: &Kind, id: &ObjectId, object: &Value, mode: Mode) -> Answer {
        let request = request(Method::POST, list_path(kind, &id.namespace), &strict_query(mode));
        self.send(format!("create {id}"), request, Some((JSON, object))).await
    }

    pub async fn replace(&self, kind: &Kind, id: &ObjectId, object: &Value, mode: Mode) -> Answer {
        let request = request(Method::PUT, object_path(kind, id), &strict_query(mode));
        self.send(format!("update {id}"), request, Some((JSON, object))).await
    }

    /// Server-side apply, forcing conflicts.
    pub async fn apply(&self, kind: &Kind, id: &ObjectId, object: &Value, manager: &str, mode: Mode) -> Answer {
        let mut query = write_query(manager, mode);
        query.push(("force", "true"));
        let request = request(Method::PATCH, object_path(kind, id), &query);
        self.send(format!("apply {id}"), request, Some(("application/apply-patch+yaml", object))).await
    }

    /// Hands over the objects page by page, and returns the list's resource version.
    pub async fn list(&self, scope: &Scope, mut each: impl FnMut(&Value)) -> Answer<String> {
        let mut token = String::new();
        loop {
            let (labels, fields) = (("labelSelector", scope.labels.as_str()), ("fieldSelector", scope.fields));
            let query = [labels, fields, ("limit", PAGE_SIZE), ("continue", &token)];
            let request = request(Method::GET, list_path(&scope.kind, &scope.namespace), &query);
            let request = request.header(ACCEPT, if scope.metadata_only { METADATA_LIST } else { JSON });
            let page: Page = self.send_for(format!("list {}", scope.kind.plural), request, None).await?;
            page.items.iter().flatten().for_each(&mut each);
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    pub(crate) fn client(&self) -> &kube::Client {
        &self.client
    }

    pub(in crate::deploy) async fn send(
        &self,
        action: String,
        request: http::request::Builder,
        body: Option<(&str, &Value)>,
    ) -> Answer {
        self.send_for(action, request, body).await
    }

    async fn send_for<T: DeserializeOwned>(
        &self,
        action: String,
        request: http::request::Builder,
        body: Option<(&str, &Value)>,
    ) -> Answer<T> {
        let request = match body {
            Some((content_type, body)) => {
                request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes())
            }
            None => request.body(Vec::new()),
        };
        // Parsed here, because the client logs a body that it cannot parse.
        let answer = async {
            let text = self.client.request_text(request.map_err(kube::Error::HttpError)?).await?;
            serde_json::from_str(&text).map_err(kube::Error::SerdeError)
        };
        self.call(action, Box::pin(answer)).await
    }

    pub(in crate::deploy) async fn call<T>(
        &self,
        action: impl Display,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Answer<T> {
        call(action, request).await.map_err(|error| Refusal { error, is_remote: self.is_remote })
    }
}

pub fn found(answer: Answer) -> Answer<Option<Value>> {
    match answer {
        Err(refusal) if refusal.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

pub fn write_query(manager: &str, mode: Mode) -> Vec<(&str, &str)> {
    vec![("fieldManager", manager), ("dryRun", if mode == Mode::DryRun { "All" } else { "" })]
}

/// For a whole object, from which the server would otherwise drop what it does not know.
fn strict_query(mode: Mode) -> Vec<(&'static str, &'static str)> {
    [write_query(FIELD_MANAGER, mode), vec![("fieldValidation", "Strict")]].concat()
}

pub fn request(method: Method, mut uri: String, query: &[(&str, &str)]) -> http::request::Builder {
    for (index, (name, value)) in query.iter().filter(|(_, value)| !value.is_empty()).enumerate() {
        uri.extend([if index == 0 { "?" } else { "&" }, name, "="]);
        uri.extend(utf8_percent_encode(value, NON_ALPHANUMERIC));
    }
    http::Request::builder().method(method).uri(uri)
}

/// Where the kinds of one `apiVersion` are.
pub fn api_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
        None => format!("/api/{}", segment(api_version)),
    }
}

fn list_path(kind: &Kind, namespace: &str) -> String {
    let (api, plural) = (api_path(&kind.api_version), segment(&kind.plural));
    match namespace {
        namespace if namespace.is_empty() || !kind.namespaced => format!("{api}/{plural}"),
        namespace => format!("{api}/namespaces/{}/{plural}", segment(namespace)),
    }
}

pub fn object_path(kind: &Kind, id: &ObjectId) -> String {
    format!("{}/{}", list_path(kind, &id.namespace), segment(&id.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case("shop", "system:web", "/api/v1/namespaces/shop/secrets/system%3Aweb")]
    #[case("shop", "a?dryRun=All", "/api/v1/namespaces/shop/secrets/a%3FdryRun%3DAll")]
    #[case("shop", "", "/api/v1/namespaces/shop/secrets/_")]
    #[case("..", "../a", "/api/v1/namespaces/_/secrets/_")]
    fn a_name_stays_in_its_place(#[case] namespace: &str, #[case] name: &str, #[case] expected: &str) {
        assert_eq!(
            object_path(&crate::deploy::model::kind::SECRETS, &ObjectId::new("v1", "Secret", namespace, name)),
            expected
        );
    }
}
