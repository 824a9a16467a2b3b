//! A Bundle's files and one cluster's options, turned into objects: raw YAML, overlays, kustomize and Helm.

mod encrypted;
mod habits;
mod helm;
mod kustomize;
mod lanes;
mod layout;
mod leftovers;
mod objects;
mod patch;
mod process;
mod raw;
mod size;
mod unvendored;
mod usage;

#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub(crate) use self::encrypted::{Opened, texts_at};
pub(crate) use self::habits::{Habits, gives_the_same_everywhere};
use self::helm::Chart;
use self::layout::Layout;
pub(crate) use self::leftovers::sweep as sweep_sandboxes;
pub use self::objects::Object;
pub(crate) use self::objects::{Skipped, file_of};
pub use self::process::check_programs;
pub(crate) use self::process::{MEMORY_PER_BYTE_OF_YAML, NOT_ON_PATH, cleaned_up};
pub(crate) use self::size::{memory_to_read, unpacked_size};
pub(crate) use self::usage::in_use as encrypted_files_in_use;
use crate::api::{BundleResource, DeploymentOptions, Reason};
pub use crate::bundle::Files;
use crate::bundle::content;
use crate::error_handling::{Failure, Result};
use crate::names;
use crate::sops::Keys;

/// Not `Debug`, because it holds values and a kubeconfig.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The BundleDeployment's name.
    pub name: &'a str,
    /// The Bundle's directory in its repository, for messages. May be empty.
    pub path: &'a str,
    pub files: &'a Files,
    /// With `valuesFrom` already merged into `helm.values`.
    pub options: &'a DeploymentOptions,
    /// The version of the chart that stands in for a Bundle without one.
    pub chart_version: &'a str,
    pub revision: u32,
    pub is_upgrade: bool,
    /// Such as `v1.34.3`. Helm's own default if empty.
    pub kube_version: &'a str,
    /// The text of a kubeconfig for the cluster, used when [`Needs::live`]. Without it, `lookup` finds nothing.
    pub kubeconfig: Option<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rendered {
    pub objects: Vec<Object>,
    /// Objects with a `helm.sh/hook` annotation, except tests, which are never run.
    pub hooks: Vec<Object>,
    /// What the `crds/` folders of a chart and its enabled subcharts hold. Empty if the chart read the cluster, since
    /// [`crds`] has to be asked before that.
    pub crds: Vec<Object>,
    /// The content of Chart.yaml, real or generated.
    pub chart: Value,
    /// The chart's values.yaml, or null.
    pub default_values: Value,
    /// Its NOTES.txt, rendered.
    pub notes: String,
    pub warnings: Vec<String>,
    /// The documents that were skipped although they look like objects.
    pub skipped: Vec<Skipped>,
}

/// What rendering needs from the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Helm runs, so the Kubernetes version matters.
    pub kube_version: bool,
    /// The chart calls `lookup` or asks which APIs exist. Install its [`crds`] first, and pass a kubeconfig.
    pub live: bool,
}

/// Decodes a Bundle's resources.
pub fn files(resources: &[BundleResource]) -> Result<Files> {
    let entry = |(index, resource): (usize, &BundleResource)| {
        // A Bundle written by hand may leave its resources unnamed.
        let name = match resource.name.as_str() {
            "" => format!("manifests/file{index:03}.yaml"),
            name => name.to_owned(),
        };
        Ok((name, content::resource_bytes(resource)?))
    };
    resources.iter().enumerate().map(entry).collect()
}

pub fn release_name(deployment_name: &str, options: &DeploymentOptions) -> String {
    match options.helm.as_ref().map(|helm| &helm.release_name) {
        Some(name) if !name.is_empty() => name.clone(),
        _ => names::release_name(deployment_name),
    }
}

/// For [`Request::chart_version`].
pub fn chart_version(commit: Option<&str>, content_id: &str) -> String {
    match commit.filter(|commit| commit.is_ascii() && commit.len() >= 12) {
        Some(commit) => format!("v0.0.0+git-{commit:.12}"),
        None => format!("v0.0.0+{content_id}").trim_end_matches('+').to_owned(),
    }
}

pub fn release_namespace(options: &DeploymentOptions) -> &str {
    [&options.namespace, &options.default_namespace].into_iter().find(|name| !name.is_empty()).map_or("default", |n| n)
}

/// Whether [`render`] may start `helm` or `kustomize`.
pub(crate) fn runs_a_program(files: &Files, options: &DeploymentOptions) -> bool {
    !Layout::of(files, options).is_raw() || raw::may_have_templates(files)
}

/// Tells what [`render`] will need, without running anything.
pub fn inspect(files: &Files, options: &DeploymentOptions) -> Result<Needs> {
    let layout = Layout::of(files, options);
    let live = match layout.chart {
        Some(directory) => Chart::at(files, directory, "")?.reads_cluster(options),
        None if layout.is_raw() && raw::may_have_templates(files) => {
            helm::reads_cluster(files.values().map(Vec::as_slice), options)
        }
        None => return Ok(Needs::default()),
    };
    Ok(Needs { kube_version: true, live })
}

/// [`Rendered::crds`] alone, found without rendering a template or reaching the cluster.
pub async fn crds(request: &Request<'_>) -> Result<Vec<Object>> {
    match Layout::of(request.files, request.options).chart {
        Some(directory) => {
            let files = unvendored::left_out(request, directory, &mut Vec::new())?;
            helm::crds(&Chart::at(&files, directory, request.path)?, request).await
        }
        None => Ok(Vec::new()),
    }
}

pub async fn render(request: &Request<'_>) -> Result<Rendered> {
    render_assuming(request, &[], &Keys::default()).await
}

/// For a render without a cluster: charts are told that it serves `api_versions` besides the built-in ones.
pub(crate) async fn render_assuming(request: &Request<'_>, api_versions: &[String], keys: &Keys) -> Result<Rendered> {
    let opened = Opened::new(request.files, request.options, request.path, keys)?;
    opened.render(&Request { files: &opened.files, ..*request }, api_versions).await
}

async fn render_in_place(request: &Request<'_>, api_versions: &[String]) -> Result<Rendered> {
    render_layout(request, api_versions).await.map_err(|failure| match request.path {
        "" => failure,
        path => failure.at_path(path),
    })
}

async fn render_layout(request: &Request<'_>, api_versions: &[String]) -> Result<Rendered> {
    let layout = Layout::of(request.files, request.options);
    let generated = json!({"apiVersion": "v2", "name": request.name, "version": request.chart_version});
    let mut rendered = Rendered { chart: generated, warnings: layout.warnings(request.options), ..Rendered::default() };

    let manifests = match layout.chart {
        Some(directory) => {
            let files = unvendored::left_out(request, directory, &mut rendered.warnings)?;
            let chart = Chart::at(&files, directory, request.path)?;
            Some(helm::template(&chart, request, api_versions, &mut rendered).await?)
        }
        None => None,
    };
    let objects = match (&layout.kustomization, manifests) {
        (Some(directory), manifests) => kustomize::build(request, directory, manifests).await?,
        (None, Some(manifests)) => manifests.objects,
        (None, None) => raw::objects(request, api_versions, &mut rendered).await?,
    };
    if let Some(chart) = layout.missing_chart(request.options).filter(|_| objects.is_empty()) {
        let message =
            format!("{chart:?} has no Chart.yaml among the bundle's files; check helm.chart and .fleetignore");
        return Err(Failure::new(Reason::ChartNotFound, message));
    }
    for object in objects {
        objects::finish(object, request.options, &mut rendered);
    }
    Ok(rendered)
}
