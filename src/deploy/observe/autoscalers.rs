//! Keeps a manifest from fighting a HorizontalPodAutoscaler.

use serde_json::Value;

use crate::deploy::client::api::{Api, Scope};
use crate::deploy::model::kind::AUTOSCALERS;
use crate::deploy::model::object::{Fields, ObjectId, put};
use crate::error_handling::Result;

/// Leaving the field out would reset it to one until the autoscaler's next turn, so it is given its live value.
pub async fn leave_replicas_to_autoscaler(
    api: &Api,
    id: &ObjectId,
    manifest: &mut Value,
    live: Option<i64>,
) -> Result<()> {
    let Some(live) =
        live.filter(|live| manifest.at("spec.replicas").as_i64().is_some_and(|wanted| wanted != *live && wanted > 0))
    else {
        return Ok(());
    };
    let mut is_autoscaled = false;
    let each = |autoscaler: &Value| {
        let (target, spec) = (autoscaler.at("spec.scaleTargetRef"), autoscaler.at("spec"));
        let range = spec.at("minReplicas").as_i64().unwrap_or(1)..=spec.count("maxReplicas");
        is_autoscaled |= (target.text("kind"), target.text("name")) == (&id.kind, &id.name) && range.contains(&live);
    };
    api.list(&Scope::new(&AUTOSCALERS, &id.namespace), each).await?;
    if is_autoscaled {
        put(manifest, &["spec", "replicas"], live);
    }
    Ok(())
}
