//! Puts one object on the cluster.

use serde_json::Value;

use super::managers::{claim_fields, leave_lost_versions};
use super::requests::merge_patch;
use crate::api::Reason;
use crate::deploy::client::api::{Mode, Refusal};
use crate::deploy::client::put::{Put, Written, may_have_pruned};
use crate::deploy::client::refusal;
use crate::deploy::model::comparison::absent_fields;
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::manifest;
use crate::deploy::model::object::{Fields, ObjectId, put, take};
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::Release;
use crate::deploy::model::unknown::{self, Precedent};
use crate::deploy::observe::autoscalers::{aims_at, leave_replicas_to_autoscaler};
use crate::deploy::observe::observer::Observer;
use crate::deploy::observe::{earlier, objects, records};
use crate::deploy::plan::facts::{Reply, Start};
use crate::error_handling::{Failure, Result, and_more, capped};
use crate::k8s::FIELD_MANAGER;

/// No object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";
const MAX_QUOTED_REFUSAL_BYTES: usize = 200;

/// The reply has no object if one exists already, or the server rejected or pruned a field. The plan then reads the
/// object and applies it.
pub async fn create(observer: &Observer<'_>, release: Option<&Release>, placement: &Placement) -> Result<Reply> {
    let (kind, id) = (observer.kind_of(&placement.item).await?, &placement.item.id);
    let mut manifest = records::manifest(observer, release, placement).await?;
    put(&mut manifest, &["metadata", "resourceVersion"], NO_VERSION);
    match observer.api.apply(kind, id, &manifest, FIELD_MANAGER, Mode::Real).await {
        Ok(object) => {
            take(&mut manifest, &["metadata", "resourceVersion"]);
            if may_have_pruned(id, &manifest, &object) {
                return Ok(Reply::default());
            }
            Ok(reply(&placement.item, &manifest, Written { object, objection: None, dropped: Vec::new() }))
        }
        Err(refusal)
            if matches!(refusal.reason(), Reason::Conflict | Reason::ApplyRejected | Reason::ImmutableField) =>
        {
            Ok(Reply::default())
        }
        Err(refusal) => Err(explain(observer, refusal, id, &manifest).await),
    }
}

/// For one of a chart's `crds/`. Nothing ever changes it afterwards, so an unknown field only gives a warning.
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
        if !takes_replicas_back(observer, start, item, &manifest).await? {
            leave_replicas_to_autoscaler(observer.own_api(), id, &mut manifest, live, revision).await?;
        }
        claim_fields(observer, start, (placement, &manifest), live, revision).await?;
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
        Ok(written) => Ok(reply(item, &manifest, written)),
        Err(failure) => {
            watch_for_cure(observer, &failure, id).await;
            Err(name_obstacle(observer, release, &manifest, failure).await)
        }
    }
}

/// The revision gives another number of replicas, and is about to prune the autoscaler that would overrule it.
async fn takes_replicas_back(observer: &Observer<'_>, start: &Start, item: &Item, manifest: &Value) -> Result<bool> {
    let leftovers = start.latest.iter().flat_map(|release| &release.items.leftovers);
    let is_beside = |it: &&Item| it.id.is_autoscaler() && it.id.namespace == item.id.namespace;
    for autoscaler in Vec::from_iter(leftovers.filter(is_beside).filter(|_| manifest.has("spec.replicas"))) {
        if earlier::manifests(observer, start, autoscaler).await?.iter().any(|it| aims_at(it.at("spec"), &item.id)) {
            let deployed = earlier::manifests(observer, start, item).await?;
            return Ok(deployed.iter().all(|old| old.at("spec.replicas") != manifest.at("spec.replicas")));
        }
    }
    Ok(false)
}

fn reply(item: &Item, manifest: &Value, Written { object, objection, dropped }: Written) -> Reply {
    let (id, live) = (&item.id, LiveObject::of(&object));
    let mut warnings = Vec::from_iter(objection.map(|objection| {
        let cause = capped(objection.to_string(), MAX_QUOTED_REFUSAL_BYTES);
        format!("{id} was written without server-side apply: {cause}")
    }));
    if item.hook.is_some() && !dropped.is_empty() {
        // Nothing watches a hook.
        warnings.push(unknown::dropped(id, &dropped).to_string());
    }
    if dropped.is_empty()
        && let [first, more @ ..] = &absent_fields(manifest, &object)[..]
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
    watch_for_cure(observer, &failure, id).await;
    failure
}

/// Has the pass woken by the end of what stands in the way.
async fn watch_for_cure(observer: &Observer<'_>, failure: &Failure, id: &ObjectId) {
    if matches!(failure.reason, Reason::NamespaceNotFound | Reason::NamespaceTerminating) {
        drop(objects::namespace(observer, &id.namespace).await);
    }
    objects::forget_kinds_after(observer, failure);
}

/// What the revision no longer wants is pruned only later, and may stand in its way until then.
async fn name_obstacle(
    observer: &Observer<'_>,
    release: Option<&Release>,
    manifest: &Value,
    failure: Failure,
) -> Failure {
    let ports = |service: &Value| -> Vec<i64> {
        service.list("spec.ports").iter().map(|port| port.count("nodePort")).filter(|port| *port > 0).collect()
    };
    let (wanted, names_a_webhook) = (ports(manifest), failure.message().contains("webhook \""));
    let may_hinder = |old: &ObjectId| match old.group_kind() {
        ("", "Service") => !wanted.is_empty(),
        (_, kind) => names_a_webhook && kind.ends_with("WebhookConfiguration"),
    };
    for Item { id: old, kind, .. } in release.iter().flat_map(|release| &release.items.leftovers) {
        let Some(kind) = kind.as_ref().filter(|_| may_hinder(old)) else { continue };
        // The read only improves the message, so an error in it is ignored.
        let Ok(Some(live)) = observer.api.get(kind, old).await else { continue };
        let port = ports(&live).into_iter().find(|port| wanted.contains(port));
        let is_named = |webhook: &Value| failure.message().contains(&format!("webhook \"{}\"", webhook.text("name")));
        let webhook = live.list("webhooks").iter().any(is_named).then(|| "that webhook is in".to_owned());
        if let Some(obstacle) = port.map(|port| format!("port {port} is held by")).or(webhook) {
            let message = format!("{failure}; {obstacle} {old}, which is pruned only afterwards; delete it first");
            return failure.reworded(message);
        }
    }
    failure
}
