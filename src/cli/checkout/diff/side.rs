//! One side of the comparison: the Bundles that a tree gives, and the clusters that each is for.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::fleet::Fleet;
use crate::api::Bundle;
use crate::bundle::{Files, sync};
use crate::cli::checkout::watched::Watched;
use crate::cli::checkout::{Checkout, Findings, blame, folder_of, targets_of};
use crate::controllers::emptied;
use crate::error_handling::Result;
use crate::k8s::{Key, Meta};
use crate::sops::EncryptedFile;
use crate::source::chart::Charts;
use crate::source::tree::FileTree;
use crate::target::{self, Candidate, Target};
use crate::{go_json, render};

pub(super) struct Scan {
    pub bundles: Vec<Bundle>,
    findings: Findings,
    shut: BTreeMap<String, String>,
    tree: Arc<dyn FileTree>,
}

impl Scan {
    /// Blocks while charts are downloaded.
    pub fn of(checkout: &Checkout, tree: Arc<dyn FileTree>, charts: &Charts) -> Self {
        let (keys, shut) = (checkout.settings.keys(), Mutex::new(BTreeMap::new()));
        let on_encrypted = |path: &str, bytes: &[u8], file: &EncryptedFile| {
            if checkout.settings.decryption.is_some() && !file.is_for(&keys) {
                shut.lock().insert(path.to_owned(), go_json::sha256_hex(bytes));
            }
        };
        let (bundles, findings) = checkout.build(&Watched { tree: &*tree, on_encrypted }, charts, |_, _| Ok(()));
        Self { bundles, findings, shut: shut.into_inner(), tree }
    }
}

pub(super) struct Placed<'a> {
    /// As the controller would read it back.
    pub bundle: Arc<Bundle>,
    pub targets: BTreeMap<Key, Target<'a>>,
    /// The namespaces whose clusters it may target.
    pub scope: BTreeSet<String>,
    files: OnceCell<Result<Files>>,
}

impl Placed<'_> {
    pub fn files(&self) -> Result<&Files> {
        self.files.get_or_init(|| render::files(&self.bundle.spec.resources)).as_ref().map_err(Clone::clone)
    }
}

pub(super) struct Side<'a> {
    /// By name.
    pub bundles: BTreeMap<String, Placed<'a>>,
    pub findings: Findings,
    /// The encrypted files that no key at hand opens, each with a hash of its ciphertext.
    pub shut: BTreeMap<String, String>,
    tree: Arc<dyn FileTree>,
}

impl<'a> Side<'a> {
    pub fn of(scan: Scan, fleet: &Fleet, candidates: &'a [Candidate<'a>]) -> Self {
        let (Scan { bundles: built, mut findings, shut, tree }, mut bundles) = (scan, BTreeMap::new());
        for mut bundle in built {
            let admitted = fleet.rules.admit_bundle(&bundle.spec, true).map(|imposed| imposed.apply(&mut bundle.spec));
            let placed = admitted.and_then(|()| targets_of(&bundle, candidates));
            let Some((stored, mut targets)) = findings.note(placed.map_err(|failure| blame(&bundle, failure))) else {
                findings.gaps.failed.push(folder_of(&bundle).into());
                continue;
            };
            let scope = fleet.scope_of(&stored);
            targets.retain(|target| scope.contains(target.candidate.cluster.namespace_str()));
            for target in &mut targets {
                if let Some(failure) = fleet.undecoded.get(&Key::of(target.candidate.cluster)) {
                    target.desired = Err(failure.clone());
                }
            }
            findings.warnings.extend(target::warnings(&targets));
            let targets = targets.into_iter().map(|target| (Key::of(target.candidate.cluster), target)).collect();
            let placed = Placed { bundle: Arc::new(stored), targets, scope, files: OnceCell::new() };
            bundles.insert(bundle.name_str().to_owned(), placed);
        }
        Self { bundles, findings, shut, tree }
    }

    /// Fails the folders that have lost all the files which they had in `base`.
    pub fn refuse_emptied(&mut self, base: &Side) {
        let Findings { failures, gaps, .. } = &mut self.findings;
        for empty in gaps.empty.iter().filter(|empty| base.bundles.contains_key(empty.name_str())) {
            failures.push(emptied(folder_of(empty), empty.name_str()));
            gaps.failed.push(folder_of(empty).into());
        }
    }

    /// What a sync to this side would do with the Bundles of the other.
    pub fn sync_from(&self, other: &Side) -> sync::SyncPlan {
        let (stored, gaps) = (Vec::from_iter(other.bundles.values().map(|it| it.bundle.clone())), &self.findings.gaps);
        let tree = &self.tree;
        let findings = sync::Findings {
            built: self.bundles.keys().map(String::as_str).collect(),
            unchanged: BTreeSet::new(),
            failed: gaps.failed.iter().map(String::as_str).collect(),
            unsearched: gaps.unsearched.iter().map(String::as_str).collect(),
            unmatched: &self.findings.unmatched,
            exists: &|path| path == "." || !matches!(tree.entry(path), Ok(None)),
        };
        sync::plan(&stored, &findings)
    }
}
