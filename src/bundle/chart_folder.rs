//! Reads a chart's folder as Helm does.

use serde_json::Value;

use super::content::{CHART_FILE, MAX_FILES_BYTES};
use super::helm_ignore::{self, HelmIgnore};
use crate::api::Reason;
use crate::error_handling::Result;
use crate::source::chart::archive::{self, Format};
use crate::source::path::{join, resolve};
use crate::source::tree::FileTree;
use crate::work::job;
use crate::yaml::{self, Lines};

pub(super) const SUBCHARTS: &str = "charts";
const MAX_METADATA_BYTES: u64 = 1 << 20;

/// An entry of `charts/` that holds a chart.
pub(super) struct Vendored {
    pub file: String,
    pub chart: String,
    pub is_archive: bool,
    /// Whether Helm takes it as a subchart.
    pub is_loaded: bool,
}

/// The file that lists a chart's dependencies, with its name.
pub(super) fn listing(tree: &dyn FileTree, chart: &str) -> Result<Option<(&'static str, (Value, Lines))>> {
    let listing = |name| -> Result<_> {
        let found = metadata(tree, chart, name)?.filter(|(file, _)| file["dependencies"].is_array());
        Ok(found.map(|found| (name, found)))
    };
    Ok(listing("requirements.yaml")?.or(listing(CHART_FILE)?))
}

pub(super) fn vendored(tree: &dyn FileTree, chart: &str) -> Result<Vec<Vendored>> {
    let Some(folder) = resolve(tree, chart, SUBCHARTS)?.ok().filter(|folder| folder.is_directory()) else {
        return Ok(Vec::new());
    };
    let name_in = |tree: &dyn FileTree, path: &str| -> Result<_> {
        Ok(metadata(tree, path, CHART_FILE)?.map(|(fields, _)| text(&fields, "name")))
    };
    let packed_name = |file: &str| {
        let bytes = tree.read(file, MAX_FILES_BYTES)?;
        let Some(tree) = unless_unusable(archive::unpack(&bytes, &Format::CHART))? else { return Ok(None) };
        tree.list("")?.iter().find_map(|top| name_in(&tree, &top.name).transpose()).transpose()
    };
    let (ignored, mut entries) = (ignored(tree, chart)?, Vec::new());
    for file in tree.list(&folder.path)?.into_iter().map(|entry| entry.name) {
        let Ok(target) = resolve(tree, &folder.path, &file)? else { continue };
        let is_archive = !target.is_directory();
        let name = if is_archive { job::briefly(|| packed_name(&target.path))? } else { name_in(tree, &target.path)? };
        let is_ignored = ignored.covers(SUBCHARTS, true) || ignored.covers(&join(SUBCHARTS, &file), !is_archive);
        let is_loaded = !is_ignored && !is_passed_over(&file) && (!is_archive || file.ends_with(".tgz"));
        entries.extend(name.map(|chart| Vendored { file, chart, is_archive, is_loaded }));
    }
    Ok(entries)
}

/// Whether Helm skips an entry of `charts/` for its name.
pub(super) fn is_passed_over(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

pub(super) fn ignored(tree: &dyn FileTree, chart: &str) -> Result<HelmIgnore> {
    let bytes = read(tree, chart, helm_ignore::FILE, MAX_METADATA_BYTES)?.unwrap_or_default();
    Ok(HelmIgnore::parse(&String::from_utf8_lossy(&bytes)))
}

pub(super) fn metadata(tree: &dyn FileTree, chart: &str, name: &str) -> Result<Option<(Value, Lines)>> {
    let bytes = unless_unusable(read(tree, chart, name, MAX_METADATA_BYTES))?.flatten();
    Ok(bytes.and_then(|bytes| yaml::first_document_with_lines(&bytes).ok()))
}

pub(super) fn text(fields: &Value, key: &str) -> String {
    yaml::as_text(&fields[key]).unwrap_or_default()
}

/// `None` if there is no such file.
fn read(tree: &dyn FileTree, folder: &str, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
    let file = resolve(tree, folder, name)?.ok().filter(|file| !file.is_directory());
    file.map(|file| tree.read(&file.path, limit)).transpose()
}

/// Rendering refuses a file that is malformed or too large, if it uses that file. Any other failure is ours, and says
/// nothing about the file.
fn unless_unusable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(failure) if matches!(failure.reason, Reason::ContentCorrupt | Reason::ContentTooLarge) => Ok(None),
        result => result.map(Some),
    }
}
