//! Bundles of plain manifests, with their overlays. Only a top-level `templates/` goes through Helm.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::helm::{self, Chart};
use super::layout::{CHART_FILE, below};
use super::objects::{self, Object};
use super::usage::Role;
use super::{Files, Rendered, Request, patch};
use crate::api::{DeploymentOptions, Reason};
use crate::bundle::FLEET_FILES;
use crate::error_handling::{Failure, Result};
use crate::source::path::{base_name, join, parent};
use crate::yaml::{self, Document};

const OVERLAYS: &str = "overlays/";
const TEMPLATES: &str = "templates/";

struct Manifest<'a> {
    /// From the repository's root. It differs from the manifest's name if an overlay brought the file.
    origin: String,
    content: Content<'a>,
}

enum Content<'a> {
    Text(&'a [u8]),
    Patched(Vec<Document>),
}

type Manifests<'a> = BTreeMap<&'a str, Manifest<'a>>;

pub fn may_have_templates(files: &Files) -> bool {
    files.keys().any(|name| name.starts_with(TEMPLATES) || name.starts_with(OVERLAYS) && name.contains("/templates/"))
}

pub async fn objects(request: &Request<'_>, api_versions: &[String], rendered: &mut Rendered) -> Result<Vec<Object>> {
    let base = below(request.files, "").filter(|(name, _)| !name.starts_with(OVERLAYS));
    let mut manifests: Manifests = base
        .map(|(name, bytes)| (name, Manifest { origin: join(request.path, name), content: Content::Text(bytes) }))
        .collect();
    for overlay in request.options.yaml.iter().flat_map(|yaml| &yaml.overlays) {
        apply_overlay(&mut manifests, request, overlay, &mut rendered.warnings)?;
    }
    keep_deployable(&mut manifests);

    let (mut objects, mut templates) = (Vec::new(), BTreeMap::new());
    for (name, Manifest { origin, content }) in manifests {
        if name.starts_with(TEMPLATES) {
            templates.insert(name.to_owned(), content.into_text());
        } else {
            let documents = content.into_documents(yaml::documents, &origin)?;
            objects.extend(objects::from_manifest(documents, &origin, rendered)?);
        }
    }
    if !templates.is_empty() {
        templates.insert(CHART_FILE.into(), yaml::to_string(&rendered.chart).into_bytes().into());
        let chart = Chart::new(templates, Some(request.path.into()))?;
        objects.extend(helm::template(&chart, request, api_versions, rendered).await?.objects);
    }
    Ok(objects)
}

/// The files that `objects` reads, by their names in the Bundle.
pub(super) fn roles(files: &Files, options: &DeploymentOptions) -> BTreeMap<String, Role> {
    let role = |name: &str| if name.starts_with(TEMPLATES) { Role::Input } else { Role::Manifest };
    let base = below(files, "").filter(|(name, _)| !name.starts_with(OVERLAYS));
    let mut sources: BTreeMap<_, _> = base.map(|(name, _)| (name, (name.to_owned(), role(name)))).collect();
    let mut patches = Vec::new();
    for overlay in options.yaml.iter().flat_map(|yaml| &yaml.overlays) {
        let directory = format!("{OVERLAYS}{overlay}");
        let (own, replacements): (Vec<_>, Vec<_>) = below(files, &directory).partition(|(name, _)| is_patch(name));
        sources.extend(replacements.into_iter().map(|(name, _)| (name, (join(&directory, name), role(name)))));
        for (name, _) in own {
            // The patch may be what makes an object of it.
            sources.get_mut(patched_by(name).as_str()).into_iter().for_each(|source| source.1 = Role::Input);
            patches.push((join(&directory, name), Role::Input));
        }
    }
    keep_deployable(&mut sources);
    sources.into_values().chain(patches).collect()
}

fn is_patch(name: &str) -> bool {
    base_name(name).contains("_patch.")
}

fn patched_by(patch: &str) -> String {
    join(parent(patch), &base_name(patch).replacen("_patch.", ".", 1))
}

pub fn is_manifest(name: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension))
}

/// Leaves out other kinds of file, and the directories that are bundles or charts of their own.
fn keep_deployable<T>(manifests: &mut BTreeMap<&str, T>) {
    let marks_its_own = |name: &&str| FLEET_FILES.contains(&base_name(name)) || base_name(name) == CHART_FILE;
    let nested: Vec<_> =
        manifests.keys().copied().filter(marks_its_own).map(|name| format!("{}/", parent(name))).collect();
    manifests.retain(|name, _| {
        is_manifest(name)
            && !FLEET_FILES.contains(name)
            && !name.starts_with(OVERLAYS)
            && !nested.iter().any(|directory| name.starts_with(directory))
    });
}

fn apply_overlay<'a>(
    manifests: &mut Manifests<'a>,
    request: &Request<'a>,
    overlay: &str,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let directory = format!("{OVERLAYS}{overlay}");
    let origin = |name| join(&join(request.path, &directory), name);
    let (patches, files): (Vec<_>, Vec<_>) = below(request.files, &directory).partition(|(name, _)| is_patch(name));
    if patches.is_empty() && files.is_empty() {
        warnings.push(format!("yaml.overlays names {overlay:?}, but {} has no files", origin("")));
    }
    for (name, bytes) in files {
        manifests.insert(name, Manifest { origin: origin(name), content: Content::Text(bytes) });
    }
    for (name, bytes) in patches {
        let target = patched_by(name);
        let Some(manifest) = manifests.get_mut(target.as_str()) else {
            let message = format!("there is no {} to patch; add it, or rename the patch", join(request.path, &target));
            return Err(Failure::new(Reason::ManifestInvalid, message).in_file(&origin(name), None));
        };
        patch_first_document(manifest, bytes, &origin(name), warnings)?;
    }
    Ok(())
}

fn patch_first_document(manifest: &mut Manifest, patch: &[u8], origin: &str, warnings: &mut Vec<String>) -> Result<()> {
    let mut patches = Content::Text(patch).into_documents(yaml::documents_1_2, origin)?.into_iter();
    let Some(patch) = patches.next() else { return Ok(()) };
    if let Some(extra) = patches.next() {
        warnings.push(format!("{origin}:{}: ignored, because only a patch's first document is applied", extra.line));
    }
    let content = std::mem::replace(&mut manifest.content, Content::Patched(Vec::new()));
    let mut documents = content.into_documents(yaml::documents_1_2, &manifest.origin)?;
    if documents.is_empty() {
        documents.push(Document { value: serde_json::Map::new().into(), line: 1 });
    }
    if let Some(first) = documents.first_mut() {
        patch::apply(&mut first.value, patch.value).map_err(|error| {
            let message = format!("cannot patch {}: {error}", manifest.origin);
            Failure::new(Reason::ManifestInvalid, message).in_file(origin, Some(patch.line))
        })?;
    }
    manifest.content = Content::Patched(documents);
    Ok(())
}

type Reader = fn(&[u8]) -> Result<Vec<Document>, yaml::Error>;

impl<'a> Content<'a> {
    fn into_documents(self, read: Reader, origin: &str) -> Result<Vec<Document>> {
        match self {
            Self::Text(bytes) => read(bytes).map_err(|error| error.in_file(Reason::ManifestInvalid, origin)),
            Self::Patched(documents) => Ok(documents),
        }
    }

    fn into_text(self) -> Cow<'a, [u8]> {
        match self {
            Self::Text(bytes) => bytes.into(),
            Self::Patched(documents) => {
                documents.iter().flat_map(|document| format!("---\n{}\n", document.value).into_bytes()).collect()
            }
        }
    }
}
