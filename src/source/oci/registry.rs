//! A blocking client for the OCI distribution API.

use std::collections::HashMap;

use bytes::Bytes;
use oci_client::Reference;
use oci_client::manifest::{IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciImageManifest};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use sha2::{Digest, Sha256, Sha512};
use url::Url;

use super::challenge::{self, Authorization};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::http::{Login, Request, Response, Service, Tls, may_share_login};

/// What the specification asks every registry to accept.
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const MAX_TAG_PAGE_BYTES: u64 = 16 << 20;
const MAX_TAG_PAGES: usize = 1000;
const MAX_TAGS: usize = 500_000;

#[derive(Clone, Debug, Default, Hash)]
pub struct Access {
    pub login: Option<Login>,
    pub tls: Tls,
    pub plain_http: bool,
}

pub struct Registry {
    service: Service,
    access: Access,
    /// By repository and scope.
    authorizations: Mutex<HashMap<(Url, String), Authorization>>,
}

/// One repository, and what is to be done there.
pub(super) struct Repository<'a> {
    registry: &'a Registry,
    /// Ends in a slash.
    base: Url,
    scope: String,
}

impl Registry {
    pub fn new(service: Service, access: Access) -> Self {
        Self { service, access, authorizations: Mutex::default() }
    }

    /// `repository` is `host/path`, with or without `oci://`.
    pub fn tags(&self, repository: &str) -> Result<Vec<String>> {
        self.repository(repository, "pull")?.tags()
    }

    /// The digest of the first layer of one of `media_types`. `version` is a tag or a digest.
    pub fn find_layer(&self, repository: &str, version: &str, media_types: &[&str]) -> Result<String> {
        let manifest = self.repository(repository, "pull")?.manifest(version)?;
        let layers = serde_json::from_slice(&manifest).map(|image: OciImageManifest| image.layers).unwrap_or_default();
        let layer = layers.into_iter().find(|layer| media_types.contains(&layer.media_type.as_str()));
        layer.map(|layer| layer.digest).ok_or_else(|| {
            let message = format!("{repository}:{version} has no layer of type {}", media_types.join(" or "));
            Failure::new(self.service.missing(), format!("{message}; check that it names the right artifact"))
        })
    }

    /// Checked against its digest.
    pub fn pull_blob(&self, repository: &str, digest: &str, limit: u64) -> Result<Vec<u8>> {
        let source = self.repository(repository, "pull")?;
        verified(source.send(Method::GET, &source.url("blobs", digest)?, |get| get)?.success()?.bytes(limit)?, digest)
    }

    /// `actions` are those of a token's scope: `pull`, `push`, `delete`.
    pub(super) fn repository(&self, name: &str, actions: &str) -> Result<Repository<'_>> {
        let reference = parse_repository(name).ok_or_else(|| {
            Failure::new(Reason::SpecInvalid, format!("{name} is not an OCI repository; write host/path in lower case"))
        })?;
        let scheme = if self.access.plain_http { "http" } else { "https" };
        let base = format!("{scheme}://{}/v2/{}/", reference.resolve_registry(), reference.repository());
        let base = Url::parse(&base).map_err(|error| Failure::new(Reason::SpecInvalid, format!("{name}: {error}")))?;
        Ok(Repository { registry: self, base, scope: format!("repository:{}:{actions}", reference.repository()) })
    }
}

/// The first part is always the host: with Docker's rules, `registry/app` would send the login to Docker Hub.
pub(super) fn parse_repository(name: &str) -> Option<Reference> {
    let (host, path) = name.trim_start_matches("oci://").trim_end_matches('/').split_once('/')?;
    let checked: Reference = format!("registry.invalid/{path}").parse().ok()?;
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
    (is_host && checked.repository() == path).then(|| Reference::with_tag(host.into(), path.into(), "latest".into()))
}

impl Repository<'_> {
    fn tags(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let mut tags = Vec::new();
        let mut url = self.url("tags", "list")?;
        for _ in 0..MAX_TAG_PAGES {
            let response = self.send(Method::GET, &url, |get| get)?.success()?;
            let next = next_page(&response);
            let page: Page = serde_json::from_slice(&response.bytes(MAX_TAG_PAGE_BYTES)?)
                .map_err(|_| self.registry.service.unreachable(&url, "the answer is not a list of tags"))?;
            tags.extend(page.tags.unwrap_or_default());
            match next {
                None => return Ok(tags),
                Some(_) if tags.len() > MAX_TAGS => break,
                Some(next) => url = next,
            }
        }
        let message = format!("{} lists more than {MAX_TAGS} tags or {MAX_TAG_PAGES} pages of them", self.base);
        Err(Failure::new(Reason::ContentTooLarge, format!("{message}; give an exact version")))
    }

    pub fn manifest(&self, version: &str) -> Result<Vec<u8>> {
        let url = self.url("manifests", version)?;
        let accepted = format!("{OCI_IMAGE_MEDIA_TYPE}, {IMAGE_MANIFEST_MEDIA_TYPE}");
        let response = self.send(Method::GET, &url, |get| get.header("accept", &accepted))?.success()?;
        if response.header("content-type").is_some_and(|kind| kind.starts_with("text/html")) {
            return Err(self.registry.service.unreachable(&url, "the answer is a web page, not a manifest"));
        }
        let bytes = response.bytes(MAX_MANIFEST_BYTES)?;
        if version.contains(':') { verified(bytes, version) } else { Ok(bytes) }
    }

    pub fn push_blob(&self, bytes: &Bytes) -> Result<()> {
        let uploads = self.url("blobs/uploads", "")?;
        let opened = self.send(Method::POST, &uploads, |post| post.header("content-length", "0"))?.success()?;
        let mut place = (opened.header("location").and_then(|location| opened.url().join(location).ok()))
            .ok_or_else(|| self.registry.service.unreachable(&uploads, "the answer names no place to upload to"))?;
        place.query_pairs_mut().append_pair("digest", &digest_of(bytes));
        let upload = self.send(Method::PUT, &place, |put| {
            put.header("content-type", "application/octet-stream").body(bytes.clone())
        });
        upload.and_then(Response::success).map(drop).map_err(|failure| {
            // The place is random, and the same cause must give the same message.
            let message = failure.message().replace(place.path(), uploads.path());
            Failure::new(failure.reason, message).retry_after(failure.retry_after)
        })
    }

    pub fn push_manifest(&self, tag: &str, manifest: &Bytes) -> Result<()> {
        let url = self.url("manifests", tag)?;
        self.send(Method::PUT, &url, |put| put.header("content-type", OCI_IMAGE_MEDIA_TYPE).body(manifest.clone()))?
            .success()
            .map(drop)
    }

    pub fn delete_manifest(&self, digest: &str) -> Result<()> {
        let response = self.send(Method::DELETE, &self.url("manifests", digest)?, |delete| delete)?;
        if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            return Err(Failure::new(Reason::Unsupported, format!("{} does not allow deleting", self.base)));
        }
        response.success().map(drop)
    }

    fn url(&self, kind: &str, name: &str) -> Result<Url> {
        let is_plain = !name.starts_with('.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
        let url = self.base.join(&format!("{kind}/{name}")).ok().filter(|_| is_plain);
        url.ok_or_else(|| Failure::new(Reason::SpecInvalid, format!("{name:?} is neither a tag nor a digest")))
    }

    /// Logs in when the registry asks for it. Only the registry itself may ask, not a server that it points to.
    fn send(&self, method: Method, url: &Url, fill: impl Fn(Request) -> Request) -> Result<Response> {
        let Registry { service, access, authorizations } = self.registry;
        let exchange = |authorization: &Authorization| {
            let request = fill(Request::new(*service, method.clone(), url, &access.tls));
            match authorization {
                _ if !may_share_login(&self.base, url) => request.exchange(),
                Authorization::None => request.exchange(),
                Authorization::Basic => request.login(access.login.as_ref()).exchange(),
                Authorization::Bearer(token) => {
                    Ok(request.bearer(token).exchange()?.with_credentials(access.login.is_some()))
                }
            }
        };
        let slot = (self.base.clone(), self.scope.clone());
        let known = authorizations.lock().get(&slot).cloned().unwrap_or_default();
        let response = exchange(&known)?;
        if response.status() != StatusCode::UNAUTHORIZED || !may_share_login(&self.base, response.url()) {
            return Ok(response);
        }
        let challenge = response.header("www-authenticate").unwrap_or_default();
        let authorization = match challenge::token_url(challenge, &self.base, &self.scope) {
            Some(url) => {
                Authorization::Bearer(challenge::fetch_token(*service, &url, &access.tls, access.login.as_ref())?)
            }
            None => Authorization::Basic,
        };
        authorizations.lock().insert(slot, authorization.clone());
        exchange(&authorization)
    }
}

/// From `Link: </v2/app/tags/list?last=b>; rel="next"`.
fn next_page(response: &Response) -> Option<Url> {
    let link = response.header("link")?.split(',').find(|link| link.contains("next"))?;
    response.url().join(link.split_once('<')?.1.split_once('>')?.0).ok()
}

pub(super) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn verified(bytes: Vec<u8>, digest: &str) -> Result<Vec<u8>> {
    let matches = match digest.strip_prefix("sha512:") {
        Some(expected) => hex::encode(Sha512::digest(&bytes)) == expected,
        None => digest_of(&bytes) == digest,
    };
    let problem = || format!("the registry sent bytes that do not match the digest {digest}; push the artifact again");
    if matches { Ok(bytes) } else { Err(Failure::new(Reason::ContentCorrupt, problem())) }
}
