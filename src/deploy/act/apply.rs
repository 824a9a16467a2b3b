//! Puts one object on the cluster.

use serde_json::Value;

use super::managers::{claim_fields, leave_lost_versions};
use super::requests::merge_patch;
use crate::api::Reason;
use crate::deploy::client::api::{Mode, Refusal};
use crate::deploy::client::put::{Put, Written};
use crate::deploy::client::refusal;
use crate::deploy::model::comparison::Comparison;
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::manifest;
use crate::deploy::model::object::{Fields, ObjectId, put, take};
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::Release;
use crate::deploy::model::unknown::{self, Precedent};
use crate::deploy::observe::autoscalers::leave_replicas_to_autoscaler;
use crate::deploy::observe::observer::Observer;
use crate::deploy::observe::{earlier, objects, records};
use crate::deploy::plan::facts::{Reply, Start};
use crate::error_handling::{Failure, Result, and_more, capped};
use crate::k8s::FIELD_MANAGER;

/// No object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";
const MAX_QUOTED_REFUSAL_BYTES: usize = 200;

/// Without an object if it has to be looked into.
pub async fn create(observer: &Observer<'_>, release: Option<&Release>, placement: &Placement) -> Result<Reply> {
    let (kind, id) = (observer.kind_of(&placement.item).await?, &placement.item.id);
    let mut manifest = records::manifest(observer, release, placement).await?;
    put(&mut manifest, &["metadata", "resourceVersion"], NO_VERSION);
    match observer.api.apply(kind, id, &manifest, FIELD_MANAGER, Mode::Real).await {
        Ok(object) => {
            take(&mut manifest, &["metadata", "resourceVersion"]);
            Ok(reply(&placement.item, manifest, Written { object, objection: None, dropped: Vec::new() }))
        }
        Err(refusal)
            if matches!(refusal.reason(), Reason::Conflict | Reason::ApplyRejected | Reason::ImmutableField) =>
        {
            Ok(Reply::default())
        }
        Err(refusal) => Err(explain(observer, refusal, id, &manifest).await),
    }
}

/// Nothing ever changes it afterwards, so what the server does not know of it only gives a warning.
pub async fn create_plainly(observer: &Observer<'_>, item: &Item, source: &Value) -> Result<Reply> {
    let (kind, id) = (observer.kind_of(item).await?, &item.id);
    let (mut manifest, mut warnings) = (manifest::applicable(source.clone(), id), Vec::new());
    let mut created = observer.api.create(kind, id, &manifest, Mode::Real).await;
    if let Some(fields) = created.as_ref().err().map(|it| it.unknown_fields()).filter(|it| !it.is_empty()) {
        manifest = unknown::without(id, &manifest, &fields, &Precedent::for_all())?;
        created = observer.api.create(kind, id, &manifest, Mode::Real).await;
        warnings.push(unknown::dropped(id, &fields).to_string());
    }
    Ok(Reply { object: Some(LiveObject::of(&created?)), warnings, ..Reply::default() })
}

pub async fn apply(observer: &Observer<'_>, start: &Start, placement: &Placement) -> Result<Reply> {
    let (release, item, id) = (start.latest.as_deref(), &placement.item, &placement.item.id);
    let mut manifest = records::manifest(observer, release, placement).await?;
    if let Some((live, release)) = placement.live.as_ref().zip(release) {
        let revision = &records::loaded(observer, release).await?.1.objects;
        leave_replicas_to_autoscaler(observer.own_api(), id, &mut manifest, live, revision).await?;
        if !placement.is_shared {
            claim_fields(observer, start, (item, &manifest), live, revision).await?;
        }
    }
    let manager = placement.manager(&observer.owner);
    let put = Put { kind: observer.kind_of(item).await?, id, manager: &manager, mode: Mode::Real };
    let send = || Box::pin(put.send(&observer.api, &manifest, earlier::precedent(observer, start, item)));
    let mut written = send().await;
    if written.as_ref().is_err_and(|failure| failure.reason == Reason::ServerError && !id.is_built_in())
        && leave_lost_versions(observer, item).await?
    {
        written = send().await;
    }
    match written {
        Ok(written) => Ok(reply(item, manifest, written)),
        Err(failure) => {
            await_cure(observer, &failure, id).await;
            Err(name_obstacle(observer, release, &manifest, failure).await)
        }
    }
}

fn reply(item: &Item, manifest: Value, Written { object, objection, dropped }: Written) -> Reply {
    let (id, live) = (&item.id, LiveObject::of(&object));
    let mut warnings = Vec::from_iter(objection.map(|objection| {
        let cause = capped(objection.to_string(), MAX_QUOTED_REFUSAL_BYTES);
        format!("{id} was written without server-side apply: {cause}")
    }));
    if item.hook.is_some() && !dropped.is_empty() {
        // Nothing watches a hook.
        warnings.push(unknown::dropped(id, &dropped).to_string());
    }
    if id.is_built_in()
        && dropped.is_empty()
        && let [first, more @ ..] = &Comparison::new(id, &manifest, object, manifest.clone(), &[]).absent()[..]
    {
        let fields = and_more(first, more.len());
        warnings.push(format!("{id}: the server did not store {fields}; look for a feature gate or a webhook"));
    }
    Reply { object: Some(live), warnings, dropped, ..Reply::default() }
}

/// `None` if the object is gone.
pub async fn patch(observer: &Observer<'_>, item: &Item, patch: &Value) -> Result<Option<Value>> {
    let Some(kind) = observer.served_kind_of(item).await? else { return Ok(None) };
    match merge_patch(&observer.api, &kind, &item.id, patch).await {
        Ok(patched) => Ok(patched),
        Err(refusal) => Err(explain(observer, refusal, &item.id, patch).await),
    }
}

pub async fn explain(observer: &Observer<'_>, refusal: Refusal, id: &ObjectId, manifest: &Value) -> Failure {
    let failure = refusal::explain(refusal, id, manifest);
    await_cure(observer, &failure, id).await;
    failure
}

/// Has the pass woken by the end of what stands in the way.
async fn await_cure(observer: &Observer<'_>, failure: &Failure, id: &ObjectId) {
    if matches!(failure.reason, Reason::NamespaceNotFound | Reason::NamespaceTerminating) {
        drop(objects::namespace(observer, &id.namespace).await);
    }
    objects::forget_kinds_after(observer, failure);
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
