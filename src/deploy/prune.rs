//! Deletes what the record lists, is no longer wanted by anyone, and on a live read is still ours.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster::{Kind, Sighting};
use super::object::{Fields, ObjectId};
use super::ownership::Owner;
use super::pass::{CONCURRENT_REQUESTS, Pass};
use super::release::{Item, is_kept, kind_groups};
use super::revision::Revision;
use super::steps::Finding;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::together::together;

/// Fleet's way to exempt a live object.
const PRUNE_LABEL: &str = "objectset.rio.cattle.io/prune";

pub fn is_exempt(live: &Value) -> bool {
    is_kept(live) || live.label(PRUNE_LABEL) == Some("false")
}

impl Pass<'_> {
    /// Deletes this very object, unless it has changed since it was seen.
    pub async fn delete(&self, kind: &Kind, id: &ObjectId, seen: &Sighting) -> Result<()> {
        if !seen.is_deleting {
            match self.api.delete(kind, id, Some(seen)).await? {
                Some(lingering) => drop(self.note_written(id, &lingering)),
                None => drop(self.state().written.remove(id)),
            }
            self.state().deleted.insert(seen.uid.clone());
        }
        if seen.is_guarded { self.set_guard(id, &seen.uid, false).await } else { Ok(()) }
    }

    /// Marks an object as the heir's, who then prunes it even if it drops it before ever applying it.
    async fn hand_over(
        &self,
        kind: &Kind,
        id: &ObjectId,
        seen: &Sighting,
        heir: &Owner,
    ) -> Result<Option<Arc<Sighting>>> {
        let mut patch = json!({"metadata": {"resourceVersion": seen.version.to_string()}});
        heir.mark_as_heir(&mut patch);
        match self.api.merge_patch(kind, id, &patch).await.map_err(Failure::from) {
            // The heir adopts it without the mark as well.
            Err(failure) if !failure.is_retryable() => Ok(None),
            marked => Ok(marked?.as_ref().map(Sighting::of)),
        }
    }
}

impl Revision<'_> {
    pub async fn prune(&self) -> Finding {
        let (items, namespace) = (&self.release.items, self.pass.namespace());
        // A kind that was not served when the revision was recorded may have hidden that an object is still wanted.
        let is_wanted = |old: &ObjectId| {
            let is_same = |new: &Item| {
                (new.id.group_kind(), &new.id.name) == (old.group_kind(), &old.name)
                    && (new.kind.is_none() || new.id.namespace == old.namespace)
            };
            (old.is_namespace() && old.name == namespace)
                || items.objects.iter().any(|new| is_same(new) || old.underlies(&new.id))
        };
        let leftovers: Vec<&Item> = items.leftovers.iter().filter(|item| !is_wanted(&item.id)).collect();
        if leftovers.is_empty() {
            return Finding::default();
        }
        match self.pass.wait_for_siblings(leftovers.iter().copied()) {
            waiting if !waiting.is_clear() => waiting,
            _ => self.remove_all(leftovers).await,
        }
    }

    /// In the reverse of the order of installing. One that is refused holds up only Namespaces and CRDs.
    pub async fn remove_all(&self, items: Vec<&Item>) -> Finding {
        let (foundations, others): (Vec<&Item>, Vec<&Item>) =
            items.into_iter().partition(|item| item.id.is_foundation());
        let mut finding = Finding::default();
        for group in kind_groups(others).into_iter().rev().chain([foundations]) {
            if finding.is_clear() || !group.iter().any(|item| item.id.is_foundation()) {
                let work = group.iter().map(|item| self.remove(item));
                let results = together(CONCURRENT_REQUESTS, work).await.into_iter().zip(group);
                finding.failures.extend(results.filter_map(|(result, item)| Some(item.blame(result.err()?))));
            }
        }
        finding
    }

    async fn remove(&self, item: &Item) -> Result<()> {
        let (pass, discovery) = (self.pass, &self.pass.deployer.discovery);
        // With its kind gone, so is the object.
        let Some(kind) = discovery.kind_in_any_version(&item.api_version, &item.id).await? else { return Ok(()) };
        let id = kind.id(&item.id.namespace, &item.id.name);
        let live = pass.api.get(&kind, &id).await.map_err(Failure::from).inspect_err(|failure| {
            if failure.reason == Reason::KindNotFound {
                discovery.forget();
            }
        });
        let ours = live?.filter(|live| !is_exempt(live)).as_ref().map(Sighting::of).filter(|seen| self.owns(seen));
        let Some(mut seen) = ours else { return Ok(()) };
        if let Some(heir) = pass.heir_to(&id).filter(|_| !id.is_foundation()) {
            let Some(marked) = pass.hand_over(&kind, &id, &seen, &heir).await? else { return Ok(()) };
            seen = marked;
        }
        // Asked again, because the heir may have let go of it too early to find its own mark.
        if pass.is_needed_by_sibling(&id) { Ok(()) } else { pass.delete(&kind, &id, &seen).await }
    }
}
