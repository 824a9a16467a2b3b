//! The values of the agent's chart, from the controller's settings and a Cluster's `agent…` fields. No I/O.

use std::str::FromStr;

use serde_json::{Map, Value, json};

use super::{ManagedAgent, audience};
use crate::api::keys::label;
use crate::api::{Cluster, ClusterSpec, DeploymentOptions, Values};
use crate::k8s::Meta;
use crate::status::DeployLabel;

/// An image as the chart takes it. A digest is part of the tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Image {
    repository: String,
    tag: String,
}

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.rsplit('/').next().unwrap_or(text);
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
        let tag = name.split_once(':').filter(|(name, tag)| is_plain && !name.is_empty() && !tag.is_empty());
        let (_, tag) = tag.ok_or("write it as REPOSITORY:TAG")?;
        Ok(Self { repository: text[..text.len() - tag.len() - 1].into(), tag: tag.into() })
    }
}

/// What holds for every cluster.
pub(super) fn shared(agent: &ManagedAgent) -> Values {
    let mut values = json!({"replaceFleetAgent": true, "managed": {"networkPolicy": true}});
    json_patch::merge(&mut values, &json!(agent.values));
    json_patch::merge(&mut values, &json!({"image": {"repository": agent.image.repository, "tag": agent.image.tag}}));
    serde_json::from_value(values).unwrap_or_default()
}

/// An agent stays where it has its credentials. `home` is the controller's namespace.
pub(super) fn namespace<'a>(cluster: &'a Cluster, home: &'a str) -> &'a str {
    let named = [&cluster.status.agent.namespace, &cluster.spec.agent_namespace];
    named.into_iter().find(|name| !name.is_empty()).map_or(home, String::as_str)
}

/// The Bundle's options for one cluster.
pub(crate) fn tailored(shared: &DeploymentOptions, cluster: &Cluster, home: &str) -> DeploymentOptions {
    let mut options = DeploymentOptions { default_namespace: namespace(cluster, home).into(), ..shared.clone() };
    // Rancher's Force Update on a cluster raises this.
    options.force_sync_generation = shared.force_sync_generation.saturating_add(cluster.spec.redeploy_agent_generation);
    add_fields(&mut options.helm.get_or_insert_default().values.get_or_insert_default().0, &cluster.spec);
    options
}

fn add_fields(values: &mut Map<String, Value>, spec: &ClusterSpec) {
    for (key, more) in [("extraEnv", &spec.agent_env_vars), ("tolerations", &spec.agent_tolerations)] {
        let listed = values.get(key).and_then(Value::as_array).into_iter().flatten().cloned();
        let all = listed.chain(more.iter().map(|it| json!(it))).collect();
        values.insert(key.into(), all);
    }
    let replacing = [
        ("affinity", json!(spec.agent_affinity)),
        ("imagePullSecrets", json!(spec.agent_pull_secrets)),
        ("hostNetwork", json!(spec.host_network)),
    ];
    values.extend(replacing.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)));

    let mut managed = json!(spec.agent_scheduling_customization.clone().unwrap_or_default());
    managed["resources"] = json!(spec.agent_resources);
    json_patch::merge(values.entry("managed").or_insert(json!({})), &managed);
    if let Some(Value::String(repository)) = values.get_mut("image").and_then(|image| image.get_mut("repository")) {
        *repository = from_registry(repository, &spec.private_repo_url);
    }
}

/// `registry` takes the place of the one that `repository` names.
fn from_registry(repository: &str, registry: &str) -> String {
    let registry = registry.trim_end_matches('/');
    if registry.is_empty() || repository.strip_prefix(registry).is_some_and(|path| path.starts_with('/')) {
        return repository.into();
    }
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let path = repository.split_once('/').filter(|(first, _)| is_host(first)).map_or(repository, |(_, path)| path);
    format!("{registry}/{path}")
}

/// Warnings about what a Cluster asks of its agent in vain.
pub(crate) fn fields_without_effect(cluster: &Cluster, is_managing: bool) -> Vec<String> {
    let spec = &cluster.spec;
    let asks_for_one = cluster.label(label::DEPLOY) == Some("agent");
    let why = match audience::opt_out(cluster) {
        _ if !is_managing => "the controller's chart sets no agent.image".to_owned(),
        Some(name) => format!("the Cluster has the label {name}"),
        None if audience::gets_ours(cluster) => return Vec::from_iter(runs_elsewhere(cluster)),
        None if asks_for_one && DeployLabel::of(cluster).is_none() => {
            "only a downstream Cluster with spec.kubeConfigSecret can be given an agent".to_owned()
        }
        None => "the Cluster has no agent".to_owned(),
    };
    let fields = [
        ("spec.agentEnvVars", !spec.agent_env_vars.is_empty()),
        ("spec.agentTolerations", spec.agent_tolerations.iter().any(|it| !is_in_the_charts(it))),
        ("spec.agentAffinity", spec.agent_affinity.is_some()),
        ("spec.agentResources", spec.agent_resources.is_some()),
        ("spec.agentSchedulingCustomization", spec.agent_scheduling_customization.is_some()),
        ("spec.agentPullSecrets", spec.agent_pull_secrets.is_some()),
        ("spec.privateRepoURL", !spec.private_repo_url.is_empty()),
        ("spec.hostNetwork", spec.host_network == Some(true)),
        ("the label plimsoll.dev/deploy=agent", asks_for_one),
    ];
    let set = Vec::from_iter(fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name));
    let verb = if set.len() == 1 { "has" } else { "have" };
    Vec::from_iter((!set.is_empty()).then(|| format!("{} {verb} no effect, because {why}", set.join(", "))))
}

/// Fleet writes these to the local Cluster by itself.
fn is_in_the_charts(toleration: &impl serde::Serialize) -> bool {
    ["cattle.io/os", "node.cloudprovider.kubernetes.io/uninitialized"]
        .iter()
        .any(|key| json!(toleration)["key"] == *key)
}

fn runs_elsewhere(cluster: &Cluster) -> Option<String> {
    let (wanted, found) = (&cluster.spec.agent_namespace, namespace(cluster, ""));
    (!wanted.is_empty() && wanted != found).then(|| {
        format!(
            "spec.agentNamespace does not move the agent from {found}; install one in {wanted}, and remove that one"
        )
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::api::HelmOptions;

    fn cluster(labels: Value, spec: Value, agent: Value) -> Cluster {
        serde_json::from_value(json!({"metadata": {"labels": labels}, "spec": spec, "status": {"agent": agent}}))
            .unwrap()
    }

    fn seen_in(namespace: &str) -> Value {
        json!({"lastSeen": "2026-01-01T00:00:00Z", "namespace": namespace})
    }

    #[rstest]
    #[case("plimsoll:1", Some(("plimsoll", "1")))]
    #[case("hub.example:5000/org/plimsoll:1@sha256:ab", Some(("hub.example:5000/org/plimsoll", "1@sha256:ab")))]
    #[case("hub.example:5000/plimsoll", None)]
    #[case("plimsoll:", None)]
    #[case(":1", None)]
    #[case("plimsoll:1\"\n", None)]
    fn an_image_has_a_tag(#[case] text: &str, #[case] parts: Option<(&str, &str)>) {
        let expected = parts.map(|(repository, tag)| Image { repository: repository.into(), tag: tag.into() });
        assert_eq!(text.parse().ok(), expected);
    }

    #[rstest]
    #[case("hub.example/org/plimsoll", "", "hub.example/org/plimsoll")]
    #[case("hub.example/org/plimsoll", "mirror:5000/", "mirror:5000/org/plimsoll")]
    #[case("org/plimsoll", "mirror.example/cache", "mirror.example/cache/org/plimsoll")]
    #[case("mirror.example/cache/plimsoll", "mirror.example/cache", "mirror.example/cache/plimsoll")]
    #[case("mirror.example.org/plimsoll", "mirror.example", "mirror.example/plimsoll")]
    fn a_private_registry_takes_the_place_of_ours(#[case] ours: &str, #[case] private: &str, #[case] used: &str) {
        assert_eq!(from_registry(ours, private), used);
    }

    #[test]
    fn a_clusters_fields_add_to_the_shared_values_or_replace_them() {
        let values = json!({
            "extraEnv": [{"name": "A"}],
            "affinity": {"podAffinity": {}},
            "imagePullSecrets": [{"name": "shared"}],
            "image": {"pullPolicy": "Always"},
        });
        let (image, values) = ("hub.example/plimsoll:2".parse().unwrap(), serde_json::from_value(values).unwrap());
        let helm =
            HelmOptions { values: Some(shared(&ManagedAgent { image, values, rollout: None })), ..Default::default() };
        let spec = json!({
            "agentNamespace": "wished",
            "agentEnvVars": [{"name": "B"}],
            "agentTolerations": [{"key": "gpu"}],
            "agentAffinity": {"nodeAffinity": {}},
            "agentResources": {"requests": {"memory": "2Gi"}},
            "agentPullSecrets": [],
            "agentSchedulingCustomization": {"priorityClass": {"value": 7}},
            "privateRepoURL": "mirror.example",
            "hostNetwork": true,
        });
        let options = DeploymentOptions { helm: Some(helm), ..DeploymentOptions::default() };
        let options = tailored(&options, &cluster(json!({}), spec, seen_in("found")), "home");
        assert_eq!(options.default_namespace, "found");
        let expected = json!({
            "replaceFleetAgent": true,
            "extraEnv": [{"name": "A"}, {"name": "B"}],
            "tolerations": [{"key": "gpu"}],
            "affinity": {"nodeAffinity": {}},
            "imagePullSecrets": [],
            "hostNetwork": true,
            "image": {"repository": "mirror.example/plimsoll", "tag": "2", "pullPolicy": "Always"},
            "managed": {"networkPolicy": true, "resources": {"requests": {"memory": "2Gi"}}, "priorityClass": {"value": 7}},
        });
        assert_eq!(json!(options.helm.unwrap().values), expected);
    }

    #[rstest]
    #[case::nothing_is_asked(json!({}), json!({"agentNamespace": "a"}), seen_in("b"), false, None)]
    #[case::no_image(json!({}), json!({"hostNetwork": true}), seen_in("a"), false, Some("sets no agent.image"))]
    #[case::honoured(json!({}), json!({"hostNetwork": true}), seen_in("a"), true, None)]
    #[case::direct(json!({}), json!({"privateRepoURL": "x"}), json!({}), true, Some("has no agent"))]
    #[case::written_by_fleet(json!({}), json!({"agentTolerations": [{"key": "cattle.io/os"}]}), json!({}), false, None)]
    #[case::opted_out(json!({label::MANAGED_ELSEWHERE: "x"}), json!({"agentAffinity": {}}), seen_in("a"), true, Some("has the label"))]
    #[case::no_kubeconfig(json!({label::DEPLOY: "agent"}), json!({}), json!({}), true, Some("spec.kubeConfigSecret"))]
    #[case::moved(json!({}), json!({"agentNamespace": "a"}), seen_in("b"), true, Some("does not move the agent from b"))]
    fn a_field_without_effect_is_warned_of(
        #[case] labels: Value,
        #[case] spec: Value,
        #[case] agent: Value,
        #[case] is_managing: bool,
        #[case] words: Option<&str>,
    ) {
        let warnings = fields_without_effect(&cluster(labels, spec, agent), is_managing);
        assert_eq!(warnings.len(), words.iter().len(), "{warnings:?}");
        assert!(warnings.iter().zip(words).all(|(warning, words)| warning.contains(words)), "{warnings:?}");
    }
}
