//! Helm's complaints as failures: on one line, the same each time, placed in the repository, and without values.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

use super::Chart;
use crate::api::Reason;
use crate::error_handling::Failure;

/// Shorter values are too likely to be ordinary words of the message.
const SHORTEST_HIDDEN_VALUE: usize = 6;

/// Only the text tells why a live Helm failed.
const CLUSTER_SIGNS: [(&str, Reason); 8] = [
    (" is forbidden: ", Reason::Forbidden),
    ("the server has asked for the client to provide credentials", Reason::Forbidden),
    ("cluster unreachable", Reason::ClusterUnreachable),
    ("cluster reachability check failed", Reason::ClusterUnreachable),
    ("could not get server version", Reason::ApiUnavailable),
    ("could not get apiVersions", Reason::ApiUnavailable),
    ("the server could not find the requested resource", Reason::KindNotFound),
    ("error calling lookup: ", Reason::ApiUnavailable),
];

static TEMPLATE_PLACE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"([^\s"(]+/templates/[^\s":)]+)(?::(\d+))?"#).ok());
/// Helm's lead-ins, which say no more than the place does.
static LEAD_IN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"^(?:(?:execution|parse) error at \(\S+\): |error merging manifests: (?:parsing|annotating) \S+: ",
        r#"|(?:template: )?\S+:\d+:\d+:? executing "[^"]*" )"#
    ))
    .ok()
});

pub fn failure(stderr: &str, chart: &Chart, values: &Value, live: bool) -> Failure {
    let complaint = one_line(stderr);
    let sign = CLUSTER_SIGNS.iter().find(|(sign, _)| live && complaint.contains(sign));
    let reason = sign.map_or(Reason::RenderFailed, |(_, reason)| *reason);

    let detail = LEAD_IN.as_ref().map_or(complaint.as_str().into(), |lead_in| lead_in.replace(&complaint, ""));
    let detail = detail.replace("MalformedYAMLError: yaml:", "its output is not valid YAML at");
    let failure = Failure::new(reason, without_values(detail, values));
    match TEMPLATE_PLACE.as_ref().and_then(|place| place.captures(&complaint)) {
        Some(place) => {
            let template = place.get(1).map_or("", |found| found.as_str());
            failure.in_file(&chart.source(template), place.get(2).and_then(|line| line.as_str().parse().ok()))
        }
        None => failure.in_file(&chart.source(""), None),
    }
}

fn one_line(stderr: &str) -> String {
    // Warnings, with their times, come before the error.
    let error = stderr.split_once("\nError: ").map_or(stderr, |(_, error)| error).trim_start_matches("Error: ");
    // What follows is rendered output.
    let error = error.split_once(": node contents:").map_or(error, |(before, _)| before);
    let mut lines: Vec<_> =
        error.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("Use --debug")).collect();
    // The schema validator lists its findings in no fixed order.
    for findings in lines.chunk_by_mut(|one, next| one.starts_with("- ") && next.starts_with("- ")) {
        findings.sort_unstable();
    }
    lines.join(" ")
}

/// A chart's `fail`, or its schema, may quote a value, and any value may be a secret.
fn without_values(mut message: String, values: &Value) -> String {
    let mut texts = Vec::new();
    collect_texts(values, &mut texts);
    texts.retain(|text| text.len() >= SHORTEST_HIDDEN_VALUE);
    texts.sort_unstable_by_key(|text| std::cmp::Reverse(text.len()));
    for text in texts {
        message = message.replace(&text, "[value]");
    }
    message
}

/// Each string, in the forms that it can take in a message.
fn collect_texts(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) if text.len() >= SHORTEST_HIDDEN_VALUE => {
            texts.extend(text.lines().map(|line| line.trim().to_owned()));
            texts.extend([text.escape_debug().to_string(), BASE64_STANDARD.encode(text)]);
        }
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => fields.values().for_each(|field| collect_texts(field, texts)),
        _ => {}
    }
}
