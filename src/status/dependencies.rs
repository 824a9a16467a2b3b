//! Which deployments a `dependsOn` entry means.

use std::sync::Arc;

use kube::ResourceExt;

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
    let selector =
        reference.selector.as_ref().map(Selector::new).transpose().map_err(|failure| failure.context("dependsOn"))?;
    candidates.retain(|other| {
        let is_picked = match reference.name.as_str() {
            "" => selector.is_some() && other.name_str() != from.name_str(),
            name => {
                other.name_str() == name && other.label(label::BUNDLE_NAMESPACE) == from.label(label::BUNDLE_NAMESPACE)
            }
        };
        is_picked && !other.is_deleting() && selector.as_ref().is_none_or(|selector| selector.matches(other.labels()))
    });
    Ok(candidates)
}
