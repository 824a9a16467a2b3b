//! What is not known about one Bundle on one cluster. No I/O.

use crate::api::deletion::{Annotation, Departure, FannedOut, Hold, Leaving, SourceRef};
use crate::api::{Bundle, BundleDeployment, ConditionType, FailureEntry, Truth};
use crate::bundle::overrides::Overrides;
use crate::bundle::sync::removal;
use crate::deploy::model::intent::{Intent, Silence};
use crate::k8s::Meta;
use crate::status::has_no_target;
use crate::target::Candidate;
use crate::target::leaving::selects;

/// What moves into a Bundle whose targets match no cluster is wanted nowhere, which is hardly meant.
pub fn stray(bundle: &Bundle, deployment: Option<&BundleDeployment>) -> Option<Hold> {
    let name = bundle.name_str();
    match deployment.map(Leaving::of) {
        _ if bundle.is_deleting() || removal(bundle).is_some() => None,
        Some(None) => None,
        Some(Some(leaving)) if leaving.departure == Departure::Mistargeted => Some(Hold::Typo(leaving.slip().into())),
        _ if bundle.status.report.observed_generation != bundle.generation() || bundle.status.partitions.is_empty() => {
            Some(Hold::Pending(format!("bundle {name} has not been matched with the clusters yet")))
        }
        _ => has_no_target(bundle).then(|| Hold::Typo(format!("the targets of bundle {name} match no cluster"))),
    }
}

pub fn has_rendered_nothing(deployment: &BundleDeployment) -> bool {
    let (spec, status) = (&deployment.spec, &deployment.status);
    let is_empty = match &status.intent {
        Some(said) => said.count == 0 && said.deployment_id == spec.deployment_id && said.unknown.is_empty(),
        None => status.resources.is_empty() && status.applied_deployment_id == spec.deployment_id,
    };
    is_empty && !spec.deployment_id.is_empty() && !spec.options.allow_empty
}

/// Why it is not known what the newest version of a Bundle wants on this cluster.
pub fn silence(
    bundle: &Bundle,
    deployment: Option<&BundleDeployment>,
    candidate: &Candidate,
    is_in_scope: bool,
) -> Option<Hold> {
    let name = bundle.name_str();
    let is_its_own =
        |it: &&BundleDeployment| SourceRef::of(it).is_some_and(|of| of.namespace == bundle.namespace_str());
    let staying = deployment.filter(is_its_own).filter(|it| Leaving::of(it).is_none());
    let is_wanted = !bundle.is_deleting() && removal(bundle).is_none() && is_in_scope;
    match if is_wanted { selects(&bundle.spec, candidate) } else { Ok(false) } {
        Ok(true) => {}
        Ok(false) if staying.is_some() && removal(bundle).is_some() && Overrides::of(bundle).paused => {
            return Some(Silence::Paused.hold(name));
        }
        Ok(false) => return staying.map(|_| Hold::Pending(format!("bundle {name} is about to leave this cluster"))),
        Err(failure) => return Some(Hold::Unknown(format!("bundle {name} cannot be targeted: {failure}"))),
    }
    let is_current = |it: &&BundleDeployment| FannedOut::on(*it).is_some_and(|it| it.generation == bundle.generation());
    match staying.filter(is_current).map(Intent::of) {
        Some(Intent::Wants(_)) => None,
        Some(Intent::Unknown(silence)) => Some(silence.hold(name)),
        None => Some(not_fanned_out(bundle, candidate)),
    }
}

fn not_fanned_out(bundle: &Bundle, candidate: &Candidate) -> Hold {
    let (name, report, cluster) = (bundle.name_str(), &bundle.status.report, candidate.to_string());
    let is_current = report.observed_generation == bundle.generation();
    // A rollout that has timed out still freezes the clusters that it has not reached.
    let is_of_a_stage = |it: &&FailureEntry| it.condition.is_some_and(|stage| stage != ConditionType::Reconciling);
    let mut own = report.failures.iter().filter(is_of_a_stage).filter(|failure| !failure.tolerated);
    let has_finished = report.condition(ConditionType::Accepted).is_some_and(|it| it.status != Truth::Unknown);
    match own.find(|failure| failure.place.cluster.as_ref().is_none_or(|place| *place == cluster)) {
        Some(failure) if is_current => Hold::Unknown(format!("bundle {name} cannot be deployed ({})", failure.reason)),
        _ if is_current && has_finished && bundle.spec.rollout_strategy.is_some() => Silence::Gated.hold(name),
        _ => Hold::Pending(format!("bundle {name} has not reached this cluster yet")),
    }
}
