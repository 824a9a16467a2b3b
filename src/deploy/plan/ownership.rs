//! Whether an object or a release that exists may become ours.

use super::planning::Planning;
use super::step::{Planned, Stop};
use crate::api::deletion::{Departure, Leaving, SourceRef};
use crate::api::{BundleDeployment, Reason, UninstallPhase};
use crate::deploy::model::intent::{Intent, Silence, Token, last_wanted};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::{release_key, uninstall_phase};
use crate::deploy::model::release::Release;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::Failure;
use crate::k8s::Meta;

/// Our right to an object that exists.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ownership {
    Own,
    /// The bundle that had it has let go of it.
    Inherited,
    /// Somebody else's, under `helm.takeOwnership`.
    Taken,
    /// Another's Namespace or CRD: we set our fields, and never delete it.
    Shared,
}

pub fn owns(cx: &Planning, release: &Release, live: &LiveObject) -> bool {
    let owner = cx.owner();
    owner.has_set(&live.marks) || owner.owns(&live.marks, &release.lineage())
}

/// Ends early with a conflict, or with a wait until the bundle that holds the object has rendered.
pub fn ownership(cx: &mut Planning, release: &Release, item: &Item, live: &LiveObject) -> Planned<Ownership> {
    let (id, own) = (&item.id, &cx.owner().bundle);
    // Several bundles may have one hook, or copy one Secret. The last to write it answers for it.
    if owns(cx, release, live) || (item.is_copy && live.is_copy) || (item.hook.is_some() && live.is_hook) {
        return Ok(Ownership::Own);
    }
    let may_take = cx.helm(|helm| helm.take_ownership);
    let was_ours = || cx.facts.memory.known.get(id).is_some_and(|known| known.uid == live.uid);
    let conflict = match live.marks.bundle_set() {
        Some(set) => {
            let Some(holder) = cx.facts.peers()?.with_set(set, &cx.owner().scope) else {
                return Ok(Ownership::Inherited);
            };
            match has_let_go(cx, holder, id)? {
                Some(true) => return Ok(Ownership::Inherited),
                // It may be deleting it at this moment.
                None if Leaving::of(holder).is_some() && id.is_foundation() => {
                    return Err(wait_for_peer(cx, holder, id));
                }
                _ if id.is_foundation() => return Ok(Ownership::Shared),
                _ if may_take => return Ok(Ownership::Taken),
                None => return Err(wait_for_peer(cx, holder, id)),
                Some(false) if is_paused_sibling(cx, holder) => paused_holder(holder, id),
                Some(false) => format!("bundles {} and {own} both want {id}; remove it from one", holder.name_str()),
            }
        }
        None if may_take || (!id.is_foundation() && was_ours()) => return Ok(Ownership::Taken),
        None if id.is_foundation() => return Ok(Ownership::Shared),
        None => match &live.marks.release {
            Some(release) => format!("{id} belongs to the Helm release {release}; remove it there"),
            None => format!("{id} exists, and bundle {own} did not create it; delete it"),
        },
    };
    Err(Failure::new(Reason::OwnershipConflict, format!("{conflict}, or set helm.takeOwnership")).into())
}

/// A paused bundle of the same source may have given up the object or release in a change that it cannot act on.
fn is_paused_sibling(cx: &Planning, holder: &BundleDeployment) -> bool {
    holder.spec.paused && SourceRef::of(holder) == SourceRef::of(cx.deployment())
}

fn paused_holder(holder: &BundleDeployment, thing: impl std::fmt::Display) -> String {
    format!("{thing} belongs to bundle {}, which is paused; if it is moving, resume that bundle", holder.name_str())
}

/// `None` while the holder has yet to render, or to get this commit.
fn has_let_go(cx: &mut Planning, holder: &BundleDeployment, id: &ObjectId) -> Planned<Option<bool>> {
    cx.follow(holder.name_str());
    let wanted = match Intent::of(holder) {
        Intent::Unknown(Silence::Unrendered) => return Ok(None),
        Intent::Unknown(_) => last_wanted(holder),
        Intent::Wants(wanted) => wanted,
    };
    Ok(if wanted.has(Token::object(id)) { (!lags(cx, holder)?).then_some(false) } else { Some(true) })
}

/// Whether the push that changed us may be about to change it too.
fn lags(cx: &mut Planning, peer: &BundleDeployment) -> Planned<bool> {
    let Some(left) = cx.facts.peers()?.lagging.get(peer.name_str()).copied() else { return Ok(false) };
    cx.expire_in(left);
    Ok(true)
}

fn wait_for_peer(cx: &mut Planning, peer: &BundleDeployment, id: &ObjectId) -> Stop {
    let result = cx.wait_for(id, &format!("belongs to bundle {}, which has not been rendered yet", peer.name_str()));
    cx.out.result.is_inconclusive |= result.failures.is_empty();
    Stop::Early(result)
}

/// Whether a leaving deployment has to ask its own gate before `heir` gets its record. The heir would prune by the rules
/// of another source, or with a slip in the target forgotten.
pub fn needs_own_clearance(leaving: &BundleDeployment, heir: &BundleDeployment) -> bool {
    SourceRef::of(leaving) != SourceRef::of(heir)
        || Leaving::of(leaving).is_some_and(|it| it.departure == Departure::Mistargeted)
}

/// Ends early unless the release is ours, nobody's, or one that its bundle has let go of.
pub fn check_release_is_free(cx: &mut Planning, latest: Option<&Release>) -> Planned<()> {
    let owner = cx.owner();
    let Some(name) = latest.and_then(|latest| latest.bundle.as_ref()).filter(|name| **name != owner.bundle) else {
        return Ok(());
    };
    cx.follow(name);
    let holder = cx.facts.peers()?.get(name).filter(|holder| release_key(holder) == owner.release);
    let Some(holder) = holder else { return Ok(()) };
    if Leaving::of(holder).is_some() {
        // Until it reports an uninstall phase, it may still be applying.
        let is_cleared = |phase| phase > UninstallPhase::Begun || !needs_own_clearance(holder, cx.deployment());
        if uninstall_phase(holder).is_some_and(is_cleared) {
            return Ok(());
        }
        cx.out.result.is_inconclusive = true;
        let wait = format!("waiting until bundle {name} lets go of release {}", owner.release);
        return Err(Stop::Early(StepResult::waiting(wait)));
    }
    if lags(cx, holder)? {
        cx.out.result.is_inconclusive = true;
        return Err(Stop::Early(StepResult::waiting(format!("waiting until bundle {name} has this commit"))));
    }
    if is_paused_sibling(cx, holder) {
        let message = paused_holder(holder, format_args!("the release {}", owner.release));
        return Err(Failure::new(Reason::OwnershipConflict, message).into());
    }
    let message = format!(
        "bundles {name} and {} both want the release {}; set another helm.releaseName in one",
        owner.bundle, owner.release
    );
    Err(Failure::new(Reason::OwnershipConflict, message).into())
}
