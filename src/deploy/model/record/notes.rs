//! What we add to a release record.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{Place, Reason};
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::steps::{StepName, StepResult, Steps};
use crate::error_handling::Failure;
use crate::k8s::Key;
use crate::render::Skipped;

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
    pub delete_crds: bool,
    /// The object sets of the bundles that had this release before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_sets: Vec<String>,
    /// This bundle's releases of another name or namespace, whose objects this one answers for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_releases: Vec<FormerRelease>,
    /// The leftovers that `keepResources` protects, because they come from a former release or bundle.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<ObjectId>,
    /// What the chart's `crds/` hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crds: Vec<ObjectId>,
    /// The documents that rendering skipped. `None` if an older Plimsoll, which did not note them, wrote the record.
    pub skipped: Option<Vec<Skipped>>,
    /// One of them that the revision before did not skip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newly_skipped: Option<Skipped>,
    /// The copies of `downstreamResources`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<ObjectId>,
    /// Objects that are still to be applied although the revision is settled, as after a refusal under `fail-ok`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unapplied: Vec<ObjectId>,
    /// Objects that run without fields which the server does not know, each with how many.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub incomplete: Vec<(ObjectId, usize)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The files of custom resources that were decrypted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decrypted_files: Vec<String>,
    /// The version of the keys, if they could not decrypt some file. Other keys cause a new render.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_of_keys: Option<String>,
    /// Set in a rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandoned: Option<Abandoned>,
    /// Set under `helm.atomic`, and passed on to the rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
}

/// The newest revision of another release, when it was taken over.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct FormerRelease {
    pub namespace: String,
    pub name: String,
    pub revision: u32,
    pub nonce: String,
}

impl FormerRelease {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

/// What a revision did that applying the last good one would not undo. Each entry is stored before the deed.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Undo {
    /// Its objects that the last good revision does not have.
    pub fresh: Vec<ObjectId>,
    /// Those of them that did not exist.
    pub created: Vec<ObjectId>,
    /// Those that did.
    pub adopted: Vec<Adopted>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Adopted {
    pub id: ObjectId,
    pub api_version: String,
    /// The merge patch that puts it back as it was.
    pub patch: Value,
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
    #[serde(default, rename = "dryRun", skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<DryRun>,
}

/// What the first dry run after a rollback showed.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum DryRun {
    Refused,
    /// It passed although nothing had changed, so it cannot tell when the cause has gone.
    Blind,
}

impl Abandoned {
    pub fn steps(&self) -> Steps {
        let mut steps = Steps::default();
        let failed = || StepResult { failures: self.failures.iter().map(Failure::from).collect(), waits: Vec::new() };
        for &name in &self.steps {
            match (steps.is_clear(), name == self.failed) {
                (true, true) => steps.record(name, failed()),
                (true, false) => steps.record(name, StepResult::default()),
                (false, _) => steps.unreached([name]),
            }
        }
        steps
    }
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
