//! The only writes. Nothing here decides: each function carries out one [`Write`] of a plan.

mod apply;
mod delete;
mod managers;
mod namespace;
mod record;
mod requests;

use super::model::live::LiveObject;
use super::observe::observer::Observer;
use super::observe::outages::pinned_on;
use super::plan::facts::{Facts, Reply};
use super::plan::step::Write;
use crate::error_handling::Result;

pub async fn write(observer: &Observer<'_>, facts: &Facts, write: &Write) -> Result<Reply> {
    let reply = carry_out(observer, facts, write).await;
    match write {
        Write::Create(placement) | Write::Apply(placement) => pinned_on(observer, &placement.item.id, reply).await,
        Write::Correct(item, _) | Write::Undo(item, _) => pinned_on(observer, &item.id, reply).await,
        Write::Delete(permit) => pinned_on(observer, &permit.item().id, reply).await,
        _ => reply,
    }
}

async fn carry_out(observer: &Observer<'_>, facts: &Facts, write: &Write) -> Result<Reply> {
    let latest = facts.start.latest.as_deref();
    let object = match write {
        Write::Create(placement) => return apply::create(observer, latest, placement).await,
        Write::Apply(placement) => return Box::pin(apply::apply(observer, &facts.start, placement)).await,
        Write::CreateCrd(item, manifest) => return Box::pin(apply::create_plainly(observer, item, manifest)).await,
        Write::Correct(item, patch) | Write::Undo(item, patch) => apply::patch(observer, item, patch).await?,
        Write::Delete(permit) => delete::delete(observer, permit).await?,
        Write::Guard { job, uid, is_wanted } => delete::set_guard(observer, job, uid, *is_wanted).await?,
        Write::CreateNamespace(manifest) => namespace::create(observer, manifest.as_ref()).await.map(|()| None)?,
        Write::Decorate(decoration) => namespace::decorate(observer, decoration).await.map(|()| None)?,
        Write::BeginRecord(release, rendering) => {
            return Ok(Reply {
                resource_version: record::begin(observer, release, rendering).await?,
                ..Reply::default()
            });
        }
        Write::UpdateRecord(release, description) => {
            let resource_version = record::update(observer, release, description.as_deref()).await?;
            return Ok(Reply { resource_version, ..Reply::default() });
        }
        Write::Supersede(labels) => record::supersede(observer, labels).await.map(|()| None)?,
        Write::DeleteRecord(key, revision) => record::delete(observer, key, *revision).await.map(|()| None)?,
        Write::StoreResults(key, results) => record::store_results(observer, key, results).await.map(|()| None)?,
    };
    Ok(Reply { object: object.as_ref().map(LiveObject::of), ..Reply::default() })
}
