//! What must always hold, and what must hold in the end. It goes by git and the story, never by what a plan says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::cluster::{Cluster, Stored};
use super::git::{Commit, Folder};
use super::repo::bundle_name;
use super::upstream::Place;
use crate::api::deletion::Leaving;
use crate::api::{BundleDeployment, Condition, ConditionType, Reason, Truth};
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::model::peers::is_held;
use crate::deploy::model::record::notes::Operation;
use crate::deploy::plan::facts::Start;
use crate::k8s::Meta;
use crate::names;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rule {
    WantedKeepsItsUid,
    FrozenLosesNothing,
    KeptStays,
    EndsEqualToGit,
    EndsWithNoHold,
    ComesToRest,
    NoSilentWait,
}

#[derive(Debug, PartialEq)]
pub struct Violation {
    pub rule: Rule,
    pub about: String,
}

pub fn ensure(holds: bool, rule: Rule, about: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation { rule, about: about() }) }
}

/// Of one cluster.
#[derive(Default)]
pub struct Judge {
    wanted: BTreeSet<ObjectId>,
    /// What some commit has dropped since the cluster last equalled git.
    dropped: BTreeSet<ObjectId>,
    /// The sets of the bundles that have had `keepResources`, even if that never reached the cluster.
    keeping: BTreeSet<String>,
    freeze: Option<Frozen>,
}

enum Frozen {
    /// What was under way may still happen, until everybody has heard of the freeze: these were wanted then.
    Just(BTreeSet<ObjectId>),
    Wholly,
}

impl Judge {
    pub fn note_commit(&mut self, commit: &Commit, cluster: usize) {
        let wanted = commit.wanted(cluster).into_keys().collect();
        self.dropped.extend(self.wanted.difference(&wanted).cloned());
        self.wanted = wanted;
        let keeping = commit.0.iter().filter(|(_, folder)| folder.keeps_resources);
        self.keeping.extend(keeping.map(|(number, _)| names::set_id(&bundle_name(*number))));
    }

    pub fn wants(&self, id: &ObjectId) -> bool {
        self.wanted.contains(id)
    }

    pub fn note_freeze(&mut self, is_frozen: bool) {
        let steady = || Frozen::Just(self.wanted.difference(&self.dropped).cloned().collect());
        self.freeze = is_frozen.then(|| self.freeze.take().unwrap_or_else(steady));
    }

    /// Everybody has heard everything. `is_at_git` if nothing is left to do either.
    pub fn note_rest(&mut self, is_at_git: bool) {
        self.freeze = self.freeze.take().map(|_| Frozen::Wholly);
        if is_at_git {
            self.dropped.clear();
        }
    }

    /// `folder` is what the deleting deployment was built from.
    pub fn check_deletion(
        &self,
        id: &ObjectId,
        gone: &Stored,
        by: &Start,
        folder: Option<&Folder>,
    ) -> Result<(), Violation> {
        let about = || format!("{} deleted {id}", by.owner.bundle);
        let is_leaving = Leaving::of(&by.deployment).is_some();
        let keeps = is_leaving && !gone.live.is_hook && by.deployment.spec.options.keep_resources;
        ensure(!gone.live.is_kept && !keeps, Rule::KeptStays, about)?;
        let rollback = by.latest.as_ref().filter(|it| it.notes.operation == Operation::Rollback && !is_leaving);
        let is_undone = rollback.is_some_and(|it| gone.made_by == Some((it.key.clone(), it.revision - 1)));
        let is_reshaped = |it: &Folder| it.is_forced && i64::from(it.shape) > gone.value.count("spec.shape");
        let is_asked_for = is_undone || (!is_leaving && id.kind == "ConfigMap" && folder.is_some_and(is_reshaped));
        let is_steady = self.wanted.contains(id) && !self.dropped.contains(id);
        ensure(is_asked_for || !is_steady, Rule::WantedKeepsItsUid, about)?;
        let is_frozen = match &self.freeze {
            Some(Frozen::Just(steady)) => steady.contains(id) && !is_asked_for,
            Some(Frozen::Wholly) => true,
            None => false,
        };
        ensure(!is_frozen, Rule::FrozenLosesNothing, about)
    }

    /// A Namespace may be shared or occupied, a hook stays to be looked at, and what is kept stays.
    pub fn check_equals_git(&self, cluster: &Cluster, number: usize, head: &Commit) -> Result<(), Violation> {
        let wanted = head.wanted(number);
        for (id, folder) in &wanted {
            let is_right = |it: &Stored| id.is_namespace() || it.value.count("spec.value") == i64::from(folder.value);
            let about = || format!("cluster {number} lacks {id}, or has another version");
            ensure(cluster.objects.get(id).is_some_and(is_right), Rule::EndsEqualToGit, about)?;
        }
        for (id, Stored { live, may_linger, .. }) in &cluster.objects {
            let is_kept =
                live.is_kept || *may_linger || live.marks.set_id.as_ref().is_some_and(|it| self.keeping.contains(it));
            let may_stay = wanted.contains_key(id) || id.is_namespace() || live.is_hook || is_kept;
            ensure(may_stay, Rule::EndsEqualToGit, || format!("cluster {number} still has {id}"))?;
        }
        let releases = Vec::from_iter(cluster.newest_of_each().map(|release| &release.key));
        let folders = head.0.values().filter(|folder| folder.is_meant_for(number)).count();
        ensure(releases.len() == folders, Rule::EndsEqualToGit, || {
            format!("cluster {number} has the releases {releases:?}")
        })
    }
}

pub fn check_holds_nothing(deployment: &BundleDeployment) -> Result<(), Violation> {
    let report = &deployment.status.report;
    let is_holding = report.failures.iter().any(|failure| failure.reason == Reason::DeletionHeld)
        || deployment.status.intent.as_ref().is_none_or(|intent| intent.needs_clearance);
    let is_done = !is_holding && report.is_ready() && Leaving::of(deployment).is_none();
    ensure(is_done, Rule::EndsWithNoHold, || format!("{} says {:?}", deployment.name_str(), report.conditions))
}

/// Times the deployments that say that they are at work, and name no failure.
#[derive(Default)]
pub struct Waits(BTreeMap<Place, (Condition, Duration)>);

impl Waits {
    /// The default time-out, and a little.
    const LONGEST: Duration = Duration::from_secs(630);

    /// For when everybody has done all that was due by `now`.
    pub fn check<'a>(
        &mut self,
        deployments: impl Iterator<Item = (&'a Place, &'a BundleDeployment)>,
        now: Duration,
    ) -> Result<(), Violation> {
        let before = std::mem::take(&mut self.0);
        for (place, deployment) in deployments {
            let BundleDeployment { spec, status, .. } = deployment;
            let is_excused = is_held(deployment) || spec.staged_deployment_id != spec.deployment_id;
            let working = status.report.condition(ConditionType::Reconciling).filter(|it| it.status == Truth::True);
            let Some(working) = working.filter(|_| !is_excused && status.report.failures.is_empty()) else { continue };
            let since = before.get(place).filter(|(same, _)| same == working).map_or(now, |(_, since)| *since);
            ensure(now - since <= Self::LONGEST, Rule::NoSilentWait, || format!("{place:?} says {working:?}"))?;
            self.0.insert(place.clone(), (working.clone(), since));
        }
        Ok(())
    }
}
