//! What an agent keeps of its registration, in the Secret in which Fleet's agent keeps it.

use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client, Config};

use crate::api::BundleDeployment;
use crate::controllers::registration::protocol::key;
use crate::error_handling::Result;
use crate::go_json::sha256_hex;
use crate::k8s::{Key, call, client_for, config_of, inline_kubeconfig_at};
use crate::source::secret::SecretFields;

pub const SECRET: &str = "fleet-agent";

/// The management cluster, as this agent may see it.
pub struct Upstream {
    pub client: Client,
    pub cluster: Key,
    /// Where this cluster's BundleDeployments are.
    pub namespace: String,
    /// Differs from one registration to the next.
    pub identity: String,
}

impl Upstream {
    pub async fn from_secret(secret: &Secret) -> Result<Self> {
        let fields = SecretFields::of(secret);
        let config: Config = config_of(inline_kubeconfig_at(secret, key::KUBECONFIG)?).await?;
        Ok(Self {
            cluster: Key::new(fields.required(key::CLUSTER_NAMESPACE)?, fields.required(key::CLUSTER_NAME)?),
            namespace: fields.text(key::DEPLOYMENT_NAMESPACE)?.unwrap_or(&config.default_namespace).into(),
            identity: format!("{:.32}", sha256_hex(fields.required(key::KUBECONFIG)?)),
            client: client_for(config)?,
        })
    }

    pub async fn check_access(&self) -> Result<()> {
        let deployments = Api::<BundleDeployment>::namespaced(self.client.clone(), &self.namespace);
        let params = ListParams::default().limit(1);
        call("list BundleDeployments on the management cluster", deployments.list_metadata(&params)).await?;
        Ok(())
    }
}
