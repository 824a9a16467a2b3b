//! Decrypts the files that a render reads, and refuses output that still holds ciphertext.

use std::borrow::Cow;

use super::objects::file_of;
use super::usage::{Use, default_values, in_use};
use super::{Files, Object, Rendered, Request};
use crate::api::{DeploymentOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::sops::{Decrypted, Keys, check_values, find_ciphertext, is_custom, may_be_encrypted};
use crate::source::path::join;
use crate::yaml;

/// A Bundle's files, ready to be rendered with one set of options.
pub(crate) struct Opened<'a> {
    pub files: Cow<'a, Files>,
    /// From the files and from values files.
    pub decrypted: Decrypted,
    /// The files of custom resources, each with why it was left to an operator, if it was.
    pub custom: Vec<(String, Option<Failure>)>,
    /// The files that may be used and that no key opens, each with why.
    unopened: Vec<(&'a [u8], Failure)>,
    has_keys: bool,
}

impl<'a> Opened<'a> {
    /// `path` is the Bundle's directory, for messages.
    pub fn new(files: &'a Files, options: &DeploymentOptions, path: &str, keys: &Keys) -> Result<Self> {
        let (mut opened, mut unopened, mut custom) = (Cow::Borrowed(files), Vec::new(), Vec::new());
        let mut values = decrypted_values(options);
        for used @ Use { name, .. } in in_use(files, options, path) {
            let result = used.file.decrypt(keys);
            if used.may_be_an_operators() {
                custom.push((used.file.path().to_owned(), result.as_ref().err().cloned()));
            }
            match result {
                Ok(plain) => {
                    opened.to_mut().insert(name.to_owned(), plain.bytes);
                    values.extend(plain.values);
                }
                Err(failure) if used.is_sure(keys) => return Err(failure),
                Err(failure) => unopened.extend(files.get(name).map(|bytes| (&bytes[..], failure))),
            }
        }
        for (name, bytes) in default_values(&opened, options).into_iter().filter(|(_, it)| may_be_encrypted(it)) {
            // Helm reports a broken one.
            check_values(&yaml::first_document(bytes).unwrap_or_default(), &join(path, &name))?;
        }
        values.retain(|_| !keys.are_assumed());
        let (decrypted, has_keys) = (values.into_iter().collect(), keys.failure().is_none());
        Ok(Self { files: opened, decrypted, custom, unopened, has_keys })
    }

    /// Whether other keys might give other objects.
    pub fn wants_more_keys(&self) -> bool {
        self.has_keys && !self.unopened.is_empty()
    }

    /// `request` is for these files. What it gives quotes no decrypted value, but in the objects.
    pub async fn render(&self, request: &Request<'_>, api_versions: &[String]) -> Result<Rendered> {
        let rendered = super::render_in_place(request, api_versions).await;
        let mut rendered = rendered.map_err(|failure| self.decrypted.out_of(failure))?;
        self.check(rendered.objects.iter().chain(&rendered.hooks).chain(&rendered.crds))?;
        if !self.decrypted.is_empty() {
            let masker = self.decrypted.masker();
            rendered.warnings.iter_mut().chain([&mut rendered.notes]).for_each(|text| *text = masker.mask(text));
        }
        let left = self.custom.iter().filter_map(|(_, failure)| failure.as_ref().filter(|_| self.has_keys));
        rendered.warnings.extend(left.map(|it| format!("{}; it is left for an operator to decrypt", it.what_failed())));
        Ok(rendered)
    }

    /// An operator may decrypt a custom resource.
    pub fn check<'o>(&self, objects: impl Iterator<Item = &'o Object>) -> Result<()> {
        for object in objects.filter(|object| !is_custom(object.text("/apiVersion"))) {
            let Some((keys, ciphertext)) = find_ciphertext(&object.value) else { continue };
            let has_it = |bytes: &[u8]| yaml::decode_text(bytes).is_ok_and(|text| text.contains(&ciphertext));
            if let Some((_, failure)) = self.unopened.iter().find(|(bytes, _)| has_it(bytes)) {
                return Err(failure.clone());
            }
            let what = format!("{} {}", object.text("/kind"), object.text("/metadata/name"));
            let what = if what.contains("ENC[") { "an object" } else { &what };
            let advice = match self.has_keys {
                true => "it must come in a whole YAML, JSON, dotenv or binary file that `sops` wrote",
                false => "keep it in a file that `sops` wrote, and set the GitRepo's spec.decryption",
            };
            let message = format!("{}: {what} has a SOPS value in {}; {advice}", object.source, keys.join("."));
            return Err(Failure::new(Reason::NotDecrypted, message).at_path(file_of(&object.source)));
        }
        Ok(())
    }
}

/// Those that the controller has decrypted, as text.
fn decrypted_values(options: &DeploymentOptions) -> Vec<String> {
    let pointers = options.decrypted_values();
    let values = options.helm.as_ref().and_then(|helm| helm.values.as_ref()).filter(|_| !pointers.is_empty());
    values.map(|values| texts_at(&values.0.clone().into(), pointers)).unwrap_or_default()
}

pub(crate) fn texts_at(values: &serde_json::Value, pointers: &[String]) -> Vec<String> {
    pointers.iter().filter_map(|pointer| values.pointer(pointer)).flat_map(yaml::texts_in).collect()
}
