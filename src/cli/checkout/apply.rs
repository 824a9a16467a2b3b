//! `plimsoll apply`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use clap::Args;
use kube::ResourceExt;
use serde_json::json;
use tokio::task::JoinSet;

use super::flags::SourceFlags;
use super::{Findings, blame};
use crate::api::keys::label;
use crate::api::{Bundle, Reason};
use crate::bundle::content;
use crate::cli::connection::{self, Connection};
use crate::cli::{Exit, output};
use crate::controllers::bundle_writer::{Attachments, BundleWriter};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Lookup, Meta, Selection, client_for};

/// Turn folders into Bundles, and store or print them
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll apply shop apps/web apps/db
  plimsoll apply shop -o -

With --label fleet.cattle.io/repo-name=NAME, the Bundles with that label that were not found again are deleted,
unless a folder failed.")]
pub struct Apply {
    /// What the Bundles' names begin with
    name: String,
    /// Write the Bundles to this file, or with - to standard output, and use no cluster
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Store the files in the registry that this Secret describes
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    oci_registry_secret: String,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Apply {
    pub async fn run(self) -> Result<Exit> {
        let checkout = self.source.checkout(self.source.blank(&self.name), None)?;
        let namespace = checkout.settings.namespace.clone();
        let owns_set = checkout.settings.labels.get(label::REPO_NAME) == Some(&self.name);
        let (bundles, mut findings) = checkout.scan().await?;
        match &self.output {
            Some(path) => write(path, &bundles, &mut findings)?,
            None => {
                let stored = self.store(&namespace, bundles, owns_set, &mut findings).await;
                findings.note(stored);
            }
        }
        Ok(findings.print())
    }

    async fn store(
        &self,
        namespace: &str,
        bundles: Vec<Bundle>,
        owns_set: bool,
        findings: &mut Findings,
    ) -> Result<()> {
        let (client, mut watches) = (client_for(self.connection.config().await?)?, JoinSet::new());
        let selection = Selection { namespace: Some(namespace.into()), ..Selection::default() };
        let stored = connection::watch::<Bundle>(&client, selection.clone(), &mut watches).await?;
        let writer =
            BundleWriter::new(stored.clone(), Lookup::over(connection::watch(&client, selection, &mut watches).await?));
        let storage = writer.storage(&Key::new(namespace, &self.oci_registry_secret)).await?;

        let wanted: HashSet<String> = bundles.iter().map(ResourceExt::name_any).collect();
        for bundle in bundles {
            let before = stored.get(&Key::of(&bundle)).map(|before| before.revision());
            let written = async {
                let mut detached = bundle.clone();
                let attachments = Attachments::detach(&mut detached, storage.as_ref())?;
                writer.write(detached, attachments).await
            };
            let effect = match (findings.note(written.await.map_err(|failure| blame(&bundle, failure))), before) {
                (None, _) => continue,
                (Some(_), None) => "created",
                (Some(after), Some(before)) if after.revision() == before => "unchanged",
                (Some(_), Some(_)) => "configured",
            };
            output::print(&format!("bundle/{} {effect}\n", bundle.name_str()))?;
        }
        for bundle in stored.list().into_iter().filter(|_| owns_set && findings.failures.is_empty()) {
            if bundle.label(label::REPO_NAME) == Some(&self.name) && !wanted.contains(bundle.name_str()) {
                stored.delete(&bundle).await?;
                output::print(&format!("bundle/{} deleted\n", bundle.name_str()))?;
            }
        }
        Ok(())
    }
}

fn write(path: &Path, bundles: &[Bundle], findings: &mut Findings) -> Result<()> {
    let document = |bundle: &Bundle| {
        findings.warnings.extend(content::check_size(bundle).err().map(|failure| blame(bundle, failure).to_string()));
        let mut document = json!(bundle);
        document.as_object_mut().and_then(|fields| fields.remove("status"));
        document
    };
    let text = output::as_documents(&bundles.iter().map(document).collect::<Vec<_>>());
    if path == Path::new("-") {
        return output::print_data(&text);
    }
    std::fs::write(path, text)
        .map_err(|error| Failure::new(Reason::PathNotFound, format!("cannot write {}: {error}", path.display())))
}
