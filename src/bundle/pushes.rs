//! Which commit a Bundle stands for, when a push labels only the Bundles that it changes. No I/O.
//!
//! Pushes are numbered, because two commits do not tell which came first. A GitRepo's status names the last push that
//! was stored whole, and every Bundle that is no newer stands for that push's commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::sync::removal;
use crate::api::deletion::{Annotation, Leaving};
use crate::api::keys::label;
use crate::api::{Bundle, BundleDeployment, Push, ReplacedLabel, StoredCommit};
use crate::fingerprint::stable_hash;
use crate::k8s::Meta;

/// At most 13 kB on each Bundle that the push changes.
const MAX_AWAITED: usize = 200;

/// Which Bundles and BundleDeployments get a new commit's label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum CommitLabels {
    /// Every one, as under Fleet
    #[default]
    All,
    /// Only those that the commit changes
    Changed,
}

fn number_of(object: &impl Meta) -> i64 {
    Push::on(object).map_or(0, |push| push.number)
}

/// The newest commit whose sync has labelled it, whether or not it could be built from that.
pub(crate) fn last_label(object: &impl Meta) -> Option<&str> {
    object.label(label::KEPT_AT).or(object.label(label::COMMIT))
}

/// The newest commit that is known to give this Bundle. `stored` is from its GitRepo's status.
pub(crate) fn commit_of<'a>(bundle: &'a Bundle, stored: Option<&'a StoredCommit>) -> &'a str {
    match stored {
        Some(stored) if bundle.label(label::KEPT_AT).is_none() && number_of(bundle) <= stored.number => {
            stored.unwritten.get(bundle.name_str()).unwrap_or(&stored.commit)
        }
        Some(_) | None => bundle.label(label::COMMIT).unwrap_or_default(),
    }
}

/// The same for one of its deployments, which may not have been written from the Bundle's newest version yet.
pub(crate) fn commit_of_deployment(
    deployment: &BundleDeployment,
    bundle: &Bundle,
    stored: Option<&StoredCommit>,
) -> String {
    if deployment.label(label::COMMIT) == bundle.label(label::COMMIT) {
        commit_of(bundle, stored).into()
    } else {
        commit_before(deployment, bundle)
    }
}

/// What a deployment's label stood for until the push that has written `newer`.
fn commit_before(deployment: &BundleDeployment, newer: &Bundle) -> String {
    let own = deployment.label(label::COMMIT).unwrap_or_default();
    let replaced = Push::on(newer).and_then(|push| push.replaced).filter(|replaced| replaced.label == own);
    replaced.map_or_else(|| own.into(), |replaced| replaced.commit)
}

/// A sync that reads the newest commit again takes no new number.
pub(crate) fn number_for(commit: &str, bundles: &[Arc<Bundle>], stored: Option<&StoredCommit>) -> i64 {
    let labelled = bundles.iter().map(|bundle| (number_of(&**bundle), last_label(&**bundle) != Some(commit)));
    let known = labelled.chain(stored.map(|stored| (stored.number, stored.commit != commit)));
    match known.max() {
        Some((newest, false)) => newest,
        Some((newest, true)) => newest.saturating_add(1),
        None => 1,
    }
}

/// For [`Push::awaits`]: the Bundles that this push may change, and those whose last change is still on its way.
pub(crate) fn awaited(
    number: i64,
    bundles: &[Arc<Bundle>],
    is_unchanged: impl Fn(&Bundle) -> bool,
    deployments_of: impl Fn(&Bundle) -> Vec<Arc<BundleDeployment>>,
) -> Option<BTreeMap<String, i64>> {
    let mut awaited = BTreeMap::new();
    for bundle in bundles {
        let is_behind = |it: &Arc<BundleDeployment>| {
            it.annotation(Push::KEY) != bundle.annotation(Push::KEY) && Leaving::of(it).is_none()
        };
        if !is_unchanged(bundle) {
            awaited.insert(bundle.name_str().to_owned(), number);
        } else if deployments_of(bundle).iter().any(is_behind) {
            awaited.insert(bundle.name_str().to_owned(), number_of(&**bundle));
        }
    }
    (awaited.len() <= MAX_AWAITED).then_some(awaited)
}

/// `push` as it is noted on a Bundle, which was `old` until now.
pub(crate) fn noted_on(push: &Push, old: Option<&Bundle>, stored: Option<&StoredCommit>) -> Push {
    let replaced = old.map(|old| ReplacedLabel {
        label: old.label(label::COMMIT).unwrap_or_default().into(),
        commit: commit_of(old, stored).into(),
    });
    Push { replaced: replaced.filter(|it| it.label != it.commit), ..push.clone() }
}

/// Whether a deployment with another commit label is about to get the push `own`, which a sibling has got.
pub(crate) fn is_awaited(other: &BundleDeployment, own: Option<&Push>) -> bool {
    match own {
        Some(Push { awaits: Some(awaits), .. }) => {
            awaits.get(other.name_str()).is_some_and(|it| number_of(other) < *it)
        }
        Some(Push { awaits: None, number, .. }) => number_of(other) < *number,
        // Every deployment gets every label; or the other has been changed since that was so.
        None => other.annotation(Push::KEY).is_none(),
    }
}

/// The names of the Bundles that a sibling's note waits for in vain, unless they get a label. The push that was to
/// change one may have been taken back, or its note may not have been able to say which.
pub(crate) fn still_awaited(bundles: &[Arc<Bundle>]) -> HashSet<String> {
    let (mut of_all, mut of_each) = (0, HashMap::<String, i64>::new());
    for push in bundles.iter().filter_map(|bundle| Push::on(&**bundle)) {
        if push.awaits.is_none() {
            of_all = of_all.max(push.number);
        }
        for (name, number) in push.awaits.unwrap_or_default() {
            of_each.entry(name).and_modify(|highest| *highest = number.max(*highest)).or_insert(number);
        }
    }
    let is_behind =
        |it: &&Arc<Bundle>| number_of(&***it) < of_all.max(of_each.get(it.name_str()).copied().unwrap_or(0));
    bundles.iter().filter(is_behind).map(|bundle| bundle.name_str().to_owned()).collect()
}

/// For [`StoredCommit::hash`]. The Bundles that are on their way out go without a push, so they do not count.
pub(crate) fn hash_of(bundles: &[Arc<Bundle>]) -> String {
    let staying = bundles.iter().filter(|bundle| !bundle.is_deleting() && removal(bundle).is_none());
    let hashes = staying.map(|bundle| stable_hash(&[bundle.name_str(), last_label(&**bundle).unwrap_or_default()]));
    format!("{:x}", hashes.fold(0, u64::wrapping_add))
}

/// Whether these are the Bundles that `commit` has left: none is yet to be written, and none is of a later push.
pub(crate) fn are_all_of(commit: &str, bundles: &[Arc<Bundle>], stored: Option<&StoredCommit>) -> bool {
    bundles.iter().all(|bundle| bundle.is_deleting() || last_label(&**bundle) == Some(commit))
        || stored.is_some_and(|stored| {
            stored.commit == commit && stored.unwritten.is_empty() && stored.hash == hash_of(bundles)
        })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    /// `web@b2` is the object `web` with the label `b`, from push 2. With `web@b2+c` it is kept back at `c`.
    fn object<K: serde::de::DeserializeOwned>(text: &str) -> Arc<K> {
        let (name, rest) = text.split_once('@').unwrap();
        let (rest, kept_at) = rest.split_once('+').map_or((rest, None), |(rest, at)| (rest, Some(at)));
        let (commit, number) = rest.split_at(1);
        let mut labels = json!({label::COMMIT: commit});
        kept_at.into_iter().for_each(|at| labels[label::KEPT_AT] = at.into());
        let note = |number: i64| json!({Push::KEY: json!({"number": number, "awaits": {}}).to_string()});
        let annotations = number.parse().map_or(Value::Null, note);
        serde_json::from_value(json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}}))
            .unwrap()
    }

    fn bundles(text: &str) -> Vec<Arc<Bundle>> {
        text.split_whitespace().map(object).collect()
    }

    /// Push 3 brought `c`.
    fn stored() -> StoredCommit {
        StoredCommit { commit: "c".into(), number: 3, hash: hash_of(&bundles("db@a1 web@c3")), ..Default::default() }
    }

    #[rstest]
    #[case::unchanged("web@a1", "c")]
    #[case::from_before_the_switch("web@a", "c")]
    #[case::changed("web@c3", "c")]
    #[case::ahead_of_the_status("web@d4", "d")]
    #[case::rolled_back_ahead_of_the_status("web@a4", "a")]
    #[case::broken("web@b3+c", "b")]
    fn a_bundle_stands_for(#[case] bundle: &str, #[case] commit: &str) {
        assert_eq!(commit_of(&object(bundle), Some(&stored())), commit);
    }

    #[test]
    fn a_deployment_that_is_yet_to_be_written_stands_for_the_commit_before() {
        let (old, mut new) = (object::<Bundle>("web@a1"), Arc::unwrap_or_clone(object::<Bundle>("web@d4")));
        let push = noted_on(&Push { number: 4, ..Push::default() }, Some(&old), Some(&stored()));
        new.metadata.annotations = Some([(Push::KEY.into(), push.text())].into());
        let commit = |deployment| commit_of_deployment(&object(deployment), &new, Some(&stored()));
        assert_eq!([commit("web@a1"), commit("web@d4"), commit("web@z0")], ["c", "d", "z"]);
    }

    #[rstest]
    #[case::a_new_commit("db@a1", "d", 4)]
    #[case::the_same_again("db@a1", "c", 3)]
    #[case::a_sync_that_was_cut_short("db@a1 web@d4", "d", 4)]
    #[case::back_from_one("db@a1 web@d4", "c", 5)]
    #[case::two_that_the_status_missed("db@d4 web@a5+e", "f", 6)]
    fn a_push_is_numbered(#[case] stored_bundles: &str, #[case] commit: &str, #[case] number: i64) {
        assert_eq!(number_for(commit, &bundles(stored_bundles), Some(&stored())), number);
    }

    /// Push 4 changes `web` and `api`. `db` was changed by push 3, which has not reached its deployment.
    #[rstest]
    #[case::changed_too("api@a1", true)]
    #[case::it_has_arrived("api@d4", false)]
    #[case::changed_again_since("api@e5", false)]
    #[case::unchanged("cache@a1", false)]
    #[case::an_earlier_change_is_on_its_way("db@a1", true)]
    #[case::that_has_arrived("db@c3", false)]
    fn a_deployment_awaits(#[case] other: &str, #[case] expected: bool) {
        let is_unchanged = |bundle: &Bundle| ["db", "cache"].contains(&bundle.name_str());
        let deployments = |bundle: &Bundle| vec![object(&format!("{}@a1", bundle.name_str()))];
        let awaits = awaited(4, &bundles("web@a1 api@a1 db@c3 cache@a1"), is_unchanged, deployments);
        assert_eq!(is_awaited(&object(other), Some(&Push { number: 4, awaits, replaced: None })), expected);
    }

    #[rstest]
    #[case::none(json!({}), "")]
    #[case::one_that_was_changed_after_all(json!({"api": 4}), "")]
    #[case::one_whose_change_was_taken_back(json!({"db": 4, "api": 4}), "db")]
    #[case::any(Value::Null, "db")]
    fn an_unchanged_bundle_is_labelled_for_a_note_that_awaits(#[case] awaits: Value, #[case] expected: &str) {
        let mut all = bundles("web@d4 api@d4 db@a1");
        let note = json!({"number": 4, "awaits": awaits}).to_string();
        Arc::make_mut(&mut all[0]).metadata.annotations = Some([(Push::KEY.into(), note)].into());
        assert_eq!(Vec::from_iter(still_awaited(&all)).join(" "), expected);
    }

    #[test]
    fn a_bundle_that_could_not_be_written_stays_where_it_was() {
        let stored = StoredCommit { unwritten: [("db".into(), "b".into())].into(), ..stored() };
        let all = bundles("db@a1 web@c3");
        assert_eq!(Vec::from_iter(all.iter().map(|bundle| commit_of(bundle, Some(&stored)))), ["b", "c"]);
        assert!(!are_all_of("c", &all, Some(&stored)));
    }

    #[test]
    fn without_a_list_every_older_deployment_is_awaited() {
        let many = Vec::from_iter((0..=MAX_AWAITED).map(|index| object(&format!("b{index}@a1"))));
        let push = Push { number: 4, awaits: awaited(4, &many, |_| false, |_| Vec::new()), replaced: None };
        assert_eq!(["db@a1", "db@e5"].map(|other| is_awaited(&object(other), Some(&push))), [true, false]);
        assert_eq!(["db@a", "db@e5"].map(|other| is_awaited(&object(other), None)), [true, false]);
    }

    #[rstest]
    #[case::as_it_left_them("db@a1 web@c3", "c", true)]
    #[case::all_labelled("db@d web@a+d", "d", true)]
    #[case::a_change_is_not_in_the_cache_yet("db@a1 web@a1", "c", false)]
    #[case::nor_is_a_new_bundle("db@a1", "c", false)]
    #[case::the_next_push_has_begun("db@d4 web@c3", "c", false)]
    #[case::the_next_push_has_been_fetched("db@a1 web@c3", "d", false)]
    fn another_shard_knows_the_bundles_of_a_commit(#[case] cached: &str, #[case] commit: &str, #[case] is_so: bool) {
        assert_eq!(are_all_of(commit, &bundles(cached), Some(&stored())), is_so);
    }
}
