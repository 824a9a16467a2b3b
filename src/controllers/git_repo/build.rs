//! Finds out which of a commit's folders need a new Bundle, and builds those. Every call blocks.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;

use super::accept::Accepted;
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleSpec, BundleTarget};
use crate::bundle::provenance::Inputs;
use crate::bundle::{Builder, Built, Discovery, Folder, discover, hold_back, sync};
use crate::controllers::bundle_writer::Attachments;
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::sops::Keys;
use crate::source::chart::Downloads;
use crate::source::git::Snapshot;
use crate::source::tree::FileTree;
use crate::work::{Job, job};
use crate::{render, target};

/// A fleet.yaml may set any label but these, by which a Bundle is found again.
const OWN_LABELS: [&str; 4] = [label::REPO_NAME, label::COMMIT, label::SHARD, label::KEPT_AT];

pub struct Commit {
    pub accepted: Accepted,
    pub snapshot: Snapshot,
    pub downloads: Downloads,
    /// Why no trusted key vouches for it. Nothing is then built from it.
    pub rejection: Option<Failure>,
}

pub struct Draft {
    pub built: Built,
    /// `None` if the folder has no files.
    pub attachments: Option<Attachments>,
    /// Keeps its memory counted.
    pub job: Option<Job>,
}

/// What is known of a folder before it is built.
#[derive(PartialEq)]
pub struct Outline {
    pub folder: Folder,
    /// Its git ID, and its Bundle's name. What keeps either from being read also fails the build.
    pub id: Option<String>,
    pub name: Option<String>,
    /// It names a remote chart, or its chart has dependencies.
    pub may_download: bool,
}

impl Commit {
    /// Also gives the stored Bundle of each folder that would give the same again.
    pub fn discover(&self, stored: &[Arc<Bundle>]) -> (Discovery, HashMap<Folder, Arc<Bundle>>) {
        match &self.rejection {
            Some(rejection) => {
                (Discovery { failures: vec![rejection.clone()], ..Discovery::default() }, HashMap::new())
            }
            None => self.discover_in(&self.snapshot, stored),
        }
    }

    /// It follows nothing that the commit names, so it is safe for one that is not trusted.
    pub fn ids_of_changes(&self, stored: &[Arc<Bundle>]) -> Vec<String> {
        let tree = self.snapshot.as_far_as_fetched();
        let (found, unchanged) = self.discover_in(&tree, stored);
        let changed = found.folders.iter().filter(|folder| !unchanged.contains_key(folder)).map(|it| it.real.as_str());
        let unsearched = sync::unsearched(&found.failures, &found.unsearched);
        let id = |path| tree.entry(path).ok().flatten().and_then(|it| it.id).unwrap_or_else(|| tree.commit.clone());
        changed.chain(unsearched.iter().map(String::as_str)).map(id).collect()
    }

    /// The folders that can be found without waiting for a submodule: those that need building, and the rest.
    pub fn changed_within_reach(&self, stored: &[Arc<Bundle>]) -> (Vec<Outline>, Vec<(Folder, Arc<Bundle>)>) {
        if self.rejection.is_some() {
            return Default::default();
        }
        let (found, unchanged) = self.discover_in(&self.snapshot.as_far_as_fetched(), stored);
        let changed = found.folders.into_iter().filter(|folder| !unchanged.contains_key(folder));
        (changed.map(|folder| self.outline(folder)).collect(), unchanged.into_iter().collect())
    }

    fn discover_in(&self, tree: &Snapshot, stored: &[Arc<Bundle>]) -> (Discovery, HashMap<Folder, Arc<Bundle>>) {
        let found = discover(tree, &self.accepted.spec.paths, &self.accepted.spec.bundles);
        let mut by_path: HashMap<&str, Vec<&Arc<Bundle>>> = HashMap::new();
        for bundle in stored.iter().filter(|bundle| !bundle.is_deleting() && sync::removal(bundle).is_none()) {
            by_path.entry(bundle.annotation(annotation::PATH).unwrap_or_default()).or_default().push(bundle);
        }
        let inputs = self.inputs(tree);
        let unchanged = found.folders.iter().filter_map(|folder| {
            let same = by_path.get(folder.shown())?.iter().find(|bundle| inputs.would_give(bundle, folder))?;
            Some((folder.clone(), Arc::clone(same)))
        });
        let unchanged = unchanged.collect();
        (found, unchanged)
    }

    pub fn outline(&self, folder: Folder) -> Outline {
        let id = self.snapshot.entry(&folder.real).ok().flatten().and_then(|entry| entry.id);
        let (name, may_download) = job::briefly(|| self.builder().glance(&folder).ok()).unzip();
        Outline { id, name, may_download: may_download == Some(true), folder }
    }

    /// What the same folder gave at an earlier commit, if that still holds. Files outside the folder may have changed,
    /// so a failure holds only if it will be tried again anyway.
    pub fn take_over(&self, earlier: Result<Draft>, folder: &Folder) -> Option<Result<Draft>> {
        match earlier {
            Ok(mut draft) => self.inputs(&self.snapshot).would_give(&draft.built.bundle, folder).then(|| {
                draft.built.bundle.labels_mut().insert(label::COMMIT.into(), self.snapshot.commit.clone());
                Ok(draft)
            }),
            Err(failure) => failure.is_retryable().then_some(Err(failure)),
        }
    }

    pub fn build(&self, folder: &Folder) -> Result<Draft> {
        let Accepted { settings, storage, .. } = &self.accepted;
        let mut built = self.builder().build(folder)?;
        if built.bundle.spec.resources.is_empty() {
            return Ok(Draft { built, attachments: None, job: None });
        }
        let labels = built.bundle.labels_mut();
        for key in OWN_LABELS {
            labels.remove(key);
            labels.extend(settings.labels.get(key).map(|value| (key.to_owned(), value.clone())));
        }
        if storage.is_some() && settings.decryption.is_none() {
            hold_back_ciphertext(&mut built.bundle.spec, folder)?;
        }
        let attachments = Attachments::detach(&mut built.bundle, storage.as_ref())
            .map_err(|failure| failure.in_file(folder.shown(), None).in_bundle(built.bundle.name_str()))?;
        self.inputs(&self.snapshot).stamp(&mut built, folder);
        Ok(Draft { built, attachments: Some(attachments), job: Job::current() })
    }

    fn builder(&self) -> Builder<'_> {
        let Accepted { settings, chart_access, .. } = &self.accepted;
        Builder { tree: &self.snapshot, settings, downloads: &self.downloads, access: chart_access }
    }

    fn inputs<'a>(&self, tree: &'a Snapshot) -> Inputs<'a> {
        let storage = self.accepted.storage.as_ref().and_then(|secret| secret.resource_version());
        Inputs::new(tree, &self.accepted.settings, &storage.unwrap_or_default())
    }
}

/// Once the files are in a registry, the Bundle controller cannot keep ciphertext from an agent that would deploy it.
fn hold_back_ciphertext(spec: &mut BundleSpec, folder: &Folder) -> Result<()> {
    let files = render::files(&spec.resources)?;
    let refusal = |target: &BundleTarget| {
        let options = target::merged(&spec.options, &[&target.options]);
        render::Opened::new(&files, &options, &folder.path, &Keys::default()).err()
    };
    for (target, failure) in Vec::from_iter(spec.targets.iter().map(refusal)).into_iter().enumerate() {
        failure.iter().for_each(|failure| hold_back(spec, target, failure));
    }
    Ok(())
}
