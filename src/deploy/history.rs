//! Reads and writes a release's records.

use std::sync::Arc;
use std::time::Instant;

use super::cluster::{Api, Effect, RecordLabels, SECRETS};
use super::memory::WATCH_LAG;
use super::object::{Fields, ObjectId};
use super::pass::Pass;
use super::record::{Record, Status, secret_name};
use super::release::Release;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

const DEFAULT_MAX_HISTORY: usize = 2;

fn id_of(release: &Key, revision: u32) -> ObjectId {
    SECRETS.id(&release.namespace, &secret_name(&release.name, revision))
}

pub async fn read_record(api: &Api, release: &Key, revision: u32) -> Result<Option<Record>> {
    let secret = api.get(&SECRETS, &id_of(release, revision)).await?;
    Ok(secret.map(|secret| Record::from_secret(release.clone(), revision, &secret)))
}

pub fn vanished(release: &Key) -> Failure {
    Failure::new(Reason::Conflict, format!("a record of release {release} went while it was being read"))
}

impl Pass<'_> {
    /// Oldest first, as the watch shows them.
    pub async fn revisions(&self, release: &Key) -> Result<Vec<RecordLabels>> {
        let prefix = release.sibling(secret_name(&release.name, 0).trim_end_matches('0'));
        let records = self.view::<RecordLabels>(&SECRETS, "").await?.group(release, &prefix);
        let mut revisions: Vec<_> = records.into_iter().map(|(_, labels)| labels).collect();
        revisions.sort_by_key(|labels| labels.revision);
        Ok(revisions)
    }

    /// Other releases whose newest record this deployer wrote for this deployment.
    pub async fn releases_by_bundle(&self) -> Result<Vec<Key>> {
        let is_ours = |record: &RecordLabels| {
            record.bundle.as_deref() == Some(&self.owner.bundle)
                && record.deployer.as_deref() == Some(&self.deployer.target.deployer)
        };
        let mut releases = self
            .view::<RecordLabels>(&SECRETS, "")
            .await?
            .search(|_, record| is_ours(record).then(|| record.release.clone()));
        let reported = self.deployment.status.release.split(':').next().and_then(|reference| reference.split_once('/'));
        releases.extend(reported.map(|(namespace, name)| Key::new(namespace, name)));
        releases.sort();
        releases.dedup();
        Ok(releases)
    }

    pub async fn load(&self, release: &Key, revision: u32) -> Result<Option<Release>> {
        let Some(record) = read_record(&self.api, release, revision).await? else { return Ok(None) };
        let mut release = Release::of(&record, record.contents().as_ref());
        self.deployer.discovery.place(&mut release.items).await?;
        release.items.drop_duplicates();
        Ok(Some(release))
    }

    /// The newest revision of this pass's release. It is read only if somebody else has written it.
    pub async fn latest(&self) -> Result<Option<Arc<Release>>> {
        let key = &self.owner.release;
        let watched = self.revisions(key).await?.pop();
        let remembered = self.state().release.clone().filter(|(release, _)| release.key == *key);
        let is_shown = |release: &Release| watched.as_ref().is_some_and(|watched| watched.revision >= release.revision);
        let (release, written) = match (remembered, &watched) {
            (Some((release, _)), Some(watched))
                if watched.revision == release.revision && watched.version <= release.version =>
            {
                (release, None)
            }
            (Some((release, Some(at))), _) if !is_shown(&release) && at.elapsed() < WATCH_LAG => {
                self.expire_in(WATCH_LAG);
                (release, Some(at))
            }
            (remembered, _) => {
                let unshown = remembered.map(|(release, _)| release).filter(|release| !is_shown(release));
                let Some(loaded) = self.reload(unshown.as_deref(), watched.as_ref()).await? else { return Ok(None) };
                (Arc::new(loaded), None)
            }
        };
        let release = self.placed(release).await?;
        self.state().release = Some((release.clone(), written));
        Ok(Some(release))
    }

    async fn reload(&self, unshown: Option<&Release>, watched: Option<&RecordLabels>) -> Result<Option<Release>> {
        let key = &self.owner.release;
        if let Some(unshown) = unshown
            && let Some(release) = self.load(key, unshown.revision).await?
        {
            return Ok(Some(release));
        }
        self.state().release = None;
        self.state().results = None;
        let Some(watched) = watched else { return Ok(None) };
        self.load(key, watched.revision).await?.ok_or_else(|| vanished(key)).map(Some)
    }

    async fn placed(&self, release: Arc<Release>) -> Result<Arc<Release>> {
        if release.items.is_placed() {
            return Ok(release);
        }
        let mut release = Arc::unwrap_or_clone(release);
        self.deployer.discovery.place(&mut release.items).await?;
        Ok(Arc::new(release))
    }

    /// What a new revision must answer for: our own newest record covers all before it, and Helm's does not.
    pub async fn earlier(&self, newest: Arc<Release>) -> Result<Vec<Arc<Release>>> {
        let covers_the_rest =
            |release: &Release| release.is_readable && (release.is_ours() || release.status == Status::Deployed);
        let mut older = self.revisions(&newest.key).await?;
        older.retain(|labels| labels.revision < newest.revision);
        let mut earlier = vec![newest];
        while let Some(labels) = older.pop().filter(|_| !earlier.last().is_some_and(|last| covers_the_rest(last))) {
            earlier.extend(self.load(&labels.release, labels.revision).await?.map(Arc::new));
        }
        Ok(earlier)
    }

    /// Creates the record, or replaces the version that was read.
    pub async fn store(&self, record: &mut Record) -> Result<()> {
        let (id, secret) = (id_of(&record.key, record.revision), record.to_secret()?);
        let stored = match record.version {
            0 => self.api.create(&SECRETS, &id, &secret, Effect::Real).await?,
            _ => self.api.replace(&SECRETS, &id, &secret, Effect::Real).await?,
        };
        record.version = stored.text("metadata.resourceVersion").parse().unwrap_or_default();
        Ok(())
    }

    pub fn remember(&self, release: Release) -> Arc<Release> {
        let release = Arc::new(release);
        self.state().release = Some((release.clone(), Some(Instant::now())));
        release
    }

    /// Supersedes and trims older revisions. Until the newest is deployed, the last good one stays to go back to.
    pub async fn tidy_history(&self, newest: &Release) -> Result<()> {
        let limit = usize::try_from(self.helm(|helm| helm.max_history)).ok().filter(|limit| *limit > 0);
        let mut older = self.revisions(&newest.key).await?;
        older.retain(|labels| labels.revision < newest.revision);
        let surplus = (older.len() + 1).saturating_sub(limit.unwrap_or(DEFAULT_MAX_HISTORY));
        for (position, labels) in older.iter().enumerate() {
            let id = id_of(&newest.key, labels.revision);
            let is_last_good = labels.status == Status::Deployed && newest.status != Status::Deployed;
            let is_unfinished = labels.status == Status::Deployed || labels.status.is_pending();
            if is_last_good
                || !(position < surplus || is_unfinished)
                || !self.state().deleted.insert(format!("{id} {}", labels.version))
            {
                continue;
            }
            let tidied =
                if position < surplus { self.delete_record(labels).await } else { self.supersede(labels).await };
            tidied.inspect_err(|_| _ = self.state().deleted.remove(&format!("{id} {}", labels.version)))?;
        }
        Ok(())
    }

    async fn supersede(&self, labels: &RecordLabels) -> Result<()> {
        let record = read_record(&self.api, &labels.release, labels.revision).await?;
        match record.filter(|record| record.status() == Status::Deployed || record.status().is_pending()) {
            Some(mut record) => {
                record.supersede();
                self.store(&mut record).await
            }
            None => Ok(()),
        }
    }

    async fn delete_record(&self, labels: &RecordLabels) -> Result<()> {
        self.api.delete(&SECRETS, &id_of(&labels.release, labels.revision), None).await?;
        Ok(())
    }

    /// The newest goes last, so that a crash leaves the release to be found again.
    pub async fn delete_history(&self, newest: &Release) -> Result<()> {
        for labels in self.revisions(&newest.key).await?.iter().filter(|labels| labels.revision < newest.revision) {
            self.delete_record(labels).await?;
        }
        self.delete_results(newest).await?;
        self.api.delete(&SECRETS, &id_of(&newest.key, newest.revision), None).await?;
        Ok(())
    }
}
