//! Tells whether a move has changed anything that runs.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::installation::{AGENT, OUR_AGENT, installs_an_agent};
use super::server::{Server, Stored, key_of, text};
use crate::api::BundleDeployment;
use crate::controllers::context::bundle_of;
use crate::deploy::model::marks::{Marks, SET_HASH_LABEL};
use crate::error_handling::Result;
use crate::k8s::Meta;

/// What fits into a ConfigMap with room to spare: about 7,000 workloads.
const MAX_BYTES: usize = 900_000;
const BYTES_BESIDE_THE_NAME: usize = 80;

/// The management cluster's workloads, and for every cluster the version of each Bundle.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Workloads {
    /// By `Kind namespace/name`.
    seen: BTreeMap<String, Seen>,
    /// How many did not fit.
    pub left_out: usize,
}

/// The UID, the generation and a digest of the spec.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Seen(String, u64, String);

impl Seen {
    pub(super) fn of(object: &Value, is_autoscaled: bool) -> Self {
        let (metadata, mut spec) = (&object["metadata"], object["spec"].clone());
        if let Some(spec) = spec.as_object_mut().filter(|_| is_autoscaled) {
            spec.remove("replicas");
        }
        Self(
            text(&metadata["uid"]).into(),
            metadata["generation"].as_u64().unwrap_or_default(),
            digest(&spec.to_string()),
        )
    }
}

impl Workloads {
    pub(super) async fn read(server: &Server, deployments: &[BundleDeployment]) -> Result<Self> {
        let target = |autoscaler: &Value| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            Some(format!("{} {}", text(&target["kind"]), key_of(autoscaler).sibling(text(&target["name"]))))
        };
        let autoscaled = BTreeSet::from_iter(server.list::<HorizontalPodAutoscaler, _>("", "", target).await?);
        let kinds = [
            of_kind::<Deployment>(server, &autoscaled).await?,
            of_kind::<StatefulSet>(server, &autoscaled).await?,
            of_kind::<DaemonSet>(server, &autoscaled).await?,
            of_kind::<CronJob>(server, &autoscaled).await?,
            of_kind::<Job>(server, &autoscaled).await?,
            versions(deployments),
        ];
        Ok(Self::new(kinds.into_iter().flatten()))
    }

    pub(super) fn new(all: impl IntoIterator<Item = (String, Seen)>) -> Self {
        Self { seen: all.into_iter().collect(), left_out: 0 }
    }

    /// As many as a record has room for.
    pub(super) fn capped(mut self) -> Self {
        let (mut bytes, count) = (0, self.seen.len());
        self.seen.retain(|name, _| {
            bytes += name.len() + BYTES_BESIDE_THE_NAME;
            bytes <= MAX_BYTES
        });
        Self { left_out: count - self.seen.len(), ..self }
    }

    pub(super) fn len(&self) -> usize {
        self.seen.keys().filter(|name| !name.starts_with("Bundle ")).count()
    }

    pub(super) fn changes(&self, now: &Self) -> Vec<String> {
        let changed = self.seen.iter().filter_map(|(name, Seen(uid, generation, spec))| match now.seen.get(name) {
            // Jobs expire.
            None if name.starts_with("Job ") => None,
            None => Some(format!("{name} has gone")),
            Some(Seen(new, _, _)) if new != uid => Some(format!("{name} was made anew")),
            // An annotation or an autoscaler moves the generation too.
            Some(Seen(_, _, new)) if new == spec => None,
            Some(_) if name.starts_with("Bundle ") => Some(format!("{name} has another version, or other clusters")),
            Some(Seen(_, new, _)) => Some(format!("{name} has another spec (generation {generation}, now {new})")),
        });
        let new = now.seen.keys().filter(|name| self.left_out == 0 && !self.seen.contains_key(*name));
        changed.chain(new.map(|name| format!("{name} is new"))).collect()
    }
}

async fn of_kind<K: Stored>(server: &Server, autoscaled: &BTreeSet<String>) -> Result<Vec<(String, Seen)>> {
    let pick = |object: &Value| {
        let key = key_of(object);
        let name = format!("{} {key}", K::kind(&()));
        let is_workload = Marks::of(object).bundle_set().is_some() && ![AGENT, OUR_AGENT].contains(&&*key.name);
        is_workload.then(|| (name.clone(), Seen::of(object, autoscaled.contains(&name))))
    };
    server.list::<K, _>("", SET_HASH_LABEL, pick).await
}

/// A new deployment ID means a new revision, with its hooks, on a cluster that we may be unable to read.
fn versions(deployments: &[BundleDeployment]) -> Vec<(String, Seen)> {
    let mut bundles = BTreeMap::<_, BTreeSet<_>>::new();
    for deployment in deployments.iter().filter(|it| !installs_an_agent(*it)) {
        let Some(bundle) = bundle_of(deployment) else { continue };
        bundles.entry(bundle).or_default().insert(format!(
            "{} {};",
            deployment.namespace_str(),
            deployment.spec.deployment_id
        ));
    }
    let seen = |ids| Seen(String::new(), 0, digest(&String::from_iter(ids)));
    bundles.into_iter().map(|(bundle, ids)| (format!("Bundle {bundle}"), seen(ids))).collect()
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}
