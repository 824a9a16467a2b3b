//! Kustomize follows a directory reference anywhere on our disk, so each is checked to stay in the Bundle.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::render::Files;
use crate::render::layout::{KUSTOMIZATION_FILE, confined, resolve};
use crate::source::path::{base_name, join, parent};
use crate::yaml;

const FILE_NAMES: [&str; 3] = [KUSTOMIZATION_FILE, "kustomization.yml", "Kustomization"];
/// Fields whose entries may be directories with a kustomization of their own.
const DIRECTORY_FIELDS: [&str; 6] = ["resources", "bases", "components", "generators", "transformers", "validators"];
/// Kustomize confines these itself, but its refusal would tell whether a file exists.
const FILE_FIELDS: [&str; 3] = ["crds", "configurations", "patchesstrategicmerge"];
/// Fields whose entries name files under `path`, `files`, `env` or `envs`.
const NESTED_FILE_FIELDS: [&str; 6] =
    ["patches", "patchesjson6902", "replacements", "openapi", "configmapgenerator", "secretgenerator"];

/// Every kustomization that can be reached from the one in `directory`, by file name. `path` is for messages.
pub fn checked_kustomizations(files: &Files, directory: &str, path: &str) -> Result<BTreeMap<String, Value>> {
    let mut unvisited = BTreeMap::<String, Vec<_>>::new();
    for (name, bytes) in files {
        let name = confined(name)?;
        if FILE_NAMES.contains(&base_name(&name)) {
            unvisited.entry(parent(&name).to_owned()).or_default().push((name, bytes));
        }
    }

    let (mut checked, mut directories) = (BTreeMap::new(), vec![directory.to_owned()]);
    while let Some(directory) = directories.pop() {
        for (name, bytes) in unvisited.remove(&directory).unwrap_or_default() {
            let source = join(path, &name);
            let (kustomization, lines) = yaml::first_document_with_lines(bytes)
                .map_err(|error| error.in_file(Reason::ManifestInvalid, &source))?;
            let kustomization = if kustomization.is_null() { Map::new().into() } else { kustomization };
            for (field, value) in kustomization.as_object().into_iter().flatten() {
                let line = lines.of(std::slice::from_ref(field));
                directories.extend(follow(&directory, field, value).map_err(|failure| failure.in_file(&source, line))?);
            }
            checked.insert(name, kustomization);
        }
    }
    Ok(checked)
}

/// The directories that a field may lead to. Even a URL is tried as a path, once its download has failed.
fn follow(directory: &str, field: &str, value: &Value) -> Result<Vec<String>> {
    let resolve = |reference: &str| {
        resolve(directory, reference).filter(|_| !reference.to_lowercase().contains("file://")).ok_or_else(|| {
            let message = format!("{reference:?} is outside the bundle; move it in, or put fleet.yaml above both");
            Failure::new(Reason::RenderFailed, message)
        })
    };
    match folded(field).as_str() {
        field if DIRECTORY_FIELDS.contains(&field) => return strings(value).map(resolve).collect(),
        field if FILE_FIELDS.contains(&field) => {
            // A strategic merge patch may be given inline.
            strings(value).filter(|text| !text.contains('\n')).try_for_each(|file| resolve(file).map(drop))?;
        }
        field if NESTED_FILE_FIELDS.contains(&field) => {
            let fields = entries(value).filter_map(Value::as_object).flatten();
            let files = fields.filter(|(key, _)| ["path", "files", "env", "envs"].contains(&folded(key).as_str()));
            for file in files.flat_map(|(_, value)| strings(value)) {
                resolve(file.split_once('=').map_or(file, |(_key, file)| file))?;
            }
        }
        _ => {}
    }
    Ok(Vec::new())
}

/// Go matches field names without regard to case, even beyond ASCII.
fn folded(field: &str) -> String {
    field.to_uppercase().to_lowercase()
}

fn entries(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

fn strings(value: &Value) -> impl Iterator<Item = &str> {
    entries(value).filter_map(Value::as_str)
}
