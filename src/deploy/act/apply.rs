//! Puts one object on the cluster.

use serde_json::{Value, json};

use super::requests::merge_patch;
use crate::api::Reason;
use crate::deploy::client::api::{Mode, Refusal};
use crate::deploy::client::refusal;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::Kind;
use crate::deploy::model::object::{Fields, ObjectId, put};
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::Release;
use crate::deploy::model::{managers, manifest};
use crate::deploy::observe::autoscalers::leave_replicas_to_autoscaler;
use crate::deploy::observe::observer::Observer;
use crate::deploy::observe::{objects, records};
use crate::error_handling::{Failure, Result, capped};
use crate::k8s::FIELD_MANAGER;

/// No object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";
const MAX_QUOTED_REFUSAL_BYTES: usize = 200;

/// `None` if it has to be looked into.
pub async fn create(
    observer: &Observer<'_>,
    release: Option<&Release>,
    placement: &Placement,
) -> Result<Option<Value>> {
    let (kind, id) = (observer.kind_of(&placement.item).await?, &placement.item.id);
    let mut manifest = records::manifest(observer, release, placement).await?;
    put(&mut manifest, &["metadata", "resourceVersion"], NO_VERSION);
    match observer.api.apply(kind, id, &manifest, FIELD_MANAGER, Mode::Real).await {
        Ok(created) => Ok(Some(created)),
        Err(refusal)
            if matches!(refusal.reason(), Reason::Conflict | Reason::ApplyRejected | Reason::ImmutableField) =>
        {
            Ok(None)
        }
        Err(refusal) => Err(explain(observer, refusal, id, &manifest).await),
    }
}

pub async fn create_plainly(observer: &Observer<'_>, item: &Item, source: &Value) -> Result<Value> {
    let manifest = manifest::applicable(source.clone(), &item.id);
    Ok(observer.api.create(observer.kind_of(item).await?, &item.id, &manifest, Mode::Real).await?)
}

/// With a warning if only a plain write took it.
pub async fn apply(
    observer: &Observer<'_>,
    release: Option<&Release>,
    placement: &Placement,
) -> Result<(Value, Option<String>)> {
    let (kind, id) = (observer.kind_of(&placement.item).await?, &placement.item.id);
    let (mut manifest, manager) =
        (records::manifest(observer, release, placement).await?, placement.manager(&observer.owner));
    if let Some(live) = &placement.live {
        if live.has_inherited_fields && !placement.is_shared {
            inherit_fields(observer, kind, id).await?;
        }
        leave_replicas_to_autoscaler(observer.own_api(), id, &mut manifest, live.replicas).await?;
    }
    let refusal = match observer.api.apply(kind, id, &manifest, &manager, Mode::Real).await {
        Ok(applied) => return Ok((applied, None)),
        Err(refusal) if refusal.reason() != Reason::ApplyRejected || placement.is_shared => refusal,
        Err(first) => match observer.api.write_plainly(kind, id, &manifest, Mode::Real).await {
            Ok(written) => {
                let cause = capped(refusal::explain(first, id, &manifest).to_string(), MAX_QUOTED_REFUSAL_BYTES);
                return Ok((written, Some(format!("{id} was written without server-side apply: {cause}"))));
            }
            Err(refusal) => refusal,
        },
    };
    let failure = explain(observer, refusal, id, &manifest).await;
    Err(name_obstacle(observer, release, &manifest, failure).await)
}

/// Makes Helm's and Fleet's fields ours, or those that are later dropped from git would stay for ever.
async fn inherit_fields(observer: &Observer<'_>, kind: &Kind, id: &ObjectId) -> Result<()> {
    let Some(live) = observer.api.get(kind, id).await?.filter(managers::has_inherited) else { return Ok(()) };
    let metadata =
        json!({"resourceVersion": live.at("metadata.resourceVersion"), "managedFields": managers::consolidated(&live)});
    match merge_patch(&observer.api, kind, id, &json!({"metadata": metadata})).await {
        // The apply that follows meets the same objection, and words it for the user.
        Err(refusal) if refusal.reason() != Reason::ApplyRejected => Err(refusal.into()),
        Ok(_) | Err(_) => Ok(()),
    }
}

/// `None` if the object is gone.
pub async fn patch(observer: &Observer<'_>, item: &Item, patch: &Value) -> Result<Option<Value>> {
    let Some(kind) = observer.served_kind_of(item).await? else { return Ok(None) };
    match merge_patch(&observer.api, &kind, &item.id, patch).await {
        Ok(patched) => Ok(patched),
        Err(refusal) => Err(explain(observer, refusal, &item.id, patch).await),
    }
}

/// Also has the pass woken by the end of what stands in the way.
pub async fn explain(observer: &Observer<'_>, refusal: Refusal, id: &ObjectId, manifest: &Value) -> Failure {
    let failure = refusal::explain(refusal, id, manifest);
    if matches!(failure.reason, Reason::NamespaceNotFound | Reason::NamespaceTerminating) {
        drop(objects::namespace(observer, &id.namespace).await);
    }
    objects::forget_kinds_after(observer, &failure);
    failure
}

/// A Service that is renamed but keeps its node port is held up by its old self, which is pruned only later.
async fn name_obstacle(
    observer: &Observer<'_>,
    release: Option<&Release>,
    manifest: &Value,
    failure: Failure,
) -> Failure {
    let ports = |service: &Value| -> Vec<i64> {
        service.list("spec.ports").iter().map(|port| port.count("nodePort")).filter(|port| *port > 0).collect()
    };
    let wanted = ports(manifest);
    let leftovers = release.filter(|_| !wanted.is_empty()).map_or(&[][..], |release| &release.items.leftovers);
    for Item { id: old, kind, .. } in leftovers {
        let Some(kind) = kind.as_ref().filter(|_| old.group_kind() == ("", "Service")) else { continue };
        let held = observer.api.get(kind, old).await.ok().flatten().as_ref().map(ports).unwrap_or_default();
        if let Some(port) = held.iter().find(|port| wanted.contains(port)) {
            let message =
                format!("{failure}; port {port} is held by {old}, which is pruned only afterwards; delete it first");
            return failure.reworded(message);
        }
    }
    failure
}
