//! The flags that stand in for a GitRepo's spec. They are those of `fleet apply`.

use std::path::PathBuf;

use clap::Args;

use super::credentials::ChartFlags;
use super::{Checkout, paths, read_file};
use crate::api::keys::{LOCAL_NAMESPACE, label};
use crate::api::{BundlePath, ClusterCriteria, CorrectDrift, GitRepoSpec, LabelSelector};
use crate::bundle::{FleetYaml, Settings};
use crate::cli::output;
use crate::error_handling::Result;

#[derive(Debug, Args)]
pub struct SourceFlags {
    /// Folders or globs to scan [default: .]
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// The namespace of the Bundles [default: fleet-local]
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    spec: SpecFlags,
    #[command(flatten)]
    charts: ChartFlags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "As in a GitRepo")]
struct SpecFlags {
    /// A label for every Bundle; repeat it, or separate with commas
    #[arg(short, long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_bundle_label)]
    label: Vec<(String, String)>,
    /// A file with `targets` and `targetRestrictions`
    #[arg(long, value_name = "FILE")]
    targets_file: Option<PathBuf>,
    /// Put every object into this namespace
    #[arg(long, value_name = "NAMESPACE")]
    target_namespace: Option<String>,
    /// Deploy with the rights of this service account
    #[arg(short = 'a', long, value_name = "NAME")]
    service_account: Option<String>,
    /// The commit to label the Bundles with [default: the checkout's HEAD]
    #[arg(long, env = "COMMIT", value_name = "SHA")]
    commit: Option<String>,
    /// Raise this to deploy again although nothing has changed
    #[arg(long, value_name = "NUMBER")]
    sync_generation: Option<i64>,
    /// Stage changes without deploying them
    #[arg(long)]
    paused: bool,
    /// Leave the objects when a Bundle is deleted
    #[arg(long)]
    keep_resources: bool,
    /// Delete the release's namespace when a Bundle is deleted
    #[arg(long)]
    delete_namespace: bool,
    /// Undo changes that others make to the objects
    #[arg(long)]
    correct_drift: bool,
    /// Recreate an object if its drift cannot be undone otherwise
    #[arg(long)]
    correct_drift_force: bool,
    /// Passed on as correctDrift.keepFailHistory
    #[arg(long)]
    correct_drift_keep_fail_history: bool,
    /// Compress every file
    #[arg(short, long)]
    compress: bool,
    /// Take each PATH as one bundle, written FOLDER or FOLDER:OPTIONS-FILE, and search no further
    #[arg(long)]
    driven_scan: bool,
    /// What stands between the folder and its options file
    #[arg(long, value_name = "TEXT", default_value = ":")]
    driven_scan_sep: String,
    /// Take each PATH as one bundle, with this file in it in place of fleet.yaml
    #[arg(short, long, value_name = "FILE")]
    bundle_file: Option<String>,
}

/// As for `fleet apply`, a key alone has an empty value.
fn parse_bundle_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    if key.is_empty() { Err("write it as KEY=VALUE") } else { Ok((key.into(), value.into())) }
}

/// Targets every cluster.
pub fn everywhere() -> ClusterCriteria {
    ClusterCriteria { cluster_selector: Some(LabelSelector::default()), ..ClusterCriteria::default() }
}

impl SourceFlags {
    /// Settings that these flags then add to.
    pub fn blank(&self, name: &str) -> Settings {
        let namespace = self.namespace.as_deref().unwrap_or(LOCAL_NAMESPACE).into();
        Settings { name: name.into(), namespace, ..Settings::default() }
    }

    pub fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Without a path among the flags, those of `repo` hold.
    pub fn checkout(&self, settings: Settings, repo: Option<&GitRepoSpec>) -> Result<Checkout> {
        let spec = &self.spec;
        let split = |path: &String| {
            let parts = path.split_once(&spec.driven_scan_sep).filter(|_| spec.driven_scan);
            let (base, options) = parts.unwrap_or((path, spec.bundle_file.as_deref().unwrap_or_default()));
            (base.to_owned(), options.to_owned())
        };
        let root_alone = [".".to_owned()];
        let (bases, options): (_, Vec<_>) =
            if self.paths.is_empty() { &root_alone } else { &self.paths[..] }.iter().map(split).unzip();
        let (root, bases) = paths::rooted(bases)?;
        let (paths, listed) = match repo.filter(|_| self.paths.is_empty()) {
            Some(repo) => (repo.paths.clone(), repo.bundles.clone()),
            None if spec.driven_scan || spec.bundle_file.as_ref().is_some_and(|file| !file.is_empty()) => {
                let listed = bases.iter().cloned().zip(options).map(|(base, options)| BundlePath { base, options });
                let listed = listed.collect();
                (bases, listed)
            }
            None => (bases, Vec::new()),
        };
        let mut settings = spec.added_to(settings)?;
        let commit = spec.commit.clone().filter(|commit| !commit.is_empty()).or_else(|| paths::head_commit(&root));
        settings.labels.extend(commit.map(|commit| (label::COMMIT.to_owned(), commit)));
        Ok(Checkout { root, paths, listed, settings, access: self.charts.access()? })
    }
}

impl SpecFlags {
    fn added_to(&self, mut settings: Settings) -> Result<Settings> {
        if let Some(path) = &self.targets_file {
            let file = FleetYaml::parse(&read_file("--targets-file", path)?, &path.to_string_lossy())?;
            file.warnings.iter().for_each(|warning| output::print_warning(warning));
            let spec = file.fields.spec;
            (settings.targets, settings.restrictions) = (spec.targets, spec.target_restrictions);
        }
        settings.labels.extend(self.label.iter().cloned());
        let correction = CorrectDrift {
            enabled: true,
            force: self.correct_drift_force,
            keep_fail_history: self.correct_drift_keep_fail_history,
        };
        Ok(Settings {
            target_namespace: self.target_namespace.clone().unwrap_or(settings.target_namespace),
            service_account: self.service_account.clone().unwrap_or(settings.service_account),
            sync_generation: self.sync_generation.unwrap_or(settings.sync_generation),
            correct_drift: self.correct_drift.then_some(correction).or(settings.correct_drift),
            paused: settings.paused || self.paused,
            keep_resources: settings.keep_resources || self.keep_resources,
            delete_namespace: settings.delete_namespace || self.delete_namespace,
            compress: self.compress,
            ..settings
        })
    }
}
