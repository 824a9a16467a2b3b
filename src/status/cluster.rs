//! Who deploys to a cluster, and the status of Clusters and ClusterGroups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::deployment::cause_or_progress;
use super::display::{ready_of, state};
use super::resources::{add_counts, add_deployment_counts};
use super::roll_up::worst_state;
use super::{ChildKind, Ground, RollUp, Standing, deployment_standing};
use crate::api::keys::{LOCAL_CLUSTER, LOCAL_NAMESPACE, label};
use crate::api::{
    BundleDeployment, BundleState, Class, Cluster, ClusterDisplay, ClusterGroupDisplay, ClusterGroupStatus,
    ClusterStatus, Condition, ConditionType, FailureEntry, Place, Reason, Report, ResourceCounts, Time, Truth,
    WaitReason,
};
use crate::error_handling::{DEFAULT_TIME_OUT, Failure, Outcome, Progress};
use crate::k8s::{Key, Meta};

pub(crate) const MISSED_HEARTBEATS: u32 = 3;
const MAX_LISTED_CLUSTERS: usize = 10;

/// Who deploys to a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The controller, with its own credentials.
    Local,
    /// The controller, with the Cluster's kubeconfig.
    Direct,
    Agent(Agent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    NeverSeen,
    Alive { silent_in: Duration },
    Silent { last_seen: Time, since: Time },
}

/// What a Cluster's label asks for, where that can be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeployLabel {
    Direct,
    /// The built-in deployer installs one, and deploys nothing else once that has checked in.
    Agent,
}

impl DeployLabel {
    pub fn of(cluster: &Cluster) -> Option<Self> {
        match cluster.label(label::DEPLOY)? {
            "direct" => Some(Self::Direct),
            "agent" if built_in(cluster) == Some(Reach::Direct) => Some(Self::Agent),
            _ => None,
        }
    }
}

fn built_in(cluster: &Cluster) -> Option<Reach> {
    if (cluster.namespace_str(), cluster.name_str()) == (LOCAL_NAMESPACE, LOCAL_CLUSTER) {
        return Some(Reach::Local);
    }
    (!cluster.spec.kube_config_secret.is_empty()).then_some(Reach::Direct)
}

pub fn reach(cluster: &Cluster, now: Timestamp) -> Reach {
    reach_on(Ground::adopted(), cluster, now)
}

pub(super) fn reach_on(ground: Ground, cluster: &Cluster, now: Timestamp) -> Reach {
    let built_in = built_in(cluster).filter(|it| *it != Reach::Local || !ground.leaves_local_cluster);
    match (agent(cluster, ground.stock_heartbeat, now), built_in) {
        (Agent::NeverSeen, Some(built_in)) => built_in,
        (Agent::Silent { .. }, Some(built_in)) if DeployLabel::of(cluster) == Some(DeployLabel::Direct) => built_in,
        (agent, _) => Reach::Agent(agent),
    }
}

/// Ours says how often it beats, and Fleet's does not.
pub fn has_stock_agent(cluster: &Cluster) -> bool {
    let agent = &cluster.status.agent;
    agent.last_seen.is_some()
        && agent.heartbeat_seconds == 0
        && matches!(reach(cluster, Timestamp::now()), Reach::Agent(_))
}

/// Whether its deployer decrypts files, refuses ciphertext, and masks decrypted values.
pub(crate) fn can_decrypt(cluster: &Cluster) -> bool {
    let agent = &cluster.status.agent;
    match reach(cluster, Timestamp::now()) {
        Reach::Local | Reach::Direct => true,
        Reach::Agent(Agent::NeverSeen) => false,
        Reach::Agent(_) => agent.last_seen_able_to_decrypt == agent.last_seen,
    }
}

fn agent(cluster: &Cluster, stock_heartbeat: Duration, now: Timestamp) -> Agent {
    let Some(last_seen) = cluster.status.agent.last_seen else { return Agent::NeverSeen };
    let interval = match cluster.status.agent.heartbeat_seconds {
        0 => stock_heartbeat,
        seconds => Duration::from_secs(seconds.into()),
    };
    // One more second, because `lastSeen` is rounded down.
    let patience = interval * MISSED_HEARTBEATS + Duration::from_secs(1);
    let since = last_seen.timestamp().checked_add(patience).unwrap_or(Timestamp::MAX);
    match Duration::try_from(since.duration_since(now)) {
        Ok(silent_in) if !silent_in.is_zero() => Agent::Alive { silent_in },
        Ok(_) | Err(_) => Agent::Silent { last_seen, since: since.into() },
    }
}

/// A cluster's deployments, each with its state.
pub struct ClusterRollUp {
    reach: Reach,
    bundles: RollUp,
    deployments: Vec<(BundleState, Arc<BundleDeployment>)>,
}

/// Also fills in `outcome`.
pub fn cluster_roll_up(
    cluster: &Cluster,
    reach: Reach,
    deployments: Vec<Arc<BundleDeployment>>,
    outcome: &mut Outcome,
) -> ClusterRollUp {
    let mut roll_up = ClusterRollUp { reach, bundles: RollUp::new(ChildKind::Bundle), deployments: Vec::new() };
    for deployment in deployments {
        let mut standing = deployment_standing(&deployment, &deployment.spec.staged_deployment_id, Some(cluster));
        // The cluster's own trouble is listed once, not for each bundle.
        standing.failures.retain(|failure| failure.place.cluster.is_none());
        roll_up.deployments.push((standing.state, deployment.clone()));
        roll_up.bundles.add_deployment(deployment.name_str(), standing, &deployment, Some(cluster));
    }
    roll_up.bundles.pass_up(outcome);
    match reach {
        Reach::Local | Reach::Direct => {}
        Reach::Agent(Agent::Alive { silent_in }) => {
            outcome.expire_in(silent_in);
            if !has_stock_agent(cluster) {
                outcome.inherited.extend(super::removals::failures(&cluster.status.report.conditions));
            }
        }
        Reach::Agent(Agent::NeverSeen) => {
            outcome.progress = Progress::Working("waiting for its agent to check in".into());
            let message =
                "no agent has checked in; install one with a registration token, or set spec.kubeConfigSecret";
            let failure = Failure::new(Reason::AgentSilent, message).on_cluster(Key::of(cluster));
            outcome.time_out = Some((DEFAULT_TIME_OUT, failure));
            outcome.awaited.clear();
        }
        Reach::Agent(Agent::Silent { last_seen, since }) => {
            let message =
                format!("the agent is silent, last seen {last_seen}; check its pod and its route to this API");
            outcome.progress = Progress::Working(message.clone());
            outcome.inherited_unlisted = 0;
            outcome.inherited = vec![FailureEntry {
                reason: Reason::AgentSilent,
                class: Class::Retryable,
                place: Place { cluster: Some(Key::of(cluster).to_string()), ..Place::default() },
                message,
                since,
                ..FailureEntry::default()
            }];
        }
    }
    roll_up
}

/// Fields that other writers own are taken from `old`.
pub fn cluster_status(old: &ClusterStatus, roll_up: &ClusterRollUp, report: Report) -> ClusterStatus {
    let summary = roll_up.bundles.summary();
    let mut resource_counts = ResourceCounts::default();
    for (state, deployment) in &roll_up.deployments {
        add_deployment_counts(&mut resource_counts, *state, &deployment.status);
    }
    let (ready_git_repos, desired_ready_git_repos) = ready_sources(roll_up, label::REPO_NAME);
    let (ready_helm_ops, desired_ready_helm_ops) = ready_sources(roll_up, label::HELM_OP_NAME);
    let is_waiting = roll_up.reach == Reach::Agent(Agent::NeverSeen);
    ClusterStatus {
        display: ClusterDisplay {
            ready_bundles: ready_of(summary.ready, summary.desired_ready),
            state: if is_waiting { "WaitCheckIn".into() } else { state(&report, &summary) },
        },
        summary,
        resource_counts,
        ready_git_repos,
        desired_ready_git_repos,
        ready_helm_ops,
        desired_ready_helm_ops,
        report,
        ..old.clone()
    }
}

/// A complaint by a part of Fleet that we do not have. Nothing would end it, and Rancher shows it as an error.
pub(crate) fn is_left_by_fleet(condition: &Condition) -> bool {
    matches!(condition.kind.as_str(), "Imported" | "Reconciled") && condition.status != Truth::True
}

/// How many of the sources that this label names have all their deployments here ready, and how many there are.
fn ready_sources(roll_up: &ClusterRollUp, source_label: &str) -> (usize, usize) {
    let mut sources = BTreeMap::new();
    for (state, deployment) in &roll_up.deployments {
        if let Some(name) = deployment.label(source_label) {
            *sources.entry((deployment.label(label::BUNDLE_NAMESPACE), name)).or_insert(true) &=
                *state == BundleState::Ready;
        }
    }
    (sources.values().filter(|ready| **ready).count(), sources.len())
}

pub fn group_roll_up(members: &[Arc<Cluster>]) -> RollUp {
    let mut roll_up = RollUp::new(ChildKind::Cluster);
    for cluster in members {
        let ClusterStatus { report, summary, .. } = &cluster.status;
        let state =
            if is_ready(cluster) { BundleState::Ready } else { worst_state(summary).unwrap_or(BundleState::Pending) };
        let ready = cause_or_progress(report);
        let worst = summary.non_ready_resources.first().filter(|worst| !worst.message.is_empty());
        let standing = Standing {
            wait: report.wait_reason().unwrap_or(WaitReason::Progressing),
            failures: report.failures.clone(),
            unlisted_failures: report.failure_count.saturating_sub(report.failures.len()),
            ..Standing::new(state, worst.map_or(ready, |worst| &worst.message))
        };
        roll_up.add_summarised(&Key::of(&**cluster).to_string(), standing, summary);
    }
    roll_up
}

pub fn group_status(members: &[Arc<Cluster>], roll_up: &RollUp, report: Report) -> ClusterGroupStatus {
    let summary = roll_up.summary();
    let non_ready: Vec<&str> = members.iter().filter(|it| !is_ready(it)).map(|it| it.name_str()).collect();
    let listed: Vec<String> = non_ready.iter().take(MAX_LISTED_CLUSTERS).map(|name| (*name).to_owned()).collect();
    let names = if listed.is_empty() { String::new() } else { format!(" ({})", listed.join(",")) };
    let mut resource_counts = ResourceCounts::default();
    for cluster in members {
        add_counts(&mut resource_counts, &cluster.status.resource_counts);
    }
    ClusterGroupStatus {
        display: ClusterGroupDisplay {
            ready_clusters: ready_of(members.len() - non_ready.len(), members.len()) + &names,
            ready_bundles: ready_of(summary.ready, summary.desired_ready),
            state: state(&report, &summary),
        },
        cluster_count: members.len(),
        non_ready_cluster_count: non_ready.len(),
        non_ready_clusters: listed,
        summary,
        resource_counts,
        report,
    }
}

fn is_ready(cluster: &Cluster) -> bool {
    cluster.status.report.is(ConditionType::Ready)
}
