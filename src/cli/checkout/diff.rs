//! `plimsoll diff`.

use std::path::PathBuf;

use clap::Args;
use kube::Config;
use serde_json::{Value, json};
use similar::TextDiff;
use tokio::task::JoinSet;

use super::comparison::Comparison;
use super::flags::{SourceFlags, everywhere};
use super::{Findings, age_keys};
use crate::api::keys::{LOCAL_CLUSTER, LOCAL_NAMESPACE};
use crate::api::{BundleDeployment, Cluster, ClusterGroup, GitRepo, Reason};
use crate::bundle::Settings;
use crate::cli::Exit;
use crate::cli::connection::{Connection, namespace_of, watch};
use crate::cli::output::{self, BAD, BOLD, BUSY, Format, GOOD, styled};
use crate::controllers::settings_of;
use crate::deploy::{Change, Effect, Identities};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Selection, client_for, load_config};
use crate::yaml;

/// Show what pushing this working tree would create, change and prune. Writes nothing
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll diff shop
  plimsoll diff shop -n fleet-default --cluster-name edge-1 --target-context edge-1

Run it in the repository's root. If the GitRepo NAME exists, its paths, targets and options hold.
Encrypted files need SOPS_AGE_KEY_FILE. Secret data and decrypted values are masked.
Exit 0: no difference; 1: a difference, or a failure.")]
pub struct Diff {
    /// The GitRepo's name
    name: String,
    /// The Cluster to compare with
    #[arg(long, value_name = "NAME", default_value = LOCAL_CLUSTER)]
    cluster_name: String,
    /// The kubeconfig of that cluster, if it is not the one that holds the GitRepo
    #[arg(long, value_name = "FILE")]
    target_kubeconfig: Option<PathBuf>,
    /// The context of that cluster
    #[arg(long, value_name = "NAME")]
    target_context: Option<String>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Diff {
    pub async fn run(self) -> Result<Exit> {
        let config = self.connection.config().await?;
        let namespace = namespace_of(self.source.namespace.as_deref(), &config);
        let (client, mut watches) = (client_for(config.clone())?, JoinSet::new());
        let here = || Selection { namespace: Some(namespace.clone()), ..Selection::default() };
        let repo = watch::<GitRepo>(&client, here(), &mut watches).await?.get(&Key::new(&namespace, &self.name));
        let groups = watch::<ClusterGroup>(&client, here(), &mut watches).await?.list();
        let key = Key::new(&namespace, &self.cluster_name);
        let cluster = watch::<Cluster>(&client, here(), &mut watches).await?.get(&key).ok_or_else(|| {
            Failure::new(Reason::SpecInvalid, format!("there is no Cluster {key}; check -n and --cluster-name"))
        })?;
        let mut deployed = Vec::new();
        if !cluster.status.namespace.is_empty() {
            let there = Selection { namespace: Some(cluster.status.namespace.clone()), ..Selection::default() };
            deployed = watch::<BundleDeployment>(&client, there, &mut watches).await?.list();
        }

        let settings = match &repo {
            Some(repo) => age_keys::if_asked_for(age_keys::users_or_none, settings_of(repo, &repo.spec)),
            None => {
                let settings = Settings { namespace, ..self.source.blank(&self.name) }.targeting(vec![everywhere()]);
                age_keys::with(age_keys::users_or_none(), settings)
            }
        };
        let keys = settings.keys();
        let (bundles, mut findings) = self.source.checkout(settings, repo.as_ref().map(|it| &it.spec))?.scan().await?;
        let identities = Identities::new(self.target(config, &key).await?, false)?;
        let spec = repo.as_ref().map(|repo| repo.spec.clone()).unwrap_or_default();
        let comparison = Comparison {
            repo: key.sibling(&self.name),
            spec: &spec,
            bundles: &bundles,
            keys: &keys,
            cluster: &cluster,
            groups: &groups,
            deployed: &deployed,
        };
        let changes = comparison.changes(identities, &mut findings).await;
        self.print(&changes, findings)
    }

    async fn target(&self, management: Config, cluster: &Key) -> Result<Config> {
        if self.target_kubeconfig.is_some() || self.target_context.is_some() {
            let file = self.target_kubeconfig.as_deref().or(self.connection.kubeconfig());
            return load_config(file, self.target_context.as_deref()).await;
        }
        if *cluster == Key::new(LOCAL_NAMESPACE, LOCAL_CLUSTER) {
            return Ok(management);
        }
        let message = format!("Cluster {cluster} is another cluster; pass --target-kubeconfig or --target-context");
        Err(Failure::new(Reason::SpecInvalid, message))
    }

    fn print(&self, changes: &[Change], findings: Findings) -> Result<Exit> {
        let exit = Exit::after(&findings.failures);
        match self.output {
            Format::Json => {
                let mut report = findings.as_json();
                report["changes"] = json!(changes);
                output::print_json(&report)?;
            }
            Format::Text => {
                changes.iter().try_for_each(|change| output::print(&unified(change)))?;
                let count = |effect| format!("{} to {effect}", changes.iter().filter(|it| it.effect == effect).count());
                findings.print();
                output::print(&format!("{}\n", [Effect::Create, Effect::Change, Effect::Prune].map(count).join(", ")))?;
            }
        }
        Ok(if exit == Exit::Fine && !changes.is_empty() { Exit::Finding } else { exit })
    }
}

fn unified(change: &Change) -> String {
    let text = |side: &Value| if side.is_null() { String::new() } else { yaml::to_string(side) };
    let (before, after) = (text(&change.before), text(&change.after));
    let hunks = TextDiff::from_lines(&before, &after).unified_diff().to_string();
    let coloured = hunks.lines().map(|line| match line.chars().next() {
        Some('+') => styled(GOOD, line),
        Some('-') => styled(BAD, line),
        Some('@') => styled(BUSY, line),
        _ => output::plain(line),
    });
    let title = styled(BOLD, format_args!("{} {} (bundle {})", change.effect, change.object, change.bundle));
    std::iter::once(title).chain(coloured).map(|line| line + "\n").collect::<String>() + "\n"
}
