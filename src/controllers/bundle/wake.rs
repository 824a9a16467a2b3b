//! Which changes wake which Bundles.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;

use crate::api::deletion::Leaving;
use crate::api::keys::label;
use crate::api::{Bundle, Cluster, FailureEntry};
use crate::controllers::agents::audience;
use crate::controllers::context::{Context, bundle_of, coalescing_delay};
use crate::controllers::deployment::STUCK_REMOVALS;
use crate::controllers::policy;
use crate::k8s::{Key, Meta, Queue, Subscription, input_differs};
use crate::names::KEY_COPY_SUFFIX;
use crate::status::can_decrypt;

/// Clusters and groups change in bursts, and each change concerns many Bundles.
const BURST: Duration = Duration::from_millis(50);

#[derive(Clone)]
struct Waker {
    context: Arc<Context>,
    queue: Queue,
}

pub fn subscribe(context: &Arc<Context>, queue: &Queue) -> Vec<Subscription> {
    let waker = || Waker { context: context.clone(), queue: queue.clone() };
    let [bundles, deployments, contents, clusters, groups, mappings, namespaces, secrets, config_maps, rules] =
        std::array::from_fn(|_| waker());
    let mut subscriptions = vec![
        context.bundles.on_change(move |old, new| {
            if let Some(bundle) = new.or(old).filter(|_| input_differs(old, new)) {
                bundles.queue.add(Key::of(bundle));
            }
        }),
        context.deployments.on_change(move |old, new| {
            if let Some(bundle) = new.or(old).and_then(bundle_of) {
                let siblings = deployments.context.deployments_of_bundle.count(&bundle);
                deployments.queue.add_after(bundle, coalescing_delay(siblings.saturating_sub(1)));
            }
        }),
        context.contents.on_change(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                let users = contents.context.deployments_of_content.get(&Key::of(gone));
                users.iter().filter_map(|user| bundle_of(user)).for_each(|bundle| contents.queue.add(bundle));
            }
        }),
        context.clusters.on_change(move |old, new| {
            if let Some(cluster) = new.or(old).filter(|_| input_differs(old, new) || old.map(facts) != new.map(facts)) {
                clusters.that_may_target(cluster.namespace_str());
            }
        }),
        context.groups.on_change(move |old, new| {
            if let Some(group) = new.or(old).filter(|_| input_differs(old, new)) {
                groups.that_may_target(group.namespace_str());
            }
        }),
        context
            .mappings
            .on_change(move |old, new| new.or(old).iter().for_each(|it| mappings.all_in(it.namespace_str()))),
        context.namespaces.on_change(move |old, new| namespaces.after_namespace(old, new)),
        context.secrets.on_change(move |key| secrets.that_may_read(key)),
        context.config_maps.on_change(move |key| config_maps.that_may_read(key)),
    ];
    subscriptions.extend(policy::on_change(context, move |namespace| rules.all_in(namespace)));
    subscriptions
}

pub async fn after_stuck_removals(context: &Context, queue: &Queue) {
    let wake = || {
        let leaving = context.deployments.list().into_iter().filter(|it| Leaving::of(it).is_some());
        leaving.filter_map(|it| bundle_of(&it)).for_each(|bundle| queue.add_after(bundle, BURST));
    };
    STUCK_REMOVALS.on_change(wake).await;
}

/// What Bundles read in a Cluster's status.
fn facts(cluster: &Cluster) -> impl PartialEq {
    let status = &cluster.status;
    let trouble: Vec<&FailureEntry> = status.report.failures.iter().filter(|it| it.place.bundle.is_none()).collect();
    let agent = (status.agent.last_seen.is_some(), status.agent.heartbeat_seconds, &status.agent.namespace);
    (&status.namespace, status.scheduled, status.active_schedule, agent, can_decrypt(cluster), trouble)
}

impl Waker {
    fn all_in(&self, namespace: &str) {
        self.those_in(namespace, |_| true);
    }

    fn those_in(&self, namespace: &str, is_concerned: impl Fn(&Bundle) -> bool) {
        for bundle in self.context.bundles.in_namespace(namespace).iter().filter(|bundle| is_concerned(bundle)) {
            self.queue.add_after(Key::of(&**bundle), BURST);
        }
    }

    fn all_mapped(&self) {
        self.context.mappings.list().iter().for_each(|mapping| self.all_in(mapping.namespace_str()));
    }

    fn that_may_target(&self, cluster_namespace: &str) {
        self.all_in(cluster_namespace);
        self.all_mapped();
        let home = &self.context.settings.namespace;
        self.those_in(home, |bundle| audience::is_ours(bundle, home));
    }

    fn after_namespace<N: kube::Resource>(&self, old: Option<&N>, new: Option<&N>) {
        if let Some(namespace) = new.or(old)
            && let Some(home) = namespace.annotation(label::CLUSTER_NAMESPACE)
        {
            self.that_may_target(home);
        } else if old.map(|it| it.labels()) != new.map(|it| it.labels()) {
            self.all_mapped();
        }
    }

    /// For a Secret or ConfigMap: an original in a Bundle's namespace, or something of ours in a cluster's.
    fn that_may_read(&self, key: &Key) {
        let beside = key.sibling(key.name.strip_suffix(KEY_COPY_SUFFIX).unwrap_or(&key.name));
        if self.context.bundles.get(key).is_some() {
            self.queue.add(key.clone());
        } else if let Some(bundle) =
            [key, &beside].into_iter().find_map(|key| bundle_of(&*self.context.deployments.get(key)?))
        {
            self.queue.add_after(bundle, BURST);
        }
        let readers = self.context.bundles_that_copy.get(&Key::new("", &key.name));
        readers.iter().for_each(|bundle| self.queue.add_after(Key::of(&**bundle), BURST));
    }
}
