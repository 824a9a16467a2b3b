//! What one pass of the deployer found. It states facts; the controller words the status.

use std::time::Duration;

use super::object::ObjectId;
use super::steps::Steps;
use crate::api::{DeployedResource, IntentStatus, ModifiedStatus, NonReadyStatus, Reason, UninstallPhase};
use crate::error_handling::Failure;

/// How far the deployment that is wanted has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Completion {
    /// The pass did not get far enough to tell.
    #[default]
    Unknown,
    /// It has not begun, or is under way.
    Outstanding,
    /// It may not go on, because of a pause, a Schedule or a held deletion.
    Held,
    /// Every step that deploys is done.
    Applied,
}

/// The objects of a release, with those that are not as they should be.
#[derive(Clone, Debug, Default)]
pub struct ObjectReport {
    pub resources: Vec<DeployedResource>,
    pub unhealthy: Vec<NonReadyStatus>,
    pub modified: Vec<ModifiedStatus>,
}

#[derive(Clone, Debug, Default)]
pub struct PassResult {
    pub steps: Steps,
    pub completion: Completion,
    /// As `status.release` names it.
    pub release: Option<String>,
    pub objects: Option<ObjectReport>,
    /// `None` leaves `status.intent` as it is.
    pub intent: Option<IntentStatus>,
    /// Failures beside the steps, in watching drift or tidying up.
    pub failures: Vec<Failure>,
    pub warnings: Option<Vec<String>>,
    /// When something may change with no event to say so.
    pub expires_in: Option<Duration>,
    /// A revision was begun, so whatever was said of the last is void.
    pub began_revision: bool,
    /// The pass waits until a peer has rendered, so it can neither confirm nor clear a failure.
    pub is_inconclusive: bool,
    /// What it deleted for good.
    pub pruned: Vec<ObjectId>,
}

impl PassResult {
    pub fn expire_in(&mut self, wait: Duration) {
        self.expires_in = Some(self.expires_in.map_or(wait, |sooner| sooner.min(wait)));
    }

    pub fn is_uninstalled(&self) -> bool {
        self.intent.as_ref().is_some_and(|intent| intent.uninstall == Some(UninstallPhase::Done))
    }

    /// Whether a server has kept it from seeing all that there is.
    pub fn was_cut_short(&self) -> bool {
        self.all_failures().any(|failure| failure.is_outage() || failure.reason == Reason::ServerError)
    }

    pub fn all_failures(&self) -> impl Iterator<Item = &Failure> {
        self.steps.failures().chain(&self.failures)
    }
}
