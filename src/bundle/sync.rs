//! What has to happen for the stored Bundles of a source to equal its files. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;

use super::overrides::Overrides;
use super::pushes::commit_of;
use crate::api::deletion::{Annotation, Changed, Fetch};
use crate::api::keys::annotation;
use crate::api::{Bundle, ConditionType, Reason, StoredCommit};
use crate::error_handling::Failure;
use crate::k8s::Meta;
use crate::source::path::below;

/// What a search of the files came to.
pub struct Findings<'a> {
    /// The names of the Bundles that were built, and of those that need not be.
    pub built: BTreeSet<&'a str>,
    pub unchanged: BTreeSet<&'a str>,
    /// The folders that gave no Bundle because they failed.
    pub failed: Vec<&'a str>,
    /// The folders that could not be searched, with all that is below them.
    pub unsearched: Vec<&'a str>,
    /// The paths and globs under which there is nothing to deploy.
    pub unmatched: &'a [String],
    /// Whether a folder is among the files at all.
    pub exists: &'a (dyn Fn(&str) -> bool + Sync),
}

/// Each list holds Bundles' names. They are carried out in this order.
#[derive(Debug, Default, PartialEq)]
pub struct SyncPlan {
    pub create: Vec<String>,
    pub update: Vec<String>,
    /// No longer wanted. Each goes once its deployments have passed the gate, which a suspected slip keeps shut.
    pub delete: Vec<(String, Option<String>)>,
    /// They stay as they are, because it is not known what has become of their folders.
    pub hold: Vec<String>,
    /// They only get the new commit's label.
    pub relabel: Vec<String>,
}

pub fn plan(stored: &[Arc<Bundle>], findings: &Findings) -> SyncPlan {
    let names: BTreeSet<&str> = stored.iter().map(|bundle| bundle.name_str()).collect();
    let (update, create) =
        findings.built.iter().map(|name| (*name).to_owned()).partition(|name| names.contains(&**name));
    let relabel = findings.unchanged.iter().map(|name| (*name).to_owned()).collect();
    let mut plan = SyncPlan { create, update, relabel, ..SyncPlan::default() };
    let is_found =
        |bundle: &Bundle| findings.built.contains(bundle.name_str()) || findings.unchanged.contains(bundle.name_str());
    for bundle in stored.iter().filter(|bundle| !bundle.is_deleting() && !is_found(bundle)) {
        let (name, path) = (bundle.name_str().to_owned(), bundle.annotation(annotation::PATH));
        let is_unknown = |path: &str| {
            findings.failed.contains(&path)
                || findings.unsearched.iter().any(|above| *above == "." || below(above, path).is_some())
        };
        // Fleet notes no folder, so any failure may be this Bundle's.
        if path.map_or(!findings.failed.is_empty() || !findings.unsearched.is_empty(), is_unknown) {
            plan.hold.push(name);
            continue;
        }
        // Removing a folder is meant. A path that no longer finds one that is still there may not be.
        let slip = findings.unmatched.first().filter(|_| path.is_none_or(findings.exists));
        plan.delete.push((name, slip.map(|pattern| format!("the path {pattern:?} matches nothing to deploy"))));
    }
    plan
}

/// The paths below which a search has not looked. One that is simply not there hides nothing.
pub fn unsearched(failures: &[Failure], submodules: &[Failure]) -> Vec<String> {
    let hides_something = |failure: &&Failure| failure.reason != Reason::PathNotFound;
    let globs = failures.iter().filter(hides_something).map(|_| ".".to_owned());
    submodules.iter().map(|failure| failure.place.path.clone().unwrap_or_else(|| ".".into())).chain(globs).collect()
}

/// Whether its source no longer has it, and then the suspected slip or an empty text.
pub fn removal(bundle: &Bundle) -> Option<&str> {
    bundle.annotation(annotation::REMOVED)
}

/// A held Bundle with its source's pause, or without it again. `None` if it is as it should be. One that was built
/// paused stays so, since its fleet.yaml may say that.
pub(crate) fn as_paused(stored: &Bundle, is_source_paused: bool) -> Option<Bundle> {
    let was_passed_on = stored.annotation(annotation::PAUSED_WHILE_HELD).is_some();
    let mut bundle = (is_source_paused || was_passed_on).then(|| stored.clone())?;
    let overrides = Overrides::take_from(&mut bundle);
    match (is_source_paused, bundle.spec.paused) {
        (true, true) => return None,
        (true, false) => bundle.annotations_mut().insert(annotation::PAUSED_WHILE_HELD.into(), "true".into()),
        (false, _) => bundle.annotations_mut().remove(annotation::PAUSED_WHILE_HELD),
    };
    bundle.spec.paused = is_source_paused;
    overrides.add_to(&mut bundle);
    Some(bundle)
}

/// The fetch that is being stored, and the one before.
#[derive(Default)]
pub struct Fetches {
    pub before: Fetch,
    pub now: Fetch,
    /// Every folder of the one before is known to have been stored.
    pub was_whole: bool,
    /// The last that was stored whole, if the labels do not tell.
    pub stored: Option<StoredCommit>,
}

impl Fetches {
    /// The last fetch whose drops from this Bundle are all dealt with.
    fn settled(&self, stored: &Bundle) -> Fetch {
        let (report, changed) = (&stored.status.report, Changed::on(stored));
        let is_at_rest = report.observed_generation == stored.generation()
            && report.is_ready()
            && !report.is(ConditionType::Degraded)
            && removal(stored).is_none();
        let has_missed_pushes = !self.was_whole && commit_of(stored, self.stored.as_ref()) != self.before.commit;
        match changed {
            Some(changed) if !is_at_rest => changed.after,
            changed if has_missed_pushes => changed.unwrap_or_default().at,
            Some(_) | None => self.before.clone(),
        }
    }

    /// For a new Bundle. It may take over a removed one's release, with what that still has to delete.
    pub fn inherited<'a>(&self, removed: impl Iterator<Item = &'a Bundle>) -> Fetch {
        removed.map(|bundle| self.settled(bundle)).min_by_key(|fetch| fetch.time).unwrap_or_else(|| self.before.clone())
    }

    /// The note for a Bundle that this fetch changes.
    pub fn changed(&self, stored: Option<&Bundle>, inherited: &Fetch) -> Changed {
        Changed { after: stored.map_or_else(|| inherited.clone(), |it| self.settled(it)), at: self.now.clone() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::keys::label;

    #[rstest::rstest]
    fn a_held_bundle_follows_its_sources_pause_and_keeps_its_own(
        #[values(false, true)] is_built_paused: bool,
        #[values(false, true)] is_paused_by_hand: bool,
    ) {
        let mut held = Bundle::default();
        (held.metadata.annotations, held.spec.paused) = (Some(Default::default()), is_built_paused);
        let mut by_hand = Overrides::default();
        by_hand.paused = is_paused_by_hand;
        by_hand.add_to(&mut held);
        assert_eq!(as_paused(&held, false), None);

        let paused = as_paused(&held, true).unwrap_or(held.clone());
        let mut resumed_by_hand = paused.clone();
        Overrides::take_from(&mut resumed_by_hand);
        assert!(paused.spec.paused && resumed_by_hand.spec.paused && as_paused(&paused, true).is_none());
        assert_eq!(as_paused(&paused, false).unwrap_or(paused), held);
    }

    fn stored(name: &str, path: Option<&str>) -> Arc<Bundle> {
        let annotations = path.map(|path| json!({annotation::PATH: path}));
        Arc::new(serde_json::from_value(json!({"metadata": {"name": name, "annotations": annotations}})).unwrap())
    }

    fn findings<'a>() -> Findings<'a> {
        let (built, unchanged, failed, unsearched) = Default::default();
        Findings { built, unchanged, failed, unsearched, unmatched: &[], exists: &|path| path == "apps/web" }
    }

    /// The Bundle was last changed by commit 2, which followed 1. Commit 5 changes it, and follows 4.
    #[rstest::rstest]
    #[case::at_rest(true, "4", true, "4")]
    #[case::still_deleting(false, "4", true, "1")]
    #[case::only_its_label_is_behind(true, "3", true, "4")]
    #[case::its_folder_was_broken_or_not_stored(true, "3", false, "2")]
    #[case::another_folder_was_broken(true, "4", false, "4")]
    fn a_change_answers_for_the_pushes_that_it_missed(
        #[case] is_ready: bool,
        #[case] label: &str,
        #[case] was_whole: bool,
        #[case] after: &str,
    ) {
        let fetch = |commit: &str| Fetch { commit: commit.into(), ..Fetch::default() };
        let note = Changed { after: fetch("1"), at: fetch("2") }.text();
        let metadata = json!({"labels": {label::COMMIT: label}, "annotations": {Changed::KEY: note}});
        let status = json!({"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]});
        let bundle = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        let fetches = Fetches { before: fetch("4"), now: fetch("5"), was_whole, stored: None };
        assert_eq!(fetches.changed(Some(&bundle), &fetch("0")), Changed { after: fetch(after), at: fetch("5") });
        assert_eq!(fetches.inherited([&bundle].into_iter()), fetch(after));
    }

    #[test]
    fn each_bundle_is_created_updated_relabelled_or_deleted() {
        let stored = ["changed", "same", "gone"].map(|name| stored(name, Some(name)));
        let found = Findings { built: ["new", "changed"].into(), unchanged: ["same"].into(), ..findings() };
        let expected = SyncPlan {
            create: vec!["new".into()],
            update: vec!["changed".into()],
            relabel: vec!["same".into()],
            delete: vec![("gone".into(), None)],
            hold: Vec::new(),
        };
        assert_eq!(plan(&stored, &found), expected);
    }

    #[rstest::rstest]
    #[case::its_folder_failed(Some("apps/web"), &["apps/web"], &[], &[], "hold")]
    #[case::another_folder_failed(Some("apps/db"), &["apps/web"], &[], &[], "delete")]
    #[case::below_a_submodule(Some("apps/db"), &[], &["apps"], &[], "hold")]
    #[case::beside_a_submodule(Some("apps/db"), &[], &["vendor"], &[], "delete")]
    #[case::nothing_was_searched(Some("apps/db"), &[], &["."], &[], "hold")]
    #[case::made_by_fleet(None, &["apps/web"], &[], &[], "hold")]
    #[case::a_glob_lost_it(Some("apps/web"), &[], &[], &["apsp*"], "slip")]
    #[case::the_last_folder_of_a_glob(Some("apps/db"), &[], &[], &["apps/d*"], "delete")]
    #[case::its_path_was_taken_out(Some("apps/web"), &[], &[], &[], "delete")]
    fn a_bundle_that_was_not_found_again(
        #[case] path: Option<&str>,
        #[case] failed: &[&str],
        #[case] unsearched: &[&str],
        #[case] unmatched: &[&str],
        #[case] expected: &str,
    ) {
        let unmatched: Vec<String> = unmatched.iter().map(ToString::to_string).collect();
        let found =
            Findings { failed: failed.into(), unsearched: unsearched.into(), unmatched: &unmatched, ..findings() };
        let planned = plan(&[stored("it", path)], &found);
        let verdict = match planned.delete.first() {
            Some((_, None)) => "delete",
            Some((_, Some(_))) => "slip",
            None => "hold",
        };
        assert_eq!((verdict, planned.hold.len() + planned.delete.len()), (expected, 1));
    }
}
