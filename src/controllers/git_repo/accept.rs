//! Checks a GitRepo's spec against the policies, and reads the Secrets that it names.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;

use crate::api::keys::label;
use crate::api::{GitRepo, GitRepoSpec, Reason};
use crate::bundle::{Decrypting, Settings, default_target};
use crate::controllers::context::Context;
use crate::controllers::policy::Rules;
use crate::controllers::{config, secrets, source};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta};
use crate::signature::TrustedKeys;
use crate::source::chart::{Access, AccessByPath, Scope};
use crate::source::git::{Address, Credentials, KnownHosts, Remote, Wanted};
use crate::source::http::Tls;

pub const DEFAULT_CREDENTIALS: &str = "gitcredential";
const DEFAULT_POLLING_INTERVAL: Duration = Duration::from_secs(15);

pub struct Accepted {
    /// With the policies' defaults.
    pub spec: GitRepoSpec,
    pub remote: Remote,
    pub wanted: Wanted,
    pub settings: Settings,
    pub chart_access: AccessByPath,
    pub storage: Option<Arc<Secret>>,
    /// `None` if commits need not be signed.
    pub trusted: Option<Arc<TrustedKeys>>,
    /// The resource versions of the Secrets that Bundles are made with.
    pub secret_versions: [Option<u64>; 5],
    /// A webhook has asked for this sync.
    pub is_prompted: bool,
}

pub fn polling_interval(spec: &GitRepoSpec) -> Option<Duration> {
    let interval = source::polling_interval(spec.polling_interval.as_ref()).ok().flatten();
    (!spec.disable_polling).then(|| interval.unwrap_or(DEFAULT_POLLING_INTERVAL))
}

/// Fleet polls the revision but deploys the branch, so a GitRepo that moves here may change what it runs.
pub(super) fn warning(spec: &GitRepoSpec) -> Option<String> {
    let (branch, revision) = (spec.branch.trim(), spec.revision.trim());
    (!branch.is_empty() && !revision.is_empty() && branch != revision).then(|| {
        format!(
            "spec.revision {revision:?} is deployed, where Fleet would take spec.branch {branch:?}; remove one of them"
        )
    })
}

pub async fn accept(context: &Context, repo: &GitRepo) -> Result<Accepted> {
    let key = Key::of(repo);
    let mut spec = repo.spec.clone();
    Rules::of(context, &key.namespace)?.admit_git_repo(&mut spec)?;
    Address::parse(&spec.repo)?;
    source::polling_interval(spec.polling_interval.as_ref())?;

    let secret = async |name: &str, field: &str, default: Option<&str>| {
        secrets::named_or_default(&context.secrets, &key.sibling(name), field, default).await
    };
    let login = secret(&spec.client_secret_name, "spec.clientSecretName", Some(DEFAULT_CREDENTIALS)).await?;
    let by_path = secret(&spec.helm_secret_name_for_paths, "spec.helmSecretNameForPaths", None).await?;
    let helm = secret(&spec.helm_secret_name, "spec.helmSecretName", None).await?;
    let storage = context.writer.storage(&key.sibling(&spec.oci_registry_secret)).await?;
    let signers = match spec.verify.as_ref().map(|verify| &verify.secret_name) {
        Some(name) => secret(named(name, "spec.verify")?, "spec.verify.secretName", None).await?,
        None => None,
    };
    let (mut settings, mut age_keys) = (settings_of(repo, &spec), None);
    if let Some(Decrypting { secret_name, keys }) = &mut settings.decryption {
        let secret = key.sibling(named(secret_name, "spec.decryption")?);
        (age_keys, *keys) = secrets::age_keys(&context.secrets, &secret).await?;
    }
    let authorities = source::rancher_authorities(context).await?;
    let shared_hosts = shared_known_hosts(context).await?;
    let own_hosts =
        login.as_deref().and_then(KnownHosts::from_secret).filter(|_| !context.settings.skip_host_key_checks);

    let mut chart_access = chart_access(&spec, by_path.as_deref(), helm.as_deref())?;
    for access in chart_access.each_mut() {
        access.fall_back_on_ca(&authorities);
        if access.known_hosts.is_empty() || context.settings.skip_host_key_checks {
            access.known_hosts = shared_hosts.clone();
        }
    }
    let ca_bundle = if spec.ca_bundle.0.is_empty() { authorities } else { spec.ca_bundle.0.clone() };
    Ok(Accepted {
        is_prompted: false,
        remote: Remote {
            url: spec.repo.clone(),
            credentials: login.as_deref().map(Credentials::from_secret).transpose()?.unwrap_or_default(),
            tls: Tls { ca_bundle, insecure: spec.insecure_skip_tls_verify },
            known_hosts: own_hosts.unwrap_or(shared_hosts),
        },
        wanted: branch_of(&spec),
        settings,
        trusted: signers.as_deref().map(TrustedKeys::in_secret).transpose()?.map(Arc::new),
        secret_versions: [&by_path, &helm, &storage, &signers, &age_keys]
            .map(|secret| secret.as_deref().map(Meta::revision)),
        chart_access,
        storage,
        spec,
    })
}

/// A block whose field was misspelt arrives empty, and must not pass for none.
fn named<'a>(secret_name: &'a str, block: &str) -> Result<&'a str> {
    let unnamed = || Failure::new(Reason::SpecInvalid, format!("{block} names no Secret; set its secretName"));
    Some(secret_name).filter(|name| !name.is_empty()).ok_or_else(unnamed)
}

pub(crate) fn branch_of(spec: &GitRepoSpec) -> Wanted {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    Wanted { branch: given(&spec.branch), revision: given(&spec.revision) }
}

/// From the Secrets that `helmSecretNameForPaths` and `helmSecretName` name.
pub(crate) fn chart_access(
    spec: &GitRepoSpec,
    by_path: Option<&Secret>,
    helm: Option<&Secret>,
) -> Result<AccessByPath> {
    let mut all = match (by_path, helm) {
        (Some(secret), _) => AccessByPath::from_secret(secret)?,
        (None, Some(secret)) => Access::from_secret(secret)?.into(),
        (None, None) => AccessByPath::default(),
    };
    let scope = Scope::from_regex(&spec.helm_repo_url_regex)?;
    for access in all.each_mut() {
        access.scope = scope.clone();
        access.tls.insecure |= spec.insecure_skip_tls_verify;
    }
    Ok(all)
}

/// `spec` is the GitRepo's, perhaps with defaults filled in. The age keys are left to be filled in.
pub fn settings_of(repo: &GitRepo, spec: &GitRepoSpec) -> Settings {
    let settings = Settings {
        name: repo.name_str().into(),
        namespace: repo.namespace_str().into(),
        labels: source::labels_of(repo, label::REPO_NAME),
        target_namespace: spec.target_namespace.clone(),
        service_account: spec.service_account.clone(),
        paused: spec.paused,
        keep_resources: spec.keep_resources,
        delete_namespace: spec.delete_namespace,
        correct_drift: spec.correct_drift.clone(),
        sync_generation: spec.force_sync_generation,
        decryption: spec
            .decryption
            .as_ref()
            .map(|it| Decrypting { secret_name: it.secret_name.clone(), ..Decrypting::default() }),
        ..Settings::default()
    };
    settings.targeting(if spec.targets.is_empty() { vec![default_target()] } else { spec.targets.clone() })
}

async fn shared_known_hosts(context: &Context) -> Result<KnownHosts> {
    if context.settings.skip_host_key_checks {
        return Ok(KnownHosts::accept_any());
    }
    config::known_hosts(context).await
}
