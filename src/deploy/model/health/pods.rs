//! Why a pod is stuck, and which workload that holds up.

use serde_json::Value;

use super::conditions::{Conditions, cause, is_observed};
use super::state::Health;
use crate::deploy::model::object::{Fields, ObjectId};

pub(super) const DAEMON_SET_GENERATION: &str = "deprecated.daemonset.template.generation";

/// What is wrong with one pod. The words stay the same while the kubelet keeps trying.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTrouble {
    pub owner_uid: String,
    owner_name: String,
    /// Tells the pods of the present template from those that it replaces.
    template: String,
    severity: Severity,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    /// The kubelet keeps trying, as to mount a volume.
    Starting,
    /// More nodes may come.
    Unscheduled,
    /// A Job may try again; anything else was meant to keep running.
    Exited,
    Stuck,
}

impl PodTrouble {
    pub fn of(pod: &Value) -> Option<Self> {
        let (severity, text) = trouble(pod.text("metadata.namespace"), pod.text("metadata.name"), pod)?;
        Self::new(pod, severity, &text)
    }

    /// For a pod whose status gives no cause.
    pub(super) fn of_starting(pod: &Value, cause: &str) -> Option<Self> {
        let text = format!("no container has started ({cause})");
        Self::new(pod, Severity::Starting, &text).filter(|_| Self::of(pod).is_none())
    }

    fn new(pod: &Value, severity: Severity, text: &str) -> Option<Self> {
        let owner = pod.list("metadata.ownerReferences").iter().find(|owner| owner.at("controller") == true)?;
        let template = ["pod-template-hash", "pod-template-generation", "controller-revision-hash"];
        let is_on_its_way_out = pod.has("metadata.deletionTimestamp") || pod.text("status.phase") == "Failed";
        (owner.text("kind") == "Job" || !is_on_its_way_out).then(|| Self {
            owner_uid: owner.text("uid").to_owned(),
            owner_name: owner.text("name").to_owned(),
            template: template.iter().find_map(|key| pod.label(key)).unwrap_or_default().to_owned(),
            severity,
            text: format!("in pod {}, {text}", pod.text("metadata.name")),
        })
    }

    /// Whether it is still worth knowing once the pod is gone, as when a failed Job expires.
    pub fn outlives_pod(&self) -> bool {
        self.severity == Severity::Exited && self.template.is_empty()
    }

    /// The name of the workload that the pod runs for.
    pub fn workload(&self) -> &str {
        let of_deployment = self.owner_name.strip_suffix(&self.template).and_then(|name| name.strip_suffix('-'));
        of_deployment.filter(|_| !self.template.is_empty()).unwrap_or(&self.owner_name)
    }

    fn belongs_to(&self, id: &ObjectId, uid: &str, workload: &Value) -> bool {
        let is_child = self.owner_uid == uid;
        match id.kind.as_str() {
            "Deployment" => {
                let conditions = workload.list("status.conditions");
                let progressing = conditions.iter().find(|condition| condition.text("type") == "Progressing");
                // The message names the newest ReplicaSet, which no field does.
                let named = progressing.map(|condition| condition.text("message")).filter(|text| text.contains('"'));
                self.owner_name == format!("{}-{}", id.name, self.template)
                    && named.is_none_or(|text| text.contains(&format!("\"{}\"", self.owner_name)))
            }
            "StatefulSet" => is_child && workload.text("status.updateRevision") == self.template,
            "DaemonSet" => is_child && workload.annotation(DAEMON_SET_GENERATION) == Some(&self.template),
            _ => is_child,
        }
    }
}

pub fn runs_pods(id: &ObjectId) -> bool {
    id.is_job() || matches!(id.group_kind(), ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet"))
}

/// Adds the cause from a workload's worst pod. A pod that is stuck fails a workload that is not healthy.
pub fn explain(health: Health, id: &ObjectId, uid: &str, workload: &Value, troubles: &[PodTrouble]) -> Health {
    let own = troubles.iter().filter(|trouble| is_observed(workload) && trouble.belongs_to(id, uid, workload));
    let Some(worst) = own.min_by_key(|trouble| (std::cmp::Reverse(trouble.severity), &trouble.text)) else {
        return health;
    };
    let fails = worst.severity == Severity::Stuck || (worst.severity == Severity::Exited && !id.is_job());
    match health {
        Health::Healthy => Health::Healthy,
        Health::Progressing(_) if fails => Health::Failed(format!("is failing: {}", worst.text)),
        Health::Progressing(text) => Health::Progressing(format!("{text}: {}", worst.text)),
        Health::Failed(text) => Health::Failed(format!("{text}: {}", worst.text)),
    }
}

pub(super) fn pod(id: &ObjectId, pod: &Value, conditions: &Conditions) -> Health {
    let trouble = trouble(&id.namespace, &id.name, pod);
    match (pod.text("status.phase"), trouble) {
        ("Succeeded", _) => Health::Healthy,
        ("Failed", None) => Health::Failed(format!("failed{}", cause(pod.at("status")))),
        ("Failed", Some((_, text))) => Health::Failed(format!("failed: {text}")),
        _ if conditions.find("Ready", "True").is_some() => Health::Healthy,
        (_, Some((Severity::Unscheduled, text))) => Health::Progressing(format!("is not ready: {text}")),
        (_, Some((_, text))) => Health::Failed(format!("is failing: {text}")),
        (_, None) => Health::Progressing("is not ready".into()),
    }
}

fn trouble(namespace: &str, name: &str, pod: &Value) -> Option<(Severity, String)> {
    let containers = [("init container", "status.initContainerStatuses"), ("container", "status.containerStatuses")];
    let of_container = containers.iter().find_map(|(role, field)| {
        pod.list(field).iter().find_map(|status| {
            let container = status.text("name");
            let (severity, text) =
                container_trouble(status, &format!("kubectl logs -n {namespace} {name} -c {container}"))?;
            Some((severity, format!("{role} {container} {text}")))
        })
    });
    of_container.or_else(|| {
        let condition = Conditions::of(pod, &[]).find("PodScheduled", "False")?;
        Some((Severity::Unscheduled, format!("no node takes it{}", cause(condition))))
    })
}

fn container_trouble(status: &Value, logs: &str) -> Option<(Severity, String)> {
    let exit = |state: &Value| {
        let code = Some(state.count("terminated.exitCode")).filter(|&code| code != 0)?;
        let killed = if state.text("terminated.reason") == "OOMKilled" { " (OOMKilled)" } else { "" };
        Some(format!("exit code {code}{killed}"))
    };
    let (now, before) = (exit(status.at("state")), exit(status.at("lastState")));
    let keeps_failing = status.at("ready") != true && status.count("restartCount") > 1 && before.is_some();
    let has_completed = status.has("state.terminated") && now.is_none();
    match status.text("state.waiting.reason") {
        "ErrImagePull" | "ImagePullBackOff" => Some((
            Severity::Stuck,
            format!(
                "cannot pull image {} (ImagePullBackOff); check its name and the pull secret",
                status.text("image")
            ),
        )),
        "InvalidImageName" | "ErrImageNeverPull" | "CreateContainerConfigError" | "CreateContainerError" => {
            Some((Severity::Stuck, format!("cannot start{}", cause(status.at("state.waiting")))))
        }
        reason if reason == "CrashLoopBackOff" || (keeps_failing && !has_completed) => {
            let last = now.or(before).map(|exit| format!(" with {exit}")).unwrap_or_default();
            Some((Severity::Stuck, format!("keeps crashing{last} (CrashLoopBackOff); see `{logs} --previous`")))
        }
        _ => now.map(|exit| (Severity::Exited, format!("ended with {exit}; see `{logs}`"))),
    }
}
