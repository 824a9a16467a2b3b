//! Which of a Bundle's encrypted files a render reads. Those of other clusters' overlays may have other keys.

use std::collections::BTreeSet;

use serde_json::Value;

use super::helm::in_own_chart;
use super::layout::{DOWNLOADS, Layout, below, resolve};
use super::{Files, kustomize, raw};
use crate::api::DeploymentOptions;
use crate::sops::{EncryptedFile, Holds, Keys, may_be_encrypted};
use crate::source::path::{join, parent};

const VALUES_FILE: &str = "values.yaml";
/// The files that these fields of a kustomization list may name further files.
const PLUGIN_FIELDS: [&str; 3] = ["generators", "transformers", "validators"];

pub(crate) struct Use<'a> {
    pub name: &'a str,
    pub file: EncryptedFile,
    role: Role,
}

impl Use<'_> {
    /// Whether it has to be decrypted: it is meant for us, or cannot do without. Otherwise only the output can tell.
    pub fn is_sure(&self, keys: &Keys) -> bool {
        (self.role != Role::WithinReach && !self.may_be_an_operators()) || self.file.is_for(keys)
    }

    pub fn may_be_an_operators(&self) -> bool {
        self.role != Role::WithinReach && self.file.holds() == Holds::CustomResources
    }
}

/// What a renderer does with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It may read it.
    WithinReach,
    /// It takes the objects in it.
    Manifest,
    /// It makes something of whatever is in it.
    Input,
}

/// `path` is the Bundle's directory, for messages.
pub(crate) fn in_use<'a>(files: &'a Files, options: &DeploymentOptions, path: &str) -> Vec<Use<'a>> {
    let suspects = Vec::from_iter(files.iter().filter(|(_, bytes)| may_be_encrypted(bytes)));
    if suspects.is_empty() {
        return Vec::new();
    }
    let layout = Layout::of(files, options);
    let of_chart = layout.chart.map(|directory| chart_roles(files, directory));
    let of_kustomization = layout.kustomization.as_deref().map(|directory| kustomize_roles(files, directory));
    let of_raw = if layout.is_raw() { raw::roles(files, options) } else { Default::default() };
    let used = suspects.into_iter().filter_map(|(name, bytes)| {
        let roles = [of_chart.as_ref().and_then(|of| of(name)), of_kustomization.as_ref().and_then(|of| of(name))];
        let role = roles.into_iter().flatten().chain(of_raw.get(name.as_str()).copied()).max()?;
        let file = EncryptedFile::read(&join(path, name), bytes)?;
        let is_passed_over = matches!((role, file.holds()), (_, Holds::SopsSecrets) | (Role::Manifest, Holds::Data));
        (!is_passed_over).then_some(Use { name, file, role })
    });
    used.collect()
}

fn chart_roles<'a>(files: &'a Files, directory: &'a str) -> impl Fn(&str) -> Option<Role> + 'a {
    let reads_files = |(_, bytes): (&str, &[u8])| str::from_utf8(bytes).is_ok_and(|text| text.contains(".Files"));
    let reach = below(files, directory).any(reads_files).then_some(Role::WithinReach);
    move |name| {
        let own = crate::source::path::below(directory, name)?;
        match in_own_chart(own) {
            VALUES_FILE => Some(Role::Input),
            inner if !inner.starts_with("templates/") && !inner.starts_with("crds/") => reach,
            inner if inner == own => Some(Role::Input),
            // The subchart may be switched off.
            _ => Some(Role::WithinReach),
        }
    }
}

/// The default values of the chart and of its unpacked subcharts, each with its name in the Bundle.
pub(super) fn default_values<'a>(files: &'a Files, options: &DeploymentOptions) -> Vec<(String, &'a [u8])> {
    let Some(directory) = Layout::of(files, options).chart else { return Vec::new() };
    let values = below(files, directory).filter(|(name, _)| in_own_chart(name) == VALUES_FILE);
    values.map(|(name, bytes)| (join(directory, name), bytes)).collect()
}

fn kustomize_roles(files: &Files, directory: &str) -> impl Fn(&str) -> Option<Role> {
    // Rendering reports what is wrong with them.
    let kustomizations = kustomize::checked_kustomizations(files, directory, "").unwrap_or_default();
    let (mut named, mut is_open_ended) = (BTreeSet::new(), false);
    for (name, kustomization) in &kustomizations {
        named.insert(name.clone());
        is_open_ended |= PLUGIN_FIELDS.iter().chain(&["sops"]).any(|field| kustomization.get(field).is_some());
        let mut pending = vec![kustomization];
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => {
                    named.extend(resolve(parent(name), text.split_once('=').map_or(text, |(_key, file)| file)));
                }
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => {
                    let is_text = |key: &str| ["name", "namespace", "literals"].contains(&key);
                    pending.extend(fields.iter().filter(|(key, _)| !is_text(key)).map(|(_, value)| value));
                }
                Value::Null | Value::Bool(_) | Value::Number(_) => {}
            }
        }
    }
    move |name| match named.contains(name) {
        true => Some(Role::Input),
        false => (is_open_ended && !name.starts_with(DOWNLOADS)).then_some(Role::WithinReach),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SOPS: &str = "sops: {mac: 'ENC[AES256_GCM,data:,iv:,tag:,type:str]'}";

    fn file(what: &str) -> String {
        match what {
            "secret" => format!("apiVersion: v1\nkind: Secret\n{SOPS}"),
            "widget" => format!("apiVersion: example.com/v1\nkind: Widget\n{SOPS}"),
            "operator's" => format!("apiVersion: isindir.github.com/v1alpha3\nkind: SopsSecret\n{SOPS}"),
            "mixed" => format!("{}\n---\n{{apiVersion: v1, kind: ConfigMap}}", file("operator's")),
            "data" => format!("password: x\n{SOPS}"),
            text => text.into(),
        }
    }

    #[rstest::rstest]
    #[case::raw(
        json!({}),
        &[("a.yaml", "secret"), ("b.yaml", "data"), ("c.txt", "secret"), ("d.yaml", "widget"), ("e.yaml", "operator's")],
        "a.yaml d.yaml?"
    )]
    #[case::overlays(
        json!({"yaml": {"overlays": ["prod"]}}),
        &[
            ("a.yaml", "secret"),
            ("b.yaml", "{}"),
            ("overlays/dev/a.yaml", "secret"),
            ("overlays/prod/a.yaml", "secret"),
            ("overlays/prod/b_patch.yaml", "data"),
        ],
        "overlays/prod/a.yaml overlays/prod/b_patch.yaml"
    )]
    #[case::a_plain_object_beside_an_operators(json!({}), &[("a.yaml", "mixed")], "")]
    #[case::a_nested_bundle(json!({}), &[("inner/fleet.yaml", ""), ("inner/a.yaml", "secret")], "")]
    #[case::kustomize(
        json!({"kustomize": {"dir": "prod"}}),
        &[
            ("base/kustomization.yaml", "resources: [a.yaml]"),
            ("base/a.yaml", "secret"),
            ("base/unlisted.yaml", "secret"),
            ("dev/kustomization.yaml", "resources: [../base, b.yaml]"),
            ("dev/b.yaml", "secret"),
            ("prod/kustomization.yaml", "{resources: [../base], secretGenerator: [{files: [key=./c.yaml]}]}"),
            ("prod/c.yaml", "data"),
        ],
        "base/a.yaml prod/c.yaml"
    )]
    #[case::a_transformer(json!({}), &[("kustomization.yaml", "transformers: [t.yaml]"), ("p.yaml", "secret")], "p.yaml?")]
    #[case::chart(
        json!({}),
        &[
            ("Chart.yaml", ""),
            ("charts/db/values.yaml", "data"),
            ("other.yaml", "data"),
            ("templates/a.yaml", "secret"),
            ("values.yaml", "data"),
        ],
        "charts/db/values.yaml templates/a.yaml values.yaml"
    )]
    #[case::a_chart_that_reads_files(
        json!({}),
        &[("Chart.yaml", ""), ("other.yaml", "data"), ("templates/a.yaml", "{{ .Files.Get $name }}")],
        "other.yaml?"
    )]
    fn only_what_is_read_is_in_use(#[case] options: Value, #[case] files: &[(&str, &str)], #[case] expected: &str) {
        let files = files.iter().map(|(name, what)| (name.to_string(), file(what).into_bytes())).collect();
        let used = in_use(&files, &serde_json::from_value(options).unwrap(), "");
        let shown = used.iter().map(|it| format!("{}{}", it.name, if it.is_sure(&Keys::default()) { "" } else { "?" }));
        assert_eq!(Vec::from_iter(shown).join(" "), expected);
    }
}
