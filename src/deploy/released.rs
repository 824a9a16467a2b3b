//! The names under which earlier releases offered the deployer.

#![allow(deprecated)]

use std::sync::Arc;
use std::time::Duration;

use super::client::identities::Destination;
use super::deployer::Deployer;
use super::model::pass_result::{Completion, ObjectReport, PassResult};
use super::model::steps::{StepName, StepResult, Steps};
use super::plan::facts::Goal;
use crate::api::BundleDeployment;
use crate::error_handling::Failure;

#[deprecated = "only the deployment controller needs it"]
pub type Extent = Completion;
#[deprecated = "only the deployment controller needs it"]
pub type Finding = StepResult;
#[deprecated = "only the deployment controller needs it"]
pub type Observed = ObjectReport;
#[deprecated = "only the deployment controller needs it"]
pub type Trail = Steps;
/// The cluster that is deployed to.
pub type Target = Destination;

impl Trail {
    /// Runs a step if all before it are clear.
    pub async fn run<F: Into<Finding>>(&mut self, name: StepName, step: impl Future<Output = F>) {
        match self.is_clear() {
            true => self.record(name, Box::pin(step).await),
            false => self.unreached([name]),
        }
    }
}

/// What one pass found.
#[deprecated = "run `controllers::deployment::run`, which also tells the peers what a deployment wants"]
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub trail: Trail,
    pub extent: Extent,
    pub release: Option<String>,
    pub observed: Option<Observed>,
    pub failures: Vec<Failure>,
    pub warnings: Option<Vec<String>>,
    pub expires_in: Option<Duration>,
    pub began_revision: bool,
    pub is_inconclusive: bool,
}

impl Account {
    pub fn expire_in(&mut self, wait: Duration) {
        self.expires_in = self.expires_in.into_iter().chain([wait]).min();
    }

    pub fn all_failures(&self) -> impl Iterator<Item = &Failure> {
        self.trail.failures().chain(&self.failures)
    }

    fn of(result: PassResult) -> Self {
        let PassResult { release, failures, warnings, expires_in, began_revision, is_inconclusive, .. } = result;
        let (trail, extent, observed) = (result.steps, result.completion, result.objects);
        Self { trail, extent, release, observed, failures, warnings, expires_in, began_revision, is_inconclusive }
    }
}

impl Deployer {
    #[deprecated = "run `controllers::deployment::run`, which also tells the peers what a deployment wants"]
    pub async fn converge(&self, deployment: &BundleDeployment, dependencies: Option<Finding>) -> Account {
        Account::of(self.pass(Arc::new(deployment.clone()), Goal::Deploy { dependencies }).await)
    }

    /// `deleting` is the deployment if a finalizer still holds it. It is uninstalled once the trail is clear.
    #[deprecated = "run `controllers::deployment::run`, which also tells the peers what a deployment wants"]
    pub async fn uninstall(&self, name: &str, deleting: Option<&Arc<BundleDeployment>>) -> Account {
        let mut result = match deleting {
            Some(deployment) => self.pass(deployment.clone(), Goal::Uninstall).await,
            None => self.uninstall_gone(name).await,
        };
        if !result.is_uninstalled() && result.steps.is_clear() {
            result.steps.record(StepName::Uninstall, StepResult::waiting("a deletion is held"));
        }
        Account::of(result)
    }
}
