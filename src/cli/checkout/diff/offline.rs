//! The working tree against a commit: reads the checkout and the management cluster, and prints the report.

use std::collections::BTreeSet;
use std::sync::Arc;

use git2::Oid;

use super::compare::{Inputs, compare};
use super::fleet::Fleet;
use super::report::{Base, Entry, Outcome};
use super::side::Scan;
use super::{Diff, Format, Verdict, markdown, no_cluster, text};
use crate::api::{GitRepo, Reason};
use crate::blocking;
use crate::cli::checkout::{Checkout, age_keys, temporary_folder};
use crate::cli::connection::namespace_of;
use crate::cli::output;
use crate::controllers::settings_of;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, client_for};
use crate::sops::Keys;
use crate::source::chart::Charts;
use crate::source::git::GitCache;
use crate::source::git::local::{Fork, LocalRepo, LocalTree};
use crate::source::path::join;

pub(super) async fn run(diff: &Diff) -> Result<Verdict> {
    let config = diff.connection.config().await?;
    let key = Key::new(&namespace_of(diff.source.namespace.as_deref(), &config), &diff.name);
    let client = client_for(config)?;
    let mut fleet = Fleet::read(&client, &key).await?;
    let only = (!diff.all_clusters).then(|| key.sibling(&diff.cluster_name));
    if let Some(only) = only.as_ref().filter(|only| !fleet.clusters.iter().any(|it| Key::of(&**it) == **only)) {
        return Err(no_cluster(only));
    }

    let (repo, warnings) = (fleet.repo.clone(), &mut fleet.warnings);
    let mut spec = repo.as_ref().map(|repo| repo.spec.clone()).unwrap_or_default();
    let refusal = repo.as_ref().and_then(|_| fleet.rules.admit_git_repo(&mut spec).err());
    let settings = match &repo {
        Some(repo) => age_keys::if_asked_for(|| keys_or_stand_ins(warnings), settings_of(repo, &spec)),
        // Every cluster would be taken for a target, on no more than a slip in the name.
        None if diff.all_clusters => {
            return Err(Failure::new(Reason::SpecInvalid, format!("there is no GitRepo {key}; check the name and -n")));
        }
        None => {
            warnings.push(format!("there is no GitRepo {key}, so the flags stand in for its spec"));
            diff.settings_without_repo(&key.namespace, keys_or_stand_ins(warnings))
        }
    };
    let mut checkout = diff.source.checkout(settings, repo.as_ref().map(|_| &spec))?;
    let git = LocalRepo::around(&checkout.root)?;
    move_to_root(&mut checkout, &git, diff.source.has_paths() || repo.is_none());
    let (commit, name) = base(diff, &git, repo.as_deref(), warnings)?;
    let (keys, is_paused) = (checkout.settings.keys(), checkout.settings.paused);
    let (scans, same_submodules) = scan(checkout, commit).await?;
    if diff.all_clusters {
        fleet.widen(&client, &Vec::from_iter(scans.iter().flat_map(|scan| &scan.bundles))).await;
    }

    spec.paused = is_paused;
    let (base, capabilities) = (Base { name, commit: commit.to_string() }, &diff.capabilities);
    let inputs =
        Inputs { repo: key, spec: &spec, base, fleet: &fleet, only, keys: &keys, capabilities, same_submodules };
    let mut report = compare(inputs, scans).await;
    if let Some(refusal) = refusal {
        report.add(Entry::failing(Outcome::Fail, refusal.context("the GitRepo is refused")), &report.clusters.clone());
    }
    match diff.output {
        Format::Text => output::print(&text::of(&report))?,
        Format::Json => output::print_json(&report.as_json())?,
        Format::Markdown => output::print_data(&markdown::of(&report))?,
    }
    Ok(Verdict { failures: report.failures(), has_difference: report.has_difference() })
}

/// Without a key, all but the encrypted values can still be compared.
fn keys_or_stand_ins(warnings: &mut Vec<String>) -> Keys {
    let keys = age_keys::users();
    warnings.extend(keys.as_ref().and_then(Keys::failure).map(Failure::to_string));
    keys.filter(|keys| keys.failure().is_none()).unwrap_or_else(Keys::assumed)
}

/// A GitRepo's paths begin at the repository's root, and the user's in the folder that the command runs in.
fn move_to_root(checkout: &mut Checkout, git: &LocalRepo, are_users_paths: bool) {
    let here = checkout.root.canonicalize().unwrap_or_default();
    let folder = here.strip_prefix(&git.root).map(|folder| folder.to_string_lossy()).unwrap_or_default();
    let paths = checkout.paths.iter_mut().chain(checkout.listed.iter_mut().map(|listed| &mut listed.base));
    paths.filter(|_| are_users_paths).for_each(|path| *path = join(&folder, path));
    checkout.root.clone_from(&git.root);
}

/// The commit, and what to call it.
fn base(diff: &Diff, git: &LocalRepo, repo: Option<&GitRepo>, warnings: &mut Vec<String>) -> Result<(Oid, String)> {
    let Some(name) = &diff.base else {
        let fetched = repo.map(|repo| &repo.status.commit).filter(|commit| !commit.is_empty()).ok_or_else(|| {
            Failure::new(Reason::RevisionNotFound, "the GitRepo has fetched no commit to compare with; pass --base")
        })?;
        let commit =
            git.commit(fetched).map_err(|failure| failure.context("the GitRepo's commit, for want of --base"))?;
        return Ok((commit, "status.commit".into()));
    };
    let (commit, fork) = git.fork_from(name)?;
    warnings.extend(match fork {
        Fork::Named => None,
        Fork::MergeBase => {
            Some(format!("{name} has commits that HEAD lacks, so the base is the last one that both have"))
        }
        Fork::Unrelated => Some(format!("{name} and HEAD have no commit in common, so the base is {name} itself")),
    });
    Ok((commit, name.clone()))
}

/// The base and the working tree, and the submodules that both lack at the same commit.
async fn scan(checkout: Checkout, base: Oid) -> Result<([Scan; 2], BTreeSet<String>)> {
    let cache = temporary_folder()?;
    blocking::run(move || {
        let charts = Charts::new(cache.path(), GitCache::new(cache.path().join("git")));
        let (base, head) = (LocalTree::of(&checkout.root, Some(base))?, LocalTree::of(&checkout.root, None)?);
        let same = base.absent.iter().filter(|(path, commit)| head.absent.get(*path) == Some(commit));
        let same = same.map(|(path, _)| path.clone()).collect();
        Ok(([base, head].map(|tree| Scan::of(&checkout, Arc::new(tree), &charts)), same))
    })
    .await
}
