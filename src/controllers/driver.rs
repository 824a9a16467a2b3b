//! What every controller's pass has in common: get, shard, finalizer, decode, and report.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::report::{Next, Reported};
use crate::api::{ConditionType, HasStatus, Report};
use crate::error_handling::{Outcome, Result};
use crate::k8s::{Cache, Cached, Key, Meta, Queue};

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

/// Makes a pass for each key of `queue`, until dropped.
pub async fn run<R: Reconciler + Send + 'static>(
    context: &Arc<Context>,
    reconciler: Arc<R>,
    queue: &Queue,
    workers: usize,
) {
    let pass = |key: Key| {
        let (context, reconciler) = (context.clone(), reconciler.clone());
        async move { pass(&context, &*reconciler, &key).await }
    };
    queue.run(workers, pass).await;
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
            (None, Some(finalizer)) => {
                return reporter.retry::<R::Object>(key, cache.remove_finalizer(&object, finalizer).await);
            }
            (None, None) => return reporter.retry::<R::Object>(key, Ok(())),
        }
    } else {
        match admit(cache, &mut object, R::FINALIZER).await {
            Ok(()) => reconciler.converge(&object, &mut outcome).await,
            Err(failure) => Err(failure),
        }
    };
    let found = outcome.check(R::CONDITION, found);
    let status = reconciler.sum_up(&object, found, &mut outcome);
    reconciler.schedule(key, reporter.report(cache, &object, outcome, status).await)
}
