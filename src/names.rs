//! Generated names. They must equal Fleet's, because running objects and `dependsOn` entries refer to them.

use md5::{Digest, Md5};
use sha1::Sha1;

use crate::go_json::sha256_hex;

/// Helm's limit on a release name.
const MAX_RELEASE_NAME: usize = 53;
/// Kubernetes' limit on a label value or a namespace.
const MAX_LABEL: usize = 63;

/// The name of the Bundle that a GitRepo makes of the directory `path`, optionally with an options file.
pub fn bundle_name(repo_name: &str, path: &str, options_file: Option<&str>) -> String {
    let options = options_file.map_or("", without_extension);
    let mut parts = Vec::new();
    for part in [repo_name, path, options].into_iter().flat_map(|text| text.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    release_name(&parts.join("/"))
}

fn without_extension(path: &str) -> &str {
    match path.rsplit_once('.') {
        Some((stem, extension)) if !extension.contains('/') => stem,
        _ => path,
    }
}

/// Any text as a valid Helm release name. What is lost in cleaning or shortening is made up for by a hash.
pub fn release_name(text: &str) -> String {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let mut name = text.replace('/', "-");
    if !name.chars().all(|c| allowed(c) || c == '-') {
        name = format!("{name}-{:.8}", md5_hex(&name));
    }
    // Go lowers each character to one character, where Rust expands a few.
    let lower: String = name.chars().filter_map(|c| c.to_lowercase().next()).collect();
    let clean = lower.split(|c| !allowed(c)).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    match clean.len() {
        0 => format!("{:.24}", md5_hex(text)),
        1..=MAX_RELEASE_NAME => clean,
        _ => format!("{}-{:.5}", format!("{clean:.47}").trim_end_matches('-'), md5_hex(&clean)),
    }
}

/// Joins `parts` with dashes. A result over 63 bytes is cut and ends in a hash of the whole.
pub fn concat(parts: &[&str]) -> String {
    let joined = parts.join("-");
    if joined.len() <= MAX_LABEL {
        return joined;
    }
    let ends_well = joined.as_bytes().get(56).is_some_and(|last| last.is_ascii_lowercase() || last.is_ascii_digit());
    let (kept, digits) = if ends_well { (57, 5) } else { (56, 6) };
    format!("{joined:.kept$}-{:.digits$}", sha256_hex(&joined))
}

pub(crate) fn is_dns_label(name: &str) -> bool {
    let is_word = |word: &str| word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
    (1..=MAX_LABEL).contains(&name.len()) && name.trim_matches('-') == name && name.split('-').all(is_word)
}

/// Twelve hex digits that stand for the first 100 bytes of `key`.
pub fn key_hash(key: &str) -> String {
    format!("{:.12}", sha256_hex(key.as_bytes().get(..100).unwrap_or(key.as_bytes())))
}

/// The namespace that holds a Cluster's BundleDeployments.
pub fn cluster_namespace(namespace: &str, name: &str) -> String {
    concat(&["cluster", namespace, name, &key_hash(&format!("{namespace}::{name}"))])
}

/// The value of the `objectset.rio.cattle.io/id` annotation on a deployment's objects.
pub fn set_id(deployment_name: &str) -> String {
    scoped_set_id(deployment_name, "")
}

/// As an agent with a scope writes it.
pub(crate) fn scoped_set_id(deployment_name: &str, scope: &str) -> String {
    let is_an_agent = deployment_name.starts_with("fleet-agent");
    let mut parts = if is_an_agent { vec!["fleet-agent-bootstrap"] } else { vec!["default", deployment_name] };
    parts.extend(Some(scope).filter(|scope| !scope.is_empty()));
    concat(&parts)
}

/// The value of the `objectset.rio.cattle.io/hash` label that goes with a [`set_id`].
pub fn set_hash(set_id: &str) -> String {
    hex::encode(Sha1::digest(set_id))
}

/// The candidate that `word` most likely is a slip for, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_COMPARED: usize = 256;
    let word = Some(word).filter(|word| word.len() <= LONGEST_COMPARED)?.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    scored.filter(|(distance, _)| *distance <= word.len().div_ceil(3)).min().map(|(_, name)| name)
}

fn md5_hex(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

/// What kubectl also calls some kinds.
const SHORT_NAMES: [(&str, &str); 16] = [
    ("cj", "CronJob"),
    ("cm", "ConfigMap"),
    ("crd", "CustomResourceDefinition"),
    ("deploy", "Deployment"),
    ("ds", "DaemonSet"),
    ("hpa", "HorizontalPodAutoscaler"),
    ("ing", "Ingress"),
    ("netpol", "NetworkPolicy"),
    ("ns", "Namespace"),
    ("pdb", "PodDisruptionBudget"),
    ("pv", "PersistentVolume"),
    ("pvc", "PersistentVolumeClaim"),
    ("sa", "ServiceAccount"),
    ("sc", "StorageClass"),
    ("sts", "StatefulSet"),
    ("svc", "Service"),
];

/// Takes what kubectl takes, since a name in `confirmDeletion` that matched nothing would silently protect nothing.
pub(crate) fn names_kind(written: &str, kind: &str) -> bool {
    let written = written.trim().split('.').next().unwrap_or_default().to_lowercase();
    let lower = kind.to_lowercase();
    let is_plural = written.strip_prefix(&lower).is_some_and(|ending| matches!(ending, "" | "s" | "es"))
        || written.strip_suffix("ies").is_some_and(|stem| lower.strip_suffix('y') == Some(stem));
    is_plural || SHORT_NAMES.contains(&(written.as_str(), kind))
}

/// Whether an API group is one of Kubernetes' own.
pub(crate) fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// The Secret beside a BundleDeployment that has its age keys.
pub(crate) fn key_copy(deployment: &str) -> String {
    format!("{deployment}{KEY_COPY_SUFFIX}")
}

pub(crate) const KEY_COPY_SUFFIX: &str = ".age-keys";

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::root(".", None, "shop")]
    #[case::nested("./apps//web/", None, "shop-apps-web")]
    #[case::parent("apps/../db", None, "shop-db")]
    #[case::options_file("web", Some("envs/prod.yaml"), "shop-web-envs-prod")]
    #[case::cleaned("Web_v1.2", None, "shop-web-v1-2-ff13e007")]
    #[case::shortened(
        "regions/north-atlantic/harbours/monitoring/dashboards",
        None,
        "shop-regions-north-atlantic-harbours-monitoring-11298"
    )]
    #[case::shortened_at_a_dash(
        "regions/north-atlantic/harbours/monitorin/dashboards",
        None,
        "shop-regions-north-atlantic-harbours-monitorin-5a69b"
    )]
    fn bundles_are_named_after_their_path(#[case] path: &str, #[case] options: Option<&str>, #[case] name: &str) {
        assert_eq!(bundle_name("shop", path, options), name);
    }

    #[test]
    fn a_name_with_nothing_usable_becomes_a_hash() {
        assert_eq!(release_name("--"), "cfab1ba8c67c7c838db98d66");
    }

    #[test]
    fn a_long_concatenation_is_cut_before_a_trailing_dash() {
        let (a, b) = ("a".repeat(56), "b".repeat(57));
        assert_eq!(concat(&[&a, "123456"]), format!("{a}-123456"));
        assert_eq!(concat(&[&a, "1234567"]), format!("{a}-22b8df"));
        assert_eq!(concat(&[&b, "123456"]), format!("{b}-be73d"));
    }

    #[test]
    fn the_local_cluster_has_its_well_known_namespace() {
        assert_eq!(cluster_namespace("fleet-local", "local"), "cluster-fleet-local-local-1a3d67d0a899");
    }

    #[rstest]
    #[case("web", "default-web")]
    #[case("fleet-agent-local", "fleet-agent-bootstrap")]
    fn set_ids_name_the_deployment(#[case] name: &str, #[case] id: &str) {
        assert_eq!(set_id(name), id);
        assert_eq!(scoped_set_id(name, "edge"), format!("{id}-edge"));
    }
}
