//! What a plan asks for: reads, or writes, that may be made at the same time.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::deletion::Permit;
use crate::deploy::model::item::Item;
use crate::deploy::model::live::Decoration;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::release::{RecordLabels, Release};
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::results::Results;
use crate::deploy::model::steps::{StepName, StepResult, Steps};
use crate::error_handling::Failure;
use crate::fingerprint::fingerprint;
use crate::k8s::Key;

/// How sure a look at an object is.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Freshness {
    /// As the watch or our own last write shows it. An object without our label is not seen.
    Cached,
    /// The same, but absence is confirmed by the server.
    Confirmed,
    Live,
}

/// How far a render has come with the CRDs that its chart looks at.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Crds {
    /// Nothing may be written yet, so the chart is rendered without them.
    Ignored,
    Unchecked,
    Installed,
}

/// What a dry run is to find out.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Trial {
    /// Whether the object would be applied.
    Apply,
    /// Whether it would be created if it were not there.
    Create,
    /// The merge patch that would undo applying it.
    Undo,
}

#[derive(Clone, Debug)]
pub enum Read {
    Object(Item, Freshness),
    /// The same, in whichever version its kind is still served.
    Leftover(Item, Freshness),
    /// What is wrong with a workload's pods.
    Pods(ObjectId),
    /// The events of a namespace.
    Warnings(String),
    /// Whether a StorageClass waits for a pod.
    BindsLate(String),
    Occupants(ObjectId),
    Namespace,
    Peers,
    History(Key),
    Release(Key, u32),
    Results(Key),
    Rendering {
        revision: u32,
        is_upgrade: bool,
        crds: Crds,
    },
    /// A revision of this release, as if it had just been rendered.
    Recorded(u32),
    Comparison(Placement),
    /// With the manifest, if that is not the recorded one.
    Trial(Trial, Placement, Option<Value>),
    Assertions,
}

#[derive(Clone)]
pub enum Write {
    /// With the bundle's own manifest for it, if it has one.
    CreateNamespace(Option<Value>),
    Decorate(Decoration),
    /// One of a chart's `crds/`.
    CreateCrd(Item, Value),
    /// Creates the object unless it exists. That saves a read, and cannot overwrite what another has just made.
    Create(Placement),
    Apply(Placement),
    Correct(Item, Value),
    Undo(Item, Value),
    Delete(Permit),
    /// Puts our finalizer on a Job, or takes it off.
    Guard {
        job: ObjectId,
        uid: String,
        is_wanted: bool,
    },
    BeginRecord(Box<Release>, Arc<Rendering>),
    /// Stores its status, notes and leftovers, with a new description if there is one.
    UpdateRecord(Box<Release>, Option<String>),
    Supersede(RecordLabels),
    DeleteRecord(Key, u32),
    /// Empty results are deleted.
    StoreResults(Key, Results),
}

/// Tells one write from the others of a pass.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Attempt {
    /// A hash of the object, if it is a deployed one that is to be put in place.
    pub placing: Option<u64>,
    what: u64,
}

impl Attempt {
    pub fn correction(id: &ObjectId) -> Self {
        Self { placing: None, what: fingerprint(("correct", id)) }
    }
}

impl Write {
    pub fn attempt(&self) -> Attempt {
        let (mut placing, verb) = (None, std::mem::discriminant(self));
        let subject = match self {
            Self::Correct(item, _) => return Attempt::correction(&item.id),
            Self::Create(placement) | Self::Apply(placement) => *placing.insert(fingerprint(&placement.item.id)),
            Self::CreateCrd(item, _) | Self::Undo(item, _) => fingerprint(&item.id),
            Self::Delete(permit) => fingerprint(permit.uid()),
            Self::Guard { uid, is_wanted, .. } => fingerprint((uid, is_wanted)),
            Self::Supersede(labels) => fingerprint((&labels.release, labels.revision)),
            Self::DeleteRecord(key, revision) => fingerprint((key, revision)),
            Self::StoreResults(key, _) => fingerprint(key),
            Self::CreateNamespace(_) | Self::Decorate(_) | Self::BeginRecord(..) | Self::UpdateRecord(..) => 0,
        };
        Attempt { placing, what: fingerprint((verb, subject)) }
    }

    /// It replaces a whole Secret, so it must be planned on the result of the last such write.
    fn is_exclusive(&self) -> bool {
        matches!(self, Self::UpdateRecord(..) | Self::StoreResults(..))
    }
}

/// Why planning cannot go on.
pub enum Stop {
    Read(Vec<Read>),
    Write(Vec<Write>),
    /// This is all that the present step comes to.
    Early(StepResult),
}

/// A decision, unless something has to be read or written first.
pub type Planned<T> = Result<T, Stop>;

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Early(failure.into())
    }
}

impl From<Read> for Stop {
    fn from(read: Read) -> Self {
        Self::Read(vec![read])
    }
}

/// Makes an early end the step's result.
pub fn caught(planned: Planned<StepResult>) -> Planned<StepResult> {
    match planned {
        Err(Stop::Early(result)) => Ok(result),
        other => other,
    }
}

/// For work that holds nothing up: what it failed with, if it did.
pub fn failures_of(planned: Planned<()>) -> Planned<Vec<Failure>> {
    Ok(caught(planned.map(|()| StepResult::default()))?.failures)
}

/// Plans several things side by side. All their reads come first, then all their writes.
pub fn all<T>(each: impl IntoIterator<Item = Planned<T>>) -> Planned<Vec<T>> {
    let (mut done, mut reads, mut writes, mut early) = (Vec::new(), Vec::new(), Vec::<Write>::new(), None);
    for planned in each {
        match planned {
            Ok(value) => done.push(value),
            Err(Stop::Read(more)) => reads.extend(more),
            Err(Stop::Write(more)) => writes.extend(more),
            Err(Stop::Early(result)) => early.get_or_insert_with(StepResult::default).add(result),
        }
    }
    // Each namespace's events are read once, and only the first of the exclusive writes is made.
    let mut namespaces = HashSet::new();
    reads.retain(|read| !matches!(read, Read::Warnings(namespace) if !namespaces.insert(namespace.clone())));
    let mut has_exclusive = false;
    writes.retain(|write| !write.is_exclusive() || !std::mem::replace(&mut has_exclusive, true));
    match (reads.is_empty(), writes.is_empty(), early) {
        (false, _, _) => Err(Stop::Read(reads)),
        (true, false, _) => Err(Stop::Write(writes)),
        (true, true, Some(result)) => Err(Stop::Early(result)),
        (true, true, None) => Ok(done),
    }
}

/// [`all`], for results that add up.
pub fn together(each: impl IntoIterator<Item = Planned<StepResult>>) -> Planned<StepResult> {
    Ok(all(each.into_iter().map(caught))?.into_iter().collect())
}

/// Plans a step if all before it are clear.
pub fn then(steps: &mut Steps, name: StepName, step: impl FnOnce() -> Planned<StepResult>) -> Planned<()> {
    match steps.is_clear() {
        true => steps.record(name, caught(step())?),
        false => steps.unreached([name]),
    }
    Ok(())
}
