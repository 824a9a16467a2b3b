//! What a GitRepo, or the command line, adds to every Bundle.

use serde::Serialize;

use crate::api::keys::DEFAULT_GROUP;
use crate::api::{BundleSpec, BundleTarget, ClusterCriteria, CorrectDrift, StringMap};
use crate::sops::Keys;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Settings {
    /// The GitRepo's name, with which the Bundles' names begin.
    pub name: String,
    pub namespace: String,
    pub labels: StringMap,
    pub targets: Vec<BundleTarget>,
    pub restrictions: Vec<ClusterCriteria>,
    pub target_namespace: String,
    pub service_account: String,
    pub paused: bool,
    pub keep_resources: bool,
    pub delete_namespace: bool,
    pub correct_drift: Option<CorrectDrift>,
    pub sync_generation: i64,
    pub compress: bool,
    /// Left out if unset: these settings are hashed into the fingerprints of stored Bundles, which must not change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decryption: Option<Decrypting>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Decrypting {
    /// Where a deployer's keys come from. Empty on the command line.
    pub(crate) secret_name: String,
    /// For values files.
    pub(crate) keys: Keys,
}

pub fn default_target() -> ClusterCriteria {
    ClusterCriteria { name: DEFAULT_GROUP.into(), cluster_group: DEFAULT_GROUP.into(), ..ClusterCriteria::default() }
}

impl Settings {
    /// Deploys to these clusters, and lets no customization add others.
    #[must_use]
    pub fn targeting(self, criteria: Vec<ClusterCriteria>) -> Self {
        Self { targets: criteria.iter().cloned().map(BundleTarget::from).collect(), restrictions: criteria, ..self }
    }

    pub(crate) fn keys(&self) -> Keys {
        self.decryption.as_ref().map(|decryption| decryption.keys.clone()).unwrap_or_default()
    }

    pub(super) fn apply(&self, spec: &mut BundleSpec, overriding: Option<Vec<ClusterCriteria>>) {
        let overridden = overriding.map(|criteria| Self::default().targeting(criteria));
        let Self { targets, restrictions, .. } = overridden.as_ref().unwrap_or(self);
        spec.targets.extend_from_slice(targets);
        spec.target_restrictions.extend_from_slice(restrictions);
        if spec.targets.is_empty() {
            spec.targets.push(default_target().into());
        }
        if !self.target_namespace.is_empty() {
            let all = spec.targets.iter_mut().map(|target| &mut target.options).chain([&mut spec.options]);
            all.for_each(|options| options.namespace.clone_from(&self.target_namespace));
        }
        let options = &mut spec.options;
        if !self.service_account.is_empty() {
            options.service_account.clone_from(&self.service_account);
        }
        if self.correct_drift.as_ref().is_some_and(|correction| correction.enabled) {
            options.correct_drift.clone_from(&self.correct_drift);
        }
        options.force_sync_generation = self.sync_generation;
        options.keep_resources |= self.keep_resources;
        options.delete_namespace |= self.delete_namespace;
        spec.paused |= self.paused;
    }
}

impl From<ClusterCriteria> for BundleTarget {
    fn from(criteria: ClusterCriteria) -> Self {
        Self { criteria, ..Self::default() }
    }
}
