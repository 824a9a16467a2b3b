//! One GitRepo and its Bundles: stands in for the I/O around `bundle::sync`, and builds what the gate is told.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::git::{Break, CLUSTERS, Commit, Folder};
use crate::api::deletion::{Annotation, Changed, Fetch, Hold, SourceKind, SourceRef};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleSpec, BundleTarget, ClusterCriteria, HelmOptions, Partition, RolloutStrategy, Time};
use crate::bundle::sync::{self, Findings};
use crate::controllers::deletions::plan::{Neighbour, Source};
use crate::k8s::Meta;

pub const WORKSPACE: &str = "fleet-default";
pub const NAMES: [&str; 2] = ["even", "odd"];

/// What a sync has still to write.
enum Pending {
    Store(u8, Folder),
    Remove(String),
}

#[derive(Default)]
pub struct Repo {
    pub number: usize,
    pub is_paused: bool,
    /// Each with the folder that it was built from.
    pub bundles: BTreeMap<String, (Arc<Bundle>, Folder)>,
    /// The position of the commit that was fetched last, with that fetch and the one before.
    commit: Option<usize>,
    fetches: sync::Fetches,
    inherited: Fetch,
    pending: VecDeque<Pending>,
    /// False from a restart or a change of the spec until the next sync.
    is_synced: bool,
    /// The folders that gave no Bundle, and when those last changed.
    unbuilt: Option<(Vec<(u8, Folder)>, Fetch)>,
}

fn named(cluster: &str) -> ClusterCriteria {
    ClusterCriteria { cluster_name: cluster.into(), ..ClusterCriteria::default() }
}

fn spec_of(folder: &Folder, clusters: usize) -> BundleSpec {
    let meant = CLUSTERS.iter().enumerate().take(clusters).filter(|(number, _)| folder.is_meant_for(*number));
    let targets = match folder.broken {
        Some(Break::Target) => vec![named("nowhere")],
        _ => meant.map(|(_, name)| named(name)).collect(),
    };
    let partition = |name: &str| Partition { gate: true, criteria: named(name), ..Partition::default() };
    let strategy = || RolloutStrategy { partitions: CLUSTERS.map(partition).into(), ..RolloutStrategy::default() };
    let mut spec = BundleSpec {
        targets: targets.into_iter().map(|criteria| BundleTarget { criteria, ..BundleTarget::default() }).collect(),
        rollout_strategy: folder.is_gated.then(strategy),
        ..BundleSpec::default()
    };
    (spec.options.default_namespace, spec.options.keep_resources) = (folder.namespace().into(), folder.keeps_resources);
    spec.options.helm = Some(HelmOptions {
        release_name: folder.release.map(|name| format!("release-{name}")).unwrap_or_default(),
        atomic: folder.is_atomic,
        force: folder.is_forced,
        ..HelmOptions::default()
    });
    spec
}

impl Repo {
    pub fn new(number: usize) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn reference(&self) -> SourceRef<'static> {
        SourceRef { kind: SourceKind::GitRepo, namespace: WORKSPACE, name: NAMES[self.number] }
    }

    pub fn has_work(&self, head: usize) -> bool {
        !self.pending.is_empty() || !self.is_synced || self.commit != Some(head)
    }

    /// After a restart, or a change of the spec.
    pub fn start_over(&mut self) {
        self.pending.clear();
        self.is_synced = false;
    }

    /// Fetches, or makes one write. Returns the name of the Bundle that was written.
    pub fn sync(&mut self, commits: &[Commit], (repos, clusters): (usize, usize), now: Time) -> Option<String> {
        let changed = |stored: Option<&Bundle>| self.fetches.changed(stored, &self.inherited).text();
        match self.pending.pop_front() {
            Some(Pending::Store(number, folder)) => {
                let name = bundle_name(number);
                let stored = self.bundles.get(&name).map(|(bundle, _)| &**bundle);
                let annotations = [(annotation::PATH, number.to_string()), (Changed::KEY, changed(stored))];
                let metadata = ObjectMeta {
                    name: Some(name.clone()),
                    namespace: Some(WORKSPACE.into()),
                    generation: Some(stored.map_or(0, Meta::generation) + 1),
                    labels: Some(
                        [
                            (label::REPO_NAME.into(), NAMES[self.number].into()),
                            (label::COMMIT.into(), self.fetches.now.commit.clone()),
                        ]
                        .into(),
                    ),
                    annotations: Some(annotations.into_iter().map(|(key, value)| (key.into(), value)).collect()),
                    ..ObjectMeta::default()
                };
                let spec = BundleSpec { paused: self.is_paused, ..spec_of(&folder, clusters) };
                let status = stored.map(|stored| stored.status.clone()).unwrap_or_default();
                self.bundles
                    .insert(name.clone(), (Arc::new(Bundle { metadata, spec, status, ..Bundle::default() }), folder));
                Some(name)
            }
            Some(Pending::Remove(name)) => {
                let (bundle, _) = self.bundles.get_mut(&name)?;
                let marks = [(annotation::REMOVED.into(), String::new()), (Changed::KEY.into(), changed(Some(bundle)))];
                Arc::make_mut(bundle).annotations_mut().extend(marks);
                Some(name)
            }
            None => {
                self.fetch(commits, repos, now);
                None
            }
        }
    }

    fn fetch(&mut self, commits: &[Commit], repos: usize, time: Time) {
        let (head, commit) = commits.iter().enumerate().next_back().expect("a first commit");
        let (before, now) = (self.fetches.now.clone(), Fetch { commit: head.to_string(), time });
        self.fetches = sync::Fetches { before, now, was_whole: self.is_synced && self.unbuilt.is_none(), stored: None };
        (self.commit, self.is_synced) = (Some(head), true);
        let own = commit.0.iter().filter(|(number, _)| usize::from(**number) % repos == self.number);
        let (failed, sound): (Vec<_>, Vec<_>) =
            own.map(|(number, it)| (*number, it.clone())).partition(|(_, it)| it.broken == Some(Break::FleetYaml));
        let sound: BTreeMap<_, _> = sound.into_iter().map(|it| (bundle_name(it.0), it)).collect();
        let is_unchanged = |name: &&str| {
            self.bundles.get(*name).is_some_and(|(bundle, folder)| {
                (folder, bundle.spec.paused, sync::removal(bundle)) == (&sound[*name].1, self.is_paused, None)
            })
        };
        let (unchanged, built): (BTreeSet<_>, _) = sound.keys().map(String::as_str).partition(is_unchanged);
        let paths: Vec<_> = failed.iter().map(|(number, _)| number.to_string()).collect();
        let findings = Findings {
            built,
            unchanged,
            failed: paths.iter().map(String::as_str).collect(),
            unsearched: Vec::new(),
            unmatched: &[],
            exists: &|_| false,
        };
        let plan = sync::plan(&self.stored(), &findings);
        self.inherited = self.fetches.inherited(plan.delete.iter().map(|(name, _)| &*self.bundles[name].0));
        for (_, (bundle, _)) in self.bundles.iter_mut().filter(|(name, _)| plan.relabel.contains(name)) {
            Arc::make_mut(bundle).labels_mut().insert(label::COMMIT.into(), head.to_string());
        }
        let stores = plan.create.iter().chain(&plan.update).map(|name| sound[name].clone());
        let removals = plan.delete.into_iter().filter(|(name, _)| sync::removal(&self.bundles[name].0).is_none());
        let stores = stores.map(|(number, folder)| Pending::Store(number, folder));
        self.pending = stores.chain(removals.map(|(name, _)| Pending::Remove(name))).collect();
        let same = self.unbuilt.take().filter(|(folders, _)| *folders == failed);
        self.unbuilt = same.or((!failed.is_empty()).then(|| (failed, self.fetches.now.clone())));
    }

    fn stored(&self) -> Vec<Arc<Bundle>> {
        self.bundles.values().map(|(bundle, _)| bundle.clone()).collect()
    }

    fn not_read(&self, commit: Option<usize>) -> Option<Hold> {
        let is_read = self.is_synced && self.pending.is_empty() && self.commit == commit;
        (!is_read).then(|| Hold::Pending("a GitRepo is still reading the commit".into()))
    }

    fn unbuilt(&self) -> Option<(Hold, Fetch)> {
        self.unbuilt.as_ref().map(|(_, at)| (Hold::Unknown("a folder cannot be built".into()), at.clone()))
    }

    pub fn source(&self, all: &[Self]) -> Source {
        let neighbour = |other: &Self| Neighbour {
            is_follower: false,
            name: NAMES[other.number].into(),
            hold: other.not_read(self.commit),
            unbuilt: other.unbuilt(),
            bundles: other.stored(),
        };
        Source {
            version: self.fetches.now.commit.clone(),
            is_paused: self.is_paused,
            hold: self.not_read(self.commit).max(self.unbuilt().map(|(hold, _)| hold)),
            bundles: self.stored(),
            same_branch: all.iter().filter(|other| other.number != self.number).map(neighbour).collect(),
            ..Source::default()
        }
    }
}

pub fn bundle_name(folder: u8) -> String {
    format!("folder-{folder}")
}
