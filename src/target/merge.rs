//! How a target's options override the Bundle's. A field that is not named here cannot be overridden.

use std::collections::HashSet;
use std::hash::Hash;

use crate::api::{DeploymentOptions, HelmOptions, KeyRef, ValuesFrom};
use crate::bundle::values;

/// The targets are merged with each other first, and the result onto `base`. Since values merge by type, the
/// other grouping would give different results.
pub fn merged(base: &DeploymentOptions, targets: &[&DeploymentOptions]) -> DeploymentOptions {
    let mut options = base.clone();
    if let Some((first, rest)) = targets.split_first() {
        let mut combined = (*first).clone();
        rest.iter().for_each(|target| merge(&mut combined, target));
        merge(&mut options, &combined);
    }
    options
}

fn merge(base: &mut DeploymentOptions, over: &DeploymentOptions) {
    replace_if_set(&mut base.default_namespace, &over.default_namespace);
    replace_if_set(&mut base.namespace, &over.namespace);
    replace_if_set(&mut base.service_account, &over.service_account);
    replace_if_set(&mut base.correct_drift, &over.correct_drift);
    replace_if_set(&mut base.force_sync_generation, &over.force_sync_generation.max(0));
    base.keep_resources |= over.keep_resources;
    base.allow_empty |= over.allow_empty;
    merge_by_key(&mut base.assertions, &over.assertions, |assertion| Some(assertion.name.clone()));
    merge_by_key(&mut base.downstream_resources, &over.downstream_resources, |resource| {
        Some((resource.kind.to_lowercase(), resource.name.clone()))
    });
    if let Some(failure) = over.decryption.as_ref().and_then(|decryption| decryption.failure.as_ref()) {
        base.decryption.get_or_insert_default().failure.get_or_insert_with(|| failure.clone());
    }
    if let Some(helm) = &over.helm {
        merge_helm(base.helm.get_or_insert_default(), helm);
    }
    if let Some(kustomize) = &over.kustomize {
        replace_if_set(&mut base.kustomize.get_or_insert_default().dir, &kustomize.dir);
    }
    if let Some(yaml) = &over.yaml {
        base.yaml.get_or_insert_default().overlays.extend_from_slice(&yaml.overlays);
    }
    if let Some(diff) = &over.diff {
        merge_by_key(&mut base.diff.get_or_insert_default().compare_patches, &diff.compare_patches, |patch| {
            Some([&patch.api_version, &patch.kind, &patch.namespace, &patch.name].map(String::clone))
        });
    }
}

fn merge_helm(base: &mut HelmOptions, over: &HelmOptions) {
    replace_if_set(&mut base.repo, &over.repo);
    replace_if_set(&mut base.chart, &over.chart);
    replace_if_set(&mut base.version, &over.version);
    replace_if_set(&mut base.release_name, &over.release_name);
    if over.timeout_seconds != 0 {
        base.timeout_seconds = over.timeout_seconds.max(0);
    }
    if let Some(over) = &over.values {
        values::merge(&mut base.values.get_or_insert_default().0, over.0.clone());
    }
    base.template_values.extend(over.template_values.clone());
    merge_by_key(&mut base.values_from, &over.values_from, values_source);
    base.force |= over.force;
    base.atomic |= over.atomic;
    base.take_ownership |= over.take_ownership;
    base.disable_pre_process |= over.disable_pre_process;
    base.wait_for_jobs |= over.wait_for_jobs;
    base.disable_dns |= over.disable_dns;
}

fn values_source(from: &ValuesFrom) -> Option<(bool, [String; 3])> {
    let KeyRef { namespace, name, key } = from.config_map_key_ref.as_ref().or(from.secret_key_ref.as_ref())?;
    Some((from.config_map_key_ref.is_some(), [namespace, name, key].map(String::clone)))
}

fn replace_if_set<T: Clone + Default + PartialEq>(base: &mut T, over: &T) {
    if *over != T::default() {
        base.clone_from(over);
    }
}

/// An item replaces its namesake in place, or else is appended. Of namesakes in `over`, the first counts.
fn merge_by_key<T: Clone, K: Clone + Eq + Hash>(base: &mut Vec<T>, over: &[T], key: impl Fn(&T) -> Option<K>) {
    let mut seen = HashSet::new();
    for item in over {
        let wanted = key(item);
        if wanted.as_ref().is_some_and(|wanted| !seen.insert(wanted.clone())) {
            continue;
        }
        match base.iter_mut().rfind(|present| wanted.is_some() && key(present) == wanted) {
            Some(present) => present.clone_from(item),
            None => base.push(item.clone()),
        }
    }
}
