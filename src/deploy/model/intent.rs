//! What a deployment has said that it wants. It says so in its status, so every shard, the controller and a deployer
//! that has restarted all read the same.

use std::borrow::Cow;

use super::item::Items;
use super::object::ObjectId;
use super::record::notes::Notes;
use crate::api::deletion::{Hold, Leaving};
use crate::api::{BundleDeployment, ConditionType, Reason, StepOutcome};
use crate::fingerprint::stable_hash;
use crate::k8s::Meta;

/// Two things that share a hash are both taken to be wanted, which deletes nothing.
const TOKEN_DIGITS: usize = 12;

/// One thing that can be asked of an [`ObjectSet`].
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Token(u64);

impl Token {
    fn of(parts: &[&str]) -> Self {
        Self(stable_hash(parts) >> (64 - 4 * TOKEN_DIGITS))
    }

    /// The object is to be applied.
    pub fn object(id: &ObjectId) -> Self {
        Self::of(&["object", &id.group, &id.kind, &id.namespace, &id.name])
    }

    /// The object must stay, but will not be applied: a hook, or one of a chart's `crds/`.
    pub fn used(id: &ObjectId) -> Self {
        Self::of(&["used", &id.group, &id.kind, &id.namespace, &id.name])
    }

    /// Some object lies in this namespace.
    pub fn namespace(name: &str) -> Self {
        Self::of(&["namespace", name])
    }

    /// Some object is of this kind.
    pub fn kind(group: &str, kind: &str) -> Self {
        Self::of(&["kind", group, kind])
    }

    /// A document with this name was skipped.
    pub fn skipped(name: &str) -> Self {
        Self::of(&["skipped", name])
    }

    /// The Job is no longer wanted, but its result is still there.
    pub fn former_job(id: &ObjectId) -> Self {
        Self::of(&["job", &id.namespace, &id.name])
    }
}

/// Tokens as sorted text, which is small and is searched as it stands.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct ObjectSet<'a>(pub Cow<'a, str>);

impl ObjectSet<'_> {
    pub fn of(items: &Items, notes: &Notes) -> ObjectSet<'static> {
        // A kind that is not served yet may turn out to have no namespace.
        let unplaced = items.objects.iter().filter(|item| item.kind.is_none());
        let unscoped: Vec<_> = unplaced.map(|item| ObjectId { namespace: String::new(), ..item.id.clone() }).collect();
        let used = items.hooks.iter().map(|hook| &hook.id).chain(&notes.crds).map(Token::used);
        let skipped = notes.skipped.iter().flatten().filter_map(|skipped| skipped.name.as_deref()).map(Token::skipped);
        let jobs = items.leftovers.iter().filter(|item| item.id.is_job()).map(|job| Token::former_job(&job.id));
        items.wanted().chain(&unscoped).flat_map(tokens_of).chain(used).chain(skipped).chain(jobs).collect()
    }

    pub fn has(&self, Token(wanted): Token) -> bool {
        let (tokens, _) = self.0.as_bytes().as_chunks::<TOKEN_DIGITS>();
        let digits: [u8; TOKEN_DIGITS] =
            std::array::from_fn(|at| b"0123456789abcdef"[(wanted >> (4 * (TOKEN_DIGITS - 1 - at))) as usize & 15]);
        tokens.binary_search(&digits).is_ok()
    }
}

fn tokens_of(id: &ObjectId) -> impl Iterator<Item = Token> + use<> {
    let kind = (!id.is_built_in()).then(|| Token::kind(&id.group, &id.kind));
    let namespace = (!id.namespace.is_empty()).then(|| Token::namespace(&id.namespace));
    [Some(Token::object(id)), kind, namespace].into_iter().flatten()
}

impl FromIterator<Token> for ObjectSet<'static> {
    fn from_iter<I: IntoIterator<Item = Token>>(tokens: I) -> Self {
        let mut tokens = Vec::from_iter(tokens);
        tokens.sort_unstable();
        tokens.dedup();
        Self(tokens.iter().map(|Token(token)| format!("{token:0TOKEN_DIGITS$x}")).collect())
    }
}

/// What a deployment wants in its newest version.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Intent<'a> {
    Unknown(Silence<'a>),
    Wants(ObjectSet<'a>),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Silence<'a> {
    /// It has not got to it yet.
    Unrendered,
    /// With the words that follow "bundle NAME" in a message.
    Failed(&'a str),
    Paused,
    OutsideWindow,
    Gated,
}

impl<'a> Intent<'a> {
    pub fn of(deployment: &'a BundleDeployment) -> Self {
        let (spec, said) = (&deployment.spec, deployment.status.intent.as_ref());
        if let Some(leaving) = Leaving::of(deployment) {
            let has_let_go = said.is_some_and(|said| said.leaving == leaving.mark);
            return if has_let_go { Self::Wants(ObjectSet::default()) } else { Self::Unknown(Silence::Unrendered) };
        }
        let is_newest = !spec.deployment_id.is_empty()
            && (spec.staged_deployment_id.is_empty() || spec.staged_deployment_id == spec.deployment_id);
        let current =
            said.filter(|said| is_newest && said.deployment_id == spec.deployment_id && said.leaving.is_empty());
        Self::Unknown(match current {
            Some(said) if said.unknown.is_empty() => return Self::Wants(last_wanted(deployment)),
            Some(said) => Silence::Failed(&said.unknown),
            None if is_newest && said.is_none() && has_rendered_without_saying(deployment) => {
                return Self::Wants(last_wanted(deployment));
            }
            None if spec.paused => Silence::Paused,
            None if spec.off_schedule => Silence::OutsideWindow,
            None if !is_newest => Silence::Gated,
            None if said.is_none() && has_failed(deployment) => Silence::Failed("has failed"),
            None => Silence::Unrendered,
        })
    }
}

impl Silence<'_> {
    pub fn hold(self, bundle: &str) -> Hold {
        match self {
            Self::Unrendered => Hold::Pending(format!("bundle {bundle} has not been rendered yet")),
            Self::Failed(words) => Hold::Unknown(format!("bundle {bundle} {words}")),
            Self::Paused => Hold::Unknown(format!("a change to bundle {bundle} is paused")),
            Self::OutsideWindow => Hold::Frozen("the cluster is outside its Schedule's window".into()),
            Self::Gated => Hold::Frozen(format!("the rollout of bundle {bundle} has not reached this cluster")),
        }
    }
}

/// What a deployment was last known to want, whatever version that was.
pub fn last_wanted(deployment: &BundleDeployment) -> ObjectSet<'_> {
    match &deployment.status.intent {
        Some(said) => ObjectSet(Cow::Borrowed(&said.objects)),
        None => listed(deployment).flat_map(|id| tokens_of(&id)).collect(),
    }
}

/// Changes whenever a hand-over to this deployment has to be judged again.
pub fn hash_of_wanted(heir: &BundleDeployment) -> String {
    let mark = Leaving::of(heir).map_or("", |leaving| leaving.mark);
    format!("{:016x}", stable_hash(&[&last_wanted(heir).0, mark]))
}

/// The objects in a deployment's status.
pub fn listed(deployment: &BundleDeployment) -> impl Iterator<Item = ObjectId> {
    deployment.status.resources.iter().map(|it| ObjectId::new(&it.api_version, &it.kind, &it.namespace, &it.name))
}

/// For an agent that publishes no intent: Fleet's, or an older Plimsoll.
fn has_rendered_without_saying(deployment: &BundleDeployment) -> bool {
    let (status, report) = (&deployment.status, &deployment.status.report);
    let has_rendered = status.steps.iter().any(|step| step.name == "render" && step.outcome == StepOutcome::Succeeded)
        || report.failures.iter().any(|failure| failure.reason == Reason::OwnershipConflict);
    status.applied_deployment_id == deployment.spec.deployment_id
        || (has_rendered && report.observed_generation == deployment.generation())
}

fn has_failed(deployment: &BundleDeployment) -> bool {
    let deployed = deployment.status.report.condition(ConditionType::Deployed);
    deployed.is_some_and(|deployed| deployed.status == crate::api::Truth::False)
}
