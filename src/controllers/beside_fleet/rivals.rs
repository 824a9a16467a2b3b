//! Fleet's controllers, which undo our work while they run, as we undo theirs.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use kube::Resource;
use tokio::sync::Notify;

use crate::controllers::context::Context;
use crate::controllers::report::warn;
use crate::error_handling::{Event, and_more};
use crate::k8s::{Key, Meta, Subscription};

pub(crate) const FLEETS_NAMESPACE: &str = "cattle-fleet-system";
const CONTROLLERS: [&str; 3] = ["fleet-controller", "gitjob", "helmops"];
const EVENT_REASON: &str = "FleetIsRunning";

/// Where they are looked for.
pub(crate) fn namespaces(own: &str) -> BTreeSet<&str> {
    [own, FLEETS_NAMESPACE].into()
}

/// One that has been scaled down counts until its pods have gone.
fn is_rival(deployment: &Deployment) -> bool {
    let name = deployment.name_str();
    let wanted = deployment.spec.as_ref().map(|spec| spec.replicas.unwrap_or(1));
    let present = deployment.status.as_ref().and_then(|status| status.replicas);
    CONTROLLERS.contains(&name.split_once("-shard-").map_or(name, |(controller, _)| controller))
        && wanted.max(present) > Some(0)
}

pub(crate) fn running(context: &Context) -> Vec<Arc<Deployment>> {
    context.workloads_nearby.iter().flat_map(|cache| cache.list()).filter(|it| is_rival(it)).collect()
}

pub(crate) fn warning(running: &[Arc<Deployment>]) -> Option<String> {
    let (first, others) = running.split_first()?;
    Some(format!(
        "Fleet is running beside Plimsoll, and each undoes the other's work; scale Deployment {} to 0, \
         under Rancher through the ConfigMap cattle-system/rancher-config",
        and_more(&Key::of(&**first).to_string(), others.len())
    ))
}

/// Calls `listener` when one starts or stops.
pub(crate) fn on_change(context: &Context, listener: impl Fn() + Clone + Send + Sync + 'static) -> Vec<Subscription> {
    let subscriptions = context.workloads_nearby.iter().map(|cache| {
        let listener = listener.clone();
        cache.on_change(move |old, new| {
            if old.is_some_and(is_rival) != new.is_some_and(is_rival) {
                listener();
            }
        })
    });
    subscriptions.collect()
}

pub(super) async fn announce(context: &Context) {
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let _subscriptions = on_change(context, move || notify.notify_one());
    let mut known = BTreeSet::new();
    loop {
        changed.notified().await;
        let running = running(context);
        for rival in running.iter().filter(|rival| !known.contains(&Key::of(&***rival))) {
            let message = warning(std::slice::from_ref(rival)).unwrap_or_default();
            tracing::warn!("{message}");
            warn(&context.client, rival.object_ref(&()), Event { reason: EVENT_REASON.into(), message }).await;
        }
        if running.is_empty() && !known.is_empty() {
            tracing::info!("Fleet's controllers have stopped");
        }
        known = running.iter().map(|rival| Key::of(&**rival)).collect();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[rstest::rstest]
    #[case("fleet-controller", Some(1), None, true)]
    #[case("gitjob-shard-europe", None, None, true)]
    #[case::its_pods_linger("helmops", Some(0), Some(1), true)]
    #[case("gitjob", Some(0), None, false)]
    #[case("fleet-agent", Some(1), Some(1), false)]
    #[case("plimsoll-shard-gitjob", Some(1), Some(1), false)]
    fn a_deployment_is_a_running_controller_of_fleets(
        #[case] name: &str,
        #[case] wanted: Option<i32>,
        #[case] present: Option<i32>,
        #[case] expected: bool,
    ) {
        let spec = json!({"replicas": wanted, "selector": {}, "template": {}});
        let deployment = json!({"metadata": {"name": name}, "spec": spec, "status": {"replicas": present}});
        assert_eq!(is_rival(&serde_json::from_value(deployment).unwrap()), expected);
    }
}
