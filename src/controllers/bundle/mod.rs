//! The Bundle controller: one BundleDeployment for each targeted cluster, released as the rollout allows.

mod copies;
mod decryption;
mod fan_out;
mod prepare;
mod removal;
mod roll_up;
mod scope;
mod values;
mod wake;

use std::sync::Arc;

use self::prepare::Preparer;
use self::scope::Scope;
pub(super) use self::scope::is_in_scope;
use super::agents::audience::is_withheld;
use super::context::{Context, cluster_of};
use super::driver::{self, Reconciler, StatusOf};
use super::metrics::METRICS;
use crate::api::deletion::{Annotation, Departure};
use crate::api::keys::finalizer;
use crate::api::{Bundle, BundleDeployment, BundleStatus, ConditionType};
use crate::bundle::sync;
use crate::error_handling::{Outcome, Result};
use crate::k8s::{Cache, Key, Queue};
use crate::status::bundle_display;
use crate::target::{self, leaving, rollout};

const WORKERS: usize = 8;
/// True once this generation's BundleDeployments are written, as far as the rollout allows.
const FANNED_OUT: ConditionType = ConditionType::Accepted;

struct Controller {
    context: Arc<Context>,
    queue: Queue,
    preparer: Preparer,
}

pub async fn run(context: Arc<Context>) {
    let controller = Arc::new(Controller { context, queue: METRICS.queue("Bundle"), preparer: Preparer::default() });
    let _subscriptions = wake::subscribe(&controller.context, &controller.queue);
    tokio::join!(
        wake::after_stuck_removals(&controller.context, &controller.queue),
        driver::run(&controller.context, controller.clone(), &controller.queue, WORKERS)
    );
}

impl Reconciler for Controller {
    type Object = Bundle;
    /// The status, but for its report and display.
    type Found = BundleStatus;
    const CONDITION: ConditionType = FANNED_OUT;
    const FINALIZER: Option<&str> = Some(finalizer::BUNDLE);

    fn cache(&self) -> &Cache<Bundle> {
        &self.context.bundles
    }

    async fn admit(&self, bundle: &mut Arc<Bundle>) -> Result<()> {
        // Nothing would mend one that its source no longer has.
        if sync::removal(bundle).is_some() { Ok(()) } else { driver::admit_safeguarded(self.cache(), bundle).await }
    }

    async fn finalize(&self, bundle: &Bundle, outcome: &mut Outcome) -> Result<Option<BundleStatus>> {
        removal::retire(&self.context, bundle, outcome).await
    }

    async fn forget(&self, key: &Key) -> Result<()> {
        self.preparer.forget(key);
        removal::remove_orphans(&self.context, key).await
    }

    fn sum_up<'a>(
        &'a self,
        bundle: &'a Bundle,
        found: Option<BundleStatus>,
        outcome: &mut Outcome,
    ) -> StatusOf<'a, Bundle> {
        let status = found.unwrap_or_else(|| {
            // Until a pass knows better, what the deployments last reported stands.
            roll_up::keep_inherited(bundle, outcome);
            bundle.status.clone()
        });
        Box::new(move |report| BundleStatus { display: bundle_display(&report, &status.summary), report, ..status })
    }

    async fn converge(&self, bundle: &Bundle, outcome: &mut Outcome) -> Result<BundleStatus> {
        let (context, key) = (&*self.context, Key::of(bundle));
        if sync::removal(bundle).is_some() {
            return match removal::retire(context, bundle, outcome).await? {
                Some(status) => Ok(status),
                None => Ok(context.bundles.delete_unchanged(bundle).await.map(|()| bundle.status.clone())?),
            };
        }
        let scope = Scope::of(context, bundle);
        let groups: Vec<_> = scope.groups.iter().map(|group| &**group).collect();
        let candidates = target::candidates(scope.clusters.iter().map(|it| &**it), groups.iter().copied());
        let prepared = self.preparer.prepare(context, bundle, &scope, &candidates).await?;
        let targets = prepared.targets(context, &candidates);
        let plan = || {
            let current = fan_out::current_deployments(context, bundle, &targets);
            let borrowed: Vec<Option<&BundleDeployment>> = current.iter().map(Option::as_deref).collect();
            rollout::plan(&bundle.spec, &targets, &borrowed).map(|plan| (plan, current))
        };

        let (mut planned, mut current) = plan()?;
        let stamp = leaving::fanned_out(bundle, &groups).text();
        let written = fan_out::write(context, bundle, &prepared, &stamp, &targets, &current, &planned.actions).await?;
        let unwanted = if scope.is_complete { removal::unwanted(context, bundle, &targets) } else { Vec::new() };
        let why = |it: &BundleDeployment| {
            let cluster = cluster_of(it).and_then(|key| context.clusters.get(&key));
            match cluster.is_some_and(|cluster| is_withheld(bundle, &cluster, &context.settings.namespace)) {
                // Nothing is uninstalled, so there is nothing to hold.
                true => (Departure::Deleted, String::new()),
                false => leaving::departure(&bundle.spec, it, &candidates, &groups),
            }
        };
        let removed =
            removal::mark_all(context, unwanted, why).await.and(removal::let_deleted_go(context, &current).await);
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
