//! Decides whether one object is to be applied, and as whose.

use serde_json::{Value, json};

use super::cluster::{Kind, Sighting};
use super::manifest;
use super::memory::Known;
use super::object::{Fields, ObjectId, put};
use super::ownership::unmark;
use super::release::Item;
use super::rendering::check_scope;
use super::revision::Revision;
use super::siblings::Stance;
use super::steps::Finding;
use super::write::Write;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;
use crate::k8s::{FIELD_MANAGER, Meta};
use crate::names;

/// The label by which Fleet knows the copies of `downstreamResources`.
const COPY_LABEL: &str = "fleet.cattle.io/bundledeployment";

/// Our right to an object that exists.
pub enum Title {
    Own,
    /// Another's Namespace or CRD: we set our fields, and never delete it.
    Shared,
    Undecided(Finding),
}

impl Item {
    /// Places a failure here. Under `fail-ok` it holds nothing up, unless it says nothing about this object.
    pub fn judge(&self, finding: impl Into<Finding>) -> Finding {
        let Finding { failures, waits } = finding.into();
        let judged = failures
            .into_iter()
            .map(|failure| self.blame(failure))
            .map(|failure| if self.fail_ok && !failure.is_outage() { failure.tolerated() } else { failure });
        Finding { failures: judged.collect(), waits }
    }
}

impl Revision<'_> {
    pub async fn apply(&self, item: &Item) -> Finding {
        item.judge(self.apply_if_due(item).await)
    }

    async fn apply_if_due(&self, item: &Item) -> Result<Finding> {
        let (pass, id) = (self.pass, &item.id);
        let kind = pass.kind_of(item).await?;
        if item.expires && self.is_spent(item, kind).await? {
            return Ok(Finding::default());
        }
        let known = pass.state().known.get(id).cloned().filter(|known| known.basis == self.basis(item));
        let seen = if known.is_some() { pass.look_closely(kind, id).await? } else { pass.look(kind, id).await? };
        if let Some(seen) = seen.as_ref().filter(|seen| self.must_run_again(item, seen)) {
            return self.make_way(kind, id, seen).await;
        }
        let is_in_place = known.zip(seen.as_ref()).is_some_and(|(known, seen)| {
            let is_unchanged = known.content == seen.content
                && known.drift.is_none()
                && self.owns(seen)
                && seen.marks.set_id.as_ref() == Some(&pass.owner.set_id);
            known.uid == seen.uid
                && !seen.is_deleting
                && (is_unchanged || known.applied_by == Some(self.release.revision))
        });
        if is_in_place {
            return Ok(Finding::default());
        }
        self.put_in_place(item, kind, self.marked_manifest(item).await?, seen.as_deref()).await
    }

    pub fn basis(&self, item: &Item) -> u64 {
        fingerprint((item.digest, self.release.notes.force_sync_generation, &self.release.key))
    }

    pub fn owns(&self, seen: &Sighting) -> bool {
        self.pass.owner.owns(&seen.marks, &self.release.notes.former_sets)
    }

    /// As it is sent to the server.
    pub async fn marked_manifest(&self, item: &Item) -> Result<Value> {
        let mut manifest = manifest::applicable(self.manifest(item).await?, &item.id);
        self.pass.owner.mark_set(&mut manifest);
        self.pass.owner.mark_release(&mut manifest);
        if item.id.is_job() {
            super::runs::mark_run(&mut manifest, &self.run_of(item), item.expires);
        }
        Ok(manifest)
    }

    /// `seen` is what the watch shows, which is nothing for an object without our label.
    pub async fn put_in_place(
        &self,
        item: &Item,
        kind: &Kind,
        mut manifest: Value,
        seen: Option<&Sighting>,
    ) -> Result<Finding> {
        let (pass, id) = (self.pass, &item.id);
        check_scope(item, pass.options())?;
        let mut found = None;
        if seen.is_none() {
            match (Write { pass, kind, id, manager: FIELD_MANAGER }).create_if_absent(&manifest).await? {
                Some(created) => return Ok(self.note_applied(item, &created)),
                None => found = pass.api.get(kind, id).await?.as_ref().map(Sighting::of),
            }
        }
        let seen = seen.or(found.as_deref());
        if seen.is_some_and(|seen| seen.is_deleting) {
            pass.expire_in(super::memory::WATCH_LAG);
            return Ok(pass.wait_for(id, "is still being deleted"));
        }
        let manager = match seen.map(|seen| self.title_to(item, seen)).transpose()? {
            Some(Title::Undecided(wait)) => return Ok(wait),
            Some(Title::Own) | None => FIELD_MANAGER.to_owned(),
            Some(Title::Shared) => {
                unmark(&mut manifest);
                format!("{FIELD_MANAGER}-shared-{}", names::key_hash(&pass.owner.set_id))
            }
        };
        match (Write { pass, kind, id, manager: &manager }).apply(manifest.clone(), seen).await {
            Ok(applied) => Ok(self.note_applied(item, &applied)),
            Err(failure) => match seen.filter(|_| failure.reason == Reason::ImmutableField && !id.holds_data()) {
                Some(seen) if pass.helm(|helm| helm.force) => self.make_way(kind, id, seen).await,
                Some(_) | None => Err(self.name_obstacle(&manifest, failure).await),
            },
        }
    }

    fn note_applied(&self, item: &Item, answer: &Value) -> Finding {
        let seen = self.pass.note_written(&item.id, answer);
        let (basis, applied_by) = (self.basis(item), Some(self.release.revision));
        let known =
            Known { basis, uid: seen.uid.clone(), content: seen.content, applied_by, compared: None, drift: None };
        if item.hook.is_none() {
            self.pass.state().known.insert(item.id.clone(), known);
        }
        Finding::default()
    }

    pub fn title_to(&self, item: &Item, seen: &Sighting) -> Result<Title> {
        let (pass, id, marks) = (self.pass, &item.id, &seen.marks);
        let may_take = pass.helm(|helm| helm.take_ownership);
        let bundle_set = marks.set_id.as_deref().filter(|set_id| set_id.starts_with("default-"));
        // Several bundles may have one hook, or copy one Secret. The last to write it answers for it.
        let is_copy = seen.is_copy && self.release.notes.copies.contains(id);
        if self.owns(seen) || is_copy || (item.hook.is_some() && seen.is_hook) {
            return Ok(Title::Own);
        }
        let conflict = match bundle_set.map(|set_id| pass.holder_of(set_id)) {
            // Its bundle is gone, or going.
            Some(None) => return Ok(Title::Own),
            Some(Some(holder)) => match pass.stance_on(&holder, id) {
                Stance::Yields => return Ok(Title::Own),
                _ if id.is_foundation() => return Ok(Title::Shared),
                _ if may_take => return Ok(Title::Own),
                Stance::Undecided(wait) => return Ok(Title::Undecided(wait)),
                Stance::Keeps => format!(
                    "bundles {} and {} both want {id}; remove it from one",
                    holder.name_str(),
                    pass.owner.bundle
                ),
            },
            None if may_take
                || pass.state().known.get(id).is_some_and(|known| known.uid == seen.uid && !id.is_foundation()) =>
            {
                return Ok(Title::Own);
            }
            None if id.is_foundation() => return Ok(Title::Shared),
            None => match &marks.release {
                Some(release) => format!("{id} belongs to the Helm release {release}; remove it there"),
                None => format!("{id} exists, and bundle {} did not create it; delete it", pass.owner.bundle),
            },
        };
        Err(Failure::new(Reason::OwnershipConflict, format!("{conflict}, or set helm.takeOwnership")))
    }

    /// Deletes an object so that the next pass can create it anew.
    pub async fn make_way(&self, kind: &Kind, id: &ObjectId, seen: &Sighting) -> Result<Finding> {
        self.pass.delete(kind, id, seen).await?;
        self.pass.expire_in(if seen.is_deleting { super::memory::WATCH_LAG } else { std::time::Duration::ZERO });
        Ok(self.pass.wait_for(id, "is being replaced"))
    }

    /// A Service that is renamed but keeps its node port is held up by its old self, which is pruned only later.
    async fn name_obstacle(&self, manifest: &Value, failure: Failure) -> Failure {
        let ports = |service: &Value| -> Vec<i64> {
            service.list("spec.ports").iter().map(|port| port.count("nodePort")).filter(|port| *port > 0).collect()
        };
        let wanted = ports(manifest);
        let services = self.release.items.leftovers.iter().filter(|item| item.id.group_kind() == ("", "Service"));
        for (old, kind) in
            services.filter_map(|item| Some((&item.id, item.kind.as_ref()?))).filter(|_| !wanted.is_empty())
        {
            let held = self.pass.api.get(kind, old).await.ok().flatten().as_ref().map(ports).unwrap_or_default();
            if let Some(port) = held.iter().find(|port| wanted.contains(port)) {
                let message = format!(
                    "{failure}; port {port} is held by {old}, which is pruned only afterwards; delete it first"
                );
                return failure.reworded(message);
            }
        }
        failure
    }

    /// Brings `downstreamResources` into the release namespace.
    pub async fn copy_resources(&self) -> Result<Finding> {
        let (pass, nonce) = (self.pass, &self.release.notes.nonce);
        let is_done = pass.state().copied_for == *nonce;
        let mut finding = Finding::default();
        for item in self.release.items.copies.iter().filter(|_| !is_done) {
            let (kind, id) = (pass.kind_of(item).await?, &item.id);
            let late = || Failure::new(Reason::Conflict, format!("{id} has not been copied for this cluster yet"));
            let original = pass.original_of(id).await?.ok_or_else(late)?;
            let mut copy =
                json!({"apiVersion": "v1", "kind": id.kind, "metadata": {"name": id.name, "namespace": id.namespace}});
            for field in ["type", "data", "binaryData"].into_iter().filter(|field| original.has(field)) {
                put(&mut copy, &[field], original.at(field).clone());
            }
            put(&mut copy, &["metadata", "labels", COPY_LABEL], pass.owner.bundle.as_str());
            pass.owner.mark_set(&mut copy);
            let seen = pass.look_closely(kind, id).await?;
            let placed = self.put_in_place(item, kind, copy, seen.as_deref()).await;
            finding.add(item.judge(placed));
        }
        if finding.is_clear() {
            pass.state().copied_for.clone_from(nonce);
        }
        Ok(finding)
    }
}

pub fn is_copy(object: &Value) -> bool {
    object.label(COPY_LABEL).is_some()
}
