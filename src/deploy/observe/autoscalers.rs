//! Keeps a manifest from fighting a HorizontalPodAutoscaler.

use serde_json::Value;

use crate::deploy::client::api::{Api, Scope};
use crate::deploy::model::kind::AUTOSCALERS;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::{Fields, ObjectId, put};
use crate::error_handling::Result;
use crate::render::Object;

/// Leaving the field out would reset it to one until the autoscaler's next turn, so it is given its live value.
/// `revision` is all that is being deployed, among which may be an autoscaler that does not exist yet.
pub async fn leave_replicas_to_autoscaler(
    api: &Api,
    id: &ObjectId,
    manifest: &mut Value,
    live: &LiveObject,
    revision: &[Object],
) -> Result<()> {
    let Some(replicas) = live.replicas else { return Ok(()) };
    let is_autoscaled = match manifest.at("spec.replicas").as_i64() {
        Some(wanted) if wanted != replicas && wanted > 0 => {
            let range = |spec: &Value| spec.at("minReplicas").as_i64().unwrap_or(1)..=spec.count("maxReplicas");
            any_autoscaler(api, id, |spec| range(spec).contains(&replicas)).await?
        }
        None if live.has_our_replicas => is_autoscaled(api, id, revision).await?,
        Some(_) | None => false,
    };
    if is_autoscaled {
        put(manifest, &["spec", "replicas"], replicas);
    }
    Ok(())
}

/// Whether something scales it, or is about to.
pub async fn is_autoscaled(api: &Api, id: &ObjectId, revision: &[Object]) -> Result<bool> {
    let is_beside = |it: &Value| ObjectId::of(it, &id.namespace).namespace == id.namespace;
    let is_coming = revision.iter().any(|it| is_beside(&it.value) && aims_at(it.value.at("spec"), id));
    Ok(is_coming || any_autoscaler(api, id, |_| true).await?)
}

async fn any_autoscaler(api: &Api, id: &ObjectId, fits: impl Fn(&Value) -> bool) -> Result<bool> {
    let mut is_found = false;
    let each = |autoscaler: &Value| is_found |= aims_at(autoscaler.at("spec"), id) && fits(autoscaler.at("spec"));
    api.list(&Scope::new(&AUTOSCALERS, &id.namespace), each).await?;
    Ok(is_found)
}

/// KEDA's ScaledObject has the same field, and may leave out the kind.
pub fn aims_at(spec: &Value, id: &ObjectId) -> bool {
    let target = spec.at("scaleTargetRef");
    (target.at("kind").as_str().unwrap_or("Deployment"), target.text("name")) == (&id.kind, &id.name)
}
