//! Writes release records, and the results beside them.

use std::sync::Arc;

use super::requests::delete_secret;
use crate::api::keys::label;
use crate::deploy::client::api::Mode;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::SECRETS;
use crate::deploy::model::live::resource_version;
use crate::deploy::model::record::contents::Contents;
use crate::deploy::model::record::{self, Record, Status};
use crate::deploy::model::release::{RecordLabels, Release};
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::results::Results;
use crate::deploy::observe::observer::Observer;
use crate::deploy::observe::records::{self, id_of};
use crate::error_handling::Result;
use crate::k8s::{FIELD_MANAGER, Key, Meta};

/// Creates the record, or replaces the version that was read.
async fn store(observer: &Observer<'_>, record: &mut Record) -> Result<()> {
    let (id, secret) = (id_of(&record.key, record.revision), record.to_secret()?);
    let stored = match record.resource_version {
        0 => observer.api.create(&SECRETS, &id, &secret, Mode::Real).await?,
        _ => observer.api.replace(&SECRETS, &id, &secret, Mode::Real).await?,
    };
    record.resource_version = resource_version(&stored);
    Ok(())
}

/// Returns the resource version. The record is kept, since its manifests are needed next.
async fn store_newest(observer: &Observer<'_>, mut record: Record, contents: Arc<Contents>) -> Result<u64> {
    store(observer, &mut record).await?;
    let resource_version = record.resource_version;
    *observer.loaded.lock().await = Some(Arc::new((record, contents)));
    Ok(resource_version)
}

pub async fn begin(observer: &Observer<'_>, release: &Release, rendering: &Rendering) -> Result<u64> {
    let leftovers = release.items.leftovers.iter().map(Item::stub).collect();
    let (contents, destination) = (Contents { leftovers, ..rendering.contents.clone() }, &observer.sources.destination);
    let (chart, values) = (rendering.chart.clone(), rendering.values.clone());
    let mut record = Record::new(release.key.clone(), release.revision, chart, values, &contents, &release.notes);
    record.set_secrecy(&release.secrecy);
    record.add_extras(&rendering.extras);
    record.deployer = Some(destination.deployer.clone());
    record.annotate(record::BUNDLE_ANNOTATION, &observer.owner.bundle);
    record.annotate(record::SERVICE_ACCOUNT_ANNOTATION, release.service_account.as_deref().unwrap_or_default());
    record.annotate(record::KEEP_RESOURCES_ANNOTATION, &release.keeps_resources.to_string());
    record.annotate(record::AGENT_NAMESPACE_ANNOTATION, &destination.account_namespace);
    record.annotate(label::COMMIT, observer.deployment.label(label::COMMIT).unwrap_or_default());
    // Even a write whose answer is lost may have made a release that has to be found again.
    observer
        .kept()
        .releases
        .iter_mut()
        .filter(|keys| !keys.contains(&release.key))
        .for_each(|keys| keys.push(release.key.clone()));
    let resource_version = store_newest(observer, record, Arc::new(contents)).await?;
    let mut kept = observer.kept();
    (kept.rendering, kept.verdicts) = Default::default();
    Ok(resource_version)
}

pub async fn update(observer: &Observer<'_>, release: &Release, description: Option<&str>) -> Result<u64> {
    let (mut record, contents) = Arc::unwrap_or_clone(records::loaded(observer, release).await?);
    if let Some(description) = description {
        record.set_status(release.status, description);
    }
    if release.is_ours() {
        record.set_notes(&release.notes);
        record.set_leftovers(&Vec::from_iter(release.items.leftovers.iter().map(Item::stub)));
    }
    store_newest(observer, record, contents).await
}

pub async fn supersede(observer: &Observer<'_>, labels: &RecordLabels) -> Result<()> {
    let record = records::read_record(&observer.api, &labels.release, labels.revision).await?;
    let Some(mut record) = record.filter(|it| it.status() == Status::Deployed || it.status().is_pending()) else {
        return Ok(());
    };
    record.supersede();
    store(observer, &mut record).await
}

pub async fn delete(observer: &Observer<'_>, release: &Key, revision: u32) -> Result<()> {
    Ok(delete_secret(&observer.api, &id_of(release, revision)).await?)
}

pub async fn store_results(observer: &Observer<'_>, release: &Key, results: &Results) -> Result<()> {
    let id = Results::secret_id(release);
    match results.is_empty() {
        true => delete_secret(&observer.api, &id).await?,
        false => drop(observer.api.apply(&SECRETS, &id, &results.to_secret(&id), FIELD_MANAGER, Mode::Real).await?),
    }
    Ok(())
}
