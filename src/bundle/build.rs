//! Makes the Bundle of one folder.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::ObjectMeta;

use super::Settings;
use super::chart_folder;
use super::content::{self, CHART_FILE};
use super::discover::{FLEET_FILES, Folder};
use super::files::Collector;
use super::fleet_yaml::{FleetYaml, Source};
use super::provenance::Recorder;
use super::values_files::{Merged, ValuesFiles};
use crate::api::keys::annotation;
use crate::api::{Bundle, BundleSpec, HelmOptions, Reason, UnopenedFile};
use crate::error_handling::{Failure, Result};
use crate::sops::EncryptedFile;
use crate::source::chart::{AccessByPath, Downloads, Location};
use crate::source::path::{clean, join, resolve};
use crate::source::tree::FileTree;
use crate::{go_json, names};

/// Dropped from a fleet.yaml's annotations: a push must not approve its own deletions, nor mark its Bundle as removed.
const OWN_ANNOTATIONS: [&str; 6] = [
    annotation::PUSH,
    annotation::PAUSED_WHILE_HELD,
    annotation::APPROVAL,
    annotation::CHANGED,
    annotation::INCOMPLETE,
    annotation::REMOVED,
];
/// From this size of a Bundle's JSON on, every file is compressed. It decides the deployment ID, so it is Fleet's.
const COMPRESS_FROM_BYTES: usize = 1_000_000;

#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub tree: &'a dyn FileTree,
    pub settings: &'a Settings,
    pub downloads: &'a Downloads,
    pub access: &'a AccessByPath,
}

#[derive(Clone, Debug)]
pub struct Built {
    /// With its values inline. Without resources, it is not to be stored.
    pub bundle: Bundle,
    pub warnings: Vec<String>,
    /// The paths outside the folder that were read.
    pub inputs: Vec<String>,
}

impl Builder<'_> {
    /// Blocks while charts are downloaded.
    pub fn build(&self, folder: &Folder) -> Result<Built> {
        let recorder = Recorder::new(self.tree, &folder.real);
        let (bundle, warnings) =
            Builder { tree: &recorder, ..*self }.bundle(folder).map_err(|failure| failure.at_path(folder.shown()))?;
        Ok(Built { bundle, warnings, inputs: recorder.into_paths() })
    }

    /// The name that building would give, and whether it may download a chart. This downloads nothing.
    pub(crate) fn glance(&self, folder: &Folder) -> Result<(String, bool)> {
        let fields = self.fleet_yaml(folder)?.fields;
        let targets = fields.spec.targets.iter().chain(&fields.target_customizations).map(|target| &target.options);
        let helms: Vec<_> = targets.chain([&fields.spec.options]).filter_map(|options| options.helm.as_ref()).collect();
        let is_remote = |helm: &&HelmOptions| matches!(self.remote_chart(folder, helm), Ok(Some(_)));
        let depends = |chart: &str| matches!(chart_folder::listing(self.tree, &join(&folder.real, chart)), Ok(Some(_)));
        let may_download = helms.iter().any(is_remote) || helms.iter().map(|it| &*it.chart).chain([""]).any(depends);
        Ok((self.name(folder, fields.name), may_download))
    }

    fn name(&self, folder: &Folder, given: String) -> String {
        if given.is_empty() {
            names::bundle_name(&self.settings.name, &folder.path, folder.options.as_deref())
        } else {
            given
        }
    }

    fn bundle(&self, folder: &Folder) -> Result<(Bundle, Vec<String>)> {
        let FleetYaml { mut fields, mut warnings, source } = self.fleet_yaml(folder)?;
        let mut spec = fields.spec;
        let own_targets = spec.targets.len();
        spec.targets.append(&mut fields.target_customizations);
        complete_targets(&mut spec);
        warnings.extend(shared_values(&spec).map(|text| source.warning("targetCustomizations", text)));

        let files = self.files(folder, &mut spec, own_targets, &source, &mut warnings)?;
        let secret = self.settings.decryption.as_ref().map(|it| &it.secret_name).filter(|name| !name.is_empty());
        if let Some(name) = secret.filter(|_| files.iter().any(|(name, it)| EncryptedFile::read(name, it).is_some())) {
            spec.options.decryption.get_or_insert_default().secret_name.clone_from(name);
        }
        let resource = |(name, bytes)| content::resource(name, bytes, self.settings.compress);
        spec.resources = files.into_iter().map(resource).collect();
        if spec.resources.is_empty() {
            warnings.push(format!("{}: there are no files to deploy, so it gives no Bundle", folder.shown()));
        }
        self.settings.apply(&mut spec, fields.override_targets);

        fields.annotations.retain(|key, _| !OWN_ANNOTATIONS.contains(&key.as_str()));
        fields.annotations.insert(annotation::PATH.into(), folder.shown().into());
        let metadata = ObjectMeta {
            name: Some(self.name(folder, fields.name)),
            namespace: Some(self.settings.namespace.clone()),
            labels: Some(self.settings.labels.clone().into_iter().chain(fields.labels).collect()),
            annotations: Some(fields.annotations),
            ..ObjectMeta::default()
        };
        let mut bundle = Bundle { metadata, spec, ..Bundle::default() };
        compress_if_large(&mut bundle);
        Ok((bundle, warnings))
    }

    fn fleet_yaml(&self, folder: &Folder) -> Result<FleetYaml> {
        let names = folder.options.as_deref().map_or(FLEET_FILES.to_vec(), |options| vec![options]);
        for name in names {
            if let Some(file) = resolve(self.tree, &folder.real, name)?.ok().filter(|file| !file.is_directory()) {
                return FleetYaml::parse(&self.tree.read(&file.path, FleetYaml::MAX_BYTES)?, &join(&folder.path, name));
            }
            if folder.options.is_some() || self.tree.entry(&join(&folder.real, name))?.is_some() {
                let failure = Failure::new(Reason::PathNotFound, "is not a file in the repository; correct its path");
                return Err(failure.in_file(&join(&folder.path, name), None));
            }
        }
        Ok(FleetYaml::default())
    }

    /// Also merges the values files into `spec`.
    fn files(
        &self,
        folder: &Folder,
        spec: &mut BundleSpec,
        own_targets: usize,
        source: &Source,
        warnings: &mut Vec<String>,
    ) -> Result<super::Files> {
        let used = self.folders_used(folder, spec);
        let fetches_dependencies = !spec.options.helm.as_ref().is_some_and(|helm| helm.disable_dependency_update);
        let values_files = ValuesFiles { tree: self.tree, folder, source, keys: &self.settings.keys() };
        let mut excluded: BTreeSet<_> = folder.options.iter().cloned().chain([FLEET_FILES[0].into()]).collect();
        let (mut downloads, mut unopened, mut has_decrypted) = (Vec::new(), Vec::new(), false);
        for (target, field, helm) in helm_blocks(spec, own_targets) {
            let names_a_chart = !helm.chart.is_empty() || !helm.repo.is_empty();
            warnings.extend(values_files.exclude(helm, &field, &mut excluded));
            if names_a_chart || field != "helm" {
                match (values_files.merge_into(helm, &field)?, target) {
                    (Merged::Plain, _) => {}
                    (Merged::Decrypted, _) => has_decrypted = true,
                    (Merged::Unopened(failure), Some(target)) => unopened.push((target, failure)),
                    (Merged::Unopened(failure), None) => return Err(failure),
                }
            } else if !helm.values_files.is_empty() {
                let text = "helm.valuesFiles is ignored, because helm.chart is not set; set it, to . if need be";
                warnings.push(source.warning("helm.valuesFiles", text));
            }
            let field = format!("{field}.{}", if helm.chart.is_empty() { "repo" } else { "chart" });
            let location = self.remote_chart(folder, helm).map_err(|failure| source.blame(&field, failure))?;
            downloads.extend(location.map(|location| (field, &*helm, location)));
        }

        let mut collector =
            Collector::new(self.downloads, self.access.of(&folder.path), excluded, fetches_dependencies);
        collector.add_folder(self.tree, folder, used.as_deref())?;
        for (field, helm, location) in downloads {
            collector.add_download(helm, &location).map_err(|failure| source.blame(&field, failure))?;
        }
        warnings.append(&mut collector.warnings);
        spec.options.decryption = has_decrypted.then(Default::default);
        unopened.into_iter().for_each(|(target, failure)| hold_back(spec, target, &failure));
        Ok(collector.files)
    }

    fn remote_chart(&self, folder: &Folder, helm: &HelmOptions) -> Result<Option<Location>> {
        if helm.repo.is_empty() && resolve(self.tree, &folder.real, &helm.chart)?.is_ok() {
            return Ok(None);
        }
        let location = Location::parse(&helm.repo, &helm.chart, &helm.version)?;
        location.map(Some).ok_or_else(|| {
            let message =
                format!("chart {:?} is not in the repository; check helm.chart, or set helm.repo", helm.chart);
            Failure::new(Reason::ChartNotFound, message)
        })
    }

    /// If every target gets a chart and nothing else, the folders of the local ones.
    fn folders_used(&self, folder: &Folder, spec: &BundleSpec) -> Option<Vec<String>> {
        let has = |name: &str| resolve(self.tree, &folder.real, name).map(|found| found.is_ok());
        let all = || spec.targets.iter().map(|target| &target.options).chain([&spec.options]);
        spec.options.helm.as_ref()?;
        if has("kustomization.yaml") != Ok(false) || all().any(|options| options.kustomize.is_some()) {
            return None;
        }
        let local = all().filter_map(|options| options.helm.as_ref()).filter(|helm| helm.repo.is_empty());
        local.map(|helm| clean(&helm.chart).filter(|chart| has(&join(chart, CHART_FILE)) == Ok(true))).collect()
    }
}

/// A target's values file may be for another GitRepo's key, so it fails only the clusters that would get its values.
pub(crate) fn hold_back(spec: &mut BundleSpec, target: usize, failure: &Failure) {
    let name = spec.targets.get(target).map(|target| target.criteria.name.clone());
    let (path, message) = (failure.place.path.clone().unwrap_or_default(), failure.message().to_owned());
    let file = UnopenedFile { path, message, reason: failure.reason };
    for namesake in spec.targets.iter_mut().filter(|target| Some(&target.criteria.name) == name.as_ref()) {
        namesake.options.decryption.get_or_insert_default().failure = Some(file.clone());
    }
}

/// Each `helm` block, with its target's position and its place in fleet.yaml.
fn helm_blocks(
    spec: &mut BundleSpec,
    own_targets: usize,
) -> impl Iterator<Item = (Option<usize>, String, &mut HelmOptions)> {
    let of_targets =
        spec.targets.iter_mut().enumerate().map(move |(index, target)| match index.checked_sub(own_targets) {
            Some(own) => (Some(index), format!("targetCustomizations.{own}.helm"), &mut target.options),
            None => (Some(index), format!("targets.{index}.helm"), &mut target.options),
        });
    let all = std::iter::once((None, "helm".to_owned(), &mut spec.options)).chain(of_targets);
    all.filter_map(|(target, field, options)| Some((target, field, options.helm.as_mut()?)))
}

/// Names the unnamed, and hands the bundle's chart down to those that have a `helm` block.
fn complete_targets(spec: &mut BundleSpec) {
    for (index, target) in spec.targets.iter_mut().enumerate() {
        if target.criteria.name.is_empty() {
            target.criteria.name = format!("target{index:03}");
        }
        let Some((own, top)) = target.options.helm.as_mut().zip(spec.options.helm.as_ref()) else { continue };
        for (own, top) in [(&mut own.repo, &top.repo), (&mut own.chart, &top.chart), (&mut own.version, &top.version)] {
            if own.is_empty() {
                own.clone_from(top);
            }
        }
    }
}

/// A warning if targets that share a name have values: the values Secret has one key for each name.
fn shared_values(spec: &BundleSpec) -> Option<String> {
    let has_values = |helm: &HelmOptions| helm.values.is_some() || !helm.values_files.is_empty();
    let mut with_values = spec.targets.iter().filter(|target| target.options.helm.as_ref().is_some_and(has_values));
    let uses = |name: &str| spec.targets.iter().filter(|target| target.criteria.name == name).count();
    let name = &with_values.find(|target| uses(&target.criteria.name) > 1)?.criteria.name;
    Some(format!("all targets named {name:?} get the values of the last one; give each its own name"))
}

fn compress_if_large(bundle: &mut Bundle) {
    if go_json::to_vec(bundle).len() < COMPRESS_FROM_BYTES {
        return;
    }
    for resource in bundle.spec.resources.iter_mut().filter(|resource| resource.encoding.is_empty()) {
        let text = std::mem::take(&mut resource.content);
        *resource = content::resource(std::mem::take(&mut resource.name), text.into_bytes(), true);
    }
}

/// A failure for each name that several folders give. None of those Bundles may be stored.
pub fn name_conflicts<'a>(named: impl IntoIterator<Item = (&'a str, &'a Folder)>) -> BTreeMap<String, Failure> {
    let mut folders: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, folder) in named {
        folders.entry(name).or_default().push(folder.shown());
    }
    let conflict = |(name, mut paths): (&str, Vec<&str>)| {
        paths.sort_unstable();
        let [first, second, ..] = paths[..] else { return None };
        let message = format!("{first} and {second} both give the Bundle {name}; set name in one's fleet.yaml");
        Some((name.to_owned(), Failure::new(Reason::BundleNameConflict, message).at_path(first).in_bundle(name)))
    };
    folders.into_iter().filter_map(conflict).collect()
}
