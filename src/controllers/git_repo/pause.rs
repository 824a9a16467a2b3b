//! Pauses the Bundles that a sync does not write again. Otherwise their rollouts would go on, although their GitRepo is
//! paused or their commit is no longer trusted.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::Controller;
use super::accept::Accepted;
use crate::api::keys::annotation;
use crate::api::{Bundle, GitRepo, StoredCommit};
use crate::blocking;
use crate::bundle::pushes::commit_of;
use crate::bundle::sync;
use crate::controllers::policy::Rules;
use crate::error_handling::Failure;
use crate::k8s::{Key, Meta, found};
use crate::source::git::Wanted;

/// Each may have to be fetched. Bundles of further commits count as not trusted.
const MAX_CHECKED_COMMITS: usize = 8;

impl Controller {
    /// Also ends a pause that was passed on before.
    pub(super) async fn pause_held(
        &self,
        accepted: &Accepted,
        held: &[&Arc<Bundle>],
        stored: Option<&StoredCommit>,
    ) -> Vec<Failure> {
        let mut trusted = HashSet::new();
        let commits =
            BTreeSet::from_iter(held.iter().map(|bundle| commit_of(bundle, stored)).filter(|it| !it.is_empty()));
        for commit in commits.into_iter().filter(|_| accepted.trusted.is_some()).take(MAX_CHECKED_COMMITS) {
            if self.is_trusted(accepted, commit).await == Some(true) {
                trusted.insert(commit);
            }
        }
        let mut failures = Vec::new();
        for bundle in held {
            let is_trusted = accepted.trusted.is_none() || trusted.contains(commit_of(bundle, stored));
            failures.extend(self.set_pause(bundle, accepted.spec.paused || !is_trusted).await);
        }
        failures
    }

    /// For a sync that ends before it has a commit. It cannot tell that a pause may end.
    pub(super) async fn pause_all(&self, repo: &GitRepo, failure: Option<&Failure>) -> Vec<Failure> {
        let mut failures = Vec::new();
        if repo.spec.paused || failure.is_some_and(|failure| self.is_about_trusted_keys(repo, failure)) {
            for bundle in self.context.bundles_of_git_repo.get(&Key::of(repo)) {
                if !bundle.is_deleting() && sync::removal(&bundle).is_none() {
                    failures.extend(self.set_pause(&bundle, true).await);
                }
            }
        }
        failures
    }

    fn is_about_trusted_keys(&self, repo: &GitRepo, failure: &Failure) -> bool {
        let (key, mut verify) = (Key::of(repo), repo.spec.verify.clone());
        let _refused = Rules::of(&self.context, &key.namespace).and_then(|rules| rules.admit_verify(&mut verify));
        let secret = verify.map(|verify| format!("Secret {}", key.sibling(&verify.secret_name)));
        !failure.is_retryable() && secret.is_some() && failure.place.object == secret
    }

    async fn is_trusted(&self, accepted: &Accepted, commit: &str) -> Option<bool> {
        let (keys, wanted) = (accepted.trusted.clone()?, Wanted::pinned(commit));
        let snapshot = self.fetch(accepted, wanted.clone()).await.ok()?;
        let check = move || keys.vouch_for(&snapshot.commit, &snapshot.signatures(&wanted)?, jiff::Timestamp::now());
        Some(blocking::run(check).await.is_ok())
    }

    async fn set_pause(&self, stored: &Bundle, is_paused: bool) -> Option<Failure> {
        let bundle = sync::as_paused(stored, is_paused)?;
        let annotations =
            [annotation::PAUSED_WHILE_HELD, annotation::OVERRIDES].map(|key| (key, bundle.annotation(key)));
        let metadata = json!({
            "resourceVersion": stored.metadata.resource_version,
            "annotations": std::collections::BTreeMap::from(annotations),
        });
        let patch = json!({"metadata": metadata, "spec": {"paused": bundle.spec.paused}});
        let patched = found(self.context.bundles.merge_patch(&Key::of(stored), &patch).await);
        patched.err().map(|error| Failure::from(error).in_bundle(stored.name_str()))
    }
}
