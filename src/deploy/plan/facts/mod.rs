//! All that a plan is made from. It grows during a pass, by the answers to the plan's reads and writes.

mod learning;

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::memory::Memory;
use super::step::{Attempt, Crds, Freshness, Planned, Read, Stop, Trial, Write};
use crate::api::deletion::Clearance;
use crate::api::{BundleDeployment, ModifiedStatus};
use crate::deploy::model::health::{PodTrouble, Warnings};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::{LiveObject, NamespaceState, Occupants};
use crate::deploy::model::marks::Owner;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::Peers;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::{RecordLabels, Release};
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::results::Results;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::Result;
use crate::k8s::Key;
use crate::render::Object;

/// What a pass is for.
#[derive(Clone)]
pub enum Goal {
    /// `dependencies` is how `dependsOn` stands, if there is one. It holds up only a revision that has not begun.
    Deploy {
        dependencies: Option<StepResult>,
    },
    Uninstall,
}

/// What every pass reads before it plans.
pub struct Start {
    pub deployment: Arc<BundleDeployment>,
    pub goal: Goal,
    /// For what has to be timed across a restart.
    pub time: Timestamp,
    pub owner: Owner,
    pub clearance: Option<Clearance>,
    pub service_account: Option<String>,
    pub agent_namespace: String,
    /// A hash of all that rendering depends on.
    pub inputs: Result<String>,
    /// The newest revision of the owner's release, whoever wrote it.
    pub latest: Option<Arc<Release>>,
    /// The newest revision of each release that this bundle has under another name or namespace.
    pub others: Vec<Arc<Release>>,
    /// Our Jobs that expire or have our finalizer, and our hooks that are Jobs.
    pub jobs: Result<Vec<(ObjectId, Arc<LiveObject>)>>,
}

#[derive(Clone)]
pub enum Rendered {
    Done(Arc<Rendering>),
    /// The chart looks at the cluster, so these come first.
    AfterCrds(Vec<(Item, Object)>),
}

#[derive(Clone, Debug)]
pub struct Compared {
    pub live: Arc<LiveObject>,
    /// How it has drifted, and the merge patch that corrects that.
    pub drift: Option<(ModifiedStatus, Value)>,
    /// The fields of its manifest that the server does not know.
    pub dropped: Vec<String>,
    /// A hash of the ignore rules.
    pub rules: u64,
}

impl Compared {
    pub fn equal(live: Arc<LiveObject>) -> Self {
        Self { live, drift: None, dropped: Vec::new(), rules: 0 }
    }
}

/// The answer to a [`Read`].
pub enum Fact {
    Object(ObjectId, Freshness, Result<Option<Arc<LiveObject>>>),
    Pods(ObjectId, Vec<PodTrouble>),
    Warnings(String, Result<Warnings>),
    BindsLate(String, Result<bool>),
    Occupants(ObjectId, Result<Occupants>),
    Namespace(Result<Option<NamespaceState>>),
    Peers(Peers),
    History(Key, Result<Vec<RecordLabels>>),
    Release(Key, u32, Result<Option<Arc<Release>>>),
    Results(Key, Result<Results>),
    Rendering(Crds, Result<Rendered>),
    Recorded(u32, Result<Arc<Rendering>>),
    Comparison(Box<Item>, Result<Option<Compared>>),
    Trial(Trial, ObjectId, Result<Value>),
    Assertions(StepResult),
}

/// The answer to a [`Write`] that went through.
#[derive(Default)]
pub struct Reply {
    /// The object as it now is. `None` if it is gone, or if a create found it there.
    pub object: Option<Arc<LiveObject>>,
    /// Of a record.
    pub resource_version: u64,
    pub warnings: Vec<String>,
    /// The fields that were left out, because the server does not know them.
    pub dropped: Vec<String>,
}

type Seen = (Freshness, Result<Option<Arc<LiveObject>>>);

pub struct Facts {
    pub start: Start,
    pub memory: Memory,
    pub began_revision: bool,
    /// Whether this pass has written a record.
    pub has_recorded: bool,
    objects: HashMap<ObjectId, Seen>,
    pods: HashMap<ObjectId, Vec<PodTrouble>>,
    warnings: HashMap<String, Result<Warnings>>,
    binds_late: HashMap<String, Result<bool>>,
    occupants: HashMap<ObjectId, Result<Occupants>>,
    namespace: Option<Result<Option<NamespaceState>>>,
    peers: Option<Peers>,
    histories: HashMap<Key, Result<Vec<RecordLabels>>>,
    releases: HashMap<(Key, u32), Result<Option<Arc<Release>>>>,
    results: HashMap<Key, Result<Results>>,
    recorded: HashMap<u32, Result<Arc<Rendering>>>,
    revision: RevisionFacts,
}

/// What is void once another revision begins.
#[derive(Default)]
struct RevisionFacts {
    renderings: HashMap<Crds, Result<Rendered>>,
    comparisons: HashMap<ObjectId, Result<Option<Compared>>>,
    trials: HashMap<(Trial, ObjectId), Result<Value>>,
    assertions: Option<StepResult>,
    attempts: HashMap<Attempt, Result<()>>,
    applied: HashSet<ObjectId>,
}

fn ask<'a, K: Eq + Hash, V>(known: &'a HashMap<K, Result<V>>, key: &K, read: impl FnOnce() -> Read) -> Planned<&'a V> {
    Ok(known.get(key).ok_or_else(read)?.as_ref().map_err(Clone::clone)?)
}

impl Facts {
    pub fn new(start: Start, memory: Memory) -> Self {
        let jobs = start.jobs.iter().flatten();
        Self {
            objects: jobs.map(|(id, job)| (id.clone(), (Freshness::Confirmed, Ok(Some(job.clone()))))).collect(),
            start,
            memory,
            began_revision: false,
            has_recorded: false,
            pods: HashMap::new(),
            warnings: HashMap::new(),
            binds_late: HashMap::new(),
            occupants: HashMap::new(),
            namespace: None,
            peers: None,
            histories: HashMap::new(),
            releases: HashMap::new(),
            results: HashMap::new(),
            recorded: HashMap::new(),
            revision: RevisionFacts::default(),
        }
    }

    pub fn object(&self, item: &Item, freshness: Freshness) -> Planned<Option<&Arc<LiveObject>>> {
        self.seen(&item.id, freshness).unwrap_or_else(|| Err(Read::Object(item.clone(), freshness).into()))
    }

    pub fn leftover(&self, item: &Item, freshness: Freshness) -> Planned<Option<&Arc<LiveObject>>> {
        self.seen(&item.id, freshness).unwrap_or_else(|| Err(Read::Leftover(item.clone(), freshness).into()))
    }

    /// `None` unless the object has been read with at least that freshness.
    pub fn seen(&self, id: &ObjectId, freshness: Freshness) -> Option<Planned<Option<&Arc<LiveObject>>>> {
        let (had, seen) = self.objects.get(id)?;
        match seen {
            Ok(Some(live)) if freshness <= Freshness::Confirmed.max(*had) => Some(Ok(Some(live))),
            Ok(None) if freshness <= *had => Some(Ok(None)),
            Ok(_) => None,
            Err(failure) => Some(Err(failure.clone().into())),
        }
    }

    pub fn pods(&self, workload: &ObjectId) -> Planned<&[PodTrouble]> {
        Ok(self.pods.get(workload).ok_or_else(|| Read::Pods(workload.clone()))?)
    }

    pub fn warnings(&self, namespace: &str) -> Planned<&Warnings> {
        ask(&self.warnings, &namespace.to_owned(), || Read::Warnings(namespace.to_owned()))
    }

    pub fn binds_late(&self, class: &str) -> Planned<bool> {
        ask(&self.binds_late, &class.to_owned(), || Read::BindsLate(class.to_owned())).copied()
    }

    pub fn occupants(&self, id: &ObjectId) -> Planned<&Occupants> {
        ask(&self.occupants, id, || Read::Occupants(id.clone()))
    }

    pub fn namespace(&self) -> Planned<Option<&NamespaceState>> {
        Ok(self.namespace.as_ref().ok_or(Read::Namespace)?.as_ref().map_err(Clone::clone)?.as_ref())
    }

    pub fn peers(&self) -> Planned<&Peers> {
        Ok(self.peers.as_ref().ok_or(Read::Peers)?)
    }

    /// Oldest first, as the watch shows them.
    pub fn history(&self, release: &Key) -> Planned<&[RecordLabels]> {
        Ok(ask(&self.histories, release, || Read::History(release.clone()))?)
    }

    pub fn release(&self, key: &Key, revision: u32) -> Planned<Option<&Arc<Release>>> {
        Ok(ask(&self.releases, &(key.clone(), revision), || Read::Release(key.clone(), revision))?.as_ref())
    }

    pub fn results(&self, release: &Key) -> Planned<&Results> {
        match &self.memory.results {
            Some((key, results)) if key == release => Ok(results),
            Some(_) | None => ask(&self.results, release, || Read::Results(release.clone())),
        }
    }

    pub fn rendering(&self, revision: u32, is_upgrade: bool, crds: Crds) -> Planned<&Rendered> {
        ask(&self.revision.renderings, &crds, || Read::Rendering { revision, is_upgrade, crds })
    }

    pub fn recorded(&self, revision: u32) -> Planned<&Arc<Rendering>> {
        ask(&self.recorded, &revision, || Read::Recorded(revision))
    }

    /// `None` if the object is gone.
    pub fn comparison(&self, placement: &Placement) -> Planned<Option<&Compared>> {
        Ok(ask(&self.revision.comparisons, &placement.item.id, || Read::Comparison(placement.clone()))?.as_ref())
    }

    pub fn has_compared(&self, id: &ObjectId) -> bool {
        self.revision.comparisons.contains_key(id)
    }

    pub fn trial(&self, trial: Trial, placement: &Placement, manifest: Option<&Value>) -> Planned<&Result<Value>> {
        let known = self.revision.trials.get(&(trial, placement.item.id.clone()));
        Ok(known.ok_or_else(|| Read::Trial(trial, placement.clone(), manifest.cloned()))?)
    }

    pub fn assertions(&self) -> Planned<&StepResult> {
        Ok(self.revision.assertions.as_ref().ok_or(Read::Assertions)?)
    }

    /// Whether this pass has put the object in place.
    pub fn has_applied(&self, id: &ObjectId) -> bool {
        self.revision.applied.contains(id)
    }

    pub fn attempted(&self, attempt: Attempt) -> Option<&Result<()>> {
        self.revision.attempts.get(&attempt)
    }

    /// How a write ended. A pass makes each only once.
    pub fn attempt(&self, write: Write) -> Planned<Result<()>> {
        self.attempted(write.attempt()).cloned().ok_or_else(|| Stop::Write(vec![write]))
    }

    /// As `attempt`, where a refusal ends the step.
    pub fn once(&self, write: Write) -> Planned<()> {
        Ok(self.attempt(write)??)
    }

    /// For a write that is not planned again once it has gone through: the write itself, or its refusal.
    pub fn write(&self, write: Write) -> Stop {
        match self.attempted(write.attempt()) {
            Some(Err(failure)) => failure.clone().into(),
            Some(Ok(())) | None => Stop::Write(vec![write]),
        }
    }
}
