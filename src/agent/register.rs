//! Trades a registration token for this cluster's own credentials.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use backon::Retryable;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::credentials::{self, Upstream};
use crate::api::keys::annotation;
use crate::api::{ClusterRegistration, ClusterRegistrationSpec, Reason};
use crate::controllers::registration::protocol::{
    AGENT_CONFIG_MAP, FleetConfig, Invitation, TOKEN_LABEL, VALUES_KEY, answer_name, key,
};
use crate::error_handling::{Failure, Result, hide, retry_delay};
use crate::k8s::{Meta, call, client_for, config_of, found, single_context};
use crate::random::random_text;
use crate::source::secret::SecretFields;
use crate::yaml;

/// In the agent's ConfigMap, beside the key `config`, which has to stay in Fleet's format.
const CLUSTER_NAME_KEY: &str = "clusterName";
/// After this long without an answer, the agent asks anew.
const ANSWER_DEADLINE: Duration = Duration::from_secs(600);

/// Returns the Secret to keep, whose credentials have been seen to work.
pub async fn register(local: &Client, bootstrap: &Secret) -> Result<Secret> {
    let invitation = read_invitation(bootstrap)?;
    let config_maps = Api::<ConfigMap>::namespaced(local.clone(), bootstrap.namespace_str());
    let config = found(call(format!("read ConfigMap {AGENT_CONFIG_MAP}"), config_maps.get(AGENT_CONFIG_MAP)).await)?;
    let name =
        config.as_ref().and_then(|it| it.data.as_ref()?.get(CLUSTER_NAME_KEY)).filter(|it| !it.is_empty()).cloned();
    let config = FleetConfig::read(config.as_ref())?;
    let server = server(&invitation, &config).await;
    let management = connect(&server, &invitation.token).await?;

    let spec = ClusterRegistrationSpec {
        client_id: client_id(local, &config).await?,
        client_random: random_text()?,
        cluster_labels: config.labels.unwrap_or_default(),
    };
    create_registration(&management, &invitation, &spec, name).await?;
    let answers = Api::<Secret>::namespaced(management, &invitation.system_registration_namespace);
    let name = answer_name(&spec);
    // Until it is granted the answer is forbidden, not missing; and the new rights may lag behind it.
    let collect = || async {
        let answer = call("read the answer to the registration", answers.get(&name)).await?;
        let secret = credentials_secret(&answer, &server, bootstrap.namespace_str())?;
        Upstream::from_secret(&secret).await?.check_access().await.map(|()| secret)
    };
    let began = Instant::now();
    collect.retry((0..).map(retry_delay)).when(|_| began.elapsed() < ANSWER_DEADLINE).await
}

/// The values are either keys of their own, as the agent's chart writes them, or one YAML file, as a token yields.
fn read_invitation(bootstrap: &Secret) -> Result<Invitation> {
    let fields = SecretFields::of(bootstrap);
    let values = match fields.bytes(VALUES_KEY) {
        Some(file) => yaml::first_document(file).ok(),
        None => {
            let keys = bootstrap.data.iter().flat_map(BTreeMap::keys);
            Some(keys.map(|key| Ok((key, fields.text(key)?.unwrap_or_default()))).collect::<Result<_>>()?)
        }
    };
    let invitation: Invitation = (values.and_then(|values| serde_json::from_value(values).ok()))
        .ok_or_else(|| fields.invalid("its values cannot be read; copy them from the token's Secret"))?;
    hide(&invitation.token);
    let required = [
        ("apiServerURL", &invitation.api_server_url),
        ("clusterNamespace", &invitation.cluster_namespace),
        ("systemRegistrationNamespace", &invitation.system_registration_namespace),
        ("token", &invitation.token),
        ("tokenName", &invitation.token_name),
    ];
    if let Some((name, _)) = required.iter().find(|(_, value)| value.is_empty()) {
        return Err(fields.invalid(format_args!("{name} is missing; copy it from the token's Secret")));
    }
    Ok(invitation)
}

/// The `cluster` part of a kubeconfig. In the mode `system-store`, a server that the system trusts is not pinned.
async fn server(invitation: &Invitation, config: &FleetConfig) -> Value {
    let mut server = json!({"server": invitation.api_server_url});
    let tries_system = config.agent_tls_mode.as_deref() == Some("system-store");
    let is_trusted = tries_system && is_reachable(&server, &invitation.token).await;
    if !is_trusted && !invitation.api_server_ca.is_empty() {
        server["certificate-authority-data"] = STANDARD.encode(&invitation.api_server_ca).into();
    }
    server
}

async fn is_reachable(server: &Value, token: &str) -> bool {
    let Ok(client) = connect(server, token).await else { return false };
    call("reach the management cluster", client.apiserver_version()).await.is_ok()
}

async fn connect(server: &Value, token: &str) -> Result<Client> {
    let kubeconfig = serde_json::from_value(single_context(server.clone(), json!({"token": token}), None))
        .map_err(|error| Failure::new(Reason::SecretInvalid, error))?;
    client_for(config_of(kubeconfig).await?)
}

/// The UID of kube-system is the nearest thing that a cluster has to an identity.
async fn client_id(local: &Client, config: &FleetConfig) -> Result<String> {
    if let Some(id) = config.client_id.clone().filter(|id| !id.is_empty()) {
        return Ok(id);
    }
    let namespace = call("read Namespace kube-system", Api::<Namespace>::all(local.clone()).get("kube-system")).await?;
    Ok(namespace.uid().unwrap_or_default())
}

async fn create_registration(
    management: &Client,
    invitation: &Invitation,
    spec: &ClusterRegistrationSpec,
    cluster_name: Option<String>,
) -> Result<()> {
    let metadata = ObjectMeta {
        generate_name: Some("request-".into()),
        labels: Some([(TOKEN_LABEL.into(), invitation.token_name.clone())].into()),
        annotations: cluster_name.map(|name| [(annotation::CLUSTER_NAME.into(), name)].into()),
        ..ObjectMeta::default()
    };
    let request = ClusterRegistration { metadata, spec: spec.clone(), ..ClusterRegistration::default() };
    let requests = Api::namespaced(management.clone(), &invitation.cluster_namespace);
    let action = format!("register at {} with token {}", invitation.api_server_url, invitation.token_name);
    let created: ClusterRegistration = call(action, requests.create(&PostParams::default(), &request)).await?;
    tracing::info!(request = created.name_str(), client = spec.client_id, "asked to register");
    Ok(())
}

fn credentials_secret(answer: &Secret, server: &Value, namespace: &str) -> Result<Secret> {
    let fields = SecretFields::of(answer);
    let user = json!({"token": fields.required(key::TOKEN)?});
    let kubeconfig = single_context(server.clone(), user, Some(fields.required(key::DEPLOYMENT_NAMESPACE)?));
    let mut data = BTreeMap::from([(key::KUBECONFIG.to_owned(), ByteString(yaml::to_string(&kubeconfig).into()))]);
    for name in [key::DEPLOYMENT_NAMESPACE, key::CLUSTER_NAMESPACE, key::CLUSTER_NAME] {
        data.insert(name.into(), ByteString(fields.required(name)?.into()));
    }
    let metadata = ObjectMeta {
        namespace: Some(namespace.into()),
        name: Some(credentials::SECRET.into()),
        ..ObjectMeta::default()
    };
    Ok(Secret { metadata, data: Some(data), ..Secret::default() })
}
