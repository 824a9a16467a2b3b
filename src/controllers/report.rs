//! The one reporter: it has an outcome judged, and carries out the verdict.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use super::metrics::METRICS;
use crate::api::{self, Chronicle, ConditionType, HasStatus, Report, WaitReason};
use crate::error_handling::{
    BESIDE_THE_STAGES, Circumstances, Clocks, Event, Failure, Judgement, LASTING, Outcome, RECHECK_INTERVAL,
    Transition, judge, judge_in_full,
};
use crate::k8s::{Cache, Cached, FIELD_MANAGER, Key, Meta, WATCH_HEALTH, call, found};

/// Mere progress is written this long after it was first seen, by when most work has finished.
pub const PROGRESS_DELAY: Duration = Duration::from_secs(1);
const LONGEST_PROGRESS_DELAY: Duration = Duration::from_secs(15);

/// A resource whose status holds a `Report`.
pub trait Reported: Cached + HasStatus {
    /// Whether its status tells of a watch that is down. For every Bundle, that would be thousands of writes.
    const SHOWS_WATCHES: bool = false;

    fn report(&self) -> &Report;

    /// A large status is costly for the API server, so its progress is written less often.
    fn progress_delay(&self) -> Duration {
        PROGRESS_DELAY
    }

    /// For the kinds that keep one.
    fn set_chronicle(_: &mut Self::Status, _: Chronicle) {}
}

impl Reported for api::HelmOp {
    const SHOWS_WATCHES: bool = true;

    fn report(&self) -> &Report {
        &self.status.source.report
    }

    fn set_chronicle(status: &mut Self::Status, chronicle: Chronicle) {
        status.chronicle = chronicle;
    }
}

impl Reported for api::GitRepo {
    const SHOWS_WATCHES: bool = true;

    fn report(&self) -> &Report {
        &self.status.source.report
    }

    fn progress_delay(&self) -> Duration {
        PROGRESS_DELAY.mul_f64(1.0 + (self.status.source.resources.len() / 50) as f64).min(LONGEST_PROGRESS_DELAY)
    }

    fn set_chronicle(status: &mut Self::Status, chronicle: Chronicle) {
        status.chronicle = chronicle;
    }
}

impl Reported for api::Cluster {
    fn report(&self) -> &Report {
        &self.status.report
    }

    /// One Bundle changes the counts of every Cluster, and nothing waits for those.
    fn progress_delay(&self) -> Duration {
        5 * PROGRESS_DELAY
    }
}

macro_rules! reported {
    ($($kind:ident: $($field:ident).+;)*) => {$(
        impl Reported for api::$kind {
            fn report(&self) -> &Report {
                &self.status.$($field).+
            }
        }
    )*};
}

reported! {
    Bundle: report;
    BundleDeployment: report;
    ClusterGroup: report;
    ClusterRegistration: report;
    ClusterRegistrationToken: report;
    ImageScan: report;
    Notifier: report;
    Schedule: report;
}

/// When an object is due again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Next {
    /// For a whole pass.
    pub pass: Option<Duration>,
    /// For reporting the same outcome again: a failure has aged by then, or a write is owed.
    pub review: Option<Duration>,
    /// Whether the stored status now says what the verdict says.
    pub stored: bool,
}

impl Next {
    /// For a controller that has only one kind of pass.
    pub fn soonest(self) -> Option<Duration> {
        self.pass.into_iter().chain(self.review).min()
    }
}

/// What is remembered between passes. Objects with nothing going on have no entry.
#[derive(Clone, Default, PartialEq)]
struct Memory {
    uid: Option<String>,
    failing_since: Option<Timestamp>,
    /// The run that began then has had nothing but waits, which use up no retry budget.
    has_only_waited: bool,
    housekeeping_since: Option<Timestamp>,
    clocks: Clocks,
    progress_owed_since: Option<Instant>,
    /// When a status that has long been refused may be sent again.
    next_write: Option<Instant>,
}

pub struct Reporter {
    retry_budget: Duration,
    /// An agent has no right to write events upstream.
    writes_events: bool,
    memory: Mutex<HashMap<(String, Key), Memory>>,
}

impl Reporter {
    pub fn new(retry_budget: Duration) -> Self {
        Self { retry_budget, writes_events: true, memory: Mutex::default() }
    }

    pub fn without_events(self) -> Self {
        Self { writes_events: false, ..self }
    }

    pub(crate) fn retry_budget(&self) -> Duration {
        self.retry_budget
    }

    /// Ends a pass. `status` builds the rest of the status around the report; it is written only if it differs.
    pub async fn report<K: Reported>(
        &self,
        cache: &Cache<K>,
        object: &K,
        outcome: Outcome,
        status: impl FnOnce(Report) -> K::Status,
    ) -> Next {
        for failure in outcome.failures() {
            log(object, failure);
        }
        self.review(cache, object, outcome, status).await
    }

    /// As `report`, for an outcome whose failures have been logged and counted before.
    pub async fn review<K: Reported>(
        &self,
        cache: &Cache<K>,
        object: &K,
        mut outcome: Outcome,
        status: impl FnOnce(Report) -> K::Status,
    ) -> Next {
        if K::SHOWS_WATCHES {
            outcome.record(BESIDE_THE_STAGES, WATCH_HEALTH.failure());
        }
        let mut memory = self.recall(object);
        let is_untidy = outcome.failures().any(|failure| failure.housekeeping && !failure.is_wait());
        memory.housekeeping_since = is_untidy.then(|| memory.housekeeping_since.unwrap_or_else(Timestamp::now));
        outcome.housekeeping_since = memory.housekeeping_since;
        let is_failing = outcome.failures().any(|failure| failure.is_retryable() && !failure.is_wait());
        memory.failing_since.take_if(|_| is_failing && memory.has_only_waited);
        memory.has_only_waited = !is_failing && outcome.failures().any(Failure::is_wait);
        memory.clocks.time(&mut outcome, &self.circumstances(object.report(), object.generation(), None));
        let Judgement { verdict, chronicle, mut transitions } = self.judge(object, &outcome, &memory);
        let mut next = Next { pass: verdict.next_pass, review: verdict.ages_in, stored: true };
        let owed_since = memory.progress_owed_since.take();
        let may_differ = owed_since.is_some() || verdict.report != *object.report();
        let owed_since = owed_since.unwrap_or_else(Instant::now);
        let earlier_failures = std::mem::replace(&mut memory.failing_since, verdict.failing_since);
        let can_wait = !outcome.input_changed && !outcome.is_awaited && is_mere_progress(object, &verdict.report);
        let wait = object.progress_delay().checked_sub(owed_since.elapsed()).filter(|_| can_wait);
        // A large status is costly to build, so one that is sure to wait is not built.
        let mut status = (wait.is_none() || !may_differ).then(|| status(verdict.report));
        if let Some((status, chronicle)) = status.as_mut().zip(chronicle) {
            K::set_chronicle(status, chronicle);
        }
        let mut warnings = Vec::new();

        if status.as_ref() == Some(object.status()) {
            // The same state gives no write.
        } else if wait.is_some() {
            memory.progress_owed_since = Some(owed_since);
            next = Next { review: wait, stored: false, ..next };
        } else if let Some(wait) = memory.next_write.and_then(|due| due.checked_duration_since(Instant::now())) {
            memory.failing_since = memory.failing_since.or(earlier_failures);
            next = Next { review: Some(wait), stored: false, ..next };
        } else if let Some(status) = status
            && let Err(error) = found(cache.replace_status(object, &status).await)
        {
            let failure = Failure::from(error).housekeeping();
            memory.failing_since = memory.failing_since.or(earlier_failures);
            // No status can tell of this.
            let is_overdue = !is_conflict(&failure) && has_lasted(memory.failing_since, self.retry_budget);
            log_failure(&K::kind(&()), &Key::of(object), &failure, is_overdue);
            let is_lasting = !is_conflict(&failure) && has_lasted(memory.failing_since, LASTING);
            memory.next_write = is_lasting.then(|| Instant::now() + RECHECK_INTERVAL);
            outcome.record(ConditionType::Ready, [failure]);
            memory.progress_owed_since = Some(owed_since);
            let retry = self.judge(object, &outcome, &memory).verdict;
            memory.failing_since = retry.failing_since;
            next = Next { review: retry.next_pass, stored: false, ..next };
        } else {
            warnings = verdict.events;
        }
        // The others are found again by the pass that does store the status.
        transitions.retain(|transition| next.stored || matches!(transition, Transition::Pruned(_)));
        transitions.iter().for_each(|transition| log_transition(&K::kind(&()), &Key::of(object), transition));
        self.announce(cache, object, "Normal", transitions.iter().filter_map(Transition::event).collect()).await;
        self.announce(cache, object, "Warning", warnings).await;
        self.keep::<K>(Key::of(object), memory);
        next
    }

    /// Ends a pass that has no status to write, because its object has none or is gone.
    pub fn retry<K: Cached>(&self, key: &Key, result: Result<(), Failure>) -> Option<Duration> {
        let Err(failure) = result else {
            self.forget::<K>(key);
            return None;
        };
        let failing_since = self.memory.lock().get(&slot::<K>(key)).and_then(|memory| memory.failing_since);
        log_failure(&K::kind(&()), key, &failure, has_lasted(failing_since, self.retry_budget));
        let outcome = Outcome::of(ConditionType::Ready, Err(failure.housekeeping()));
        let verdict = judge(&outcome, &self.circumstances(&Report::default(), 0, failing_since));
        self.keep::<K>(key.clone(), Memory { failing_since: verdict.failing_since, ..Memory::default() });
        verdict.next_pass
    }

    /// For an object that is gone.
    pub fn forget<K: Cached>(&self, key: &Key) {
        self.memory.lock().remove(&slot::<K>(key));
    }

    fn judge<K: Reported>(&self, object: &K, outcome: &Outcome, memory: &Memory) -> Judgement {
        judge_in_full(outcome, &self.circumstances(object.report(), object.generation(), memory.failing_since))
    }

    fn circumstances<'a>(
        &self,
        previous: &'a Report,
        generation: i64,
        failing_since: Option<Timestamp>,
    ) -> Circumstances<'a> {
        let (now, jitter) = (Timestamp::now(), fastrand::f64());
        Circumstances { previous, generation, failing_since, retry_budget: self.retry_budget, now, jitter }
    }

    fn recall<K: Cached>(&self, object: &K) -> Memory {
        let known = self.memory.lock().get(&slot::<K>(&Key::of(object))).cloned();
        known.filter(|memory| memory.uid == object.uid()).unwrap_or(Memory { uid: object.uid(), ..Memory::default() })
    }

    fn keep<K: Cached>(&self, key: Key, memory: Memory) {
        if memory.failing_since.is_none() && memory.progress_owed_since.is_none() && memory.clocks.is_empty() {
            self.forget::<K>(&key);
        } else {
            self.memory.lock().insert(slot::<K>(&key), memory);
        }
    }

    async fn announce<K: Cached>(&self, cache: &Cache<K>, object: &K, type_: &str, events: Vec<Event>) {
        for event in events.into_iter().filter(|_| self.writes_events) {
            record(cache.client(), object.object_ref(&()), type_, event).await;
        }
    }
}

pub(super) async fn warn(client: &kube::Client, about: core::ObjectReference, event: Event) {
    record(client, about, "Warning", event).await;
}

/// Events are a courtesy: a status or the log already says it all, so a failure here is only logged.
async fn record(client: &kube::Client, about: core::ObjectReference, type_: &str, event: Event) {
    let (kind, namespace) = (about.kind.clone().unwrap_or_default(), about.namespace.as_deref());
    let object = Key::new(namespace.unwrap_or_default(), about.name.as_deref().unwrap_or_default());
    let api = Api::<core::Event>::namespaced(client.clone(), namespace.unwrap_or("default"));
    let event = stored_event(&object.name, about, type_, event);
    if let Err(error) = call("record an event", api.create(&PostParams::default(), &event)).await {
        tracing::debug!(%kind, %object, "{error}");
    }
}

fn slot<K: Cached>(key: &Key) -> (String, Key) {
    (K::kind(&()).into_owned(), key.clone())
}

/// Whether leaving the stored status alone for a moment tells no lie and hides no news.
fn is_mere_progress<K: Reported>(object: &K, new: &Report) -> bool {
    let old = object.report();
    let is_progressing = |report: &Report| report.wait_reason() == Some(WaitReason::Progressing);
    let is_visibly_stale = old.observed_generation != object.generation();
    is_progressing(new)
        && (is_progressing(old) || is_visibly_stale)
        && (&new.failures, &new.warnings) == (&old.failures, &old.warnings)
}

fn stored_event(name: &str, about: core::ObjectReference, type_: &str, event: Event) -> core::Event {
    let now = Time(Timestamp::now());
    core::Event {
        metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..ObjectMeta::default() },
        involved_object: about,
        type_: Some(type_.into()),
        reason: Some(event.reason),
        message: Some(event.message),
        source: Some(core::EventSource { component: Some(FIELD_MANAGER.into()), host: None }),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        ..core::Event::default()
    }
}

fn has_lasted(since: Option<Timestamp>, span: Duration) -> bool {
    since.is_some_and(|since| Timestamp::now().duration_since(since).unsigned_abs() >= span)
}

fn is_conflict(failure: &Failure) -> bool {
    failure.reason == api::Reason::Conflict
}

/// A terminal failure that the status already lists is not logged at each recheck.
fn log<K: Reported>(object: &K, failure: &Failure) {
    let is_listed = object.report().failures.iter().any(|entry| entry.message == failure.message());
    if failure.is_retryable() || !is_listed {
        log_failure(&K::kind(&()), &Key::of(object), failure, is_listed);
    }
}

/// The deployer has logged each object that it pruned.
fn log_transition(kind: &str, object: &Key, transition: &Transition) {
    if let Some((name, commit)) = transition.name_and_version() {
        tracing::info!(kind, %object, transition = name, commit, "{transition}");
    }
}

/// Housekeeping is of interest only once it `is_overdue`.
fn log_failure(kind: &str, object: &Key, failure: &Failure, is_overdue: bool) {
    if failure.is_wait() {
        return tracing::debug!(kind, %object, "{failure}");
    }
    METRICS.count_failure(kind, failure);
    let (reason, class) = (failure.reason, failure.class());
    if failure.housekeeping && !is_overdue {
        tracing::debug!(kind, %object, %reason, %class, "{failure}");
    } else if failure.is_retryable() || failure.tolerated {
        tracing::warn!(kind, %object, %reason, %class, "{failure}");
    } else {
        tracing::error!(kind, %object, %reason, %class, "{failure}");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{GitRepo, Reason};
    use crate::source::http::mock::{Mock, reply};

    #[tokio::test]
    async fn a_wait_uses_up_nothing_of_the_retry_budget() {
        let stored = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": {"name": "app", "namespace": "team"}});
        let repo: GitRepo = serde_json::from_value(stored.clone()).unwrap();
        let api = Mock::start(move |_| reply(200, &[], stored.to_string()));
        let client = crate::k8s::client_for(kube::Config::new(api.url.as_str().parse().unwrap())).unwrap();
        let (cache, reporter) = (Cache::new(client, Default::default()), Reporter::new(LASTING).without_events());
        let failures_after = async |failure| {
            let mut listed = 0;
            let status = |report: Report| {
                listed = report.failure_count;
                Default::default()
            };
            let mut outcome = Outcome::of(ConditionType::Ready, Err(failure));
            outcome.is_awaited = true;
            reporter.report(&cache, &repo, outcome, status).await;
            reporter.memory.lock().values_mut().for_each(|it| it.failing_since = Some(Timestamp::UNIX_EPOCH));
            listed
        };
        failures_after(Failure::waiting(Reason::TimedOut, "waiting")).await;
        assert_eq!(failures_after(Failure::new(Reason::GitUnreachable, "down")).await, 0);
        assert_eq!(failures_after(Failure::new(Reason::GitUnreachable, "down")).await, 1);
    }
}
