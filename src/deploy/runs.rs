//! Remembers how Jobs and hooks ended, for when they are gone.
//!
//! A Job that expires carries a finalizer until its result is stored. Results are in a Secret beside the release's
//! records, because Helm would erase them from a record.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::cluster::{Effect, JOBS, Kind, SECRETS, Sighting};
use super::health::{Health, job_result};
use super::manifest::from_base64;
use super::object::{Fields, ObjectId, put};
use super::pass::Pass;
use super::record::{Operation, StoredFailure};
use super::release::{Item, Release};
use super::revision::Revision;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::k8s::{FIELD_MANAGER, Key};

pub const RESULT_FINALIZER: &str = "plimsoll.dev/job-result";
/// Which run of a Job or hook an object is.
pub const RUN_ANNOTATION: &str = "plimsoll.dev/run";
const SECRET_TYPE: &str = "plimsoll.dev/results.v1";
/// Revisions that keep failing are never tidied up after, so past this many the stale ones go at once.
const MAX_STALE_RESULTS: usize = 200;

/// By run, then a space and the object. `None` is success.
pub type Results = BTreeMap<String, Option<StoredFailure>>;

fn results_id(release: &Key) -> ObjectId {
    SECRETS.id(&release.namespace, &format!("plimsoll.results.v1.{}", release.name))
}

fn run_of(release: &Release, job: &Item) -> String {
    format!("{:016x}/{}", job.digest, release.notes.force_sync_generation)
}

fn is_current(release: &Release, key: &str) -> bool {
    let run = key.split(' ').next().unwrap_or_default();
    run.starts_with(&release.notes.nonce)
        || release.items.objects.iter().any(|item| item.expires && run_of(release, item) == run)
}

pub fn mark_run(manifest: &mut Value, run: &str, expires: bool) {
    put(manifest, &["metadata", "annotations", RUN_ANNOTATION], run);
    if expires {
        let finalizers = manifest.list("metadata.finalizers").iter().cloned().chain([RESULT_FINALIZER.into()]);
        put(manifest, &["metadata", "finalizers"], finalizers.collect::<Vec<_>>());
    }
}

impl Pass<'_> {
    /// `None` if the run has not ended.
    pub async fn result(&self, run: &str, subject: impl std::fmt::Display) -> Result<Option<Result<()>>> {
        let key = format!("{run} {subject}");
        Ok(self.results().await?.get(&key).map(|stored| stored.as_ref().map_or(Ok(()), |failure| Err(failure.into()))))
    }

    async fn results(&self) -> Result<Results> {
        if let Some(results) = &self.state().results {
            return Ok(results.clone());
        }
        let secret = self.api.get(&SECRETS, &results_id(&self.owner.release)).await?.unwrap_or_default();
        let stored = from_base64(secret.text("data.results")).and_then(|json| serde_json::from_slice(&json).ok());
        Ok(self.state().results.get_or_insert(stored.unwrap_or_default()).clone())
    }

    pub async fn store_result(
        &self,
        release: Option<&Release>,
        run: &str,
        subject: impl std::fmt::Display,
        result: &Result<()>,
    ) -> Result<()> {
        let _one_at_a_time = self.memory.storing_results.lock().await;
        let mut results = self.results().await?;
        if let Some(release) = release.filter(|release| results.len() > MAX_STALE_RESULTS + release.items.objects.len())
        {
            results.retain(|key, _| is_current(release, key));
        }
        results.insert(format!("{run} {subject}"), result.as_ref().err().map(StoredFailure::from));
        self.store_results(results).await
    }

    async fn store_results(&self, results: Results) -> Result<()> {
        let id = results_id(&self.owner.release);
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": SECRET_TYPE,
            "metadata": {"name": id.name, "namespace": id.namespace},
            "data": {"results": BASE64_STANDARD.encode(json!(results).to_string())},
        });
        if results.is_empty() {
            self.api.delete(&SECRETS, &id, None).await?;
        } else {
            self.api.apply(&SECRETS, &id, &secret, FIELD_MANAGER, Effect::Real).await?;
        }
        self.state().results = Some(results);
        Ok(())
    }

    pub async fn delete_results(&self, release: &Release) -> Result<()> {
        let id = results_id(&release.key);
        if self.api.get(&SECRETS, &id).await?.is_some() {
            self.api.delete(&SECRETS, &id, None).await?;
        }
        Ok(())
    }

    /// Stores the result of each of our expiring Jobs that has ended, and then lets it go. With `lets_all_go`, or if a
    /// Job is being deleted before its end, it is let go without: the finalizer must never hold anything up.
    pub async fn settle_runs(&self, release: Option<&Release>, lets_all_go: bool) -> Result<()> {
        let (set, everywhere) = (Key::new("", &self.owner.set_id), Key::new("", ""));
        let jobs = match self.view::<Arc<Sighting>>(&JOBS, "").await {
            Err(_) if release.is_none_or(|release| !release.items.has_runs()) => return Ok(()),
            jobs => jobs?.group(&set, &everywhere),
        };
        let mut outcome = Ok(());
        for (key, _) in jobs.iter().filter(|(_, job)| job.expires || job.is_guarded) {
            outcome = outcome.and(self.settle_run(release, &JOBS.id(&key.namespace, &key.name), lets_all_go).await);
        }
        outcome
    }

    /// Lets all our Jobs go, ended or not, when nobody is left to read their results.
    pub async fn release_jobs(&self) -> Result<()> {
        let Ok(jobs) = self.view::<Arc<Sighting>>(&JOBS, "").await else { return Ok(()) };
        for (key, job) in jobs.group(&Key::new("", &self.owner.set_id), &Key::new("", "")) {
            if job.is_guarded {
                self.set_guard(&JOBS.id(&key.namespace, &key.name), &job.uid, false).await?;
            }
        }
        Ok(())
    }

    async fn settle_run(&self, release: Option<&Release>, id: &ObjectId, lets_go: bool) -> Result<()> {
        let Some(job) = self.look(&JOBS, id).await? else { return Ok(()) };
        let (run, has_ended) = (job.run.as_deref().unwrap_or_default(), job_result(&job.vitals()).is_some());
        let mut stored = Ok(());
        if has_ended {
            stored = self.store_ending(release, run, id, &job).await;
            let is_hopeless = |failure: &Failure| {
                !failure.is_retryable()
                    || matches!(failure.reason, Reason::NamespaceTerminating | Reason::NamespaceNotFound)
            };
            if !lets_go && stored.as_ref().is_err_and(|failure| !is_hopeless(failure)) {
                return stored;
            }
        }
        let needs_guard = job.expires && !(has_ended || lets_go || job.is_deleting);
        if job.is_guarded != needs_guard {
            self.set_guard(id, &job.uid, needs_guard).await?;
        }
        stored
    }

    async fn store_ending(&self, release: Option<&Release>, run: &str, id: &ObjectId, job: &Sighting) -> Result<()> {
        if self.result(run, id).await?.is_some() {
            return Ok(());
        }
        let result = match self.health_of(id, job).await {
            Health::Failed(text) => Err(Failure::new(Reason::JobFailed, format!("{id} {text}")).on_object(id)),
            Health::Healthy | Health::Progressing(_) => Ok(()),
        };
        self.store_result(release, run, id, &result).await
    }

    /// With the deployer's own rights: the finalizer is ours, whatever the bundle's account may do.
    pub async fn set_guard(&self, id: &ObjectId, uid: &str, is_wanted: bool) -> Result<()> {
        let change = async {
            let Some(live) = self.own_api().get(&JOBS, id).await?.filter(|live| live.text("metadata.uid") == uid)
            else {
                return Ok(None);
            };
            let others = live.list("metadata.finalizers").iter().filter(|name| *name != RESULT_FINALIZER).cloned();
            let finalizers: Vec<Value> = others.chain(is_wanted.then(|| RESULT_FINALIZER.into())).collect();
            let patch =
                json!({"metadata": {"resourceVersion": live.at("metadata.resourceVersion"), "finalizers": finalizers}});
            self.own_api().merge_patch(&JOBS, id, &patch).await
        };
        let changed = change.await.map_err(|refusal| Failure::from(refusal).housekeeping())?;
        changed.iter().for_each(|job| drop(self.note_written(id, job)));
        Ok(())
    }
}

impl Revision<'_> {
    pub fn run_of(&self, job: &Item) -> String {
        run_of(&self.release, job)
    }

    /// Whether an expiring Job has had its run. One that Fleet ran, and that is gone, counts as a success.
    pub async fn is_spent(&self, job: &Item, kind: &Kind) -> Result<bool> {
        let (pass, run) = (self.pass, self.run_of(job));
        if pass.result(&run, &job.id).await?.is_some() {
            return Ok(true);
        }
        let is_gone =
            self.release.notes.operation == Operation::Adopt && pass.look_closely(kind, &job.id).await?.is_none();
        if is_gone {
            pass.store_result(Some(&self.release), &run, &job.id, &Ok(())).await?;
        }
        Ok(is_gone)
    }

    /// An ended Job makes way for a changed one if it would have expired anyway, and a failed one for a forced sync.
    pub fn must_run_again(&self, job: &Item, seen: &Sighting) -> bool {
        let Some(last) = seen.run.as_deref().filter(|_| job.id.is_job() && self.owns(seen)) else { return false };
        let run = self.run_of(job);
        let is_forced = last.split_once('/').map(|(_, generation)| generation)
            != run.split_once('/').map(|(_, generation)| generation);
        match job_result(&seen.vitals()) {
            Some(Health::Failed(_)) if is_forced => true,
            Some(_) => seen.expires && last != run,
            None => false,
        }
    }

    pub async fn drop_stale_results(&self) -> Result<()> {
        let pass = self.pass;
        if pass.state().results.is_none() && !self.release.items.has_runs() {
            return Ok(());
        }
        let (current, stale): (Results, Results) =
            pass.results().await?.into_iter().partition(|(key, _)| is_current(&self.release, key));
        if stale.is_empty() { Ok(()) } else { pass.store_results(current).await }
    }
}
