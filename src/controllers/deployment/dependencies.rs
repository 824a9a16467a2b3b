//! `dependsOn`: whether the bundles that a deployment needs are ready on its cluster.

use std::collections::HashSet;
use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{BundleDeployment, BundleRef, BundleState, Reason};
use crate::deploy::Deployer;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta, Queue};
use crate::status::{dependencies_of, deployment_standing};

/// `None` if it depends on nothing.
pub fn check(deployer: &Deployer, deployment: &BundleDeployment, queue: &Queue) -> Option<StepResult> {
    let graph = Graph { deployer, own: deployment, queue };
    let references = &deployment.spec.depends_on;
    (!references.is_empty()).then(|| match graph.find_cycle() {
        Err(failure) => failure.into(),
        Ok(()) => references.iter().map(|reference| StepResult::from(graph.check(reference))).collect(),
    })
}

struct Graph<'a> {
    deployer: &'a Deployer,
    own: &'a BundleDeployment,
    queue: &'a Queue,
}

impl Graph<'_> {
    /// Whoever is looked at is followed, so that its next change wakes us.
    fn resolve(&self, from: &BundleDeployment, reference: &BundleRef) -> Result<Vec<Arc<BundleDeployment>>> {
        let upstream = &self.deployer.upstream;
        let named = Some(reference.name.as_str()).filter(|name| !name.is_empty());
        self.deployer.follow(self.own.name_str(), named);
        let candidates = match named {
            Some(name) => Vec::from_iter(upstream.deployments.get(&Key::new(&upstream.namespace, name))),
            None => upstream.deployments.in_namespace(&upstream.namespace),
        };
        dependencies_of(from, reference, candidates)
    }

    fn check(&self, reference: &BundleRef) -> Result<StepResult> {
        let accepted: Vec<BundleState> =
            reference.accepted_states.iter().filter_map(|state| state.parse().ok()).collect();
        let accepted = if accepted.is_empty() { vec![BundleState::Ready] } else { accepted };
        let matches = self.resolve(self.own, reference)?;
        if matches.is_empty() && !reference.name.is_empty() {
            return Ok(StepResult::waiting(format!(
                "waiting for bundle {}, which is not deployed to this cluster",
                reference.name
            )));
        } else if matches.is_empty() && reference.selector.is_some() {
            return Ok(StepResult::waiting("waiting for a bundle that matches the selector in dependsOn"));
        }
        let wait = |other: &Arc<BundleDeployment>| {
            let standing = deployment_standing(other, &other.spec.staged_deployment_id, None);
            // A push that changes both must not find the dependency ready as it was before.
            let lag = self
                .deployer
                .siblings
                .lag(self.own, other)
                .inspect(|left| self.queue.add_after(Key::of(self.own), *left));
            let state = if lag.is_some() { BundleState::WaitApplied } else { standing.state };
            let is_met = lag.is_none() && accepted.contains(&state);
            (!is_met).then(|| StepResult::waiting(format!("waiting for bundle {}, which is {state}", other.name_str())))
        };
        Ok(matches.iter().filter_map(wait).collect())
    }

    /// Breadth first, so the loop that is named is the shortest. Each entry has the position of the one that led to it.
    fn find_cycle(&self) -> Result<()> {
        let mut reached = vec![(Arc::new(self.own.clone()), 0)];
        let mut names = HashSet::new();
        for position in 0.. {
            let Some((from, _)) = reached.get(position).cloned() else { break };
            for next in
                from.spec.depends_on.iter().flat_map(|reference| self.resolve(&from, reference).unwrap_or_default())
            {
                if next.name_str() == self.own.name_str() {
                    let back = std::iter::successors(Some(position), |at| {
                        reached.get(*at).filter(|_| *at > 0).map(|entry| entry.1)
                    });
                    let mut path: Vec<&str> =
                        back.filter_map(|at| reached.get(at)).map(|entry| entry.0.name_str()).collect();
                    path.reverse();
                    let message = format!(
                        "dependsOn goes in a circle: {} -> {}; remove one of these",
                        path.join(" -> "),
                        next.name_str()
                    );
                    return Err(Failure::new(Reason::DependencyCycle, message));
                }
                if names.insert(next.name_any()) {
                    reached.push((next, position));
                }
            }
        }
        Ok(())
    }
}
