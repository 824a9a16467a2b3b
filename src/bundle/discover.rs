//! Finds the folders that become Bundles.

use std::collections::BTreeSet;

use crate::api::{BundlePath, Reason};
use crate::error_handling::{Failure, Result};
use crate::names;
use crate::source::glob::Glob;
use crate::source::path::{DeadEnd, base_name, below, clean, join, parent, resolve};
use crate::source::tree::{EntryKind, FileTree};

/// In order of precedence.
pub const FLEET_FILES: [&str; 2] = ["fleet.yaml", "fleet.yml"];
pub(super) const MAX_FOLDER_DEPTH: usize = 100;
/// Git can hold a folder many times over at no cost, so a small repository may unfold without end.
const MAX_VISITED_FOLDERS: usize = 500_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Folder {
    /// As the user knows it, perhaps through a link. The root is `""`.
    pub path: String,
    /// The same folder with no link on the way.
    pub real: String,
    /// The file that stands in for fleet.yaml.
    pub options: Option<String>,
}

impl Folder {
    pub fn shown(&self) -> &str {
        shown(&self.path)
    }

    fn child(&self, name: &str) -> Self {
        Self { path: join(&self.path, name), real: join(&self.real, name), options: None }
    }
}

fn shown(path: &str) -> &str {
    if path.is_empty() { "." } else { path }
}

#[derive(Debug, Default)]
pub struct Discovery {
    pub folders: BTreeSet<Folder>,
    pub failures: Vec<Failure>,
    /// Submodules that could not be searched. They may hold bundles, or nothing that anyone uses.
    pub unsearched: Vec<Failure>,
    pub warnings: Vec<String>,
    /// The paths and globs under which there is nothing to deploy.
    pub unmatched: Vec<String>,
}

/// `listed` replaces `paths`. With neither, the root is searched.
pub fn discover(tree: &dyn FileTree, paths: &[String], listed: &[BundlePath]) -> Discovery {
    let mut search = Search { tree, found: Discovery::default(), visits_left: MAX_VISITED_FOLDERS };
    for BundlePath { base, options } in listed {
        match search.literal(base) {
            Ok(folder) => {
                let options = Some(options.clone()).filter(|name| !name.is_empty());
                search.found.folders.insert(Folder { options, ..folder });
            }
            Err(failure) => search.found.failures.push(failure.at_path(shown(base))),
        }
    }
    if !listed.is_empty() {
        return search.found;
    }
    let root = [".".to_owned()];
    for path in if paths.is_empty() { &root[..] } else { paths } {
        if let Err(failure) = search.under(path) {
            search.found.failures.push(failure.at_path(shown(path)));
        }
    }
    search.found
}

/// A mistyped path must not read as a wish to uninstall everything.
pub fn nothing_found(paths: &[String]) -> Failure {
    let place = if paths.is_empty() { ".".into() } else { paths.join(", ") };
    let message = format!("there is nothing to deploy in {place}; check the paths, or push some manifests");
    Failure::new(Reason::PathNotFound, message).at_path(paths.first().map_or(".", String::as_str))
}

struct Search<'a> {
    tree: &'a dyn FileTree,
    found: Discovery,
    visits_left: usize,
}

impl Search<'_> {
    fn under(&mut self, path: &str) -> Result<()> {
        let failed_before = self.found.failures.len();
        let roots = if Glob::has_wildcards(path) { self.expand(path)? } else { vec![self.literal(path)?] };
        for root in &roots {
            let walked = self.walk(root, 0);
            if self.skip_failed_submodule(root, path, walked)? {
                self.found.folders.insert(root.clone());
            }
        }
        if self.found.failures.len() > failed_before {
            return Ok(());
        }
        if roots.is_empty() {
            self.found.warnings.push(format!("the path {path:?} matches no folder"));
        }
        // Folders are sorted by path, so what lies below a root comes soon after it.
        let has_bundle = |root: &Folder| {
            let after = self.found.folders.range(Folder { real: String::new(), ..root.clone() }..);
            after.take_while(|it| it.path.starts_with(&root.path)).any(|it| below(&root.path, &it.path).is_some())
        };
        if !roots.iter().any(has_bundle) {
            self.found.unmatched.push(path.to_owned());
        }
        Ok(())
    }

    /// A submodule that `path` matches and that cannot be read is a failure, but hides none of the other matches.
    fn skip_failed_submodule<T: Default>(&mut self, folder: &Folder, path: &str, read: Result<T>) -> Result<T> {
        match read {
            Err(failure) if self.tree.is_submodule(&folder.real) => {
                self.found.failures.push(failure.at_path(shown(path)));
                Ok(T::default())
            }
            read => read,
        }
    }

    fn literal(&self, written: &str) -> Result<Folder> {
        let missing = |fault: &dyn std::fmt::Display, advice: &str| {
            Failure::new(Reason::PathNotFound, format!("the path {written:?} {fault}; {advice}"))
        };
        let path = clean(written).ok_or_else(|| missing(&DeadEnd::Outside, "correct it"))?;
        match resolve(self.tree, "", &path)? {
            Ok(target) if target.is_directory() => Ok(Folder { path, real: target.path, options: None }),
            Ok(_) => Err(missing(&"is a file", "name its folder")),
            Err(dead_end) => Err(match self.similar(&path) {
                Some(similar) => missing(&dead_end, &format!("did you mean {similar:?}?")),
                None => missing(&dead_end, "correct it, or push the folder"),
            }),
        }
    }

    fn similar(&self, path: &str) -> Option<String> {
        let above = resolve(self.tree, "", parent(path)).ok()?.ok()?;
        let entries = self.tree.list(&above.path).ok()?;
        let folders = entries.iter().filter(|entry| entry.kind == EntryKind::Directory);
        Some(join(parent(path), names::nearest(base_name(path), folders.map(|entry| entry.name.as_str()))?))
    }

    /// A pattern that ends in a slash matches nothing in Fleet, and must not begin to deploy here.
    fn expand(&mut self, pattern: &str) -> Result<Vec<Folder>> {
        let Some(cleaned) = clean(pattern).filter(|_| !pattern.ends_with('/')) else { return Ok(Vec::new()) };
        let parts: Vec<&str> = cleaned.split('/').collect();
        let (literal, patterns) = parts.split_at(parts.iter().take_while(|part| !Glob::has_wildcards(part)).count());
        let mut matches = vec![self.literal(&literal.join("/"))?];
        for part in patterns {
            let glob = Glob::new(part).map_err(|invalid| Failure::new(Reason::SpecInvalid, invalid))?;
            for above in std::mem::take(&mut matches) {
                self.visit(0)?;
                let entries = self.skip_failed_submodule(&above, pattern, self.tree.list(&above.real))?;
                for entry in entries.iter().filter(|entry| glob.matches(&entry.name)) {
                    let target = resolve(self.tree, &above.real, &entry.name)?.ok();
                    let folder = target.filter(|target| target.is_directory());
                    matches.extend(folder.map(|target| Folder { real: target.path, ..above.child(&entry.name) }));
                }
            }
        }
        Ok(matches)
    }

    /// Adds every folder that has a fleet.yaml. True if there is YAML that none of them covers.
    fn walk(&mut self, folder: &Folder, depth: usize) -> Result<bool> {
        self.visit(depth)?;
        let entries = match self.tree.list(&folder.real) {
            Err(failure) if depth > 0 && self.tree.is_submodule(&folder.real) => {
                self.found.unsearched.push(failure.at_path(&folder.path));
                return Ok(false);
            }
            entries => entries?,
        };
        let (mut is_bundle, mut has_loose_yaml) = (false, false);
        for entry in entries {
            if entry.kind == EntryKind::Directory {
                has_loose_yaml |= self.walk(&folder.child(&entry.name), depth + 1)?;
            } else {
                is_bundle |= FLEET_FILES.contains(&entry.name.as_str());
                has_loose_yaml |= entry.name.ends_with(".yaml") || entry.name.ends_with(".yml");
            }
        }
        if is_bundle {
            self.found.folders.insert(folder.clone());
        }
        Ok(has_loose_yaml && !is_bundle)
    }

    fn visit(&mut self, depth: usize) -> Result<()> {
        if self.visits_left == 0 || depth > MAX_FOLDER_DEPTH {
            let limits = format!("more than {MAX_VISITED_FOLDERS} folders, or more than {MAX_FOLDER_DEPTH} deep");
            return Err(Failure::new(Reason::ContentTooLarge, format!("the search meets {limits}; narrow the paths")));
        }
        self.visits_left -= 1;
        Ok(())
    }
}
