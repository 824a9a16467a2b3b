//! `plimsoll diff`: the working tree against one live cluster, or against a commit for any number of clusters.

mod blind_spots;
mod compare;
mod course;
mod dependencies;
mod fields;
mod fleet;
mod gate;
mod live;
mod markdown;
mod masks;
mod offline;
mod plan;
mod random;
mod rejections;
mod renders;
mod report;
mod secrets;
mod side;
mod site;
#[cfg(test)]
mod tests;
mod text;
mod version;

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::age_keys;
use super::flags::{SourceFlags, everywhere};
use super::stand_in::Capabilities;
use crate::api::Reason;
use crate::api::keys::LOCAL_CLUSTER;
use crate::bundle::Settings;
use crate::cli::connection::Connection;
use crate::cli::{Exit, output};
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;
use crate::sops::Keys;

/// Show what pushing this working tree would create, change and prune. Writes nothing
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll diff shop
  plimsoll diff shop -n fleet-default --cluster-name edge-1 --target-context edge-1
  plimsoll diff shop -n fleet-default --base origin/main --all-clusters -o markdown

Run it in the repository's root. If the GitRepo NAME exists, its paths, targets and options hold.
With --base or --all-clusters it compares two renders, and reads only the cluster that holds the GitRepo.
-o markdown is cut to fit in a comment on a pull request.
Encrypted files need SOPS_AGE_KEY_FILE. Secret data and decrypted values are masked.
Exit 0: no difference; 1: a difference, or a failure.")]
pub struct Diff {
    /// The GitRepo's name
    name: String,
    /// Compare with the commit at which HEAD left this branch, tag or commit, and not with the live cluster
    #[arg(long, value_name = "REF", conflicts_with_all = ["target_kubeconfig", "target_context"])]
    base: Option<String>,
    /// For every cluster that the GitRepo targets. Without --base, compare with the commit that it has fetched
    #[arg(long, conflicts_with_all = ["cluster_name", "target_kubeconfig", "target_context"])]
    all_clusters: bool,
    /// The Cluster to compare with
    #[arg(long, value_name = "NAME", default_value = LOCAL_CLUSTER)]
    cluster_name: String,
    /// The kubeconfig of that cluster, if it is not the one that holds the GitRepo
    #[arg(long, value_name = "FILE")]
    target_kubeconfig: Option<PathBuf>,
    /// The context of that cluster
    #[arg(long, value_name = "NAME")]
    target_context: Option<String>,
    #[command(flatten)]
    capabilities: Capabilities,
    /// Exit 3 on a terminal failure, so that 1 is only a difference
    #[arg(long)]
    detailed_exit_code: bool,
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

/// What the exit code follows from.
struct Verdict {
    failures: Vec<Failure>,
    has_difference: bool,
}

impl Diff {
    pub async fn run(self) -> Result<Exit> {
        let is_offline = self.base.is_some() || self.all_clusters;
        let verdict = if is_offline { offline::run(&self).await } else { live::run(&self).await };
        let verdict = verdict.unwrap_or_else(|failure| {
            output::print_failure(&failure);
            Verdict { failures: vec![failure], has_difference: false }
        });
        Ok(verdict.exit(self.detailed_exit_code))
    }

    /// For a name that no GitRepo has.
    fn settings_without_repo(&self, namespace: &str, keys: Keys) -> Settings {
        let settings = Settings { namespace: namespace.into(), ..self.source.blank(&self.name) };
        age_keys::with(keys, settings.targeting(vec![everywhere()]))
    }
}

impl Verdict {
    fn exit(&self, is_detailed: bool) -> Exit {
        // A deletion that would be held is tolerated, and so no more than a difference.
        let counted = self.failures.iter().filter(|failure| !is_detailed || !failure.tolerated);
        match Exit::after(counted) {
            Exit::Finding if is_detailed => Exit::Failed,
            Exit::Fine if self.has_difference || !self.failures.is_empty() => Exit::Finding,
            exit => exit,
        }
    }
}

fn no_cluster(key: &Key) -> Failure {
    Failure::new(Reason::SpecInvalid, format!("there is no Cluster {key}; check -n and --cluster-name"))
}
