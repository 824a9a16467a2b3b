//! Charts, rendered by the real `helm template`.

mod chart;
mod diagnosis;
mod notes;
mod schema;

use serde_json::{Value, json};

pub use self::chart::{Chart, in_own_chart, reads_cluster};
use self::schema::Validation;
use super::objects::{self, Object};
use super::process::{Exit, MAX_OUTPUT_BYTES, Program, Run, Sandbox, too_much_output};
use super::{Rendered, Request, release_name, release_namespace};
use crate::api::Reason;
use crate::error_handling::Result;
use crate::{k8s, yaml};

const CHART_ARCHIVE: &str = "chart.tgz";
const KUBECONFIG: &str = "kubeconfig";
const CAPTURED: &str = "rendered.yaml";

/// What a chart's templates gave, hooks included.
pub struct Manifests {
    /// As Helm hands it to a post-renderer.
    pub text: Vec<u8>,
    pub objects: Vec<Object>,
}

/// Renders the templates, and notes the chart's metadata, CRDs and warnings in `rendered`.
pub async fn template(
    chart: &Chart<'_>,
    request: &Request<'_>,
    api_versions: &[String],
    rendered: &mut Rendered,
) -> Result<Manifests> {
    rendered.chart = chart.metadata()?;
    let validation = match &request.options.helm {
        Some(helm) if helm.skip_schema_validation => Validation::Skip,
        _ => schema::check_references(chart, &mut rendered.warnings)?,
    };
    let kubeconfig = request.kubeconfig.filter(|_| chart.reads_cluster(request.options));
    let archive = chart.archive(request.revision)?;
    let (text, crds) = run(chart, request, &archive, validation, kubeconfig, api_versions).await?;
    let (text, notes) = notes::take_from(text);
    (rendered.crds, rendered.notes, rendered.default_values) = (crds, notes, chart.default_values());
    let objects = objects::from_output(&text, |template| chart.source(template.unwrap_or_default()))?;
    Ok(Manifests { text, objects })
}

/// Helm is asked, because values decide which subcharts are enabled.
pub async fn crds(chart: &Chart<'_>, request: &Request<'_>) -> Result<Vec<Object>> {
    match chart.archive_of_crds()? {
        Some(archive) => Ok(run(chart, request, &archive, Validation::Skip, None, &[]).await?.1),
        None => Ok(Vec::new()),
    }
}

/// Returns the rendered templates and the CRDs.
async fn run(
    chart: &Chart<'_>,
    request: &Request<'_>,
    archive: &[u8],
    validation: Validation,
    kubeconfig: Option<&str>,
    api_versions: &[String],
) -> Result<(Vec<u8>, Vec<Object>)> {
    let sandbox = Sandbox::new()?;
    sandbox.write(CHART_ARCHIVE, archive)?;
    sandbox.write("plugins/capture/plugin.yaml", capture_plugin().to_string().as_bytes())?;
    if let Some(kubeconfig) = kubeconfig {
        sandbox.write(KUBECONFIG, k8s::self_contained(kubeconfig).await?.as_bytes())?;
    }
    let values =
        Value::Object(request.options.helm.as_ref().and_then(|helm| helm.values.clone()).unwrap_or_default().0);
    let input = yaml::to_string(&values);
    let live = kubeconfig.is_some();
    let run = Run {
        program: Program::Helm,
        arguments: arguments(request, validation, live, api_versions),
        environment: &[("HELM_PLUGINS", "plugins")],
        input: input.as_bytes(),
        live,
    };
    let exit = sandbox.run(run).await?;
    let captured = sandbox.read(CAPTURED);
    if captured.as_ref().is_ok_and(|text| text.len() > MAX_OUTPUT_BYTES) {
        return Err(too_much_output(Program::Helm));
    }
    match exit {
        Exit::Printed(crds) => Ok((captured?, crd_objects(chart, &crds)?)),
        Exit::Complained(message) => Err(diagnosis::failure(&message, chart, &values, live)),
    }
}

/// A post-renderer that keeps Helm's output for us and gives none back.
///
/// Fleet reads a chart's objects at this same point, where block scalars still have the endings that it deploys.
/// And with no objects left, a live Helm has none to refuse for an unknown kind or another owner.
fn capture_plugin() -> Value {
    let script = format!("echo '# captured' && exec head -c {} > {CAPTURED}", MAX_OUTPUT_BYTES + 1);
    json!({
        "apiVersion": "v1",
        "type": "postrenderer/v1",
        "name": "capture",
        "version": "1.0.0",
        "runtime": "subprocess",
        "runtimeConfig": {"platformCommand": [{"command": "/bin/sh", "args": ["-c", script]}]},
    })
}

fn arguments(request: &Request, validation: Validation, live: bool, api_versions: &[String]) -> Vec<String> {
    let switches = [
        ("--is-upgrade", request.is_upgrade),
        ("--skip-schema-validation", validation == Validation::Skip),
        ("--enable-dns", !request.options.helm.as_ref().is_some_and(|helm| helm.disable_dns)),
        // A live Helm would take them for objects of the release, and refuse those that exist.
        ("--include-crds", !live),
        ("--dry-run=server", live),
        ("--disable-openapi-validation", live),
    ];
    let mut arguments = Vec::from(["template", "--post-renderer=capture", "--values=-"].map(String::from));
    arguments.extend(switches.into_iter().filter(|(_, on)| *on).map(|(switch, _)| switch.to_owned()));
    arguments.push(format!("--namespace={}", release_namespace(request.options)));
    arguments.push(format!("--kubeconfig={KUBECONFIG}"));
    if !request.kube_version.is_empty() {
        arguments.push(format!("--kube-version={}", request.kube_version));
    }
    arguments.extend(api_versions.iter().map(|version| format!("--api-versions={version}")));
    arguments.extend(["--".into(), release_name(request.name, request.options), format!("./{CHART_ARCHIVE}")]);
    arguments
}

/// Helm prints each file of `crds/` as it is, under a comment that names it.
fn crd_objects(chart: &Chart, output: &[u8]) -> Result<Vec<Object>> {
    let mut crds = Vec::new();
    for file in String::from_utf8_lossy(output).split("---\n# Source: ").skip(1) {
        let (name, text) = file.split_once('\n').unwrap_or((file, ""));
        let source = chart.source(name);
        let documents =
            yaml::documents(text.as_bytes()).map_err(|error| error.in_file(Reason::ManifestInvalid, &source))?;
        crds.extend(objects::from_manifest(documents, &source, &mut Rendered::default())?);
    }
    Ok(crds)
}
