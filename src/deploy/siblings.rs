//! What the other deployments of a cluster want, so that an object can move from one to another and live on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Upstream;
use super::claim::{Claim, names_in};
use super::cluster::{Interests, Signals};
use super::object::ObjectId;
use super::ownership::Owner;
use super::pass::Pass;
use super::release::{Item, Items};
use super::steps::Finding;
use crate::api::keys::label;
use crate::api::{BundleDeployment, ConditionType, Reason};
use crate::k8s::{Key, Meta};
use crate::{names, render};

/// A deployment that is still at another commit this long after the last of its repository moved is left behind,
/// as when its Bundle cannot be targeted.
const COMMIT_PATIENCE: Duration = Duration::from_secs(60);
const FILES_RETRY: Duration = Duration::from_secs(2);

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

pub struct Siblings {
    upstream: Upstream,
    signals: Arc<Signals>,
    claims: Mutex<BTreeMap<String, Claim>>,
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

    /// A first word, which never replaces a later one.
    pub(super) fn claim_recorded(&self, name: &str, items: Option<&Items>) {
        if !self.claims.lock().contains_key(name) {
            self.claim(name, Claim::new("", items));
        }
    }

    fn claim(&self, name: &str, claim: Claim) {
        let mut claims = self.claims.lock();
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

    /// The other deployments whose claims pass `test`, by name.
    fn claimants(&self, own: &str, test: impl Fn(&Claim) -> bool) -> Vec<Arc<BundleDeployment>> {
        let claims = self.claims.lock();
        let passing = claims.iter().filter(|(name, claim)| *name != own && test(claim));
        passing.filter_map(|(name, _)| self.get(name)).collect()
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
        self.siblings().claim(&self.owner.bundle, Claim::new(&self.deployment.spec.deployment_id, items));
    }

    /// As `claim`, but nobody may count on it yet: without a record, nobody would answer for what they let go of.
    pub fn claim_ahead_of_record(&self, items: &Items) {
        let rendered_for = if self.has_claimed(|_| true) { &self.deployment.spec.deployment_id } else { "" };
        self.siblings().claim(&self.owner.bundle, Claim::new(rendered_for, Some(items)));
    }

    /// A deployment that cannot be rendered keeps what its record lists, and says which names are in its files.
    pub async fn claim_after_failure(&self, recorded: Option<&Items>) {
        if self.has_claimed(|claim| claim.mentioned.is_some()) {
            return;
        }
        match self.files().await {
            Err(failure) if failure.is_retryable() => {
                self.state().claimed_for = None;
                self.expire_in(failure.retry_after.unwrap_or_default().max(FILES_RETRY));
            }
            files => {
                let mentioned = Some(names_in(&files.unwrap_or_default()));
                let claim = Claim { mentioned, ..Claim::new(&self.deployment.spec.deployment_id, recorded) };
                self.siblings().claim(&self.owner.bundle, claim);
            }
        }
    }

    fn has_claimed(&self, test: impl Fn(&Claim) -> bool) -> bool {
        let claims = self.siblings().claims.lock();
        let own = claims.get(&self.owner.bundle);
        own.is_some_and(|claim| claim.rendered_for == self.deployment.spec.deployment_id && test(claim))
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

    /// None of `doomed` may be deleted before this is clear.
    pub fn wait_for_siblings<'i>(&self, doomed: impl IntoIterator<Item = &'i Item>) -> Finding {
        // They tend to be served in order, so following the last saves being woken by each.
        let others = self.siblings().others(&self.owner.bundle);
        let Some(last) = others.iter().rev().find(|other| self.is_undecided(other)) else {
            return doomed.into_iter().filter_map(|item| self.wait_for_mending(&item.id)).collect();
        };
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
        let needs = |Claim { objects, .. }: &Claim| {
            objects.contains(id) || (id.is_foundation() && objects.iter().any(|it| id.underlies(it)))
        };
        !self.siblings().claimants(own, needs).is_empty() || (id.is_namespace() && has_release_in_it())
    }

    /// The deployment that wants an object which this one is letting go of.
    pub fn heir_to(&self, id: &ObjectId) -> Option<Owner> {
        let claimants = self.siblings().claimants(&self.owner.bundle, |claim| claim.objects.contains(id));
        claimants.first().map(|heir| Owner::new(heir.name_str(), release_key(heir)))
    }

    /// A push that both moves an object and breaks its new bundle must not delete it.
    fn wait_for_mending(&self, id: &ObjectId) -> Option<Finding> {
        let broken = || self.siblings().claimants(&self.owner.bundle, |claim| claim.mentions(id));
        let other = broken().into_iter().find(|other| self.is_related(other) && !self.is_needed_by_sibling(id))?;
        follow(&self.memory.interests, Some(other.name_str()));
        // Its news may have come between the look and the listening.
        if broken().iter().all(|still| still.name_str() != other.name_str()) {
            self.expire_in(Duration::ZERO);
        }
        Some(Finding::waiting(format!("{id} stays until bundle {} can be rendered, which names it", other.name_str())))
    }

    pub fn is_release_wanted_by_sibling(&self) -> bool {
        self.siblings().others(&self.owner.bundle).iter().any(|other| release_key(other) == self.owner.release)
    }

    fn is_related(&self, other: &BundleDeployment) -> bool {
        repository_of(self.deployment).is_none_or(|own| Some(own) == repository_of(other))
    }

    fn lags(&self, other: &BundleDeployment) -> bool {
        self.siblings().lag(self.deployment, other).inspect(|left| self.expire_in(*left)).is_some()
    }

    /// Rendering waits for no other deployment, so this ends. One that has failed keeps what its record lists.
    fn is_undecided(&self, other: &BundleDeployment) -> bool {
        let report = &other.status.report;
        // A pass that fails in these ways still makes a claim, which a restart will have lost.
        let will_speak =
            report.failures.iter().any(|it| matches!(it.reason, Reason::ManifestInvalid | Reason::RenderFailed));
        let has_failed =
            report.observed_generation == other.generation() && report.is(ConditionType::Stalled) && !will_speak;
        let is_related = self.is_related(other);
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
