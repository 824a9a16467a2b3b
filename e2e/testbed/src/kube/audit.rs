//! Writes as the API server's own audit log records them.

use std::path::Path;

use serde_json::{Value, json};

use super::text;
use crate::process::read_log;

/// One request to change something, by anyone but the testbed and Kubernetes itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub user: String,
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural, with any subresource: `gitrepos/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    pub code: u64,
    pub answered_at: Option<jiff::Timestamp>,
}

pub(super) fn policy(ignored_users: &[&str]) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ignored_users},
            {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
        ],
    })
}

/// A last line that is still being written is left for the next reader.
pub(super) fn read(log: &Path) -> Vec<Write> {
    read_log(log).lines().filter_map(|line| serde_json::from_str(line).ok()).map(|event| parse(&event)).collect()
}

fn parse(event: &Value) -> Write {
    let object = &event["objectRef"];
    let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
    Write {
        user: text(&event["user"]["username"]).to_owned(),
        verb: text(&event["verb"]).to_owned(),
        resource: resource.trim_end_matches('/').to_owned(),
        namespace: text(&object["namespace"]).to_owned(),
        name: text(&object["name"]).to_owned(),
        dry_run: text(&event["requestURI"]).contains("dryRun="),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        answered_at: text(&event["stageTimestamp"]).parse().ok(),
    }
}
