//! What we add to a release record.

use serde::{Deserialize, Serialize};

use crate::api::{Place, Reason};
use crate::deploy::object::ObjectId;
use crate::deploy::steps::StepName;
use crate::error_handling::Failure;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    pub revision: u32,
    /// A hash of the deployment ID and all else that went into rendering. While it is equal, nothing is rendered.
    pub inputs: String,
    /// Tells this revision's hooks from those of any other, even one with the same number.
    pub nonce: String,
    pub operation: Operation,
    pub force_sync_generation: i64,
    pub delete_namespace: bool,
    /// The object sets of the bundles that had this release before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_sets: Vec<String>,
    /// The copies of `downstreamResources`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<ObjectId>,
    /// Objects that were refused under `fail-ok`, and are still being tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unapplied: Vec<ObjectId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Set in a rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandoned: Option<Abandoned>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub enum Operation {
    #[default]
    Install,
    Upgrade,
    /// Takes over what Fleet deployed from the same inputs, with no render and no hooks.
    Adopt,
    /// Undoes a failed revision, under `helm.atomic`.
    Rollback,
}

/// How the revision that a rollback undoes had ended.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Abandoned {
    pub steps: Vec<StepName>,
    pub failed: StepName,
    pub failures: Vec<StoredFailure>,
}

/// A failure whose evidence will be gone by the next pass.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct StoredFailure {
    pub reason: Reason,
    message: String,
    pub place: Place,
}

impl From<&Failure> for StoredFailure {
    fn from(failure: &Failure) -> Self {
        Self { reason: failure.reason, message: failure.message().to_owned(), place: (*failure.place).clone() }
    }
}

impl From<&StoredFailure> for Failure {
    fn from(stored: &StoredFailure) -> Self {
        let mut failure = Self::new(stored.reason, &stored.message);
        *failure.place = stored.place.clone();
        failure
    }
}
