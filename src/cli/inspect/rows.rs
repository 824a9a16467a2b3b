//! The results that `plimsoll status` shows and filters: one for each deployment, and for each failure above them.

use std::collections::BTreeSet;
use std::sync::Arc;

use clap::ValueEnum;
use kube::ResourceExt;
use serde::Serialize;

use super::subject::{Kind, Subject};
use super::survey::Survey;
use crate::api::{BundleDeployment, BundleState, FailureEntry, Reason, Step, StringMap};
use crate::controllers::context::cluster_of;
use crate::k8s::Meta;

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Ready, and nothing has failed
    Ok,
    /// A failure that holds nothing up
    Tolerated,
    /// Not ready, and nothing has failed
    Pending,
    /// Applied, but an assertion is false
    AssertionFailed,
    /// Any other failure
    Error,
}

impl Verdict {
    fn of(failure: &FailureEntry) -> Self {
        match (failure.tolerated, failure.reason == Reason::AssertionFailed) {
            (true, _) => Self::Tolerated,
            (false, true) => Self::AssertionFailed,
            (false, false) => Self::Error,
        }
    }
}

/// Every field is always there, so that an expression can read it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    /// Such as `gitrepo/shop`.
    pub source: String,
    pub bundle: String,
    pub cluster: String,
    pub cluster_labels: StringMap,
    /// The one that the cluster runs.
    pub commit: String,
    pub wanted_commit: String,
    pub state: String,
    pub result: Verdict,
    /// Of the gravest failure.
    pub reason: String,
    pub message: String,
    pub failures: Vec<FailureEntry>,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
}

impl Row {
    /// A row with failures of two sorts is in both sets, and a failed assertion stays one when it is tolerated.
    pub fn result_sets(&self) -> BTreeSet<Verdict> {
        let has_assertion = self.failures.iter().any(|failure| failure.reason == Reason::AssertionFailed);
        let of_failures = self.failures.iter().map(Verdict::of);
        of_failures.chain([self.result]).chain(has_assertion.then_some(Verdict::AssertionFailed)).collect()
    }

    fn new(source: &Subject, failures: Vec<FailureEntry>, otherwise: Verdict) -> Self {
        let gravest = failures.iter().rev().max_by_key(|failure| Verdict::of(failure));
        Self {
            namespace: source.key.namespace.to_string(),
            source: source.to_string(),
            bundle: String::new(),
            cluster: String::new(),
            cluster_labels: StringMap::new(),
            commit: source.version.clone(),
            wanted_commit: source.version.clone(),
            state: source.state().into(),
            result: gravest.map_or(otherwise, Verdict::of).max(otherwise),
            reason: gravest.map(|failure| failure.reason.to_string()).unwrap_or_default(),
            message: gravest.map(|failure| failure.message.clone()).unwrap_or_default(),
            steps: Vec::new(),
            warnings: Vec::new(),
            failures,
        }
    }

    /// The failures that no deployment knows of.
    pub fn above_deployments(source: &Subject, own: &Subject, deployments: &[Arc<BundleDeployment>]) -> Vec<Self> {
        let bundle = (own.kind == Kind::Bundle).then(|| own.key.name.to_string());
        let row = |failure: &FailureEntry| Self {
            bundle: bundle.clone().or(failure.place.bundle.clone()).unwrap_or_default(),
            cluster: failure.place.cluster.clone().unwrap_or_default(),
            state: own.state().into(),
            ..Self::new(source, vec![failure.clone()], Verdict::Ok)
        };
        let is_about_one_that_is_gone = |failure: &FailureEntry| {
            let mut bundles = deployments.iter().map(|deployment| deployment.name_str());
            own.kind == Kind::Cluster && failure.place.bundle.as_ref().is_some_and(|name| bundles.all(|it| it != name))
        };
        let failures = own.report.failures.iter();
        failures.filter(|failure| failure.condition.is_some() || is_about_one_that_is_gone(failure)).map(row).collect()
    }

    pub fn of_deployment(survey: &Survey, source: &Subject, deployment: &BundleDeployment) -> Self {
        let standing = survey.standing(deployment);
        let otherwise = if standing.state == BundleState::Ready { Verdict::Ok } else { Verdict::Pending };
        let row = Self::new(source, standing.failures, otherwise);
        Self {
            bundle: deployment.name_any(),
            cluster: cluster_of(deployment).map(|cluster| cluster.to_string()).unwrap_or_default(),
            cluster_labels: survey.cluster_of(deployment).map(|cluster| cluster.labels().clone()).unwrap_or_default(),
            commit: survey.commits.running(deployment),
            wanted_commit: survey.commits.wanted(deployment),
            warnings: deployment.status.report.warnings.clone(),
            state: standing.state.to_string(),
            message: if row.message.is_empty() { standing.message } else { row.message },
            steps: deployment.status.steps.clone(),
            ..row
        }
    }
}
