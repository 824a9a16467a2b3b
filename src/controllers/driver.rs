//! What every controller's pass has in common: get, shard, finalizer, decode, and report.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::context::Context;
use super::report::{Next, Reported, Reporter};
use crate::api::keys::annotation;
use crate::api::{ConditionType, HasStatus, Report};
use crate::error_handling::{Failure, Outcome, Result};
use crate::k8s::{Cache, Cached, Key, Meta, Queue};
use crate::target::safeguards::{self, Safeguarded};
use crate::work::caught;

/// The part of a controller that is its own.
pub trait Reconciler: Sync {
    type Object: Reported;
    /// What a pass found, for the status.
    type Found: Send;

    /// The condition that reports a pass that fails as a whole.
    const CONDITION: ConditionType;
    /// Added before anything is done, and removed once `finalize` has nothing left to do.
    const FINALIZER: Option<&str> = None;

    fn cache(&self) -> &Cache<Self::Object>;

    /// What readies an object for a pass, beyond `driver::admit`.
    fn admit(&self, _: &mut Arc<Self::Object>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn converge(
        &self,
        object: &Self::Object,
        outcome: &mut Outcome,
    ) -> impl Future<Output = Result<Self::Found>> + Send;

    /// `None` once the object is free to go.
    fn finalize(&self, _: &Self::Object, _: &mut Outcome) -> impl Future<Output = Result<Option<Self::Found>>> + Send {
        async { Ok(None) }
    }

    /// For an object that is gone, or is another shard's.
    fn forget(&self, _: &Key) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Adds what the children say to `outcome`, and builds the status around a report. Nothing is found by a pass that
    /// fails as a whole.
    fn sum_up<'a>(
        &'a self,
        object: &'a Self::Object,
        found: Option<Self::Found>,
        outcome: &mut Outcome,
    ) -> StatusOf<'a, Self::Object>;

    fn schedule(&self, _: &Key, next: Next) -> Option<Duration> {
        next.soonest()
    }
}

pub type StatusOf<'a, K> = Box<dyn FnOnce(Report) -> <K as HasStatus>::Status + Send + 'a>;

/// Readies an object for a pass. One whose spec cannot be read is never acted on.
pub async fn admit<K: Cached>(cache: &Cache<K>, object: &mut Arc<K>, finalizer: Option<&str>) -> Result<()> {
    if let Some(finalizer) = finalizer {
        *object = cache.add_finalizer(object.clone(), finalizer).await?;
    }
    cache.check_decoded(&Key::of(&**object))
}

/// Notes on an object the safeguards that it has, and refuses it if it has lost one.
pub(super) async fn admit_safeguarded<K: Cached + Safeguarded>(cache: &Cache<K>, object: &mut Arc<K>) -> Result<()> {
    let note = safeguards::note_for(&**object);
    if note.as_deref() != object.annotation(annotation::SAFEGUARDS) {
        let version = &object.meta().resource_version;
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {annotation::SAFEGUARDS: note}}});
        let patched = cache.merge_patch(&Key::of(&**object), &patch).await;
        *object = patched.map_err(|error| Failure::from(error).housekeeping())?;
    }
    safeguards::check(&**object)
}

/// Makes a pass for each key of `queue`, until dropped.
pub async fn run<R: Reconciler + Send + 'static>(
    context: &Arc<Context>,
    reconciler: Arc<R>,
    queue: &Queue,
    workers: usize,
) {
    let pass = |key: Key| {
        let (context, reconciler) = (context.clone(), reconciler.clone());
        async move {
            let pass = pass(&context, &*reconciler, &key);
            guarded(&context.reporter, reconciler.cache(), &key, R::CONDITION, pass).await
        }
    };
    queue.run(workers, pass).await;
}

/// Makes a pass, and puts a panic in the object's status. `condition` is one that every pass reports, so that the next
/// clears it.
pub(super) async fn guarded<K: Reported>(
    reporter: &Reporter,
    cache: &Cache<K>,
    key: &Key,
    condition: ConditionType,
    pass: impl Future<Output = Option<Duration>>,
) -> Option<Duration> {
    let failure = match caught(Box::pin(pass)).await {
        Ok(again) => return again,
        Err(failure) => failure,
    };
    let Some(object) = cache.get(key) else { return reporter.retry::<K>(key, Err(failure)) };
    let mut outcome = Outcome::of(condition, Err(failure));
    outcome.inherited = object.report().failures.iter().filter(|it| it.condition.is_none()).cloned().collect();
    Box::pin(reporter.report(cache, &object, outcome, |report| with_report(&*object, &report))).await.soonest()
}

/// The stored status with another report. It goes through JSON, since the code that builds a status may be what panics.
fn with_report<K: Reported>(object: &K, report: &Report) -> K::Status {
    let fields = |value: Value| if let Value::Object(fields) = value { fields } else { Default::default() };
    let (mut status, old) = (fields(json!(object.status())), fields(json!(object.report())));
    status.retain(|name, _| !old.contains_key(name));
    status.extend(fields(json!(report)));
    if report.is(ConditionType::Stalled)
        && let Value::Object(display) = status.entry("display").or_insert(json!({}))
    {
        display.extend(fields(json!({"message": report.ready_message(), "error": true, "transitioning": false})));
    }
    // From text, for which each kind has a decoder already.
    serde_json::from_str::<K>(&json!({"metadata": {}, "status": status}).to_string())
        .as_ref()
        .unwrap_or(object)
        .status()
        .clone()
}

async fn pass<R: Reconciler>(context: &Context, reconciler: &R, key: &Key) -> Option<Duration> {
    let (cache, reporter) = (reconciler.cache(), &context.reporter);
    let Some(mut object) = context.ours(cache, key) else {
        return reporter.retry::<R::Object>(key, reconciler.forget(key).await);
    };
    let mut outcome = Outcome::default();
    let found = if object.is_deleting() {
        match (reconciler.finalize(&object, &mut outcome).await.transpose(), R::FINALIZER) {
            (Some(found), _) => found,
            (None, Some(finalizer)) => match cache.remove_finalizer(&object, finalizer).await {
                Ok(()) => return reporter.retry::<R::Object>(key, Ok(())),
                Err(failure) => Err(failure),
            },
            (None, None) => return reporter.retry::<R::Object>(key, Ok(())),
        }
    } else {
        let admitted = async {
            admit(cache, &mut object, R::FINALIZER).await?;
            reconciler.admit(&mut object).await
        };
        match admitted.await {
            Ok(()) => reconciler.converge(&object, &mut outcome).await,
            Err(failure) => Err(failure),
        }
    };
    let found = outcome.check(R::CONDITION, found);
    let status = reconciler.sum_up(&object, found, &mut outcome);
    reconciler.schedule(key, reporter.report(cache, &object, outcome, status).await)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{GitRepo, Reason};
    use crate::source::http::mock::{Mock, reply};

    #[tokio::test]
    async fn a_panic_reaches_the_status_leaves_the_rest_of_it_and_is_retried() {
        let repo = json!({
            "apiVersion": "fleet.cattle.io/v1alpha1",
            "kind": "GitRepo",
            "metadata": {"name": "app", "namespace": "team", "uid": "1", "generation": 1, "resourceVersion": "1"},
            "status": {"commit": "abc", "observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        let api = Mock::start(move |_| reply(200, &[], repo.to_string()));
        let client = crate::k8s::client_for(kube::Config::new(api.url.as_str().parse().unwrap())).unwrap();
        let (cache, key) = (Cache::<GitRepo>::new(client, Default::default()), Key::new("team", "app"));
        cache.merge_patch(&key, &json!({})).await.unwrap();
        api.take_requests();

        let reporter = Reporter::new(Duration::ZERO).without_events();
        let again = guarded(&reporter, &cache, &key, ConditionType::Accepted, async { panic!("on purpose") }).await;

        let status = serde_json::from_slice::<GitRepo>(&api.take_requests()[0].body).unwrap().status;
        let report = &status.source.report;
        assert_eq!((&*status.commit, report.failures[0].reason), ("abc", Reason::InternalError));
        assert!(!report.is_ready() && again.is_some());
        assert!(status.source.display.error && status.source.display.message.starts_with("InternalError"));
    }
}
