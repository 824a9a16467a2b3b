//! What the management cluster says about a GitRepo and its clusters. It is only listed and watched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, ResourceExt};
use tokio::task::JoinSet;

use crate::api::{Bundle, BundleNamespaceMapping, Cluster, ClusterGroup, GitRepo, Reason};
use crate::cli::connection::watch;
use crate::controllers::policy::Rules;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Cache, Cached, Key, Meta, Selection};
use crate::target::Selector;
use crate::together::together;

const NAMESPACES_AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Fleet {
    pub repo: Option<Arc<GitRepo>>,
    pub rules: Rules,
    pub clusters: Vec<Arc<Cluster>>,
    pub groups: Vec<Arc<ClusterGroup>>,
    /// The clusters whose spec cannot be decoded. Their labels still tell whether they are targeted.
    pub undecoded: BTreeMap<Key, Failure>,
    /// What cannot be read, and may bring a bundle to clusters.
    pub gaps: Vec<Failure>,
    /// Why it is not known whether there is any mapping.
    pub unlisted_mappings: Option<Failure>,
    pub warnings: Vec<String>,
    mappings: Vec<Arc<BundleNamespaceMapping>>,
    /// Those that a mapping adds.
    namespaces: Vec<Arc<Namespace>>,
}

impl Fleet {
    pub async fn read(client: &Client, repo: &Key) -> Result<Self> {
        let here = Some(&*repo.namespace);
        let (repos, members, mappings, rules) = tokio::join!(
            list::<GitRepo>(client, here),
            members(client, &repo.namespace),
            list::<BundleNamespaceMapping>(client, here),
            rules(client, &repo.namespace),
        );
        let repos = repos?;
        repos.check_decoded(repo)?;
        let mut fleet = Self { repo: repos.get(repo), ..Self::default() };
        fleet.add(members?);
        match mappings {
            Ok(mappings) => {
                fleet.gaps.extend(undecoded(&mappings).into_values());
                fleet.mappings = mappings.list();
            }
            Err(failure) if failure.reason == Reason::Forbidden => fleet.unlisted_mappings = Some(failure),
            Err(failure) => return Err(failure),
        }
        match rules {
            Ok(rules) => fleet.rules = rules,
            Err(failure) if failure.reason == Reason::Forbidden => {
                fleet.warnings.push(format!("what a Policy would refuse is not known: {failure}"));
            }
            Err(failure) => return Err(failure),
        }
        Ok(fleet)
    }

    /// Adds the clusters of the namespaces that a mapping opens to one of these Bundles.
    pub async fn widen(&mut self, client: &Client, bundles: &[&Bundle]) {
        let (mut selectors, mut homes) = (Vec::new(), BTreeSet::new());
        for (mapping, bundle) in self.mappings.iter().flat_map(|it| bundles.iter().map(move |bundle| (it, bundle))) {
            homes.insert(bundle.namespace_str());
            match Selector::of_mapping(mapping, bundle) {
                Ok(selector) => selectors.extend(selector),
                Err(failure) => {
                    self.gaps.push(failure.context(format_args!("BundleNamespaceMapping {}", mapping.name_str())))
                }
            }
        }
        if selectors.is_empty() {
            return;
        }
        let unseen = |failure: Failure| failure.context("the clusters that a BundleNamespaceMapping adds");
        match list::<Namespace>(client, None).await {
            Ok(all) => self.namespaces = all.list(),
            Err(failure) => self.gaps.push(unseen(failure)),
        }
        self.namespaces
            .retain(|it| !homes.contains(it.name_str()) && selectors.iter().any(|by| by.matches(it.labels())));
        let reads = Vec::from_iter(self.namespaces.iter().map(|namespace| members(client, namespace.name_str())));
        for members in together(NAMESPACES_AT_ONCE, reads.into_iter()).await {
            match members {
                Ok(members) => self.add(members),
                Err(failure) => self.gaps.push(unseen(failure)),
            }
        }
    }

    fn add(&mut self, members: Members) {
        self.clusters.extend(members.clusters.list().into_iter().filter(|cluster| !cluster.is_deleting()));
        self.groups.extend(members.groups.list());
        self.undecoded.extend(undecoded(&members.clusters));
        self.gaps.extend(undecoded(&members.groups).into_values());
    }

    /// The namespaces whose clusters a Bundle may target.
    pub fn scope_of(&self, bundle: &Bundle) -> BTreeSet<String> {
        let selectors = Vec::from_iter(self.mappings.iter().filter_map(|it| Selector::of_mapping(it, bundle).ok()?));
        let mapped = self.namespaces.iter().filter(|it| selectors.iter().any(|selector| selector.matches(it.labels())));
        mapped.map(|namespace| namespace.name_any()).chain([bundle.namespace_str().into()]).collect()
    }
}

struct Members {
    clusters: Cache<Cluster>,
    groups: Cache<ClusterGroup>,
}

async fn members(client: &Client, namespace: &str) -> Result<Members> {
    let (clusters, groups) = tokio::try_join!(list(client, Some(namespace)), list(client, Some(namespace)))?;
    Ok(Members { clusters, groups })
}

/// As for the controller, a rule that cannot be decoded allows nothing.
async fn rules(client: &Client, namespace: &str) -> Result<Rules> {
    let (policies, restrictions) = tokio::try_join!(list(client, Some(namespace)), list(client, Some(namespace)))?;
    let problem = undecoded(&policies).into_values().chain(undecoded(&restrictions).into_values()).next();
    if let Some(failure) = problem {
        return Err(failure);
    }
    Ok(Rules::new(policies.list(), restrictions.list()))
}

/// As they are now: the watch ends once it has listed them.
async fn list<K: Cached>(client: &Client, namespace: Option<&str>) -> Result<Cache<K>> {
    watch(client, Selection { namespace: namespace.map(Into::into), ..Selection::default() }, &mut JoinSet::new()).await
}

fn undecoded<K: Cached>(cache: &Cache<K>) -> BTreeMap<Key, Failure> {
    let keys = cache.list().into_iter().map(|object| Key::of(&*object));
    keys.filter_map(|key| Some((key.clone(), cache.check_decoded(&key).err()?))).collect()
}
