//! Downloads charts. Every call blocks.

use std::path::Path;

use url::Url;

use super::archive::{self, Compression, Format};
use super::cache::Cache;
use super::index::{Listing, Purpose};
use super::indexes::Indexes;
use super::location::{Checksum, Form, Location};
use super::{Access, Scope, tags};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::git::{Credentials, GitCache, Remote};
use crate::source::http::{Request, Service, shown, words};
use crate::source::oci::{self, Registry, Repository};
use crate::source::path::base_name;
use crate::source::tree::FileTree;
use crate::work::{Shares, job};

pub const MAX_DOWNLOAD_BYTES: u64 = 100 << 20;
/// The most downloads that one pass runs at once. One server gets half of them.
const CONCURRENT_DOWNLOADS: u64 = 32;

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
        Downloads { charts: self.clone(), indexes: Indexes::default(), servers: Shares::new(CONCURRENT_DOWNLOADS) }
    }
}

/// The downloads of one pass. A repository's index is fetched once for all its bundles, even if that fails.
pub struct Downloads {
    charts: Charts,
    indexes: Indexes,
    servers: Shares,
}

/// The chart is `folder` of `tree`, or the one directory in it.
pub struct Download {
    pub tree: Box<dyn FileTree>,
    pub folder: String,
}

/// A chart's archive.
pub(crate) struct Packed {
    /// Empty for a form that has none.
    pub version: String,
    /// As the index calls it.
    pub file_name: Option<String>,
    pub bytes: Vec<u8>,
}

impl Downloads {
    /// The version that would be downloaded now. Empty for a form that has none.
    pub fn resolve_version(&self, location: &Location, access: &Access) -> Result<String> {
        let resolve = |access: &Access| match &location.form {
            Form::Repository { url, chart, version } => {
                Ok(self.indexes.find(&self.charts.cache, url, access, (chart, version, Purpose::Chart))?.version)
            }
            Form::Registry { name, version } => tags::resolve(&mut repository(name, access)?, name, version),
            Form::Archive { .. } | Form::Git { .. } => Ok(String::new()),
        };
        self.in_turn(location, || access.for_named(location, resolve))
    }

    pub fn download(&self, location: &Location, access: &Access) -> Result<Download> {
        let tree: Box<dyn FileTree> = match &location.form {
            Form::Git { url, revision, key } => {
                let fetch = |access: &Access| {
                    let credentials = key.clone().unwrap_or_else(|| git_credentials(url, access));
                    let (tls, known_hosts) = (access.tls.clone(), access.known_hosts.clone());
                    let remote = Remote { url: url.clone(), credentials, tls, known_hosts };
                    self.charts.git.fetch_chart_ref(&remote, revision.as_deref().unwrap_or("HEAD").trim())
                };
                Box::new(self.in_turn(location, || access.for_named(location, fetch))?)
            }
            Form::Archive { format, .. } => Box::new(archive::unpack(&self.archive(location, access)?.1, format)?),
            Form::Repository { .. } | Form::Registry { .. } => {
                Box::new(archive::unpack(&self.archive(location, access)?.1, &Format::CHART)?)
            }
        };
        Ok(Download { tree, folder: location.folder.clone() })
    }

    /// The version, if the form has one, and the packed chart.
    pub fn archive(&self, location: &Location, access: &Access) -> Result<(String, Vec<u8>)> {
        let fetch = |access: &Access| self.packed(location, Purpose::Chart, access);
        self.in_turn(location, || access.for_named(location, fetch)).map(|packed| (packed.version, packed.bytes))
    }

    /// `of` is where the chart that depends on it came from, if that was downloaded.
    pub(crate) fn dependency(&self, location: &Location, of: Option<&Location>, access: &Access) -> Result<Packed> {
        let origin = of.filter(|_| matches!(access.scope, Scope::AsNamed)).and_then(Location::url);
        let fetch = |access: &Access| self.packed(location, Purpose::Dependency, access);
        let url = location.url();
        self.in_turn(location, || access.for_mentioned((&location.written, url.as_ref()), origin.as_ref(), fetch))
    }

    fn in_turn<T>(&self, location: &Location, work: impl FnOnce() -> Result<T>) -> Result<T> {
        job::about_to_wait()?;
        let _turn = job::take("a turn to download", &self.servers, Some(&location.server()), 1)?;
        work()
    }

    fn packed(&self, location: &Location, purpose: Purpose, access: &Access) -> Result<Packed> {
        match &location.form {
            Form::Repository { url, chart, version } => {
                let listing = self.indexes.find(&self.charts.cache, url, access, (chart, version, purpose))?;
                let mentioned = (listing.url.as_str(), Some(&listing.url));
                access.for_mentioned(mentioned, Some(url), |access| self.listed(&listing, access))
            }
            Form::Registry { name, version } => self.pulled(name, version, access),
            Form::Archive { url, checksum, format } => {
                let bytes = self.file(url, format, checksum.as_ref(), access)?;
                Ok(Packed { version: String::new(), file_name: None, bytes })
            }
            Form::Git { .. } => Err(Failure::new(Reason::SpecInvalid, "a git repository is not a chart repository")),
        }
    }

    fn listed(&self, Listing { version, url, digest }: &Listing, access: &Access) -> Result<Packed> {
        if url.scheme() == "oci" {
            let location = Location::parse(url.as_str(), "", "")?.map(|location| location.form);
            if let Some(Form::Registry { name, version: tag }) = location {
                return self.pulled(&name, if tag.is_empty() { version } else { &tag }, access);
            }
        }
        let download = || get(url, &Format::CHART, access);
        let bytes = match digest.trim_start_matches("sha256:") {
            "" => download()?,
            digest => {
                let digest = Checksum::parse(&format!("sha256:{digest}"))?;
                self.charts.cache.get_or(url.as_str(), access.login.as_ref(), &digest, download)?
            }
        };
        let name = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
        Ok(Packed { version: version.clone(), file_name: Some(base_name(&name).into()), bytes })
    }

    fn pulled(&self, name: &str, version: &str, access: &Access) -> Result<Packed> {
        let mut repository = repository(name, access)?;
        let (version, digest) = tags::find_chart(&mut repository, name, version)?;
        let pull = || repository.pull_archive(&digest, MAX_DOWNLOAD_BYTES);
        let bytes = self.charts.cache.get_or(name, access.login.as_ref(), &Checksum::parse(&digest)?, pull)?;
        Ok(Packed { version, file_name: None, bytes })
    }

    fn file(&self, url: &Url, format: &Format, checksum: Option<&Checksum>, access: &Access) -> Result<Vec<u8>> {
        let download = || get(url, format, access);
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

/// A web page or text in place of the file is blamed on the server, and not reported as a corrupt chart.
fn get(url: &Url, format: &Format, access: &Access) -> Result<Vec<u8>> {
    let mut response = Request::get(Service::Charts, url, &access.tls).login(access.login.as_ref()).send()?;
    let bytes = response.spool(MAX_DOWNLOAD_BYTES)?.load(1)?;
    let is_something_else = match format {
        Format::File(Compression::None, _) => words::is_web_page(&bytes),
        Format::File(..) | Format::Tar(_) | Format::Zip => words::is_web_page(&bytes) || words::is_text(&bytes),
    };
    let beginning = bytes.get(..words::MAX_READ_BYTES).unwrap_or(&bytes);
    if is_something_else { Err(response.is_not("a chart", beginning)) } else { Ok(bytes) }
}

fn repository(name: &str, access: &Access) -> Result<Repository> {
    let Access { login, tls, plain_http, .. } = access.clone();
    Registry::new(Service::Registry, oci::Access { login, tls, plain_http }).repository(name)
}

fn git_credentials(url: &str, access: &Access) -> Credentials {
    let chosen =
        if url.starts_with("http") { access.login.clone().map(Credentials::Basic) } else { access.ssh_key.clone() };
    chosen.unwrap_or_default()
}
