//! The commit to show for a Bundle or a deployment. Its label may be older, under `--commit-labels=changed`.

use super::context::{Context, bundle_of, git_repo_of};
use crate::api::keys::label;
use crate::api::{Bundle, BundleDeployment, GitRepo, StoredCommit};
use crate::bundle::pushes;
use crate::k8s::{Cache, Meta};
use crate::target::commits::running_commit;

#[derive(Clone)]
pub(crate) struct Commits {
    pub git_repos: Cache<GitRepo>,
    pub bundles: Cache<Bundle>,
}

impl Commits {
    pub fn of(context: &Context) -> Self {
        Self { git_repos: context.git_repos.clone(), bundles: context.bundles.clone() }
    }

    pub fn of_bundle(&self, bundle: &Bundle) -> String {
        pushes::commit_of(bundle, self.stored(bundle).as_ref()).into()
    }

    /// The one that its cluster is to run.
    pub fn wanted(&self, deployment: &BundleDeployment) -> String {
        match bundle_of(deployment).and_then(|key| self.bundles.get(&key)) {
            Some(bundle) => pushes::commit_of_deployment(deployment, &bundle, self.stored(&bundle).as_ref()),
            None => deployment.label(label::COMMIT).unwrap_or_default().into(),
        }
    }

    pub fn running(&self, deployment: &BundleDeployment) -> String {
        running_commit(deployment, self.wanted(deployment))
    }

    fn stored(&self, bundle: &Bundle) -> Option<StoredCommit> {
        self.git_repos.get(&git_repo_of(bundle)?)?.status.stored_commit.clone()
    }
}
