//! The commands that work on a checkout: `apply`, `render`, `lint` and `diff`; and the preview of a rollback.

mod age_keys;
mod apply;
mod comparison;
mod credentials;
mod diff;
mod flags;
mod like_fleet;
mod lint;
mod paths;
pub(super) mod prunes;
mod render;
mod stand_in;
pub(super) mod stored;
mod watched;

use std::collections::BTreeSet;

use kube::ResourceExt;

pub use self::apply::Apply;
pub use self::diff::Diff;
pub use self::lint::Lint;
pub use self::render::Render;
use self::stand_in::StandIn;
use super::{Exit, output};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleDeployment, BundlePath, DeploymentOptions, Reason};
use crate::bundle::content::{DOWNLOADS, Manifest};
use crate::bundle::{Builder, Folder, Settings, discover, name_conflicts, nothing_found, sync, values};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::render::{Rendered, Request};
use crate::sops::Keys;
use crate::source::chart::{AccessByPath, Charts};
use crate::source::directory::DirectoryTree;
use crate::source::git::GitCache;
use crate::source::tree::FileTree;
use crate::target::rollout::{self, Action};
use crate::target::{self, Candidate, Target};

/// What to scan, and how.
struct Checkout {
    root: std::path::PathBuf,
    paths: Vec<String>,
    listed: Vec<BundlePath>,
    settings: Settings,
    access: AccessByPath,
}

type Build = fn(&Checkout, &dyn FileTree, &Charts) -> (Vec<Bundle>, Findings);
/// An extra check of each folder that has been built. A folder that fails it gives no Bundle.
type FolderCheck = fn(&dyn FileTree, &Folder) -> Result<()>;

#[derive(Default)]
struct Findings {
    failures: Vec<Failure>,
    warnings: Vec<String>,
    /// The paths and globs under which there is nothing to deploy.
    unmatched: Vec<String>,
    gaps: Gaps,
}

/// Where a scan may have missed a Bundle.
#[derive(Default)]
struct Gaps {
    /// The folders that gave none because they failed.
    failed: Vec<String>,
    /// The paths below which it has not looked.
    unsearched: Vec<String>,
    /// Those of them that are submodules, each with why.
    submodules: Vec<Failure>,
    /// The Bundles that have no files, and do not set `allowEmpty`.
    empty: Vec<Bundle>,
}

impl Findings {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|failure| self.failures.push(failure)).ok()
    }

    /// The same fault is often met once for each target.
    fn without_repeats(mut self) -> Self {
        let (mut failures, mut warnings) = (BTreeSet::new(), BTreeSet::new());
        self.failures.retain(|failure| failures.insert(failure.to_string()));
        self.warnings.retain(|warning| warnings.insert(warning.clone()));
        self
    }

    fn print(self) -> Exit {
        let Self { failures, warnings, .. } = self.without_repeats();
        warnings.iter().for_each(|warning| output::print_warning(warning));
        failures.iter().for_each(output::print_failure);
        Exit::after(&failures)
    }

    fn as_json(&self) -> serde_json::Value {
        let failure = |failure: &Failure| {
            let mut entry = serde_json::json!(failure.place);
            entry["reason"] = failure.reason.to_string().into();
            entry["class"] = failure.class().to_string().into();
            entry["message"] = failure.message().into();
            entry
        };
        serde_json::json!({"failures": Vec::from_iter(self.failures.iter().map(failure)), "warnings": self.warnings})
    }
}

impl Checkout {
    /// The Bundles have their values inline. A folder that fails is left out, and holds up no other.
    async fn scan(self) -> Result<(Vec<Bundle>, Findings)> {
        self.scan_by(|checkout, tree, charts| checkout.build(tree, charts, |_, _| Ok(()))).await
    }

    async fn scan_by(self, build: Build) -> Result<(Vec<Bundle>, Findings)> {
        let cache = temporary_folder()?;
        let charts = Charts::new(cache.path(), GitCache::new(cache.path().join("git")));
        Ok(crate::blocking::run(move || build(&self, &DirectoryTree::new(&self.root), &charts)).await)
    }

    fn build(&self, tree: &dyn FileTree, charts: &Charts, check: FolderCheck) -> (Vec<Bundle>, Findings) {
        let downloads = charts.downloads();
        let found = discover(tree, &self.paths, &self.listed);
        let unsearched = sync::unsearched(&found.failures, &found.unsearched);
        let gaps = Gaps { unsearched, submodules: found.unsearched, ..Gaps::default() };
        let mut findings =
            Findings { failures: found.failures, warnings: found.warnings, unmatched: found.unmatched, gaps };
        let builder = Builder { tree, settings: &self.settings, downloads: &downloads, access: &self.access };
        let (mut bundles, mut may_be_empty) = (Vec::new(), false);
        for folder in &found.folders {
            let built = builder.build(folder).and_then(|built| check(tree, folder).map(|()| built));
            let Some(built) = findings.note(built) else {
                findings.gaps.failed.push(folder.shown().into());
                continue;
            };
            findings.warnings.extend(built.warnings);
            may_be_empty |= built.bundle.spec.options.allow_empty;
            if !built.bundle.spec.resources.is_empty() {
                bundles.push((built.bundle, folder));
            } else if !built.bundle.spec.options.allow_empty {
                findings.gaps.empty.push(built.bundle);
            }
        }
        let conflicts = name_conflicts(bundles.iter().map(|(bundle, folder)| (bundle.name_str(), *folder)));
        let namesakes = bundles.extract_if(.., |(bundle, _)| conflicts.contains_key(bundle.name_str()));
        findings.gaps.failed.extend(namesakes.map(|(_, folder)| folder.shown().into()));
        findings.failures.extend(conflicts.into_values());
        if bundles.is_empty() && findings.failures.is_empty() && !may_be_empty {
            findings.failures.push(nothing_found(&self.paths));
        }
        (bundles.into_iter().map(|(bundle, _)| bundle).collect(), findings)
    }
}

fn temporary_folder() -> Result<tempfile::TempDir> {
    tempfile::tempdir().map_err(|error| {
        Failure::new(Reason::StorageUnavailable, format!("cannot create a temporary folder: {error}; check TMPDIR"))
    })
}

/// The Bundle's folder, for messages. Empty for the root.
fn path_of(bundle: &Bundle) -> &str {
    bundle.annotation(annotation::PATH).filter(|path| *path != ".").unwrap_or_default()
}

/// As `path_of`, with `.` for the root.
fn folder_of(bundle: &Bundle) -> &str {
    bundle.annotation(annotation::PATH).unwrap_or(".")
}

fn has_remote_chart(bundle: &Bundle) -> bool {
    bundle.spec.resources.iter().any(|resource| resource.name.starts_with(DOWNLOADS))
}

/// Names the Bundle's folder in a failure that names no file of the checkout. A remote chart's files are not in it.
fn blame(bundle: &Bundle, mut failure: Failure) -> Failure {
    if has_remote_chart(bundle) {
        failure.place.path = None;
    }
    let is_placed = failure.place.path.as_deref().is_some_and(|path| failure.message().contains(path));
    if !is_placed {
        failure = failure.in_file(folder_of(bundle), None);
    }
    failure.in_bundle(bundle.name_str())
}

/// What the controller would give this cluster, with values inline. `None` if the cluster is not targeted.
fn deployment_for(bundle: &Bundle, cluster: &Candidate, findings: &mut Findings) -> Result<Option<BundleDeployment>> {
    let (stored, targets) = targets_of(bundle, std::slice::from_ref(cluster))?;
    findings.warnings.extend(target::warnings(&targets));
    let Some(target) = targets.first() else { return Ok(None) };
    target.desired.clone()?;
    Ok(target::deployment(&stored, target, None, Action::Promote))
}

/// The Bundle as the controller would read it back, and the candidates that it targets.
fn targets_of<'a>(bundle: &Bundle, candidates: &'a [Candidate<'a>]) -> Result<(Bundle, Vec<Target<'a>>)> {
    // Values reach the controller through a Secret, and what that does to them is part of the deployment ID.
    let mut stored = bundle.clone();
    let secret = values::extract(&mut stored.spec)?;
    values::restore(&mut stored.spec, &secret)?;
    let targets = target::resolve(&stored, &Manifest::of(&stored.spec.resources).id(), candidates)?;
    rollout::plan(&stored.spec, &targets, &vec![None; targets.len()])?;
    Ok((stored, targets))
}

async fn render_offline(
    bundle: &Bundle,
    deployment: &BundleDeployment,
    cluster: &StandIn,
    keys: &Keys,
) -> Result<Rendered> {
    let content_id = target::content_ids(&deployment.spec).next().unwrap_or_default();
    let request = Request {
        name: &deployment.name_any(),
        path: path_of(bundle),
        files: &crate::render::files(&bundle.spec.resources)?,
        options: &deployment.spec.options,
        chart_version: &crate::render::chart_version(bundle.label(label::COMMIT), content_id),
        revision: 1,
        is_upgrade: false,
        kube_version: &cluster.capabilities.kube_version(),
        kubeconfig: None,
    };
    crate::render::render_assuming(&request, &cluster.capabilities.api_versions, keys).await
}

fn reads_values_from_cluster(options: &DeploymentOptions) -> bool {
    options.helm.as_ref().is_some_and(|helm| !helm.values_from.is_empty())
}

/// `flag` is the one that named the file.
fn read_file(flag: &str, path: &std::path::Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| Failure::new(Reason::PathNotFound, format!("{flag} {}: {error}", path.display())))
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}
