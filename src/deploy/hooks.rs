//! Runs Helm's hooks, one at a time, each once for a revision and event.

use super::apply::Title;
use super::cluster::{Kind, Sighting};
use super::health::{Health, job_result};
use super::hook::{DeletePolicy, Hook, HookEvent};
use super::manifest;
use super::object::Fields;
use super::release::Item;
use super::revision::Revision;
use super::runs::mark_run;
use super::steps::Finding;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

/// The subject of the result that says that all hooks of an event are through.
const ALL: &str = "all";

impl Revision<'_> {
    pub async fn run_hooks(&self, event: HookEvent) -> Result<Finding> {
        let (pass, hooks) = (self.pass, self.release.items.hooks_for(event));
        let run = format!("{}-{event}", self.release.notes.nonce);
        let is_leaving = matches!(event, HookEvent::PreDelete | HookEvent::PostDelete);
        let is_history = self.release.is_settled() && !is_leaving;
        if is_history && !hooks.iter().any(|(item, _)| item.fail_ok) {
            return Ok(Finding::default());
        }
        let is_through = is_history || pass.result(&run, ALL).await?.is_some();
        let mut finding = Finding::default();
        for (item, hook) in &hooks {
            finding.add(match pass.result(&run, &item.id).await? {
                Some(result) => item.judge(result.map(|()| Finding::default())),
                None if is_through => Finding::default(),
                None => self.run_hook(item, hook, &run).await?,
            });
            if finding.is_about(&item.id)
                && hook.deletes(DeletePolicy::HookFailed)
                && pass.result(&run, &item.id).await?.is_some()
            {
                self.delete_hook(item, &run).await?;
            }
            if !finding.is_clear() {
                return Ok(finding);
            }
        }
        if !is_through {
            pass.store_result(Some(&self.release), &run, ALL, &Ok(())).await?;
        }
        let succeeded = hooks.iter().filter(|(item, _)| !is_history && !finding.is_about(&item.id));
        for (item, _) in
            succeeded.rev().filter(|(_, hook)| hook.deletes(DeletePolicy::HookSucceeded)).collect::<Vec<_>>()
        {
            self.delete_hook(item, &run).await?;
        }
        Ok(finding)
    }

    /// Stores the result once it is final: when a pod's work has ended, or when `fail-ok` lets the rest go on.
    async fn run_hook(&self, item: &Item, hook: &Hook, run: &str) -> Result<Finding> {
        let (finding, has_ended) =
            self.start_or_watch(item, hook, run).await.unwrap_or_else(|failure| (failure.into(), false));
        let finding = item.judge(finding);
        let failure = finding.failures.first();
        if has_ended || failure.is_some_and(|failure| failure.tolerated) {
            self.pass.store_result(Some(&self.release), run, &item.id, &failure.cloned().map_or(Ok(()), Err)).await?;
        }
        Ok(finding)
    }

    async fn start_or_watch(&self, item: &Item, hook: &Hook, run: &str) -> Result<(Finding, bool)> {
        let (pass, id) = (self.pass, &item.id);
        let kind = pass.kind_of(item).await?;
        let runs_to_an_end = id.is_job() || id.is_pod();
        let mut seen = pass.look_closely(kind, id).await?;
        if seen.as_ref().is_none_or(|seen| seen.run.as_deref() != Some(run)) {
            let is_replaced = runs_to_an_end || (hook.deletes(DeletePolicy::BeforeHookCreation) && !id.holds_data());
            if let Some(old) = seen.as_ref().filter(|_| is_replaced) {
                return Ok((self.replace_hook(item, kind, old).await?, false));
            }
            let mut manifest = manifest::applicable(self.manifest(item).await?, id);
            pass.owner.mark_set(&mut manifest);
            mark_run(&mut manifest, run, item.expires);
            let placed = self.put_in_place(item, kind, manifest, seen.as_deref()).await?;
            if !placed.is_clear() {
                return Ok((placed, false));
            }
            seen = pass.look(kind, id).await?;
        }
        let Some(seen) = seen.filter(|_| runs_to_an_end) else { return Ok((Finding::default(), false)) };
        let vitals = seen.vitals();
        let has_ended = if id.is_job() {
            job_result(&vitals).is_some()
        } else {
            matches!(vitals.text("status.phase"), "Succeeded" | "Failed")
        };
        let reason = if has_ended { Reason::JobFailed } else { Reason::WorkloadFailed };
        let finding = match pass.health_of(id, &seen).await {
            Health::Failed(text) => Failure::new(reason, format!("{id} {text}")).into(),
            _ if has_ended => Finding::default(),
            Health::Progressing(text) => pass.wait_for(id, &text),
            Health::Healthy => pass.wait_for(id, "has not ended"),
        };
        if has_ended {
            pass.state().waiting_since.remove(id);
        }
        Ok((finding, has_ended))
    }

    async fn replace_hook(&self, item: &Item, kind: &Kind, old: &Sighting) -> Result<Finding> {
        match self.title_to(item, old)? {
            Title::Undecided(wait) => Ok(wait),
            Title::Own | Title::Shared => self.make_way(kind, &item.id, old).await,
        }
    }

    /// As in Helm, a CRD stays.
    async fn delete_hook(&self, item: &Item, run: &str) -> Result<()> {
        let Some(kind) = item.kind.as_ref().filter(|_| !item.id.is_crd()) else { return Ok(()) };
        let seen = self.pass.look(kind, &item.id).await?;
        match seen.filter(|seen| seen.run.as_deref() == Some(run) && self.owns(seen)) {
            Some(seen) => self.pass.delete(kind, &item.id, &seen).await.map_err(|failure| item.blame(failure)),
            None => Ok(()),
        }
    }
}
