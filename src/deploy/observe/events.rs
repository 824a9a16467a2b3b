//! Reads the events that say why an object is not getting anywhere.

use super::observer::Observer;
use crate::deploy::client::api::Scope;
use crate::deploy::model::health::{Warnings, is_pod_refused};
use crate::deploy::model::kind::{EVENTS, PODS};
use crate::deploy::model::object::Fields;
use crate::error_handling::Result;

/// They only explain, so without the right to read them an object's own word must do.
pub async fn warnings(observer: &Observer<'_>, namespace: &str) -> Result<Warnings> {
    match read(observer, namespace).await {
        Err(failure) if !failure.is_retryable() => Ok(Warnings::default()),
        read => read,
    }
}

async fn read(observer: &Observer<'_>, namespace: &str) -> Result<Warnings> {
    let (api, scope) = (observer.own_api(), |kind, fields| Scope { fields, ..Scope::new(kind, namespace) });
    let mut events = Vec::new();
    api.list(&scope(&EVENTS, "type=Warning"), |event| events.push(event.clone())).await?;
    if events.iter().any(is_pod_refused) {
        api.list(&scope(&EVENTS, "reason=SuccessfulCreate"), |event| events.push(event.clone())).await?;
    }
    let concerns_pods = events.iter().any(|event| event.text("involvedObject.kind") == "Pod");
    let mut warnings = Warnings::of(events);
    if concerns_pods {
        api.list(&scope(&PODS, "status.phase=Pending"), |pod| warnings.note_pending(pod)).await?;
    }
    Ok(warnings)
}
