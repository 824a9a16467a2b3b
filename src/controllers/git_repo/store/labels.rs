//! Tells the Bundles that a sync does not write again of its commit, as far as `--commit-labels` asks for that.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{Store, input_hash};
use crate::api::deletion::Annotation;
use crate::api::keys::label;
use crate::api::{Bundle, Push, Reason, StoredCommit};
use crate::bundle::Folder;
use crate::bundle::pushes::{self, CommitLabels};
use crate::controllers::context::Context;
use crate::controllers::source::CONCURRENT_WRITES;
use crate::error_handling::Failure;
use crate::k8s::{Key, Meta, found};
use crate::together::together;

/// How long changed Bundles have the API server to themselves, before it is kept busy with the labels of the rest.
const HEAD_START: Duration = Duration::from_millis(250);

const MAX_UNWRITTEN: usize = 100;

/// Under `all` too, while Bundles have notes from `changed`: a deployment without one would not wait for them.
pub(super) fn push_of(context: &Context, repo: &Key, commit: &str, stored: Option<&StoredCommit>) -> Option<Push> {
    let bundles = context.bundles_of_git_repo.get(repo);
    let is_numbered = context.duties.commit_labels == CommitLabels::Changed
        || stored.is_some()
        || bundles.iter().any(|bundle| bundle.annotation(Push::KEY).is_some());
    is_numbered.then(|| Push { number: pushes::number_for(commit, &bundles, stored), ..Push::default() })
}

impl Store<'_> {
    fn labels_all(&self) -> bool {
        self.context.duties.commit_labels == CommitLabels::All
    }

    /// The newest commit that is known to give this Bundle, before this sync.
    pub(super) fn commit_of<'b>(&'b self, bundle: &'b Bundle) -> &'b str {
        pushes::commit_of(bundle, self.fetches.stored.as_ref())
    }

    /// Notes which other Bundles the deployments of this push have to wait for.
    pub(super) fn expect_changes_beside(&mut self, same: &[(Folder, Arc<Bundle>)]) {
        let Some(number) = self.push.as_ref().map(|push| push.number).filter(|_| !self.labels_all()) else { return };
        let same: HashSet<&str> = same.iter().map(|(_, bundle)| bundle.name_str()).collect();
        let is_unchanged =
            |bundle: &Bundle| same.contains(bundle.name_str()) || self.commit_of(bundle) == self.state.commit;
        let deployments = |bundle: &Bundle| self.context.deployments_of_bundle.get(&Key::of(bundle));
        let awaits = pushes::awaited(number, &self.stored(), is_unchanged, deployments);
        self.push = Some(Push { number, awaits, replaced: None });
    }

    /// The annotation that goes with a new label.
    pub(super) fn push_note(&self, old: Option<&Bundle>) -> Option<String> {
        Some(pushes::noted_on(self.push.as_ref()?, old, self.fetches.stored.as_ref()).text())
    }

    /// The metadata of a Bundle that stays at the last commit that gave it.
    pub(super) fn as_kept(&self, bundle: &Bundle) -> Value {
        let mut labels = json!({label::KEPT_AT: self.state.commit});
        if bundle.label(label::COMMIT).is_some() {
            labels[label::COMMIT] = self.commit_of(bundle).into();
        }
        self.with_note(bundle, labels)
    }

    fn as_current(&self, bundle: &Bundle) -> Value {
        self.with_note(bundle, json!({label::COMMIT: self.state.commit, label::KEPT_AT: null}))
    }

    fn with_note(&self, bundle: &Bundle, labels: Value) -> Value {
        let note = if self.labels_all() { None } else { self.push_note(Some(bundle)) };
        json!({"labels": labels, "annotations": {Push::KEY: note}})
    }

    fn is_at_this_commit(&self, bundle: &Bundle) -> bool {
        let commit = if self.labels_all() { bundle.label(label::COMMIT) } else { Some(self.commit_of(bundle)) };
        [bundle.label(label::KEPT_AT), commit].contains(&Some(&self.state.commit))
    }

    pub(super) async fn label_as_kept(&mut self, held: Vec<&Arc<Bundle>>) {
        let behind = Vec::from_iter(held.into_iter().filter(|bundle| !self.is_at_this_commit(bundle)).cloned());
        self.patch_metadata(&behind, Self::as_kept).await;
    }

    /// For a Bundle whose folder has not changed.
    fn needs_label(&self, bundle: &Bundle, awaited: &HashSet<String>) -> bool {
        let is_behind = match self.labels_all() {
            true => bundle.label(label::COMMIT) != Some(&self.state.commit) || bundle.annotation(Push::KEY).is_some(),
            false => bundle.label(label::COMMIT).is_none() || awaited.contains(bundle.name_str()),
        };
        is_behind || bundle.label(label::KEPT_AT).is_some()
    }

    /// False if a webhook or a newer commit cut it short: the next sync would only do it again.
    pub(super) async fn relabel(&mut self, same: Vec<Arc<Bundle>>) -> bool {
        let awaited = pushes::still_awaited(&self.stored());
        let (behind, current): (Vec<_>, Vec<_>) =
            same.into_iter().partition(|bundle| self.needs_label(bundle, &awaited));
        let context = self.context;
        let hashes = |bundles: &[Arc<Bundle>]| -> BTreeMap<_, _> {
            bundles.iter().map(|bundle| (bundle.name_any(), input_hash(context, bundle))).collect()
        };
        self.scan.stored.extend(hashes(&current));
        if behind.len() > CONCURRENT_WRITES {
            let is_on_its_way = |bundle: &Bundle| bundle.status.report.observed_generation != bundle.generation();
            let _ = tokio::time::timeout(HEAD_START, self.until_none(is_on_its_way)).await;
        }
        for batch in behind.chunks(CONCURRENT_WRITES) {
            if self.job.is_cancelled() || self.controller.update(&self.key, |state| state.is_prompted) {
                return false;
            }
            let relabelled = self.patch_metadata(batch, Self::as_current).await;
            self.scan.stored.extend(hashes(&relabelled));
        }
        true
    }

    /// For the status, once the sync is over.
    pub(super) fn stored_commit(&self) -> Option<StoredCommit> {
        let (number, bundles) = (self.push.as_ref().filter(|_| !self.labels_all())?.number, self.stored());
        let is_stored = |bundle: &Bundle| {
            bundle.is_deleting() || self.scan.stored.contains_key(bundle.name_str()) || self.is_at_this_commit(bundle)
        };
        let unwritten = bundles.iter().filter(|bundle| !is_stored(bundle));
        let unwritten = BTreeMap::from_iter(unwritten.map(|it| (it.name_any(), self.commit_of(it).to_owned())));
        if unwritten.len() > MAX_UNWRITTEN {
            return self.fetches.stored.clone();
        }
        Some(StoredCommit { commit: self.state.commit.clone(), number, hash: pushes::hash_of(&bundles), unwritten })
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

    /// Returns the Bundles that were changed in nothing else meanwhile.
    async fn patch_metadata(
        &mut self,
        bundles: &[Arc<Bundle>],
        metadata: fn(&Self, &Bundle) -> Value,
    ) -> Vec<Arc<Bundle>> {
        let patch = |bundle: &Arc<Bundle>| (Key::of(&**bundle), json!({"metadata": metadata(self, bundle)}));
        let (cache, patches) = (&self.context.bundles, Vec::from_iter(bundles.iter().map(patch)));
        let writes = Vec::from_iter(patches.iter().map(|(key, patch)| cache.merge_patch(key, patch)));
        let results = together(CONCURRENT_WRITES, writes.into_iter()).await;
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
}
