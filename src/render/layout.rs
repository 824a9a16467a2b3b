//! Which renderers a Bundle's files and options call for, and the paths among those files.

use super::Files;
use crate::api::{DeploymentOptions, Reason};
use crate::bundle::content::download_folder;
pub use crate::bundle::content::{CHART_FILE, DOWNLOADS};
use crate::error_handling::{Failure, Result};
use crate::source::path::{base_name, clean, join, parent};

pub const KUSTOMIZATION_FILE: &str = "kustomization.yaml";

/// Directories are relative to the Bundle, whose own is `""`.
pub struct Layout<'a> {
    pub chart: Option<&'a str>,
    pub kustomization: Option<String>,
}

impl<'a> Layout<'a> {
    pub fn of(files: &'a Files, options: &DeploymentOptions) -> Self {
        let kustomization =
            clean(kustomize_dir(options)).filter(|directory| files.contains_key(&join(directory, KUSTOMIZATION_FILE)));
        Self { chart: local_chart(files, options).or_else(|| downloaded_chart(files, options)), kustomization }
    }

    pub fn is_raw(&self) -> bool {
        self.chart.is_none() && self.kustomization.is_none()
    }

    /// The chart that the options name, if the files do not hold it.
    pub fn missing_chart<'o>(&self, options: &'o DeploymentOptions) -> Option<&'o str> {
        Some(chart_reference(options)).filter(|chart| self.chart.is_none() && !chart.is_empty())
    }

    /// Options that have no effect on these files.
    pub fn warnings(&self, options: &DeploymentOptions) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(chart) = self.missing_chart(options) {
            warnings.push(format!("helm.chart {chart:?} has no {CHART_FILE}, so the bundle is rendered without Helm"));
        }
        let directory = kustomize_dir(options);
        if self.kustomization.is_none() && !directory.is_empty() {
            warnings.push(format!(
                "kustomize.dir {directory:?} has no {KUSTOMIZATION_FILE}, so the bundle is rendered without kustomize"
            ));
        }
        if !self.is_raw() && options.yaml.as_ref().is_some_and(|yaml| !yaml.overlays.is_empty()) {
            warnings.push("yaml.overlays is ignored, because it applies only to raw YAML".into());
        }
        warnings
    }
}

fn kustomize_dir(options: &DeploymentOptions) -> &str {
    options.kustomize.as_ref().map_or("", |kustomize| &kustomize.dir)
}

fn chart_reference(options: &DeploymentOptions) -> &str {
    options.helm.as_ref().map_or("", |helm| if helm.chart.is_empty() { &helm.repo } else { &helm.chart })
}

fn local_chart<'a>(files: &'a Files, options: &DeploymentOptions) -> Option<&'a str> {
    let directory = clean(chart_reference(options))?;
    files.get_key_value(&join(&directory, CHART_FILE)).map(|(name, _)| parent(name))
}

/// A download keeps its archive's top directory, if it had one.
fn downloaded_chart<'a>(files: &'a Files, options: &DeploymentOptions) -> Option<&'a str> {
    let folder = download_folder(options.helm.as_ref()?);
    let is_chart =
        |name: &&String| base_name(name) == CHART_FILE && (parent(name) == folder || parent(parent(name)) == folder);
    files.keys().rev().find(is_chart).map(|name| parent(name))
}

/// The files below `directory`, by their paths from it.
pub fn below<'a>(files: &'a Files, directory: &str) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
    let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
    files.range(prefix.clone()..).map_while(move |(name, bytes)| Some((name.strip_prefix(&prefix)?, bytes.as_slice())))
}

/// Where `reference` leads from `directory`, unless that is out of the Bundle.
pub fn resolve(directory: &str, reference: &str) -> Option<String> {
    clean(&join(directory, reference)).filter(|_| !reference.starts_with('/'))
}

/// A file's name made fit for a disk or an archive. Anyone who may write a Bundle chooses these names.
pub fn confined(name: &str) -> Result<String> {
    resolve("", name).filter(|clean| !clean.is_empty()).ok_or_else(|| {
        Failure::new(Reason::ManifestInvalid, format!("the file name {name:?} leads out of the bundle; rename it"))
    })
}
