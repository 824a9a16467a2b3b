//! Walks down from an object to what keeps it from being ready.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::brief;
use super::subject::Subject;
use super::survey::Survey;
use crate::api::keys::annotation;
use crate::api::{
    Bundle, BundleDeployment, BundleState, Class, ConditionType, FailureEntry, Place, Reason, StepOutcome, Time,
    WaitReason,
};
use crate::controllers::context::cluster_of;
use crate::error_handling::{LASTING, RECHECK_INTERVAL, Recovery, backoff, describe};
use crate::k8s::Meta;
use crate::source::path::below;
use crate::status::dependencies_of;
use crate::target::commits::wanted_id;

/// One failure or wait, on however many clusters.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    pub reason: String,
    /// `None` for a wait.
    pub class: Option<Class>,
    pub tolerated: bool,
    pub message: String,
    pub path: Option<String>,
    pub bundle: Option<String>,
    pub object: Option<String>,
    pub clusters: BTreeSet<String>,
    pub since: Option<Time>,
    pub retries: Option<String>,
    pub fix: Option<&'static str>,
    /// The bundles that it waits for, each for the next.
    pub waits_for: Vec<String>,
}

impl Cause {
    /// `None` for a wait, and for drift.
    pub fn failure(&self) -> Option<Reason> {
        self.class.and(self.reason.parse().ok())
    }

    pub fn is_held_deletion(&self) -> bool {
        matches!(self.failure(), Some(Reason::DeletionHeld | Reason::EmptyRender))
    }
}

/// Failures come first: the one that the subject's status leads with, and then the terminal ones before the rest.
pub fn of(survey: &Survey, subject: &Subject) -> Vec<Cause> {
    let mut walk = Walk::new(survey);
    walk.subject(subject);
    if walk.causes.iter().all(|cause| cause.tolerated) && !subject.is_ready() {
        walk.causes.push(own_wait(subject));
    }
    let mut causes = merged(walk.causes);
    if let Some(first) = subject.report.failures.first().filter(|first| subject.is_current && !first.tolerated) {
        causes.sort_by_key(|cause| (&cause.reason, &cause.message) != (&first.reason.to_string(), &first.message));
    }
    causes
}

/// What keeps some deployments of one Bundle from running the newest version of its source, in good health.
pub fn of_deployments(survey: &Survey, bundle: &Bundle, deployments: &[Arc<BundleDeployment>]) -> Vec<Cause> {
    let mut walk = Walk::new(survey);
    deployments.iter().for_each(|deployment| walk.deployment(deployment));
    let (own, folder) = (survey.subject_of(bundle), bundle.annotation(annotation::PATH).unwrap_or("."));
    let clusters: Vec<String> = deployments.iter().filter_map(|it| Some(cluster_of(it)?.to_string())).collect();
    let concerns_it = |failure: &&FailureEntry| {
        let Place { path, bundle: name, cluster, .. } = &failure.place;
        failure.condition.is_some()
            && path.as_ref().is_none_or(|path| folder == "." || below(folder, path).is_some())
            && name.as_ref().is_none_or(|name| name == bundle.name_str())
            && cluster.as_ref().is_none_or(|cluster| clusters.contains(cluster))
    };
    for above in survey.owner_of(bundle).iter().chain([&own]) {
        above.report.failures.iter().filter(concerns_it).for_each(|it| walk.failure(it, above.poll_every));
        if above.report.wait_reason() == Some(WaitReason::RolledBack) {
            walk.causes.push(own_wait(above));
        }
    }
    let is_behind = deployments.iter().any(|it| survey.standing(it).state != BundleState::Ready);
    if is_behind && walk.causes.iter().all(|cause| cause.tolerated) {
        walk.causes.push(own_wait(&own));
    }
    merged(walk.causes)
}

/// What is wrong with a cluster that no Bundle in view says.
pub fn of_cluster_itself(survey: &Survey, cluster: &Subject) -> Vec<Cause> {
    let (mut walk, deployments) = (Walk::new(survey), survey.deployments_of(cluster));
    let is_told_below = |name: &String| match survey.lists::<BundleDeployment>() && survey.lists::<Bundle>() {
        true => deployments.iter().any(|it| it.name_str() == name),
        false => survey.bundles.get(&cluster.key.sibling(name)).is_some(),
    };
    for failure in cluster.report.failures.iter().filter(|it| !it.place.bundle.as_ref().is_some_and(is_told_below)) {
        walk.failure(failure, None);
    }
    if walk.causes.is_empty() && deployments.is_empty() && cluster.counts.1 == 0 && !cluster.is_ready() {
        walk.causes.push(own_wait(cluster));
    }
    walk.causes.iter_mut().for_each(|cause| cause.clusters = [cluster.key.to_string()].into());
    walk.causes
}

/// The same cause on several clusters is one.
fn merged(causes: Vec<Cause>) -> Vec<Cause> {
    let mut merged = BTreeMap::<_, Cause>::new();
    for cause in causes {
        let Cause { tolerated, class, bundle, path, object, reason, message, waits_for, .. } = cause.clone();
        let identity = (tolerated, class.is_none(), class, bundle, path, object, reason, message, waits_for);
        let same = merged.entry(identity).or_insert_with(|| cause.clone());
        same.clusters.extend(cause.clusters);
        same.since = same.since.min(cause.since);
    }
    merged.into_values().collect()
}

struct Walk<'a> {
    survey: &'a Survey,
    causes: Vec<Cause>,
    /// A parent's copy of one of these failures adds nothing.
    explained: HashSet<String>,
    visited: HashSet<(String, String)>,
}

impl<'a> Walk<'a> {
    fn new(survey: &'a Survey) -> Self {
        Self { survey, causes: Vec::new(), explained: HashSet::new(), visited: HashSet::new() }
    }

    fn subject(&mut self, subject: &Subject) {
        for bundle in self.survey.bundles_of(subject).iter().map(|bundle| self.survey.subject_of(bundle)) {
            if bundle.kind != subject.kind {
                self.subject(&bundle);
            }
        }
        self.survey.deployments_of(subject).iter().for_each(|deployment| self.deployment(deployment));
        let is_bundle = subject.kind == super::Kind::Bundle;
        if is_bundle && subject.report.wait_reason() == Some(WaitReason::Paused) {
            self.causes.push(Cause { bundle: Some(subject.key.name.to_string()), ..own_wait(subject) });
        }
        for failure in &subject.report.failures {
            let mut failure = failure.clone();
            let is_own = failure.condition.is_some();
            if is_bundle && (is_own || !self.explained.contains(&identity(&failure))) {
                failure.place.bundle.get_or_insert_with(|| subject.key.name.to_string());
            }
            if subject.kind == super::Kind::Cluster {
                failure.place.cluster.get_or_insert_with(|| subject.key.to_string());
            }
            let for_any_bundle =
                identity(&FailureEntry { place: Place { bundle: None, ..failure.place.clone() }, ..failure.clone() });
            if is_own || !(self.explained.contains(&identity(&failure)) || self.explained.contains(&for_any_bundle)) {
                self.failure(&failure, subject.poll_every.filter(|_| is_own));
            }
        }
    }

    fn deployment(&mut self, deployment: &Arc<BundleDeployment>) {
        if !self.visited.insert((deployment.namespace_str().into(), deployment.name_str().into())) {
            return;
        }
        let standing = self.survey.standing(deployment);
        for mut failure in standing.failures.clone() {
            if failure.place.bundle.is_some() && failure.place.path.is_none() {
                failure.place.path = deployment.annotation(annotation::PATH).map(Into::into);
            }
            self.failure(&failure, None);
        }
        let has_failed = standing.failures.iter().any(|failure| !failure.tolerated);
        // A rollout that holds it back is the Bundle's to explain.
        let is_held = deployment.spec.deployment_id != wanted_id(deployment);
        if standing.failures.iter().any(|failure| failure.reason == Reason::TimedOut) && is_at_dependencies(deployment)
        {
            self.unmet(deployment, WaitReason::DependencyNotReady).iter().for_each(|it| self.deployment(it));
        }
        if standing.state == BundleState::Ready || has_failed || is_held {
            return;
        }
        let mut waits_for = Vec::new();
        let mut next = self.unmet(deployment, standing.wait);
        next.iter().for_each(|dependency| self.deployment(dependency));
        while let Some(first) = next.first().filter(|first| !waits_for.iter().any(|seen| seen == first.name_str())) {
            waits_for.push(first.name_str().to_owned());
            next = self.unmet(first, self.survey.standing(first).wait);
        }
        let is_drift = standing.state == BundleState::Modified;
        self.causes.push(Cause {
            reason: if is_drift { standing.state.to_string() } else { standing.wait.to_string() },
            message: if standing.message.is_empty() { "not applied yet".into() } else { standing.message },
            bundle: Some(deployment.name_str().into()),
            clusters: cluster_of(deployment).iter().map(ToString::to_string).collect(),
            since: deployment.status.report.condition(ConditionType::Ready).and_then(|it| it.last_transition_time),
            fix: is_drift.then_some("Undo the change, put it into git, or turn on `correctDrift`."),
            waits_for,
            ..Cause::default()
        });
    }

    fn unmet(&self, deployment: &BundleDeployment, wait: WaitReason) -> Vec<Arc<BundleDeployment>> {
        let siblings = || self.survey.deployments.in_namespace(deployment.namespace_str());
        let references = deployment.spec.depends_on.iter().filter(|_| wait == WaitReason::DependencyNotReady);
        let all =
            references.flat_map(|reference| dependencies_of(deployment, reference, siblings()).unwrap_or_default());
        all.filter(|dependency| self.survey.standing(dependency).state != BundleState::Ready).collect()
    }

    fn failure(&mut self, failure: &FailureEntry, poll_every: Option<Duration>) {
        self.explained.insert(identity(failure));
        let place = failure.place.clone();
        self.causes.push(Cause {
            reason: failure.reason.to_string(),
            class: Some(failure.class),
            tolerated: failure.tolerated,
            message: failure.message.clone(),
            path: place.path,
            bundle: place.bundle,
            object: place.object,
            clusters: place.cluster.into_iter().collect(),
            since: Some(failure.since),
            retries: Some(retries(failure, poll_every)),
            fix: Some(describe(failure.reason).fix),
            waits_for: Vec::new(),
        });
    }
}

fn is_at_dependencies(deployment: &BundleDeployment) -> bool {
    deployment.status.steps.first().is_some_and(|step| step.outcome != StepOutcome::Succeeded)
}

fn identity(failure: &FailureEntry) -> String {
    format!("{} {:?} {:?}", failure.reason, failure.place.bundle, failure.place.cluster)
}

fn own_wait(subject: &Subject) -> Cause {
    let ready = subject.report.condition(ConditionType::Ready).filter(|_| subject.is_current);
    let unseen = "no controller has looked at this spec yet; if that lasts, check that one runs for its shard";
    Cause {
        reason: subject.state().into(),
        message: ready.map_or(unseen, |ready| &ready.message).into(),
        since: ready.and_then(|ready| ready.last_transition_time),
        ..Cause::default()
    }
}

pub fn age(since: Time) -> Duration {
    Duration::from_secs(Timestamp::now().duration_since(since.timestamp()).as_secs().try_into().unwrap_or_default())
}

fn retries(failure: &FailureEntry, poll_every: Option<Duration>) -> String {
    match describe(failure.reason).recovery {
        Recovery::OnChange => "no; it goes on by itself as soon as the cause is fixed".into(),
        Recovery::Recheck => format!("every {}, and on any change", brief(poll_every.unwrap_or(RECHECK_INTERVAL))),
        Recovery::Retry | Recovery::Outage => {
            let age = age(failure.since);
            let wait = if age >= LASTING { RECHECK_INTERVAL } else { backoff(age) };
            format!(
                "yes, next within {}",
                brief(poll_every.filter(|_| age < LASTING).map_or(wait, |interval| wait.min(interval)))
            )
        }
    }
}
