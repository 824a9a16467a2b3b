//! What `helm dependency update` would do to a chart that lacks a dependency.

use serde_json::{Value, json};

use super::Files;
use super::chart_folder::{self, SUBCHARTS, Vendored, text};
use super::content::{CHART_FILE, MAX_FILES_BYTES};
use super::discover::MAX_FOLDER_DEPTH;
use super::helm_ignore::HelmIgnore;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::chart::version::{Constraint, parse_version};
use crate::source::chart::{Access, Downloads, Location, Packed, archive};
use crate::source::path::{below, join, resolve};
use crate::source::tree::FileTree;
use crate::yaml;

/// Downloads and local charts together, at all depths.
const MAX_DEPENDENCIES: usize = 200;
const MAX_NESTING: usize = 10;
const MAX_LOCAL_FILES: usize = 100_000;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Dependencies<'a> {
    pub tree: &'a dyn FileTree,
    /// The folder whose charts are updated one after the other.
    pub top: &'a str,
    /// Where it came from, if it was downloaded.
    pub origin: Option<&'a Location>,
    pub downloads: &'a Downloads,
    pub access: &'a Access,
}

/// Names are relative to the chart.
#[derive(Default)]
pub(super) struct Update {
    pub files: Files,
    pub outdated: Vec<String>,
}

/// What one chart's dependencies may still take, and what there is to say about them.
struct Run<'a> {
    charts: usize,
    nesting: usize,
    files: usize,
    bytes: u64,
    warnings: &'a mut Vec<String>,
}

impl Dependencies<'_> {
    pub fn update(&self, chart: &str, warnings: &mut Vec<String>) -> Result<Update> {
        let (charts, nesting, files, bytes) = (MAX_DEPENDENCIES, MAX_NESTING, MAX_LOCAL_FILES, MAX_FILES_BYTES);
        self.update_within(chart, &mut Run { charts, nesting, files, bytes, warnings })
    }

    /// As in Helm, one missing dependency has them all fetched anew. A Chart.yaml that cannot be parsed is left
    /// for rendering to report, since the bundle may not use this chart at all.
    fn update_within(&self, chart: &str, run: &mut Run) -> Result<Update> {
        let Some((file, (listing, lines))) = chart_folder::listing(self.tree, chart)? else {
            return Ok(Update::default());
        };
        let (wanted, vendored) = (wanted_in(&listing), chart_folder::vendored(self.tree, chart)?);
        if first_missing(wanted, &vendored).is_none() {
            return Ok(Update::default());
        }
        let (mut update, mut locked, mut kept) = (Update::default(), Vec::new(), Vec::new());
        for (index, dependency) in wanted.iter().enumerate() {
            let (name, repository) = (text(dependency, "name"), text(dependency, "repository"));
            if repository.is_empty() {
                kept.push(name);
                continue;
            }
            let Packed { version, file_name, bytes } = self.fetch(chart, dependency, run).map_err(|failure| {
                let line = lines.of(&["dependencies".into(), index.to_string()]);
                failure.context(format_args!("dependency {name:?}")).in_file(&join(chart, file), line)
            })?;
            let is_usable = |given: &String| {
                let is_taken = update.files.get(&join(SUBCHARTS, given)).is_some_and(|other| *other != bytes);
                given.ends_with(".tgz") && !chart_folder::is_passed_over(given) && !is_taken
            };
            let file_name = file_name.filter(is_usable).unwrap_or_else(|| format!("{name}-{version}.tgz"));
            update.files.insert(join(SUBCHARTS, &file_name.replace('/', "-")), bytes);
            locked.push(json!({"name": name, "repository": repository, "version": version}));
        }
        if !locked.is_empty() {
            // Helm renders whatever is in charts/, so the archive of a dropped dependency would be deployed.
            let old = vendored.iter().filter(|old| old.is_archive && !kept.contains(&old.chart));
            update.outdated = old.map(|old| join(SUBCHARTS, &old.file)).collect();
            let lock = if file == CHART_FILE { "Chart.lock" } else { "requirements.lock" };
            update.files.insert(lock.into(), yaml::to_string(&json!({"dependencies": locked})).into());
        }
        Ok(update)
    }

    fn fetch(&self, chart: &str, dependency: &Value, run: &mut Run) -> Result<Packed> {
        run.charts = run.charts.checked_sub(1).ok_or_else(too_many)?;
        let [name, repository, version] = ["name", "repository", "version"].map(|key| text(dependency, key));
        if let Some(path) = repository.strip_prefix("file://") {
            return self.pack_local(chart, path, &version, run);
        }
        if repository.starts_with('@') || repository.starts_with("alias:") {
            let message = format!("{repository} names a repository known only to its author's Helm; give its URL");
            return Err(Failure::new(Reason::ChartNotFound, message));
        }
        let is_registry = repository.starts_with("oci://");
        let repository = if is_registry { join(repository.trim_end_matches('/'), &name) } else { repository };
        let location = Location::parse(&repository, &name, &version)?;
        let location = location.ok_or_else(|| Failure::new(Reason::ChartNotFound, "it names no repository"))?;
        let packed = self.downloads.dependency(&location, self.origin, self.access)?;
        run.bytes = run.bytes.checked_sub(packed.bytes.len() as u64).ok_or_else(too_many)?;
        Ok(packed)
    }

    fn pack_local(&self, chart: &str, path: &str, wanted: &str, run: &mut Run) -> Result<Packed> {
        let folder = resolve(self.tree, chart, path)?.ok().filter(|_| !path.starts_with('/'));
        let found = match folder {
            Some(folder) => chart_folder::metadata(self.tree, &folder.path, CHART_FILE)?.map(|it| (it.0, folder.path)),
            None => None,
        };
        let (metadata, folder) = found.filter(|(_, folder)| folder != chart).ok_or_else(|| {
            let message = format!("file://{path} is no other chart within the repository; correct it");
            Failure::new(Reason::ChartNotFound, message)
        })?;
        let (name, version) = (text(&metadata, "name"), text(&metadata, "version"));
        let fits = Constraint::parse(wanted).ok().zip(parse_version(&version)).is_some_and(|(it, own)| it.allows(&own));
        if !wanted.is_empty() && !fits {
            let message = format!("file://{path} has the version {version:?}, not {wanted:?}; correct one of them");
            return Err(Failure::new(Reason::ChartVersionNotFound, message));
        }
        let (ignored, mut files) = (chart_folder::ignored(self.tree, &folder)?, Files::new());
        self.gather(&folder, "", &ignored, &mut files, run)?;
        let update = self.update_of_local(&folder, chart, run)?;
        files.retain(|name, _| !update.outdated.contains(name));
        files.extend(update.files.into_iter().filter(|(name, _)| !ignored.covers(name, false)));
        let top = name.replace(['/', '.'], "-");
        let packed = archive::pack(files.iter().map(|(name, bytes)| (join(&top, name), bytes.as_slice())));
        let bytes = packed.map_err(|error| Failure::new(Reason::ManifestInvalid, error))?;
        Ok(Packed { file_name: Some(format!("{name}-{version}.tgz")), version, bytes })
    }

    /// Helm packs a local chart as it finds it. Under Fleet, which updates a bundle's charts in the order of their
    /// paths, it has its own dependencies by then only if it came earlier. One within `charts/` stays there beside its
    /// archive, and Helm takes either at random, so the two must be alike.
    fn update_of_local(&self, local: &str, dependent: &str, run: &mut Run) -> Result<Update> {
        let came_earlier = below(self.top, local).is_some() && local.split('/').lt(dependent.split('/'));
        if came_earlier || below(&join(dependent, SUBCHARTS), local).is_some() {
            run.nesting = run.nesting.checked_sub(1).ok_or_else(too_many)?;
            return self.update_within(local, run).inspect(|_| run.nesting += 1);
        }
        if let Some((file, (listing, _))) = chart_folder::listing(self.tree, local)?
            && let Some(name) = first_missing(wanted_in(&listing), &chart_folder::vendored(self.tree, local)?)
        {
            let problem = format!("{name:?} is left out, because Helm fetches no dependency of a file:// dependency");
            run.warnings.push(format!("{}: {problem}; put it in that chart's charts/", join(local, file)));
        }
        Ok(Update::default())
    }

    /// `real` is the folder that `inner` is, behind any links.
    fn gather(&self, real: &str, inner: &str, ignored: &HelmIgnore, files: &mut Files, run: &mut Run) -> Result<()> {
        for entry in self.tree.list(real)? {
            let name = join(inner, &entry.name);
            let is_shallow = name.matches('/').count() < MAX_FOLDER_DEPTH;
            run.files = run.files.checked_sub(1).filter(|_| is_shallow).ok_or_else(too_many)?;
            let Ok(target) = resolve(self.tree, real, &entry.name)? else { continue };
            let is_no_subchart = inner == SUBCHARTS && chart_folder::is_passed_over(&entry.name);
            if is_no_subchart || ignored.covers(&name, target.is_directory()) {
                continue;
            }
            if target.is_directory() {
                self.gather(&target.path, &name, ignored, files, run)?;
            } else {
                let bytes = self.tree.read(&target.path, MAX_FILES_BYTES)?;
                run.bytes = run.bytes.checked_sub(bytes.len() as u64).ok_or_else(too_many)?;
                files.insert(name, bytes.strip_prefix(BYTE_ORDER_MARK).map(Vec::from).unwrap_or(bytes));
            }
        }
        Ok(())
    }
}

fn wanted_in(listing: &Value) -> &[Value] {
    listing["dependencies"].as_array().map_or(&[], Vec::as_slice)
}

fn first_missing(wanted: &[Value], vendored: &[Vendored]) -> Option<String> {
    let mut names = wanted.iter().map(|dependency| text(dependency, "name"));
    names.find(|name| !vendored.iter().any(|it| it.is_loaded && it.chart == *name))
}

fn too_many() -> Failure {
    let limits = format!(
        "{MAX_DEPENDENCIES} charts, {MAX_NESTING} levels, {MAX_LOCAL_FILES} files or {} MiB",
        MAX_FILES_BYTES >> 20
    );
    Failure::new(Reason::ContentTooLarge, format!("the dependencies come to more than {limits}; look for a loop"))
}
