//! What every rule of the plan is given, and where it leaves its remarks.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use super::facts::Facts;
use super::memory::Memory;
use crate::api::{BundleDeployment, DeploymentOptions, FailureEntry, HelmOptions, Reason, StringMap};
use crate::deploy::model::item::Item;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::pass_result::PassResult;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::{DEFAULT_TIME_OUT, Failure};
use crate::k8s::Meta;

/// How a pass ends.
#[derive(Default)]
pub struct Conclusion {
    pub result: PassResult,
    /// The peers whose next change calls for another pass.
    pub follows: Vec<String>,
    pub waits_for: HashSet<ObjectId>,
    /// The newest record is of the version that is wanted, so it says what the peers are to be told.
    pub speaks_for_latest: bool,
    pub needs_clearance: bool,
    /// For `status.intent.held`.
    pub held: BTreeSet<String>,
    /// For `status.intent.heirs`.
    pub heirs: StringMap,
    /// A hold that should end in a moment is being waited out.
    pub awaits_clearance: bool,
    pub has_tried_again: bool,
}

impl Conclusion {
    /// Starts the clocks of the waits that are new, and stops those that have ended.
    pub fn update(&self, memory: &mut Memory, now: Instant) {
        // A pass that an outage cut short has not seen all that it waits for.
        if !self.result.was_cut_short() {
            memory.waiting_since.retain(|id, _| self.waits_for.contains(id));
            if !self.awaits_clearance {
                memory.awaiting_clearance_since = None;
            }
        }
        for id in &self.waits_for {
            memory.waiting_since.entry(id.clone()).or_insert(now);
        }
        if self.awaits_clearance {
            memory.awaiting_clearance_since.get_or_insert(now);
        }
        if self.has_tried_again {
            memory.tried_again_at = Some(now);
        }
    }
}

/// Lasts for one call of `plan`. The facts never change under it.
pub struct Planning<'a> {
    pub facts: &'a Facts,
    pub now: Instant,
    pub out: Conclusion,
}

impl<'a> Planning<'a> {
    pub fn deployment(&self) -> &'a BundleDeployment {
        &self.facts.start.deployment
    }

    pub fn owner(&self) -> &'a Owner {
        &self.facts.start.owner
    }

    pub fn options(&self) -> &'a DeploymentOptions {
        &self.deployment().spec.options
    }

    pub fn helm<T: Default>(&self, option: impl FnOnce(&'a HelmOptions) -> T) -> T {
        self.options().helm.as_ref().map(option).unwrap_or_default()
    }

    pub fn expire_in(&mut self, wait: Duration) {
        self.out.result.expire_in(wait);
    }

    pub fn follow(&mut self, peer: &str) {
        self.out.follows.push(peer.to_owned());
    }

    fn timeout(&self) -> Duration {
        let seconds = u64::try_from(self.helm(|helm| helm.timeout_seconds)).unwrap_or_default();
        if seconds > 0 { Duration::from_secs(seconds) } else { DEFAULT_TIME_OUT }
    }

    pub fn waited_for(&self, id: &ObjectId) -> Duration {
        self.facts.memory.waiting_since.get(id).map_or(Duration::ZERO, |since| self.now.duration_since(*since))
    }

    /// Keeps the clock running for an object, and says whether its time is up.
    pub fn is_overdue(&mut self, id: &ObjectId) -> bool {
        self.out.waits_for.insert(id.clone());
        let left = self.timeout().saturating_sub(self.waited_for(id));
        let is_overdue = left.is_zero() || self.has_reported(Reason::TimedOut, Some(id));
        if !is_overdue {
            self.expire_in(left);
        }
        is_overdue
    }

    /// A wait for one object, which becomes TimedOut and still ends well if the object recovers.
    pub fn wait_for(&mut self, id: &ObjectId, text: &str) -> StepResult {
        if !self.is_overdue(id) {
            return StepResult::waiting(format!("{id} {text}"));
        }
        let seconds = self.timeout().as_secs();
        let message = format!("{id} {text} after {seconds} s; look at it, or raise helm.timeoutSeconds");
        Failure::new(Reason::TimedOut, message).on_object(id).into()
    }

    /// Whether the failure may pass by itself, so that it is too early to tolerate it.
    pub fn may_soon_pass(&self, failure: &Failure) -> bool {
        failure.is_outage() || (failure.reason == Reason::ServerError && !self.has_reported(failure.reason, None))
    }

    /// Whether the status lists such a failure for the present revision. Unlike `Memory`, that survives a restart.
    pub fn has_reported(&self, reason: Reason, about: Option<&ObjectId>) -> bool {
        about.map_or_else(|| self.standing(reason).next().is_some(), |id| self.reported(reason, id).is_some())
    }

    pub fn reported(&self, reason: Reason, about: &ObjectId) -> Option<&'a FailureEntry> {
        self.standing(reason).find(|failure| failure.place.object.as_ref() == Some(&about.to_string()))
    }

    fn standing(&self, reason: Reason) -> impl Iterator<Item = &'a FailureEntry> + use<'a> {
        let report = &self.deployment().status.report;
        let is_current = report.observed_generation == self.deployment().generation() && !self.facts.began_revision;
        report.failures.iter().filter(move |failure| is_current && failure.reason == reason)
    }
}

/// Places a result's failures at `item`. Under `fail-ok` one holds nothing up, unless it says nothing about the object.
pub fn blamed(item: &Item, result: StepResult) -> StepResult {
    let tolerate = |failure: Failure| if item.fail_ok && !failure.is_outage() { failure.tolerated() } else { failure };
    let failures = result.failures.into_iter().map(|failure| tolerate(item.blame(failure)));
    StepResult { failures: failures.collect(), waits: result.waits }
}
