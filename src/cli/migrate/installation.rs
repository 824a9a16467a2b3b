//! Finds the parts of Fleet and of Plimsoll in a survey.

use serde_json::Value;
use strum::{EnumIter, IntoEnumIterator};

use super::findings::{Finding, Subject};
use super::server::{items, key_of, text};
use super::survey::Survey;
use crate::api::keys::{LOCAL_CLUSTER, LOCAL_NAMESPACE, label};
use crate::api::{BundleDeployment, Cluster};
use crate::controllers::agents;
use crate::k8s::{Key, Meta};

/// The Deployment of Fleet's agent.
pub(super) const AGENT: &str = "fleet-agent";
/// The Deployment of Plimsoll's agent, and the Bundle that installs it.
pub(super) const OUR_AGENT: &str = agents::BUNDLE;
/// The release of Fleet that Plimsoll follows.
pub(super) const FOLLOWED_VERSION: &str = "v0.16.1";
const CHART: &str = "plimsoll";

/// One of Fleet's three controllers.
#[derive(Clone, Copy, Debug, EnumIter, PartialEq, Eq)]
pub(super) enum Role {
    Controller,
    GitJob,
    HelmOps,
}

impl Role {
    pub(super) fn deployment(self) -> &'static str {
        match self {
            Self::Controller => "fleet-controller",
            Self::GitJob | Self::HelmOps => self.section(),
        }
    }

    /// Where Fleet's chart has its `replicas`.
    pub(super) fn section(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::GitJob => "gitjob",
            Self::HelmOps => "helmops",
        }
    }
}

/// A Deployment.
#[derive(Clone, Debug)]
pub(super) struct Program {
    pub key: Key,
    pub replicas: u64,
    pub available: u64,
    /// Its controller has seen its spec, and has no pod left of any other.
    pub is_current: bool,
    /// The Helm release, if it is Plimsoll's controller.
    pub release: Option<String>,
    pub pod: Value,
}

impl Program {
    pub(super) fn of(deployment: &Value) -> Self {
        let (metadata, status) = (&deployment["metadata"], &deployment["status"]);
        let (labels, count) = (&metadata["labels"], |value: &Value| value.as_u64().unwrap_or_default());
        Self {
            key: key_of(deployment),
            replicas: deployment["spec"]["replicas"].as_u64().unwrap_or(1),
            available: count(&status["availableReplicas"]),
            is_current: count(&status["observedGeneration"]) >= count(&metadata["generation"])
                && count(&status["updatedReplicas"]) == count(&status["replicas"]),
            release: (labels["app.kubernetes.io/name"] == CHART)
                .then(|| labels["app.kubernetes.io/instance"].as_str().unwrap_or(CHART).into()),
            pod: deployment["spec"]["template"]["spec"].clone(),
        }
    }

    /// With its shard, which is empty for the default one.
    pub(super) fn role(&self) -> Option<(Role, &str)> {
        let (name, shard) = self.key.name.split_once("-shard-").unwrap_or((&self.key.name, ""));
        Role::iter().find(|role| role.deployment() == name).map(|role| (role, shard))
    }

    /// The entries of one list, such as `env` or `args`, in all its containers.
    pub(super) fn each(&self, list: &'static str) -> impl Iterator<Item = &Value> {
        items(&self.pod["containers"]).iter().flat_map(move |container| items(&container[list]))
    }

    pub(super) fn variable(&self, name: &str) -> Option<&Value> {
        self.each("env").filter(|entry| entry["name"] == name).last()
    }
}

/// The management cluster, where Fleet's agent is to give way to the controller's own deployer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Local<'a> {
    pub cluster: &'a Cluster,
    pub agent_namespace: &'a str,
    pub agent: Option<&'a Program>,
}

impl Local<'_> {
    pub(super) fn agent_key(&self) -> Key {
        Key::new(self.agent_namespace, AGENT)
    }

    /// What ends the set ID of each object that the agent deployed. `None` if it is not written in the Deployment.
    pub(super) fn scope(&self) -> Option<&str> {
        match self.agent?.variable("AGENT_SCOPE") {
            Some(entry) if entry.get("valueFrom").is_some() => None,
            entry => Some(entry.map_or("", |entry| text(&entry["value"]))),
        }
    }

    pub(super) fn runs(&self, deployment: &BundleDeployment) -> bool {
        deployment.namespace_str() == self.cluster.status.namespace
    }
}

impl Survey {
    /// Fleet's controllers of this role, in every shard.
    pub(super) fn programs_in(&self, role: Role) -> impl Iterator<Item = &Program> {
        self.controllers().filter(move |it| it.role().is_some_and(|(own, _)| own == role))
    }

    pub(super) fn program(&self, role: Role) -> Option<&Program> {
        self.controllers().find(|it| it.role() == Some((role, "")))
    }

    /// Fleet's controllers, of every role and shard.
    pub(super) fn controllers(&self) -> impl Iterator<Item = &Program> {
        self.programs.iter().filter(|it| it.role().is_some())
    }

    /// Fleet's controllers, and its agent on this cluster.
    pub(super) fn fleet(&self) -> impl Iterator<Item = &Program> {
        self.controllers().chain(self.local().and_then(|local| local.agent))
    }

    pub(super) fn plimsoll(&self) -> impl Iterator<Item = &Program> {
        self.programs.iter().filter(|it| it.release.is_some() && *it.key.namespace == *self.namespace)
    }

    /// A move would leave these running beside whoever it starts.
    pub(super) fn plimsoll_elsewhere(&self) -> impl Iterator<Item = Finding> {
        let elsewhere = |it: &&Program| it.release.is_some() && it.replicas > 0 && *it.key.namespace != *self.namespace;
        self.programs.iter().filter(elsewhere).map(|it| {
            let message = format!("Plimsoll runs outside Fleet's namespace; first scale Deployment {} to 0", it.key);
            Finding::blocking(Subject::Installation, message)
        })
    }

    pub(super) fn release(&self) -> Key {
        Key::new(&self.namespace, self.plimsoll().find_map(|it| it.release.as_deref()).unwrap_or(CHART))
    }

    pub(super) fn is_fleet_running(&self) -> bool {
        self.program(Role::Controller).is_some_and(|it| it.replicas > 0)
    }

    /// The tag of Fleet's image.
    pub(super) fn version(&self) -> Option<&str> {
        let image = text(&self.program(Role::Controller)?.pod["containers"][0]["image"]);
        Some(image.split('@').next()?.rsplit('/').next()?.split_once(':')?.1)
    }

    /// A Rancher that runs in a lone container has no ConfigMap, but it labels its Clusters.
    pub(super) fn is_under_rancher(&self) -> bool {
        let is_labelled = |cluster: &Cluster| cluster.label("management.cattle.io/cluster-name").is_some();
        self.rancher_values.is_some() || self.local_cluster().is_some_and(is_labelled)
    }

    pub(super) fn local_cluster(&self) -> Option<&Cluster> {
        let within = |namespace| self.cluster(&Key::new(namespace, LOCAL_CLUSTER));
        within(text(&self.config["bootstrap"]["namespace"])).or_else(|| within(LOCAL_NAMESPACE))
    }

    pub(super) fn cluster(&self, key: &Key) -> Option<&Cluster> {
        self.resources.clusters.iter().find(|it| (it.namespace_str(), it.name_str()) == (&*key.namespace, &*key.name))
    }

    /// Whether the controller is to deploy here with its own credentials, as the chart's `localCluster` allows.
    pub(super) fn needs_local_cluster(&self) -> bool {
        self.local().is_some_and(|local| local.cluster.namespace_str() == LOCAL_NAMESPACE)
    }

    /// `None` if Fleet does not deploy to this cluster, or Plimsoll's agent already does.
    pub(super) fn local(&self) -> Option<Local<'_>> {
        let cluster = self.local_cluster().filter(|it| !has_our_agent(it))?;
        if self.config["bootstrap"]["localAgentDisabled"] == true {
            return None;
        }
        // An agent in any other namespace serves another manager, which has this cluster downstream.
        let named = [&cluster.status.agent.namespace, &cluster.spec.agent_namespace];
        let agent_namespace = named.into_iter().find(|name| !name.is_empty()).unwrap_or(&self.namespace);
        let agent = self.programs.iter().find(|it| it.key == Key::new(agent_namespace, AGENT));
        Some(Local { cluster, agent_namespace, agent })
    }
}

pub(super) fn has_our_agent(cluster: &Cluster) -> bool {
    cluster.status.agent.last_seen.is_some() && cluster.status.agent.heartbeat_seconds > 0
}

/// Whether this Bundle or BundleDeployment installs an agent. A move is meant to change those.
pub(super) fn installs_an_agent(object: &impl Meta) -> bool {
    let has_source = [label::REPO_NAME, label::HELM_OP_NAME].into_iter().any(|name| object.label(name).is_some());
    !has_source && (object.name_str().starts_with("fleet-agent-") || object.name_str() == OUR_AGENT)
}
