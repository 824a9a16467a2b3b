//! The BundleDeployment object for one target.

use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::Target;
use super::rollout::Action;
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleDeployment, BundleDeploymentSpec, StringMap};
use crate::k8s::Meta;

pub const FLEET_PREFIX: &str = "fleet.cattle.io/";

/// What the target's BundleDeployment should be after `action`, or nothing if there is to be none yet.
///
/// Options that the action sets have their values inline; the others are as in `current`.
pub fn deployment(
    bundle: &Bundle,
    target: &Target,
    current: Option<&BundleDeployment>,
    action: Action,
) -> Option<BundleDeployment> {
    let desired = target.desired.as_ref().ok();
    let staged = desired.filter(|_| action != Action::Leave);
    let mut spec = current.map(|current| current.spec.clone()).or_else(|| staged.map(|_| Default::default()))?;
    if let Some(staged) = staged {
        spec.staged_options.clone_from(&staged.options);
        spec.staged_deployment_id.clone_from(&staged.deployment_id);
    }
    if let Some(promoted) = staged.filter(|_| action == Action::Promote) {
        spec.options.clone_from(&promoted.options);
        spec.deployment_id.clone_from(&promoted.deployment_id);
        spec.waiting_for_values = false;
    }
    // These say where the promoted content is, so they must not run ahead of it.
    if action == Action::Promote || current.is_none() {
        spec.oci_contents = !bundle.spec.contents_id.is_empty();
        spec.helm_chart_options.clone_from(&bundle.spec.helm_op_options);
    }
    if let Some(desired) = desired {
        spec.correct_drift.clone_from(&desired.options.correct_drift);
    }
    let schedule = &target.candidate.cluster.status;
    spec.paused = target.is_paused(&bundle.spec);
    spec.off_schedule = schedule.scheduled && !schedule.active_schedule;
    spec.depends_on.clone_from(&bundle.spec.depends_on);

    let passed_on = |key: &str| Some((key.to_owned(), bundle.annotation(key)?.to_owned()));
    let annotations = StringMap::from_iter([annotation::PATH, annotation::PUSH].into_iter().filter_map(passed_on));
    let metadata = ObjectMeta {
        name: bundle.metadata.name.clone(),
        namespace: Some(target.namespace.clone()),
        labels: Some(labels(bundle, target, &spec)),
        annotations: Some(annotations).filter(|annotations| !annotations.is_empty()),
        ..ObjectMeta::default()
    };
    Some(BundleDeployment { metadata, spec, ..BundleDeployment::default() })
}

/// The Contents or OCI artifacts that a deployment refers to: the promoted one, then the staged one.
pub fn content_ids(spec: &BundleDeploymentSpec) -> impl Iterator<Item = &str> {
    [&spec.deployment_id, &spec.staged_deployment_id]
        .into_iter()
        .filter_map(|id| id.split_once(':'))
        .map(|(content, _)| content)
        .filter(|content| !content.is_empty())
}

/// Whether a label or annotation is the user's, and not kubectl's or Rancher's bookkeeping.
pub fn is_users(key: &str) -> bool {
    !key.starts_with("kubectl.kubernetes.io/") && !key.contains("cattle.io/")
}

fn labels(bundle: &Bundle, target: &Target, spec: &BundleDeploymentSpec) -> StringMap {
    let mut labels = bundle.labels().clone();
    labels.retain(|key, _| is_users(key) || key.starts_with(FLEET_PREFIX) && key != label::CONTENT_NAME);
    let cluster = target.candidate.cluster;
    let own = [
        (label::BUNDLE_NAME, bundle.name_str()),
        (label::BUNDLE_NAMESPACE, bundle.namespace_str()),
        (label::CLUSTER, cluster.name_str()),
        (label::CLUSTER_NAMESPACE, cluster.namespace_str()),
        (label::MANAGED, "true"),
    ];
    let content = content_ids(spec).next().filter(|_| !spec.oci_contents).map(|id| (label::CONTENT_NAME, id));
    labels.extend(own.into_iter().chain(content).map(|(key, value)| (key.to_owned(), value.to_owned())));
    labels
}
