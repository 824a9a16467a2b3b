//! What going to another commit would prune, on each cluster of a GitRepo.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Client, Config};
use serde::Serialize;
use tokio::task::JoinSet;

use super::Findings;
use super::comparison::{Comparison, Renderings};
use super::stored::{Built, secret};
use crate::api::{BundleDeployment, Cluster, ClusterGroup, GitRepo, GitRepoSpec, Reason};
use crate::cli::connection::watch;
use crate::controllers::kubeconfig_secret;
use crate::deploy::{Effect, Identities};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Selection, call, client_for, config_of, inline_kubeconfig};
use crate::status::{Reach, reach};

/// Somebody is waiting to roll back, so only this many clusters are asked, and none for long.
const MAX_ASKED_CLUSTERS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prunes {
    /// The clusters, by object.
    pub prunes: BTreeMap<String, BTreeSet<String>>,
    /// The same for clusters that were not asked, where the gate may still keep or hold an object.
    pub may_prune: BTreeMap<String, BTreeSet<String>>,
    /// What would be held or fail, and what could not be found out.
    pub warnings: BTreeSet<String>,
}

impl Prunes {
    pub fn unknown(why: impl std::fmt::Display) -> Self {
        Self { warnings: [format!("what this prunes cannot be shown: {why}")].into(), ..Self::default() }
    }
}

/// Each cluster comes with its deployments.
pub async fn of(
    (client, config): (&Client, &Config),
    repo: &GitRepo,
    built: Built,
    clusters: Vec<(Arc<Cluster>, Vec<Arc<BundleDeployment>>)>,
) -> Result<Prunes> {
    let (mut found, mut renderings, mut asked) = (Prunes::default(), Renderings::default(), 0);
    let groups = groups(client, clusters.iter().map(|(cluster, _)| &**cluster)).await?;
    let spec = GitRepoSpec { paused: false, ..repo.spec.clone() };
    for (cluster, deployed) in &clusters {
        let comparison = Comparison {
            repo: Key::of(repo),
            spec: &spec,
            bundles: &built.bundles,
            keys: &built.keys,
            groups: &groups,
            cluster,
            deployed,
        };
        let (name, mut findings) = (
            Key::of(&**cluster).to_string(),
            Findings { failures: built.findings.failures.clone(), ..Findings::default() },
        );
        let is_direct = !matches!(reach(cluster, Timestamp::now()), Reach::Agent(_));
        asked += usize::from(is_direct);
        let identities = match is_direct && asked <= MAX_ASKED_CLUSTERS {
            true => tokio::time::timeout(CONNECT_TIMEOUT, identities(client, config, cluster)).await.ok().flatten(),
            false => None,
        };
        let mut is_exact = false;
        if let Some(identities) = identities {
            let changes = comparison.changes(identities, &mut findings).await;
            for change in changes.into_iter().filter(|change| change.effect == Effect::Prune) {
                found.prunes.entry(change.object).or_default().insert(name.clone());
            }
            // What the user may not read or try there, the controller still may.
            is_exact = findings.failures.iter().all(|it| it.reason != Reason::Forbidden && !it.is_retryable());
        }
        if !is_exact && built.findings.failures.is_empty() {
            let dropped = comparison.dropped(&mut renderings, &mut findings).await;
            let is_listed = |object: &String| found.prunes.get(object).is_some_and(|clusters| clusters.contains(&name));
            for object in findings.note(dropped).into_iter().flatten().filter(|object| !is_listed(object)) {
                found.may_prune.entry(object).or_default().insert(name.clone());
            }
        }
        found.warnings.extend(findings.failures.iter().map(Failure::to_string).chain(findings.warnings));
    }
    Ok(found)
}

async fn groups<'a>(client: &Client, clusters: impl Iterator<Item = &'a Cluster>) -> Result<Vec<Arc<ClusterGroup>>> {
    let (mut groups, mut watches) = (Vec::new(), JoinSet::new());
    for namespace in clusters.map(|cluster| cluster.metadata.namespace.clone()).collect::<BTreeSet<_>>() {
        groups.extend(
            watch::<ClusterGroup>(client, Selection { namespace, ..Selection::default() }, &mut watches).await?.list(),
        );
    }
    Ok(groups)
}

/// `None` if the cluster cannot be reached from here.
async fn identities(client: &Client, config: &Config, cluster: &Cluster) -> Option<Identities> {
    let config = match reach(cluster, Timestamp::now()) {
        Reach::Local => config.clone(),
        Reach::Direct | Reach::Agent(_) => {
            config_of(inline_kubeconfig(&secret(client, &kubeconfig_secret(cluster)).await.ok()??).ok()?).await.ok()?
        }
    };
    call("read the version", client_for(config.clone()).ok()?.apiserver_version()).await.ok()?;
    Identities::new(config, false).ok()
}
