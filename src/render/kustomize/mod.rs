//! Kustomizations, built by the real `kustomize`, on their own or on top of a chart's output.

mod references;

use serde_json::Value;

pub(super) use self::references::checked_kustomizations;
use super::Request;
use super::helm::Manifests;
use super::layout::{DOWNLOADS, KUSTOMIZATION_FILE, confined};
use super::objects::{self, Object};
use super::process::{Exit, Program, Run, Sandbox};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::path::join;
use crate::yaml;

/// The Bundle's directory in the sandbox.
const ROOT: &str = "plimsoll-bundle";
/// The name under which a kustomization finds the chart's output.
const CHART_OUTPUT: &str = "fleet-manifests.yaml";

pub async fn build(request: &Request<'_>, directory: &str, chart: Option<Manifests>) -> Result<Vec<Object>> {
    let entry = join(directory, KUSTOMIZATION_FILE);
    let mut kustomizations = checked_kustomizations(request.files, directory, request.path)?;
    let chart = chart.filter(|chart| !chart.objects.is_empty());
    if let Some(kustomization) = kustomizations.get_mut(&entry).filter(|_| chart.is_some()) {
        list_chart_output(kustomization);
    }

    let sandbox = Sandbox::new()?;
    let write = |name: &str, bytes: &[u8]| sandbox.write(&join(ROOT, &confined(name)?), bytes);
    for (name, bytes) in request.files.iter().filter(|(name, _)| !name.starts_with(DOWNLOADS)) {
        write(name, bytes)?;
    }
    // Kustomize gets what was checked, and not text that its own parser might read otherwise.
    for (name, kustomization) in &kustomizations {
        write(name, yaml::to_string(kustomization).as_bytes())?;
    }
    write(&join(directory, CHART_OUTPUT), chart.as_ref().map_or(&[], |chart| &chart.text))?;

    let arguments = vec!["build".into(), format!("./{}", join(ROOT, directory))];
    let run = Run { program: Program::Kustomize, arguments, environment: &[], input: &[], live: false };
    let source = join(request.path, &entry);
    match sandbox.run(run).await? {
        Exit::Printed(output) => objects::from_output(&output, |_| source.clone()),
        Exit::Complained(stderr) => {
            Err(Failure::new(Reason::RenderFailed, complaint(&stderr, request.path)).in_file(&source, None))
        }
    }
}

fn list_chart_output(kustomization: &mut Value) {
    let Some(fields) = kustomization.as_object_mut() else { return };
    let mut resources = match fields.remove("resources") {
        Some(Value::Array(resources)) => resources,
        Some(Value::Null) | None => Vec::new(),
        Some(single) => vec![single],
    };
    if !resources.iter().any(|resource| resource == CHART_OUTPUT) {
        resources.insert(0, CHART_OUTPUT.into());
    }
    fields.insert("resources".into(), resources.into());
}

/// Kustomize's error on one line, with paths from the repository's root.
fn complaint(stderr: &str, path: &str) -> String {
    let error = stderr.split_once("Error: ").map_or(stderr, |(_, error)| error);
    if error.contains("no 'git' program") {
        return "a resource is neither in the bundle nor a file that could be downloaded, and git repositories are \
                not fetched; check the URL, or copy the resource into the bundle"
            .into();
    }
    // Past these marks, kustomize quotes whole objects or patches, which may be Secrets.
    let quotes = ["\n", "{", "map[", "patch: \"", "literal source"];
    let end = quotes.iter().filter_map(|mark| error.find(mark)).min().unwrap_or(error.len());
    let error = error.get(..end).unwrap_or(error).trim_end_matches([' ', ':', '[']);
    let directory = if path.is_empty() { "." } else { path };
    error.replace(&format!("./{ROOT}"), ROOT).replace(ROOT, directory)
}
