//! The names and formats on which controller and agent agree. They are Fleet's, so either side may be Fleet's.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::{Bytes, ClusterRegistrationSpec, Reason};
use crate::error_handling::{Failure, Result};
use crate::go_json::sha256_hex;
use crate::k8s::Key;
use crate::yaml;

/// On a ClusterRegistration: the token that made it.
pub const TOKEN_LABEL: &str = "fleet.cattle.io/registration-token";
pub const VALUES_KEY: &str = "values";
/// In the agent's namespace: the values that it registers with, and its settings.
pub(crate) const BOOTSTRAP_SECRET: &str = "fleet-agent-bootstrap";
pub(crate) const AGENT_CONFIG_MAP: &str = "fleet-agent";
const MAX_NAME_LENGTH: usize = 63;

/// What a token's Secret holds, and what an agent starts from. It has no `Debug`, because of the token.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Invitation {
    #[serde(rename = "apiServerURL")]
    pub api_server_url: String,
    #[serde(rename = "apiServerCA")]
    pub api_server_ca: String,
    pub cluster_namespace: String,
    pub system_registration_namespace: String,
    pub token: String,
    pub token_name: String,
}

/// The keys of the Secret that answers a registration, and of the one in which the agent keeps it.
pub mod key {
    pub const TOKEN: &str = "token";
    pub const KUBECONFIG: &str = "kubeconfig";
    pub const DEPLOYMENT_NAMESPACE: &str = "deploymentNamespace";
    pub const CLUSTER_NAMESPACE: &str = "clusterNamespace";
    pub const CLUSTER_NAME: &str = "clusterName";
    pub const SYSTEM_NAMESPACE: &str = "systemNamespace";
}

/// The part that we use of the key `config` in the ConfigMaps `fleet-controller` and `fleet-agent`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetConfig {
    #[serde(rename = "apiServerURL")]
    pub api_server_url: Option<String>,
    #[serde(rename = "apiServerCA")]
    pub api_server_ca: Option<Bytes>,
    pub ignore_cluster_registration_labels: Option<bool>,
    #[serde(rename = "clientID")]
    pub client_id: Option<String>,
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(rename = "agentTLSMode")]
    pub agent_tls_mode: Option<String>,
}

impl FleetConfig {
    pub fn read(config_map: Option<&ConfigMap>) -> Result<Self> {
        read_config(config_map)
    }
}

/// Any part of that key.
pub(crate) fn read_config<T: Default + DeserializeOwned>(config_map: Option<&ConfigMap>) -> Result<T> {
    let Some(config_map) = config_map else { return Ok(T::default()) };
    let invalid = |problem: String| {
        Failure::new(Reason::SpecInvalid, format!("ConfigMap {}, key config: {problem}", Key::of(config_map)))
    };
    let text = config_map.data.as_ref().and_then(|data| data.get("config")).map_or("", String::as_str);
    let value = yaml::first_document(text.as_bytes()).map_err(|error| invalid(error.message))?;
    let config: Option<T> = serde_path_to_error::deserialize(value).map_err(|error| invalid(error.to_string()))?;
    Ok(config.unwrap_or_default())
}

/// Only the agent that chose the random part can know it.
pub fn answer_name(request: &ClusterRegistrationSpec) -> String {
    let mut name =
        format!("c-{}", sha256_hex([request.client_id.as_str(), &request.client_random].concat().as_bytes()));
    name.truncate(MAX_NAME_LENGTH);
    name
}

/// Where the answers are put.
pub fn registration_namespace(system_namespace: &str) -> String {
    if system_namespace.contains("-system") {
        system_namespace.replace("-system", "-clusters-system")
    } else {
        format!("{system_namespace}-clusters-system")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_that_fleets_agent_expects() {
        let request =
            ClusterRegistrationSpec { client_id: "a".into(), client_random: "bc".into(), ..Default::default() };
        assert_eq!(answer_name(&request), "c-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f2001");
        assert_eq!(registration_namespace("cattle-fleet-system"), "cattle-fleet-clusters-system");
        assert_eq!(registration_namespace("plimsoll"), "plimsoll-clusters-system");
    }
}
