//! Which other GitRepos an object may be moving to, because they get the same commits.

use std::sync::Arc;

use crate::api::deletion::Fetch;
use crate::api::{GitRepo, GitRepoSpec};
use crate::controllers::git_repo::{MAX_CHAIN, leader_of};
use crate::k8s::Key;
use crate::source::git::Address;

pub type Find<'a> = &'a dyn Fn(&Key) -> Option<Arc<GitRepo>>;

/// `has_met` says whether `one` is, or has just been, at a commit.
pub fn follow_the_same(one: &GitRepo, other: &GitRepo, has_met: impl Fn(&str) -> bool) -> bool {
    let (ours, theirs) = (&one.spec, &other.spec);
    let is_same_ref = match (ours.revision.is_empty(), ours.branch.is_empty() || theirs.branch.is_empty()) {
        _ if ours.follow.is_some() || theirs.follow.is_some() || ours.revision != theirs.revision => false,
        (false, _) => true,
        (true, is_default) => ours.branch == theirs.branch || (is_default && has_met(&other.status.commit)),
    };
    is_same_ref && have_one_repository(ours, theirs)
}

fn have_one_repository(ours: &GitRepoSpec, theirs: &GitRepoSpec) -> bool {
    let place = |url: &str| Address::parse(url).ok().map(|address| address.repository());
    ours.repo == theirs.repo || place(&ours.repo).is_some_and(|ours| Some(ours) == place(&theirs.repo))
}

/// Two followers that are as many promotions away from one branch. With the same folders, nothing can move between
/// them.
pub fn are_of_one_stage(one: &GitRepo, other: &GitRepo, find: Find) -> bool {
    let (ours, theirs) = (&one.spec, &other.spec);
    if (&ours.paths, &ours.bundles) == (&theirs.paths, &theirs.bundles) || !have_one_repository(ours, theirs) {
        return false;
    }
    let mut leaders = leader_of(one).zip(leader_of(other));
    for _ in 0..MAX_CHAIN {
        let Some((ours, theirs)) = leaders else { return false };
        // Of a leader that is missing, nothing is known.
        let Some((one, other)) = find(&ours).zip(find(&theirs)).filter(|_| ours != theirs) else { return true };
        if follow_the_same(&one, &other, |_| true) {
            return true;
        }
        leaders = leader_of(&one).zip(leader_of(&other));
    }
    false
}

/// Whether the follower `other` is known to be at or past a commit that `one` has fetched.
pub fn has_reached(other: &GitRepo, one: &GitRepo, dropped: &Fetch, find: Find) -> bool {
    let (theirs, commit) = (&other.status.commit, dropped.commit.as_str());
    let is_later_in = |repo: &GitRepo| {
        let mut history = repo.status.chronicle.history.iter().filter(|entry| !entry.rollback);
        history.any(|entry| entry.commit == *theirs) && history.any(|entry| entry.commit == commit)
    };
    // The commit may have left the history of `one` by now.
    let own = &one.status.chronicle;
    let is_long_past =
        own.entry(commit).is_none() && own.entry(theirs).is_some_and(|entry| entry.seen_at > dropped.time);
    let mut waiting = one.status.promotion.iter().flat_map(|promotion| &promotion.waiting);
    let is_later = is_later_in(other)
        || is_later_in(one)
        || leader_of(other).and_then(|key| find(&key)).is_some_and(|leader| is_later_in(&leader))
        || waiting.any(|it| it.commit == *theirs);
    theirs == commit || (other.status.rolled_back_from.is_empty() && (is_later || is_long_past))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Its name, its leader or branch, and its folder.
    fn repo(name: &str) -> Option<Arc<GitRepo>> {
        let (_, spec) = [
            ("s-apps", json!({"branch": "main", "paths": ["apps"]})),
            ("s-infra", json!({"branch": "main", "paths": ["infra"]})),
            ("dev", json!({"branch": "dev", "paths": ["infra"]})),
            ("p-apps", json!({"follow": {"gitRepo": "s-apps"}, "paths": ["apps"]})),
            ("p-infra", json!({"follow": {"gitRepo": "s-infra", "approval": true}, "paths": ["infra"]})),
            ("p-more", json!({"follow": {"gitRepo": "s-apps", "soak": "1h"}, "paths": ["more"]})),
            ("p-twin", json!({"follow": {"gitRepo": "s-apps"}, "paths": ["apps"]})),
            ("p-dev", json!({"follow": {"gitRepo": "dev"}, "paths": ["infra"]})),
            ("p-later", json!({"follow": {"gitRepo": "p-apps"}, "paths": ["later"]})),
            ("p-lost", json!({"follow": {"gitRepo": "absent"}, "paths": ["lost"]})),
        ]
        .into_iter()
        .find(|(known, _)| *known == name)?;
        serde_json::from_value(json!({"metadata": {"name": name, "namespace": "team"}, "spec": spec})).unwrap()
    }

    /// Histories are newest first, and the giver's is `e d c b`.
    #[rstest::rstest]
    #[case::at_it("c b", "c", true)]
    #[case::before_it("b", "c", false)]
    #[case::past_it_but_behind_the_giver("d b", "c", true)]
    #[case::ahead_of_the_giver("f c", "c", true)]
    #[case::it_has_left_the_history("b", "a", true)]
    #[case::nothing_is_known("z", "c", false)]
    fn a_follower_has_reached_a_commit(#[case] theirs: &str, #[case] commit: &str, #[case] expected: bool) {
        let with = |commits: &str| -> GitRepo {
            let history = Vec::from_iter(
                commits.split(' ').map(|commit| json!({"commit": commit, "seenAt": "2026-01-01T00:00:00Z"})),
            );
            serde_json::from_value(json!({"metadata": {}, "status": {"commit": commits[..1], "history": history}}))
                .unwrap()
        };
        assert_eq!(
            has_reached(&with(theirs), &with("e d c b"), &Fetch { commit: commit.into(), ..Fetch::default() }, &|_| {
                None
            }),
            expected
        );
    }

    #[rstest::rstest]
    #[case::its_leader("s-apps", false)]
    #[case::a_leader_on_the_same_branch("p-infra", true)]
    #[case::the_same_leader("p-more", true)]
    #[case::the_same_folders("p-twin", false)]
    #[case::another_branch("p-dev", false)]
    #[case::its_own_follower("p-later", false)]
    #[case::a_missing_leader("p-lost", true)]
    fn a_follower_shares_its_stage(#[case] other: &str, #[case] expected: bool) {
        let (one, other) = (repo("p-apps").unwrap(), repo(other).unwrap());
        assert_eq!(are_of_one_stage(&one, &other, &|key| repo(&key.name)), expected);
        assert!(!follow_the_same(&one, &other, |_| true));
    }
}
