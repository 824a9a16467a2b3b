//! Takes one revision through its steps.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::hook::HookEvent;
use super::object::ObjectId;
use super::pass::{CONCURRENT_REQUESTS, Pass};
use super::record::{Abandoned, Contents, Notes, Operation, Record, Status, StoredFailure};
use super::release::{Item, Release, kind_groups};
use super::rendering::Rendering;
use super::steps::{Finding, StepName, Trail};
use super::{Extent, history};
use crate::api::Reason;
use crate::error_handling::{Failure, Result, capped};
use crate::together::together;

const MAX_DESCRIPTION_BYTES: usize = 300;

pub struct Revision<'a> {
    pub pass: &'a Pass<'a>,
    pub release: Arc<Release>,
    /// Read only if a manifest is needed.
    loaded: OnceCell<(Record, Contents)>,
}

impl<'a> Revision<'a> {
    pub fn new(pass: &'a Pass<'a>, release: Arc<Release>, loaded: Option<(Record, Contents)>) -> Self {
        Self { pass, release, loaded: OnceCell::new_with(loaded) }
    }

    async fn loaded(&self) -> Result<&(Record, Contents)> {
        let Release { key, revision, .. } = &*self.release;
        let load = async || {
            let record = history::read_record(&self.pass.api, key, *revision).await?;
            let record = record.filter(|record| record.version == self.release.version);
            record
                .and_then(|record| record.contents().map(|contents| (record, contents)))
                .ok_or_else(|| history::vanished(key))
        };
        self.loaded.get_or_try_init(load).await
    }

    pub async fn manifest(&self, item: &Item) -> Result<Value> {
        let (_, contents) = self.loaded().await?;
        let list = if item.hook.is_some() { &contents.hooks } else { &contents.objects };
        list.get(item.position).map(|object| object.value.clone()).ok_or_else(|| history::vanished(&self.release.key))
    }

    /// Rewrites the record. `change` may alter the notes too.
    pub async fn update(&mut self, change: impl FnOnce(&mut Record, &mut Notes)) -> Result<()> {
        let (mut record, mut notes) = (self.loaded().await?.0.clone(), self.release.notes.clone());
        change(&mut record, &mut notes);
        if self.release.is_ours() {
            record.set_notes(&notes);
        }
        self.pass.store(&mut record).await?;
        let mut release = Release::with_items(&record, notes, self.release.items.clone());
        if release.is_settled() {
            release.items.leftovers.clear();
        }
        self.release = self.pass.remember(release);
        self.loaded.get_mut().into_iter().for_each(|(kept, _)| kept.clone_from(&record));
        Ok(())
    }

    /// Does all that can be done now.
    pub async fn pursue(mut self) -> Trail {
        let mut trail = self.advance().await;
        if let Some(abandoned) = self.reason_to_roll_back(&trail) {
            match self.roll_back(abandoned).await {
                Ok(rollback) => {
                    self = rollback;
                    trail = self.advance().await;
                }
                Err(failure) => trail.amend(failure),
            }
        }
        let is_applied = self.release.is_settled() && self.release.notes.abandoned.is_none();
        if let Some(abandoned) = &self.release.notes.abandoned {
            self.pass
                .account
                .lock()
                .failures
                .extend(trail.failures().cloned().map(|failure| failure.context("rolling back")));
            trail = Trail::of_abandoned(abandoned);
        }
        self.monitor(&mut trail, is_applied).await;

        let tidied = self.pass.tidy_history(&self.release).await.map_err(Failure::housekeeping);
        let mut warnings = self.release.notes.warnings.clone();
        warnings.extend(
            self.pass.state().warnings.iter().filter(|new| !self.release.notes.warnings.contains(new)).cloned(),
        );
        warnings.extend(self.pass.refused_namespace_labels());
        let mut account = self.pass.account.lock();
        account.failures.extend(tidied.err());
        account.extent = if is_applied { Extent::Applied } else { Extent::Outstanding };
        (account.release, account.warnings) = (Some(self.release.reference()), Some(warnings));
        trail
    }

    /// The steps that deploy. On a settled revision they repeat what was tolerated, and retry what was refused.
    async fn advance(&mut self) -> Trail {
        let (items, mut trail) = (&self.release.items, Trail::default());
        let (before, after) = HookEvent::around(self.release.notes.operation).unzip();
        let with_hooks = |event: Option<HookEvent>| event.filter(|event| !items.hooks_for(*event).is_empty());
        trail.run(StepName::Prepare, self.prepare()).await;
        if let Some(event) = with_hooks(before) {
            trail.run(StepName::PreHooks, self.run_hooks(event)).await;
        }
        let waves = items.waves();
        for (number, wave) in &waves {
            trail.run(StepName::Wave(*number), self.wave(wave, waves.keys().last() == Some(number))).await;
        }
        trail.run(StepName::Prune, self.prune()).await;
        if let Some(event) = with_hooks(after) {
            trail.run(StepName::PostHooks, self.run_hooks(event)).await;
        }
        if let Err(failure) = self.note_progress(&trail).await {
            trail.amend(failure);
        }
        trail
    }

    async fn prepare(&self) -> Result<Finding> {
        self.pass.keep_namespace(self.release.is_settled()).await?;
        let foundations = self.release.items.foundations();
        let mut finding = self.apply_all(&foundations).await;
        if finding.is_clear() && !self.release.is_settled() {
            finding.add(self.await_health(&foundations, &finding).await);
            finding.add(self.copy_resources().await.into());
        }
        Ok(finding)
    }

    async fn wave(&self, wave: &[&Item], is_last: bool) -> Finding {
        let mut finding = self.apply_all(wave).await;
        let (is_asked_to_wait, waits_for_jobs) =
            self.pass.helm(|helm| (helm.timeout_seconds > 0 || helm.atomic, helm.wait_for_jobs));
        let is_going_back = self.release.notes.operation == Operation::Rollback;
        let awaited: Vec<&Item> = match self.release.is_settled() {
            true => wave.iter().copied().filter(|item| item.fail_ok).collect(),
            false if !is_last && !is_going_back => wave.to_vec(),
            false if is_asked_to_wait && !is_going_back => {
                wave.iter().copied().filter(|item| waits_for_jobs || !item.id.is_job()).collect()
            }
            false => wave.iter().copied().filter(|item| item.fail_ok).collect(),
        };
        if finding.is_clear() {
            let mut health = self.await_health(&awaited, &finding).await;
            if self.release.is_settled() || is_going_back || (is_last && !is_asked_to_wait) {
                health.waits.clear();
            }
            finding.add(health);
        }
        finding
    }

    /// Kind by kind, in Helm's order.
    async fn apply_all(&self, items: &[&Item]) -> Finding {
        let unapplied = &self.release.notes.unapplied;
        let is_due =
            |item: &&Item| !self.release.is_settled() || (unapplied.contains(&item.id) && !self.pass.is_held());
        let mut finding = Finding::default();
        for group in kind_groups(items.iter().copied().filter(is_due)) {
            let work = group.into_iter().map(|item| self.apply(item));
            finding.add(together(CONCURRENT_REQUESTS, work).await.into_iter().collect());
            if !finding.is_clear() {
                break;
            }
        }
        finding
    }

    /// Leaves out the objects that `refused` names.
    async fn await_health(&self, items: &[&Item], refused: &Finding) -> Finding {
        let applied = items.iter().filter(|item| !refused.is_about(&item.id));
        let work = applied.map(|item| self.check_health(item));
        together(CONCURRENT_REQUESTS, work).await.into_iter().map(|checked| checked.finding).collect()
    }

    /// Keeps the record's status true, for `helm list` and for the next pass.
    async fn note_progress(&mut self, trail: &Trail) -> Result<()> {
        let is_refusal = |failure: &&Failure| {
            !matches!(failure.reason, Reason::JobFailed | Reason::WorkloadFailed | Reason::TimedOut)
        };
        let refused = Finding { failures: trail.failures().filter(is_refusal).cloned().collect(), waits: Vec::new() };
        let objects = self.release.items.objects.iter().filter(|item| item.fail_ok && refused.is_about(&item.id));
        let unapplied: Vec<ObjectId> = objects.map(|item| item.id.clone()).collect();
        if self.release.is_settled() {
            let has_changed = trail.is_clear() && !self.pass.is_held() && unapplied != self.release.notes.unapplied;
            return if has_changed { self.update(|_, notes| notes.unapplied = unapplied).await } else { Ok(()) };
        }
        if let Some((_, stop)) = trail.stop() {
            let Some(failure) =
                stop.blocker().filter(|failure| !failure.is_retryable() && self.release.status.is_pending())
            else {
                return Ok(());
            };
            let description = capped(failure.to_string(), MAX_DESCRIPTION_BYTES);
            return self.update(|record, _| record.set_status(Status::Failed, &description)).await;
        }
        self.drop_stale_results().await?;
        let warnings = self.pass.state().warnings.clone();
        let is_undone = self.release.items.objects.is_empty();
        self.update(|record, notes| {
            let (status, description) = match notes.operation {
                Operation::Install => (Status::Deployed, "Install complete"),
                Operation::Upgrade | Operation::Adopt => (Status::Deployed, "Upgrade complete"),
                Operation::Rollback if is_undone => (Status::Uninstalled, "Uninstalled after a failed install"),
                Operation::Rollback => (Status::Deployed, "Rolled back after a failed upgrade"),
            };
            record.set_status(status, description);
            record.drop_leftovers();
            notes.unapplied = unapplied;
            notes.warnings.extend(warnings);
        })
        .await
    }

    /// Under `helm.atomic`. A prune that is refused is no fault of the new objects.
    fn reason_to_roll_back(&self, trail: &Trail) -> Option<Abandoned> {
        let (failed, finding) = trail.stop().filter(|(step, _)| *step != StepName::Prune)?;
        let is_final = finding.blocker().is_some_and(|failure| !failure.is_retryable());
        let can_go_back = matches!(self.release.notes.operation, Operation::Install | Operation::Upgrade)
            && !self.release.is_settled();
        let failures = finding.failures.iter().filter(|failure| !failure.tolerated && !failure.is_retryable());
        let failures = failures.map(|failure| StoredFailure::from(&failure.clone().context("rolled back"))).collect();
        (is_final && can_go_back && self.pass.helm(|helm| helm.atomic)).then(|| Abandoned {
            steps: trail.names(),
            failed,
            failures,
        })
    }

    async fn roll_back(&self, abandoned: Abandoned) -> Result<Self> {
        let (pass, key) = (self.pass, &self.release.key);
        let mut good = pass.revisions(key).await?;
        good.retain(|labels| labels.status == Status::Deployed && labels.revision < self.release.revision);
        let rendering = match good.pop() {
            Some(labels) => {
                pass.recorded_rendering(&pass.load(key, labels.revision).await?.ok_or_else(|| history::vanished(key))?)
                    .await?
            }
            None => Rendering { chart: self.loaded().await?.0.chart().clone(), ..Rendering::default() },
        };
        pass.claim(Some(&rendering.items));
        let inputs = self.release.notes.inputs.clone();
        let notes = Notes { inputs, operation: Operation::Rollback, abandoned: Some(abandoned), ..Notes::default() };
        pass.record(Some(self.release.clone()), &rendering, notes).await
    }
}
