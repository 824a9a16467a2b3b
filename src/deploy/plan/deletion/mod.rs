//! The one gate for every deletion. Only it can make the [`Permit`] that deleting takes. Not knowing means hold.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::api::deletion::{Clearance, Departure, Hold, Leaving, SourceKind, SourceRef};
use crate::api::keys::LOCAL_NAMESPACE;
use crate::api::{BundleDeployment, Reason, UninstallPhase};
use crate::deploy::model::intent::{Intent, ObjectSet, Token};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::{LiveObject, Occupants};
use crate::deploy::model::marks::{Lineage, Owner};
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::{Peers, has_a_say, hash_of_heard, release_key, uninstall_phase};
use crate::error_handling::{Failure, and_more, capped};
use crate::k8s::Meta;
use crate::names::names_kind;

const SYSTEM_NAMESPACES: [&str; 4] = ["default", LOCAL_NAMESPACE, "fleet-default", "cattle-system"];
const SYSTEM_PREFIXES: [&str; 2] = ["kube-", "cattle-fleet-"];
/// A hold that should end in a moment is a wait for this long. Then it is reported, and stops nothing else.
pub const PATIENCE: Duration = Duration::from_secs(10);
const MAX_NAMED_OBJECTS: usize = 3;
/// So that the way out is never cut off the message.
const MAX_PART_BYTES: usize = 350;

/// Why an object is to be deleted.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    /// It is in the record, and is pruned, uninstalled or rolled back.
    Unwanted,
    /// It is the release namespace, under `deleteNamespace`.
    ReleaseNamespace,
    /// It is still wanted, but cannot be changed.
    Recreation,
    /// It is a hook or a Job that has had its run.
    Rerun,
}

/// Leave to delete one object, as it was seen.
#[derive(Clone, Debug)]
pub struct Permit {
    item: Box<Item>,
    cause: Cause,
    uid: String,
    resource_version: u64,
}

impl Permit {
    pub fn item(&self) -> &Item {
        &self.item
    }

    pub fn cause(&self) -> Cause {
        self.cause
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn resource_version(&self) -> u64 {
        self.resource_version
    }

    /// The object is not just being replaced.
    pub fn is_for_good(&self) -> bool {
        matches!(self.cause, Cause::Unwanted | Cause::ReleaseNamespace)
    }

    /// Whether what it owns is to outlive it.
    pub fn leaves_dependents(&self) -> bool {
        self.cause == Cause::Recreation && self.item.id.group_kind() == ("apps", "StatefulSet")
    }
}

#[derive(Clone, Debug)]
pub enum Disposal {
    Delete(Permit),
    /// That bundle wants it. It stays in the record until that one has applied it, in case it never does.
    HandTo(String),
    Keep(KeepReason),
    Hold(HoldReason),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, strum::Display)]
pub enum KeepReason {
    #[strum(to_string = "it is not this bundle's")]
    NotOurs,
    #[strum(to_string = "a bundle wants it as it is")]
    Wanted,
    #[strum(to_string = "it is to be kept")]
    Promised,
    #[strum(to_string = "something in it stays")]
    Occupied,
    #[strum(to_string = "that could lose data")]
    Irreplaceable,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum HoldReason {
    Rule(Hold),
    /// What the Namespace or CRD holds has not been read.
    Uninspected,
    /// That bundle is still taking its own objects out of it.
    Vacating(String),
}

/// All that the gate goes by, besides the object.
pub struct DeletionRules<'a> {
    pub deployment: &'a BundleDeployment,
    pub owner: &'a Owner,
    pub lineage: Lineage,
    /// What this deployment still wants.
    pub wanted: ObjectSet<'a>,
    pub peers: &'a Peers,
    pub clearance: Option<&'a Clearance>,
    /// What [`general_hold`] says of `deployment`, `peers` and `clearance`.
    pub hold: Option<Hold>,
    /// `keepResources` covers all the objects, or only these.
    pub keeps_all: bool,
    pub kept: &'a [ObjectId],
    pub deletes_crds: bool,
    pub agent_namespace: &'a str,
}

/// `occupants` is for a Namespace or CRD.
pub fn dispose(
    item: &Item,
    live: &LiveObject,
    cause: Cause,
    occupants: Option<&Occupants>,
    rules: &DeletionRules,
) -> Disposal {
    // A record does not say whether a kind that is no longer served had a namespace.
    let unscoped = live.is_cluster_scoped.then(|| ObjectId { namespace: String::new(), ..item.id.clone() });
    let id = unscoped.as_ref().unwrap_or(&item.id);
    let objection = not_ours(live, cause, rules)
        .or_else(|| wanted(id, live, cause, rules))
        .or_else(|| promised(id, live, cause, rules))
        .or_else(|| uncleared(id, cause, rules).map(|hold| Disposal::Hold(HoldReason::Rule(hold))))
        .or_else(|| occupied(id, occupants, rules))
        .or_else(|| unconfirmed(id, live, cause, occupants, rules).map(|hold| Disposal::Hold(HoldReason::Rule(hold))));
    objection.unwrap_or_else(|| {
        Disposal::Delete(Permit {
            item: Box::new(item.clone()),
            uid: live.uid.clone(),
            resource_version: live.resource_version,
            cause,
        })
    })
}

fn not_ours(live: &LiveObject, cause: Cause, rules: &DeletionRules) -> Option<Disposal> {
    let is_ours = rules.owner.owns(&live.marks, &rules.lineage)
        || match cause {
            Cause::Unwanted => false,
            Cause::ReleaseNamespace => true,
            // It is on its way to us from another bundle, unless that one still wants it.
            Cause::Recreation => live.marks.bundle_set().is_some(),
            // Several bundles may have one hook, and Helm marks none.
            Cause::Rerun => live.is_hook,
        };
    (!is_ours).then_some(Disposal::Keep(KeepReason::NotOurs))
}

fn wanted(id: &ObjectId, live: &LiveObject, cause: Cause, rules: &DeletionRules) -> Option<Disposal> {
    let (peers, object) = (rules.peers, Token::object(id));
    match cause {
        Cause::Rerun => return None,
        Cause::Recreation => return peers.wanting(object).map(|_| Disposal::Keep(KeepReason::Wanted)),
        Cause::Unwanted | Cause::ReleaseNamespace => {}
    }
    if rules.wanted.has(object) {
        return Some(Disposal::Keep(KeepReason::Wanted));
    }
    if let Some(heir) = peers.wanting(object) {
        // What a person deletes must not wait for somebody else's bundle. That one takes it up when it can.
        let is_left = cause == Cause::ReleaseNamespace || is_deleted_by_hand(rules.deployment);
        // A bundle whose release we took over has come back. Until it has a record of its own, only ours lists this.
        let has_it = live.marks.set_id.as_ref().is_some_and(|set| rules.owner.scope.is_set_of(heir.name_str(), set))
            && heir.status.applied_deployment_id == heir.spec.deployment_id;
        return Some(if is_left || has_it {
            Disposal::Keep(KeepReason::Wanted)
        } else {
            Disposal::HandTo(heir.name_str().into())
        });
    }
    let (inside, used) = (Token::namespace(&id.name), Token::used(id));
    let is_home = Leaving::of(rules.deployment).is_none() && *rules.owner.release.namespace == id.name;
    // Keeping is final, so during a hold the last intent of a bundle of the same source does not count: it may change.
    let is_believed =
        |peer: &BundleDeployment| rules.hold.is_none() || SourceRef::of(peer) != SourceRef::of(rules.deployment);
    let is_used = |token| rules.wanted.has(token) || peers.wanting(token).is_some_and(is_believed);
    let has_release_in_it = || peers.staying().any(|peer| *release_key(peer).namespace == id.name && is_believed(peer));
    if id.is_namespace() && (is_home || is_used(inside) || has_release_in_it()) {
        return Some(Disposal::Keep(KeepReason::Occupied));
    }
    is_used(used).then_some(Disposal::Keep(KeepReason::Wanted))
}

fn is_deleted_by_hand(deployment: &BundleDeployment) -> bool {
    Leaving::of(deployment).is_some_and(|leaving| leaving.departure == Departure::Deleted)
}

fn promised(id: &ObjectId, live: &LiveObject, cause: Cause, rules: &DeletionRules) -> Option<Disposal> {
    if cause == Cause::Recreation && (id.holds_data() || !id.is_built_in()) {
        return Some(Disposal::Keep(KeepReason::Irreplaceable));
    }
    let is_system = || {
        SYSTEM_NAMESPACES.contains(&id.name.as_str())
            || SYSTEM_PREFIXES.iter().any(|prefix| id.name.starts_with(prefix))
            || id.name == rules.agent_namespace
    };
    let is_promised = match cause {
        // A Job or Pod that was kept could never run again, and as in Helm a hook's own delete policy comes first.
        Cause::Rerun if id.runs_to_an_end() => false,
        Cause::Rerun => live.is_kept || id.is_foundation(),
        Cause::Recreation => live.is_kept,
        Cause::Unwanted | Cause::ReleaseNamespace => {
            live.is_kept
                || rules.keeps_all
                || rules.kept.contains(id)
                || (id.is_crd() && !rules.deletes_crds)
                || (id.is_namespace() && is_system())
        }
    };
    is_promised.then_some(Disposal::Keep(KeepReason::Promised))
}

fn uncleared(id: &ObjectId, cause: Cause, rules: &DeletionRules) -> Option<Hold> {
    match cause {
        // These belong to a revision that has reached the cluster, and no other bundle's silence holds them up.
        Cause::Recreation | Cause::Rerun => pause(rules.deployment),
        Cause::Unwanted | Cause::ReleaseNamespace => rules.hold.clone().or_else(|| {
            let (skipped, own) = (Token::skipped(&id.name), rules.deployment);
            let source = SourceRef::of(own).filter(|_| !is_approved(rules.clearance) && !is_deleted_by_hand(own))?;
            let same_branch = rules.clearance.map_or(&[][..], |clearance| &clearance.same_branch);
            let peer = || rules.peers.wanting(skipped).filter(|peer| has_a_say(source, same_branch, peer));
            let bundle = if rules.wanted.has(skipped) { own } else { peer()? }.name_str();
            Some(Hold::Unknown(format!("bundle {bundle} has a document named {} that is skipped", id.name)))
        }),
    }
}

fn is_approved(clearance: Option<&Clearance>) -> bool {
    clearance.is_some_and(|clearance| clearance.approved.is_some())
}

/// The spec of a leaving deployment is no longer kept up, so there only its clearance tells.
fn pause(deployment: &BundleDeployment) -> Option<Hold> {
    match (deployment.spec.paused, deployment.spec.off_schedule) {
        _ if Leaving::of(deployment).is_some() => None,
        (true, _) => Some(Hold::Frozen("the bundle or its cluster is paused".into())),
        (false, true) => Some(Hold::Frozen("the cluster is outside its Schedule's window".into())),
        (false, false) => None,
    }
}

fn no_clearance() -> Hold {
    Hold::Pending("the controller has not said yet whether it may go".into())
}

/// What holds up everything that a deployment no longer wants.
pub fn general_hold(deployment: &BundleDeployment, peers: &Peers, clearance: Option<&Clearance>) -> Option<Hold> {
    let (spec, stays) = (&deployment.spec, Leaving::of(deployment).is_none());
    let is_behind = stays && !spec.staged_deployment_id.is_empty() && spec.staged_deployment_id != spec.deployment_id;
    let gate = is_behind.then(|| Hold::Frozen("the rollout has not reached this cluster".into()));
    if let Some(frozen) = pause(deployment).or(gate) {
        return Some(frozen);
    }
    let Some(clearance) = clearance else { return Some(no_clearance()) };
    if let Some(hold) = clearance.standing_hold() {
        return Some(hold.clone());
    }
    let (heard, source) = clearance.heard.zip(SourceRef::of(deployment))?;
    let all = || peers.staying().chain(stays.then_some(deployment));
    if hash_of_heard(all().filter(|it| has_a_say(source, &clearance.same_branch, it))) != heard {
        return Some(Hold::Pending("the bundles of its source are changing".into()));
    }
    let silences = all().filter(|it| has_a_say(source, &[], it)).filter_map(|it| match Intent::of(it) {
        Intent::Unknown(silence) => Some(silence.hold(it.name_str())),
        Intent::Wants(_) => None,
    });
    silences.filter(|hold| !clearance.lifts(hold)).max()
}

fn occupied(id: &ObjectId, occupants: Option<&Occupants>, rules: &DeletionRules) -> Option<Disposal> {
    if !id.is_foundation() {
        return None;
    }
    let Some(occupants) = occupants else { return Some(Disposal::Hold(HoldReason::Uninspected)) };
    let (peers, stays) = (rules.peers, Some(Disposal::Keep(KeepReason::Occupied)));
    let instances =
        id.name.split_once('.').zip(occupants.kind.as_ref()).map(|((_, group), kind)| Token::kind(group, kind));
    if instances.is_some_and(|token| rules.wanted.has(token) || peers.wanting(token).is_some()) {
        return stays;
    }
    let is_leaving =
        |peer: &BundleDeployment| Leaving::of(peer).is_some() && uninstall_phase(peer) < Some(UninstallPhase::Emptied);
    let is_pruning = |peer: &BundleDeployment| {
        let has_more_to_do = peer.status.applied_deployment_id != peer.spec.deployment_id
            || peer.status.intent.as_ref().is_some_and(|said| said.needs_clearance);
        has_more_to_do && SourceRef::of(rules.deployment).is_some_and(|source| has_a_say(source, &[], peer))
    };
    let has_release_in_it = |peer: &BundleDeployment| id.is_namespace() && *release_key(peer).namespace == id.name;
    let mut vacating = peers.all.iter().map(|peer| &**peer).find(|peer| is_leaving(peer) && has_release_in_it(peer));
    for (_, object) in &occupants.objects {
        if object.is_kept {
            return stays;
        }
        let Some(set) = object.marks.bundle_set().filter(|_| !object.is_hook) else { continue };
        match peers.with_set(set, &rules.owner.scope).filter(|peer| is_leaving(peer) || is_pruning(peer)) {
            Some(peer) => vacating = Some(peer),
            // Its bundle wants it, or has left it there for good.
            None => return stays,
        }
    }
    vacating.map(|peer| Disposal::Hold(HoldReason::Vacating(peer.name_str().into())))
}

fn unconfirmed(
    id: &ObjectId,
    live: &LiveObject,
    cause: Cause,
    occupants: Option<&Occupants>,
    rules: &DeletionRules,
) -> Option<Hold> {
    if cause == Cause::Rerun && !id.holds_data() {
        return None;
    }
    let Some(clearance) = rules.clearance else { return Some(no_clearance()) };
    let claims = (live.deletes_claims && cause != Cause::Recreation).then_some("PersistentVolumeClaim");
    let within = occupants.into_iter().flat_map(|occupants| &occupants.objects).map(|(kind, _)| kind.as_str());
    confirmation(std::iter::once(id.kind.as_str()).chain(claims).chain(within), clearance)
}

/// The hold on deleting objects of these kinds, if one of them is in `confirmDeletion`.
pub fn confirmation<'a>(mut kinds: impl Iterator<Item = &'a str>, clearance: &Clearance) -> Option<Hold> {
    let kind = kinds.find(|kind| clearance.confirm.iter().any(|listed| names_kind(listed, kind)))?;
    (!is_approved(Some(clearance))).then(|| Hold::Unconfirmed(format!("spec.confirmDeletion lists {kind}")))
}

/// The tolerated failure for a hold on `subjects`, which are objects or a release.
pub fn held(deployment: &BundleDeployment, clearance: Option<&Clearance>, subjects: &[String], hold: &Hold) -> Failure {
    let named = subjects.iter().take(MAX_NAMED_OBJECTS).map(String::as_str).collect::<Vec<_>>().join(", ");
    let named = and_more(&capped(named, MAX_PART_BYTES), subjects.len().saturating_sub(MAX_NAMED_OBJECTS));
    let bundle = |source| SourceRef { kind: SourceKind::Bundle, name: deployment.name_str(), ..source };
    let source = SourceRef::of(deployment)
        .map(|it| if clearance.is_some_and(|it| it.approves_bundle) { bundle(it) } else { it });
    let approve = source.map_or_else(
        || "plimsoll approve KIND/NAME --deletions".into(),
        |source| format!("plimsoll approve {}/{} -n {} --deletions", source.kind, source.name, source.namespace),
    );
    let way_out = match hold {
        Hold::Frozen(_) => "that goes on by itself once the cluster may change".into(),
        Hold::Pending(_) => format!("wait, or run `{approve}`"),
        Hold::Occupied(_) => "that goes on by itself once they have gone".into(),
        Hold::Unconfirmed(_) => format!("to confirm, run `{approve}`"),
        Hold::Unknown(_) | Hold::Typo(_) => format!("mend that, or run `{approve}`"),
    };
    let awaited = capped(hold.awaited().to_owned(), MAX_PART_BYTES);
    let failure = Failure::new(Reason::DeletionHeld, format!("not deleting {named}, because {awaited}; {way_out}"));
    match subjects.first() {
        Some(first) => failure.tolerated().on_object(first),
        None => failure.tolerated(),
    }
}
