//! A cluster's objects as they would be, and the changes that lead there. All that is written turns out well at once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use crate::deploy::client::api::Api;
use crate::deploy::model::change::{Change, Effect, change};
use crate::deploy::model::health::vitals_when_healthy;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::{CRDS, Kind};
use crate::deploy::model::live::{LiveObject, Occupants};
use crate::deploy::model::marks::Owner;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::plan::deletion::{Cause, Permit};
use crate::error_handling::Result;

pub struct Objects {
    api: Api,
    /// On the cluster.
    found: HashMap<ObjectId, Option<Arc<Value>>>,
    written: HashMap<ObjectId, Arc<LiveObject>>,
    deleted: HashMap<ObjectId, Cause>,
    /// Tells apart the objects that would be created.
    created: usize,
    /// Each object with the bundle that changes it, or with none if it is created.
    shown: HashSet<(String, Option<String>)>,
    /// In the order in which they would be made.
    pub changes: Vec<Change>,
}

impl Objects {
    pub fn new(api: Api) -> Self {
        let (found, written, deleted, created, shown, changes) = Default::default();
        Self { api, found, written, deleted, created, shown, changes }
    }

    /// As it is on the cluster. One that is being deleted counts as gone, and so does one whose kind is not served.
    pub async fn found(&mut self, kind: Option<&Kind>, id: &ObjectId) -> Result<Option<Arc<Value>>> {
        if let Some(kind) = kind.filter(|_| !self.found.contains_key(id)) {
            let found = self.api.get(kind, id).await?.filter(|it| !it.has("metadata.deletionTimestamp"));
            self.found.insert(id.clone(), found.map(Arc::new));
        }
        Ok(self.found.get(id).cloned().flatten())
    }

    pub async fn live(&mut self, kind: Option<&Kind>, id: &ObjectId) -> Result<Option<Arc<LiveObject>>> {
        if self.written.contains_key(id) || self.deleted.contains_key(id) {
            return Ok(self.written.get(id).cloned());
        }
        Ok(self.found(kind, id).await?.map(|found| {
            let live = LiveObject { is_guarded: false, ..(*LiveObject::of(&found)).clone() };
            // A hook that is still running would be waited for.
            Arc::new(if live.is_hook { healthy(id, live) } else { live })
        }))
    }

    /// The Jobs that `owner` would have started.
    pub fn jobs_of(&self, owner: &Owner) -> Vec<(ObjectId, Arc<LiveObject>)> {
        let is_ours = |live: &LiveObject| live.marks.set_id.as_ref() == Some(&owner.set_id);
        let jobs = self.written.iter().filter(|(id, live)| id.is_job() && is_ours(live));
        jobs.map(|(id, live)| (id.clone(), live.clone())).collect()
    }

    /// Whether the CRD of its kind would have changed.
    pub fn has_new_definition(&self, item: &Item) -> bool {
        let definition = item.kind.as_ref().map(|kind| CRDS.id("", &format!("{}.{}", kind.plural, item.id.group)));
        definition.map(|id| id.to_string()).is_some_and(|id| self.changes.iter().any(|change| change.object == id))
    }

    /// Whether it would have been deleted to be made anew.
    pub fn is_replaced(&self, id: &ObjectId) -> bool {
        matches!(self.deleted.get(id), Some(Cause::Recreation | Cause::Rerun))
    }

    pub fn write(&mut self, id: &ObjectId, live: &LiveObject) -> Arc<LiveObject> {
        if self.deleted.contains_key(id) && !self.is_replaced(id) {
            // It was pruned before the bundle that wants it was added, so it only moves.
            self.deleted.remove(id);
            self.changes.retain(|it| it.effect != Effect::Prune || it.object != id.to_string());
        }
        let mut live = healthy(id, LiveObject { is_guarded: false, ..live.clone() });
        if live.uid.is_empty() {
            self.created += 1;
            live.uid = format!("new-{}", self.created);
        }
        self.written.entry(id.clone()).insert_entry(Arc::new(live)).get().clone()
    }

    pub fn delete(&mut self, owner: &Owner, permit: &Permit) {
        let (item, id) = (permit.item(), &permit.item().id);
        self.written.remove(id);
        let is_first = self.deleted.insert(id.clone(), permit.cause()).is_none();
        let is_earlier_run = |found: &Value| item.hook.is_some() && LiveObject::of(found).is_hook;
        if let Some(found) = self.found.get(id).cloned().flatten().filter(|it| is_first && !is_earlier_run(it)) {
            self.changes.extend(change(Effect::Prune, owner, id, (*found).clone(), Value::Null));
        }
    }

    /// Several bundles may create one Namespace, and one hook may run before and after.
    pub fn show(&mut self, change: Option<Change>) {
        let key = |it: &Change| (it.object.clone(), (it.effect != Effect::Create).then(|| it.bundle.clone()));
        let new = change.filter(|it| self.shown.insert(key(it)));
        self.changes.extend(new);
    }

    /// What would be left of those that the cluster lists.
    pub fn remaining(&self, mut occupants: Occupants) -> Occupants {
        let touched =
            self.found.iter().filter(|(id, _)| self.written.contains_key(id) || self.deleted.contains_key(id));
        let now: HashMap<_, _> =
            touched.filter_map(|(id, it)| Some((it.as_ref()?.text("metadata.uid"), self.written.get(id)))).collect();
        occupants.objects.retain_mut(|(_, live)| match now.get(live.uid.as_str()) {
            Some(Some(written)) => {
                *live = Arc::clone(*written);
                true
            }
            Some(None) => false,
            None => true,
        });
        occupants
    }
}

fn healthy(id: &ObjectId, live: LiveObject) -> LiveObject {
    LiveObject { vitals: vitals_when_healthy(id).to_string().into(), ..live }
}
