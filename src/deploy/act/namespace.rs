//! Creates the release namespace, and puts labels and annotations on it.

use serde_json::{Value, json};

use super::apply::explain;
use crate::deploy::client::api::Mode;
use crate::deploy::model::kind::NAMESPACES;
use crate::deploy::model::live::Decoration;
use crate::deploy::model::manifest::applicable;
use crate::deploy::observe::observer::Observer;
use crate::error_handling::Result;
use crate::k8s::FIELD_MANAGER;

/// `own` is the bundle's manifest for it.
pub async fn create(observer: &Observer<'_>, own: Option<&Value>) -> Result<()> {
    let id = NAMESPACES.id("", &observer.owner.release.namespace);
    let Some(own) = own else {
        let metadata = json!({"name": id.name, "labels": {"name": id.name}});
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        return match observer.api.create(&NAMESPACES, &id, &manifest, Mode::Real).await {
            Err(refusal) if !refusal.is_already_exists() => Err(refusal.into()),
            Ok(_) | Err(_) => Ok(()),
        };
    };
    let mut manifest = applicable(own.clone(), &id);
    observer.owner.mark_release(&mut manifest);
    match observer.api.apply(&NAMESPACES, &id, &manifest, FIELD_MANAGER, Mode::Real).await {
        Ok(_) => Ok(()),
        Err(refusal) => Err(explain(observer, refusal, &id, &manifest).await),
    }
}

pub async fn decorate(observer: &Observer<'_>, decoration: &Decoration) -> Result<()> {
    let (id, manager) =
        (NAMESPACES.id("", &observer.owner.release.namespace), Decoration::manager(&observer.owner.unscoped_set_id()));
    let manifest = decoration.manifest(&id.name);
    Ok(observer.api.apply(&NAMESPACES, &id, &manifest, &manager, Mode::Real).await.map(drop)?)
}
