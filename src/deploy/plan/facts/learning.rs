//! How the answer to a read or a write changes the facts, and what is remembered of it.

use std::sync::Arc;
use std::time::Instant;

use super::{Compared, Fact, Facts, Reply, RevisionFacts};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::Release;
use crate::deploy::plan::memory::{Known, input_hash};
use crate::deploy::plan::step::{Freshness, Write};
use crate::error_handling::Result;
use crate::fingerprint::fingerprint;
use crate::k8s::Key;

impl Facts {
    pub fn learn(&mut self, fact: Fact, now: Instant) {
        match fact {
            Fact::Object(id, freshness, seen) => {
                let is_ours =
                    |live: &Arc<_>| self.memory.written.get(&id).is_some_and(|(ours, _)| Arc::ptr_eq(ours, live));
                if seen.as_ref().is_ok_and(|live| !live.as_ref().is_some_and(is_ours)) {
                    self.memory.written.remove(&id);
                }
                self.objects.insert(id, (freshness, seen));
            }
            Fact::Pods(id, troubles) => drop(self.pods.insert(id, troubles)),
            Fact::Warnings(namespace, warnings) => drop(self.warnings.insert(namespace, warnings)),
            Fact::BindsLate(class, answer) => drop(self.binds_late.insert(class, answer)),
            Fact::Occupants(id, occupants) => drop(self.occupants.insert(id, occupants)),
            Fact::Namespace(state) => self.namespace = Some(state),
            Fact::Peers(peers) => self.peers = Some(peers),
            Fact::History(key, history) => drop(self.histories.insert(key, history)),
            Fact::Release(key, revision, release) => drop(self.releases.insert((key, revision), release)),
            Fact::Results(key, Ok(results)) if key == self.start.owner.release => {
                self.memory.results = Some((key, results));
            }
            Fact::Results(key, results) => drop(self.results.insert(key, results)),
            Fact::Rendering(crds, rendered) => drop(self.revision.renderings.insert(crds, rendered)),
            Fact::Recorded(revision, rendering) => drop(self.recorded.insert(revision, rendering)),
            Fact::Comparison(item, compared) => self.note_compared(*item, compared, now),
            Fact::Trial(trial, id, result) => drop(self.revision.trials.insert((trial, id), result)),
            Fact::Assertions(result) => self.revision.assertions = Some(result),
        }
    }

    fn note_compared(&mut self, item: Item, compared: Result<Option<Compared>>, now: Instant) {
        if let (Ok(Some(Compared { live, drift, dropped, rules })), Some(release)) = (&compared, &self.start.latest) {
            let earlier = self.memory.known.get(&item.id).filter(|known| known.uid == live.uid);
            let known = Known {
                input_hash: input_hash(release, item.digest),
                uid: live.uid.clone(),
                content: live.content,
                applied_by: earlier.and_then(|known| known.applied_by),
                compared: Some((now, *rules)),
                drift: drift.as_ref().map(|(drift, _)| Box::new(drift.clone())),
                dropped: dropped.as_slice().into(),
            };
            self.memory.known.insert(item.id.clone(), known);
        }
        if let Ok(compared) = &compared {
            let live = compared.as_ref().map(|compared| compared.live.clone());
            self.objects.insert(item.id.clone(), (Freshness::Live, Ok(live)));
        }
        self.revision.comparisons.insert(item.id, compared);
    }

    pub fn learn_from(&mut self, write: Write, reply: Result<Reply>, now: Instant) {
        self.revision.attempts.insert(write.attempt(), reply.as_ref().map(drop).map_err(Clone::clone));
        let Reply { object, resource_version, warnings, dropped } = match (reply, &write) {
            (Ok(reply), _) => reply,
            // Losing a race to the other writer is part of the fight.
            (Err(failure), Write::Correct(item, _)) if failure.housekeeping => {
                return self.memory.note_correction(&item.id, now);
            }
            // It may have been stored although the answer was lost.
            (Err(_), Write::StoreResults(..)) => return self.memory.results = None,
            (Err(_), _) => return,
        };
        self.memory.warnings.extend(warnings);
        match write {
            Write::Create(placement) | Write::Apply(placement) => {
                if let Some(live) = object {
                    self.note_applied(&placement, live, dropped, now);
                }
            }
            Write::Correct(item, _) => {
                self.memory.known.remove(&item.id);
                self.memory.note_correction(&item.id, now);
                self.note_written(item.id, object, now);
            }
            Write::Undo(Item { id, .. }, _) | Write::CreateCrd(Item { id, .. }, _) | Write::Guard { job: id, .. } => {
                self.note_written(id, object, now);
            }
            Write::Delete(permit) => {
                let id = &permit.item().id;
                if object.is_none() {
                    self.memory.deleted.insert(id.clone(), permit.uid().to_owned());
                }
                if id.is_autoscaler() {
                    // It may have excused a number of replicas, so all has to be compared again.
                    self.memory.known.values_mut().for_each(|known| (known.content, known.compared) = (0, None));
                }
                // What was refused while the old object stood may work now.
                self.revision.attempts.retain(|attempt, _| attempt.placing != Some(fingerprint(id)));
                self.revision.comparisons.remove(id);
                self.note_written(id.clone(), object, now);
            }
            Write::CreateNamespace(_) => self.namespace = None,
            Write::Decorate(decoration) => {
                let namespace = self.namespace.iter().flatten().flatten().next();
                self.memory.decorated = namespace.map(|state| fingerprint((&decoration, &state.uid)));
            }
            Write::BeginRecord(release, _) => {
                self.memory.begin_revision(&release);
                (self.revision, self.began_revision) = (RevisionFacts::default(), true);
                self.note_record(Release { resource_version, ..*release }, now);
            }
            Write::UpdateRecord(release, _) => self.note_record(Release { resource_version, ..*release }, now),
            Write::Supersede(labels) => {
                _ = self.memory.tidied.insert((labels.release, labels.revision, labels.resource_version))
            }
            Write::DeleteRecord(key, revision) => self.note_record_deleted(key, revision),
            Write::StoreResults(key, results) => self.learn(Fact::Results(key, Ok(results)), now),
        }
    }

    fn note_applied(&mut self, placement: &Placement, live: Arc<LiveObject>, dropped: Vec<String>, now: Instant) {
        let Placement { item, is_correction, .. } = placement;
        if let Some(release) = self.start.latest.as_ref().filter(|_| item.hook.is_none()) {
            let known = Known {
                input_hash: input_hash(release, item.digest),
                uid: live.uid.clone(),
                content: live.content,
                applied_by: Some(release.revision),
                compared: None,
                drift: None,
                dropped: dropped.into(),
            };
            self.memory.known.insert(item.id.clone(), known);
        }
        if *is_correction {
            self.memory.note_correction(&item.id, now);
        }
        self.memory.deleted.remove(&item.id);
        self.memory.waiting_since.remove(&item.id);
        self.revision.comparisons.remove(&item.id);
        self.revision.applied.insert(item.id.clone());
        self.note_written(item.id.clone(), Some(live), now);
    }

    fn note_written(&mut self, id: ObjectId, live: Option<Arc<LiveObject>>, now: Instant) {
        match &live {
            Some(live) => self.memory.written.insert(id.clone(), (live.clone(), now)),
            None => self.memory.written.remove(&id),
        };
        self.objects.insert(id, (Freshness::Live, Ok(live)));
    }

    fn note_record(&mut self, release: Release, now: Instant) {
        self.memory.recorded.retain(|(key, _)| *key != release.key);
        self.memory.recorded.push((release.key.clone(), release.revision));
        // The watch may not have shown the revision before this one, which a rollback goes by.
        if let (Some(Ok(history)), Some(last)) = (self.histories.get_mut(&release.key), &self.start.latest)
            && let Some(labels) = history.iter_mut().find(|labels| labels.revision == last.revision)
        {
            labels.status = last.status;
        }
        let release = Arc::new(release);
        self.memory.release = Some((release.clone(), Some(now)));
        (self.start.latest, self.has_recorded) = (Some(release), true);
    }

    fn note_record_deleted(&mut self, key: Key, revision: u32) {
        let history = self.histories.get(&key).into_iter().flatten().flatten();
        let labels = history.filter(|labels| labels.revision == revision);
        self.memory.tidied.extend(labels.map(|labels| (key.clone(), revision, labels.resource_version)));
        self.memory.recorded.retain(|recorded| *recorded != (key.clone(), revision));
        self.memory.release.take_if(|(release, _)| (&release.key, release.revision) == (&key, revision));
    }
}
