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

const HASH_BITS: u32 = 24;

/// Copies precede the deployment that needs them, so a new deployment becomes their owner only on the next pass.
/// Returns `downstreamResourcesGeneration`.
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
    let hash = hash.finalize().iter().take(3).fold(0, |number, byte| number << 8 | i64::from(*byte));
    let before = current.map_or(0, |it| it.spec.downstream_resources_generation);
    Ok(if resources.is_empty() { before } else { generation(before, hash) })
}

/// A count of changes, so that it rises as under Fleet. Its low bits are a hash of the copies, so that a crash between
/// two writes cannot lose a change.
fn generation(before: i64, hash: i64) -> i64 {
    let count = before >> HASH_BITS;
    let with_count = |count: i64| count << HASH_BITS | hash;
    if count > 0 && with_count(count) == before { before } else { with_count(count.max(0) + 1) }
}

/// Only a copy from the same namespace is overwritten, never an agent's token or another deployment's values.
async fn store<K: Payload>(lookup: &Lookup<K>, copy: K) -> Result<()> {
    let origin = copy.label(label::COPY_OF).map(str::to_owned);
    let is_copy = |stored: &K| match stored.label(label::COPY_OF) {
        Some(namespace) => Some(namespace) == origin.as_deref(),
        // Fleet's copies have no label.
        None => {
            ![Some(secret_type::DEPLOYMENT_OPTIONS), Some(secret_type::AGE_KEYS)].contains(&stored.secret_type())
                && stored.owner_references().iter().any(|owner| owner.kind == BundleDeployment::kind(&()))
        }
    };
    secrets::ensure(lookup, copy, is_copy).await
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    #[rstest]
    #[case::first(0, 0xabc, 0x100_0abc)]
    #[case::unchanged(0x100_0abc, 0xabc, 0x100_0abc)]
    #[case::a_lower_hash(0x100_0abc, 0x001, 0x200_0001)]
    #[case::after_fleets_count(7, 7, 0x100_0007)]
    #[case::after_fleet_has_added_one(0x200_0002, 0x001, 0x300_0001)]
    fn the_generation_rises_with_each_change(#[case] before: i64, #[case] hash: i64, #[case] after: i64) {
        assert_eq!(super::generation(before, hash), after);
    }
}
