//! The clusters that a checkout's targets describe. Two bundles are known to meet if one such cluster gets both.

use kube::ResourceExt;
use kube::core::ObjectMeta;

use crate::api::{
    Bundle, BundleTarget, Cluster, ClusterCriteria, ClusterGroup, ClusterGroupSpec, LabelSelector, StringMap,
};
use crate::cli::checkout::flags::everywhere;
use crate::k8s::Meta;
use crate::target::{self, Criteria};

/// Stands for a name or value that the criteria leave open. No selector can name it.
const ANY: &str = "*";

#[derive(PartialEq)]
pub struct Sample {
    pub cluster: Cluster,
    pub groups: Vec<ClusterGroup>,
}

/// For each target, the clusters that match it and have nothing else to them. The plainest come first.
pub fn of(bundles: &[Bundle]) -> Vec<Sample> {
    let mut samples = Vec::new();
    for bundle in bundles {
        for sample in bundle.spec.targets.iter().flat_map(|target| matching(&target.criteria, bundle.namespace_str())) {
            if !samples.contains(&sample) {
                samples.push(sample);
            }
        }
    }
    samples.sort_by_cached_key(|sample| sample.traits().len());
    samples
}

fn matching(criteria: &ClusterCriteria, namespace: &str) -> Vec<Sample> {
    let metadata = |name: &str, labels: &StringMap| ObjectMeta {
        name: Some(if name.is_empty() { ANY } else { name }.into()),
        namespace: Some(namespace.into()),
        labels: Some(labels.clone()),
        ..ObjectMeta::default()
    };
    let has_group = !criteria.cluster_group.is_empty() || criteria.cluster_group_selector.is_some();
    let mut samples = Vec::new();
    for labels in labels_for(criteria.cluster_selector.as_ref()) {
        for group_labels in labels_for(criteria.cluster_group_selector.as_ref()) {
            let group = ClusterGroup {
                metadata: metadata(&criteria.cluster_group, &group_labels),
                spec: ClusterGroupSpec { selector: Some(LabelSelector::default()) },
                ..ClusterGroup::default()
            };
            let cluster = Cluster { metadata: metadata(&criteria.cluster_name, &labels), ..Cluster::default() };
            samples.push(Sample { cluster, groups: Vec::from_iter(has_group.then_some(group)) });
        }
    }
    samples
}

/// One set with the first value of each `In`, and one more for each other value.
fn labels_for(selector: Option<&LabelSelector>) -> Vec<StringMap> {
    let Some(selector) = selector else { return vec![StringMap::new()] };
    let required = || selector.match_expressions.iter().filter(|it| matches!(it.operator.as_str(), "In" | "Exists"));
    let mut first: StringMap =
        required().map(|it| (it.key.clone(), it.values.first().map_or(ANY, String::as_str).to_owned())).collect();
    first.extend(selector.match_labels.clone());
    let others = required().flat_map(|it| it.values.iter().skip(1).map(|value| (it.key.clone(), value.clone())));
    let mut all: Vec<StringMap> = others.map(|other| first.clone().into_iter().chain([other]).collect()).collect();
    all.insert(0, first);
    all
}

impl Sample {
    /// Follows a finding: ` on a cluster with env=prod`. Empty if there is nothing to say of the cluster.
    pub fn place(&self) -> String {
        let traits = self.traits();
        if traits.is_empty() { String::new() } else { format!(" on a cluster with {}", traits.join(", ")) }
    }

    fn traits(&self) -> Vec<String> {
        let names = std::iter::once(("name", self.cluster.name_str()));
        let names = names.chain(self.groups.iter().map(|group| ("group", group.name_str())));
        let names = names.filter(|(_, name)| *name != ANY).map(|(what, name)| format!("the {what} {name}"));
        let labels = self.cluster.labels().iter().chain(self.groups.iter().flat_map(ResourceExt::labels));
        names.chain(labels.map(|(key, value)| format!("{key}={value}"))).collect()
    }

    /// The positions of the targets that give this cluster its options: the customizations that match, and then the
    /// target that selects it. `None` if none does.
    pub fn targets_in(&self, bundle: &Bundle) -> Option<Vec<usize>> {
        let (spec, candidate) = (&bundle.spec, target::candidates([&self.cluster], &self.groups).pop()?);
        let matches = |criteria| Criteria::new(criteria).is_ok_and(|criteria| criteria.matches(&candidate));
        let customizations = match spec.target_restrictions.len() {
            0 => 0,
            _ if !spec.target_restrictions.iter().any(matches) => return None,
            selecting => spec.targets.len().saturating_sub(selecting),
        };
        let matching = spec.targets.iter().enumerate().filter(|(_, target)| matches(&target.criteria));
        let mut positions: Vec<usize> = matching.map(|(position, _)| position).collect();
        positions.truncate(positions.iter().position(|position| *position >= customizations)? + 1);
        Some(positions)
    }
}

/// The Bundle as a cluster sees it that matches the targets at these positions, of which the last selects it.
pub fn only_for(bundle: &Bundle, positions: &[usize]) -> Bundle {
    let for_all = |target: &BundleTarget| BundleTarget {
        criteria: ClusterCriteria { name: target.criteria.name.clone(), ..everywhere() },
        ..target.clone()
    };
    let mut variant = bundle.clone();
    variant.spec.targets = positions.iter().filter_map(|at| bundle.spec.targets.get(*at)).map(for_all).collect();
    variant.spec.target_restrictions = vec![everywhere()];
    variant
}
