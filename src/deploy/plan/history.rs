//! What a new record takes over from earlier ones, and when those go.

use std::sync::Arc;

use super::planning::Planning;
use super::step::{Planned, Write, all};
use crate::api::DeploymentOptions;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::record::Status;
use crate::deploy::model::record::notes::{FormerRelease, Notes, Operation};
use crate::deploy::model::release::Release;
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::results::Results;
use crate::deploy::model::secrecy::Secrecy;
use crate::names;
use crate::render::Skipped;

const DEFAULT_MAX_HISTORY: usize = 2;

/// The revisions whose objects a new one answers for: the newest of each release, and older ones that it hides.
pub fn earlier<'a>(cx: &Planning<'a>) -> Planned<Vec<&'a Release>> {
    let (start, mut earlier) = (&cx.facts.start, Vec::new());
    for newest in start.latest.iter().chain(&start.others) {
        earlier.push(&**newest);
        if newest.covers_its_history() {
            continue;
        }
        for labels in cx.facts.history(&newest.key)?.iter().rev().filter(|labels| labels.revision < newest.revision) {
            let older = cx.facts.release(&newest.key, labels.revision)?;
            earlier.extend(older.map(|older| &**older));
            if older.is_some_and(|older| older.covers_its_history()) {
                break;
            }
        }
    }
    Ok(earlier)
}

/// The number of the last revision of this release that was deployed.
pub fn last_good(cx: &Planning) -> Planned<Option<u32>> {
    let Some(latest) = &cx.facts.start.latest else { return Ok(None) };
    if latest.status == Status::Deployed {
        return Ok(Some(latest.revision));
    }
    let older = cx.facts.history(&latest.key)?.iter().filter(|labels| labels.revision < latest.revision);
    Ok(older.filter(|labels| labels.status == Status::Deployed).map(|labels| labels.revision).next_back())
}

/// The pending revision of `rendering`. It covers the old objects and the new. `earlier` is newest first.
pub fn draft(
    owner: &Owner,
    options: &DeploymentOptions,
    rendering: &Rendering,
    earlier: &[&Release],
    notes: Notes,
) -> Release {
    let own = || earlier.iter().filter(|release| release.key == owner.release);
    let revision = own().next().map_or(1, |latest| latest.revision.saturating_add(1));
    let mut items = rendering.items.clone();
    items.leftovers = items.leftovers_of(earlier.iter().map(|release| &release.items));

    let unfinished = || earlier.iter().filter(|release| !release.is_settled() || !release.items.leftovers.is_empty());
    let bundles = earlier.iter().filter_map(|release| release.bundle.as_deref());
    let sets = bundles.map(|bundle| names::scoped_set_id(bundle, &owner.scope.0));
    let sets = sets.chain(earlier.iter().filter_map(|release| release.set_id.clone()));
    let mut former_sets: Vec<_> = sets.chain(unfinished().flat_map(|it| it.notes.former_sets.clone())).collect();
    former_sets.retain(|set| *set != owner.set_id);
    former_sets.sort();
    former_sets.dedup();
    let mut former_releases = Vec::<FormerRelease>::new();
    let inherited = unfinished().flat_map(|release| release.notes.former_releases.clone());
    for former in earlier.iter().map(|release| release.as_former()).chain(inherited) {
        let is_listed = former_releases.iter().any(|listed| former.key() == listed.key());
        if former.key() != owner.release && !is_listed {
            former_releases.push(former);
        }
    }

    // Another name, namespace or bundle amounts to removing the release, which `keepResources` is about.
    let is_removed = |release: &Release| {
        release.key != owner.release || release.bundle.as_ref().is_some_and(|it| *it != owner.bundle)
    };
    let protecting = earlier.iter().filter(|it| is_removed(it) && (it.keeps_resources || options.keep_resources));
    let protected: Vec<_> = (protecting.flat_map(|release| release.items.inventory().map(|item| &item.id)))
        .chain(earlier.iter().flat_map(|release| &release.notes.kept))
        .collect();
    let kept = items.leftovers.iter().map(|item| &item.id).filter(|id| protected.contains(id)).cloned().collect();

    // With nothing to compare with, only the name in a skipped document holds a deletion.
    let before =
        earlier.first().and_then(|release| Some((release.notes.skipped.as_ref()?, &release.notes.newly_skipped)));
    let newly_skipped = before.and_then(|(skipped, newly)| {
        let is_new = |it: &&Skipped| !skipped.contains(it) || (newly.as_ref() == Some(it) && it.name.is_none());
        rendering.skipped.iter().find(is_new).cloned()
    });

    let notes = Notes {
        revision,
        nonce: rendering.nonce.clone(),
        force_sync_generation: options.force_sync_generation,
        delete_namespace: options.delete_namespace,
        delete_crds: options.delete_crd_resources,
        copies: items.copies.iter().map(|item| item.id.clone()).collect(),
        crds: rendering.crds.iter().map(|(item, _)| item.id.clone()).collect(),
        skipped: Some(rendering.skipped.clone()),
        warnings: rendering.warnings.clone(),
        decrypted_files: rendering
            .encrypted
            .iter()
            .filter(|(_, why)| why.is_none())
            .map(|(file, _)| file.clone())
            .collect(),
        short_of_keys: rendering.short_of_keys.clone(),
        former_sets,
        former_releases,
        kept,
        newly_skipped,
        ..notes
    };
    let lingering = earlier.iter().map(|it| &it.secrecy.own).chain(unfinished().map(|it| &it.secrecy.former));
    let former = lingering.flat_map(|decrypted| decrypted.values()).cloned().collect();
    Release {
        secrecy: Secrecy { own: rendering.decrypted.clone(), former },
        key: owner.release.clone(),
        revision,
        resource_version: 0,
        status: Status::pending(notes.operation).0,
        bundle: Some(owner.bundle.clone()),
        set_id: Some(owner.set_id.clone()),
        service_account: None,
        keeps_resources: options.keep_resources,
        is_readable: true,
        is_by_hand: false,
        notes,
        items,
    }
}

/// Writes the pending record, before anything is applied.
pub fn begin<T>(cx: &Planning, draft: Release, rendering: &Arc<Rendering>) -> Planned<T> {
    let release = Release { service_account: cx.facts.start.service_account.clone(), ..draft };
    Err(cx.facts.write(Write::BeginRecord(Box::new(release), rendering.clone())))
}

/// Supersedes and trims older revisions. Until the newest is deployed, the last good one stays to go back to, and so
/// does a former release.
pub fn tidy(cx: &Planning, newest: &Release) -> Planned<()> {
    let limit = usize::try_from(cx.helm(|helm| helm.max_history)).ok().filter(|limit| *limit > 0);
    let older: Vec<_> = cx.facts.history(&newest.key)?.iter().filter(|it| it.revision < newest.revision).collect();
    let surplus = (older.len() + 1).saturating_sub(limit.unwrap_or(DEFAULT_MAX_HISTORY));
    all(older.into_iter().enumerate().map(|(position, labels)| {
        let is_last_good = labels.status == Status::Deployed && newest.status != Status::Deployed;
        let is_done =
            || cx.facts.memory.tidied.contains(&(newest.key.clone(), labels.revision, labels.resource_version));
        match (position < surplus, labels.status == Status::Deployed || labels.status.is_pending()) {
            (false, false) => Ok(()),
            _ if is_last_good || is_done() => Ok(()),
            (true, _) => cx.facts.once(Write::DeleteRecord(newest.key.clone(), labels.revision)),
            (false, true) => cx.facts.once(Write::Supersede(labels.clone())),
        }
    }))?;
    let is_deployed = newest.status == Status::Deployed && newest.notes.operation != Operation::Rollback;
    let succeeded = cx.facts.start.others.iter().filter(|former| is_deployed && newest.succeeds(former));
    succeeded.into_iter().try_for_each(|former| forget(cx, former))
}

/// The newest record goes last, so that a crash leaves the release to be found again.
pub fn forget(cx: &Planning, newest: &Release) -> Planned<()> {
    let key = &newest.key;
    let older = cx.facts.history(key)?.iter().filter(|labels| labels.revision < newest.revision);
    all(older.map(|labels| cx.facts.once(Write::DeleteRecord(key.clone(), labels.revision))))?;
    if !cx.facts.results(key)?.is_empty() {
        return Err(cx.facts.write(Write::StoreResults(key.clone(), Results::default())));
    }
    cx.facts.once(Write::DeleteRecord(key.clone(), newest.revision))
}
