//! The steps that look at what was deployed, and the lists of objects for the status.

use std::sync::Arc;

use super::Observed;
use super::cluster::{PODS, Sighting};
use super::health::{self, Health, PodTrouble};
use super::object::ObjectId;
use super::pass::{CONCURRENT_REQUESTS, Pass};
use super::release::Item;
use super::revision::Revision;
use super::steps::{Finding, StepName, Trail};
use crate::api::{DeployedResource, HealthSummary, NonReadyStatus, Reason};
use crate::error_handling::{Failure, Result, presentable};
use crate::k8s::Key;
use crate::together::together;

/// A pod's name begins with at least this much of its workload's.
const POD_NAME_PREFIX: usize = 40;

#[derive(Default)]
pub struct Checked {
    pub finding: Finding,
    seen: Option<Arc<Sighting>>,
}

impl Pass<'_> {
    /// With the cause from its pods, which are watched only while some workload is not healthy.
    pub async fn health_of(&self, id: &ObjectId, seen: &Sighting) -> Health {
        let vitals = seen.vitals();
        let ignored = self.options().ignore.as_ref().map_or(&[][..], |ignore| &ignore.conditions);
        let health = health::health(id, &vitals, ignored);
        if health == Health::Healthy || !health::runs_pods(id) {
            return health;
        }
        let Ok(pods) = self.view::<PodTrouble>(&PODS, &id.namespace).await else { return health };
        let prefix: String = id.name.chars().take(POD_NAME_PREFIX).collect();
        let troubles = pods.group(&Key::new(&id.namespace, &id.name), &Key::new(&id.namespace, &prefix));
        health::explain(
            health,
            id,
            &seen.uid,
            &vitals,
            &troubles.into_iter().map(|(_, trouble)| trouble).collect::<Vec<_>>(),
        )
    }
}

impl Revision<'_> {
    pub async fn check_health(&self, item: &Item) -> Checked {
        let Checked { finding, seen } =
            self.examine(item).await.unwrap_or_else(|failure| Checked { finding: failure.into(), seen: None });
        if finding == Finding::default() {
            self.pass.state().waiting_since.remove(&item.id);
        }
        Checked { finding: item.judge(finding), seen }
    }

    /// An object that is missing is drift, not ill health.
    async fn examine(&self, item: &Item) -> Result<Checked> {
        let (pass, id) = (self.pass, &item.id);
        let kind = pass.kind_of(item).await?;
        if item.expires
            && let Some(result) = pass.result(&self.run_of(item), id).await?
        {
            return result.map(|()| Checked::default());
        }
        let Some(seen) = pass.look_closely(kind, id).await? else {
            let is_awaited = !self.release.is_settled();
            return Ok(Checked {
                finding: if is_awaited { pass.wait_for(id, "is missing") } else { Finding::default() },
                seen: None,
            });
        };
        let has_ended = id.is_job() && health::job_result(&seen.vitals()).is_some();
        let finding = match pass.health_of(id, &seen).await {
            // Nothing may go on until the result is safe.
            _ if has_ended && item.expires => {
                pass.expire_in(super::memory::WATCH_LAG);
                Finding::waiting(format!("{id} has ended, and its result is being recorded"))
            }
            Health::Healthy => Finding::default(),
            Health::Progressing(text) => pass.wait_for(id, &text),
            Health::Failed(text) => {
                Failure::new(if has_ended { Reason::JobFailed } else { Reason::WorkloadFailed }, format!("{id} {text}"))
                    .into()
            }
        };
        if seen.marks.set_id.is_none() && !finding.is_clear() {
            // No watch shows a shared object that has no label of ours.
            pass.expire_in(super::memory::WATCH_LAG);
        }
        Ok(Checked { finding, seen: Some(seen) })
    }

    /// Adds the steps that follow applying. Drift is no step: it holds nothing up.
    pub async fn monitor(&self, trail: &mut Trail, is_applied: bool) {
        let pass = self.pass;
        let has_assertions = !pass.options().assertions.is_empty();
        let mut observed = Observed::default();
        if !is_applied || !trail.is_clear() {
            trail.unreached([StepName::Health].into_iter().chain(has_assertions.then_some(StepName::Assertions)));
            observed.resources = self.release.items.objects.iter().map(|item| resource(item, None)).collect();
            pass.account.lock().observed = (!is_applied).then_some(observed);
            return;
        }
        let unapplied = &self.release.notes.unapplied;
        let items: Vec<&Item> =
            self.release.items.objects.iter().filter(|item| !unapplied.contains(&item.id)).collect();
        let work = items.iter().map(|item| self.check_drift(item));
        let mut failures = Vec::new();
        for (result, item) in together(CONCURRENT_REQUESTS, work).await.into_iter().zip(&items) {
            let (modified, failure) = result;
            observed.modified.extend(modified);
            failures.extend(failure.map(|failure| item.blame(failure)));
        }

        let work = items.iter().map(|item| self.check_health(item));
        let mut health = Finding::default();
        for (Checked { mut finding, seen }, item) in together(CONCURRENT_REQUESTS, work).await.into_iter().zip(items) {
            observed.resources.push(resource(item, seen.as_deref()));
            observed.unhealthy.extend(unhealthy(item, seen.as_deref(), &finding));
            // A wave has already listed what it tolerates.
            finding.failures.retain(|failure| !trail.failures().any(|listed| listed == failure));
            health.add(finding);
        }
        trail.record(StepName::Health, health);
        if has_assertions {
            trail.run(StepName::Assertions, self.check_assertions()).await;
        }
        let mut account = pass.account.lock();
        account.observed = Some(observed);
        account.failures.extend(failures);
    }
}

fn resource(item: &Item, seen: Option<&Sighting>) -> DeployedResource {
    let ObjectId { kind, namespace, name, .. } = item.id.clone();
    DeployedResource {
        kind,
        api_version: item.api_version.clone(),
        namespace,
        name,
        created_at: seen.and_then(|seen| seen.created),
    }
}

fn unhealthy(item: &Item, seen: Option<&Sighting>, finding: &Finding) -> Option<NonReadyStatus> {
    let failure = finding.blocker().map(ToString::to_string);
    let (error, text) = (failure.is_some(), failure.or_else(|| finding.waits.first().map(|wait| presentable(wait)))?);
    let DeployedResource { kind, api_version, namespace, name, .. } = resource(item, seen);
    let summary = HealthSummary {
        state: if error { "error" } else { "updating" }.into(),
        error,
        transitioning: !error,
        message: vec![text],
    };
    Some(NonReadyStatus {
        uid: seen.map(|seen| seen.uid.clone()).unwrap_or_default(),
        kind,
        api_version,
        namespace,
        name,
        summary,
    })
}
