//! Release records as they would be: read from the cluster once, and then changed in memory only.

use std::collections::HashMap;
use std::sync::Arc;

use crate::api::BundleDeployment;
use crate::deploy::client::api::{Api, Scope};
use crate::deploy::model::kind::SECRETS;
use crate::deploy::model::peers::release_key;
use crate::deploy::model::record::BUNDLE_ANNOTATION;
use crate::deploy::model::record::contents::Contents;
use crate::deploy::model::record::notes::FormerRelease;
use crate::deploy::model::release::{RecordLabels, Release, referenced};
use crate::deploy::model::results::Results;
use crate::deploy::observe::discovery::Discovery;
use crate::deploy::observe::mirror::Digest;
use crate::deploy::observe::records::{read_record, read_results, release_of};
use crate::error_handling::Result;
use crate::k8s::{Key, Meta};
use crate::sops::Decrypted;

pub struct Records {
    api: Api,
    discovery: Arc<Discovery>,
    /// Oldest first.
    histories: HashMap<Key, Vec<RecordLabels>>,
    releases: HashMap<(Key, u32), Arc<Release>>,
    contents: HashMap<(Key, u32), Arc<Contents>>,
    results: HashMap<Key, Results>,
    /// Of every revision that was read or rendered.
    pub decrypted: Decrypted,
    /// Where each bundle's decrypted values are now.
    pub pointers: HashMap<String, Vec<String>>,
}

impl Records {
    pub fn new(api: Api, discovery: Arc<Discovery>) -> Self {
        let (histories, releases, contents, results, decrypted, pointers) = Default::default();
        Self { api, discovery, histories, releases, contents, results, decrypted, pointers }
    }

    pub async fn history(&mut self, key: &Key) -> Result<Vec<RecordLabels>> {
        if let Some(history) = self.histories.get(key) {
            return Ok(history.clone());
        }
        let (labels, mut history) = (format!("owner=helm,name={}", key.name), Vec::new());
        let scope = Scope { labels, metadata_only: true, ..Scope::new(&SECRETS, &key.namespace) };
        self.api.list(&scope, |secret| history.extend(RecordLabels::of(secret))).await?;
        history.sort_by_key(|labels| labels.revision);
        self.histories.insert(key.clone(), history.clone());
        Ok(history)
    }

    pub async fn release(&mut self, key: &Key, revision: u32) -> Result<Option<Arc<Release>>> {
        let at = (key.clone(), revision);
        if !self.releases.contains_key(&at)
            && let Some(record) = read_record(&self.api, key, revision).await?
        {
            let pointers = record.annotation(BUNDLE_ANNOTATION).and_then(|bundle| self.pointers.get(bundle));
            let release = release_of(&self.discovery, &record, pointers.map_or(&[], Vec::as_slice)).await?;
            self.decrypted = self.decrypted.and(&release.secrecy.all());
            self.releases.insert(at.clone(), Arc::new(release));
            self.contents.insert(at.clone(), Arc::new(record.contents().unwrap_or_default()));
        }
        Ok(self.releases.get(&at).cloned())
    }

    /// The newest revision of the deployment's release, and of each that it has under another name.
    pub async fn newest_for(&mut self, it: &BundleDeployment) -> Result<(Option<Arc<Release>>, Vec<Arc<Release>>)> {
        let (own, mut latest, mut others) = (release_key(it), None, Vec::new());
        let (mut keys, mut visited) = (Vec::from_iter(referenced(&it.status.release)), Vec::new());
        keys.push(own.clone());
        while let Some(key) = keys.pop() {
            if visited.contains(&key) {
                continue;
            }
            visited.push(key.clone());
            let Some(newest) = self.history(&key).await?.pop() else { continue };
            let Some(release) = self.release(&key, newest.revision).await? else { continue };
            if key == own || release.is_for(it.name_str()) {
                keys.extend(release.notes.former_releases.iter().map(FormerRelease::key));
                if key == own { latest = Some(release) } else { others.push(release) }
            }
        }
        Ok((latest, others))
    }

    pub fn contents(&self, release: &Release) -> Arc<Contents> {
        self.contents.get(&(release.key.clone(), release.revision)).cloned().unwrap_or_default()
    }

    /// A release that Fleet wrote is adopted before it is changed, and then its expiring Jobs count as run.
    pub async fn results(&mut self, key: &Key) -> Result<Results> {
        if let Some(results) = self.results.get(key) {
            return Ok(results.clone());
        }
        let mut results = read_results(&self.api, key).await?;
        let stored = self.releases.values().filter(|it| it.key == *key && it.resource_version > 0);
        if let Some(theirs) = stored.max_by_key(|it| it.revision).filter(|it| !it.is_ours()) {
            let expiring = theirs.items.objects.iter().filter(|item| item.expires);
            expiring.for_each(|job| results.insert(&theirs.run_of(job), &job.id, None));
        }
        Ok(results)
    }

    pub fn store_results(&mut self, key: &Key, results: &Results) {
        self.results.insert(key.clone(), results.clone());
    }

    /// `contents` is for a new revision.
    pub fn store(&mut self, release: &Release, contents: Option<&Contents>) {
        let Release { key, revision, status, .. } = release.clone();
        let (at, bundle) = ((key.clone(), revision), release.bundle.as_deref().map(Box::from));
        self.contents.extend(contents.map(|contents| (at.clone(), Arc::new(contents.clone()))));
        self.releases.insert(at, Arc::new(release.clone()));
        self.delete(&key, revision);
        let history = self.histories.entry(key.clone()).or_default();
        history.push(RecordLabels { release: key, revision, resource_version: 0, status, deployer: None, bundle });
    }

    pub fn delete(&mut self, key: &Key, revision: u32) {
        if let Some(history) = self.histories.get_mut(key) {
            history.retain(|it| it.revision != revision);
        }
    }
}
