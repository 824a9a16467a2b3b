//! What a verb would delete. What cannot be found out is said, and never reads as nothing.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::deletion::{Clearance, Leaving};
use crate::api::{Bundle, BundleDeployment, Reason};
use crate::cli::checkout::prunes::Prunes;
use crate::cli::inspect::approve::held_deletions;
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::inspect::survey::Survey;
use crate::cli::output::counted;
use crate::controllers::context::cluster_of;
use crate::deploy::model::intent::listed;
use crate::deploy::model::object::ObjectId;
use crate::k8s::Meta;

/// The clusters, by object.
type Objects = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Default, Hash)]
pub struct Losses {
    pub certain: Objects,
    /// There are more such than the statuses list.
    pub is_cut_short: bool,
    /// The gate may still keep or hold these.
    pub possible: Objects,
    /// Deleted so that they can run again.
    pub reruns: Objects,
    /// Why deletions are held now.
    pub reasons: BTreeSet<String>,
    /// What would be held or fail, and what could not be found out.
    pub doubts: BTreeSet<String>,
}

impl From<Prunes> for Losses {
    fn from(Prunes { prunes, may_prune, warnings }: Prunes) -> Self {
        Self { certain: prunes, possible: may_prune, doubts: warnings, ..Self::default() }
    }
}

impl Losses {
    /// Nothing but the doubts about what cannot be seen from here.
    pub(super) fn unseen(survey: &Survey, subject: &Subject) -> Self {
        let doubt = if !survey.lists::<BundleDeployment>() || !survey.lists::<Bundle>() {
            Some("you may not list all Bundles and BundleDeployments, so their objects cannot be shown")
        } else if subject.kind == Kind::Cluster && subject.counts.1 > survey.deployments_of(subject).len() {
            Some("it also has bundles of other namespaces, whose objects only a page for all namespaces can show")
        } else {
            None
        };
        Self { doubts: doubt.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (own, others) in [(&mut self.certain, other.certain), (&mut self.possible, other.possible)] {
            others.into_iter().for_each(|(object, clusters)| own.entry(object).or_default().extend(clusters));
        }
        self.doubts.extend(other.doubts);
    }
}

fn add(objects: &mut Objects, deployment: &BundleDeployment, more: impl IntoIterator<Item = impl ToString>) {
    for object in more {
        objects.entry(object.to_string()).or_default().extend(cluster_of(deployment).map(|it| it.to_string()));
    }
}

pub fn of_sync(survey: &Survey, subject: &Subject) -> Losses {
    let mut losses = Losses::unseen(survey, subject);
    for deployment in survey.deployments_below(subject) {
        add(&mut losses.reruns, &deployment, listed(&deployment).filter(ObjectId::is_job));
        let extra = deployment.status.modified_status.iter().filter(|it| it.delete);
        let extra = extra.map(|it| ObjectId::new(&it.api_version, &it.kind, &it.namespace, &it.name));
        add(&mut losses.possible, &deployment, extra);
    }
    losses
}

/// By each deployment's own status, which its cluster's trouble hides from all other views: an approval outlasts that.
pub fn held(survey: &Survey, subject: &Subject) -> Losses {
    let mut losses = Losses::unseen(survey, subject);
    losses.reasons = held_deletions(survey, subject).into_iter().map(|cause| cause.message).collect();
    survey.deployments_below(subject).iter().for_each(|deployment| add_held(&mut losses, deployment));
    losses
}

fn add_held(losses: &mut Losses, deployment: &BundleDeployment) {
    let intent = deployment.status.intent.as_ref();
    let (named, count) = intent.map_or((&[][..], 0), |intent| (&intent.held, intent.held_count));
    let place = || {
        format!(
            "bundle {} on {}",
            deployment.name_str(),
            cluster_of(deployment).map(|it| it.to_string()).unwrap_or_default()
        )
    };
    let is_emptied = deployment.status.report.failures.iter().any(|failure| failure.reason == Reason::EmptyRender);
    if is_emptied || Leaving::of(deployment).is_some() {
        add(&mut losses.possible, deployment, listed(deployment).filter(|id| !named.contains(&id.to_string())));
    } else if named.is_empty() && intent.is_some_and(|intent| intent.needs_clearance) {
        losses.doubts.insert(format!("{} has something to delete too, and has not said what", place()));
    }
    match Clearance::of(deployment).and_then(|it| it.hold).filter(|hold| !hold.can_be_lifted() && count > 0) {
        None => add(&mut losses.certain, deployment, named),
        Some(hold) => {
            add(&mut losses.possible, deployment, named);
            let words = "but what only spec.confirmDeletion holds there goes once that ends, with no further question";
            losses.doubts.insert(format!("nothing is deleted yet where {}; {words}", hold.awaited()));
        }
    }
    if count > named.len() {
        losses.is_cut_short = true;
        losses.doubts.insert(format!(
            "{} holds {} that its status does not list",
            place(),
            counted(count - named.len(), "more object")
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::keys::annotation;

    /// Gives the objects that go, those that may, and words that are among the doubts.
    #[rstest::rstest]
    #[case::held(json!({"held": ["Secret n/a"], "heldCount": 1}), json!({}), "Secret n/a", "", "")]
    #[case::cut_short(json!({"held": ["Secret n/a"], "heldCount": 31}), json!({}), "Secret n/a", "", "30 more objects")]
    #[case::an_older_agent(json!({"needsClearance": true}), json!({}), "", "", "has not said what")]
    #[case::fleets_agent(Value::Null, json!({annotation::LEAVING: "Removed/1"}), "", "Secret n/b", "")]
    #[case::frozen(
        json!({"held": ["Secret n/a"], "heldCount": 1}),
        json!({annotation::CLEARANCE: r#"{"hold": {"frozen": "the cluster is paused"}}"#}),
        "", "Secret n/a", "where the cluster is paused"
    )]
    #[case::nothing(json!({}), json!({}), "", "", "")]
    fn an_approval_tells_of_all_that_it_may_let_go(
        #[case] intent: Value,
        #[case] annotations: Value,
        #[case] certain: &str,
        #[case] possible: &str,
        #[case] doubt: &str,
    ) {
        let resources = json!([{"apiVersion": "v1", "kind": "Secret", "namespace": "n", "name": "b"}]);
        let deployment =
            json!({"metadata": {"annotations": annotations}, "status": {"intent": intent, "resources": resources}});
        let mut losses = Losses::default();
        add_held(&mut losses, &serde_json::from_value(deployment).unwrap());
        let names = |objects: Objects| String::from_iter(objects.into_keys());
        assert_eq!((&*names(losses.certain), &*names(losses.possible)), (certain, possible));
        let doubts = String::from_iter(losses.doubts);
        assert!(doubts.contains(doubt) && doubts.is_empty() == doubt.is_empty(), "{doubts}");
    }
}
