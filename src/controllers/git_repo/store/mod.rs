//! Makes a GitRepo's Bundles equal one commit, as `bundle::sync` plans it.

mod early;
mod labels;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::ResourceExt;
use serde_json::json;

use super::accept::Accepted;
use super::build::{Commit, Draft};
use super::builds::Builds;
use super::{Controller, Scan};
use crate::api::deletion::{Annotation, Broken, Changed, Fetch, Hold};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, Class, GitRepo, Push, Reason, Time};
use crate::blocking;
use crate::bundle::sync::{self, Findings, SyncPlan};
use crate::bundle::{Discovery, Folder, name_conflicts, nothing_found, provenance};
use crate::controllers::context::Context;
use crate::controllers::deletions::board::{SyncState, Unbuilt};
use crate::controllers::source::CONCURRENT_WRITES;
use crate::error_handling::{Failure, Result};
use crate::fingerprint::{fingerprint, stable_hash};
use crate::k8s::{Key, Meta, found};
use crate::sops::Keys;
use crate::source::git::Snapshot;
use crate::source::path::below;
use crate::source::tree::FileTree;
use crate::target::safeguards;
use crate::together::together;
use crate::work::{Job, job};

pub struct Store<'a> {
    controller: &'a Controller,
    context: &'a Context,
    key: Key,
    commit: Arc<Commit>,
    job: Job,
    scan: Scan,
    /// What the last sync made of the same commit.
    earlier: Option<Arc<Scan>>,
    /// The status is about another commit or generation.
    is_news: bool,
    /// What the deletions controller is told.
    state: SyncState,
    fetches: sync::Fetches,
    /// `None` if the labels tell all.
    push: Option<Push>,
    /// What the GitRepo's annotation says, for other shards and for after a restart.
    published: Option<Broken>,
    /// The folders that gave no Bundle because they failed.
    failed: Vec<Folder>,
    /// The git IDs of those that could not be built.
    failed_ids: BTreeMap<Folder, Option<String>>,
    /// Of a commit that is not trusted, the git IDs of the folders that it changes. Only those can be taking an object
    /// from another GitRepo.
    refused_changes: Option<Vec<String>>,
    /// The Bundles that were written while other folders were still being built.
    written: Vec<(Folder, String)>,
    /// Some folder gives a Bundle, or says that it means to give none.
    found_any: bool,
}

/// How far a sync came.
enum Stored {
    All,
    ButForLabels,
    ButForBuilds,
}

/// Tells whether anybody has touched a Bundle or its values since.
pub fn input_hash(context: &Context, bundle: &Bundle) -> u64 {
    let key = Key::of(bundle);
    let values = (!bundle.spec.values_hash.is_empty()).then(|| context.secrets.version_of(&key));
    let is_whole = safeguards::check(bundle).is_ok();
    fingerprint((&bundle.metadata.uid, bundle.generation(), bundle.label(label::COMMIT), values, is_whole))
}

impl<'a> Store<'a> {
    pub fn new(
        controller: &'a Controller,
        repo: &GitRepo,
        mut accepted: Accepted,
        snapshot: Snapshot,
        rejection: Option<Failure>,
    ) -> Self {
        let (context, key, head) = (&*controller.context, Key::of(repo), snapshot.commit.clone());
        accepted.settings.labels.insert(label::COMMIT.into(), head.clone());
        let commit = Arc::new(Commit { accepted, snapshot, downloads: context.charts.downloads(), rejection });
        let before =
            Fetch { commit: repo.status.commit.clone(), time: repo.status.last_polling_triggered.unwrap_or_default() };
        let last = controller.board.sync_state(&key);
        let was_whole = last.as_ref().is_some_and(|last| !last.is_writing && last.unbuilt.is_none());
        let stored = controller.update(&key, |state| state.stored_commit(repo));
        let push = labels::push_of(context, &key, &head, stored.as_ref());
        let now = Fetch { commit: head.clone(), time: Time::now() };
        let fetches = sync::Fetches { before, now, was_whole, stored };
        let unbuilt = last.and_then(|last| last.unbuilt);
        let state =
            SyncState { uid: repo.uid(), generation: repo.generation(), commit: head, is_writing: true, unbuilt };
        Self {
            job: Job::current().unwrap_or_default(),
            earlier: controller.update(&key, |state| state.scan.clone()),
            is_news: repo.status.commit != state.commit
                || repo.status.source.report.observed_generation != repo.generation(),
            controller,
            context,
            key,
            commit,
            state,
            fetches,
            push,
            published: Broken::on(repo),
            scan: Scan::default(),
            failed: Vec::new(),
            failed_ids: BTreeMap::new(),
            refused_changes: None,
            written: Vec::new(),
            found_any: false,
        }
    }

    /// If the GitRepo is woken or due to be polled while folders wait for their downloads, it leaves those in `builds`.
    pub async fn run(mut self, builds: &mut Builds, until_next_poll: Duration) {
        match self.store_all(builds, until_next_poll).await {
            Ok(Stored::All) => self.scan.is_finished = true,
            Ok(Stored::ButForLabels) => {}
            Ok(Stored::ButForBuilds) => return,
            Err(failure) => {
                builds.start(&self.commit, Vec::new());
                self.scan.failures.push(failure);
            }
        }
        if self.scan.is_finished {
            let stored = self.stored_commit();
            self.controller.update(&self.key, |state| state.stored = Some(stored));
        }
        // Its failures may be no more than that it was cancelled.
        let scan = (!self.job.is_cancelled()).then(|| self.scan.tidied());
        self.controller.update(&self.key, |state| state.scan = scan);
    }

    /// Reading may fetch a submodule.
    fn read<T: Send + 'static, Read: FnOnce(&Commit) -> T + Send + 'static>(
        &self,
        read: Read,
    ) -> impl Future<Output = Result<T>> + use<T, Read> {
        let (commit, job) = (self.commit.clone(), self.job.clone());
        // Not behind the builds, which this very commit may make obsolete.
        let party = format!("{} (search)", job.source());
        async move { blocking::slow(&party, move || Ok(job::briefly(|| read(&commit)))).await }
    }

    async fn store_all(&mut self, builds: &mut Builds, until_next_poll: Duration) -> Result<Stored> {
        let (found, mut unchanged) = match self.search(builds).await {
            Err(_) if self.job.is_cancelled() => return Ok(Stored::ButForBuilds),
            read => read?,
        };
        if self.commit.rejection.is_some() {
            let stored = self.stored();
            self.refused_changes = Some(self.read(move |commit| commit.ids_of_changes(&stored)).await?);
        }
        let mut same = Vec::new();
        let mut to_build = Vec::new();
        for folder in &found.folders {
            match unchanged.remove(folder) {
                Some(bundle) if self.context.writer.is_whole(&bundle).await? => same.push((folder.clone(), bundle)),
                Some(_) | None => to_build.push(folder.clone()),
            }
        }
        self.expect_changes_beside(&same);
        let is_news = |last: SyncState| (last.generation, &last.commit) != (self.state.generation, &self.state.commit);
        if self.controller.board.sync_state(&self.key).is_none_or(is_news) && !to_build.is_empty() {
            self.post();
        }
        let Discovery { folders, failures, unsearched, warnings, unmatched } = found;
        let unreadable = sync::unsearched(&failures, &unsearched);
        self.note(&folders, failures, unsearched, warnings);
        let keys = self.commit.accepted.settings.decryption.as_ref().map(|decryption| &decryption.keys);
        self.scan.warnings.extend(keys.and_then(Keys::failure).map(Failure::to_string));
        self.scan.warnings.extend(same.iter().flat_map(|(_, bundle)| provenance::warnings(bundle)));
        let outlines = self.read(|commit| to_build.into_iter().map(|folder| commit.outline(folder)).collect()).await?;
        builds.start(&self.commit, outlines);
        let Some(mut drafts) = self.build(builds, &same, until_next_poll).await else {
            return Ok(Stored::ButForBuilds);
        };

        let conflicts = name_conflicts(self.names(&drafts, &same));
        let clashing = drafts.extract_if(.., |(_, draft)| conflicts.contains_key(draft.built.bundle.name_str()));
        self.failed.extend(clashing.map(|(folder, _)| folder));
        self.failed
            .extend(same.extract_if(.., |(_, it)| conflicts.contains_key(it.name_str())).map(|(folder, _)| folder));
        self.scan.failures.extend(conflicts.into_values());
        self.scan.due.extend(drafts.iter().map(|(_, draft)| draft.built.bundle.name_any()));
        if drafts.is_empty()
            && self.written.is_empty()
            && same.is_empty()
            && !self.found_any
            && self.scan.failures.is_empty()
        {
            self.scan.failures.push(nothing_found(&self.commit.accepted.spec.paths));
        }
        self.controller.update(&self.key, |state| _ = state.scan.get_or_insert_with(|| Arc::new(self.scan.clone())));

        let stored = self.stored();
        // Looked up only beside a path that matches nothing, since a submodule on the way may have to be fetched.
        let paths =
            stored.iter().filter(|_| !unmatched.is_empty()).filter_map(|bundle| bundle.annotation(annotation::PATH));
        let mut folders: BTreeSet<String> = paths.map(Into::into).collect();
        let present = match folders.is_empty() {
            true => folders,
            false => {
                self.read(move |commit| {
                    folders.retain(|path| path == "." || !matches!(commit.snapshot.entry(path), Ok(None)));
                    folders
                })
                .await?
            }
        };
        let is_there = |path: &str| present.contains(path);
        let plan = sync::plan(
            &stored,
            &Findings {
                built: self.names(&drafts, &[]).map(|(name, _)| name).collect(),
                unchanged: same.iter().map(|(_, bundle)| bundle.name_str()).collect(),
                failed: self.failed.iter().map(Folder::shown).collect(),
                unsearched: unreadable.iter().map(String::as_str).collect(),
                unmatched: &unmatched,
                exists: &is_there,
            },
        );
        self.carry_out(&plan, drafts, &stored).await;
        let is_whole = self.relabel(same.into_iter().map(|(_, bundle)| bundle).collect()).await;
        Ok(if is_whole { Stored::All } else { Stored::ButForLabels })
    }

    fn names<'n>(
        &'n self,
        drafts: &'n [(Folder, Draft)],
        same: &'n [(Folder, Arc<Bundle>)],
    ) -> impl Iterator<Item = (&'n str, &'n Folder)> {
        let drafted = drafts.iter().map(|(folder, draft)| (draft.built.bundle.name_str(), folder));
        let written = self.written.iter().map(|(folder, name)| (name.as_str(), folder));
        drafted.chain(written).chain(same.iter().map(|(folder, bundle)| (bundle.name_str(), folder)))
    }

    /// All but the relabelling, on which no deletion rests.
    async fn carry_out(&mut self, plan: &SyncPlan, drafts: Vec<(Folder, Draft)>, stored: &[Arc<Bundle>]) {
        let stored: HashMap<&str, &Arc<Bundle>> = stored.iter().map(|bundle| (bundle.name_str(), bundle)).collect();
        let removals = plan
            .delete
            .iter()
            .filter_map(|(name, slip)| Some((*stored.get(&**name)?, slip.as_deref().unwrap_or_default())));
        let (marked, removals): (Vec<_>, Vec<_>) = removals.partition(|(it, slip)| sync::removal(it) == Some(slip));
        let after = self.fetches.inherited(marked.iter().chain(&removals).map(|(bundle, _)| &***bundle));
        if !drafts.is_empty() || !removals.is_empty() {
            self.post();
        }
        self.write_new_first(drafts, &after).await;
        self.mark_as_removed(removals).await;

        let held = Vec::from_iter(plan.hold.iter().filter_map(|name| stored.get(&**name).copied()));
        let paused = self.controller.pause_held(&self.commit.accepted, &held, self.fetches.stored.as_ref()).await;
        self.scan.failures.extend(paused);
        self.label_as_kept(held.into_iter().chain(marked.into_iter().map(|(bundle, _)| bundle)).collect()).await;
        self.state.unbuilt = self.unbuilt();
        self.publish_broken().await;
        self.state.is_writing = false;
        self.post();
    }

    fn post(&self) {
        self.controller.board.post(&self.key, Some(self.state.clone()));
    }

    fn unbuilt(&self) -> Option<Unbuilt> {
        let first = self
            .scan
            .failures
            .iter()
            .min_by_key(|failure| (failure.is_retryable(), failure.tolerated, &failure.place))?;
        let mut messages: Vec<_> =
            self.scan.failures.iter().filter(|it| !it.is_retryable()).map(Failure::message).collect();
        // Builds end in any order.
        messages.sort_unstable();
        let ids = self.failed_ids.values().flatten().map(String::as_str);
        let folders = match &self.refused_changes {
            Some(changed) => stable_hash(&Vec::from_iter(changed.iter().map(String::as_str))),
            None => stable_hash(&Vec::from_iter(ids.chain(messages))),
        };
        let same = self.published.as_ref().filter(|last| last.folders == folders);
        let at = match self.refused_changes.as_deref() {
            Some([]) => Fetch::default(),
            _ => same.map_or(&self.fetches.now, |last| &last.at).clone(),
        };
        Some(Unbuilt {
            hold: unbuilt(&self.key.name, first.reason, first.class(), first.place.path.as_deref()),
            broken: Broken { folders, at },
        })
    }

    async fn publish_broken(&mut self) {
        let broken = self.state.unbuilt.as_ref().map(|unbuilt| &unbuilt.broken);
        if broken != self.published.as_ref() {
            let annotations = json!({Broken::KEY: broken.map(Broken::text)});
            let patch = json!({"metadata": {"uid": self.state.uid, "annotations": annotations}});
            let patched = found(self.context.git_repos.merge_patch(&self.key, &patch).await);
            match patched {
                Ok(_) => self.published = broken.cloned(),
                Err(error) => self.scan.failures.push(error.into()),
            }
        }
    }

    /// Their deployments are then uninstalled as far as the gate allows, and until then they can come back.
    async fn mark_as_removed(&mut self, removals: Vec<(&Arc<Bundle>, &str)>) {
        let (cache, this) = (&self.context.bundles, &*self);
        let mark = async |(bundle, slip): (&Arc<Bundle>, &str)| {
            let mut metadata = this.as_kept(bundle);
            metadata["uid"] = json!(bundle.metadata.uid);
            metadata["annotations"][annotation::REMOVED] = slip.into();
            metadata["annotations"][Changed::KEY] =
                this.fetches.changed(Some(bundle), &this.fetches.before).text().into();
            let patch = json!({"metadata": metadata});
            let marked = found(cache.merge_patch(&Key::of(&**bundle), &patch).await);
            marked.err().map(|error| Failure::from(error).in_bundle(bundle.name_str()))
        };
        let marks: Vec<_> = removals.into_iter().map(mark).collect();
        let failures = together(CONCURRENT_WRITES, marks.into_iter()).await;
        self.scan.failures.extend(failures.into_iter().flatten());
    }

    fn stored(&self) -> Vec<Arc<Bundle>> {
        self.context.bundles_of_git_repo.get(&self.key)
    }

    /// A submodule that cannot be searched holds nothing up unless a Bundle came from it.
    fn note(
        &mut self,
        folders: &BTreeSet<Folder>,
        failures: Vec<Failure>,
        unsearched: Vec<Failure>,
        warnings: Vec<String>,
    ) {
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

    fn check_may_be_empty(&mut self, folder: &Folder, empty: &Bundle) -> Result<()> {
        if empty.spec.options.allow_empty {
            self.found_any = true;
        } else if self.stored().iter().any(|stored| stored.name_str() == empty.name_str()) {
            return Err(emptied(folder.shown(), empty.name_str()));
        }
        Ok(())
    }

    async fn write_new_first(&mut self, drafts: Vec<(Folder, Draft)>, after: &Fetch) {
        let is_new = |(_, draft): &(Folder, Draft)| self.context.bundles.get(&Key::of(&draft.built.bundle)).is_none();
        let (new, changed): (Vec<_>, Vec<_>) = drafts.into_iter().partition(is_new);
        self.write(new, after).await;
        self.write(changed, after).await;
    }

    async fn write(&mut self, drafts: Vec<(Folder, Draft)>, after: &Fetch) {
        let (context, this) = (self.context, &*self);
        let write = |(folder, Draft { mut built, attachments, job }): (Folder, Draft)| {
            let name = built.bundle.name_any();
            let old = context.bundles.get(&Key::of(&built.bundle));
            let annotations = built.bundle.annotations_mut();
            annotations.insert(Changed::KEY.into(), this.fetches.changed(old.as_deref(), after).text());
            annotations.extend(this.push_note(old.as_deref()).map(|note| (Push::KEY.into(), note)));
            let written = context.writer.write(built.bundle, attachments?);
            Some(written.map(move |result| {
                drop(job);
                (folder, name, result)
            }))
        };
        let results = together(CONCURRENT_WRITES, drafts.into_iter().filter_map(write)).await;
        for (folder, name, result) in results {
            if !result.as_ref().is_err_and(Failure::is_retryable) {
                self.scan.due.remove(&name);
            }
            match result {
                Ok(bundle) => drop(self.scan.stored.insert(name, input_hash(context, &bundle))),
                Err(failure) => self.scan.failures.push(failure.in_file(folder.shown(), None).in_bundle(&name)),
            }
        }
    }
}

/// For a folder that gave a Bundle, and has nothing left but its fleet.yaml.
pub(crate) fn emptied(folder: &str, bundle: &str) -> Failure {
    let message = "the bundle has no files left; to uninstall it, delete its fleet.yaml or set allowEmpty: true";
    Failure::new(Reason::EmptyRender, message).in_file(folder, None).in_bundle(bundle)
}

/// The hold on a GitRepo's deletions while something in it fails like this.
pub fn unbuilt(repo: &str, reason: Reason, class: Class, path: Option<&str>) -> Hold {
    let what = format!("{} of GitRepo {repo}", path.unwrap_or("a folder"));
    match (reason, class) {
        (_, Class::Retryable) => Hold::Pending(format!("{what} has not been stored yet")),
        (Reason::PathNotFound | Reason::EmptyRender, _) => {
            Hold::Typo(format!("{what} has nothing to deploy ({reason})"))
        }
        (Reason::SignatureMissing | Reason::SignatureRejected, _) => {
            Hold::Unknown(format!("the commit of GitRepo {repo} is not trusted ({reason})"))
        }
        (_, Class::Terminal) => Hold::Unknown(format!("{what} cannot be built ({reason})")),
    }
}
