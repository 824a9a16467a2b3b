//! The Bundle controller: one BundleDeployment for each targeted cluster, released as the rollout allows.

mod copies;
mod fan_out;
mod prepare;
mod removal;
mod roll_up;
mod scope;
mod values;
mod wake;

use std::sync::Arc;
use std::time::Duration;

use self::prepare::Preparer;
use self::scope::Scope;
use super::context::Context;
use super::metrics::METRICS;
use crate::api::keys::finalizer;
use crate::api::{Bundle, BundleDeployment, BundleStatus, ConditionType};
use crate::error_handling::{Outcome, Result};
use crate::k8s::{Key, Meta, Queue};
use crate::status::bundle_display;
use crate::target::{self, rollout};

const WORKERS: usize = 8;
/// True once this generation's BundleDeployments are written, as far as the rollout allows.
pub const FANNED_OUT: ConditionType = ConditionType::Accepted;

struct Controller {
    context: Arc<Context>,
    queue: Queue,
    preparer: Preparer,
}

pub async fn run(context: Arc<Context>) {
    let controller = Arc::new(Controller { context, queue: METRICS.queue("Bundle"), preparer: Preparer::default() });
    let _subscriptions = wake::subscribe(&controller.context, &controller.queue);
    controller.queue.run(WORKERS, |key| controller.clone().pass(key)).await;
}

impl Controller {
    async fn pass(self: Arc<Self>, key: Key) -> Option<Duration> {
        let context = &*self.context;
        let Some(mut bundle) = context.ours(&context.bundles, &key) else {
            self.preparer.forget(&key);
            return context.reporter.retry::<Bundle>(&key, removal::remove_orphans(context, &key).await);
        };
        let mut outcome = Outcome::default();
        let result = if bundle.is_deleting() {
            match removal::finalize(context, &bundle, &mut outcome).await.transpose() {
                None => return None,
                Some(result) => result,
            }
        } else {
            self.converge(&mut bundle, &mut outcome).await
        };
        let status = outcome.check(FANNED_OUT, result).unwrap_or_else(|| bundle.status.clone());
        let status = |report| BundleStatus { display: bundle_display(&report, &status.summary), report, ..status };
        context.reporter.report(&context.bundles, &bundle, outcome, status).await.soonest()
    }

    async fn converge(&self, bundle: &mut Arc<Bundle>, outcome: &mut Outcome) -> Result<BundleStatus> {
        let (context, key) = (&*self.context, Key::of(&**bundle));
        // Until a pass knows better, what the deployments last reported stands.
        roll_up::keep_inherited(bundle, outcome);
        context.bundles.check_decoded(&key)?;
        *bundle = context.bundles.add_finalizer(bundle.clone(), finalizer::BUNDLE).await?;
        let bundle = &**bundle;

        let scope = Scope::of(context, bundle);
        let candidates = target::candidates(scope.clusters.iter().map(|it| &**it), scope.groups.iter().map(|it| &**it));
        let prepared = self.preparer.prepare(context, bundle, &scope, &candidates).await?;
        let targets = prepared.targets(context, &candidates);
        let plan = || {
            let current = fan_out::current_deployments(context, bundle, &targets);
            let borrowed: Vec<Option<&BundleDeployment>> = current.iter().map(Option::as_deref).collect();
            rollout::plan(&bundle.spec, &targets, &borrowed).map(|plan| (plan, current))
        };

        let (mut planned, mut current) = plan()?;
        let written = fan_out::write(context, bundle, &prepared, &targets, &current, &planned.actions).await?;
        let removed = removal::remove_unwanted(context, bundle, &targets, scope.is_complete).await;
        if planned.more_to_create && written.changed_any {
            outcome.pending(FANNED_OUT);
            self.queue.add(key);
        }
        if written.changed_any {
            (planned, current) = plan()?;
        }

        let status = roll_up::status(context, bundle, &targets, &current, &planned, &written.failures, outcome);
        outcome.record(FANNED_OUT, written.failures.into_iter().flatten().chain(removed.err()));
        outcome.warnings = Some([scope.warnings.clone(), target::warnings(&targets), planned.warnings].concat());
        Ok(BundleStatus {
            resources_sha256_sum: prepared.sha256.clone(),
            oci_reference: prepared.oci_reference.clone(),
            ..status
        })
    }
}
