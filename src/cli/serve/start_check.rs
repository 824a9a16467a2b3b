//! Refuses to start on CRDs that would silently drop what we write.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde_json::Value;

use crate::api::{self, Reason, VERSION};
use crate::deploy::Api;
use crate::error_handling::{Failure, Result, and_more};

const LONGEST_RETRY: Duration = Duration::from_secs(5);
const ADVICE: &str = "run `plimsoll crds | kubectl apply --server-side --force-conflicts -f -`, \
                      or install the plimsoll-crd chart";

/// Waits for an API server that is away.
pub async fn definitions(client: &kube::Client) -> Result<()> {
    let pace = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_delay(LONGEST_RETRY);
    let api = Api::new(client.clone(), false);
    let mut problems = Vec::new();
    for ours in api::definitions() {
        let name = ours["metadata"]["name"].as_str().unwrap_or_default();
        let attempts = (|| read(&api, name)).retry(pace.without_max_times()).when(Failure::is_retryable);
        let stored = attempts.notify(|failure, _| tracing::warn!(reason = %failure.reason, "{failure}")).await?;
        problems.extend(match stored {
            None => Some(format!("{name} is missing")),
            Some(stored) => missing_field(schema(&ours), schema(&stored)).map(|field| format!("{name} lacks {field}")),
        });
    }
    let Some(first) = problems.first() else { return Ok(()) };
    let message = format!("the CRD {}; {ADVICE}", and_more(first, problems.len() - 1));
    Err(Failure::new(Reason::SpecInvalid, message))
}

async fn read(api: &Api, name: &str) -> Result<Option<Value>> {
    match api.get_path(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).await {
        Err(refusal) if refusal.is_not_found() => Ok(None),
        answer => Ok(Some(answer?)),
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
