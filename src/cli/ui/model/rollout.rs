//! How one Bundle stands on each cluster, by the partitions of its rollout.

use std::collections::{BTreeMap, BTreeSet};

use super::{Mark, Tone};
use crate::api::keys::label;
use crate::api::{Bundle, BundleDeployment, Cluster, ClusterGroup};
use crate::cli::inspect::subject::is_kept_back;
use crate::cli::inspect::survey::Survey;
use crate::controllers::context::{bundle_of, cluster_of};
use crate::k8s::{Key, Meta};
use crate::target::commits::wanted_id;
use crate::target::{Candidate, rollout};

pub struct Rollout {
    pub name: String,
    /// The Bundle's own.
    pub mark: Mark,
    pub counts: (usize, usize),
    /// In order. Every cell's cluster is in at least one.
    pub partitions: Vec<Partition>,
    /// By cluster.
    pub cells: BTreeMap<Key, Cell>,
}

#[derive(Clone)]
pub struct Partition {
    pub name: String,
    pub is_gate: bool,
    pub clusters: BTreeSet<Key>,
}

pub struct Cell {
    pub mark: Mark,
    /// The commit or chart version that was last applied in full. `None` if none was; empty if it has no name.
    pub runs: Option<String>,
    pub has_deployment: bool,
}

impl Cell {
    pub fn of(survey: &Survey, deployment: &BundleDeployment) -> Self {
        let (applied, spec) = (&deployment.status.applied_deployment_id, &deployment.spec);
        let chart = spec.options.helm.as_ref().filter(|_| *applied == spec.deployment_id).map(|it| it.version.clone());
        let version = match deployment.label(label::HELM_OP_NAME) {
            Some(_) => chart.unwrap_or_default(),
            None => survey.commits.running(deployment),
        };
        let runs = (!applied.is_empty()).then_some(version);
        let bundle = bundle_of(deployment).and_then(|key| survey.bundles.get(&key));
        let mark = match Mark::of_standing(&survey.standing(deployment)) {
            Mark { tone: Tone::Busy, .. } if spec.deployment_id != wanted_id(deployment) => Self::not_reached().mark,
            Mark { tone: Tone::Fine, .. } if bundle.as_deref().is_some_and(is_kept_back) => Mark::behind(),
            mark => mark,
        };
        let cell = Self { mark, runs, has_deployment: true };
        match bundle.zip(cluster_of(deployment)) {
            Some((bundle, cluster)) => cell.under(&bundle, &cluster),
            None => cell,
        }
    }

    /// What fails in the Bundle, such as a template, never reaches a deployment's status.
    fn under(self, bundle: &Bundle, cluster: &Key) -> Self {
        let mut own = bundle.status.report.failures.iter().filter(|it| it.condition.is_some() && !it.tolerated);
        let failure = own.find(|it| it.place.cluster.as_ref().is_none_or(|name| *name == cluster.to_string()));
        Self { mark: failure.map_or(self.mark, |it| Mark::new(Tone::Failed, it.reason)), ..self }
    }

    fn not_reached() -> Self {
        Self { mark: Mark::new(Tone::Idle, "Not reached yet"), runs: None, has_deployment: false }
    }
}

impl Rollout {
    pub fn of(survey: &Survey, bundle: &Bundle, candidates: &[Candidate]) -> Self {
        let cell = |it: &BundleDeployment| Some((cluster_of(it)?, Cell::of(survey, it)));
        let mut cells = BTreeMap::from_iter(survey.deployments_of_bundle(bundle).iter().filter_map(|it| cell(it)));
        // Without all three, a partition could show the wrong clusters.
        let is_known =
            survey.lists::<BundleDeployment>() && survey.lists::<Cluster>() && survey.lists::<ClusterGroup>();
        let mut partitions = if is_known { partitions(bundle, candidates, &mut cells) } else { Vec::new() };

        let is_placed = |cluster: &&Key| partitions.iter().any(|it| it.clusters.contains(cluster));
        let clusters = BTreeSet::from_iter(cells.keys().filter(|it| !is_placed(it)).cloned());
        let name = if partitions.is_empty() { "Clusters" } else { "Outside the rollout" };
        partitions.extend((!clusters.is_empty()).then(|| Partition { name: name.into(), is_gate: false, clusters }));

        let subject = survey.subject_of(bundle);
        Self {
            name: bundle.name_str().into(),
            mark: Mark::of_subject(&subject),
            counts: subject.counts,
            partitions,
            cells,
        }
    }
}

/// Adds a cell for each target that has no deployment yet.
fn partitions(bundle: &Bundle, candidates: &[Candidate], cells: &mut BTreeMap<Key, Cell>) -> Vec<Partition> {
    // A mapping to another namespace shows in the deployments that it has led to.
    let namespaces = BTreeSet::from_iter(cells.keys().map(|key| key.namespace.clone()));
    let is_in_reach = |it: &&Candidate| {
        let namespace = it.cluster.namespace_str();
        !it.cluster.is_deleting() && (namespace == bundle.namespace_str() || namespaces.contains(namespace))
    };
    let Ok((targets, partitions)) = rollout::layout(&bundle.spec, candidates.iter().filter(is_in_reach)) else {
        return Vec::new();
    };
    let keys = Vec::from_iter(targets.iter().map(|it| Key::of(it.cluster)));
    // The controller may leave out clusters that the targets match, and its count says so.
    if bundle.status.summary.desired_ready > cells.len() {
        keys.iter()
            .for_each(|key| _ = cells.entry(key.clone()).or_insert_with(|| Cell::not_reached().under(bundle, key)));
    }
    let partition = |(at, it): (usize, rollout::Partition)| Partition {
        name: if it.status.name.is_empty() { format!("Partition {}", at + 1) } else { it.status.name },
        is_gate: it.is_gate,
        clusters: it
            .members
            .iter()
            .filter_map(|at| keys.get(*at))
            .filter(|it| cells.contains_key(it))
            .cloned()
            .collect(),
    };
    partitions.into_iter().enumerate().map(partition).collect()
}
