//! Reads a GitRepo's repository with the credentials that the cluster has for it, if the user may read those.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use super::credentials::users_known_hosts;
use super::{Checkout, Findings, age_keys, temporary_folder};
use crate::api::keys::label;
use crate::api::{Bundle, GitRepo, Policy, Reason};
use crate::blocking;
use crate::controllers::policy::Rules;
use crate::controllers::{branch_of, chart_access, settings_of};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, call, found, segment};
use crate::signature::TrustedKeys;
use crate::sops::Keys;
use crate::source::chart::Charts;
use crate::source::git::{Credentials, GitCache, KnownHosts, Remote, Wanted};
use crate::source::http::Tls;

/// One commit of a GitRepo, as Bundles.
pub struct Built {
    pub commit: String,
    pub subject: String,
    /// The branch's newest commit on the server. `None` for a GitRepo that follows another.
    pub head: Option<String>,
    /// Why the controller will refuse it, as far as that can be seen from here.
    pub rejection: Option<Failure>,
    pub(super) keys: Keys,
    pub(super) bundles: Vec<Bundle>,
    pub(super) findings: Findings,
}

pub(super) async fn secret(client: &Client, key: &Key) -> Result<Option<Secret>> {
    if key.name.is_empty() {
        return Ok(None);
    }
    let secrets = Api::<Secret>::namespaced(client.clone(), &segment(&key.namespace));
    Ok(found(call(format!("read Secret {key}"), secrets.get(&segment(&key.name))).await)?)
}

pub async fn remote_of(client: &Client, repo: &GitRepo) -> Result<Remote> {
    let spec = &repo.spec;
    let name = if spec.client_secret_name.is_empty() { "gitcredential" } else { &spec.client_secret_name };
    let login = match secret(client, &Key::of(repo).sibling(name)).await {
        Err(failure) if failure.reason == Reason::Forbidden && spec.client_secret_name.is_empty() => None,
        answer => answer?,
    };
    Ok(Remote {
        url: spec.repo.clone(),
        credentials: login.as_ref().map(Credentials::from_secret).transpose()?.unwrap_or_default(),
        tls: Tls { ca_bundle: spec.ca_bundle.0.clone(), insecure: spec.insecure_skip_tls_verify },
        known_hosts: login.as_ref().and_then(KnownHosts::from_secret).or_else(users_known_hosts).unwrap_or_default(),
    })
}

/// The commit that the server has now for the GitRepo's branch or revision.
pub(crate) async fn head(client: &Client, repo: &GitRepo) -> Result<String> {
    let (remote, cache, branch) = (remote_of(client, repo).await?, temporary_folder()?, branch_of(&repo.spec));
    blocking::run(move || Ok(GitCache::new(cache.path()).fetch(&remote, &branch)?.commit)).await
}

/// Fetches `revision` and builds its Bundles, as if the GitRepo were not paused.
pub async fn build(client: &Client, repo: &GitRepo, revision: &str) -> Result<Built> {
    let (spec, key, remote) = (&repo.spec, Key::of(repo), remote_of(client, repo).await?);
    let by_path = secret(client, &key.sibling(&spec.helm_secret_name_for_paths)).await?;
    let helm = secret(client, &key.sibling(&spec.helm_secret_name)).await?;
    // Whoever rolls back need not be allowed to read these.
    let readable = async |name: Option<&String>| secret(client, &key.sibling(name?)).await.ok().flatten();
    let stored_keys = readable(spec.decryption.as_ref().map(|it| &it.secret_name)).await;
    let keys = || {
        stored_keys.map_or_else(age_keys::users_or_none, |it| Keys::in_secret(&it, &format!("Secret {}", Key::of(&it))))
    };
    let (policies, mut verify) =
        (Api::<Policy>::namespaced(client.clone(), &segment(&key.namespace)), spec.verify.clone());
    let policies = call("list Policies", policies.list(&Default::default())).await.map(|list| list.items);
    Rules::of_policies(policies.unwrap_or_default()).admit_verify(&mut verify)?;
    let signers = readable(verify.as_ref().map(|it| &it.secret_name)).await;
    let trusted = signers.and_then(|secret| TrustedKeys::in_secret(&secret).ok());
    let mut checkout = Checkout {
        root: Default::default(),
        paths: spec.paths.clone(),
        listed: spec.bundles.clone(),
        settings: crate::bundle::Settings { paused: false, ..age_keys::if_asked_for(keys, settings_of(repo, spec)) },
        access: chart_access(spec, by_path.as_ref(), helm.as_ref())?,
    };
    let (cache, wanted) = (temporary_folder()?, Wanted::pinned(revision));
    let branch = spec.follow.is_none().then(|| branch_of(spec));
    blocking::run(move || {
        let git = GitCache::new(cache.path().join("git"));
        let snapshot = git.fetch(&remote, &wanted)?;
        checkout.settings.labels.insert(label::COMMIT.into(), snapshot.commit.clone());
        let signer =
            trusted.map(|it| it.vouch_for(&snapshot.commit, &snapshot.signatures(&wanted)?, jiff::Timestamp::now()));
        let (rejection, keys) = (signer.and_then(Result::err), checkout.settings.keys());
        let (bundles, findings) = checkout.build(&snapshot, &Charts::new(cache.path(), git.clone()), |_, _| Ok(()));
        let head = branch.and_then(|branch| git.fetch(&remote, &branch).ok()).map(|head| head.commit);
        Ok(Built {
            head,
            subject: snapshot.subject()?,
            commit: snapshot.commit.clone(),
            rejection,
            keys,
            bundles,
            findings,
        })
    })
    .await
}
