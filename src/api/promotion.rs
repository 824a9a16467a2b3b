//! What makes a GitRepo deploy another commit than the head of its branch.

use serde::{Deserialize, Serialize};

use super::deletion::Annotation;
use super::keys::annotation;
use super::{GoDuration, Time};

structs! {
    pub struct Follow {
        /// The GitRepo on which a commit has to be Ready first. It must name the same repository.
        pub git_repo: String,
        /// Its namespace, if that is another.
        pub namespace: String,
        /// For how long the commit must have been Ready there.
        pub soak: Option<GoDuration>,
        /// Each commit also waits for `plimsoll approve`.
        pub approval: bool,
    }

    pub struct Promotion {
        /// The GitRepo that is followed, as namespace/name.
        pub from: String,
        /// The last commit that was let through.
        pub commit: String,
        /// What is waiting, and for what.
        pub message: String,
        /// The commits that have been Ready there and are not yet let through, newest first. Capped.
        pub waiting: Vec<WaitingCommit>,
    }

    pub struct WaitingCommit {
        /// Its soak is over, so it waits only for an approval.
        pub soaked: bool,
    } always {
        pub commit: String,
        /// When its soak began.
        pub since: Time,
        /// When its soak ends.
        pub until: Time,
    }
}

/// The order that `plimsoll rollback` leaves on a GitRepo.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rollback {
    pub to: String,
    /// The order stands for as long as this is the head.
    pub from: String,
    /// Or this one, the head that the controller knew of, if it had yet to fetch `from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetched: Option<String>,
    /// It waits for `plimsoll resume`, which therefore does not end it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub while_paused: bool,
}

impl Rollback {
    pub fn stands_at(&self, head: &str) -> bool {
        self.from == head || self.fetched.as_deref() == Some(head)
    }
}

impl Annotation for Rollback {
    const KEY: &str = annotation::ROLLBACK;
}

/// The commits that `plimsoll approve` has named.
pub(crate) fn approved_commits(repo: &super::GitRepo) -> Vec<&str> {
    let listed = repo.metadata.annotations.as_ref().and_then(|all| all.get(annotation::APPROVED_COMMITS));
    listed.into_iter().flat_map(|listed| listed.split(',')).map(str::trim).collect()
}
