//! Asks the server what a write would do.

use serde_json::Value;

use super::autoscalers::leave_replicas_to_autoscaler;
use super::observer::Observer;
use super::{earlier, records};
use crate::api::Reason;
use crate::deploy::client::api::{Api, Mode};
use crate::deploy::client::put::Put;
use crate::deploy::client::refusal::explain;
use crate::deploy::model::comparison::{Allowance, Comparison};
use crate::deploy::model::kind::Kind;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::manifest::undoing;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::Release;
use crate::deploy::model::unknown::{self, Precedent};
use crate::deploy::plan::facts::{Compared, Start};
use crate::deploy::plan::step::Trial;
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;

/// The server is asked only if the manifest is not found in the object letter for letter.
pub async fn compare(
    observer: &Observer<'_>,
    release: Option<&Release>,
    placement: &Placement,
) -> Result<Option<Compared>> {
    let (item, id) = (&placement.item, &placement.item.id);
    let kind = observer.kind_of(item).await?;
    let Some(found) = observer.api.get(kind, id).await? else { return Ok(None) };
    let (live, mut manifest) = (LiveObject::of(&found), records::manifest(observer, release, placement).await?);
    leave_replicas_to_autoscaler(observer.own_api(), id, &mut manifest, &live, &[]).await?;
    let allowance = Allowance::under(&observer.deployment.spec.options, id);
    let ignored: Vec<&str> = allowance.pointers.iter().copied().collect();
    let mut comparison = Comparison::new(id, &manifest, found.clone(), manifest.clone(), &ignored);
    let mut dropped = Vec::new();
    if !comparison.is_equal() {
        let put = Put { kind, id, manager: &placement.manager(&observer.owner), mode: Mode::DryRun };
        let expected;
        (expected, dropped) = match put.send(&observer.api, &manifest, async { Ok(Precedent::for_all()) }).await {
            Ok(written) => (comparison.without_additions(written.object), written.dropped),
            // If the server will not say, the manifest must do.
            Err(failure) if matches!(failure.reason, Reason::ApplyRejected | Reason::ImmutableField) => {
                (manifest.clone(), Vec::new())
            }
            Err(failure) if failure.reason != Reason::ServerError => return Err(failure),
            Err(failure) => match observer.sources.discovery.lost_versions(kind, &found).await?.is_empty() {
                true => return Err(failure),
                false => (manifest.clone(), Vec::new()),
            },
        };
        check_is_same_version(placement, &found, &expected)?;
        comparison = Comparison::new(id, &manifest, found, expected, &ignored);
    }
    let drift = comparison.drift(item).map(|drift| (drift, comparison.correction()));
    Ok(Some(Compared { live, drift, dropped, rules: fingerprint(&allowance) }))
}

fn check_is_same_version(placement: &Placement, live: &Value, expected: &Value) -> Result<()> {
    let version = "metadata.resourceVersion";
    match expected.has(version) && expected.at(version) != live.at(version) {
        true => {
            Err(Failure::new(Reason::Conflict, format!("{} changed while it was being compared", placement.item.id)))
        }
        false => Ok(()),
    }
}

pub async fn trial(
    observer: &Observer<'_>,
    start: &Start,
    trial: Trial,
    placement: &Placement,
    source: Option<Value>,
) -> Result<Value> {
    let (api, id, owner) = (&observer.api, &placement.item.id, &observer.owner);
    let kind = observer.kind_of(&placement.item).await?;
    let mut manifest = match source {
        Some(source) => placement.manifest(source, owner),
        None => records::manifest(observer, start.latest.as_deref(), placement).await?,
    };
    let precedent = earlier::precedent(observer, start, &placement.item);
    if trial == Trial::Create {
        return would_create(api, kind, id, &manifest, precedent).await.map(|()| Value::Null);
    }
    let before = if trial == Trial::Undo { api.get(kind, id).await? } else { None };
    if let Some(live) = &placement.live {
        leave_replicas_to_autoscaler(observer.own_api(), id, &mut manifest, live, &[]).await?;
    }
    let put = Put { kind, id, manager: &placement.manager(owner), mode: Mode::DryRun };
    let after = put.send(api, &manifest, precedent).await?.object;
    let Some(before) = before else { return Ok(serde_json::json!({})) };
    check_is_same_version(placement, &before, &after).map(|()| undoing(before, after))
}

/// Whether the object would be created if the one that has its name were gone.
pub async fn would_create(
    api: &Api,
    kind: &Kind,
    id: &ObjectId,
    manifest: &Value,
    precedent: impl Future<Output = Result<Precedent>>,
) -> Result<()> {
    let mut answer = api.create(kind, id, manifest, Mode::DryRun).await;
    if let Some(fields) = answer.as_ref().err().map(|it| it.unknown_fields()).filter(|it| !it.is_empty()) {
        let known = unknown::without(id, manifest, &fields, &Box::pin(precedent).await?)?;
        answer = api.create(kind, id, &known, Mode::DryRun).await;
    }
    match answer {
        // The name is the last thing that the server checks.
        Err(refusal) if !refusal.is_already_exists() => Err(explain(refusal, id, manifest)),
        Ok(_) | Err(_) => Ok(()),
    }
}
