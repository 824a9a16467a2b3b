//! Finds bundles that wait for each other. No I/O.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use kube::ResourceExt;

use crate::api::keys::label;
use crate::api::{Bundle, BundleDeployment, Reason};
use crate::cli::checkout::{folder_of, path_of};
use crate::error_handling::Failure;
use crate::k8s::Meta;
use crate::names;
use crate::status::dependencies_of;

/// What `dependsOn` means if the GitRepo has a certain name.
pub struct Graph<'a> {
    bundles: &'a [Bundle],
    names: Vec<String>,
    /// By position, the positions that each bundle waits for.
    needs: Vec<Vec<usize>>,
    /// The GitRepo's name, if it is only read from the names in `dependsOn`.
    guess: Option<&'a str>,
}

/// The Bundles were built for a GitRepo named `built_as`. Unless that name is certain, there is also a graph for each
/// name under which some entry means one of them.
pub fn graphs<'a>(bundles: &'a [Bundle], built_as: &str, is_certain: bool) -> Vec<Graph<'a>> {
    let entries = bundles.iter().flat_map(|bundle| &bundle.spec.depends_on);
    let mut wanted: BTreeSet<&str> = entries.map(|entry| entry.name.as_str()).collect();
    wanted.retain(|name| !is_certain && bundles.iter().all(|bundle| bundle.name_str() != *name));
    let guesses: BTreeSet<&str> =
        wanted.iter().flat_map(|name| name.match_indices('-').map(|(end, _)| &name[..end])).collect();
    let names_under = |guess: Option<&str>| -> Vec<String> {
        let name = |bundle: &Bundle| {
            let generated = |repo| names::bundle_name(repo, path_of(bundle), None);
            guess.filter(|_| generated(built_as) == bundle.name_str()).map_or_else(|| bundle.name_any(), generated)
        };
        bundles.iter().map(name).collect()
    };
    let named = std::iter::once(None).chain(guesses.into_iter().map(Some)).map(|guess| (names_under(guess), guess));
    named
        .filter(|(names, guess)| guess.is_none() || names.iter().any(|name| wanted.contains(name.as_str())))
        .map(|(names, guess)| Graph::new(bundles, names, guess))
        .collect()
}

impl<'a> Graph<'a> {
    fn new(bundles: &'a [Bundle], names: Vec<String>, guess: Option<&'a str>) -> Self {
        let deployments: Vec<_> = bundles.iter().zip(&names).map(|(bundle, name)| deployment(bundle, name)).collect();
        let positions: HashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();
        let needs = |(own, from): (usize, &Arc<BundleDeployment>)| {
            let meant =
                from.spec.depends_on.iter().filter_map(|entry| dependencies_of(from, entry, deployments.clone()).ok());
            let meant = meant.flatten().filter_map(|other| positions.get(other.name_str()).copied());
            // A folder may well wait for its namesake in another repository.
            meant.filter(|other| guess.is_none() || *other != own).collect()
        };
        let needs = deployments.iter().enumerate().map(needs).collect();
        Self { bundles, names, needs, guess }
    }

    /// The shortest circle through each bundle that is in no earlier one, as positions.
    pub fn cycles(&self, is_deployed: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
        let mut cycles: Vec<Vec<usize>> = Vec::new();
        for start in (0..self.needs.len()).filter(|start| is_deployed(*start)) {
            if !cycles.iter().any(|cycle| cycle.contains(&start)) {
                cycles.extend(self.cycle_through(start, &is_deployed));
            }
        }
        cycles
    }

    fn cycle_through(&self, start: usize, is_deployed: impl Fn(usize) -> bool) -> Option<Vec<usize>> {
        let (mut reached_from, mut pending) = (HashMap::new(), VecDeque::from([start]));
        while let Some(from) = pending.pop_front() {
            for &next in self.needs[from].iter().filter(|next| is_deployed(**next)) {
                if next == start {
                    let mut cycle =
                        Vec::from_iter(std::iter::successors(Some(from), |at| reached_from.get(at).copied()));
                    cycle.reverse();
                    return Some(cycle);
                }
                reached_from.entry(next).or_insert_with(|| {
                    pending.push_back(next);
                    from
                });
            }
        }
        None
    }

    /// `place` says on which cluster.
    pub fn failure(&self, cycle: &[usize], place: &str) -> Option<Failure> {
        let first = *cycle.first()?;
        let path: Vec<&str> = cycle.iter().chain([&first]).map(|at| self.names[*at].as_str()).collect();
        let proviso = self.guess.map(|name| format!(", if the GitRepo is named {name} (say so with --name)"));
        let path = path.join(" -> ");
        let message =
            format!("dependsOn goes in a circle{place}: {path}{}; remove one of these", proviso.unwrap_or_default());
        let failure = Failure::new(Reason::DependencyCycle, message);
        Some(failure.in_file(folder_of(&self.bundles[first]), None).in_bundle(&self.names[first]))
    }
}

/// As much of a BundleDeployment as `dependsOn` looks at.
fn deployment(bundle: &Bundle, name: &str) -> Arc<BundleDeployment> {
    let mut deployment = BundleDeployment::default();
    deployment.metadata.name = Some(name.into());
    deployment.labels_mut().extend(bundle.labels().clone());
    deployment.labels_mut().insert(label::BUNDLE_NAME.into(), name.into());
    deployment.labels_mut().insert(label::BUNDLE_NAMESPACE.into(), bundle.namespace_str().into());
    deployment.spec.depends_on.clone_from(&bundle.spec.depends_on);
    Arc::new(deployment)
}
