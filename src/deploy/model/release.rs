//! What is kept in memory of a release record.

use super::hook::HookEvent;
use super::item::{Item, Items};
use super::marks::{Lineage, Marks};
use super::record::contents::Contents;
use super::record::notes::{FormerRelease, Notes};
use super::record::{BUNDLE_ANNOTATION, KEEP_RESOURCES_ANNOTATION, Record, SERVICE_ACCOUNT_ANNOTATION, Status};
use super::secrecy::Secrecy;
use super::steps::StepName;
use crate::k8s::Key;

/// A record's labels.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordLabels {
    pub release: Key,
    pub revision: u32,
    pub resource_version: u64,
    pub status: Status,
    pub deployer: Option<Box<str>>,
    pub bundle: Option<Box<str>>,
}

/// One revision.
#[derive(Clone, Debug)]
pub struct Release {
    pub key: Key,
    pub revision: u32,
    /// 0 until it is stored.
    pub resource_version: u64,
    pub status: Status,
    /// The BundleDeployment that it was deployed for, by us or by Fleet.
    pub bundle: Option<String>,
    /// The set that its manifests are marked with, which has the scope of whoever wrote them.
    pub set_id: Option<String>,
    /// The account that deployed it, unless the deployer did so with its own rights.
    pub service_account: Option<String>,
    pub keeps_resources: bool,
    pub is_readable: bool,
    /// A person made it with Helm, on top of one of ours.
    pub is_by_hand: bool,
    /// Empty unless we wrote it.
    pub notes: Notes,
    pub items: Items,
    pub secrecy: Secrecy,
}

impl Release {
    pub fn of(record: &Record, contents: Option<&Contents>) -> Self {
        let notes = record.notes().filter(|_| contents.is_some()).unwrap_or_default();
        let items = contents.map(|contents| Items::of(contents, &notes.copies, &record.key.namespace));
        Self {
            key: record.key.clone(),
            revision: record.revision,
            resource_version: record.resource_version,
            status: record.status(),
            bundle: record.annotation(BUNDLE_ANNOTATION).map(str::to_owned),
            set_id: contents.and_then(|it| Marks::of(&it.objects.first()?.value).set_id),
            service_account: record.annotation(SERVICE_ACCOUNT_ANNOTATION).filter(|it| !it.is_empty()).map(Into::into),
            keeps_resources: record.annotation(KEEP_RESOURCES_ANNOTATION) == Some("true"),
            is_readable: contents.is_some(),
            is_by_hand: record.has_notes() && record.notes().is_none(),
            secrecy: record.secrecy(),
            notes,
            items: items.unwrap_or_default(),
        }
    }

    /// `helm upgrade` writes a record that names no bundle. It is still of the bundle whose release it changed.
    pub fn on_top_of(self, ours: &Self) -> Self {
        let Self { bundle, set_id, service_account, keeps_resources, .. } = ours.clone();
        let secrecy = Secrecy { former: self.secrecy.former.and(&ours.secrecy.all()), ..self.secrecy.clone() };
        Self { bundle, set_id, service_account, keeps_resources, secrecy, is_by_hand: true, ..self }
    }

    /// Whether we wrote it, and not Helm or Fleet.
    pub fn is_ours(&self) -> bool {
        !self.notes.nonce.is_empty()
    }

    pub fn is_for(&self, bundle: &str) -> bool {
        self.bundle.as_deref() == Some(bundle)
    }

    /// Every step up to the post hooks is done, and what is left is to watch.
    pub fn is_settled(&self) -> bool {
        self.status == Status::Deployed || (self.status == Status::Uninstalled && self.notes.abandoned.is_some())
    }

    /// Whether it lists all that the revisions before it answered for. Ours do, and Helm's only once deployed:
    /// but one made by hand does not know all that one of ours answers for.
    pub fn covers_its_history(&self) -> bool {
        self.is_readable && (self.is_ours() || (self.status == Status::Deployed && !self.is_by_hand))
    }

    pub fn as_former(&self) -> FormerRelease {
        let (namespace, name) = (self.key.namespace.to_string(), self.key.name.to_string());
        FormerRelease { namespace, name, revision: self.revision, nonce: self.notes.nonce.clone() }
    }

    pub fn succeeds(&self, other: &Self) -> bool {
        self.notes.former_releases.contains(&other.as_former())
    }

    pub fn lineage(&self) -> Lineage {
        let releases = self.notes.former_releases.iter().map(FormerRelease::key).collect();
        Lineage { sets: self.notes.former_sets.iter().chain(&self.set_id).cloned().collect(), releases }
    }

    /// The name of a Job's run. It stays the same until the manifest changes or a sync is forced.
    pub fn run_of(&self, job: &Item) -> String {
        format!("{:016x}/{}", job.digest, self.notes.force_sync_generation)
    }

    /// As `status.release` names it.
    pub fn reference(&self) -> String {
        format!("{}:{}", self.key, self.revision)
    }

    /// All that deploying it takes, in order.
    pub fn outline(&self) -> Vec<(StepName, Work<'_>)> {
        let items = &self.items;
        let (before, after) = HookEvent::around(self.notes.operation).unzip();
        let hooks = |name, event: Option<HookEvent>| {
            event.filter(|event| !items.hooks_for(*event).is_empty()).map(|event| (name, Work::Hooks(event)))
        };
        let waves = items.waves();
        let last = waves.keys().last().copied();
        let (foundations, pre_hooks) = (items.foundations(), hooks(StepName::PreHooks, before));
        // A hook may need one that is missing, and may refuse the change to one that is there.
        let is_split = pre_hooks.is_some() && !foundations.is_empty();
        let changes = is_split.then(|| (StepName::PrepareChanges, Work::Changes(foundations.clone())));
        let mut steps = vec![(StepName::Prepare, Work::Prepare { foundations, only_missing: is_split })];
        steps.extend(pre_hooks.into_iter().chain(changes));
        steps.extend(
            waves
                .into_iter()
                .map(|(number, items)| (StepName::Wave(number), Work::Wave { items, is_last: Some(number) == last })),
        );
        steps.push((StepName::Prune, Work::Prune));
        steps.extend(hooks(StepName::PostHooks, after));
        steps
    }
}

/// What one step of a revision is about.
pub enum Work<'a> {
    Prepare { foundations: Vec<&'a Item>, only_missing: bool },
    Hooks(HookEvent),
    Changes(Vec<&'a Item>),
    Wave { items: Vec<&'a Item>, is_last: bool },
    Prune,
}

/// The release in a `status.release`.
pub fn referenced(reference: &str) -> Option<Key> {
    let (namespace, name) = reference.split(':').next()?.split_once('/')?;
    Some(Key::new(namespace, name))
}
