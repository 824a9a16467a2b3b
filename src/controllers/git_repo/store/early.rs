//! Stores the folders that are ready while others wait for their downloads, or the search for a submodule.
//!
//! Nothing is removed meanwhile, and the deletions controller is told that the commit is still being read: what a
//! folder has dropped may be in one that has yet to be built.

use std::collections::{HashMap, HashSet};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use tokio::time::Instant;

use super::Store;
use crate::api::Bundle;
use crate::bundle::{Discovery, Folder, name_conflicts};
use crate::controllers::git_repo::build::{Draft, Outline};
use crate::controllers::git_repo::builds::Builds;
use crate::controllers::report::PROGRESS_DELAY;
use crate::error_handling::Result;
use crate::k8s::Meta;
use crate::work::{self, Job};

/// How long a submodule may take before the folders beside it go ahead.
const SUBMODULE_PATIENCE: Duration = Duration::from_millis(500);

impl Store<'_> {
    /// Finds the folders, and the stored Bundles of those that have not changed.
    pub(super) async fn search(&mut self, builds: &mut Builds) -> Result<(Discovery, HashMap<Folder, Arc<Bundle>>)> {
        let search = |this: &Self| {
            let stored = this.stored();
            this.read(move |commit| commit.discover(&stored))
        };
        let (sync, job) = (self.job.clone(), Job::new(self.job.source()));
        let mut first = pin!(sync.unless_cancelled(job.run(search(self))));
        let is_held_up = async {
            job.begins_to_wait().await;
            tokio::time::sleep(SUBMODULE_PATIENCE).await;
        };
        tokio::select! {
            found = &mut first => return found?,
            () = is_held_up => {}
        }
        let written = self.write_within_reach(builds, first).await;
        // No trace but the Bundles: whatever failed there fails again after the search, and is reported then.
        (self.scan, self.written) = Default::default();
        written?;
        // The snapshot has the submodules by now, and some Bundles are no longer what the first search saw.
        search(self).await
    }

    /// Stores each folder as it is built, until `search` ends.
    async fn write_within_reach<T>(
        &mut self,
        builds: &mut Builds,
        mut search: Pin<&mut impl Future<Output = Result<Result<T>>>>,
    ) -> Result<()> {
        let stored = self.stored();
        let (changed, same) = self.read(move |commit| commit.changed_within_reach(&stored)).await?;
        self.expect_changes_beside(&same);
        builds.start(&self.commit, changed);
        let mut drafts = Vec::new();
        loop {
            let built = work::aside(builds.settle(&self.commit)).await.into_iter();
            let built = built.filter_map(|(outline, draft)| Some((outline.folder, draft.ok()?)));
            drafts.extend(built.filter(|(_, draft)| draft.attachments.is_some()));
            self.write_early(&mut drafts, &same, builds).await;
            tokio::select! {
                found = &mut search => return found?.map(drop),
                () = work::aside(builds.hear(&self.commit)) => {}
            }
        }
    }

    /// Waits for every build, and returns the drafts that are yet to be written. `None` if it is time for the next sync.
    pub(super) async fn build(
        &mut self,
        builds: &mut Builds,
        same: &[(Folder, Arc<Bundle>)],
        until_next_poll: Duration,
    ) -> Option<Vec<(Folder, Draft)>> {
        let (mut drafts, mut wakes, started) = (Vec::new(), work::wakes(), Instant::now());
        loop {
            for (outline, result) in work::aside(builds.settle(&self.commit)).await {
                drafts.extend(self.take_in(outline, result));
            }
            if builds.unfinished().next().is_none() {
                return Some(drafts);
            }
            self.write_early(&mut drafts, same, builds).await;
            self.tell_progress(builds).await;
            let asked_to_wait = self.scan.failures.iter().filter_map(|failure| failure.retry_after).max();
            let next_poll = until_next_poll.max(asked_to_wait.unwrap_or_default()).saturating_sub(started.elapsed());
            let news = async {
                tokio::select! {
                    biased;
                    () = wakes.next() => None,
                    () = tokio::time::sleep(next_poll) => None,
                    heard = self.job.unless_cancelled(builds.hear(&self.commit)) => heard.ok(),
                }
            };
            work::aside(news).await?;
        }
    }

    fn take_in(&mut self, Outline { folder, id, .. }: Outline, result: Result<Draft>) -> Option<(Folder, Draft)> {
        match result {
            Ok(draft) => {
                self.scan.warnings.extend_from_slice(&draft.built.warnings);
                if draft.attachments.is_some() {
                    return Some((folder, draft));
                }
                let emptied = self.check_may_be_empty(&folder, &draft.built.bundle);
                self.scan.failures.extend(emptied.err());
            }
            Err(failure) => {
                let failure = failure.at_path(folder.shown());
                self.scan.unbuilt.insert(folder.clone(), failure.clone());
                self.scan.failures.push(failure);
                self.failed_ids.insert(folder.clone(), id);
                self.failed.push(folder);
            }
        }
        None
    }

    /// Leaves the drafts whose name another folder gives too.
    async fn write_early(
        &mut self,
        drafts: &mut Vec<(Folder, Draft)>,
        same: &[(Folder, Arc<Bundle>)],
        builds: &Builds,
    ) {
        let unfinished = builds.unfinished().filter_map(|it| Some((it.name.as_deref()?, &it.folder)));
        let conflicts = name_conflicts(self.names(drafts, same).chain(unfinished));
        let is_clear = |(_, draft): &mut (Folder, Draft)| !conflicts.contains_key(draft.built.bundle.name_str());
        let clear: Vec<_> = drafts.extract_if(.., is_clear).collect();
        // The builds that they wait for may need that memory.
        drafts.iter_mut().for_each(|(_, draft)| draft.job = None);
        if clear.is_empty() {
            return;
        }
        self.written.extend(clear.iter().map(|(folder, draft)| (folder.clone(), draft.built.bundle.name_any())));
        self.scan.due.extend(clear.iter().map(|(_, draft)| draft.built.bundle.name_any()));
        // Any Bundle that has not been found again may turn out to be removed.
        let found: HashSet<_> = self.names(&[], same).map(|(name, _)| name).collect();
        let stored = self.stored();
        let after = self.fetches.inherited(stored.iter().map(|it| &**it).filter(|it| !found.contains(it.name_str())));
        self.post();
        self.write_new_first(clear, &after).await;
    }

    /// After a restart there is nothing to tell: the status is about this commit, and stands until the builds end.
    async fn tell_progress(&mut self, builds: &Builds) {
        if self.is_news && !self.scan.failures.is_empty() {
            // Another shard takes a failure in the status to mean that the commit has been read.
            self.failed_ids.extend(builds.unfinished().map(|it| (it.folder.clone(), it.id.clone())));
            self.state.unbuilt = self.unbuilt();
            self.failed_ids.retain(|folder, _| self.scan.unbuilt.contains_key(folder));
            self.publish_broken().await;
        }
        if !self.is_news && self.earlier.is_none() {
            return;
        }
        let mut scan = self.scan.clone();
        for Outline { folder, name, .. } in builds.unfinished() {
            match self.earlier.as_ref().and_then(|earlier| earlier.unbuilt.get(folder)) {
                Some(failure) => {
                    scan.failures.push(failure.clone());
                    scan.unbuilt.insert(folder.clone(), failure.clone());
                }
                None => scan.due.extend(name.clone()),
            }
        }
        self.controller.update(&self.key, |state| state.scan = Some(scan.tidied()));
        self.controller.roll_ups.add_after(self.key.clone(), PROGRESS_DELAY);
    }
}
