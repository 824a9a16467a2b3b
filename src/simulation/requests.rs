//! Stands in for `deploy::observe` and `deploy::act`: answers a plan's reads and writes from a model cluster.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::cluster::{Cluster, Stored, records_of};
use super::git::{Break, Folder};
use crate::api::{BundleDeployment, Reason};
use crate::deploy::model::health::Warnings;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::{JOBS, Kind, NAMESPACES};
use crate::deploy::model::live::{LiveObject, NamespaceState, Occupants};
use crate::deploy::model::manifest::{applicable, undoing};
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::Peers;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::Status;
use crate::deploy::model::release::Release;
use crate::deploy::model::rendering::{Rendering, manifest_in};
use crate::deploy::model::steps::StepResult;
use crate::deploy::plan::facts::{Compared, Fact, Facts, Rendered, Reply};
use crate::deploy::plan::step::{Freshness, Read, Trial, Write};
use crate::error_handling::{Failure, Result};
use crate::render::{self, Object};

pub struct Requests<'a> {
    pub cluster: &'a mut Cluster,
    /// What the promoted deployment ID stands for.
    pub folder: Option<&'a Folder>,
    pub peers: &'a dyn Fn() -> Vec<Arc<BundleDeployment>>,
    /// What the deployment is woken by.
    pub interests: &'a mut BTreeSet<ObjectId>,
    pub nonce: u64,
    /// For the judge.
    pub deleted: Vec<(ObjectId, Stored)>,
}

pub fn outage() -> Failure {
    Failure::new(Reason::ApiUnavailable, "the server does not answer")
}

fn vanished() -> Failure {
    Failure::new(Reason::Conflict, "the record has changed")
}

/// The model server has every kind, and asks only whether it has a namespace.
fn kind_of(item: &Item) -> Arc<Kind> {
    static KINDS: LazyLock<[Arc<Kind>; 2]> = LazyLock::new(|| [NAMESPACES.clone(), JOBS.clone()].map(Arc::new));
    KINDS[usize::from(!item.id.is_namespace())].clone()
}

impl Requests<'_> {
    /// `server` is how the request fares.
    pub fn read(&mut self, facts: &Facts, read: Read, server: Result<()>) -> Fact {
        let (cluster, owner) = (&*self.cluster, &facts.start.owner);
        match read {
            Read::Object(item, freshness) | Read::Leftover(item, freshness) => {
                let is_watched = |live: &Arc<_>| freshness > Freshness::Cached || has_label(live);
                let live = cluster.live(&item.id).filter(is_watched);
                self.interests.insert(item.id.clone());
                Fact::Object(item.id, freshness, server.map(|()| live))
            }
            Read::Pods(id) => Fact::Pods(id, Vec::new()),
            Read::Warnings(namespace) => Fact::Warnings(namespace, Ok(Warnings::default())),
            Read::BindsLate(class) => Fact::BindsLate(class, Ok(false)),
            Read::Occupants(id) => {
                let inside = cluster.objects.iter().filter(|(other, _)| other.namespace == id.name);
                let objects = inside.map(|(id, stored)| (id.kind.clone(), stored.live.clone())).collect();
                Fact::Occupants(id, server.map(|()| Occupants { kind: None, objects }))
            }
            Read::Namespace => {
                let home = cluster.live(&NAMESPACES.id("", &owner.release.namespace));
                let state = home.map(|home| NamespaceState { uid: home.uid.clone(), ..NamespaceState::default() });
                Fact::Namespace(server.map(|()| state))
            }
            Read::Peers => Fact::Peers(Peers::new((self.peers)(), HashMap::new())),
            Read::History(key) => Fact::History(key.clone(), server.map(|()| cluster.history(&key))),
            Read::Release(key, revision) => {
                let record = cluster.records.get(&(key.clone(), revision));
                Fact::Release(key, revision, server.map(|()| record.map(|record| record.release.clone())))
            }
            Read::Results(key) => {
                Fact::Results(key.clone(), server.map(|()| cluster.results.get(&key).cloned().unwrap_or_default()))
            }
            Read::Rendering { crds, .. } => Fact::Rendering(crds, server.and_then(|()| self.render(facts))),
            Read::Recorded(revision) => {
                let record = cluster.records.get(&(owner.release.clone(), revision)).ok_or_else(vanished);
                let anew = |old: &Rendering| self.rendering(facts, &old.contents.objects, &old.contents.hooks);
                Fact::Recorded(revision, server.and(record).and_then(|record| anew(&record.rendering)))
            }
            Read::Comparison(placement) => {
                // Nobody but the deployers writes in a story.
                let compared = cluster.live(&placement.item.id).map(Compared::equal);
                Fact::Comparison(Box::new(placement.item), server.map(|()| compared))
            }
            Read::Trial(trial, placement, source) => {
                let result = server.and_then(|()| self.trial(facts, trial, &placement, source));
                Fact::Trial(trial, placement.item.id, result)
            }
            Read::Assertions => Fact::Assertions(StepResult::default()),
        }
    }

    fn render(&self, facts: &Facts) -> Result<Rendered> {
        let folder = self.folder.filter(|folder| folder.broken != Some(Break::Render));
        let folder = folder.ok_or_else(|| Failure::new(Reason::RenderFailed, "a template fails"))?;
        let (objects, hooks) = folder.render(&facts.start.owner.bundle);
        let listed = |all: Vec<Value>| Vec::from_iter(all.into_iter().map(|value| Object { value, source: "".into() }));
        self.rendering(facts, &listed(objects), &listed(hooks)).map(Rendered::Done)
    }

    fn rendering(&self, facts: &Facts, objects: &[Object], hooks: &[Object]) -> Result<Arc<Rendering>> {
        let rendered = render::Rendered { objects: objects.to_vec(), hooks: hooks.to_vec(), ..Default::default() };
        let (options, owner) = (&facts.start.deployment.spec.options, &facts.start.owner);
        let mut rendering = Rendering::of(rendered, options, owner, self.nonce)?;
        rendering.all_items_mut().for_each(|item| item.place(Some(kind_of(item))));
        rendering.finish(options).map(|()| Arc::new(rendering))
    }

    fn manifest(&self, facts: &Facts, placement: &Placement, source: Option<Value>) -> Result<Value> {
        let recorded = || {
            let latest = facts.start.latest.as_ref()?;
            let record = self.cluster.records.get(&(latest.key.clone(), latest.revision))?;
            manifest_in(&record.rendering.contents, &placement.item).cloned()
        };
        Ok(placement.manifest(source.or_else(recorded).ok_or_else(vanished)?, &facts.start.owner))
    }

    fn trial(&self, facts: &Facts, trial: Trial, placement: &Placement, source: Option<Value>) -> Result<Value> {
        let (id, manifest) = (&placement.item.id, self.manifest(facts, placement, source)?);
        match (trial, self.cluster.objects.get(id).filter(|_| !placement.is_shared)) {
            (Trial::Create, _) => self.cluster.check_create(id).map(|()| Value::Null),
            (Trial::Undo, Some(old)) => {
                self.cluster.check_apply(id, &manifest).map(|()| undoing(old.value.clone(), manifest))
            }
            (Trial::Undo | Trial::Apply, _) => self.cluster.check_apply(id, &manifest).map(|()| json!({})),
        }
    }

    pub fn write(&mut self, facts: &Facts, write: &Write) -> Result<Reply> {
        let owner = &facts.start.owner;
        let recorded = |resource_version| Reply { resource_version, ..Reply::default() };
        let mut object = None;
        match write {
            Write::Create(placement) if self.cluster.objects.contains_key(&placement.item.id) => {}
            Write::Create(placement) | Write::Apply(placement) => object = Some(self.apply(facts, placement)?),
            Write::CreateNamespace(own) => {
                let id = NAMESPACES.id("", &owner.release.namespace);
                let mut manifest = own.clone().map_or_else(|| json!({}), |own| applicable(own, &id));
                if own.is_some() {
                    owner.mark_release(&mut manifest);
                }
                if own.is_some() || !self.cluster.objects.contains_key(&id) {
                    self.cluster.store(&id, manifest);
                }
            }
            Write::Undo(item, patch) | Write::Correct(item, patch) => {
                object = self.cluster.objects.get(&item.id).map(|old| old.value.clone()).map(|mut value| {
                    json_patch::merge(&mut value, patch);
                    let same =
                        self.cluster.objects.get(&item.id).filter(|old| old.value == value).map(|old| old.live.clone());
                    same.unwrap_or_else(|| self.cluster.store(&item.id, value).live.clone())
                });
            }
            Write::Delete(permit) => {
                let mut gone = self.cluster.delete(&permit.item().id, permit.uid(), permit.resource_version())?;
                // The server cannot delete a Namespace only if it is empty, so what came after the look is lost.
                if let Ok(seen) = facts.occupants(&permit.item().id) {
                    let was_seen = |it: &Stored| seen.objects.iter().any(|(_, live)| live.uid == it.live.uid);
                    let late = gone.extract_if(.., |(id, it)| !id.is_namespace() && !was_seen(it));
                    self.cluster.latecomers_lost += late.count();
                }
                self.deleted.extend(gone);
            }
            Write::BeginRecord(release, rendering) => {
                for item in release.items.inventory().filter(|_| release.keeps_resources) {
                    if let Some(stored) = self.cluster.objects.get_mut(&item.id) {
                        stored.may_linger = true;
                    }
                }
                return self.cluster.record((**release).clone(), Some(rendering)).map(recorded);
            }
            Write::UpdateRecord(release, _) => return self.cluster.record((**release).clone(), None).map(recorded),
            Write::Supersede(labels) => {
                let record = self.cluster.records.get(&(labels.release.clone(), labels.revision));
                let old =
                    record.map(|it| &*it.release).filter(|it| it.status == Status::Deployed || it.status.is_pending());
                if let Some(superseded) = old.map(|old| Release { status: Status::Superseded, ..old.clone() }) {
                    self.cluster.record(superseded, None)?;
                }
            }
            Write::DeleteRecord(key, revision) => {
                self.cluster.records.remove(&(key.clone(), *revision));
                self.cluster.changed.push(records_of(key));
            }
            Write::StoreResults(key, results) => drop(self.cluster.results.insert(key.clone(), results.clone())),
            Write::Decorate(_) | Write::CreateCrd(..) | Write::Guard { .. } => {
                unreachable!("no story has namespace labels, CRDs or Jobs that expire")
            }
        }
        Ok(Reply { object, ..Reply::default() })
    }

    fn apply(&mut self, facts: &Facts, placement: &Placement) -> Result<Arc<LiveObject>> {
        let (id, manifest) = (&placement.item.id, self.manifest(facts, placement, None)?);
        self.interests.extend([NAMESPACES.id("", &id.namespace), id.clone()]);
        self.cluster.check_apply(id, &manifest)?;
        let old = self.cluster.live(id);
        if let Some(theirs) = old.clone().filter(|_| placement.is_shared) {
            return Ok(theirs);
        }
        let revision = facts.start.latest.as_ref().map(|latest| (latest.key.clone(), latest.revision));
        let stored = self.cluster.store(id, manifest);
        stored.made_by = revision.filter(|revision| old.is_none() || stored.made_by.as_ref() == Some(revision));
        stored.may_linger |= facts.start.deployment.spec.options.keep_resources;
        Ok(stored.live.clone())
    }
}

fn has_label(live: &Arc<LiveObject>) -> bool {
    live.marks.set_id.is_some()
}
