//! Our CRDs as the cluster has them. Fleet's have the same names, and silently drop the fields that only we know.

mod guard;
mod schema;

use std::fmt::Display;

use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

pub(crate) use self::guard::Guard;
use crate::api::{self, Reason};
use crate::error_handling::Result;
use crate::k8s::{HELM_MANAGER, call, found};

type Definition = k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// Other replicas, and Helm, may be writing the same CRD.
const MAX_ATTEMPTS: usize = 5;

/// A CRD that is not as we need it.
struct Gap {
    name: String,
    /// The first field that it lacks. `None` if it does not exist.
    field: Option<String>,
    /// What closes the gap.
    wanted: Value,
}

impl Display for Gap {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.field {
            Some(field) => write!(out, "{} lacks {field}", self.name),
            None => write!(out, "{} is missing", self.name),
        }
    }
}

/// Creates or extends the CRDs that need it, and gives their names. The API servers take a moment to obey them.
pub(crate) async fn restore(client: &kube::Client) -> Result<Vec<String>> {
    let mut changed = Vec::new();
    for ours in api::definitions() {
        let mut attempts = 1;
        changed.extend(loop {
            match restore_one(client, &ours).await {
                Err(failure) if failure.reason == Reason::Conflict && attempts < MAX_ATTEMPTS => attempts += 1,
                result => break result?,
            }
        });
    }
    Ok(changed)
}

async fn restore_one(client: &kube::Client, ours: &Value) -> Result<Option<String>> {
    let Some(Gap { name, wanted, .. }) = gap(client, ours).await? else { return Ok(None) };
    let (api, params) = (untyped(client), PatchParams::apply(HELM_MANAGER).force());
    call(format!("write the CRD {name}"), api.patch(&name, &params, &Patch::Apply(wanted))).await?;
    Ok(Some(name))
}

async fn gaps(client: &kube::Client) -> Result<Vec<Gap>> {
    let mut gaps = Vec::new();
    for ours in api::definitions() {
        gaps.extend(gap(client, &ours).await?);
    }
    Ok(gaps)
}

async fn gap(client: &kube::Client, ours: &Value) -> Result<Option<Gap>> {
    let name = name_of(ours);
    let Some(stored) = found(call(format!("read the CRD {name}"), untyped(client).get(&name)).await)? else {
        return Ok(Some(Gap { name, field: None, wanted: ours.clone() }));
    };
    let stored = json!(stored);
    let field = schema::missing_field(ours, &stored);
    Ok(field.is_some().then(|| Gap { name, field, wanted: schema::extended(ours, &stored) }))
}

fn name_of(definition: &Value) -> String {
    definition["metadata"]["name"].as_str().unwrap_or_default().to_owned()
}

/// A typed CRD would lose what a newer Kubernetes has added to it.
fn untyped(client: &kube::Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<Definition>(&()))
}
