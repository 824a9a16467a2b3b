//! Refuses to start on CRDs that would silently drop what we write.

use std::time::Instant;

use serde_json::Value;

use crate::api::{self, Reason, VERSION};
use crate::deploy::Api;
use crate::error_handling::{Failure, Result, and_more, backoff};

const ADVICE: &str = "run `plimsoll crds | kubectl apply --server-side --force-conflicts -f -`, \
                      or install the plimsoll-crd chart";

/// Waits for an API server that is away.
pub async fn definitions(client: &kube::Client) -> Result<()> {
    let api = Api::new(client.clone(), false);
    let mut problems = Vec::new();
    for ours in api::definitions() {
        let name = ours["metadata"]["name"].as_str().unwrap_or_default();
        problems.extend(match read(&api, name).await? {
            None => Some(format!("{name} is missing")),
            Some(stored) => missing_field(schema(&ours), schema(&stored)).map(|field| format!("{name} lacks {field}")),
        });
    }
    let Some(first) = problems.first() else { return Ok(()) };
    let message = format!("the CRD {}; {ADVICE}", and_more(first, problems.len() - 1));
    Err(Failure::new(Reason::SpecInvalid, message))
}

async fn read(api: &Api, name: &str) -> Result<Option<Value>> {
    let started = Instant::now();
    loop {
        let failure =
            match api.get_path(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).await {
                Ok(stored) => return Ok(Some(stored)),
                Err(refusal) if refusal.is_not_found() => return Ok(None),
                Err(refusal) => Failure::from(refusal),
            };
        if !failure.is_retryable() {
            return Err(failure);
        }
        tracing::warn!(reason = %failure.reason, "{failure}");
        tokio::time::sleep(backoff(started.elapsed())).await;
    }
}

fn schema(definition: &Value) -> &Value {
    let mut versions = definition["spec"]["versions"].as_array().into_iter().flatten();
    versions.find(|version| version["name"] == VERSION).map_or(&Value::Null, |it| &it["schema"]["openAPIV3Schema"])
}

fn missing_field(ours: &Value, stored: &Value) -> Option<String> {
    if stored["x-kubernetes-preserve-unknown-fields"] == true {
        return None;
    }
    let mut fields = ours["properties"].as_object().into_iter().flatten();
    let in_fields = fields.find_map(|(name, ours)| match stored["properties"].get(name) {
        None => Some(name.clone()),
        Some(stored) => missing_field(ours, stored).map(|inner| format!("{name}.{inner}")),
    });
    let within = |key: &str| missing_field(ours.get(key)?, &stored[key]);
    in_fields.or_else(|| within("items")).or_else(|| within("additionalProperties"))
}
