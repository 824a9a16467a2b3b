//! What `helm dependency update` would add to a chart that lacks a dependency.

use serde_json::{Value, json};

use super::Files;
use super::content::{CHART_FILE, MAX_FILES_BYTES};
use super::discover::MAX_FOLDER_DEPTH;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::chart::archive::{self, Format};
use crate::source::chart::{Access, Downloads, Location};
use crate::source::glob::Glob;
use crate::source::path::{join, resolve};
use crate::source::tree::{EntryKind, FileTree};
use crate::work::job;
use crate::yaml::{self, Lines};

const SUBCHARTS: &str = "charts";
const MAX_METADATA_BYTES: u64 = 1 << 20;
/// Downloads and local charts together, at all depths.
const MAX_DEPENDENCIES: usize = 200;
/// Ends a loop of `file://` dependencies.
const MAX_NESTING: usize = 10;
const MAX_LOCAL_FILES: usize = 100_000;

pub(super) struct Dependencies<'a> {
    pub tree: &'a dyn FileTree,
    pub downloads: &'a Downloads,
    pub access: &'a Access,
}

/// Names are relative to the chart.
#[derive(Default)]
pub(super) struct Update {
    pub files: Files,
    pub outdated: Vec<String>,
}

/// What one chart's dependencies may still take.
struct Budget {
    charts: usize,
    nesting: usize,
    files: usize,
    bytes: u64,
}

impl Dependencies<'_> {
    pub fn update(&self, chart: &str) -> Result<Update> {
        self.update_within(
            chart,
            &mut Budget {
                charts: MAX_DEPENDENCIES,
                nesting: MAX_NESTING,
                files: MAX_LOCAL_FILES,
                bytes: MAX_FILES_BYTES,
            },
        )
    }

    /// As in Helm, one missing dependency has them all fetched anew. A Chart.yaml that cannot be parsed is left
    /// for rendering to report, since the bundle may not use this chart at all.
    fn update_within(&self, chart: &str, budget: &mut Budget) -> Result<Update> {
        let Some((file, (listing, lines))) = listing(self.tree, chart)? else {
            return Ok(Update::default());
        };
        let wanted = listing["dependencies"].as_array().map_or(&[][..], Vec::as_slice);
        let vendored = self.vendored(chart)?;
        let is_met = |dependency: &Value| vendored.iter().any(|(_, name)| *name == text(dependency, "name"));
        if wanted.iter().all(is_met) {
            return Ok(Update::default());
        }
        let (mut update, mut locked) = (Update::default(), Vec::new());
        for (index, dependency) in wanted.iter().enumerate() {
            let (name, repository) = (text(dependency, "name"), text(dependency, "repository"));
            if repository.is_empty() {
                continue;
            }
            let (version, bytes) = self.fetch(chart, dependency, budget).map_err(|failure| {
                let line = lines.of(&["dependencies".into(), index.to_string()]);
                failure.context(format_args!("dependency {name:?}")).in_file(&join(chart, file), line)
            })?;
            let old = vendored.iter().filter(|(file, old)| *old == name && file.ends_with(".tgz"));
            update.outdated.extend(old.map(|(file, _)| join(SUBCHARTS, file)));
            update.files.insert(join(SUBCHARTS, &format!("{name}-{version}.tgz").replace('/', "-")), bytes);
            locked.push(json!({"name": name, "repository": repository, "version": version}));
        }
        if !locked.is_empty() {
            let lock = if file == CHART_FILE { "Chart.lock" } else { "requirements.lock" };
            update.files.insert(lock.into(), yaml::to_string(&json!({"dependencies": locked})).into());
        }
        Ok(update)
    }

    /// The entries of `charts/`, each with the name of the chart in it.
    fn vendored(&self, chart: &str) -> Result<Vec<(String, String)>> {
        let Some(folder) = resolve(self.tree, chart, SUBCHARTS)?.ok().filter(|folder| folder.is_directory()) else {
            return Ok(Vec::new());
        };
        let name_in = |tree: &dyn FileTree, path: &str| -> Result<_> {
            Ok(metadata(tree, path, CHART_FILE)?.map(|(fields, _)| text(&fields, "name")))
        };
        let packed_name = |file: &str| {
            let Some(bytes) = read(self.tree, &folder.path, file, MAX_FILES_BYTES)? else { return Ok(None) };
            let Some(tree) = unless_unusable(archive::unpack(&bytes, &Format::CHART))? else { return Ok(None) };
            tree.list("")?.iter().find_map(|top| name_in(&tree, &top.name).transpose()).transpose()
        };
        let mut entries = Vec::new();
        for entry in self.tree.list(&folder.path)? {
            let name = match entry.kind {
                EntryKind::Directory => name_in(self.tree, &join(&folder.path, &entry.name))?,
                EntryKind::File | EntryKind::Link if entry.name.ends_with(".tgz") => {
                    job::briefly(|| packed_name(&entry.name))?
                }
                EntryKind::File | EntryKind::Link => None,
            };
            entries.extend(name.map(|name| (entry.name, name)));
        }
        Ok(entries)
    }

    fn fetch(&self, chart: &str, dependency: &Value, budget: &mut Budget) -> Result<(String, Vec<u8>)> {
        budget.charts = budget.charts.checked_sub(1).ok_or_else(too_many)?;
        let (name, repository) = (text(dependency, "name"), text(dependency, "repository"));
        if let Some(path) = repository.strip_prefix("file://") {
            return self.pack_local(chart, path, budget);
        }
        if repository.starts_with('@') || repository.starts_with("alias:") {
            let message = format!("{repository} names a repository known only to its author's Helm; give its URL");
            return Err(Failure::new(Reason::ChartNotFound, message));
        }
        let is_registry = repository.starts_with("oci://");
        let repository = if is_registry { join(repository.trim_end_matches('/'), &name) } else { repository };
        let location = Location::parse(&repository, &name, &text(dependency, "version"))?;
        let location = location.ok_or_else(|| Failure::new(Reason::ChartNotFound, "it names no repository"))?;
        let (version, bytes) = self.downloads.archive(&location, self.access)?;
        budget.bytes = budget.bytes.checked_sub(bytes.len() as u64).ok_or_else(too_many)?;
        Ok((version, bytes))
    }

    fn pack_local(&self, chart: &str, path: &str, budget: &mut Budget) -> Result<(String, Vec<u8>)> {
        let folder = resolve(self.tree, chart, path)?.ok().filter(|_| !path.starts_with('/'));
        let found = match folder {
            Some(folder) => metadata(self.tree, &folder.path, CHART_FILE)?.map(|(fields, _)| (fields, folder.path)),
            None => None,
        };
        let (metadata, folder) = found.ok_or_else(|| {
            Failure::new(Reason::ChartNotFound, format!("file://{path} is no chart within the repository; correct it"))
        })?;
        let ignored = read(self.tree, &folder, ".helmignore", MAX_METADATA_BYTES)?.unwrap_or_default();
        let mut files = Files::new();
        self.gather(&folder, "", &HelmIgnore::parse(&String::from_utf8_lossy(&ignored)), &mut files, budget)?;
        budget.nesting = budget.nesting.checked_sub(1).ok_or_else(too_many)?;
        let update = self.update_within(&folder, budget)?;
        budget.nesting += 1;
        files.retain(|name, _| !update.outdated.contains(name));
        files.extend(update.files);
        let top = text(&metadata, "name").replace(['/', '.'], "-");
        let packed = archive::pack(files.iter().map(|(name, bytes)| (join(&top, name), bytes.as_slice())));
        Ok((text(&metadata, "version"), packed.map_err(|error| Failure::new(Reason::ManifestInvalid, error))?))
    }

    fn gather(
        &self,
        chart: &str,
        inner: &str,
        ignored: &HelmIgnore,
        files: &mut Files,
        budget: &mut Budget,
    ) -> Result<()> {
        for entry in self.tree.list(&join(chart, inner))? {
            let (name, is_folder) = (join(inner, &entry.name), entry.kind == EntryKind::Directory);
            let is_shallow = name.matches('/').count() < MAX_FOLDER_DEPTH;
            budget.files = budget.files.checked_sub(1).filter(|_| is_shallow).ok_or_else(too_many)?;
            if entry.name.starts_with('.') || ignored.covers(&name, &entry.name, is_folder) {
                continue;
            }
            if is_folder {
                self.gather(chart, &name, ignored, files, budget)?;
            } else if let Some(file) = resolve(self.tree, chart, &name)?.ok().filter(|file| !file.is_directory()) {
                let bytes = self.tree.read(&file.path, MAX_FILES_BYTES)?;
                budget.bytes = budget.bytes.checked_sub(bytes.len() as u64).ok_or_else(too_many)?;
                files.insert(name, bytes);
            }
        }
        Ok(())
    }
}

/// Each pattern, with whether it is for folders alone, and whether for whole paths.
struct HelmIgnore(Vec<(Glob, bool, bool)>);

impl HelmIgnore {
    fn parse(text: &str) -> Self {
        let rule = |line: &str| {
            let pattern = line.trim_end_matches('/');
            Some((Glob::new(pattern.trim_start_matches('/')).ok()?, line.ends_with('/'), pattern.contains('/')))
        };
        Self(text.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(rule).collect())
    }

    fn covers(&self, path: &str, name: &str, is_folder: bool) -> bool {
        let mut rules = self.0.iter().filter(|(_, folders_only, _)| is_folder || !folders_only);
        rules.any(|(glob, _, whole_path)| glob.matches(if *whole_path { path } else { name }))
    }
}

fn too_many() -> Failure {
    let limits = format!(
        "{MAX_DEPENDENCIES} charts, {MAX_NESTING} levels, {MAX_LOCAL_FILES} files or {} MiB",
        MAX_FILES_BYTES >> 20
    );
    Failure::new(Reason::ContentTooLarge, format!("the dependencies come to more than {limits}; look for a loop"))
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

/// The file that lists a chart's dependencies, with its name.
pub(super) fn listing(tree: &dyn FileTree, chart: &str) -> Result<Option<(&'static str, (Value, Lines))>> {
    let listing = |name| -> Result<_> {
        let found = metadata(tree, chart, name)?.filter(|(file, _)| file["dependencies"].is_array());
        Ok(found.map(|found| (name, found)))
    };
    Ok(listing("requirements.yaml")?.or(listing(CHART_FILE)?))
}

fn metadata(tree: &dyn FileTree, chart: &str, name: &str) -> Result<Option<(Value, Lines)>> {
    let bytes = unless_unusable(read(tree, chart, name, MAX_METADATA_BYTES))?.flatten();
    Ok(bytes.and_then(|bytes| yaml::first_document_with_lines(&bytes).ok()))
}

fn text(fields: &Value, key: &str) -> String {
    yaml::as_text(&fields[key]).unwrap_or_default()
}
