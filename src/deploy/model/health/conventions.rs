//! The health of a kind that has no rule of its own: the conventions that kstatus and Fleet go by.

use serde_json::Value;

use super::conditions::{Conditions, cause};
use super::state::Health;
use crate::api::WaitReason;
use crate::deploy::model::object::{Fields, ObjectId, put, take};

/// Rancher's controllers name a condition for a stage, which has failed if it is False.
#[rustfmt::skip]
const STAGES: &[&str] = &[
    "AbleToScale", "Active", "AddonDeploy", "AgentDeployed", "BackingNamespaceCreated", "Built", "CertsGenerated",
    "ConfigOK", "Created", "CreatorMadeOwner", "DefaultNamespaceAssigned", "DefaultNetworkPolicyCreated",
    "DefaultProjectCreated", "Deployed", "DockerProvisioned", "Downloaded", "Drained", "Inactive",
    "InitialRolesPopulated", "Initialized", "Installed", "NodesCreated", "Pending", "PodScheduled", "Processed",
    "Provisioned", "Reconciled", "Refreshed", "Registered", "Removed", "RunCompleted", "Saved", "ScalingActive",
    "Updated", "Updating", "Upgraded", "Waiting", "etcd",
];
/// These are yet to be reached unless they are True.
const GOALS: &[&str] = &["Ready", "Available", "Completed", "BootstrapReady", "InfrastructureReady", "NodeHealthy"];

/// What one condition says. `None` for an unfamiliar one, which says nothing.
fn meaning(condition: &Value) -> Option<Health> {
    let (kind, status) = (condition.text("type"), condition.text("status"));
    let words = || format!("reports {kind}={status}{}", cause(condition));
    let (is_stage, is_goal) = (STAGES.contains(&kind), GOALS.contains(&kind));
    Some(match (kind, status) {
        _ if condition.text("reason") == "Error" => Health::Failed(words()),
        ("Stalled" | "Failed", "True") => Health::Failed(words()),
        (_, "False") if is_stage => Health::Failed(words()),
        // A person has ordered it, and the repository that deploys this GitRepo has no say in that.
        ("Ready", "False") if condition.text("reason") == <&str>::from(WaitReason::RolledBack) => Health::Healthy,
        ("Reconciling", "True") => Health::Progressing(words()),
        (_, "False" | "Unknown") if is_stage || is_goal => Health::Progressing(words()),
        _ if is_stage || is_goal => Health::Healthy,
        _ => return None,
    })
}

pub(super) fn health(id: &ObjectId, object: &Value, conditions: &Conditions) -> Health {
    let generation = object.count("metadata.generation");
    let is_stale = |condition: &Value| (1..generation).contains(&condition.count("observedGeneration"));
    let has_ready = conditions.all().any(|condition| condition.text("type") == "Ready");
    let each = conditions.all().filter_map(|condition| {
        let (kind, health) = (condition.text("type"), meaning(condition)?);
        // A controller may leave the others as they are for as long as they hold.
        let must_be_fresh = kind == "Ready" || !has_ready || health != Health::Healthy;
        Some(match health {
            _ if must_be_fresh && is_stale(condition) => {
                Health::Progressing(format!("has a change that its condition {kind} does not speak of yet"))
            }
            // An autoscaler is off while its workload is scaled to zero, and a new one has no metrics for a while.
            Health::Failed(_) if id.group == "autoscaling" && condition.text("reason") == "ScalingDisabled" => {
                Health::Healthy
            }
            Health::Failed(words) if id.group == "autoscaling" => Health::Progressing(words),
            health => health,
        })
    });
    each.chain(summary(object)).max().unwrap_or(Health::Healthy)
}

/// An object's vitals without what only Fleet's conventions read.
pub fn without_conventions(mut vitals: Value) -> Value {
    let standard = ["Ready", "Available", "Reconciling", "Stalled", "Failed"];
    let mut conditions = vitals.list("status.conditions").to_vec();
    conditions.retain(|condition| standard.contains(&condition.text("type")));
    put(&mut vitals, &["status", "conditions"], conditions);
    ["display", "summary"].into_iter().for_each(|field| drop(take(&mut vitals, &["status", field])));
    vitals
}

/// The state that a Rancher resource gives itself.
fn summary(object: &Value) -> Option<Health> {
    let is_filled = |value: &&Value| value.as_object().is_some_and(|fields| !fields.is_empty());
    let summary = [object.at("status.display"), object.at("status.summary")].into_iter().find(is_filled)?;
    let is_set = |flag| summary.at(flag) == true || summary.at(flag) == "true";
    let words = [summary.text("message"), summary.text("state")].into_iter().find(|words| !words.is_empty());
    let words = words.map(|words| format!(" ({words})")).unwrap_or_default();
    match (is_set("error"), is_set("transitioning")) {
        (true, _) => Some(Health::Failed(format!("reports an error{words}"))),
        (false, true) => Some(Health::Progressing(format!("is in transition{words}"))),
        (false, false) => None,
    }
}
