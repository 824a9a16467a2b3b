//! Lists tags, and pulls, pushes and deletes in a registry's repository. Every call blocks.

use std::collections::VecDeque;

use bytes::Bytes;
use http::HeaderValue;
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::relay::{Relay, STAND_IN};
use super::session::Session;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::http::{Login, Service, Tls};
use crate::work::job;

/// What the specification asks every registry to accept.
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// How many manifests are read in search of a layer, through indexes at any depth.
const MAX_MANIFESTS: usize = 64;
const MAX_TAG_PAGE_BYTES: u64 = 16 << 20;
const MAX_TAG_PAGES: usize = 1000;
const MAX_TAGS: usize = 500_000;
const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE];

#[derive(Clone, Debug, Default, Hash)]
pub struct Access {
    pub login: Option<Login>,
    pub tls: Tls,
    pub plain_http: bool,
}

pub struct Registry {
    service: Service,
    access: Access,
}

/// One repository, which stays logged in between calls.
pub(crate) struct Repository {
    name: String,
    reference: Reference,
    login: RegistryAuth,
    session: Session,
}

/// The fields that we need of a manifest or an index. oci-client's own types refuse some that Helm takes, such as one
/// with an empty platform.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline {
    schema_version: u8,
    layers: Option<Vec<Part>>,
    manifests: Option<Vec<Part>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    #[serde(default)]
    media_type: String,
    digest: String,
}

impl Registry {
    pub fn new(service: Service, access: Access) -> Self {
        Self { service, access }
    }

    /// `repository` is `host/path`, with or without `oci://`.
    pub fn tags(&self, repository: &str) -> Result<Vec<String>> {
        self.repository(repository)?.tags()
    }

    /// The digest of the first layer of one of `media_types`. `version` is a tag or a digest.
    pub fn find_layer(&self, repository: &str, version: &str, media_types: &[&str]) -> Result<String> {
        self.repository(repository)?.find_layer(version, media_types)
    }

    /// Checked against its digest.
    pub fn pull_blob(&self, repository: &str, digest: &str, limit: u64) -> Result<Vec<u8>> {
        self.repository(repository)?.pull_blob(digest, limit)
    }

    pub(crate) fn repository(&self, name: &str) -> Result<Repository> {
        let real = parse_repository(name).ok_or_else(|| {
            Failure::new(Reason::SpecInvalid, format!("{name} is not an OCI repository; write host/path in lower case"))
        })?;
        let scheme = if self.access.plain_http { "http" } else { "https" };
        let base = format!("{scheme}://{}/v2/{}/", real.resolve_registry(), real.repository());
        let base = Url::parse(&base).map_err(|error| Failure::new(Reason::SpecInvalid, format!("{name}: {error}")))?;
        let basic = |login: &Login| RegistryAuth::Basic(login.username().into(), login.password().into());
        Ok(Repository {
            name: name.into(),
            reference: Reference::with_tag(STAND_IN.into(), real.repository().into(), "latest".into()),
            login: self.access.login.as_ref().map_or(RegistryAuth::Anonymous, basic),
            session: Session::open(Relay::new(self.service, self.access.clone(), base))?,
        })
    }
}

/// The first part is always the host: with Docker's rules, `registry/app` would send the login to Docker Hub.
pub(super) fn parse_repository(name: &str) -> Option<Reference> {
    let (host, path) = name.trim_start_matches("oci://").trim_end_matches('/').split_once('/')?;
    let checked: Reference = format!("{STAND_IN}/{path}").parse().ok()?;
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
    (is_host && checked.repository() == path).then(|| Reference::with_tag(host.into(), path.into(), "latest".into()))
}

impl Repository {
    pub fn tags(&mut self) -> Result<Vec<String>> {
        let tags = self.pages_of_tags();
        self.session.relay.next_page = None;
        tags
    }

    /// The relay sends each request to the page that the last one linked to.
    fn pages_of_tags(&mut self) -> Result<Vec<String>> {
        let (mut tags, reference, login) = (Vec::new(), self.reference.clone(), self.login.clone());
        for _ in 0..MAX_TAG_PAGES {
            let list = async |client: &Client| client.list_tags(&reference, &login, None, None).await;
            tags.extend(self.call(RegistryOperation::Pull, MAX_TAG_PAGE_BYTES, list)?.tags);
            match self.session.relay.next_page {
                None => return Ok(tags),
                Some(_) if tags.len() > MAX_TAGS => break,
                Some(_) => {}
            }
        }
        let message = format!("{} lists more than {MAX_TAGS} tags or {MAX_TAG_PAGES} pages of them", self.name);
        Err(Failure::new(Reason::ContentTooLarge, format!("{message}; give an exact version")))
    }

    /// An index is followed, whatever platforms it names.
    pub fn find_layer(&mut self, version: &str, media_types: &[&str]) -> Result<String> {
        let mut pending = VecDeque::from([version.to_owned()]);
        for _ in 0..MAX_MANIFESTS {
            let Some(next) = pending.pop_front() else { break };
            let Outline { layers, manifests, .. } =
                job::briefly(|| self.manifest(&next).and_then(|it| self.outline(&it)))?;
            if let Some(layer) = layers.into_iter().flatten().find(|it| media_types.contains(&&*it.media_type)) {
                return Ok(layer.digest);
            }
            pending.extend(manifests.into_iter().flatten().take(MAX_MANIFESTS).map(|entry| entry.digest));
        }
        let searched =
            if pending.is_empty() { String::new() } else { format!(" in its first {MAX_MANIFESTS} manifests") };
        let message = format!("{}:{version} has no layer of type {}{searched}", self.name, media_types.join(" or "));
        Err(Failure::new(
            self.session.relay.service.missing(),
            format!("{message}; check that it names the right artifact"),
        ))
    }

    pub fn manifest(&mut self, version: &str) -> Result<Bytes> {
        let (reference, login) = (self.at(version)?, self.login.clone());
        let pull = async |client: &Client| client.pull_manifest_raw(&reference, &login, &MANIFEST_TYPES).await;
        Ok(self.call(RegistryOperation::Pull, MAX_MANIFEST_BYTES, pull)?.0)
    }

    fn outline(&self, manifest: &[u8]) -> Result<Outline> {
        let outline = serde_json::from_slice(manifest).ok().filter(|it: &Outline| it.schema_version > 0);
        outline.ok_or_else(|| self.unreachable("the answer is not a manifest"))
    }

    /// As `pull_blob`, but text in place of the archive is blamed on the registry, and not reported as a corrupt chart.
    pub fn pull_archive(&mut self, digest: &str, limit: u64) -> Result<Vec<u8>> {
        self.pull_blob(digest, limit).map_err(|failure| match self.session.relay.if_not_text.take() {
            Some(was_text) if failure.reason == Reason::ContentCorrupt => was_text,
            Some(_) | None => failure,
        })
    }

    pub fn pull_blob(&mut self, digest: &str, limit: u64) -> Result<Vec<u8>> {
        let reference = self.at(digest)?;
        let pull = async |client: &Client| {
            let mut blob = Vec::new();
            client.pull_blob(&reference, digest, &mut blob).await.map(|()| blob)
        };
        self.call(RegistryOperation::Pull, limit, pull)
    }

    pub fn push_blob(&mut self, bytes: &Bytes) -> Result<()> {
        let (reference, digest) = (self.reference.clone(), digest_of(bytes));
        let push = async |client: &Client| client.push_blob(&reference, bytes.clone(), &digest).await;
        self.call(RegistryOperation::Push, 0, push).map(drop)
    }

    pub fn push_manifest(&mut self, tag: &str, manifest: &Bytes) -> Result<()> {
        let (reference, kind) = (self.at(tag)?, HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE));
        let push = async |client: &Client| client.push_manifest_raw(&reference, manifest.clone(), kind.clone()).await;
        self.call(RegistryOperation::Push, 0, push).map(drop)
    }

    pub fn delete_manifest(&mut self, digest: &str) -> Result<()> {
        self.logged_in(RegistryOperation::Push, |session, token| session.relay.delete(digest, token))
    }

    /// `limit` is for each answer.
    fn call<T>(
        &mut self,
        operation: RegistryOperation,
        limit: u64,
        work: impl AsyncFn(&Client) -> Result<T, OciDistributionError>,
    ) -> Result<T> {
        let client = self.session.client.clone();
        self.session.relay.limit = limit;
        self.logged_in(operation, |session, _| session.run(work(&client)))
    }

    /// Logs in when the registry asks for it, and then tries once more, with the token if there is one.
    fn logged_in<T>(
        &mut self,
        operation: RegistryOperation,
        work: impl Fn(&mut Session, Option<&str>) -> Result<T>,
    ) -> Result<T> {
        self.session.relay.is_challenged = false;
        match work(&mut self.session, None) {
            Err(_) if self.session.relay.is_challenged => {
                let client = self.session.client.clone();
                let token = self.session.run(client.auth(&self.reference, &self.login, operation))?;
                work(&mut self.session, token.as_deref())
            }
            outcome => outcome,
        }
    }

    fn at(&self, version: &str) -> Result<Reference> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        if version.is_empty() || version.starts_with('.') || !version.chars().all(is_plain) {
            return Err(Failure::new(Reason::SpecInvalid, format!("{version:?} is neither a tag nor a digest")));
        }
        let with = if version.contains(':') { Reference::with_digest } else { Reference::with_tag };
        Ok(with(STAND_IN.into(), self.reference.repository().into(), version.into()))
    }

    fn unreachable(&self, cause: &str) -> Failure {
        self.session.relay.service.unreachable(&self.session.relay.base, cause)
    }
}

pub(super) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
