//! The clusters that a Bundle may target: those of its namespace, and of the namespaces that a mapping adds.
//! That of our agent may target any cluster that is to run it.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{Bundle, BundleNamespaceMapping, Cluster, ClusterGroup};
use crate::controllers::agents::audience::{is_ours, is_withheld};
use crate::controllers::context::Context;
use crate::error_handling::Result;
use crate::k8s::{Key, Meta};
use crate::target::Selector;

pub struct Scope {
    pub clusters: Vec<Arc<Cluster>>,
    pub groups: Vec<Arc<ClusterGroup>>,
    pub warnings: Vec<String>,
    /// False if a mapping or group cannot be read. A cluster that seems untargeted may then still be meant.
    pub is_complete: bool,
}

impl Scope {
    pub fn of(context: &Context, bundle: &Bundle) -> Self {
        let (mut warnings, home) = (Vec::new(), &context.settings.namespace);
        let mut namespaces = BTreeSet::from([bundle.namespace_str().to_owned()]);
        if is_ours(bundle, home) {
            namespaces.extend(context.clusters.list().iter().map(|cluster| cluster.namespace_str().to_owned()));
        }
        for mapping in context.mappings.in_namespace(bundle.namespace_str()) {
            match mapped_namespaces(context, &mapping, bundle) {
                Ok(mapped) => namespaces.extend(mapped),
                Err(failure) => warnings.push(format!("BundleNamespaceMapping {}: {failure}", mapping.name_str())),
            }
        }
        let clusters = namespaces.iter().flat_map(|namespace| context.clusters.in_namespace(namespace));
        let groups: Vec<_> = namespaces.iter().flat_map(|namespace| context.groups.in_namespace(namespace)).collect();
        let unreadable = groups.iter().filter_map(|group| context.groups.check_decoded(&Key::of(&**group)).err());
        warnings.extend(unreadable.map(|failure| failure.to_string()));
        let (withheld, clusters): (Vec<_>, _) =
            clusters.filter(|cluster| !cluster.is_deleting()).partition(|cluster| is_withheld(bundle, cluster, home));
        let is_complete = warnings.is_empty();
        if let Some(cluster) = withheld.first().filter(|_| !is_ours(bundle, home)) {
            warnings.push(format!("Fleet's agent is not deployed, since Plimsoll deploys to {}", Key::of(&**cluster)));
        }
        Self { clusters, groups, warnings, is_complete }
    }
}

/// Whether a Bundle may target a cluster. Under a mapping that cannot be read, it may.
pub fn is_in_scope(context: &Context, bundle: &Bundle, cluster: &Cluster) -> bool {
    let (namespace, home) = (cluster.namespace_str(), &context.settings.namespace);
    let maps_it = |mapping: &Arc<BundleNamespaceMapping>| {
        mapped_namespaces(context, mapping, bundle).map_or(true, |mapped| mapped.iter().any(|it| it == namespace))
    };
    let is_mapped = || context.mappings.in_namespace(bundle.namespace_str()).iter().any(maps_it);
    !is_withheld(bundle, cluster, home) && (bundle.namespace_str() == namespace || is_ours(bundle, home) || is_mapped())
}

fn mapped_namespaces(context: &Context, mapping: &BundleNamespaceMapping, bundle: &Bundle) -> Result<Vec<String>> {
    context.mappings.check_decoded(&Key::of(mapping))?;
    let Some(selector) = Selector::of_mapping(mapping, bundle)? else { return Ok(Vec::new()) };
    Ok(context.namespaces.list().iter().filter(|it| selector.matches(it.labels())).map(|it| it.name_any()).collect())
}
