//! Tells a cluster that a Bundle has let go of from one that it has lost by a slip.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::commits::OlderCommits;
use super::matching::{Candidate, Criteria, Matcher};
use super::{Selector, Target};
use crate::api::deletion::{Annotation, Departure, FannedOut, Leaving};
use crate::api::keys::annotation;
use crate::api::{Bundle, BundleDeployment, BundleSpec, ClusterCriteria, ClusterGroup};
use crate::error_handling::Result;
use crate::fingerprint::stable_hash;
use crate::k8s::Meta;

pub fn selects(spec: &BundleSpec, candidate: &Candidate) -> Result<bool> {
    Ok(Matcher::new(spec)?.select(candidate)?.is_some())
}

/// The criteria that bring a Bundle to clusters, as opposed to customizing it.
fn selecting(spec: &BundleSpec) -> impl Iterator<Item = &ClusterCriteria> {
    let unrestricted =
        spec.targets.iter().filter(|target| spec.target_restrictions.is_empty() && !target.do_not_deploy);
    spec.target_restrictions.iter().chain(unrestricted.map(|target| &target.criteria))
}

/// It changes with an edit, to the criteria or to the groups that they pick. It does not when clusters come and go.
fn hash(criteria: &ClusterCriteria, groups: &[&ClusterGroup]) -> u32 {
    let selector = criteria.cluster_group_selector.as_ref().and_then(|selector| Selector::new(selector).ok());
    let is_picked = |group: &ClusterGroup| {
        group.name_str() == criteria.cluster_group || selector.as_ref().is_some_and(|it| it.matches(group.labels()))
    };
    let picked = groups.iter().filter(|group| is_picked(group));
    let selectors: BTreeSet<_> = picked.map(|group| serde_json::json!(group.spec.selector).to_string()).collect();
    let unnamed = serde_json::json!((ClusterCriteria { name: String::new(), ..criteria.clone() }, selectors));
    (stable_hash(&[&unnamed.to_string()]) >> 32) as u32
}

pub fn fanned_out(bundle: &Bundle, groups: &[&ClusterGroup]) -> FannedOut {
    let targets = selecting(&bundle.spec).map(|criteria| hash(criteria, groups)).collect();
    FannedOut { generation: bundle.generation(), targets }
}

/// Gives a target's deployment its annotations: those of others that it has, and no order to leave.
pub fn annotate_as_targeted(
    wanted: &mut BundleDeployment,
    current: Option<&BundleDeployment>,
    target: &Target,
    stamp: &str,
    commit_of: impl Fn(&BundleDeployment) -> String,
) {
    let mut annotations = current.map(|current| current.annotations().clone()).unwrap_or_default();
    let written_anew = [annotation::PATH, annotation::PUSH, annotation::LEAVING, annotation::LEFT_AT];
    annotations.retain(|key, _| !written_anew.contains(&key.as_str()));
    annotations.append(wanted.annotations_mut());
    if target.desired.as_ref().is_ok_and(|desired| desired.deployment_id == wanted.spec.staged_deployment_id) {
        annotations.insert(FannedOut::KEY.into(), stamp.into());
    } else if let Some(earlier) = current.and_then(FannedOut::on) {
        // A cluster's labels change what is wanted without changing the Bundle's generation.
        annotations.insert(FannedOut::KEY.into(), FannedOut { generation: 0, ..earlier }.text());
    }
    let newest_id = target.desired.as_ref().map_or("", |desired| &desired.deployment_id);
    match current
        .map(|current| OlderCommits::of(current, newest_id, || commit_of(current)))
        .filter(|older| !older.0.is_empty())
    {
        Some(older) => annotations.insert(OlderCommits::KEY.into(), older.text()),
        None => annotations.remove(OlderCommits::KEY),
    };
    wanted.metadata.annotations = Some(annotations);
    super::safeguards::annotate_deployment(wanted);
}

/// For a deployment on a cluster that `spec` no longer targets. A slip comes with the words that name it.
pub fn departure(
    spec: &BundleSpec,
    deployment: &BundleDeployment,
    candidates: &[Candidate],
    groups: &[&ClusterGroup],
) -> (Departure, String) {
    let before = FannedOut::on(deployment).map(|stamp| stamp.targets).unwrap_or_default();
    let matches_none = |criteria: &&ClusterCriteria| {
        Criteria::new(criteria).map_or(true, |criteria| !candidates.iter().any(|candidate| criteria.matches(candidate)))
    };
    match selecting(spec).filter(|criteria| !before.contains(&hash(criteria, groups))).find(matches_none) {
        Some(slip) => (Departure::Mistargeted, words_for(slip)),
        None => (Departure::Untargeted, String::new()),
    }
}

fn words_for(slip: &ClusterCriteria) -> String {
    format!("the target {} matches no cluster", serde_json::json!(slip))
}

/// Whether `spec` has the target that the words of a slip name.
pub fn has_target(spec: &BundleSpec, slip: &str) -> bool {
    selecting(spec).any(|criteria| words_for(criteria) == slip)
}

/// For a deployment whose Bundle is removed. A slip in a target is not forgiven because the folder was renamed.
pub fn after_removal(deployment: &BundleDeployment) -> (Departure, String) {
    match Leaving::of(deployment).filter(|leaving| leaving.departure == Departure::Mistargeted) {
        Some(leaving) => (leaving.departure, leaving.slip().to_owned()),
        None => (Departure::Removed, String::new()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::Cluster;
    use crate::target::candidates;

    fn bundle(targets: Value) -> Bundle {
        serde_json::from_value(json!({"spec": {"targets": targets}})).unwrap()
    }

    #[rstest::rstest]
    #[case::a_label_was_removed(json!([{"clusterGroup": "empty"}]), json!([{"clusterGroup": "empty"}]), false)]
    #[case::moved_to_another_cluster(json!([{"clusterName": "a"}]), json!([{"clusterName": "b"}]), false)]
    #[case::a_mistyped_group(json!([{"clusterName": "a"}]), json!([{"clusterGroup": "prdo"}]), true)]
    #[case::a_mistyped_selector(json!([{"clusterName": "a"}]), json!([{"clusterSelector": {"matchLabels": {"x": "y"}}}]), true)]
    #[case::one_of_two(json!([{"clusterName": "a"}, {"clusterName": "b"}]), json!([{"clusterName": "aa"}, {"clusterName": "b"}]), true)]
    #[case::one_that_was_always_empty(json!([{"clusterName": "a"}, {"clusterName": "x"}]), json!([{"clusterName": "x"}]), false)]
    #[case::renamed(json!([{"name": "old", "clusterGroup": "empty"}]), json!([{"name": "new", "clusterGroup": "empty"}]), false)]
    #[case::a_deleted_group(json!([{"clusterGroup": "gone"}]), json!([{"clusterGroup": "gone"}]), true)]
    fn only_an_edit_that_matches_nothing_is_a_slip(#[case] before: Value, #[case] after: Value, #[case] is_slip: bool) {
        let named = |name: &str| json!({"metadata": {"name": name, "namespace": "fleet"}});
        let clusters: [Cluster; 2] = ["a", "b"].map(|name| serde_json::from_value(named(name)).unwrap());
        let [empty, gone]: [ClusterGroup; 2] =
            ["empty", "gone"].map(|name| serde_json::from_value(named(name)).unwrap());
        let stamp = fanned_out(&bundle(before), &[&empty, &gone]).text();
        let deployment = serde_json::from_value(json!({"metadata": {"annotations": {FannedOut::KEY: stamp}}})).unwrap();
        let (found, words) = departure(&bundle(after).spec, &deployment, &candidates(&clusters, [&empty]), &[&empty]);
        assert_eq!((found == Departure::Mistargeted, words.contains("matches no cluster")), (is_slip, is_slip));
    }
}
