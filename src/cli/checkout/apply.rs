//! `plimsoll apply`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use kube::ResourceExt;
use serde_json::json;
use tokio::task::JoinSet;

use super::flags::SourceFlags;
use super::like_fleet::{self, FleetFlags, with_optional_value};
use super::{Findings, blame, folder_of};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, Reason};
use crate::bundle::{Settings, content, sync};
use crate::cli::connection::{self, Connection};
use crate::cli::{Exit, output};
use crate::controllers::bundle_writer::{Attachments, BundleWriter};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Cache, Key, Lookup, Meta, Selection, client_for, found};

/// Turn folders into Bundles, and store or print them
#[derive(Debug, Args)]
#[command(args_override_self = true, mut_args = with_optional_value)]
#[command(after_help = "Examples:
  plimsoll apply shop apps/web apps/db
  plimsoll apply shop -o -

With --label fleet.cattle.io/repo-name=NAME, the Bundles with that label that were not found again are deleted,
unless a folder failed.

As in fleet apply, NAMESPACE stands in for -n, FLEET_KNOWN_HOSTS for ~/.ssh/known_hosts, and
FLEET_APPLY_CONFLICT_RETRIES is how many times to run while another writer gets in the way.")]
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
    fleet: FleetFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Apply {
    pub async fn run(self) -> Result<Exit> {
        self.fleet.check()?;
        let namespace = like_fleet::namespace(self.source.namespace.as_deref());
        let mut attempts = like_fleet::attempts();
        loop {
            let findings = self.attempt(&namespace).await?;
            if attempts <= 1 || findings.failures.iter().all(|failure| failure.reason != Reason::Conflict) {
                return Ok(findings.print());
            }
            self.fleet.debug("another writer got in the way; running again");
            attempts -= 1;
        }
    }

    async fn attempt(&self, namespace: &str) -> Result<Findings> {
        let settings = Settings { namespace: namespace.into(), ..self.source.blank(&self.name) };
        let checkout = self.source.checkout(settings, None)?;
        let root = checkout.root.clone();
        let owns_set = checkout.settings.labels.get(label::REPO_NAME) == Some(&self.name);
        let (bundles, mut findings) = checkout.scan().await?;
        for bundle in &bundles {
            let files = output::counted(bundle.spec.resources.len(), "file");
            self.fleet.debug(&format!("bundle {} has {files} from {}", Key::of(bundle), folder_of(bundle)));
        }
        match &self.output {
            Some(path) => write(path, &bundles, &mut findings)?,
            None => {
                let stored = self.store(namespace, &root, bundles, owns_set, &mut findings).await;
                findings.note(stored);
            }
        }
        Ok(findings)
    }

    async fn store(
        &self,
        namespace: &str,
        root: &Path,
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

        let mut own = stored.list();
        own.retain(|bundle| owns_set && bundle.label(label::REPO_NAME) == Some(&self.name));
        let plan = sync::plan(
            &own,
            &sync::Findings {
                built: bundles.iter().map(Meta::name_str).collect(),
                unchanged: BTreeSet::new(),
                failed: Vec::new(),
                // A folder that fails may be any of those that seem to be gone.
                unsearched: Vec::from_iter((!findings.failures.is_empty()).then_some(".")),
                unmatched: &findings.unmatched,
                exists: &|path| root.join(path).is_dir(),
            },
        );
        let mut drafts = Vec::new();
        for mut bundle in bundles {
            let whole = bundle.clone();
            let attachments = Attachments::detach(&mut bundle, storage.as_ref()).map_err(|it| blame(&whole, it));
            drafts.extend(findings.note(attachments).map(|attachments| (bundle, attachments)));
        }
        let differs = |bundle: &Bundle| stored.get(&Key::of(bundle)).is_some_and(|old| old.spec != bundle.spec);
        drafts.sort_by_cached_key(|(it, _)| (plan.create.binary_search(&it.name_any()).is_err(), !differs(it)));

        // An object that one Bundle drops may be moving to another, so each is marked incomplete until it is written.
        let changed: Vec<_> =
            drafts.iter().map(|(bundle, _)| bundle).filter(|bundle| owns_set && differs(bundle)).collect();
        if changed.len() > 1 {
            for bundle in &changed {
                annotate(&stored, bundle, annotation::INCOMPLETE, "").await?;
            }
        }
        for (mut bundle, attachments) in drafts {
            // One that an earlier run has marked stays so, or a second failing run would lift the hold.
            let is_marked =
                stored.get(&Key::of(&bundle)).is_some_and(|it| it.annotation(annotation::INCOMPLETE).is_some());
            if let Some(failure) = findings.failures.first().filter(|_| owns_set && (is_marked || differs(&bundle))) {
                bundle.annotations_mut().insert(annotation::INCOMPLETE.into(), failure.to_string());
            }
            let (named, before) =
                (Bundle { metadata: bundle.metadata.clone(), ..Bundle::default() }, stored.get(&Key::of(&bundle)));
            let written = writer.write(bundle, attachments).await.map_err(|failure| blame(&named, failure));
            let effect = match (findings.note(written), before) {
                (None, _) => continue,
                (Some(_), None) => "created",
                (Some(after), Some(before)) if after.revision() == before.revision() => "unchanged",
                (Some(_), Some(_)) => "configured",
            };
            output::print(&format!("bundle/{} {effect}\n", named.name_str()))?;
        }
        if !findings.failures.is_empty() {
            return Ok(());
        }
        for (name, slip) in &plan.delete {
            let Some(bundle) = stored.get(&Key::new(namespace, name)) else { continue };
            if let Some(slip) = slip {
                findings.warnings.push(format!("bundle {name} is not deleted, because {slip}"));
                continue;
            }
            // So that its objects pass the gate as after a push, and not as if a person had deleted it.
            annotate(&stored, &bundle, annotation::REMOVED, "").await?;
            stored.delete(&bundle).await?;
            output::print(&format!("bundle/{name} deleted\n"))?;
        }
        Ok(())
    }
}

async fn annotate(stored: &Cache<Bundle>, bundle: &Bundle, key: &str, value: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    Ok(found(stored.merge_patch(&Key::of(bundle), &patch).await).map(drop)?)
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
