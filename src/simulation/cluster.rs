//! A model of one cluster's API server: its objects, and its release records.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::git::{FAILS, REFUSED};
use crate::api::Reason;
use crate::deploy::model::kind::NAMESPACES;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::{Fields, ObjectId, put};
use crate::deploy::model::release::{RecordLabels, Release};
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::results::Results;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

pub struct Stored {
    pub value: Value,
    pub live: Arc<LiveObject>,
    /// The revision that created it, until another applies it.
    pub made_by: Option<(Key, u32)>,
    /// A bundle with `keepResources` has had it.
    pub may_linger: bool,
}

pub struct Record {
    pub release: Arc<Release>,
    pub rendering: Arc<Rendering>,
}

#[derive(Default)]
pub struct Cluster {
    pub objects: BTreeMap<ObjectId, Stored>,
    pub records: BTreeMap<(Key, u32), Record>,
    pub results: BTreeMap<Key, Results>,
    /// What has been written since the watchers were last told.
    pub changed: Vec<ObjectId>,
    /// What a push asked for while the deletion of its Namespace was under way, and what went with that.
    pub latecomers_lost: usize,
    version: u64,
}

/// Stands for all of a release's records in `changed`.
pub fn records_of(release: &Key) -> ObjectId {
    ObjectId::new("v1", "Release", &release.namespace, &release.name)
}

fn conflict() -> Failure {
    Failure::new(Reason::Conflict, "it has changed")
}

impl Cluster {
    pub fn live(&self, id: &ObjectId) -> Option<Arc<LiveObject>> {
        self.objects.get(id).map(|stored| stored.live.clone())
    }

    fn check_namespace(&self, namespace: &str) -> Result<()> {
        match namespace.is_empty() || self.objects.contains_key(&NAMESPACES.id("", namespace)) {
            true => Ok(()),
            false => Err(Failure::new(Reason::NamespaceNotFound, "there is no such namespace")),
        }
    }

    pub fn check_create(&self, id: &ObjectId) -> Result<()> {
        self.check_namespace(&id.namespace)?;
        if id.name == REFUSED { Err(Failure::new(Reason::ApplyRejected, "it is refused")) } else { Ok(()) }
    }

    pub fn check_apply(&self, id: &ObjectId, manifest: &Value) -> Result<()> {
        match self.objects.get(id) {
            Some(old) if old.value.count("spec.shape") < manifest.count("spec.shape") => {
                Err(Failure::new(Reason::ImmutableField, "spec.shape is immutable"))
            }
            Some(_) | None => self.check_create(id),
        }
    }

    /// Stores it as it is, with what the server adds.
    pub fn store(&mut self, id: &ObjectId, mut value: Value) -> &mut Stored {
        self.version += 1;
        let old = self.objects.remove(id);
        let uid = old.as_ref().map_or_else(|| self.version.to_string(), |old| old.live.uid.clone());
        put(&mut value, &["metadata", "uid"], uid);
        put(&mut value, &["metadata", "resourceVersion"], self.version.to_string());
        if id.kind == "PersistentVolumeClaim" {
            put(&mut value, &["status", "phase"], "Bound");
        }
        let (made_by, may_linger) = old.map(|old| (old.made_by, old.may_linger)).unwrap_or_default();
        self.changed.push(id.clone());
        self.objects.entry(id.clone()).or_insert(Stored { live: LiveObject::of(&value), value, made_by, may_linger })
    }

    /// A Namespace takes all that is in it. Returns what has gone.
    pub fn delete(&mut self, id: &ObjectId, uid: &str, version: u64) -> Result<Vec<(ObjectId, Stored)>> {
        if self.objects.get(id).is_some_and(|it| (&*it.live.uid, it.live.resource_version) != (uid, version)) {
            return Err(conflict());
        }
        let is_inside = |namespace: &str| id.is_namespace() && namespace == id.name;
        let gone: Vec<_> = self.objects.extract_if(.., |other, _| other == id || is_inside(&other.namespace)).collect();
        self.changed.extend(gone.iter().map(|(id, _)| id.clone()));
        let records = self.records.extract_if(.., |(key, _), _| is_inside(&key.namespace));
        self.changed.extend(records.map(|((key, _), _)| records_of(&key)));
        self.results.retain(|key, _| !is_inside(&key.namespace));
        Ok(gone)
    }

    pub fn running_job(&self) -> Option<&ObjectId> {
        self.objects.iter().find(|(id, job)| id.is_job() && !job.value.has("status")).map(|(id, _)| id)
    }

    pub fn end_a_job(&mut self) {
        let Some((id, job)) = self.running_job().and_then(|id| self.objects.get_key_value(id)) else { return };
        let (id, mut job) = (id.clone(), job.value.clone());
        let end = if id.name.ends_with(FAILS) { "Failed" } else { "Complete" };
        put(&mut job, &["status"], json!({"conditions": [{"type": end, "status": "True"}]}));
        self.store(&id, job);
    }

    pub fn revisions(&self, release: &Key) -> impl DoubleEndedIterator<Item = &Arc<Release>> {
        self.records.range((release.clone(), 0)..=(release.clone(), u32::MAX)).map(|(_, record)| &record.release)
    }

    pub fn newest_of_each(&self) -> impl Iterator<Item = &Arc<Release>> {
        let all = self.records.values().map(|record| &record.release);
        all.filter(|it| self.revisions(&it.key).next_back().is_some_and(|last| last.revision == it.revision))
    }

    pub fn history(&self, release: &Key) -> Vec<RecordLabels> {
        let labels = |it: &Arc<Release>| RecordLabels {
            release: it.key.clone(),
            revision: it.revision,
            resource_version: it.resource_version,
            status: it.status,
            deployer: None,
            bundle: it.bundle.as_deref().map(Into::into),
        };
        self.revisions(release).map(labels).collect()
    }

    /// Creates the record, or replaces the version that was read. Returns the new resource version.
    pub fn record(&mut self, mut release: Release, rendering: Option<&Arc<Rendering>>) -> Result<u64> {
        self.check_namespace(&release.key.namespace)?;
        let name = (release.key.clone(), release.revision);
        let old = self.records.get(&name);
        let is_current = old.map_or(0, |old| old.release.resource_version) == release.resource_version;
        let rendering =
            rendering.or(old.map(|old| &old.rendering)).filter(|_| is_current).ok_or_else(conflict)?.clone();
        self.version += 1;
        release.resource_version = self.version;
        self.changed.push(records_of(&release.key));
        self.records.insert(name, Record { release: Arc::new(release), rendering });
        Ok(self.version)
    }
}
