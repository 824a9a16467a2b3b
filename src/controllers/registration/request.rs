//! ClusterRegistration: finds or creates the Cluster, and answers with an account that can serve only it.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::core::{ObjectMeta, PartialObjectMetaExt};
use serde_json::{Map, json};

use super::protocol::{TOKEN_LABEL, answer_name, key};
use super::{REGISTRATION_LABEL, Registrar, namespace_of, rights, sweep, token};
use crate::api::keys::{LOCAL_CLUSTER, annotation, label};
use crate::api::{
    Cluster, ClusterRegistration, ClusterRegistrationStatus, ClusterSpec, ConditionType, Reason, StringMap,
};
use crate::controllers::agents::client_id;
use crate::controllers::driver::guarded;
use crate::error_handling::{Failure, Progress, Result};
use crate::k8s::{Key, Meta, Queue};
use crate::names::{self, concat, key_hash};

const ANSWER_TYPE: &str = "fleet.cattle.io/agent-credential";
/// With these, an agent could choose its shard, or pass for a cluster that Rancher knows.
const RESERVED_PREFIXES: [&str; 3] = ["fleet.cattle.io/", "management.cattle.io/", "plimsoll.dev/"];
const AGENT_POD_LABEL: &str = "fleet.cattle.io/created-by-agent-pod";

pub(super) async fn run(registrar: &Arc<Registrar>) {
    let (queue, context) = (Queue::default(), &registrar.context);
    let _own = registrar.requests.wake_on_input(&queue);
    let (shared, woken) = (registrar.clone(), queue.clone());
    let _clusters = context.clusters.on_change(move |old, new| {
        let client = new.or(old).map(|cluster| Key::of(cluster).sibling(&client_id(cluster)));
        wake_waiting(client.iter().flat_map(|client| shared.requests_of_client.get(client)), &woken);
    });
    let (shared, woken) = (registrar.clone(), queue.clone());
    let _secrets = context.secrets.names().on_change(move |old, new| {
        let uid = new.or(old).and_then(|secret| secret.label(REGISTRATION_LABEL));
        wake_waiting(uid.iter().flat_map(|uid| shared.request_with_uid.get(&Key::new("", uid))), &woken);
    });
    // One at a time, so that two requests for one cluster cannot each take the rights from the other.
    queue.run(1, |key| guarded_pass(registrar.clone(), key)).await;
}

fn wake_waiting(requests: impl Iterator<Item = Arc<ClusterRegistration>>, queue: &Queue) {
    requests.filter(|request| !request.status.granted).for_each(|request| queue.add(Key::of(&*request)));
}

async fn guarded_pass(registrar: Arc<Registrar>, key: Key) -> Option<Duration> {
    let pass = reconcile(registrar.clone(), key.clone());
    guarded(&registrar.context.reporter, &registrar.requests, &key, ConditionType::Ready, pass).await
}

async fn reconcile(registrar: Arc<Registrar>, key: Key) -> Option<Duration> {
    let reporter = &registrar.context.reporter;
    let is_open = |request: &Arc<ClusterRegistration>| {
        !request.status.granted && !request.is_deleting() && request.label(label::MANAGED_ELSEWHERE).is_none()
    };
    let Some(request) = registrar.requests.get(&key).filter(is_open) else {
        return reporter.retry::<ClusterRegistration>(&key, Ok(()));
    };
    let outcome = super::outcome_of(grant(&registrar, &request).await);
    // The pass may have given the request its owner.
    let request = registrar.requests.get(&key).filter(|now| now.uid() == request.uid())?;
    let granted = outcome.progress == Progress::Done;
    let cluster_name = registrar.cluster_of(&request).filter(|_| !request.spec.client_id.is_empty());
    let cluster_name = cluster_name.map(|cluster| cluster.name_any()).unwrap_or_default();
    let status = |report| ClusterRegistrationStatus { cluster_name, granted, report };
    reporter.report(&registrar.requests, &request, outcome, status).await.soonest()
}

async fn grant(registrar: &Registrar, request: &ClusterRegistration) -> Result<Progress> {
    registrar.requests.check_decoded(&Key::of(request))?;
    if request.spec.client_id.is_empty() || request.spec.client_random.is_empty() {
        return Err(Failure::new(Reason::SpecInvalid, "spec.clientID and spec.clientRandom must both be set"));
    }
    let cluster = match registrar.cluster_of(request) {
        Some(cluster) => cluster,
        None => create_cluster(registrar, request).await?,
    };
    let waiting = || Progress::Waiting(format!("waiting for the namespace of Cluster {}", Key::of(&*cluster)));
    if cluster.is_deleting() || cluster.status.namespace.is_empty() {
        return Ok(waiting());
    }
    let namespace = registrar.context.namespaces.get_live(&Key::new("", &namespace_of(&cluster))).await?;
    let Some(namespace) = namespace else { return Ok(waiting()) };

    let account = Key::new(namespace.name_str(), &rights::account_name(request));
    let Some(bearer) = registrar.token_of(&account).await? else {
        let mut secret = rights::token_secret(&account);
        secret["metadata"]["labels"][REGISTRATION_LABEL] = request.uid().into();
        registrar.apply_all([rights::object("ServiceAccount", &account, None, json!({})), secret]).await?;
        return Ok(Progress::Working("waiting for Kubernetes to issue the account's token".into()));
    };
    let owners = json!({"metadata": {"ownerReferences": [rights::owned_by(&*cluster)]}});
    registrar.requests.merge_patch(&Key::of(request), &owners).await?;
    registrar.apply_all(rights::of_agent(&cluster, &*namespace, &account)).await?;
    answer(registrar, request, &cluster, &account, &bearer).await?;
    revoke_earlier(registrar, request, &account).await?;
    Ok(Progress::Done)
}

async fn create_cluster(registrar: &Registrar, request: &ClusterRegistration) -> Result<Arc<Cluster>> {
    let takes_labels = registrar.config().await?.ignore_cluster_registration_labels != Some(true);
    // A name attracts bundles as a label does.
    let key = Key::of(request).sibling(&cluster_name(request, takes_labels)?);
    if registrar.context.clusters.get(&key).is_some() {
        let message = format!("Cluster {key} exists with another clientID; give this agent that one, or another name");
        return Err(Failure::new(Reason::SpecInvalid, message));
    }
    let mut labels = if takes_labels { permitted(&request.spec.cluster_labels) } else { StringMap::new() };
    labels.insert(label::CLUSTER.into(), key.name.to_string());
    let metadata = ObjectMeta {
        namespace: Some(key.namespace.to_string()),
        name: Some(key.name.to_string()),
        labels: Some(labels),
        ..ObjectMeta::default()
    };
    let spec = ClusterSpec { client_id: request.spec.client_id.clone(), ..ClusterSpec::default() };
    Ok(registrar.context.clusters.create(Cluster { metadata, spec, ..Cluster::default() }).await?)
}

fn cluster_name(request: &ClusterRegistration, may_choose: bool) -> Result<String> {
    match request.annotation(annotation::CLUSTER_NAME).filter(|_| may_choose) {
        None => Ok(concat(&["cluster", &key_hash(&request.spec.client_id)])),
        Some(name) if names::is_dns_label(name) && name != LOCAL_CLUSTER => Ok(name.into()),
        Some(name) => Err(Failure::new(
            Reason::SpecInvalid,
            format!("a Cluster cannot be called {name:?}; set clusterName to a DNS label other than {LOCAL_CLUSTER}"),
        )),
    }
}

fn permitted(labels: &StringMap) -> StringMap {
    let mut labels = labels.clone();
    labels
        .retain(|name, _| name == AGENT_POD_LABEL || !RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    labels
}

/// Puts the credentials where the agent looks, and lets the token that it came with read them.
async fn answer(
    registrar: &Registrar,
    request: &ClusterRegistration,
    cluster: &Cluster,
    account: &Key,
    bearer: &str,
) -> Result<()> {
    let data = [
        (key::TOKEN, bearer),
        (key::DEPLOYMENT_NAMESPACE, &account.namespace),
        (key::CLUSTER_NAMESPACE, cluster.namespace_str()),
        (key::CLUSTER_NAME, cluster.name_str()),
        (key::SYSTEM_NAMESPACE, &registrar.context.settings.namespace),
    ];
    let data: Map<_, _> = data.into_iter().map(|(name, value)| (name.into(), STANDARD.encode(value).into())).collect();
    let place = Key::new(&registrar.answers_namespace, &answer_name(&request.spec));
    let mut secret = rights::object("Secret", &place, None, json!({"type": ANSWER_TYPE, "data": data}));
    secret["metadata"]["labels"][label::CLUSTER] = concat(&[cluster.name_str()]).into();

    let namespace = Key::new("", &place.namespace);
    if registrar.context.namespaces.get(&namespace).is_none() {
        registrar.apply(&rights::object("Namespace", &namespace, None, json!({}))).await?;
    }
    let stored = registrar.apply(&secret).await?.metadata.into_response_partial::<Secret>();
    let token = request.label(TOKEN_LABEL).and_then(|name| registrar.tokens.get(&Key::of(request).sibling(name)));
    match token {
        Some(token) => registrar.apply_all(rights::to_read_answer(&stored, &token::account_of(&token))).await?,
        None => {
            tracing::warn!(object = %Key::of(request), "the request names no token, so no agent may read the answer")
        }
    }
    Ok(())
}

async fn revoke_earlier(registrar: &Registrar, request: &ClusterRegistration, account: &Key) -> Result<()> {
    let is_earlier = |other: &Arc<ClusterRegistration>| {
        let is_newer = other.creation_timestamp() > request.creation_timestamp();
        let is_rival = !other.status.granted && other.creation_timestamp() == request.creation_timestamp();
        other.uid() != request.uid() && !is_newer && !is_rival
    };
    let of_client = registrar.requests_of_client.get(&Key::of(request).sibling(&request.spec.client_id));
    for earlier in of_client.into_iter().filter(is_earlier) {
        sweep::delete_account(registrar, &account.sibling(&rights::account_name(&*earlier))).await?;
        registrar.requests.delete(&earlier).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case(Some("shop-7"), true, Some("shop-7"))]
    #[case(Some("shop-7"), false, Some("cluster-ca978112ca1b"))]
    #[case(None, true, Some("cluster-ca978112ca1b"))]
    #[case(Some("local"), true, None)]
    #[case(Some("Shop/7"), true, None)]
    #[case(Some("shop-"), true, None)]
    fn an_agent_may_name_its_cluster(#[case] asked: Option<&str>, #[case] may: bool, #[case] name: Option<&str>) {
        let mut request = ClusterRegistration::default();
        request.spec.client_id = "a".into();
        request.annotations_mut().extend(asked.map(|name| (annotation::CLUSTER_NAME.into(), name.into())));
        assert_eq!(cluster_name(&request, may).ok().as_deref(), name);
    }

    #[test]
    fn an_agent_cannot_set_reserved_labels() {
        let names = ["env", AGENT_POD_LABEL, label::SHARD, label::DEPLOY, label::CLUSTER_DISPLAY_NAME];
        let asked = names.map(|name| (name.to_owned(), String::new())).into();
        assert_eq!(permitted(&asked).keys().collect::<Vec<_>>(), ["env", AGENT_POD_LABEL]);
    }
}
