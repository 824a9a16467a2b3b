//! Puts each object that a change drops from a cluster to the deployer's own gate. Its manifest at the base stands in
//! for the live object. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::ResourceExt;
use serde_json::Value;

use super::course::Course;
use super::report::{Entry, Outcome};
use super::version::{Lack, Version};
use crate::api::deletion::{Clearance, Departure, Hold};
use crate::api::keys::annotation;
use crate::deploy::model::hook::HookEvent;
use crate::deploy::model::intent::{ObjectSet, Token};
use crate::deploy::model::item::Item;
use crate::deploy::model::live::{LiveObject, Occupants};
use crate::deploy::model::marks::{has_keep_policy, is_kept};
use crate::deploy::model::object::{Fields, ObjectId};
use crate::deploy::model::peers::Peers;
use crate::deploy::plan::deletion::{Cause, DeletionRules, Disposal, HoldReason, KeepReason, dispose};
use crate::deploy::plan::uninstall::{home_of, keeps_resources};

/// What the gate goes by on one cluster.
pub(super) struct Gate<'a> {
    pub courses: &'a [Course<'a>],
    pub clearance: &'a Clearance,
    /// What holds each course's deletions.
    pub holds: Vec<Option<Hold>>,
    /// What is not known here, and may want an object that seems to be dropped.
    pub doubt: Option<String>,
    pub agent_namespace: &'a str,
}

/// A bundle that loses objects.
struct Giver<'a> {
    course: &'a Course<'a>,
    before: &'a Version<'a>,
    /// What goes on with its release. `None` for an uninstall.
    successor: Option<&'a Version<'a>>,
    rules: DeletionRules<'a>,
}

struct Dropped<'a> {
    giver: &'a Giver<'a>,
    item: Item,
    manifest: Value,
    cause: Cause,
}

impl Gate<'_> {
    /// What is deleted, held and kept, and the hooks of the uninstalls.
    pub fn entries(&self) -> Vec<Entry> {
        let staying = || self.courses.iter().filter_map(|course| course.after.as_ref());
        let mut losing = Vec::new();
        for (course, hold) in self.courses.iter().zip(&self.holds).filter(|(course, _)| course.pair.redeploys()) {
            let Some(before) = &course.before else { continue };
            let heir = || staying().find(|it| it.owner.release == before.owner.release);
            let successor = if course.pair.exit.is_some() { heir() } else { course.after.as_ref() };
            let Some(own) = successor.or(course.pair.exit.as_ref().map(|_| before)) else { continue };
            let mut deployment = (*own.deployment).clone();
            if successor.is_none() {
                deployment.annotations_mut().insert(annotation::LEAVING.into(), format!("{}/", Departure::Removed));
            }
            let others = staying().filter(|it| it.owner.bundle != own.owner.bundle).map(|it| it.deployment.clone());
            losing.push((course, before, successor, hold, deployment, Peers::new(others.collect(), HashMap::new())));
        }
        let givers = losing.iter().map(|&(course, before, successor, hold, ref deployment, ref peers)| {
            let own = successor.unwrap_or(before);
            let keeps_all = keeps_resources(deployment, &before.release)
                || course.pair.exit.as_ref().is_some_and(|it| it.keeps_resources);
            let rules = DeletionRules {
                deployment,
                owner: &own.owner,
                lineage: own.release.lineage(),
                wanted: successor.map(|it| ObjectSet::of(&it.release.items, &it.release.notes)).unwrap_or_default(),
                peers,
                clearance: Some(self.clearance),
                hold: hold.clone(),
                keeps_all: successor.is_none() && keeps_all,
                kept: &own.release.notes.kept,
                deletes_crds: own.slot.options().delete_crd_resources,
                agent_namespace: self.agent_namespace,
            };
            Giver { course, before, successor, rules }
        });
        let givers = Vec::from_iter(givers);

        // A Namespace or CRD comes last, since it goes by what becomes of the objects in it.
        let mut dropped = Vec::from_iter(givers.iter().flat_map(Giver::dropped));
        dropped.sort_by_key(|it| it.item.id.is_foundation());
        let mut judged: Vec<(Dropped, Disposal)> = Vec::new();
        for object in dropped {
            let occupants = object.item.id.is_foundation().then(|| occupants(&object, &judged));
            let live = LiveObject::of(&object.manifest);
            let disposal = dispose(&object.item, &live, object.cause, occupants.as_ref(), &object.giver.rules);
            judged.push((object, disposal));
        }
        let objects = judged.iter().filter_map(|(object, disposal)| self.entry_for(object, disposal));
        objects
            .chain(givers.iter().flat_map(Giver::left_crds))
            .chain(givers.iter().flat_map(|giver| giver.delete_hooks(&judged)))
            .collect()
    }

    fn entry_for(&self, object: &Dropped, disposal: &Disposal) -> Option<Entry> {
        let (id, pair) = (&object.item.id, object.giver.course.pair);
        let entry = |outcome| Entry::new(outcome, pair.name).about(id);
        Some(match disposal {
            Disposal::Delete(_) => match (self.doubt_about(object), pair.exit.as_ref().map(|it| it.departure)) {
                (Some(doubt), _) => entry(Outcome::MayDelete).noting(doubt),
                (None, Some(Departure::Removed)) => entry(Outcome::Delete).noting("the bundle is removed"),
                (None, Some(_)) => entry(Outcome::Delete).noting("the bundle no longer targets the cluster"),
                (None, None) => entry(Outcome::Delete),
            },
            Disposal::Hold(HoldReason::Rule(hold)) => entry(Outcome::Hold).noting(hold.awaited()),
            Disposal::Hold(HoldReason::Uninspected | HoldReason::Vacating(_)) => {
                entry(Outcome::MayDelete).noting("unless something in it stays")
            }
            Disposal::Keep(KeepReason::Promised) => entry(Outcome::Keep).noting(why_kept(object)),
            Disposal::HandTo(_) | Disposal::Keep(KeepReason::Wanted) => return None,
            Disposal::Keep(reason) => entry(Outcome::Keep).noting(reason),
        })
    }

    fn doubt_about(&self, Dropped { item, giver, .. }: &Dropped) -> Option<String> {
        let id = &item.id;
        let mut wanted = self.courses.iter().flat_map(|course| &course.after).flat_map(|it| it.release.items.wanted());
        if item.kind.is_none() && wanted.any(|it| (it.group_kind(), &it.name) == (id.group_kind(), &id.name)) {
            return Some(format!("unless {} has no namespace, which only the cluster knows", id.kind));
        }
        if giver.course.lacks.iter().any(|lack| matches!(lack, Lack::ValuesFrom | Lack::Lookup)) {
            return Some("unless the bundle renders it with what it reads from the cluster".into());
        }
        self.doubt.as_ref().map(|doubt| format!("unless {doubt} wants it"))
    }
}

impl<'a> Giver<'a> {
    fn dropped(&'a self) -> Vec<Dropped<'a>> {
        let wanted: HashSet<&ObjectId> = self.successor.iter().flat_map(|it| it.release.items.wanted()).collect();
        let items = self.before.release.items.objects.iter().filter(|item| !wanted.contains(&item.id));
        let mut dropped = Vec::from_iter(items.map(|item| {
            let mut manifest = self.before.manifest(item);
            self.before.owner.mark_release(&mut manifest);
            Dropped { giver: self, item: item.clone(), manifest, cause: Cause::Unwanted }
        }));
        if self.successor.is_none() && self.before.slot.options().delete_namespace {
            let item = home_of(&self.before.release);
            let own = dropped.extract_if(.., |it| it.item.id == item.id).next().map(|it| it.manifest);
            let manifest = own.unwrap_or_else(|| item.stub().value);
            dropped.push(Dropped { giver: self, item, manifest, cause: Cause::ReleaseNamespace });
        }
        dropped
    }

    fn left_crds(&self) -> impl Iterator<Item = Entry> {
        let is_left = |id: &&ObjectId| {
            [Token::used(id), Token::object(id)]
                .iter()
                .all(|it| !self.rules.wanted.has(*it) && self.rules.peers.wanting(*it).is_none())
        };
        let entry =
            |id| Entry::new(Outcome::Keep, self.course.pair.name).about(id).noting("it is from a chart's crds/");
        self.before.release.notes.crds.iter().filter(is_left).map(entry)
    }

    /// They run for an uninstall that goes ahead, and whose objects are not just moving.
    fn delete_hooks(&self, judged: &[(Dropped, Disposal)]) -> Vec<Entry> {
        let own = || judged.iter().filter(|(it, _)| std::ptr::eq(it.giver, self) && !it.item.id.is_foundation());
        let is_moving = own().any(|(it, _)| self.rules.peers.wanting(Token::object(&it.item.id)).is_some());
        let goes_ahead = own().any(|(_, it)| matches!(it, Disposal::Delete(_)))
            || !own().any(|(_, it)| matches!(it, Disposal::Hold(_)));
        let runs =
            self.successor.is_none() && !is_moving && !self.rules.keeps_all && self.rules.hold.is_none() && goes_ahead;
        if runs { hooks(self.before, &[HookEvent::PreDelete, HookEvent::PostDelete]) } else { Vec::new() }
    }
}

/// In the order in which they run.
pub(super) fn hooks(version: &Version, events: &[HookEvent]) -> Vec<Entry> {
    let of_event = |event: &HookEvent| {
        let entry =
            |(item, _): (&Item, _)| Entry::new(Outcome::Hook, &version.owner.bundle).about(&item.id).noting(event);
        Vec::from_iter(version.release.items.hooks_for(*event).into_iter().map(entry))
    };
    events.iter().flat_map(of_event).collect()
}

/// The dropped objects in a Namespace, or of a CRD. Of those that stay wanted, the gate knows by itself.
fn occupants(foundation: &Dropped, judged: &[(Dropped, Disposal)]) -> Occupants {
    let defined = (foundation.manifest.text("spec.group"), foundation.manifest.text("spec.names.kind"));
    let is_crd = foundation.item.id.is_crd();
    let is_within =
        |id: &ObjectId| if is_crd { id.group_kind() == defined } else { id.namespace == foundation.item.id.name };
    let occupant = |(object, disposal): &(Dropped, Disposal)| {
        let live = LiveObject { is_kept: matches!(disposal, Disposal::Keep(_)), ..LiveObject::default() };
        (object.item.id.kind.clone(), Arc::new(live))
    };
    let objects = judged.iter().filter(|(object, _)| is_within(&object.item.id)).map(occupant).collect();
    Occupants { kind: is_crd.then(|| defined.1.into()), objects }
}

/// Which promise keeps the object. The gate says only that there is one.
fn why_kept(Dropped { giver, item, manifest, .. }: &Dropped) -> &'static str {
    if giver.rules.keeps_all || giver.rules.kept.contains(&item.id) {
        "keepResources is set"
    } else if item.id.is_crd() && !giver.before.slot.options().delete_crd_resources {
        "a CRD stays without deleteCRDResources"
    } else if has_keep_policy(manifest) {
        "it has helm.sh/resource-policy: keep"
    } else if is_kept(manifest) {
        "it has the label against pruning"
    } else if item.id.is_crd() {
        "a CRD stays without deleteCRDResources"
    } else {
        "it is a system namespace"
    }
}
