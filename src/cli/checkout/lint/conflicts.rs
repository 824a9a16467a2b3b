//! Finds what two bundles on one cluster both want. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::kinds;
use crate::api::{Bundle, BundleDeployment, Reason};
use crate::cli::checkout::folder_of;
use crate::deploy::model::object::ObjectId;
use crate::error_handling::{Failure, and_more};
use crate::k8s::{Key, Meta};
use crate::render::{self, Rendered};

/// What one rendering of a bundle needs for itself alone.
pub struct Claims {
    release: Key,
    /// Each with its file.
    objects: Vec<(ObjectId, String)>,
    /// The group and name of each cluster-scoped kind that it defines.
    cluster_scoped: Vec<(String, String)>,
    /// On a cluster it may render other objects, through `valuesFrom` or `lookup`.
    is_guess: bool,
}

impl Claims {
    /// Hooks, Namespaces and CRDs may be shared, and under `takeOwnership` anything may.
    pub fn of(deployment: &BundleDeployment, rendered: &Rendered, is_guess: bool) -> Self {
        let options = &deployment.spec.options;
        let release =
            Key::new(render::release_namespace(options), &render::release_name(deployment.name_str(), options));
        let is_sharing = options.helm.as_ref().is_some_and(|helm| helm.take_ownership);
        let objects =
            rendered.objects.iter().map(|it| (ObjectId::of(&it.value, &release.namespace), it.source.clone()));
        let definitions =
            rendered.objects.iter().chain(&rendered.crds).filter(|it| ObjectId::of(&it.value, "").is_crd());
        Self {
            objects: objects.filter(|(id, _)| !is_sharing && !id.is_foundation() && !id.name.is_empty()).collect(),
            cluster_scoped: definitions
                .filter(|it| it.text("/spec/scope") == "Cluster")
                .map(|it| (it.text("/spec/group").into(), it.text("/spec/names/kind").into()))
                .collect(),
            release,
            is_guess,
        }
    }
}

/// What a pair of bundles both want.
pub struct Conflict<'a> {
    pub bundles: [&'a Bundle; 2],
    /// Each clash rests on a render that may come out otherwise on a cluster.
    pub is_guess: bool,
    wanted: Vec<String>,
    advice: &'static str,
}

impl Conflict<'_> {
    /// `place` says on which cluster.
    pub fn failure(&self, place: &str) -> Failure {
        let [first, second] = self.bundles;
        let wanted = and_more(self.wanted.first().map_or("", String::as_str), self.wanted.len().saturating_sub(1));
        let message =
            format!("{} and {} both want {wanted}{place}; {}", folder_of(first), folder_of(second), self.advice);
        Failure::new(Reason::OwnershipConflict, message).at_path(folder_of(second)).in_bundle(second.name_str())
    }
}

pub fn among<'a>(deployed: &[(&'a Bundle, &Claims)]) -> Vec<Conflict<'a>> {
    let defined: HashSet<_> = deployed.iter().flat_map(|(_, claims)| &claims.cluster_scoped).collect();
    let (mut releases, mut objects, mut conflicts) = (HashMap::new(), HashMap::new(), BTreeMap::new());
    for &(bundle, claims) in deployed {
        let mut note = |first: &'a Bundle, wanted: String, is_guess: bool, advice| {
            if first.name_str() != bundle.name_str() {
                let conflict = Conflict { bundles: [first, bundle], is_guess, wanted: Vec::new(), advice };
                let conflict = conflicts.entry((first.name_str(), bundle.name_str())).or_insert(conflict);
                conflict.is_guess &= is_guess;
                conflict.wanted.push(wanted);
            }
        };
        let first = *releases.entry(&claims.release).or_insert(bundle);
        note(first, format!("the release {}", claims.release), false, "set another helm.releaseName in one");
        for (id, file) in &claims.objects {
            let mut id = id.clone();
            if kinds::is_cluster_scoped(&id.group, &id.kind) || defined.contains(&(id.group.clone(), id.kind.clone())) {
                id.namespace.clear();
            }
            let (first, first_file, is_guess) = *objects.entry(id.clone()).or_insert((bundle, file, claims.is_guess));
            let wanted = format!("{id} ({first_file}, {file})");
            note(first, wanted, is_guess || claims.is_guess, "remove it from one, or set helm.takeOwnership");
        }
    }
    conflicts.into_values().collect()
}
