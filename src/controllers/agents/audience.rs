//! Which clusters get the Bundle of our agent, and which may keep that of Fleet's. No I/O.

use jiff::Timestamp;

use super::BUNDLE;
use crate::api::keys::label;
use crate::api::{Bundle, BundleDeployment, Cluster};
use crate::k8s::Meta;
use crate::names::concat;
use crate::status::{Agent, DeployLabel, Reach, reach};

/// Fleet's labels for a Cluster whose agent somebody else looks after.
const OPT_OUTS: [&str; 2] = ["fleet.cattle.io/non-managed-agent", label::MANAGED_ELSEWHERE];

/// `home` is the controller's namespace.
pub(crate) fn is_ours(bundle: &Bundle, home: &str) -> bool {
    (bundle.namespace_str(), bundle.name_str()) == (home, BUNDLE) && bundle.label(label::AGENT).is_some()
}

pub(crate) fn is_of_ours(deployment: &BundleDeployment, home: &str) -> bool {
    (deployment.label(label::BUNDLE_NAMESPACE), deployment.name_str()) == (Some(home), BUNDLE)
        && deployment.label(label::AGENT).is_some()
}

/// Whether a Bundle or its deployment is the one by which Fleet manages the agent of this cluster.
pub(crate) fn is_fleets(object: &impl Meta, cluster: &str) -> bool {
    object.name_str().starts_with("fleet-agent-")
        && object.name_str() == concat(&["fleet-agent", cluster])
        && [label::REPO_NAME, label::HELM_OP_NAME].iter().all(|source| object.label(source).is_none())
}

pub(crate) fn opt_out(cluster: &Cluster) -> Option<&'static str> {
    OPT_OUTS.into_iter().find(|name| cluster.label(name).is_some())
}

/// Whether an agent is to be installed with the Cluster's kubeconfig.
pub(crate) fn is_to_be_imported(cluster: &Cluster) -> bool {
    DeployLabel::of(cluster) == Some(DeployLabel::Agent) && opt_out(cluster).is_none()
}

/// Whether the built-in deployer is to mend a silent agent. It touches nothing else, since that agent may be at work.
pub(crate) fn needs_mending(cluster: &Cluster, reach: Reach) -> bool {
    matches!(reach, Reach::Agent(Agent::Silent { .. })) && is_to_be_imported(cluster)
}

/// Whether a deployment of our agent can go without a word from its cluster, as nothing of it is uninstalled.
pub(crate) fn leaves_at_once(deployment: &BundleDeployment) -> bool {
    deployment.name_str() == BUNDLE
        && deployment.label(label::AGENT).is_some()
        && deployment.spec.staged_options.keep_resources
}

pub(crate) fn gets_ours(cluster: &Cluster) -> bool {
    let has_one = cluster.status.agent.last_seen.is_some() && DeployLabel::of(cluster) != Some(DeployLabel::Direct);
    is_to_be_imported(cluster) || (has_one && opt_out(cluster).is_none())
}

/// Wherever Plimsoll deploys, Fleet's Bundle would start the agent that has just been stopped.
fn keeps_fleets(cluster: &Cluster) -> bool {
    DeployLabel::of(cluster).is_none()
        && cluster.status.agent.heartbeat_seconds == 0
        && matches!(reach(cluster, Timestamp::now()), Reach::Agent(_))
}

/// Whether an agent's Bundle is kept from a cluster that its targets may match.
pub(crate) fn is_withheld(bundle: &Bundle, cluster: &Cluster, home: &str) -> bool {
    match is_ours(bundle, home) {
        true => !gets_ours(cluster),
        false => is_fleets(bundle, cluster.name_str()) && !keeps_fleets(cluster),
    }
}

/// Whether a deployer is to pass over a deployment that has yet to be withdrawn. The built-in one knows its Cluster, and
/// the controller's namespace.
pub(crate) fn is_stray(deployment: &BundleDeployment, built_in: Option<(&Cluster, &str)>) -> bool {
    is_fleets(deployment, deployment.label(label::CLUSTER).unwrap_or_default())
        || built_in.is_some_and(|(cluster, home)| is_of_ours(deployment, home) && !is_to_be_imported(cluster))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object<K: serde::de::DeserializeOwned>(namespace: &str, name: &str, labels: Value, mut rest: Value) -> K {
        rest["metadata"] = json!({"namespace": namespace, "name": name, "labels": labels});
        serde_json::from_value(rest).unwrap()
    }

    fn cluster(labels: Value, kubeconfig: &str, heartbeat: Option<u32>) -> Cluster {
        let agent = heartbeat.map(|seconds| json!({"lastSeen": Timestamp::now(), "heartbeatSeconds": seconds}));
        object("fleet", "edge", labels, json!({"spec": {"kubeConfigSecret": kubeconfig}, "status": {"agent": agent}}))
    }

    #[rstest::rstest]
    #[case::fleets_agent(cluster(json!({}), "", Some(0)), true, true)]
    #[case::imported_by_fleet(cluster(json!({}), "login", Some(0)), true, true)]
    #[case::our_agent(cluster(json!({}), "", Some(60)), true, false)]
    #[case::no_agent_yet(cluster(json!({}), "", None), false, true)]
    #[case::direct(cluster(json!({}), "login", None), false, false)]
    #[case::about_to_be_direct(cluster(json!({label::DEPLOY: "direct"}), "login", Some(0)), false, false)]
    #[case::to_be_imported(cluster(json!({label::DEPLOY: "agent"}), "login", None), true, false)]
    #[case::nothing_to_import_with(cluster(json!({label::DEPLOY: "agent"}), "", None), false, true)]
    #[case::opted_out(cluster(json!({OPT_OUTS[0]: ""}), "", Some(60)), false, false)]
    #[case::managed_elsewhere(cluster(json!({OPT_OUTS[1]: "x", label::DEPLOY: "agent"}), "login", None), false, false)]
    fn each_agents_bundle_goes_where_it_belongs(#[case] cluster: Cluster, #[case] ours: bool, #[case] fleets: bool) {
        let gets =
            |namespace, name, labels| !is_withheld(&object(namespace, name, labels, json!({})), &cluster, "home");
        assert_eq!(gets("home", BUNDLE, json!({label::AGENT: "true"})), ours);
        assert_eq!(gets("fleet", "fleet-agent-edge", json!({})), fleets);
        assert!(gets("fleet", "fleet-agent-edge", json!({label::REPO_NAME: "fleet-agent"})));
        assert!(gets("fleet", BUNDLE, json!({label::AGENT: "true"})));
    }

    #[test]
    fn the_built_in_deployer_installs_an_agent_only_when_asked() {
        let labels = json!({label::BUNDLE_NAMESPACE: "home", label::AGENT: "true", label::CLUSTER: "edge"});
        let [ours, fleets] = [BUNDLE, "fleet-agent-edge"].map(|name| object("", name, labels.clone(), json!({})));
        let [direct, imported] = ["direct", "agent"].map(|how| cluster(json!({label::DEPLOY: how}), "login", None));
        let deployers = [None, Some((&direct, "home")), Some((&imported, "home"))];
        assert_eq!(deployers.map(|deployer| is_stray(&ours, deployer)), [false, true, false]);
        assert_eq!(deployers.map(|deployer| is_stray(&fleets, deployer)), [true; 3]);
    }
}
