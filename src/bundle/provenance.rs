//! Notes on a stored Bundle what it was built from, so that a later commit can be seen not to touch it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::overrides::Overrides;
use super::{Built, Folder, Settings};
use crate::api::Bundle;
use crate::api::keys::{annotation, label};
use crate::error_handling::Result;
use crate::go_json;
use crate::k8s::Meta;
use crate::source::path::{below, parent};
use crate::source::tree::{Entry, EntryKind, FileTree};

/// Annotations hold 256 KiB in all. A Bundle with more inputs than this is rebuilt at every commit.
const MAX_INPUTS_BYTES: usize = 64 << 10;
const MAX_KEPT_WARNINGS: usize = 20;

/// All that Bundles are built from at one commit.
pub struct Inputs<'a> {
    tree: &'a dyn FileTree,
    settings: String,
}

impl<'a> Inputs<'a> {
    /// `storage` stands for where the files are kept.
    pub fn new(tree: &'a dyn FileTree, settings: &Settings, storage: &str) -> Self {
        let mut settings = settings.clone();
        settings.labels.remove(label::COMMIT);
        Self { tree, settings: go_json::sha256_hex(go_json::to_vec(&(settings, storage))) }
    }

    /// Call it last: the stamp covers the spec as it is stored, so that an edit by hand shows.
    pub fn stamp(&self, built: &mut Built, folder: &Folder) {
        let list = |items: &[String]| String::from_utf8_lossy(&go_json::to_vec(&items)).into_owned();
        let everything = [String::new()];
        let inputs = if list(&built.inputs).len() > MAX_INPUTS_BYTES { &everything[..] } else { &built.inputs };
        let fingerprint = self.fingerprint(&built.bundle, folder, inputs);
        let warnings = built.warnings.get(..MAX_KEPT_WARNINGS).unwrap_or(&built.warnings);
        let annotations = built.bundle.metadata.annotations.get_or_insert_default();
        annotations.insert(annotation::FINGERPRINT.into(), fingerprint.unwrap_or_default());
        for (key, items) in [(annotation::INPUTS, inputs), (annotation::WARNINGS, warnings)] {
            annotations.remove(key);
            annotations.extend((!items.is_empty()).then(|| (key.into(), list(items))));
        }
    }

    /// Whether building `folder` would give `stored` again, but for the commit label and what a person has added.
    pub fn would_give(&self, stored: &Bundle, folder: &Folder) -> bool {
        let mut built = Cow::Borrowed(stored);
        if stored.annotation(annotation::OVERRIDES).is_some() {
            Overrides::take_from(built.to_mut());
        }
        let fingerprint = self.fingerprint(&built, folder, &listed(stored, annotation::INPUTS));
        fingerprint.is_some() && fingerprint.as_deref() == stored.annotation(annotation::FINGERPRINT)
    }

    fn fingerprint(&self, bundle: &Bundle, folder: &Folder, inputs: &[String]) -> Option<String> {
        let id =
            |path: &String| Some(self.tree.entry(path).ok()?.map(|entry| (entry.kind == EntryKind::Link, entry.id)));
        let ids: Vec<_> = inputs.iter().chain([&folder.real]).map(id).collect::<Option<_>>()?;
        let all = (&self.settings, &folder.path, &folder.real, &folder.options, inputs, ids, &bundle.spec);
        Some(go_json::sha256_hex(go_json::to_vec(&all)))
    }
}

/// The warnings from when `stored` was built.
pub fn warnings(stored: &Bundle) -> Vec<String> {
    listed(stored, annotation::WARNINGS)
}

fn listed(bundle: &Bundle, key: &str) -> Vec<String> {
    bundle.annotation(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// A tree that notes what is read outside one folder.
pub(super) struct Recorder<'a> {
    tree: &'a dyn FileTree,
    folder: &'a str,
    paths: Mutex<BTreeSet<String>>,
}

impl<'a> Recorder<'a> {
    pub fn new(tree: &'a dyn FileTree, folder: &'a str) -> Self {
        Self { tree, folder, paths: Mutex::default() }
    }

    pub fn into_paths(self) -> Vec<String> {
        self.paths.into_inner().into_iter().collect()
    }

    /// A listed folder's ID covers all that is in it.
    fn note(&self, path: &str) {
        let mut paths = self.paths.lock();
        let mut above = std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path)));
        if below(self.folder, path).is_none() && !above.any(|folder| paths.contains(folder)) {
            paths.insert(path.into());
        }
    }
}

impl FileTree for Recorder<'_> {
    /// A folder that is only passed through is no input, or every commit below it would count.
    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        let entry = self.tree.entry(path)?;
        if entry.as_ref().is_none_or(|entry| entry.kind != EntryKind::Directory) {
            self.note(path);
        }
        Ok(entry)
    }

    fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        self.note(directory);
        self.tree.list(directory)
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        self.note(path);
        self.tree.read(path, limit)
    }

    fn is_submodule(&self, path: &str) -> bool {
        self.tree.is_submodule(path)
    }
}
