//! `valuesFiles`: merged into the values, and left out of the Bundle's files.

use std::collections::BTreeSet;

use serde_json::Value;

use super::discover::Folder;
use super::fleet_yaml::Source;
use super::literals;
use super::values::merge;
use crate::api::{HelmOptions, Reason, Values};
use crate::error_handling::{Failure, Result};
use crate::sops::{EncryptedFile, Keys, check_values};
use crate::source::path::{DeadEnd, base_name, clean, join, resolve};
use crate::source::tree::FileTree;
use crate::{go_json, yaml};

const MAX_VALUES_FILE_BYTES: u64 = 16 << 20;

pub(super) struct ValuesFiles<'a> {
    pub tree: &'a dyn FileTree,
    pub folder: &'a Folder,
    pub source: &'a Source,
    pub keys: &'a Keys,
}

pub(super) enum Merged {
    Plain,
    /// Some of the values are wrapped as `literals` says.
    Decrypted,
    /// Nothing was merged.
    Unopened(Failure),
}

impl ValuesFiles<'_> {
    /// `field` is where `helm` stands in fleet.yaml.
    pub fn merge_into(&self, helm: &mut HelmOptions, field: &str) -> Result<Merged> {
        let (mut values, mut merged) = (helm.values.clone().unwrap_or_default().0, Merged::Plain);
        for (index, name) in helm.values_files.iter().enumerate() {
            let unreadable = |fault: &dyn std::fmt::Display| {
                let message = format!("the values file {name:?} {fault}; correct its path");
                self.source.blame(&format!("{field}.valuesFiles.{index}"), Failure::new(Reason::PathNotFound, message))
            };
            let target =
                resolve(self.tree, &self.folder.real, name)?.map_err(|dead_end: DeadEnd| unreadable(&dead_end))?;
            if target.is_directory() {
                return Err(unreadable(&"is a folder"));
            }
            let bytes = self.tree.read(&target.path, MAX_VALUES_FILE_BYTES)?;
            let plain = match EncryptedFile::read(&target.path, &bytes).map(|file| file.decrypt(self.keys)).transpose()
            {
                Ok(plain) => plain,
                Err(failure) => return Ok(Merged::Unopened(failure)),
            };
            let invalid = |error: yaml::Error| error.in_file(Reason::FleetYamlInvalid, &target.path);
            let mut document = yaml::first_document(plain.as_ref().map_or(&bytes, |it| &it.bytes)).map_err(invalid)?;
            if let Err(failure) = check_values(&document, &target.path) {
                return Ok(Merged::Unopened(failure));
            }
            if let Some(plain) = plain {
                literals::wrap(&mut document, &plain.values.iter().map(String::as_str).collect());
                merged = Merged::Decrypted;
            }
            go_json::round_to_float64(&mut document);
            match document {
                Value::Object(more) => merge(&mut values, more),
                Value::Null => {}
                _ => return Err(invalid(yaml::Error { line: 1, message: "values must be a map of keys".into() })),
            }
        }
        if !values.is_empty() {
            helm.values = Some(Values(values));
        }
        Ok(merged)
    }

    /// Adds each values file to `excluded`, and any file of the same base name at the top of the folder: Fleet drops
    /// both, so we must. Returns warnings.
    pub fn exclude(&self, helm: &HelmOptions, field: &str, excluded: &mut BTreeSet<String>) -> Vec<String> {
        let mut warnings = Vec::new();
        for (index, name) in helm.values_files.iter().enumerate() {
            let namesake = base_name(name);
            let is_listed = helm.values_files.iter().any(|listed| clean(listed).as_deref() == Some(namesake));
            let exists = || self.tree.entry(&join(&self.folder.real, namesake)).is_ok_and(|entry| entry.is_some());
            if !is_listed && !excluded.contains(namesake) && exists() {
                let text = format!("{namesake} is left out of the bundle, because {name} has its name; rename one");
                warnings.push(self.source.warning(&format!("{field}.valuesFiles.{index}"), text));
            }
            excluded.extend([name.clone(), namesake.to_owned()]);
            // Fleet keeps `./a/b.yaml`, which would then pass for a file that the deployer has to decrypt.
            let stays = clean(name).filter(|clean| !excluded.contains(clean) && self.keys.failure().is_none());
            excluded.extend(stays.filter(|clean| self.is_encrypted(clean)));
        }
        warnings
    }

    fn is_encrypted(&self, name: &str) -> bool {
        let bytes = self.tree.read(&join(&self.folder.real, name), MAX_VALUES_FILE_BYTES);
        bytes.is_ok_and(|bytes| EncryptedFile::read(name, &bytes).is_some())
    }
}
