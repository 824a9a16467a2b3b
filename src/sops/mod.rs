//! Files that SOPS has encrypted for age keys. No I/O.
//!
//! A file is decrypted in place: each value is put where its ciphertext stood, and the `sops` block is cut out. So the
//! order, the comments and the line on which each document starts are those of the file in git.

mod ciphertext;
mod dotenv;
mod keys;
mod layout;
mod masking;
mod metadata;
mod rule;
mod value;

#[cfg(test)]
mod tests;

use std::ops::Range;

use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

pub(crate) use self::ciphertext::{find_ciphertext, may_be_encrypted};
pub use self::keys::Keys;
use self::layout::{Content, Layout, Leaf};
pub(crate) use self::masking::{Decrypted, Masker};
use self::metadata::Metadata;
use self::rule::Rule;
use self::value::{DataKey, Type};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::{names, yaml};

/// A longer path is shown by its end.
const MAX_SHOWN_KEYS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Yaml,
    Json,
    Dotenv,
    /// Any bytes, as the one value of a JSON file.
    Binary,
}

/// What the keys of a file, which are never encrypted, say that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holds {
    Data,
    /// Only objects that their operator decrypts, and whose MAC is the operator's business.
    SopsSecrets,
    CustomResources,
    /// At least one of a built-in kind, or of a kind that is itself encrypted.
    Objects,
}

pub(crate) struct EncryptedFile {
    /// For messages.
    path: String,
    text: String,
    format: Format,
    layout: Layout,
}

/// A decrypted file. It has no `Debug`, so that it cannot be logged.
pub(crate) struct Plain {
    pub bytes: Vec<u8>,
    /// The values that were encrypted, as text.
    pub values: Vec<String>,
}

type Edit = (Range<usize>, String);

impl EncryptedFile {
    /// `None` unless it is a file that `sops` writes. The content tells the format, since names often do not.
    pub fn read(path: &str, bytes: &[u8]) -> Option<Self> {
        if !may_be_encrypted(bytes) {
            return None;
        }
        let text = yaml::decode_text(bytes).ok()?;
        let (text, format, layout) = match dotenv::read(&text) {
            Some((text, layout)) => (text, Format::Dotenv, layout),
            None => {
                let text = text.replace("\r\n", "\n");
                let layout = Layout::of(&text)?;
                let has_one_value = matches!(&layout.leaves[..], [only] if only.path == ["data"]);
                let format = match text.trim_start().starts_with('{') {
                    true if has_one_value => Format::Binary,
                    true => Format::Json,
                    false => Format::Yaml,
                };
                (text, format, layout)
            }
        };
        layout.metadata.iter().any(Metadata::is_of_sops).then(|| Self { path: path.into(), text, format, layout })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn holds(&self) -> Holds {
        if self.format == Format::Binary {
            return Holds::Objects;
        }
        let mut types = vec![(None, None); self.layout.metadata.len()];
        for leaf in &self.layout.leaves {
            match (&leaf.path[..], &leaf.content, types.get_mut(leaf.document)) {
                ([key], Content::Text(text), Some(found)) if key == "apiVersion" => found.0 = Some(text.as_str()),
                ([key], Content::Text(text), Some(found)) if key == "kind" => found.1 = Some(text.as_str()),
                _ => {}
            }
        }
        let holds = |(api_version, kind): (Option<&str>, Option<&str>)| match api_version.zip(kind) {
            None => Holds::Data,
            Some((api_version, _)) if !is_custom(api_version) => Holds::Objects,
            Some((_, "SopsSecret")) => Holds::SopsSecrets,
            Some(_) => Holds::CustomResources,
        };
        types
            .into_iter()
            .zip(&self.layout.metadata)
            .filter(|(_, it)| it.is_of_sops())
            .map(|(it, _)| holds(it))
            .max()
            .unwrap_or(Holds::Data)
    }

    /// The values that the file's own rule says are encrypted, and that are not. It needs no key.
    pub fn plain_values(&self) -> Vec<Failure> {
        let (rule, leaves) = (Rule::of(&self.metadata()), &self.layout.leaves);
        let is_due = rule.as_far_as_comments_tell(&self.text);
        let plain = leaves.iter().filter(|leaf| leaf.is_plain() && rule.encrypts(leaf).unwrap_or_else(|| is_due(leaf)));
        plain.map(|leaf| self.left_plain(leaf)).collect()
    }

    /// Its rule matches none of its values, which is hardly what was meant.
    pub fn hides_nothing(&self) -> bool {
        let leaves = &self.layout.leaves;
        leaves.iter().any(Leaf::is_plain) && leaves.iter().all(|leaf| leaf.sealed().is_none())
    }

    /// Whether it names one of these keys.
    pub fn is_for(&self, keys: &Keys) -> bool {
        keys.fitting(&self.metadata()).next().is_some()
    }

    pub fn decrypt(&self, keys: &Keys) -> Result<Plain> {
        let metadata = self.metadata();
        let key = keys.data_key(&metadata).map_err(|failure| failure.in_file(&self.path, None))?;
        if self.layout.metadata.iter().any(|other| other.get("mac") != metadata.get("mac")) {
            return Err(altered("its documents were not encrypted together").in_file(&self.path, None));
        }
        let (rule, only_encrypted) = (Rule::of(&metadata), metadata.is_set("mac_only_encrypted"));
        let mut mac = Sha512::new();
        if only_encrypted {
            mac.update(Sha256::digest("sops"));
        }
        let (mut edits, mut values, mut whole) = (self.layout.cuts.clone(), Vec::new(), Vec::new());
        for leaf in &self.layout.leaves {
            match (&leaf.content, leaf.sealed().filter(|_| rule.encrypts(leaf) != Some(false))) {
                (Content::Null, _) => {}
                (Content::Comment { in_its_place }, _) => edits.push((leaf.span.clone(), in_its_place.to_string())),
                (_, Some(sealed)) => {
                    let unreadable = || self.at(leaf, altered(&format!("{} cannot be decrypted", shown(leaf))));
                    let bytes = key.open(&sealed, &leaf.path).or_else(|| key.open(&sealed, &self.path_with_bom(leaf)?));
                    let bytes = bytes.ok_or_else(unreadable)?;
                    mac.update(&bytes);
                    edits.push((leaf.span.clone(), sealed.kind.written(&bytes, self.format).ok_or_else(unreadable)?));
                    values.extend((sealed.kind != Type::Bool).then(|| String::from_utf8_lossy(&bytes).into_owned()));
                    whole = bytes;
                }
                (_, None) if leaf.is_damaged() && rule.encrypts(leaf) != Some(false) => {
                    return Err(self.at(leaf, altered(&format!("{} cannot be decrypted", shown(leaf)))));
                }
                (_, None) if leaf.is_plain() && rule.encrypts(leaf) == Some(true) => return Err(self.left_plain(leaf)),
                (_, None) if only_encrypted => {}
                (Content::Text(text), None) => mac.update(text),
                (Content::Other(bytes), None) => mac.update(bytes),
            }
        }
        if !key.vouches_for(&hex::encode_upper(mac.finalize()), &metadata) {
            return Err(altered("its MAC does not match").in_file(&self.path, None));
        }
        // A JSON file of one value named `data` looks the same, unless that value is itself the JSON.
        let is_json = || matches!(serde_json::from_slice(&whole), Ok(Value::Object(_) | Value::Array(_)));
        if self.format == Format::Binary && (!self.path.ends_with(".json") || is_json()) {
            let parts = Vec::from_iter(values.iter().flat_map(|text| parts_of(text)));
            return Ok(Plain { bytes: whole, values: [values, parts].concat() });
        }
        edits.extend(self.comments(&key));
        Ok(Plain { bytes: edited(&self.text, edits).into_bytes(), values })
    }

    /// The MAC leaves comments out, so one that cannot be decrypted is only dropped. Which map a comment belongs to is
    /// not written down, but only the right path opens it.
    fn comments(&self, key: &DataKey) -> impl Iterator<Item = Edit> {
        let leaves = &self.layout.leaves;
        ciphertext::comments(&self.text).filter_map(move |(span, sealed)| {
            let next = leaves.partition_point(|leaf| leaf.span.end <= span.start);
            if leaves.get(next).is_some_and(|leaf| leaf.span.start <= span.start) {
                return None;
            }
            let around = leaves.iter().skip(next.saturating_sub(1)).take(2);
            let mut paths = around.flat_map(|leaf| (0..=leaf.path.len()).filter_map(|end| leaf.path.get(..end)));
            let text = paths.find_map(|path| String::from_utf8(key.open(&sealed, path)?).ok());
            Some((span, text.filter(|text| yaml::fits_on_a_line(text)).unwrap_or_default()))
        })
    }

    /// `sops` takes a dotenv file's byte order mark for the start of its first key.
    fn path_with_bom(&self, leaf: &Leaf) -> Option<[String; 1]> {
        (self.format == Format::Dotenv && leaf.line == 1).then(|| [format!("\u{feff}{}", leaf.path.concat())])
    }

    fn metadata(&self) -> Metadata {
        self.layout.metadata.iter().find(|it| it.is_of_sops()).cloned().unwrap_or_default()
    }

    fn left_plain(&self, leaf: &Leaf) -> Failure {
        let message = format!(
            "the file was altered: {} is not encrypted, though its rule says so; take the value out, add it with \
             `sops edit`, and replace it if it was pushed",
            shown(leaf)
        );
        self.at(leaf, Failure::new(Reason::DecryptionFailed, message))
    }

    fn at(&self, leaf: &Leaf, failure: Failure) -> Failure {
        failure.in_file(&self.path, Some(leaf.line))
    }
}

/// Refuses Helm values that still hold ciphertext, since a chart may change it so that its output does not show it.
pub(crate) fn check_values(values: &Value, path: &str) -> Result<()> {
    let Some((keys, _)) = find_ciphertext(values) else { return Ok(()) };
    let message =
        format!("{} is a SOPS value, but `sops` did not write this file; encrypt it as a whole", keys.join("."));
    Err(Failure::new(Reason::NotDecrypted, message).in_file(path, None))
}

/// Whether objects of this API version are custom resources.
pub(crate) fn is_custom(api_version: &str) -> bool {
    api_version.split_once('/').is_some_and(|(group, _)| !names::is_built_in(group))
}

fn altered(how: &str) -> Failure {
    let message = format!("the file was altered: {how}; restore it, and change it only with `sops edit`");
    Failure::new(Reason::DecryptionFailed, message)
}

fn shown(leaf: &Leaf) -> String {
    leaf.path.get(leaf.path.len().saturating_sub(MAX_SHOWN_KEYS)..).unwrap_or_default().join(".")
}

/// What is encrypted as a whole is often a manifest or a list of settings, whose values are then quoted one by one.
fn parts_of(text: &str) -> Vec<String> {
    let documents = yaml::documents(text.as_bytes()).unwrap_or_default();
    let settings =
        text.lines().filter_map(|line| Some(line.split_once('=')?.1.trim().trim_matches(['"', '\'']).into()));
    documents.iter().flat_map(|document| yaml::texts_in(&document.value)).chain(settings).collect()
}

/// Applies the edits. One that starts inside another is skipped.
fn edited(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(span, _)| span.start);
    let (mut result, mut done) = (String::new(), 0);
    for (span, replacement) in edits {
        if let Some(kept) = text.get(done..span.start) {
            result.extend([kept, &replacement]);
            done = span.end;
        }
    }
    result + text.get(done..).unwrap_or_default()
}
