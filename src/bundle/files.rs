//! Gathers a Bundle's files: those of its folder, and those of the charts that it downloads.

use std::collections::BTreeSet;

use super::Files;
use super::content::{CHART_FILE, MAX_FILES_BYTES, download_folder, largest};
use super::dependencies::Dependencies;
use super::discover::{Folder, MAX_FOLDER_DEPTH};
use super::ignore::{IGNORE_FILE, Ignores, MAX_IGNORE_BYTES};
use crate::api::{HelmOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::source::chart::{Access, Downloads, Location};
use crate::source::path::{below, join, resolve};
use crate::source::tree::{EntryKind, FileTree};
use crate::work::job;

const MAX_ENTRIES: usize = 100_000;
/// The copies that a job is charged for, besides the bytes that were read: the resource, and the JSON that is hashed
/// and stored.
const COPIES_OF_A_FILE: u64 = 3;

/// The files of a chart that no repository holds, as a HelmOp's deployer needs them.
pub fn chart_files(helm: &HelmOptions, downloads: &Downloads, access: &Access) -> Result<Files> {
    let location = Location::parse(&helm.repo, &helm.chart, &helm.version)?
        .ok_or_else(|| Failure::new(Reason::SpecInvalid, "helm.chart is no URL, and helm.repo is not set"))?;
    let mut collector = Collector::new(downloads, access, BTreeSet::new(), !helm.disable_dependency_update);
    collector.add_download(helm, &location)?;
    Ok(collector.files)
}

pub(super) struct Collector<'a> {
    downloads: &'a Downloads,
    access: &'a Access,
    /// Names, from the top of the folder or of a download, that are left out.
    excluded: BTreeSet<String>,
    fetches_dependencies: bool,
    entries: usize,
    bytes: u64,
    pub files: Files,
    pub warnings: Vec<String>,
}

/// One folder being walked.
struct Root<'a> {
    tree: &'a dyn FileTree,
    folder: &'a Folder,
    /// Where its files go among the Bundle's.
    prefix: &'a str,
    /// Where it was downloaded from.
    origin: Option<&'a Location>,
    /// The folders that rendering reads, if that is known. A submodule beside them may be missing.
    used: Option<&'a [String]>,
    ignores: Ignores,
}

impl<'a> Collector<'a> {
    pub fn new(
        downloads: &'a Downloads,
        access: &'a Access,
        excluded: BTreeSet<String>,
        fetches_dependencies: bool,
    ) -> Self {
        let (files, warnings) = Default::default();
        Self { downloads, access, excluded, fetches_dependencies, entries: 0, bytes: 0, files, warnings }
    }

    pub fn add_folder(&mut self, tree: &dyn FileTree, folder: &Folder, used: Option<&[String]>) -> Result<()> {
        if folder.path.rsplit('/').next().is_some_and(is_hidden) {
            return Ok(());
        }
        self.walk(&mut Root { tree, folder, prefix: "", origin: None, used, ignores: Ignores::default() }, "", 0)
    }

    pub fn add_download(&mut self, helm: &HelmOptions, location: &Location) -> Result<()> {
        let prefix = download_folder(helm);
        if self.files.range(prefix.clone()..).next().is_some_and(|(name, _)| name.starts_with(&prefix)) {
            return Ok(());
        }
        let download = self.downloads.download(location, self.access)?;
        let top = resolve(&*download.tree, "", &download.folder)?.ok().filter(|top| top.is_directory());
        let top = top.ok_or_else(|| {
            let message = format!("the download has no folder {:?}; check helm.chart", download.folder);
            Failure::new(Reason::ChartNotFound, message)
        })?;
        let folder = Folder { path: download.folder.clone(), real: top.path, options: None };
        let (tree, origin, ignores) = (&*download.tree, Some(location), Ignores::default());
        self.walk(&mut Root { tree, folder: &folder, prefix: &prefix, origin, used: None, ignores }, "", 0)
    }

    fn walk(&mut self, root: &mut Root, inner: &str, depth: usize) -> Result<()> {
        let (tree, real) = (root.tree, join(&root.folder.real, inner));
        let entries = match tree.list(&real) {
            Err(_) if tree.is_submodule(&real) && root.can_spare(inner) => {
                self.warnings.push(format!("the submodule {real} cannot be fetched, and is left out as unused"));
                return Ok(());
            }
            entries => entries?,
        };
        self.entries += entries.len();
        if depth > MAX_FOLDER_DEPTH || self.entries > MAX_ENTRIES {
            let limits = format!("more than {MAX_ENTRIES} files, or folders more than {MAX_FOLDER_DEPTH} deep");
            return Err(Failure::new(Reason::ContentTooLarge, format!("the bundle has {limits}; use .fleetignore")));
        }
        let has = |name: &str| entries.iter().any(|entry| entry.name == name && entry.kind != EntryKind::Directory);
        if has(IGNORE_FILE) {
            let file = join(inner, IGNORE_FILE);
            let bytes = root.read(&file, MAX_IGNORE_BYTES)?.unwrap_or_default();
            self.warnings.extend(root.ignores.add(inner, &join(&root.folder.path, &file), &bytes)?);
        }
        for entry in entries.iter().filter(|entry| !is_hidden(&entry.name)) {
            let (name, is_folder) = (join(inner, &entry.name), entry.kind == EntryKind::Directory);
            if root.ignores.covers(&name, is_folder) {
                continue;
            }
            if is_folder {
                self.walk(root, &name, depth + 1)?;
            } else if !self.excluded.contains(&name) {
                match root.read(&name, MAX_FILES_BYTES)? {
                    Some(bytes) => self.add(join(root.prefix, &name), bytes)?,
                    None => self
                        .warnings
                        .push(format!("{}: a link to a folder is not followed", join(&root.folder.path, &name))),
                }
            }
        }
        if has(CHART_FILE) && self.fetches_dependencies {
            self.add_dependencies(root, inner)?;
        }
        Ok(())
    }

    fn add_dependencies(&mut self, root: &Root, inner: &str) -> Result<()> {
        let Root { tree, folder, origin, .. } = *root;
        let dependencies =
            Dependencies { tree, top: &folder.real, origin, downloads: self.downloads, access: self.access };
        let update = dependencies.update(&join(&folder.real, inner), &mut self.warnings)?;
        let chart = join(root.prefix, inner);
        for name in update.outdated {
            self.files.remove(&join(&chart, &name));
        }
        update.files.into_iter().try_for_each(|(name, bytes)| self.add(join(&chart, &name), bytes))
    }

    fn add(&mut self, name: String, bytes: Vec<u8>) -> Result<()> {
        self.bytes += bytes.len() as u64;
        let copies = COPIES_OF_A_FILE * bytes.len() as u64;
        self.files.insert(name, bytes);
        if self.bytes <= MAX_FILES_BYTES {
            return job::charge(copies);
        }
        let largest = largest(self.files.iter().map(|(name, bytes)| (name.as_str(), bytes.len())));
        let message = format!(
            "the files take more than {} MiB; the largest are {largest}; list some in .fleetignore, or split the bundle",
            MAX_FILES_BYTES >> 20
        );
        Err(Failure::new(Reason::ContentTooLarge, message))
    }
}

impl Root<'_> {
    /// Follows links. `None` if they lead to a folder.
    fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let target = resolve(self.tree, &self.folder.real, name)?.map_err(|dead_end| {
            Failure::new(Reason::PathNotFound, format!("the link's target {dead_end}; correct or remove the link"))
                .in_file(&join(&self.folder.path, name), None)
        })?;
        if target.is_directory() { Ok(None) } else { self.tree.read(&target.path, limit).map(Some) }
    }

    fn can_spare(&self, inner: &str) -> bool {
        let overlaps = |used: &String| below(used, inner).is_some() || below(inner, used).is_some();
        !inner.is_empty() && self.used.is_some_and(|used| !used.iter().any(overlaps))
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
}
