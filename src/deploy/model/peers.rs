//! The other deployments of a cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::intent::{ObjectSet, Token, last_wanted};
use super::marks::AgentScope;
use crate::api::deletion::{Leaving, SourceKind, SourceRef};
use crate::api::{BundleDeployment, UninstallPhase};
use crate::fingerprint::stable_hash;
use crate::k8s::{Key, Meta};
use crate::{names, render};

pub fn release_key(deployment: &BundleDeployment) -> Key {
    let options = &deployment.spec.options;
    Key::new(render::release_namespace(options), &render::release_name(deployment.name_str(), options))
}

/// Whether its deployer must leave its version alone for now.
pub fn is_held(deployment: &BundleDeployment) -> bool {
    let spec = &deployment.spec;
    spec.paused || spec.off_schedule || spec.waiting_for_values || spec.deployment_id.is_empty()
}

/// How far a leaving deployment has come. `None` if it stays, or has not begun.
pub fn uninstall_phase(deployment: &BundleDeployment) -> Option<UninstallPhase> {
    let mark = Leaving::of(deployment)?.mark;
    deployment.status.intent.as_ref().filter(|said| said.leaving == mark)?.uninstall
}

/// Whether `other` has a say in the deletions of `source`. `same_branch` names the GitRepos that follow its branch.
pub fn has_a_say(source: SourceRef, same_branch: &[String], other: &BundleDeployment) -> bool {
    let follows_branch = |of: SourceRef| {
        (of.kind, of.namespace) == (SourceKind::GitRepo, source.namespace) && same_branch.iter().any(|it| it == of.name)
    };
    SourceRef::of(other).is_some_and(|of| of == source || follows_branch(of)) && Leaving::of(other).is_none()
}

/// A hash of each deployment's name, its deployment ID and the ID that its intent is about, in any order.
pub fn hash_of_heard<'a>(deployments: impl Iterator<Item = &'a BundleDeployment>) -> u64 {
    let hash = |it: &BundleDeployment| {
        let said = it.status.intent.as_ref().map_or("", |said| &said.deployment_id);
        stable_hash(&[it.name_str(), &it.spec.deployment_id, said])
    };
    deployments.map(hash).fold(0, u64::wrapping_add)
}

#[derive(Default)]
pub struct Peers {
    pub all: Vec<Arc<BundleDeployment>>,
    /// Of those that have yet to get the commit that we have, how long each is waited for.
    pub lagging: HashMap<String, Duration>,
    /// The positions of those that are not leaving, with what each was last known to want.
    staying: Vec<(usize, Option<ObjectSet<'static>>)>,
}

impl Peers {
    pub fn new(all: Vec<Arc<BundleDeployment>>, lagging: HashMap<String, Duration>) -> Self {
        // A set is worked out only for one that has not published any.
        let derived = |peer: &BundleDeployment| {
            peer.status.intent.is_none().then(|| ObjectSet(last_wanted(peer).0.into_owned().into()))
        };
        let staying = all.iter().enumerate().filter(|(_, peer)| Leaving::of(peer).is_none());
        Self { staying: staying.map(|(position, peer)| (position, derived(peer))).collect(), all, lagging }
    }

    pub fn get(&self, name: &str) -> Option<&BundleDeployment> {
        self.all.iter().map(|peer| &**peer).find(|peer| peer.name_str() == name)
    }

    pub fn with_set(&self, set_id: &str, scope: &AgentScope) -> Option<&BundleDeployment> {
        let peers = || self.all.iter().map(|peer| &**peer);
        let in_scope = peers().find(|peer| names::scoped_set_id(peer.name_str(), &scope.0) == set_id);
        in_scope.or_else(|| peers().find(|peer| scope.is_set_of(peer.name_str(), set_id)))
    }

    pub fn staying(&self) -> impl Iterator<Item = &BundleDeployment> {
        self.staying.iter().filter_map(|(position, _)| self.all.get(*position)).map(|peer| &**peer)
    }

    /// The first that stays and was last known to want this.
    pub fn wanting(&self, token: Token) -> Option<&BundleDeployment> {
        self.staying.iter().find_map(|(position, derived)| {
            let peer = &**self.all.get(*position)?;
            derived.as_ref().map_or_else(|| last_wanted(peer).has(token), |set| set.has(token)).then_some(peer)
        })
    }
}
