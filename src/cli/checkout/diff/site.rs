//! What each bundle is to one cluster, at the base and after the change. No I/O.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::renders::RenderId;
use super::side::{Placed, Side};
use super::version::Output;
use crate::api::deletion::{Annotation, Departure, FannedOut, Hold};
use crate::api::{Bundle, BundleDeployment, Cluster, ClusterGroup, DeploymentOptions};
use crate::bundle::sync::SyncPlan;
use crate::cli::checkout::blame;
use crate::controllers::deletions::plan::freeze;
use crate::deploy::model::object::take;
use crate::error_handling::Failure;
use crate::k8s::{Key, Meta};
use crate::render;
use crate::target::{Candidate, Desired, Target, leaving};

/// What these options do shows in the objects.
const SHOWN_BY_OBJECTS: [&[&str]; 11] = [
    &["yaml"],
    &["kustomize"],
    &["defaultNamespace"],
    &["namespace"],
    &["decryption"],
    &["helm", "values"],
    &["helm", "valuesFiles"],
    &["helm", "templateValues"],
    &["helm", "chart"],
    &["helm", "repo"],
    &["helm", "version"],
];

/// One bundle on one cluster, on one side.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub placed: &'a Placed<'a>,
    pub target: &'a Target<'a>,
    pub desired: &'a Desired,
    /// `None` as long as there is no need to render it.
    pub render: Option<RenderId>,
}

impl<'a> Slot<'a> {
    pub fn bundle(&self) -> &'a Bundle {
        &self.placed.bundle
    }

    pub fn options(&self) -> &'a DeploymentOptions {
        &self.desired.options
    }

    pub fn release(&self) -> Key {
        let options = self.options();
        Key::new(render::release_namespace(options), &render::release_name(self.bundle().name_str(), options))
    }

    /// How it is deployed, apart from what is rendered.
    pub fn settings(&self) -> Value {
        let (mut settings, spec) = (json!(self.options()), &self.bundle().spec);
        SHOWN_BY_OBJECTS.iter().for_each(|path| drop(take(&mut settings, path)));
        settings["dependsOn"] = json!(Some(&spec.depends_on).filter(|it| !it.is_empty()));
        settings["rolloutStrategy"] = json!(spec.rollout_strategy);
        settings["labels"] = json!(self.bundle().labels());
        settings["paused"] = json!(spec.paused.then_some(true));
        settings.as_object_mut().into_iter().for_each(|it| it.retain(|_, it| !it.is_null() && *it != json!({})));
        settings
    }
}

pub(super) enum State<'a> {
    Absent,
    /// Its folder fails, which is told once for all clusters.
    Unbuilt,
    Failed(Failure),
    Wanted(Slot<'a>),
}

impl<'a> State<'a> {
    fn of(side: &'a Side<'a>, sync: &SyncPlan, name: &str, cluster: &Key) -> Self {
        let Some(placed) = side.bundles.get(name) else {
            return if sync.hold.iter().any(|held| held == name) { Self::Unbuilt } else { Self::Absent };
        };
        match placed.targets.get(cluster).map(|target| (target, &target.desired)) {
            None => Self::Absent,
            Some((target, Ok(desired))) => Self::Wanted(Slot { placed, target, desired, render: None }),
            Some((_, Err(failure))) => Self::Failed(blame(&placed.bundle, failure.clone())),
        }
    }

    pub fn slot(&self) -> Option<&Slot<'a>> {
        if let Self::Wanted(slot) = self { Some(slot) } else { None }
    }

    pub fn output<'o>(&self, outputs: &'o [Output]) -> Option<&'o Output> {
        outputs.get(self.slot()?.render?.0)
    }

    fn signature(&self, is_changed: bool) -> Value {
        match self {
            Self::Absent => "absent".into(),
            Self::Unbuilt => "unbuilt".into(),
            Self::Failed(failure) => json!([failure.message()]),
            Self::Wanted(slot) => json!([slot.render, is_changed.then(|| slot.settings())]),
        }
    }
}

/// One bundle on one cluster, on both sides.
pub(super) struct Pair<'a> {
    pub name: &'a str,
    pub before: State<'a>,
    pub after: State<'a>,
    /// Set if it leaves the cluster.
    pub exit: Option<Exit>,
}

/// Why a bundle leaves a cluster, and what the controller has to say to that.
#[derive(Debug)]
pub(super) struct Exit {
    pub departure: Departure,
    pub hold: Option<Hold>,
    /// By the newest options, which a bundle that is removed does not have.
    pub keeps_resources: bool,
    /// It is left without any cluster, and not by a slip.
    pub is_let_go: bool,
}

impl Pair<'_> {
    /// Whether the cluster gets a new revision of it, or loses it.
    pub fn redeploys(&self) -> bool {
        let both = self.before.slot().zip(self.after.slot());
        both.is_none_or(|(before, after)| before.desired.deployment_id != after.desired.deployment_id)
    }

    pub fn is_changed(&self) -> bool {
        self.before.slot().zip(self.after.slot()).is_none_or(|(before, after)| {
            let (old, new) = (&before.bundle().spec, &after.bundle().spec);
            before.desired != after.desired
                || before.bundle().labels() != after.bundle().labels()
                || (&old.depends_on, &old.rollout_strategy, old.paused)
                    != (&new.depends_on, &new.rollout_strategy, new.paused)
        })
    }
}

/// One cluster, with every bundle that either side gives it.
pub(super) struct Site<'a> {
    pub cluster: &'a Cluster,
    pub frozen: Option<Hold>,
    /// By name.
    pub pairs: Vec<Pair<'a>>,
}

impl Site<'_> {
    /// Equal for clusters on which the change does the same.
    pub fn signature(&self) -> String {
        let of_pair = |pair: &Pair| {
            let states = [&pair.before, &pair.after].map(|state| state.signature(pair.is_changed()));
            json!([pair.name, states, pair.redeploys(), format!("{:?}", pair.exit)])
        };
        json!([self.frozen, self.cluster.spec.agent_namespace, Vec::from_iter(self.pairs.iter().map(of_pair))])
            .to_string()
    }
}

/// Both sides, and the fleet that they are placed on.
#[derive(Clone, Copy)]
pub(super) struct Sides<'a> {
    pub base: &'a Side<'a>,
    pub head: &'a Side<'a>,
    pub candidates: &'a [Candidate<'a>],
    pub groups: &'a [&'a ClusterGroup],
    pub is_paused: bool,
}

impl<'a> Sides<'a> {
    /// For each cluster that either side targets.
    pub fn sites(self) -> Vec<Site<'a>> {
        let (forth, back) = (self.head.sync_from(self.base), self.base.sync_from(self.head));
        let names = BTreeSet::from_iter(self.base.bundles.keys().chain(self.head.bundles.keys()));
        let site = |candidate: &'a Candidate<'a>| {
            let (cluster, key) = (candidate.cluster, Key::of(candidate.cluster));
            let pair = |name: &&'a String| {
                let (before, after) =
                    (State::of(self.base, &back, name, &key), State::of(self.head, &forth, name, &key));
                let is_here = [&before, &after].iter().any(|it| matches!(it, State::Wanted(_) | State::Failed(_)));
                let exit = before.slot().filter(|_| matches!(after, State::Absent)).map(|it| self.exit(it, &forth));
                is_here.then_some(Pair { name, before, after, exit })
            };
            Site { cluster, frozen: freeze(self.is_paused, cluster), pairs: names.iter().filter_map(pair).collect() }
        };
        self.candidates.iter().map(site).filter(|site| !site.pairs.is_empty()).collect()
    }

    fn exit(self, before: &Slot, sync: &SyncPlan) -> Exit {
        let name = before.bundle().name_str();
        let Some(placed) = self.head.bundles.get(name) else {
            let slip = sync.delete.iter().find(|(removed, _)| removed == name).and_then(|(_, slip)| slip.clone());
            return Exit {
                departure: Departure::Removed,
                hold: slip.map(Hold::Typo),
                keeps_resources: false,
                is_let_go: false,
            };
        };
        let (spec, mut deployed) = (&placed.bundle.spec, BundleDeployment::default());
        deployed
            .annotations_mut()
            .insert(FannedOut::KEY.into(), leaving::fanned_out(before.bundle(), self.groups).text());
        let in_scope = self.candidates.iter().filter(|it| placed.scope.contains(it.cluster.namespace_str()));
        let (departure, slip) = leaving::departure(spec, &deployed, &Vec::from_iter(in_scope.cloned()), self.groups);
        let typo = (departure == Departure::Mistargeted).then_some(Hold::Typo(slip));
        Exit {
            departure,
            is_let_go: typo.is_none() && placed.targets.is_empty(),
            hold: typo.max(spec.paused.then(|| Hold::Frozen("the bundle is paused".into()))),
            keeps_resources: spec.options.keep_resources,
        }
    }

    /// The bundles that are new or changed, and whose targets match no cluster.
    pub fn strays(self) -> impl Iterator<Item = &'a str> {
        let is_stray = move |(name, placed): &(&String, &Placed)| {
            placed.targets.is_empty()
                && self.base.bundles.get(*name).is_none_or(|old| old.bundle.spec != placed.bundle.spec)
        };
        self.head.bundles.iter().filter(is_stray).map(|(name, _)| name.as_str())
    }
}
