//! Makes a GitRepo's Bundles equal one commit. The order keeps an object alive when it moves between bundles:
//! new Bundles, then changed ones, then the commit label of the rest, and deletions last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::accept::Accepted;
use super::build::{Commit, Draft};
use super::{Controller, Scan};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, Reason, Truth};
use crate::blocking;
use crate::bundle::{Discovery, Folder, name_conflicts, nothing_found, provenance};
use crate::controllers::bundle::FANNED_OUT;
use crate::controllers::context::Context;
use crate::controllers::source::{self, CONCURRENT_WRITES};
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta, found};
use crate::source::git::Snapshot;
use crate::source::path::below;
use crate::together::together;

const CONCURRENT_BUILDS: usize = 8;
/// After this the sync ends and is retried, so that a newer commit need not wait.
const FAN_OUT_PATIENCE: Duration = Duration::from_secs(10);
/// How long changed Bundles have the API server to themselves, before it is kept busy with the labels of the rest.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Store<'a> {
    controller: &'a Controller,
    context: &'a Context,
    key: Key,
    commit: Arc<Commit>,
    scan: Scan,
    /// Some folder gives a Bundle, or says that it means to give none.
    found_any: bool,
}

/// Tells whether anybody has touched a Bundle or its values since.
pub fn condition_of(context: &Context, bundle: &Bundle) -> u64 {
    let key = Key::of(bundle);
    let values = (!bundle.spec.values_hash.is_empty()).then(|| context.secrets.version_of(&key));
    fingerprint((&bundle.metadata.uid, bundle.generation(), bundle.label(label::COMMIT), values))
}

impl<'a> Store<'a> {
    pub fn new(controller: &'a Controller, key: Key, mut accepted: Accepted, snapshot: Snapshot) -> Self {
        let context = &*controller.context;
        accepted.settings.labels.insert(label::COMMIT.into(), snapshot.commit.clone());
        let commit = Arc::new(Commit { accepted, snapshot, downloads: context.charts.downloads() });
        Self { controller, context, key, commit, scan: Scan::default(), found_any: false }
    }

    pub async fn run(mut self) {
        match self.store_all().await {
            Ok(is_finished) => self.scan.is_finished = is_finished,
            Err(failure) => self.scan.failures.push(failure),
        }
        self.scan.warnings.sort();
        self.scan.warnings.dedup();
        self.controller.update(&self.key, |state| state.scan = Some(Arc::new(self.scan)));
    }

    /// False if a webhook cut it short.
    async fn store_all(&mut self) -> Result<bool> {
        let (commit, stored) = (self.commit.clone(), self.stored());
        let (found, mut unchanged) = blocking::run(move || commit.discover(&stored)).await;
        let mut same = Vec::new();
        let mut to_build = Vec::new();
        for folder in &found.folders {
            match unchanged.remove(folder) {
                Some(bundle) if self.context.writer.is_whole(&bundle).await? => same.push((folder.clone(), bundle)),
                Some(_) | None => to_build.push(folder.clone()),
            }
        }
        self.note(found);
        let mut drafts = self.build(to_build).await;

        let drafted = drafts.iter().map(|(folder, draft)| (draft.built.bundle.name_str(), folder));
        let conflicts = name_conflicts(drafted.chain(same.iter().map(|(folder, bundle)| (bundle.name_str(), folder))));
        drafts.retain(|(_, draft)| !conflicts.contains_key(draft.built.bundle.name_str()));
        same.retain(|(_, bundle)| !conflicts.contains_key(bundle.name_str()));
        self.scan.failures.extend(conflicts.into_values());
        self.scan.warnings.extend(same.iter().flat_map(|(_, bundle)| provenance::warnings(bundle)));
        self.scan.due = drafts.iter().map(|(_, draft)| draft.built.bundle.name_any()).collect();
        self.found_any |= !drafts.is_empty() || !same.is_empty();
        self.controller.update(&self.key, |state| _ = state.scan.get_or_insert_with(|| Arc::new(self.scan.clone())));

        let (changed, new): (Vec<_>, Vec<_>) = drafts
            .into_iter()
            .partition(|(_, draft)| self.context.bundles.get(&Key::of(&draft.built.bundle)).is_some());
        self.write(new).await;
        if !changed.is_empty() {
            self.wait_for_fan_out(|bundle| bundle.status.report.observed_generation <= 0).await?;
            self.write(changed).await;
        }
        if !self.relabel(same.into_iter().map(|(_, bundle)| bundle).collect()).await {
            return Ok(false);
        }
        self.prune().await.map(|()| true)
    }

    fn stored(&self) -> Vec<Arc<Bundle>> {
        self.context.bundles_of_git_repo.get(&self.key)
    }

    /// A submodule that cannot be searched holds nothing up unless a Bundle came from it.
    fn note(&mut self, found: Discovery) {
        let Discovery { folders, failures, unsearched, warnings } = found;
        let stored = self.stored();
        let unsearched = unsearched.into_iter().map(|failure| {
            let submodule = failure.place.path.as_deref().unwrap_or_default();
            let mut paths = stored.iter().filter_map(|bundle| bundle.annotation(annotation::PATH));
            if folders.is_empty() || paths.any(|path| below(submodule, path).is_some()) {
                failure
            } else {
                failure.tolerated()
            }
        });
        self.scan.failures.extend(failures.into_iter().chain(unsearched));
        self.scan.warnings.extend(warnings);
    }

    async fn build(&mut self, folders: Vec<Folder>) -> Vec<(Folder, Draft)> {
        let commit = self.commit.clone();
        let builds = folders.into_iter().map(move |folder| {
            let commit = commit.clone();
            blocking::run(move || (commit.build(&folder), folder))
        });
        let mut drafts = Vec::new();
        for (result, folder) in together(CONCURRENT_BUILDS, builds).await {
            match result {
                Ok(draft) => {
                    self.scan.warnings.extend_from_slice(&draft.built.warnings);
                    if draft.attachments.is_some() {
                        drafts.push((folder, draft));
                    } else if let Err(failure) = self.check_may_be_empty(&folder, &draft.built.bundle) {
                        self.scan.failures.push(failure);
                    }
                }
                Err(failure) => self.scan.failures.push(failure),
            }
        }
        drafts
    }

    fn check_may_be_empty(&mut self, folder: &Folder, empty: &Bundle) -> Result<()> {
        if empty.spec.options.allow_empty {
            self.found_any = true;
        } else if self.stored().iter().any(|stored| stored.name_str() == empty.name_str()) {
            let message =
                "the bundle has no files left; to uninstall it, delete its fleet.yaml or set allowEmpty: true";
            return Err(Failure::new(Reason::EmptyRender, message)
                .in_file(folder.shown(), None)
                .in_bundle(empty.name_str()));
        }
        Ok(())
    }

    async fn write(&mut self, drafts: Vec<(Folder, Draft)>) {
        let context = self.context;
        let write = |(folder, Draft { built, attachments }): (Folder, Draft)| {
            let name = built.bundle.name_any();
            let written = context.writer.write(built.bundle, attachments?);
            Some(written.map(move |result| (folder, name, result)))
        };
        for (folder, name, result) in together(CONCURRENT_WRITES, drafts.into_iter().filter_map(write)).await {
            if !result.as_ref().is_err_and(Failure::is_retryable) {
                self.scan.due.remove(&name);
            }
            match result {
                Ok(bundle) => drop(self.scan.stored.insert(name, condition_of(context, &bundle))),
                Err(failure) => self.scan.failures.push(failure.in_file(folder.shown(), None).in_bundle(&name)),
            }
        }
    }

    /// Until a Bundle's deployments exist, no deployer can know that it wants an object.
    async fn wait_for_fan_out(&self, is_awaited: impl Fn(&Bundle) -> bool) -> Result<()> {
        let outstanding = || Failure::new(Reason::Conflict, "waiting for new Bundles to reach their clusters");
        let is_in_the_way =
            |failure: &Failure| failure.reason == Reason::ApiUnavailable || failure.reason == Reason::RateLimited;
        if self.scan.failures.iter().any(|failure| failure.place.bundle.is_some() && is_in_the_way(failure)) {
            return Err(outstanding());
        }
        tokio::time::timeout(FAN_OUT_PATIENCE, self.until_none(is_awaited)).await.map_err(|_| outstanding())
    }

    async fn until_none(&self, is_awaited: impl Fn(&Bundle) -> bool) {
        let changed = Arc::new(Notify::new());
        let mut _subscription = None;
        while self.stored().iter().any(|bundle| !bundle.is_deleting() && is_awaited(bundle)) {
            let notify = changed.clone();
            _subscription.get_or_insert_with(|| self.context.bundles.on_change(move |_, _| notify.notify_one()));
            changed.notified().await;
        }
    }

    /// False if a webhook cut it short: the next sync would only do it again.
    async fn relabel(&mut self, bundles: Vec<Arc<Bundle>>) -> bool {
        let commit = self.commit.snapshot.commit.clone();
        let labels = json!({label::COMMIT: commit, label::KEPT_AT: null});
        let (current, behind): (Vec<_>, Vec<_>) = bundles
            .into_iter()
            .partition(|bundle| bundle.label(label::COMMIT) == Some(&commit) && bundle.label(label::KEPT_AT).is_none());
        let context = self.context;
        let conditions = |bundles: &[Arc<Bundle>]| -> BTreeMap<_, _> {
            bundles.iter().map(|bundle| (bundle.name_any(), condition_of(context, bundle))).collect()
        };
        self.scan.stored.extend(conditions(&current));
        if behind.len() > CONCURRENT_WRITES {
            let is_on_its_way = |bundle: &Bundle| bundle.status.report.observed_generation != bundle.generation();
            let _ = tokio::time::timeout(HEAD_START, self.until_none(is_on_its_way)).await;
        }
        for batch in behind.chunks(CONCURRENT_WRITES) {
            if self.controller.update(&self.key, |state| state.is_prompted) {
                return false;
            }
            let relabelled = self.set_labels(batch, &labels).await;
            self.scan.stored.extend(conditions(&relabelled));
        }
        true
    }

    /// Returns the Bundles that were changed in nothing else meanwhile.
    async fn set_labels(&mut self, bundles: &[Arc<Bundle>], labels: &Value) -> Vec<Arc<Bundle>> {
        let (cache, patch) = (&self.context.bundles, json!({"metadata": {"labels": labels}}));
        let keys: Vec<Key> = bundles.iter().map(|bundle| Key::of(&**bundle)).collect();
        let results = together(CONCURRENT_WRITES, keys.iter().map(|key| cache.merge_patch(key, &patch))).await;
        let mut patched = Vec::new();
        for (old, result) in bundles.iter().zip(results) {
            match found(result) {
                Ok(Some(new)) if new.generation() == old.generation() => patched.push(new),
                Ok(_) => self.scan.failures.push(Failure::new(Reason::Conflict, "a Bundle changed during the sync")),
                Err(error) => self.scan.failures.push(Failure::from(error).in_bundle(old.name_str())),
            }
        }
        patched
    }

    /// Deletes the Bundles that the commit no longer has, or else marks them as staying behind.
    async fn prune(&mut self) -> Result<()> {
        if !self.found_any && self.scan.failures.is_empty() {
            self.scan.failures.push(nothing_found(&self.commit.accepted.spec.paths));
        }
        let mut others = self.stored();
        let is_current = |name: &str| self.scan.stored.contains_key(name) || self.scan.due.contains(name);
        others.retain(|bundle| !bundle.is_deleting() && !is_current(bundle.name_str()));
        if others.is_empty() {
            return Ok(());
        }
        let is_paused = self.commit.accepted.spec.paused;
        if self.scan.failures.is_empty() && !is_paused {
            self.wait_for_fan_out(|bundle| is_current(bundle.name_str()) && !has_fanned_out(bundle)).await?;
            return source::delete_all(self.context, &others, self.commit.accepted.spec.keep_resources).await;
        }
        if self.scan.failures.iter().all(|failure| failure.tolerated) {
            self.scan.holds_deletion = true;
        }
        let commit = self.commit.snapshot.commit.clone();
        others.retain(|bundle| {
            bundle.label(label::KEPT_AT) != Some(&commit) && bundle.label(label::COMMIT) != Some(&commit)
        });
        self.set_labels(&others, &json!({label::KEPT_AT: commit})).await;
        Ok(())
    }
}

fn has_fanned_out(bundle: &Bundle) -> bool {
    let report = &bundle.status.report;
    report.observed_generation == bundle.generation()
        && report.condition(FANNED_OUT).is_some_and(|it| it.status != Truth::Unknown)
}
