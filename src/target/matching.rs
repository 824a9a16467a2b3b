//! Which of a Bundle's targets apply to a cluster.

use std::collections::HashMap;
use std::fmt;

use kube::ResourceExt;

use super::Selector;
use crate::api::keys::label;
use crate::api::{BundleSpec, Cluster, ClusterCriteria, ClusterGroup, CustomizationMode, LabelSelector, StringMap};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;

/// A cluster with the groups that it is in.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub cluster: &'a Cluster,
    pub groups: Vec<&'a ClusterGroup>,
    /// Groups that it may or may not be meant for, since their selectors are invalid.
    doubtful: Vec<(&'a ClusterGroup, Failure)>,
}

/// `namespace/name`.
impl fmt::Display for Candidate<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.cluster.namespace_str(), self.cluster.name_str())
    }
}

/// Sorted by name, which is the order of a rollout. A group selects only clusters of its own namespace.
pub fn candidates<'a>(
    clusters: impl IntoIterator<Item = &'a Cluster>,
    groups: impl IntoIterator<Item = &'a ClusterGroup>,
) -> Vec<Candidate<'a>> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|group| group.name_str());
    let mut selectors = HashMap::<_, Vec<_>>::new();
    for group in groups {
        let selector = group.spec.selector.as_ref().map(|selector| (group, Selector::new(selector)));
        selectors.entry(group.namespace_str()).or_default().extend(selector);
    }
    let candidate = |cluster: &'a Cluster| {
        let mut candidate = Candidate { cluster, groups: Vec::new(), doubtful: Vec::new() };
        for (group, selector) in selectors.get(cluster.namespace_str()).into_iter().flatten() {
            match selector {
                Ok(selector) if selector.matches(cluster.labels()) => candidate.groups.push(group),
                Ok(_) => {}
                Err(failure) => candidate.doubtful.push((group, failure.clone())),
            }
        }
        candidate
    };
    let mut candidates: Vec<_> = clusters.into_iter().map(candidate).collect();
    candidates.sort_by_key(|Candidate { cluster, .. }| (cluster.name_str(), cluster.namespace_str()));
    candidates
}

/// Criteria with their selectors checked. All that are set must hold; with none set, nothing matches.
#[derive(Clone, Debug)]
pub struct Criteria<'a> {
    spec: &'a ClusterCriteria,
    cluster_selector: Option<Selector>,
    group_selector: Option<Selector>,
}

impl<'a> Criteria<'a> {
    pub fn new(spec: &'a ClusterCriteria) -> Result<Self> {
        let checked = |selector: &Option<LabelSelector>, field| {
            let place = |failure: Failure| failure.context(format_args!("{field} of {:?}", spec.name));
            selector.as_ref().map(Selector::new).transpose().map_err(place)
        };
        Ok(Self {
            spec,
            cluster_selector: checked(&spec.cluster_selector, "clusterSelector")?,
            group_selector: checked(&spec.cluster_group_selector, "clusterGroupSelector")?,
        })
    }

    pub fn matches(&self, candidate: &Candidate) -> bool {
        through_any(&candidate.groups, |group| self.holds(candidate.cluster, group))
    }

    /// Whether `spec` matches, or might if it and the groups could be read in full. `unreadable` groups may hold anyone.
    pub(crate) fn may_match(spec: &ClusterCriteria, candidate: &Candidate, unreadable: &[&ClusterGroup]) -> bool {
        let widest = Criteria {
            spec,
            cluster_selector: spec.cluster_selector.as_ref().map(Selector::widest),
            group_selector: spec.cluster_group_selector.as_ref().map(Selector::widest),
        };
        let may_be_in = |group: &&ClusterGroup| {
            group.spec.selector.as_ref().is_none_or(|it| Selector::widest(it).matches(candidate.cluster.labels()))
        };
        let mut doubtful =
            candidate.doubtful.iter().map(|(group, _)| *group).chain(unreadable.iter().copied()).filter(may_be_in);
        widest.matches(candidate) || doubtful.any(|group| widest.holds(candidate.cluster, Some(group)))
    }

    fn holds(&self, cluster: &Cluster, group: Option<&ClusterGroup>) -> bool {
        let ClusterCriteria { cluster_name, cluster_group, .. } = self.spec;
        let no_labels = StringMap::new();
        let has_name = || {
            cluster_name == cluster.name_str()
                || cluster.labels().get(label::CLUSTER_DISPLAY_NAME) == Some(cluster_name)
        };
        let tests = [
            (!cluster_name.is_empty()).then(has_name),
            (!cluster_group.is_empty()).then(|| group.is_some_and(|group| cluster_group == group.name_str())),
            self.cluster_selector.as_ref().map(|selector| selector.matches(cluster.labels())),
            self.group_selector
                .as_ref()
                .map(|selector| selector.matches(group.map_or(&no_labels, ResourceExt::labels))),
        ];
        tests.into_iter().flatten().reduce(|all, next| all && next).unwrap_or(false)
    }
}

/// What concerns groups must hold for one single group. A cluster in none is tried with none.
fn through_any(groups: &[&ClusterGroup], holds: impl Fn(Option<&ClusterGroup>) -> bool) -> bool {
    if groups.is_empty() { holds(None) } else { groups.iter().any(|group| holds(Some(group))) }
}

/// Indexes into `spec.targets`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    /// The targets whose options are merged, in order.
    pub merged: Vec<usize>,
    /// All that match, each of which adds its namespace labels and annotations.
    pub matching: Vec<usize>,
}

pub struct Matcher<'a> {
    spec: &'a BundleSpec,
    targets: Vec<Criteria<'a>>,
    restrictions: Vec<Criteria<'a>>,
    /// How many of the leading targets only customize. The rest select, and there is a restriction for each.
    customizations: usize,
}

impl<'a> Matcher<'a> {
    pub fn new(spec: &'a BundleSpec) -> Result<Self> {
        let targets: Vec<_> =
            spec.targets.iter().map(|target| Criteria::new(&target.criteria)).collect::<Result<_>>()?;
        let restrictions: Vec<_> = spec.target_restrictions.iter().map(Criteria::new).collect::<Result<_>>()?;
        let customizations = if restrictions.is_empty() { 0 } else { targets.len().saturating_sub(restrictions.len()) };
        Ok(Self { spec, targets, restrictions, customizations })
    }

    /// Nothing if the cluster is not to get the Bundle. A typo in a group's selector must not read as that, or
    /// its clusters would be emptied, so it fails wherever the group makes a difference.
    pub fn select(&self, candidate: &Candidate) -> Result<Option<Selection>> {
        let selection = self.select_with(candidate.cluster, &candidate.groups);
        for (group, failure) in &candidate.doubtful {
            if self.select_with(candidate.cluster, &[candidate.groups.as_slice(), &[group]].concat()) != selection {
                let group = format!("ClusterGroup {}/{}", group.namespace_str(), group.name_str());
                return Err(failure.clone().context(format_args!("selector of {group}")).on_object(group));
            }
        }
        Ok(selection)
    }

    fn select_with(&self, cluster: &Cluster, groups: &[&ClusterGroup]) -> Option<Selection> {
        let allowed = |group: Option<&ClusterGroup>| {
            self.restrictions.is_empty() || self.restrictions.iter().any(|criteria| criteria.holds(cluster, group))
        };
        let targets = || self.targets.iter().enumerate();
        let (selecting, _) = targets()
            .skip(self.customizations)
            .find(|(_, target)| through_any(groups, |group| target.holds(cluster, group) && allowed(group)))?;
        let matching: Vec<_> = targets()
            .filter(|(_, target)| through_any(groups, |group| target.holds(cluster, group)))
            .map(|(index, _)| index)
            .collect();
        let mut customizations = matching.iter().copied().take_while(|index| *index < self.customizations);
        let merged: Vec<_> = match self.spec.target_customization_mode {
            CustomizationMode::FirstMatch => vec![customizations.next().unwrap_or(selecting)],
            CustomizationMode::AllMatches => std::iter::once(selecting).chain(customizations).collect(),
        };
        let forbids = |index: &usize| self.spec.targets.get(*index).is_some_and(|target| target.do_not_deploy);
        (!forbids(&selecting) && !merged.iter().any(forbids)).then_some(Selection { merged, matching })
    }
}
