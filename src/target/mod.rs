//! A Bundle and the clusters, turned into deployments: matching, options, templates and rollouts. No I/O.

pub(crate) mod commits;
mod deployment;
pub(crate) mod leaving;
mod matching;
mod merge;
pub mod options_secret;
pub mod rollout;
pub(crate) mod safeguards;
mod selector;
mod template;
mod window;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::deployment::{content_ids, deployment};
pub use self::matching::{Candidate, Criteria, candidates};
use self::matching::{Matcher, Selection};
pub(crate) use self::merge::merged;
pub use self::selector::Selector;
pub use self::template::check as check_templates;
pub use self::window::Window;
use crate::api::keys::annotation;
use crate::api::{Bundle, BundleSpec, Cluster, DeploymentOptions};
use crate::bundle::literals;
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::{go_json, names};

/// What a cluster should run.
#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    /// Merged and templated, with values inline.
    pub options: DeploymentOptions,
    pub deployment_id: String,
}

/// A cluster that a Bundle is for.
#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub candidate: &'a Candidate<'a>,
    /// Where its BundleDeployment belongs.
    pub namespace: String,
    /// A failure here concerns this cluster alone, and whatever it runs must stay.
    pub desired: Result<Arc<Desired>>,
}

impl Target<'_> {
    pub fn is_paused(&self, spec: &BundleSpec) -> bool {
        spec.paused || self.candidate.cluster.spec.paused
    }
}

/// The candidates that `bundle` targets, in their order. The Bundle's values must be inline.
pub fn resolve<'a>(bundle: &Bundle, content_id: &str, candidates: &'a [Candidate<'a>]) -> Result<Vec<Target<'a>>> {
    let matcher = Matcher::new(&bundle.spec)?;
    let mut resolver = Resolver { spec: &bundle.spec, content_id, shared: HashMap::new() };
    let target = |candidate: &'a Candidate<'a>| {
        let selection = matcher.select(candidate).transpose()?;
        let desired = selection.and_then(|selection| resolver.desired(selection, candidate.cluster));
        Some(Target {
            candidate,
            namespace: deployment_namespace(candidate.cluster),
            desired: desired.map_err(|failure| failure.on_cluster(candidate)),
        })
    };
    Ok(candidates.iter().filter_map(target).collect())
}

/// How often `plimsoll sync` has been run for the cluster.
pub(crate) fn syncs_of(cluster: &Cluster) -> i64 {
    cluster.annotation(annotation::SYNCS).and_then(|count| count.parse().ok()).unwrap_or_default()
}

fn deployment_namespace(cluster: &Cluster) -> String {
    match cluster.status.namespace.as_str() {
        "" => names::cluster_namespace(cluster.namespace_str(), cluster.name_str()),
        namespace => namespace.to_owned(),
    }
}

struct Resolver<'a> {
    spec: &'a BundleSpec,
    content_id: &'a str,
    /// Results that hold for all clusters with the same selection, with or without labels to template from, and
    /// synced as often.
    shared: HashMap<(Selection, bool, i64), Arc<Desired>>,
}

impl Resolver<'_> {
    fn desired(&mut self, selection: Selection, cluster: &Cluster) -> Result<Arc<Desired>> {
        let key = (selection, template::applies_to(cluster), syncs_of(cluster));
        if let Some(desired) = self.shared.get(&key) {
            return Ok(Arc::clone(desired));
        }
        let targets = |indexes: &'_ [usize]| -> Vec<_> {
            indexes.iter().filter_map(|index| self.spec.targets.get(*index)).map(|target| &target.options).collect()
        };
        let mut options = merge::merged(&self.spec.options, &targets(&key.0.merged));
        options.force_sync_generation = options.force_sync_generation.wrapping_add(key.2);
        if let Some(file) = options.decryption.as_ref().and_then(|decryption| decryption.failure.as_ref()) {
            return Err(Failure::new(file.reason, &file.message).at_path(&file.path));
        }
        let is_shared = !template::is_needed(&options);
        template::apply(&mut options, cluster)?;
        unwrap_literals(&mut options);
        if let Some(values) = options.helm.as_mut().and_then(|helm| helm.values.as_mut()) {
            values.0.values_mut().for_each(go_json::round_to_float64);
        }
        let deployment_id = deployment_id(self.content_id, &mut options);
        for target in targets(&key.0.matching) {
            options.namespace_labels.extend(target.namespace_labels.clone());
            options.namespace_annotations.extend(target.namespace_annotations.clone());
        }

        let desired = Arc::new(Desired { options, deployment_id });
        if is_shared {
            self.shared.insert(key, Arc::clone(&desired));
        }
        Ok(desired)
    }
}

/// A cluster that gets nothing encrypted is left with no trace of the others' in its options.
fn unwrap_literals(options: &mut DeploymentOptions) {
    let values = options.helm.as_mut().and_then(|helm| helm.values.as_mut());
    if let Some((decryption, values)) = options.decryption.as_mut().zip(values) {
        decryption.values = literals::unwrap(&mut values.0);
    }
    options.decryption.take_if(|decryption| *decryption == Default::default());
}

/// Whether it has a template outside its decrypted values.
fn has_templates(options: &DeploymentOptions) -> bool {
    let Some(decryption) = &options.decryption else { return template::is_needed(options) };
    let mut options = options.clone();
    if let Some(helm) = &mut options.helm {
        let mut values = serde_json::json!(helm.values);
        for pointer in &decryption.values {
            values.pointer_mut(pointer).map(serde_json::Value::take);
        }
        helm.values = serde_json::from_value(values).ok();
    }
    template::is_needed(&options)
}

/// How drift is judged and corrected is left out, and what the keys' Secret is called: changing that is no reason to
/// deploy.
fn deployment_id(content_id: &str, options: &mut DeploymentOptions) -> String {
    let left_out = (options.diff.take(), options.correct_drift.take());
    let decryption = options.decryption.clone();
    options.decryption.iter_mut().filter(|it| !it.secret_name.is_empty()).for_each(|it| it.secret_name = "-".into());
    let hash = go_json::sha256_hex(go_json::to_line(options));
    options.decryption = decryption;
    (options.diff, options.correct_drift) = left_out;
    format!("{content_id}:{hash}")
}

/// Values that Fleet leaves untemplated, and so do we, although the user hardly meant that.
pub fn warnings(targets: &[Target]) -> Vec<String> {
    let is_skipped = |target: &&Target| {
        !template::applies_to(target.candidate.cluster)
            && target.desired.as_ref().is_ok_and(|desired| has_templates(&desired.options))
    };
    let warning = |target: &Target| {
        format!("values are not templated for a cluster without labels, such as {}; give it one", target.candidate)
    };
    targets.iter().find(is_skipped).map(warning).into_iter().collect()
}
