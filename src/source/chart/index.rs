//! A chart repository's index.yaml.

use serde_json::Value;
use url::Url;

use super::version::{best_match, nearest};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::http::shown;
use crate::{names, yaml};

const VERSIONS_SUGGESTED: usize = 5;

/// One version of a chart.
pub(super) struct Listing {
    pub version: String,
    pub url: Url,
    /// SHA-256 in hex, or empty.
    pub digest: String,
}

/// `reference` as seen from within the repository, whose query may be a token that every request needs.
pub(super) fn url_within(repository: &Url, reference: &str) -> Option<Url> {
    if let Ok(absolute) = Url::parse(reference) {
        return Some(absolute);
    }
    let mut base = repository.clone();
    base.set_path(&format!("{}/", repository.path().trim_end_matches('/')));
    let mut url = base.join(reference).ok()?;
    if url.query().is_none() && url.origin() == repository.origin() {
        url.set_query(repository.query());
    }
    Some(url)
}

pub(super) fn find(index: &[u8], repository: &Url, chart: &str, wanted: &str) -> Result<Listing> {
    let place = shown(repository);
    let not_found = |message: String| Failure::new(Reason::ChartNotFound, message);
    let no_index = |fault: &dyn std::fmt::Display| {
        not_found(format!("{place} has no usable index.yaml ({fault}); check that it is a chart repository"))
    };
    let index = yaml::first_document_pruned(index, &["entries", chart]).map_err(|error| no_index(&error))?;
    let entries = index.get("entries").ok_or_else(|| no_index(&"it has no entries"))?;
    let Some(listed) = entries.get(chart).and_then(Value::as_array) else {
        let known = entries.as_object().into_iter().flat_map(|charts| charts.keys().map(String::as_str));
        let advice =
            names::nearest(chart, known).map_or("check its name".into(), |name| format!("did you mean {name:?}?"));
        return Err(not_found(format!("chart {chart:?} is not in {place}; {advice}")));
    };
    let text = |entry: &Value, pointer| entry.pointer(pointer).and_then(yaml::as_text).unwrap_or_default();
    let versions: Vec<_> = listed.iter().map(|entry| text(entry, "/version")).collect();
    let version = pick(wanted, &versions, &format!("chart {chart:?} in {place}"))?;
    let entry = listed.iter().find(|entry| text(entry, "/version") == version).unwrap_or(&Value::Null);
    let url = Some(text(entry, "/urls/0")).filter(|url| !url.is_empty()).and_then(|url| url_within(repository, &url));
    let url = url.ok_or_else(|| not_found(format!("{place} gives no URL for {chart} {version}; publish it again")))?;
    Ok(Listing { version, url, digest: text(entry, "/digest") })
}

/// `subject` is what messages call the chart.
pub(super) fn pick(wanted: &str, available: &[String], subject: &str) -> Result<String> {
    let available: Vec<_> = available.iter().map(String::as_str).collect();
    let best = best_match(wanted, &available).map_err(|invalid| Failure::new(Reason::ChartVersionNotFound, invalid))?;
    best.map(String::from).ok_or_else(|| {
        let missing = if wanted.is_empty() { "stable version".into() } else { format!("version {wanted:?}") };
        let advice = match nearest(wanted, &available, VERSIONS_SUGGESTED).join(", ") {
            none if none.is_empty() => "publish one".into(),
            versions => format!("the nearest are {versions}"),
        };
        Failure::new(Reason::ChartVersionNotFound, format!("{subject} has no {missing}; {advice}"))
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const INDEX: &str = "entries:
      nginx:
        - {version: 1.0.0, urls: [old/nginx-1.0.0.tgz, unused]}
        - {version: 1.1.0, urls: ['https://cdn.test/nginx.tgz']}
        - {version: 0.1.0}
      redis: [{version: 7.0.0-rc.1}]";

    fn look_up(index: &str, chart: &str, wanted: &str) -> Result<Listing> {
        find(index.as_bytes(), &"https://c.test/stable?token=t".parse().unwrap(), chart, wanted)
    }

    #[rstest]
    #[case("1.0", "https://c.test/stable/old/nginx-1.0.0.tgz?token=t")]
    #[case("", "https://cdn.test/nginx.tgz")]
    fn a_version_leads_to_its_first_url(#[case] wanted: &str, #[case] url: &str) {
        assert_eq!(look_up(INDEX, "nginx", wanted).unwrap().url.as_str(), url);
    }

    #[rstest]
    #[case(INDEX, "ngnix", "", Reason::ChartNotFound, "is not in https://c.test/stable; did you mean \"nginx\"?")]
    #[case(INDEX, "nginx", "2", Reason::ChartVersionNotFound, "the nearest are 1.1.0, 1.0.0, 0.1.0")]
    #[case(INDEX, "redis", "", Reason::ChartVersionNotFound, "no stable version; the nearest are 7.0.0-rc.1")]
    #[case(INDEX, "nginx", "0.1.0", Reason::ChartNotFound, "gives no URL")]
    #[case("<html>Sign in</html>", "nginx", "", Reason::ChartNotFound, "no usable index.yaml")]
    fn what_is_missing_is_explained(
        #[case] index: &str,
        #[case] chart: &str,
        #[case] wanted: &str,
        #[case] reason: Reason,
        #[case] words: &str,
    ) {
        let failure = look_up(index, chart, wanted).err().unwrap();
        assert!(failure.reason == reason && failure.message().contains(words), "{failure}");
    }
}
