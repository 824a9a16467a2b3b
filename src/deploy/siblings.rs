//! What the other deployments of a cluster want, so that an object can move from one to another and live on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Upstream;
use super::cluster::{Interests, Signals};
use super::object::ObjectId;
use super::pass::Pass;
use super::release::Items;
use super::steps::Finding;
use crate::api::keys::label;
use crate::api::{BundleDeployment, ConditionType};
use crate::k8s::{Key, Meta};
use crate::{names, render};

/// A deployment that is still at another commit this long after the last of its repository moved is left behind,
/// as when its Bundle cannot be targeted.
const COMMIT_PATIENCE: Duration = Duration::from_secs(60);

/// One deployment, or with `None` any.
#[derive(Hash)]
struct Topic<'a>(Option<&'a str>);

pub(super) fn follow(interests: &Interests, other: Option<&str>) {
    interests.listen(Topic(other));
}

pub(super) fn is_held(deployment: &BundleDeployment) -> bool {
    let spec = &deployment.spec;
    spec.paused || spec.off_schedule || spec.waiting_for_values || spec.deployment_id.is_empty()
}

pub(super) fn release_key(deployment: &BundleDeployment) -> Key {
    let options = &deployment.spec.options;
    Key::new(render::release_namespace(options), &render::release_name(deployment.name_str(), options))
}

fn repository_of(deployment: &BundleDeployment) -> Option<Key> {
    Some(Key::new(deployment.label(label::BUNDLE_NAMESPACE)?, deployment.label(label::REPO_NAME)?))
}

fn commit_of(deployment: &BundleDeployment) -> Option<&str> {
    deployment.label(label::KEPT_AT).or_else(|| deployment.label(label::COMMIT))
}

#[derive(PartialEq)]
struct Claim {
    /// The deployment ID that it is the last word on. Empty while it only repeats the record.
    rendered_for: String,
    objects: HashSet<ObjectId>,
}

pub struct Siblings {
    upstream: Upstream,
    signals: Arc<Signals>,
    claims: Mutex<HashMap<String, Claim>>,
    /// When a deployment of each repository last got another commit.
    moved: Mutex<HashMap<Key, Instant>>,
}

impl Siblings {
    pub(super) fn new(upstream: Upstream, signals: Arc<Signals>) -> Self {
        Self { upstream, signals, claims: Mutex::default(), moved: Mutex::default() }
    }

    /// For every change to a deployment of this cluster.
    pub fn observe(&self, old: Option<&BundleDeployment>, new: Option<&BundleDeployment>) {
        let Some(deployment) = new.or(old) else { return };
        if let Some(repository) = new.filter(|new| old.map(commit_of) != Some(commit_of(new))).and_then(repository_of) {
            self.moved.lock().insert(repository, Instant::now());
        }
        if new.is_none_or(Meta::is_deleting) {
            self.claims.lock().remove(deployment.name_str());
        }
        self.announce(deployment.name_str());
    }

    /// If `other` is from the same repository and has yet to get the same commit: how long it is waited for.
    pub fn lag(&self, own: &BundleDeployment, other: &BundleDeployment) -> Option<Duration> {
        if commit_of(own) == commit_of(other) || own.is_deleting() {
            return None;
        }
        let repository = repository_of(own).filter(|own| Some(own) == repository_of(other).as_ref())?;
        COMMIT_PATIENCE.checked_sub(self.moved.lock().get(&repository)?.elapsed())
    }

    /// `rendered_for` is empty for a first word, which never replaces a later one.
    pub(super) fn claim(&self, name: &str, rendered_for: &str, items: Option<&Items>) {
        let mut claims = self.claims.lock();
        if rendered_for.is_empty() && claims.contains_key(name) {
            return;
        }
        // A kind that is not served yet may turn out to have no namespace.
        let unplaced = items.into_iter().flat_map(|items| &items.objects).filter(|item| item.kind.is_none());
        let unscoped = unplaced.map(|item| ObjectId { namespace: String::new(), ..item.id.clone() });
        let objects = items.into_iter().flat_map(Items::wanted).cloned().chain(unscoped).collect();
        let claim = Claim { rendered_for: rendered_for.to_owned(), objects };
        if claims.get(name) != Some(&claim) {
            claims.insert(name.to_owned(), claim);
            drop(claims);
            self.announce(name);
        }
    }

    fn announce(&self, name: &str) {
        self.signals.raise(Topic(Some(name)));
        self.signals.raise(Topic(None));
    }

    fn get(&self, name: &str) -> Option<Arc<BundleDeployment>> {
        self.upstream.deployments.get(&self.upstream.key(name)).filter(|deployment| !deployment.is_deleting())
    }

    fn others(&self, own: &str) -> Vec<Arc<BundleDeployment>> {
        let mut all = self.upstream.deployments.in_namespace(&self.upstream.namespace);
        all.retain(|other| other.name_str() != own && !other.is_deleting());
        all
    }

    /// Whether some other deployment's claim holds an object that passes `test`.
    fn any_other(&self, own: &str, test: impl Fn(&HashSet<ObjectId>) -> bool) -> bool {
        self.claims.lock().iter().any(|(name, claim)| name != own && test(&claim.objects) && self.get(name).is_some())
    }
}

/// What another deployment says of an object or release that it holds.
pub enum Stance {
    Keeps,
    Yields,
    Undecided(Finding),
}

impl Pass<'_> {
    fn siblings(&self) -> &Siblings {
        &self.deployer.siblings
    }

    /// Tells the others what this deployment wants under its present ID.
    pub fn claim(&self, items: Option<&Items>) {
        self.siblings().claim(&self.owner.bundle, &self.deployment.spec.deployment_id, items);
    }

    /// The deployment whose mark this is, unless it is gone or going.
    pub fn holder_of(&self, set_id: &str) -> Option<Arc<BundleDeployment>> {
        self.siblings().others(&self.owner.bundle).into_iter().find(|other| names::set_id(other.name_str()) == set_id)
    }

    pub fn stance_on(&self, holder: &BundleDeployment, id: &ObjectId) -> Stance {
        follow(&self.memory.interests, Some(holder.name_str()));
        let is_yielded =
            self.siblings().claims.lock().get(holder.name_str()).is_some_and(|claim| !claim.objects.contains(id));
        match is_yielded {
            true => Stance::Yields,
            false if self.is_undecided(holder) => Stance::Undecided(self.wait_for_sibling(holder)),
            false => Stance::Keeps,
        }
    }

    pub fn stance_on_release(&self, holder: &str) -> Stance {
        follow(&self.memory.interests, Some(holder));
        match self.siblings().get(holder).filter(|holder| release_key(holder) == self.owner.release) {
            None => Stance::Yields,
            Some(holder) if self.lags(&holder) => Stance::Undecided(self.wait_for_sibling(&holder)),
            Some(_) => Stance::Keeps,
        }
    }

    /// Nothing may be deleted before this is clear.
    pub fn wait_for_siblings(&self) -> Finding {
        // They tend to be served in order, so following the last saves being woken by each.
        let others = self.siblings().others(&self.owner.bundle);
        let Some(last) = others.iter().rev().find(|other| self.is_undecided(other)) else { return Finding::default() };
        follow(&self.memory.interests, Some(last.name_str()));
        // Its news may have come between the look and the listening.
        if self.siblings().get(last.name_str()).is_none_or(|last| !self.is_undecided(&last)) {
            self.expire_in(Duration::ZERO);
        }
        self.wait_for_sibling(last)
    }

    /// Whether deleting this would take something from another deployment.
    pub fn is_needed_by_sibling(&self, id: &ObjectId) -> bool {
        let own = &self.owner.bundle;
        let has_release_in_it =
            || self.siblings().others(own).iter().any(|other| *release_key(other).namespace == id.name);
        self.siblings().any_other(own, |wanted| {
            wanted.contains(id) || (id.is_foundation() && wanted.iter().any(|it| id.underlies(it)))
        }) || (id.is_namespace() && has_release_in_it())
    }

    pub fn is_release_wanted_by_sibling(&self) -> bool {
        self.siblings().others(&self.owner.bundle).iter().any(|other| release_key(other) == self.owner.release)
    }

    fn lags(&self, other: &BundleDeployment) -> bool {
        self.siblings().lag(self.deployment, other).inspect(|left| self.expire_in(*left)).is_some()
    }

    /// Rendering waits for no other deployment, so this ends. One that has failed keeps what its record lists.
    fn is_undecided(&self, other: &BundleDeployment) -> bool {
        let report = &other.status.report;
        let has_failed = report.observed_generation == other.generation() && report.is(ConditionType::Stalled);
        let repository = repository_of(self.deployment);
        let is_related = repository.is_none() || repository == repository_of(other);
        let has_spoken = self
            .siblings()
            .claims
            .lock()
            .get(other.name_str())
            .map(|claim| claim.rendered_for == other.spec.deployment_id);
        self.deployer.upstream.serves(other)
            && (self.lags(other) || (!has_failed && has_spoken.is_none_or(|is_current| is_related && !is_current)))
    }

    fn wait_for_sibling(&self, other: &BundleDeployment) -> Finding {
        self.account.lock().is_inconclusive = true;
        Finding::waiting(format!("waiting for bundle {} to be rendered, in case objects move", other.name_str()))
    }
}
