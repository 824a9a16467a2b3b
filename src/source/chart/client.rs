//! Downloads charts. Every call blocks.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use url::Url;

use super::archive::{self, Format};
use super::cache::Cache;
use super::index::{self, Listing};
use super::location::{Checksum, Form, Location};
use super::{Access, version};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::git::{Credentials, GitCache, Remote, Wanted};
use crate::source::http::{Login, Request, Response, Service, Tls, may_share_login, shown};
use crate::source::oci::{self, Registry};
use crate::source::spool::Spool;
use crate::source::tree::FileTree;
use crate::work::{Shares, job};
use crate::yaml;

pub const MAX_DOWNLOAD_BYTES: u64 = 100 << 20;
/// Indexes are large, so a pass remembers only the latest few.
const REMEMBERED_INDEXES: usize = 4;
/// The text, and what reading it takes.
const COPIES_OF_AN_INDEX: u64 = 3;
/// Of one pass. One server gets half.
const CONCURRENT_DOWNLOADS: u64 = 32;
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];

/// What outlives a pass: the caches on disk.
#[derive(Clone)]
pub struct Charts {
    cache: Cache,
    git: GitCache,
}

impl Charts {
    pub fn new(cache_dir: &Path, git: GitCache) -> Self {
        Self { cache: Cache::new(cache_dir.join("charts")), git }
    }

    pub fn downloads(&self) -> Downloads {
        Downloads { charts: self.clone(), indexes: Mutex::default(), servers: Shares::new(CONCURRENT_DOWNLOADS) }
    }
}

type IndexKey = (Url, Option<Login>, Tls);
type IndexSlot = Arc<Mutex<Option<Result<Arc<Spool>>>>>;

/// The downloads of one pass. A repository's index is fetched once for all its bundles, even if that fails.
pub struct Downloads {
    charts: Charts,
    indexes: Mutex<IndexMap<IndexKey, IndexSlot>>,
    servers: Shares,
}

/// The chart is `folder` of `tree`, or the one directory in it.
pub struct Download {
    pub tree: Box<dyn FileTree>,
    pub folder: String,
}

impl Downloads {
    /// The version that would be downloaded now. Empty for a form that has none.
    pub fn resolve_version(&self, location: &Location, access: &Access) -> Result<String> {
        self.ask(location, access, |access| match &location.form {
            Form::Repository { url, chart, version } => Ok(self.listing(url, chart, version, access)?.version),
            Form::Registry { name, version } => listed_tag(&registry(access), name, version),
            Form::Archive { .. } | Form::Git { .. } => Ok(String::new()),
        })
    }

    pub fn download(&self, location: &Location, access: &Access) -> Result<Download> {
        let tree: Box<dyn FileTree> = match &location.form {
            Form::Git { url, revision, key } => Box::new(self.ask(location, access, |access| {
                let credentials = key.clone().unwrap_or_else(|| git_credentials(url, access));
                let (tls, known_hosts) = (access.tls.clone(), access.known_hosts.clone());
                let wanted = Wanted { branch: None, revision: Some(revision.clone().unwrap_or_else(|| "HEAD".into())) };
                self.charts.git.fetch(&Remote { url: url.clone(), credentials, tls, known_hosts }, &wanted)
            })?),
            Form::Archive { format, .. } => Box::new(archive::unpack(&self.archive(location, access)?.1, format)?),
            Form::Repository { .. } | Form::Registry { .. } => {
                Box::new(archive::unpack(&self.archive(location, access)?.1, &Format::CHART)?)
            }
        };
        Ok(Download { tree, folder: location.folder.clone() })
    }

    /// The version, if the form has one, and the packed chart.
    pub fn archive(&self, location: &Location, access: &Access) -> Result<(String, Vec<u8>)> {
        self.ask(location, access, |access| match &location.form {
            Form::Repository { url, chart, version } => self.listed_archive(url, chart, version, access),
            Form::Registry { name, version } => self.registry_archive(name, version, access),
            Form::Archive { url, checksum, .. } => Ok((String::new(), self.file(url, checksum.as_ref(), access)?)),
            Form::Git { .. } => Err(Failure::new(Reason::SpecInvalid, "a git repository is not a chart repository")),
        })
    }

    fn ask<T>(&self, location: &Location, access: &Access, work: impl FnOnce(&Access) -> Result<T>) -> Result<T> {
        job::about_to_wait()?;
        let _turn = job::take("a turn to download", &self.servers, Some(&location.server()), 1)?;
        with_allowed(location, access, work)
    }

    fn listing(&self, repository: &Url, chart: &str, version: &str, access: &Access) -> Result<Listing> {
        let url = index::url_within(repository, "index.yaml").unwrap_or_else(|| repository.clone());
        let slot = {
            let mut indexes = self.indexes.lock();
            let key = (url.clone(), access.login.clone(), access.tls.clone());
            let slot = Arc::clone(indexes.entry(key).or_default());
            if indexes.len() > REMEMBERED_INDEXES {
                indexes.shift_remove_index(0);
            }
            slot
        };
        let index = {
            let mut slot = slot.lock();
            let fetch = || request(&url, access)?.spool(yaml::MAX_BYTES as u64).map(Arc::new);
            let index = slot.clone().unwrap_or_else(fetch);
            // The others that need it must not inherit this job's cancellation.
            job::check()?;
            slot.insert(index).clone()?
        };
        job::briefly(|| index::find(&index.load(COPIES_OF_AN_INDEX)?, repository, chart, version))
    }

    fn listed_archive(
        &self,
        repository: &Url,
        chart: &str,
        version: &str,
        access: &Access,
    ) -> Result<(String, Vec<u8>)> {
        let Listing { version, url, digest } = self.listing(repository, chart, version, access)?;
        // An index may name any host, so it cannot pass the credentials on.
        let access = access.with_credentials_if(may_share_login(repository, &url) || access.scope.covers(url.as_str()));
        if url.scheme() == "oci" {
            let location = Location::parse(url.as_str(), "", "")?.map(|location| location.form);
            if let Some(Form::Registry { name, version: tag }) = location {
                return self.registry_archive(&name, if tag.is_empty() { &version } else { &tag }, &access);
            }
        }
        let download = || get(&url, &access, MAX_DOWNLOAD_BYTES);
        let bytes = match digest.trim_start_matches("sha256:") {
            "" => download()?,
            digest => {
                let digest = Checksum::parse(&format!("sha256:{digest}"))?;
                self.charts.cache.get_or(url.as_str(), access.login.as_ref(), &digest, download)?
            }
        };
        Ok((version, bytes))
    }

    fn registry_archive(&self, name: &str, version: &str, access: &Access) -> Result<(String, Vec<u8>)> {
        let registry = registry(access);
        let names_one = version::is_exact(version) || version.starts_with("sha256:");
        let pinned = if names_one { version.to_owned() } else { listed_tag(&registry, name, version)? };
        let digest = registry.find_layer(name, &pinned.replace('+', "_"), &CHART_LAYERS).or_else(|failure| {
            // The list of tags tells a missing version from a missing chart, and `1.0.0` from `v1.0.0`.
            if failure.reason != Reason::ArtifactNotFound || !version::is_exact(version) {
                return Err(failure);
            }
            registry.find_layer(name, &listed_tag(&registry, name, version)?.replace('+', "_"), &CHART_LAYERS)
        })?;
        let pull = || registry.pull_blob(name, &digest, MAX_DOWNLOAD_BYTES);
        Ok((pinned, self.charts.cache.get_or(name, access.login.as_ref(), &Checksum::parse(&digest)?, pull)?))
    }

    fn file(&self, url: &Url, checksum: Option<&Checksum>, access: &Access) -> Result<Vec<u8>> {
        let download = || get(url, access, MAX_DOWNLOAD_BYTES);
        let Some(checksum) = checksum else { return download() };
        let bytes = self.charts.cache.get_or(url.as_str(), access.login.as_ref(), checksum, download)?;
        if checksum.matches(&bytes) {
            return Ok(bytes);
        }
        let (actual, expected) = (checksum.of(&bytes), &checksum.expected);
        let message = format!("{} has the checksum {actual}, not {expected}; check helm.chart", shown(url));
        Err(Failure::new(Reason::ContentCorrupt, message))
    }
}

/// Runs `work` with the credentials only if they are for this location, and explains a refusal if they were not.
fn with_allowed<T>(location: &Location, access: &Access, work: impl FnOnce(&Access) -> Result<T>) -> Result<T> {
    let is_allowed = access.scope.covers_named(&location.written);
    work(&access.with_credentials_if(is_allowed)).map_err(|failure| {
        let is_refusal =
            matches!(failure.reason, Reason::ChartAuthFailed | Reason::RegistryAuthFailed | Reason::GitAuthFailed);
        if is_refusal && !is_allowed && access.has_credentials() {
            return failure.context("the Helm Secret was not used, because helmRepoURLRegex does not match");
        }
        failure
    })
}

fn request(url: &Url, access: &Access) -> Result<Response> {
    Request::get(Service::Charts, url, &access.tls).login(access.login.as_ref()).send()
}

fn get(url: &Url, access: &Access, limit: u64) -> Result<Vec<u8>> {
    request(url, access)?.bytes(limit)
}

fn registry(access: &Access) -> Registry {
    let Access { login, tls, plain_http, .. } = access.clone();
    Registry::new(Service::Registry, oci::Access { login, tls, plain_http })
}

/// A tag cannot hold `+`, so Helm writes `_` for it.
fn listed_tag(registry: &Registry, name: &str, wanted: &str) -> Result<String> {
    if wanted.starts_with("sha256:") {
        return Ok(wanted.into());
    }
    let versions: Vec<_> = registry.tags(name)?.iter().map(|tag| tag.replace('_', "+")).collect();
    if versions.iter().any(|version| version == wanted) {
        return Ok(wanted.into());
    }
    index::pick(wanted, &versions, &format!("oci://{name}"))
}

fn git_credentials(url: &str, access: &Access) -> Credentials {
    let chosen =
        if url.starts_with("http") { access.login.clone().map(Credentials::Basic) } else { access.ssh_key.clone() };
    chosen.unwrap_or_default()
}
