//! Answers a plan's reads and writes from a few maps.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::fixtures::{item, space};
use crate::api::Reason;
use crate::deploy::model::comparison::modified;
use crate::deploy::model::health::Warnings;
use crate::deploy::model::live::{LiveObject, NamespaceState, Occupants};
use crate::deploy::model::marks::{Owner, RESULT_FINALIZER, SET_HASH_LABEL};
use crate::deploy::model::object::{Fields, ObjectId, put};
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::Status;
use crate::deploy::model::release::{RecordLabels, Release};
use crate::deploy::model::rendering::{Rendering, manifest_in};
use crate::deploy::model::results::Results;
use crate::deploy::plan::facts::{Compared, Fact, Reply};
use crate::deploy::plan::step::{Freshness, Read, Trial, Write};
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

#[derive(Default)]
pub struct Cluster {
    pub objects: BTreeMap<ObjectId, Value>,
    /// Oldest first.
    pub records: Vec<(Release, Arc<Rendering>)>,
    pub results: HashMap<Key, Results>,
    /// By the words for a request, such as `apply web`.
    pub refusals: HashMap<String, Reason>,
    /// The names of the objects that have a field which the server does not know.
    pub with_unknown_field: Vec<&'static str>,
    pub events: Vec<Value>,
    serial: u64,
}

impl Cluster {
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Creates the object, or merges into it. One that is being deleted goes with its last finalizer.
    pub fn patch(&mut self, id: &ObjectId, patch: &Value) {
        let uid = self.serial().to_string();
        let object = self.objects.entry(id.clone()).or_insert_with(|| json!({"metadata": {"uid": uid}}));
        json_patch::merge(object, patch);
        if object.has("metadata.deletionTimestamp") && object.list("metadata.finalizers").is_empty() {
            self.objects.remove(id);
        }
    }

    pub fn delete(&mut self, id: &ObjectId) {
        self.patch(id, &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    }

    pub fn check(&self, request: &str) -> Result<()> {
        self.refusals.get(request).map_or(Ok(()), |reason| Err(Failure::new(*reason, "refused")))
    }

    pub fn newest(&self, key: &Key) -> Option<&(Release, Arc<Rendering>)> {
        self.records.iter().rfind(|(release, _)| release.key == *key)
    }

    fn record(&mut self, key: &Key, revision: u32) -> Option<&mut (Release, Arc<Rendering>)> {
        self.records.iter_mut().find(|(release, _)| (&release.key, release.revision) == (key, revision))
    }

    fn dropped(&self, placement: &Placement) -> Vec<String> {
        Vec::from_iter(self.with_unknown_field.contains(&placement.item.id.name.as_str()).then(|| "spec.new".into()))
    }

    fn live(&self, id: &ObjectId) -> Option<Arc<LiveObject>> {
        self.objects.get(id).map(LiveObject::of)
    }

    fn manifest(&self, placement: &Placement, owner: &Owner) -> Value {
        let (_, rendering) = self.newest(&owner.release).unwrap();
        placement.manifest(manifest_in(&rendering.contents, &placement.item).unwrap().clone(), owner)
    }

    pub fn read(&mut self, read: Read, owner: &Owner) -> Fact {
        match read {
            Read::Object(item, freshness) | Read::Leftover(item, freshness) => {
                let is_seen = |it: &&Value| freshness > Freshness::Cached || it.label(SET_HASH_LABEL).is_some();
                let live = self.objects.get(&item.id).filter(is_seen).map(LiveObject::of);
                let seen = self.check(&format!("read {}", item.id.name)).map(|()| live);
                Fact::Object(item.id, freshness, seen)
            }
            Read::Pods(id) => Fact::Pods(id, Vec::new()),
            Read::Warnings(namespace) => Fact::Warnings(namespace, Ok(Warnings::of(self.events.clone()))),
            Read::BindsLate(class) => Fact::BindsLate(class.clone(), Ok(class == "late")),
            Read::Occupants(id) => {
                let is_within = |it: &ObjectId| if id.is_crd() { it.kind == "Widget" } else { it.namespace == id.name };
                let within = self.objects.iter().filter(|(it, _)| is_within(it));
                let objects = within.map(|(it, object)| (it.kind.clone(), LiveObject::of(object))).collect();
                let occupants = Occupants { kind: id.is_crd().then(|| "Widget".into()), objects };
                Fact::Occupants(id, Ok(occupants))
            }
            Read::Namespace => Fact::Namespace(Ok(self
                .objects
                .get(&item(&space(&owner.release.namespace)).id)
                .map(NamespaceState::of))),
            Read::History(key) => {
                let history = self.records.iter().filter(|(it, _)| it.key == key).map(|(it, _)| labels(it)).collect();
                Fact::History(key, Ok(history))
            }
            Read::Release(key, revision) => {
                let release = self.record(&key, revision).map(|(release, _)| Arc::new(release.clone()));
                Fact::Release(key, revision, Ok(release))
            }
            Read::Results(key) => Fact::Results(key.clone(), Ok(self.results.get(&key).cloned().unwrap_or_default())),
            Read::Recorded(revision) => {
                let nonce = format!("{:016x}", self.serial());
                let (_, rendering) = self.record(&owner.release, revision).unwrap();
                Fact::Recorded(revision, Ok(Arc::new(Rendering { nonce, ..Rendering::clone(rendering) })))
            }
            Read::Comparison(placement) => {
                let (item, data) = (&placement.item, self.manifest(&placement, owner).at("data").clone());
                let compared = self.objects.get(&item.id).map(|live| {
                    let drift = (*live.at("data") != data).then(|| (modified(item), json!({"data": data})));
                    Compared { drift, dropped: self.dropped(&placement), ..Compared::equal(LiveObject::of(live)) }
                });
                Fact::Comparison(Box::new(placement.item), Ok(compared))
            }
            Read::Trial(trial, Placement { item, .. }, _) => {
                let live = self.objects.get(&item.id);
                let verb = if trial == Trial::Create || live.is_none() { "create" } else { "apply" };
                let undo = json!({"data": live.map(|live| live.at("data"))});
                let result = self.check(&format!("{verb} {}", item.id.name)).map(|()| undo);
                Fact::Trial(trial, item.id, result)
            }
            Read::Assertions => Fact::Assertions(self.check("assert").map(|()| Default::default()).into()),
            Read::Peers | Read::Rendering { .. } => panic!("the cluster does not know {read:?}"),
        }
    }

    pub fn write(&mut self, write: &Write, owner: &Owner) -> Reply {
        let resource_version = self.serial();
        let mut patch = |id: &ObjectId, patch: &Value| {
            self.patch(id, patch);
            self.live(id)
        };
        let object = match write {
            Write::CreateCrd(item, value) | Write::Correct(item, value) | Write::Undo(item, value) => {
                patch(&item.id, value)
            }
            Write::Guard { job, is_wanted, .. } => {
                patch(job, &json!({"metadata": {"finalizers": is_wanted.then_some([RESULT_FINALIZER])}}))
            }
            Write::Create(placement) if self.objects.contains_key(&placement.item.id) => None,
            Write::Create(placement) | Write::Apply(placement) => {
                self.patch(&placement.item.id, &self.manifest(placement, owner));
                self.live(&placement.item.id)
            }
            Write::Delete(permit) => {
                let id = &permit.item().id;
                assert_eq!(permit.uid(), self.objects[id].text("metadata.uid"));
                self.delete(id);
                self.live(id)
            }
            other => {
                self.store(other, owner, resource_version);
                None
            }
        };
        let dropped = match write {
            Write::Create(placement) | Write::Apply(placement) => self.dropped(placement),
            _ => Vec::new(),
        };
        Reply { object, resource_version, dropped, ..Reply::default() }
    }

    /// The writes whose answer is no object.
    fn store(&mut self, write: &Write, owner: &Owner, resource_version: u64) {
        let stored = |release: &Release| Release { resource_version, ..release.clone() };
        let home = space(&owner.release.namespace);
        match write {
            Write::CreateNamespace(manifest) => self.patch(&item(&home).id, manifest.as_ref().unwrap_or(&home)),
            Write::Decorate(decoration) => {
                put(self.objects.get_mut(&item(&home).id).unwrap(), &["metadata", "labels"], json!(decoration.labels));
            }
            Write::BeginRecord(release, rendering) => self.records.push((stored(release), rendering.clone())),
            Write::UpdateRecord(release, _) => self.record(&release.key, release.revision).unwrap().0 = stored(release),
            Write::Supersede(old) => self.record(&old.release, old.revision).unwrap().0.status = Status::Superseded,
            Write::DeleteRecord(key, revision) => {
                self.records.retain(|(it, _)| (&it.key, it.revision) != (key, *revision));
            }
            Write::StoreResults(key, results) => drop(self.results.insert(key.clone(), results.clone())),
            _ => panic!("this write has an object for an answer"),
        }
    }
}

fn labels(release: &Release) -> RecordLabels {
    let Release { revision, resource_version, status, .. } = *release;
    RecordLabels { release: release.key.clone(), revision, resource_version, status, deployer: None, bundle: None }
}
