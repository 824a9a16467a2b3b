//! With `helm.disableDependencyUpdate`, a chart deploys without the dependencies that it lacks. The `helm` program
//! would refuse it, so it is given a chart that does not list them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;

use super::helm::Chart;
use super::layout::CHART_FILE;
use super::{Files, Request};
use crate::error_handling::Result;
use crate::source::path::join;
use crate::yaml;

/// The Bundle's files, with the chart in `directory` listing only what it has.
pub fn left_out<'a>(request: &Request<'a>, directory: &str, warnings: &mut Vec<String>) -> Result<Cow<'a, Files>> {
    let mut files = Cow::Borrowed(request.files);
    if !request.options.helm.as_ref().is_some_and(|helm| helm.disable_dependency_update) {
        return Ok(files);
    }
    let chart = Chart::at(request.files, directory, request.path)?;
    // What cannot be read stays as it is, for Helm to refuse.
    let fields = |bytes: &[u8]| yaml::first_document(bytes).ok();
    let name_of = |fields: &Value| yaml::as_text(&fields["name"]);
    let is_of_subchart = |name: &str| matches!(name.split('/').collect::<Vec<_>>()[..], ["charts", _, CHART_FILE]);
    let subcharts = chart.files().filter(|(name, _)| is_of_subchart(name));
    let vendored: BTreeSet<_> = subcharts.filter_map(|(_, bytes)| name_of(&fields(bytes)?)).collect();
    for (file, bytes) in chart.files().filter(|(name, _)| [CHART_FILE, "requirements.yaml"].contains(name)) {
        let Some(mut listing) = fields(bytes) else { continue };
        let Some(wanted) = listing.get_mut("dependencies").and_then(Value::as_array_mut) else { continue };
        let lacking = wanted.extract_if(.., |it| name_of(it).is_some_and(|name| !vendored.contains(&name)));
        let lacking: Vec<_> = lacking.filter_map(|it| name_of(&it)).collect();
        if !lacking.is_empty() {
            let (place, names) = (chart.path(file), lacking.join(", "));
            warnings
                .push(format!("{place}: {names} is not in charts/, and is left out by helm.disableDependencyUpdate"));
            files.to_mut().insert(join(directory, file), yaml::to_string(&listing).into());
        }
    }
    Ok(files)
}
