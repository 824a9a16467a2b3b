//! Which deployments a `dependsOn` entry means.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::deletion::Leaving;
use crate::api::keys::label;
use crate::api::{BundleDeployment, BundleRef};
use crate::error_handling::Result;
use crate::k8s::Meta;
use crate::target::Selector;

/// `candidates` are on the same cluster as `from`. A selector never picks `from` itself.
pub fn dependencies_of(
    from: &BundleDeployment,
    reference: &BundleRef,
    mut candidates: Vec<Arc<BundleDeployment>>,
) -> Result<Vec<Arc<BundleDeployment>>> {
    let selector = selector_of(reference)?;
    candidates.retain(|other| is_meant(from, reference, selector.as_ref(), other) && Leaving::of(other).is_none());
    Ok(candidates)
}

/// Whether any entry of `from` means `other`, even if that is leaving.
pub(crate) fn depends_on(from: &BundleDeployment, other: &BundleDeployment) -> bool {
    let means = |reference| selector_of(reference).is_ok_and(|it| is_meant(from, reference, it.as_ref(), other));
    from.spec.depends_on.iter().any(means)
}

fn selector_of(reference: &BundleRef) -> Result<Option<Selector>> {
    reference.selector.as_ref().map(Selector::new).transpose().map_err(|failure| failure.context("dependsOn"))
}

fn is_meant(
    from: &BundleDeployment,
    reference: &BundleRef,
    selector: Option<&Selector>,
    other: &BundleDeployment,
) -> bool {
    let is_picked = match reference.name.as_str() {
        "" => selector.is_some() && other.name_str() != from.name_str(),
        name => other.name_str() == name && other.label(label::BUNDLE_NAMESPACE) == from.label(label::BUNDLE_NAMESPACE),
    };
    is_picked && selector.is_none_or(|selector| selector.matches(other.labels()))
}
