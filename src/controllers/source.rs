//! What the GitRepo and HelmOp controllers have in common.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;

use super::context::Context;
use crate::api::{Bundle, GoDuration, Reason, StringMap};
use crate::error_handling::{Failure, Outcome, Progress, Result};
use crate::k8s::{Key, found};
use crate::source::secret::SecretFields;
use crate::status::{SourceRollUp, patience};
use crate::together::together;

pub const CONCURRENT_WRITES: usize = 16;
/// A shorter interval would only keep a server busy.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
pub const RANCHER_NAMESPACE: &str = "cattle-system";
/// The Secrets in which Rancher keeps the authorities that it trusts, with their keys.
pub const RANCHER_AUTHORITIES: [(&str, &str); 2] =
    [("tls-ca", "cacerts.pem"), ("tls-ca-additional", "ca-additional.pem")];

pub async fn rancher_authorities(context: &Context) -> Result<Vec<u8>> {
    let mut pem = Vec::new();
    for (name, key) in RANCHER_AUTHORITIES {
        if let Some(secret) = context.secrets.get_if_present(&Key::new(RANCHER_NAMESPACE, name)).await? {
            pem.extend(SecretFields::of(&secret).bytes(key).into_iter().flat_map(|bytes| [bytes, b"\n"].concat()));
        }
    }
    Ok(pem)
}

/// `None` if it is unset or zero.
pub fn polling_interval(written: Option<&GoDuration>) -> Result<Option<Duration>> {
    let Some(written) = written else { return Ok(None) };
    let interval = written.parse().ok_or_else(|| {
        Failure::new(
            Reason::SpecInvalid,
            format!("pollingInterval {:?} is no duration; write it as 90s or 5m", written.0),
        )
    })?;
    Ok((!interval.is_zero()).then(|| interval.max(SHORTEST_INTERVAL)))
}

/// The owner's own labels, and the one that names it.
pub fn labels_of(owner: &impl ResourceExt, owner_label: &str) -> StringMap {
    owner.labels().clone().into_iter().chain([(owner_label.into(), owner.name_any())]).collect()
}

pub fn roll_up(context: &Context, bundles: &[Arc<Bundle>], is_due_to_change: impl Fn(&Bundle) -> bool) -> SourceRollUp {
    let mut roll_up = SourceRollUp::default();
    for bundle in bundles {
        let deployments = context.deployments_of_bundle.get(&Key::of(&**bundle));
        roll_up.add(bundle, is_due_to_change(bundle), deployments, |cluster| context.clusters.get(cluster));
    }
    roll_up
}

/// Healthy Bundles say nothing while the source has not been turned into them in full.
pub fn limit_progress(outcome: &mut Outcome, at_best: Progress) {
    if outcome.progress == Progress::Done {
        if let Progress::Working(text) = &at_best {
            outcome.time_out = Some(patience::standstill(text, "check the controller's log"));
        }
        outcome.progress = at_best;
    }
}

/// `keeps_resources` is the source's last word, which may not have reached its Bundles yet.
pub async fn delete_all(context: &Context, bundles: &[Arc<Bundle>], keeps_resources: bool) -> Result<()> {
    let delete = async |bundle: &Bundle| {
        if keeps_resources && !bundle.spec.options.keep_resources {
            found(context.bundles.merge_patch(&Key::of(bundle), &json!({"spec": {"keepResources": true}})).await)?;
        }
        context.bundles.delete(bundle).await
    };
    let staying = bundles.iter().filter(|bundle| bundle.metadata.deletion_timestamp.is_none());
    let results = together(CONCURRENT_WRITES, staying.map(|bundle| delete(bundle))).await;
    Ok(results.into_iter().collect::<Result<(), _>>()?)
}
