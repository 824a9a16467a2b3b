//! The `sops` block of a document.

use std::collections::BTreeSet;

/// Its values in order, each under its keys, joined by dots.
#[derive(Clone, Default)]
pub struct Metadata(Vec<(String, String)>);

impl Metadata {
    pub fn add(&mut self, path: String, value: String) {
        self.0.push((path, value));
    }

    /// Whether `sops` wrote this block. A chart's values may have a key named `sops` too.
    pub fn is_of_sops(&self) -> bool {
        self.get("mac").is_some() || self.get("lastmodified").is_some()
    }

    pub fn get(&self, path: &str) -> Option<&str> {
        self.all(path).next().filter(|value| !value.is_empty())
    }

    pub fn is_set(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Each age recipient, with the data key as it is encrypted for that one.
    pub fn for_age(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all("age.recipient").map(str::trim).zip(self.all("age.enc"))
    }

    /// What else the data key is encrypted for.
    pub fn other_key_types(&self) -> BTreeSet<&'static str> {
        let name = |(path, _): &(String, String)| match path.strip_suffix(".enc")? {
            "age" => None,
            "pgp" => Some("PGP"),
            "kms" => Some("AWS KMS"),
            "gcp_kms" => Some("GCP KMS"),
            "azure_kv" => Some("Azure Key Vault"),
            "hckms" => Some("Huawei KMS"),
            "hc_vault" => Some("Vault"),
            other if other.starts_with("key_groups") => Some("key groups"),
            _ => Some("unknown"),
        };
        self.0.iter().filter_map(name).collect()
    }

    fn all(&self, wanted: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(path, _)| path == wanted).map(|(_, value)| value.as_str())
    }
}
