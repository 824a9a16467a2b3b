//! News as a structured CloudEvent, signed as Standard Webhooks has it.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::Sha256;

use super::Source;
use super::plan::News;
use crate::api::deletion::SourceKind;
use crate::api::{GROUP, Incident, VERSION};
use crate::error_handling::describe;

/// Keeps an event below the 20 kB that Standard Webhooks asks for.
const MAX_FAILURES_BYTES: usize = 16_000;

pub fn event(source: &Source, news: &News, id: &str, time: Timestamp) -> Option<Value> {
    let (kind, version, incidents) = match news {
        News::Gone => return None,
        News::Deployed(entry) => ("deployed", entry.name(), &[][..]),
        News::Failed(incident) => ("failed", &*incident.began_with, std::slice::from_ref(incident)),
        News::Recovered(ended) => {
            let last = ended.iter().max_by_key(|incident| incident.ended_at);
            ("recovered", last.map_or(&source.chronicle.last_ready_commit, |it| &it.ended_with).as_str(), &ended[..])
        }
    };
    let (is_chart, entry, mut used) = (source.of.kind == SourceKind::HelmOp, source.chronicle.entry(version), 0);
    let fits = |failure: &Value| {
        used += failure.to_string().len();
        used <= MAX_FAILURES_BYTES
    };
    let mut data = json!({
        "source": {"kind": if is_chart { "HelmOp" } else { "GitRepo" }, "namespace": source.of.namespace, "name": source.of.name},
        "failures": Vec::from_iter(incidents.iter().map(|incident| failure(incident)).take_while(fits)),
    });
    if is_chart {
        data["version"] = json!(version);
    } else {
        let entry = if let News::Deployed(entry) = news { Some(*entry) } else { entry };
        (data["commit"], data["repo"]) = (json!(version), json!(source.repo));
        data["subject"] = json!(entry.map_or("", |entry| &entry.subject));
        data["rollback"] = json!(entry.is_some_and(|entry| entry.rollback));
    }
    Some(json!({
        "specversion": "1.0",
        "id": id,
        "type": format!("dev.plimsoll.{kind}"),
        "source": format!("/apis/{GROUP}/{VERSION}/namespaces/{}/{}s/{}", source.of.namespace, source.of.kind, source.of.name),
        "subject": source.name(),
        "time": time,
        "datacontenttype": "application/json",
        "data": data,
    }))
}

fn failure(incident: &Incident) -> Value {
    let Incident { reason, class, message, path, bundle, object, clusters, cluster_count, since, .. } = incident;
    json!({
        "reason": reason, "class": class, "message": message, "fix": describe(*reason).fix, "since": since,
        "path": path, "bundle": bundle, "object": object, "clusters": clusters, "clusterCount": cluster_count,
    })
}

/// `None` unless it is base64, with or without `whsec_` before it.
pub fn signing_key(written: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(written.strip_prefix("whsec_").unwrap_or(written)).ok().filter(|key| !key.is_empty())
}

/// One signature for each key, so that a receiver can change its key at any time.
pub fn signature(keys: &[Vec<u8>], id: &str, timestamp: i64, body: &str) -> String {
    let sign = |key: &Vec<u8>| {
        let mac = Hmac::<Sha256>::new_from_slice(key).ok()?.chain_update(format!("{id}.{timestamp}.{body}"));
        Some(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
    };
    Vec::from_iter(keys.iter().filter_map(sign)).join(" ")
}
