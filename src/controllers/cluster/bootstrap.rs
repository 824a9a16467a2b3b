//! Creates the Cluster that stands for the controller's own, and the group that GitRepos target by default.

use std::time::Duration;

use kube::core::ObjectMeta;

use super::create_namespace;
use crate::api::keys::{DEFAULT_GROUP, LOCAL_CLUSTER, LOCAL_NAMESPACE, finalizer};
use crate::api::{Cluster, ClusterGroup, ClusterGroupSpec, LabelSelector, StringMap};
use crate::controllers::context::Context;
use crate::error_handling::Result;
use crate::k8s::{Cache, Cached, Key};

/// What exists already is left as it is. Every shard does this, since any may be the first to start.
pub async fn run(context: &Context) {
    while let Some(wait) = attempt(context).await {
        tokio::time::sleep(wait).await;
    }
}

/// Says when to try again, if it has failed.
pub async fn attempt(context: &Context) -> Option<Duration> {
    context.reporter.retry::<Cluster>(&Key::new(LOCAL_NAMESPACE, ""), create_all(context).await)
}

async fn create_all(context: &Context) -> Result<()> {
    if context.duties.leaves_local_cluster {
        return Ok(());
    }
    if context.namespaces.get(&Key::new("", LOCAL_NAMESPACE)).is_none() {
        create_namespace(context, LOCAL_NAMESPACE, StringMap::new()).await?;
    }
    let (cluster, group) = local_cluster();
    create(&context.groups, group).await?;
    create(&context.clusters, cluster).await
}

pub fn local_cluster() -> (Cluster, ClusterGroup) {
    let named = |name: &str| ObjectMeta {
        name: Some(name.into()),
        namespace: Some(LOCAL_NAMESPACE.into()),
        ..ObjectMeta::default()
    };
    let match_labels = StringMap::from([("name".into(), LOCAL_CLUSTER.into())]);
    let metadata = ObjectMeta {
        labels: Some(match_labels.clone()),
        finalizers: Some(vec![finalizer::CLUSTER.into()]),
        ..named(LOCAL_CLUSTER)
    };
    let spec = ClusterGroupSpec { selector: Some(LabelSelector { match_labels, ..LabelSelector::default() }) };
    let group = ClusterGroup { metadata: named(DEFAULT_GROUP), spec, ..ClusterGroup::default() };
    (Cluster { metadata, ..Cluster::default() }, group)
}

async fn create<K: Cached>(cache: &Cache<K>, object: K) -> Result<()> {
    let key = Key::of(&object);
    if cache.get(&key).is_some() {
        return Ok(());
    }
    match cache.create(object).await {
        // Another shard was quicker, and our watch may not have shown that yet.
        Err(error) if error.is_already_exists() => Ok(cache.get_live(&key).await.map(drop)?),
        created => Ok(created.map(drop)?),
    }
}
