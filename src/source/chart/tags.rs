//! Which of a registry's tags is the wanted version of a chart. A tag cannot hold `+`, so Helm writes `_` for it.

use semver::Version;

use super::version::{Constraint, parse_version, pick};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::oci::Repository;

const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];

/// After so many tags with a `v` that hold no chart, the rest are taken for images too.
const MAX_IMAGES_SKIPPED: usize = 3;

/// The version, and the digest of its archive. As in Helm, whatever reads as one version is a tag, even `1.2`.
pub(super) fn find_chart(repository: &mut Repository, name: &str, wanted: &str) -> Result<(String, String)> {
    let is_range = wanted.is_empty() || (parse_version(wanted).is_none() && Constraint::parse(wanted).is_ok());
    let version = if is_range { newest(wanted, &strict(&versions(repository)?), name)? } else { wanted.to_owned() };
    match repository.find_layer(&version.replace('+', "_"), &CHART_LAYERS) {
        Ok(digest) => Ok((version, digest)),
        Err(failure) if is_range || is_digest(wanted) => Err(failure),
        Err(failure) if matches!(failure.reason, Reason::ArtifactNotFound | Reason::SpecInvalid) => {
            // The list of tags tells a missing version from a missing chart.
            let versions = versions(repository)?;
            Err(if versions.contains(&version) { failure } else { no_such_tag(wanted, &versions, name) })
        }
        Err(failure) => Err(failure),
    }
}

/// For a HelmOp. As under Fleet, it takes `1.2` as a range, and its range takes a chart tagged `v1.9.0`.
pub(super) fn resolve(repository: &mut Repository, name: &str, wanted: &str) -> Result<String> {
    if is_digest(wanted) {
        return Ok(wanted.into());
    }
    let versions = versions(repository)?;
    follow(wanted, &versions, name, |version| match repository.find_layer(&version.replace('+', "_"), &CHART_LAYERS) {
        Err(failure) if failure.reason == Reason::ArtifactNotFound => Ok(false),
        found => found.map(|_| true),
    })
}

fn follow(
    wanted: &str,
    versions: &[String],
    name: &str,
    mut is_chart: impl FnMut(&str) -> Result<bool>,
) -> Result<String> {
    if versions.iter().any(|version| version == wanted) {
        return Ok(wanted.into());
    }
    let strict = strict(versions);
    let has_a_v = |version: &&str| version.strip_prefix('v').is_some_and(|rest| Version::parse(rest).is_ok());
    let with_v =
        versions.iter().map(String::as_str).filter(has_a_v).filter(|_| !wanted.is_empty() || strict.is_empty());
    let mut candidates: Vec<_> = strict.iter().copied().chain(with_v).collect();
    for _ in 0..MAX_IMAGES_SKIPPED {
        let best = newest(wanted, &candidates, name)?;
        if !best.starts_with('v') || is_chart(&best)? {
            return Ok(best);
        }
        candidates.retain(|version| *version != best);
    }
    newest(wanted, &strict, name)
}

fn is_digest(version: &str) -> bool {
    version.starts_with("sha256:")
}

fn versions(repository: &mut Repository) -> Result<Vec<String>> {
    Ok(repository.tags()?.iter().map(|tag| tag.replace('_', "+")).collect())
}

/// The versions in strict SemVer, which alone count as releases. `4711` or `v1.9.0` is as likely a build or an
/// image.
fn strict(versions: &[String]) -> Vec<&str> {
    versions.iter().map(String::as_str).filter(|version| Version::parse(version).is_ok()).collect()
}

fn newest(wanted: &str, versions: &[&str], name: &str) -> Result<String> {
    pick(wanted, versions, &format!("oci://{name}")).map_err(|failure| match versions {
        [] => failure.reworded(format!("oci://{name} has no tag such as 1.2.0; give the version as its tag is spelt")),
        _ => failure,
    })
}

fn no_such_tag(wanted: &str, versions: &[String], name: &str) -> Failure {
    let versions: Vec<_> = versions.iter().map(String::as_str).collect();
    match pick(wanted, &versions, &format!("oci://{name}")) {
        Ok(fits) => {
            let or_range =
                if Version::parse(&fits).is_ok() { format!(", or a range such as ~{wanted}") } else { String::new() };
            let message = format!("oci://{name} has no tag {wanted:?}; write {fits}{or_range}");
            Failure::new(Reason::ChartVersionNotFound, message)
        }
        Err(failure) => failure,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::no_build_or_image("", &["1.2.0", "4711", "v1.9.0"], Some("1.2.0"))]
    #[case::no_image_for_a_range("^1", &["1.2.0", "v1.8.0"], Some("1.2.0"))]
    #[case::nothing_but_an_image("^1.8", &["1.2.0", "v1.8.0"], None)]
    #[case::no_step_back_from_a_v("^1", &["1.2.0", "v1.9.0"], Some("v1.9.0"))]
    #[case::partial("1.2", &["1.2.0", "1.2.5"], Some("1.2.5"))]
    #[case::as_spelt("4711", &["1.2.0", "4711"], Some("4711"))]
    #[case::published_with_a_v("1.x", &["v1.2.0", "1"], Some("v1.2.0"))]
    #[case::exact_but_for_the_v("1.9.0", &["1.2.0", "v1.9.0"], Some("v1.9.0"))]
    fn a_helm_op_follows_releases(#[case] wanted: &str, #[case] tags: &[&str], #[case] expected: Option<&str>) {
        let tags: Vec<_> = tags.iter().map(|tag| tag.to_string()).collect();
        assert_eq!(follow(wanted, &tags, "app", |tag| Ok(tag != "v1.8.0")).ok().as_deref(), expected);
    }
}
