//! Removes what registration leaves in other namespaces, where no owner reference can reach.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use kube::api::DeleteParams;

use super::{REGISTRATION_LABEL, Registrar, namespace_of, reaches_age, time_until};
use crate::api::keys::label;
use crate::error_handling::Result;
use crate::k8s::{Key, Meta, Queue, call, found};

/// Fleet's agent waits half an hour for its answer.
const ANSWER_LIFETIME: Duration = Duration::from_secs(40 * 60);

pub(super) async fn run(registrar: &Arc<Registrar>) {
    let queue = Queue::default();
    let (woken, answers) = (queue.clone(), registrar.answers_namespace.clone());
    let _secrets = registrar.context.secrets.names().on_change(move |_, new| {
        new.filter(|secret| secret.namespace_str() == answers || secret.label(REGISTRATION_LABEL).is_some())
            .into_iter()
            .for_each(|secret| woken.add(Key::of(secret)));
    });
    let (woken, secrets) = (queue.clone(), registrar.context.secrets.clone());
    let _requests = registrar.requests.on_change(move |old, new| {
        let Some(uid) = old.filter(|_| new.is_none()).and_then(|gone| gone.metadata.uid.as_deref()) else { return };
        let all = secrets.names().list();
        all.iter()
            .filter(|secret| secret.label(REGISTRATION_LABEL) == Some(uid))
            .for_each(|s| woken.add(Key::of(&**s)));
    });
    let pass = |registrar: Arc<Registrar>, key: Key| async move {
        let swept = sweep(&registrar, &key).await;
        registrar.context.reporter.retry::<Secret>(&key, swept.clone().map(drop)).or(swept.ok().flatten())
    };
    queue.run(1, |key| pass(registrar.clone(), key)).await;
}

/// Says how long an answer has left.
async fn sweep(registrar: &Registrar, key: &Key) -> Result<Option<Duration>> {
    let names = registrar.context.secrets.names();
    let Some(secret) = names.get(key) else { return Ok(None) };
    if let Some(uid) = secret.label(REGISTRATION_LABEL) {
        let is_orphan = registrar.request_with_uid.count(&Key::new("", uid)) == 0;
        if let Some(account) =
            key.name.strip_suffix("-token").filter(|_| is_orphan && is_cluster_namespace(registrar, key))
        {
            delete_account(registrar, &key.sibling(account)).await?;
        }
    } else if *key.namespace == registrar.answers_namespace && secret.label(label::CLUSTER).is_some() {
        match reaches_age(&*secret, ANSWER_LIFETIME).and_then(time_until) {
            Some(left) => return Ok(Some(left)),
            None => names.delete(&secret).await?,
        }
    }
    Ok(None)
}

/// Anybody can put our label on a Secret in a namespace of their own.
fn is_cluster_namespace(registrar: &Registrar, secret: &Key) -> bool {
    registrar.context.clusters.list().iter().any(|cluster| namespace_of(cluster) == *secret.namespace)
}

/// Its token stops working at once.
pub(super) async fn delete_account(registrar: &Registrar, account: &Key) -> Result<()> {
    let api = Api::<ServiceAccount>::namespaced(registrar.context.client.clone(), &account.namespace);
    found(call(format!("delete ServiceAccount {account}"), api.delete(&account.name, &DeleteParams::default())).await)?;
    Ok(())
}
