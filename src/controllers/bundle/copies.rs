//! Copies into a cluster's namespace what its deployer must read: it has no rights in the Bundle's.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use sha2::{Digest, Sha256};

use super::prepare::Prepared;
use crate::api::keys::{label, secret_type};
use crate::api::{Bundle, BundleDeployment, Reason};
use crate::controllers::context::Context;
use crate::controllers::secrets::{self, Payload};
use crate::error_handling::{Failure, Result};
use crate::go_json;
use crate::k8s::{Key, Lookup, Meta};
use crate::source::oci;

/// Copies precede the deployment that needs them, so a new deployment becomes their owner only on the next pass.
/// Returns `downstreamResourcesGeneration`: a hash, so that a crash between two writes cannot lose a change.
pub async fn write(
    context: &Context,
    bundle: &Bundle,
    prepared: &Prepared,
    wanted: &BundleDeployment,
    current: Option<&BundleDeployment>,
) -> Result<i64> {
    let metadata = |name: &str| -> ObjectMeta {
        let labels = [(label::COPY_OF.to_owned(), bundle.namespace_str().to_owned())].into();
        secrets::metadata(&Key::of(wanted).sibling(name), labels, current.and_then(|it| it.owner_ref(&())))
    };
    if let Some(access) = &prepared.access {
        let (kind, data) = match bundle.spec.helm_op_options {
            Some(_) => (secret_type::HELM_OP_ACCESS, secrets::data_of(Some(access))),
            None => (secret_type::OCI_STORAGE, oci::read_only_data(access)),
        };
        store(&context.secrets, secrets::secret(metadata(access.name_str()), kind, data)).await?;
    }

    let resources = &wanted.spec.options.downstream_resources;
    let mut hash = Sha256::new();
    for resource in resources {
        let (original, metadata) = (Key::of(bundle).sibling(&resource.name), metadata(&resource.name));
        if resource.kind.eq_ignore_ascii_case("Secret") {
            let original = secrets::required(&context.secrets, &original, "downstreamResources").await?;
            hash.update(go_json::to_vec(&original.data));
            store(&context.secrets, Secret { metadata, immutable: None, ..(*original).clone() }).await?;
        } else if resource.kind.eq_ignore_ascii_case("ConfigMap") {
            let original = secrets::required(&context.config_maps, &original, "downstreamResources").await?;
            hash.update(go_json::to_vec(&(&original.data, &original.binary_data)));
            store(&context.config_maps, ConfigMap { metadata, immutable: None, ..(*original).clone() }).await?;
        } else {
            let message = format!("downstreamResources names the kind {:?}; use Secret or ConfigMap", resource.kind);
            return Err(Failure::new(Reason::SpecInvalid, message));
        }
    }
    let generation = hash.finalize().iter().take(3).fold(1, |number, byte| number << 8 | i64::from(*byte));
    Ok(if resources.is_empty() { 0 } else { generation })
}

/// Only a copy from the same namespace is overwritten, never an agent's token or another deployment's values.
async fn store<K: Payload>(lookup: &Lookup<K>, copy: K) -> Result<()> {
    let origin = copy.label(label::COPY_OF).map(str::to_owned);
    let is_copy = |stored: &K| match stored.label(label::COPY_OF) {
        Some(namespace) => Some(namespace) == origin.as_deref(),
        // Fleet's copies have no label.
        None => {
            stored.secret_type() != Some(secret_type::DEPLOYMENT_OPTIONS)
                && stored.owner_references().iter().any(|owner| owner.kind == BundleDeployment::kind(&()))
        }
    };
    secrets::ensure(lookup, copy, is_copy).await
}
