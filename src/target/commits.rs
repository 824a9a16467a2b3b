//! Which commit a cluster runs. A deployment's commit label is its Bundle's, and moves on while a pause, a window or a
//! rollout keeps the cluster where it was; so the commits of its older IDs are noted beside it.

use serde::{Deserialize, Serialize};

use crate::api::deletion::Annotation;
use crate::api::keys::{annotation, label};
use crate::api::{BundleDeployment, StringMap};
use crate::k8s::Meta;

/// By deployment ID. The newest ID is never among them.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct OlderCommits(pub StringMap);

impl Annotation for OlderCommits {
    const KEY: &str = annotation::OLDER_COMMITS;
}

impl OlderCommits {
    /// It changes only when `newest_id` does, so it costs no write of its own.
    pub fn of(current: &BundleDeployment, newest_id: &str, its_commit: impl FnOnce() -> String) -> Self {
        let (Self(mut older), promoted) = (Self::on(current).unwrap_or_default(), &current.spec.deployment_id);
        if promoted != newest_id && !promoted.is_empty() && !older.contains_key(promoted) {
            older.retain(|id, _| *id == current.status.applied_deployment_id);
            older.insert(promoted.clone(), its_commit());
        }
        older.remove(newest_id);
        Self(older)
    }
}

/// The commit that was last applied in full, or else the first that the cluster was given. Empty if it was given none.
/// `newest` is the commit of its newest ID.
pub(crate) fn running_commit(deployment: &BundleDeployment, newest: String) -> String {
    let ids = [&deployment.status.applied_deployment_id, &deployment.spec.deployment_id];
    let Some(id) = ids.into_iter().find(|id| !id.is_empty()) else { return String::new() };
    let older = OlderCommits::on(deployment).and_then(|mut older| older.0.remove(id));
    older.unwrap_or(newest)
}

/// The commit or chart version whose orders it is carrying out.
pub(crate) fn ordering_version(deployment: &BundleDeployment) -> &str {
    let chart = deployment.spec.options.helm.as_ref().map(|helm| helm.version.as_str());
    deployment.annotation(annotation::LEFT_AT).or(deployment.label(label::COMMIT)).or(chart).unwrap_or_default()
}

/// The ID that it has to run to be up to date. Empty if a rollout has not so much as staged that one.
pub(crate) fn wanted_id(deployment: &BundleDeployment) -> &str {
    let staged = &deployment.spec.staged_deployment_id;
    if OlderCommits::on(deployment).is_some_and(|older| older.0.contains_key(staged)) { "" } else { staged }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;

    /// The ID of the commit `A` is `a`.
    fn push(deployment: &mut BundleDeployment, id: &str, is_promoted: bool) {
        let older = OlderCommits::of(deployment, id, || deployment.labels()[label::COMMIT].clone()).text();
        deployment.annotations_mut().insert(OlderCommits::KEY.into(), older);
        deployment.labels_mut().insert(label::COMMIT.into(), id.to_uppercase());
        if is_promoted {
            (deployment.spec.deployment_id, deployment.spec.staged_deployment_id) = (id.into(), id.into());
        }
    }

    /// `+a` pushes and promotes, `?a` pushes behind a gate, and `=a` is the cluster's report.
    #[rstest::rstest]
    #[case::never_promoted("?a", "", "")]
    #[case::up_to_date("+a =a +b =b", "B", "b")]
    #[case::on_its_way("+a =a +b +c", "A", "c")]
    #[case::behind_a_gate("+a =a ?b ?c", "A", "")]
    #[case::applied_after_the_next_push("+a =a +b ?c =b", "B", "")]
    #[case::reverted("+a =a ?b ?a", "A", "a")]
    fn a_cluster_runs(#[case] story: &str, #[case] commit: &str, #[case] wanted: &str) {
        let mut deployment = BundleDeployment::default();
        for event in story.split(' ') {
            match event.split_at(1) {
                ("=", id) => deployment.status.applied_deployment_id = id.into(),
                (how, id) => push(&mut deployment, id, how == "+"),
            }
        }
        let newest = deployment.label(label::COMMIT).unwrap().to_owned();
        assert_eq!((running_commit(&deployment, newest).as_str(), wanted_id(&deployment)), (commit, wanted));
    }
}
