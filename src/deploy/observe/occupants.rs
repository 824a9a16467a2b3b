//! Lists what deleting a Namespace or CRD would take with it.

use serde_json::Value;

use super::discovery::Discovery;
use super::observer::CONCURRENT_REQUESTS;
use crate::deploy::client::api::{Api, Scope};
use crate::deploy::model::kind::{CRDS, Kind};
use crate::deploy::model::live::{LiveObject, Occupants};
use crate::deploy::model::object::{Fields, ObjectId};
use crate::error_handling::Result;
use crate::together::together;

pub async fn occupants(api: &Api, discovery: &Discovery, id: &ObjectId) -> Result<Occupants> {
    let (kinds, namespace, defined) = match id.is_namespace() {
        true => (discovery.namespaced_kinds().await?, id.name.as_str(), None),
        false => {
            let definition = api.get(&CRDS, id).await?.unwrap_or_default();
            (Vec::from_iter(kind_defined_by(&definition)), "", Some(definition.text("spec.names.kind").to_owned()))
        }
    };
    let list = async |kind: Kind| -> Result<Vec<_>> {
        let mut found = Vec::new();
        let note = |object: &Value| {
            let live = LiveObject::of(object);
            // Of the many without a mark, one is enough to tell that the kind is there.
            if is_occupant(&kind, object) && (found.is_empty() || live.is_kept || live.marks.set_id.is_some()) {
                found.push((kind.name.clone(), live));
            }
        };
        api.list(&Scope { metadata_only: true, ..Scope::new(&kind, namespace) }, note).await?;
        Ok(found)
    };
    let lists = together(CONCURRENT_REQUESTS, kinds.into_iter().filter(|kind| kind.name != "Event").map(list)).await;
    Ok(Occupants { kind: defined, objects: lists.into_iter().collect::<Result<Vec<_>>>()?.concat() })
}

fn kind_defined_by(definition: &Value) -> Option<Kind> {
    let spec = definition.at("spec");
    // The stored version needs no conversion webhook, which may have been uninstalled by now.
    let served = spec.list("versions").iter().filter(|version| version.at("served") == true);
    let version = served.min_by_key(|version| version.at("storage") != true)?;
    Some(Kind {
        api_version: format!("{}/{}", spec.text("group"), version.text("name")),
        name: spec.text("names.kind").to_owned(),
        plural: spec.text("names.plural").to_owned(),
        namespaced: spec.text("scope") == "Namespaced",
    })
}

/// Not what a controller made, which may bear its owner's marks, nor what every namespace and release has.
fn is_occupant(kind: &Kind, object: &Value) -> bool {
    let is_furniture = match (kind.name.as_str(), object.text("metadata.name")) {
        ("ConfigMap", "kube-root-ca.crt") | ("ServiceAccount", "default") => true,
        ("Secret", name) => object.label("owner") == Some("helm") || name.starts_with("plimsoll.results."),
        _ => false,
    };
    !is_furniture && !object.has("metadata.deletionTimestamp") && object.list("metadata.ownerReferences").is_empty()
}
