//! Notices changes to fields that we set, and undoes them if asked to.

mod compare;

use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::compare::{Allowance, Comparison};
use super::apply::Title;
use super::cluster::{Api, Kind, Sighting};
use super::memory::Known;
use super::object::{Fields, ObjectId};
use super::release::Item;
use super::revision::Revision;
use super::write::{self, Write};
use crate::api::{CorrectDrift, ModifiedStatus, Reason};
use crate::error_handling::{Failure, RECHECK_INTERVAL, Result, capped, presentable};
use crate::fingerprint::fingerprint;
use crate::k8s::FIELD_MANAGER;

/// An object that never stops changing is compared no more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LISTED_FIELDS: usize = 10;
const MAX_PATCH_BYTES: usize = 2048;
/// Corrections in a row that are made at once. After them, the wait doubles from the first to the longest.
const FREE_CORRECTIONS: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The recent corrections of one object.
#[derive(Clone, Copy)]
pub struct Corrections {
    count: u32,
    last: Instant,
}

impl Corrections {
    fn wait(self) -> Duration {
        let doublings = self.count.checked_sub(FREE_CORRECTIONS);
        doublings
            .map_or(Duration::ZERO, |doublings| FIRST_WAIT.saturating_mul(1 << doublings.min(16)).min(LONGEST_WAIT))
    }

    /// A minute of peace beyond the wait ends a fight.
    fn is_recent(self) -> bool {
        self.last.elapsed() < self.wait() + RECHECK_INTERVAL
    }
}

/// What `live` would become if `manifest` were applied. If the server will not say, the manifest must do.
pub async fn expected(api: &Api, kind: &Kind, id: &ObjectId, manifest: &Value) -> Result<Value> {
    match write::dry_run(api, kind, id, manifest).await {
        Ok(expected) => Ok(expected),
        Err(refusal) if matches!(refusal.reason(), Reason::ApplyRejected | Reason::ImmutableField) => {
            Ok(manifest.clone())
        }
        Err(refusal) => Err(write::explain(refusal, id, manifest)),
    }
}

fn entry(item: &Item) -> ModifiedStatus {
    let ObjectId { kind, namespace, name, .. } = item.id.clone();
    ModifiedStatus { kind, api_version: item.api_version.clone(), namespace, name, ..ModifiedStatus::default() }
}

impl Revision<'_> {
    /// How the object differs, and what failed in finding that out or in correcting it.
    pub async fn check_drift(&self, item: &Item) -> (Option<ModifiedStatus>, Option<Failure>) {
        let Some(kind) = &item.kind else { return (None, None) };
        let mut drift = match self.drift_of(item, kind).await {
            Ok(Some(drift)) => drift,
            Ok(None) => return (None, None),
            Err(failure) => return (None, Some(failure)),
        };
        let Some(options) = self.correction() else { return (Some(drift), None) };
        let pass = self.pass;
        let recent = pass.state().corrections.get(&item.id).copied().filter(|recent| recent.is_recent());
        if let Some(left) = recent.and_then(|recent| recent.wait().checked_sub(recent.last.elapsed())) {
            pass.expire_in(left);
            drift.changes.push("correction is backing off, because the change keeps coming back".into());
            return (Some(drift), None);
        }
        let corrected = self.correct(item, kind, options).await;
        if !corrected.as_ref().is_err_and(|failure| !failure.housekeeping) {
            let count = recent.map_or(0, |recent| recent.count) + 1;
            pass.state().corrections.insert(item.id.clone(), Corrections { count, last: Instant::now() });
        }
        match corrected {
            Ok(true) => (None, None),
            Ok(false) => (Some(drift), None),
            Err(failure) => (Some(drift), Some(failure)),
        }
    }

    fn correction(&self) -> Option<&CorrectDrift> {
        let spec = &self.pass.deployment.spec;
        spec.correct_drift
            .as_ref()
            .or(spec.options.correct_drift.as_ref())
            .filter(|it| it.enabled && !self.pass.is_held())
    }

    fn allowance(&self, id: &ObjectId) -> Allowance<'_> {
        Allowance::of(self.pass.options().diff.as_ref().map_or(&[], |diff| &diff.compare_patches), id)
    }

    async fn drift_of(&self, item: &Item, kind: &Kind) -> Result<Option<ModifiedStatus>> {
        let (pass, id) = (self.pass, &item.id);
        if item.expires && pass.result(&self.run_of(item), id).await?.is_some() {
            return Ok(None);
        }
        let allowance = self.allowance(id);
        let Some(seen) = pass.look_closely(kind, id).await? else {
            return Ok((!allowance.may_be_missing).then(|| ModifiedStatus { missing: true, ..entry(item) }));
        };
        if !self.owns(&seen) {
            return self.drift_of_anothers(item, kind, &seen).await;
        }
        // A sibling on its way out may have applied it after us.
        if pass.owner.has_inherited(&seen.marks) && !pass.is_held() && !seen.is_deleting {
            self.put_in_place(item, kind, self.marked_manifest(item).await?, Some(&seen)).await?;
            return Ok(None);
        }
        let (basis, rules) = (self.basis(item), fingerprint(&allowance));
        let known = pass.state().known.get(id).cloned().filter(|known| known.basis == basis && known.uid == seen.uid);
        if let Some(known) = &known {
            let (age, has_same_rules) =
                known.compared.map_or((Duration::MAX, true), |(at, old)| (at.elapsed(), old == rules));
            // What excuses a change, such as an autoscaler, may come later than the change.
            let is_valid =
                known.content == seen.content && has_same_rules && (known.drift.is_none() || age < RECHECK_INTERVAL);
            if is_valid || age < SHORTEST_INTERVAL {
                let next =
                    if is_valid { known.drift.as_ref().map(|_| RECHECK_INTERVAL) } else { Some(SHORTEST_INTERVAL) };
                next.into_iter().for_each(|next| pass.expire_in(next.saturating_sub(age)));
                return Ok(known.drift.as_deref().cloned());
            }
        }
        let Some((live, comparison)) = self.compare(item, kind).await?.filter(|_| !item.expires) else {
            return Ok(None);
        };
        let drift = (!comparison.is_equal()).then(|| ModifiedStatus {
            changes: comparison.changes().take(MAX_LISTED_FIELDS).map(|change| presentable(&change)).collect(),
            patch: capped(comparison.masked_patch(MAX_LISTED_FIELDS).to_string(), MAX_PATCH_BYTES),
            ..entry(item)
        });
        drift.iter().for_each(|_| pass.expire_in(RECHECK_INTERVAL));
        let (compared, applied_by) = (Some((Instant::now(), rules)), known.and_then(|known| known.applied_by));
        let known = Known {
            basis,
            uid: live.uid.clone(),
            content: live.content,
            applied_by,
            compared,
            drift: drift.clone().map(Box::new),
        };
        pass.state().known.insert(id.clone(), known);
        Ok(drift)
    }

    /// A shared Namespace or CRD becomes ours when its owner lets go of it. Anything else has been taken from us.
    async fn drift_of_anothers(&self, item: &Item, kind: &Kind, seen: &Sighting) -> Result<Option<ModifiedStatus>> {
        let title = self.title_to(item, seen);
        if !item.id.is_foundation() {
            return Ok(Some(ModifiedStatus { missing: true, exist: true, ..entry(item) }));
        }
        if matches!(title, Ok(Title::Own)) && !self.pass.is_held() && !seen.is_deleting {
            self.put_in_place(item, kind, self.marked_manifest(item).await?, Some(seen)).await?;
        }
        Ok(None)
    }

    /// The server is asked only if the manifest is not found in the object letter for letter.
    async fn compare(&self, item: &Item, kind: &Kind) -> Result<Option<(std::sync::Arc<Sighting>, Comparison)>> {
        let (pass, id) = (self.pass, &item.id);
        let Some(live) = pass.api.get(kind, id).await? else { return Ok(None) };
        let (seen, mut manifest) = (Sighting::of(&live), self.marked_manifest(item).await?);
        write::leave_replicas_to_autoscaler(pass.own_api(), id, &mut manifest, seen.replicas).await?;
        let ignored: Vec<&str> = self.allowance(id).pointers.into_iter().collect();
        let literal = Comparison::new(id, &manifest, live.clone(), manifest.clone(), &ignored);
        if literal.is_equal() {
            return Ok(Some((seen, literal)));
        }
        let expected = expected(&pass.api, kind, id, &manifest).await?;
        if expected.has("metadata.resourceVersion")
            && expected.at("metadata.resourceVersion") != live.at("metadata.resourceVersion")
        {
            return Err(Failure::new(Reason::Conflict, format!("{id} changed while it was being compared")));
        }
        Ok(Some((seen, Comparison::new(id, &manifest, live, expected, &ignored))))
    }

    /// False if it has only begun.
    async fn correct(&self, item: &Item, kind: &Kind, options: &CorrectDrift) -> Result<bool> {
        let (pass, id) = (self.pass, &item.id);
        let compared = self.compare(item, kind).await?;
        let Some((seen, comparison)) = compared.as_ref().filter(|(seen, _)| self.owns(seen)) else {
            let seen = compared.as_ref().map(|(seen, _)| &**seen);
            return Ok(self.put_in_place(item, kind, self.marked_manifest(item).await?, seen).await?.is_clear());
        };
        pass.state().known.remove(id);
        if comparison.is_equal() {
            return Ok(true);
        }
        let patch = comparison.correction();
        match pass.api.merge_patch(kind, id, &patch).await {
            Ok(corrected) => Ok(corrected.map(|corrected| pass.note_written(id, &corrected)).is_some()),
            Err(refusal) if refusal.reason() == Reason::ImmutableField && options.force && !id.holds_data() => {
                self.make_way(kind, id, seen).await.map(|_| false)
            }
            Err(refusal) => Err((Write { pass, kind, id, manager: FIELD_MANAGER }).explain(refusal, &patch).await),
        }
    }
}
