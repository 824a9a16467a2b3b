//! Lets agents in: a token allows asking, and each request is answered with an account for one cluster.

pub mod protocol;
mod request;
mod rights;
mod sweep;
mod token;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::Value;

use self::protocol::FleetConfig;
use super::agents::client_id;
use super::context::Context;
use crate::api::{Cluster, ClusterRegistration, ClusterRegistrationToken, ConditionType};
use crate::error_handling::{Outcome, Progress, Result};
use crate::k8s::{Cache, FIELD_MANAGER, Index, Key, Meta, Selection, call, segment};
use crate::source::secret::SecretFields;
use crate::status::patience;

/// On the Secret of an agent's account: the UID of the registration that it was made for.
const REGISTRATION_LABEL: &str = "plimsoll.dev/registration";

struct Registrar {
    context: Arc<Context>,
    tokens: Cache<ClusterRegistrationToken>,
    requests: Cache<ClusterRegistration>,
    /// By namespace and client ID.
    requests_of_client: Index<ClusterRegistration>,
    request_with_uid: Index<ClusterRegistration>,
    answers_namespace: String,
}

/// An agent cannot label its request for a shard, so the default shard serves them all.
pub async fn run(context: Arc<Context>) {
    if !context.settings.shard.0.is_empty() {
        return std::future::pending().await;
    }
    let requests = Cache::<ClusterRegistration>::new(context.client.clone(), Selection::default());
    let registrar = Arc::new(Registrar {
        tokens: Cache::new(context.client.clone(), Selection::default()),
        requests_of_client: requests.index(|request| vec![Key::of(request).sibling(&request.spec.client_id)]),
        request_with_uid: requests.index(|request| vec![Key::new("", &request.uid().unwrap_or_default())]),
        answers_namespace: protocol::registration_namespace(&context.settings.namespace),
        requests,
        context,
    });
    let work = async {
        registrar.tokens.synced().await;
        registrar.requests.synced().await;
        tokio::join!(token::run(&registrar), request::run(&registrar), sweep::run(&registrar))
    };
    tokio::join!(registrar.tokens.clone().run(), registrar.requests.clone().run(), work);
}

impl Registrar {
    async fn config(&self) -> Result<FleetConfig> {
        super::config::registration(&self.context).await
    }

    /// An account's token, once Kubernetes has issued it.
    async fn token_of(&self, account: &Key) -> Result<Option<String>> {
        let secret: Option<Arc<Secret>> =
            self.context.secrets.get_if_present(&rights::token_secret_of(account)).await?;
        secret.map_or(Ok(None), |secret| Ok(SecretFields::of(&secret).text("token")?.map(String::from)))
    }

    async fn apply_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        for object in objects {
            self.apply(&object).await?;
        }
        Ok(())
    }

    async fn apply(&self, object: &Value) -> Result<DynamicObject> {
        write_object(&self.context.client, object).await
    }

    /// The first by name, if several have the ID.
    fn cluster_of(&self, request: &ClusterRegistration) -> Option<Arc<Cluster>> {
        let clusters = self.context.clusters.in_namespace(request.namespace_str());
        clusters.into_iter().find(|cluster| client_id(cluster) == request.spec.client_id)
    }
}

/// Applies an object of a built-in kind.
pub(super) async fn write_object(client: &kube::Client, object: &Value) -> Result<DynamicObject> {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (group, version) = text("/apiVersion").split_once('/').unwrap_or(("", "v1"));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text("/kind")));
    let key = Key::new(text("/metadata/namespace"), text("/metadata/name"));
    let api = match &*key.namespace {
        "" => Api::all_with(client.clone(), &resource),
        namespace => Api::namespaced_with(client.clone(), &segment(namespace), &resource),
    };
    let (params, patch) = (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(object));
    Ok(call(format!("write {} {key}", resource.kind), api.patch(&segment(&key.name), &params, &patch)).await?)
}

/// When an object will be this old.
fn reaches_age(object: &impl Resource, age: Duration) -> Option<Timestamp> {
    object.meta().creation_timestamp.as_ref()?.0.checked_add(age).ok()
}

fn outcome_of(result: Result<Progress>) -> Outcome {
    let mut outcome = Outcome::of(ConditionType::Ready, result);
    if let Progress::Working(text) | Progress::Waiting(text) = &outcome.progress {
        outcome.time_out = Some(patience::standstill(text, "check kube-controller-manager and the controller's log"));
    }
    outcome
}

/// `None` once it has passed.
fn time_until(moment: Timestamp) -> Option<Duration> {
    Timestamp::now().duration_until(moment).try_into().ok()
}

/// An agent may write its Cluster's status, so the namespace is worked out again, not read from there.
fn namespace_of(cluster: &Cluster) -> String {
    crate::names::cluster_namespace(cluster.namespace_str(), cluster.name_str())
}
