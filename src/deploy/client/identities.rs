//! Who we are on one target cluster.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::json;

use super::api::Api;
use crate::error_handling::Result;
use crate::k8s::{authorities_pem, client_for, single_context};

/// The cluster that is deployed to.
pub struct Destination {
    pub identities: Identities,
    /// Marks this deployer's release records, so that it never takes another's for its own orphans.
    pub deployer: String,
    /// Where the service accounts are that bundles name.
    pub account_namespace: String,
}

impl Destination {
    pub(crate) fn user(&self, service_account: Option<&str>) -> Option<String> {
        service_account.map(|name| format!("system:serviceaccount:{}:{name}", self.account_namespace))
    }
}

/// The identities under which a cluster is reached: our own, and the service accounts that we impersonate.
pub struct Identities {
    config: kube::Config,
    is_remote: bool,
    own: Api,
    impersonated: Mutex<HashMap<String, Api>>,
}

impl Identities {
    pub fn new(config: kube::Config, is_remote: bool) -> Result<Self> {
        let own = Api::new(client_for(config.clone())?, is_remote);
        Ok(Self { config, is_remote, own, impersonated: Mutex::default() })
    }

    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    pub fn own(&self) -> &Api {
        &self.own
    }

    pub fn api(&self, user: Option<&str>) -> Result<Api> {
        let Some(user) = user else { return Ok(self.own.clone()) };
        if let Some(api) = self.impersonated.lock().get(user) {
            return Ok(api.clone());
        }
        let api = Api::new(client_for(self.config_as(Some(user)))?, self.is_remote);
        self.impersonated.lock().insert(user.to_owned(), api.clone());
        Ok(api)
    }

    /// The same identity for Helm's `lookup`, as the text of a kubeconfig.
    pub fn kubeconfig(&self, user: Option<&str>) -> String {
        let config = self.config_as(user);
        let authorities = config.root_cert.as_ref().filter(|_| !config.accept_invalid_certs);
        let cluster = json!({
            "server": config.cluster_url.to_string().trim_end_matches('/'),
            "certificate-authority-data": authorities.map(|_| STANDARD.encode(authorities_pem(&config))),
            "certificate-authority": config.root_cert_file.as_ref().filter(|_| config.root_cert.is_none()),
            "insecure-skip-tls-verify": config.accept_invalid_certs,
            "tls-server-name": config.tls_server_name,
            "proxy-url": config.proxy_url.as_ref().map(ToString::to_string),
        });
        single_context(cluster, json!(config.auth_info), None).to_string()
    }

    fn config_as(&self, user: Option<&str>) -> kube::Config {
        let mut config = self.config.clone();
        if let Some(user) = user {
            let identity = &mut config.auth_info;
            identity.impersonate = Some(user.to_owned());
            (identity.impersonate_uid, identity.impersonate_groups, identity.impersonate_user_extra) =
                (None, None, None);
        }
        config
    }
}
