//! The steps of a move. Each can be taken twice, and none starts a program before its rival's pods have gone.

use std::collections::BTreeSet;
use std::fmt;

use strum::IntoEnumIterator;

use super::installation::{Program, Role};
use super::rancher;
use super::record::Record;
use super::survey::Survey;
use crate::api::keys::{annotation, label};
use crate::k8s::{Key, Meta};
use crate::render::{release_name, release_namespace};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    StopInRancher,
    RestartInRancher(Vec<(Role, u64)>),
    /// What the step's title calls the releases, and their names.
    AwaitReleases(&'static str, BTreeSet<Key>),
    /// Waits for a Helm operation that an interrupted run began, and deletes its record if it stays pending.
    SettleOwnRelease(Key),
    AwaitCloneJobs,
    AwaitOwnJobs,
    ReleaseOwnJobs,
    Stop(Vec<Key>),
    /// A push during the waits may have brought a hold.
    CheckAgain,
    StopPlimsoll,
    Resume(Vec<(Key, u64)>),
    ExtendDefinitions,
    HandOver {
        cluster: Key,
        scope: Scope,
    },
    HandBack(Key),
    /// Helm deletes what our release once had and no longer renders, even if Fleet's has taken it back.
    KeepShared,
    Install(Key),
    AwaitPlimsoll,
    AwaitFleet,
}

/// What becomes of the annotation that overrides `spec.agentNamespace` as the agent's scope.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scope {
    Annotate(String),
    AsInSpec,
    Unknown,
}

pub(super) fn start(survey: &Survey, is_forced: bool) -> Vec<Step> {
    let keys =
        |roles: &[Role]| roles.iter().flat_map(|role| survey.programs_in(*role)).map(|it| it.key.clone()).collect();
    let mut steps = Vec::from_iter(survey.is_under_rancher().then_some(Step::StopInRancher));
    steps.extend([
        fleets_releases(survey),
        Step::Stop(keys(&[Role::GitJob, Role::HelmOps])),
        // Clone Jobs go on writing Bundles after gitjob has stopped.
        Step::AwaitCloneJobs,
        // Before the agent, which the controller would start again.
        Step::Stop(keys(&[Role::Controller])),
    ]);
    if let Some(local) = survey.local() {
        steps.extend((!is_forced && local.agent.is_some_and(|it| it.replicas > 0)).then(|| local_releases(survey)));
        let scope = match local.scope() {
            Some(scope) if scope == local.cluster.spec.agent_namespace => Scope::AsInSpec,
            Some(scope) => Scope::Annotate(scope.into()),
            None => Scope::Unknown,
        };
        steps.extend([Step::Stop(vec![local.agent_key()]), Step::HandOver { cluster: Key::of(local.cluster), scope }]);
    }
    let release = survey.release();
    steps.extend([Step::ExtendDefinitions, Step::SettleOwnRelease(release.clone())]);
    steps.extend(survey.plimsoll().next().map(|_| Step::KeepShared));
    steps.extend([Step::Install(release), Step::AwaitPlimsoll]);
    steps.retain(|step| *step != Step::Stop(Vec::new()));
    steps
}

pub(super) fn back(survey: &Survey, record: &Record, is_forced: bool) -> Vec<Step> {
    // A move by hand has left no counts.
    let former = |key: &Key| record.replicas_of(key).unwrap_or(1);
    let resume =
        |programs: Vec<&Program>| Step::Resume(programs.iter().map(|it| (it.key.clone(), former(&it.key))).collect());
    let mut steps = vec![Step::SettleOwnRelease(survey.release())];
    if !is_forced && survey.plimsoll().any(|it| it.available > 0) {
        steps.extend([Step::AwaitOwnJobs, local_releases(survey), Step::CheckAgain]);
    }
    steps.extend([Step::StopPlimsoll, Step::ReleaseOwnJobs]);
    steps.extend(survey.local().map(|local| Step::HandBack(Key::of(local.cluster))));
    if survey.rancher_values.is_some() {
        let count = |role: Role| {
            let of_deployment = || former(&Key::new(&survey.namespace, role.deployment()));
            (role, record.rancher_replicas.get(role.section()).copied().unwrap_or_else(of_deployment))
        };
        steps.push(Step::RestartInRancher(Role::iter().map(count).collect()));
    }
    steps.extend([fleets_releases(survey), resume(survey.controllers().collect())]);
    steps.extend(survey.local().and_then(|local| local.agent).map(|agent| resume(vec![agent])));
    steps.push(Step::AwaitFleet);
    steps
}

/// An upgrade of Fleet's chart that is under way would set the replicas after us.
fn fleets_releases(survey: &Survey) -> Step {
    Step::AwaitReleases("Fleet's charts", ["fleet", "fleet-crd"].map(|name| Key::new(&survey.namespace, name)).into())
}

fn local_releases(survey: &Survey) -> Step {
    let local = survey.local();
    let deployments = survey.resources.deployments.iter().filter(|it| local.is_some_and(|local| local.runs(it)));
    let releases = deployments
        .map(|it| Key::new(release_namespace(&it.spec.options), &release_name(it.name_str(), &it.spec.options)));
    Step::AwaitReleases("this cluster's bundles", releases.collect())
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |words: Vec<String>| words.join(", ");
        match self {
            Self::StopInRancher => write!(out, "Set Fleet's replicas to 0 in ConfigMap {}", rancher::key()),
            Self::RestartInRancher(counts) => {
                let counts = counts.iter().map(|(role, count)| format!("{}.replicas={count}", role.section()));
                write!(out, "Replace each 0 in ConfigMap {}: {}", rancher::key(), joined(counts.collect()))
            }
            Self::AwaitReleases(whose, _) => write!(out, "Let Helm operations on {whose} end"),
            Self::SettleOwnRelease(release) => write!(out, "Let Helm operations on {release} end"),
            Self::AwaitCloneJobs => write!(out, "Let Fleet's clone Jobs end"),
            Self::AwaitOwnJobs => write!(out, "Let the Jobs end whose results Plimsoll waits for"),
            Self::ReleaseOwnJobs => write!(out, "Take Plimsoll's finalizer off this cluster's Jobs"),
            Self::Stop(keys) => write!(out, "Stop {}", joined(keys.iter().map(Key::to_string).collect())),
            Self::CheckAgain => write!(out, "See that nothing has come in the way"),
            Self::KeepShared => write!(out, "Mark the Service gitjob and Fleet's ConfigMaps to stay"),
            Self::StopPlimsoll => write!(out, "Stop Plimsoll"),
            Self::Resume(counts) => {
                write!(out, "Scale {}", joined(counts.iter().map(|(key, count)| format!("{key} to {count}")).collect()))
            }
            Self::ExtendDefinitions => write!(out, "Add Plimsoll's fields to the CRDs"),
            Self::HandOver { cluster, scope } => {
                write!(out, "Label Cluster {cluster} {}=direct, and clear its heartbeat", label::DEPLOY)?;
                let Scope::Annotate(scope) = scope else { return Ok(()) };
                write!(out, "; annotate it {}={scope:?}", annotation::AGENT_SCOPE)
            }
            Self::HandBack(cluster) => write!(out, "Take the label {} off Cluster {cluster}", label::DEPLOY),
            Self::Install(release) => write!(out, "Install or upgrade the Helm release {release}"),
            Self::AwaitPlimsoll => write!(out, "Wait until Plimsoll has looked at everything"),
            Self::AwaitFleet => write!(out, "Wait until Fleet is at work"),
        }
    }
}
