//! `dependsOn`: whether the bundles that a deployment needs are ready on its cluster.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use strum::IntoEnumIterator;

use crate::api::{Bundle, BundleDeployment, BundleRef, BundleState, GitRepo, Reason};
use crate::controllers::context::{Context, bundle_of, git_repo_of};
use crate::deploy::Deployer;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta, Queue};
use crate::status::{MAX_LISTED_CHILDREN, dependencies_of, deployment_standing};
use crate::target::Selector;

/// For how long a dependency may be absent before that is a failure. Another GitRepo may be about to bring it.
const GRACE: Duration = Duration::from_secs(45);

/// `None` if it depends on nothing.
pub fn check(deployer: &Deployer, deployment: &BundleDeployment, queue: &Queue) -> Option<StepResult> {
    let graph = Graph { deployer, own: deployment, queue };
    let references = &deployment.spec.depends_on;
    (!references.is_empty()).then(|| match graph.find_cycle() {
        Err(failure) => failure.into(),
        Ok(()) => references.iter().map(|reference| StepResult::from(graph.check(reference))).collect(),
    })
}

/// The first entry that means no deployment of this cluster.
pub fn absent<'a>(deployer: &Deployer, deployment: &'a BundleDeployment, queue: &Queue) -> Option<&'a BundleRef> {
    let graph = Graph { deployer, own: deployment, queue };
    let is_absent = |it: &&BundleRef| {
        (!it.name.is_empty() || it.selector.is_some()) && graph.resolve(deployment, it).is_ok_and(|all| all.is_empty())
    };
    deployment.spec.depends_on.iter().find(is_absent)
}

/// How soon an `absent` entry is a mistake. `None` while its Bundle may be on its way here. An agent sees no Bundles, so
/// it cannot tell a mistake from a rollout, and waits as long as for anything else.
pub fn not_found(
    context: Option<&Context>,
    deployment: &BundleDeployment,
    reference: &BundleRef,
) -> Option<(Duration, Failure)> {
    if context.is_some_and(|context| may_arrive(context, deployment, reference)) {
        return None;
    }
    let what = match reference.name.as_str() {
        "" => format!("that matches the selector {}", serde_json::json!(reference.selector)),
        name => name.to_owned(),
    };
    let message = format!("dependsOn: this cluster has no bundle {what}; correct that, or have it target the cluster");
    Some((if context.is_some() { GRACE } else { Duration::MAX }, Failure::new(Reason::DependencyNotFound, message)))
}

/// A rollout may not have come this far, or the commit that both are in is still being built.
fn may_arrive(context: &Context, deployment: &BundleDeployment, reference: &BundleRef) -> bool {
    let Some(own) = bundle_of(deployment).and_then(|key| context.bundles.get(&key)) else { return false };
    let selector = reference.selector.as_ref().and_then(|selector| Selector::new(selector).ok());
    let is_meant = |bundle: &Bundle| match reference.name.as_str() {
        "" => selector.as_ref().is_some_and(|selector| selector.matches(bundle.labels())),
        name => bundle.name_str() == name,
    };
    let is_fanning_out = |bundle: &Bundle| {
        bundle.status.report.observed_generation != bundle.generation() || bundle.status.summary.pending > 0
    };
    let is_being_built = |repo: Arc<GitRepo>| {
        let children = &repo.status.source.summary.non_ready_resources;
        let mut unbuilt = children.iter().filter(|it| it.bundle_state == Some(BundleState::Pending));
        // A full list may have left it out.
        children.len() >= MAX_LISTED_CHILDREN
            || unbuilt.any(|it| reference.name.is_empty() || it.name == reference.name)
    };
    context.bundles.in_namespace(own.namespace_str()).iter().any(|it| is_meant(it) && is_fanning_out(it))
        || git_repo_of(&own).and_then(|key| context.git_repos.get(&key)).is_some_and(is_being_built)
}

/// What to call a dependency that is waited for. One that was not ready anyway keeps its state while it lags, since new
/// words would start the wait's time-out again at every push.
fn awaited_state(state: BundleState, accepted: &[BundleState], is_lagging: bool) -> Option<BundleState> {
    if accepted.contains(&state) { is_lagging.then_some(BundleState::WaitApplied) } else { Some(state) }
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
        let unknown = |state| {
            let all = BundleState::iter().map(|state| state.to_string()).collect::<Vec<_>>().join(", ");
            Failure::new(Reason::SpecInvalid, format!("dependsOn: acceptedStates has {state:?}; use one of {all}"))
        };
        let accepted = reference.accepted_states.iter().map(|state| state.parse().map_err(|_| unknown(state)));
        let accepted: Vec<BundleState> = accepted.collect::<Result<_>>()?;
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
            let state = awaited_state(standing.state, &accepted, lag.is_some())?;
            Some(StepResult::waiting(format!("waiting for bundle {}, which is {state}", other.name_str())))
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

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::api::BundleState::{Modified, OutOfSync, Ready, WaitApplied};

    #[rstest]
    #[case::met(Ready, false, None)]
    #[case::met_by_another_accepted_state(Modified, false, None)]
    #[case::ready_at_the_commit_before(Ready, true, Some(WaitApplied))]
    #[case::unmet(OutOfSync, false, Some(OutOfSync))]
    #[case::unmet_at_the_commit_before(OutOfSync, true, Some(OutOfSync))]
    fn a_lag_changes_only_a_state_that_would_have_done(
        #[case] state: BundleState,
        #[case] is_lagging: bool,
        #[case] expected: Option<BundleState>,
    ) {
        assert_eq!(awaited_state(state, &[Ready, Modified], is_lagging), expected);
    }
}
