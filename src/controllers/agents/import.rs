//! Gives a cluster that the controller can reach a token to register with. The built-in deployer installs the agent
//! from its Bundle, and stays in charge until that agent has checked in. A silent one is invited again.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, PostParams};
use kube::core::ObjectMeta;
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{BUNDLE, audience, values};
use crate::api::keys::label;
use crate::api::{BundleDeployment, Cluster, ClusterRegistrationToken, ClusterRegistrationTokenSpec, GoDuration};
use crate::controllers::cluster::kubeconfig_secret;
use crate::controllers::context::Context;
use crate::controllers::registration::protocol::{AGENT_CONFIG_MAP, BOOTSTRAP_SECRET, VALUES_KEY};
use crate::controllers::registration::write_object;
use crate::controllers::secrets;
use crate::error_handling::Result;
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta, call, client_for, config_of, found, inline_kubeconfig, unless_exists};
use crate::names::concat;
use crate::source::secret::SecretFields;
use crate::status::Reach;
use crate::{go_json, yaml};

const TOKEN_PREFIX: &str = "plimsoll-import";
const TOKEN_LIFETIME: &str = "12h";

/// The ID with which a Cluster's agent registers. A controller never writes to a spec, so one that is missing is derived.
pub(crate) fn client_id(cluster: &Cluster) -> String {
    let may_have_one = audience::is_to_be_imported(cluster) || cluster.status.agent.last_seen.is_some();
    match &cluster.spec.client_id {
        id if id.is_empty() && may_have_one => format!("import-{}", cluster.uid().unwrap_or_default()),
        id => id.clone(),
    }
}

fn awaits_an_agent(context: &Context, cluster: &Cluster, reach: Reach) -> bool {
    context.duties.agent.is_some()
        && (audience::needs_mending(cluster, reach) || (reach == Reach::Direct && audience::is_to_be_imported(cluster)))
}

/// The agent's deployment, unless a pause, a window or the rollout keeps it from the cluster.
fn let_through(context: &Context, cluster: &Cluster) -> Option<Arc<BundleDeployment>> {
    context.deployments.get(&Key::new(&cluster.status.namespace, BUNDLE)).filter(|it| {
        let is_held = it.spec.deployment_id.is_empty() || it.spec.paused || it.spec.off_schedule || cluster.spec.paused;
        audience::is_of_ours(it, &context.settings.namespace) && !is_held
    })
}

/// A warning, since the cluster may be green without the agent that it asks for.
pub(crate) fn held_back(context: &Context, cluster: &Cluster, reach: Reach) -> Option<String> {
    (awaits_an_agent(context, cluster, reach) && let_through(context, cluster).is_none()).then(|| {
        let bundle = Key::new(&context.settings.namespace, BUNDLE);
        format!("no agent is installed while a pause, a window or its rollout holds Bundle {bundle} back")
    })
}

fn token_of(cluster: &Cluster) -> Key {
    Key::of(cluster).sibling(&concat(&[TOKEN_PREFIX, cluster.name_str()]))
}

#[derive(Default)]
pub(crate) struct Importer {
    /// A hash of what each cluster was last given. Its agent deletes that once it has registered.
    invited: Mutex<HashMap<Key, u64>>,
}

impl Importer {
    /// The Clusters whose token's values a Secret holds.
    pub fn that_read(context: &Context, secret: &Key) -> Vec<Key> {
        let is_a_token = secret.name.starts_with(TOKEN_PREFIX);
        let clusters = if is_a_token { context.clusters.in_namespace(&secret.namespace) } else { Vec::new() };
        clusters.iter().filter(|cluster| token_of(cluster) == *secret).map(|cluster| Key::of(&**cluster)).collect()
    }

    pub fn forget(&self, cluster: &Key) {
        self.invited.lock().remove(cluster);
    }

    /// For a cluster that can be reached, or has an agent.
    pub async fn reconcile(&self, context: &Context, cluster: &Cluster, reach: Reach) -> Result<()> {
        let (key, token) = (Key::of(cluster), token_of(cluster));
        let tokens = Api::<ClusterRegistrationToken>::namespaced(context.client.clone(), &token.namespace);
        let issued = context.secrets.get_if_present(&token).await?;
        let Some(deployment) = let_through(context, cluster).filter(|_| awaits_an_agent(context, cluster, reach))
        else {
            self.forget(&key);
            // It could register any cluster, so it does not stay.
            if issued.is_some() {
                let how = DeleteParams::default();
                found(call(format!("delete token {token}"), tokens.delete(&token.name, &how)).await)?;
            }
            return Ok(());
        };
        let Some(issued) = issued else {
            let (how, new) = (PostParams::default(), new_token(cluster));
            return unless_exists(call(format!("create token {token}"), tokens.create(&how, &new)).await);
        };

        let login = secrets::required(&context.secrets, &kubeconfig_secret(cluster), "spec.kubeConfigSecret").await?;
        let tls_mode = context.duties.agent.as_ref().and_then(|agent| agent.values.0.get("agentTLSMode"));
        let namespace = values::namespace(cluster, &context.settings.namespace);
        let objects = invitation(cluster, namespace, &issued, &login, tls_mode)?;
        // Again after an upgrade, which prunes the Secret of a release that was installed by hand.
        let occasion = (cluster.spec.redeploy_agent_generation, &deployment.status.release);
        let given = fingerprint((go_json::to_vec(&objects), login.revision(), occasion));
        if self.invited.lock().get(&key) != Some(&given) {
            let client = client_for(config_of(inline_kubeconfig(&login)?).await?)?;
            for object in &objects {
                write_object(&client, object).await.map_err(|failure| failure.context("installing the agent"))?;
            }
            self.invited.lock().insert(key, given);
        }
        Ok(())
    }
}

fn new_token(cluster: &Cluster) -> ClusterRegistrationToken {
    let metadata = ObjectMeta {
        name: Some(token_of(cluster).name.to_string()),
        labels: Some([(label::MANAGED.into(), "true".into())].into()),
        owner_references: Some(Vec::from_iter(cluster.owner_ref(&()))),
        ..ObjectMeta::default()
    };
    let spec = ClusterRegistrationTokenSpec { ttl: Some(GoDuration(TOKEN_LIFETIME.into())) };
    ClusterRegistrationToken { metadata, spec, ..ClusterRegistrationToken::default() }
}

/// What the agent needs on its cluster. The kubeconfig's Secret may name another way to the management cluster.
fn invitation(
    cluster: &Cluster,
    namespace: &str,
    issued: &Secret,
    login: &Secret,
    tls_mode: Option<&Value>,
) -> Result<[Value; 3]> {
    let (issued, login) = (SecretFields::of(issued), SecretFields::of(login));
    let values = yaml::first_document(issued.required(VALUES_KEY)?.as_bytes()).ok().filter(Value::is_object);
    let mut values = values.ok_or_else(|| issued.invalid("its values cannot be read; delete it"))?;
    for key in ["apiServerURL", "apiServerCA"] {
        login.text(key)?.filter(|text| !text.is_empty()).into_iter().for_each(|text| values[key] = text.into());
    }
    let config = json!({"clientID": client_id(cluster), "agentTLSMode": tls_mode});
    let whose = json!({label::CLUSTER_NAMESPACE: cluster.namespace_str(), label::CLUSTER: cluster.name_str()});
    Ok([
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": namespace, "name": AGENT_CONFIG_MAP},
            "data": {"config": config.to_string()},
        }),
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": namespace, "name": BOOTSTRAP_SECRET, "annotations": whose},
            "stringData": {VALUES_KEY: yaml::to_string(&values)},
        }),
    ])
}
