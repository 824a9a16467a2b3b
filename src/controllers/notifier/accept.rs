//! Checks a Notifier's spec, reads its Secret, and finds its sources.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;

use crate::api::deletion::{SourceKind, SourceRef};
use crate::api::{GitRepo, HelmOp, Notifier, NotifierType, Reason};
use crate::controllers::context::Context;
use crate::controllers::{secrets, source};
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta};
use crate::notify::Source;
use crate::notify::forge::Site;
use crate::notify::plan::Interests;
use crate::notify::receiver::Receiver;
use crate::source::git::Address;
use crate::target::Selector;

/// Each takes some 250 bytes of the Notifier's status.
const MAX_SOURCES: usize = 2000;

/// What a Notifier is about.
pub struct Audience {
    pub interests: Interests,
    /// For a forge that is known.
    pub site: Option<Site>,
    pub warnings: Vec<String>,
    /// Each with its URL, less the login.
    git_repos: Vec<(Arc<GitRepo>, String)>,
    helm_ops: Vec<Arc<HelmOp>>,
}

impl Audience {
    pub fn of(context: &Context, notifier: &Notifier) -> Result<Self> {
        let (spec, namespace) = (&notifier.spec, notifier.namespace_str());
        let invalid = |problem: String| Failure::new(Reason::SpecInvalid, problem);
        let kind = spec.kind.ok_or_else(|| invalid("spec.type is not set; set it".into()))?;
        let selector =
            Selector::new(&spec.selector.clone().unwrap_or_default()).map_err(|it| it.context("spec.selector"))?;
        let (mut repos, mut helm_ops) =
            (context.git_repos.in_namespace(namespace), context.helm_ops.in_namespace(namespace));
        repos.retain(|repo| selector.matches(repo.labels()));
        helm_ops.retain(|op| selector.matches(op.labels()) && kind != NotifierType::CommitStatus);
        if repos.len() + helm_ops.len() > MAX_SOURCES {
            return Err(invalid(format!(
                "more than {MAX_SOURCES} sources are picked; share them out with spec.selector"
            )));
        }
        let mut repos = Vec::from_iter(repos.into_iter().map(|repo| (Address::parse(&repo.spec.repo).ok(), repo)));

        let (mut site, mut warnings) = (None, Vec::new());
        if kind == NotifierType::CommitStatus {
            let found = notifier.status.ledger.found_forge.as_ref().filter(|it| it.generation == notifier.generation());
            site = Site::of(spec, found, &Vec::from_iter(repos.iter().filter_map(|(address, _)| address.clone())))?;
            let is_served = |address: &Address| site.as_ref().is_some_and(|site| site.serves(address));
            let strangers = repos.extract_if(.., |(address, _)| !address.as_ref().is_some_and(is_served));
            warnings.extend(
                strangers
                    .map(|(_, repo)| format!("gitrepo/{} is not on this forge, and gets no status", repo.name_str())),
            );
        } else if spec.forge.is_some() || !spec.api_url.is_empty() {
            warnings.push("spec.forge and spec.apiURL are only for the type CommitStatus".into());
        }
        let created = notifier.creation_timestamp().map(|time| time.0).unwrap_or_default();
        Ok(Self {
            interests: Interests { kind, announces_deployments: spec.announce_deployments, created },
            git_repos: repos
                .into_iter()
                .map(|(address, repo)| (repo, address.map(|it| it.to_string()).unwrap_or_default()))
                .collect(),
            helm_ops,
            site,
            warnings,
        })
    }

    /// By their names.
    pub fn sources(&self) -> BTreeMap<String, Source<'_>> {
        let repos = self.git_repos.iter().map(|(it, repo)| {
            let follows_branch = it.spec.follow.is_none() && it.spec.revision.is_empty();
            let of = SourceRef { kind: SourceKind::GitRepo, namespace: it.namespace_str(), name: it.name_str() };
            Source {
                of,
                repo,
                chronicle: &it.status.chronicle,
                branch: if follows_branch { it.spec.branch.trim() } else { "" },
            }
        });
        let helm_ops = self.helm_ops.iter().map(|it| {
            let of = SourceRef { kind: SourceKind::HelmOp, namespace: it.namespace_str(), name: it.name_str() };
            Source { of, repo: "", chronicle: &it.status.chronicle, branch: "" }
        });
        repos.chain(helm_ops).map(|source| (source.name(), source)).collect()
    }

    /// The authorities that a GitRepo trusts its forge by.
    pub fn authorities_of(&self, name: &str) -> &[u8] {
        let mut repos = self.git_repos.iter().map(|(repo, _)| repo).filter(|_| self.site.is_some());
        repos.find(|repo| repo.name_str() == name).map_or(&[], |repo| &repo.spec.ca_bundle.0)
    }
}

/// Also gives a hash of all whose change is worth another try.
pub async fn receiver(context: &Context, notifier: &Notifier, kind: NotifierType) -> Result<(Receiver, u64)> {
    let key = Key::of(notifier).sibling(&notifier.spec.secret_name);
    let secret = secrets::required(&context.secrets, &key, "spec.secretName").await?;
    let mut receiver = Receiver::of(kind, &secret)?;
    let rancher = source::rancher_authorities(context).await?;
    receiver.tls.ca_bundle = [&*receiver.tls.ca_bundle, &rancher].join(&b'\n');
    Ok((receiver, fingerprint((notifier.generation(), secret.revision(), rancher))))
}
