//! A chart's files: what they call for, and the archive in which Helm gets them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::LazyLock;

use flate2::Compression;
use flate2::read::GzDecoder;
use regex::bytes::Regex;
use serde_json::Value;

use super::notes::{CARRIER, CARRIER_FILE, NOTES_FILE};
use crate::api::{DeploymentOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::render::Files;
use crate::render::layout::{CHART_FILE, DOWNLOADS, below, confined};
use crate::render::size::{MAX_NESTING, MAX_UNPACKED_BYTES};
use crate::source::chart::archive::pack_at;
use crate::source::path::{base_name, join, parent};
use crate::{go_json, yaml};

static CLUSTER_READ: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?-u)(\{\{-?|[(=|]|\b(if|with|range))\s*lookup\s+[\\"`$.(]|\bAPIVersions\b"#).ok());

type Contents<'a> = BTreeMap<String, Cow<'a, [u8]>>;

pub struct Chart<'a> {
    /// With each packed subchart `charts/x.tgz` unpacked to `charts/x.tgz.d/`, so that Helm reads nothing that
    /// we have not seen.
    files: Contents<'a>,
    /// From the repository's root, unless the chart was downloaded.
    directory: Option<String>,
}

impl<'a> Chart<'a> {
    /// The chart in `directory` of a Bundle that is at `path` in its repository.
    pub fn at(files: &'a Files, directory: &str, path: &str) -> Result<Self> {
        let files = below(files, directory).map(|(name, bytes)| (name.to_owned(), bytes.into())).collect();
        Self::new(files, (!directory.starts_with(DOWNLOADS)).then(|| join(path, directory)))
    }

    pub fn new(files: Contents<'a>, directory: Option<String>) -> Result<Self> {
        let mut chart = Self { files: Contents::new(), directory };
        let mut budget = MAX_UNPACKED_BYTES;
        for (name, bytes) in files {
            chart.add(&name, bytes, 0, &mut budget)?;
        }
        Ok(chart)
    }

    fn add(&mut self, name: &str, bytes: Cow<'a, [u8]>, nesting: usize, budget: &mut u64) -> Result<()> {
        // Helm reads a backslash as a separator.
        let name = confined(&name.replace('\\', "/"))?;
        if !is_packed_subchart(&name) {
            self.files.insert(name, bytes);
            return Ok(());
        }
        let entries =
            if nesting < MAX_NESTING { unpack(&bytes, budget) } else { Err(io::ErrorKind::FileTooLarge.into()) };
        let entries = entries.map_err(|error| unreadable_archive(&error).in_file(&self.path(&name), None))?;
        for (entry, bytes) in entries {
            self.add(&format!("{name}.d/{}", confined(&entry)?), bytes.into(), nesting + 1, budget)?;
        }
        Ok(())
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(name, bytes)| (name.as_str(), &**bytes))
    }

    /// A file of the chart as the user knows it.
    pub fn path(&self, name: &str) -> String {
        join(self.directory.as_deref().unwrap_or_default(), &name.replace(".tgz.d/", ".tgz/"))
    }

    /// As [`Self::path`], for a path that starts with the chart's name, as Helm's do.
    pub fn source(&self, helm_path: &str) -> String {
        match (&self.directory, helm_path.split_once('/')) {
            (Some(directory), Some((_, name))) => join(directory, name),
            (_, None) => self.path(CHART_FILE),
            (None, Some(_)) => helm_path.to_owned(),
        }
    }

    pub fn metadata(&self) -> Result<Value> {
        let bytes = self.files.get(CHART_FILE).map_or(&[][..], |bytes| bytes);
        yaml::first_document(bytes).map_err(|error| error.in_file(Reason::ManifestInvalid, &self.path(CHART_FILE)))
    }

    /// Only to be shown. Helm has read the file by now, and has refused it if it is broken.
    pub fn default_values(&self) -> Value {
        let values = self.files.get("values.yaml").and_then(|bytes| yaml::first_document(bytes).ok());
        values.filter(Value::is_object).unwrap_or_default()
    }

    pub fn reads_cluster(&self, options: &DeploymentOptions) -> bool {
        let is_code = |name: &str| !name.ends_with(".md") && !is_crd(name);
        reads_cluster(self.files().filter(|(name, _)| is_code(name)).map(|(_, bytes)| bytes), options)
    }

    pub fn archive(&self, revision: u32) -> Result<Vec<u8>> {
        // `helm template` has no flag for the revision. But all charts share one `.Release` map, and the deepest
        // template runs first, so that one can set it.
        let depth = self.files.keys().map(|name| name.matches('/').count()).max().unwrap_or(0);
        let name = format!("templates/{}revision.yaml", "_/".repeat(depth));
        let text = format!(r#"{{{{ $_ := set .Release "Revision" {revision} }}}}"#);
        let notes = self.files.contains_key(NOTES_FILE).then_some((CARRIER_FILE, CARRIER.as_bytes()));
        pack(self.files().chain((revision > 1).then_some((name.as_str(), text.as_bytes()))).chain(notes))
    }

    /// The chart without its templates, if it has any CRDs.
    pub fn archive_of_crds(&self) -> Result<Option<Vec<u8>>> {
        let rest = self.files().filter(|(name, _)| !in_own_chart(name).starts_with("templates/"));
        self.files.keys().any(|name| is_crd(name)).then(|| pack(rest)).transpose()
    }
}

/// Whether templates call `lookup` or ask for API versions. Offline, Helm claims every built-in API that ever was.
/// Values count too, since a chart may run them through `tpl`.
pub fn reads_cluster<'a>(mut texts: impl Iterator<Item = &'a [u8]>, options: &DeploymentOptions) -> bool {
    let reads = |text: &[u8]| CLUSTER_READ.as_ref().is_none_or(|pattern| pattern.is_match(text));
    texts.any(reads) || reads(&go_json::to_vec(&options.helm.as_ref().map(|helm| &helm.values)))
}

/// A file's path from the innermost chart that holds it.
pub fn in_own_chart(name: &str) -> &str {
    match name.strip_prefix("charts/").and_then(|rest| rest.split_once('/')) {
        Some((_, inner)) => in_own_chart(inner),
        None => name,
    }
}

fn is_crd(name: &str) -> bool {
    in_own_chart(name).starts_with("crds/")
}

fn is_packed_subchart(name: &str) -> bool {
    parent(in_own_chart(name)) == "charts" && name.ends_with(".tgz") && !base_name(name).starts_with(['_', '.'])
}

/// The files of a chart archive, without its top directory.
fn unpack(archive: &[u8], budget: &mut u64) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(*budget));
    let read = |entry: io::Result<tar::Entry<_>>| {
        let mut entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let Some((_, name)) = path.split_once('/').filter(|_| entry.header().entry_type().is_file()) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).map(|_| Some((name.to_owned(), bytes)))
    };
    let files = archive.entries()?.filter_map(|entry| read(entry).transpose()).collect();
    *budget = archive.into_inner().limit();
    if *budget == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { files }
}

fn unreadable_archive(error: &io::Error) -> Failure {
    if error.kind() != io::ErrorKind::FileTooLarge {
        return Failure::new(Reason::RenderFailed, "this is not a chart archive; make it with `helm package`");
    }
    let limits = format!("{} MiB or {MAX_NESTING} levels", MAX_UNPACKED_BYTES >> 20);
    Failure::new(Reason::ContentTooLarge, format!("the subcharts unpack to more than {limits}; leave some out"))
}

/// An archive rather than a directory, as under Fleet: Helm applies no ignore rules to one.
fn pack<'a>(files: impl Iterator<Item = (&'a str, &'a [u8])>) -> Result<Vec<u8>> {
    pack_at(Compression::none(), files.map(|(name, bytes)| (format!("chart/{name}"), bytes)))
        .map_err(|error| Failure::new(Reason::RenderFailed, format!("cannot pack the chart: {error}")))
}
