//! The causes that `plimsoll why` gives for each source, gathered so that each is told once.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Tone, awaits_approval, title_at_leader};
use crate::api::{BundleDeployment, BundleState, Class, Time, WaitReason};
use crate::cli::inspect::causes::{self, Cause};
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::inspect::survey::Survey;
use crate::controllers::context::bundle_of;
use crate::error_handling::{is_everywhere, short};
use crate::fingerprint::stable_hash;
use crate::k8s::Key;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gravity {
    Failure,
    /// A held deletion, or a promotion that needs an approval.
    Decision,
    /// A tolerated failure, or drift.
    Degraded,
    Wait,
}

/// One cause, wherever it shows.
pub struct Finding {
    /// The same for as long as the cause lasts.
    pub id: u64,
    pub gravity: Gravity,
    pub since: Option<Time>,
    pub clusters: BTreeSet<String>,
    /// Never empty. They differ in their words or their place; the one on most clusters is first.
    pub occurrences: Vec<Occurrence>,
}

#[derive(Clone)]
pub struct Occurrence {
    /// The source, Notifier or Cluster that it was found under.
    pub kind: Kind,
    pub key: Key,
    pub cause: Cause,
    /// The commit that an approval would let through.
    pub promotes: Option<String>,
}

#[derive(Clone, Default)]
pub struct Findings(BTreeMap<u64, Vec<Occurrence>>);

impl Findings {
    pub fn of_source(survey: &Survey, source: &Subject) -> Self {
        let (mut findings, mut causes) = (Self::default(), causes::of(survey, source));
        if let Some(approval) = approval(survey, source) {
            causes.retain(|cause| cause.class.is_some() || !cause.message.contains(&source.promotion));
            findings.0.entry(approval.identity()).or_default().push(approval);
        }
        findings.add(source, causes);
        findings
    }

    /// With what fails in its Bundle or its source, as far as that concerns it.
    pub fn add_deployment(&mut self, survey: &Survey, deployment: &Arc<BundleDeployment>) {
        let Some(bundle) = bundle_of(deployment).and_then(|key| survey.bundles.get(&key)) else { return };
        let source = survey.owner_of(&bundle).unwrap_or_else(|| survey.subject_of(&bundle));
        self.add(&source, causes::of_deployments(survey, &bundle, std::slice::from_ref(deployment)));
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(id, occurrences)| self.0.entry(id).or_default().extend(occurrences));
    }

    pub fn add(&mut self, subject: &Subject, causes: Vec<Cause>) {
        for cause in causes {
            let occurrence = Occurrence { kind: subject.kind, key: subject.key.clone(), cause, promotes: None };
            self.0.entry(occurrence.identity()).or_default().push(occurrence);
        }
    }

    pub fn worst_first(self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.0.into_iter().filter_map(|(id, it)| Finding::new(id, it)));
        findings.sort_by_key(|it| {
            let is_retried = it.occurrences.iter().all(|it| it.cause.class == Some(Class::Retryable));
            (it.gravity, Reverse(it.clusters.len().max(1)), is_retried, it.since)
        });
        findings
    }
}

fn approval(survey: &Survey, source: &Subject) -> Option<Occurrence> {
    let repo = survey.git_repo(source)?;
    let promotion = repo.status.promotion.as_ref()?;
    let waiting = promotion.waiting.iter().find(|it| it.soaked).filter(|it| awaits_approval(&repo, it))?;
    let (commit, title) = (short(&waiting.commit), title_at_leader(survey, &repo, &waiting.commit));
    let title = if title.is_empty() { title } else { format!(" “{title}”") };
    let cause = Cause {
        reason: "Promotion".into(),
        message: format!("{commit}{title} has been healthy on {}, and waits for approval", promotion.from),
        since: Some(waiting.until),
        ..Cause::default()
    };
    Some(Occurrence { kind: source.kind, key: source.key.clone(), cause, promotes: Some(waiting.commit.clone()) })
}

impl Finding {
    fn new(id: u64, mut occurrences: Vec<Occurrence>) -> Option<Self> {
        // A cluster's own trouble is found under each source that deploys there.
        occurrences.sort_by_key(|it| it.kind != Kind::Cluster);
        let mut distinct = BTreeMap::<_, Occurrence>::new();
        for occurrence in occurrences {
            let Cause { bundle, path, object, message, .. } = &occurrence.cause;
            let under = (!occurrence.is_about_clusters()).then(|| (occurrence.kind, occurrence.key.clone()));
            match distinct.entry((under, bundle.clone(), path.clone(), object.clone(), message.clone())) {
                Entry::Vacant(entry) => drop(entry.insert(occurrence)),
                Entry::Occupied(mut entry) => {
                    let same = &mut entry.get_mut().cause;
                    same.clusters.extend(occurrence.cause.clusters);
                    same.since = same.since.min(occurrence.cause.since);
                }
            }
        }
        let mut occurrences = Vec::from_iter(distinct.into_values());
        occurrences.sort_by_key(|it| Reverse(it.cause.clusters.len()));
        Some(Self {
            id,
            gravity: occurrences.first()?.gravity(),
            since: occurrences.iter().filter_map(|it| it.cause.since).min(),
            clusters: occurrences.iter().flat_map(|it| it.cause.clusters.iter().cloned()).collect(),
            occurrences,
        })
    }

    pub fn tone(&self) -> Tone {
        let is_held =
            |it: &Occurrence| matches!(it.cause.reason.parse(), Ok(WaitReason::Paused | WaitReason::RolledBack));
        match self.gravity {
            Gravity::Failure => Tone::Failed,
            Gravity::Decision | Gravity::Degraded => Tone::Warning,
            Gravity::Wait if self.occurrences.iter().all(is_held) => Tone::Paused,
            Gravity::Wait => Tone::Busy,
        }
    }
}

impl Occurrence {
    pub fn is_about_clusters(&self) -> bool {
        self.cause.bundle.is_none() && self.cause.path.is_none() && !self.cause.clusters.is_empty()
    }

    fn gravity(&self) -> Gravity {
        match self.cause.class {
            Some(_) if !self.cause.tolerated => Gravity::Failure,
            _ if self.promotes.is_some() || self.cause.is_held_deletion() => Gravity::Decision,
            Some(_) => Gravity::Degraded,
            None if self.cause.reason.parse() == Ok(BundleState::Modified) => Gravity::Degraded,
            None => Gravity::Wait,
        }
    }

    /// As for an incident: words and objects differ from cluster to cluster, so within a bundle they do not count.
    fn identity(&self) -> u64 {
        let Cause { reason, bundle, path, object, .. } = &self.cause;
        let (gravity, under) = (format!("{:?}", self.gravity()), format!("{}/{}", self.kind, self.key));
        let place = match (bundle, path, object) {
            _ if self.is_about_clusters() || self.cause.failure().is_some_and(is_everywhere) => ["", ""],
            (Some(bundle), ..) => [&*self.key.namespace, bundle],
            (None, Some(path), _) => [&*under, path],
            (None, None, Some(object)) if !self.cause.is_held_deletion() => ["", object],
            (None, None, _) => [&*under, ""],
        };
        stable_hash(&[reason, &gravity, place[0], place[1]])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Bundle, Reason};
    use crate::error_handling::describe;

    /// Each line is `source reason bundle cluster message`, with `-` for none. A finding is `reason×clusters/wordings`.
    #[rstest::rstest]
    #[case::pods_are_named_apart("a WorkloadFailed web c1 pod-x; a WorkloadFailed web c2 pod-y", "WorkloadFailed×2/2")]
    #[case::two_bundles("a WorkloadFailed web c1 x; a WorkloadFailed db c1 x", "WorkloadFailed×1/1 WorkloadFailed×1/1")]
    #[case::one_agent_under_two_sources("a AgentSilent - c1 x; b AgentSilent - c1 x", "AgentSilent×1/1")]
    #[case::the_widest_first(
        "a TimedOut web c1 x; a JobFailed db c1 x; a JobFailed db c2 x",
        "JobFailed×2/1 TimedOut×1/1"
    )]
    #[case::a_failure_before_a_wide_hold(
        "a Paused w c1 x; a DeletionHeld db c1 x; a DeletionHeld db c2 x; b TimedOut web c1 x",
        "TimedOut×1/1 DeletionHeld×2/1 Paused×1/1"
    )]
    fn each_cause_is_told_once_and_the_worst_first(#[case] lines: &str, #[case] expected: &str) {
        let mut findings = Findings::default();
        for line in lines.split("; ") {
            let [source, reason, bundle, cluster, message] = Vec::from_iter(line.split(' ')).try_into().unwrap();
            let cause = Cause {
                reason: reason.into(),
                class: reason.parse().ok().map(|reason| describe(reason).class),
                tolerated: reason.parse() == Ok(Reason::DeletionHeld),
                bundle: Some(bundle.to_owned()).filter(|name| name != "-"),
                clusters: [cluster.into()].into(),
                message: message.into(),
                ..Cause::default()
            };
            findings.add(
                &Subject { key: Key::new("n", source), ..Subject::of_bundle(&Bundle::default(), "") },
                vec![cause],
            );
        }
        let told =
            |it: Finding| format!("{}×{}/{}", it.occurrences[0].cause.reason, it.clusters.len(), it.occurrences.len());
        assert_eq!(Vec::from_iter(findings.worst_first().into_iter().map(told)).join(" "), expected);
    }
}
