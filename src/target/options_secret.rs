//! A BundleDeployment's Helm values travel in a Secret of the same name, tied to it by `spec.valuesHash`.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use crate::api::{BundleDeploymentSpec, DeploymentOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::go_json;

pub const KEYS: [&str; 2] = ["values", "stagedValues"];

pub type Data = BTreeMap<String, ByteString>;

/// Moves the values out of `spec` and sets its hash. Without values there is no Secret.
pub fn extract(spec: &mut BundleDeploymentSpec) -> Option<Data> {
    let take = |options: &mut DeploymentOptions| {
        let values = options.helm.as_mut().and_then(|helm| helm.values.take());
        ByteString(
            values.filter(|values| !values.0.is_empty()).map_or_else(Vec::new, |values| go_json::to_vec(&values)),
        )
    };
    let data: Data =
        KEYS.map(String::from).into_iter().zip([&mut spec.options, &mut spec.staged_options].map(take)).collect();
    let data = Some(data).filter(|data| data.values().any(|bytes| !bytes.0.is_empty()));
    spec.values_hash = data.as_ref().map(hash).unwrap_or_default();
    data
}

/// Puts the values back. A mismatch may only mean that a write is in flight, which a live read rules out.
pub fn restore(spec: &mut BundleDeploymentSpec, data: &Data) -> Result<()> {
    let invalid = |problem: &str| {
        let fix = "delete the Secret, and the controller writes it again";
        Failure::new(Reason::SecretInvalid, format!("the deployment's values Secret {problem}; {fix}"))
    };
    if hash(data) != spec.values_hash {
        return Err(invalid("does not match spec.valuesHash"));
    }
    for (key, options) in KEYS.into_iter().zip([&mut spec.options, &mut spec.staged_options]) {
        if let Some(ByteString(bytes)) = data.get(key).filter(|bytes| !bytes.0.is_empty()) {
            let values = serde_json::from_slice(bytes).map_err(|_| invalid(&format!("has no JSON map in {key}")))?;
            options.helm.get_or_insert_default().values = values;
        }
    }
    Ok(())
}

/// What `spec.valuesHash` is for this data.
pub fn hash(data: &Data) -> String {
    go_json::sha256_hex(KEYS.map(|key| data.get(key).map_or(&[][..], |bytes| &bytes.0)).concat())
}
