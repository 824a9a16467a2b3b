//! Installs and upgrades agents. One Bundle holds the agent's chart, so rollouts, gates and failures work as for any.

pub(crate) mod audience;
mod import;
mod values;

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde_json::json;

pub(crate) use self::import::{Importer, client_id, held_back};
pub(crate) use self::values::{Image, fields_without_effect, tailored};
use super::bundle_writer::Attachments;
use super::context::Context;
use crate::api::keys::label;
use crate::api::{
    Bundle, BundleResource, BundleSpec, BundleTarget, ClusterCriteria, DeploymentOptions, HelmOptions, LabelSelector,
    Partition, Reason, RolloutStrategy, Values,
};
use crate::bundle::FleetYaml;
use crate::bundle::overrides::Overrides;
use crate::charts;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Queue, input_differs};

/// Also the release's name, so that one which was installed by hand is upgraded in place.
pub(crate) const BUNDLE: &str = "plimsoll-agent";

/// The agent that clusters are to run.
#[derive(Clone, Debug)]
pub(crate) struct ManagedAgent {
    pub image: Image,
    /// For the agent's chart, on every cluster.
    pub values: Values,
    pub rollout: Option<RolloutStrategy>,
}

/// Keeps the Bundle as the settings say. It is in the default shard.
pub(crate) async fn run(context: Arc<Context>) {
    if !context.settings.shard.0.is_empty() {
        return std::future::pending().await;
    }
    let (queue, key) = (Queue::default(), Key::new(&context.settings.namespace, BUNDLE));
    let wake = || {
        let (queue, key) = (queue.clone(), key.clone());
        move |changed: &Key| Some(key.clone()).filter(|key| key == changed).into_iter().for_each(|key| queue.add(key))
    };
    let after_edit = wake();
    let _subscriptions = [
        context.secrets.on_change(wake()),
        context.bundles.on_change(move |old, new| {
            new.or(old).filter(|_| input_differs(old, new)).into_iter().for_each(|it| after_edit(&Key::of(it)));
        }),
    ];
    queue.add(key);
    queue.run(1, |key| pass(context.clone(), key)).await;
}

async fn pass(context: Arc<Context>, key: Key) -> Option<Duration> {
    // Under another name, since the Bundle's own failures are counted under its own.
    context.reporter.retry::<Bundle>(&key.sibling(""), keep(&context, &key).await)
}

async fn keep(context: &Context, key: &Key) -> Result<()> {
    let stored = context.bundles.get(key);
    let is_ours = |bundle: &Bundle| audience::is_ours(bundle, &key.namespace);
    match (&context.duties.agent, stored.as_deref()) {
        (Some(_), Some(stored)) if !is_ours(stored) => Err(Failure::new(
            Reason::BundleNameConflict,
            format!("no agent is managed while Bundle {key} exists; rename it"),
        )),
        (Some(agent), stored) => {
            // The writer adds them again.
            let mut stored = stored.cloned();
            stored.iter_mut().for_each(|stored| _ = Overrides::take_from(stored));
            let mut bundle = agent.bundle(key, stored.as_ref());
            let attachments = Attachments::detach(&mut bundle, None)?;
            context.writer.write(bundle, attachments).await.map(drop)
        }
        // The agents stay as they are.
        (None, Some(stored)) if is_ours(stored) => Ok(context.bundles.delete(stored).await?),
        (None, _) => Ok(()),
    }
}

impl ManagedAgent {
    /// A person may pause it, force a sync, and add labels and annotations.
    fn bundle(&self, key: &Key, stored: Option<&Bundle>) -> Bundle {
        let mut metadata = ObjectMeta {
            namespace: Some(key.namespace.to_string()),
            name: Some(key.name.to_string()),
            labels: stored.map(|it| it.labels().clone()),
            annotations: stored.map(|it| it.annotations().clone()),
            ..ObjectMeta::default()
        };
        metadata.labels.get_or_insert_default().insert(label::AGENT.into(), "true".into());
        let file = |(name, text): &(&str, &str)| BundleResource {
            name: (*name).into(),
            content: (*text).into(),
            ..BundleResource::default()
        };
        let helm = HelmOptions {
            chart: ".".into(),
            values: Some(values::shared(self)),
            take_ownership: true,
            disable_pre_process: true,
            ..HelmOptions::default()
        };
        let everywhere = ClusterCriteria { cluster_selector: Some(LabelSelector::default()), ..Default::default() };
        let spec = BundleSpec {
            paused: stored.is_some_and(|it| it.spec.paused),
            rollout_strategy: Some(self.rollout.clone().unwrap_or_else(canaries_first)),
            resources: charts::AGENT.iter().map(file).collect(),
            targets: vec![BundleTarget { criteria: everywhere, ..BundleTarget::default() }],
            options: DeploymentOptions {
                helm: Some(helm),
                // An agent that uninstalled itself could never be reached again.
                keep_resources: true,
                force_sync_generation: stored.map_or(0, |it| it.spec.options.force_sync_generation),
                ..DeploymentOptions::default()
            },
            ..BundleSpec::default()
        };
        Bundle { metadata, spec, ..Bundle::default() }
    }
}

/// Nothing in it is ignored: a misspelt `gate` would let a bad agent through to every cluster.
pub(crate) fn parse_rollout(json: &str) -> Result<RolloutStrategy, String> {
    let parsed = FleetYaml::parse(format!(r#"{{"rolloutStrategy": {json}}}"#).as_bytes(), "agent");
    let FleetYaml { fields, warnings, .. } = parsed.map_err(|failure| failure.to_string())?;
    warnings.into_iter().next().map_or(Ok(fields.spec.rollout_strategy.unwrap_or_default()), Err)
}

fn canaries_first() -> RolloutStrategy {
    let partition = |name: &str, operator: &str, gate| {
        let selector = json!({"matchExpressions": [{"key": label::CANARY, "operator": operator, "values": ["true"]}]});
        let cluster_selector = serde_json::from_value(selector).ok();
        let criteria = ClusterCriteria { name: name.into(), cluster_selector, ..ClusterCriteria::default() };
        Partition { gate, criteria, ..Partition::default() }
    };
    let partitions = vec![partition("canary", "In", true), partition("rest", "NotIn", false)];
    RolloutStrategy { partitions, ..RolloutStrategy::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_is_read_strictly() {
        assert!(parse_rollout(r#"{"partitions": [{"gate": true}]}"#).unwrap().partitions[0].gate);
        assert!(parse_rollout(r#"{"partitions": [{"gates": true}]}"#).unwrap_err().contains("gates"));
    }
}
